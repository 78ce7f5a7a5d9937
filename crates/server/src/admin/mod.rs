//! Formwork's own administration routes; `formwork_api::admin` lists them.

pub mod definitions;
pub mod export;
mod policies;
pub mod releases;
mod tokens;

use std::time::Duration;

use axum::{Json, extract::State, http::StatusCode};
use formwork_api::admin::{Enrolment, KeyApproval, Revision};
use formwork_core::access::{Action, Resource};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    App,
    auth::{Caller, token},
    error::Result,
    http::{Body, ChosenCluster, HostPath, InfraEnvPath, Query, Route},
};

pub fn routes(all_routes: fn() -> Vec<Route>) -> Vec<Route> {
    let own = [
        Route::get(
            "/v1/admin/infra-envs/{infra_env_id}/enrolment",
            "getEnrolment",
            "What an agent needs to register",
            enrolment,
        )
        .action(Action::GetCredentials)
        .reply::<Enrolment>(200),
        Route::post(
            "/v1/admin/infra-envs/{infra_env_id}/hosts/{host_id}/approve-key",
            "approveHostKey",
            "Accept a host's new key",
            approve_key,
        )
        .action(Action::ApproveJoin)
        .body::<KeyApproval>()
        .empty(204),
        Route::get(
            "/clusters/{cluster}/v1/admin/cluster/revision",
            "getRevision",
            "Wait for a cluster to change",
            revision,
        )
        .action(Action::DescribeCluster)
        .query::<After>()
        .reply::<Revision>(200),
    ];
    let modules = [definitions::routes(), releases::routes(), tokens::routes(), policies::routes(all_routes)];
    own.into_iter().chain(modules.into_iter().flatten()).collect()
}

/// For a running cluster, asking for this approves the joins of the hosts that use it, if the caller may approve joins.
async fn enrolment(State(app): State<App>, caller: Caller, InfraEnvPath(id): InfraEnvPath) -> Result<Json<Enrolment>> {
    let infra_env = app.engine.infra_env(id)?;
    let state = infra_env.infra_env().cluster.and_then(|cluster| app.engine.cluster(cluster).ok());
    let approves = state.is_some_and(|state| {
        state.cluster().is_managed() && caller.may(Action::ApproveJoin, Resource::Cluster(state.cluster()))
    });
    let token = if approves { token::for_joiners } else { token::for_hosts }(&app, infra_env.infra_env());
    let ca_pin = app.own_ca.as_deref().and_then(formwork_client::pin_of);
    Ok(Json(Enrolment { url: app.base_url.clone(), infra_env_id: id, token, ca_pin }))
}

async fn approve_key(
    State(app): State<App>,
    caller: Caller,
    HostPath(key): HostPath,
    Body(approval): Body<KeyApproval>,
) -> Result<StatusCode> {
    app.engine
        .change_host(&caller.actor, key, |mut scope, context| {
            scope.member(key)?.approve_key(&approval.fingerprint, context)
        })
        .await??;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, JsonSchema)]
struct After {
    /// The reply is held while the revision is still this one, for 30 seconds at most.
    after: Option<u64>,
}

async fn revision(
    State(app): State<App>,
    ChosenCluster(state): ChosenCluster,
    Query(After { after }): Query<After>,
) -> Result<Json<Revision>> {
    let mut feed = app.engine.watch_cluster(state.id())?;
    let changed = async { drop(feed.wait_for(|now| Some(now.serial) != after).await) };
    let _ = tokio::time::timeout(Duration::from_secs(30), app.stopping.run_until_cancelled(changed)).await;
    Ok(Json(Revision { revision: feed.borrow().serial }))
}
