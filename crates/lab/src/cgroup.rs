//! A host's cgroups: one in each hierarchy of cgroup v1, or one in that of v2.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

const MOUNT: &str = "/sys/fs/cgroup";
/// What a kubelet needs of cgroup v2.
const CONTROLLERS: [&str; 5] = ["cpu", "cpuset", "io", "memory", "pids"];
/// Under v2 a cgroup with children holds no processes, so a host's own live here, as systemd's do.
const LEAF: &str = "init.scope";

#[derive(Serialize, Deserialize)]
pub(crate) struct Group {
    /// The mount options of a v1 hierarchy, such as `cpu,cpuacct` or `name=systemd`; empty for v2.
    pub(crate) controllers: String,
    dir: PathBuf,
}

/// Chooses where a host's cgroups will be, so that this can be written down before they are made.
pub(crate) fn plan(name: &str) -> Result<Vec<Group>> {
    let root = Path::new(MOUNT);
    if root.join("cgroup.controllers").exists() {
        // The caller's own cgroup holds processes, so under v2 it can pass no controller on.
        return Ok(vec![Group { controllers: String::new(), dir: root.join(name) }]);
    }
    let group = |line: &str| {
        let (controllers, own) = line.split_once(':')?.1.split_once(':')?;
        let mount = root.join(controllers.trim_start_matches("name="));
        // In a container the mount may show only the container's own part of the hierarchy.
        let parent = [mount.join(own.trim_start_matches('/')), mount].into_iter().find(|dir| dir.is_dir())?;
        (!controllers.is_empty()).then(|| Group { controllers: controllers.to_owned(), dir: parent.join(name) })
    };
    Ok(fs::read_to_string("/proc/self/cgroup")?.lines().filter_map(group).collect())
}

fn write(path: &Path, value: &str) -> Result<()> {
    fs::write(path, value).with_context(|| format!("cannot write {value:?} to {}", path.display()))
}

/// Lets the children of a v2 cgroup use the controllers that it has.
fn delegate(dir: &Path) -> Result<()> {
    let available = fs::read_to_string(dir.join("cgroup.controllers"))?;
    let mut wanted = available.split_whitespace().filter(|controller| CONTROLLERS.contains(controller));
    wanted.try_for_each(|controller| write(&dir.join("cgroup.subtree_control"), &format!("+{controller}")))
}

impl Group {
    pub(crate) fn is_v2(&self) -> bool {
        self.controllers.is_empty()
    }

    fn has(&self, controller: &str) -> bool {
        self.controllers.split(',').any(|found| found == controller)
    }

    pub(crate) fn make(&self, memory: Option<u64>) -> Result<()> {
        let parent = self.dir.parent().context("a cgroup has no parent")?;
        fs::create_dir(&self.dir).with_context(|| format!("cannot make the cgroup {}", self.dir.display()))?;
        if self.is_v2() {
            delegate(parent)?;
            fs::create_dir(self.dir.join(LEAF))?;
        }
        if self.has("cpuset") {
            for file in ["cpuset.cpus", "cpuset.mems"] {
                write(&self.dir.join(file), &fs::read_to_string(parent.join(file))?)?;
            }
        }
        match memory {
            Some(bytes) if self.is_v2() => write(&self.dir.join("memory.max"), &bytes.to_string()),
            Some(bytes) if self.has("memory") => write(&self.dir.join("memory.limit_in_bytes"), &bytes.to_string()),
            _ => Ok(()),
        }
    }

    /// Moves this process to the top of the group, which a new cgroup namespace then takes as its root.
    pub(crate) fn join_top(&self) -> Result<()> {
        write(&self.dir.join("cgroup.procs"), "0")
    }

    /// Moves this process on to where a host's programs start.
    pub(crate) fn settle(&self) -> Result<()> {
        if self.is_v2() {
            write(&self.dir.join(LEAF).join("cgroup.procs"), "0")?;
            delegate(&self.dir)?;
        }
        Ok(())
    }

    /// The file to which a process writes `0` to join the host's programs.
    pub(crate) fn door(&self) -> Result<File> {
        let path = if self.is_v2() { self.dir.join(LEAF) } else { self.dir.clone() }.join("cgroup.procs");
        File::options().write(true).open(&path).with_context(|| format!("cannot open {}", path.display()))
    }

    /// A process frozen by cgroup v1 does not die until it is thawed.
    pub(crate) fn thaw(&self) {
        if self.has("freezer") {
            for dir in tree(&self.dir) {
                let _ = fs::write(dir.join("freezer.state"), "THAWED");
            }
        }
    }

    /// Removes the group and all below it, waiting for the kernel to let go of processes that have just ended.
    pub(crate) fn remove(&self) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(20);
        loop {
            match tree(&self.dir).iter().try_for_each(fs::remove_dir) {
                Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(10)),
                outcome => return outcome.with_context(|| format!("cannot remove the cgroup {}", self.dir.display())),
            }
        }
    }
}

/// A directory and those below it, deepest first; nothing if it does not exist.
fn tree(dir: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(dir) else { return Vec::new() };
    let children = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|entry| tree(&entry.path())).chain([dir.to_owned()]).collect()
}
