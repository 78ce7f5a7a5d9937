//! The openings of a host that is no node. They serve only the proof of its ports, and are closed soon after that.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use formwork_api::node::traffic::Traffic;
use tokio::{sync::Mutex, time::sleep};

use crate::{
    Complaint,
    admission::{self, Admitter},
    node,
    state::StateDir,
};

/// Longer than the server leaves between two steps, so that a proof which is still under way keeps its openings.
const LINGER: Duration = Duration::from_secs(30);

pub struct ProofOpenings {
    state: StateDir,
    usage: Mutex<Usage>,
}

struct Usage {
    admitter: Admitter,
    needed_at: Instant,
}

impl ProofOpenings {
    /// Also closes what an earlier agent has left open.
    pub fn start(state: StateDir) -> Arc<Self> {
        let usage = Usage { admitter: Admitter::default(), needed_at: Instant::now() };
        let openings = Arc::new(Self { state, usage: Mutex::new(usage) });
        tokio::spawn(openings.clone().close_whenever_unused());
        openings
    }

    pub fn exist(&self) -> bool {
        admission::has_openings(&self.state)
    }

    /// Works on a task of its own, since a newer step ends the caller, and must not end a firewall's command half-way.
    pub async fn open(self: Arc<Self>, traffic: Traffic) -> Result<()> {
        let opening = tokio::spawn(async move {
            let mut usage = self.usage.lock().await;
            let outcome = usage.admitter.admit(&self.state, &traffic).await;
            usage.needed_at = Instant::now();
            outcome
        });
        opening.await?
    }

    async fn close_whenever_unused(self: Arc<Self>) {
        let mut complaint = Complaint::default();
        loop {
            sleep(LINGER / 6).await;
            let usage = self.usage.lock().await;
            // A spec that arrives meanwhile has its openings made after these are closed.
            let is_unneeded = || usage.needed_at.elapsed() > LINGER && !node::is_present(&self.state);
            let closed = admission::withdraw_if(&self.state, is_unneeded).await;
            complaint.note("close the openings in the host's firewall", closed);
        }
    }
}
