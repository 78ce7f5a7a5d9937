//! Which distribution a release installs, and the table of what the shared code must know of each.

use formwork_api::vocabulary::Role;
use jiff::SignedDuration;

use super::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DistributionKind {
    /// OpenShift or OKD.
    OpenShift,
    Kubernetes,
}

/// Where a host's operating system comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostSystem {
    /// The host boots a discovery image, and the install writes a system to its disk.
    Written,
    /// The host keeps the Linux that it has, and its disks.
    Own,
}

/// Code that both distributions share asks this what it needs to know, and not which of them it serves.
pub struct Traits {
    pub name: &'static str,
    pub host_system: HostSystem,
    pub roles: &'static [Role],
    pub control_plane_counts: &'static [u8],
    /// With fewer workers than this, pods run on the control plane too.
    pub workers_for_all_pods: usize,
    /// How many of a cluster's workers its install cannot do without.
    pub workers_needed: fn(usize) -> usize,
    /// Whether a cluster with one control-plane node is that node alone until it is installed.
    pub single_node_stands_alone: bool,
    /// Whether hosts may be in different networks, where the user provides load balancing.
    pub spans_networks: bool,
    /// Whether the cluster's pods can wait for a network plugin that the user applies during the install.
    pub installs_without_pod_network: bool,
    pub needs_pull_secret: bool,
    pub has_olm: bool,
    pub has_web_console: bool,
    /// Whether a probe that has not been answered yet is shown as a failure, as assisted-service shows it.
    pub fails_unanswered_probes: bool,
    /// For every stage of a host's install, if they all have the same.
    pub stage_limit: Option<SignedDuration>,
    pub clocks: ClockLimits,
    pub how_to_add_release: &'static str,
    pub how_to_set_clock: &'static str,
}

/// In seconds.
pub struct ClockLimits {
    pub between_hosts: i64,
    pub behind_server: i64,
    pub ahead_of_server: i64,
}

const OPENSHIFT: Traits = Traits {
    name: "OpenShift",
    host_system: HostSystem::Written,
    roles: &[Role::Master, Role::Worker, Role::Arbiter],
    control_plane_counts: &[1, 2, 3, 4, 5],
    workers_for_all_pods: 2,
    workers_needed: |all| if all < 2 { 0 } else { 2 },
    single_node_stands_alone: true,
    spans_networks: true,
    installs_without_pod_network: false,
    needs_pull_secret: true,
    has_olm: true,
    has_web_console: true,
    fails_unanswered_probes: true,
    stage_limit: None,
    clocks: ClockLimits { between_hosts: 300, behind_server: 20 * 60, ahead_of_server: 60 * 60 },
    how_to_add_release: "choose another, or add it to RELEASE_IMAGES",
    how_to_set_clock: "Name one that it can reach in additional_ntp_source",
};

const KUBERNETES: Traits = Traits {
    name: "Kubernetes",
    host_system: HostSystem::Own,
    roles: &[Role::Master, Role::Worker],
    control_plane_counts: &[1, 3, 5],
    workers_for_all_pods: 1,
    // It takes only minutes to install again, so any host that fails is reported as the failure that it is.
    workers_needed: |all| all,
    single_node_stands_alone: false,
    spans_networks: false,
    installs_without_pod_network: true,
    needs_pull_secret: false,
    has_olm: false,
    has_web_console: false,
    fails_unanswered_probes: false,
    stage_limit: Some(SignedDuration::from_mins(20)),
    clocks: ClockLimits { between_hosts: 60, behind_server: 5 * 60, ahead_of_server: 5 * 60 },
    how_to_add_release: "add it with `formwork release add`",
    how_to_set_clock: "Run chrony or the like on it",
};

impl Traits {
    /// Only what concerns disks and boot images asks this.
    pub fn writes_system(&self) -> bool {
        self.host_system == HostSystem::Written
    }
}

impl Version {
    pub fn distribution(&self) -> DistributionKind {
        if self.series().0 == 1 { DistributionKind::Kubernetes } else { DistributionKind::OpenShift }
    }

    pub fn traits(&self) -> &'static Traits {
        match self.distribution() {
            DistributionKind::OpenShift => &OPENSHIFT,
            DistributionKind::Kubernetes => &KUBERNETES,
        }
    }
}
