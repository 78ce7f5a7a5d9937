//! The Kubernetes distribution: preparing an install, and what nodes fetch and report during and after it.
//!
//! The preparation makes the install's [`InstallKeys`] and stores them, encrypted, as one of the cluster's files. A
//! node's spec is made when the node asks for it.

mod nodes;

use formwork_api::node::spec::ManifestObject;
use formwork_core::{
    install::Prepared,
    kubernetes::manifests::{self, ManifestFile},
    model::ClusterState,
};
use formwork_render::kubernetes::{InstallKeys, kubeconfig_at};
use jiff::Timestamp;
pub use nodes::routes;

use crate::{App, error::Error, stored_files::generated};

const KEYS_FILE: &str = "kubernetes-plan.json";

async fn keys(app: &App, state: &ClusterState) -> Result<InstallKeys, Error> {
    InstallKeys::read(&generated(app, state, KEYS_FILE).await?).map_err(|error| Error::conflict(error.to_string()))
}

/// The objects of the user's manifests, as they are now.
async fn manifest_objects(app: &App, state: &ClusterState) -> Result<Vec<ManifestObject>, Error> {
    let mut files = Vec::new();
    for (manifest, content) in crate::stored_files::user_manifests(app, state).await? {
        files.push(ManifestFile { name: manifest.name, content: String::from_utf8_lossy(&content).into() });
    }
    manifests::objects(&files).map_err(|error| Error::conflict(error.to_string()))
}

/// The administrator's, with the address at which the API is now.
pub async fn kubeconfig(app: &App, state: &ClusterState) -> Result<Vec<u8>, Error> {
    let stored = generated(app, state, "kubeconfig").await?;
    Ok(kubeconfig_at(&String::from_utf8_lossy(&stored), &state.api_url()).map_err(anyhow::Error::from)?.into())
}

pub async fn prepare(app: &App, state: &ClusterState) -> anyhow::Result<Prepared> {
    let release = app.releases.of(state.cluster())?;
    // What would keep a node from getting its spec fails the install here, before any host is touched.
    manifest_objects(app, state).await?;
    state.node_layouts().map_err(anyhow::Error::msg)?;
    let name = state.cluster().name.clone();
    let api_url = state.api_url();
    let lifetime = app.settings.certificate_lifetime_seconds;
    tokio::task::spawn_blocking(move || {
        let now = Timestamp::now();
        let keys = InstallKeys::generate(&name, release, lifetime, now)?;
        let kubeconfig = keys.kubeconfig(&name, &api_url, now)?;
        let files = vec![(KEYS_FILE.into(), serde_json::to_vec(&keys)?), ("kubeconfig".into(), kubeconfig.into())];
        Ok(Prepared { files, ..Prepared::default() })
    })
    .await?
}
