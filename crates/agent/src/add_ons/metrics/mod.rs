//! The resource metrics API, which `kubectl top` and autoscalers read.
//!
//! The speaker serves it, and points a Service at itself, so it goes on wherever a control-plane node's agent does. The
//! kubelets are asked only when a client asks.

mod registration;
mod server;
mod usage;

use std::net::SocketAddr;

pub use registration::Registrar;
pub use server::run as serve;

use crate::node::{Node, network::dns_endpoint, ports};

const GROUP_VERSION: &str = "metrics.k8s.io/v1beta1";

/// Where the Service reaches this node: as for its DNS, through the pod network if that is ours.
fn endpoint(node: &Node) -> SocketAddr {
    SocketAddr::new(dns_endpoint(&node.spec.cluster, &node.me).ip(), ports::METRICS)
}
