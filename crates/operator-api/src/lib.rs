//! A cluster's ClusterOperators, stored and served as kube-apiserver would. No I/O, no clock and no randomness.
//!
//! Our nodes' probes, the stock controller's reports, a mirror and clients of the ClusterOperator API all write the same
//! [`Operators`], and the installer API's `monitored_operators` is a summary of them. [`kube`] answers the API's requests.
//! HTTP, access and the commit to the store are the server's.

pub mod kube;

mod mirror;
mod objects;
mod reports;
#[cfg(test)]
mod tests;

pub use objects::{AVAILABLE, DEGRADED, Operators, PROGRESSING, STALE, Source};
pub use reports::Summary;
