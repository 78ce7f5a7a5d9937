//! The keys of `install-config.yaml` and `agent-config.yaml`: their spelling, their older names, and those that have no
//! use where no machine is created.

use formwork_core::value::did_you_mean;
use formwork_server::overridable_fields;
use ipnet::IpNet;
use serde_json::Value;

use super::{
    sources::Remarks,
    tree::{Content, Node, boolean},
};

/// The keys that the readers take, beside those that can be overridden.
const READ: &[&str] = &[
    "kind",
    "namespace",
    "creationTimestamp",
    "publish",
    "credentialsMode",
    "architecture",
    "clusterNetworkMTU",
    "machineCIDR",
    "serviceCIDR",
    "clusterNetworks",
    "hostSubnetLength",
    "provisioningHostIP",
    "provisioningDHCPExternal",
    "rootDeviceHints",
    "networkConfig",
    "interfaces",
    "rendezvousIP",
    "bootArtifactsBaseURL",
    "additionalNTPSources",
    "minimalISO",
    "deviceName",
    "serialNumber",
    "wwn",
    "wwnWithExtension",
    "wwnVendorExtension",
    "hctl",
    "model",
    "vendor",
    "minSizeGigabytes",
    "rotational",
];

/// Of a platform: for the installer's own bootstrap machine, and for the machines that it would create.
const FOR_CREATED_MACHINES: &[&str] = &[
    "libvirtURI",
    "bootstrapProvisioningIP",
    "externalBridge",
    "externalMACAddress",
    "provisioningBridge",
    "provisioningMACAddress",
    "bootstrapOSImage",
    "bootstrapExternalStaticIP",
    "bootstrapExternalStaticGateway",
    "bootstrapExternalStaticDNS",
    "defaultMachinePlatform",
    "diskType",
    "preloadedOSImageName",
];
const OF_PROVISIONING: &[&str] =
    &["provisioningNetworkCIDR", "provisioningDHCPRange", "provisioningNetworkInterface", "clusterProvisioningIP"];
/// Each with the older keys that it takes the place of.
const VSPHERE_LISTS: [(&str, &[&str]); 2] = [
    ("vcenters", &["vCenter", "username", "password"]),
    ("failureDomains", &["defaultDatastore", "cluster", "network", "folder"]),
];
pub const NO_MACHINES: &str = "Formwork creates no machines, and needs none to bootstrap from";

fn gather(schema: &'static Value, words: &mut Vec<&'static str>) {
    for (key, inner) in schema.as_object().into_iter().flatten() {
        words.push(key);
        gather(inner, words);
    }
    schema.as_array().into_iter().flatten().for_each(|item| gather(item, words));
}

/// The installer reads keys in any letter case. This gives each its usual one.
pub fn respell(document: &mut Node, remarks: &mut Remarks) {
    fn walk(node: &mut Node, words: &[&str], remarks: &mut Remarks) {
        match &mut node.content {
            Content::List(items) => items.iter_mut().for_each(|item| walk(item, words, remarks)),
            Content::Map(fields) => {
                let mut seen = Vec::new();
                fields.retain_mut(|(key, value)| {
                    let Some(word) = words.iter().find(|word| word.eq_ignore_ascii_case(key)) else { return true };
                    if seen.contains(word) {
                        remarks.problems.push(value.place.remark("is given twice, in different letter cases"));
                        return false;
                    }
                    seen.push(word);
                    *key = (*word).into();
                    // These hold other programs' documents.
                    if !["networkConfig", "pullSecret"].contains(word) {
                        walk(value, words, remarks);
                    }
                    true
                });
            }
            Content::Null | Content::Text { .. } => {}
        }
    }
    let mut words = [READ, FOR_CREATED_MACHINES].concat();
    gather(overridable_fields(), &mut words);
    walk(document, &words, remarks);
}

/// An older key for a single value may stand beside the list that replaced it, if the list has that value.
fn take_older(map: &mut Node, older: &str, list_key: &str, as_item: fn(Node) -> Node, remarks: &mut Remarks) {
    let Some(value) = map.take(older).filter(|it| it.text() != Some("")).map(as_item) else { return };
    let items = map.get(list_key).map(Node::items).unwrap_or_default();
    if items.is_empty() {
        map.put(list_key, Some(value));
    } else if !items.iter().any(|item| item.agrees_with(&value)) {
        remarks
            .problems
            .push(value.place.remark(format!("is not among {list_key}, which replaces it: keep only that")));
    }
}

/// Gives the networks their present keys, and refuses what only other platforms have.
pub fn modernise_networking(config: &mut Node, remarks: &mut Remarks) {
    let as_entry = |cidr: Node| cidr.with_map([("cidr", Some(cidr.clone()))]);
    take_older(config, "networking.machineCIDR", "networking.machineNetwork", as_entry, remarks);
    take_older(config, "networking.serviceCIDR", "networking.serviceNetwork", |cidr| cidr, remarks);
    for (older, key) in [("type", "networkType"), ("clusterNetworks", "clusterNetwork")] {
        let value = config.take(&format!("networking.{older}"));
        remarks.put_once(config, &format!("networking.{key}"), value);
    }
    let with_prefix = |mut entry: Node| {
        let Some(length) = entry.take("hostSubnetLength") else { return entry };
        let bits =
            entry.get("cidr").and_then(|it| it.text()?.parse::<IpNet>().ok()).map_or(32, |it| it.max_prefix_len());
        let prefix = usize::from(bits).saturating_sub(remarks.count(Some(&length)));
        remarks.put_once(&mut entry, "hostPrefix", Some(length.with_text(prefix.to_string())));
        entry
    };
    let pods = config.take("networking.clusterNetwork").map(|list| list.map_items(with_prefix));
    config.put("networking.clusterNetwork", pods);
    if let Some(mtu) = config.take("networking.clusterNetworkMTU").filter(|it| it.text() != Some("0")) {
        let remedy = "here, set spec.defaultNetwork.ovnKubernetesConfig.mtu in a manifest for the network operator";
        remarks.problems.push(mtu.place.remark(format!("is taken by the installer only on AWS: {remedy}")));
    }
}

/// Brings a platform's older keys up to their present names.
pub fn modernise_platform(kind: &str, settings: &mut Node, remarks: &mut Remarks) {
    take_older(settings, "apiVIP", "apiVIPs", |address| address, remarks);
    take_older(settings, "ingressVIP", "ingressVIPs", |address| address, remarks);
    let address = settings.take("provisioningHostIP");
    remarks.put_once(settings, "clusterProvisioningIP", address);
    let external = settings.take("provisioningDHCPExternal").filter(|it| it.text().and_then(boolean) != Some(false));
    remarks.put_once(settings, "provisioningNetwork", external.map(|it| it.with_text("Unmanaged")));
    remarks.pass_over(settings, FOR_CREATED_MACHINES, NO_MACHINES);
    if kind != "baremetal" {
        remarks.pass_over(settings, &["clusterOSImage"], NO_MACHINES);
    }
    // The installer's default would start a DHCP server, which nobody should get without asking.
    if kind == "baremetal" && settings.get("provisioningNetwork").is_none() {
        let why = "the provisioning network is disabled here, unless provisioningNetwork is Managed or Unmanaged";
        remarks.pass_over(settings, OF_PROVISIONING, why);
    }
    for (list, older_keys) in VSPHERE_LISTS {
        if settings.get(list).is_some_and(|it| !it.items().is_empty()) {
            let older = older_keys.iter().filter_map(|key| settings.get(key));
            remarks.notes.extend(older.map(|it| it.place.remark(format!("is not used from 4.13: {list} replaces it"))));
        }
    }
}

/// Refuses and takes out each key that is left in an install config and cannot be an override.
pub fn refuse_unknown(config: &mut Node, remarks: &mut Remarks) {
    fn walk(node: &mut Node, schema: &Value, remarks: &mut Remarks) {
        match (&mut node.content, schema) {
            (Content::List(items), Value::Array(_)) => {
                items.iter_mut().for_each(|item| walk(item, &schema[0], remarks))
            }
            (Content::Map(fields), Value::Object(known)) => fields.retain_mut(|(key, value)| {
                match known.get(key) {
                    Some(inner) => walk(value, inner, remarks),
                    None if matches!(value.content, Content::Null) => {}
                    None => {
                        let hint = did_you_mean(key, known.keys().map(String::as_str));
                        remarks
                            .problems
                            .push(value.place.remark(format!("is not a key that Formwork can apply{hint}")));
                    }
                }
                known.contains_key(key)
            }),
            _ => {}
        }
    }
    walk(config, overridable_fields(), remarks);
}
