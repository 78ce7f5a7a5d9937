//! The agent's directory, and the one way in which it writes files.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

/// Sockets and other things that a reboot clears.
pub const RUN_DIR: &str = "/run/formwork";
pub const CONTAINERD_SOCKET: &str = "/run/formwork/containerd.sock";
/// Where storage drivers and device plugins expect it.
pub const KUBELET_DIR: &str = "/var/lib/kubelet";

/// Outside [`RUN_DIR`], so that nothing which empties that can reach into a volume.
pub const VOLUME_MOUNTS: &str = "/run/formwork-volumes";
/// In the state directory: the images of local volumes, which no reset removes.
pub const VOLUMES: &str = "volumes";
/// In the state directory: the archives of images that the spec names.
pub const LOADED_IMAGES: &str = "loaded-images";

/// The file in the state directory that a running agent holds open.
pub const LOCK: &str = "lock";

/// The path is text, because it goes into flags and configuration files.
#[derive(Clone, Debug)]
pub struct StateDir(String);

impl StateDir {
    /// What an install adds, beside the spec. A reset removes these and keeps the rest.
    pub const INSTALLED: &[&str] = &[
        "release",
        "pki",
        "config",
        "logs",
        "etcd",
        "etcd.json",
        "snapshots",
        "containerd",
        LOADED_IMAGES,
        "installed",
    ];

    pub fn new(path: &Path) -> Result<Self> {
        let absolute = fs::canonicalize(path).or_else(|_| std::path::absolute(path));
        let absolute = absolute.context("cannot find the state directory")?;
        match absolute.to_str() {
            Some(text) if text.chars().all(|c| c.is_alphanumeric() || "/._-+@".contains(c)) => Ok(Self(text.into())),
            _ => bail!("the state directory {absolute:?} may have only letters, digits and /._-+@ in its path"),
        }
    }

    pub fn root(&self) -> &str {
        &self.0
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.0)
    }

    pub fn has(&self, name: &str) -> bool {
        Path::new(&self.path(name)).exists()
    }

    pub fn program(&self, name: &str) -> String {
        self.path(&format!("release/bin/{name}"))
    }

    pub fn config(&self, name: &str) -> String {
        self.path(&format!("config/{name}"))
    }

    pub fn pki(&self, name: &str) -> String {
        self.path(&format!("pki/{name}"))
    }

    /// Keeps a second agent out for as long as the file stays open.
    pub fn lock(&self) -> Result<File> {
        fs::create_dir_all(&self.0).with_context(|| format!("cannot create {}", self.0))?;
        let file = File::create(self.path(LOCK)).with_context(|| format!("cannot write in {}", self.0))?;
        file.try_lock().map_err(|_| anyhow::anyhow!("another agent is running with {}: stop it first", self.0))?;
        Ok(file)
    }
}

pub fn private_dir(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot create {}", path.display()))
}

/// Makes a file hold `content`, readable by root alone. A crash or power cut leaves the old content or the new.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
    let path = path.as_ref();
    let content = content.as_ref();
    if fs::read(path).is_ok_and(|present| present == content) {
        return Ok(());
    }
    let directory = path.parent().context("a file needs a directory")?;
    private_dir(directory)?;
    let draft = draft_of(path);
    let replace = || -> std::io::Result<()> {
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(directory)?.sync_all()
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// Removes a file, a link, or a directory with all that is in it. It may be gone already.
pub fn remove(path: &Path) -> Result<()> {
    let is_directory = fs::symlink_metadata(path).is_ok_and(|file| file.is_dir());
    match if is_directory { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(error).context(format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

/// Where a file is written before it takes its name.
pub fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("draft")
}

/// What is left on the file system of a directory, as the kubelet counts it.
pub fn free_bytes(directory: &str) -> Result<u64> {
    let found = rustix::fs::statvfs(directory).with_context(|| format!("cannot measure {directory}"))?;
    Ok(found.f_bavail.saturating_mul(found.f_frsize))
}

/// The trimmed text of a small file of the kernel's; empty if there is none.
pub fn read_text(path: impl AsRef<Path>) -> String {
    fs::read(path)
        .map(|bytes| String::from_utf8_lossy(&bytes).trim_matches(['\0', ' ', '\t', '\n']).into())
        .unwrap_or_default()
}

/// The names in a directory, sorted; none if it cannot be read.
pub fn names_in(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_agent_at_a_time() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::new(directory.path()).unwrap();
        let _held = state.lock().unwrap();
        assert!(state.lock().unwrap_err().to_string().starts_with("another agent is running"));
    }
}
