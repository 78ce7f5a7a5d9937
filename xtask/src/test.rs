//! `cargo xtask test`.

use std::{
    env,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::{
    cargo, needs,
    suites::{SUITES, Suite, Tier},
};

#[derive(clap::Args)]
pub struct Args {
    /// Add the slow lab and fault suites
    #[arg(long)]
    full: bool,
    /// Add the suites that boot QEMU guests
    #[arg(long)]
    vm: bool,
    /// Run only these suites
    #[arg(value_parser = PossibleValuesParser::new(SUITES.iter().map(|suite| suite.name)))]
    suites: Vec<String>,
}

impl Args {
    fn wants(&self, suite: &Suite) -> bool {
        match suite.tier {
            _ if !self.suites.is_empty() => self.suites.iter().any(|name| name == suite.name),
            Tier::Always => true,
            Tier::Full => self.full,
            Tier::Vm => self.vm,
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let in_ci = env::var("CI").is_ok_and(|value| value == "true");
    let ignored = ignored_tests()?;
    let (mut summary, mut failed) = (Vec::new(), Vec::new());
    for suite in SUITES.iter().filter(|suite| args.wants(suite)) {
        eprintln!("\n=== {}", suite.name);
        let started = Instant::now();
        let (passed, verdict) = match prepare(suite) {
            Ok(Some(reason)) if in_ci => (false, format!("FAILED, since CI may skip nothing: {reason}")),
            Ok(Some(reason)) => (true, format!("skipped: {reason}")),
            prepared => match prepared.and_then(|_| run_suite(suite, &ignored)) {
                Ok(()) => (true, format!("passed in {} s", started.elapsed().as_secs())),
                Err(error) => (false, format!("FAILED: {error:#}")),
            },
        };
        summary.push(format!("{:<18} {verdict}", suite.name));
        failed.extend((!passed).then_some(suite.name));
    }
    eprintln!("\n{}", summary.join("\n"));
    ensure!(failed.is_empty(), "run what failed again with `cargo xtask test {}`", failed.join(" "));
    let orphans: Vec<&String> = ignored.iter().filter(|test| suite_of(test).is_none()).collect();
    ensure!(orphans.is_empty(), "no suite in xtask/src/suites.rs runs these ignored tests: {orphans:?}");
    Ok(())
}

pub fn tools() -> Result<()> {
    for suite in SUITES.iter().filter(|suite| suite.tier == Tier::Always) {
        prepare(suite)?;
    }
    println!("{}", needs::bin().display());
    Ok(())
}

/// Installs what a suite needs, or gives the reason why this machine cannot run it.
fn prepare(suite: &Suite) -> Result<Option<String>> {
    let obstacle = suite.needs.iter().find_map(needs::Need::obstacle);
    if obstacle.is_none() {
        suite.needs.iter().try_for_each(needs::Need::meet)?;
    }
    Ok(obstacle)
}

/// Every suite asks for the whole workspace, so that all share one build.
fn cargo_test() -> Result<Command> {
    let mut command = cargo();
    command.args(["test", "--workspace", "--tests", "--no-fail-fast"]).env("PATH", needs::path()?);
    Ok(command)
}

fn ignored_tests() -> Result<Vec<String>> {
    crate::run(cargo_test()?.arg("--no-run"))?;
    let listed = cargo_test()?.args(["--quiet", "--", "--list", "--ignored"]).stderr(Stdio::inherit()).output()?;
    ensure!(listed.status.success(), "cannot list the tests");
    let listed = String::from_utf8_lossy(&listed.stdout);
    Ok(listed.lines().filter_map(|line| line.strip_suffix(": test")).map(Into::into).collect())
}

fn suite_of(test: &str) -> Option<&'static str> {
    let claims = SUITES.iter().filter(|suite| suite.prefix.is_some_and(|prefix| test.starts_with(prefix)));
    claims.max_by_key(|suite| suite.prefix.map(str::len)).map(|suite| suite.name)
}

fn run_suite(suite: &Suite, ignored: &[String]) -> Result<()> {
    let mut command = cargo_test()?;
    command.arg("--quiet");
    if let Some(prefix) = suite.prefix {
        let tests: Vec<&String> = ignored.iter().filter(|test| suite_of(test) == Some(suite.name)).collect();
        ensure!(!tests.is_empty(), "no ignored test's path starts with {prefix}");
        command.args(["--", "--ignored", "--exact"]).args(tests);
    }
    crate::run(&mut command)
}
