//! Clusters: the record, and every decision about a cluster and its hosts.
//!
//! [`ClusterState`] is the unit of change. A command alters it, then [`ClusterState::settle`] works out all that
//! follows: checks, roles, states, progress and the next deadline.

mod create;
pub mod definition;
mod detect;
mod finalize;
mod history;
mod hosts;
mod install;
pub mod installable;
mod kubernetes;
pub mod logs;
mod machine;
pub mod manifest;
mod roles;
mod settle;
mod state;
mod update;
pub mod usage;

use std::collections::{BTreeMap, BTreeSet};

pub use finalize::{Monitored, Progress, percent};
use formwork_api::{
    ClusterId, OpenShiftId,
    node::history::History,
    vocabulary::{
        Architecture, ClusterKind, ClusterStatus, EncryptionMode, FinalizingStage, NetworkType, PlatformType,
        PreparationStatus, Role, RoleSet,
    },
};
pub use install::Prepared;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
pub use state::ClusterState;

use crate::{
    access::Policy,
    catalog::olm::Selection,
    formation::{Formation, Growth},
    host::Logs,
    network::Networks,
    value::{Proxy, PullSecret, TimeSources, Version},
};

/// What a release installs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// OpenShift or OKD.
    OpenShift,
    Kubernetes,
}

impl Distribution {
    pub fn of(version: &Version) -> Self {
        if version.series().0 == 1 { Self::Kubernetes } else { Self::OpenShift }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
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
    pub settings: Settings,
    pub install: Install,
    pub logs: Logs,
    pub manifests: BTreeSet<manifest::Manifest>,
    /// By the name of the user's manifest that moves them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub moved_ovn_subnets: BTreeMap<String, Vec<installable::ovn::Subnet>>,
    /// What it allows or denies to tokens, beside their own policies.
    #[serde(default, skip_serializing_if = "Policy::is_empty")]
    pub policy: Policy,
}

/// What the user chose.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// Empty until it is set.
    pub base_domain: String,
    pub pull_secret: Option<PullSecret>,
    pub ssh_keys: Vec<String>,
    pub control_plane_count: u8,
    pub platform: Platform,
    pub networks: Networks,
    #[serde(default)]
    pub formation: Option<Formation>,
    pub proxy: Proxy,
    pub time_sources: TimeSources,
    pub olm: Selection,
    pub hyperthreading: RoleSet,
    pub schedulable_masters: bool,
    pub encryption: Encryption,
    pub ignition_endpoint: IgnitionEndpoint,
    /// Day 2: the name or address of the running cluster's API.
    pub api_host: String,
    pub tags: Vec<String>,
    /// A JSON object, or empty.
    pub install_config_overrides: String,
    pub ignored_host_checks: BTreeSet<String>,
    pub ignored_cluster_checks: BTreeSet<String>,
    pub ui_settings: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expected_hosts: Vec<definition::ExpectedHost>,
    /// How many hosts the definition asks for, listed or not; 0 if it does not say.
    #[serde(default)]
    pub host_count: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Platform {
    pub kind: PlatformType,
    /// The provider's name; empty unless `kind` is external.
    pub external_name: String,
    /// Whether an external cloud controller manager runs.
    pub external_controller: bool,
}

impl Platform {
    pub fn is_oci(&self) -> bool {
        self.external_name == "oci"
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Encryption {
    pub roles: RoleSet,
    pub mode: EncryptionMode,
    pub tang_servers: Vec<TangServer>,
}

impl Encryption {
    pub fn mode_for(&self, role: Role) -> Option<EncryptionMode> {
        self.roles.includes(role).then_some(self.mode)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TangServer {
    pub url: String,
    pub thumbprint: String,
}

/// Day 2: where hosts fetch their Ignition, if not from the cluster's API host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IgnitionEndpoint {
    pub url: Option<String>,
    /// PEM, in base64.
    pub ca_certificate: Option<String>,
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
    pub growth: Growth,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
    pub preparation: PreparationStatus,
    pub preparation_reason: String,
    /// Found by the preparation job.
    pub images: Option<ReleaseImages>,
    pub openshift_id: Option<OpenShiftId>,
    /// Whether the final `kubeconfig` file exists.
    pub has_kubeconfig: bool,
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
    pub fn distribution(&self) -> Distribution {
        Distribution::of(&self.version)
    }

    pub fn is_kubernetes(&self) -> bool {
        self.distribution() == Distribution::Kubernetes
    }

    /// One control-plane node. Kubernetes may have workers beside it; OpenShift may not.
    pub fn has_one_control_plane(&self) -> bool {
        self.settings.control_plane_count == 1
    }

    pub fn is_single_node_openshift(&self) -> bool {
        self.has_one_control_plane() && !self.is_kubernetes()
    }

    pub fn is_day2(&self) -> bool {
        self.kind == ClusterKind::AddHosts
    }

    /// `<name>.<base domain>`, once the base domain is set.
    pub fn domain(&self) -> Option<String> {
        (!self.settings.base_domain.is_empty()).then(|| format!("{}.{}", self.name, self.settings.base_domain))
    }

    /// Whether hosts must share a machine network. Only multi-node OpenShift with user-managed networking does without.
    pub fn needs_machine_network(&self) -> bool {
        !self.settings.networks.user_managed || self.has_one_control_plane() || self.is_kubernetes()
    }

    /// Whether no install has started, or the last one was undone.
    pub fn is_before_install(&self) -> bool {
        matches!(self.status, ClusterStatus::PendingForInput | ClusterStatus::Insufficient | ClusterStatus::Ready)
    }

    pub fn is_installing(&self) -> bool {
        matches!(self.status, ClusterStatus::Installing | ClusterStatus::PendingUserAction | ClusterStatus::Finalizing)
    }

    /// Whether the generated files may be downloaded.
    pub fn has_files(&self) -> bool {
        use ClusterStatus::{AddingHosts, Cancelled, Error, Installed};
        self.is_installing() || matches!(self.status, Installed | AddingHosts | Error | Cancelled)
    }

    /// The value at a JSON pointer of the install-config overrides.
    pub fn overridden(&self, pointer: &str) -> Option<serde_json::Value> {
        let text = Some(&self.settings.install_config_overrides).filter(|text| !text.is_empty())?;
        serde_json::from_str::<serde_json::Value>(text).ok()?.pointer_mut(pointer).map(serde_json::Value::take)
    }

    /// The network plugin that will be installed, overrides included.
    pub fn network_plugin(&self) -> Option<Result<NetworkType, String>> {
        match self.overridden("/networking/networkType") {
            Some(serde_json::Value::String(name)) => Some(name.parse().map_err(|_| name)),
            _ => self.settings.networks.plugin.map(Ok),
        }
    }

    /// Day 2: where a host of `pool` fetches its Ignition.
    pub fn ignition_url(&self, pool: &str) -> String {
        let IgnitionEndpoint { url, ca_certificate } = &self.settings.ignition_endpoint;
        if let Some(url) = url {
            return format!("{}/{pool}", url.trim_end_matches('/'));
        }
        let host = match &self.settings.api_host {
            host if host.contains(':') => format!("[{host}]"),
            host if host.is_empty() => format!("api.{}", self.domain().unwrap_or_default()),
            host => host.clone(),
        };
        match (ca_certificate, host.strip_prefix("api.")) {
            (Some(_), Some(domain)) => format!("https://api-int.{domain}:22623/config/{pool}"),
            (Some(_), None) => format!("https://{host}:22623/config/{pool}"),
            (None, _) => format!("http://{host}:22624/config/{pool}"),
        }
    }
}
