//! The founder's mgmt link, which its server needs before there is a spec, and after a reset.

use std::net::IpAddr;

use anyhow::Result;
use formwork_api::{
    formation::{Bond, BondMode, Purpose},
    node::wiring::Attachment,
};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{record::Record, state::StateDir};

#[derive(Default, Serialize, Deserialize)]
struct FoundingLinks {
    links: Vec<StoredLink>,
}

#[derive(Serialize, Deserialize)]
struct StoredLink {
    purpose: Purpose,
    interface: String,
    bond: Option<StoredBond>,
    vlan: u16,
    mtu: u32,
    addresses: Vec<IpNet>,
    gateway: Option<IpAddr>,
    bridged: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredBond {
    ports: Vec<String>,
    mode: BondMode,
}

impl Record for FoundingLinks {
    const FILE: &str = "founding.json";

    fn migrate(_from: u32, links: Value) -> Value {
        json!({"links": links})
    }
}

pub fn store(state: &StateDir, wiring: &[Attachment]) -> Result<()> {
    let stored = |link: Attachment| StoredLink {
        purpose: link.purpose,
        interface: link.interface,
        bond: link.bond.map(|bond| StoredBond { ports: bond.ports, mode: bond.mode }),
        vlan: link.vlan,
        mtu: link.mtu,
        addresses: link.addresses,
        gateway: link.gateway,
        bridged: link.bridged,
    };
    state.store(&FoundingLinks { links: wiring.iter().cloned().map(stored).collect() })
}

/// Empty on a host that founded no cluster.
pub fn load(state: &StateDir) -> Result<Vec<Attachment>> {
    let attachment = |link: StoredLink| Attachment {
        purpose: link.purpose,
        interface: link.interface,
        bond: link.bond.map(|bond| Bond { ports: bond.ports, mode: bond.mode }),
        vlan: link.vlan,
        mtu: link.mtu,
        addresses: link.addresses,
        gateway: link.gateway,
        bridged: link.bridged,
    };
    Ok(state.load::<FoundingLinks>()?.unwrap_or_default().links.into_iter().map(attachment).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::testing::{first_release, from_first_release};

    #[test]
    fn the_first_releases_links_open_whole() {
        from_first_release::<FoundingLinks>();
        let stored = std::fs::read(first_release().path(FoundingLinks::FILE)).unwrap();
        let stored: Value = serde_json::from_slice(&stored).unwrap();
        assert_eq!(json!(load(&first_release()).unwrap()), stored);
    }
}
