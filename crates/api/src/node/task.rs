//! Tasks: what an operation asks of one node, once, without changing its spec.
//!
//! A task is given for as long as its answer is awaited, and may be carried out more than once.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{release::Release, snapshot::SnapshotId};

/// The argument of `node-task`. It may hold a key, so it has no `Debug`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: String,
    pub work: TaskWork,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskWork {
    Rehearse(Rehearsal),
    /// Takes it, proves it and copies it off the node.
    Snapshot(SnapshotId),
    /// Fetches the snapshot, proves it, and makes etcd's data of it beside the data in use.
    StageRestore {
        snapshot: SnapshotId,
        /// The one that opens it, in base64.
        key: String,
        /// What the restored etcd's revision begins at. It is higher than any that a client has seen.
        revision: u64,
    },
    /// Makes the restored objects agree with the cluster's present members, manifests and keys.
    FinishRestore,
    /// Names the pods that were made before this time, and so may know only the old CA.
    FindOlderPods(Timestamp),
    /// Stores every Secret again, under the present encryption key.
    EncryptAgain,
    /// Has the tokens that are kept in Secrets made again, with the present key.
    RenewTokens,
    /// Takes the old CAs out of what aggregated API servers trust.
    ForgetAuthorities,
    /// Has the agent take the server's own program, which is of this version.
    UpdateAgent {
        version: String,
    },
}

/// Finds out what would stop an upgrade.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rehearsal {
    /// Each one on the way, in order.
    pub releases: Vec<Release>,
    /// Whether to fetch and verify them too, and not only to see that there is room.
    pub fetches: bool,
    /// Whether to look at the cluster's objects and at the use of its API, as one node does for all.
    pub surveys_cluster: bool,
    /// Whether nodes would be drained.
    pub drains: bool,
}

/// The output of `node-task`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskReport {
    pub id: String,
    /// Why it has failed. Empty if it has not.
    pub faults: Vec<String>,
    /// What is amiss, and a user may choose to go on with.
    pub risks: Vec<String>,
}
