//! Operations: the changes to a running Kubernetes cluster that take more than one step.
//!
//! | Route, under `/clusters/{cluster}/v1/admin/cluster` | Body |
//! |---|---|
//! | `GET /operations` | the running and the latest [`Operation`]s, oldest first |
//! | `POST /operations/{id}/cancel` | answers with the [`Operation`] |
//! | `POST /operations/resume` | goes on with what has stopped or was taken back; answers as `GET /operations` |
//! | `POST /upgrade` | takes an [`UpgradeRequest`], answers with an [`UpgradeBegun`] |
//! | `GET /manifests-status` | the [`ManifestsStatus`] |
//! | `POST /members/{id}/drain`, `/reboot[?force=true]` | answers with the [`Operation`] |
//! | `POST /members/{id}/resume` | ends the member's maintenance |

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::words;

words! {
    OperationKind {
        Join = "join",
        Remove = "remove",
        Promote = "promote",
        Drain = "drain",
        Reboot = "reboot",
        Links = "links",
        Rollout = "rollout",
        Upgrade = "upgrade",
        /// Finds out what would stop an upgrade, and changes nothing.
        Rehearsal = "rehearsal",
        Snapshot = "snapshot",
        Restore = "restore",
        Rotate = "rotate",
        /// Brings the nodes' agents to the server's own program.
        Agents = "agents",
    }
}

words! {
    OperationState { Running = "running", Done = "done", Failed = "failed", Cancelled = "cancelled" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    /// Counts from 1 in each install.
    pub id: u32,
    pub kind: OperationKind,
    /// What it is to do, such as `remove node-3`.
    pub title: String,
    pub state: OperationState,
    /// What it waits for, or how it ended.
    pub message: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub started_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub ended_at: Option<Timestamp>,
    /// Why it has failed, cause by cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeRequest {
    /// Such as `1.34.3`, or `1.34` for the server's newest release of it.
    pub to: String,
    /// Only find out what would stop it.
    #[serde(default)]
    pub dry_run: bool,
    /// Go on although a pod will be down or lost, a removed API is in use, or a node is unhealthy.
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UpgradeBegun {
    /// The releases that the cluster goes through, in order. Empty if it runs the wanted one already.
    pub path: Vec<String>,
    /// Absent if there is nothing to do, or an earlier upgrade has to stop first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<Operation>,
}

/// How far a running cluster has followed its manifests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ManifestsStatus {
    /// The control plane is still at work on them.
    pub pending: bool,
    /// Why they are not applied, once that is known.
    pub faults: Vec<String>,
}
