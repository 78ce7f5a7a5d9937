//! Virtual IPs: where they may lie, and whether they are free.

use std::net::{IpAddr, Ipv4Addr};

use formwork_api::{
    ClusterId,
    vocabulary::{HostStatus, VipType, VipVerification},
};
use ipnet::IpNet;

use crate::{
    model::{ClusterState, Host},
    network::Networks,
    value::{Mac, listed},
};

/// Why `address` cannot be VIP number `index`, whoever has it now.
pub(crate) fn misplaced(networks: &Networks, index: usize, address: IpAddr) -> Option<String> {
    if address.is_unspecified() || address.is_multicast() || address.is_loopback() {
        return Some(format!("{address} is not an address that a node can hold"));
    }
    let candidates = match networks.user_load_balancer() {
        true => networks.machine.as_slice(),
        false => networks.machine.get(index..=index)?,
    };
    match candidates.iter().find(|network| network.contains(&address)) {
        None if candidates.is_empty() => None,
        None => Some(format!("{address} is outside the machine network {}", listed(candidates))),
        Some(network @ IpNet::V4(_)) if address == network.broadcast() => {
            Some(format!("{address} is the broadcast address of {network}"))
        }
        Some(network) if address == network.network() => {
            Some(format!("{address} is the address of the network {network} itself"))
        }
        Some(_) => None,
    }
}

/// The MAC that a VIP's DHCP lease is asked for with: the same for a cluster every time.
pub fn dhcp_mac(cluster: ClusterId, kind: VipType) -> Mac {
    let digest = ring::digest::digest(&ring::digest::SHA256, format!("{cluster}/{kind}").as_bytes());
    let hash = digest.as_ref();
    Mac([0x00, 0x1a, 0x4a, hash[0], hash[1], hash[2]])
}

/// What the hosts know about an address.
#[derive(Debug, PartialEq)]
pub enum Occupancy {
    Unknown,
    Free,
    /// With who has it, or who saw that.
    Taken(String),
}

fn witnesses(state: &ClusterState) -> impl Iterator<Item = &Host> + Clone {
    state.hosts.hosts().filter(|host| host.status != HostStatus::Disconnected)
}

/// Each host's last probe of `address`: whether it was free, and who answered if not.
fn probes(state: &ClusterState, address: IpAddr) -> impl Iterator<Item = (&Host, bool, Option<&String>)> {
    witnesses(state).flat_map(move |host| {
        let probes = host.reports.vips.iter().filter(move |probe| probe.vip == address);
        probes.filter_map(move |probe| {
            let verification = probe.verification.filter(|it| *it != VipVerification::Unverified)?;
            Some((host, verification == VipVerification::Succeeded, probe.answered_by.as_ref()))
        })
    })
}

/// One host that gets an answer outweighs any number that do not.
pub fn verification(state: &ClusterState, address: IpAddr) -> VipVerification {
    match probes(state, address).map(|(_, free, _)| free).min() {
        Some(true) => VipVerification::Succeeded,
        Some(false) => VipVerification::Failed,
        None => VipVerification::Unverified,
    }
}

pub fn occupancy(state: &ClusterState, address: IpAddr) -> Occupancy {
    let owner = |host: &Host| {
        Some(format!("is the address of host {}, on {}", host.name(), host.hardware.as_ref()?.nic_with(address)?.name))
    };
    if let Some(taken) = state.hosts.hosts().find_map(owner) {
        return Occupancy::Taken(taken);
    }
    match probes(state, address).min_by_key(|(_, free, mac)| (*free, mac.is_none())) {
        Some((_, true, _)) => return Occupancy::Free,
        Some((host, false, mac)) => {
            let who = mac.map_or("another machine".to_owned(), |mac| format!("the machine with MAC {mac}"));
            return Occupancy::Taken(format!("is in use: {who} answered when host {} probed it", host.name()));
        }
        None => {}
    }
    let IpAddr::V4(address) = address else { return Occupancy::Unknown };
    let scanned = |host| Some((host, scan_of(host, address)?.binary_search(&address).is_ok()));
    match witnesses(state).filter_map(scanned).min_by_key(|(_, free)| *free) {
        Some((_, true)) => Occupancy::Free,
        Some((host, false)) => Occupancy::Taken(format!("is in use: it answered the scan of host {}", host.name())),
        None => Occupancy::Unknown,
    }
}

fn scan_of(host: &Host, address: Ipv4Addr) -> Option<&[Ipv4Addr]> {
    host.scan.as_ref()?.around(address)
}

/// A few addresses near `address` that every host's scan found free.
pub(crate) fn alternatives(state: &ClusterState, address: IpAddr) -> Vec<Ipv4Addr> {
    let IpAddr::V4(address) = address else { return Vec::new() };
    let networks = &state.cluster().spec.networks;
    let scans: Vec<&[Ipv4Addr]> = witnesses(state).filter_map(|host| scan_of(host, address)).collect();
    let mut nearest = scans.first().map(|free| free.to_vec()).unwrap_or_default();
    nearest.sort_by_key(|free| free.to_bits().abs_diff(address.to_bits()));
    let usable = |free: &Ipv4Addr| {
        let candidate = IpAddr::V4(*free);
        !networks.api_vips.iter().chain(&networks.ingress_vips).any(|vip| *vip == candidate)
            && scans.iter().all(|scan| scan.binary_search(free).is_ok())
            && state.hosts.hosts().filter_map(|host| host.hardware.as_ref()).all(|it| it.nic_with(candidate).is_none())
    };
    nearest.into_iter().filter(usable).take(3).collect()
}
