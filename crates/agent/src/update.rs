//! Replaces the agent by the server's newer program, once that has shown that it works on this host.
//!
//! The installed program is never written to, as a package may own it. The newer one is kept in the state directory, and
//! the installed one hands over to it at each start for as long as it is the older. For its trial the new program runs
//! as a child of the old one, which takes up its work again if the child ends or hangs.

use std::{
    convert::Infallible,
    env, fs,
    io::Write,
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use formwork_api::node::{AGENT_VERSION, version_number};
use ring::digest::{self, SHA256};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::timeout};
use tracing::{info, warn};

use crate::{
    program::{self, Program},
    record::Record,
    server::Server,
    state::{self, StateDir, names_in},
};

pub const DIRECTORY: &str = "program";
const TRIAL_VARIABLE: &str = "FORMWORK_AGENT_TRIAL";
/// The exit code of a program that has passed its trial.
pub const PASSED: i32 = 42;
/// Long enough for it to restart every service, if it would start them differently.
const TRIAL_TIME: Duration = Duration::from_secs(180);
const STALL: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Current {
    version: String,
}

impl Record for Current {
    const FILE: &str = "program/current.json";
}

/// A program that is on the disk, and is to be tried.
#[derive(Clone, PartialEq)]
pub struct Candidate {
    task: String,
    version: String,
}

pub enum Verdict {
    Failed(String),
    /// The agent was asked to stop meanwhile.
    Stopped,
}

/// It outlasts the agent's pause for a trial.
#[derive(Default)]
pub struct Updater {
    pub candidate: watch::Sender<Option<Candidate>>,
    /// The task whose trial has failed, and why.
    failure: parking_lot::Mutex<Option<(String, String)>>,
}

fn numbers(version: &str) -> Vec<u32> {
    version.split(['.', '-', '+']).take(3).map_while(|number| number.parse().ok()).collect()
}

fn is_newer_than_this(version: &str) -> bool {
    numbers(version) > numbers(version_number(AGENT_VERSION).unwrap_or_default())
}

fn path_of(state: &StateDir, version: &str) -> String {
    state.path(&format!("{DIRECTORY}/formwork-{}", version.replace('/', "_")))
}

pub fn is_on_trial() -> bool {
    env::var_os(TRIAL_VARIABLE).is_some()
}

fn hand_over(state: &StateDir, version: &str) -> anyhow::Error {
    let error = std::process::Command::new(path_of(state, version)).args(env::args_os().skip(1)).exec();
    anyhow!(error).context(format!("cannot start the agent {version}"))
}

/// Returns only if this program is the one to run.
pub fn hand_over_to_newer(state: &StateDir) {
    let current = state.load::<Current>().ok().flatten();
    if let Some(Current { version }) = current.filter(|it| !is_on_trial() && is_newer_than_this(&it.version)) {
        warn!("this program runs on: {:#}", hand_over(state, &version));
    }
}

impl Updater {
    /// Returns once this is the program of that version. Until then the agent stops for the trial, and is asked again.
    pub async fn update(&self, state: &StateDir, server: &Server, task: &str, version: &str) -> Result<()> {
        if let Some((_, why)) = self.failure.lock().as_ref().filter(|(failed, _)| failed == task) {
            bail!("{why}");
        }
        if !is_on_trial() {
            if !is_newer_than_this(version) {
                return Ok(());
            }
            let path = path_of(state, version);
            download(server, Path::new(&path)).await.context("cannot fetch the server's program")?;
            Program::new(&path, &["--version"]).named("the server's program").output().await?;
            self.candidate.send_replace(Some(Candidate { task: task.into(), version: version.into() }));
        }
        std::future::pending().await
    }

    /// Returns only if the candidate has not taken this program's place. Nothing else of the agent runs meanwhile.
    pub async fn try_out(&self, state: &StateDir, candidate: Candidate, stop: impl Future<Output = ()>) -> Verdict {
        self.candidate.send_replace(None);
        let Candidate { task, version } = candidate;
        info!("trying the agent {version}");
        let Err(verdict) = trial(state, &version, stop).await;
        if let Verdict::Failed(why) = &verdict {
            warn!("this agent goes on, as {why}");
            *self.failure.lock() = Some((task, why.clone()));
            let _ = fs::remove_file(path_of(state, &version));
        }
        verdict
    }
}

async fn trial(state: &StateDir, version: &str, stop: impl Future<Output = ()>) -> Result<Infallible, Verdict> {
    let failed = |why: String| Verdict::Failed(format!("the agent {version} {why}"));
    let mut command = tokio::process::Command::new(path_of(state, version));
    command.args(env::args_os().skip(1)).env(TRIAL_VARIABLE, "1").kill_on_drop(true);
    program::end_with_the_agent(&mut command);
    let mut child = command.spawn().map_err(|error| failed(format!("does not start: {error}")))?;
    let ended = tokio::select! {
        ended = timeout(TRIAL_TIME, child.wait()) => ended,
        () = stop => {
            if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
                let _ = rustix::process::kill_process(pid, Signal::TERM);
            }
            let _ = timeout(STALL, child.wait()).await;
            return Err(Verdict::Stopped);
        }
    };
    match ended {
        Ok(Ok(status)) if status.code() == Some(PASSED) => {}
        Ok(Ok(status)) => return Err(failed(format!("ended in its trial, with {status}"))),
        Ok(Err(error)) => return Err(failed(format!("cannot be watched: {error}"))),
        Err(_) => {
            let _ = child.kill().await;
            return Err(failed("did not come back, with every service working, within 3 minutes".into()));
        }
    }
    state.store(&Current { version: version.into() }).map_err(|error| failed(format!("cannot be kept: {error:#}")))?;
    let home = state.path(DIRECTORY);
    for earlier in
        names_in(&home).iter().filter(|name| name.starts_with("formwork-")).map(|name| format!("{home}/{name}"))
    {
        if earlier != path_of(state, version) {
            let _ = fs::remove_file(earlier);
        }
    }
    Err(failed(format!("{:#}", hand_over(state, version))))
}

async fn download(server: &Server, path: &Path) -> Result<()> {
    let (described, mut response) = timeout(STALL, server.program()).await??;
    state::private_dir(path.parent().context("a program needs a directory")?)?;
    let draft = state::draft_of(path);
    let mut file = fs::File::options().write(true).create(true).truncate(true).mode(0o755).open(&draft)?;
    let mut digest = digest::Context::new(&SHA256);
    while let Some(chunk) = timeout(STALL, response.chunk()).await?.map_err(|error| error.without_url())? {
        digest.update(&chunk);
        file.write_all(&chunk)?;
    }
    ensure!(hex::encode(digest.finish()) == described.sha256, "it does not match its checksum");
    crate::blocking(move || Ok(file.sync_all()?)).await?;
    Ok(fs::rename(draft, path)?)
}
