//! Every field of a cluster: what each way in calls it, and what a change to it does to a running Kubernetes cluster.
//!
//! The refusals, the translation of problems, the difference that `apply` shows and the manual's table all come from here.

use formwork_api::definition::Effect::{self, Fixed, Live, Rolling};
use jiff::Timestamp;

use super::definition::changed_cluster_keys;
use crate::{Problems, Refusal, model::ClusterState};

pub struct Field {
    /// In a definition. It stands for all the keys inside it, but for those that have a row of their own.
    pub key: &'static str,
    /// In the installer API, where that has it.
    pub installer_name: Option<&'static str>,
    pub effect: Effect,
    /// What to do in place of a change that is refused, or what else there is to know.
    pub remark: &'static str,
}

const fn field(key: &'static str, installer_name: &'static str, effect: Effect, remark: &'static str) -> Field {
    let installer_name = if installer_name.is_empty() { None } else { Some(installer_name) };
    Field { key, installer_name, effect, remark }
}

const REINSTALL: &str = "Another value needs a new cluster, or `formwork cluster reset`, which erases this one";
const REJOIN: &str = "Remove the member, and let it join again";

pub const FIELDS: &[Field] = &[
    field("cluster.name", "name", Fixed, REINSTALL),
    field("cluster.version", "openshift_version", Rolling, "A later one is an upgrade, and an earlier one is refused"),
    field("cluster.architecture", "cpu_architecture", Fixed, REINSTALL),
    field("cluster.domain", "base_dns_domain", Fixed, "Give the API further names with `kubernetes.api_server.names`"),
    field(
        "cluster.control_planes",
        "control_plane_count",
        Fixed,
        "The control plane grows by a join or a host's `role`, and shrinks by `formwork member remove`",
    ),
    field("cluster.host_count", "", Live, ""),
    field(
        "cluster.vips.api",
        "api_vips",
        Rolling,
        "Proven free first. Kubeconfigs with the old address must be fetched again",
    ),
    field("cluster.vips.ingress", "ingress_vips", Live, "Proven free first"),
    field("cluster.vips.from_dhcp", "vip_dhcp_allocation", Fixed, REINSTALL),
    field("cluster.machine_networks", "machine_networks", Fixed, REINSTALL),
    field("cluster.pod_networks", "cluster_networks", Fixed, REINSTALL),
    field("cluster.service_networks", "service_networks", Fixed, REINSTALL),
    field("cluster.network_type", "network_type", Fixed, REINSTALL),
    field("cluster.platform", "platform", Fixed, REINSTALL),
    field("cluster.load_balancer", "load_balancer.type", Fixed, REINSTALL),
    field("cluster.schedulable_control_planes", "schedulable_masters", Live, "Pods that run there already stay"),
    field("cluster.proxy.http", "http_proxy", Rolling, ""),
    field("cluster.proxy.https", "https_proxy", Rolling, ""),
    field("cluster.proxy.no_proxy", "no_proxy", Rolling, ""),
    field("cluster.tags", "tags", Live, ""),
    field("cluster.pull_secret", "pull_secret", Live, ""),
    field("cluster.ignored_checks", "", Live, "They are held against joiners"),
    field("formation", "", Fixed, "`formwork network set-mtu` changes an MTU"),
    field("hosts.name", "host_name", Fixed, REJOIN),
    field("hosts.role", "host_role", Rolling, "A worker can become a control-plane node, and not the other way round"),
    field("hosts.labels", "node_labels", Live, ""),
    field("hosts.links", "", Fixed, REJOIN),
    field("hosts.mgmt", "", Fixed, REJOIN),
    field("manifests", "", Live, "Objects that leave the list are deleted, unless they can hold data"),
    field("kubernetes.kubelet", "", Rolling, ""),
    field("kubernetes.api_server", "", Rolling, ""),
    field("kubernetes.controller_manager", "", Rolling, ""),
    field("kubernetes.scheduler", "", Rolling, ""),
    field("kubernetes.etcd", "", Rolling, ""),
    field("kubernetes.kube_proxy", "", Rolling, ""),
    field("kubernetes.containerd", "", Rolling, ""),
    field("kubernetes.registries", "", Live, ""),
    field("kubernetes.snapshots", "", Live, ""),
    field("kubernetes.load_balancer", "", Live, "Services keep the addresses that they have"),
    field("kubernetes.disable", "", Live, "Volumes that exist stay"),
];

/// Those that only OpenShift has, and whose key differs from the installer API's name. No installed cluster takes a change.
const OF_OPENSHIFT: &[(&str, &str)] = &[
    ("ocp_release_image", "cluster.release_image"),
    ("ssh_public_key", "cluster.ssh_keys"),
    ("additional_ntp_source", "cluster.additional_ntp_sources"),
    ("olm_operators", "cluster.operators"),
];

/// Each name of the installer API's cluster with the definition's key. The empty name stands for all that are left.
pub(super) fn cluster_keys() -> Vec<(&'static str, &'static str)> {
    let own = FIELDS.iter().filter(|field| field.key.starts_with("cluster."));
    let own = own.filter_map(|field| Some((field.installer_name?, field.key)));
    own.chain(OF_OPENSHIFT.iter().copied()).chain([("", "cluster")]).collect()
}

/// The row for a path of a definition, such as `hosts[node-1].labels.zone`.
pub fn field_at(path: &str) -> Option<&'static Field> {
    let plain = match (path.split_once('['), path.split_once(']')) {
        (Some((list, _)), Some((_, rest))) => format!("{list}{rest}"),
        _ => path.to_owned(),
    };
    let holds =
        |field: &&Field| plain.strip_prefix(field.key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    FIELDS.iter().find(holds)
}

impl ClusterState {
    /// Refuses a change to `what` unless the cluster is editable, or is one that follows its spec while it runs.
    pub(crate) fn require_changeable(&self, what: &str, now: Timestamp) -> Result<(), Refusal> {
        match self.cluster().is_managed() {
            true => self.require_up_to_date(now),
            false => self.require_editable(what),
        }
    }

    /// What a running cluster cannot follow of the change from `before`, at the definition's keys.
    pub(super) fn unfollowable(&self, before: &Self) -> Problems {
        let mut problems = Problems::default();
        if !before.cluster().is_managed() {
            return problems;
        }
        let name = &before.cluster().name;
        for key in changed_cluster_keys(before, self) {
            match field_at(&key) {
                Some(Field { effect: Live | Rolling, .. }) => {}
                // An export leaves out the usual platform, and which that is depends on the count of control planes.
                Some(Field { key: "cluster.platform", .. })
                    if before.cluster().spec.platform == self.cluster().spec.platform => {}
                Some(Field { key, remark, .. }) => {
                    problems.invalid(key, format!("cannot change now that {name} is installed. {remark}"));
                }
                None => problems.invalid(&key, format!("cannot change now that {name} is installed")),
            }
        }
        if problems.is_empty() {
            self.refuse_unusable_vips(before, &mut problems);
            self.refuse_unasked_retry(before, &mut problems);
        }
        problems
    }

    /// Refuses a change to a running cluster's fixed fields, in the installer API's names.
    pub(super) fn refuse_fixed_fields(&self, before: &Self) -> Result<(), Refusal> {
        let mut problems = Problems::default();
        for problem in self.unfollowable(before).iter() {
            let name = field_at(&problem.field).and_then(|field| field.installer_name);
            problems.invalid(name.unwrap_or(&problem.field), &problem.message);
        }
        problems.into_result()
    }
}
