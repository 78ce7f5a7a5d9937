//! Makes the host's links agree with a wiring, and undoes what an earlier wiring needed and this one does not.
//!
//! Each change is written to a ledger before it is made. What the ledger does not name is the host's own, and stays.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    net::IpAddr,
};

use anyhow::{Context, Result, bail, ensure};
use formwork_api::node::wiring::Attachment;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tracing::info;

use super::{
    managers,
    plan::{Device, Kind, LinkPlan},
};
use crate::{
    net::netlink::{Link, Netlink, Route},
    record::Record,
    state::{StateDir, read_text},
};

/// That of a device which the agent makes, and of which nothing is asked.
const USUAL_MTU: u32 = 1500;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Ledger {
    made: BTreeMap<String, Kind>,
    addresses: BTreeSet<(String, IpNet)>,
    /// How each of the host's own devices was found.
    found: BTreeMap<String, Found>,
    ports: BTreeMap<String, Port>,
    /// Addresses of the wiring that the host had on a lease when they were last seen. The agent never adds these.
    leases: BTreeSet<IpAddr>,
}

impl Record for Ledger {
    const FILE: &str = "links.json";
}

#[derive(Clone, Serialize, Deserialize)]
struct Found {
    mtu: u32,
    up: bool,
    arp_ignore: String,
    /// Whether it was a plain NIC that the host made no use of. The agent claims those from the network manager.
    #[serde(default)]
    spare: bool,
}

/// A device that was put in a bond or bridge, and what it handed over to that.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Port {
    controller: String,
    addresses: BTreeSet<IpNet>,
    /// Each with its gateway and metric.
    routes: BTreeSet<(IpNet, IpAddr, u32)>,
}

struct Change<'a> {
    state: &'a StateDir,
    netlink: Netlink,
    ledger: Ledger,
    plan: LinkPlan,
    /// As they were when last read.
    links: Vec<Link>,
}

pub fn arp_ignore(device: &str) -> String {
    format!("/proc/sys/net/ipv4/conf/{device}/arp_ignore")
}

fn set_arp_ignore(device: &str, value: &str) -> Result<()> {
    let path = arp_ignore(device);
    if read_text(&path) != value {
        fs::write(&path, value).with_context(|| format!("cannot set {path}"))?;
    }
    Ok(())
}

pub async fn apply(state: &StateDir, wiring: &[Attachment]) -> Result<LinkPlan> {
    if wiring.is_empty() && !state.has(Ledger::FILE) {
        managers::claim(&[]).await?;
        return Ok(LinkPlan::default());
    }
    let ledger = state.load::<Ledger>()?.unwrap_or_default();
    let netlink = Netlink::open()?;
    let links = netlink.links().await?;
    let mut change = Change { state, netlink, ledger, plan: LinkPlan::of(wiring, &links), links };
    change.undo().await?;
    let devices = change.plan.devices.clone();
    for device in &devices {
        change.refuse_to_move_a_lease(device)?;
        change.note_as_found(device)?;
    }
    change.claim_devices().await?;
    for device in &devices {
        change.build(device).await?;
    }
    for device in &devices {
        change.enrol(device).await?;
    }
    for device in &devices {
        change.address(device).await?;
    }
    change.require_leases()?;
    if wiring.is_empty() {
        fs::remove_file(state.path(Ledger::FILE))?;
    }
    Ok(change.plan)
}

impl Change<'_> {
    fn note<T>(&mut self, change: impl FnOnce(&mut Ledger) -> T) -> Result<()> {
        change(&mut self.ledger);
        self.state.store(&self.ledger)
    }

    async fn reread(&mut self) -> Result<()> {
        self.links = self.netlink.links().await?;
        Ok(())
    }

    fn link(&self, name: &str) -> Result<Link> {
        self.links
            .iter()
            .find(|link| link.name == name)
            .cloned()
            .with_context(|| format!("there is no interface {name}"))
    }

    async fn undo(&mut self) -> Result<()> {
        for (name, address) in self.ledger.addresses.clone() {
            if self.plan.device(&name).is_none_or(|device| !device.addresses.contains(&address)) {
                if let Ok(link) = self.link(&name) {
                    self.netlink.remove_subnet_address(&link, address).await?;
                }
                self.note(|ledger| ledger.addresses.remove(&(name, address)))?;
                self.reread().await?;
            }
        }
        for (name, kind) in self.ledger.made.clone() {
            if self.plan.device(&name).is_none_or(|device| device.kind.as_ref() != Some(&kind)) {
                if let Ok(link) = self.link(&name) {
                    info!("removing {name}");
                    self.netlink.remove_link(&link).await?;
                }
                self.note(|ledger| ledger.made.remove(&name))?;
                self.reread().await?;
            }
        }
        for (name, port) in self.ledger.ports.clone() {
            if self.plan.device(&name).is_none_or(|device| device.controller.as_ref() != Some(&port.controller)) {
                if let Ok(link) = self.link(&name) {
                    self.netlink.set_controller(&link, None).await?;
                    self.netlink.set_up(&link, true).await?;
                    self.hand_over(&link, &port).await?;
                }
                self.note(|ledger| ledger.ports.remove(&name))?;
                self.reread().await?;
            }
        }
        for (name, found) in self.ledger.found.clone() {
            if self.plan.device(&name).is_none() {
                if let Ok(link) = self.link(&name) {
                    self.netlink.bring_up(&link, found.mtu).await?;
                    self.netlink.set_up(&link, found.up).await?;
                    set_arp_ignore(&name, &found.arp_ignore)?;
                }
                self.note(|ledger| ledger.found.remove(&name))?;
            }
        }
        Ok(())
    }

    /// A DHCP client hears nothing on a port of a bond or bridge, so its lease would run out while the address is in use.
    fn refuse_to_move_a_lease(&self, device: &Device) -> Result<()> {
        let (Some(controller), Ok(link)) = (&device.controller, self.link(&device.name)) else { return Ok(()) };
        if link.controller.is_some() || self.ledger.ports.contains_key(&link.name) {
            return Ok(());
        }
        // A VIP lapses too, and has no subnet. Router advertisements give an IPv6 address to the new device by themselves.
        let is_from_dhcp = |address: &IpNet| address.addr().is_ipv4() && address.prefix_len() < 32;
        let is_needed = |address: &IpNet| self.plan.addresses().any(|(_, wanted)| wanted == address.addr());
        let mut leases = link.addresses.iter().filter(|address| link.leases.contains(&address.addr()));
        if let Some(lease) = leases.find(|address| is_from_dhcp(address) || is_needed(address)) {
            bail!(
                "{} has {} on a lease, which would not be renewed in {controller}: make the address static, or turn \
                 DHCP off on that interface",
                link.name,
                lease.addr()
            );
        }
        Ok(())
    }

    fn note_as_found(&mut self, device: &Device) -> Result<()> {
        let name = &device.name;
        let Ok(link) = self.link(name) else { return Ok(()) };
        if self.ledger.made.contains_key(name) || self.ledger.found.contains_key(name) {
            return Ok(());
        }
        let is_plain = matches!(link.kind.as_deref(), None | Some("veth"));
        let is_built_on = link.controller.is_some() || self.links.iter().any(|other| other.parent == Some(link.index));
        let found = Found {
            mtu: link.mtu,
            up: link.is_up(),
            arp_ignore: read_text(arp_ignore(name)),
            spare: is_plain && !is_built_on && link.addresses.is_empty(),
        };
        self.note(|ledger| ledger.found.insert(name.clone(), found))
    }

    /// The host's own links stay with its network manager, which also keeps their leases and name servers.
    async fn claim_devices(&mut self) -> Result<()> {
        let is_ours = |device: &&Device| match self.ledger.found.get(&device.name) {
            _ if self.ledger.made.contains_key(&device.name) => true,
            Some(found) => found.spare,
            None => device.kind.is_some(),
        };
        let names: Vec<&str> = self.plan.devices.iter().filter(is_ours).map(|device| device.name.as_str()).collect();
        managers::claim(&names).await?;
        // A manager may take down a link that it gives up.
        self.reread().await
    }

    /// Makes the device if need be, and brings it up at its MTU.
    async fn build(&mut self, device: &Device) -> Result<()> {
        let name = &device.name;
        if let (Err(_), Some(kind)) = (self.link(name), &device.kind) {
            info!("making {name}");
            self.note(|ledger| ledger.made.insert(name.clone(), kind.clone()))?;
            let mut ports = self.plan.devices.iter().filter(|port| port.controller.as_ref() == Some(name));
            // With its port's MAC, the switch, DHCP and the neighbours see no change.
            let mac = ports.next().and_then(|port| self.link(&port.name).ok()?.mac);
            match kind {
                Kind::Bond(mode) => self.netlink.add_bond(name, *mode, mac).await?,
                Kind::Vlan { parent, id } => self.netlink.add_vlan(name, &self.link(parent)?, *id).await?,
                Kind::Bridge => self.netlink.add_bridge(name, mac).await?,
            }
            self.reread().await?;
        }
        let link = self.link(name)?;
        let made = self.ledger.made.contains_key(name);
        let bonded = device
            .controller
            .as_ref()
            .and_then(|up| self.plan.device(up))
            .is_some_and(|up| up.kind != Some(Kind::Bridge));
        let mtu = match self.ledger.found.get(name).filter(|_| !made) {
            // A bond sets its ports' MTU.
            _ if bonded => link.mtu,
            Some(found) => device.mtu.max(found.mtu),
            None if device.mtu == 0 => link.mtu.min(USUAL_MTU),
            None => device.mtu,
        };
        if link.mtu != mtu || !link.is_up() {
            info!("bringing {name} up at MTU {mtu}");
            self.netlink.bring_up(&link, mtu).await?;
            self.reread().await?;
        }
        Ok(())
    }

    /// Puts a port in its bond or bridge. Its addresses and routes would stop working there, so they move up.
    async fn enrol(&mut self, device: &Device) -> Result<()> {
        let Some(name) = &device.controller else { return Ok(()) };
        let link = self.link(&device.name)?;
        let controller = self.link(name)?;
        ensure!(
            link.controller.is_none_or(|own| own == controller.index),
            "{} is in another bond or bridge",
            link.name
        );
        if link.controller.is_some() && !self.ledger.ports.contains_key(&link.name) {
            return Ok(());
        }
        let routes = self.netlink.routes().await?.into_iter().filter(|(route, _)| route.link == link.index);
        let routes = routes.filter_map(|(route, metric)| Some((route.destination, route.gateway?, metric)));
        self.note(|ledger| {
            let port = ledger.ports.entry(link.name.clone()).or_default();
            port.controller = name.clone();
            // What the host gave the port at this boot replaces what it gave it at the last.
            if !link.addresses.is_empty() {
                let lasting = link.addresses.iter().filter(|address| !link.leases.contains(&address.addr()));
                port.addresses = lasting.copied().collect();
                port.routes = routes.collect();
            }
        })?;
        for &address in &link.addresses {
            self.netlink.remove_subnet_address(&link, address).await?;
        }
        if link.controller.is_none() {
            // A bond takes only a port that is down.
            self.netlink.set_up(&link, controller.kind.as_deref() != Some("bond")).await?;
            let enrolled = self.netlink.set_controller(&link, Some(&controller)).await;
            self.netlink.set_up(&link, true).await.and(enrolled)?;
        }
        let top = self.link(&self.plan.top_of(name))?;
        let port = self.ledger.ports[&link.name].clone();
        // IPv6 routes outlive their link's addresses, and would stand in the way of their copies.
        let is_handed_over = |&(route, metric): &(Route, u32)| {
            let is_noted = |gateway| port.routes.contains(&(route.destination, gateway, metric));
            route.link == link.index && route.gateway.is_some_and(is_noted)
        };
        self.netlink.remove_routes(is_handed_over).await?;
        self.hand_over(&top, &port).await?;
        self.reread().await
    }

    async fn hand_over(&self, to: &Link, port: &Port) -> Result<()> {
        for &address in port.addresses.iter().filter(|address| !to.has(address.addr())) {
            self.netlink.add_subnet_address(to, address).await?;
        }
        for &(destination, gateway, metric) in &port.routes {
            self.netlink.offer_route(Route::to(destination, Some(gateway), to.index), metric).await?;
        }
        Ok(())
    }

    async fn address(&mut self, device: &Device) -> Result<()> {
        let name = &device.name;
        let link = self.link(&device.name)?;
        // Linux answers ARP for any of its addresses on every link, which would hide swapped cables and let one
        // network's traffic ride another's link.
        if !device.addresses.is_empty() && self.plan.devices.iter().filter(|it| !it.addresses.is_empty()).count() > 1 {
            set_arp_ignore(name, "1")?;
        }
        for &address in &device.addresses {
            if link.has(address.addr()) {
                self.note_whether_leased(&link, address)?;
                continue;
            }
            if self.ledger.leases.contains(&address.addr()) {
                continue;
            }
            if let Some(other) = self.links.iter().find(|other| other.has(address.addr())) {
                bail!("{} is to be on {name}, and the host has it on {}", address.addr(), other.name);
            }
            info!("adding {address} to {name}");
            self.note(|ledger| ledger.addresses.insert((name.clone(), address)))?;
            self.netlink.add_subnet_address(&link, address).await?;
        }
        if let Some(gateway) = device.gateway.filter(|gateway| device.addresses.iter().any(|own| own.contains(gateway)))
        {
            let anywhere = IpNet::new(gateway, 0)?.trunc();
            if self.netlink.routes().await?.iter().all(|(route, _)| route.destination != anywhere) {
                self.netlink.offer_route(Route::to(anywhere, Some(gateway), link.index), 2048).await?;
            }
        }
        Ok(())
    }

    fn note_whether_leased(&mut self, link: &Link, address: IpNet) -> Result<()> {
        match (link.leases.contains(&address.addr()), self.ledger.leases.contains(&address.addr())) {
            (true, false) => self.note(|ledger| {
                ledger.addresses.remove(&(link.name.clone(), address));
                ledger.leases.insert(address.addr())
            }),
            (false, true) => self.note(|ledger| ledger.leases.remove(&address.addr())),
            _ => Ok(()),
        }
    }

    /// The DHCP server may have given a lost lease to another machine, so it is reported and not taken.
    fn require_leases(&self) -> Result<()> {
        for (name, address) in self.plan.addresses().filter(|(_, address)| self.ledger.leases.contains(address)) {
            ensure!(
                self.link(name)?.has(address),
                "{name} had {address} on a lease, and has lost it: reserve the address for this host in the DHCP \
                 server, or make it static"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_ledger_opens_whole() {
        let stored: Ledger = crate::record::testing::from_first_release();
        assert_eq!(stored.made["bond0.20"], Kind::Vlan { parent: "bond0".into(), id: 20 });
        assert_eq!(stored.addresses.len(), 1);
        assert_eq!(stored.found["eth0"].mtu, 1500);
        assert_eq!(stored.ports["eth0"].routes.len(), 1);
    }
}
