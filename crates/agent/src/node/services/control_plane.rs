//! etcd and the three programs of the Kubernetes control plane.
//!
//! Each API server uses only the etcd beside it, and the controllers only the API server beside them. Nothing then
//! waits on a dead peer: a node whose etcd fails stops being ready, and gives up the VIP and its leases.

use std::net::Ipv4Addr;

use formwork_api::node::spec::ClusterSecrets;
use serde_json::json;

use super::{After, Plan, audit, joined};
use crate::node::{
    Node,
    certificates::{
        CLUSTER_CA, CLUSTER_CA_KEY, ETCD_CA, FRONT_PROXY_CA, FRONT_PROXY_USER, Leaf, SERVICE_ACCOUNT_KEY,
        SERVICE_ACCOUNT_PUBLIC_KEY,
    },
    etcd::{DATA, Start, peer_url},
    health::local_api,
    https::url,
    ports,
};

pub(super) fn plans<'a>(node: &'a Node, secrets: &ClusterSecrets) -> Vec<Plan<'a>> {
    vec![etcd(node), api_server(node, secrets), controller_manager(node), scheduler(node)]
}

fn local_etcd() -> String {
    url("https", Ipv4Addr::LOCALHOST.into(), ports::ETCD)
}

fn etcd(node: &Node) -> Plan<'_> {
    let (cluster, me) = (&node.spec.cluster, &node.me);
    let (clients, peers) = (url("https", me.address, ports::ETCD), peer_url(me));
    // etcd reads its certificate for every handshake, so a renewal needs no restart.
    let certificate = Leaf::Etcd.path(node);
    let mut plan = Plan::new(node, "etcd", After::EtcdEntry);
    plan.flag("name", &me.name)
        .flag("data-dir", node.state.path(DATA))
        .flag("listen-client-urls", format!("{},{clients}", local_etcd()))
        .flag("advertise-client-urls", clients)
        .flag("listen-peer-urls", &peers)
        .flag("initial-advertise-peer-urls", &peers)
        .flag("pre-vote", true)
        .flag("snapshot-count", 10_000)
        .flag("quota-backend-bytes", 8_u64 << 30)
        .flag("logger", "zap");
    for side in ["", "peer-"] {
        plan.flag(&format!("{side}cert-file"), &certificate)
            .flag(&format!("{side}key-file"), &certificate)
            .flag(&format!("{side}client-cert-auth"), true)
            .pki_flag(&format!("{side}trusted-ca-file"), ETCD_CA);
    }
    plan.needs.push(certificate);
    let start = node.ready.lock().etcd.clone();
    if start == Start::Recover {
        plan.flag("force-new-cluster", true);
    }
    let members = match &start {
        Start::Enter { members } => members.clone(),
        _ => joined(cluster.control_planes().map(|peer| format!("{}={}", peer.name, peer_url(peer)))),
    };
    plan.service.unwatched_args = vec![
        format!("--initial-cluster-state={}", if start == Start::Found { "new" } else { "existing" }),
        format!("--initial-cluster={members}"),
        format!("--initial-cluster-token={}", cluster.id),
    ];
    plan
}

fn api_server<'a>(node: &'a Node, secrets: &ClusterSecrets) -> Plan<'a> {
    let mut plan = Plan::new(node, "kube-apiserver", After::EtcdVote);
    let secretbox = json!({"secretbox": {"keys": [{"name": "key1", "secret": secrets.encryption_key}]}});
    let encryption = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": [secretbox]}],
    });
    let encryption = plan.config("encryption.json", encryption);
    plan.flag("advertise-address", node.me.address)
        .flag("secure-port", ports::API)
        .flag("service-cluster-ip-range", joined(&node.spec.cluster.service_networks))
        .flag("allow-privileged", true)
        .flag("authorization-mode", "Node,RBAC")
        .flag("enable-admission-plugins", "NodeRestriction")
        .flag("encryption-provider-config", encryption)
        .flag("profiling", false)
        .flag("shutdown-watch-termination-grace-period", "1s")
        .pki_flag("client-ca-file", CLUSTER_CA)
        .certificate_flags("tls-cert-file", "tls-private-key-file", Leaf::ApiServing)
        .flag("etcd-servers", local_etcd())
        .pki_flag("etcd-cafile", ETCD_CA)
        .certificate_flags("etcd-certfile", "etcd-keyfile", Leaf::ApiToEtcd)
        .flag("kubelet-preferred-address-types", "InternalIP")
        .pki_flag("kubelet-certificate-authority", CLUSTER_CA)
        .certificate_flags("kubelet-client-certificate", "kubelet-client-key", Leaf::ApiToKubelet)
        .flag("service-account-issuer", "https://kubernetes.default.svc.cluster.local")
        .pki_flag("service-account-key-file", SERVICE_ACCOUNT_PUBLIC_KEY)
        .pki_flag("service-account-signing-key-file", SERVICE_ACCOUNT_KEY)
        .certificate_flags("proxy-client-cert-file", "proxy-client-key-file", Leaf::FrontProxy)
        .pki_flag("requestheader-client-ca-file", FRONT_PROXY_CA)
        .flag("requestheader-allowed-names", FRONT_PROXY_USER)
        .flag("requestheader-username-headers", "X-Remote-User")
        .flag("requestheader-group-headers", "X-Remote-Group")
        .flag("requestheader-extra-headers-prefix", "X-Remote-Extra-")
        .behind_proxy();
    audit::add_flags(&mut plan);
    plan
}

/// What the controller manager and the scheduler have in common.
fn controller<'a>(node: &'a Node, name: &'static str, port: u16, client: Leaf, serving: Leaf) -> Plan<'a> {
    let mut plan = Plan::new(node, name, After::LocalApi);
    let kubeconfig = plan.kubeconfig(local_api(), client);
    plan.flag("kubeconfig", &kubeconfig)
        .flag("authentication-kubeconfig", &kubeconfig)
        .flag("authorization-kubeconfig", &kubeconfig)
        .flag("authentication-skip-lookup", true)
        .pki_flag("client-ca-file", CLUSTER_CA)
        .flag("bind-address", node.me.address)
        .flag("secure-port", port)
        .certificate_flags("tls-cert-file", "tls-private-key-file", serving)
        .flag("profiling", false);
    plan
}

/// It allocates no pod ranges: the spec does, so that the pod network needs no API.
fn controller_manager(node: &Node) -> Plan<'_> {
    let (client, serving) = (Leaf::ControllerManager, Leaf::ControllerManagerServing);
    let mut plan = controller(node, "kube-controller-manager", ports::CONTROLLER_MANAGER, client, serving);
    plan.flag("cluster-name", &node.spec.cluster.name)
        .flag("use-service-account-credentials", true)
        .flag("kube-api-qps", 100)
        .flag("kube-api-burst", 200)
        .flag("flex-volume-plugin-dir", super::every_node::volume_plugins())
        .pki_flag("root-ca-file", CLUSTER_CA)
        .pki_flag("cluster-signing-cert-file", CLUSTER_CA)
        .pki_flag("cluster-signing-key-file", CLUSTER_CA_KEY)
        .pki_flag("service-account-private-key-file", SERVICE_ACCOUNT_KEY);
    plan
}

fn scheduler(node: &Node) -> Plan<'_> {
    controller(node, "kube-scheduler", ports::SCHEDULER, Leaf::Scheduler, Leaf::SchedulerServing)
}
