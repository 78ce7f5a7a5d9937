//! Infra-envs: the settings that hosts boot and register with, and the hosts that no cluster has yet.

use std::{net::IpAddr, sync::Arc};

use formwork_api::{
    ClusterId, InfraEnvId,
    vocabulary::{Architecture, ImageType},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Hosts;
use crate::value::{Mac, Proxy, PullSecret, Secret, TimeSources, Version};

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
    /// Whether its hosts boot a discovery image.
    pub fn has_image(&self) -> bool {
        self.version.traits().writes_system()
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

/// Cheap to clone: the engine decides on a copy, and swaps it in once the difference is stored.
#[derive(Clone, Debug)]
pub struct InfraEnvState {
    pub(crate) infra_env: Arc<InfraEnv>,
    /// Only those that no cluster has.
    pub hosts: Hosts,
}

impl InfraEnvState {
    pub(crate) fn new(infra_env: InfraEnv) -> Self {
        Self { infra_env: Arc::new(infra_env), hosts: Hosts::default() }
    }

    pub fn infra_env(&self) -> &InfraEnv {
        &self.infra_env
    }

    pub fn id(&self) -> InfraEnvId {
        self.infra_env.id
    }

    /// The infra-env, to change.
    pub fn edit(&mut self, now: Timestamp) -> &mut InfraEnv {
        self.hosts.iter_mut().for_each(|member| member.judged = false);
        let infra_env = Arc::make_mut(&mut self.infra_env);
        infra_env.updated_at = now;
        infra_env
    }
}
