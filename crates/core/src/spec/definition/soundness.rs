//! What a definition alone shows would keep its cluster from installing.
//!
//! The installer API lets a cluster be saved unfinished, and has its checks say what is wrong. A file is meant to be
//! whole, so it is refused at once. A fault that the cluster has already is not held against a change to it.

use std::{collections::BTreeSet, net::IpAddr};

use formwork_api::{
    definition::{DefinedRole, Definition},
    vocabulary::NetworkType,
};
use serde_json::Value;

use super::Current;
use crate::{
    Problems,
    model::{Cluster, ClusterState, InfraEnvState},
    network::{Family, families},
    value::listed,
    yaml,
};

/// The kernel's limit on the name of a link.
const LONGEST_LINK_NAME: usize = 15;

fn nmstate_documents(infra_env: Option<&InfraEnvState>) -> Vec<&str> {
    infra_env.iter().flat_map(|it| &it.infra_env().static_networks).map(|network| network.yaml.as_str()).collect()
}

/// `after` is what the definition makes of `before`.
pub fn check(definition: &Definition, before: Option<Current<'_>>, after: &ClusterState, problems: &mut Problems) {
    let old_documents = nmstate_documents(before.and_then(|it| it.infra_env));
    let given = definition.image.as_ref().and_then(|image| image.static_networks.as_ref());
    let documents = given.map_or(old_documents.clone(), |all| all.iter().map(|it| it.nmstate.as_str()).collect());
    let old = before.map(|it| faults(it.state, &old_documents)).unwrap_or_default();
    let said = problems.clone();
    for fault in faults(after, &documents).iter() {
        if !old.iter().chain(said.iter()).any(|known| known.message == fault.message) {
            problems.invalid(&fault.field, &fault.message);
        }
    }
}

fn faults(state: &ClusterState, nmstate_documents: &[&str]) -> Problems {
    let cluster = state.cluster();
    let ignored = &cluster.spec.ignored_cluster_checks;
    let heeds = |check: &str| !ignored.contains(check) && !ignored.contains("all");
    let mut problems = if heeds("install-config-valid") { cluster.installer_problems() } else { Problems::default() };
    if cluster.install.started_at.is_some() || cluster.is_day2() {
        return problems;
    }
    let networks = &cluster.spec.networks;
    if heeds("no-cidrs-overlapping") {
        for (kind, fault) in networks.overlaps_by_kind() {
            problems.invalid(&format!("cluster.{}_networks", if kind == "cluster" { "pod" } else { kind }), fault);
        }
    }
    let stack = networks.families();
    for (key, list) in [("service_networks", &networks.services), ("machine_networks", &networks.machine)] {
        let own = families(list.iter().copied());
        if heeds("networks-same-address-families") && !own.is_empty() && !stack.is_empty() && own != stack {
            let message = format!("has {} where the pod networks have {}", listed(own), listed(&stack));
            problems.invalid(&format!("cluster.{key}"), message);
        }
    }
    if heeds("network-type-valid") && networks.plugin == Some(NetworkType::OpenShiftSdn) && networks.has_ipv6() {
        problems.invalid("cluster.network_type", "OpenShiftSDN does not carry IPv6");
    }
    let hosts = check_counts(state, &mut problems);
    if heeds("network-prefix-valid") {
        let faults = crate::install::check::cluster::pod_block_faults(cluster, hosts);
        faults.into_iter().for_each(|fault| problems.invalid("cluster.pod_networks", fault));
    }
    check_static_networks(cluster, nmstate_documents, &mut problems);
    problems
}

/// Gives how many hosts the cluster will have at least.
fn check_counts(state: &ClusterState, problems: &mut Problems) -> usize {
    let settings = &state.cluster().spec;
    let control_planes = usize::from(settings.control_plane_count);
    let entries = state.defined_hosts();
    let masters = entries.iter().filter(|host| host.role == Some(DefinedRole::ControlPlane)).count();
    if masters > control_planes {
        let message = format!("{masters} hosts have the control plane's role, and it is to have {control_planes}");
        problems.invalid("hosts", message);
    }
    let hosts = entries.len().max(settings.host_count.into()).max(control_planes);
    if state.cluster().is_single_node_openshift() && hosts > 1 {
        let field = if entries.len() > 1 { "hosts" } else { "cluster.host_count" };
        problems.invalid(
            field,
            format!("a single node installs alone, and this asks for {hosts} hosts: add the others afterwards"),
        );
    }
    hosts
}

fn static_addresses(interface: &Value) -> impl Iterator<Item = IpAddr> {
    let families = ["ipv4", "ipv6"].map(|family| &interface[family]).into_iter().filter(|it| it["enabled"] != false);
    let entries = families.flat_map(|family| family["address"].as_array().into_iter().flatten());
    entries.filter_map(|entry| entry["ip"].as_str()?.parse().ok())
}

fn check_static_networks(cluster: &Cluster, documents: &[&str], problems: &mut Problems) {
    let networks = &cluster.spec.networks;
    let mut taken = BTreeSet::new();
    for (index, text) in documents.iter().enumerate() {
        let field = format!("image.static_networks[{index}].nmstate");
        let document: Value = yaml::from_str(text).unwrap_or_default();
        let is_up = |interface: &&Value| !matches!(interface["state"].as_str(), Some("absent" | "down" | "ignore"));
        let interfaces = document["interfaces"].as_array().into_iter().flatten().filter(is_up);
        for vlan in interfaces.clone().filter(|interface| interface["type"] == "vlan") {
            let name = vlan["name"].as_str().unwrap_or_default();
            if name.len() > LONGEST_LINK_NAME {
                problems.invalid(
                    &field,
                    format!("the interface name {name} is longer than the kernel's {LONGEST_LINK_NAME} characters"),
                );
            }
        }
        for address in BTreeSet::from_iter(interfaces.flat_map(static_addresses)) {
            // Hosts may have the same address on links that lead nowhere else, such as to their own BMC.
            let mut machine = networks.machine.iter().filter(|it| Family::of_net(it) == Family::of(address)).peekable();
            let is_shared_link = if machine.peek().is_some() {
                machine.any(|it| it.contains(&address))
            } else {
                !is_link_local(address)
            };
            if !taken.insert(address) && is_shared_link {
                problems.invalid(&field, format!("{address} is another host's address too"));
            }
            if networks.holds_vips()
                && networks.api_vips.iter().chain(&networks.ingress_vips).any(|vip| *vip == address)
            {
                problems.invalid(
                    &field,
                    format!("{address} is one of the cluster's VIPs, which no host may have as its own"),
                );
            }
        }
    }
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
