//! The processes that a lab leaves running, remembered so that a reused process id is never mistaken for one.

use std::{
    fs::{self, File},
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::Path,
    process::{Child, Command},
};

use anyhow::{Context, Result, ensure};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, retry_on_intr},
    process::{self, Pid, PidfdFlags, Signal, WaitId, WaitIdOptions},
    thread::{ThreadNameSpaceType, move_into_thread_name_spaces},
};
use serde::{Deserialize, Serialize};

use crate::{load, on_own_thread, save};

const FILE: &str = "process.json";

#[derive(PartialEq, Serialize, Deserialize)]
struct Identity {
    pid: i32,
    boot: String,
    started: String,
}

impl Identity {
    fn of(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let started = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.to_owned();
        Some(Self { pid, started, boot: fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()? })
    }
}

pub(crate) struct Process {
    pub(crate) pid: i32,
    handle: OwnedFd,
}

impl Process {
    fn ends_within(&self, seconds: i64) -> Result<bool> {
        let limit = Timespec { tv_sec: seconds, tv_nsec: 0 };
        Ok(retry_on_intr(|| poll(&mut [PollFd::new(&self.handle, PollFlags::IN)], Some(&limit)))? > 0)
    }

    /// Moves the calling thread into these namespaces of the process.
    pub(crate) fn join(&self, namespaces: ThreadNameSpaceType) -> Result<()> {
        move_into_thread_name_spaces(self.handle.as_fd(), namespaces).context("cannot enter the lab's namespaces")
    }

    /// Runs `work` in the process's network namespace.
    pub(crate) fn on_network<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| self.join(ThreadNameSpaceType::NETWORK).and_then(|()| work()))
    }

    pub(crate) fn kill(&self) -> Result<()> {
        match process::pidfd_send_signal(&self.handle, Signal::KILL) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(error) => Err(error).with_context(|| format!("cannot kill process {}", self.pid)),
        }
    }
}

/// Keeps two commands from starting or ending what lives in `home` at once.
pub(crate) fn lock(home: &Path) -> Result<File> {
    let lock = File::open(home).with_context(|| format!("cannot open {}", home.display()))?;
    lock.lock()?;
    Ok(lock)
}

/// Starts `command` in a session of its own, with its errors in `home/console.log`, and remembers it in `home`.
pub(crate) fn launch(command: &mut Command, home: &Path) -> Result<(Child, Process)> {
    command.current_dir("/").stderr(console(home)?);
    // SAFETY: these are single system calls, which are safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            // What the caller inherited, such as a shell's lock or pipe, must not be held for the lab's whole life.
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
            Ok(process::setsid().map(drop)?)
        })
    };
    let child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    let pid = Pid::from_child(&child);
    let process = Process { pid: pid.as_raw_pid(), handle: process::pidfd_open(pid, PidfdFlags::empty())? };
    save(&home.join(FILE), &Identity::of(process.pid).context("cannot find a new process in /proc")?)?;
    Ok((child, process))
}

pub(crate) fn console(home: &Path) -> Result<File> {
    Ok(File::options().create(true).append(true).open(home.join("console.log"))?)
}

/// The end of what the process of `home` has printed.
pub(crate) fn log_tail(home: &Path) -> String {
    let log = fs::read_to_string(home.join("console.log")).unwrap_or_default();
    let lines: Vec<&str> = log.lines().collect();
    lines[lines.len().saturating_sub(8)..].join("\n")
}

pub(crate) fn running(home: &Path) -> Result<Option<Process>> {
    let Some(known) = load::<Identity>(&home.join(FILE))? else { return Ok(None) };
    // The handle is taken first: if the identity still holds afterwards, the handle is that process's.
    let handle = Pid::from_raw(known.pid).and_then(|pid| process::pidfd_open(pid, PidfdFlags::empty()).ok());
    let Some(handle) = handle.filter(|_| Identity::of(known.pid).as_ref() == Some(&known)) else { return Ok(None) };
    let process = Process { pid: known.pid, handle };
    Ok((!process.ends_within(0)?).then_some(process))
}

/// Kills the process of `home`, if it runs, and waits for its end.
pub(crate) fn end(home: &Path) -> Result<()> {
    let Some(process) = running(home)? else { return Ok(()) };
    process.kill()?;
    ensure!(process.ends_within(60)?, "process {} outlived SIGKILL by a minute", process.pid);
    // It is ours to reap only if we also started it.
    let _ = process::waitid(WaitId::PidFd(process.handle.as_fd()), WaitIdOptions::EXITED | WaitIdOptions::NOHANG);
    Ok(())
}
