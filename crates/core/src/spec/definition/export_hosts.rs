//! A cluster's hosts as the entries of a definition, which recognise the same machines and erase the same disks.

use std::collections::BTreeMap;

use formwork_api::{
    definition::{DefinedFencing, DefinedHost, DefinedRole},
    vocabulary::Role,
};

use super::{export::set, formation::defined_placement};
use crate::{
    model::{ClusterState, DiskHints, ExpectedHost, Fencing, Host, HostSettings, Listing},
    value::{Mac, host_name},
};

fn defined_role(role: Role) -> Option<DefinedRole> {
    match role {
        Role::Master => Some(DefinedRole::ControlPlane),
        Role::Worker => Some(DefinedRole::Worker),
        Role::Arbiter => Some(DefinedRole::Arbiter),
        Role::AutoAssign => None,
    }
}

fn defined_fencing(fencing: &Fencing) -> DefinedFencing {
    DefinedFencing {
        address: fencing.address.clone(),
        username: fencing.username.clone(),
        password: fencing.password.expose().into(),
        verify_certificate: (!fencing.verify_certificate).then_some(false),
        mac: fencing.mac.map(String::from),
    }
}

fn of_entry(entry: &ExpectedHost) -> DefinedHost {
    let (links, mgmt) = entry.placement.as_ref().map(defined_placement).unwrap_or_default();
    DefinedHost {
        mac: entry.mac.map(String::from),
        other_macs: set(entry.other_macs.iter().copied().map(String::from).collect()),
        serial: entry.serial.clone(),
        id: entry.id,
        name: entry.name.clone(),
        role: entry.role.and_then(defined_role),
        disk: entry.disk.as_ref().map(DiskHints::defined),
        keep_disks: entry.keep_disks.clone(),
        labels: entry.labels.clone(),
        installer_args: entry.installer_args.clone(),
        ignition: entry.ignition.clone(),
        machine_config_pool: entry.pool.clone(),
        fencing: entry.fencing.as_ref().map(defined_fencing),
        links,
        mgmt,
    }
}

/// How many hosts have each MAC and each name.
#[derive(Default)]
struct Census {
    macs: BTreeMap<Mac, usize>,
    names: BTreeMap<String, usize>,
}

impl Census {
    fn of<'a>(hosts: impl Iterator<Item = &'a Host>) -> Self {
        let mut census = Self::default();
        for host in hosts {
            host.macs.iter().for_each(|mac| *census.macs.entry(*mac).or_default() += 1);
            *census.names.entry(host.name().to_lowercase()).or_default() += 1;
        }
        census
    }

    fn entry_for(&self, host: &Host) -> DefinedHost {
        let settings = &host.settings;
        let mac = host.macs.iter().find(|mac| self.macs.get(mac) == Some(&1));
        let reported_name = host.hardware.as_ref().and_then(|it| host_name(&it.inventory.hostname).ok());
        let reported_name = reported_name.filter(|name| *name == host.name() && self.names.get(name) == Some(&1));
        // The default disk is named too, since another could be the default by the time that the file is used.
        let disk = settings.disk.as_ref().or(host.install_disk.as_ref()).map(|id| DiskHints::named(id));
        let (links, mgmt) = defined_placement(&settings.placement);
        DefinedHost {
            mac: mac.copied().map(String::from),
            other_macs: None,
            serial: None,
            id: mac.is_none().then_some(host.key.id),
            name: settings.name.clone().or(reported_name),
            role: defined_role(host.role),
            disk: settings.disk_hints.clone().or(disk).map(|hints| hints.defined()),
            keep_disks: set(settings.skip_formatting.iter().cloned().collect()),
            labels: set(settings.labels.clone()),
            installer_args: set(settings.installer_args.clone()),
            ignition: set(settings.ignition_override.clone()),
            machine_config_pool: settings.pool.clone(),
            fencing: settings.fencing.as_ref().map(defined_fencing),
            links,
            mgmt,
        }
    }
}

impl ClusterState {
    /// The discovered hosts as they are now, by name, and then the awaited ones. Machines that the definition keeps
    /// out of the install are left out.
    pub(super) fn defined_hosts(&self) -> Vec<DefinedHost> {
        let roster = self.roster();
        let refuses_unlisted =
            self.cluster().install.started_at.is_none() && self.objection_to_unlisted(&roster).is_some();
        let belongs = |(host, entries): &&(&Host, Vec<&ExpectedHost>)| match (&host.hardware, entries.is_empty()) {
            _ if host.is_outside() => false,
            (_, true) if refuses_unlisted => false,
            (Some(_), _) => true,
            // A host that restarts has no inventory for a while, and keeps its settings.
            (None, false) => host.listing == Listing::Given,
            (None, true) => {
                let has_settings = host.settings != HostSettings::default() || !host.macs.is_empty();
                has_settings && (roster.entries.is_empty() || host.listing == Listing::Pending)
            }
        };
        let mut present: Vec<&Host> = roster.hosts.iter().filter(belongs).map(|(host, _)| *host).collect();
        present.sort_by_key(|host| host.name());
        let census = Census::of(self.hosts.hosts());
        present.into_iter().map(|host| census.entry_for(host)).chain(roster.absent().map(of_entry)).collect()
    }
}
