//! The rules of clusters and hosts, driven as the engine drives them, but with no I/O and a clock that the test sets.

mod access;
mod add_ons;
mod catalog;
mod changes;
mod checks;
mod credentials;
mod definitions;
mod disks;
mod firewalls;
mod formation;
mod installable;
mod kubernetes;
mod lifecycle;
mod mistakes;
mod node_specs;
mod nodes;
mod planner;
mod properties;
mod rack;
mod requests;
mod snapshots;
mod timeouts;
mod upgrades;
mod values;
