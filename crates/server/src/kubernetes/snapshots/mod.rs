//! The routes of snapshots; `formwork_api::snapshot` lists them.

mod bucket;
mod files;
mod nodes;
mod restore;

use axum::{
    Json,
    body::Body,
    extract::{FromRequestParts, Path, State},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use formwork_api::{
    operation::Operation,
    snapshot::{RestoreBegun, Snapshot, SnapshotId, SnapshotList},
};
use formwork_core::{access::Action, model::ClusterState, value::quoted};
use formwork_snapshot::s3::Object;
use futures_util::TryStreamExt;
pub use restore::keys_of;

use crate::{
    App,
    auth::{Caller, with_cluster},
    error::{Error, Result},
    formation::{Id, accepted, path},
    http::{ChosenCluster, Route, attachment},
};

pub fn routes() -> Vec<Route> {
    let own = [
        Route::get(path("snapshots"), "listSnapshots", "The snapshots on the server, in S3 and on the nodes", list)
            .action(Action::DescribeMembers)
            .reply::<SnapshotList>(200),
        Route::post(path("snapshots"), "createSnapshot", "Take a snapshot, prove it and copy it off the node", create)
            .action(Action::MaintainCluster)
            .reply::<Operation>(202),
        Route::post(path("snapshots/import"), "importSnapshot", "Check a snapshot's file and keep it", restore::import)
            .action(Action::ResetCluster)
            .upload("application/octet-stream", usize::try_from(super::pieces::LARGEST).unwrap_or(usize::MAX))
            .reply::<Snapshot>(201),
        Route::get(path("snapshots/{id}"), "downloadSnapshot", "A snapshot's file", download)
            .action(Action::GetCredentials)
            .file(),
        Route::delete(path("snapshots/{id}"), "deleteSnapshot", "Delete it from the server and from S3", delete)
            .action(Action::ResetCluster)
            .empty(204),
        Route::post(path("snapshots/{id}/restore"), "restoreSnapshot", "Put the cluster's data back", restore::restore)
            .action(Action::ResetCluster)
            .reply::<RestoreBegun>(202),
    ];
    own.into_iter().chain(nodes::routes()).collect()
}

struct SnapshotPath(SnapshotId);

impl<S: Send + Sync> FromRequestParts<S> for SnapshotPath {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = Path::<Id>::from_request_parts(parts, state).await;
        let id = path.map_err(|error| Error::Http(error.status(), error.body_text()))?.0.id;
        id.parse().map(Self).map_err(|error| Error::not_found(format!("{} {error}", quoted(&id))))
    }
}

fn unknown(state: &ClusterState, id: SnapshotId) -> Error {
    let name = &state.cluster().name;
    Error::not_found(match state.snapshot_views().remove(&id) {
        Some(Snapshot { copies, .. }) => format!(
            "the snapshot {id} is only on {}, as snapshots/{} in the agent's state directory: copy that file from there",
            copies.join(" and "),
            id.file_name()
        ),
        None => format!("{name} has no snapshot {id}: `formwork snapshot list --cluster {name}` shows those it has"),
    })
}

fn file_reply(id: SnapshotId, size: u64, content: Body) -> Response {
    ([(header::CONTENT_LENGTH, size)], attachment(&id.file_name(), content)).into_response()
}

fn stored_file(app: &App, state: &ClusterState, id: SnapshotId) -> Option<Response> {
    let size = state.cluster().stored_snapshot(id)?.size;
    Some(file_reply(id, size, Body::from_stream(files::pieces(app, state.id(), id).read(size))))
}

/// A cluster that is yet to be installed lists other clusters' snapshots in its bucket too, since it may go on from one.
async fn list(ChosenCluster(state): ChosenCluster) -> Json<SnapshotList> {
    let mut all: Vec<Snapshot> = state.snapshot_views().into_values().collect();
    let mut faults = Vec::new();
    let objects = bucket::open(&state).await.map_err(|error| faults.push(error.to_string())).ok().flatten();
    for Object { cluster_id, id, size, .. } in objects.into_iter().flat_map(|(_, objects)| objects) {
        if let Some(known) = all.iter_mut().find(|known| known.id == id && known.cluster_id == cluster_id) {
            known.copies.push("s3".into());
        } else if cluster_id == state.id() || state.cluster().is_before_install() {
            all.push(Snapshot { id, cluster_id, size, version: None, proven: false, copies: vec!["s3".into()] });
        }
    }
    all.sort_by_key(|snapshot| snapshot.id);
    Json(SnapshotList { snapshots: all, faults })
}

async fn create(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
) -> Result<(StatusCode, Json<Operation>)> {
    let (state, operation) =
        app.engine.change_cluster(&caller.actor, state.id(), ClusterState::request_snapshot).await?;
    accepted(&state, operation)
}

async fn download(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    SnapshotPath(id): SnapshotPath,
) -> Result<Response> {
    if let Some(file) = stored_file(&app, &state, id) {
        return Ok(file);
    }
    let (s3, object) = bucket::find(&state, id).await?.ok_or_else(|| unknown(&state, id))?;
    with_cluster(&app, object.cluster_id, |source| caller.require(Action::GetCredentials, source))?;
    let content = s3.get(&object).await?.bytes_stream().map_err(|error| error.without_url());
    Ok(file_reply(id, object.size, Body::from_stream(content)))
}

/// Another cluster's snapshot in the bucket is never deleted.
async fn delete(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    SnapshotPath(id): SnapshotPath,
) -> Result<StatusCode> {
    let in_bucket = bucket::open(&state).await?.and_then(|(s3, objects)| {
        Some((s3, objects.into_iter().find(|object| object.id == id && object.cluster_id == state.id())?))
    });
    if in_bucket.is_none() && state.cluster().stored_snapshot(id).is_none() {
        if state.snapshot_views().contains_key(&id) {
            return Err(Error::not_found(format!(
                "{id} is only on the nodes, which delete it as newer ones are taken"
            )));
        }
        return Err(unknown(&state, id));
    }
    app.engine.change_cluster(&caller.actor, state.id(), |state, context| state.delete_snapshot(id, context)).await?;
    if let Some((s3, object)) = in_bucket {
        s3.delete(&object).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
