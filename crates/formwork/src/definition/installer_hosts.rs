//! The hosts of `agent-config.yaml` and of `install-config.yaml`, as those of a `cluster.yaml`.
//!
//! Both files may describe one machine. Entries that share a MAC become one, and must not disagree.

use std::collections::HashMap;

use formwork_core::value::Mac;

use super::{
    agent_installer::renamed,
    sources::Remarks,
    tree::{Content, Node},
};

const DISK_HINTS: &[(&str, &str)] = &[
    ("deviceName", "name"),
    ("serialNumber", "serial"),
    ("wwnWithExtension", "wwn"),
    ("wwn", "wwn"),
    ("wwnVendorExtension", "wwn_vendor_extension"),
    ("hctl", "hctl"),
    ("model", "model"),
    ("vendor", "vendor"),
    ("minSizeGigabytes", "min_size_gb"),
    ("rotational", "rotational"),
];

struct Entry {
    macs: Vec<Node>,
    /// `name`, `role`, `disk`, `nmstate` and `interfaces`.
    settings: Node,
}

impl Entry {
    fn read(mut given: Node, remarks: &mut Remarks) -> Self {
        let nic = |it| renamed(it, &[("name", "name"), ("macAddress", "mac")], remarks);
        let interfaces = given.take("interfaces").map(|it| it.map_items(nic)).filter(|it| !it.items().is_empty());
        let nmstate = given.take("networkConfig");
        let nics = interfaces.clone().or_else(|| nmstate.as_ref().map(|it| nics_of(it, None)));
        let nic_macs = nics.iter().flat_map(Node::items).filter_map(|nic| nic.get("mac").cloned());
        let macs = given.take("bootMACAddress").into_iter().chain(nic_macs).collect();
        let disk = given.take("rootDeviceHints").and_then(|hints| disk(hints, remarks));
        if let Some(profile) = given.take("hardwareProfile") {
            if disk.is_some() || matches!(profile.text(), Some("" | "default" | "unknown" | "empty")) {
                remarks.notes.push(profile.place.remark("is not used: only rootDeviceHints choose the disk"));
            } else {
                remarks
                    .problems
                    .push(profile.place.remark("stands for a choice of disk: give rootDeviceHints instead"));
            }
        }
        remarks.pass_over(&mut given, &["bmc", "bootMode"], "boot each host from the discovery image yourself");
        let role = given.take("role").filter(|role| role.text() != Some(""));
        let mut settings =
            given.with_map([("role", role), ("disk", disk), ("nmstate", nmstate), ("interfaces", interfaces)]);
        for key in ["hostname", "name"] {
            remarks.put_once(&mut settings, "name", given.take(key).filter(|name| name.text() != Some("")));
        }
        remarks.refuse_rest(&given, &["hostname", "role", "interfaces", "rootDeviceHints", "networkConfig"]);
        Self { macs, settings }
    }

    fn addresses(&self) -> impl Iterator<Item = Mac> {
        self.macs.iter().filter_map(|mac| mac.text()?.parse().ok())
    }

    fn absorb(&mut self, other: Self, remarks: &mut Remarks) {
        self.macs.extend(other.macs);
        for (key, value) in other.settings.fields() {
            remarks.put_once(&mut self.settings, key, Some(value.clone()));
        }
    }
}

/// Nothing, if every hint is empty.
fn disk(mut hints: Node, remarks: &mut Remarks) -> Option<Node> {
    if let Content::Map(fields) = &mut hints.content {
        fields.retain(|(_, value)| value.text() != Some(""));
    }
    let digits = |key: &str| Some(hints.get(key)?.text()?.to_lowercase());
    if digits("wwnWithExtension").zip(digits("wwn")).is_some_and(|(whole, base)| whole.starts_with(&base)) {
        hints.take("wwn");
    }
    Some(renamed(hints, DISK_HINTS, remarks)).filter(|hints| !hints.fields().is_empty())
}

/// Sets `hosts` and `image.static_networks`, if either file has a list.
pub fn convert(lists: [Option<Node>; 2], root: &mut Node, remarks: &mut Remarks) {
    let Some(place) = lists.iter().flatten().next() else { return };
    let mut read =
        |list: &Option<Node>| Vec::from_iter(list.iter().flat_map(Node::items).map(|it| Entry::read(it, remarks)));
    let [mut entries, further] = [read(&lists[0]), read(&lists[1])];
    let mut by_mac = HashMap::new();
    for (index, entry) in entries.iter().enumerate() {
        by_mac.extend(entry.addresses().map(|mac| (mac, index)));
    }
    for entry in further {
        let same_machine = entry.addresses().find_map(|mac| by_mac.get(&mac).copied());
        match same_machine {
            Some(index) => entries[index].absorb(entry, remarks),
            None => entries.push(entry),
        }
    }
    let mut hosts = Vec::new();
    let mut networks = Vec::new();
    for Entry { macs, mut settings } in entries {
        let interfaces = settings.take("interfaces");
        if let Some(nmstate) = settings.take("nmstate") {
            let interfaces = interfaces.unwrap_or_else(|| nics_of(&nmstate, macs.first()));
            networks.push(nmstate.with_map([("nmstate", Some(nmstate.clone())), ("interfaces", Some(interfaces))]));
        }
        if let Some((first, others)) = macs.split_first() {
            settings.put("mac", Some(first.clone()));
            settings.put("other_macs", Some(first.with(Content::List(others.to_vec()))));
        }
        hosts.push(settings);
    }
    root.put("hosts", Some(place.with(Content::List(hosts))));
    root.put("image.static_networks", Some(place.with(Content::List(networks))));
}

/// The Ethernet interfaces of an nmstate document that give their MAC. If there is only one, `boot_mac` will do.
pub fn nics_of(nmstate: &Node, boot_mac: Option<&Node>) -> Node {
    let is_ethernet = |nic: &Node| nic.get("type").is_none_or(|kind| kind.text() == Some("ethernet"));
    let nics: Vec<Node> = nmstate.get("interfaces").into_iter().flat_map(Node::items).filter(is_ethernet).collect();
    let only_mac = if nics.len() == 1 { boot_mac } else { None };
    let named = nics.iter().filter_map(|nic| {
        let mac = nic.get("mac-address").or(only_mac)?;
        Some(nic.with_map([("name", nic.get("name").cloned()), ("mac", Some(mac.clone()))]))
    });
    nmstate.with(Content::List(named.collect()))
}
