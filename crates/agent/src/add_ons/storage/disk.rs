//! One volume's files and its mount. All of it blocks, and any step may be cut short and done again.
//!
//! Whatever uses an image holds a lock on it: the loop device for as long as the file system is mounted anywhere, and
//! each tool for as long as it runs. So an image never has two users, whatever becomes of the agent.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use formwork_loop_device::{self as loop_device, open_to_write};
use rustix::{
    fs::FallocateFlags,
    mount::{MountFlags, UnmountFlags},
    thread::{CapabilitySet, capabilities},
};
use serde::{Deserialize, Serialize};

use super::objects::DATA;
use crate::{
    add_ons::nodes::VolumeState,
    program::{self, SYSTEM_PATH},
    state::{self, StateDir, VOLUME_MOUNTS, VOLUMES, names_in, read_text},
};

const EXTENSION: &str = ".ext4";
const FORMAT: u32 = 1;

/// Beside the image.
#[derive(Default, Serialize, Deserialize)]
struct Label {
    format: u32,
    claim: String,
    /// The size of the file system. The image is larger while that has yet to grow.
    bytes: u64,
}

pub struct Disk {
    image: PathBuf,
    label: PathBuf,
    mount: PathBuf,
}

/// Why this host can make no volume, as the end of a sentence about it.
pub fn obstacle() -> Option<String> {
    if let Some(missing) = ["mkfs.ext4", "e2fsck", "resize2fs"].into_iter().find(|name| !program::is_installed(name)) {
        return Some(format!("has no {missing}: install e2fsprogs"));
    }
    (!Path::new(loop_device::CONTROL).exists()).then(|| "has no loop devices: load the kernel's module `loop`".into())
}

pub fn names(state: &StateDir) -> Vec<String> {
    names_in(state.path(VOLUMES)).iter().filter_map(|name| name.strip_suffix(EXTENSION)).map(Into::into).collect()
}

/// Runs a tool of e2fsprogs to its end. It has `lock` as its input, and so keeps the lock if the agent dies.
fn run(name: &str, args: &[&str], target: &Path, lock: Option<&File>, worst_status: i32) -> Result<()> {
    let mut command = Command::new(name);
    command.args(args).arg(target).env_clear().env("PATH", SYSTEM_PATH);
    command.stdin(lock.map(File::try_clone).transpose()?.map_or_else(Stdio::null, Stdio::from));
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    let said = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    ensure!(output.status.code().is_some_and(|code| code <= worst_status), "{name} failed: {said}");
    Ok(())
}

fn reserve(file: &File, bytes: u64) -> Result<()> {
    rustix::fs::fallocate(file, FallocateFlags::empty(), 0, bytes).context("cannot set its space aside")
}

impl Disk {
    /// `None` for a name that Kubernetes gives no volume.
    pub fn named(state: &StateDir, name: &str) -> Option<Self> {
        let is_plain =
            name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "-.".contains(c));
        is_plain.then(|| Self {
            image: state.path(&format!("{VOLUMES}/{name}{EXTENSION}")).into(),
            label: state.path(&format!("{VOLUMES}/{name}.json")).into(),
            mount: Path::new(VOLUME_MOUNTS).join(name),
        })
    }

    pub fn image(&self) -> &Path {
        &self.image
    }

    /// The size of its file system, and that of its image.
    pub fn sizes(&self) -> (u64, u64) {
        let reserved = fs::metadata(&self.image).map_or(0, |image| image.len());
        (self.read_label().map_or(reserved, |label| label.bytes).min(reserved), reserved)
    }

    fn read_label(&self) -> Option<Label> {
        serde_json::from_slice(&fs::read(&self.label).ok()?).ok()
    }

    fn write_label(&self, claim: &str, bytes: u64) -> Result<()> {
        state::write(&self.label, serde_json::to_vec_pretty(&Label { format: FORMAT, claim: claim.into(), bytes })?)
    }

    /// The image gets its name only once it is whole.
    pub fn make(&self, claim: &str, bytes: u64) -> Result<()> {
        self.write_label(claim, bytes)?;
        let draft = state::draft_of(&self.image);
        state::remove(&draft)?;
        let format = || {
            let file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
            reserve(&file, bytes)?;
            // The same layout at every size, as a small volume may grow large. All of it is the pod's.
            let args = ["-q", "-b", "4096", "-i", "16384", "-I", "256", "-m", "0", "-E", "nodiscard"];
            run("mkfs.ext4", &args, &draft, None, 0)?;
            file.sync_all()?;
            fs::rename(&draft, &self.image)?;
            anyhow::Ok(File::open(self.image.with_file_name(""))?.sync_all()?)
        };
        format().inspect_err(|_| drop(state::remove(&draft)))
    }

    pub fn erase(&self) -> Result<()> {
        self.unmount()?;
        [&self.image, &state::draft_of(&self.image), &self.label].into_iter().try_for_each(|path| state::remove(path))
    }

    fn is_mounted(&self) -> bool {
        let device = |path: &Path| fs::metadata(path).ok().map(|found| found.dev());
        device(&self.mount).is_some_and(|own| Some(own) != device(Path::new(VOLUME_MOUNTS)))
    }

    /// Pods that have it go on using it, and no other can begin to.
    pub fn unmount(&self) -> Result<()> {
        if self.is_mounted() {
            rustix::mount::unmount(&self.mount, UnmountFlags::DETACH).context("cannot unmount it")?;
        }
        if self.mount.exists() {
            fs::remove_dir(&self.mount).with_context(|| format!("cannot remove {}", self.mount.display()))?;
        }
        Ok(())
    }

    /// Mounts it, and grows it to at least `bytes`. One that cannot grow stays mounted.
    pub fn tend(&self, bytes: u64) -> Result<VolumeState> {
        let file = open_to_write(&self.image)?;
        let size = file.metadata()?.len();
        // The kernel makes holes of blocks that it zeroes or trims. A full disk is no reason not to mount.
        if file.metadata()?.blocks() * 512 < size {
            let _ = reserve(&file, size);
        }
        let growth =
            if bytes > size { reserve(&file, bytes).inspect_err(|_| drop(file.set_len(size))) } else { Ok(()) };
        let (present, wanted) = self.sizes();
        let must_grow = present < wanted;
        let can_grow_mounted =
            capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_RESOURCE));
        if must_grow && !can_grow_mounted {
            self.unmount()?;
        }
        let mut resizing = Ok(());
        if !self.is_mounted() {
            if file.try_lock().is_err() {
                return Ok(VolumeState::AwaitsPods);
            }
            // It exits with 1 when it has repaired something.
            let grows_now = must_grow && !can_grow_mounted;
            run("e2fsck", &[if grows_now { "-fp" } else { "-p" }], &self.image, Some(&file), 1)?;
            if grows_now {
                resizing = run("resize2fs", &[], &self.image, Some(&file), 0).and_then(|()| self.note_size(wanted));
            }
            self.mount(&file)?;
        }
        if must_grow && can_grow_mounted {
            resizing = self.grow_mounted().and_then(|()| self.note_size(wanted));
        }
        growth.and(resizing).context("cannot grow").map(|()| VolumeState::Mounted)
    }

    fn note_size(&self, bytes: u64) -> Result<()> {
        self.write_label(&self.read_label().unwrap_or_default().claim, bytes)
    }

    fn mount(&self, image: &File) -> Result<()> {
        let attached = loop_device::attach(image)?;
        state::private_dir(&self.mount)?;
        let flags = MountFlags::NODEV | MountFlags::NOSUID;
        rustix::mount::mount(format!("/dev/{}", attached.name), &self.mount, "ext4", flags, None)
            .context("cannot mount it")?;
        let data = self.mount.join(DATA);
        if !data.exists() {
            // As an `emptyDir` is, so that a pod of any user can write with no `fsGroup`.
            let draft = state::draft_of(&data);
            fs::create_dir_all(&draft)?;
            fs::set_permissions(&draft, Permissions::from_mode(0o777))?;
            fs::rename(draft, data)?;
        }
        Ok(())
    }

    fn grow_mounted(&self) -> Result<()> {
        let mounts = read_text("/proc/self/mounts");
        let device = mounts.lines().find_map(|line| {
            let (device, rest) = line.split_once(' ')?;
            (Path::new(rest.split(' ').next()?) == self.mount).then_some(Path::new(device))
        });
        let device = device.context("it is not among the mounts")?;
        loop_device::follow_size(device)?;
        run("resize2fs", &[], device, None, 0)
    }
}
