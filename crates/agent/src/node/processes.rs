//! The host's processes, as procfs shows them.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use rustix::process::{Pid, Signal, kill_process};

use crate::state::{names_in, read_text};

/// Its start time tells it from a later process with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub session: u32,
    pub started: u64,
}

fn file_id(path: impl AsRef<Path>) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

impl Process {
    /// `None` once it has ended, even if nobody has reaped it.
    pub fn of(pid: u32) -> Option<Self> {
        Self::parse(pid, &read_text(format!("/proc/{pid}/stat")))
    }

    /// The program's name comes second, in brackets, and may hold anything.
    fn parse(pid: u32, stat: &str) -> Option<Self> {
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        // A process whose first thread has ended is shown as a zombie while the others still hold its ports.
        let ended = matches!(*fields.first()?, "Z" | "X") && number(17)? <= 1;
        (!ended).then_some(Self { pid, parent: number(1)? as u32, session: number(3)? as u32, started: number(19)? })
    }

    pub fn all() -> Vec<Self> {
        names_in("/proc").iter().filter_map(|name| Self::of(name.parse().ok()?)).collect()
    }

    pub fn is_alive(self) -> bool {
        Self::of(self.pid).is_some_and(|now| now.started == self.started)
    }

    pub fn signal(self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.pid as i32).filter(|_| self.is_alive()) {
            // It may end by itself at any moment.
            let _ = kill_process(pid, signal);
        }
    }

    /// The device and inode of the file that it runs, even if another has taken that file's name since.
    pub fn program(self) -> Option<(u64, u64)> {
        file_id(format!("/proc/{}/exe", self.pid))
    }

    pub fn has_open(self, path: &str) -> bool {
        let descriptors = Path::new("/proc").join(self.pid.to_string()).join("fd");
        let is_it = |descriptor: &Path| {
            // The name comes first, since asking after a file on a mount that hangs would hang too.
            fs::read_link(descriptor).is_ok_and(|target| target == Path::new(path))
                && file_id(descriptor) == file_id(path)
        };
        names_in(&descriptors).iter().any(|name| is_it(&descriptors.join(name)))
    }

    pub fn variable(self, name: &str) -> Option<String> {
        self.strings("environ").iter().find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    }

    pub fn arguments(self) -> Vec<String> {
        self.strings("cmdline")
    }

    fn strings(self, file: &str) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/{file}", self.pid)).unwrap_or_default();
        bytes.split(|byte| *byte == 0).map(|part| String::from_utf8_lossy(part).into()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_name_does_not_shift_the_fields() {
        let stat = |state: &str, threads: u8| {
            format!("7 (a) S 9 (b) {state} 1 7 5 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 4242 0")
        };
        assert_eq!(Process::parse(7, &stat("S", 1)), Some(Process { pid: 7, parent: 1, session: 5, started: 4242 }));
        assert_eq!(Process::parse(7, &stat("Z", 1)), None);
        assert!(Process::parse(7, &stat("Z", 3)).is_some());
    }
}
