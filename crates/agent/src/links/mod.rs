//! Holds the host's bonds, VLANs, bridge, MTUs and addresses to the wiring that is in force.
//!
//! That is a trial's, else the spec's, else what `formwork found` asked for. A trial lives only in memory and only
//! while the server keeps asking for it, so one that cuts the host off undoes itself.

mod apply;
mod founding;
pub mod managers;
mod plan;
mod trial;

use std::time::Duration;

use anyhow::Result;
use formwork_api::node::wiring::{Attachment, TRIAL_SECONDS, Trial, TrialReport};
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep},
};
pub use trial::shortfalls;

use crate::{Complaint, state::StateDir};

const INTERVAL: Duration = Duration::from_secs(5);

pub struct LinkManager {
    state: StateDir,
    wanted: Mutex<Wanted>,
    /// Why the links are not as they should be.
    pub fault: watch::Sender<Option<String>>,
}

#[derive(Default)]
struct Wanted {
    /// With its generation.
    spec: Option<(u64, Vec<Attachment>)>,
    trial: Option<Held>,
    complaint: Complaint,
}

struct Held {
    /// Nothing, once the trial has been undone. Its report is kept, so that it is not run again.
    wiring: Option<Vec<Attachment>>,
    report: TrialReport,
    asked_at: Instant,
    /// The spec that takes over from it. Until that has come, letting go would flap the links.
    successor: Option<u64>,
}

/// Applies `wiring` now, and whenever there is no spec.
pub async fn found(state: &StateDir, wiring: &[Attachment]) -> Result<()> {
    let applied = apply::apply(state, wiring).await;
    match applied {
        Ok(_) => founding::store(state, wiring),
        Err(error) => release(state).await.and(Err(error)),
    }
}

pub fn serve_a_founder(state: &StateDir) -> bool {
    founding::load(state).is_ok_and(|wiring| !wiring.is_empty())
}

/// Undoes all but what the founder's server needs.
pub async fn release(state: &StateDir) -> Result<()> {
    apply::apply(state, &founding::load(state)?).await.map(drop)
}

impl LinkManager {
    pub fn new(state: StateDir) -> Self {
        Self { state, wanted: Mutex::default(), fault: watch::Sender::new(None) }
    }

    /// Others may take links down or flush addresses, and a NIC may appear late in the boot.
    pub async fn run(&self) {
        loop {
            self.reconcile(&mut *self.wanted.lock().await).await;
            sleep(INTERVAL).await;
        }
    }

    /// Takes up a spec's wiring, and returns once that has been tried.
    pub async fn want(&self, generation: u64, wiring: Vec<Attachment>) {
        let mut wanted = self.wanted.lock().await;
        wanted.spec = Some((generation, wiring));
        self.reconcile(&mut wanted).await;
    }

    /// Forgets the spec, and leaves the links to `reset` while that runs.
    pub async fn pause_for_reset<T>(&self, reset: impl Future<Output = T>) -> T {
        let mut wanted = self.wanted.lock().await;
        *wanted = Wanted::default();
        reset.await
    }

    async fn reconcile(&self, wanted: &mut Wanted) {
        let generation = wanted.spec.as_ref().map(|(generation, _)| *generation);
        wanted.trial.take_if(|held| held.successor.is_some() && generation >= held.successor);
        if let Some(held) = &mut wanted.trial
            && held.asked_at.elapsed() > Duration::from_secs(TRIAL_SECONDS.into())
            && held.wiring.take().is_some()
        {
            tracing::warn!("the server has been out of reach since the trial of the links began; undoing it");
            held.report.fault.get_or_insert_with(|| "with them it lost its way to the server".into());
        }
        let on_trial = wanted.trial.as_ref().and_then(|held| held.wiring.as_ref());
        let outcome = match on_trial.or(wanted.spec.as_ref().map(|(_, wiring)| wiring)) {
            Some(wiring) => apply::apply(&self.state, wiring).await.map(drop),
            None => release(&self.state).await,
        };
        let fault = outcome.as_ref().err().map(|error| format!("{error:#}"));
        self.fault.send_if_modified(|known| std::mem::replace(known, fault) != *known);
        wanted.complaint.note("set up the links", outcome);
    }

    /// Runs a trial, or goes on holding it if it has been run.
    pub async fn try_out(&self, trial: Trial) -> TrialReport {
        let mut wanted = self.wanted.lock().await;
        if let Some(held) = wanted.trial.as_mut().filter(|held| held.report.id == trial.id) {
            held.asked_at = Instant::now();
            return held.report.clone();
        }
        let asked_at = Instant::now();
        let report = trial::run(&self.state, &trial).await;
        let wiring = match (trial::passed(&trial, &report), trial.together && report.fault.is_none()) {
            (true, _) => Some(trial.wiring),
            // The others are still proving their paths to this host, and must not be misled by its letting go.
            (false, true) => trial::unaddressed(&trial.wiring).await.ok(),
            (false, false) => None,
        };
        wanted.trial = Some(Held { wiring, report: report.clone(), asked_at, successor: None });
        self.reconcile(&mut wanted).await;
        report
    }

    /// The server asks for no trial. If it announces a spec, that one takes over.
    pub async fn end_trial(&self, successor: Option<u64>) {
        let mut wanted = self.wanted.lock().await;
        let Some(held) = wanted.trial.take() else { return };
        wanted.trial = successor.map(|_| Held { successor, ..held });
        self.reconcile(&mut wanted).await;
    }
}
