//! A cluster's stored files, as both distributions and the installer API read them.

use formwork_core::{
    file,
    model::{ClusterState, Manifest},
};

use crate::{
    App, MIB,
    error::{Error, Result},
};

/// One of the files that the install generated.
pub async fn generated(app: &App, state: &ClusterState, name: &str) -> Result<Vec<u8>> {
    let cluster = state.cluster();
    if !cluster.has_files() {
        return Err(Error::conflict(format!(
            "cluster {} is {}: {name} is made when the install starts",
            cluster.name, cluster.status
        )));
    }
    let content = app.engine.file(cluster.id, &file::generated(name)).await?;
    content.ok_or_else(|| Error::conflict(format!("the install of cluster {} made no {name}", cluster.name)))
}

/// The user's manifests with their contents, for an install, whose files hold them all at once and several times over.
pub async fn user_manifests(app: &App, state: &ClusterState) -> Result<Vec<(Manifest, Vec<u8>)>> {
    const MOST: usize = 64 * MIB;
    let mut all = Vec::new();
    let mut size = 0;
    for manifest in state.user_manifests() {
        let missing = || Error::conflict(format!("the manifest {} is missing: upload it again", manifest.name));
        let content = app.engine.file(state.id(), &manifest.file()).await?.ok_or_else(missing)?;
        size += content.len();
        if size > MOST {
            return Err(Error::conflict(format!(
                "the manifests come to more than the {} MiB that an install takes: delete some, and apply them to the \
                 cluster once it runs",
                MOST / MIB
            )));
        }
        all.push((manifest.clone(), content));
    }
    Ok(all)
}
