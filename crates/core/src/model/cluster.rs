//! A cluster's own record: what it is, what its user wants, and how far its install has come.

use std::collections::{BTreeMap, BTreeSet};

use formwork_api::{
    ClusterId, OpenShiftId,
    node::history::History,
    vocabulary::{Architecture, ClusterKind, ClusterStatus, FinalizingStage, ManifestFolder, PreparationStatus},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Archives, ClusterSpec, JoinToken, Logs, OvnSubnet, Policy, RestoreRequest, Snapshots};
use crate::value::{DistributionKind, Traits, Version};

/// The format of a cluster's records. `storage::migration` reads the earlier ones.
pub const RECORD_FORMAT: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub record_format: u32,
    pub id: ClusterId,
    pub kind: ClusterKind,
    pub name: String,
    pub owner: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub deleted_at: Option<Timestamp>,
    pub imported: bool,
    pub version: Version,
    /// Empty for Kubernetes, and for an imported cluster whose release is unknown.
    pub release_image: String,
    /// The release's: `multi` for a multi-architecture one.
    pub architecture: Architecture,
    /// What the user asked for, which decides the features at hand.
    pub requested_architecture: Architecture,
    pub status: ClusterStatus,
    pub status_info: String,
    pub status_updated_at: Timestamp,
    pub spec: ClusterSpec,
    /// How many control-plane nodes joins and removals have left it with. Read it with [`Cluster::control_plane_count`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control_plane_size: Option<u8>,
    pub install: Install,
    pub logs: Logs,
    pub manifests: BTreeSet<Manifest>,
    /// Rises whenever a manifest is written, since their contents are files and not part of this record.
    #[serde(default)]
    pub manifest_edits: u64,
    /// By the name of the user's manifest that moves them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub moved_ovn_subnets: BTreeMap<String, Vec<OvnSubnet>>,
    /// What it allows or denies to tokens, beside their own policies.
    #[serde(default, skip_serializing_if = "Policy::is_empty")]
    pub policy: Policy,
    #[serde(default, skip_serializing_if = "Snapshots::is_empty")]
    pub snapshots: Snapshots,
    #[serde(default, skip_serializing_if = "Archives::is_unused")]
    pub archives: Archives,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Manifest {
    pub folder: ManifestFolder,
    pub name: String,
    /// Made by the preparation job, not sent by the user.
    pub generated: bool,
}

/// The current or last attempt to install.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Install {
    /// Counts attempts. It fences the preparation job.
    pub attempt: u64,
    /// Counts the changes to a Kubernetes cluster's node specs after its installs.
    pub amendments: u64,
    /// Read it with [`Cluster::history`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
    /// The smallest MTU of the founders' mgmt links.
    pub link_mtu: u32,
    pub join_tokens: Vec<JoinToken>,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
    pub preparation: PreparationStatus,
    pub preparation_reason: String,
    /// Found by the preparation job.
    pub images: Option<ReleaseImages>,
    pub openshift_id: Option<OpenShiftId>,
    /// Whether the final kubeconfig can be had.
    pub has_kubeconfig: bool,
    /// Each is made when it is asked for, and the install has stored none.
    pub issues_kubeconfigs: bool,
    /// The snapshot that the cluster is being installed for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreRequest>,
    pub finalizing: Option<Finalizing>,
    /// The largest share of the operators that have been ready at once.
    pub operators_percent: u8,
}

impl Install {
    /// That of a Kubernetes cluster's node specs.
    pub fn generation(&self) -> u64 {
        self.attempt + self.amendments
    }
}

/// The images inside an OpenShift release that hosts need to be told about. An empty one is not known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReleaseImages {
    pub machine_config_operator: String,
    pub must_gather: String,
    pub coreos: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finalizing {
    pub stage: FinalizingStage,
    pub started_at: Timestamp,
    pub timed_out: bool,
}

impl Cluster {
    pub fn distribution(&self) -> DistributionKind {
        self.version.distribution()
    }

    pub fn traits(&self) -> &'static Traits {
        self.version.traits()
    }

    /// As the user asked, until joins and removals make it another number.
    pub fn control_plane_count(&self) -> u8 {
        self.control_plane_size.unwrap_or(self.spec.control_plane_count)
    }

    /// One control-plane node. Kubernetes may have workers beside it; OpenShift may not.
    pub fn has_one_control_plane(&self) -> bool {
        self.control_plane_count() == 1
    }

    pub fn is_single_node_openshift(&self) -> bool {
        self.has_one_control_plane() && self.traits().single_node_stands_alone
    }

    pub fn is_day2(&self) -> bool {
        self.kind == ClusterKind::AddHosts
    }

    /// `<name>.<base domain>`, once the base domain is set.
    pub fn domain(&self) -> Option<String> {
        (!self.spec.base_domain.is_empty()).then(|| format!("{}.{}", self.name, self.spec.base_domain))
    }

    /// Whether hosts must share a machine network. Only multi-node OpenShift with user-managed networking does without.
    pub fn needs_machine_network(&self) -> bool {
        !self.spec.networks.user_managed || self.has_one_control_plane() || !self.traits().spans_networks
    }

    /// Whether no install has started, or the last one was undone.
    pub fn is_before_install(&self) -> bool {
        matches!(self.status, ClusterStatus::PendingForInput | ClusterStatus::Insufficient | ClusterStatus::Ready)
    }

    pub fn is_kubernetes(&self) -> bool {
        self.distribution() == DistributionKind::Kubernetes
    }

    /// Whether its install has finished and Formwork's agents go on looking after its nodes, so that it follows its spec.
    pub fn is_managed(&self) -> bool {
        self.status == ClusterStatus::Installed && self.is_kubernetes()
    }

    pub fn is_installing(&self) -> bool {
        matches!(self.status, ClusterStatus::Installing | ClusterStatus::PendingUserAction | ClusterStatus::Finalizing)
    }

    /// Whether the generated files may be downloaded.
    pub fn has_files(&self) -> bool {
        use ClusterStatus::{AddingHosts, Cancelled, Error, Installed};
        self.is_installing() || matches!(self.status, Installed | AddingHosts | Error | Cancelled)
    }
}
