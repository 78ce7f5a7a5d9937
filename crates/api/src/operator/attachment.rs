//! Mirroring the operators of a cluster that Formwork reaches by a kubeconfig.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ClusterId;

/// It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AttachRequest {
    /// The text of a kubeconfig that names no file and no credential plugin. Its current context is used.
    pub kubeconfig: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Attachment {
    pub cluster_id: ClusterId,
    /// The address of the mirrored API.
    pub server: String,
    /// How many operators the cluster has here.
    pub operators: usize,
    /// Why the copies are stale, while they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stale: Option<String>,
}
