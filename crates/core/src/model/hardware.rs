//! A host's inventory, checked and parsed.

use std::{collections::BTreeSet, net::IpAddr, sync::OnceLock};

use formwork_api::{
    agent::{
        inventory::{Disk, Interface, Inventory, Route},
        probe::PeerNic,
    },
    installer::Escaped,
    vocabulary::Architecture,
};
use ipnet::IpNet;
use serde_json::value::{RawValue, to_raw_value};

use crate::{digest::digest, json_text, value::Mac};

#[derive(Clone, Debug)]
pub struct Hardware {
    /// With each disk's eligibility filled in.
    pub inventory: Inventory,
    pub nics: Vec<Nic>,
    /// Of the text that the agent sent, so that the same again costs no parse.
    pub(crate) sent_digest: u64,
    /// Of all that other hosts' checks, steps and roles depend on.
    pub(crate) shared_digest: u64,
    /// The inventory as the API shows it, for the first reader to fill.
    pub(crate) shown: OnceLock<Option<Escaped>>,
    /// The NICs as every other host is told to probe them, for the first of those to fill.
    pub(crate) to_probe: OnceLock<Option<Box<RawValue>>>,
}

#[derive(Clone, Debug, Hash)]
pub struct Nic {
    pub name: String,
    pub mac: Option<Mac>,
    /// Each with its prefix length; link-local and loopback ones are left out.
    pub addresses: Vec<IpNet>,
    pub mtu: i64,
    pub has_carrier: bool,
}

impl Hardware {
    /// More disks than this are dropped, smallest first: some storage hosts report thousands of tiny volumes.
    pub const MOST_DISKS: usize = 1024;
    pub const MOST_INTERFACES: usize = 1024;

    /// Takes an agent's inventory, leaving out interfaces that are neither physical, a bond nor a VLAN unless told to.
    pub fn from_report(text: &str, keep_virtual_interfaces: bool) -> Result<Self, String> {
        let mut inventory: Inventory = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let cut_off = inventory.truncation.as_ref().is_some_and(|truncation| truncation.kind == "full");
        if !cut_off && (inventory.cpu.is_none() || inventory.memory.is_none()) {
            return Err("it lacks cpu or memory".into());
        }
        let is_real = |kind: &str| matches!(kind, "" | "physical" | "vlan" | "bond");
        inventory.interfaces.retain(|interface| keep_virtual_interfaces || is_real(&interface.kind));
        if inventory.interfaces.len() > Self::MOST_INTERFACES {
            return Err(format!("it has more than {} interfaces", Self::MOST_INTERFACES));
        }
        if inventory.disks.len() > Self::MOST_DISKS {
            let dropped = inventory.disks.len() - Self::MOST_DISKS;
            inventory.disks.sort_by_key(|disk| std::cmp::Reverse(disk.size_bytes));
            inventory.disks.truncate(Self::MOST_DISKS);
            let truncation = inventory.truncation.get_or_insert_default();
            truncation.kind = if cut_off { "full" } else { "partial" }.into();
            truncation.reasons.push(format!("the {dropped} smallest disks were left out"));
        }
        for disk in inventory.disks.iter_mut().filter(|disk| disk.id.is_empty()) {
            disk.id = format!("/dev/{}", disk.name);
        }
        Ok(Self { sent_digest: digest(&text), ..Self::new(inventory) })
    }

    pub fn new(inventory: Inventory) -> Self {
        let is_link_local = |address: &IpNet| matches!(address.addr(), IpAddr::V6(v6) if v6.is_unicast_link_local());
        let nics: Vec<Nic> = (inventory.interfaces.iter())
            .map(|interface| Nic {
                name: interface.name.clone(),
                mac: interface.mac_address.parse().ok(),
                addresses: (interface.ipv4_addresses.iter().chain(&interface.ipv6_addresses))
                    .filter_map(|address| address.parse().ok())
                    .filter(|address| !is_link_local(address) && !address.addr().is_loopback())
                    .collect(),
                mtu: interface.mtu,
                has_carrier: interface.has_carrier,
            })
            .collect();
        let mut hardware = Self {
            inventory,
            nics,
            sent_digest: 0,
            shared_digest: 0,
            shown: OnceLock::new(),
            to_probe: OnceLock::new(),
        };
        let disks: Vec<_> = hardware.inventory.disks.iter().map(|disk| (&disk.id, disk.size_bytes)).collect();
        let size = (hardware.cores(), hardware.memory_bytes(), hardware.inventory.gpus.len());
        hardware.shared_digest = digest(&(&hardware.nics, disks, size));
        hardware
    }

    pub fn shown(&self) -> Option<Escaped> {
        self.shown.get_or_init(|| Escaped::new(&json_text(&self.inventory)).ok()).clone()
    }

    /// A list of [`PeerNic`].
    pub(crate) fn nics_to_probe(&self) -> Option<&RawValue> {
        let describe = |nic: &Nic| PeerNic {
            name: nic.name.clone(),
            mac: nic.mac.map(String::from).unwrap_or_default(),
            ip_addresses: nic.addresses.iter().map(IpNet::addr).collect(),
        };
        let nics = self.nics.iter().filter(|nic| !nic.addresses.is_empty());
        self.to_probe.get_or_init(|| to_raw_value(&nics.map(describe).collect::<Vec<_>>()).ok()).as_deref()
    }

    pub fn cores(&self) -> u32 {
        self.inventory.cpu.as_ref().map_or(0, |cpu| cpu.count)
    }

    pub fn memory_bytes(&self) -> u64 {
        self.inventory.memory.as_ref().map_or(0, |memory| memory.physical_bytes)
    }

    pub fn usable_bytes(&self) -> u64 {
        self.inventory.memory.as_ref().map_or(0, |memory| memory.usable_bytes)
    }

    pub fn architecture(&self) -> Option<Architecture> {
        self.inventory.cpu.as_ref()?.architecture.parse().ok().map(Architecture::canonical)
    }

    pub fn manufacturer(&self) -> &str {
        self.inventory.system_vendor.as_ref().map_or("", |vendor| &vendor.manufacturer)
    }

    pub fn product(&self) -> &str {
        self.inventory.system_vendor.as_ref().map_or("", |vendor| &vendor.product_name)
    }

    /// Whether the host runs from its disk, which is then neither measured nor wiped.
    pub fn boots_from_disk(&self) -> bool {
        self.inventory.boot.as_ref().is_some_and(|boot| boot.device_type == "persistent")
    }

    pub fn macs(&self) -> BTreeSet<Mac> {
        self.nics.iter().filter_map(|nic| nic.mac).collect()
    }

    pub fn addresses(&self) -> impl Iterator<Item = (&Nic, IpNet)> {
        self.nics.iter().flat_map(|nic| nic.addresses.iter().map(move |&address| (nic, address)))
    }

    /// The host's first address in `network`, and the NIC that has it.
    pub fn address_in(&self, network: &IpNet) -> Option<(&Nic, IpAddr)> {
        self.addresses().map(|(nic, own)| (nic, own.addr())).find(|(_, address)| network.contains(address))
    }

    pub fn nic_with(&self, address: IpAddr) -> Option<&Nic> {
        self.addresses().find(|(_, own)| own.addr() == address).map(|(nic, _)| nic)
    }

    /// Whether the host has set this interface up itself: it has an address, or is no plain card, or a VLAN is named after it.
    pub fn is_configured(&self, name: &str) -> bool {
        let is_made = |it: &Interface| it.name == name && !matches!(it.kind.as_str(), "" | "physical");
        let is_on_it = |it: &Interface| it.name.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'));
        self.addresses().any(|(nic, _)| nic.name == name)
            || self.inventory.interfaces.iter().any(|it| is_made(it) || is_on_it(it))
    }

    pub fn networks(&self) -> BTreeSet<IpNet> {
        self.addresses().map(|(_, address)| address.trunc()).collect()
    }

    /// Each default route with its gateway.
    pub fn default_routes(&self) -> impl Iterator<Item = (&Route, IpAddr)> {
        let is_default = |route: &&Route| route.destination.parse().is_ok_and(|to: IpAddr| to.is_unspecified());
        self.inventory.routes.iter().filter(is_default).filter_map(|route| Some((route, route.gateway.parse().ok()?)))
    }

    /// The disk with this id, stable path or device name.
    pub fn disk(&self, name: &str) -> Option<&Disk> {
        let disks = || self.inventory.disks.iter().filter(|_| !name.is_empty());
        let also_called = |disk: &&Disk| {
            disk.by_id == name || disk.by_path == name || name.strip_prefix("/dev/") == Some(disk.name.as_str())
        };
        disks().find(|disk| disk.id == name).or_else(|| disks().find(also_called))
    }
}
