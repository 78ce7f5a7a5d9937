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
    node::{
        NodeReport,
        spec::{SpecWithRecord, host_user},
    },
    vocabulary::HostStatus,
};
use formwork_core::model::{AgentKey, ClusterState, HostKey};
use jiff::Timestamp;
use serde::Deserialize;

use super::{keys, record};
use crate::{
    App,
    auth::{Access, Caller},
    error::{Error, Result},
    http::{Body, HostPath, MIB, Route, attachment},
};

pub fn path(rest: &str) -> String {
    format!("/v1/nodes/{{infra_env_id}}/{{host_id}}/{rest}")
}

pub fn routes() -> Vec<Route> {
    let routes = [
        Route::get(path("spec"), "getNodeSpec", "A node's own spec", spec).reply::<serde_json::Value>(200),
        Route::get(path("release/{folder}/{name}"), "getNodeReleaseFile", "One file of a node's release", release_file)
            .file(),
        Route::get(
            path("releases/{version}/{folder}/{name}"),
            "getNodeUpgradeFile",
            "One file of any release",
            release_file,
        )
        .file(),
        Route::put(path("report"), "putNodeReport", "Report a node's stage, and the cluster's operators", report)
            .body::<NodeReport>()
            .limit(MIB / 4)
            .empty(204),
    ];
    routes.map(|route| route.access(Access::Node)).into()
}

/// The cluster that a host is a node of, or is becoming one of, and the host's key.
pub fn membership(app: &App, key: HostKey) -> Result<(Arc<ClusterState>, AgentKey)> {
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
    let keyring = keys::keyring(&app, &state).await?;
    let cluster_key = app.engine.store.key().snapshot_key(state.id());
    let snapshot_key = formwork_snapshot::key_for(&cluster_key, &state.snapshot_key_label(key));
    let user = host_user(&host.name(), key.id);
    let mut supplies = keyring.supplies(state.keys_of(key), user, &agent_key.0, snapshot_key, Timestamp::now())?;
    if host.seat().is_some_and(|seat| seat.control_plane) {
        supplies.manifests = super::manifest_objects(&app, &state).await?;
    }
    let spec = state.node_spec(key, supplies)?;
    let record = match spec.control_plane {
        Some(_) => Some(record::pack(&app, &state).await?),
        None => None,
    };
    // A reset and a new install may have come between reading the record and reading the files.
    if membership(&app, key)?.0.cluster().install.attempt != state.cluster().install.attempt {
        return Err(Error::conflict("the install was started again: ask for steps"));
    }
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(SpecWithRecord { spec, record })).into_response())
}

#[derive(Deserialize)]
struct ReleaseFile {
    /// Without it, the cluster's.
    version: Option<String>,
    folder: String,
    name: String,
}

async fn release_file(
    State(app): State<App>,
    HostPath(key): HostPath,
    Path(wanted): Path<ReleaseFile>,
) -> Result<Response> {
    let (state, _) = membership(&app, key)?;
    let cluster = state.cluster();
    let release =
        app.releases.find(wanted.version.as_deref().unwrap_or(cluster.version.as_str()), cluster.architecture)?;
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
