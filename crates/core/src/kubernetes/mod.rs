//! What is particular to Kubernetes: its settings, its members, and the planner that keeps a running cluster as wanted.
//!
//! A command here records what the user wants, or begins an operation. The [`planner`] alone carries operations on and
//! writes node specs.

mod admission;
mod findings;
mod history;
mod join;
mod limits;
mod maintenance;
pub mod manifests;
mod members;
mod networks;
mod operations;
pub mod planner;
mod port_check;
mod preflight;
mod recovery;
mod releases;
mod removal;
mod reports;
mod roles;
pub(crate) mod settings;
mod tokens;
mod trial;

pub use admission::APPROVAL_REFUSED;
pub use networks::{FORMATION_REFUSED, MTU_REFUSED};
pub use recovery::DataLoss;
