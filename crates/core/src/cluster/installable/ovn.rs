//! The subnets that OVN-Kubernetes uses inside a cluster, and that no other network may overlap.

use std::fmt;

use formwork_api::vocabulary::NetworkType;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cluster::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Join,
    Transit,
    Masquerade,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subnet {
    pub purpose: Purpose,
    pub cidr: IpNet,
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let purpose = match self.purpose {
            Purpose::Join => "join",
            Purpose::Transit => "transit",
            Purpose::Masquerade => "masquerade",
        };
        write!(f, "OVN's {purpose} subnet {}", self.cidr)
    }
}

/// Where each subnet can be set in an `ovnKubernetesConfig`.
const FIELDS: &[(Purpose, &str)] = &[
    (Purpose::Join, "/ipv4/internalJoinSubnet"),
    (Purpose::Join, "/ipv6/internalJoinSubnet"),
    (Purpose::Join, "/v4InternalSubnet"),
    (Purpose::Join, "/v6InternalSubnet"),
    (Purpose::Transit, "/ipv4/internalTransitSwitchSubnet"),
    (Purpose::Transit, "/ipv6/internalTransitSwitchSubnet"),
    (Purpose::Masquerade, "/gatewayConfig/ipv4/internalMasqueradeSubnet"),
    (Purpose::Masquerade, "/gatewayConfig/ipv6/internalMasqueradeSubnet"),
];

/// Each with the first minor version of 4 that uses it. An earlier entry stands in for the later ones of its kind.
const DEFAULTS: &[(Purpose, &str, u32)] = &[
    (Purpose::Join, "100.64.0.0/16", 0),
    (Purpose::Join, "fd98::/64", 0),
    (Purpose::Transit, "100.88.0.0/16", 14),
    (Purpose::Transit, "fd97::/64", 14),
    (Purpose::Masquerade, "169.254.0.0/17", 17),
    (Purpose::Masquerade, "fd69::/112", 17),
    (Purpose::Masquerade, "169.254.169.0/29", 0),
    (Purpose::Masquerade, "fd69::/125", 0),
];

fn set_in(config: &Value) -> impl Iterator<Item = Subnet> {
    FIELDS
        .iter()
        .filter_map(|&(purpose, field)| Some(Subnet { purpose, cidr: config.pointer(field)?.as_str()?.parse().ok()? }))
}

/// Those that one document of a manifest moves, if it configures the network operator.
pub(crate) fn moved_by(document: &Value) -> Vec<Subnet> {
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
    pub(crate) fn ovn_subnets(&self) -> Vec<Subnet> {
        if !self.runs_ovn() {
            return Vec::new();
        }
        let overridden = self.overridden("/networking/ovnKubernetesConfig").unwrap_or_default();
        let defaults = DEFAULTS.iter().filter(|(.., since)| self.version.at_least(4, *since));
        let defaults = defaults.filter_map(|&(purpose, cidr, _)| Some(Subnet { purpose, cidr: cidr.parse().ok()? }));
        let mut subnets = Vec::<Subnet>::new();
        for subnet in self.moved_ovn_subnets.values().flatten().copied().chain(set_in(&overridden)).chain(defaults) {
            let is_same_kind =
                |it: &Subnet| it.purpose == subnet.purpose && it.cidr.addr().is_ipv4() == subnet.cidr.addr().is_ipv4();
            if !subnets.iter().any(is_same_kind) {
                subnets.push(subnet);
            }
        }
        subnets
    }
}
