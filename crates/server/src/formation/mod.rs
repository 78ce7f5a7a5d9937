//! The formation API; `formwork_api::formation` lists its routes, and `formwork_core::formation` decides.
//!
//! A request that begins a trial is answered when the trial ends. The trial is the cluster's own state, so it goes on
//! if the caller hangs up or the server restarts.

mod joins;
mod members;
mod operations;

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use formwork_api::{
    ClusterId,
    formation::{Finding, Formation, MtuRequest, Purpose, ResetRequest},
    operation::OperationState,
};
use formwork_core::{
    Refusal,
    access::Action,
    formation,
    kubernetes::{FORMATION_REFUSED, MTU_REFUSED},
    model::ClusterState,
};
use jiff::Timestamp;
pub use operations::accepted;
use serde::Deserialize;

use crate::{
    App,
    auth::Caller,
    error::{Error, Result},
    http::{Body, ChosenCluster, Draft, Route},
};

pub fn path(rest: &str) -> String {
    format!("/clusters/{{cluster}}/v1/admin/cluster/{rest}")
}

/// The `{id}` of a route's path.
#[derive(Deserialize)]
pub struct Id {
    pub id: String,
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
    own.into_iter().chain(members::routes()).chain(joins::routes()).chain(operations::routes()).collect()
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
        let is_new = state.record_formation(&request, problems, context)?;
        Ok::<_, Refusal>(state.link_change().map(|(trial, _)| trial.id).take_if(|_| is_new))
    });
    let (state, trial) = begun.await?;
    formation_after(&app, state, trial, FORMATION_REFUSED).await
}

/// The formation once the operation `trial`, if there is one, has kept its change; else why it has not, under `code`.
async fn formation_after(
    app: &App,
    state: Arc<ClusterState>,
    trial: Option<u32>,
    code: &'static str,
) -> Result<Json<Formation>> {
    let Some(id) = trial else { return Ok(Json(state.formation_view())) };
    let state = after_trial(app, state.id(), |state| state.planned().running().all(|running| running.id != id)).await?;
    let operation = state.planned().operation(id).ok_or(Error::conflict("the cluster was reset meanwhile"))?;
    match operation.state {
        OperationState::Done => Ok(Json(state.formation_view())),
        OperationState::Failed => Err(Refusal::Declined(code, operation.problems.clone()).into()),
        OperationState::Running | OperationState::Cancelled => {
            Err(Refusal::declined(code, "the trial was cancelled, and nothing changed").into())
        }
    }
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
    let begun =
        app.engine.change_cluster(&caller.actor, state.id(), |state, context| state.set_mtu(purpose, mtu, context));
    let (state, trial) = begun.await?;
    formation_after(&app, state, trial, MTU_REFUSED).await
}
