//! The routes of a cluster's members.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use formwork_api::{
    ClusterId,
    formation::{Member, Placement},
    node::spec::Drain,
};
use formwork_core::{
    Context, Refusal,
    access::Action,
    model::{ClusterState, HostKey},
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Id, path};
use crate::{
    App,
    auth::Caller,
    error::Result,
    http::{ChosenCluster, Draft, Query, Route},
};

/// Begins what the nodes then carry out. The member list shows how far they are.
async fn begin(
    app: &App,
    caller: &Caller,
    cluster: ClusterId,
    member: &str,
    change: impl FnOnce(&mut ClusterState, HostKey, &mut Context<'_>) -> Result<(), Refusal>,
) -> Result<(StatusCode, Json<Member>)> {
    let begun = app.engine.change_cluster(&caller.actor, cluster, |state, context| {
        let key = state.host_named(member)?.key;
        change(state, key, context)?;
        Ok::<_, Refusal>(state.member_view(&state.hosts.get(key)?.host, context.now))
    });
    begun.await.map(|(_, member)| (StatusCode::ACCEPTED, Json(member)))
}

pub fn routes() -> Vec<Route> {
    vec![
        Route::get(path("members"), "listClusterMembers", "The members, with their addresses and health", list)
            .action(Action::DescribeMembers)
            .reply::<Vec<Member>>(200),
        Route::put(
            path("members/{id}/links"),
            "setMemberLinks",
            "Say how a host meets the networks, before the install",
            place,
        )
        .action(Action::RecordFormation)
        .body::<Placement>()
        .reply::<Placement>(200),
        Route::delete(path("members/{id}"), "removeClusterMember", "Drain and remove a member", remove)
            .action(Action::RemoveMember)
            .query::<RemovalOptions>()
            .reply::<Member>(202),
        Route::post(
            path("members/{id}/cancel-removal"),
            "cancelMemberRemoval",
            "Keep a member that is being drained",
            cancel_removal,
        )
        .action(Action::RemoveMember)
        .reply::<Member>(202),
        Route::post(
            path("members/{id}/recover"),
            "recoverQuorum",
            "Go on with this member as the whole control plane",
            recover,
        )
        .action(Action::RemoveMember)
        .reply::<Member>(202),
    ]
}

async fn list(ChosenCluster(state): ChosenCluster) -> Json<Vec<Member>> {
    Json(state.member_views(Timestamp::now()))
}

#[derive(Deserialize, JsonSchema)]
struct RemovalOptions {
    /// Do not drain: delete its pods whatever their disruption budgets say, and leave its local volumes behind.
    #[serde(default)]
    force: bool,
}

async fn remove(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Path(Id { id }): Path<Id>,
    Query(options): Query<RemovalOptions>,
) -> Result<(StatusCode, Json<Member>)> {
    let drain = if options.force { Drain::Forced } else { Drain::Patient };
    begin(&app, &caller, state.id(), &id, |state, key, context| state.remove_member(key, drain, context)).await
}

async fn cancel_removal(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Path(Id { id }): Path<Id>,
) -> Result<(StatusCode, Json<Member>)> {
    begin(&app, &caller, state.id(), &id, ClusterState::cancel_removal).await
}

async fn recover(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Path(Id { id }): Path<Id>,
) -> Result<(StatusCode, Json<Member>)> {
    begin(&app, &caller, state.id(), &id, ClusterState::recover).await
}

async fn place(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Path(Id { id }): Path<Id>,
    Draft(request, problems): Draft<Placement>,
) -> Result<Json<Placement>> {
    let placed = app.engine.change_cluster(&caller.actor, state.id(), |state, context| {
        state.place_host(state.host_named(&id)?.key, &request, problems, context)
    });
    placed.await?;
    Ok(Json(request))
}
