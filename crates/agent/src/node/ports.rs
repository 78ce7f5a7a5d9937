//! The ports that a node listens on.

pub use formwork_api::node::{
    spec::API_PORT as API,
    traffic::{
        CONTROLLER_MANAGER_PORT as CONTROLLER_MANAGER, DNS_READY_PORT as DNS_READY, ETCD_PEER_PORT as ETCD_PEER,
        ETCD_PORT as ETCD, KUBELET_PORT as KUBELET, OVERLAY_PORT as OVERLAY, PROXY_HEALTH_PORT as PROXY_HEALTH,
        SCHEDULER_PORT as SCHEDULER,
    },
};

pub const DNS: u16 = 53;
/// Where a registry of the user's is looked for.
pub const REGISTRY: u16 = 5000;
/// Where the `kube-dns` Service reaches a node that has no pod network of ours.
pub const DNS_SERVICE: u16 = 10053;
/// Of the metrics API. Only root can listen there, so no user of the host can stand in for it.
pub const METRICS: u16 = 1020;
/// Where Prometheus gets the metrics of etcd, CoreDNS and kube-proxy.
pub const SCRAPE: u16 = 1021;
pub const DNS_METRICS: u16 = 10054;
pub const KUBELET_HEALTH: u16 = 10248;
pub const PROXY_METRICS: u16 = 10249;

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
    need(METRICS, "tcp", "the metrics API", true),
    need(SCRAPE, "tcp", "the services' metrics", false),
    need(ETCD, "tcp", "etcd", true),
    need(ETCD_PEER, "tcp", "etcd", true),
    need(OVERLAY, "udp", "the pod network", false),
    need(API, "tcp", "kube-apiserver", true),
    need(DNS_SERVICE, "udp", "the cluster's DNS", false),
    need(DNS_SERVICE, "tcp", "the cluster's DNS", false),
    need(DNS_METRICS, "tcp", "the cluster's DNS", false),
    need(KUBELET_HEALTH, "tcp", "kubelet", false),
    need(PROXY_METRICS, "tcp", "kube-proxy", false),
    need(KUBELET, "tcp", "kubelet", false),
    need(DNS_READY, "tcp", "the cluster's DNS", false),
    need(PROXY_HEALTH, "tcp", "kube-proxy", false),
    need(CONTROLLER_MANAGER, "tcp", "kube-controller-manager", true),
    need(SCHEDULER, "tcp", "kube-scheduler", true),
];
