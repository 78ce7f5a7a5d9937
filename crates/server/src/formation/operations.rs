//! The routes of operations, and of a member's maintenance; `formwork_api::operation` lists them.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use formwork_api::{
    formation::Member,
    node::spec::Drain,
    operation::{ManifestsStatus, Operation, OperationKind, UpgradeBegun, UpgradeRequest},
};
use formwork_core::{Refusal, access::Action, model::ClusterState, value::quoted};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Id, path};
use crate::{
    App,
    auth::Caller,
    error::{Error, Result},
    http::{Body, ChosenCluster, Query, Route},
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::get(path("operations"), "listClusterOperations", "The running and the latest operations", list)
            .action(Action::DescribeMembers)
            .reply::<Vec<Operation>>(200),
        Route::post(path("operations/{id}/cancel"), "cancelClusterOperation", "Undo a running operation", cancel)
            .action(Action::MaintainCluster)
            .reply::<Operation>(202),
        Route::post(
            path("operations/resume"),
            "resumeClusterChanges",
            "Go on with what has stopped, or was taken back",
            retry,
        )
        .action(Action::MaintainCluster)
        .reply::<Vec<Operation>>(202),
        Route::post(path("upgrade"), "upgradeCluster", "Upgrade Kubernetes, or find out what would stop that", upgrade)
            .action(Action::UpdateCluster)
            .body::<UpgradeRequest>()
            .reply::<UpgradeBegun>(202),
        Route::get(path("manifests-status"), "getManifestsStatus", "Whether the manifests are applied", manifests)
            .action(Action::DescribeMembers)
            .reply::<ManifestsStatus>(200),
        Route::post(path("members/{id}/drain"), "drainClusterMember", "Move VIPs and pods off a member", drain)
            .action(Action::MaintainCluster)
            .reply::<Operation>(202),
        Route::post(path("members/{id}/resume"), "resumeClusterMember", "Let a member take pods again", resume)
            .action(Action::MaintainCluster)
            .reply::<Member>(202),
        Route::post(path("members/{id}/reboot"), "rebootClusterMember", "Drain, reboot and resume a member", reboot)
            .action(Action::MaintainCluster)
            .query::<RebootOptions>()
            .reply::<Operation>(202),
    ]
}

fn views(state: &ClusterState) -> Json<Vec<Operation>> {
    Json(state.planned().operations.iter().map(|operation| operation.view()).collect())
}

pub fn accepted(state: &ClusterState, id: u32) -> Result<(StatusCode, Json<Operation>)> {
    Ok((StatusCode::ACCEPTED, Json(state.operation(id)?.view())))
}

async fn list(ChosenCluster(state): ChosenCluster) -> Json<Vec<Operation>> {
    views(&state)
}

async fn manifests(ChosenCluster(state): ChosenCluster) -> Json<ManifestsStatus> {
    Json(state.manifests_status(Timestamp::now()))
}

async fn cancel(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Path(Id { id }): Path<Id>,
) -> Result<(StatusCode, Json<Operation>)> {
    let id: u32 = id.parse().map_err(|_| Error::not_found(format!("there is no operation {}", quoted(&id))))?;
    let cancelled =
        app.engine.change_cluster(&caller.actor, state.id(), |state, context| state.cancel_operation(id, context));
    accepted(&cancelled.await?.0, id)
}

async fn retry(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
) -> Result<(StatusCode, Json<Vec<Operation>>)> {
    let (state, ()) = app.engine.change_cluster(&caller.actor, state.id(), ClusterState::resume_changes).await?;
    Ok((StatusCode::ACCEPTED, views(&state)))
}

async fn upgrade(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Body(request): Body<UpgradeRequest>,
) -> Result<(StatusCode, Json<UpgradeBegun>)> {
    let begun =
        app.engine.change_cluster(&caller.actor, state.id(), |state, context| state.request_upgrade(&request, context));
    let (state, path) = begun.await?;
    let kind = if request.dry_run { OperationKind::Rehearsal } else { OperationKind::Upgrade };
    let operation = views(&state).0.into_iter().rfind(|operation| operation.kind == kind && !path.is_empty());
    Ok((StatusCode::ACCEPTED, Json(UpgradeBegun { path, operation })))
}

async fn drain(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Path(Id { id }): Path<Id>,
) -> Result<(StatusCode, Json<Operation>)> {
    let begun = app.engine.change_cluster(&caller.actor, state.id(), |state, context| {
        state.drain_member(state.host_named(&id)?.key, context)
    });
    let (state, operation) = begun.await?;
    accepted(&state, operation)
}

async fn resume(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Path(Id { id }): Path<Id>,
) -> Result<(StatusCode, Json<Member>)> {
    let resumed = app.engine.change_cluster(&caller.actor, state.id(), |state, context| {
        let key = state.host_named(&id)?.key;
        state.resume_member(key, context)?;
        Ok::<_, Refusal>(key)
    });
    let (state, key) = resumed.await?;
    Ok((StatusCode::ACCEPTED, Json(state.member_view(&state.hosts.get(key)?.host, Timestamp::now()))))
}

#[derive(Deserialize, JsonSchema)]
struct RebootOptions {
    /// Do not drain: its pods stop with it, whatever their disruption budgets say.
    #[serde(default)]
    force: bool,
}

async fn reboot(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Path(Id { id }): Path<Id>,
    Query(options): Query<RebootOptions>,
) -> Result<(StatusCode, Json<Operation>)> {
    let drain = if options.force { Drain::Forced } else { Drain::Patient };
    let begun = app.engine.change_cluster(&caller.actor, state.id(), |state, context| {
        state.reboot_member(state.host_named(&id)?.key, drain, context)
    });
    let (state, operation) = begun.await?;
    accepted(&state, operation)
}
