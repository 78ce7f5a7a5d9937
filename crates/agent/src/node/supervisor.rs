//! Keeps plain processes running, and lets them outlive the agent.
//!
//! Each service leads a session of its own and writes straight to its log file, so it needs nothing of the agent's.
//! Its environment carries its name and a digest of all that it was started with. That is how the next agent finds it
//! and knows whether it is up to date: there is no pid file that could be missing or stale.

use std::{
    collections::HashMap,
    fs::{self, File, OpenOptions},
    io::{Read, Seek, SeekFrom},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use tracing::{info, warn};

use super::processes::Process;
use crate::{
    program::SYSTEM_PATH,
    sha256_hex,
    state::{self, StateDir},
};

const MARK: &str = "FORMWORK_SERVICE";
const LOG_LIMIT: u64 = 10 << 20;
const TIME_TO_STOP: Duration = Duration::from_secs(5);
/// A service that ends sooner than this did not really start.
const TIME_TO_START: Duration = Duration::from_secs(10);

/// A process as it should be. A change to anything but `unwatched_args` restarts it.
#[derive(Default)]
pub struct Service {
    /// Also the name of its program in the release.
    pub name: &'static str,
    pub args: Vec<String>,
    /// Arguments that matter only to its very first start.
    pub unwatched_args: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    /// Files to write before it starts, with their content.
    pub files: Vec<(String, String)>,
    /// Files that it reads once, and that something else writes.
    pub reads: Vec<String>,
    pub program_checksum: String,
}

impl Service {
    fn digest(&self) -> String {
        let read: Vec<String> = self.reads.iter().map(|path| fs::read_to_string(path).unwrap_or_default()).collect();
        let inputs = (&self.program_checksum, &self.args, &self.env, &self.files, read);
        sha256_hex(serde_json::to_vec(&inputs).unwrap_or_default())
    }
}

pub struct Supervisor {
    state: StateDir,
    slots: HashMap<String, Slot>,
}

#[derive(Default)]
struct Slot {
    running: Option<Running>,
    false_starts: u32,
    not_before: Option<Instant>,
    last_words: String,
}

struct Running {
    /// `None` if it ended before it could be looked at.
    process: Option<Process>,
    /// `None` if an earlier agent started it.
    child: Option<(Child, Instant)>,
    digest: String,
    asked_to_stop: Option<Instant>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Condition {
    Running,
    /// Waiting to be started, for the first time or again.
    Stopped,
    /// It has failed to start several times in a row, for this reason.
    Failing(String),
}

/// The services that run from `state`, each with its name and digest.
pub fn find(state: &StateDir) -> Vec<(String, String, Process)> {
    let marked = |process: Process| {
        let mark = process.variable(MARK)?;
        let (name, digest) = mark.split_once(':')?;
        // Their children inherit the mark.
        process
            .arguments()
            .iter()
            .take(2)
            .any(|arg| *arg == state.program(name))
            .then(|| (name.into(), digest.into(), process))
    };
    Process::all().into_iter().filter(|process| process.session == process.pid).filter_map(marked).collect()
}

impl Supervisor {
    pub fn adopt(state: StateDir) -> Self {
        let adopt = |(name, digest, process): (String, String, Process)| {
            info!("adopted {name} (process {})", process.pid);
            let running = Running { process: Some(process), child: None, digest, asked_to_stop: None };
            (name, Slot { running: Some(running), ..Slot::default() })
        };
        Self { slots: find(&state).into_iter().map(adopt).collect(), state }
    }

    /// Whether `service` runs as it should, so that [`Self::tend`] has no need to start it.
    pub fn is_current(&mut self, service: &Service) -> bool {
        let log = self.log(service.name);
        let slot = self.slots.entry(service.name.into()).or_default();
        slot.notice_end(service.name, &log);
        if let Err(error) = trim(&log) {
            warn!("cannot trim {log}: {error}");
        }
        slot.running
            .as_ref()
            .is_some_and(|running| running.asked_to_stop.is_none() && running.digest == service.digest())
    }

    /// Takes one step towards running a service that is not current, without waiting for anything.
    pub fn tend(&mut self, service: &Service) -> Condition {
        let (program, log) = (self.state.program(service.name), self.log(service.name));
        let slot = self.slots.entry(service.name.into()).or_default();
        match &mut slot.running {
            Some(running) => running.stop(service.name),
            None if slot.not_before.is_some_and(|time| Instant::now() < time) => {}
            None => match start(service, &program, &log) {
                Ok(running) => {
                    slot.running = Some(running);
                    return Condition::Running;
                }
                Err(error) => slot.count_false_start(service.name, format!("{error:#}")),
            },
        }
        if slot.false_starts >= 4 { Condition::Failing(slot.last_words.clone()) } else { Condition::Stopped }
    }

    fn log(&self, name: &str) -> String {
        self.state.path(&format!("logs/{name}.log"))
    }
}

impl Slot {
    fn notice_end(&mut self, name: &str, log: &str) {
        let Some(running) = &mut self.running else { return };
        let (how, lived) = match &mut running.child {
            Some((child, began)) => match child.try_wait() {
                Ok(None) => return,
                status => (status.ok().flatten().map(|status| format!(" with {status}")), began.elapsed()),
            },
            None if running.process.is_some_and(|process| !has_ended(process)) => return,
            None => (None, Duration::MAX),
        };
        let unasked = running.asked_to_stop.is_none();
        self.running = None;
        if lived >= TIME_TO_START {
            self.false_starts = 0;
        }
        if unasked {
            self.count_false_start(
                name,
                format!("it ended{}; {log} ends with: {}", how.unwrap_or_default(), last_lines(log)),
            );
        }
    }

    fn count_false_start(&mut self, name: &str, why: String) {
        warn!("{name} is not running: {why}");
        self.not_before = Some(Instant::now() + Duration::from_millis(200) * 2_u32.pow(self.false_starts.min(6)));
        self.false_starts = self.false_starts.saturating_add(1);
        self.last_words = why;
    }
}

/// A service that this same agent started for an earlier spec is still its child. That has ended only once it is
/// reaped, which its last thread may hold up for a moment after it looks dead.
pub fn has_ended(process: Process) -> bool {
    let is_unreaped = |pid: Pid| matches!(waitpid(Some(pid), WaitOptions::NOHANG), Ok(None));
    !process.is_alive() && !Pid::from_raw(process.pid as i32).is_some_and(is_unreaped)
}

impl Running {
    fn stop(&mut self, name: &str) {
        let signal = match self.asked_to_stop {
            None => {
                info!("restarting {name}, whose settings or certificates have changed");
                self.asked_to_stop = Some(Instant::now());
                Signal::TERM
            }
            Some(since) if since.elapsed() > TIME_TO_STOP => Signal::KILL,
            Some(_) => return,
        };
        self.process.inspect(|process| process.signal(signal));
    }
}

fn start(service: &Service, program: &str, log: &str) -> Result<Running> {
    service.files.iter().try_for_each(|(path, content)| state::write(path, content))?;
    state::private_dir(std::path::Path::new(log).parent().context("a log needs a directory")?)?;
    let output = OpenOptions::new().create(true).append(true).mode(0o600).open(log);
    let output = output.with_context(|| format!("cannot write {log}"))?;
    let digest = service.digest();
    let mut command = Command::new(program);
    command.args(&service.args).args(&service.unwatched_args).current_dir("/");
    command.env_clear().env("PATH", SYSTEM_PATH).envs(service.env.iter().cloned());
    command.env(MARK, format!("{}:{digest}", service.name));
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    // SAFETY: `setsid` is one system call that allocates and locks nothing, so it may run between fork and exec.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    let child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    info!("started {} (process {})", service.name, child.id());
    Ok(Running { process: Process::of(child.id()), child: Some((child, Instant::now())), digest, asked_to_stop: None })
}

/// Copies a full log aside and empties it. The service appends, so it goes on at the start.
fn trim(log: &str) -> std::io::Result<()> {
    if fs::metadata(log).is_ok_and(|file| file.len() > LOG_LIMIT) {
        let mut full = OpenOptions::new().read(true).write(true).open(log)?;
        full.seek(SeekFrom::End(-(LOG_LIMIT as i64)))?;
        let aside = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(format!("{log}.1"));
        // On a full disk the copy fails, and emptying the log matters all the more.
        let copied = aside.and_then(|mut aside| std::io::copy(&mut (&full).take(LOG_LIMIT), &mut aside));
        full.set_len(0)?;
        copied?;
    }
    Ok(())
}

fn last_lines(log: &str) -> String {
    let mut tail = Vec::new();
    if let Ok(mut file) = File::open(log) {
        // A log that is shorter is read from its start.
        let _ = file.seek(SeekFrom::End(-4096));
        let _ = file.take(4096).read_to_end(&mut tail);
    }
    let text = String::from_utf8_lossy(&tail);
    let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let shortened = |line: &&str| line.chars().take(400).collect::<String>();
    lines[lines.len().saturating_sub(2)..].iter().map(shortened).collect::<Vec<_>>().join(" | ")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A state directory whose release holds the shell, under the name `demo`.
    fn with_shell() -> (tempfile::TempDir, StateDir) {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::new(directory.path()).unwrap();
        state::private_dir(state.path("release/bin")).unwrap();
        std::os::unix::fs::symlink("/bin/sh", state.program("demo")).unwrap();
        (directory, state)
    }

    fn script(text: &str) -> Service {
        Service { name: "demo", args: vec!["-c".into(), text.into()], ..Service::default() }
    }

    fn until<T>(mut found: impl FnMut() -> Option<T>) -> T {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            if let Some(value) = found() {
                return value;
            }
            assert!(Instant::now() < deadline, "gave up waiting");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[test]
    fn the_next_supervisor_adopts_a_service_and_restarts_it_only_when_it_changes() {
        let (_directory, state) = with_shell();
        let idle = "while [ -e \"$0\" ]; do sleep 0.1; done";
        let (service, changed) = (script(idle), Service { env: vec![("A", "b".into())], ..script(idle) });
        assert_eq!(Supervisor::adopt(state.clone()).tend(&service), Condition::Running);
        let first = until(|| find(&state).pop()).2;

        let mut next = Supervisor::adopt(state.clone());
        assert!(next.is_current(&service) && first.is_alive());
        assert!(next.is_current(&Service { unwatched_args: vec!["x".into()], ..script(idle) }));
        until(|| (!next.is_current(&changed) && next.tend(&changed) == Condition::Running).then_some(()));
        let second = until(|| find(&state).pop()).2;
        assert!(!first.is_alive() && second.is_alive());
        second.signal(Signal::KILL);
    }

    #[test]
    fn a_service_that_keeps_ending_is_reported_in_its_own_words() {
        let (_directory, state) = with_shell();
        let (service, mut supervisor) =
            (script("echo starting; echo no such flag >&2; exit 3"), Supervisor::adopt(state));
        let why = until(|| match (!supervisor.is_current(&service)).then(|| supervisor.tend(&service)) {
            Some(Condition::Failing(why)) => Some(why),
            _ => None,
        });
        assert!(why.starts_with("it ended with exit status: 3; ") && why.ends_with("starting | no such flag"), "{why}");
    }

    #[test]
    fn a_log_never_keeps_more_than_twice_its_limit() {
        let directory = tempfile::tempdir().unwrap();
        let log = directory.path().join("a.log").display().to_string();
        fs::write(&log, [vec![b'a'; 3 * LOG_LIMIT as usize], b"\nlast".into()].concat()).unwrap();
        trim(&log).unwrap();
        let aside = format!("{log}.1");
        assert_eq!((fs::metadata(&log).unwrap().len(), fs::metadata(&aside).unwrap().len()), (0, LOG_LIMIT));
        assert!(last_lines(&aside).ends_with("a | last"));
    }
}
