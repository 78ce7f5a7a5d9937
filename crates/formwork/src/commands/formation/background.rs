//! Starts the server or the agent so that it outlives the command: as a systemd unit, or else as a plain process.

use std::{
    ffi::OsString,
    fs::{self, File},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use formwork_agent::{Local, RunningAgent};
use formwork_bundle::packages::output_of;

use super::selinux;
use crate::commands::agent;

const UNITS: &str = "/etc/systemd/system";
const AGENT_UNIT: &str = "formwork-agent.service";
const LOGS: &str = "/var/log/formwork";

pub struct Service {
    /// `server` or `agent`.
    pub name: &'static str,
    pub args: Vec<OsString>,
}

pub fn has_systemd() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// Where to read what a service says.
pub fn log_of(name: &str) -> String {
    if has_systemd() { format!("`journalctl -u formwork-{name}`") } else { format!("{LOGS}/{name}.log") }
}

impl Service {
    /// `unit` gives the unit's text, from the path of the program.
    pub fn start(&self, unit: impl FnOnce(&Path) -> Result<String>) -> Result<()> {
        let name = self.name;
        if has_systemd() {
            let file = format!("formwork-{name}.service");
            let path = Path::new(UNITS);
            fs::write(path.join(&file), unit(&selinux::program_for_unit()?)?)
                .with_context(|| format!("cannot write {file} in {}", path.display()))?;
            systemctl(&["daemon-reload"])?;
            return systemctl(&["enable", "--now", &file]).map(drop);
        }
        let log = fs::create_dir_all(LOGS)
            .and_then(|()| File::options().create(true).append(true).mode(0o600).open(log_of(name)));
        let log = log.with_context(|| format!("cannot write {}", log_of(name)))?;
        let mut command = Command::new(std::env::current_exe()?);
        // A token or a server's address in this shell is not the service's.
        command.args(&self.args).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.current_dir("/").process_group(0).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        command.spawn().map(drop).with_context(|| format!("cannot start the {name}"))
    }
}

/// A host has one agent's unit. To replace or remove it for another directory would leave its node with no agent.
pub fn require_unit_is_for(state_dir: &Path) -> Result<()> {
    if !has_systemd() {
        return Ok(());
    }
    let command = systemctl(&["show", "--property=ExecStart", "--value", AGENT_UNIT])?;
    let Some(own) = command.split(' ').skip_while(|word| *word != "--state-dir").nth(1) else { return Ok(()) };
    let is_same = fs::canonicalize(own).ok() == fs::canonicalize(state_dir).ok();
    ensure!(
        is_same || !Local::is_in_use(Path::new(own))?,
        "this host's agent keeps its files in {own}, not in {}, and nothing was changed. Pass --state-dir {own}",
        state_dir.display()
    );
    Ok(())
}

/// An agent that runs already is replaced only if it is another program than this one.
pub fn start_agent(local: &Local, state_dir: &Path) -> Result<()> {
    require_unit_is_for(state_dir)?;
    let outdated = local.running_agent().filter(RunningAgent::is_outdated);
    if local.is_running() && outdated.is_none() {
        return Ok(());
    }
    let args = vec!["agent".into(), "--state-dir".into(), std::path::absolute(state_dir)?.into()];
    let start = || Service { name: "agent", args }.start(|program| agent::unit(program, state_dir));
    let stop = || outdated.map_or(Ok(()), RunningAgent::stop);
    // systemd starts the agent again by itself, so its unit must name this program first.
    if has_systemd() { start().and_then(|()| stop()) } else { stop().and_then(|()| start()) }
}

fn systemctl(arguments: &[&str]) -> Result<String> {
    output_of(Command::new("systemctl").args(arguments))
}

/// Stops the agent, and keeps systemd from starting it again.
pub fn disable_agent() -> Result<()> {
    // This fails for a unit that systemd does not have.
    if !has_systemd() || systemctl(&["cat", AGENT_UNIT]).is_err() {
        return Ok(());
    }
    systemctl(&["stop", AGENT_UNIT])?;
    remove_agent_unit()
}

/// For an agent whose host was removed. It does nothing unless this very process is the unit's.
pub fn retire_own_agent_unit() {
    let is_this_process = |pid: String| pid.trim() == std::process::id().to_string();
    if !has_systemd() || !systemctl(&["show", "--property=MainPID", "--value", AGENT_UNIT]).is_ok_and(is_this_process) {
        return;
    }
    if let Err(error) = remove_agent_unit().and_then(|()| systemctl(&["stop", "--no-block", AGENT_UNIT])) {
        eprintln!("cannot remove the agent's service; run `formwork agent uninstall`: {error:#}");
    }
}

/// Disables the unit, and removes the file that [`start_agent`] wrote.
fn remove_agent_unit() -> Result<()> {
    systemctl(&["disable", AGENT_UNIT])?;
    let written = Path::new(UNITS).join(AGENT_UNIT);
    if written.exists() {
        fs::remove_file(&written).with_context(|| format!("cannot remove {}", written.display()))?;
    }
    systemctl(&["daemon-reload"]).map(drop)
}

/// Nothing, where systemd sees to it.
pub fn boot_advice(command: &str) -> String {
    if has_systemd() {
        String::new()
    } else {
        format!("This machine has no systemd: have its init run `{command}` at each boot.")
    }
}
