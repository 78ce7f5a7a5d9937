//! The settings that only Kubernetes has.

use std::collections::{BTreeMap, BTreeSet};

use formwork_api::node::{
    add_ons::{AddOn, AddressRange},
    config::Component,
    images::ImageArchive,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ClusterSpec, Distribution, SnapshotSpec, WantedUpgrade};
use crate::value::Secret;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KubernetesSpec {
    pub services: ServiceSettings,
    /// Further names and addresses that the API's certificate is good for.
    pub api_names: Vec<String>,
    /// By the host, and perhaps port, that images name.
    pub registries: BTreeMap<String, RegistrySpec>,
    /// The user has said that control planes are not schedulable, and not merely left it open. They are then tainted as
    /// soon as there is a worker, even if the cluster began without one.
    pub reserves_control_planes: bool,
    pub snapshots: SnapshotSpec,
    /// `None` for a cluster from before there were add-ons, which has none until its user says which to do without.
    pub disabled: Option<BTreeSet<AddOn>>,
    pub address_pool: Vec<AddressRange>,
    /// Set until every node of a running cluster has the version that the user wants.
    pub upgrade: Option<WantedUpgrade>,
}

/// The archives of images that the server holds for a cluster's nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Archives {
    /// The number of the last one.
    pub loads: u32,
    /// Oldest first.
    pub stored: Vec<StoredArchive>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredArchive {
    pub archive: ImageArchive,
    /// All its pieces are stored.
    pub is_whole: bool,
}

impl Archives {
    pub fn is_unused(&self) -> bool {
        self.loads == 0
    }
}

/// What is laid over the defaults of a node's services. A change restarts the service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceSettings {
    pub kubelet: Map<String, Value>,
    pub containerd: Map<String, Value>,
    /// A component with no further arguments has no entry.
    pub args: BTreeMap<Component, BTreeMap<String, String>>,
    pub oidc: Option<OidcSpec>,
    pub audit: AuditSpec,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OidcSpec {
    pub issuer_url: String,
    pub client_id: String,
    pub username_claim: Option<String>,
    pub username_prefix: Option<String>,
    pub groups_claim: Option<String>,
    pub groups_prefix: Option<String>,
    /// PEM.
    pub ca: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AuditSpec {
    pub policy: Option<Map<String, Value>>,
    pub max_size_mb: Option<u32>,
    pub max_files: Option<u32>,
    pub max_age_days: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RegistrySpec {
    pub mirrors: Vec<String>,
    /// PEM.
    pub ca: Option<String>,
    pub login: Option<RegistryLogin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RegistryLogin {
    pub username: String,
    pub password: Secret,
}

impl ClusterSpec {
    pub fn kubernetes(&self) -> Option<&KubernetesSpec> {
        match &self.distribution {
            Distribution::Kubernetes(own) => Some(own),
            Distribution::OpenShift(_) => None,
        }
    }
}
