//! The host side of Formwork: it describes and probes a running Linux host, then makes it a Kubernetes node.
//!
//! - `session` speaks the step protocol, with `inventory` and `probe` answering the steps.
//! - `node` holds the host to the spec on its disk, whether or not the server can be reached. `vip` holds its share
//!   of the virtual addresses, and on control-plane nodes `cluster` looks after the cluster as a whole.
//!
//! The agent may be killed at any moment: every file is replaced atomically, services outlive it and are adopted again,
//! and each loop compares what is wanted with what is there. It formats no disk.

mod cluster;
mod enrolment;
mod identity;
mod inventory;
mod net;
mod node;
mod probe;
mod program;
mod server;
mod session;
mod state;
mod steps;
mod vip;

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
pub use enrolment::EnrolmentChange;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use crate::{identity::Identity, node::Keeper, server::Server, state::StateDir};

pub const DEFAULT_STATE_DIR: &str = "/var/lib/formwork/node";

/// Runs until SIGTERM or SIGINT, and leaves the node's services running.
pub fn run(state_dir: &Path, change: EnrolmentChange) -> Result<()> {
    let state = StateDir::new(state_dir)?;
    let enrolment = enrolment::merge(&state, change)?;
    let _lock = take_over(&state)?;
    enrolment::remember(&state, &enrolment)?;
    // An agent with one dead loop would look well and mend nothing. One that ends is started again, and loses nothing.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
    block_on(async {
        let identity = Identity::load_or_create(&state)?;
        println!("host {} has the key fingerprint {}", identity.host_id, identity.fingerprint());
        let server = Arc::new(Server::new(enrolment, identity));
        let keeper = Arc::new(Keeper::resume(state.clone(), server.clone()).await);
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        tokio::select! {
            () = session::run(server, keeper.clone(), state) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        keeper.stop().await;
        info!("stopped; the node's services keep running");
        Ok(())
    })
}

/// Remembers a server for the next start, which may be that of an agent that is running now.
pub fn enrol(state_dir: &Path, change: EnrolmentChange) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "the agent must be installed as root");
    let state = StateDir::new(state_dir)?;
    enrolment::remember(&state, &enrolment::merge(&state, change)?)
}

/// Undoes an install without the server, and tells whether there was one.
pub fn reset(state_dir: &Path) -> Result<bool> {
    let state = StateDir::new(state_dir)?;
    let _lock = take_over(&state)?;
    block_on(node::reset::run(&state))
}

fn take_over(state: &StateDir) -> Result<std::fs::File> {
    ensure!(rustix::process::geteuid().is_root(), "the agent must run as root: it manages links and containers");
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
