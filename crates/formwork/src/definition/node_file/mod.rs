//! node.yaml: a cluster.yaml, plus `links` and `mgmt` for the machine that founds the cluster.

#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::Result;
use formwork_api::definition::{DefinedCluster, DefinedHost, Definition};
use formwork_bundle::source;
use formwork_core::{
    Problems,
    model::hardware::Hardware,
    spec::definition::Founder,
    value::{Mac, Version, cluster_name, did_you_mean, pasted},
};
use formwork_server::schema::Schema;

use super::{
    Places, Remark, refusal,
    sources::{self, Remarks},
    tree::Node,
    typed,
};

/// The keys that speak of this machine.
const OWN_KEYS: [&str; 2] = ["links", "mgmt"];

/// The formation may also be written spread out: each key of that form, and its place in a cluster.yaml.
const SPREAD_KEYS: [(&str, &str); 8] = [
    ("cluster.networks", "formation.networks"),
    ("cluster.planned_size", "formation.planned_size"),
    ("cluster.vips", "formation.vips"),
    ("cluster.secondary_vips", "formation.secondary_vips"),
    ("provider", "formation.provider"),
    ("network.floating_ranges", "formation.floating_ranges"),
    ("network.transit_cidr", "formation.transit_cidr"),
    ("network.provider_gateway_ip", "formation.provider_gateway_ip"),
];

const NEEDS_FORMATION: &str = "needs cluster.networks or formation: without them this is a single node";

pub struct NodeFile {
    /// What the file says of the cluster.
    pub definition: Definition,
    pub founder: Founder,
    pub places: Places,
    /// Those that the file and the machine show. A server may find more.
    pub problems: Vec<Remark>,
}

/// Whether a document has what only a node.yaml has.
pub(super) fn recognises(document: &Node) -> bool {
    let has = |keys: &[&str]| keys.iter().any(|key| document.get(key).is_some());
    let is_spread = has(&["cluster.networks.mgmt", "cluster.planned_size"]) && !has(&["formation", "hosts"]);
    is_spread || (has(&["cluster.name"]) && has(&OWN_KEYS))
}

impl NodeFile {
    /// Fails if too little can be read to look for further problems.
    pub fn read(path: &Path, hardware: &Hardware) -> Result<Self> {
        let mut remarks = Remarks::default();
        let mut documents = sources::documents(path, &mut remarks)?.into_iter();
        let first = documents.next();
        remarks
            .problems
            .extend(documents.map(|it| it.place.remark("is a further document: a machine founds one cluster")));
        match first.and_then(|root| Self::of_document(root, hardware, &mut remarks)) {
            Some(file) => Ok(Self { problems: remarks.problems, ..file }),
            None => Err(refusal(remarks.problems)),
        }
    }

    fn of_document(mut root: Node, hardware: &Hardware, remarks: &mut Remarks) -> Option<Self> {
        let mut places = Places::of_document(&root.place);
        let empty_cluster = root.get("cluster").map(|cluster| cluster.with_map([]));
        refuse_unknown_keys(&mut root, remarks);
        let mut own = take_own_keys(&mut root, remarks);
        let has_formation = gather_formation(&mut root, &mut places, remarks);
        if !has_formation {
            let needless = ["links", "mgmt.secondary_address"].into_iter().filter_map(|key| own.take(key));
            remarks.problems.extend(needless.map(|it| it.place.remark(NEEDS_FORMATION)));
        }
        plan_control_planes(&mut root, remarks);
        // Taking its last key has removed the section, whose missing keys are still to be named.
        if root.get("cluster").is_none() {
            root.put("cluster", empty_cluster);
        }

        let mut definition = sources::definition(root, &mut places, remarks)?;
        let own = read_own_keys(own, &mut places, &mut remarks.problems);
        let mut problems = Problems::default();
        check_cluster(&mut definition, &mut problems);
        claim_host_entry(definition.hosts.as_deref_mut().unwrap_or_default(), hardware, &mut problems);
        // A formation that cannot be read has its problem already, and there is nothing to hold the links to.
        let founder = match has_formation && definition.formation.is_none() {
            true => Founder::default(),
            false => Founder::place(definition.formation.as_mut(), &own, hardware, &mut problems),
        };
        let found: Vec<Remark> = problems.iter().map(|it| places.remark(&it.field, &it.message)).collect();
        let unread = remarks.problems.clone();
        remarks.problems.extend(found.into_iter().filter(|new| unread.iter().all(|old| old.place != new.place)));
        Some(Self { definition, founder, places, problems: Vec::new() })
    }

    /// The definition for a server that lacks the cluster: this machine is installed alone, and runs pods.
    pub fn new_cluster(&self) -> Definition {
        let mut definition = self.definition.clone();
        let cluster = &mut definition.cluster;
        cluster.control_planes = Some(1);
        cluster.schedulable_control_planes.get_or_insert(true);
        cluster.machine_networks.get_or_insert(self.founder.machine_networks.iter().map(ToString::to_string).collect());
        definition
    }
}

/// Done here for the top level and `cluster`, since their keys are more than a definition's.
fn refuse_unknown_keys(root: &mut Node, remarks: &mut Remarks) {
    let sections = [
        ("", Some(&*root), Schema::of::<Definition>()),
        ("cluster.", root.get("cluster"), Schema::of::<DefinedCluster>()),
    ];
    let mut unknown = Vec::new();
    for (prefix, map, schema) in sections {
        let more = SPREAD_KEYS.iter().map(|(key, _)| *key).chain(OWN_KEYS);
        let more = more.filter_map(|key| key.strip_prefix(prefix)?.split('.').next());
        let known: Vec<&str> = schema.property_names().chain(more).collect();
        let is_known = |key: &str| known.contains(&key) || (prefix.is_empty() && key.starts_with("x-"));
        for (key, value) in map.into_iter().flat_map(Node::fields).filter(|(key, _)| !is_known(key)) {
            unknown.push(value.place.remark(format!("is not a key here{}", did_you_mean(key, known.iter().copied()))));
        }
    }
    root.remove_faulty(&unknown);
    remarks.problems.extend(unknown);
}

/// They may also be in this machine's entry of `hosts`, as in a cluster.yaml.
fn take_own_keys(root: &mut Node, remarks: &mut Remarks) -> Node {
    let mut own = root.with_map([]);
    let mut hosts = root.take("hosts");
    for key in OWN_KEYS {
        own.put(key, root.take(key));
        hosts = hosts.map(|hosts| {
            hosts.map_items(|mut entry| {
                remarks.put_once(&mut own, key, entry.take(key));
                entry
            })
        });
    }
    root.put("hosts", hosts);
    own
}

/// A faulty value is left out, so that the others are still held to the machine.
fn read_own_keys(mut own: Node, places: &mut Places, problems: &mut Vec<Remark>) -> DefinedHost {
    let mut found = Vec::new();
    typed::read::<DefinedHost>(&own, places, &mut found);
    own.remove_faulty(&found);
    problems.extend(found);
    typed::read(&own, places, &mut Vec::new()).unwrap_or_default()
}

/// Moves a formation that is spread out to its place. Tells whether the file has one, in either form.
fn gather_formation(root: &mut Node, places: &mut Places, remarks: &mut Remarks) -> bool {
    let is_spread = root.get("cluster.networks").is_some();
    let has_formation = is_spread || root.get("formation").is_some();
    for (key, field) in SPREAD_KEYS {
        if is_spread {
            places.note_other_name(field, key);
        } else if has_formation && key == "cluster.vips" {
            // A cluster.yaml has this key too.
            continue;
        }
        let value = root.take(key);
        if has_formation {
            remarks.put_once(root, field, value);
        } else {
            remarks.problems.extend(value.map(|it| it.place.remark(NEEDS_FORMATION)));
        }
    }
    if let Some(rest) = root.take("network") {
        let known: Vec<&str> = SPREAD_KEYS.iter().filter_map(|(key, _)| key.strip_prefix("network.")).collect();
        remarks.refuse_rest(&rest, &known);
    }
    has_formation
}

/// The founder is installed alone, so a larger control plane is a plan for those that join.
fn plan_control_planes(root: &mut Node, remarks: &mut Remarks) {
    match root.take("cluster.control_planes").filter(|count| count.text() != Some("1")) {
        Some(count) if root.get("formation").is_none() => remarks.problems.push(count.place.remark(NEEDS_FORMATION)),
        count => remarks.put_once(root, "formation.planned_size", count),
    }
}

/// What a cluster.yaml may say and a founder may not. Also gives the name and the version their usual spelling.
fn check_cluster(definition: &mut Definition, problems: &mut Problems) {
    let cluster = &mut definition.cluster;
    if let Ok(name) = cluster_name(&cluster.name) {
        cluster.name = name;
    }
    if cluster.name.contains('.') {
        problems.invalid("cluster.name", "may have no dots");
    }
    if cluster.domain.as_deref().is_none_or(|domain| pasted(domain).is_empty()) {
        problems.malformed("cluster.domain", "is required");
    }
    cluster.version =
        cluster.version.take().and_then(|text| problems.check("cluster.version", kubernetes_version(&text)));
    if let (Some(wanted), Ok(native)) = (cluster.architecture, source::native_architecture())
        && wanted.canonical() != native
    {
        problems.invalid("cluster.architecture", format!("is {wanted}, and this machine is {native}"));
    }
    if cluster.host_count > Some(1) {
        problems.invalid("cluster.host_count", "must be 1: the founder is installed alone, and other machines join it");
    }
    if definition.infra_env == Some(false) {
        problems.invalid("infra_env", "cannot be false: this machine enrols through it");
    }
    if let Some(formation) = &definition.formation
        && formation.planned_size > Some(1)
        && formation.vips.is_none()
        && cluster.vips.is_none()
    {
        problems.invalid("formation.vips", "is required, with api and ingress, for more than one control-plane node");
    }
}

fn kubernetes_version(text: &str) -> Result<String, String> {
    if text.parse::<Version>()?.series().0 != 1 {
        return Err("must be a version of Kubernetes, 1.x: OpenShift's hosts boot an image".into());
    }
    pasted(text).parse::<source::Wanted>().map(|wanted| wanted.to_string()).map_err(|error| error.to_string())
}

/// A machine that joins gets its settings from its approval, so only this machine's entry could have an effect.
fn claim_host_entry(hosts: &mut [DefinedHost], hardware: &Hardware, problems: &mut Problems) {
    let [entry] = hosts else {
        if !hosts.is_empty() {
            problems.invalid("hosts", "may list this machine alone: add the others with `formwork join`");
        }
        return;
    };
    let macs: Vec<Mac> = entry.mac.iter().chain(entry.other_macs.iter().flatten()).flat_map(|it| it.parse()).collect();
    let is_own = |mac: &Mac| hardware.inventory.interfaces.iter().any(|nic| nic.mac_address.parse() == Ok(*mac));
    if entry.mac.is_none() && entry.other_macs.is_none() {
        entry.mac = hardware.nics.iter().find_map(|nic| nic.mac).map(String::from);
    } else if !macs.is_empty() && !macs.iter().any(is_own) {
        problems.invalid("hosts[0].mac", "is not this machine's: leave it out");
    }
    let own_serial = hardware.inventory.system_vendor.as_ref().map_or("", |vendor| vendor.serial_number.trim());
    if entry.serial.as_deref().is_some_and(|serial| !pasted(serial).eq_ignore_ascii_case(own_serial)) {
        problems.invalid("hosts[0].serial", "is not this machine's: leave it out");
    }
    if entry.id.is_some() {
        problems.invalid("hosts[0].id", "is given by the agent: leave it out");
    }
}
