//! The installer's rules for the network on which a bare-metal cluster boots further machines.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::OVERRIDES;
use crate::{Problems, network::overlap};

/// The installer's own choice.
const DEFAULT_NETWORK: &str = "172.22.0.0/24";

pub(super) fn check(given: &Value, machine: &[IpNet], problems: &mut Problems) {
    let text = |key: &str| given["platform"]["baremetal"][key].as_str().filter(|text| !text.is_empty());
    let mut refuse = |key: &str, why: String| problems.invalid(&format!("{OVERRIDES}.platform.baremetal.{key}"), why);
    let own_address = text("clusterProvisioningIP").and_then(|text| text.parse::<IpAddr>().ok());
    let mode = text("provisioningNetwork").unwrap_or("Disabled");
    if mode == "Disabled" {
        if own_address.is_some_and(|own| !machine.is_empty() && !machine.iter().any(|it| it.contains(&own))) {
            refuse(
                "clusterProvisioningIP",
                "must be in a machine network while provisioningNetwork is Disabled".into(),
            );
        }
        return;
    }
    // One that is no network has been refused already.
    let Ok(network) = text("provisioningNetworkCIDR").unwrap_or(DEFAULT_NETWORK).parse::<IpNet>() else { return };
    if let Some(other) = machine.iter().find(|other| overlap(other, &network)) {
        refuse("provisioningNetworkCIDR", format!("{network} overlaps the machine network {other}"));
    }
    if mode == "Managed" && network.addr().is_ipv6() && network.prefix_len() < 64 {
        refuse("provisioningNetworkCIDR", format!("{network} is wider than /64, which its DHCP server cannot serve"));
    }
    if let Some(own) = own_address.filter(|own| !network.contains(own)) {
        refuse("clusterProvisioningIP", format!("{own} is not in the provisioning network {network}"));
    }
    let Some(range) = text("provisioningDHCPRange") else { return };
    let inside = |text: &str| text.parse::<IpAddr>().ok().filter(|address| network.contains(address));
    match range.split_once(',').and_then(|(first, last)| Some(inside(first)?..=inside(last)?)) {
        None => {
            refuse("provisioningDHCPRange", format!("must be FIRST,LAST: two addresses in {network}, with no space"))
        }
        Some(range) => {
            if let Some(own) = own_address.filter(|own| range.contains(own)) {
                refuse("clusterProvisioningIP", format!("{own} is inside provisioningDHCPRange"));
            }
        }
    }
}
