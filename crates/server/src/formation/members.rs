//! The routes of a cluster's members.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use formwork_api::formation::{Member, Placement};
use formwork_core::{Context, Refusal, access::Action, cluster::ClusterState, host::HostKey};
use jiff::Timestamp;

use super::{Id, path};
use crate::{
    App,
    auth::Caller,
    error::Result,
    http::{ChosenCluster, Draft, Route},
};

type Change = fn(&mut ClusterState, HostKey, &mut Context<'_>) -> Result<(), Refusal>;

pub fn routes() -> Vec<Route> {
    // The nodes carry these out; the member list shows how far they are.
    let begin = |change: Change| {
        async move |State(app): State<App>,
                    caller: Caller,
                    ChosenCluster(state): ChosenCluster,
                    Path(Id { id }): Path<Id>| {
            let begun = app.engine.change_cluster(&caller.actor, state.id(), |state, context| {
                let key = state.host_named(&id)?.key;
                change(state, key, context)?;
                Ok::<_, Refusal>(state.member_view(&state.hosts.get(key)?.host, context.now))
            });
            begun.await.map(|(_, member)| (StatusCode::ACCEPTED, Json(member)))
        }
    };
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
        Route::delete(
            path("members/{id}"),
            "removeClusterMember",
            "Drain and remove a member",
            begin(ClusterState::remove_member),
        )
        .action(Action::RemoveMember)
        .reply::<Member>(202),
        Route::post(
            path("members/{id}/recover"),
            "recoverQuorum",
            "Go on with this member as the whole control plane",
            begin(ClusterState::recover),
        )
        .action(Action::RemoveMember)
        .reply::<Member>(202),
    ]
}

async fn list(ChosenCluster(state): ChosenCluster) -> Json<Vec<Member>> {
    Json(state.member_views(Timestamp::now()))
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
