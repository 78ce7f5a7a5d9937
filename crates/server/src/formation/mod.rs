//! The formation API; `formwork_api::formation` lists its routes, and `formwork_core::formation` decides.
//!
//! A request that begins a trial is answered when the trial ends. The trial is the cluster's own state, so it goes on
//! if the caller hangs up or the server restarts.

mod joins;
mod members;

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use formwork_api::{
    ClusterId,
    formation::{Finding, Formation, MtuRequest, Purpose, ResetRequest},
};
use formwork_core::{
    Refusal,
    access::Action,
    cluster::ClusterState,
    formation::{self, FORMATION_REFUSED, MTU_REFUSED},
};
use jiff::Timestamp;
use serde::Deserialize;

use crate::{
    App,
    auth::Caller,
    error::{Error, Result},
    http::{Body, ChosenCluster, Draft, Route},
    kubernetes,
};

fn path(rest: &str) -> String {
    format!("/clusters/{{cluster}}/v1/admin/cluster/{rest}")
}

/// The `{id}` of a route's path.
#[derive(Deserialize)]
struct Id {
    id: String,
}

pub fn routes() -> Vec<Route> {
    let own = [
        Route::get(path("networks"), "getClusterNetworks", "The cluster's formation and networks", networks)
            .action(Action::DescribeMembers)
            .reply::<Formation>(200),
        Route::put(path("networks"), "recordClusterFormation", "Record the formation, once", record)
            .action(Action::RecordFormation)
            .body::<Formation>()
            .reply::<Formation>(200),
        Route::put(path("networks/{purpose}/mtu"), "setClusterNetworkMtu", "Prove and change a network's MTU", set_mtu)
            .action(Action::SetNetworkMtu)
            .body::<MtuRequest>()
            .reply::<Formation>(200),
        Route::get(path("findings"), "listFormationFindings", "What is amiss with the formation", findings)
            .action(Action::DescribeMembers)
            .reply::<Vec<Finding>>(200),
        Route::post(path("reset"), "resetCluster", "Erase the cluster from its nodes, installed or not", reset)
            .action(Action::ResetCluster)
            .body::<ResetRequest>()
            .empty(202),
    ];
    own.into_iter().chain(members::routes()).chain(joins::routes()).collect()
}

/// The cluster, once a trial has ended. The cluster's own deadline sees to it that one does.
async fn after_trial(app: &App, id: ClusterId, ended: impl Fn(&ClusterState) -> bool) -> Result<Arc<ClusterState>> {
    let mut feed = app.engine.watch_cluster(id)?;
    let end = async {
        Some(
            feed.wait_for(|now| now.state.cluster().deleted_at.is_some() || ended(&now.state))
                .await
                .ok()?
                .state
                .clone(),
        )
    };
    let state = app.stopping.run_until_cancelled(end).await.flatten();
    state.ok_or_else(|| Error::Unavailable("the server is stopping; the trial goes on when it is back".into()))
}

async fn networks(cluster: Option<ChosenCluster>) -> Json<Formation> {
    Json(cluster.map_or_else(formation::unrecorded, |ChosenCluster(state)| state.formation_view()))
}

async fn findings(State(app): State<App>, ChosenCluster(state): ChosenCluster) -> Json<Vec<Finding>> {
    Json(app.releases.findings(&state, Timestamp::now()))
}

async fn reset(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Body(ResetRequest { name }): Body<ResetRequest>,
) -> Result<StatusCode> {
    app.engine.change_cluster(&caller.actor, state.id(), |state, context| state.reset_by_name(&name, context)).await?;
    Ok(StatusCode::ACCEPTED)
}

async fn record(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Draft(request, problems): Draft<Formation>,
) -> Result<Json<Formation>> {
    let begun = app.engine.change_cluster(&caller.actor, state.id(), |state, context| {
        state.record_formation(&request, problems, context).map(|_| state.formation_on_trial().is_some())
    });
    let (state, on_trial) = begun.await?;
    if !on_trial {
        return Ok(Json(state.formation_view()));
    }
    // A task of its own, since the trial goes on if the caller hangs up.
    tokio::spawn(follow_late_formation(app, caller, state.id())).await.map_err(anyhow::Error::from)?
}

async fn follow_late_formation(app: App, caller: Caller, id: ClusterId) -> Result<Json<Formation>> {
    let state = after_trial(&app, id, |state| state.formation_on_trial().is_none()).await?;
    if state.formation().is_none() {
        let late =
            state.cluster().install.growth.late.as_ref().ok_or(Error::conflict("the cluster was reset meanwhile"))?;
        return Err(Refusal::Declined(FORMATION_REFUSED, late.refusal.clone()).into());
    }
    // The node may have an API VIP now. The earlier kubeconfig stays good for as long as the node is a member.
    let kubeconfig = kubernetes::plan(&app, &state).await?.kubeconfig(Timestamp::now()).map_err(anyhow::Error::from)?;
    let stored = app.engine.change_cluster(&caller.actor, state.id(), |now, context| {
        if now.cluster().install.attempt == state.cluster().install.attempt && now.cluster().has_files() {
            now.store_kubeconfig(kubeconfig.into(), context);
        }
        Ok::<_, Refusal>(())
    });
    Ok(Json(stored.await?.0.formation_view()))
}

#[derive(Deserialize)]
struct OfPurpose {
    purpose: String,
}

async fn set_mtu(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Path(OfPurpose { purpose }): Path<OfPurpose>,
    Body(MtuRequest { mtu }): Body<MtuRequest>,
) -> Result<Json<Formation>> {
    let purpose: Purpose = purpose.parse().map_err(|_| Error::invalid("purpose", "must be storage or overlay"))?;
    let begun = app.engine.change_cluster(&caller.actor, state.id(), |state, context| {
        state.set_mtu(purpose, mtu, context).map(|()| state.mtu_on_trial().cloned())
    });
    let (state, Some(trial)) = begun.await? else { return Ok(Json(app.engine.cluster(state.id())?.formation_view())) };
    let state = after_trial(&app, state.id(), |state| state.mtu_on_trial() != Some(&trial)).await?;
    let kept = state.formation().and_then(|it| it.network(purpose)).is_some_and(|it| it.mtu == Some(trial.mtu));
    match state.cluster().install.growth.mtu_change.as_ref().filter(|change| change.since == trial.since) {
        Some(refused) => Err(Refusal::Declined(MTU_REFUSED, refused.refusal.clone()).into()),
        None if kept => Ok(Json(state.formation_view())),
        None => Err(Refusal::declined(MTU_REFUSED, "the trial was overtaken by another change: see the events").into()),
    }
}
