//! Addresses for LoadBalancer Services.
//!
//! The speaker gives them out, and a Service's status is the only record. Each node reads that, and takes part in the
//! election of each address. kube-proxy does the rest: it sends what arrives for the address on to the Service's pods.

mod allocation;
mod controller;
mod holding;
mod pool;
mod service;

pub use controller::Balancer;
pub use holding::run as hold;
pub use service::{CLASS, INGRESS_NAME, INGRESS_NAMESPACE, Service, follow_services};
