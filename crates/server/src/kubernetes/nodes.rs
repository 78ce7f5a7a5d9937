//! The routes of `/v1/nodes`. Each takes only a request signed with the key of the host that its path names.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use formwork_api::{
    formation::JoinState,
    node::{NodeReport, spec::host_user},
    vocabulary::HostStatus,
};
use formwork_core::model::{AgentKey, ClusterState, HostKey};
use jiff::Timestamp;
use serde::Deserialize;

use crate::{
    App,
    auth::{Access, Caller},
    error::{Error, Result},
    http::{Body, HostPath, MIB, Route, attachment},
};

pub fn routes() -> Vec<Route> {
    let path = |rest: &str| format!("/v1/nodes/{{infra_env_id}}/{{host_id}}/{rest}");
    let routes = [
        Route::get(path("spec"), "getNodeSpec", "A node's own spec", spec).reply::<serde_json::Value>(200),
        Route::get(path("release/{folder}/{name}"), "getNodeReleaseFile", "One file of a node's release", release_file)
            .file(),
        Route::put(path("report"), "putNodeReport", "Report a node's stage, and the cluster's operators", report)
            .body::<NodeReport>()
            .limit(MIB / 4)
            .empty(204),
    ];
    routes.map(|route| route.access(Access::Node)).into()
}

/// The cluster that a host is a node of, or is becoming one of, and the host's key.
fn membership(app: &App, key: HostKey) -> Result<(Arc<ClusterState>, AgentKey)> {
    let view = app.engine.host(key)?;
    let host = &view.member.host;
    let is_node =
        host.is_installing() || host.status == HostStatus::Installed || host.join_state() == Some(JoinState::Failed);
    let cluster = view.cluster.clone().filter(|state| is_node && state.cluster().is_kubernetes());
    let not_one = || Error::conflict(format!("host {} is {}, and no Kubernetes node", host.name(), host.status));
    cluster.zip(host.agent_key).ok_or_else(not_one)
}

async fn spec(State(app): State<App>, HostPath(key): HostPath) -> Result<Response> {
    let (state, agent_key) = membership(&app, key)?;
    state.require_up_to_date(Timestamp::now())?;
    let host = &state.hosts.get(key)?.host;
    let keys = super::keys(&app, &state).await?;
    let manifests = match host.seat() {
        Some(seat) if seat.control_plane => super::manifest_objects(&app, &state).await?,
        _ => Vec::new(),
    };
    // A reset and a new install may have come between reading the record and reading the files.
    if membership(&app, key)?.0.cluster().install.attempt != state.cluster().install.attempt {
        return Err(Error::conflict("the install was started again: ask for steps"));
    }
    let supplies = keys.supplies(host_user(&host.name(), key.id), &agent_key.0, manifests, Timestamp::now());
    let spec = state.node_spec(key, supplies.map_err(anyhow::Error::from)?)?;
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(spec)).into_response())
}

#[derive(Deserialize)]
struct ReleaseFile {
    folder: String,
    name: String,
}

async fn release_file(
    State(app): State<App>,
    HostPath(key): HostPath,
    Path(wanted): Path<ReleaseFile>,
) -> Result<Response> {
    let release = app.releases.of(membership(&app, key)?.0.cluster())?;
    let (size, content) = app.releases.read(&release, &format!("{}/{}", wanted.folder, wanted.name)).await?;
    Ok(([(header::CONTENT_LENGTH, size)], attachment(&wanted.name, content)).into_response())
}

async fn report(
    State(app): State<App>,
    caller: Caller,
    HostPath(key): HostPath,
    Body(report): Body<NodeReport>,
) -> Result<StatusCode> {
    let taken = app
        .engine
        .change_host(&caller.actor, key, |scope, context| scope.cluster(key)?.take_node_report(key, &report, context));
    taken.await?.map(|_| StatusCode::NO_CONTENT)
}
