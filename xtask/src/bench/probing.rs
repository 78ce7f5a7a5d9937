//! What watching costs each node of an idle cluster, at two sizes.
//!
//! It measures the whole agent with the programs that it runs, of whose work probing is only a part.

use std::{
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use formwork_bundle::packages::output_of;
use formwork_lab::Lab;

use super::{
    install::{in_new_lab, kubectl},
    process::{cpu_ms_in, judge},
    running::REST,
};

const CONTROL_PLANES: usize = 3;
const SIZES: [usize; 2] = [4, 20];
const WINDOW: Duration = Duration::from_secs(60);

/// Each host's name, with its agent's CPU time and when that was read.
fn readings(lab: &Lab) -> Result<Vec<(String, f64, Instant)>> {
    let read = |host: String| {
        let stat = output_of(lab.command(&host, "sh").args(["-c", "cat /proc/$(cat /run/lab/agent.pid)/stat"]))?;
        Ok((host, cpu_ms_in(&stat)?, Instant::now()))
    };
    lab.hosts()?.into_iter().map(|host| read(host.name)).collect()
}

pub fn run(formwork: &Path, _runs: u8) -> Result<()> {
    let mut figures = Vec::new();
    for size in SIZES {
        in_new_lab(|dir| {
            let workers = (size - CONTROL_PLANES).to_string();
            output_of(
                Command::new(formwork).args(["lab", "up", "--timeout", "600", "--workers", &workers, "--dir"]).arg(dir),
            )?;
            let lab = Lab::open(dir)?;
            thread::sleep(REST);
            let before = readings(&lab)?;
            thread::sleep(WINDOW);
            let percent = |(before, after): (&(String, f64, Instant), (String, f64, Instant))| {
                (after.0, (after.1 - before.1) / (after.2 - before.2).as_millis() as f64 * 100.0)
            };
            let used: Vec<(String, f64)> = before.iter().zip(readings(&lab)?).map(percent).collect();
            let speaker = kubectl(
                &lab,
                "get lease formwork-speaker --namespace=kube-system --output=jsonpath={.spec.holderIdentity}",
            )?;
            let role = |index: usize| match used[index].0 == speaker.trim() {
                true => "the speaker",
                false if index < CONTROL_PLANES => "another control-plane node",
                false => "a worker",
            };
            for wanted in ["the speaker", "another control-plane node", "a worker"] {
                let most = (0..size).filter(|&index| role(index) == wanted).map(|index| used[index].1).reduce(f64::max);
                figures.push((format!("{size} nodes, % of a core on {wanted}"), most.context("no node speaks")?));
            }
            Ok(())
        })?;
    }
    judge(&figures.iter().map(|(what, figure)| (what.as_str(), *figure, 1.0)).collect::<Vec<_>>())
}
