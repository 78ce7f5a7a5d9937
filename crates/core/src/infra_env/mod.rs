//! Infra-envs: the settings that hosts boot and register with, and the hosts that no cluster has yet.

mod state;
mod update;

use std::net::IpAddr;

use formwork_api::{
    ClusterId, InfraEnvId,
    vocabulary::{Architecture, ImageType},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
pub use state::InfraEnvState;
pub use update::{FormatCheck, Origin};

use crate::{
    cluster::Distribution,
    value::{Mac, Proxy, PullSecret, Secret, TimeSources, Version},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InfraEnv {
    pub id: InfraEnvId,
    pub name: String,
    pub owner: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    /// Hosts that register here join this cluster. Without one they wait to be bound.
    pub cluster: Option<ClusterId>,
    /// The OS image's version, or the release's for Kubernetes, whose hosts boot no image of ours.
    pub version: Version,
    pub architecture: Architecture,
    pub image_type: ImageType,
    /// Signs this infra-env's tokens and URLs; replacing it revokes them.
    pub signing_key: Secret,
    pub pull_secret: Option<PullSecret>,
    pub ssh_keys: Vec<String>,
    pub proxy: Proxy,
    pub time_sources: TimeSources,
    pub static_networks: Vec<HostNetwork>,
    pub rendezvous_ip: Option<IpAddr>,
    /// An Ignition config in JSON, or empty.
    pub ignition_override: String,
    /// Each is appended to the kernel's command line.
    pub kernel_arguments: Vec<String>,
    /// PEM, or empty.
    pub trust_bundle: String,
    /// How long a booting host waits for its NICs before it starts the agent.
    pub discovery_delay_seconds: u32,
}

impl InfraEnv {
    pub fn distribution(&self) -> Distribution {
        Distribution::of(&self.version)
    }
}

/// One host's static network configuration.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostNetwork {
    /// In nmstate's format.
    pub yaml: String,
    /// Sorted by name, then MAC.
    pub nics: Vec<NicName>,
}

/// The name that the YAML uses for the NIC with this MAC.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NicName {
    pub name: String,
    pub mac: Mac,
}
