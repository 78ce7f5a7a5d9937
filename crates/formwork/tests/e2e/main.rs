//! Tests that start the real `formwork serve`, and call it over HTTP or with its real clients.

mod access;
mod apply;
mod architecture;
mod backups;
mod cli;
mod clients;
mod concealment;
mod console;
mod crashes;
mod faults;
mod foreign_files;
mod formation;
mod formats;
#[path = "../../../../tests/support/full.rs"]
mod full;
mod hostile_text;
mod machine;
mod modules;
mod open_requests;
mod openshift;
mod operators;
mod policies;
#[path = "../../../../tests/support/postgres.rs"]
mod postgres;
mod qemu;
mod records;
mod release_sources;
mod replay;
mod replicas;
mod rough_use;
mod scopes;
mod server;
mod sizes;
mod statuses;
mod uniqueness;
mod web_ui;
