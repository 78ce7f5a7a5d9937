//! The settings that Kubernetes refuses.

use std::collections::BTreeMap;

use formwork_api::{
    definition::DefinedHost,
    formation::Purpose,
    vocabulary::{NetworkType, PlatformType, RoleSet},
};

use crate::{
    Problems,
    model::{Cluster, Formation, OpenShiftSpec},
};

/// Schedulers and volumes rely on these, and to take one out of a host's labels would delete it from the node.
const NODES_OWN_LABELS: &[&str] =
    &["kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch", "node-role.kubernetes.io/control-plane"];

impl Cluster {
    /// Names each setting that Kubernetes on a running Linux cannot honour. `asked` is what was asked of OpenShift's.
    pub(crate) fn refuse_what_kubernetes_lacks(&self, asked: &OpenShiftSpec, problems: &mut Problems) {
        const OWN_SYSTEM: &str = "nodes keep their own operating system; set this there";
        let networks = &self.spec.networks;
        let plugin = "leave it unset for Formwork's pod network, or set None and bring your own";
        let refusals = [
            (
                self.is_before_install() && !self.traits().control_plane_counts.contains(&self.control_plane_count()),
                "control_plane_count",
                "etcd needs 1, 3 or 5 members",
            ),
            (
                !matches!(self.spec.platform.kind, PlatformType::Baremetal | PlatformType::None),
                "platform.type",
                "use baremetal or none",
            ),
            (networks.plugin.is_some_and(|it| it != NetworkType::None), "network_type", plugin),
            (networks.dhcp_vips, "vip_dhcp_allocation", "set api_vips and ingress_vips"),
            (networks.pods.len() > networks.families().len(), "cluster_networks", "use one network of each family"),
            (
                networks.user_load_balancer() && networks.user_managed,
                "load_balancer.type",
                "with user-managed networking the load balancer is yours already",
            ),
            (!asked.ssh_keys.is_empty(), "ssh_public_key", OWN_SYSTEM),
            (!asked.time_sources.additional.is_empty(), "additional_ntp_source", OWN_SYSTEM),
            (!asked.time_sources.exclusive.is_empty(), "ntp_sources", OWN_SYSTEM),
            (asked.hyperthreading != RoleSet::All, "hyperthreading", OWN_SYSTEM),
            (asked.encryption.roles != RoleSet::None, "disk_encryption", OWN_SYSTEM),
            (!asked.olm.operators.is_empty(), "olm_operators", "there is no OLM; upload manifests instead"),
            (!asked.olm.bundles.is_empty(), "operator_bundles", "there is no OLM; upload manifests instead"),
            (asked.ignition_endpoint != Default::default(), "ignition_endpoint", "nodes use no Ignition"),
            (!asked.api_host.is_empty(), "api_vip_dns_name", "it is for adding hosts to OpenShift"),
        ];
        for (_, field, remedy) in refusals.into_iter().filter(|(refused, ..)| *refused) {
            problems.invalid(field, format!("Kubernetes {} cannot honour this: {remedy}", self.version));
        }
        // kube-apiserver and kube-controller-manager refuse to start with ranges larger than these.
        for (index, network) in
            networks.services.iter().enumerate().filter(|(_, it)| it.max_prefix_len() - it.prefix_len() > 20)
        {
            let message =
                format!("{network} is too large for Kubernetes: use /{} or longer", network.max_prefix_len() - 20);
            problems.invalid(&format!("service_networks[{index}].cidr"), message);
        }
        for (index, pods) in networks.pods.iter().enumerate().filter(|(_, pods)| pods.node_capacity() > 1 << 16) {
            let message = format!(
                "Kubernetes cuts {} into at most 65,536 blocks: use /{} or shorter",
                pods.cidr,
                pods.cidr.prefix_len() + 16
            );
            problems.invalid(&format!("cluster_networks[{index}].host_prefix"), message);
        }
    }

    pub(crate) fn refuse_what_a_kubernetes_host_lacks(&self, given: &DefinedHost, at: &str, problems: &mut Problems) {
        if !self.is_kubernetes() {
            return;
        }
        let keys = [
            ("disk", given.disk.is_some()),
            ("keep_disks", given.keep_disks.is_some()),
            ("installer_args", given.installer_args.is_some()),
            ("ignition", given.ignition.is_some()),
            ("machine_config_pool", given.machine_config_pool.is_some()),
            ("fencing", given.fencing.is_some()),
        ];
        for (key, _) in keys.into_iter().filter(|(_, is_given)| *is_given) {
            problems
                .invalid(&format!("{at}.{key}"), "is only for OpenShift: a Kubernetes node keeps its system and disks");
        }
    }

    pub(crate) fn refuse_nodes_own_labels(&self, labels: &BTreeMap<String, String>, problems: &mut Problems) {
        if !self.is_kubernetes() {
            return;
        }
        for key in labels.keys().filter(|key| NODES_OWN_LABELS.contains(&key.as_str())) {
            problems.invalid("node_labels", format!("{key} says what the node is, and cannot be set"));
        }
    }

    pub(crate) fn refuse_overlay_without_pod_network(&self, asked: &Formation, problems: &mut Problems) {
        if self.is_kubernetes() && asked.network(Purpose::Overlay).is_some() && self.spec.networks.plugin.is_some() {
            problems.invalid("networks", "an overlay network needs Formwork's own pod network: unset network_type");
        }
    }
}
