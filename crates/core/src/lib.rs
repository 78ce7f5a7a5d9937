//! Every decision that Formwork makes. No I/O, no clock and no randomness: callers hand those in.
//!
//! A command is a method of [`cluster::ClusterState`] or [`infra_env::InfraEnvState`] that takes a [`Context`]. It works
//! on a copy of the state, so one that is refused may leave that copy half changed: the caller drops it.

pub mod access;
pub mod catalog;
pub mod check;
pub mod cluster;
pub mod diagnose;
pub mod file;
pub mod formation;
pub mod host;
pub mod infra_env;
pub mod network;
pub mod operator;
pub mod server;
pub mod value;

mod config;
mod context;
mod deadline;
mod refusal;

pub use config::{Config, Timeouts};
pub use context::{Changes, Context, DamagedRecord, Event, FileChange, RecordChange, json_text};
pub use deadline::spoken;
pub use formwork_yaml as yaml;
pub use refusal::{Problem, Problems, Refusal};
