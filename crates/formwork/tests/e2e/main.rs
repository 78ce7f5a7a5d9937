//! Tests that start the real `formwork serve`, and call it over HTTP or with its real clients.

mod access;
mod apply;
mod architecture;
mod cli;
mod clients;
mod machine;
mod openshift;
mod operators;
mod policies;
mod records;
mod rough_use;
mod server;
