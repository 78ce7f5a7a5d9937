//! The server's settings that decisions depend on.

use std::collections::{BTreeMap, BTreeSet};

use formwork_api::{
    agent::StepType,
    vocabulary::{Architecture, FinalizingStage, HostStage, ImageType},
};
use ipnet::IpNet;
use jiff::SignedDuration;

use crate::{
    catalog::requirements::RequirementTable,
    network::{Family, PodNetwork},
    value::Version,
};

#[derive(Clone, Debug)]
pub struct Config {
    /// The version of the server's own program, which it hands to agents that are older, and what that is built for.
    pub own_program: Option<(Version, Architecture)>,
    pub agent_image: String,
    pub installer_image: String,
    pub controller_image: String,
    /// Further must-gather images: by `<x.y>-<architecture>`, then by operator.
    pub must_gather_images: BTreeMap<String, BTreeMap<String, String>>,
    /// Registries that need no entry in a pull secret.
    pub public_registries: Vec<String>,
    pub requirements: RequirementTable,
    /// Products whose arm64 workers need only the edge-worker figures; in lower case, without spaces.
    pub edge_worker_products: Vec<String>,
    pub default_pod_networks: [PodNetwork; 2],
    pub default_service_networks: [IpNet; 2],
    pub default_ntp_sources: Vec<String>,
    pub default_image_type: ImageType,
    pub disabled_host_checks: BTreeSet<String>,
    pub disabled_cluster_checks: BTreeSet<String>,
    pub disabled_steps: BTreeSet<StepType>,
    /// The host with this MAC becomes the bootstrap master.
    pub bootstrap_mac: Option<crate::value::Mac>,
    pub ipv6: bool,
    /// Whether `openshift-install` will make a FIPS cluster on this server.
    pub fips: bool,
    pub disk_encryption: bool,
    pub arbiter_clusters: bool,
    pub fencing_clusters: bool,
    pub single_node_dnsmasq: bool,
    pub upgrade_agent: bool,
    pub skip_mco_reboot: bool,
    pub check_cluster_version: bool,
    pub virtual_interfaces: bool,
    /// GPU operators that may be chosen though no host has their GPU.
    pub gpu_optional_for: BTreeSet<String>,
    pub soft_timeouts: bool,
    pub timeouts: Timeouts,
    /// Idle clusters are deleted after this long, if it is set.
    pub delete_inactive_after: Option<SignedDuration>,
    /// Deleted clusters are kept for this long, or for ever.
    pub purge_deleted_after: Option<SignedDuration>,
}

#[derive(Clone, Debug)]
pub struct Timeouts {
    pub host_silence: SignedDuration,
    pub preparation: SignedDuration,
    pub host_preparation: SignedDuration,
    pub installation: SignedDuration,
    pub finalizing: SignedDuration,
    pub host_pending_user_action: SignedDuration,
    /// Limits that differ from the built-in ones.
    pub host_stages: BTreeMap<HostStage, SignedDuration>,
    pub finalizing_stages: BTreeMap<FinalizingStage, SignedDuration>,
}

pub(crate) const fn minutes(count: i64) -> SignedDuration {
    SignedDuration::from_mins(count)
}

impl Config {
    pub fn default_pod_network(&self, family: Family) -> PodNetwork {
        self.default_pod_networks[family as usize]
    }

    pub fn default_service_network(&self, family: Family) -> IpNet {
        self.default_service_networks[family as usize]
    }

    /// Those of `release` and the helper images that a pull secret must have an entry for.
    pub fn private_images<'a>(&'a self, release: &'a str) -> Vec<&'a str> {
        let images = [release, &self.agent_image, &self.installer_image, &self.controller_image];
        let is_public =
            |image: &str| self.public_registries.iter().any(|name| name == crate::value::registry_of(image));
        images.into_iter().filter(|image| !image.is_empty() && !is_public(image)).collect()
    }
}

impl Default for Config {
    fn default() -> Self {
        let network = |cidr: &str| cidr.parse().expect("a built-in network is well formed");
        let pods = |cidr: &str, host_prefix: u8| PodNetwork { cidr: network(cidr), host_prefix };
        let image = |name: &str| format!("quay.io/edge-infrastructure/{name}:latest");
        Self {
            own_program: None,
            agent_image: image("assisted-installer-agent"),
            installer_image: image("assisted-installer"),
            controller_image: image("assisted-installer-controller"),
            must_gather_images: BTreeMap::new(),
            public_registries: vec!["quay.io".into(), "registry.ci.openshift.org".into()],
            requirements: RequirementTable::default(),
            edge_worker_products: vec!["bluefieldsoc".into()],
            default_pod_networks: [pods("10.128.0.0/14", 23), pods("fd01::/48", 64)],
            default_service_networks: [network("172.30.0.0/16"), network("fd02::/112")],
            default_ntp_sources: Vec::new(),
            default_image_type: ImageType::Full,
            disabled_host_checks: BTreeSet::new(),
            disabled_cluster_checks: BTreeSet::new(),
            disabled_steps: BTreeSet::new(),
            bootstrap_mac: None,
            ipv6: true,
            fips: false,
            disk_encryption: true,
            arbiter_clusters: true,
            fencing_clusters: false,
            single_node_dnsmasq: false,
            upgrade_agent: true,
            skip_mco_reboot: true,
            check_cluster_version: false,
            virtual_interfaces: false,
            gpu_optional_for: BTreeSet::new(),
            soft_timeouts: false,
            timeouts: Timeouts {
                host_silence: minutes(3),
                preparation: minutes(10),
                host_preparation: minutes(8),
                installation: minutes(24 * 60),
                finalizing: minutes(5 * 60),
                host_pending_user_action: minutes(60),
                host_stages: BTreeMap::new(),
                finalizing_stages: BTreeMap::new(),
            },
            delete_inactive_after: None,
            purge_deleted_after: Some(minutes(72 * 60)),
        }
    }
}
