//! `cargo xtask bench`: each benchmark prints its figures beside its targets, and fails if it misses one.

mod application;
mod crowd;
mod install;
mod iso;
mod kubeadm;
mod policies;
mod postgres;
mod probing;
mod process;
mod running;
mod server;
mod upgrade;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::builder::PossibleValuesParser;

use crate::{
    build_formwork,
    needs::{self, Need},
};

struct Benchmark {
    name: &'static str,
    needs: &'static [Need],
    /// Takes the release build of `formwork`, and how many times to measure.
    run: fn(&Path, u8) -> Result<()>,
}

const BENCHMARKS: &[Benchmark] = &[
    Benchmark { name: "install", needs: &[needs::LAB, needs::RELEASE, kubeadm::NEED], run: install::run },
    Benchmark { name: "upgrade", needs: &[needs::LAB, needs::RELEASE, needs::POD_IMAGE], run: upgrade::run },
    Benchmark { name: "application", needs: &[needs::LAB, needs::RELEASE, needs::POD_IMAGE], run: application::run },
    Benchmark { name: "policies", needs: &[needs::LAB, needs::RELEASE], run: policies::run },
    Benchmark { name: "probing", needs: &[needs::LAB, needs::RELEASE], run: probing::run },
    Benchmark { name: "iso", needs: iso::NEEDS, run: iso::run },
    Benchmark { name: "requests", needs: &[], run: server::requests },
    Benchmark { name: "postgres", needs: &[needs::POSTGRES], run: server::postgres },
    Benchmark { name: "fleet", needs: &[], run: server::fleet },
    Benchmark { name: "churn", needs: &[], run: server::churn },
];

#[derive(clap::Args)]
pub struct Args {
    /// How many times those that use a lab, and `iso`, measure
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Measure this program instead of a new release build
    #[arg(long, value_name = "FILE")]
    formwork: Option<PathBuf>,
    /// Run only these benchmarks
    #[arg(value_parser = PossibleValuesParser::new(BENCHMARKS.iter().map(|benchmark| benchmark.name)))]
    benchmarks: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let wanted =
        |benchmark: &&Benchmark| args.benchmarks.is_empty() || args.benchmarks.iter().any(|n| n == benchmark.name);
    for benchmark in BENCHMARKS.iter().filter(wanted) {
        if let Some(obstacle) = benchmark.needs.iter().find_map(Need::obstacle) {
            bail!("the benchmark {} cannot run here: {obstacle}", benchmark.name);
        }
        benchmark.needs.iter().try_for_each(Need::meet)?;
    }
    let formwork = args.formwork.clone().map_or_else(|| build_formwork("release"), Ok)?;
    let mut failed = Vec::new();
    for benchmark in BENCHMARKS.iter().filter(wanted) {
        println!("\n=== {}", benchmark.name);
        if let Err(error) = (benchmark.run)(&formwork, args.runs) {
            failed.push(format!("{}: {error:#}", benchmark.name));
        }
    }
    ensure!(failed.is_empty(), failed.join("\n"));
    Ok(())
}
