//! What a lab's network is made of. Its addresses come from the ranges kept for documentation.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// The switch's own address, on segment 0.
pub(crate) const GATEWAY: u8 = 1;
pub(crate) const LARGEST_MTU: u16 = 9216;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    #[default]
    Ipv4,
    Ipv6,
    DualStack,
}

impl Family {
    /// The LAN's addresses that end in `last`, IPv4 first.
    pub fn addresses(self, last: u8) -> Vec<IpNet> {
        let v4 = IpNet::new_assert(Ipv4Addr::new(192, 0, 2, last).into(), 24);
        // The last group reads as the same digits in both families: 192.0.2.11 and 2001:db8::11.
        let digits = u16::from(last / 100) << 8 | u16::from(last / 10 % 10) << 4 | u16::from(last % 10);
        let v6 = IpNet::new_assert(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, digits).into(), 64);
        match self {
            Self::Ipv4 => vec![v4],
            Self::Ipv6 => vec![v6],
            Self::DualStack => vec![v4, v6],
        }
    }

    pub fn networks(self) -> Vec<IpNet> {
        self.addresses(0)
    }

    pub fn gateway(self) -> IpAddr {
        self.addresses(GATEWAY)[0].addr()
    }

    pub fn api_vips(self) -> Vec<IpAddr> {
        self.addresses(241).iter().map(IpNet::addr).collect()
    }

    pub fn ingress_vips(self) -> Vec<IpAddr> {
        self.addresses(242).iter().map(IpNet::addr).collect()
    }

    /// The ranges for LoadBalancer Services.
    pub fn service_pool(self) -> Vec<String> {
        let ends = self.addresses(200).into_iter().zip(self.addresses(219));
        ends.map(|(first, last)| format!("{}-{}", first.addr(), last.addr())).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LinkState {
    #[default]
    Up,
    /// The cable is out: the NIC has no carrier.
    Cut,
    /// The NIC reaches everything but the other isolated NICs.
    Isolated,
}

/// The switch's side of a NIC's cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub state: LinkState,
    pub mtu: u16,
}

impl Default for Port {
    fn default() -> Self {
        Self { state: LinkState::Up, mtu: LARGEST_MTU }
    }
}
