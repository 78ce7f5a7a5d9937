//! Chooses a member's address in a network.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// The number of the last address that a machine may have. IPv4 keeps its highest for broadcast.
fn last(network: IpNet) -> u128 {
    bits(network.hostmask()).saturating_sub(network.addr().is_ipv4().into())
}

/// The host part of an address: 11 for 192.0.2.11/24.
pub fn number(address: IpNet) -> u128 {
    bits(address.addr()) & bits(address.hostmask())
}

/// Why no machine of `network` can have `address`, if none can.
pub fn unusable(network: IpNet, address: IpAddr) -> Option<String> {
    match IpNet::new(address, network.prefix_len()).ok().filter(|_| network.contains(&address)).map(number) {
        None => Some(format!("{address} is outside {network}")),
        Some(0) => Some(format!("{address} is the address of the network {network} itself")),
        Some(number) if number > last(network) => Some(format!("{address} is the broadcast address of {network}")),
        Some(_) => None,
    }
}

/// Every address of `network` that is not `taken`, from number `preferred` on and then from the start. So a member has
/// the same number in each network wherever it can.
pub fn free(network: IpNet, preferred: u128, taken: &BTreeSet<IpAddr>) -> impl Iterator<Item = IpAddr> {
    let first = if (1..=last(network)).contains(&preferred) { preferred } else { 1 };
    let address = move |number: u128| match network.network() {
        IpAddr::V4(base) => IpAddr::from(Ipv4Addr::from_bits(base.to_bits() | number as u32)),
        IpAddr::V6(base) => IpAddr::from(Ipv6Addr::from_bits(base.to_bits() | number)),
    };
    (first..=last(network)).chain(1..first).map(address).filter(|address| !taken.contains(address))
}
