//! Tests that start the real `formwork serve`, and call it over HTTP or with its real clients.

mod cli;
mod machine;
mod openshift;
mod operators;
mod server;
