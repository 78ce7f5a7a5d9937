//! Hosts whose first process is this machine's own systemd.
//!
//! Most of what systemd starts at a boot sets up a machine, and a lab host has none of its own. So it starts only its
//! journal, and what has been enabled on the host.

use std::{
    fs,
    os::unix::{fs::symlink, process::CommandExt},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustix::mount::{self, MountFlags};

use super::ENVIRONMENT;
use crate::Lab;

const PROGRAM: &str = "/usr/lib/systemd/systemd";
const UNITS: &str = "/usr/lib/systemd/system";
const OWN_UNITS: &str = "etc/systemd/system";

impl Lab {
    /// Returns once a host's systemd takes commands.
    pub fn wait_for_systemd(&self, host: &str) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !self.command(host, "systemctl").args(["is-active", "--quiet", "basic.target"]).output()?.status.success()
        {
            ensure!(Instant::now() < deadline, "systemd does not start on {host}: see `journalctl` there");
            thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }
}

pub(super) fn furnish(root: &Path) -> Result<()> {
    ensure!(Path::new(PROGRAM).exists(), "this machine has no {PROGRAM} for a host to run: install systemd");
    for unit in ["systemd-journald.service", "systemd-journal-flush.service"] {
        enable(root, unit, &Path::new(UNITS).join(unit))?;
    }
    // With cgroup v1, only the machine's first process is told that a group has emptied. This one waits out the limit.
    fs::create_dir_all(root.join(OWN_UNITS).join("scope.d"))?;
    fs::write(root.join(OWN_UNITS).join("scope.d/lab.conf"), "[Scope]\nTimeoutStopSec=3s\n")?;
    // The kernel's log and its audit messages are the machine's.
    symlink("/dev/null", root.join(OWN_UNITS).join("systemd-journald-audit.socket"))?;
    fs::create_dir_all(root.join("var/log/journal"))?;
    Ok(fs::write(root.join("etc/systemd/journald.conf"), "[Journal]\nReadKMsg=no\nAudit=\n")?)
}

fn enable(root: &Path, unit: &str, file: &Path) -> Result<()> {
    let wants = root.join(OWN_UNITS).join("multi-user.target.wants");
    fs::create_dir_all(&wants)?;
    Ok(symlink(file, wants.join(unit))?)
}

/// Becomes systemd, in the host's finished root. Returns only to say why it cannot.
pub(super) fn exec() -> Result<()> {
    let wanted = fs::read_dir(UNITS)?.flatten().map(|entry| entry.path());
    let wanted = wanted.filter(|path| path.extension().is_some_and(|extension| extension == "wants"));
    for directory in wanted.chain([Path::new("/usr/lib/systemd/system-generators").into()]).filter(|path| path.is_dir())
    {
        mount::mount("tmpfs", &directory, "tmpfs", MountFlags::empty(), c"mode=755")
            .with_context(|| format!("cannot hide {}", directory.display()))?;
    }
    let mut systemd = Command::new(PROGRAM);
    if !Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
        // It would mount the hierarchies that the host has no group in, and so act on the whole machine.
        mount::mount_remount("/sys/fs/cgroup", MountFlags::BIND | MountFlags::RDONLY, "")?;
        systemd.args(["systemd.unified_cgroup_hierarchy=0", "systemd.legacy_systemd_cgroup_controller=1"]);
    }
    systemd
        .args(["--unit=multi-user.target", "--log-target=journal"])
        .envs(ENVIRONMENT)
        .env("container", "formwork-lab");
    Err(systemd.stdin(Stdio::null()).stdout(Stdio::null()).exec()).context("cannot start systemd")
}
