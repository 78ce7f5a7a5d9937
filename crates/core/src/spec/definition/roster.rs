//! Which machine each entry of a definition's `hosts` means, and which machines the list keeps out of the install.

use std::collections::{BTreeMap, BTreeSet};

use formwork_api::{HostId, vocabulary::Role};

use crate::{
    model::{ClusterState, ExpectedHost, Host, Listing},
    value::{Mac, listed},
};

/// What a machine can be recognised by.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Id(HostId),
    Mac(Mac),
    Serial(String),
    Name(String),
}

fn signs_of(host: &Host) -> BTreeSet<Sign> {
    let mut signs = BTreeSet::from([Sign::Id(host.key.id), Sign::Name(host.name().to_lowercase())]);
    signs.extend(host.macs.iter().copied().map(Sign::Mac));
    if let Some(inventory) = host.hardware.as_ref().map(|hardware| &hardware.inventory) {
        let name = inventory.hostname.to_lowercase();
        signs.insert(Sign::Name(name.split('.').next().unwrap_or_default().into()));
        signs.insert(Sign::Name(name));
        signs.extend(inventory.system_vendor.iter().map(|it| Sign::Serial(it.serial_number.trim().to_lowercase())));
    }
    signs
}

impl ExpectedHost {
    /// A machine is this entry's if it has a sign of each group.
    fn sign_groups(&self) -> Vec<Vec<Sign>> {
        let mut groups = vec![
            Vec::from_iter(self.id.map(Sign::Id)),
            Vec::from_iter(self.macs().map(Sign::Mac)),
            Vec::from_iter(self.serial.as_ref().map(|serial| Sign::Serial(serial.to_lowercase()))),
        ];
        groups.retain(|group| !group.is_empty());
        if groups.is_empty() {
            groups.extend(self.name.as_ref().map(|name| vec![Sign::Name(name.to_lowercase())]));
        }
        groups
    }

    fn label(&self) -> String {
        let sign = self.macs().next().map(String::from).or(self.serial.clone()).or(self.id.map(|id| id.to_string()));
        match (&self.name, sign) {
            (Some(name), Some(sign)) => format!("{name} ({sign})"),
            (name, sign) => sign.or(name.clone()).unwrap_or_default(),
        }
    }
}

fn host_label(host: &Host) -> String {
    format!("{} ({})", host.name(), listed(host.macs.iter().take(4)))
}

/// A list's entries, set against some hosts.
pub(super) struct Roster<'a> {
    /// Each entry, with the hosts that fit it.
    pub entries: Vec<(&'a ExpectedHost, Vec<&'a Host>)>,
    /// Each host, with the entries that it fits.
    pub hosts: Vec<(&'a Host, Vec<&'a ExpectedHost>)>,
}

impl<'a> Roster<'a> {
    pub fn new(list: &'a [ExpectedHost], hosts: impl IntoIterator<Item = &'a Host>) -> Self {
        let groups: Vec<_> = list.iter().map(ExpectedHost::sign_groups).collect();
        let mut by_sign = BTreeMap::<&Sign, Vec<usize>>::new();
        for (index, groups) in groups.iter().enumerate() {
            groups.iter().take(1).flatten().for_each(|sign| by_sign.entry(sign).or_default().push(index));
        }
        let mut roster = Self { entries: list.iter().map(|entry| (entry, Vec::new())).collect(), hosts: Vec::new() };
        for host in hosts {
            let signs = signs_of(host);
            let mut found: BTreeSet<usize> =
                signs.iter().filter_map(|sign| by_sign.get(sign)).flatten().copied().collect();
            found.retain(|&index| groups[index].iter().all(|group| group.iter().any(|sign| signs.contains(sign))));
            found.iter().for_each(|&index| roster.entries[index].1.push(host));
            roster.hosts.push((host, found.into_iter().map(|index| &list[index]).collect()));
        }
        roster
    }

    /// The entries that no machine has been recognised as.
    pub fn absent(&self) -> impl Iterator<Item = &'a ExpectedHost> {
        let has_come = |host: &&Host| host.hardware.is_some() || host.listing == Listing::Given;
        self.entries.iter().filter(move |(_, hosts)| !hosts.iter().any(has_come)).map(|(entry, _)| *entry)
    }

    /// The discovered machines that fit no entry.
    pub fn unlisted(&self) -> Vec<&'a Host> {
        let unlisted = self.hosts.iter().filter(|(host, entries)| entries.is_empty() && host.hardware.is_some());
        unlisted.map(|(host, _)| *host).collect()
    }

    fn with_role(&self, role: Role) -> usize {
        self.entries.iter().filter(|(entry, _)| entry.role == Some(role)).count()
    }
}

impl ClusterState {
    pub(super) fn roster(&self) -> Roster<'_> {
        Roster::new(&self.cluster().spec.expected_hosts, self.hosts.hosts())
    }

    /// The hosts that the definition lists, and that have not been discovered.
    pub fn awaited_hosts(&self) -> Vec<String> {
        self.roster().absent().map(ExpectedHost::label).collect()
    }

    /// Why the machines that fit no entry cannot be installed, if they cannot.
    pub(super) fn objection_to_unlisted(&self, roster: &Roster<'_>) -> Option<String> {
        let unlisted = roster.unlisted();
        if unlisted.is_empty() || roster.entries.is_empty() {
            return None;
        }
        let settings = &self.cluster().spec;
        let control_planes = usize::from(settings.control_plane_count);
        let needs_arbiter = control_planes == 2 && !self.is_two_node_fenced();
        let arbiters = roster.with_role(Role::Arbiter).max(needs_arbiter.into());
        let wanted = (control_planes + arbiters + roster.with_role(Role::Worker)).max(settings.host_count.into());
        let room = wanted.saturating_sub(roster.entries.len());
        let unlisted_masters = unlisted.iter().filter(|host| host.effective_role() == Role::Master).count();
        if room == 0 {
            Some("it asks for no further host".into())
        } else if unlisted.len() > room {
            Some(format!("it asks for only {room} more"))
        } else if roster.absent().any(ExpectedHost::chooses_disks) {
            Some("an entry that chooses disks has not come, and may have a mistyped MAC".into())
        } else if unlisted_masters > control_planes.saturating_sub(roster.with_role(Role::Master)) {
            Some("it gives the control plane to other hosts".into())
        } else {
            None
        }
    }

    /// Each way in which the machines that have come are not those that the definition lists.
    pub(crate) fn departures_from_definition(&self) -> Vec<String> {
        if self.cluster().spec.expected_hosts.is_empty() {
            return Vec::new();
        }
        let roster = self.roster();
        let mut faults = Vec::new();
        if let Some(objection) = self.objection_to_unlisted(&roster) {
            let unlisted = listed(roster.unlisted().into_iter().map(host_label));
            faults.push(format!("The cluster's definition does not list {unlisted}, and {objection}"));
            let absent = listed(roster.absent().map(ExpectedHost::label));
            if !absent.is_empty() {
                faults.push(format!("it lists {absent}, which never came"));
            }
        }
        for (entry, hosts) in roster.entries.iter().filter(|(_, hosts)| hosts.len() > 1) {
            let hosts = listed(hosts.iter().copied().map(host_label));
            faults.push(format!("The definition's entry {} fits several machines: {hosts}", entry.label()));
        }
        for (host, entries) in &roster.hosts {
            if entries.len() > 1 {
                let entries = listed(entries.iter().map(|entry| entry.label()));
                faults.push(format!("{} fits several entries of the definition: {entries}", host_label(host)));
            } else if let Listing::Refused(why) = &host.listing {
                faults.push(format!("{} cannot have the settings that the definition gives it: {why}", host.name()));
            }
        }
        faults
    }
}
