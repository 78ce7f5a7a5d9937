//! The routes of join tokens, and of the machines that come with one.

use axum::{
    Json,
    body::Bytes,
    extract::{FromRequest, Path, Request, State},
    http::StatusCode,
    response::Response,
};
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use formwork_api::{
    InfraEnvId,
    agent::Registration,
    formation::{Approval, Invitation, Join, JoinState, JoinToken, JoinTokenRequest},
    installer::infra_env::InfraEnvCreate,
};
use formwork_core::{
    Problems, Refusal,
    access::Action,
    install::Arrival,
    json_text,
    kubernetes::APPROVAL_REFUSED,
    model::{ClusterState, HostKey, InfraEnvState, Membership},
    spec::Origin,
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{Id, after_trial, path};
use crate::{
    App,
    auth::{self, Access, Caller, Principal},
    engine::Creation,
    error::{Error, Result},
    http::{Body, ChosenCluster, Draft, HostPath, MIB, Route, json_list},
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::post(
            path("join-tokens"),
            "createJoinToken",
            "Make a token with which machines ask to join",
            create_token,
        )
        .action(Action::CreateJoinToken)
        .body::<JoinTokenRequest>()
        .reply::<JoinToken>(201),
        Route::get(path("join-tokens"), "listJoinTokens", "The join tokens that have not expired", tokens)
            .action(Action::DescribeMembers)
            .reply::<Vec<JoinToken>>(200),
        Route::delete(path("join-tokens/{id}"), "revokeJoinToken", "Revoke a join token", revoke_token)
            .action(Action::CreateJoinToken)
            .empty(204),
        Route::get(path("joins"), "listNodeJoins", "The machines that have asked to join", list)
            .action(Action::DescribeMembers)
            .reply::<Vec<Join>>(200),
        Route::get(path("joins/{id}"), "getNodeJoin", "One machine that has asked to join", get)
            .action(Action::DescribeMembers)
            .reply::<Join>(200),
        Route::post(path("joins/{id}/approve"), "approveNodeJoin", "Prove a machine's links, and let it join", approve)
            .action(Action::ApproveJoin)
            .body::<Approval>()
            .reply::<Join>(200),
        Route::post(path("joins/{id}/reject"), "rejectNodeJoin", "Turn a machine away", reject)
            .action(Action::ApproveJoin)
            .reply::<Join>(200),
        Route::post(
            "/v1/nodes/{infra_env_id}/{host_id}/join",
            "requestNodeJoin",
            "Ask to join, with a join token",
            request,
        )
        .access(Access::Joiner)
        .body::<Registration>()
        .limit(MIB / 16)
        .empty(204),
    ]
}

/// A [`Draft`] that may be left out altogether.
struct Optional<T>(T, Problems);

impl<T: JsonSchema + DeserializeOwned + Default + 'static> FromRequest<App> for Optional<T> {
    type Rejection = Error;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        let bytes = Bytes::from_request(request, app).await.map_err(|it| Error::Http(it.status(), it.body_text()))?;
        if bytes.trim_ascii().is_empty() {
            return Ok(Self(T::default(), Problems::default()));
        }
        Draft::from_request(Request::new(bytes.into()), app).await.map(|Draft(value, problems)| Self(value, problems))
    }
}

/// The infra-env that joiners register with: the cluster's first, which is made if its hosts all came from pools.
async fn infra_env_for(app: &App, caller: &Caller, state: &ClusterState) -> Result<InfraEnvId> {
    let cluster = state.cluster();
    let id = InfraEnvId(uuid::Uuid::new_v4());
    let signing_key = auth::random_secret()?;
    let origin = Origin { id, owner: &caller.actor.name, signing_key, cluster: Some(cluster) };
    let name = cluster.name.clone();
    let cpu_architecture = Some(cluster.architecture);
    let request = InfraEnvCreate { name, cluster_id: Some(cluster.id), cpu_architecture, settings: Default::default() };
    let made = app.engine.create_unless(
        &caller.actor,
        |engine| engine.first_infra_env(cluster.id),
        |context| InfraEnvState::create(origin, request, |_, _| {}, Problems::default(), context),
    );
    let (Creation::Created(infra_env) | Creation::Exists(infra_env)) = made.await?;
    Ok(infra_env.id())
}

async fn create_token(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Optional(request, problems): Optional<JoinTokenRequest>,
) -> Result<(StatusCode, Json<JoinToken>)> {
    problems.into_result()?;
    let secret = auth::random_secret()?;
    let made = app
        .engine
        .change_cluster(&caller.actor, state.id(), |state, context| state.create_join_token(request, &secret, context));
    let (state, made) = made.await?;
    let invitation = Invitation {
        url: app.base_url.clone(),
        ca_pin: app.own_ca.as_deref().and_then(formwork_client::pin_of),
        cluster: state.id(),
        infra_env: infra_env_for(&app, &caller, &state).await?,
        secret: secret.expose().into(),
    };
    let token = format!("{}{}", Invitation::PREFIX, URL_SAFE_NO_PAD.encode(json_text(&invitation)));
    Ok((StatusCode::CREATED, Json(JoinToken { token: Some(token), ..made })))
}

async fn tokens(ChosenCluster(state): ChosenCluster) -> Json<Vec<JoinToken>> {
    Json(state.join_tokens(Timestamp::now()).map(|token| token.view()).collect())
}

async fn revoke_token(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Path(Id { id }): Path<Id>,
) -> Result<StatusCode> {
    app.engine
        .change_cluster(&caller.actor, state.id(), |state, context| state.revoke_join_token(&id, context))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn request(
    State(app): State<App>,
    caller: Caller,
    HostPath(key): HostPath,
    Body(request): Body<Registration>,
) -> Result<StatusCode> {
    let (Principal::Joiner(token), Some(_), true) = (&caller.principal, caller.agent_key, request.host_id == key.id)
    else {
        return Err(Error::Unauthenticated("a request to join must be signed by the machine's agent, and name its id"));
    };
    let agent_version = request.discovery_agent_version.unwrap_or_default();
    let arrival = Arrival { key, agent_version, agent_key: caller.agent_key };
    let filed = app
        .engine
        .change_host(&caller.actor, key, |scope, context| scope.cluster(key)?.request_join(&arrival, token, context));
    filed.await?.map(|_| StatusCode::NO_CONTENT)
}

fn view(state: &ClusterState, key: HostKey) -> Result<Json<Join>> {
    let host = &state.hosts.get(key)?.host;
    state.join_view(host).map(Json).ok_or_else(|| Error::not_found(format!("{} has not asked to join", host.name())))
}

async fn list(ChosenCluster(state): ChosenCluster) -> Response {
    json_list(state.open_joins().into_iter().filter_map(move |host| state.join_view(&host)))
}

async fn get(ChosenCluster(state): ChosenCluster, Path(Id { id }): Path<Id>) -> Result<Json<Join>> {
    view(&state, state.host_named(&id)?.key)
}

async fn approve(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Path(Id { id }): Path<Id>,
    Optional(request, problems): Optional<Approval>,
) -> Result<Json<Join>> {
    let key = state.host_named(&id)?.key;
    app.engine
        .change_cluster(&caller.actor, state.id(), |state, context| {
            state.approve_join(key, &request, problems, context)
        })
        .await?;
    let is_proving =
        |state: &ClusterState| state.hosts.get(key).is_ok_and(|it| it.host.join_state() == Some(JoinState::Proving));
    let state = after_trial(&app, state.id(), |state| !is_proving(state)).await?;
    match &state.hosts.get(key)?.host.membership {
        Membership::Asking(request) if !request.refusal.is_empty() => {
            Err(Refusal::Declined(APPROVAL_REFUSED, request.refusal.clone()).into())
        }
        _ => view(&state, key),
    }
}

async fn reject(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Path(Id { id }): Path<Id>,
) -> Result<Json<Join>> {
    let key = state.host_named(&id)?.key;
    let (state, ()) =
        app.engine.change_cluster(&caller.actor, state.id(), |state, context| state.reject_join(key, context)).await?;
    view(&state, key)
}
