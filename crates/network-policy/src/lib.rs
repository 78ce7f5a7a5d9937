//! What Kubernetes' NetworkPolicies allow, and the packet rules that hold a node to that. No I/O.
//!
//! One function, `Decider::isolation`, turns the policies that select a pod into addresses and ports. [`Filter`] writes
//! those as one node's rules, and [`judge`] looks a single connection up in them, so the two cannot disagree.
//!
//! Whatever cannot be understood allows nothing. AdminNetworkPolicies are not read.

mod addresses;
mod decide;
mod filter;
pub mod iptables;
pub mod nftables;
mod objects;
mod selector;
mod verdict;

pub use decide::{Layout, Objects};
pub use filter::{Filter, LocalPod, PodNetwork};
pub use objects::{Name, Named, Namespace, Pod, Policy, Protocol};
pub use verdict::{Connection, Ruling, Verdict, judge};
