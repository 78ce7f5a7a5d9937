//! `formwork agent`: offers this host to a server, and keeps it a node once it is one.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use formwork_agent::{DEFAULT_STATE_DIR, EnrolmentChange, Local, Undone};
use formwork_api::InfraEnvId;
use tracing_subscriber::filter::Targets;

use super::formation::{background, selinux};
use crate::output::{say, sections};

/// Offer this host to a server, and run it as a Kubernetes node
///
/// The first start needs --url and --infra-env. They are remembered with the token and the pin, so later starts need
/// no flag. Stopping the agent leaves the node's services and pods running.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork agent install --url https://10.0.0.5:8090 --infra-env ID --token TOKEN --ca-pin sha256:...
  formwork agent uninstall
  formwork agent reset --yes")]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The server's address
    #[arg(long, env = "FORMWORK_URL", global = true)]
    url: Option<String>,
    /// The infra-env to register with
    #[arg(long, env = "FORMWORK_INFRA_ENV", value_name = "ID", global = true)]
    infra_env: Option<InfraEnvId>,
    /// The infra-env's token
    #[arg(long, env = "FORMWORK_TOKEN", hide_env_values = true, global = true)]
    token: Option<String>,
    /// Trust only the server whose own CA has this pin (sha256:...)
    #[arg(long, env = "FORMWORK_CA_PIN", value_name = "PIN", global = true)]
    ca_pin: Option<String>,
    /// Where the host's key, its spec and the node's data are kept
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE_DIR, global = true)]
    state_dir: PathBuf,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make the agent a systemd service and start it; without systemd, start it in the background
    Install,
    /// Stop the agent, remove its service, and forget the server
    Uninstall {
        /// If this host is a node, destroy its pods, their local data and its etcd member
        #[arg(long)]
        erase: bool,
    },
    /// Undo the install on this host without the server; stop the agent first
    Reset {
        /// Confirm that this node's pods, their local data and its etcd member are to be destroyed
        #[arg(long, required = true)]
        yes: bool,
    },
    /// Print a systemd unit that starts the agent at boot
    SystemdUnit,
}

pub fn run(args: Args) -> Result<()> {
    use tracing_subscriber::prelude::*;
    let wanted = std::env::var("RUST_LOG").ok().and_then(|filter| filter.parse().ok());
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let filter: Targets = wanted.unwrap_or_else(|| Targets::new().with_target("formwork_agent", tracing::Level::INFO));
    let state_dir = args.state_dir.clone();
    let copy = tracing_subscriber::fmt::layer().with_writer(move || formwork_agent::own_log(&state_dir));
    let copy = args.command.is_none().then(|| copy.with_target(false).with_ansi(false).log_internal_errors(false));
    tracing_subscriber::registry().with(copy).with(log.with_ansi(crate::output::logs_in_colour())).with(filter).init();

    let change =
        EnrolmentChange { url: args.url, infra_env_id: args.infra_env, token: args.token, ca_pin: args.ca_pin };
    match args.command {
        None => formwork_agent::run(&args.state_dir, change, background::retire_own_agent_unit)?,
        Some(Command::Install) => {
            background::require_unit_is_for(&args.state_dir)?;
            let local = Local::open(&args.state_dir)?;
            let enrolment = local.enrolment_with(change)?;
            let left = local.enrolment().filter(|old| old.infra_env_id != enrolment.infra_env_id);
            local.enrol(&enrolment)?;
            background::start_agent(&local, &args.state_dir)?;
            let fingerprint = &local.fingerprint;
            let log = background::log_of("agent");
            let running = format!("The agent is running; see {log}. Its fingerprint is\n  {fingerprint}");
            let moved = "This host has left the cluster that it waited for. Take it off that one's list with `formwork \
                         host remove`.";
            let moved = left.map(|_| moved.to_owned()).unwrap_or_default();
            say(sections([running, moved, background::boot_advice("formwork agent")]));
        }
        Some(Command::Uninstall { erase }) => {
            background::require_unit_is_for(&args.state_dir)?;
            if !args.state_dir.is_dir() {
                background::disable_agent()?;
                say(format!("No agent has kept files in {}, so there is nothing to forget.", args.state_dir.display()));
                return Ok(());
            }
            let local = Local::open(&args.state_dir)?;
            ensure!(
                erase || !local.is_node(),
                "this host is a node, and nothing was changed. Take it out first with `formwork member remove`, or pass \
                 --erase to destroy its pods, their local data and its etcd member"
            );
            background::disable_agent()?;
            let erased = erased_text(&local.uninstall()?, &args.state_dir).unwrap_or_default();
            say(sections([erased, "The agent is stopped, and has forgotten its server.".into()]));
        }
        Some(Command::Reset { .. }) => {
            let erased = erased_text(&formwork_agent::reset(&args.state_dir)?, &args.state_dir);
            say(erased.unwrap_or_else(|| "This host is not a node; nothing was changed.".into()));
        }
        Some(Command::SystemdUnit) => {
            let program = selinux::this_program()?;
            if selinux::forbids_as_service(&program) {
                eprintln!("warning: SELinux lets systemd start no such file: copy the program to {}", selinux::COPY);
            }
            print!("{}", unit(&program, &args.state_dir)?);
        }
    }
    Ok(())
}

fn erased_text(undone: &Undone, state_dir: &Path) -> Option<String> {
    let Undone::Install { kept } = undone else { return None };
    let kept =
        kept.as_ref().map(|directory| format!(" etcd's last snapshot and the cluster's keys are in {directory}."));
    let volumes = formwork_agent::volumes(state_dir).map(|it| format!(" Its volumes are still in {}.", it.display()));
    Some(format!("This host is no longer a node.{}{}", kept.unwrap_or_default(), volumes.unwrap_or_default()))
}

/// A path that means itself in a unit file.
pub fn unit_path(path: &Path) -> Result<String> {
    let path = std::path::absolute(path)?.display().to_string();
    let plain = path.chars().all(|c| c.is_alphanumeric() || "/._-+@".contains(c));
    ensure!(plain, "{path} cannot go in a systemd unit: use a path of letters, digits and /._-+@ only");
    Ok(path)
}

/// The packages' unit, for this program and this directory.
pub fn unit(program: &Path, state_dir: &Path) -> Result<String> {
    let program = unit_path(program)?;
    let state_dir = unit_path(state_dir)?;
    let packaged = include_str!("../../../../packaging/formwork-agent.service");
    Ok(packaged.replace(DEFAULT_STATE_DIR, &state_dir).replace("ExecStart=formwork", &format!("ExecStart={program}")))
}
