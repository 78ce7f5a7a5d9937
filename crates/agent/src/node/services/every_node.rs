//! containerd, the kubelet, kube-proxy and CoreDNS.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
};

use formwork_api::node::{spec::VipKind, traffic::NodeKind};
use serde_json::json;

use super::{After, Plan, joined};
use crate::{
    node::{
        Node,
        certificates::{CLUSTER_CA, Leaf},
        firewall::Firewall,
        host::name_servers,
        network::{USER_CONFIG, USER_PLUGINS, dns_address, dns_endpoint},
        pause, ports, reserved, zone,
    },
    program::SYSTEM_PATH,
    state::{CONTAINERD_SOCKET, KUBELET_DIR, RUN_DIR},
};

pub(super) fn plans<'a>(node: &'a Node, resolv_conf: &str) -> Vec<Plan<'a>> {
    vec![containerd(node), kubelet(node, resolv_conf), proxy(node), dns(node, resolv_conf)]
}

/// The default is under /usr, which may be read-only.
pub(super) fn volume_plugins() -> String {
    format!("{KUBELET_DIR}/volume-plugins")
}

/// It has a socket and directories of its own, so it gets on with a Docker on the same host.
fn containerd(node: &Node) -> Plan<'_> {
    let (state, host) = (&node.state, &node.host);
    let (plugins, networks) = match node.spec.cluster.overlay {
        Some(_) => (state.path("release/cni"), state.config("cni")),
        None => (USER_PLUGINS.into(), USER_CONFIG.into()),
    };
    let (root, runc, image) = (state.path("containerd"), state.program("runc"), pause::IMAGE);
    let (restricted, systemd) = (!host.may_lower_oom_score, host.systemd);
    let oom_score = if restricted { 0 } else { -999 };
    let config = format!(
        r#"version = 2
root = "{root}"
state = "{RUN_DIR}/containerd"
oom_score = {oom_score}

[grpc]
address = "{CONTAINERD_SOCKET}"

[plugins."io.containerd.internal.v1.opt"]
path = "{root}/opt"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
restrict_oom_score_adj = {restricted}

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{plugins}"
conf_dir = "{networks}"

[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "/etc/containerd/certs.d"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
BinaryName = "{runc}"
Root = "{RUN_DIR}/runc"
SystemdCgroup = {systemd}
"#
    );
    let mut plan = Plan::new(node, "containerd", After::Nothing);
    let config = plan.config("containerd.toml", config);
    plan.flag("config", config).behind_proxy();
    plan.service.env.push(("PATH", format!("{}:{SYSTEM_PATH}", state.path("release/bin"))));
    plan.service.env.push(("LD_LIBRARY_PATH", state.path("release/lib")));
    plan
}

fn kubelet<'a>(node: &'a Node, resolv_conf: &str) -> Plan<'a> {
    const UPSTREAM_RESOLV_CONF: &str = "/run/systemd/resolve/resolv.conf";
    let me = &node.me;
    let mut plan = Plan::new(node, "kubelet", After::ApiAndRuntime);
    let serving = plan.certificate(Leaf::KubeletServing);
    // A resolver on the host's loopback is out of a pod's reach.
    let is_stub = name_servers(resolv_conf).iter().any(|server| server.is_loopback());
    let resolvers = [UPSTREAM_RESOLV_CONF, "/etc/resolv.conf"].into_iter().skip(usize::from(!is_stub));
    // The first address of a range is the node's, the second the pods' gateway, and the last is not used.
    let addresses =
        |range: &ipnet::IpNet| (1_u32 << (range.max_prefix_len() - range.prefix_len()).min(16)).saturating_sub(3);
    let taint = json!({"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"});
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "port": ports::KUBELET,
        "healthzPort": ports::KUBELET_HEALTH,
        "authentication": {"anonymous": {"enabled": false}, "x509": {"clientCAFile": node.state.pki(CLUSTER_CA)}},
        "authorization": {"mode": "Webhook"},
        "tlsCertFile": serving,
        "tlsPrivateKeyFile": serving,
        "containerRuntimeEndpoint": format!("unix://{CONTAINERD_SOCKET}"),
        "cgroupDriver": if node.host.systemd { "systemd" } else { "cgroupfs" },
        "failCgroupV1": false,
        "failSwapOn": false,
        "kubeReserved": reserved::for_services(NodeKind::of(me.control_plane), node.host.memory_bytes),
        "clusterDNS": [dns_address(me)],
        "clusterDomain": "cluster.local",
        "resolvConf": resolvers.into_iter().find(|path| Path::new(path).exists()).unwrap_or_default(),
        "maxPods": me.pod_ranges.iter().map(addresses).fold(110, u32::min),
        "registerWithTaints": Vec::from_iter((!me.schedulable).then_some(taint)),
        "makeIPTablesUtilChains": node.host.firewall == Firewall::Iptables,
        "serializeImagePulls": false,
        "volumePluginDir": volume_plugins(),
        // A share of a large disk that other programs fill would evict pods with many gigabytes still free.
        "evictionHard": {"memory.available": "100Mi", "nodefs.available": "1Gi", "imagefs.available": "1Gi", "nodefs.inodesFree": "5%"},
    });
    let (config, kubeconfig) =
        (plan.config("kubelet.json", config), plan.kubeconfig(node.spec.cluster.api_url(), Leaf::Kubelet));
    plan.flag("config", config)
        .flag("kubeconfig", kubeconfig)
        .flag("root-dir", KUBELET_DIR)
        .flag("hostname-override", &me.name)
        .flag("node-ip", joined(me.addresses()))
        .behind_proxy();
    // Without it, cAdvisor's metrics name no container and no image. Kubernetes 1.37 refuses the flag.
    let minor = node.spec.cluster.release.version.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    if minor.is_some_and(|minor| minor < 37) {
        plan.flag("containerd", CONTAINERD_SOCKET);
    }
    plan.service
        .files
        .extend(node.spec.pull_secret.clone().map(|secret| (format!("{KUBELET_DIR}/config.json"), secret)));
    plan
}

fn proxy(node: &Node) -> Plan<'_> {
    let me = &node.me;
    let mut plan = Plan::new(node, "kube-proxy", After::Api);
    let mut config = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": plan.kubeconfig(node.spec.cluster.api_url(), Leaf::Proxy)},
        "mode": if node.host.firewall == Firewall::Nftables { "nftables" } else { "iptables" },
        "hostnameOverride": me.name,
        "bindAddress": me.address,
        "healthzBindAddress": SocketAddr::new(me.address, ports::PROXY_HEALTH),
        "metricsBindAddress": SocketAddr::new(Ipv4Addr::LOCALHOST.into(), ports::PROXY_METRICS),
        "clusterCIDR": joined(&node.spec.cluster.pod_networks),
        // On every address, so that they answer on the ingress VIP too.
        "nodePortAddresses": Vec::from_iter(me.addresses().map(|address| if address.is_ipv4() { "0.0.0.0/0" } else { "::/0" })),
        "iptables": {"localhostNodePorts": false},
    });
    if !node.host.may_size_conntrack {
        config["conntrack"] = json!({"maxPerCore": 0});
    }
    let config = plan.config("kube-proxy.json", config);
    plan.flag("config", config);
    plan
}

/// One on every node, for that node's pods: no lookup crosses the network or fails over. Other names go to the host's
/// own name servers.
fn dns<'a>(node: &'a Node, resolv_conf: &str) -> Plan<'a> {
    let mut plan = Plan::new(node, "coredns", After::Api);
    let (address, ready) = (dns_address(&node.me), SocketAddr::new(node.me.address, ports::DNS_READY));
    let kubeconfig = plan.kubeconfig(node.spec.cluster.api_url(), Leaf::Dns);
    let upstream = name_servers(resolv_conf).into_iter().filter(|server| *server != address).take(3);
    let forward = match joined(upstream.map(|server| SocketAddr::new(server, ports::DNS))).replace(',', " ") {
        servers if servers.is_empty() => String::new(),
        servers => format!("forward . {servers}"),
    };
    let endpoint = dns_endpoint(&node.spec.cluster, &node.me);
    let (addresses, relay) = match endpoint.port() {
        ports::DNS => (format!("{address} {}", endpoint.ip()), String::new()),
        _ => (address.to_string(), dns_relay(node, endpoint)),
    };
    let corefile = format!(
        "{relay}. {{
    bind {addresses}
    errors
    ready {ready}
    kubernetes cluster.local in-addr.arpa ip6.arpa {{
        kubeconfig {kubeconfig} default
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
    }}
    cache 30
    loadbalance
    {forward}
}}
"
    );
    let vips = joined(node.vips_to_serve(VipKind::Dns)).replace(',', " ");
    let (zone, file) = (node.spec.cluster.zone(), node.state.config(zone::FILE));
    let authority =
        format!("{zone} {{\n    bind {vips}\n    errors\n    file {file} {{\n        reload 2s\n    }}\n}}\n");
    let corefile = plan.config("Corefile", if vips.is_empty() { corefile } else { corefile + &authority });
    plan.flag("conf", corefile);
    plan
}

/// Passes on what the `kube-dns` Service brings to the node's own address. The LAN reaches that too, and is refused.
fn dns_relay(node: &Node, endpoint: SocketAddr) -> String {
    let own = node.me.addresses().map(ipnet::IpNet::from);
    let clients = joined(node.spec.cluster.pod_networks.iter().copied().chain(own)).replace(',', " ");
    let resolver = SocketAddr::new(dns_address(&node.me), ports::DNS);
    format!(
        ".:{} {{\n    bind {}\n    acl {{\n        allow net {clients}\n        block\n    }}\n    forward . {resolver}\n}}\n",
        endpoint.port(),
        endpoint.ip()
    )
}
