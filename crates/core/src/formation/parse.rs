//! Reads a formation, and checks all that can be checked without its cluster.

use std::net::IpAddr;

use formwork_api::{
    formation::{self as wire, Purpose, Topology},
    node::spec::{Vip, VipKind},
};
use ipnet::IpNet;
use jiff::Timestamp;

use crate::{
    Problems,
    formation::{DEFAULT_PLANNED_SIZE, MOST_CONTROL_PLANES, allocate, links},
    model::{Formation, Network, Provider},
    network::{self, Family, overlap},
    value::{pasted, quoted},
};

const MOST_FLOATING_RANGES: usize = 64;

pub(crate) fn address(text: &str) -> Result<IpAddr, String> {
    pasted(text).parse().map_err(|_| format!("{} is not an IP address", quoted(text)))
}

pub(super) fn address_in(network: IpNet, text: &str) -> Result<IpAddr, String> {
    let address = address(text)?;
    allocate::unusable(network, address).map_or(Ok(address), Err)
}

/// IPv6 needs 1280 bytes, and on the overlay it needs them inside the tunnel's 70.
pub(crate) fn mtu(purpose: Purpose, bytes: i64) -> Result<u32, String> {
    let least = if purpose == Purpose::Storage { 1280 } else { 1350 };
    let fits = u32::try_from(bytes).ok().filter(|bytes| (least..=65_520).contains(bytes));
    fits.ok_or_else(|| format!("{bytes} is out of range: use {least} to 65520, commonly 1500 or 9000"))
}

fn vlan(tag: Option<i64>) -> Result<u16, String> {
    let tag = tag.unwrap_or(0);
    let fits = u16::try_from(tag).ok().filter(|tag| *tag < 4095);
    fits.ok_or_else(|| format!("{tag} is no VLAN: use 1 to 4094, or 0 for untagged"))
}

/// A network with at least `bits` for its machines.
fn cidr(field: &str, text: &str, bits: u8, problems: &mut Problems) -> Option<IpNet> {
    let network = network::cidr(field, text, problems)?;
    let address = network.addr();
    let longest = network.max_prefix_len() - bits;
    let link_local = matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
    let fault = if address.is_unspecified() || address.is_multicast() || address.is_loopback() || link_local {
        format!("{network} is not a network that machines can have addresses in")
    } else if network.prefix_len() > longest {
        format!("{network} is too small: use /{longest} or shorter")
    } else {
        return Some(network);
    };
    problems.check(field, Err(fault))
}

fn network(index: usize, given: &wire::Network, earlier: &[Network], problems: &mut Problems) -> Network {
    let field = |name: &str| format!("networks[{index}].{name}");
    let purpose = given.purpose;
    if purpose == Purpose::Provider {
        problems.invalid(&field("purpose"), "provider has no network: use mgmt, storage or overlay");
    } else if earlier.iter().any(|other| other.purpose == purpose) {
        problems.invalid(&field("purpose"), format!("{purpose} has a network already"));
    }
    let mut cidrs: Vec<IpNet> = Vec::new();
    for (name, text) in [("cidr", Some(&given.cidr)), ("secondaryCidr", given.secondary_cidr.as_ref())] {
        let Some(own) = text.and_then(|text| cidr(&field(name), text, 2, problems)) else { continue };
        let mut others = earlier.iter().flat_map(|other| other.cidrs.iter().map(move |cidr| (other.purpose, cidr)));
        if let Some((other, theirs)) = others.find(|(_, theirs)| overlap(&own, theirs)) {
            problems.invalid(&field(name), format!("{own} overlaps the {other} network {theirs}"));
        }
        if cidrs.iter().any(|first| Family::of_net(first) == Family::of_net(&own)) {
            problems.invalid(&field(name), format!("must be of the other family: both are {}", Family::of_net(&own)));
        }
        cidrs.push(own);
    }
    let gateway = given.gateway.as_ref().and_then(|text| {
        let gateway = problems.check(&field("gateway"), address(text))?;
        let own = cidrs.iter().find(|cidr| cidr.contains(&gateway)).or(cidrs.first())?;
        problems.check(&field("gateway"), address_in(*own, text))
    });
    let mtu = given.mtu.and_then(|bytes| problems.check(&field("mtu"), mtu(purpose, bytes)));
    let vlan = problems.check(&field("vlan"), vlan(given.vlan)).unwrap_or(0);
    Network { purpose, cidrs, gateway, vlan, mtu, first_mtu: mtu }
}

fn vips(request: &wire::Formation, mgmt: Option<&Network>, problems: &mut Problems) -> Vec<Vip> {
    let mut vips: Vec<Vip> = Vec::new();
    for (index, (name, given)) in
        [("vips", &request.vips), ("secondaryVips", &request.secondary_vips)].iter().enumerate()
    {
        let cidr = mgmt.and_then(|mgmt| mgmt.cidrs.get(index));
        let Some(given) = given else {
            if cidr.is_some() && (request.vips.is_some() || request.secondary_vips.is_some()) {
                problems.invalid(name, "is required: a dual-stack cluster has VIPs in both families, or in neither");
            }
            continue;
        };
        if cidr.is_none() && !problems.concern("networks") {
            problems.invalid(name, "needs a mgmt network of its family");
        }
        for (kind, _) in
            [(VipKind::Api, &given.api), (VipKind::Ingress, &given.ingress)].iter().filter(|it| it.1.is_none())
        {
            problems.invalid(&format!("{name}.{kind}"), "is required");
        }
        for (kind, text) in given.each() {
            let field = format!("{name}.{kind}");
            let parsed = cidr.map_or_else(|| address(&text), |cidr| address_in(*cidr, &text));
            let Some(address) = problems.check(&field, parsed) else { continue };
            if let Some(other) = vips.iter().find(|other| other.address == address) {
                problems.invalid(&field, format!("{address} is the {} VIP too: each needs its own", other.kind));
            } else if mgmt.is_some_and(|mgmt| mgmt.gateway == Some(address)) {
                problems.invalid(&field, format!("{address} is the gateway"));
            }
            vips.push(Vip { kind, address });
        }
    }
    vips
}

fn provider(request: &wire::Formation, networks: &[Network], problems: &mut Problems) -> Provider {
    let vlan = problems.check("providerVlan", vlan(request.provider_vlan)).unwrap_or(0);
    let topology = request.provider_topology.or((vlan != 0).then_some(Topology::Bridged));
    let routed = topology == Some(Topology::RoutedHost);
    if routed && vlan != 0 {
        problems.invalid("providerVlan", "must be 0: a routed-host cluster has no provider VLAN");
    }
    let upstream_interface = (request.provider_upstream_interface.as_ref())
        .and_then(|name| problems.check("providerUpstreamInterface", links::interface_name(name)));
    let upstream_purpose = request.provider_upstream_purpose;
    if matches!(upstream_purpose, Some(Purpose::Storage | Purpose::Overlay)) {
        problems.invalid("providerUpstreamPurpose", "must be mgmt or provider");
    }
    let needs_one = upstream_interface.is_some() || upstream_purpose.is_some() || !request.floating_ranges.is_empty();
    if topology.is_none() && needs_one {
        problems.invalid("providerTopology", "is required with an uplink or floating ranges: bridged or routed-host");
    }
    if request.floating_ranges.len() > MOST_FLOATING_RANGES {
        problems.invalid("floatingRanges", format!("may have {MOST_FLOATING_RANGES} ranges at most"));
    }
    let mut floating_ranges: Vec<IpNet> = Vec::new();
    for (index, text) in request.floating_ranges.iter().enumerate().take(MOST_FLOATING_RANGES) {
        let field = format!("floatingRanges[{index}]");
        let Some(range) = cidr(&field, text, 0, problems) else { continue };
        // A bridged range may be part of the LAN; a routed one is reached through it.
        let own = networks.iter().filter(|network| routed || network.purpose != Purpose::Mgmt);
        if let Some(other) = own.flat_map(|it| &it.cidrs).chain(&floating_ranges).find(|it| overlap(&range, it)) {
            problems.invalid(&field, format!("{range} overlaps {other}"));
        }
        floating_ranges.push(range);
    }
    let transit = match &request.transit_cidr {
        Some(text) => cidr("transitCidr", text, 2, problems),
        None => floating_ranges.first().copied().filter(|_| topology == Some(Topology::Bridged)),
    };
    let gateway = request.provider_gateway_ip.as_ref().filter(|_| !problems.concern("transitCidr")).and_then(|text| {
        let within = transit.ok_or_else(|| "needs a transit range to lie in".to_owned());
        problems.check("providerGatewayIp", within.and_then(|transit| address_in(transit, text)))
    });
    Provider { topology, vlan, upstream_interface, upstream_purpose, transit, gateway, floating_ranges }
}

impl Formation {
    /// The result is whole only if no problem was noted.
    pub fn parse(request: &wire::Formation, now: Timestamp, problems: &mut Problems) -> Self {
        let size = request.planned_control_plane_size.unwrap_or(DEFAULT_PLANNED_SIZE.into());
        let fits = u8::try_from(size).ok().filter(|size| (1..=MOST_CONTROL_PLANES).contains(&usize::from(*size)));
        let fits = fits.ok_or_else(|| format!("is {size}, and must be from 1 to {MOST_CONTROL_PLANES}"));
        let planned_size = problems.check("plannedControlPlaneSize", fits).unwrap_or(DEFAULT_PLANNED_SIZE);

        let mut networks: Vec<Network> = Vec::new();
        for (index, given) in request.networks.iter().enumerate().take(Purpose::ALL.len() + 1) {
            networks.push(network(index, given, &networks, problems));
        }
        let mgmt = networks.iter().find(|network| network.purpose == Purpose::Mgmt).cloned();
        if mgmt.is_none() && !problems.concern("networks") {
            problems.invalid("networks", "needs a mgmt network, which the other purposes fall back on");
        }
        let overlay = networks.iter().position(|network| network.purpose == Purpose::Overlay);
        if let (Some(mgmt), Some(index), false) = (&mgmt, overlay, problems.concern("networks"))
            && let Some(family) = networks[index].cidrs.first().map(Family::of_net)
            && !mgmt.cidrs.iter().any(|cidr| Family::of_net(cidr) == family)
        {
            problems.invalid(&format!("networks[{index}].cidr"), format!("is {family}, which mgmt is not"));
        }
        networks.sort_by_key(|network| network.purpose);

        let vips = vips(request, mgmt.as_ref(), problems);
        let provider = provider(request, &networks, problems);
        let formation = Self { planned_size, networks, provider, vips, recorded_at: now };
        let next_hop = formation.next_hop();
        if next_hop.is_some() && formation.provider.topology != Some(Topology::RoutedHost) {
            problems.invalid("vips.providerGw", "is only for the topology routed-host");
        }
        let is_gateway =
            |vip: &&Vip| vip.kind != VipKind::ProviderGw && Some(vip.address) == formation.provider.gateway;
        if let Some(Vip { kind, address }) = formation.vips.iter().find(is_gateway) {
            problems.invalid("providerGatewayIp", format!("{address} is the {kind} VIP"));
        }
        if request.floating_ip_next_hop.as_ref().is_some_and(|text| next_hop.is_none_or(|hop| address(text) != Ok(hop)))
        {
            problems.invalid("floatingIpNextHop", "is always vips.providerGw: set that, and leave this out");
        }
        formation
    }
}
