//! The project's chores, run as `cargo xtask CHORE`. Each installs what it needs.

mod bench;
mod demo;
mod dist;
mod lint;
mod needs;
mod oci;
mod suites;
mod test;

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Install a cluster of three control-plane nodes and a worker on this machine
    Demo,
    /// Run the tests
    Test(test::Args),
    /// Measure a release build against its targets, on an otherwise idle machine
    Bench(bench::Args),
    /// Build a tarball and a Debian package
    Dist(dist::Args),
    /// Lint and type-check the shell scripts, Python and JavaScript, and check the dependencies against deny.toml
    Lint,
    /// Install the tools of the usual suites, and print the directory to put first on PATH for plain `cargo test`
    Tools,
}

fn main() -> ExitCode {
    let outcome = env::set_current_dir(workspace()).map_err(Into::into).and_then(|()| match Chore::parse() {
        Chore::Demo => demo::run(),
        Chore::Test(args) => test::run(&args),
        Chore::Bench(args) => bench::run(&args),
        Chore::Dist(args) => dist::run(args),
        Chore::Lint => lint::run(),
        Chore::Tools => test::tools(),
    });
    outcome.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn workspace() -> PathBuf {
    let own = env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into());
    Path::new(&own).with_file_name("")
}

/// Cargo, without the variables that `cargo run` set for this program: build scripts watch some of them, and would
/// run again whenever a build by hand and a build from here took turns.
fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    let is_own = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_own)) {
        cargo.env_remove(name);
    }
    cargo
}

/// Runs a command on this terminal.
fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

/// Builds `formwork` with a Cargo profile, and says where it is.
fn build_formwork(profile: &str) -> Result<PathBuf> {
    let mut build = cargo();
    build.args(["build", "--bin", "formwork", "--message-format", "json-render-diagnostics", "--profile", profile]);
    let output = build.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "cannot build formwork");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>().flatten();
    messages.filter_map(|message| Some(message["executable"].as_str()?.into())).last().context("cargo built no program")
}
