//! Tests on lab hosts, with the real agent, server, Kubernetes and kubectl. They need root: `cargo xtask test`.

mod application;
mod browser;
mod causes;
mod changes;
mod charts;
mod checks;
mod cluster;
mod formation;
#[path = "../../../../tests/support/full.rs"]
mod full;
mod health;
mod hosts;
mod installs;
mod lifecycle;
mod mistakes;
mod monitoring;
mod node;
mod packaging;
mod policies;
mod rig;
mod shapes;
mod support;
mod systems;
mod upgrade;
mod variants;
mod workload;
mod writer;
