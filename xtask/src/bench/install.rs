//! From nothing to three Ready control-plane nodes: `formwork lab up` and kubeadm, in turn, on the same lab hosts.

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result};
use formwork_bundle::{packages::output_of, source::DEFAULT_VERSION};
use formwork_lab::{Lab, OUTSIDE};
use jiff::Timestamp;
use serde_json::Value;

use super::{kubeadm::Kubeadm, process::judge, running};
use crate::{needs, workspace};

pub(super) const HOSTS: [&str; 3] = ["node-1", "node-2", "node-3"];
const FAILOVERS: usize = 3;

/// Seconds from the start of a run.
struct Timing {
    /// Until the last node's Ready condition turned true.
    ready: f64,
    /// Until the installer had ended, and kubectl had seen three Ready nodes.
    done: f64,
}

pub fn run(formwork: &Path, runs: u8) -> Result<()> {
    let (bundle, kubeadm) = (needs::bundle()?, Kubeadm::prepare(DEFAULT_VERSION)?);
    let (mut ours, mut theirs, mut failovers) = (Vec::new(), Vec::new(), Vec::new());
    for run in 1..=runs {
        in_new_lab(|dir| {
            let lab = kubeadm.equip(dir, formwork)?;
            let started = Timestamp::now();
            let import: Duration = kubeadm.install(&lab)?;
            let timing = timing(&lab, started)?;
            let (Timing { ready, done }, import) = (&timing, import.as_secs_f64());
            println!("run {run}: kubeadm   Ready {ready:5.1} s, done {done:5.1} s, of which images {import:.1} s");
            theirs.push(timing);
            Ok(())
        })?;
        in_new_lab(|dir| {
            let started = Timestamp::now();
            let mut up = Command::new(formwork);
            output_of(up.args(["lab", "up", "--dir"]).arg(dir).arg("--release").arg(&bundle))?;
            let lab = Lab::open(dir)?;
            let timing = timing(&lab, started)?;
            println!("run {run}: formwork  Ready {:5.1} s, done {:5.1} s", timing.ready, timing.done);
            ours.push(timing);
            std::thread::sleep(running::REST);
            for _ in 0..FAILOVERS {
                failovers.push(running::failover(&lab)?.as_secs_f64());
            }
            Ok(())
        })?;
    }

    let ratio = |of: fn(&Timing) -> f64| ours.iter().map(of).sum::<f64>() / theirs.iter().map(of).sum::<f64>();
    let worst = |figures: &[f64]| figures.iter().copied().fold(0.0, f64::max);
    println!("\nwrites resumed after, in s:  {failovers:.1?}");
    println!("time until done, as a share of kubeadm's: {:.2}\n", ratio(|timing| timing.done));
    let targets = [
        ("time to 3 Ready nodes, as a share of kubeadm's", ratio(|timing| timing.ready), 0.5),
        ("slowest return of writes through the VIP, in s", worst(&failovers), 6.0),
    ];
    judge(&targets)
}

/// Gives `work` a directory with no lab, and leaves none. Each run starts with nothing waiting to be written to disk.
pub(super) fn in_new_lab(work: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let dir: PathBuf = workspace().join("target/bench-lab");
    let down = || if Lab::exists(&dir) { Lab::open(&dir)?.down() } else { Ok(()) };
    down()?;
    output_of(Command::new("sync").arg("--file-system").arg(workspace()))?;
    let outcome = work(&dir);
    outcome.and(down())
}

pub(super) fn kubectl(lab: &Lab, arguments: &str) -> Result<String> {
    output_of(lab.command(OUTSIDE, needs::bin().join("kubectl")).args(arguments.split(' ')))
}

fn timing(lab: &Lab, started: Timestamp) -> Result<Timing> {
    kubectl(lab, &format!("wait --timeout=300s --for=condition=Ready nodes {}", HOSTS.join(" ")))?;
    let done = Timestamp::now().duration_since(started).as_secs_f64();
    let nodes: Value = serde_json::from_str(&kubectl(lab, "get nodes --output=json")?)?;
    let conditions =
        nodes["items"].as_array().into_iter().flatten().flat_map(|node| node["status"]["conditions"].as_array());
    let ready = conditions.flatten().filter(|condition| condition["type"] == "Ready");
    let last = ready.filter_map(|condition| condition["lastTransitionTime"].as_str()?.parse::<Timestamp>().ok()).max();
    // Kubernetes cuts its times to whole seconds.
    Ok(Timing { ready: last.context("no node is Ready")?.duration_since(started).as_secs_f64() + 0.5, done })
}
