//! The checks of a cluster as a whole, as a table.

use formwork_api::vocabulary::{HostStatus, NetworkType, Role, VipType};
use ipnet::IpNet;
use jiff::SignedDuration;

use super::{Check, Finding, Gate, Outcome, StoredFinding, Waivers, olm};
use crate::{
    Config, Problem,
    catalog::olm::Chosen,
    deadline::spoken,
    install::vip::{self, Occupancy},
    model::{Cluster, ClusterState, Host},
    network::{Networks, families},
    openshift::installable::OVERRIDES,
    value::listed,
};

pub const MANDATORY: &[&str] = &[
    "api-vips-defined",
    "ingress-vips-defined",
    "all-hosts-are-ready-to-install",
    "hosts-match-definition",
    "sufficient-masters-count",
    "pull-secret-set",
];

struct Subject<'a> {
    state: &'a ClusterState,
    cluster: &'a Cluster,
    networks: &'a Networks,
    config: &'a Config,
}

type Row = (Check, fn(&Subject<'_>) -> Outcome);

macro_rules! table {
    ($($id:literal, $category:literal, $gate:ident, $run:expr, $passed:literal;)+) => {
        &[$((Check { id: $id, category: $category, gate: Gate::$gate, passed: $passed }, $run),)+]
    };
}

static TABLE: &[Row] = table! {
    "all-hosts-are-ready-to-install", "hosts-data", Ready, hosts_ready, "Every host is ready.";
    "api-vips-defined", "network", Input, |it| vips_defined(it, VipType::Api), "The API VIPs are set, or not needed.";
    "api-vips-valid", "network", Ready, |it| vips_valid(it, VipType::Api), "The API VIPs are usable, or not needed.";
    "cluster-cidr-defined", "network", Input, |it| is_set(!it.networks.pods.is_empty(), "cluster_networks"), "The cluster network is set.";
    "custom-manifests-requirements-satisfied", "network", Ready, plugin_manifests, "The network type has what it needs.";
    "dns-domain-defined", "network", Input, |it| is_set(it.cluster.domain().is_some(), "base_dns_domain"), "The base domain is set.";
    "hosts-match-definition", "hosts-data", Ready, hosts_as_defined, "The hosts are those that the definition lists.";
    "ingress-vips-defined", "network", Input, |it| vips_defined(it, VipType::Ingress), "The ingress VIPs are set, or not needed.";
    "ingress-vips-valid", "network", Ready, |it| vips_valid(it, VipType::Ingress), "The ingress VIPs are usable, or not needed.";
    "install-config-valid", "configuration", Ready, install_config, "The installer will take the cluster's settings.";
    "machine-cidr-defined", "network", Input, machine_network_known, "The machine network is known, or not needed.";
    "machine-cidr-equals-to-calculated-cidr", "network", Ready, machine_network_matches, "The machine network is the hosts' own.";
    "network-prefix-valid", "network", Ready, pod_blocks, "The cluster network has a block for every node.";
    "network-type-valid", "network", Ready, plugin_valid, "The network type suits the cluster.";
    "networks-same-address-families", "network", Ready, same_families, "The networks are of the same families.";
    "no-cidrs-overlapping", "network", Ready, no_overlaps, "The networks do not overlap.";
    "ntp-server-configured", "network", Ready, clocks_agree, "The hosts' clocks agree.";
    "platform-requirements-satisfied", "configuration", None, platform_manifests, "The platform has what it needs.";
    "pull-secret-set", "configuration", Input, pull_secret, "The pull secret is set, or not needed.";
    "service-cidr-defined", "network", Input, |it| is_set(!it.networks.services.is_empty(), "service_networks"), "The service network is set.";
    "sufficient-masters-count", "hosts-data", Ready, control_plane, "The control plane has the hosts that it needs.";
};

fn checks() -> impl Iterator<Item = &'static Check> {
    TABLE.iter().map(|(check, _)| check).chain(olm::cluster_checks())
}

/// Every cluster check's id, the operators' included.
pub fn ids() -> Vec<&'static str> {
    checks().map(|check| check.id).collect()
}

pub(crate) fn from_stored(stored: Vec<StoredFinding>) -> Vec<Finding> {
    let restore = |StoredFinding { id, status, blocks, detail }| {
        Some(Finding { check: checks().find(|check| check.id == id)?, status, blocks, detail })
    };
    stored.into_iter().filter_map(restore).collect()
}

pub(crate) fn run(state: &ClusterState, operators: &[Chosen], config: &Config) -> Vec<Finding> {
    let cluster = state.cluster();
    let subject = Subject { state, cluster, networks: &cluster.spec.networks, config };
    let ignored = Some(&cluster.spec.ignored_cluster_checks);
    let waivers = Waivers { ignored, disabled: &config.disabled_cluster_checks, mandatory: MANDATORY };
    let own = TABLE.iter().map(|(check, run)| (check, run(&subject)));
    let of_operators = operators.iter().filter_map(|Chosen { operator, .. }| {
        Some((
            olm::check_of(olm::cluster_checks(), operator)?,
            olm::cluster_outcome(operator, state, operators, config),
        ))
    });
    let notice = olm::gpu_notice(operators).map(|check| (check, Outcome::Pass));
    own.chain(of_operators).chain(notice).filter_map(|(check, outcome)| Finding::new(check, outcome, waivers)).collect()
}

const NO_HOSTS: &str = "Waiting for a host's inventory.";
const NO_NETWORKS: &str = "Waiting for the cluster's networks.";

impl Subject<'_> {
    fn has_inventory(&self) -> bool {
        self.state.hosts.hosts().any(|host| host.hardware.is_some())
    }

    fn host_networks(&self) -> String {
        listed(self.state.host_networks().into_keys())
    }

    fn lacks_networks(&self) -> bool {
        let Networks { pods, services, machine, .. } = self.networks;
        pods.is_empty() || services.is_empty() || (machine.is_empty() && self.cluster.needs_machine_network())
    }
}

fn is_set(set: bool, field: &str) -> Outcome {
    Outcome::require(set, || format!("The cluster has no {field}. Set it."))
}

fn pull_secret(it: &Subject<'_>) -> Outcome {
    is_set(it.cluster.spec.pull_secret.is_some() || !it.cluster.traits().needs_pull_secret, "pull_secret")
}

fn machine_network_known(it: &Subject<'_>) -> Outcome {
    if !it.cluster.needs_machine_network() || !it.networks.machine.is_empty() {
        Outcome::Pass
    } else if !it.has_inventory() {
        Outcome::pending(NO_HOSTS)
    } else {
        let or_vips = if it.networks.holds_vips() && !it.networks.dhcp_vips { ", or VIPs in one of them" } else { "" };
        Outcome::Fail(format!(
            "The machine network is not known; the hosts are in [{}]. Set machine_networks{or_vips}.",
            it.host_networks()
        ))
    }
}

fn vips_defined(it: &Subject<'_>, kind: VipType) -> Outcome {
    if it.networks.user_managed || !it.networks.vips(kind).is_empty() {
        Outcome::Pass
    } else if !it.networks.dhcp_vips {
        Outcome::Fail(format!(
            "The cluster has no {kind} VIP. Set {kind}_vips to a free address in the hosts' network."
        ))
    } else if it.networks.machine.is_empty() {
        Outcome::pending("Waiting for the machine network, to ask DHCP for the VIPs.")
    } else {
        let mac = vip::dhcp_mac(it.cluster.id, kind);
        Outcome::Fail(format!(
            "DHCP has not leased the {kind} VIP yet. If this lasts over two minutes, check that it serves the MAC {mac}."
        ))
    }
}

fn vips_valid(it: &Subject<'_>, kind: VipType) -> Outcome {
    let vips = it.networks.vips(kind);
    if it.networks.user_managed {
        return Outcome::Pass;
    } else if vips.is_empty() || it.networks.machine.is_empty() || !it.has_inventory() {
        return Outcome::pending("Waiting for the VIPs, the machine network and a host's inventory.");
    }
    let mut unknown = None;
    for (index, &address) in vips.iter().enumerate() {
        let taken = match vip::misplaced(it.networks, index, address) {
            Some(fault) => fault,
            None if it.networks.user_load_balancer() => continue,
            None => match vip::occupancy(it.state, address) {
                Occupancy::Free => continue,
                Occupancy::Unknown => {
                    unknown = Some(address);
                    continue;
                }
                Occupancy::Taken(by) => format!("{address} {by}"),
            },
        };
        let free = listed(vip::alternatives(it.state, address));
        let such_as = if free.is_empty() { free } else { format!(", such as {free}") };
        return Outcome::Fail(format!("The {kind} VIP {taken}. Choose a free address{such_as}."));
    }
    match unknown.map(|address| format!("No host has probed {address} yet. Wait for the hosts' next round.")) {
        Some(awaited) if it.cluster.traits().fails_unanswered_probes => Outcome::Fail(awaited),
        Some(awaited) => Outcome::Pending(awaited.into()),
        None => Outcome::Pass,
    }
}

fn machine_network_matches(it: &Subject<'_>) -> Outcome {
    if !it.networks.holds_vips() {
        return Outcome::Pass;
    } else if it.networks.api_vips.is_empty() || !it.has_inventory() {
        return Outcome::pending("Waiting for the VIPs and a host's inventory.");
    }
    let all = || it.state.hosts.hosts().flat_map(|host| host.hardware.iter().flat_map(|it| it.addresses()));
    let fault = |(index, vip): (usize, &std::net::IpAddr)| match it.networks.machine.get(index) {
        Some(network) if all().any(|(_, own)| own.trunc() == *network) => None,
        Some(network) if all().any(|(_, own)| network.contains(&own.addr())) => Some(format!(
            "The machine network {network} must have the prefix length of the hosts' own network; they are in [{}]",
            it.host_networks()
        )),
        Some(network) => {
            Some(format!("No host is in the machine network {network}; they are in [{}]", it.host_networks()))
        }
        None => Some(format!("No host's network holds the VIP {vip}; they are in [{}]", it.host_networks())),
    };
    Outcome::of_faults(
        it.networks.api_vips.iter().enumerate().filter_map(fault),
        "Correct machine_networks and the VIPs, or the hosts' addresses.",
    )
}

fn no_overlaps(it: &Subject<'_>) -> Outcome {
    match Outcome::of_faults(it.networks.overlaps(), "Change one of each pair.") {
        Outcome::Pass if it.lacks_networks() => Outcome::pending(NO_NETWORKS),
        outcome => outcome,
    }
}

fn same_families(it: &Subject<'_>) -> Outcome {
    if it.lacks_networks() {
        return Outcome::pending(NO_NETWORKS);
    }
    let stack = it.networks.families();
    let fault = |(kind, list): (&str, &Vec<IpNet>)| {
        let own = families(list.iter().copied());
        (!own.is_empty() && own != stack)
            .then(|| format!("The {kind} networks are {}, and the cluster networks {}", listed(own), listed(&stack)))
    };
    let lists = [("service", &it.networks.services), ("machine", &it.networks.machine)];
    Outcome::of_faults(lists.into_iter().filter_map(fault), "Give every list the same families, in the same order.")
}

fn pod_blocks(it: &Subject<'_>) -> Outcome {
    if it.networks.pods.is_empty() {
        return Outcome::pending(NO_NETWORKS);
    }
    Outcome::of_faults(pod_block_faults(it.cluster, it.state.hosts.len()), "Change cluster_networks.")
}

/// Why the pod networks have no block of a useful size for each of this many hosts.
pub(crate) fn pod_block_faults(cluster: &Cluster, hosts: usize) -> Vec<String> {
    let networks = &cluster.spec.networks;
    let needed = if hosts == 1 { 1 } else { hosts.max(4) as u128 };
    let pods = networks.pods.iter().map(|&pods| match cluster.plugin_cuts_pod_blocks() {
        // Other plugins cut their own blocks; assume the smallest usual ones.
        true => crate::network::PodNetwork { host_prefix: if pods.cidr.addr().is_ipv4() { 25 } else { 64 }, ..pods },
        false => pods,
    });
    let mut faults: Vec<String> = pods.clone().filter_map(|pods| pods.cramped()).collect();
    for family in networks.families() {
        let own = pods.clone().filter(|pods| crate::network::Family::of_net(&pods.cidr) == family);
        let blocks = own.clone().map(|pods| pods.node_capacity()).fold(0, u128::saturating_add);
        if blocks < needed {
            faults.push(format!(
                "{} has room for {blocks} nodes, and {needed} are needed",
                listed(own.map(|pods| pods.cidr))
            ));
        }
    }
    faults
}

fn plugin_valid(it: &Subject<'_>) -> Outcome {
    let fault = match it.networks.plugin {
        Some(NetworkType::OpenShiftSdn) if it.networks.has_ipv6() => "OpenShiftSDN does not carry IPv6",
        Some(NetworkType::OpenShiftSdn) if it.cluster.has_one_control_plane() => {
            "OpenShiftSDN does not run on a single node"
        }
        Some(NetworkType::OvnKubernetes) if it.networks.dhcp_vips => "OVNKubernetes cannot take its VIPs from DHCP",
        _ => return Outcome::Pass,
    };
    Outcome::Fail(format!("{fault}. Choose another network_type."))
}

fn plugin_manifests(it: &Subject<'_>) -> Outcome {
    match it.cluster.network_plugin() {
        None | Some(Ok(NetworkType::OvnKubernetes | NetworkType::OpenShiftSdn)) => Outcome::Pass,
        // The Kubernetes API works without a pod network, so its user can apply one during the install.
        Some(_) if it.cluster.traits().installs_without_pod_network || it.state.user_manifests().next().is_some() => {
            Outcome::Pass
        }
        Some(plugin) => {
            let plugin = plugin.map_or_else(|name| name, |plugin| plugin.to_string());
            Outcome::Fail(format!(
                "The network type {plugin} is not part of OpenShift, and the cluster has no manifests. Upload those of your CNI plugin."
            ))
        }
    }
}

fn platform_manifests(it: &Subject<'_>) -> Outcome {
    Outcome::require(!it.cluster.spec.platform.is_oci() || it.state.user_manifests().next().is_some(), || {
        "The platform oci needs Oracle's manifests for its cloud controller and storage, and the cluster has none. Upload them.".into()
    })
}

fn clocks_agree(it: &Subject<'_>) -> Outcome {
    let absent = [HostStatus::Disconnected, HostStatus::Discovering, HostStatus::Resetting];
    let present = it.state.hosts.iter().filter(|member| !absent.contains(&member.host.status));
    let clocks = present.filter_map(|member| Some((member.contact.clock_offset?, member)));
    let (Some((least, slow)), Some((most, fast))) =
        (clocks.clone().min_by_key(|it| it.0), clocks.max_by_key(|it| it.0))
    else {
        return Outcome::Pass;
    };
    let spread = most.saturating_sub(least);
    let limit = it.cluster.traits().clocks.between_hosts;
    Outcome::require(spread < limit, || {
        let found = spoken(SignedDuration::from_secs(spread / 10 * 10));
        let limit = spoken(SignedDuration::from_secs(limit));
        format!(
            "The clock of {} is {found} ahead of that of {}, and they must be within {limit}. Give all hosts the same NTP servers.",
            fast.host.name(),
            slow.host.name()
        )
    })
}

fn hosts_ready(it: &Subject<'_>) -> Outcome {
    let ready = [HostStatus::Known, HostStatus::Preparing, HostStatus::PreparingSuccessful];
    let unready = it.state.hosts.hosts().filter(|host| !ready.contains(&host.status));
    Outcome::of_faults(
        unready.map(|host| format!("Host {} is {}", host.name(), host.status)),
        "Mend what each host's checks say, or remove the host.",
    )
}

fn install_config(it: &Subject<'_>) -> Outcome {
    let problems = it.cluster.installer_problems();
    let in_words = |problem: &Problem| match problem.field.strip_prefix(OVERRIDES) {
        Some(path) => format!("The install config's {}: {}", path.trim_start_matches('.'), problem.message),
        None => format!("OpenShift would not install, as {}", problem.message),
    };
    let mut faults: Vec<String> = problems.iter().map(in_words).collect();
    faults.extend(it.state.overruled_roles());
    faults.extend(it.state.host_names_given_twice());
    faults.extend(it.state.hosts_short_of_replicas());
    if it.cluster.needs_fips_server() && !it.config.fips {
        faults.push("The install config's fips needs Formwork's server to run on a machine in FIPS mode".into());
    }
    if faults.is_empty() {
        return Outcome::Hidden;
    }
    Outcome::of_faults(faults, "Change the cluster's settings or its install-config overrides.")
}

fn hosts_as_defined(it: &Subject<'_>) -> Outcome {
    if it.cluster.spec.expected_hosts.is_empty() {
        return Outcome::Hidden;
    }
    Outcome::of_faults(
        it.state.departures_from_definition(),
        "Correct the file's hosts or its count of them and apply it again, or remove the machine with `formwork host remove`.",
    )
}

fn control_plane(it: &Subject<'_>) -> Outcome {
    let wanted = usize::from(it.cluster.control_plane_count());
    let names = |role: Role| listed(it.state.with_role(role).map(Host::name));
    let count = |role: Role| it.state.with_role(role).count();
    let masters = count(Role::Master);
    let fault = if masters > wanted {
        format!(
            "The control plane is to have {wanted} hosts, and {masters} are masters: {}. Give the rest another role.",
            names(Role::Master)
        )
    } else if masters < wanted {
        let others = it.state.hosts.len() - masters;
        let hint = if others == 0 {
            "Add hosts"
        } else {
            "Add hosts, or see why the others cannot be masters by giving them that role"
        };
        format!("The control plane is to have {wanted} hosts, and {masters} can be masters. {hint}.")
    } else if it.cluster.is_single_node_openshift() && it.state.hosts.len() > 1 {
        format!(
            "A single-node cluster has one host, and this has {}. Remove the others, and add them after the install.",
            it.state.hosts.len()
        )
    } else if wanted == 2 && count(Role::Arbiter) == 0 && !(it.config.fencing_clusters && it.state.is_two_node_fenced())
    {
        let or_fencing = if it.config.fencing_clusters { ", or give both masters fencing_credentials" } else { "" };
        format!("Two masters cannot keep a quorum alone. Add a host as an arbiter{or_fencing}.")
    } else {
        return Outcome::Pass;
    };
    Outcome::Fail(fault)
}
