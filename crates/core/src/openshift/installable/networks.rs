//! The installer's and the network operator's rules for a cluster's networks, as the overrides leave them.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::{OVERRIDES, items};
use crate::{
    Problems,
    model::{Cluster, OvnPurpose},
    network::{Networks, PodNetwork, overlap},
    value::http_url,
};

/// An overriding list sets the length, and each of its entries is laid over the one in the same place.
fn overridden(own: &Networks, given: &Value) -> Networks {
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
        networks.machine = items(&given["machineNetwork"]).filter_map(|(_, entry)| cidr(&entry["cidr"])).collect();
    }
    networks
}

pub(super) fn check(given: &Value, cluster: &Cluster, problems: &mut Problems) {
    let own = &cluster.spec.networks;
    let networks = overridden(own, &given["networking"]);
    // The cluster's own overlaps have a check of their own.
    let own_overlaps = own.overlaps();
    for fault in networks.overlaps().into_iter().filter(|fault| !own_overlaps.contains(fault)) {
        problems.invalid(&format!("{OVERRIDES}.networking"), fault);
    }
    check_sizes(&networks, cluster, problems);
    check_ovn(&networks, given, cluster, problems);
    let proxy = &cluster.spec.proxy;
    for (key, field, own) in [("http", "httpProxy", &proxy.http), ("https", "httpsProxy", &proxy.https)] {
        let Some(address) = given["proxy"][field].as_str().or(own.as_deref()).and_then(address_of) else { continue };
        if let Some((kind, network)) = networks.inner().find(|(_, network)| network.contains(&address)) {
            let message = format!("the proxy {address} is inside the {kind} network {network}: change one of them");
            problems.invalid(&format!("cluster.proxy.{key}"), message);
        }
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
