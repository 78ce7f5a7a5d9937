//! etcd and the three programs of the Kubernetes control plane.
//!
//! Each API server uses only the etcd beside it, and the controllers only the API server beside them. Nothing then
//! waits on a dead peer: a node whose etcd fails stops being ready, and gives up the VIP and its leases.

use std::net::Ipv4Addr;

use formwork_api::node::{
    config::{Component, Oidc},
    spec::ControlPlaneSpec,
};
use serde_json::json;

use super::{
    audit,
    builder::{After, ServiceBuilder, joined},
};
use crate::node::{
    Node,
    certificates::{
        CLUSTER_CA, CLUSTER_CA_KEY, ETCD_CA, FRONT_PROXY_CA, FRONT_PROXY_USER, Leaf, SERVICE_ACCOUNT_KEY,
        SERVICE_ACCOUNT_PUBLIC_KEY, SIGNING_CA,
    },
    etcd::{DATA, Start, peer_url},
    health::local_api,
    https::url,
    ports, revocations,
};

pub(super) fn services<'a>(node: &'a Node, spec: &ControlPlaneSpec) -> Vec<ServiceBuilder<'a>> {
    vec![etcd(node), api_server(node, spec), controller_manager(node), scheduler(node)]
}

fn local_etcd() -> String {
    url("https", Ipv4Addr::LOCALHOST.into(), ports::ETCD)
}

fn etcd(node: &Node) -> ServiceBuilder<'_> {
    let cluster = &node.spec.cluster;
    let me = &node.me;
    let clients = url("https", me.address, ports::ETCD);
    let peers = peer_url(me);
    // etcd reads its certificate for every handshake, so a renewal needs no restart.
    let certificate = Leaf::Etcd.path(node);
    let mut builder = ServiceBuilder::new(node, "etcd", After::EtcdEntry);
    builder
        .flag("name", &me.name)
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
        builder
            .flag(&format!("{side}cert-file"), &certificate)
            .flag(&format!("{side}key-file"), &certificate)
            .flag(&format!("{side}client-cert-auth"), true)
            .pki_flag(&format!("{side}trusted-ca-file"), ETCD_CA);
    }
    builder.needs.push(certificate);
    let start = node.ready.borrow().etcd.clone();
    if start == Start::Recover {
        builder.flag("force-new-cluster", true);
    }
    let members = match &start {
        Start::Enter { members } => members.clone(),
        _ => joined(cluster.control_planes().map(|peer| format!("{}={}", peer.name, peer_url(peer)))),
    };
    builder.service.unwatched_args = vec![
        format!("--initial-cluster-state={}", if start == Start::Found { "new" } else { "existing" }),
        format!("--initial-cluster={members}"),
        format!("--initial-cluster-token={}", cluster.id),
    ];
    builder.users_args(Component::Etcd);
    builder
}

fn api_server<'a>(node: &'a Node, spec: &ControlPlaneSpec) -> ServiceBuilder<'a> {
    let mut builder = ServiceBuilder::new(node, "kube-apiserver", After::EtcdVote);
    // The first key encrypts. They all have one name, so the API server tries each in turn to decrypt.
    let keys = spec.trusted(|secrets| &secrets.encryption_key).into_iter();
    let keys = keys.chain(spec.restored_encryption_keys.iter().map(String::as_str));
    let providers = Vec::from_iter(keys.map(|key| json!({"secretbox": {"keys": [{"name": "key1", "secret": key}]}})));
    let encryption = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": providers}],
    });
    let encryption = builder.config("encryption.json", encryption);
    builder
        .flag("advertise-address", node.me.address)
        .flag("secure-port", ports::API)
        .flag("service-cluster-ip-range", joined(&node.spec.cluster.service_networks))
        .flag("allow-privileged", true)
        .flag("enable-admission-plugins", "NodeRestriction")
        .flag("encryption-provider-config", encryption)
        .flag("profiling", false)
        // It goes on serving until the `kubernetes` Service has dropped it, and then has clients try again elsewhere.
        .flag("shutdown-delay-duration", "3s")
        .flag("shutdown-send-retry-after", true)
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
    let authorization = node.state.config(revocations::FILE);
    builder.flag("authorization-config", &authorization).needs.push(authorization);
    audit::add_flags(&mut builder);
    if let Some(oidc) = &node.spec.config.oidc {
        add_oidc_flags(&mut builder, oidc);
    }
    builder.users_args(Component::ApiServer);
    if !Leaf::ApiServing.fits_spec(node) {
        builder.obstacle = Some("waits for a certificate with the API's names".into());
    }
    builder
}

fn add_oidc_flags(builder: &mut ServiceBuilder<'_>, oidc: &Oidc) {
    builder.flag("oidc-issuer-url", &oidc.issuer_url).flag("oidc-client-id", &oidc.client_id);
    let ca_file = oidc.ca.as_ref().map(|ca| builder.config("oidc-ca.crt", ca));
    let optional = [
        ("oidc-username-claim", &oidc.username_claim),
        ("oidc-username-prefix", &oidc.username_prefix),
        ("oidc-groups-claim", &oidc.groups_claim),
        ("oidc-groups-prefix", &oidc.groups_prefix),
        ("oidc-ca-file", &ca_file),
    ];
    for (name, value) in optional {
        if let Some(value) = value {
            builder.flag(name, value);
        }
    }
    // By itself the API server takes RS256 alone, and would refuse every token of a provider with another kind of key.
    builder.flag("oidc-signing-algs", "RS256,RS384,RS512,ES256,ES384,ES512,PS256,PS384,PS512");
}

/// What the controller manager and the scheduler have in common.
fn controller<'a>(node: &'a Node, name: &'static str, port: u16, client: Leaf, serving: Leaf) -> ServiceBuilder<'a> {
    let mut builder = ServiceBuilder::new(node, name, After::LocalApi);
    let kubeconfig = builder.kubeconfig(local_api(), client);
    builder
        .flag("kubeconfig", &kubeconfig)
        .flag("authentication-kubeconfig", &kubeconfig)
        .flag("authorization-kubeconfig", &kubeconfig)
        .flag("authentication-skip-lookup", true)
        .pki_flag("client-ca-file", CLUSTER_CA)
        .flag("bind-address", node.me.address)
        .flag("secure-port", port)
        .certificate_flags("tls-cert-file", "tls-private-key-file", serving)
        .flag("profiling", false);
    builder
}

/// It allocates no pod ranges: the spec does, so that the pod network needs no API.
fn controller_manager(node: &Node) -> ServiceBuilder<'_> {
    let client = Leaf::ControllerManager;
    let serving = Leaf::ControllerManagerServing;
    let mut builder = controller(node, "kube-controller-manager", ports::CONTROLLER_MANAGER, client, serving);
    builder
        .flag("cluster-name", &node.spec.cluster.name)
        .flag("use-service-account-credentials", true)
        .flag("kube-api-qps", 100)
        .flag("kube-api-burst", 200)
        .flag("flex-volume-plugin-dir", super::every_node::volume_plugins())
        .pki_flag("root-ca-file", CLUSTER_CA)
        .pki_flag("cluster-signing-cert-file", SIGNING_CA)
        .pki_flag("cluster-signing-key-file", CLUSTER_CA_KEY)
        .pki_flag("service-account-private-key-file", SERVICE_ACCOUNT_KEY);
    builder.users_args(Component::ControllerManager);
    builder
}

fn scheduler(node: &Node) -> ServiceBuilder<'_> {
    let mut builder = controller(node, "kube-scheduler", ports::SCHEDULER, Leaf::Scheduler, Leaf::SchedulerServing);
    builder.users_args(Component::Scheduler);
    builder
}
