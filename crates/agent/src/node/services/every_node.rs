//! The kubelet, kube-proxy and CoreDNS.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
};

use formwork_api::node::{config::Component, programs::Part, spec::VipKind, traffic::NodeKind};
use serde_json::json;

use super::builder::{After, ServiceBuilder, joined};
use crate::{
    kubernetes::CONTROL_PLANE_ROLE,
    node::{
        Node,
        certificates::{CLUSTER_CA, Leaf},
        firewall::Firewall,
        host::name_servers,
        network::{dns_address, dns_endpoint},
        ports, reserved, zone,
    },
    state::{CONTAINERD_SOCKET, KUBELET_DIR},
};

pub(super) fn services<'a>(node: &'a Node, resolv_conf: &str) -> Vec<ServiceBuilder<'a>> {
    let mut services = vec![kubelet(node, resolv_conf), proxy(node), dns(node, resolv_conf)];
    // What they remember of the API is untrue after a restore.
    services.iter_mut().for_each(|service| _ = service.restart_with("restores", node.spec.programs.restores));
    services
}

/// The default is under /usr, which may be read-only.
pub(super) fn volume_plugins() -> String {
    format!("{KUBELET_DIR}/volume-plugins")
}

fn kubelet<'a>(node: &'a Node, resolv_conf: &str) -> ServiceBuilder<'a> {
    const UPSTREAM_RESOLV_CONF: &str = "/run/systemd/resolve/resolv.conf";
    let me = &node.me;
    let mut builder = ServiceBuilder::new(node, "kubelet", After::ApiAndRuntime);
    let serving = builder.certificate(Leaf::KubeletServing);
    // A resolver on the host's loopback is out of a pod's reach.
    let is_stub = name_servers(resolv_conf).iter().any(|server| server.is_loopback());
    let resolvers = [UPSTREAM_RESOLV_CONF, "/etc/resolv.conf"].into_iter().skip(usize::from(!is_stub));
    // The first address of a range is the node's, the second the pods' gateway, and the last is not used.
    let addresses =
        |range: &ipnet::IpNet| (1_u32 << (range.max_prefix_len() - range.prefix_len()).min(16)).saturating_sub(3);
    let mut config = json!({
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
        "makeIPTablesUtilChains": node.host.firewall == Firewall::Iptables,
        "serializeImagePulls": false,
        "volumePluginDir": volume_plugins(),
        // A share of a large disk that other programs fill would evict pods with many gigabytes still free.
        "evictionHard": {"memory.available": "100Mi", "nodefs.available": "1Gi", "imagefs.available": "1Gi", "nodefs.inodesFree": "5%"},
        // By default a node would take no pods for five minutes after its disk has been mended.
        "evictionPressureTransitionPeriod": "30s",
    });
    builder.merge(&mut config, &node.spec.config.kubelet);
    builder.service.watched_text.push(config.to_string());
    // The taint counts only when the Node is created. From then on the speaker keeps it.
    if !me.schedulable {
        let mut taints = config["registerWithTaints"].as_array().cloned().unwrap_or_default();
        taints.retain(|taint| taint["key"] != CONTROL_PLANE_ROLE);
        taints.push(json!({"key": CONTROL_PLANE_ROLE, "effect": "NoSchedule"}));
        config["registerWithTaints"] = taints.into();
    }
    let path = node.state.config("kubelet.json");
    builder.service.unwatched_files.push((path.clone(), config.to_string()));
    let kubeconfig = builder.kubeconfig_for_any_api(Leaf::Kubelet);
    builder
        .flag("config", path)
        .flag("kubeconfig", kubeconfig)
        .flag("root-dir", KUBELET_DIR)
        .flag("hostname-override", &me.name)
        .flag("node-ip", joined(me.addresses()))
        .restart_with("token renewals", node.spec.config.token_renewals)
        .behind_proxy();
    // Without it, cAdvisor's metrics name no container and no image. Kubernetes 1.37 refuses the flag.
    if node.spec.release_of(Part::Node).minor().is_some_and(|minor| minor < 37) {
        builder.flag("containerd", CONTAINERD_SOCKET);
    }
    builder
}

/// It has no configuration file, because with one it would ignore the user's arguments.
fn proxy(node: &Node) -> ServiceBuilder<'_> {
    let me = &node.me;
    let mut builder = ServiceBuilder::new(node, "kube-proxy", After::Api);
    let kubeconfig = builder.kubeconfig_for_any_api(Leaf::Proxy);
    // Node ports answer on every address, and so on the ingress VIP too.
    let everywhere = me.addresses().map(|address| if address.is_ipv4() { "0.0.0.0/0" } else { "::/0" });
    builder
        .flag("kubeconfig", kubeconfig)
        .flag("proxy-mode", if node.host.firewall == Firewall::Nftables { "nftables" } else { "iptables" })
        .flag("hostname-override", &me.name)
        .flag("bind-address", me.address)
        .flag("healthz-bind-address", SocketAddr::new(me.address, ports::PROXY_HEALTH))
        .flag("metrics-bind-address", SocketAddr::new(Ipv4Addr::LOCALHOST.into(), ports::PROXY_METRICS))
        .flag("cluster-cidr", joined(&node.spec.cluster.pod_networks))
        .flag("nodeport-addresses", joined(everywhere))
        .flag("iptables-localhost-nodeports", false);
    if !node.host.may_size_conntrack {
        builder.flag("conntrack-max-per-core", 0);
    }
    builder.users_args(Component::KubeProxy);
    builder
}

/// One on every node, for that node's pods: no lookup crosses the network or fails over. Other names go to the host's
/// own name servers.
fn dns<'a>(node: &'a Node, resolv_conf: &str) -> ServiceBuilder<'a> {
    let mut builder = ServiceBuilder::new(node, "coredns", After::Api);
    let address = dns_address(&node.me);
    let ready = SocketAddr::new(node.me.address, ports::DNS_READY);
    let metrics = SocketAddr::new(Ipv4Addr::LOCALHOST.into(), ports::DNS_METRICS);
    let kubeconfig = builder.kubeconfig_for_any_api(Leaf::Dns);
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
    prometheus {metrics}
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
    let corefile = builder.config("Corefile", if vips.is_empty() { corefile } else { corefile + &authority });
    builder.flag("conf", corefile);
    builder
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
