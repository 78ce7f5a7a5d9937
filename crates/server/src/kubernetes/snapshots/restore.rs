//! Takes a snapshot in, from its file or from the bucket, and begins its restore. Nothing changes until it is checked.

use std::io::{self, BufReader};

use anyhow::Context;
use axum::{
    Json,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, StatusCode},
};
use formwork_api::{
    node::spec::ControlPlaneSpec,
    operation::{Operation, OperationKind},
    snapshot::{KEY_HEADER, RestoreBegun, Snapshot},
};
use formwork_core::{
    Refusal,
    access::Action,
    model::{ClusterState, IssuedKubeconfig, KubeconfigStanding, RestoreRequest, StoredSnapshot},
    value::Secret,
};
use futures_util::{Stream, TryStreamExt};

use super::{
    SnapshotPath, bucket,
    files::{self, Checked, OtherKeys},
};
use crate::{
    App,
    auth::{Caller, with_cluster},
    error::{Error, Result},
    http::ChosenCluster,
    kubernetes::{keys::keyring, pieces, record},
};

fn given_key(headers: &HeaderMap) -> Option<Secret> {
    Some(Secret::new(headers.get(KEY_HEADER)?.to_str().ok()?.to_owned()))
}

/// A restore shows the cluster's users every Secret of the one that the snapshot was taken of.
fn require_usable(app: &App, caller: &Caller, state: &ClusterState, checked: &Checked) -> Result<()> {
    let source = checked.header.cluster_id;
    if source != state.id() && !checked.is_callers {
        with_cluster(app, source, |source| caller.require(Action::GetCredentials, source))?;
    }
    Ok(state.require_restorable(&checked.header.version, &checked.service_networks)?)
}

/// Checks a file in a scratch copy, and then stores it unless the server has it.
async fn take_in(
    app: &App,
    caller: &Caller,
    state: &ClusterState,
    content: impl Stream<Item = io::Result<Bytes>> + Unpin,
    keys: OtherKeys,
) -> Result<Checked> {
    let copy = pieces::spool(app, content).await?;
    let size = copy.metadata().map_err(pieces::unspoolable)?.len();
    let written = copy.try_clone().map_err(pieces::unspoolable)?;
    let checked = files::check(app, BufReader::new(written), keys).await?;
    require_usable(app, caller, state, &checked)?;

    let formwork_snapshot::Header { id, cluster_id: cluster, version } = checked.header.clone();
    match state.cluster().stored_snapshot(id) {
        Some(stored) if stored.cluster == cluster && stored.size == size => return Ok(checked),
        Some(_) => {
            let advice = format!("delete that with `formwork snapshot delete {id}`");
            return Err(Error::conflict(format!("the server has another snapshot with the id {id}: {advice}")));
        }
        None => {}
    }
    let actor = &caller.actor;
    app.engine.change_cluster(actor, state.id(), |state, context| state.begin_snapshot_upload(id, context)).await?;
    files::pieces(app, state.id(), id).put_all(copy, size).await?;
    let stored = StoredSnapshot { id, cluster, install: None, size, version, proven: false };
    app.engine.change_cluster(actor, state.id(), |state, context| state.keep_snapshot(stored, context)).await?;
    Ok(checked)
}

pub async fn import(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Snapshot>)> {
    let content = body.into_data_stream().map_err(io::Error::other);
    let id = take_in(&app, &caller, &state, content, OtherKeys::of(&state, given_key(&headers))).await?.header.id;
    let view = app.engine.cluster(state.id())?.snapshot_views().remove(&id);
    Ok((StatusCode::CREATED, Json(view.ok_or_else(|| super::unknown(&state, id))?)))
}

/// The keys in the snapshot that an install is to go on from.
pub async fn keys_of(app: &App, state: &ClusterState, restore: &RestoreRequest) -> anyhow::Result<ControlPlaneSpec> {
    let stored = state.cluster().stored_snapshot(restore.snapshot).context("the snapshot has been deleted")?;
    let keys = OtherKeys { given: None, known: vec![restore.key.clone()] };
    Ok(files::check(app, files::reader(app, state.id(), stored.id, stored.size), keys).await?.control_plane)
}

/// The kubeconfigs that work on a cluster which is installed with the snapshot's CA: those that the snapshot knows, and
/// those that its cluster has issued or revoked since, if this server knows that.
fn inherited_kubeconfigs(app: &App, checked: &Checked) -> Result<Vec<IssuedKubeconfig>> {
    let Some(record) = &checked.record else { return Ok(Vec::new()) };
    let (_, then) = record::unpack(record)?;
    let authority = then.planned().keys.signing.authorities;
    let since = app.engine.cluster_even_if_deleted(then.id()).ok();
    let installed_at = then.cluster().install.started_at;
    let later = since.iter().flat_map(|since| since.kubeconfigs()).filter(|it| Some(it.issued_at) >= installed_at);
    let of_that_ca = then.kubeconfigs().chain(later).filter(|issued| issued.authority == authority);
    let renumbered = |issued: IssuedKubeconfig| {
        let standing = if issued.is_revoked() { issued.standing } else { KubeconfigStanding::Valid };
        IssuedKubeconfig { authority: 0, standing, ..issued }
    };
    Ok(of_that_ca.map(renumbered).collect())
}

pub async fn restore(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    SnapshotPath(id): SnapshotPath,
    headers: HeaderMap,
) -> Result<(StatusCode, Json<RestoreBegun>)> {
    let keys = OtherKeys::of(&state, given_key(&headers));
    let checked = if let Some(stored) = state.cluster().stored_snapshot(id) {
        files::check(&app, files::reader(&app, state.id(), id, stored.size), keys).await?
    } else {
        let (s3, object) = bucket::find(&state, id).await?.ok_or_else(|| super::unknown(&state, id))?;
        let content = s3.get(&object).await?.bytes_stream().map_err(|error| io::Error::other(error.without_url()));
        take_in(&app, &caller, &state, Box::pin(content), keys).await?
    };
    require_usable(&app, &caller, &state, &checked)?;

    let name = &state.cluster().name;
    let theirs = &checked.control_plane;
    let mut remarks = Vec::new();
    let mut kubeconfigs = Vec::new();
    let own = if state.cluster().has_files() {
        keyring(&app, &state).await?.secrets(state.planned().keys.signing)?
    } else {
        kubeconfigs = inherited_kubeconfigs(&app, &checked)?;
        remarks.push(format!(
            "{name} gets the snapshot's keys, so the kubeconfigs and tokens of that time work. If the old machines' \
             disks are not in your hands, run `formwork cluster rotate {name} all` afterwards."
        ));
        theirs.secrets.clone()
    };
    if own.service_account_key != theirs.secrets.service_account_key || own.cluster_ca != theirs.secrets.cluster_ca {
        remarks.push(format!(
            "{name} keeps its present keys. The kubeconfigs and tokens of the snapshot's time do not work."
        ));
    }
    for other in state.planned().running().map(|operation| operation.view()) {
        if matches!(other.kind, OperationKind::Upgrade | OperationKind::Rotate) {
            let Operation { id, title, .. } = other;
            let remedy = format!("formwork cluster cancel {name} --operation {id}");
            remarks.push(format!("Operation {id}, {title}, goes on after the restore. To stop it, run `{remedy}`."));
        }
    }
    let mut encryption_keys = theirs.trusted(|secrets| &secrets.encryption_key);
    encryption_keys.extend(theirs.restored_encryption_keys.iter().map(String::as_str));
    encryption_keys.retain(|key| *key != own.encryption_key);
    let encryption_keys = encryption_keys.into_iter().map(|key| Secret::new(key.to_owned())).collect();
    let request = RestoreRequest { snapshot: id, key: checked.key.clone(), encryption_keys };

    let begun = app.engine.change_cluster(&caller.actor, state.id(), |state, context| {
        let operation = state.request_restore(request, context)?;
        state.merge_kubeconfigs(kubeconfigs.into_iter(), context);
        Ok::<_, Refusal>(operation)
    });
    let (state, operation) = begun.await?;
    let operation = operation.map(|id| state.operation(id).map(|operation| operation.view())).transpose()?;
    Ok((StatusCode::ACCEPTED, Json(RestoreBegun { operation, remarks })))
}
