//! The hosts that a definition lists. The cluster remembers them, so each gets its settings whenever it is discovered.

use std::collections::BTreeMap;

use formwork_api::{
    agent::inventory::Disk,
    definition::{DefinedDisk, DefinedHost, DefinedRole},
    installer::host::{HostUpdate, Pair},
    vocabulary::{Role, Severity},
};
use serde::{Deserialize, Serialize};

use super::{
    export::set,
    formation::{defined_placement, placement},
    request::relocate,
};
use crate::{
    Context, Problems, Refusal,
    cluster::ClusterState,
    formation::Placement,
    host::{Arrival, Host, HostKey, Member, disk::GB, hardware::Hardware},
    value::{Mac, pasted},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExpectedHost {
    mac: Option<Mac>,
    serial: Option<String>,
    name: Option<String>,
    role: Option<Role>,
    disk: Option<DiskHints>,
    labels: Option<BTreeMap<String, String>>,
    placement: Option<Placement>,
}

/// An empty text, like a size of 0, holds of every disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct DiskHints {
    name: String,
    serial: String,
    wwn: String,
    hctl: String,
    model: String,
    vendor: String,
    min_size_gb: u32,
    rotational: Option<bool>,
}

fn tidy(text: &Option<String>) -> Option<String> {
    set(pasted(text.as_deref()?).to_owned())
}

impl DiskHints {
    fn of(given: &DefinedDisk) -> Self {
        let DefinedDisk { name, serial, wwn, hctl, model, vendor, min_size_gb, rotational } = given;
        let [name, serial, wwn, hctl, model, vendor] =
            [name, serial, wwn, hctl, model, vendor].map(|text| tidy(text).unwrap_or_default());
        Self { name, serial, wwn, hctl, model, vendor, min_size_gb: min_size_gb.unwrap_or(0), rotational: *rotational }
    }

    fn defined(&self) -> DefinedDisk {
        let Self { name, serial, wwn, hctl, model, vendor, min_size_gb, rotational } = self.clone();
        let [name, serial, wwn, hctl, model, vendor] = [name, serial, wwn, hctl, model, vendor].map(set);
        DefinedDisk { name, serial, wwn, hctl, model, vendor, min_size_gb: set(min_size_gb), rotational }
    }

    /// Of several that fit, the smallest that is large enough for OpenShift.
    fn pick<'a>(&self, hardware: &'a Hardware) -> Option<&'a Disk> {
        let is = |hint: &str, own: &str| hint.is_empty() || hint.eq_ignore_ascii_case(own);
        let has = |hint: &str, own: &str| own.to_lowercase().contains(&hint.to_lowercase());
        let named = hardware.disk(&self.name).map(|disk| &disk.id);
        let fits = |disk: &&Disk| {
            (self.name.is_empty() || self.name == disk.name || named == Some(&disk.id))
                && is(&self.serial, &disk.serial)
                && is(&self.wwn, &disk.wwn)
                && is(&self.hctl, &disk.hctl)
                && has(&self.model, &disk.model)
                && has(&self.vendor, &disk.vendor)
                && disk.size_bytes >= u64::from(self.min_size_gb) * GB
                && self.rotational.is_none_or(|spins| spins == (disk.drive_type == "HDD"))
                && !disk.is_installation_media
        };
        let disks = hardware.inventory.disks.iter().filter(fits);
        disks.min_by_key(|disk| (disk.removable, disk.size_bytes < 100 * GB, disk.size_bytes, &disk.id))
    }
}

/// Neither removed, nor still asking to join.
fn is_admitted(host: &Host) -> bool {
    !host.is_turned_away() && (host.join.is_none() || host.seat.is_some())
}

fn defined_role(role: Role) -> Option<DefinedRole> {
    match role {
        Role::Master => Some(DefinedRole::ControlPlane),
        Role::Worker => Some(DefinedRole::Worker),
        Role::Arbiter => Some(DefinedRole::Arbiter),
        Role::AutoAssign => None,
    }
}

impl ExpectedHost {
    fn read(given: &DefinedHost, at: &str, problems: &mut Problems) -> Self {
        let role = given.role.map(|role| match role {
            DefinedRole::ControlPlane | DefinedRole::Master => Role::Master,
            DefinedRole::Worker => Role::Worker,
            DefinedRole::Arbiter => Role::Arbiter,
            DefinedRole::AutoAssign => Role::AutoAssign,
        });
        if [&given.mac, &given.serial, &given.name].into_iter().all(|text| tidy(text).is_none()) {
            problems.invalid(at, "needs a mac, a serial or a name to be recognised by");
        }
        Self {
            mac: tidy(&given.mac).and_then(|mac| problems.check(&format!("{at}.mac"), mac.parse())),
            serial: tidy(&given.serial),
            name: tidy(&given.name),
            role,
            disk: given.disk.as_ref().map(DiskHints::of),
            labels: given.labels.clone(),
            placement: (given.links.is_some() || given.mgmt.is_some()).then(|| {
                placement(
                    given.links.as_deref().unwrap_or_default(),
                    &given.mgmt.clone().unwrap_or_default(),
                    at,
                    problems,
                )
            }),
        }
    }

    fn is(&self, host: &Host) -> bool {
        let Some(hardware) = &host.hardware else { return false };
        let serial = hardware.inventory.system_vendor.as_ref().map_or("", |vendor| vendor.serial_number.trim());
        let is_called = |name: &String| {
            let own = &hardware.inventory.hostname;
            [own, own.split('.').next().unwrap_or_default(), &host.name()]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(name))
        };
        match (self.mac, &self.serial) {
            (None, None) => self.name.as_ref().is_some_and(is_called),
            (mac, wanted) => {
                mac.is_none_or(|mac| hardware.macs().contains(&mac))
                    && wanted.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(serial))
            }
        }
    }

    /// What it asks for that `host` does not have.
    fn update_for(&self, host: &Host) -> HostUpdate {
        let pair = |(key, value): (&String, &String)| Pair { key: key.clone(), value: value.clone() };
        HostUpdate {
            host_role: self.role.filter(|role| *role != host.role),
            host_name: self.name.clone().filter(|name| *name != host.name()),
            node_labels: self.labels.as_ref().map(|labels| labels.iter().map(pair).collect()),
            ..HostUpdate::default()
        }
    }

    fn label(&self) -> String {
        let sign = self.mac.map(String::from).or(self.serial.clone());
        match (&self.name, sign) {
            (Some(name), Some(sign)) => format!("{name} ({sign})"),
            (name, sign) => sign.or(name.clone()).unwrap_or_default(),
        }
    }
}

impl ClusterState {
    pub(super) fn expect_hosts(&mut self, given: &[DefinedHost], problems: &mut Problems, context: &mut Context<'_>) {
        let (mut expected, mut taken) = (Vec::<ExpectedHost>::new(), BTreeMap::<HostKey, usize>::new());
        for (index, given) in given.iter().enumerate() {
            let at = format!("hosts[{index}]");
            let entry = ExpectedHost::read(given, &at, problems);
            for (field, earlier) in [
                ("mac", expected.iter().position(|it| it.mac.is_some() && it.mac == entry.mac)),
                ("serial", expected.iter().position(|it| it.serial.is_some() && it.serial == entry.serial)),
                ("name", expected.iter().position(|it| it.name.is_some() && it.name == entry.name)),
            ] {
                if let Some(earlier) = earlier {
                    problems.invalid(&format!("{at}.{field}"), format!("is the same as that of hosts[{earlier}]"));
                }
            }
            if entry.disk.is_some() && self.cluster().is_kubernetes() {
                problems.invalid(&format!("{at}.disk"), "is only for OpenShift: a Kubernetes node keeps its disks");
            }
            let found: Vec<HostKey> = self.hosts.hosts().filter(|host| entry.is(host)).map(|host| host.key).collect();
            let outcome = match found[..] {
                _ if problems.concern(&at) && !found.is_empty() => Ok(()),
                [] => self.try_on_blank_host(&entry, context),
                [key] => match taken.insert(key, index) {
                    Some(earlier) => Err(Refusal::invalid("", format!("is the same machine as hosts[{earlier}]"))),
                    None => self.give(&entry, key, true, context),
                },
                _ => Err(Refusal::invalid("", format!("fits {} of the cluster's hosts: give its mac", found.len()))),
            };
            if let Err(refusal) = outcome {
                let [role, name, labels] = ["role", "name", "labels"].map(|field| format!("{at}.{field}"));
                let fields = [("host_role", &*role), ("host_name", &name), ("node_labels", &labels), ("", &at)];
                relocate(refusal, &fields, problems);
            }
            expected.push(entry);
        }
        self.edit(context.now).settings.expected_hosts = expected;
    }

    fn try_on_blank_host(&self, entry: &ExpectedHost, context: &Context<'_>) -> Result<(), Refusal> {
        let mut scratch = Context::new(context.now, context.up_since, context.config, context.catalog);
        let key = HostKey { id: Default::default(), infra_env: Default::default() };
        let arrival = Arrival { key, agent_version: String::new(), agent_key: None };
        let mut member = Member::arrive(&arrival, Some(self.id()), &mut scratch);
        member.update(&entry.update_for(&member.host), Some(self.cluster()), Problems::default(), &mut scratch)
    }

    /// When no disk fits the hints, that is refused if `strict`; else the host is left with none, and a check says so.
    /// Likewise links that do not fit stay, and stop the install.
    fn give(
        &mut self,
        entry: &ExpectedHost,
        key: HostKey,
        strict: bool,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let host = self.hosts.get(key)?.host.clone();
        let mut update = entry.update_for(&host);
        // An install settles the roles that were left open.
        if update.host_role == Some(Role::AutoAssign) && self.cluster().install.started_at.is_some() {
            update.host_role = None;
        }
        if let (Some(hints), Some(hardware)) = (&entry.disk, &host.hardware) {
            let disk = match hints.pick(hardware) {
                _ if *hints == DiskHints::default() => None,
                Some(disk) => Some(disk.id.clone()),
                None if strict => return Err(Refusal::invalid("disk", format!("fits no disk of {}", host.name()))),
                None => Some(crate::json_text(&hints.defined())),
            };
            if disk != host.settings.disk {
                let member = self.hosts.get_mut(key)?;
                member.require_editable()?;
                member.edit(context.now).settings.disk = disk;
            }
        }
        update.node_labels = update.node_labels.filter(|_| entry.labels.as_ref() != Some(&host.settings.labels));
        if update.host_role.is_some() || update.host_name.is_some() || update.node_labels.is_some() {
            self.update_host(key, &update, Problems::default(), context)?;
        }
        if let Some(placement) = entry.placement.as_ref().filter(|_| self.formation().is_some()) {
            let placed = self.place_host(key, &placement.request(), Problems::default(), context);
            if placed.is_err() && !strict && self.cluster().is_before_install() {
                self.hosts.get_mut(key)?.edit(context.now).settings.placement = placement.clone();
            }
            placed?;
        }
        Ok(())
    }

    /// A host has sent its first inventory.
    pub(in crate::cluster) fn recognise(&mut self, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        let host = self.hosts.get(key)?.host.clone();
        let entry = self.cluster().settings.expected_hosts.iter().find(|entry| entry.is(&host));
        // A machine that asks to join gets its role and links from its approval.
        let entry = entry.filter(|_| host.join.is_none()).cloned();
        if let Some(Err(refusal)) = entry.map(|entry| self.give(&entry, key, false, context)) {
            let message = format!("cannot have the settings that the cluster's definition gives it: {refusal}");
            context.host_event(&host, "host_definition_refused", Severity::Warning, message);
        }
        Ok(())
    }

    fn absent_hosts(&self) -> impl Iterator<Item = &ExpectedHost> {
        self.cluster().settings.expected_hosts.iter().filter(|entry| !self.hosts.hosts().any(|host| entry.is(host)))
    }

    /// The hosts that the definition lists, and that have not been discovered.
    pub fn awaited_hosts(&self) -> Vec<String> {
        self.absent_hosts().map(ExpectedHost::label).collect()
    }

    /// The discovered hosts as they are now, by name, and then the awaited ones.
    pub(super) fn defined_hosts(&self) -> Vec<DefinedHost> {
        let mut present: Vec<&Host> =
            self.hosts.hosts().filter(|host| host.hardware.is_some() && is_admitted(host)).collect();
        present.sort_by_key(|host| host.name());
        let present = present.into_iter().map(|host| DefinedHost {
            mac: host.macs.first().copied().map(String::from),
            serial: None,
            name: Some(host.name().into_owned()).filter(|name| crate::value::host_name(name).is_ok()),
            role: defined_role(host.role),
            disk: host.settings.disk.clone().map(|id| {
                // Hints that fitted no disk are kept as they were given.
                serde_json::from_str(&id).unwrap_or(DefinedDisk { name: Some(id), ..Default::default() })
            }),
            labels: set(host.settings.labels.clone()),
            links: defined_placement(&host.settings.placement).0,
            mgmt: defined_placement(&host.settings.placement).1,
        });
        let absent = self.absent_hosts().map(|entry| DefinedHost {
            mac: entry.mac.map(String::from),
            serial: entry.serial.clone(),
            name: entry.name.clone(),
            role: entry.role.and_then(defined_role),
            disk: entry.disk.as_ref().map(DiskHints::defined),
            labels: entry.labels.clone(),
            links: entry.placement.as_ref().and_then(|it| defined_placement(it).0),
            mgmt: entry.placement.as_ref().and_then(|it| defined_placement(it).1),
        });
        present.chain(absent).collect()
    }
}
