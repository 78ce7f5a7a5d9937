//! What is particular to Kubernetes: its settings, its members, and the planner that keeps a running cluster as wanted.
//!
//! A command here records what the user wants, or begins an operation. The [`planner`] alone carries operations on and
//! writes node specs.

mod admission;
mod faults;
mod findings;
mod history;
mod images;
mod inquiries;
mod join;
mod kubeconfigs;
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
mod rotation;
pub(crate) mod settings;
mod snapshots;
mod tokens;
mod trial;
mod upgrade;

pub use admission::APPROVAL_REFUSED;
pub use faults::{Ring, Stall};
pub use inquiries::answer_file;
pub use networks::{FORMATION_REFUSED, MTU_REFUSED};
pub use recovery::DataLoss;
pub use rotation::NewKeys;
pub use upgrade::NodeRelease;
