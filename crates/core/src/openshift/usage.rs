//! The features that a cluster uses, as `feature_usage` shows them. They are worked out, and sent nowhere.

use std::collections::BTreeMap;

use formwork_api::vocabulary::{Architecture, NetworkType, PlatformType, RoleSet};
use serde::Serialize;

use crate::model::ClusterState;

#[derive(Serialize)]
pub struct Usage {
    id: String,
    name: String,
}

impl ClusterState {
    /// By name.
    pub fn feature_usage(&self) -> BTreeMap<String, Usage> {
        let cluster = self.cluster();
        let settings = &self.cluster().spec;
        let networks = &settings.networks;
        let any_host =
            |test: fn(&crate::model::HostSettings) -> bool| self.hosts.hosts().any(|host| test(&host.settings));
        let used = [
            ("Additional NTP Source", !settings.openshift().time_sources.additional.is_empty()),
            ("NTP Sources", !settings.openshift().time_sources.exclusive.is_empty()),
            ("Cluster Tags", !settings.tags.is_empty()),
            ("Proxy", settings.proxy.is_set()),
            ("Hyperthreading", settings.openshift().hyperthreading != RoleSet::None),
            ("OVN network type", networks.plugin == Some(NetworkType::OvnKubernetes)),
            ("SDN network type", networks.plugin == Some(NetworkType::OpenShiftSdn)),
            ("SNO", cluster.is_single_node_openshift()),
            ("VIP auto alloc.", networks.dhcp_vips),
            ("Dual-stack", networks.families().len() > 1),
            ("Dual-stack VIPs", networks.api_vips.len() > 1 && !networks.user_managed),
            ("User Managed Networking With Multi Node", networks.user_managed && !cluster.has_one_control_plane()),
            ("Disk encryption", settings.openshift().encryption.roles != RoleSet::None),
            ("Platform selection", !matches!(settings.platform.kind, PlatformType::Baremetal | PlatformType::None)),
            ("Schedulable Masters", settings.schedulable_masters),
            ("ARM64 architecture", cluster.requested_architecture == Architecture::Arm64),
            ("Multiarch release image", cluster.architecture == Architecture::Multi),
            ("Custom manifest", self.user_manifests().next().is_some()),
            ("Install Config Overrides", !settings.openshift().install_config_overrides.is_empty()),
            (
                "Validations ignored",
                !settings.ignored_host_checks.is_empty() || !settings.ignored_cluster_checks.is_empty(),
            ),
            ("Requested hostname", any_host(|host| host.name.is_some())),
            ("Disk Selection", any_host(|host| host.disk.is_some())),
            ("Ignition Config Override", any_host(|host| !host.ignition_override.is_empty())),
        ];
        let operators = self.olm_operators().into_iter().map(|chosen| chosen.operator.name.to_uppercase());
        let names = used.into_iter().filter(|(_, used)| *used).map(|(name, _)| name.to_owned()).chain(operators);
        names
            .map(|name| {
                (name.clone(), Usage { id: name.to_uppercase().replace([' ', '-'], "_").replace('.', ""), name })
            })
            .collect()
    }
}
