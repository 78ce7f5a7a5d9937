//! What a cluster offers applications beside Kubernetes itself.

use std::{collections::BTreeSet, fmt, net::IpAddr, str::FromStr};

use ipnet::{IpAddrRange, IpNet, Ipv4AddrRange, Ipv6AddrRange};
use serde::{Deserialize, Serialize};

use crate::words;

words! {
    AddOn {
        Ingress = "ingress",
        LoadBalancer = "load_balancer",
        LocalStorage = "local_storage",
        Metrics = "metrics",
    }
}

impl AddOn {
    /// The name of its ClusterOperator.
    pub const fn operator(self) -> &'static str {
        match self {
            Self::Ingress => "ingress",
            Self::LoadBalancer => "load-balancer",
            Self::LocalStorage => "local-storage",
            Self::Metrics => "metrics",
        }
    }

    pub fn of_operator(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|add_on| add_on.operator() == name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AddOns {
    pub enabled: BTreeSet<AddOn>,
    /// The addresses for LoadBalancer Services, in the order in which they are given out.
    pub pool: Vec<AddressRange>,
}

impl AddOns {
    pub fn has(&self, add_on: AddOn) -> bool {
        self.enabled.contains(&add_on)
    }
}

/// Addresses of one family, from the first to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressRange {
    pub first: IpAddr,
    pub last: IpAddr,
}

impl AddressRange {
    pub fn contains(&self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    pub fn is_inside(&self, network: &IpNet) -> bool {
        network.contains(&self.first) && network.contains(&self.last)
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<> {
        let range = match (self.first, self.last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => Some(IpAddrRange::V4(Ipv4AddrRange::new(first, last))),
            (IpAddr::V6(first), IpAddr::V6(last)) => Some(IpAddrRange::V6(Ipv6AddrRange::new(first, last))),
            _ => None,
        };
        range.into_iter().flatten()
    }
}

impl From<IpNet> for AddressRange {
    fn from(network: IpNet) -> Self {
        Self { first: network.network(), last: network.broadcast() }
    }
}

impl FromStr for AddressRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(network) = text.trim().parse::<IpNet>() {
            let is_network = network == network.trunc();
            return is_network
                .then(|| network.into())
                .ok_or("has bits set after its prefix: give the network's address");
        }
        // Word processors and web pages turn the hyphen into a dash.
        let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
        let (Ok(first), Ok(last)) = (first.trim().parse::<IpAddr>(), last.trim().parse::<IpAddr>()) else {
            return Err("must be an address, a range such as 192.0.2.200-192.0.2.219, or a CIDR");
        };
        if first.is_ipv4() != last.is_ipv4() {
            return Err("begins and ends in different address families");
        }
        (first <= last).then_some(Self { first, last }).ok_or("ends before it begins")
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last { write!(f, "{}", self.first) } else { write!(f, "{}-{}", self.first, self.last) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_read_as_people_write_it() {
        let read = |text: &str| text.parse::<AddressRange>().map(|range| range.to_string());
        assert_eq!(read(" 192.0.2.200 – 192.0.2.219 ").unwrap(), "192.0.2.200-192.0.2.219");
        assert_eq!(read("192.0.2.208/30").unwrap(), "192.0.2.208-192.0.2.211");
        assert_eq!(read("2001:DB8::0200").unwrap(), "2001:db8::200");
        for wrong in ["192.0.2.200-219", "192.0.2.9-192.0.2.1", "192.0.2.1-2001:db8::1", "192.0.2.200/24", ""] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }
}
