//! The ports that a node listens on.

pub use formwork_api::node::spec::API_PORT as API;

pub const DNS: u16 = 53;
pub const ETCD: u16 = 2379;
pub const ETCD_PEER: u16 = 2380;
pub const OVERLAY: u16 = 4789;
/// Where a registry of the user's is looked for.
pub const REGISTRY: u16 = 5000;
pub const KUBELET_HEALTH: u16 = 10248;
pub const PROXY_METRICS: u16 = 10249;
pub const KUBELET: u16 = 10250;
pub const DNS_READY: u16 = 10253;
pub const PROXY_HEALTH: u16 = 10256;
pub const CONTROLLER_MANAGER: u16 = 10257;
pub const SCHEDULER: u16 = 10259;

pub struct Need {
    pub port: u16,
    pub protocol: &'static str,
    pub by: &'static str,
    pub control_plane_only: bool,
}

const fn need(port: u16, protocol: &'static str, by: &'static str, control_plane_only: bool) -> Need {
    Need { port, protocol, by, control_plane_only }
}

pub const ALL: &[Need] = &[
    need(DNS, "udp", "the cluster's DNS", false),
    need(DNS, "tcp", "the cluster's DNS", false),
    need(ETCD, "tcp", "etcd", true),
    need(ETCD_PEER, "tcp", "etcd", true),
    need(OVERLAY, "udp", "the pod network", false),
    need(API, "tcp", "kube-apiserver", true),
    need(KUBELET_HEALTH, "tcp", "kubelet", false),
    need(PROXY_METRICS, "tcp", "kube-proxy", false),
    need(KUBELET, "tcp", "kubelet", false),
    need(DNS_READY, "tcp", "the cluster's DNS", false),
    need(PROXY_HEALTH, "tcp", "kube-proxy", false),
    need(CONTROLLER_MANAGER, "tcp", "kube-controller-manager", true),
    need(SCHEDULER, "tcp", "kube-scheduler", true),
];
