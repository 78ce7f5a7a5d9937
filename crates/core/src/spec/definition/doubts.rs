//! What is most likely a slip in a host's static network, made as one host's entry was copied for the next.
//!
//! Each can be meant, so none is refused. A host that has one usually never calls, and no check can say why.

use std::net::IpAddr;

use formwork_api::definition::{DefinedStaticNetwork, Definition};
use ipnet::IpNet;
use serde_json::Value;

use crate::{
    Problems,
    value::{Mac, listed},
    yaml,
};

pub fn static_network_doubts(definition: &Definition) -> Problems {
    let machine = definition.cluster.machine_networks.iter().flatten();
    let machine: Vec<IpNet> = machine.filter_map(|network| network.trim().parse().ok()).collect();
    let mut doubts = Problems::default();
    for (index, network) in definition.image.iter().flat_map(|it| it.static_networks.iter().flatten()).enumerate() {
        let document: Value = yaml::from_str(&network.nmstate).unwrap_or_default();
        for doubt in of_cards(network, &document).into_iter().chain(of_addresses(&document, &machine)) {
            doubts.invalid(&format!("image.static_networks[{index}].nmstate"), doubt);
        }
    }
    doubts
}

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn of_cards(network: &DefinedStaticNetwork, document: &Value) -> Vec<String> {
    let mapped = network.interfaces.as_deref().unwrap_or_default();
    let cards = items(&document["interfaces"]).filter(|it| it["type"] == "ethernet" && it["identifier"].is_null());
    let mac = |text: &str| text.parse::<Mac>().ok();
    let unused = listed(mapped.iter().map(|nic| &nic.name).filter(|name| !network.nmstate.contains(*name)));
    let doubt = |card: &Value| {
        let name = card["name"].as_str()?;
        let Some(nic) = mapped.iter().find(|nic| nic.name == name) else {
            return (!unused.is_empty()).then(|| {
                format!("sets up {name}, but the host's interfaces name {unused}: that works only if its card is called {name}")
            });
        };
        let (given, own) = (mac(card["mac-address"].as_str()?)?, mac(&nic.mac)?);
        (given != own).then(|| format!("gives {name} the MAC {given}, though its own is {own}"))
    };
    cards.filter_map(doubt).collect()
}

/// Nothing can be said of a family in which the host asks for an address.
fn of_addresses(document: &Value, machine: &[IpNet]) -> Vec<String> {
    let mut doubts = Vec::new();
    for (family, is_v4) in [("ipv4", true), ("ipv6", false)] {
        let settings = items(&document["interfaces"]).map(|it| &it[family]).filter(|it| it["enabled"] != false);
        let read = |entry: &Value| {
            IpNet::new(entry["ip"].as_str()?.parse().ok()?, entry["prefix-length"].as_u64()?.try_into().ok()?).ok()
        };
        let own: Vec<IpNet> = settings.clone().flat_map(|it| items(&it["address"])).filter_map(read).collect();
        if own.is_empty() || settings.clone().any(|it| it["dhcp"] == true || it["autoconf"] == true) {
            continue;
        }
        let machine: Vec<&IpNet> = machine.iter().filter(|network| network.addr().is_ipv4() == is_v4).collect();
        if !machine.is_empty() && !own.iter().any(|it| machine.iter().any(|network| network.contains(&it.addr()))) {
            doubts.push(format!("has {}, and no address in the machine network {}", listed(&own), listed(machine)));
        }
        let is_far = |gateway: &IpAddr| {
            let is_on_every_link = matches!(gateway, IpAddr::V6(it) if it.is_unicast_link_local());
            let is_near = gateway.is_unspecified() || is_on_every_link || own.iter().any(|it| it.contains(gateway));
            gateway.is_ipv4() == is_v4 && !is_near
        };
        let routes = items(&document["routes"]["config"]);
        if let Some(gateway) = routes.filter_map(|route| route["next-hop-address"].as_str()?.parse().ok()).find(is_far)
        {
            doubts.push(format!("has the gateway {gateway}, which is in none of its networks: {}", listed(&own)));
        }
    }
    doubts
}
