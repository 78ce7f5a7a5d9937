//! The networks that a cluster's founder chose, and a host's links to them.

use std::net::IpAddr;

use formwork_api::{
    formation::{Bond, Purpose, Topology},
    node::spec::{Vip, VipKind},
};
use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Formation {
    pub planned_size: u8,
    /// In the order of their purposes, so mgmt is the first.
    pub networks: Vec<Network>,
    pub provider: Provider,
    /// Those of the primary family first.
    pub vips: Vec<Vip>,
    pub recorded_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub purpose: Purpose,
    /// One for each family, the primary first.
    pub cidrs: Vec<IpNet>,
    pub gateway: Option<IpAddr>,
    /// 0 is untagged.
    pub vlan: u16,
    pub mtu: Option<u32>,
    /// As the founder gave it, by which the founder's request is known again after a change.
    pub first_mtu: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provider {
    pub topology: Option<Topology>,
    pub vlan: u16,
    pub upstream_interface: Option<String>,
    pub upstream_purpose: Option<Purpose>,
    pub transit: Option<IpNet>,
    pub gateway: Option<IpAddr>,
    pub floating_ranges: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub interface: String,
    /// Set if `interface` is a bond that the host is to make.
    pub bond: Option<Bond>,
    pub purposes: Vec<Purpose>,
}

/// What the user chose for a host. What is empty is proposed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    pub links: Vec<Link>,
    pub mgmt: Vec<IpAddr>,
}

impl Formation {
    pub fn network(&self, purpose: Purpose) -> Option<&Network> {
        self.networks.iter().find(|network| network.purpose == purpose)
    }

    pub fn vips_of(&self, kind: VipKind) -> Vec<IpAddr> {
        self.vips.iter().filter(|vip| vip.kind == kind).map(|vip| vip.address).collect()
    }
}
