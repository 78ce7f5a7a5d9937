//! Makes a block device of a file. The kernel frees the device once it is neither open nor mounted.

use std::{fs::File, io, os::fd::AsRawFd, path::Path};

use anyhow::{Context, Result};
use linux_raw_sys::loop_device::{
    LO_FLAGS_AUTOCLEAR, LO_FLAGS_DIRECT_IO, LOOP_CONFIGURE, LOOP_CTL_GET_FREE, LOOP_SET_CAPACITY, loop_config,
};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

pub const CONTROL: &str = "/dev/loop-control";
const MAJOR: u32 = 7;

pub struct LoopDevice {
    /// Such as `loop3`.
    pub name: String,
    /// Keeps the device attached.
    pub device: File,
}

pub fn open_to_write(path: &Path) -> Result<File> {
    File::options().read(true).write(true).open(path).with_context(|| format!("cannot open {}", path.display()))
}

/// The device keeps `image` open, and with it any `flock` that the caller has taken on it.
pub fn attach(image: &File) -> Result<LoopDevice> {
    let control = open_to_write(Path::new(CONTROL))?;
    // SAFETY: the structure holds only numbers, for which zero is valid.
    let mut config: loop_config = unsafe { std::mem::zeroed() };
    config.fd = image.as_raw_fd().cast_unsigned();
    // The kernel goes without direct I/O where the file's own file system has none.
    config.info.lo_flags = LO_FLAGS_AUTOCLEAR as u32 | LO_FLAGS_DIRECT_IO as u32;
    loop {
        // SAFETY: this request takes no argument.
        let number = unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE as _) };
        let number = u32::try_from(number).map_err(|_| io::Error::last_os_error());
        let number = number.context("there is no free loop device")?;
        let name = format!("loop{number}");
        let path = Path::new("/dev").join(&name);
        // A host that is a container has a `/dev` which the kernel does not fill.
        if !path.exists() {
            mknodat(CWD, &path, FileType::BlockDevice, Mode::from_raw_mode(0o600), makedev(MAJOR, number))
                .with_context(|| format!("cannot create {}", path.display()))?;
        }
        let device = open_to_write(&path)?;
        // SAFETY: this request reads one `loop_config`, which outlives the call.
        if unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE as _, &raw const config) } == 0 {
            return Ok(LoopDevice { name, device });
        }
        // Busy means that another program took this one first.
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::ResourceBusy {
            return Err(error).with_context(|| format!("cannot attach {}", path.display()));
        }
    }
}

/// Has a device notice that its file has grown.
pub fn follow_size(device: &Path) -> Result<()> {
    let open = open_to_write(device)?;
    // SAFETY: this request takes no argument.
    if unsafe { libc::ioctl(open.as_raw_fd(), LOOP_SET_CAPACITY as _) } == 0 {
        return Ok(());
    }
    Err(io::Error::last_os_error()).with_context(|| format!("cannot enlarge {}", device.display()))
}
