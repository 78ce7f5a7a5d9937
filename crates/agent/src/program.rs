//! Runs other programs briefly. None of them sees the agent's environment, which may hold its token.

use std::{ffi::OsStr, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::{io::AsyncWriteExt, process::Command};

pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn is_installed(name: &str) -> bool {
    SYSTEM_PATH.split(':').any(|directory| Path::new(directory).join(name).is_file())
}

/// Has the kernel end the program if the agent is killed. Start it from the agent's main thread.
pub fn end_with_the_agent(command: &mut Command) {
    let ask = || Ok(rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?);
    // SAFETY: it is one system call that allocates and locks nothing, so it may run between fork and exec.
    unsafe { command.pre_exec(ask) };
}

pub struct Program {
    command: Command,
    /// What errors call it.
    name: String,
    input: String,
    patience: Duration,
}

impl Program {
    pub fn new(name: impl AsRef<OsStr>, args: &[&str]) -> Self {
        let mut command = Command::new(&name);
        command.args(args).env_clear().env("PATH", SYSTEM_PATH).kill_on_drop(true);
        Self {
            command,
            name: name.as_ref().display().to_string(),
            input: String::new(),
            patience: Duration::from_secs(30),
        }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn in_directory(mut self, directory: &Path) -> Self {
        self.command.current_dir(directory);
        self
    }

    /// For one that would not end by itself.
    pub fn ending_with_the_agent(mut self) -> Self {
        end_with_the_agent(&mut self.command);
        self
    }

    pub fn input(self, input: String) -> Self {
        Self { input, ..self }
    }

    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// What it printed. If it fails, the error holds what it said.
    pub async fn output(mut self) -> Result<String> {
        let name = self.name;
        let command = self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot run {name}"))?;
        let stdin = child.stdin.take();
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A program that stops reading says why through its status.
                let _ = stdin.write_all(self.input.as_bytes()).await;
            }
        };
        let finish = async { tokio::join!(feed, child.wait_with_output()).1 };
        let output = tokio::time::timeout(self.patience, finish).await.with_context(|| format!("{name} hangs"))??;
        ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}
