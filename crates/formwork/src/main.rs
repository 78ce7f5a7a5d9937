//! The `formwork` command: parses arguments, hands the work to the other crates, and prints.

use clap::Parser;

/// Turns machines into a running OpenShift or Kubernetes cluster.
#[derive(Parser)]
#[command(name = "formwork", version)]
struct Cli {}

fn main() {
    Cli::parse();
}
