//! A host's first process: it builds the host's root, keeps its services running and reaps orphans.
//!
//! A service that ends is started again, and whatever it had started is left alone.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustix::{
    process::{Pid, WaitOptions, getpid, wait},
    thread::{UnshareFlags, unshare_unsafe},
};

use super::{ENVIRONMENT, Init, confine, groups, mounts, systemd};
use crate::{Lab, OUTSIDE, cgroup::Group};

/// Each file here is a shell script to keep running.
pub(super) const SERVICES: &str = "/etc/lab/services";
/// The least time from one start of a service to the next.
const RESTART_GAP: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

impl Lab {
    /// The work of `lab init`, which only the lab itself starts. Returns only to say why the host cannot boot.
    pub fn init(&self, name: &str) -> Result<()> {
        if name == OUTSIDE {
            loop {
                thread::park();
            }
        }
        ensure!(getpid().is_init(), "this is a host's first process: use `formwork lab start {name}`");
        let host = self.host(name)?;
        let home = self.home(name);
        let groups = groups(&home)?;
        groups.iter().try_for_each(Group::join_top)?;
        let namespaces = UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC | UnshareFlags::NEWCGROUP;
        // SAFETY: none of these namespaces touches the table of file descriptors.
        unsafe { unshare_unsafe(namespaces) }.context("cannot make namespaces")?;
        groups.iter().try_for_each(Group::settle)?;
        rustix::system::sethostname(name.as_bytes())?;
        let disk = formwork_loop_device::attach(&formwork_loop_device::open_to_write(&home.join("disk.img"))?)?;
        mounts::enter_root(self, &host, &disk, &groups)?;
        confine()?;

        io::stdout().write_all(b"\n")?;
        io::stdin().read_exact(&mut [0]).context("the network was never plugged in")?;
        match host.init {
            Init::Plain => supervise(),
            Init::Systemd => {
                // The disk stays attached only while it is open, and systemd closes what it inherits.
                Command::new("sleep").arg("infinity").stdin(disk.device).stdout(Stdio::null()).spawn()?;
                systemd::exec()
            }
        }
    }
}

struct Service {
    pid: Option<Pid>,
    started: Instant,
}

fn supervise() -> ! {
    let mut services: BTreeMap<OsString, Service> = BTreeMap::new();
    loop {
        while let Ok(Some((ended, _))) = wait(WaitOptions::NOHANG) {
            services.values_mut().filter(|service| service.pid == Some(ended)).for_each(|service| service.pid = None);
        }
        for name in fs::read_dir(SERVICES).into_iter().flatten().flatten().map(|entry| entry.file_name()) {
            if services.get(&name).is_none_or(|known| known.pid.is_none() && known.started.elapsed() >= RESTART_GAP) {
                let pid = start(&name).inspect_err(|error| eprintln!("cannot start {}: {error}", name.display())).ok();
                services.insert(name, Service { pid, started: Instant::now() });
            }
        }
        thread::sleep(TICK);
    }
}

fn start(name: &OsStr) -> io::Result<Pid> {
    let log = File::options().create(true).append(true).open(format!("/var/log/{}.log", name.display()))?;
    let mut shell = Command::new("/bin/sh");
    shell.arg(Path::new(SERVICES).join(name)).envs(ENVIRONMENT).process_group(0);
    let child = shell.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
    // The service runs whether or not this can be written, and must not be started twice.
    let _ = fs::write(format!("/run/lab/{}.pid", name.display()), format!("{}\n", child.id()));
    Ok(Pid::from_child(&child))
}
