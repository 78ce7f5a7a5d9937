//! `formwork agent`: offers this host to a server, and keeps it a node once it is one.

use std::{io::IsTerminal, path::PathBuf};

use anyhow::{Context, Result, ensure};
use formwork_agent::{DEFAULT_STATE_DIR, EnrolmentChange};
use formwork_api::InfraEnvId;
use tracing_subscriber::filter::Targets;

/// Offer this host to a server, and run it as a Kubernetes node
///
/// The first start needs --url and --infra-env. They are remembered with the token and the pin, so later starts need
/// no flag. Stopping the agent leaves the node's services and pods running.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The server's address
    #[arg(long, env = "FORMWORK_URL")]
    url: Option<String>,
    /// The infra-env to register with
    #[arg(long, env = "FORMWORK_INFRA_ENV", value_name = "ID")]
    infra_env: Option<InfraEnvId>,
    /// The infra-env's token
    #[arg(long, env = "FORMWORK_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Trust only the server whose own CA has this pin (sha256:...)
    #[arg(long, env = "FORMWORK_CA_PIN", value_name = "PIN")]
    ca_pin: Option<String>,
    /// Where the host's key, its spec and the node's data are kept
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE_DIR, global = true)]
    state_dir: PathBuf,
}

#[derive(clap::Subcommand)]
enum Command {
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
    tracing_subscriber::registry().with(log.with_ansi(std::io::stderr().is_terminal())).with(filter).init();

    match args.command {
        None => {
            let Args { url, infra_env: infra_env_id, token, ca_pin, .. } = args;
            formwork_agent::run(&args.state_dir, EnrolmentChange { url, infra_env_id, token, ca_pin })?;
        }
        Some(Command::Reset { .. }) => match formwork_agent::reset(&args.state_dir)? {
            true => println!("This host is no longer a node."),
            false => println!("This host is not a node; nothing was changed."),
        },
        Some(Command::SystemdUnit) => print!("{}", unit(&args.state_dir)?),
    }
    Ok(())
}

/// The services are the agent's children, so systemd must end the agent alone.
fn unit(state_dir: &std::path::Path) -> Result<String> {
    let program = std::env::current_exe().context("cannot find this program's path")?;
    let command = format!("{} agent --state-dir {}", program.display(), std::path::absolute(state_dir)?.display());
    let plain =
        command.split(' ').count() == 4 && command.chars().all(|c| c.is_alphanumeric() || " /._-+@".contains(c));
    ensure!(plain, "move the program and the state directory to paths of letters, digits and /._-+@ only");
    Ok(format!(
        "[Unit]
Description=Formwork agent
Wants=network-online.target
After=network-online.target
RequiresMountsFor={}

[Service]
ExecStart={command}
Restart=always
RestartSec=1
KillMode=process
Delegate=yes
OOMPolicy=continue
LimitNOFILE=1048576
TasksMax=infinity

[Install]
WantedBy=multi-user.target
",
        std::path::absolute(state_dir)?.display()
    ))
}
