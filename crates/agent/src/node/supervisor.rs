//! Keeps plain processes running, and lets them outlive the agent.
//!
//! Each service leads a session of its own and writes straight to its log file, so it needs nothing of the agent's.
//! Its environment carries its name and a digest of all that it was started with. That is how the next agent finds it
//! and knows whether it is up to date: there is no pid file that could be missing or stale.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, OpenOptions},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use formwork_api::node::vitals::NodeService;
use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use tracing::{info, warn};

use super::{processes::Process, service_log};
use crate::{
    program::SYSTEM_PATH,
    sha256_hex,
    state::{self, StateDir},
};

const MARK: &str = "FORMWORK_SERVICE";
const FALSE_STARTS_THAT_FAIL: u32 = 4;
/// A service that ends sooner than this did not really start.
const TIME_TO_START: Duration = Duration::from_secs(10);

/// A process as it should be. A change to anything but its unwatched parts and `secrets` restarts it.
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
    /// Files of which a part matters only to its very first start. The rest of them belongs in `watched_text`.
    pub unwatched_files: Vec<(String, String)>,
    pub watched_text: Vec<String>,
    /// Texts that must not be quoted from its log.
    pub secrets: Vec<String>,
    /// Files that it reads once, and that something else writes.
    pub reads: Vec<String>,
    pub program_checksum: String,
}

impl Service {
    pub fn digest(&self) -> String {
        let read = self.reads.iter().map(|path| fs::read_to_string(path).unwrap_or_default());
        let read: Vec<String> = read.chain(self.watched_text.iter().cloned()).collect();
        let inputs = (&self.program_checksum, &self.args, &self.env, &self.files, read);
        sha256_hex(serde_json::to_vec(&inputs).unwrap_or_default())
    }
}

pub struct Supervisor {
    state: StateDir,
    slots: HashMap<String, Slot>,
}

/// What the loop that runs the services tells the others.
#[derive(Clone, Default, PartialEq)]
pub struct Supervision {
    pub services: BTreeMap<NodeService, Supervised>,
    /// No service ran when the agent started.
    pub has_booted: bool,
    /// When a service was last stopped on purpose.
    pub restarted_at: Option<Instant>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Supervised {
    pub keeps_exiting: bool,
    /// How often it has ended unasked.
    pub restarts: u32,
    /// Why it last did, in its own words.
    pub last_failure: String,
    /// Why it is not started, as the end of a sentence.
    pub held_back: Option<String>,
    /// Where in its log the latest process began to write.
    pub log_start: u64,
}

#[derive(Default)]
struct Slot {
    running: Option<Running>,
    restarts: u32,
    attempts: Attempts,
    /// Where in the log the latest process began to write.
    log_start: u64,
    /// Those of the latest process.
    secrets: Vec<String>,
}

/// How a service has fared with one digest. Another digest begins with none of this.
#[derive(Default)]
struct Attempts {
    digest: String,
    proven: bool,
    false_starts: u32,
    not_before: Option<Instant>,
    last_failure: String,
}

struct Running {
    /// `None` if it ended before it could be looked at.
    process: Option<Process>,
    /// `None` if an earlier agent started it.
    child: Option<(Child, Instant)>,
    digest: String,
    has_passed_probe: bool,
    /// Set once it has been asked to stop.
    kill_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It runs as it should.
    Current {
        uptime: Duration,
    },
    /// It runs with other settings or certificates.
    Outdated,
    Stopping,
    Stopped,
}

impl Status {
    pub fn is_current(&self) -> bool {
        matches!(self, Self::Current { .. })
    }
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
            let running =
                Running { process: Some(process), child: None, digest, has_passed_probe: false, kill_at: None };
            (name, Slot { running: Some(running), ..Slot::default() })
        };
        Self { slots: find(&state).into_iter().map(adopt).collect(), state }
    }

    pub fn status(&mut self, service: &Service) -> Status {
        let log = log_of(&self.state, service.name);
        let slot = self.slots.entry(service.name.into()).or_default();
        let digest = service.digest();
        if slot.running.as_ref().is_some_and(|running| running.digest == digest) {
            slot.secrets.clone_from(&service.secrets);
        }
        slot.notice_end(service.name, &log);
        if let Err(error) = service_log::trim(&log) {
            warn!("cannot trim {log}: {error}");
        }
        if slot.attempts.digest != digest {
            slot.attempts = Attempts { digest, ..Attempts::default() };
        }
        match &slot.running {
            None => Status::Stopped,
            Some(running) if running.kill_at.is_some() => Status::Stopping,
            Some(running) if running.digest != slot.attempts.digest => Status::Outdated,
            Some(running) => Status::Current { uptime: running.uptime() },
        }
    }

    /// Starts a service that is stopped, unless it has failed too recently.
    pub fn start(&mut self, service: &Service) -> Condition {
        let program = self.state.program(service.name);
        let log = log_of(&self.state, service.name);
        let slot = self.slots.entry(service.name.into()).or_default();
        if slot.attempts.not_before.is_none_or(|time| Instant::now() >= time) {
            slot.log_start = fs::metadata(&log).map_or(0, |file| file.len());
            slot.secrets.clone_from(&service.secrets);
            match spawn(service, &program, &log) {
                Ok(running) => {
                    slot.running = Some(running);
                    return Condition::Running;
                }
                Err(error) => slot.attempts.count_false_start(service.name, format!("{error:#}")),
            }
        }
        self.failure(service.name).map_or(Condition::Stopped, Condition::Failing)
    }

    /// Asks a service to stop, without waiting. Called again after the `patience` of the first call, it kills it.
    pub fn stop(&mut self, name: &str, patience: Duration) {
        let Some(slot) = self.slots.get_mut(name) else { return };
        slot.attempts.proven = false;
        let Some(running) = &mut slot.running else { return };
        let signal = match running.kill_at {
            None => {
                info!("stopping {name}, as its program, settings or certificates have changed");
                running.kill_at = Some(Instant::now() + patience);
                Signal::TERM
            }
            Some(time) if Instant::now() > time => Signal::KILL,
            Some(_) => return,
        };
        running.process.inspect(|process| process.signal(signal));
    }

    /// Stops the services that the node's role no longer has.
    pub fn stop_all_but(&mut self, wanted: &[&str], patience: Duration) {
        let mut unwanted = Vec::new();
        for (name, slot) in self.slots.iter_mut().filter(|(name, _)| !wanted.contains(&name.as_str())) {
            slot.notice_end(name, &log_of(&self.state, name));
            unwanted.push(name.clone());
        }
        unwanted.iter().for_each(|name| self.stop(name, patience));
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.slots.get(name).is_some_and(|slot| slot.running.is_some())
    }

    /// Notes that the service, which is current, has passed its probe.
    pub fn note_proven(&mut self, name: &str) {
        let Some(slot) = self.slots.get_mut(name) else { return };
        slot.attempts.proven = true;
        slot.running.iter_mut().for_each(|running| running.has_passed_probe = true);
    }

    /// Whether it has passed its probe with the settings that it should have, and has not been stopped since.
    pub fn is_proven(&self, name: &str) -> bool {
        self.slots.get(name).is_some_and(|slot| slot.attempts.proven)
    }

    /// Whether the process that runs now has ever passed its probe.
    pub fn has_passed_probe(&self, name: &str) -> bool {
        self.slots.get(name).and_then(|slot| slot.running.as_ref()).is_some_and(|running| running.has_passed_probe)
    }

    /// Why it has failed to start, if it has several times in a row.
    pub fn failure(&self, name: &str) -> Option<String> {
        let attempts = &self.slots.get(name)?.attempts;
        (attempts.false_starts >= FALSE_STARTS_THAT_FAIL).then(|| attempts.last_failure.clone())
    }

    /// `held_back` counts only while the service does not run.
    pub fn account_of(&self, name: &str, held_back: Option<&String>) -> Supervised {
        let Some(slot) = self.slots.get(name) else { return Supervised::default() };
        let has_started = slot.running.as_ref().is_some_and(|running| running.uptime() >= TIME_TO_START);
        Supervised {
            keeps_exiting: slot.attempts.false_starts >= FALSE_STARTS_THAT_FAIL - 1 && !has_started,
            restarts: slot.restarts,
            last_failure: slot.attempts.last_failure.clone(),
            held_back: if slot.running.is_none() { held_back.cloned() } else { None },
            log_start: slot.log_start,
        }
    }

    pub fn has_adopted_any(&self) -> bool {
        !self.slots.is_empty()
    }

    /// Quotes what its latest process has said, without secrets.
    pub fn last_output(&self, name: &str) -> String {
        self.slots.get(name).map(|slot| slot.last_output(&log_of(&self.state, name))).unwrap_or_default()
    }
}

pub fn log_of(state: &StateDir, name: &str) -> String {
    state.path(&format!("logs/{name}.log"))
}

impl Slot {
    fn notice_end(&mut self, name: &str, log: &str) {
        let Some(running) = &mut self.running else { return };
        let exit = match &mut running.child {
            Some((child, _)) => match child.try_wait() {
                Ok(None) => return,
                status => status.ok().flatten().map(|status| format!(" with {status}")),
            },
            None if running.process.is_some_and(|process| !has_ended(process)) => return,
            None => None,
        };
        if running.uptime() >= TIME_TO_START {
            self.attempts.false_starts = 0;
        }
        if running.kill_at.is_none() {
            let why = format!("it ended{}; {}", exit.unwrap_or_default(), self.last_output(log));
            self.attempts.count_false_start(name, why);
            self.restarts = self.restarts.saturating_add(1);
        }
        self.running = None;
    }

    fn last_output(&self, log: &str) -> String {
        let output = service_log::tail(log, self.log_start);
        let output = self.secrets.iter().fold(output, |output, secret| output.replace(secret, "***"));
        format!("{log} ends with: {}", service_log::telling_lines(&output))
    }
}

impl Attempts {
    fn count_false_start(&mut self, name: &str, why: String) {
        warn!("{name} is not running: {why}");
        self.not_before = Some(Instant::now() + Duration::from_millis(200) * 2_u32.pow(self.false_starts.min(6)));
        self.false_starts = self.false_starts.saturating_add(1);
        self.last_failure = why;
    }
}

/// A service that this agent started is its child. That has ended only once it is reaped, which its last thread may
/// hold up for a moment after it looks dead.
pub fn has_ended(process: Process) -> bool {
    let is_unreaped = |pid: Pid| matches!(waitpid(Some(pid), WaitOptions::NOHANG), Ok(None));
    !process.is_alive() && !Pid::from_raw(process.pid as i32).is_some_and(is_unreaped)
}

impl Running {
    fn uptime(&self) -> Duration {
        self.child.as_ref().map_or(Duration::MAX, |(_, began)| began.elapsed())
    }
}

fn spawn(service: &Service, program: &str, log: &str) -> Result<Running> {
    service.files.iter().chain(&service.unwatched_files).try_for_each(|(path, content)| state::write(path, content))?;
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
    let process = Process::of(child.id());
    Ok(Running { process, child: Some((child, Instant::now())), digest, has_passed_probe: false, kill_at: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Supervisor {
        fn is_current(&mut self, service: &Service) -> bool {
            self.status(service).is_current()
        }

        fn tend(&mut self, service: &Service) -> Condition {
            if self.status(service) == Status::Stopped {
                return self.start(service);
            }
            self.stop(service.name, Duration::from_secs(5));
            Condition::Stopped
        }
    }

    #[test]
    fn a_failure_quotes_no_secret_and_leaves_no_back_off_to_other_settings() {
        let (_directory, state) = with_shell();
        let mut supervisor = Supervisor::adopt(state);
        let bad = Service { secrets: vec!["hunter2".into()], ..script("echo cannot use hunter2; exit 1") };
        let why = until(|| match (!supervisor.is_current(&bad)).then(|| supervisor.tend(&bad)) {
            Some(Condition::Failing(why)) => Some(why),
            _ => None,
        });
        assert!(why.ends_with("ends with: cannot use ***"), "{why}");
        assert_eq!(supervisor.tend(&script("exit 0")), Condition::Running);
        assert_eq!(supervisor.failure("demo"), None);
    }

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
        let service = script(idle);
        let changed = Service { env: vec![("A", "b".into())], ..script(idle) };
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
        let service = script("echo starting; echo no such flag >&2; exit 3");
        let mut supervisor = Supervisor::adopt(state);
        let why = until(|| match (!supervisor.is_current(&service)).then(|| supervisor.tend(&service)) {
            Some(Condition::Failing(why)) => Some(why),
            _ => None,
        });
        assert!(why.starts_with("it ended with exit status: 3; ") && why.ends_with("starting | no such flag"), "{why}");
    }
}
