//! The server's record of a cluster, packed for its control-plane nodes to carry.

use std::io::{BufReader, BufWriter, Read};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use formwork_core::{PortableCluster, file, model::ClusterState};

use super::keys;
use crate::{
    App, MIB,
    error::{Error, Result},
};

const LARGEST: u64 = 256 * MIB as u64;

/// The files without which no spec can be made.
pub fn needed_files(state: &ClusterState) -> Vec<String> {
    let rotated = keys::rotations(state).into_iter().map(file::rotated_keys);
    let manifests = state.user_manifests().map(|manifest| manifest.file());
    [file::generated(keys::INSTALL_FILE)].into_iter().chain(rotated).chain(manifests).collect()
}

pub async fn pack(app: &App, state: &ClusterState) -> Result<String> {
    let mut portable = state.portable(app.engine.infra_envs_of(state));
    for name in needed_files(state) {
        let content = app.engine.file(state.id(), &name).await?;
        let content = content.ok_or_else(|| Error::conflict("the cluster has just changed: ask again"))?;
        portable.files.insert(name, String::from_utf8_lossy(&content).into());
    }
    let write = move || {
        let mut packed = BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast()));
        serde_json::to_writer(&mut packed, &portable)?;
        anyhow::Ok(BASE64_STANDARD.encode(packed.into_inner()?.finish()?))
    };
    Ok(tokio::task::spawn_blocking(write).await.context("cannot pack a cluster's record")??)
}

/// The parser's own message could quote a secret, so it is left out.
pub fn unpack(record: &str) -> Result<(PortableCluster, ClusterState)> {
    let read = || {
        let packed = BASE64_STANDARD.decode(record).ok()?;
        let portable: PortableCluster =
            serde_json::from_reader(BufReader::new(GzDecoder::new(&packed[..]).take(LARGEST))).ok()?;
        let state = portable.state().ok()?;
        Some((portable, state))
    };
    read().ok_or_else(|| Error::invalid("record", "is damaged, or was written by a newer Formwork than this server"))
}
