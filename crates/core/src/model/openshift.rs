//! The settings that only OpenShift has.

use std::sync::LazyLock;

use formwork_api::vocabulary::{EncryptionMode, Role, RoleSet};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{ClusterSpec, Distribution};
use crate::{catalog::olm::Selection, value::TimeSources};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenShiftSpec {
    pub ssh_keys: Vec<String>,
    pub time_sources: TimeSources,
    pub olm: Selection,
    pub hyperthreading: RoleSet,
    pub encryption: Encryption,
    pub ignition_endpoint: IgnitionEndpoint,
    /// Day 2: the name or address of the running cluster's API.
    pub api_host: String,
    /// A JSON object, or empty.
    pub install_config_overrides: String,
}

impl Default for OpenShiftSpec {
    fn default() -> Self {
        Self {
            ssh_keys: Vec::new(),
            time_sources: TimeSources::default(),
            olm: Selection::default(),
            hyperthreading: RoleSet::All,
            encryption: Encryption { roles: RoleSet::None, mode: EncryptionMode::Tpm, tang_servers: Vec::new() },
            ignition_endpoint: IgnitionEndpoint::default(),
            api_host: String::new(),
            install_config_overrides: String::new(),
        }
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OvnPurpose {
    Join,
    Transit,
    Masquerade,
}

/// A subnet that OVN-Kubernetes uses inside a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OvnSubnet {
    pub purpose: OvnPurpose,
    pub cidr: IpNet,
}

impl ClusterSpec {
    /// For Kubernetes these are the defaults, which ask for nothing. The installer API shows them for every cluster.
    pub fn openshift(&self) -> &OpenShiftSpec {
        static NOTHING: LazyLock<OpenShiftSpec> = LazyLock::new(OpenShiftSpec::default);
        match &self.distribution {
            Distribution::OpenShift(own) => own,
            Distribution::Kubernetes(_) => &NOTHING,
        }
    }

    pub fn openshift_mut(&mut self) -> Option<&mut OpenShiftSpec> {
        match &mut self.distribution {
            Distribution::OpenShift(own) => Some(own),
            Distribution::Kubernetes(_) => None,
        }
    }
}
