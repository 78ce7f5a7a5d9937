//! What is particular to OpenShift: what its installer accepts, the stock agent's install, and day 2.

mod controller;
pub(crate) mod day2;
mod features;
mod import;
mod install;
pub(crate) mod install_command;
pub mod installable;
mod links;
mod release;
mod settings;
pub mod usage;
