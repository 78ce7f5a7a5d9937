//! One module for each command, with its `Args` and its `run`.

pub mod agent;
pub mod apply;
pub mod backup;
pub mod cluster;
pub mod completions;
pub mod diagnose;
pub mod events;
pub mod formation;
pub mod host;
pub mod image;
pub mod kubeconfig;
pub mod lab;
pub mod policy;
pub mod release;
pub mod serve;
pub mod snapshot;
pub mod token;
