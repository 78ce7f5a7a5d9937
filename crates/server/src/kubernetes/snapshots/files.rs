//! Snapshots' files on the server: their pieces in the store, the key that opens each, and the check of one.

use std::io::{self, BufRead, BufReader};

use anyhow::Context;
use formwork_api::{
    ClusterId,
    node::spec::{ControlPlaneSpec, SpecWithRecord},
    snapshot::SnapshotId,
};
use formwork_core::{Refusal, file, model::ClusterState, value::Secret};
use formwork_snapshot::{Header, Sealed, key_for};
use ipnet::IpNet;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::{
    App,
    error::{Error, Result},
    kubernetes::pieces::Pieces,
};

pub fn pieces(app: &App, cluster: ClusterId, id: SnapshotId) -> Pieces {
    Pieces { app: app.clone(), cluster, folder: file::snapshot_pieces(id) }
}

/// For [`check`].
pub fn reader(app: &App, cluster: ClusterId, id: SnapshotId, size: u64) -> impl BufRead + Send + use<> {
    BufReader::new(SyncIoBridge::new(StreamReader::new(Box::pin(pieces(app, cluster, id).read(size)))))
}

/// What may open a snapshot, beside the keys that follow from this server's own.
#[derive(Clone, Default)]
pub struct OtherKeys {
    /// That of all of a cluster's snapshots, from the caller.
    pub given: Option<Secret>,
    /// Each opens some snapshots as it is.
    pub known: Vec<Secret>,
}

impl OtherKeys {
    pub fn of(state: &ClusterState, given: Option<Secret>) -> Self {
        Self { given, known: state.cluster().snapshots.inherited_keys.clone() }
    }
}

/// A snapshot that has been read to its end, and is whole.
pub struct Checked {
    pub header: Header,
    pub key: Secret,
    /// Whether the caller has given the key, and so could have opened it without this server.
    pub is_callers: bool,
    pub service_networks: Vec<IpNet>,
    pub control_plane: ControlPlaneSpec,
    pub record: Option<String>,
}

fn open(app: &App, input: impl BufRead, keys: OtherKeys) -> Result<Checked, formwork_snapshot::Error> {
    let sealed = Sealed::read(input)?;
    let header = sealed.header().clone();
    let derived = |cluster_key: &str| Secret::new(key_for(cluster_key, sealed.key_label()).secret);
    let given = keys.given.map(|given| derived(given.expose()));
    let own = derived(&app.engine.store.key().snapshot_key(header.cluster_id));
    let source = app.engine.cluster_even_if_deleted(header.cluster_id);
    let inherited = source.map(|source| source.cluster().snapshots.inherited_keys.clone()).unwrap_or_default();
    let mut all = given.iter().chain([&own]).chain(&keys.known).chain(&inherited);
    let key = all.find(|key| sealed.is_opened_by(key.expose())).ok_or(formwork_snapshot::Error::WrongKey)?.clone();
    let spec = sealed.open(key.expose(), io::sink())?;
    let SpecWithRecord { spec, record } =
        serde_json::from_slice(&spec).map_err(|_| formwork_snapshot::Error::Damaged)?;
    Ok(Checked {
        header,
        is_callers: given.as_ref() == Some(&key),
        key,
        service_networks: spec.cluster.service_networks,
        control_plane: spec.control_plane.ok_or(formwork_snapshot::Error::Damaged)?,
        record,
    })
}

pub async fn check(app: &App, input: impl BufRead + Send + 'static, keys: OtherKeys) -> Result<Checked> {
    let app = app.clone();
    let opened = tokio::task::spawn_blocking(move || open(&app, input, keys));
    opened.await.context("cannot check a snapshot")?.map_err(|error| match error {
        formwork_snapshot::Error::Io(error) => Error::Unavailable(format!("cannot read the snapshot: {error}")),
        _ => {
            Refusal::declined("SNAPSHOT_REFUSED", format!("the snapshot is refused, and nothing was changed: {error}"))
                .into()
        }
    })
}
