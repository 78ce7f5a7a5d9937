//! What a reset sets aside before it erases a control-plane node: etcd's last snapshot, and the keys that go with it.
//!
//! Each reset has a directory of its own, which nothing ever removes.

use std::{
    fs::{self, File},
    io::BufWriter,
    path::Path,
};

use anyhow::{Context, Result};
use formwork_api::{
    ClusterId,
    node::{
        programs::Part,
        spec::{AuthorityPem, ClusterSecrets},
    },
    snapshot::{Reason, SnapshotId},
};
use formwork_snapshot::Header;
use jiff::Timestamp;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::{INSTALLED_FILE, etcd::snapshots, spec_file};
use crate::state::{self, StateDir, names_in};

/// Holds the snapshots of a running node.
pub const SNAPSHOTS: &str = "snapshots";
const KEPT: &str = "kept";
const SNAPSHOT: &str = "snapshot.db";
/// The API server's `EncryptionConfiguration`, without which the snapshot's Secrets cannot be read.
const ENCRYPTION: &str = "encryption.json";
/// The CAs and the other keys of the install.
const KEYS: &str = "keys.json";

/// Gives the directory, if there was anything to keep. Doing it again for a reset that `began` at the same time
/// changes nothing. `spec_path` is where the node's spec is now, which may be damaged.
pub fn set_aside(state: &StateDir, spec_path: &str, began: Timestamp) -> Result<Option<String>> {
    let stored_spec = fs::read(spec_path).unwrap_or_default();
    let spec = spec_file::parse(&stored_spec).ok();
    let spec = spec.as_ref();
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
        let own = names_in(state.path(SNAPSHOTS)).into_iter().rfind(|name| SnapshotId::of_file(name).is_some());
        if let Some(name) = own {
            state::private_dir(&directory)?;
            fs::copy(state.path(&format!("{SNAPSHOTS}/{name}")), snapshot.with_file_name(&name))?;
            File::open(snapshot.with_file_name(name))?.sync_all()?;
        }
        let id = SnapshotId::new(began, Reason::Reset);
        let sealed = snapshot.with_file_name(id.file_name());
        if has_snapshot && !sealed.exists() {
            let draft = state::draft_of(&sealed);
            if let Err(error) = seal(&stored_spec, id, &snapshot, &draft).and_then(|_| Ok(fs::rename(draft, sealed)?)) {
                warn!("etcd's snapshot is kept, but not as one that `formwork snapshot restore` takes: {error:#}");
            }
        }
        File::open(state.path(KEPT))?.sync_all()?;
        info!("what is kept of the cluster is in {directory}");
        Ok(Some(directory.clone()))
    };
    keep().with_context(|| format!("cannot keep a snapshot in {directory}, so etcd's data is left as it is"))
}

/// Makes a snapshot of ours of one of etcd's, with a control-plane node's stored spec. Gives its version of Kubernetes.
pub fn seal(stored_spec: &[u8], id: SnapshotId, database: &Path, target: &Path) -> Result<String> {
    let spec = spec_file::parse(stored_spec)?;
    let settings = spec.control_plane.as_ref().and_then(|spec| spec.snapshots.as_ref());
    let key = &settings.context("the node has no key for snapshots")?.key;
    let version = spec.release_of(Part::ControlPlane).version.clone();
    let header = Header { id, cluster_id: spec.cluster.id, version: version.clone() };
    let file = snapshots::create_private(target)?;
    formwork_snapshot::write(BufWriter::new(&file), header, key, stored_spec, File::open(database)?)?;
    file.sync_all()?;
    Ok(version)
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
