//! What a host sees as `/usr`, `/dev`, `/proc` and `/sys`, mounted anew at each boot in its own mount namespace.
//!
//! `/dev` and `/sys` start empty and are given only what is listed here, so none of the machine's disks can show.

use std::{
    env,
    ffi::CString,
    fs,
    os::unix::fs::{MetadataExt, symlink},
    path::Path,
};

use anyhow::{Context, Result};
use formwork_loop_device::LoopDevice;
use rustix::{
    fs::{CWD, FileType, Mode, makedev, mknodat},
    mount::{self, MountFlags, MountPropagationFlags as Propagation, UnmountFlags},
    process,
};

use super::Host;
use crate::{Lab, cgroup::Group};

/// The parts of this machine's `/etc` without which the programs in its `/usr` do not work.
const BORROWED: [&str; 7] =
    ["alternatives", "ld.so.cache", "os-release", "protocols", "services", "ssl/certs", "pki/ca-trust"];

const DEVICES: [(&str, u32, u32); 9] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("kmsg", 1, 11),
    ("tty", 5, 0),
    ("net/tun", 10, 200),
    // For volumes. It hands out only devices that are free.
    ("loop-control", 10, 237),
];

/// Machine-wide settings that a kubelet insists on. A host gets plain files in their place.
const KUBELET_SETTINGS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

/// Builds the host's file tree and makes it this process's root. The mount namespace must be a new one.
pub(super) fn enter_root(lab: &Lab, host: &Host, disk: &LoopDevice, groups: &[Group]) -> Result<()> {
    // Before anything else, or the mounts below would show on the machine.
    mount::mount_change("/", Propagation::PRIVATE | Propagation::REC)?;
    process::umask(Mode::empty());
    let root = lab.root(&host.name);
    mount::mount_bind(&root, &root)?;
    // Relative paths keep a comma in the lab's directory out of the overlay's options.
    env::set_current_dir(&root)?;
    let layers = "lowerdir=../../../programs:../../../tools:/usr,upperdir=../usr-changes,workdir=../usr-work";
    new_mount("overlay", "usr", layers)?;
    for name in BORROWED.iter().filter(|name| Path::new("/etc").join(name).exists()) {
        bind_read_only(&format!("/etc/{name}"), &format!("etc/{name}"))?;
    }
    new_mount("tmpfs", "run", "mode=755")?;
    dev(host, disk).context("cannot make /dev")?;
    process::umask(Mode::from_raw_mode(0o022));
    proc(host, disk).context("cannot make /proc")?;
    sys(host, disk, groups).context("cannot make /sys")?;

    process::pivot_root(".", ".").context("cannot change the root")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    env::set_current_dir("/")?;
    Ok(mount::mount_change("/", Propagation::SHARED | Propagation::REC)?)
}

fn dev(host: &Host, disk: &LoopDevice) -> Result<()> {
    new_mount("tmpfs", "dev", "mode=755")?;
    new_mount("devpts", "dev/pts", "newinstance,ptmxmode=0666,mode=0620")?;
    new_mount("tmpfs", "dev/shm", "mode=1777")?;
    make_dir("dev/net")?;
    for (name, major, minor) in DEVICES {
        let mode = Mode::from_raw_mode(if ["kmsg", "loop-control"].contains(&name) { 0o600 } else { 0o666 });
        mknodat(CWD, format!("dev/{name}"), FileType::CharacterDevice, mode, makedev(major, minor))?;
    }
    let path = format!("dev/{}", disk.name);
    let number = disk.device.metadata()?.rdev();
    mknodat(CWD, path, FileType::BlockDevice, Mode::from_raw_mode(0o600), number)?;
    link(&format!("../../{}", disk.name), &format!("dev/disk/by-id/formwork-lab-{}", host.name))?;
    link("pts/ptmx", "dev/ptmx")?;
    link("/proc/self/fd", "dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        link(&format!("/proc/self/fd/{number}"), &format!("dev/{name}"))?;
    }
    Ok(())
}

fn proc(host: &Host, disk: &LoopDevice) -> Result<()> {
    new_mount("proc", "proc", "")?;
    // Of all settings only the network's belong to a namespace, so only they may be written.
    mount::mount_bind("proc/sys/net", "proc/sys/net")?;
    mount::mount_bind_recursive("proc/sys", "proc/sys")?;
    mount::mount_remount("proc/sys", MountFlags::BIND | MountFlags::RDONLY, "")?;

    let own_lines = |path: &str| -> Result<String> {
        let text = fs::read_to_string(path)?;
        let is_own = |line: &&str| line.split_whitespace().any(|word| word == disk.name || word == "major");
        Ok(text.lines().filter(is_own).map(|line| format!("{line}\n")).collect())
    };
    let mut files = vec![
        ("sys/kernel/random/boot_id".to_owned(), format!("{}\n", uuid::Uuid::new_v4())),
        ("swaps".into(), "Filename\tType\tSize\tUsed\tPriority\n".into()),
        ("partitions".into(), own_lines("proc/partitions")?),
        ("diskstats".into(), own_lines("proc/diskstats")?),
        ("sysrq-trigger".into(), String::new()),
    ];
    files.extend(KUBELET_SETTINGS.map(|(name, value)| (format!("sys/{name}"), format!("{value}\n"))));
    if let Some(bytes) = host.memory {
        files.push(("meminfo".into(), meminfo(&fs::read_to_string("proc/meminfo")?, bytes)));
    }
    for (name, text) in files.iter().filter(|(name, _)| Path::new("proc").join(name).exists()) {
        let own = format!("run/lab/{name}");
        put(&own, text)?;
        mount::mount_bind(&own, format!("proc/{name}"))?;
    }
    Ok(())
}

/// `/proc/meminfo` as it is at boot on a machine that has only `bytes`.
fn meminfo(machine: &str, bytes: u64) -> String {
    let line = |line: &str| match line.split_once(':') {
        Some((key @ ("MemTotal" | "MemFree" | "MemAvailable"), _)) => format!("{key}: {} kB\n", bytes / 1024),
        Some((key @ ("Buffers" | "Cached" | "SwapTotal" | "SwapFree"), _)) => format!("{key}: 0 kB\n"),
        _ => format!("{line}\n"),
    };
    machine.lines().map(line).collect()
}

fn sys(host: &Host, disk: &LoopDevice, groups: &[Group]) -> Result<()> {
    const REAL: &str = "run/lab/sysfs";
    new_mount("sysfs", REAL, "")?;
    new_mount("tmpfs", "sys", "mode=755")?;
    let own_disk = format!("devices/virtual/block/{}", disk.name);
    for part in ["class/net", "devices/system", "devices/virtual/net", "kernel", "module", &own_disk] {
        bind_read_only(&format!("{REAL}/{part}"), &format!("sys/{part}"))?;
    }
    mount::unmount(REAL, UnmountFlags::DETACH)?;
    let number = fs::read_to_string(format!("sys/{own_disk}/dev"))?;
    link(&format!("../{own_disk}"), &format!("sys/block/{}", disk.name))?;
    link(&format!("../../{own_disk}"), &format!("sys/class/block/{}", disk.name))?;
    link(&format!("../../{own_disk}"), &format!("sys/dev/block/{}", number.trim()))?;

    let identity = [
        ("sys_vendor", "Formwork".to_owned()),
        ("product_name", "Lab host".into()),
        ("product_serial", format!("LAB-{:04}", host.number)),
        ("product_uuid", host.uuid.to_string()),
    ];
    for (name, value) in identity {
        put(&format!("sys/devices/virtual/dmi/id/{name}"), &format!("{value}\n"))?;
    }
    link("../../devices/virtual/dmi/id", "sys/class/dmi/id")?;
    make_dir("sys/fs/bpf")?;
    cgroups(groups)?;
    Ok(mount::mount_remount("sys", MountFlags::BIND | MountFlags::RDONLY, "")?)
}

fn cgroups(groups: &[Group]) -> Result<()> {
    if groups.iter().any(Group::is_v2) {
        return new_mount("cgroup2", "sys/fs/cgroup", "");
    }
    new_mount("tmpfs", "sys/fs/cgroup", "mode=755")?;
    for Group { controllers, .. } in groups {
        let name = controllers.trim_start_matches("name=");
        let options = if name == controllers { controllers.clone() } else { format!("none,{controllers}") };
        new_mount("cgroup", &format!("sys/fs/cgroup/{name}"), &options)?;
        for alias in name.split(',').filter(|alias| *alias != name) {
            link(name, &format!("sys/fs/cgroup/{alias}"))?;
        }
    }
    Ok(())
}

fn make_dir(path: impl AsRef<Path>) -> Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    Ok(fs::DirBuilder::new().recursive(true).mode(0o755).create(path)?)
}

fn put(path: &str, text: &str) -> Result<()> {
    make_dir(Path::new(path).with_file_name(""))?;
    Ok(fs::write(path, text)?)
}

fn link(target: &str, path: &str) -> Result<()> {
    make_dir(Path::new(path).with_file_name(""))?;
    Ok(symlink(target, path)?)
}

fn new_mount(kind: &str, at: &str, options: &str) -> Result<()> {
    make_dir(at)?;
    let mounted = mount::mount(kind, at, kind, MountFlags::empty(), CString::new(options)?.as_c_str());
    mounted.with_context(|| format!("cannot mount {kind} on /{at}"))
}

fn bind_read_only(source: &str, at: &str) -> Result<()> {
    if Path::new(source).is_dir() { make_dir(at) } else { put(at, "") }?;
    let read_only = |()| mount::mount_remount(at, MountFlags::BIND | MountFlags::RDONLY, "");
    mount::mount_bind(source, at).and_then(read_only).with_context(|| format!("cannot mount {source} on /{at}"))
}
