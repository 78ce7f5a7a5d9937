//! Every decision that Formwork makes. No I/O, no clock and no randomness: callers hand those in.
//!
//! A command is a method of [`model::ClusterState`] or [`model::InfraEnvState`] that takes a [`Context`]. It works on a
//! copy of the state, so one that is refused may leave that copy half changed: the caller drops it.

pub mod access;
pub mod catalog;
pub mod diagnose;
mod digest;
pub mod disk;
pub mod file;
pub mod formation;
pub mod install;
pub mod kubernetes;
pub mod model;
pub mod network;
pub mod openshift;
pub mod operator;
pub mod server;
pub mod spec;
pub mod value;

mod config;
mod context;
mod deadline;
mod record;
mod refusal;
mod storage;
mod text;

pub use config::{Config, Timeouts};
pub use context::{Context, Event, FileChange};
pub use deadline::spoken;
pub use formwork_yaml as yaml;
pub use record::{Changes, DamagedRecord, ROOM_FOR_A_SEAL, RecordChange, encode, json_text};
pub use refusal::{Problem, Problems, Refusal};
pub use storage::PortableCluster;
