//! The subnets that OVN-Kubernetes uses inside a cluster, and that no other network may overlap.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use formwork_api::vocabulary::NetworkType;
use ipnet::IpNet;
use serde_json::Value;

use crate::model::{Cluster, OvnPurpose, OvnSubnet};

impl fmt::Display for OvnSubnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let purpose = match self.purpose {
            OvnPurpose::Join => "join",
            OvnPurpose::Transit => "transit",
            OvnPurpose::Masquerade => "masquerade",
        };
        write!(f, "OVN's {purpose} subnet {}", self.cidr)
    }
}

/// Where each subnet can be set in an `ovnKubernetesConfig`.
const FIELDS: &[(OvnPurpose, &str)] = &[
    (OvnPurpose::Join, "/ipv4/internalJoinSubnet"),
    (OvnPurpose::Join, "/ipv6/internalJoinSubnet"),
    (OvnPurpose::Join, "/v4InternalSubnet"),
    (OvnPurpose::Join, "/v6InternalSubnet"),
    (OvnPurpose::Transit, "/ipv4/internalTransitSwitchSubnet"),
    (OvnPurpose::Transit, "/ipv6/internalTransitSwitchSubnet"),
    (OvnPurpose::Masquerade, "/gatewayConfig/ipv4/internalMasqueradeSubnet"),
    (OvnPurpose::Masquerade, "/gatewayConfig/ipv6/internalMasqueradeSubnet"),
];

/// Each with the first minor version of 4 that uses it. An earlier entry stands in for the later ones of its kind.
const DEFAULTS: &[(OvnPurpose, IpNet, u32)] = &[
    (OvnPurpose::Join, ipv4([100, 64, 0, 0], 16), 0),
    (OvnPurpose::Join, ipv6(0xfd98, 64), 0),
    (OvnPurpose::Transit, ipv4([100, 88, 0, 0], 16), 14),
    (OvnPurpose::Transit, ipv6(0xfd97, 64), 14),
    (OvnPurpose::Masquerade, ipv4([169, 254, 0, 0], 17), 17),
    (OvnPurpose::Masquerade, ipv6(0xfd69, 112), 17),
    (OvnPurpose::Masquerade, ipv4([169, 254, 169, 0], 29), 0),
    (OvnPurpose::Masquerade, ipv6(0xfd69, 125), 0),
];

const fn ipv4([a, b, c, d]: [u8; 4], prefix: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(a, b, c, d)), prefix)
}

/// The network `first_group::/prefix`.
const fn ipv6(first_group: u16, prefix: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(first_group, 0, 0, 0, 0, 0, 0, 0)), prefix)
}

fn set_in(config: &Value) -> impl Iterator<Item = OvnSubnet> {
    FIELDS.iter().filter_map(|&(purpose, field)| {
        Some(OvnSubnet { purpose, cidr: config.pointer(field)?.as_str()?.parse().ok()? })
    })
}

/// Those that one document of a manifest moves, if it configures the network operator.
pub(crate) fn moved_by(document: &Value) -> Vec<OvnSubnet> {
    if document["kind"] != "Network" || document["apiVersion"] != "operator.openshift.io/v1" {
        return Vec::new();
    }
    set_in(&document["spec"]["defaultNetwork"]["ovnKubernetesConfig"]).collect()
}

impl Cluster {
    pub(super) fn runs_ovn(&self) -> bool {
        !self.is_kubernetes() && self.network_plugin() == Some(Ok(NetworkType::OvnKubernetes))
    }

    /// One of each purpose and family: where a manifest or the overrides put it, or else the default.
    pub(crate) fn ovn_subnets(&self) -> Vec<OvnSubnet> {
        if !self.runs_ovn() {
            return Vec::new();
        }
        let overridden = self.overridden("/networking/ovnKubernetesConfig");
        let defaults = DEFAULTS.iter().filter(|(.., since)| self.version.at_least(4, *since));
        let defaults = defaults.map(|&(purpose, cidr, _)| OvnSubnet { purpose, cidr });
        let mut subnets = Vec::<OvnSubnet>::new();
        for subnet in
            self.moved_ovn_subnets.values().flatten().copied().chain(overridden.iter().flat_map(set_in)).chain(defaults)
        {
            let is_same_kind = |it: &OvnSubnet| {
                it.purpose == subnet.purpose && it.cidr.addr().is_ipv4() == subnet.cidr.addr().is_ipv4()
            };
            if !subnets.iter().any(is_same_kind) {
                subnets.push(subnet);
            }
        }
        subnets
    }
}
