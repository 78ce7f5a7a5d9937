//! What `openshift-install` or the network operator would refuse, or ignore in silence, found before any host is touched.
//!
//! The rules are those of the installer of 4.19, each from the release that brought it. Problems are at the fields of a
//! definition. The cluster's check `install-config-valid` holds them, and can be ignored for a release that differs.

mod capabilities;
mod networks;
mod overrides;
pub mod ovn;
mod platform;
mod provisioning;
mod vsphere;

use std::collections::BTreeMap;

use formwork_api::vocabulary::{PlatformType, Role};
use serde_json::Value;

use crate::{
    Problems,
    model::{Cluster, ClusterState, Host},
    value::Mac,
};

/// The definition's key for the install-config overrides.
pub(crate) const OVERRIDES: &str = "cluster.install_config";

fn items(list: &Value) -> impl Iterator<Item = (usize, &Value)> {
    list.as_array().into_iter().flatten().enumerate()
}

impl Cluster {
    /// Null, if there are none.
    fn overrides(&self) -> Value {
        self.overridden("").unwrap_or_default()
    }

    /// What is wrong with the overrides whatever the other settings are, at their own paths.
    pub(crate) fn override_problems(&self) -> Problems {
        let mut problems = Problems::default();
        let given = self.overrides();
        overrides::check(&given, &self.version, &mut problems);
        capabilities::check_names(&given["capabilities"], &self.version, &mut problems);
        problems
    }

    /// Every reason for which these settings would not install, on any server.
    pub(crate) fn installer_problems(&self) -> Problems {
        let mut problems = Problems::default();
        if self.is_kubernetes() || self.is_day2() {
            return problems;
        }
        let given = self.overrides();
        for problem in self.override_problems().iter() {
            problems.invalid(&format!("{OVERRIDES}.{}", problem.field), &problem.message);
        }
        if !problems.concern(&format!("{OVERRIDES}.capabilities")) {
            capabilities::check_needs(&given["capabilities"], self, &mut problems);
        }
        let control_planes = self.spec.control_plane_count;
        if given["controlPlane"]["replicas"].as_u64().is_some_and(|count| count != u64::from(control_planes)) {
            let message = format!("must be the cluster's own count of control-plane nodes, {control_planes}");
            problems.invalid(&format!("{OVERRIDES}.controlPlane.replicas"), message);
        }
        let networks = networks::overridden(&self.spec.networks, &given["networking"]);
        networks::check(&given, &networks, self, &mut problems);
        if !given.is_null() {
            platform::check(&given, &networks, self, &mut problems);
            provisioning::check(&given, &networks.machine, &mut problems);
            vsphere::check(&given, &self.version, &mut problems);
        }
        if given["featureSet"] == "LatencySensitive" && self.version.at_least(4, 19) {
            let message = format!("is LatencySensitive, which {} no longer has", self.version);
            problems.invalid(&format!("{OVERRIDES}.featureSet"), message);
        }
        if given["fips"] == true {
            let own_keys = self.spec.openshift().ssh_keys.join("\n");
            // The installer looks at the first key alone. Nodes would turn the others away, and nothing more.
            let first = given["sshKey"].as_str().unwrap_or(&own_keys).lines().next().unwrap_or_default();
            let is_allowed = |word: &str| word == "ssh-rsa" || word.starts_with("ecdsa-sha2-nistp");
            if !first.is_empty() && !first.split_whitespace().any(is_allowed) {
                problems.invalid("cluster.ssh_keys", "fips needs the first SSH key to be an RSA or an ECDSA key");
            }
        }
        problems
    }

    /// From 4.16 the installer makes a FIPS cluster's keys only on a machine that is in FIPS mode itself.
    pub(crate) fn needs_fips_server(&self) -> bool {
        self.version.at_least(4, 16) && self.overridden("/fips").is_some_and(|fips| fips == true)
    }
}

impl Host {
    /// A host that has no role yet is a worker.
    pub fn role_in_install_config(&self) -> Role {
        match self.effective_role() {
            Role::AutoAssign => Role::Worker,
            role => role,
        }
    }

    /// What hosts are sorted by.
    pub fn place_in_install_config(&self) -> (Role, String) {
        (self.role_in_install_config(), self.name().into_owned())
    }
}

impl ClusterState {
    /// The overrides may list hosts, as for their BMCs. That gives none a role, so a role there must be the host's own.
    pub(crate) fn overruled_roles(&self) -> Vec<String> {
        let listed = self.cluster().overridden("/platform/baremetal/hosts").unwrap_or_default();
        let fault = |(index, entry): (usize, &Value)| {
            let mac: Mac = entry["bootMACAddress"].as_str()?.parse().ok()?;
            let role: Role = entry["role"].as_str()?.parse().ok()?;
            let host = self.hosts.hosts().find(|host| host.macs.contains(&mac) && host.effective_role() != role)?;
            let place = format!("The install config's platform.baremetal.hosts[{index}]");
            Some(format!("{place} has the role {role}, and host {} has {}", host.name(), host.effective_role()))
        };
        items(&listed).filter_map(fault).collect()
    }

    /// An entry of the overrides' hosts with no name keeps that of the host in its place, which another may not take.
    pub(crate) fn host_names_given_twice(&self) -> Vec<String> {
        let Some(listed) = self.cluster().overridden("/platform/baremetal/hosts") else { return Vec::new() };
        let mut hosts: Vec<&Host> = self.hosts.hosts().collect();
        hosts.sort_by_cached_key(|host| host.place_in_install_config());
        let kept = items(&listed).zip(hosts).filter(|((_, entry), _)| entry["name"].is_null());
        let kept: BTreeMap<_, _> = kept.map(|((index, _), host)| (host.name(), index)).collect();
        let fault = |(index, entry): (usize, &Value)| {
            let name = entry["name"].as_str()?;
            let other = kept.get(name)?;
            Some(format!(
                "The install config's platform.baremetal.hosts[{index}] is named {name}, as hosts[{other}] is"
            ))
        };
        items(&listed).filter_map(fault).collect()
    }

    /// On bare metal the Machine API needs a listed host for each replica of each pool.
    pub(crate) fn hosts_short_of_replicas(&self) -> Option<String> {
        let cluster = self.cluster();
        let given = cluster.overridden("")?;
        let is_baremetal = cluster.spec.platform.kind == PlatformType::Baremetal;
        if !is_baremetal || !capabilities::includes(&given["capabilities"], "MachineAPI") {
            return None;
        }
        let listed = given["platform"]["baremetal"]["hosts"].as_array().map_or(self.hosts.len(), Vec::len);
        let workers = self.with_role(Role::Worker).count();
        let wanted = given["compute"][0]["replicas"].as_u64().map_or(workers, |count| count as usize);
        let replicas = (self.hosts.len() - workers).saturating_add(wanted);
        (listed < replicas).then(|| {
            format!(
                "The install config's pools have {replicas} replicas, and its platform.baremetal.hosts has {listed}"
            )
        })
    }
}
