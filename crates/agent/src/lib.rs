//! The host side of Formwork: it describes and probes a running Linux host, then makes it a Kubernetes node.
//!
//! - `session` speaks the step protocol, with `inventory` and `probe` answering the steps.
//! - `links` attaches the host to its cluster's networks, on trial and then for good.
//! - `manager` accepts specs, and runs the loops of `node`, `vip` and `cluster`.
//! - `node` holds the host to the spec on its disk, whether or not the server can be reached. `vip` holds its share
//!   of the virtual addresses, and on control-plane nodes `cluster` looks after the cluster as a whole.
//! - `snapshot` takes snapshots, `tasks` does what an operation asks for once, `update` replaces the agent itself, and
//!   `adoption` moves the cluster to another server.
//! - `vitals` watches the node and its paths. `inquiries` shows its logs, and `scrape` its services' metrics.
//! - `policy` enforces NetworkPolicies, from the copies of objects that `mirror` keeps. `add_ons` gives applications
//!   addresses, volumes, metrics and Ingress.
//!
//! The agent may be killed at any moment: every file is replaced atomically, services outlive it and are adopted again,
//! and each loop compares what is wanted with what is there. It wipes only a disk that was confirmed.

mod add_ons;
mod admission;
mod adoption;
mod cluster;
mod console;
mod enrolment;
mod identity;
mod inquiries;
mod inventory;
mod kubernetes;
mod links;
mod manager;
mod mirror;
mod net;
mod node;
mod policy;
mod probe;
mod program;
mod record;
mod removal;
mod scrape;
mod server;
mod session;
mod snapshot;
mod state;
mod steps;
mod tasks;
mod update;
mod vip;
mod vitals;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

pub use adoption::Holdings;
use anyhow::{Context, Result, ensure};
pub use enrolment::EnrolmentChange;
use formwork_api::{
    HostId,
    admin::{Enrolment, ServerAddress},
    agent::inventory::Inventory,
    node::wiring::Attachment,
};
pub use inquiries::own_log;
pub use node::reset::Undone;
use rustix::process::Signal;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tracing::info;

use crate::{
    identity::Identity,
    manager::NodeManager,
    node::processes::Process,
    server::Server,
    state::StateDir,
    update::{Candidate, Updater, Verdict},
};

pub const DEFAULT_STATE_DIR: &str = "/var/lib/formwork/node";

/// Runs until SIGTERM or SIGINT, and leaves the node's services running unless the host is shutting down.
///
/// `on_removal` is called if the server removes the host. The agent then does nothing more until it is stopped.
pub fn run(state_dir: &Path, change: EnrolmentChange, on_removal: impl Fn()) -> Result<()> {
    let state = StateDir::new(state_dir)?;
    update::hand_over_to_newer(&state);
    let mut enrolment = enrolment::merge(&state, change)?;
    let mut lock = take_over(&state)?;
    enrolment::remember(&state, &enrolment)?;
    node::host::shield_from_oom_killer();
    // An agent with one dead loop would look well and mend nothing. One that ends is started again, and loses nothing.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
    let updater = Arc::new(Updater::default());
    loop {
        match block_on(serve(&state, enrolment.clone(), updater.clone(), &on_removal))? {
            Pause::Stopped => return block_on(node::shutdown::stop_services_if_host_is_stopping(state)),
            Pause::PassedTrial => std::process::exit(update::PASSED),
            Pause::Adopted(address) => {
                info!("the cluster has been adopted by the server at {}", address.url);
                enrolment = enrolment::move_to(&state, address)?;
            }
            Pause::Trial(candidate) => {
                drop(lock);
                let verdict = block_on(async { Ok(updater.try_out(&state, candidate, asked_to_stop()?).await) })?;
                if matches!(verdict, Verdict::Stopped) {
                    return Ok(());
                }
                lock = take_over(&state)?;
            }
        }
    }
}

/// Why the agent's loops have been stopped. The node's services run on.
enum Pause {
    Stopped,
    Adopted(ServerAddress),
    Trial(Candidate),
    PassedTrial,
}

fn asked_to_stop() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Returns once the channel holds a value.
async fn sent<T: Clone>(channel: &watch::Sender<Option<T>>) -> Result<T> {
    channel.subscribe().wait_for(Option::is_some).await?.clone().context("the channel is empty")
}

fn identity_in(state: &StateDir) -> Result<Identity> {
    Identity::load_or_create(state, node::is_present(state))
}

async fn serve(state: &StateDir, enrolment: Enrolment, updater: Arc<Updater>, on_removal: &impl Fn()) -> Result<Pause> {
    let identity = identity_in(state)?;
    println!("host {} has the key fingerprint {}", identity.host_id, identity.fingerprint());
    let server = Arc::new(Server::new(enrolment, identity));
    let manager = Arc::new(NodeManager::resume(state.clone(), server.clone()).await);
    let stop = asked_to_stop()?;
    let work = async {
        tokio::select! {
            () = session::run(server.clone(), manager.clone(), updater.clone(), state.clone()) => {}
            () = manager.links.run() => {}
            () = removal::wait(&server, state) => {}
        }
        removal::let_go(state).await?;
        on_removal();
        // An agent that ended would be started again, perhaps with flags that enrol the host anew.
        std::future::pending::<Result<Pause>>().await
    };
    let pause = tokio::select! {
        outcome = work => outcome?,
        () = stop => Pause::Stopped,
        address = sent(&server.successor) => Pause::Adopted(address?),
        candidate = sent(&updater.candidate) => Pause::Trial(candidate?),
        () = manager.until_proven(), if update::is_on_trial() => Pause::PassedTrial,
    };
    manager.stop().await;
    info!("stopped");
    Ok(pause)
}

/// What this host holds of its cluster, if it is a control-plane node.
pub fn holdings(state_dir: &Path) -> Result<Holdings> {
    require_root()?;
    Holdings::read(StateDir::new(state_dir)?)
}

/// Undoes an install without the server.
pub fn reset(state_dir: &Path) -> Result<Undone> {
    let state = StateDir::new(state_dir)?;
    let _lock = take_over(&state)?;
    block_on(node::reset::run(&state))
}

/// The directory of this host's local volumes, if it has any.
pub fn volumes(state_dir: &Path) -> Option<std::path::PathBuf> {
    Some(state_dir.join(state::VOLUMES)).filter(|directory| !state::names_in(directory).is_empty())
}

/// The host, as the agent would describe it.
pub fn describe() -> Result<Inventory> {
    block_on(inventory::take())
}

/// The agent of this host, seen from another process.
pub struct Local {
    state: StateDir,
    pub host_id: HostId,
    pub fingerprint: String,
}

impl Local {
    /// Whether the directory is that of an agent that has a server, or of a node. It is not made if it is missing.
    pub fn is_in_use(state_dir: &Path) -> Result<bool> {
        require_root()?;
        if !state_dir.is_dir() {
            return Ok(false);
        }
        let state = StateDir::new(state_dir)?;
        Ok(node::is_present(&state) || enrolment::merge(&state, EnrolmentChange::default()).is_ok())
    }

    /// Makes the host's id and key, if it has none yet.
    pub fn open(state_dir: &Path) -> Result<Self> {
        require_root()?;
        let state = StateDir::new(state_dir)?;
        let identity = identity_in(&state)?;
        Ok(Self { state, host_id: identity.host_id, fingerprint: identity.fingerprint() })
    }

    pub fn is_running(&self) -> bool {
        self.state.lock().is_err()
    }

    pub fn running_agent(&self) -> Option<RunningAgent> {
        let lock = self.state.path(state::LOCK);
        Process::all().into_iter().find(|process| process.has_open(&lock)).map(RunningAgent)
    }

    pub fn is_node(&self) -> bool {
        node::is_present(&self.state)
    }

    pub fn enrolment(&self) -> Option<Enrolment> {
        self.enrolment_with(EnrolmentChange::default()).ok()
    }

    /// What is remembered, with `change` laid over it.
    pub fn enrolment_with(&self, change: EnrolmentChange) -> Result<Enrolment> {
        enrolment::merge(&self.state, change)
    }

    /// A node stays with its cluster. Any other host may move.
    pub fn require_free_for(&self, new: &Enrolment) -> Result<()> {
        let same = self.enrolment().is_none_or(|old| old.infra_env_id == new.infra_env_id);
        ensure!(
            same || !self.is_node(),
            "this host is a node of another cluster: remove it there, or erase it with `formwork agent uninstall --erase`"
        );
        Ok(())
    }

    /// An agent that runs reads no new enrolment, so it is stopped if it has another. Start it afterwards.
    pub fn enrol(&self, enrolment: &Enrolment) -> Result<()> {
        self.require_free_for(enrolment)?;
        let old = self.enrolment();
        enrolment::remember(&self.state, enrolment)?;
        match self.running_agent() {
            Some(agent) if old.as_ref() != Some(enrolment) => agent.stop(),
            _ => Ok(()),
        }
    }

    /// Stops the agent, undoes the install if there is one, and forgets the server. The host's id and key stay.
    pub fn uninstall(&self) -> Result<Undone> {
        self.running_agent().map_or(Ok(()), RunningAgent::stop)?;
        let _lock = self.state.lock()?;
        let undone = block_on(async {
            let undone = node::reset::run(&self.state).await?;
            removal::undo_preparations(&self.state).await.map(|()| undone)
        })?;
        state::remove(Path::new(&self.state.path(update::DIRECTORY)))?;
        enrolment::forget(&self.state).map(|()| undone)
    }

    /// Sets up the link that a founder's server needs. A running agent has done so.
    pub fn wire(&self, wiring: &[Attachment]) -> Result<()> {
        let Ok(_lock) = self.state.lock() else { return Ok(()) };
        block_on(links::found(&self.state, wiring))
    }

    /// Asks to join, with a join token's secret as the token of `enrolment`.
    pub fn request_join(&self, enrolment: Enrolment) -> Result<()> {
        block_on(async { Ok(Server::new(enrolment, identity_in(&self.state)?).request_join().await?) })
    }
}

pub struct RunningAgent(Process);

impl RunningAgent {
    /// Whether it is another program than this one, as it is after an update.
    pub fn is_outdated(&self) -> bool {
        self.0.program() != Process::of(std::process::id()).and_then(Process::program)
    }

    /// Returns once it has ended. Its node runs on.
    pub fn stop(self) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(30);
        self.0.signal(Signal::TERM);
        while self.0.is_alive() {
            ensure!(Instant::now() < deadline, "the running agent, process {}, does not stop", self.0.pid);
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }
}

fn require_root() -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "the agent must run as root: it manages links and containers");
    Ok(())
}

fn take_over(state: &StateDir) -> Result<std::fs::File> {
    require_root()?;
    state.lock()
}

/// One thread is enough, and keeps the agent small.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Runs work that blocks on a thread of its own.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes.as_ref()))
}

/// Logs a trouble when it begins or changes, and not on every retry.
#[derive(Default)]
struct Complaint(Option<String>);

impl Complaint {
    fn note<T>(&mut self, doing: &str, outcome: Result<T>) -> Option<T> {
        let trouble = outcome.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(trouble) = trouble.as_ref().filter(|_| trouble != self.0) {
            tracing::warn!("cannot {doing}, and will keep trying: {trouble}");
        }
        self.0 = trouble;
        outcome.ok()
    }
}
