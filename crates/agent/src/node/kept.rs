//! What a reset sets aside before it erases a control-plane node: etcd's last snapshot, and the keys that go with it.
//!
//! Each reset has a directory of its own, which nothing ever removes.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use formwork_api::{
    ClusterId,
    node::spec::{AuthorityPem, ClusterSecrets, NodeSpec},
};
use jiff::Timestamp;
use serde_json::{Value, json};
use tracing::info;

use super::{INSTALLED_FILE, etcd::snapshots};
use crate::state::{self, StateDir, names_in};

const KEPT: &str = "kept";
const SNAPSHOT: &str = "snapshot.db";
/// The API server's `EncryptionConfiguration`, without which the snapshot's Secrets cannot be read.
const ENCRYPTION: &str = "encryption.json";
/// The CAs and the other keys of the install.
const KEYS: &str = "keys.json";

/// Gives the directory, if there was anything to keep. Doing it again for a reset that `began` at the same time
/// changes nothing. There is no `spec` if that was damaged.
pub fn set_aside(state: &StateDir, spec: Option<&NodeSpec>, began: Timestamp) -> Result<Option<String>> {
    let cluster = spec.map(|spec| spec.cluster.id).unwrap_or_default();
    let name = format!("{KEPT}/{}-{cluster}", began.strftime("%Y%m%dT%H%M%SZ"));
    let directory = state.path(&name);
    let snapshot = Path::new(&directory).join(SNAPSHOT);
    let keep = || -> Result<Option<String>> {
        let has_snapshot = snapshot.exists() || snapshots::write_last(state, &snapshot)?;
        // The data of a member with no snapshot may be on a disk that is not mounted, and is of no use without the keys.
        let was_member = state.has(INSTALLED_FILE) && spec.is_some_and(|spec| spec.control_plane.is_some());
        if !has_snapshot && !was_member {
            return Ok(None);
        }
        if let Ok(encryption) = fs::read(state.config(ENCRYPTION)) {
            state::write(snapshot.with_file_name(ENCRYPTION), encryption)?;
        }
        if let Some(control_plane) = spec.and_then(|spec| spec.control_plane.as_ref()) {
            state::write(snapshot.with_file_name(KEYS), format!("{:#}", keys(&control_plane.secrets)))?;
        }
        fs::File::open(state.path(KEPT))?.sync_all()?;
        info!("what is kept of the cluster is in {directory}");
        Ok(Some(directory.clone()))
    };
    keep().with_context(|| format!("cannot keep a snapshot in {directory}, so etcd's data is left as it is"))
}

fn keys(secrets: &ClusterSecrets) -> Value {
    let authority = |ca: &AuthorityPem| json!({"certificate": ca.certificate, "key": ca.key});
    json!({
        "format": 1,
        "cluster_ca": authority(&secrets.cluster_ca),
        "etcd_ca": authority(&secrets.etcd_ca),
        "front_proxy_ca": authority(&secrets.front_proxy_ca),
        "service_account_key": secrets.service_account_key,
        "encryption_key": secrets.encryption_key,
    })
}

/// The directory of the last reset that kept anything of this cluster.
pub fn newest(state: &StateDir, cluster: ClusterId) -> Option<String> {
    let name = names_in(state.path(KEPT)).into_iter().rfind(|name| name.ends_with(&cluster.to_string()))?;
    Some(state.path(&format!("{KEPT}/{name}")))
}
