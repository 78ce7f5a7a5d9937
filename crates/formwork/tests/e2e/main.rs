//! Tests that start the real `formwork serve`, and call it over HTTP or with its real clients.

mod access;
mod apply;
mod architecture;
mod cli;
mod clients;
mod console;
mod crashes;
mod faults;
mod foreign_files;
mod formation;
mod formats;
mod machine;
mod openshift;
mod operators;
mod policies;
#[path = "../../../../tests/support/postgres.rs"]
mod postgres;
mod qemu;
mod records;
mod replicas;
mod rough_use;
mod server;
