//! A host's seat in the formation's networks, as NetworkManager profiles.

use formwork_api::node::wiring::Attachment;
use formwork_core::model::{Cluster, Host};
use serde_json::{Map, Value, json};

use super::{Error, Ignition};

/// The nmstate interface of this name, made if it is not there yet, with at least this MTU.
fn interface<'a>(all: &'a mut Map<String, Value>, name: &str, kind: &str, mtu: u32) -> &'a mut Value {
    let off = json!({"enabled": false});
    let own =
        all.entry(name).or_insert_with(|| json!({"name": name, "type": kind, "state": "up", "ipv4": off, "ipv6": off}));
    own["mtu"] = json!(own["mtu"].as_u64().unwrap_or(0).max(mtu.into()));
    own
}

/// A link that has an address keeps the profile that the host booted with, and only gets VLANs on top.
pub(super) fn add_profiles(cluster: &Cluster, host: &Host, config: &mut Ignition) -> Result<(), Error> {
    let Some(hardware) = &host.hardware else { return Ok(()) };
    let mut all = Map::new();
    for Attachment { interface: name, bond, vlan, mtu, addresses, .. } in cluster.wiring_of(host) {
        if addresses.iter().all(|address| hardware.nic_with(address.addr()).is_some()) {
            continue;
        }
        if let Some(bond) = bond {
            bond.ports.iter().for_each(|port| _ = interface(&mut all, port, "ethernet", mtu));
            let options = json!({"mode": bond.mode, "port": bond.ports, "options": {"miimon": 100}});
            interface(&mut all, &name, "bond", mtu)["link-aggregation"] = options;
        } else if !hardware.is_configured(&name) {
            interface(&mut all, &name, "ethernet", mtu);
        }
        let top = match vlan {
            0 => interface(&mut all, &name, "ethernet", mtu),
            id => {
                let tagged = interface(&mut all, &Attachment::vlan_name(&name, id), "vlan", mtu);
                tagged["vlan"] = json!({"base-iface": name, "id": id});
                tagged
            }
        };
        for address in addresses {
            let family = &mut top[if address.addr().is_ipv4() { "ipv4" } else { "ipv6" }];
            let mut list = family["address"].as_array().cloned().unwrap_or_default();
            list.push(json!({"ip": address.addr(), "prefix-length": address.prefix_len()}));
            *family = json!({"enabled": true, "dhcp": false, "address": list});
        }
    }
    if all.is_empty() {
        return Ok(());
    }
    let network = formwork_nmstate::generate(&json!({"interfaces": all.values().collect::<Vec<_>>()}));
    let network = network.map_err(|error| Error(format!("the links of {}: {error}", host.name())))?;
    for file in network.keyfiles.iter().filter(|file| all.contains_key(file.name.trim_end_matches(".nmconnection"))) {
        config.set_file(&format!("/etc/NetworkManager/system-connections/formation-{}", file.name), 0o600, &file.text);
    }
    Ok(())
}
