//! Formwork's own administration routes.
//!
//! | Route | Body |
//! |---|---|
//! | `GET /ca.pem` | the server's own CA, if it uses one; needs no token |
//! | `GET /program`, `GET /program.json` | the server's own program, and its [`Program`]; need no token |
//! | `GET /v1/admin/releases` | a list of [`crate::release::Release`] |
//! | `POST /v1/admin/releases` | takes a bundle, answers with its `Release` |
//! | `DELETE /v1/admin/releases/{version}/{architecture}` | |
//! | `GET /v1/admin/infra-envs/{id}/enrolment` | [`Enrolment`] |
//! | `POST /v1/admin/infra-envs/{id}/hosts/{id}/approve-key` | [`KeyApproval`] |
//! | `POST /v1/admin/adoptions` | takes a control-plane node's spec as the node has stored it, answers with [`Adopted`] |
//! | `GET /v1/admin/deleted-clusters` | a list of [`DeletedCluster`] |
//! | `POST /v1/admin/deleted-clusters/{id}/undelete` | |
//! | `GET /clusters/{cluster}/v1/admin/cluster/revision?after=N` | [`Revision`], held until it is not `N`, 30 s at most |

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ClusterId, InfraEnvId, vocabulary::Architecture};

/// All that `formwork agent` needs to register with an infra-env.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Enrolment {
    pub url: String,
    pub infra_env_id: InfraEnvId,
    /// Reaches only this infra-env and its cluster. Absent when authentication is off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// `sha256:` and the hex digest of the server's CA certificate (DER). Absent unless the server uses its own CA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_pin: Option<String>,
}

/// The server's own program, which is also the agent.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Program {
    pub url: String,
    /// In hex.
    pub sha256: String,
    pub architecture: Architecture,
}

/// Accepts the new key that a known host came back with.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeyApproval {
    /// As the agent printed it: `sha256:` and the hex digest of its public key.
    pub fingerprint: String,
}

/// Counts the changes to a cluster, its hosts and its operators.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    pub revision: u64,
}

/// `server.json` in the data directory, by which clients on the same machine find the server.
/// Beside it are `admin.token` and, when the server uses its own CA, `ca.pem`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LocalServer {
    pub url: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Adopted {
    pub cluster_id: ClusterId,
    pub name: String,
    /// Whether the server's own record was as new as the node's, and so was kept.
    pub was_known: bool,
    pub server: ServerAddress,
    /// The version of the cluster's release, if the server lacks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing_release: Option<String>,
}

/// Where a cluster's nodes are to call from now on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ServerAddress {
    pub cluster_id: ClusterId,
    pub url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_pin: Option<String>,
    /// A node that has seen a change to the cluster since this time takes no notice.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub since: Timestamp,
}

/// One whose record is still kept.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeletedCluster {
    pub id: ClusterId,
    pub name: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub deleted_at: Timestamp,
}
