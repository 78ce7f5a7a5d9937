//! Which release each of a node's programs comes from. During an upgrade that is more than one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::words;

words! {
    /// Programs that move to another release together.
    Part {
        Etcd = "etcd",
        /// The API server, the controller manager and the scheduler.
        ControlPlane = "control-plane",
        /// All that a worker has too.
        Node = "node",
    }
}

impl Part {
    pub fn of_role(control_plane: bool) -> &'static [Self] {
        if control_plane { Self::ALL } else { &[Self::Node] }
    }

    /// `path` is that of a file in a release.
    pub fn of_file(path: &str) -> Self {
        match path.strip_prefix("bin/") {
            Some("etcd" | "etcdctl" | "etcdutl") => Self::Etcd,
            Some("kube-apiserver" | "kube-controller-manager" | "kube-scheduler") => Self::ControlPlane,
            _ => Self::Node,
        }
    }
}

/// What a node's services are started from, beside their settings. The node repeats it when it says how they fare.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Programs {
    /// The version of each part's release.
    #[schemars(with = "BTreeMap<String, String>")]
    pub versions: BTreeMap<Part, String>,
    /// How many restores have ended. Each restarts the services that remember what the API has said.
    pub restores: u32,
}

/// An upgrade that has passed its rehearsal, and has not ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpgradeNotice {
    /// The release that the nodes are moving to now.
    pub next: String,
    /// The last release on the way.
    pub to: String,
    /// Why it does not go on, if it has failed or was cancelled.
    pub stopped: Option<String>,
}

/// A version that the cluster has run, or has begun to move to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionEntry {
    pub version: String,
    pub started_at: Timestamp,
    /// When the last node had it.
    pub completed_at: Option<Timestamp>,
}
