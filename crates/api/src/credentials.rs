//! A Kubernetes cluster's kubeconfigs, and the rotation of its keys.
//!
//! | Route, under `/clusters/{cluster}/v1/admin/cluster` | Body |
//! |---|---|
//! | `GET /kubeconfigs` | every [`Kubeconfig`] that has not expired, oldest first |
//! | `POST /kubeconfigs` | takes a [`KubeconfigRequest`], answers with the [`Kubeconfig`] and its file |
//! | `DELETE /kubeconfigs/{id}` | revokes it, and answers with the [`Kubeconfig`] |
//! | `POST /rotation` | takes a [`RotationRequest`], answers with the [`crate::operation::Operation`] |

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::words;

/// Each kubeconfig's certificate has a group of its own, which is this and its id.
pub const KUBECONFIG_GROUP: &str = "formwork:kubeconfig:";
/// The id of the one kubeconfig that release 0.1.0 made with an install, and its user.
pub const INSTALL_KUBECONFIG: &str = "install";
pub const INSTALL_USER: &str = "formwork:admin";

words! {
    #[derive(Default)]
    KubeconfigRole {
        #[default]
        Admin = "admin",
        Edit = "edit",
        View = "view",
    }
}

impl KubeconfigRole {
    pub fn group(self) -> &'static str {
        match self {
            Self::Admin => "formwork:admins",
            Self::Edit => "formwork:editors",
            Self::View => "formwork:viewers",
        }
    }

    /// The one of Kubernetes' own that the group is bound to.
    pub fn cluster_role(self) -> &'static str {
        match self {
            Self::Admin => "cluster-admin",
            Self::Edit | Self::View => self.as_str(),
        }
    }
}

words! {
    KubeconfigState {
        Valid = "valid",
        /// Some control-plane node has yet to hear that it is revoked.
        Revoking = "revoking",
        Revoked = "revoked",
        /// The CA that signed it was rotated, or its cluster was reset.
        Ended = "ended",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KubeconfigRequest {
    /// Its name in the cluster. The default is the token's name and the kubeconfig's id.
    pub user: Option<String>,
    pub role: KubeconfigRole,
    /// The default is a year.
    #[schemars(range(min = 1))]
    pub expires_in_seconds: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Kubeconfig {
    pub id: String,
    pub user: String,
    pub role: KubeconfigRole,
    pub state: KubeconfigState,
    /// The token that asked for it. Revoking that revokes this.
    pub issued_to: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub issued_at: Timestamp,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub expires_at: Timestamp,
    /// Only in the answer to its request. The server keeps no copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

words! {
    /// What a rotation renews.
    Rotated {
        /// Those of the cluster, of etcd and of the front proxy.
        Authorities = "ca",
        ServiceAccountKey = "service-account-key",
        /// That of the Secrets in etcd, and that of later snapshots.
        EncryptionKey = "encryption-key",
        All = "all",
    }
}

impl Rotated {
    pub fn includes(self, other: Self) -> bool {
        self == other || self == Self::All
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RotationRequest {
    pub what: Rotated,
    /// Do not wait for pods that know only the old CA to be restarted.
    #[serde(default)]
    pub force: bool,
}
