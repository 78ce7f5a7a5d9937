//! The installer's rules for a vCenter that the overrides describe.
//!
//! Its login and its topology each come as a list or as older single keys, which count only where the list is missing.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{OVERRIDES, items};
use crate::{
    Problems,
    model::Cluster,
    value::{Version, host_or_address, quoted},
};

const OLDER_LOGIN: [&str; 3] = ["vCenter", "username", "password"];
const OLDER_TOPOLOGY: [&str; 5] = ["datacenter", "defaultDatastore", "cluster", "network", "folder"];

fn is_given(value: &Value) -> bool {
    !(value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty))
}

fn describes_a_vcenter(settings: &Value) -> bool {
    let lists = ["vcenters", "failureDomains"];
    lists.iter().chain(&OLDER_LOGIN).chain(&OLDER_TOPOLOGY).any(|key| is_given(&settings[key]))
}

impl Cluster {
    /// The overrides of `platform.vsphere`, if they say anything of a vCenter. They must then say all of it.
    pub fn own_vcenter(&self) -> Option<Value> {
        self.overridden("/platform/vsphere").filter(describes_a_vcenter)
    }
}

/// A map within `platform.vsphere`.
struct Part<'a> {
    fields: &'a Value,
    path: String,
}

impl<'a> Part<'a> {
    fn part(&self, key: &str) -> Self {
        Self { fields: &self.fields[key], path: format!("{}.{key}", self.path) }
    }

    fn entries(&self, key: &str) -> Vec<Self> {
        let entry = |(index, fields)| Self { fields, path: format!("{}.{key}[{index}]", self.path) };
        items(&self.fields[key]).map(entry).collect()
    }

    fn text(&self, key: &str) -> Option<&'a str> {
        self.fields[key].as_str().filter(|text| !text.is_empty())
    }

    fn refuse(&self, key: &str, why: impl Into<String>, problems: &mut Problems) {
        problems.invalid(&format!("{}.{key}", self.path), why.into());
    }

    fn require(&self, keys: &[&str], problems: &mut Problems) {
        for key in keys.iter().filter(|key| !is_given(&self.fields[key])) {
            self.refuse(key, "is needed: give all of a vCenter's settings, or none until after the install", problems);
        }
    }

    /// An object of the datacenter has a name, which the installer looks up, or a whole path.
    fn check_paths(&self, keys: [(&str, &str); 3], datacenter: &str, problems: &mut Problems) {
        for (key, kind) in keys {
            let Some(path) = self.text(key).filter(|path| path.starts_with('/')) else { continue };
            if !path.contains(&format!("/{kind}/")) || !path.contains(datacenter.trim_matches('/')) {
                let why =
                    format!("is {}, and must be a name or a path such as /{datacenter}/{kind}/NAME", quoted(path));
                self.refuse(key, why, problems);
            }
        }
    }
}

/// Returns the servers' names.
fn check_logins<'a>(settings: &Part<'a>, vcenters: &[Part<'a>], problems: &mut Problems) -> BTreeSet<&'a str> {
    let mut named = Vec::new();
    if vcenters.is_empty() {
        settings.require(&OLDER_LOGIN, problems);
        named.push((settings, "vCenter"));
    }
    for vcenter in vcenters {
        vcenter.require(&["server", "user", "password", "datacenters"], problems);
        named.push((vcenter, "server"));
    }
    let mut servers = BTreeSet::new();
    for (part, key) in named {
        let Some(server) = part.text(key) else { continue };
        if let Err(why) = host_or_address(server) {
            part.refuse(key, why, problems);
        }
        servers.insert(server);
    }
    servers
}

pub(super) fn check(given: &Value, version: &Version, problems: &mut Problems) {
    let settings = Part { fields: &given["platform"]["vsphere"], path: format!("{OVERRIDES}.platform.vsphere") };
    if !describes_a_vcenter(settings.fields) {
        return;
    }
    // Before 4.13 the older keys are needed whatever the lists say.
    let list = |key| if version.at_least(4, 13) { settings.entries(key) } else { Vec::new() };
    let vcenters = list("vcenters");
    let domains = list("failureDomains");
    let servers = check_logins(&settings, &vcenters, problems);
    // Files for machines that the user made have never had to name a compute cluster or a network.
    let is_for_own_machines =
        settings.text("vCenter").is_some() && settings.text("cluster").or(settings.text("network")).is_none();

    if domains.is_empty() && !vcenters.is_empty() && settings.text("datacenter").is_none() {
        settings.require(&["failureDomains"], problems);
    } else if domains.is_empty() {
        settings.require(&["datacenter", "defaultDatastore"], problems);
        if !is_for_own_machines && version.at_least(4, 13) {
            settings.require(&["cluster"], problems);
        }
        let paths = [("cluster", "host"), ("defaultDatastore", "datastore"), ("folder", "vm")];
        settings.check_paths(paths, settings.text("datacenter").unwrap_or_default(), problems);
    }

    let mut names = BTreeSet::new();
    for (index, domain) in domains.iter().enumerate() {
        // The first has names of Formwork's to fall back on.
        if index > 0 {
            domain.require(&["name", "region", "zone"], problems);
        }
        if domain.text("name").is_some_and(|name| !names.insert(name)) {
            domain.refuse("name", "is that of another failure domain too", problems);
        }
        if !vcenters.is_empty() {
            domain.require(&["server"], problems);
        }
        if let Some(server) = domain.text("server").filter(|server| !servers.is_empty() && !servers.contains(server)) {
            domain.refuse("server", format!("is {}, which is none of the vCenters", quoted(server)), problems);
        }
        let inherited = settings.text("datacenter").filter(|_| vcenters.is_empty());
        let topology = domain.part("topology");
        if inherited.is_none() {
            topology.require(&["datacenter"], problems);
        }
        topology.require(&["datastore"], problems);
        if !is_for_own_machines {
            topology.require(&["computeCluster", "networks"], problems);
        }
        let paths = [("computeCluster", "host"), ("datastore", "datastore"), ("folder", "vm")];
        topology.check_paths(paths, topology.text("datacenter").or(inherited).unwrap_or_default(), problems);
        if topology.text("resourcePool").is_some_and(|pool| !pool.starts_with('/') || !pool.contains("/host/")) {
            topology.refuse("resourcePool", "must be a path such as /DATACENTER/host/CLUSTER/Resources", problems);
        }
    }
}
