//! QEMU and a guest's kernel, from Debian's packages.

use std::{
    env::consts::ARCH,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
};

use formwork_bundle::{cache, packages::Apt};

const PACKAGES: &[&str] =
    &["qemu-system-x86", "seabios", "ovmf", "ipxe-qemu", "linux-image-cloud-amd64", "busybox-static"];

/// Unpacked, since installing QEMU can replace other packages of the machine.
pub fn packages() -> PathBuf {
    cache::entry("qemu-guest", |home| Apt::own_suite()?.unpack_with_needs(PACKAGES, home)).unwrap()
}

pub fn kernel() -> PathBuf {
    let mut boot = fs::read_dir(packages().join("boot")).unwrap().flatten();
    boot.find(|entry| entry.file_name().to_string_lossy().starts_with("vmlinuz")).unwrap().path()
}

/// Tests take turns, since emulation is slow.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A machine with no devices but a serial port on its standard streams. It is ended after ten minutes.
pub fn machine(memory_mib: u32) -> Command {
    let usr = packages().join("usr");
    let libraries = usr.join(format!("lib/{ARCH}-linux-gnu"));
    let mut qemu = Command::new("timeout");
    qemu.arg("600").arg(usr.join("bin/qemu-system-x86_64"));
    qemu.env("QEMU_MODULE_DIR", libraries.join("qemu")).env("LD_LIBRARY_PATH", libraries);
    for roms in ["share/qemu", "share/seabios", "lib/ipxe/qemu"] {
        qemu.arg("-L").arg(usr.join(roms)).arg("-L").arg(Path::new("/usr").join(roms));
    }
    qemu.args(
        format!("-accel tcg -machine q35 -m {memory_mib} -nodefaults -display none -no-reboot -serial stdio")
            .split(' '),
    );
    qemu
}
