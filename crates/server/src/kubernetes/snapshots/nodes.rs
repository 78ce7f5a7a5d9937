//! The routes by which a control-plane node sends a snapshot to the server, and fetches one to restore.

use std::sync::Arc;

use axum::{
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
    response::Response,
};
use formwork_api::{
    node::snapshots::LocalSnapshot,
    snapshot::{PIECE, SnapshotId},
};
use formwork_core::{
    Refusal,
    model::{ClusterState, HostKey, StoredSnapshot},
};
use serde::Deserialize;

use super::{
    SnapshotPath,
    files::{self, OtherKeys},
};
use crate::{
    App,
    auth::{Access, Caller},
    error::{Error, Result},
    http::{Body, HostPath, Route},
    kubernetes::{
        nodes::{membership, path},
        pieces,
    },
};

pub fn routes() -> [Route; 3] {
    let routes = [
        Route::put(path("snapshots/{id}/{number}"), "putSnapshotPiece", "Send a piece of a snapshot", piece)
            .limit(PIECE)
            .empty(204),
        Route::put(path("snapshots/{id}"), "finishSnapshot", "Have a snapshot's pieces checked and kept", finish)
            .body::<LocalSnapshot>()
            .empty(204),
        Route::get(path("snapshots/{id}"), "getNodeSnapshot", "A snapshot that the node is to restore", fetch).file(),
    ];
    routes.map(|route| route.access(Access::Node))
}

fn cluster_of_control_plane(app: &App, key: HostKey) -> Result<Arc<ClusterState>> {
    let (state, _) = membership(app, key)?;
    if !state.hosts.get(key)?.host.seat().is_some_and(|seat| seat.control_plane) {
        return Err(Error::forbidden("only a control-plane node handles snapshots"));
    }
    Ok(state)
}

#[derive(Deserialize)]
struct Piece {
    id: SnapshotId,
    number: u64,
}

async fn piece(
    State(app): State<App>,
    caller: Caller,
    HostPath(key): HostPath,
    Path(Piece { id, number }): Path<Piece>,
    content: Bytes,
) -> Result<StatusCode> {
    let state = cluster_of_control_plane(&app, key)?;
    // The node has not heard that its last attempt succeeded.
    if state.cluster().stored_snapshot(id).is_some() {
        return Ok(StatusCode::NO_CONTENT);
    }
    if number == 0 {
        app.engine
            .change_cluster(&caller.actor, state.id(), |state, context| state.begin_snapshot_upload(id, context))
            .await?;
    } else if !state.is_snapshot_arriving(id) || number >= pieces::LARGEST / PIECE as u64 {
        return Err(Error::conflict(format!("the upload of {id} was given up, or is too long")));
    }
    files::pieces(&app, state.id(), id).put(number, content.into()).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn finish(
    State(app): State<App>,
    caller: Caller,
    HostPath(key): HostPath,
    SnapshotPath(id): SnapshotPath,
    Body(LocalSnapshot { size, proven, .. }): Body<LocalSnapshot>,
) -> Result<StatusCode> {
    let state = cluster_of_control_plane(&app, key)?;
    if state.cluster().stored_snapshot(id).is_some() {
        return Ok(StatusCode::NO_CONTENT);
    }
    let cluster = state.id();
    let checked = files::check(&app, files::reader(&app, cluster, id, size), OtherKeys::of(&state, None)).await;
    let stored = checked.and_then(|files::Checked { header, .. }| {
        if header.id != id || header.cluster_id != cluster {
            return Err(Error::conflict(format!("the file is not this cluster's snapshot {id}")));
        }
        let install = Some(state.cluster().install.attempt);
        Ok(StoredSnapshot { id, cluster, install, size, version: header.version, proven })
    });
    let ended = app.engine.change_cluster(&caller.actor, cluster, |state, context| {
        match &stored {
            Ok(stored) => state.keep_snapshot(stored.clone(), context)?,
            Err(_) => state.abandon_snapshot_upload(id, context),
        }
        Ok::<_, Refusal>(())
    });
    ended.await?;
    stored.map(|_| StatusCode::NO_CONTENT)
}

async fn fetch(State(app): State<App>, HostPath(key): HostPath, SnapshotPath(id): SnapshotPath) -> Result<Response> {
    let state = cluster_of_control_plane(&app, key)?;
    super::stored_file(&app, &state, id).ok_or_else(|| super::unknown(&state, id))
}
