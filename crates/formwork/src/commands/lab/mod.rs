//! `formwork lab`.

mod console;
mod up;

use std::{
    env,
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use formwork_lab::{Family, Host, Lab, LinkState, Nic};
use serde_json::json;

use crate::output::{Output, say, table};

/// Try Formwork on this machine, with hosts made of namespaces (needs root)
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork lab up --control-planes 3 --workers 1
  formwork lab exec outside -- kubectl get nodes
  formwork lab kill node-2
  formwork lab start node-2
  formwork lab link node-3 cut
  formwork lab down")]
pub struct Args {
    /// The lab's directory
    #[arg(long, env = "FORMWORK_LAB_DIR", default_value = formwork_lab::DEFAULT_DIR, global = true)]
    dir: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a lab and install a cluster on it, or start a lab again
    Up(up::Args),
    /// Make a LAN and bare hosts, with no server, agent or cluster
    Create {
        /// How many hosts
        #[arg(long, default_value_t = 3)]
        hosts: u8,
        #[command(flatten)]
        network: Network,
        #[command(flatten)]
        hardware: Hardware,
    },
    /// Add one bare host and power it on; `lab up` gives it an agent
    Add(Hardware),
    /// Show the lab's hosts
    Status(Output),
    /// Let this machine's browser reach the lab's web console
    Console {
        #[arg(long, default_value_t = 8091)]
        port: u16,
    },
    /// Run a program on a host, or on the LAN (`outside`) with the lab's kubeconfig and server at hand
    Exec {
        /// node-1, node-2, ... or outside
        host: String,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Cut a host's power, or send the lab's `server` SIGKILL
    Kill {
        #[arg(required = true, value_name = "HOST")]
        hosts: Vec<String>,
    },
    /// Power a host on, or start the lab's `server`
    Start {
        #[arg(required = true, value_name = "HOST")]
        hosts: Vec<String>,
    },
    /// Break or mend a host's switch port
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Link {
        host: String,
        #[arg(value_enum, group = "change")]
        state: Option<State>,
        /// The largest packet that the port passes
        #[arg(long, group = "change")]
        mtu: Option<u16>,
        /// Which NIC's port [default: the first]
        #[arg(long)]
        nic: Option<String>,
    },
    /// End the lab and delete its files
    Down,
    #[command(hide = true)]
    Init { host: String },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum State {
    /// A working port
    Up,
    /// The cable is out
    Cut,
    /// Reaches everything but other isolated ports
    Isolated,
}

#[derive(clap::Args)]
struct Network {
    /// Give the LAN only IPv6 addresses
    #[arg(long, conflicts_with = "dual_stack")]
    ipv6: bool,
    /// Give the LAN both IPv4 and IPv6 addresses
    #[arg(long)]
    dual_stack: bool,
}

impl Network {
    fn family(&self) -> Family {
        match (self.ipv6, self.dual_stack) {
            (true, _) => Family::Ipv6,
            (_, true) => Family::DualStack,
            _ => Family::Ipv4,
        }
    }
}

#[derive(clap::Args)]
struct Hardware {
    /// Each host's memory [default: it shares all of this machine's]
    #[arg(long, value_name = "MIB")]
    memory_mib: Option<u32>,
    /// Each host's NICs. The first is on the LAN; each further one is on a segment of its own, with no address
    #[arg(long, value_delimiter = ',', default_value = "eth0", value_name = "NAMES")]
    nics: Vec<String>,
    /// The MTU of each NIC
    #[arg(long, default_value_t = 1500)]
    mtu: u16,
    /// Have the hosts run this machine's systemd as their first process
    #[arg(long)]
    systemd: bool,
}

impl Hardware {
    fn equip(&self, host: &mut Host) {
        host.init = if self.systemd { formwork_lab::Init::Systemd } else { formwork_lab::Init::Plain };
        host.memory = self.memory_mib.map(|mib| u64::from(mib) << 20);
        let nic = |(name, segment): (&String, u8)| Nic { mtu: self.mtu, ..Nic::new(name.trim(), segment) };
        host.nics = self.nics.iter().zip(0..=u8::MAX).map(nic).collect();
    }

    fn add_bare_host(&self, lab: &Lab) -> Result<()> {
        let host = lab.add_host(|host| self.equip(host))?;
        lab.start(&host.name)?;
        say(format!("{} is up at {}", host.name, addresses(lab, &host).join(" and ")));
        Ok(())
    }
}

pub fn run(Args { dir, action }: Args) -> Result<ExitCode> {
    let open = || Lab::open(&dir);
    match action {
        Action::Up(args) => up::run(&dir, &args)?,
        Action::Create { hosts, network, hardware } => {
            let lab = Lab::create(&dir, &env::current_exe()?, network.family())?;
            if let Err(error) = (0..hosts).try_for_each(|_| hardware.add_bare_host(&lab)) {
                return lab.down().and(Err(error));
            }
        }
        Action::Add(hardware) => hardware.add_bare_host(&open()?)?,
        Action::Status(output) => status(&open()?, output)?,
        Action::Console { port } => console::run(&open()?, port)?,
        Action::Exec { host, command } => {
            let status = open()?.exec(&host, &command[0], &command[1..])?;
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from));
        }
        Action::Kill { hosts } => open().and_then(|lab| hosts.iter().try_for_each(|host| lab.kill(host)))?,
        Action::Start { hosts } => open().and_then(|lab| hosts.iter().try_for_each(|host| lab.start(host)))?,
        Action::Link { host, state, mtu, nic } => open()?.change_port(&host, nic.as_deref(), |port| {
            port.mtu = mtu.unwrap_or(port.mtu);
            port.state = match state {
                Some(State::Up) => LinkState::Up,
                Some(State::Cut) => LinkState::Cut,
                Some(State::Isolated) => LinkState::Isolated,
                None => port.state,
            };
        })?,
        Action::Down => down(&dir)?,
        Action::Init { host } => open()?.init(&host)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn down(dir: &Path) -> Result<()> {
    if Lab::exists(dir) {
        Lab::open(dir)?.down()?;
        say(format!("The lab in {} is gone.", dir.display()));
    } else {
        say(format!("There is no lab in {}.", dir.display()));
    }
    Ok(())
}

fn addresses(lab: &Lab, host: &Host) -> Vec<String> {
    lab.addresses(host).iter().map(|address| address.addr().to_string()).collect()
}

fn status(lab: &Lab, output: Output) -> Result<()> {
    let mut rows = Vec::new();
    let mut hosts = Vec::new();
    for host in lab.hosts()? {
        let running = lab.is_running(&host.name)?;
        let addresses = addresses(lab, &host);
        let port = |nic: &Nic| format!("{} {:?} mtu {}", nic.name, nic.port.state, nic.port.mtu).to_lowercase();
        let ports: Vec<String> = host.nics.iter().map(port).collect();
        let power = if running { "on" } else { "off" };
        rows.push([host.name.clone(), power.into(), addresses.join(", "), ports.join(", ")]);
        hosts.push(json!({"name": host.name, "running": running, "addresses": addresses, "nics": host.nics}));
    }
    let server = lab.is_running(formwork_lab::SERVER)?;
    output.show(&json!({"server_running": server, "hosts": hosts}), || {
        let hosts = table(["HOST", "POWER", "ADDRESSES", "SWITCH PORTS"], rows);
        format!("{hosts}\n\nThe server is {}.", if server { "running" } else { "not running" })
    })
}
