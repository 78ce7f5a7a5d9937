//! Whether a release of OpenShift supports all that a cluster asks of it together.

use formwork_api::vocabulary::NetworkType;

use crate::{
    Config, Problems,
    catalog::feature::{self, Target},
    model::Cluster,
};

impl Cluster {
    pub fn feature_target(&self) -> Target<'_> {
        Target {
            version: &self.version,
            architecture: self.requested_architecture,
            platform: Some(&self.spec.platform),
        }
    }

    pub(crate) fn check_features(&self, config: &Config, problems: &mut Problems) {
        if self.is_day2() || !self.version.is_known() {
            return;
        }
        if self.control_plane_count() == 2 && !self.allows_arbiter(config) && self.allows_fencing(config).is_err() {
            let rule =
                "2 needs an arbiter, and so OpenShift 4.19 or later on the platform baremetal (or none, from 4.22)";
            problems.invalid("control_plane_count", rule);
        }
        if self.has_one_control_plane() && self.spec.networks.plugin == Some(NetworkType::OpenShiftSdn) {
            problems.invalid("network_type", "OpenShiftSDN does not run on a single node");
        }
        if !problems.concern("platform") && !problems.concern("user_managed_networking") {
            feature::check(&self.active_features(), self.feature_target(), problems);
        }
    }

    /// The ids, in the table of features, of all that the cluster uses.
    fn active_features(&self) -> Vec<&'static str> {
        let settings = &self.spec;
        let networks = &self.spec.networks;
        let stack = networks.families();
        let plugin = networks.plugin.map(|plugin| match plugin {
            NetworkType::OpenShiftSdn => "SDN_NETWORK_TYPE",
            NetworkType::OvnKubernetes => "OVN_NETWORK_TYPE",
            NetworkType::CiscoAci => "CISCO_ACI_NETWORK_TYPE",
            NetworkType::Cilium => "CILIUM_NETWORK_TYPE",
            NetworkType::Calico => "CALICO_NETWORK_TYPE",
            NetworkType::None => "NONE_NETWORK_TYPE",
        });
        let switches = [
            ("SNO", self.control_plane_count() == 1),
            ("NON_STANDARD_HA_CONTROL_PLANE", self.control_plane_count() > 3),
            ("USER_MANAGED_NETWORKING", networks.user_managed),
            ("CLUSTER_MANAGED_NETWORKING", !networks.user_managed),
            ("USER_MANAGED_LOAD_BALANCER", networks.user_load_balancer()),
            ("VIP_AUTO_ALLOC", networks.dhcp_vips),
            ("DUAL_STACK", stack.len() > 1),
            ("DUAL_STACK_PRIMARY_IPV6", stack.len() > 1 && stack[0] == crate::network::Family::V6),
            ("DUAL_STACK_VIPS", networks.api_vips.len() > 1),
        ];
        let operators = settings
            .openshift()
            .olm
            .resolve(self.has_one_control_plane())
            .into_iter()
            .map(|chosen| chosen.operator.feature.as_str());
        let switched_on = switches.into_iter().filter(|(_, on)| *on).map(|(id, _)| id);
        feature::of_platform(&settings.platform)
            .iter()
            .copied()
            .chain(switched_on)
            .chain(plugin)
            .chain(operators)
            .collect()
    }
}
