//! Works out the devices that a wiring needs. No I/O.

use std::{collections::BTreeMap, net::IpAddr};

use formwork_api::{
    formation::{BondMode, Purpose},
    node::wiring::{Attachment, BRIDGE},
};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::net::netlink::Link;

/// A device that the agent makes if the host lacks it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Bond(BondMode),
    Vlan { parent: String, id: u16 },
    Bridge,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Device {
    pub name: String,
    /// Nothing, for one that the host must have.
    pub kind: Option<Kind>,
    /// The least; 0 asks for nothing.
    pub mtu: u32,
    pub controller: Option<String>,
    pub addresses: Vec<IpNet>,
    pub gateway: Option<IpAddr>,
}

#[derive(Debug, Default)]
pub struct LinkPlan {
    /// Each comes after those that it is built on.
    pub devices: Vec<Device>,
    /// The device that has each purpose's addresses.
    pub tops: BTreeMap<Purpose, String>,
}

impl LinkPlan {
    pub fn of(wiring: &[Attachment], links: &[Link]) -> Self {
        let mut plan = Self::default();
        let ends: Vec<String> = wiring.iter().map(|attachment| plan.stack(attachment, links)).collect();
        for (_, end) in wiring.iter().zip(&ends).filter(|(attachment, _)| attachment.bridged) {
            let port = plan.need(end, None, 0);
            port.controller = Some(BRIDGE.into());
            let mtu = port.mtu;
            plan.need(BRIDGE, Some(Kind::Bridge), mtu);
        }
        for (attachment, end) in wiring.iter().zip(&ends) {
            let top = plan.top_of(end);
            let device = plan.need(&top, None, 0);
            device.addresses.extend(&attachment.addresses);
            device.gateway = device.gateway.or(attachment.gateway);
            plan.tops.insert(attachment.purpose, top);
        }
        plan
    }

    pub fn device(&self, name: &str) -> Option<&Device> {
        self.devices.iter().find(|device| device.name == name)
    }

    /// Every address, with the name of its device.
    pub fn addresses(&self) -> impl Iterator<Item = (&str, IpAddr)> {
        self.devices.iter().flat_map(|device| device.addresses.iter().map(|address| (&*device.name, address.addr())))
    }

    /// A port passes its traffic up, so its addresses belong to its bond or bridge.
    pub fn top_of(&self, name: &str) -> String {
        self.device(name)
            .and_then(|device| device.controller.as_deref())
            .map_or_else(|| name.into(), |up| self.top_of(up))
    }

    fn need(&mut self, name: &str, kind: Option<Kind>, mtu: u32) -> &mut Device {
        let index = self.devices.iter().position(|device| device.name == name).unwrap_or_else(|| {
            self.devices.push(Device { name: name.into(), ..Device::default() });
            self.devices.len() - 1
        });
        let device = &mut self.devices[index];
        device.kind = device.kind.take().or(kind);
        device.mtu = device.mtu.max(mtu);
        device
    }

    /// Adds the bond and the VLAN of one attachment, and names the uppermost device.
    fn stack(&mut self, Attachment { interface, bond, vlan, mtu, .. }: &Attachment, links: &[Link]) -> String {
        let named = |name: &str| links.iter().find(|link| link.name == name);
        let trunk_of =
            |link: &Link| links.iter().find(|lower| link.vlan_id.is_some() && Some(lower.index) == link.parent);
        for port in bond.iter().flat_map(|bond| &bond.ports) {
            self.need(port, None, 0).controller = Some(interface.clone());
        }
        let trunk = named(interface).and_then(trunk_of).map_or(interface, |trunk| &trunk.name);
        self.need(trunk, bond.as_ref().map(|bond| Kind::Bond(bond.mode)), *mtu);
        if *vlan == 0 {
            return self.need(interface, None, *mtu).name.clone();
        }
        let is_it =
            |link: &&Link| link.vlan_id == Some(*vlan) && trunk_of(link).is_some_and(|lower| lower.name == *trunk);
        let name =
            links.iter().find(is_it).map_or_else(|| Attachment::vlan_name(trunk, *vlan), |link| link.name.clone());
        self.need(&name, Some(Kind::Vlan { parent: trunk.clone(), id: *vlan }), *mtu);
        name
    }
}

#[cfg(test)]
mod tests {
    use formwork_api::formation::Bond;

    use super::*;

    fn on(purpose: Purpose, interface: &str, vlan: u16, mtu: u32) -> Attachment {
        let addresses = (purpose != Purpose::Provider).then(|| format!("10.0.{vlan}.1/24").parse().unwrap());
        let interface = interface.into();
        let bridged = purpose == Purpose::Provider;
        Attachment {
            purpose,
            interface,
            bond: None,
            vlan,
            mtu,
            addresses: addresses.into_iter().collect(),
            gateway: None,
            bridged,
        }
    }

    fn lines(wiring: &[Attachment], links: &[Link]) -> Vec<String> {
        let line = |it: &Device| {
            format!("{} {} {:?} {}", it.name, it.mtu, it.addresses, it.controller.as_deref().unwrap_or("-"))
        };
        LinkPlan::of(wiring, links).devices.iter().map(line).collect()
    }

    #[test]
    fn a_trunk_gets_the_largest_mtu_of_its_vlans_and_each_vlan_its_own() {
        let bond = Some(Bond { ports: vec!["eth0".into(), "eth1".into()], mode: BondMode::Lacp });
        let wiring = [on(Purpose::Mgmt, "bond-overlay0", 10, 1500), on(Purpose::Storage, "bond-overlay0", 2, 9000)];
        assert_eq!(
            lines(&wiring.map(|it| Attachment { bond: bond.clone(), ..it }), &[]),
            [
                "eth0 0 [] bond-overlay0",
                "eth1 0 [] bond-overlay0",
                "bond-overlay0 9000 [] -",
                "vlan10 1500 [10.0.10.1/24] -",
                "bond-overlay0.2 9000 [10.0.2.1/24] -"
            ]
        );
    }

    #[test]
    fn a_vlan_that_the_host_has_is_used_under_its_own_name_and_never_stacked_on() {
        let trunk = Link { index: 1, name: "bond0".into(), ..Link::default() };
        let links =
            [trunk, Link { index: 2, name: "lan".into(), parent: Some(1), vlan_id: Some(25), ..Link::default() }];
        let wiring = [on(Purpose::Mgmt, "bond0", 25, 1500), on(Purpose::Storage, "lan", 20, 9000)];
        assert_eq!(
            lines(&wiring, &links),
            ["bond0 9000 [] -", "lan 1500 [10.0.25.1/24] -", "bond0.20 9000 [10.0.20.1/24] -"]
        );
    }

    #[test]
    fn mgmt_moves_onto_the_bridge_only_if_the_uplink_is_its_own_device() {
        let with_uplink =
            |vlan| lines(&[on(Purpose::Mgmt, "eth0", 0, 1500), on(Purpose::Provider, "eth0", vlan, 0)], &[]);
        assert_eq!(with_uplink(0), ["eth0 1500 [] br-provider", "br-provider 1500 [10.0.0.1/24] -"]);
        assert_eq!(with_uplink(7), ["eth0 1500 [10.0.0.1/24] -", "eth0.7 0 [] br-provider", "br-provider 0 [] -"]);
    }
}
