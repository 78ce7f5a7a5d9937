//! The Kubernetes distribution: preparing an install, what nodes fetch and report, and all that needs the cluster's keys.
//!
//! The preparation makes the install's [`InstallKeys`] and stores them, encrypted, as one of the cluster's files. A
//! node's spec is made when the node asks for it.

mod adoption;
pub mod credentials;
mod images;
mod keys;
mod nodes;
mod pieces;
mod record;
mod snapshots;

use formwork_api::node::spec::ManifestObject;
use formwork_core::{
    install::Prepared,
    kubernetes::manifests::{self, ManifestFile},
    model::ClusterState,
};
use formwork_render::kubernetes::{InstallKeys, Keys};
use jiff::Timestamp;

use crate::{App, error::Error, http::Route};

pub fn routes() -> Vec<Route> {
    let all = [nodes::routes(), credentials::routes(), snapshots::routes(), adoption::routes(), images::routes()];
    all.into_iter().flatten().collect()
}

/// The objects of the user's manifests, as they are now.
async fn manifest_objects(app: &App, state: &ClusterState) -> Result<Vec<ManifestObject>, Error> {
    let mut files = Vec::new();
    for (manifest, content) in crate::stored_files::user_manifests(app, state).await? {
        files.push(ManifestFile { name: manifest.name, content: String::from_utf8_lossy(&content).into() });
    }
    manifests::objects(&files).map_err(|error| Error::conflict(error.to_string()))
}

pub async fn prepare(app: &App, state: &ClusterState) -> anyhow::Result<Prepared> {
    let release = app.releases.of(state.cluster())?;
    // What would keep a node from getting its spec fails the install here, before any host is touched.
    manifest_objects(app, state).await?;
    state.node_layouts().map_err(anyhow::Error::msg)?;
    let mut made = Keys::generate(&state.cluster().name, Timestamp::now())?;
    if let Some(restore) = &state.cluster().install.restore {
        made = made.continuing(&snapshots::keys_of(app, state, restore).await?);
    }
    let stored = serde_json::to_vec(&InstallKeys::new(made, release, app.settings.certificate_lifetime_seconds))?;
    Ok(Prepared { files: vec![(keys::INSTALL_FILE.into(), stored)], issues_kubeconfigs: true, ..Prepared::default() })
}
