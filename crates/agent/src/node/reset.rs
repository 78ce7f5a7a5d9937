//! Undoes an install: its processes, mounts, cgroups, links, rules and files. The host's id, key, enrolment, image
//! archives and volumes stay, and so does a last snapshot of etcd.
//!
//! The spec is first renamed to a marker, and the marker is removed last, so a reset that is cut short is finished by
//! the next start and never turns back into a running node. A host without either is not touched at all.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, bail};
use formwork_api::node::spec::SPEC_FORMAT;
use rustix::{mount::UnmountFlags, process::Signal};
use tracing::info;

use super::{firewall, host, is_present, kept, network, position, processes::Process, shutdown, spec_file, supervisor};
use crate::{
    blocking,
    state::{CONTAINERD_SOCKET, KUBELET_DIR, RUN_DIR, StateDir, VOLUME_MOUNTS, names_in, read_text, remove},
};

pub const MARKER: &str = "resetting.json";
/// In the state directory, what may be large and holds nothing of the user's. It goes first, to make room for the snapshot.
const REPLACEABLE: [&str; 3] = ["release", "containerd", "logs"];

/// What a reset found.
pub enum Undone {
    Nothing,
    /// With the directory that holds etcd's last snapshot, if the node had one.
    Install {
        kept: Option<String>,
    },
}

pub async fn run(state: &StateDir) -> Result<Undone> {
    if !is_present(state) {
        return Ok(Undone::Nothing);
    }
    // The keys that are set aside come from the spec.
    state.require_not_newer(spec_file::FILE, SPEC_FORMAT)?;
    state.require_not_newer(MARKER, SPEC_FORMAT)?;
    if state.has(spec_file::FILE) {
        begin(state).context("cannot begin the reset")?;
    }
    let spec = spec_file::load(state, MARKER).ok().flatten();
    let vips: Vec<_> = spec.iter().flat_map(|spec| &spec.cluster.vips).map(|vip| vip.address).collect();
    let own = state.clone();
    blocking(move || {
        // Some end by themselves once the API is gone, and could then be neither found nor reaped.
        let services = supervisor::find(&own).into_iter().map(|(_, _, process)| process).collect();
        // In this order, etcd's database holds every write that this node has acknowledged.
        shutdown::stop(&own, &["kube-apiserver"], Signal::KILL);
        shutdown::stop(&own, &["etcd"], Signal::TERM);
        end_processes(&own, services)
    })
    .await?;
    network::remove(&vips).await?;
    firewall::remove_all().await?;
    crate::admission::withdraw(state).await?;
    host::restore_sysctls(state)?;
    crate::links::release(state).await?;
    let own = state.clone();
    let kept = blocking(move || {
        REPLACEABLE.iter().try_for_each(|name| empty(Path::new(&own.path(name))))?;
        let began = fs::metadata(own.path(MARKER))?.modified()?.try_into()?;
        let kept = kept::set_aside(&own, &own.path(MARKER), began)?;
        remove_files(&own)?;
        Ok(kept)
    })
    .await?;
    fs::remove_file(state.path(MARKER)).context("cannot finish the reset")?;
    info!("reset: this host is no longer a node");
    Ok(Undone::Install { kept })
}

/// The marker's time is that of the reset, however often it is taken up again.
fn begin(state: &StateDir) -> Result<()> {
    if let Some(position) = position::read(state) {
        position::leave_at(state, position)?;
    }
    File::open(state.path(spec_file::FILE))?.set_modified(SystemTime::now())?;
    fs::rename(state.path(spec_file::FILE), state.path(MARKER))?;
    Ok(File::open(state.root())?.sync_all()?)
}

/// The services, containerd's shims, and all that descends from either, which takes in every container.
fn end_processes(state: &StateDir, mut doomed: Vec<Process>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        let is_shim = |process: &Process| {
            let arguments = process.arguments();
            arguments[0].ends_with("/containerd-shim-runc-v2") && arguments.iter().any(|arg| arg == CONTAINERD_SOCKET)
        };
        let all = Process::all();
        let roots = supervisor::find(state).into_iter().map(|(_, _, process)| process);
        let mut found: Vec<Process> = roots.chain(all.iter().copied().filter(is_shim)).collect();
        while let Some(process) = found.pop() {
            found.extend(all.iter().filter(|child| child.parent == process.pid));
            doomed.push(process);
        }
        doomed.iter().for_each(|process| process.signal(Signal::KILL));
        let Some(survivor) = doomed.first().copied() else { return Ok(()) };
        if Instant::now() > deadline {
            bail!("process {} ({}) does not end", survivor.pid, survivor.arguments()[0]);
        }
        std::thread::sleep(Duration::from_millis(50));
        doomed.retain(|&process| !supervisor::has_ended(process));
    }
}

fn remove_files(state: &StateDir) -> Result<()> {
    let shared = [KUBELET_DIR, RUN_DIR, "/var/log/pods", "/var/log/containers"].map(PathBuf::from);
    let namespaces = names_in("/run/netns").into_iter().filter(|name| name.starts_with("cni-"));
    for namespace in namespaces.map(|name| Path::new("/run/netns").join(name)) {
        let _ = rustix::mount::unmount(&namespace, UnmountFlags::DETACH);
        remove(&namespace)?;
    }
    for path in shared.into_iter().chain(StateDir::INSTALLED.iter().map(|name| state.path(name).into())) {
        empty(&path)?;
    }
    for mount in names_in(VOLUME_MOUNTS).iter().map(|name| Path::new(VOLUME_MOUNTS).join(name)) {
        let _ = rustix::mount::unmount(&mount, UnmountFlags::DETACH);
        let _ = fs::remove_dir(mount);
    }
    for result in network::plugin_results() {
        remove(&result)?;
    }
    let hierarchies = names_in("/sys/fs/cgroup").into_iter().chain([String::new()]);
    for hierarchy in hierarchies.map(|name| Path::new("/sys/fs/cgroup").join(name)) {
        ["kubepods", "kubepods.slice"].iter().for_each(|name| remove_cgroup(&hierarchy.join(name)));
    }
    Ok(())
}

/// Removes a file, or a directory with all that is in it. One that is a disk of its own, or a link to one, stays, empty.
fn empty(path: &Path) -> Result<()> {
    let real = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let mounts = || mounts_below(&read_text("/proc/self/mountinfo"), &real);
    for mount in mounts() {
        let _ = rustix::mount::unmount(&mount, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    }
    // A volume that is still mounted would lose its data with the directory.
    if let Some(mount) = mounts().pop() {
        bail!("{} cannot be unmounted, so {} is left as it is", mount.display(), path.display());
    }
    names_in(path).iter().try_for_each(|name| remove(&path.join(name)))?;
    let _ = if path.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) };
    Ok(())
}

/// An empty cgroup that the kernel is slow to let go does no harm.
fn remove_cgroup(path: &Path) {
    names_in(path)
        .iter()
        .map(|name| path.join(name))
        .filter(|child| child.is_dir())
        .for_each(|child| remove_cgroup(&child));
    let _ = fs::remove_dir(path);
}

/// Mount points strictly below `directory`, the latest first.
fn mounts_below(mountinfo: &str, directory: &Path) -> Vec<PathBuf> {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    let unescape =
        |point: &str| escapes.iter().fold(point.to_owned(), |point, (code, plain)| point.replace(code, plain));
    let points =
        mountinfo.lines().rev().filter_map(|line| line.split(' ').nth(4)).map(|point| PathBuf::from(unescape(point)));
    points.filter(|point| point.starts_with(directory) && point != directory).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mounts_inside_the_directory_are_taken() {
        let points = ["/data/kubelet", "/data/kubelet2/a", "/data/kubelet/pods/my\\040volume", "/data/kubelet/pods/b"];
        let mountinfo = points.map(|point| format!("1 1 0:1 / {point} rw - tmpfs tmpfs rw")).join("\n");
        assert_eq!(
            mounts_below(&mountinfo, Path::new("/data/kubelet")),
            ["/data/kubelet/pods/b", "/data/kubelet/pods/my volume"].map(PathBuf::from)
        );
    }
}
