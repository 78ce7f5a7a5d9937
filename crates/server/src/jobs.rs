//! Runs the long work that a cluster's stored state asks for: preparing its install, and mirroring its operators.
//!
//! Every replica has a task for a job for as long as the state asks for it, after a restart too. The one that has the
//! lease works, and another takes over if it dies. The state fences the result, so a task that was overtaken changes nothing.

use std::time::Duration;

use formwork_api::ClusterId;
use formwork_core::{Refusal, model::ClusterState, value::DistributionKind};
use formwork_store::Owner;
use jiff::Timestamp;
use tokio::sync::mpsc;

use crate::{
    App,
    engine::{Actor, Job},
    error::Result,
    kubernetes, openshift, operators,
};

/// Between attempts to get a lease, and before work that the store interrupted starts again.
const PAUSE: Duration = Duration::from_secs(1);

pub async fn run(app: App, mut queue: mpsc::UnboundedReceiver<(ClusterId, Job)>) {
    while let Some((id, job)) = queue.recv().await {
        tokio::spawn(attend(app.clone(), id, job));
    }
}

async fn attend(app: App, id: ClusterId, job: Job) -> Result<()> {
    let mut feed = app.engine.watch_cluster(id)?;
    let over = async { drop(feed.wait_for(|now| !job.is_asked_by(&now.state)).await) };
    let keep_at_it = async {
        // A failure has been logged.
        while take_turn(&app, id, &job).await.is_err() || job.is_asked_by(&*app.engine.cluster(id)?) {
            tokio::time::sleep(PAUSE).await;
        }
        Ok(())
    };
    tokio::select! {
        done = keep_at_it => done,
        () = over => Ok(()),
        () = app.stopping.cancelled() => Ok(()),
    }
}

async fn take_turn(app: &App, id: ClusterId, job: &Job) -> Result<()> {
    let name = if matches!(job, Job::Prepare(_)) { "prepare" } else { "mirror" };
    let lease = app.engine.store.lease(Owner::Cluster(id), name, PAUSE).await?;
    app.engine.catch_up().await?;
    if !job.is_asked_by(&*app.engine.cluster(id)?) {
        return Ok(());
    }
    let work = async {
        match job {
            Job::Prepare(attempt) => prepare(app, id, *attempt).await,
            Job::Mirror(source) => match operators::mirror::run(app, id, source).await {},
        }
    };
    tokio::select! {
        done = work => done,
        () = lease.lost() => Ok(()),
    }
}

async fn prepare(app: &App, id: ClusterId, attempt: u64) -> Result<()> {
    let state = app.engine.cluster(id)?;
    let started = Timestamp::now();
    let result = match state.cluster().distribution() {
        DistributionKind::Kubernetes => kubernetes::prepare(app, &state).await.map_err(|error| format!("{error:#}")),
        DistributionKind::OpenShift => openshift::prepare(app, state, attempt).await,
    };
    // The store's trouble is no reason to fail an install.
    if result.is_err() && app.engine.store.failed_at() >= Some(started) {
        return Ok(());
    }
    let finish = |state: &mut ClusterState, context: &mut formwork_core::Context<'_>| {
        state.finish_preparation(attempt, result, context);
        Ok::<_, Refusal>(())
    };
    app.engine.change_cluster(&Actor::default(), id, finish).await.map(drop)
}
