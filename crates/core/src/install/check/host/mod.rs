//! The checks of one host, as a table.

mod dns;
mod hardware;
mod network;
mod node;
mod peers;

use std::sync::LazyLock;

use formwork_api::{
    installer::catalog::Quantities,
    vocabulary::{Architecture, Role},
};
use jiff::Timestamp;

use super::{Check, Finding, Gate, Outcome, Waivers, olm};
use crate::{
    Config,
    catalog::{olm::Chosen, requirements::Profile},
    model::{Cluster, ClusterState, Contact, Host, hardware::Hardware},
    value::{DistributionKind, Traits, Version},
};

pub const MANDATORY: &[&str] = &[
    "connected",
    "has-inventory",
    "inventory-not-fully-truncated",
    "machine-cidr-defined",
    "hostname-unique",
    "hostname-valid",
];

/// Where a host is judged.
#[derive(Clone, Copy)]
pub(crate) enum Place<'a> {
    Cluster {
        state: &'a ClusterState,
        operators: &'a [Chosen],
    },
    /// In an infra-env of this version, waiting for a cluster.
    Pool(&'a Version),
}

impl<'a> Place<'a> {
    pub fn version(self) -> &'a Version {
        match self {
            Self::Cluster { state, .. } => &state.cluster().version,
            Self::Pool(version) => version,
        }
    }

    pub fn cluster(self) -> Option<&'a Cluster> {
        match self {
            Self::Cluster { state, .. } => Some(state.cluster()),
            Self::Pool(_) => None,
        }
    }

    /// What `host` needs in `role`, with the extras of the chosen operators.
    pub fn needs(self, host: &Host, role: Role, config: &Config) -> Quantities {
        let Self::Cluster { state, operators } = self else {
            return config.requirements.least(
                self.version(),
                &[Profile::Master, Profile::Worker, Profile::Arbiter][..self.version().traits().roles.len()],
            );
        };
        let profile = Profile::of(state.cluster(), role, host.hardware.as_deref(), config);
        let mut needs = config.requirements.figures(self.version(), profile);
        for Chosen { operator, .. } in operators.iter().filter(|_| !host.day2) {
            let (cores, ram_mib) = olm::extra(operator, state, operators, host, role);
            needs.cpu_cores = needs.cpu_cores.saturating_add(cores);
            needs.ram_mib += ram_mib;
        }
        needs
    }
}

impl Profile {
    pub fn of(cluster: &Cluster, role: Role, hardware: Option<&Hardware>, config: &Config) -> Self {
        let is_edge = |hardware: &Hardware| {
            hardware.architecture() == Some(Architecture::Arm64)
                && config.edge_worker_products.contains(&hardware.product().replace(' ', "").to_lowercase())
        };
        match role {
            Role::Master if cluster.is_single_node_openshift() => Self::SingleNode,
            Role::Master => Self::Master,
            Role::Arbiter => Self::Arbiter,
            Role::Worker | Role::AutoAssign if hardware.is_some_and(is_edge) => Self::EdgeWorker,
            Role::Worker | Role::AutoAssign => Self::Worker,
        }
    }
}

/// A host, with all that its checks look at.
pub(crate) struct Subject<'a> {
    pub host: &'a Host,
    pub contact: Contact,
    pub place: Place<'a>,
    pub config: &'a Config,
    /// What its effective role needs.
    pub needs: Quantities,
    /// When it was last heard from, if that is too long ago.
    pub silent_since: Option<Timestamp>,
}

impl<'a> Subject<'a> {
    fn hardware(&self) -> Result<&'a Hardware, Outcome> {
        self.host.hardware.as_deref().ok_or(Outcome::pending("Waiting for the host's inventory."))
    }

    /// The host's cluster. A check that asks for it does not apply to a host that has none.
    fn state(&self) -> Result<&'a ClusterState, Outcome> {
        match self.place {
            Place::Cluster { state, .. } => Ok(state),
            Place::Pool(_) => Err(Outcome::Hidden),
        }
    }

    fn cluster(&self) -> Result<&'a Cluster, Outcome> {
        self.state().map(ClusterState::cluster)
    }

    fn traits(&self) -> &'static Traits {
        self.place.version().traits()
    }
}

/// A check may leave early with `?`; either side is its outcome.
type Verdict = Result<Outcome, Outcome>;

fn only_if(applies: bool) -> Result<(), Outcome> {
    if applies { Ok(()) } else { Err(Outcome::Hidden) }
}

fn pass_if(exempt: bool) -> Result<(), Outcome> {
    if exempt { Err(Outcome::Pass) } else { Ok(()) }
}

struct Row {
    check: Check,
    /// The one distribution that it is for, if not both.
    only: Option<DistributionKind>,
    run: fn(&Subject<'_>) -> Verdict,
}

macro_rules! table {
    ($($category:literal { $($id:literal, $gate:ident, $only:expr, $run:expr, $passed:literal;)+ })+) => {
        &[$($(Row { check: Check { id: $id, category: $category, gate: Gate::$gate, passed: $passed }, only: $only, run: $run },)+)+]
    };
}

const BOTH: Option<DistributionKind> = None;
const OPENSHIFT: Option<DistributionKind> = Some(DistributionKind::OpenShift);
const KUBERNETES: Option<DistributionKind> = Some(DistributionKind::Kubernetes);

static TABLE: &[Row] = table! {
    "hardware" {
        "has-inventory", Inventory, BOTH, hardware::has_inventory, "The host has reported its hardware.";
        "inventory-not-fully-truncated", Inventory, BOTH, hardware::not_fully_truncated, "The inventory is usable.";
        "inventory-not-partially-truncated", None, BOTH, hardware::not_partly_truncated, "The inventory is whole.";
        "has-min-cpu-cores", Minimum, BOTH, hardware::least_cores, "It has enough cores for some role.";
        "has-min-memory", Minimum, BOTH, hardware::least_memory, "It has enough memory for some role.";
        "has-min-valid-disks", Minimum, OPENSHIFT, hardware::has_disk, "It has a disk to install on.";
        "has-min-valid-disks", Ready, KUBERNETES, node::free_space, "It has room for the node's data.";
        "compatible-with-cluster-platform", Minimum, BOTH, hardware::suits_platform, "It suits the cluster's platform.";
        "disk-encryption-requirements-satisfied", Minimum, OPENSHIFT, hardware::can_encrypt, "Its disk can be encrypted.";
        "has-cpu-cores-for-role", Ready, BOTH, hardware::role_cores, "It has enough cores for its role.";
        "has-memory-for-role", Ready, BOTH, hardware::role_memory, "It has enough memory for its role.";
        "hostname-unique", Ready, BOTH, hardware::name_unique, "No other host has its name.";
        "hostname-valid", Ready, BOTH, hardware::name_valid, "Its name is valid.";
        "host-id-unique", Ready, BOTH, hardware::id_unique, "No other machine has its id.";
        "sufficient-installation-disk-speed", Ready, OPENSHIFT, hardware::disk_speed, "The disk has not failed its test.";
        "sufficient-installation-disk-speed", Ready, KUBERNETES, node::disk_speed, "Its disk syncs quickly enough.";
        "vsphere-disk-uuid-enabled", Ready, OPENSHIFT, hardware::vsphere_uuids, "Its disks have UUIDs.";
        "compatible-agent", Ready, BOTH, hardware::agent, "It runs the right agent.";
        "no-skip-installation-disk", Ready, OPENSHIFT, hardware::install_disk_not_skipped, "Its install disk may be formatted.";
        "no-skip-missing-disk", Ready, OPENSHIFT, hardware::skipped_disks_present, "Every disk to be spared is present.";
        "node-prerequisites-satisfied", Ready, KUBERNETES, node::prerequisites, "Its kernel and cgroups can run a node.";
    }
    "network" {
        "connected", Connection, BOTH, network::connected, "The host is in contact.";
        "media-connected", Connection, OPENSHIFT, network::media, "Its boot media is readable.";
        "machine-cidr-defined", Input, BOTH, network::machine_network_known, "The machine network is known or not needed.";
        "belongs-to-machine-cidr", Ready, BOTH, network::in_machine_network, "It has the addresses that the cluster needs.";
        "belongs-to-majority-group", Ready, BOTH, peers::in_majority, "It and the other hosts reach each other.";
        "ignition-downloadable", Ready, OPENSHIFT, network::ignition, "It can fetch its Ignition from the cluster.";
        "valid-platform-network-settings", Ready, BOTH, network::platform_allows_vips, "Its platform suits the networking.";
        "has-default-route", Ready, OPENSHIFT, network::default_route, "It has a default route.";
        "has-default-route", None, KUBERNETES, network::default_route, "It has a default route.";
        "sufficient-network-latency-requirement-for-role", Ready, BOTH, peers::latency, "Latency is within its role's limit.";
        "sufficient-packet-loss-requirement-for-role", Ready, BOTH, peers::loss, "Packet loss is within its role's limit.";
        "api-domain-name-resolved-correctly", Ready, BOTH, dns::api, "The api name resolves, or need not.";
        "api-int-domain-name-resolved-correctly", Ready, OPENSHIFT, dns::api_int, "The api-int name resolves, or need not.";
        "apps-domain-name-resolved-correctly", Ready, OPENSHIFT, dns::apps, "The apps names resolve, or need not.";
        "dns-wildcard-not-configured", Ready, OPENSHIFT, dns::no_wildcard, "No wildcard covers the cluster's domain.";
        "non-overlapping-subnets", Ready, BOTH, network::subnets_apart, "Its NICs are in separate subnets.";
        "host-networks-reachable", None, BOTH, network::outside_inner_networks, "The cluster's networks hide none of its own.";
        "time-synced-between-host-and-service", Ready, BOTH, network::clock, "Its clock agrees with the server's.";
        "no-ip-collisions-in-network", Ready, BOTH, peers::no_collisions, "No other machine answers for its addresses.";
        "no-iscsi-nic-belongs-to-machine-cidr", Ready, OPENSHIFT, network::iscsi_apart, "iSCSI has a network of its own.";
        "container-images-available", Preparation, OPENSHIFT, network::images, "No image has failed to pull.";
        "ntp-synced", None, BOTH, network::ntp, "Its clock follows an NTP server.";
        "mtu-valid", None, OPENSHIFT, peers::mtu, "Full-size packets reach every peer.";
        "mtu-valid", Ready, KUBERNETES, peers::mtu, "Full-size packets reach every peer.";
        "address-permanent", None, KUBERNETES, node::permanent_address, "Its address is no lease.";
        "ports-available", Ready, KUBERNETES, node::ports, "The ports that it needs are free.";
        "firewall-admits-cluster", Ready, KUBERNETES, node::firewall, "Its firewall lets the cluster's traffic in and through.";
    }
};

/// Every host check's id, the operators' included.
pub fn ids() -> Vec<&'static str> {
    TABLE.iter().map(|row| row.check.id).chain(olm::host_checks().iter().map(|check| check.id)).collect()
}

/// Whether a failure of this check never holds a host back.
pub fn only_informs(id: &str) -> bool {
    TABLE.iter().any(|row| row.check.id == id && row.check.gate == Gate::None)
}

pub use dns::names_to_resolve;
pub(crate) use hardware::enough_memory;
pub use hardware::suits_platform_of;

/// The checks that other hosts can turn before the install, OLM operators' aside. Debug builds see that no other does.
const ABOUT_PEERS: [&str; 6] = [
    "hostname-unique",
    "belongs-to-majority-group",
    "sufficient-network-latency-requirement-for-role",
    "sufficient-packet-loss-requirement-for-role",
    "no-ip-collisions-in-network",
    "mtu-valid",
];

/// Whether the findings stand, after a change to other hosts alone.
pub(crate) fn still_stand(subject: &Subject<'_>, findings: &[Finding]) -> bool {
    static ROWS: LazyLock<Vec<&Row>> =
        LazyLock::new(|| TABLE.iter().filter(|row| ABOUT_PEERS.contains(&row.check.id)).collect());
    let earlier = findings.iter().filter(|finding| ROWS.iter().any(|row| std::ptr::eq(&row.check, finding.check)));
    let stand = findings_of(subject, ROWS.iter().copied()).iter().eq(earlier);
    debug_assert!(!stand || run(subject) == findings, "a check that other hosts can turn is not in ABOUT_PEERS");
    stand
}

/// Whether no check that looks at other hosts has anything to say. Only one that has names any of them.
pub(crate) fn names_no_peer(findings: &[Finding]) -> bool {
    let has_passed = |finding: &Finding| {
        matches!(
            finding.status,
            formwork_api::vocabulary::CheckStatus::Success | formwork_api::vocabulary::CheckStatus::Disabled
        )
    };
    findings.iter().all(|finding| has_passed(finding) || !ABOUT_PEERS.contains(&finding.check.id))
}

pub(crate) fn run(subject: &Subject<'_>) -> Vec<Finding> {
    findings_of(subject, TABLE.iter())
}

fn findings_of(subject: &Subject<'_>, rows: impl Iterator<Item = &'static Row>) -> Vec<Finding> {
    let ignored = subject.cluster().ok().map(|cluster| &cluster.spec.ignored_host_checks);
    let waivers = Waivers { ignored, disabled: &subject.config.disabled_host_checks, mandatory: MANDATORY };
    let distribution = subject.place.version().distribution();
    let rows = rows.filter(|row| row.only.is_none_or(|only| only == distribution));
    let outcomes = rows.map(|row| (&row.check, (row.run)(subject).unwrap_or_else(|early| early)));
    let mut findings: Vec<Finding> =
        outcomes.filter_map(|(check, outcome)| Finding::new(check, outcome, waivers)).collect();
    if let Place::Cluster { state, operators } = subject.place {
        findings.extend(operators.iter().filter_map(|Chosen { operator, .. }| {
            let outcome = olm::host_outcome(operator, state, operators, subject.host, subject.host.effective_role());
            Finding::new(olm::check_of(olm::host_checks(), operator)?, outcome, waivers)
        }));
    } else {
        // Until a host has a cluster, only the least hardware and a valid name are asked of it.
        let later = findings.iter_mut().filter(|it| it.check.gate == Gate::Ready && it.check.id != "hostname-valid");
        later.for_each(|finding| finding.blocks = false);
    }
    findings
}
