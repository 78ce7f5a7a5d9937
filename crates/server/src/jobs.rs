//! Runs the preparation of installs.
//!
//! The job is the cluster's own stored state: while that awaits an attempt, a task works on it, after a restart too. The
//! attempt's number fences the result, so a task that was overtaken by a reset changes nothing.

use std::sync::Arc;

use formwork_core::{
    Refusal,
    cluster::{ClusterState, Distribution, Prepared},
};
use tokio::sync::mpsc;

use crate::{
    App,
    engine::{Actor, Preparation},
    error::Result,
    kubernetes,
};

pub async fn run(app: App, mut queue: mpsc::UnboundedReceiver<Preparation>) {
    while let Some(preparation) = queue.recv().await {
        tokio::spawn(attend(app.clone(), preparation));
    }
}

async fn attend(app: App, (id, attempt): Preparation) -> Result<()> {
    let (state, mut feed) = (app.engine.cluster(id)?, app.engine.watch_cluster(id)?);
    let overtaken = async { drop(feed.wait_for(|now| now.state.awaited_preparation() != Some(attempt)).await) };
    let result = tokio::select! {
        result = prepare(&app, state, attempt) => result,
        () = overtaken => return Ok(()),
    };
    let finish = |state: &mut ClusterState, context: &mut formwork_core::Context<'_>| {
        state.finish_preparation(attempt, result, context);
        Ok::<_, Refusal>(())
    };
    app.engine.change_cluster(&Actor::default(), id, finish).await.map(drop)
}

async fn prepare(app: &App, state: Arc<ClusterState>, attempt: u64) -> Result<Prepared, String> {
    match state.cluster().distribution() {
        Distribution::Kubernetes => kubernetes::prepare(app, &state).await.map_err(|error| format!("{error:#}")),
        Distribution::OpenShift => crate::openshift::prepare(app, state, attempt).await,
    }
}
