//! Networks: what a cluster asks for.

use std::{fmt, net::IpAddr};

use formwork_api::vocabulary::{LoadBalancerType, NetworkType, VipType};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    Problems,
    value::{pasted, quoted},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub fn of_net(network: &IpNet) -> Self {
        Self::of(network.addr())
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::V4 { "IPv4" } else { "IPv6" })
    }
}

/// The families of some networks, each once, in the order that they first appear.
pub fn families(networks: impl IntoIterator<Item = IpNet>) -> Vec<Family> {
    let mut families = Vec::new();
    for family in networks.into_iter().map(|network| Family::of_net(&network)) {
        if !families.contains(&family) {
            families.push(family);
        }
    }
    families
}

pub fn overlap(a: &IpNet, b: &IpNet) -> bool {
    a.contains(&b.network()) || b.contains(&a.network())
}

/// A CIDR, without the host bits that it may have been typed with.
pub(crate) fn cidr(field: &str, text: &str, problems: &mut Problems) -> Option<IpNet> {
    let parsed = pasted(text).parse::<IpNet>().map(|network| network.trunc());
    let message = || format!("{} is not a CIDR such as 192.0.2.0/24", quoted(text));
    match parsed {
        Ok(network) => return Some(network),
        Err(_) if has_the_form_of_a_cidr(pasted(text)) => problems.invalid(field, message()),
        Err(_) => problems.malformed(field, message()),
    }
    None
}

/// All that the API's schema asks, which lets `300.0.0.0/14` pass.
fn has_the_form_of_a_cidr(text: &str) -> bool {
    let Some((address, length)) = text.split_once('/') else { return false };
    let is_octet = |part: &str| (1..=3).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_group = |part: &str| part.bytes().all(|byte| byte.is_ascii_hexdigit());
    match length.parse::<u8>() {
        Ok(0..=32) if address.split('.').count() == 4 => address.split('.').all(is_octet),
        Ok(0..=128) => address.split(':').count() > 2 && address.split(':').all(is_group),
        _ => false,
    }
}

/// The addresses of pods. Each node gets a block of `host_prefix` length out of `cidr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodNetwork {
    pub cidr: IpNet,
    pub host_prefix: u8,
}

impl PodNetwork {
    /// How many nodes the network has blocks for.
    pub fn node_capacity(&self) -> u128 {
        let bits = self.host_prefix.checked_sub(self.cidr.prefix_len());
        bits.map_or(0, |bits| 1u128.checked_shl(bits.into()).unwrap_or(u128::MAX))
    }

    /// Why a node's block would be too small, if it would: it needs 7 bits for its pods.
    pub fn cramped(&self) -> Option<String> {
        let longest = self.cidr.max_prefix_len() - 7;
        let Self { cidr, host_prefix } = self;
        (*host_prefix > longest).then(|| {
            format!("the host prefix /{host_prefix} of {cidr} leaves a node too few pod addresses: use /{longest} or shorter")
        })
    }
}

/// A cluster's networks. In dual stack each list has the primary family first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Networks {
    pub machine: Vec<IpNet>,
    /// Whether `machine` was worked out from the hosts, and so may be worked out again. The user's choice never is.
    pub machine_detected: bool,
    pub pods: Vec<PodNetwork>,
    pub services: Vec<IpNet>,
    pub api_vips: Vec<IpAddr>,
    pub ingress_vips: Vec<IpAddr>,
    pub dhcp_vips: bool,
    /// The leases behind the VIPs, when they come from DHCP.
    pub api_lease: String,
    pub ingress_lease: String,
    /// The user provides DNS and load balancers, and the cluster holds no VIPs.
    pub user_managed: bool,
    pub load_balancer: LoadBalancerType,
    /// Nothing, for Kubernetes with Formwork's own pod network.
    pub plugin: Option<NetworkType>,
}

impl Networks {
    /// The families that the cluster uses, primary first.
    pub fn families(&self) -> Vec<Family> {
        families(self.pods.iter().map(|pods| pods.cidr))
    }

    pub fn has_ipv6(&self) -> bool {
        self.pods.iter().any(|pods| pods.cidr.addr().is_ipv6())
    }

    pub fn user_load_balancer(&self) -> bool {
        self.load_balancer == LoadBalancerType::UserManaged
    }

    /// Whether the cluster's own nodes hold the VIPs.
    pub fn holds_vips(&self) -> bool {
        !self.user_managed && !self.user_load_balancer()
    }

    pub fn vips(&self, kind: VipType) -> &[IpAddr] {
        match kind {
            VipType::Api => &self.api_vips,
            VipType::Ingress => &self.ingress_vips,
        }
    }

    /// The pod and service networks, which exist only inside the cluster, each with that word.
    pub fn inner(&self) -> impl Iterator<Item = (&'static str, IpNet)> {
        let pods = self.pods.iter().map(|pods| ("pod", pods.cidr));
        pods.chain(self.services.iter().map(|&cidr| ("service", cidr)))
    }

    /// Each pair of networks that share addresses, in words.
    pub fn overlaps(&self) -> Vec<String> {
        self.overlaps_by_kind().into_iter().map(|(_, words)| words).collect()
    }

    /// The same, each after the kind of its second network: `cluster`, `service` or `machine`.
    pub fn overlaps_by_kind(&self) -> Vec<(&'static str, String)> {
        let pods = self.pods.iter().map(|pods| ("cluster", pods.cidr));
        let services = self.services.iter().map(|&cidr| ("service", cidr));
        let all: Vec<_> = pods.chain(services).chain(self.machine.iter().map(|&cidr| ("machine", cidr))).collect();
        let pairs = all.iter().enumerate().flat_map(|(index, a)| all[index + 1..].iter().map(move |b| (a, b)));
        pairs
            .filter(|((_, a), (_, b))| overlap(a, b))
            .map(|((kind, a), (other, b))| (*other, format!("the {kind} network {a} overlaps the {other} network {b}")))
            .collect()
    }
}
