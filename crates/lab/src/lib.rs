//! Hosts made of namespaces, to try and to test Formwork on one machine.
//!
//! A lab is a directory, a LAN and some hosts. The LAN is a bridge in a network namespace of its own, called
//! [`OUTSIDE`], which is also the hosts' gateway and where the server runs. A host has its own namespaces, cgroups,
//! root, `/dev`, `/sys` and disk, and borrows this machine's `/usr` through an overlay.
//!
//! Namespaces are held by processes and all mounts are made inside them, so ending those processes undoes
//! everything but the directory and the cgroups. Hosts share this machine's kernel and run as its root: a lab keeps
//! well-meaning programs from changing the machine, and is no defence against hostile ones.

mod cgroup;
mod enter;
mod host;
mod lan;
mod network;
mod process;
mod programs;
mod server;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
pub use host::{Host, Init, Nic};
pub use network::{Family, LinkState, Port};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The name of the place on the LAN where this machine's own programs run.
pub const OUTSIDE: &str = "outside";
/// The name by which the lab's Formwork server is killed and started.
pub const SERVER: &str = "server";
pub const DEFAULT_DIR: &str = "/var/lib/formwork/lab";

const ADMIN: CapabilitySet = CapabilitySet::SYS_ADMIN;
const LAB_FILE: &str = "lab.json";
const FORMAT: u32 = 1;
/// All that a lab puts in its directory, and so all that `down` deletes. The lab's own file goes last.
const OWNED: [&str; 7] = ["hosts", OUTSIDE, SERVER, "programs", "tools", "kubeconfig", LAB_FILE];

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Record {
    format: u32,
    /// Keeps the cgroups of two labs apart.
    id: String,
    family: Family,
}

#[derive(Clone, Debug)]
pub struct Lab {
    dir: PathBuf,
    record: Record,
}

/// Why no lab can run here, if none can.
pub fn obstacle() -> Option<String> {
    if !rustix::process::geteuid().is_root() {
        Some("a lab needs root, to make namespaces, cgroups and loop disks".into())
    } else if !rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(ADMIN)) {
        Some("a lab needs CAP_SYS_ADMIN, which this root lacks: in a container, make it privileged".into())
    } else {
        None
    }
}

impl Lab {
    /// Makes a lab with a running LAN and no hosts. `formwork` is the program that its hosts and server will run.
    pub fn create(dir: &Path, formwork: &Path, family: Family) -> Result<Self> {
        if let Some(obstacle) = obstacle() {
            bail!(obstacle);
        }
        let shown = dir.display();
        ensure!(
            !dir.join(LAB_FILE).exists(),
            "{shown} has a lab already: end it with `formwork lab down --dir {shown}`"
        );
        let has_colon = std::path::absolute(dir)?.to_string_lossy().contains(':');
        ensure!(!has_colon, "{shown} has a colon, so its programs cannot go on PATH: choose another --dir");
        if let Some(taken) = OWNED.iter().find(|name| dir.join(name).symlink_metadata().is_ok()) {
            bail!("{shown} has its own `{taken}`, which a lab would replace: choose another --dir");
        }
        fs::create_dir_all(dir).with_context(|| format!("cannot make {shown}"))?;
        let id = uuid::Uuid::new_v4().simple().to_string()[..8].to_owned();
        let lab = Self { dir: dir.canonicalize()?, record: Record { format: FORMAT, id, family } };
        save(&lab.dir.join(LAB_FILE), &lab.record)?;
        let built = ["hosts", OUTSIDE, SERVER].iter().try_for_each(|private| {
            fs::create_dir(lab.dir.join(private))?;
            Ok(fs::set_permissions(lab.dir.join(private), fs::Permissions::from_mode(0o700))?)
        });
        match built.and_then(|()| lab.gather_programs(formwork)).and_then(|()| lab.start_lan()) {
            Ok(_) => Ok(lab),
            Err(error) => lab.down().and(Err(error)),
        }
    }

    pub fn open(dir: &Path) -> Result<Self> {
        let record: Option<Record> = load(&dir.join(LAB_FILE))?;
        let record = record.with_context(|| {
            format!("there is no lab in {}: make one with `formwork lab up`, or name yours with --dir", dir.display())
        })?;
        ensure!(record.format == FORMAT, "the lab in {} was made by another version of Formwork", dir.display());
        if let Some(obstacle) = obstacle() {
            bail!(obstacle);
        }
        Ok(Self { dir: dir.canonicalize()?, record })
    }

    /// Whether `dir` holds a lab, running or not.
    pub fn exists(dir: &Path) -> bool {
        dir.join(LAB_FILE).exists()
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn family(&self) -> Family {
        self.record.family
    }

    /// Where `lab up` leaves the cluster's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    /// Powers on a host, or starts the [`SERVER`]. Does nothing if it runs already.
    pub fn start(&self, name: &str) -> Result<()> {
        if name == SERVER { self.start_server() } else { self.power_on(&self.host(name)?) }
    }

    /// Cuts a host's power, or sends the [`SERVER`] SIGKILL. Returns when nothing of it runs.
    pub fn kill(&self, name: &str) -> Result<()> {
        if name == SERVER { process::end(&self.dir.join(SERVER)) } else { self.power_off(&self.host(name)?) }
    }

    pub fn is_running(&self, name: &str) -> Result<bool> {
        let home = if name == SERVER { self.dir.join(SERVER) } else { self.home(&self.host(name)?.name) };
        Ok(process::running(&home)?.is_some())
    }

    /// Ends every process of the lab and deletes its files.
    pub fn down(self) -> Result<()> {
        let hosts = self.hosts()?;
        let mut outcomes: Vec<Result<()>> = hosts.iter().map(|host| self.power_off(host)).collect();
        outcomes.extend([SERVER, OUTSIDE].map(|name| process::end(&self.dir.join(name))));
        outcomes.into_iter().collect::<Result<()>>()?;
        for path in OWNED.map(|name| self.dir.join(name)) {
            let Ok(found) = path.symlink_metadata() else { continue };
            let removed = if found.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
            removed.with_context(|| format!("cannot delete {}", path.display()))?;
        }
        // A directory that holds the user's own files stays.
        let _ = fs::remove_dir(&self.dir);
        Ok(())
    }
}

fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parsed = match fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(anyhow::Error::from).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
    };
    parsed.with_context(|| format!("cannot read {}", path.display()))
}

fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    let draft = path.with_extension("draft");
    let written = fs::write(&draft, serde_json::to_vec_pretty(value)?).and_then(|()| fs::rename(&draft, path));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Runs `work` on a thread of its own, whose namespaces it may change.
fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}
