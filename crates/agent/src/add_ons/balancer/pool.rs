//! Where the pool's addresses are, which of them a Service may have, and which node is to hold each.

use std::net::IpAddr;

use formwork_api::{
    formation::Topology,
    node::spec::{ClusterLayout, NodeLayout, Phase, VipKind},
};
use ipnet::IpNet;

use crate::{net::octets, sha256_hex};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Beside the nodes' own addresses.
    Lan,
    /// Behind the provider bridge.
    Bridge,
    /// The router sends it to the provider's gateway VIP, so no node has to hold it.
    Routed,
}

/// Whether it is the first or last address of an IPv4 subnet, or the first of an IPv6 one.
pub fn is_edge(network: &IpNet, address: IpAddr) -> bool {
    let has_edges = network.max_prefix_len() - network.prefix_len() > 1;
    has_edges && (address == network.network() || address.is_ipv4() && address == network.broadcast())
}

/// Whether a Service may be given the address. One that has it keeps it when the pool changes.
pub fn is_on_offer(cluster: &ClusterLayout, address: IpAddr) -> bool {
    cluster.add_ons.pool.iter().any(|range| range.contains(address)) && place_of(cluster, address).is_some()
}

/// `None` for an address that has another use in the cluster.
pub fn place_of(cluster: &ClusterLayout, address: IpAddr) -> Option<Place> {
    let provider = cluster.provider.as_ref();
    let has_other_use = cluster.vips.iter().any(|vip| vip.address == address)
        || cluster.members.iter().flat_map(NodeLayout::addresses).any(|own| own == address)
        || provider.is_some_and(|provider| provider.gateway == Some(address));
    if has_other_use {
        return None;
    }
    match provider.into_iter().flat_map(|it| &it.floating_ranges).find(|range| range.contains(&address)) {
        None => Some(Place::Lan),
        Some(range) if is_edge(range, address) => None,
        Some(_) if provider?.topology == Some(Topology::RoutedHost) => Some(Place::Routed),
        Some(_) => Some(Place::Bridge),
    }
}

/// The member that holds an address whenever it can. A member that comes or goes moves only its own share.
pub fn home_of(cluster: &ClusterLayout, address: IpAddr) -> Option<&NodeLayout> {
    let candidates = cluster.members.iter().filter(|member| member.schedulable && member.phase == Phase::Settled);
    candidates.max_by_key(|member| sha256_hex([&octets(address)[..], &member.slot.to_be_bytes()].concat()))
}

/// What Services share where there is no pool: the ingress VIPs, or a single node's own addresses. With neither, the
/// Ingress alone is served on the own addresses of all that run it.
pub fn shared_addresses(cluster: &ClusterLayout, is_ingress: bool) -> Vec<IpAddr> {
    let vips: Vec<IpAddr> =
        cluster.vips.iter().filter(|vip| vip.kind == VipKind::Ingress).map(|vip| vip.address).collect();
    let settled = || cluster.members.iter().filter(|member| member.phase == Phase::Settled);
    if !vips.is_empty() || !(is_ingress || settled().count() == 1) {
        return vips;
    }
    settled().filter(|member| member.schedulable).flat_map(NodeLayout::addresses).collect()
}
