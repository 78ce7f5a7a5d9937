//! The `formwork` command: parses arguments, hands the work to the other crates, and prints.
//!
//! Exit status 0 is success, 1 a failure or a finding, 2 bad usage. No runtime is started here: each command builds
//! the one it needs, so that the agent stays small.

mod commands;
mod connection;
mod definition;
mod files;
mod findings;
mod help;
mod lookup;
mod output;
mod progress;
mod support_bundle;

use std::process::{ExitCode, Termination};

use clap::{FromArgMatches, Parser, Subcommand};

/// Turns machines into a running OpenShift or Kubernetes cluster.
#[derive(Parser)]
#[command(name = "formwork", version, max_term_width = 120)]
#[command(after_help = "To begin:
  formwork lab up                          # a cluster on this machine, as root
  formwork serve --listen 0.0.0.0:8090     # a server for real machines, with its console at /
  formwork apply -f cluster.yaml --wait    # a cluster from a file")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(commands::serve::Args),
    Apply(commands::apply::Args),
    Cluster(commands::cluster::Args),
    Host(commands::host::Args),
    Agent(commands::agent::Args),
    Found(commands::formation::found::Args),
    Join(commands::formation::join::Args),
    Joins(commands::formation::joins::Args),
    Member(commands::formation::member::Args),
    Network(commands::formation::network::Args),
    Kubeconfig(commands::kubeconfig::Args),
    Snapshot(commands::snapshot::Args),
    Events(commands::events::Args),
    Diagnose(commands::diagnose::Args),
    Release(commands::release::Args),
    Image(commands::image::Args),
    Token(commands::token::Args),
    Policy(commands::policy::Args),
    Backup(commands::backup::BackupArgs),
    Restore(commands::backup::RestoreArgs),
    Lab(commands::lab::Args),
    Completions(commands::completions::Args),
}

fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&help::command().get_matches());
    match cli.unwrap_or_else(|error| error.exit()).command {
        Command::Serve(args) => finish(commands::serve::run(args)),
        Command::Apply(args) => finish(commands::apply::run(args)),
        Command::Cluster(args) => finish(commands::cluster::run(args)),
        Command::Host(args) => finish(commands::host::run(args)),
        Command::Agent(args) => finish(commands::agent::run(args)),
        Command::Found(args) => finish(commands::formation::found::run(args)),
        Command::Join(args) => finish(commands::formation::join::run(args)),
        Command::Joins(args) => finish(commands::formation::joins::run(args)),
        Command::Member(args) => finish(commands::formation::member::run(args)),
        Command::Network(args) => finish(commands::formation::network::run(args)),
        Command::Kubeconfig(args) => finish(commands::kubeconfig::run(args)),
        Command::Snapshot(args) => finish(commands::snapshot::run(args)),
        Command::Events(args) => finish(commands::events::run(args)),
        Command::Diagnose(args) => finish(commands::diagnose::run(args)),
        Command::Release(args) => finish(commands::release::run(args)),
        Command::Image(args) => finish(commands::image::run(args)),
        Command::Token(args) => finish(commands::token::run(args)),
        Command::Policy(args) => finish(commands::policy::run(args)),
        Command::Backup(args) => finish(commands::backup::backup(args)),
        Command::Restore(args) => finish(commands::backup::restore(args)),
        Command::Lab(args) => finish(commands::lab::run(args)),
        Command::Completions(args) => finish(commands::completions::run(args, help::command())),
    }
}

/// Prints an error with all its causes. A command that reports findings returns its own `ExitCode`.
fn finish(outcome: anyhow::Result<impl Termination>) -> ExitCode {
    match outcome {
        Ok(done) => done.report(),
        Err(error) => {
            eprintln!("error: {}", output::printable(error.to_string().trim_end()));
            for cause in error.chain().skip(1) {
                eprintln!("  because: {}", output::printable(&cause.to_string()));
            }
            ExitCode::FAILURE
        }
    }
}
