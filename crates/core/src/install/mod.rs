//! What both distributions share: the checks, the state machines of a cluster and of a host, and the hosts' steps.
//!
//! A command alters a [`crate::model::ClusterState`], and then `settle` works out all that follows.

mod actions;
pub mod check;
mod cluster_machine;
mod detect;
mod finalize;
pub(crate) mod host_machine;
mod hosts;
pub mod logs;
mod pool;
mod progress;
mod register;
mod repeats;
mod reply;
mod roles;
mod settle;
pub mod steps;
pub mod vip;

pub use actions::Prepared;
pub use finalize::{Monitored, Progress, percent};
pub use register::Arrival;
pub use repeats::SentReply;
