//! Sets of addresses, as packet rules can hold them.

use std::net::IpAddr;

use ipnet::IpNet;

/// Networks in order, none of which overlaps another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AddressSet(Vec<IpNet>);

impl AddressSet {
    pub fn new(networks: Vec<IpNet>) -> Self {
        Self(IpNet::aggregate(&networks))
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let before = self.0.partition_point(|network| network.network() <= address);
        self.0[..before].last().is_some_and(|network| network.contains(&address))
    }

    pub fn of_family(&self, family: Family) -> &[IpNet] {
        let (ipv4, ipv6) = self.0.split_at(self.0.partition_point(|network| network.addr().is_ipv4()));
        match family {
            Family::Ipv4 => ipv4,
            Family::Ipv6 => ipv6,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Ipv4,
    Ipv6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::Ipv4 } else { Self::Ipv6 }
    }
}

/// What is left of a network without its exceptions.
pub fn subtract(network: IpNet, exceptions: &[IpNet]) -> Vec<IpNet> {
    if exceptions.iter().any(|exception| exception.contains(&network)) {
        return Vec::new();
    }
    let inside: Vec<IpNet> = exceptions.iter().copied().filter(|exception| network.contains(exception)).collect();
    if inside.is_empty() {
        return vec![network];
    }
    let halves = network.subnets(network.prefix_len() + 1).into_iter().flatten();
    halves.flat_map(|half| subtract(half, &inside)).collect()
}
