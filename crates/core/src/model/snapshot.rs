//! Snapshots of a Kubernetes cluster: what the user wants of them, those that the server holds, and their restore.

use formwork_api::{
    ClusterId,
    node::snapshots::RestoreNotice,
    snapshot::{Retention, SnapshotId},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::HostKey;
use crate::value::Secret;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotSpec {
    /// Without it, they are taken only when they are asked for.
    pub interval_seconds: Option<u32>,
    pub retention: Retention,
    pub to_server: bool,
    pub s3: Option<BucketSpec>,
}

impl Default for SnapshotSpec {
    fn default() -> Self {
        Self { interval_seconds: Some(3600), retention: Retention { newest: 6, days: 7 }, to_server: true, s3: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BucketSpec {
    pub endpoint: String,
    pub name: String,
    pub region: String,
    /// Empty, or it ends with a slash.
    pub prefix: String,
    pub access_key: String,
    pub secret_key: Secret,
    /// PEM.
    pub ca: Option<String>,
}

/// It outlasts a reset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshots {
    /// Oldest first.
    pub stored: Vec<StoredSnapshot>,
    /// Those of which pieces have come, each with when the first did.
    pub arriving: Vec<(SnapshotId, Timestamp)>,
    /// The keys that its nodes had from the servers before this one.
    pub inherited_keys: Vec<Secret>,
    /// When this server last took the cluster over from a node's record.
    pub adopted_at: Option<Timestamp>,
}

impl Snapshots {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// One whose file the server holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredSnapshot {
    pub id: SnapshotId,
    pub cluster: ClusterId,
    /// The install that it was taken of. One that was imported has none, and retention leaves it alone.
    pub install: Option<u64>,
    pub size: u64,
    pub version: String,
    pub proven: bool,
}

/// A snapshot that an operation has asked for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotJob {
    pub id: SnapshotId,
    /// The node that is taking it.
    pub host: Option<HostKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestoreRequest {
    pub snapshot: SnapshotId,
    /// The one that opens it.
    pub key: Secret,
    /// Those of its Secrets that are not the cluster's own.
    pub encryption_keys: Vec<Secret>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restore {
    pub request: RestoreRequest,
    /// The control-plane node that starts from the snapshot.
    pub seed: HostKey,
    pub step: RestoreStep,
    /// The snapshot of what the restore replaces, if one could be taken.
    pub precaution: Option<SnapshotId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RestoreStep {
    Staging,
    TakingPrecaution(SnapshotJob),
    Stopping {
        /// What the specs said before, and say again if this is cancelled.
        earlier: Option<RestoreNotice>,
    },
    Loading,
    AwaitingMembers {
        since: Timestamp,
    },
    Restarting {
        since: Timestamp,
    },
}
