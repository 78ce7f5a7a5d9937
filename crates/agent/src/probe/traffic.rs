//! Answers `port-check`: has the host's firewall admit the cluster's traffic, and finds out what still does not pass.
//!
//! Probes go out for as long as the server gives the step, since each peer listens for them at its own times.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use formwork_api::node::traffic::{PortCheck, PortPeer, PortReport};
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::{task::AbortHandle, time::sleep};

use super::{arrivals::Prober, forwarding, openings::ProofOpenings};
use crate::{node, state::StateDir};

/// How long a step waits for the probes of a peer that may have been given its own step later.
const PATIENCE: Duration = Duration::from_secs(4);
/// How long a trial of forwarding that passed is believed.
const FORWARDING_MEMORY: Duration = Duration::from_secs(30);
/// How long a proof stands on a host whose firewall has to be opened for each one.
const PROOF_MEMORY: Duration = Duration::from_secs(600);

/// A prober, and the peers that it sends to.
type Sender = Arc<Mutex<(Prober, Vec<PortPeer>)>>;

pub struct Checker {
    state: StateDir,
    probing: Mutex<Option<Probing>>,
    openings: Arc<ProofOpenings>,
    /// The last request that passed through openings of the agent's, and when.
    proven: Mutex<Option<(PortCheck, Instant)>>,
    forwarded_at: Mutex<Option<Instant>>,
}

struct Probing {
    shared: Sender,
    sending: AbortHandle,
}

impl Drop for Probing {
    fn drop(&mut self) {
        self.sending.abort();
    }
}

async fn keep_sending(shared: Sender) {
    loop {
        let peers = {
            let (prober, peers) = &mut *shared.lock();
            prober.send(peers);
            prober.missing(peers);
            peers.len() as u32
        };
        sleep(Duration::from_millis(400).max(Duration::from_millis(5) * peers)).await;
    }
}

impl Checker {
    pub fn new(state: StateDir) -> Self {
        Self {
            openings: ProofOpenings::start(state.clone()),
            state,
            probing: Mutex::default(),
            proven: Mutex::default(),
            forwarded_at: Mutex::default(),
        }
    }

    /// The server no longer gives the step.
    pub fn stop(&self) {
        self.probing.lock().take();
        self.proven.lock().take();
    }

    pub async fn check(&self, request: PortCheck) -> Result<PortReport> {
        let shared = self.probe(&request)?;
        self.proven.lock().take_if(|(proven, at)| *proven != request || at.elapsed() > PROOF_MEMORY);
        if self.proven.lock().is_some() {
            return Ok(PortReport::default());
        }
        let report = self.prove(&request, &shared).await;
        if report == PortReport::default() && request.admit.is_some() && self.openings.exist() {
            *self.proven.lock() = Some((request, Instant::now()));
        }
        Ok(report)
    }

    async fn prove(&self, request: &PortCheck, shared: &Sender) -> PortReport {
        let mut report = PortReport::default();
        // A node of some earlier install keeps its rules and its routes as they are.
        if !node::is_present(&self.state) {
            if let Some(traffic) = request.admit.clone() {
                let admitted = self.openings.clone().open(traffic).await;
                report.admission_fault = admitted.err().map(|error| format!("{error:#}"));
            }
            if let Some(pods) = request.forward_in {
                report.drops_forwarded = !self.forwards(pods).await;
            }
        }
        let began = Instant::now();
        loop {
            report.blocked = shared.lock().0.missing(&request.peers);
            if report.blocked.is_empty() || began.elapsed() > PATIENCE {
                return report;
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    fn probe(&self, request: &PortCheck) -> Result<Sender> {
        let mut probing = self.probing.lock();
        if let Some(Probing { shared, .. }) =
            probing.as_ref().filter(|it| it.shared.lock().0.address == request.address)
        {
            let (prober, peers) = &mut *shared.lock();
            peers.clone_from(&request.peers);
            prober.send(peers);
            return Ok(shared.clone());
        }
        let prober =
            Prober::at(request.address).with_context(|| format!("cannot send probes from {}", request.address))?;
        let shared = Arc::new(Mutex::new((prober, request.peers.clone())));
        let sending = tokio::spawn(keep_sending(shared.clone())).abort_handle();
        *probing = Some(Probing { shared: shared.clone(), sending });
        Ok(shared)
    }

    /// A host that cannot make the trial's links at all is told so by its preflight.
    async fn forwards(&self, pods: IpNet) -> bool {
        if self.forwarded_at.lock().is_some_and(|at| at.elapsed() < FORWARDING_MEMORY) {
            return true;
        }
        let works = forwarding::works(pods).await.unwrap_or_else(|error| {
            tracing::warn!("cannot try whether the host forwards: {error:#}");
            true
        });
        *self.forwarded_at.lock() = works.then(Instant::now);
        works
    }
}
