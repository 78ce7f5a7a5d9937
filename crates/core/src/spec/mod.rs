//! The ways in: every request, file, flag and form that says what a cluster should be becomes its `ClusterSpec` here.
//!
//! Each way makes a [`change::SpecChange`] of its own input, and one function applies that. [`fields::FIELDS`] says what
//! each field is called in each way, and whether it can change once the cluster runs.

mod change;
mod create;
pub mod definition;
pub mod fields;
mod host;
mod infra_env;
mod installer;
pub mod manifest;
mod networks;
mod update;

pub use infra_env::{FormatCheck, Origin};
