//! A host's disk: a sparse file behind a loop device, which the kernel frees when the host's last process ends.

use std::{fs::File, io, os::fd::AsRawFd, path::Path};

use anyhow::{Context, Result};
use linux_raw_sys::loop_device::{LO_FLAGS_AUTOCLEAR, LOOP_CONFIGURE, LOOP_CTL_GET_FREE, loop_config};

pub(super) struct Disk {
    /// Such as `loop3`.
    pub(super) name: String,
    /// Keeps the device attached.
    pub(super) device: File,
}

pub(super) fn attach(image: &Path) -> Result<Disk> {
    let open = |path: &Path| {
        File::options().read(true).write(true).open(path).with_context(|| format!("cannot open {}", path.display()))
    };
    let control = open(Path::new("/dev/loop-control"))?;
    let image = open(image)?;
    // SAFETY: the structure holds only numbers, for which zero is valid.
    let mut config: loop_config = unsafe { std::mem::zeroed() };
    config.fd = image.as_raw_fd().cast_unsigned();
    config.info.lo_flags = LO_FLAGS_AUTOCLEAR as u32;
    loop {
        // SAFETY: this request takes no argument.
        let number = unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE as _) };
        if number < 0 {
            return Err(io::Error::last_os_error()).context("there is no free loop device");
        }
        let name = format!("loop{number}");
        let device = open(&Path::new("/dev").join(&name))?;
        // SAFETY: this request reads one `loop_config`, which outlives the call.
        if unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE as _, &raw const config) } == 0 {
            return Ok(Disk { name, device });
        }
        // Busy means that another program took this one first.
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::ResourceBusy {
            return Err(error).with_context(|| format!("cannot attach /dev/{name}"));
        }
    }
}
