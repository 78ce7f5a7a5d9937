//! The installer's and the network operator's rules for a cluster's networks, as the overrides leave them.

use std::net::IpAddr;

use formwork_api::vocabulary::PlatformType;
use ipnet::IpNet;
use serde_json::Value;

use super::{OVERRIDES, items};
use crate::{
    Problems,
    model::{Cluster, OvnPurpose},
    network::{Networks, PodNetwork, families, overlap},
    value::{http_url, listed},
};

/// An overriding list sets the length, and each of its entries is laid over the one in the same place.
pub(super) fn overridden(own: &Networks, given: &Value) -> Networks {
    let cidr = |value: &Value| value.as_str()?.parse::<IpNet>().ok();
    let mut networks = own.clone();
    if given["clusterNetwork"].is_array() {
        let pods = items(&given["clusterNetwork"]).filter_map(|(index, entry)| {
            let under = own.pods.get(index);
            let host_prefix = entry["hostPrefix"].as_u64().and_then(|prefix| u8::try_from(prefix).ok());
            Some(PodNetwork {
                cidr: cidr(&entry["cidr"]).or(under.map(|it| it.cidr))?,
                host_prefix: host_prefix.or(under.map(|it| it.host_prefix)).unwrap_or(0),
            })
        });
        networks.pods = pods.collect();
    }
    if given["serviceNetwork"].is_array() {
        networks.services = items(&given["serviceNetwork"]).filter_map(|(_, entry)| cidr(entry)).collect();
    }
    if given["machineNetwork"].is_array() {
        let machine = items(&given["machineNetwork"]);
        networks.machine =
            machine.filter_map(|(index, entry)| cidr(&entry["cidr"]).or(own.machine.get(index).copied())).collect();
    }
    networks
}

/// `networks` are the cluster's, as `given` leaves them.
pub(super) fn check(given: &Value, networks: &Networks, cluster: &Cluster, problems: &mut Problems) {
    // The cluster's own overlaps and families have checks of their own.
    let own = &cluster.spec.networks;
    if networks != own {
        let own_overlaps = own.overlaps();
        let overlaps = networks.overlaps().into_iter().filter(|fault| !own_overlaps.contains(fault));
        for fault in overlaps.chain(family_fault(networks)) {
            problems.invalid(&format!("{OVERRIDES}.networking"), fault);
        }
    }
    check_first_family(networks, cluster, problems);
    check_sizes(networks, cluster, problems);
    check_ovn(networks, given, cluster, problems);
    let proxy = &cluster.spec.proxy;
    let has_url = |field: &str, own: &Option<String>| match given["proxy"].get(field) {
        Some(url) => url.as_str().is_some_and(|url| !url.is_empty()),
        None => own.is_some(),
    };
    if given["proxy"].is_object() && !has_url("httpProxy", &proxy.http) && !has_url("httpsProxy", &proxy.https) {
        problems.invalid(&format!("{OVERRIDES}.proxy"), "needs an httpProxy or an httpsProxy");
    }
    for (key, field, own) in [("http", "httpProxy", &proxy.http), ("https", "httpsProxy", &proxy.https)] {
        let Some(address) = given["proxy"][field].as_str().or(own.as_deref()).and_then(address_of) else { continue };
        if let Some((kind, network)) = networks.inner().find(|(_, network)| network.contains(&address)) {
            let message = format!("the proxy {address} is inside the {kind} network {network}: change one of them");
            problems.invalid(&format!("cluster.proxy.{key}"), message);
        }
    }
}

fn family_fault(networks: &Networks) -> Option<String> {
    let stack = families(networks.services.iter().copied());
    if stack.len() < networks.services.len() {
        return Some("there may be one service network of each family".into());
    }
    let of_pods = networks.families();
    if of_pods != stack {
        return Some(format!("the pod networks are {}, and the service networks {}", listed(of_pods), listed(stack)));
    }
    let of_machines = families(networks.machine.iter().copied());
    let missing = stack.iter().find(|family| !of_machines.is_empty() && !of_machines.contains(family))?;
    Some(format!("there is a service network in {missing}, and no machine network"))
}

fn check_first_family(networks: &Networks, cluster: &Cluster, problems: &mut Problems) {
    let platform = cluster.spec.platform.kind;
    let is_free =
        matches!(platform, PlatformType::Baremetal | PlatformType::Vsphere) || cluster.version.at_least(4, 19);
    if !is_free && matches!(networks.services[..], [IpNet::V6(_), IpNet::V4(_)]) {
        let message = format!("dual stack on the platform {platform} must list IPv4 first before OpenShift 4.19");
        problems.invalid("cluster.service_networks", message);
    }
}

fn address_of(url: &str) -> Option<IpAddr> {
    match http_url(url).ok()?.host()? {
        url::Host::Ipv4(address) => Some(address.into()),
        url::Host::Ipv6(address) => Some(address.into()),
        url::Host::Domain(_) => None,
    }
}

fn check_sizes(networks: &Networks, cluster: &Cluster, problems: &mut Problems) {
    let first_ipv4 = networks.pods.iter().find(|pods| pods.cidr.addr().is_ipv4());
    for (index, &PodNetwork { cidr, host_prefix }) in networks.pods.iter().enumerate() {
        let rule = match first_ipv4 {
            _ if host_prefix == 0 && !cluster.runs_ovn() => continue,
            _ if host_prefix < cidr.prefix_len() => format!("must be /{} or longer", cidr.prefix_len()),
            _ if host_prefix > cidr.max_prefix_len() => format!("must be /{} or shorter", cidr.max_prefix_len()),
            _ if cidr.addr().is_ipv6() && host_prefix != 64 => "must be /64 in IPv6".into(),
            Some(first)
                if cidr.addr().is_ipv4() && first.host_prefix != host_prefix && cluster.version.at_least(4, 18) =>
            {
                format!("must be that of {}, /{}", first.cidr, first.host_prefix)
            }
            _ => continue,
        };
        let message = format!("the host prefix of {cidr} is /{host_prefix}, and {rule}");
        problems.invalid(&format!("cluster.pod_networks[{index}].host_prefix"), message);
    }
    for (index, network) in networks.services.iter().enumerate() {
        let (widest, usual) = if network.addr().is_ipv4() { (12, 16) } else { (108, 112) };
        if network.prefix_len() < widest {
            let message = format!("the service network {network} is wider than /{widest}: /{usual} is usual");
            problems.invalid(&format!("cluster.service_networks[{index}]"), message);
        }
    }
}

fn check_ovn(networks: &Networks, given: &Value, cluster: &Cluster, problems: &mut Problems) {
    let field = format!("{OVERRIDES}.networking.ovnKubernetesConfig");
    let is_configured = !given["networking"]["ovnKubernetesConfig"].is_null();
    if is_configured && !cluster.runs_ovn() {
        problems.invalid(&field, "is only for the network type OVNKubernetes");
    }
    let pods = Vec::from_iter(networks.pods.iter().map(|pods| pods.cidr));
    let lists = [("pod", &pods), ("service", &networks.services), ("machine", &networks.machine)];
    for subnet in cluster.ovn_subnets() {
        let is_ipv4_join = subnet.purpose == OvnPurpose::Join && subnet.cidr.addr().is_ipv4();
        let mover = if is_ipv4_join && cluster.version.at_least(4, 18) {
            "the install config's networking.ovnKubernetesConfig.ipv4.internalJoinSubnet"
        } else {
            "a manifest for the network operator"
        };
        for (kind, list) in lists {
            for (index, network) in list.iter().enumerate().filter(|(_, network)| overlap(network, &subnet.cidr)) {
                let message =
                    format!("the {kind} network {network} overlaps {subnet}: change it, or move that with {mover}");
                problems.invalid(&format!("cluster.{kind}_networks[{index}]"), message);
            }
        }
        // Each node takes an address, and the network, its gateway and its broadcast address take one each.
        let ipv4_pods = networks.pods.iter().filter(|pods| pods.cidr.addr().is_ipv4());
        let nodes: u128 = ipv4_pods.map(PodNetwork::node_capacity).sum();
        if is_configured && is_ipv4_join && nodes + 3 >= 1 << (32 - subnet.cidr.prefix_len()) {
            problems.invalid(
                &field,
                format!("{subnet} is too small for the {nodes} nodes that the pod network has room for"),
            );
        }
    }
}
