//! The routes of kubeconfigs and of rotation; `formwork_api::credentials` lists them.

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use formwork_api::{
    credentials::{Kubeconfig, KubeconfigRequest, RotationRequest},
    operation::Operation,
};
use formwork_core::{Refusal, access::Action, model::ClusterState, value::pasted};
use jiff::Timestamp;

use super::keys::keyring;
use crate::{
    App,
    auth::Caller,
    engine::Actor,
    error::{Error, Result},
    formation::{Id, accepted, path},
    http::{Body, ChosenCluster, Route},
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::get(path("kubeconfigs"), "listKubeconfigs", "The kubeconfigs that have not expired", list)
            .action(Action::DescribeMembers)
            .reply::<Vec<Kubeconfig>>(200),
        Route::post(path("kubeconfigs"), "issueKubeconfig", "Make a kubeconfig; its file is shown this once", create)
            .action(Action::GetCredentials)
            .body::<KubeconfigRequest>()
            .reply::<Kubeconfig>(201),
        Route::delete(path("kubeconfigs/{id}"), "revokeKubeconfig", "Have the cluster refuse a kubeconfig", revoke)
            .action(Action::GetCredentials)
            .reply::<Kubeconfig>(202),
        Route::post(path("rotation"), "rotateClusterKeys", "Renew the cluster's keys", rotate)
            .action(Action::UpdateCluster)
            .body::<RotationRequest>()
            .reply::<Operation>(202),
    ]
}

pub fn require_keys(state: &ClusterState) -> Result<()> {
    let cluster = state.cluster();
    let name = &cluster.name;
    if !cluster.is_kubernetes() {
        return Err(Error::conflict(format!("cluster {name} is OpenShift, which keeps its own keys and users")));
    }
    if !cluster.has_files() {
        let status = cluster.status;
        return Err(Error::conflict(format!("cluster {name} is {status}: its keys are made when the install starts")));
    }
    Ok(())
}

/// The kubeconfig is put down to the token that `actor` names.
pub async fn issue(app: &App, actor: &Actor, state: &ClusterState, request: &KubeconfigRequest) -> Result<Kubeconfig> {
    let id = hex::encode(&uuid::Uuid::new_v4().as_bytes()[..6]);
    let issued = app.engine.change_cluster(actor, state.id(), |state, context| {
        require_keys(state)?;
        Ok::<_, Error>(state.issue_kubeconfig(id, request, &actor.name, context)?)
    });
    let (state, issued) = issued.await?;
    let keyring = keyring(app, &state).await?;
    let file = keyring.kubeconfig(state.planned().keys, &issued, &state.cluster().name, &state.api_url())?;
    Ok(Kubeconfig { file: Some(file), ..state.kubeconfig_view(issued) })
}

/// Revokes all that were issued to a token, in every cluster.
pub async fn revoke_all_of(app: &App, actor: &Actor, token: &str) -> Result<()> {
    for state in app.engine.clusters(true) {
        if state.kubeconfigs().any(|issued| issued.issued_to == token && !issued.is_revoked()) {
            let revoked = app.engine.change_cluster_even_if_deleted(actor, state.id(), |state, context| {
                state.revoke_kubeconfigs_where(|issued| issued.issued_to == token, context);
                Ok::<_, Refusal>(())
            });
            revoked.await?;
        }
    }
    Ok(())
}

async fn list(ChosenCluster(state): ChosenCluster) -> Json<Vec<Kubeconfig>> {
    let now = Timestamp::now();
    Json(state.kubeconfigs().filter(|issued| issued.expires_at > now).map(|it| state.kubeconfig_view(it)).collect())
}

async fn create(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Body(request): Body<KubeconfigRequest>,
) -> Result<(StatusCode, Json<Kubeconfig>)> {
    Ok((StatusCode::CREATED, Json(issue(&app, &caller.actor, &state, &request).await?)))
}

async fn revoke(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Path(Id { id }): Path<Id>,
) -> Result<(StatusCode, Json<Kubeconfig>)> {
    let revoked =
        app.engine.change_cluster(&caller.actor, state.id(), |state, context| state.revoke_kubeconfig(&id, context));
    let (state, ()) = revoked.await?;
    let issued = state.kubeconfigs().find(|issued| issued.id == pasted(&id));
    let issued = issued.ok_or_else(|| Error::not_found("the kubeconfig has just expired"))?;
    Ok((StatusCode::ACCEPTED, Json(state.kubeconfig_view(issued))))
}

async fn rotate(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Body(request): Body<RotationRequest>,
) -> Result<(StatusCode, Json<Operation>)> {
    require_keys(&state)?;
    let keyring = keyring(&app, &state).await?;
    let keys = keyring.successors(state.planned().keys, &state.cluster().name, state.next_keys(), Timestamp::now())?;
    let begun =
        app.engine.change_cluster(&caller.actor, state.id(), |state, context| state.rotate(&request, keys, context));
    let (state, operation) = begun.await?;
    accepted(&state, operation)
}
