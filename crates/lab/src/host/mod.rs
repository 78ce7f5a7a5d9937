//! A lab's hosts: what each is made of, and its power switch.

mod init;
mod mounts;
mod root;
mod systemd;

use std::{
    fs,
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::thread::{CapabilitySet, UnshareFlags, remove_capability_from_bounding_set, unshare_unsafe};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Lab, Port,
    cgroup::{self, Group},
    load,
    network::LARGEST_MTU,
    on_own_thread, process, save,
};

pub(crate) const ENVIRONMENT: [(&str, &str); 2] =
    [("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"), ("HOME", "/root")];
const MOST_HOSTS: u8 = 200;
const HOST_FILE: &str = "host.json";
const GROUPS_FILE: &str = "cgroups.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    /// Counts from 1, and decides the host's addresses.
    pub number: u8,
    pub uuid: Uuid,
    /// In bytes. Without a limit the host sees all of this machine's memory.
    pub memory: Option<u64>,
    pub disk_bytes: u64,
    /// The first is on segment 0 and has the host's addresses. The others come up with none.
    pub nics: Vec<Nic>,
    #[serde(default)]
    pub init: Init,
}

/// A host's first process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Init {
    /// The lab's own, which keeps shell scripts running.
    #[default]
    Plain,
    Systemd,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Nic {
    pub name: String,
    /// NICs on one segment reach each other.
    pub segment: u8,
    pub mtu: u16,
    pub port: Port,
}

impl Nic {
    pub fn new(name: &str, segment: u8) -> Self {
        Self { name: name.to_owned(), segment, mtu: 1500, port: Port::default() }
    }
}

impl Host {
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(self.memory.is_none_or(|bytes| bytes >= 64 << 20), "a host needs at least 64 MiB of memory to boot");
        for (index, Nic { name, mtu, port, .. }) in self.nics.iter().enumerate() {
            ensure!(
                is_plain(name) && name.len() < 16,
                "{name:?} is no name for a NIC: use up to 15 letters and digits"
            );
            ensure!(self.nics[..index].iter().all(|other| other.name != *name), "{} has {name} twice", self.name);
            for mtu in [*mtu, port.mtu] {
                ensure!((68..=LARGEST_MTU).contains(&mtu), "MTU {mtu} is out of range: use 68 to {LARGEST_MTU}");
            }
        }
        Ok(())
    }
}

fn is_plain(name: &str) -> bool {
    name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

/// Takes from this thread's future programs the power over the machine's clock, modules and raw devices.
pub(crate) fn confine() -> Result<()> {
    let powers = [CapabilitySet::SYS_TIME, CapabilitySet::SYS_MODULE, CapabilitySet::SYS_RAWIO];
    Ok(powers.into_iter().try_for_each(remove_capability_from_bounding_set)?)
}

/// The cgroups of the host in `home`, since it was last powered on.
pub(crate) fn groups(home: &Path) -> Result<Vec<Group>> {
    Ok(load(&home.join(GROUPS_FILE))?.unwrap_or_default())
}

impl Lab {
    pub(crate) fn home(&self, host: &str) -> PathBuf {
        self.dir.join("hosts").join(host)
    }

    /// A host's `/` as this machine sees it: everything but `/usr`, `/dev`, `/proc`, `/sys` and `/run`.
    pub fn root(&self, host: &str) -> PathBuf {
        self.home(host).join("root")
    }

    pub fn hosts(&self) -> Result<Vec<Host>> {
        let homes = fs::read_dir(self.dir.join("hosts")).into_iter().flatten().flatten();
        let found = homes.filter_map(|home| load(&home.path().join(HOST_FILE)).transpose());
        let mut hosts = found.collect::<Result<Vec<Host>>>()?;
        hosts.sort_by_key(|host| host.number);
        Ok(hosts)
    }

    pub fn host(&self, name: &str) -> Result<Host> {
        let hosts = self.hosts()?;
        let found = hosts.iter().find(|host| host.name == name).cloned();
        found.with_context(|| {
            let names: Vec<&str> = hosts.iter().map(|host| host.name.as_str()).collect();
            format!(
                "the lab has no host {name}; it has {}",
                if names.is_empty() { "none".into() } else { names.join(", ") }
            )
        })
    }

    pub(crate) fn save_host(&self, host: &Host) -> Result<()> {
        save(&self.home(&host.name).join(HOST_FILE), host)
    }

    /// Adds the next host, `node-N`, powered off. `equip` may change its memory, disk and NICs.
    pub fn add_host(&self, equip: impl FnOnce(&mut Host)) -> Result<Host> {
        let _lock = process::lock(&self.dir.join("hosts"))?;
        let number = self.hosts()?.last().map_or(1, |last| last.number + 1);
        ensure!(number <= MOST_HOSTS, "a lab has at most {MOST_HOSTS} hosts");
        let name = format!("node-{number}");
        let nics = vec![Nic::new("eth0", 0)];
        let mut host =
            Host { name, number, uuid: Uuid::new_v4(), memory: None, disk_bytes: 128 << 30, nics, init: Init::Plain };
        equip(&mut host);
        host.check()?;
        root::furnish(self, &host).with_context(|| format!("cannot make the files of {}", host.name))?;
        self.save_host(&host)?;
        Ok(host)
    }

    /// Has a host's init keep `command` running, now and after every boot, with its output in `/var/log/NAME.log`
    /// and its process id in `/run/lab/NAME.pid`.
    pub fn keep_running(&self, host: &str, name: &str, command: &[&str]) -> Result<()> {
        ensure!(is_plain(name), "{name:?} is no name for a service: use letters, digits and hyphens");
        ensure!(self.host(host)?.init == Init::Plain, "{host} runs systemd, so give it a unit for {name}");
        let services = self.root(&self.host(host)?.name).join(init::SERVICES.trim_start_matches('/'));
        let draft = services.with_file_name(name);
        let mut script = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        writeln!(script, "exec {}", shlex::try_join(command.iter().copied())?)?;
        Ok(fs::rename(draft, services.join(name))?)
    }

    pub(crate) fn power_on(&self, host: &Host) -> Result<()> {
        let home = self.home(&host.name);
        let _lock = process::lock(&home)?;
        if process::running(&home)?.is_some() {
            return Ok(());
        }
        self.clear_away(host)?;
        self.boot(host, &home).with_context(|| format!("cannot start {}", host.name)).inspect_err(|_| {
            let _ = self.clear_away(host);
        })
    }

    fn boot(&self, host: &Host, home: &Path) -> Result<()> {
        let groups = cgroup::plan(&format!("formwork-lab-{}-{}", self.record.id, host.name))?;
        save(&home.join(GROUPS_FILE), &groups)?;
        groups.iter().try_for_each(|group| group.make(host.memory))?;
        let (mut child, init) = on_own_thread(|| {
            // SAFETY: neither namespace touches the table of file descriptors.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET | UnshareFlags::NEWPID) }.context("cannot make namespaces")?;
            process::launch(self.init_command(&host.name).stdin(Stdio::piped()).stdout(Stdio::piped()), home)
        })?;
        // Init says when its root is ready, and is told when its network is. Only then does it start services.
        self.plug(host, &init)?;
        let (mut tell, mut hear) = child.stdin.take().zip(child.stdout.take()).context("init has no pipes")?;
        if hear.read_exact(&mut [0]).is_err() {
            bail!("its init ended ({}): {}", child.wait()?, process::log_tail(home));
        }
        Ok(tell.write_all(b"\n")?)
    }

    pub(crate) fn power_off(&self, host: &Host) -> Result<()> {
        let _lock = process::lock(&self.home(&host.name))?;
        self.clear_away(host).with_context(|| format!("cannot power off {}", host.name))
    }

    fn clear_away(&self, host: &Host) -> Result<()> {
        let home = self.home(&host.name);
        // The cables go first: a machine that loses power closes no connection.
        self.unplug(host)?;
        let groups = groups(&home)?;
        if let Some(init) = process::running(&home)? {
            init.kill()?;
            groups.iter().for_each(Group::thaw);
        }
        process::end(&home)?;
        groups.iter().try_for_each(Group::remove)
    }
}
