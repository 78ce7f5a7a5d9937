//! What a control-plane node is told about snapshots and restores, and what it says of them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    snapshot::{Retention, SnapshotId},
    words,
};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotSettings {
    /// Without it, snapshots are taken only when they are asked for.
    pub interval_seconds: Option<u32>,
    pub retention: Retention,
    pub to_server: bool,
    pub s3: Option<Bucket>,
    /// Counts the cluster's installs. Retention never touches the snapshots of an earlier one.
    pub install: u64,
    pub key: SnapshotKey,
    /// When the server adopted the cluster. It may lack the snapshots that were sent before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_at: Option<jiff::Timestamp>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotKey {
    /// What it is derived with, from the key of all of the cluster's snapshots.
    pub label: String,
    /// 32 bytes in base64.
    pub secret: String,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bucket {
    pub endpoint: String,
    pub name: String,
    pub region: String,
    /// Empty, or it ends with a slash.
    pub prefix: String,
    pub access_key: String,
    pub secret_key: String,
    /// PEM. Without it the host's own authorities are trusted.
    pub ca: Option<String>,
}

/// A snapshot on a node's own disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LocalSnapshot {
    pub id: SnapshotId,
    pub size: u64,
    /// Of Kubernetes.
    pub version: String,
    pub proven: bool,
    pub on_server: bool,
    pub in_s3: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SnapshotFacts {
    /// Oldest first.
    pub local: Vec<LocalSnapshot>,
    /// Why the last scheduled one could not be taken.
    pub taking_fault: Option<String>,
    /// Why one has not been copied off the node.
    pub copying_fault: Option<String>,
}

words! {
    RestorePhase {
        /// Every control-plane node stops its etcd, and all that uses it.
        Stopping = "stopping",
        /// Each sets its data aside. The seed starts from the snapshot, and the others copy that as learners.
        Loading = "loading",
        Done = "done",
    }
}

/// The latest restore. A control-plane node that was away for it catches up when it hears of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestoreNotice {
    /// Counts from 1 in each install.
    pub number: u32,
    pub phase: RestorePhase,
    /// The member that has the snapshot ready.
    pub seed: String,
}
