//! Three nodes go to the next minor version: by `formwork cluster upgrade` and by kubeadm, in turn, on the same lab hosts.
//! Both drain every node of the same application.

use std::{fs, path::Path, process::Command, time::Instant};

use anyhow::Result;
use formwork_bundle::{packages::output_of, source::DEFAULT_VERSION};
use formwork_lab::{Lab, OUTSIDE};

use super::{
    install::{HOSTS, in_new_lab, kubectl},
    kubeadm::Kubeadm,
    process::judge,
};
use crate::{needs, workspace};

const FROM: &str = "1.33";
const APPLICATION: &str = "crates/formwork/tests/lab/lifecycle/application.yaml";

/// The seconds that `upgrade` takes, from when the application is ready.
fn timed(lab: &Lab, upgrade: impl FnOnce() -> Result<()>) -> Result<f64> {
    kubectl(lab, "wait --timeout=300s --for=condition=Ready nodes --all")?;
    let mut apply = lab.command(OUTSIDE, needs::bin().join("kubectl"));
    output_of(apply.args(["apply", "-f"]).arg(workspace().join(APPLICATION)))?;
    kubectl(lab, "rollout status deployment web --namespace shop --timeout=300s")?;
    output_of(Command::new("sync").arg("--file-system").arg(lab.dir()))?;
    let started = Instant::now();
    upgrade()?;
    Ok(started.elapsed().as_secs_f64())
}

fn by_formwork(formwork: &Path, dir: &Path) -> Result<f64> {
    let up = |flags: &[&str]| output_of(Command::new(formwork).args(["lab", "up", "--dir"]).arg(dir).args(flags));
    up(&["--version", FROM, "--no-install"])?;
    let lab = Lab::open(dir)?;
    for host in HOSTS {
        let images = lab.root(host).join("var/lib/formwork/node/images");
        fs::create_dir_all(&images)?;
        fs::copy(needs::bin().with_file_name("busybox.tar"), images.join("busybox.tar"))?;
    }
    up(&[])?;
    output_of(lab.command(OUTSIDE, "formwork").args(["release", "add", "--from-file"]).arg(needs::bundle()?))?;
    let upgrade = ["cluster", "upgrade", "--wait", "--to", DEFAULT_VERSION];
    timed(&lab, || output_of(lab.command(OUTSIDE, "formwork").args(upgrade)).map(drop))
}

pub fn run(formwork: &Path, runs: u8) -> Result<()> {
    let earlier = Kubeadm::prepare(FROM)?;
    let later = Kubeadm::prepare(DEFAULT_VERSION)?;
    let mut ours = 0.0;
    let mut theirs = 0.0;
    for run in 1..=runs {
        in_new_lab(|dir| {
            let seconds = by_formwork(formwork, dir)?;
            println!("run {run}: formwork  {seconds:5.1} s");
            ours += seconds;
            Ok(())
        })?;
        in_new_lab(|dir| {
            let lab = earlier.equip(dir, formwork)?;
            earlier.install(&lab)?;
            later.stage(&lab)?;
            let seconds = timed(&lab, || later.upgrade(&lab))?;
            println!("run {run}: kubeadm   {seconds:5.1} s");
            theirs += seconds;
            Ok(())
        })?;
    }
    judge(&[("time of a minor upgrade, as a share of kubeadm's", ours / theirs, 0.5)])
}
