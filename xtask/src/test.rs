//! `cargo xtask test`.

use std::{
    env,
    io::{self, Write},
    process::{Command, Stdio},
    sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
    time::Instant,
};

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::{
    cargo, needs,
    suites::{ALONE, SUITES, Suite, Tier},
};

#[derive(clap::Args)]
pub struct Args {
    /// Add the slow lab and fault suites, and the slow variants within the others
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

/// What suites choose their tests from.
#[derive(Clone, Copy)]
struct Tests<'a> {
    ignored: &'a [String],
    /// Whether slow variants run too.
    full: bool,
}

/// How a suite has fared, in words.
type Verdict = Result<String, String>;

pub fn run(args: &Args) -> Result<()> {
    let in_ci = env::var("CI").is_ok_and(|value| value == "true");
    // Installing mostly waits for downloads, so it is done while the tests are built.
    let (ignored, outcomes) = thread::scope(|scope| {
        let building = scope.spawn(ignored_tests);
        let outcomes: Vec<_> = SUITES.iter().filter(|suite| args.wants(suite)).map(|it| (it, prepare(it))).collect();
        (building.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), outcomes)
    });
    let ignored = ignored?;
    let mut verdicts = Vec::new();
    let mut prepared = Vec::new();
    for (suite, outcome) in outcomes {
        match outcome {
            Ok(None) => prepared.push(suite),
            Ok(Some(reason)) if in_ci => verdicts.push((suite.name, Err(format!("CI may skip nothing: {reason}")))),
            Ok(Some(reason)) => verdicts.push((suite.name, Ok(format!("skipped: {reason}")))),
            Err(error) => verdicts.push((suite.name, Err(format!("{error:#}")))),
        }
    }
    let (alone, sharing): (Vec<&Suite>, Vec<&Suite>) = prepared.into_iter().partition(|it| ALONE.contains(&it.name));
    let tests = Tests { ignored: &ignored, full: args.full };
    verdicts.extend(run_in_lanes(sharing, 2, tests));
    verdicts.extend(run_in_lanes(alone, 1, tests));

    eprintln!();
    for (name, verdict) in &verdicts {
        eprintln!("{name:<22} {}", verdict.clone().unwrap_or_else(|cause| format!("FAILED: {cause}")));
    }
    let failed: Vec<&str> = verdicts.iter().filter(|(_, verdict)| verdict.is_err()).map(|(name, _)| *name).collect();
    ensure!(failed.is_empty(), "run what failed again with `cargo xtask test {}`", failed.join(" "));
    let orphans: Vec<&String> = ignored.iter().filter(|test| suite_of(test).is_none()).collect();
    ensure!(orphans.is_empty(), "no suite in xtask/src/suites.rs runs these ignored tests: {orphans:?}");
    Ok(())
}

/// Each lane takes the next suite when it is free.
fn run_in_lanes(suites: Vec<&Suite>, lanes: u8, tests: Tests<'_>) -> Vec<(&'static str, Verdict)> {
    let next = AtomicUsize::new(0);
    let (sender, verdicts) = mpsc::channel();
    thread::scope(|scope| {
        for lane in 1..=lanes {
            let (suites, next, sender) = (&suites, &next, sender.clone());
            scope.spawn(move || {
                while let Some(suite) = suites.get(next.fetch_add(1, Ordering::Relaxed)) {
                    eprintln!("=== {} begins", suite.name);
                    let started = Instant::now();
                    let verdict = match run_suite(suite, lane, tests) {
                        Ok(()) => Ok(format!("passed in {} s", started.elapsed().as_secs())),
                        Err(error) => Err(format!("{error:#}")),
                    };
                    eprintln!("=== {} {}", suite.name, verdict.as_deref().unwrap_or("FAILED"));
                    let _ = sender.send((suite.name, verdict));
                }
            });
        }
    });
    verdicts.try_iter().collect()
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

/// What the tests say is shown only if one fails, and then in one piece.
fn run_suite(suite: &Suite, lane: u8, Tests { ignored, full }: Tests<'_>) -> Result<()> {
    let mut command = cargo_test()?;
    command.arg("--quiet").env("FORMWORK_TEST_LANE", lane.to_string());
    command.envs(full.then_some(("FORMWORK_TEST_FULL", "1")));
    if let Some(prefix) = suite.prefix {
        let tests: Vec<&String> = ignored.iter().filter(|test| suite_of(test) == Some(suite.name)).collect();
        ensure!(!tests.is_empty(), "no ignored test's path starts with {prefix}");
        command.args(["--", "--ignored", "--exact"]).args(tests);
    }
    let output = command.output()?;
    if !output.status.success() {
        io::stderr().write_all(&[output.stdout, output.stderr].concat())?;
    }
    ensure!(output.status.success(), "its tests end with {}", output.status);
    Ok(())
}
