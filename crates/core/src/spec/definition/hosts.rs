//! The hosts that a definition lists. The cluster remembers them, so each gets its settings whenever it is discovered.

use std::collections::{BTreeMap, BTreeSet};

use formwork_api::{
    definition::{DefinedHost, DefinedRole},
    vocabulary::{Role, Severity},
};

use super::{Formats, export::set, formation::placement, request::relocate, roster::Roster};
use crate::{
    Context, Problems, Refusal,
    disk::hints::described,
    install::Arrival,
    model::{
        Cluster, ClusterState, DiskHints, ExpectedHost, Fencing, Host, HostEntry, HostKey, JoinApproval, Listing,
        Membership,
    },
    spec::host::HostChange,
    value::{Mac, listed, pasted},
};

fn tidy(text: &Option<String>) -> Option<String> {
    set(pasted(text.as_deref()?).to_owned())
}

fn tidy_list(list: &Option<Vec<String>>) -> Option<Vec<String>> {
    list.as_ref().map(|list| list.iter().map(|text| pasted(text).to_owned()).collect())
}

impl ExpectedHost {
    fn read(given: &DefinedHost, at: &str, formats: Formats, problems: &mut Problems) -> Self {
        let role = given.role.map(|role| match role {
            DefinedRole::ControlPlane | DefinedRole::Master => Role::Master,
            DefinedRole::Worker => Role::Worker,
            DefinedRole::Arbiter => Role::Arbiter,
            DefinedRole::AutoAssign => Role::AutoAssign,
        });
        let mac = tidy(&given.mac).and_then(|mac| problems.check(&format!("{at}.mac"), mac.parse()));
        let mut other_macs = BTreeSet::new();
        for (index, text) in given.other_macs.iter().flatten().enumerate() {
            other_macs.extend(problems.check(&format!("{at}.other_macs[{index}]"), text.parse::<Mac>()));
        }
        other_macs.retain(|other| Some(*other) != mac);
        let has_text = [&given.mac, &given.serial, &given.name].into_iter().any(|text| tidy(text).is_some());
        if !has_text && given.id.is_none() && other_macs.is_empty() {
            problems.invalid(at, "needs a mac, a serial or a name to be recognised by");
        }
        if let Some(config) = tidy(&given.ignition) {
            problems.check(&format!("{at}.ignition"), (formats.host_ignition)(&config));
        }
        let fencing = given.fencing.as_ref().and_then(|it| {
            let verify = it.verify_certificate.unwrap_or(true);
            let read = Fencing::parse(&it.address, &it.username, &it.password, it.mac.as_deref());
            problems.check(&format!("{at}.fencing"), read.map(|read| Fencing { verify_certificate: verify, ..read }))
        });
        let placement = (given.links.is_some() || given.mgmt.is_some()).then(|| {
            placement(given.links.as_deref().unwrap_or_default(), &given.mgmt.clone().unwrap_or_default(), at, problems)
        });
        Self {
            mac,
            other_macs,
            serial: tidy(&given.serial),
            id: given.id,
            name: tidy(&given.name),
            role,
            disk: given.disk.as_ref().map(DiskHints::read),
            keep_disks: tidy_list(&given.keep_disks),
            labels: given.labels.clone(),
            installer_args: tidy_list(&given.installer_args),
            ignition: given.ignition.as_deref().map(|config| pasted(config).to_owned()),
            pool: given.machine_config_pool.as_deref().map(|name| pasted(name).to_owned()),
            fencing,
            placement,
        }
    }

    pub(super) fn macs(&self) -> impl Iterator<Item = Mac> {
        self.mac.into_iter().chain(self.other_macs.iter().copied())
    }

    fn is_for_machine_of(&self, other: &Self) -> bool {
        let has_only_name =
            |entry: &Self| entry.macs().next().is_none() && entry.serial.is_none() && entry.id.is_none();
        self.macs().any(|mac| other.macs().any(|known| known == mac))
            || (self.serial.is_some() && self.serial == other.serial)
            || (self.id.is_some() && self.id == other.id)
            || ((has_only_name(self) || has_only_name(other)) && self.name.is_some() && self.name == other.name)
    }

    /// Takes over each setting that this entry leaves out.
    fn keep_settings_of(&mut self, earlier: Self) {
        self.role = self.role.or(earlier.role);
        self.disk = self.disk.take().or(earlier.disk);
        self.keep_disks = self.keep_disks.take().or(earlier.keep_disks);
        self.labels = self.labels.take().or(earlier.labels);
        self.installer_args = self.installer_args.take().or(earlier.installer_args);
        self.ignition = self.ignition.take().or(earlier.ignition);
        self.pool = self.pool.take().or(earlier.pool);
        self.fencing = self.fencing.take().or(earlier.fencing);
        self.placement = self.placement.take().or(earlier.placement);
    }

    /// Whether a machine could lose data by being installed without this entry.
    pub(super) fn chooses_disks(&self) -> bool {
        self.disk.as_ref().is_some_and(|hints| !hints.is_empty())
            || [&self.keep_disks, &self.installer_args].into_iter().flatten().any(|list| !list.is_empty())
    }

    /// What it asks of the host's name, role, labels and pool that `host` does not have, if anything.
    fn change_for(&self, host: &Host, cluster: &Cluster) -> Option<HostChange> {
        // An install settles the roles that were left open.
        let is_settled = |role: Role| role == Role::AutoAssign && cluster.install.started_at.is_some();
        // A name that the host reports is set too, unless that is too late: the next lease may bring another.
        let has_name = |name: &String| {
            host.settings.name.as_ref() == Some(name) || (*name == host.name() && cluster.install.started_at.is_some())
        };
        let labels = self.labels.as_ref().filter(|labels| **labels != host.settings.labels);
        let own_pool = host.settings.pool.as_deref().unwrap_or_default();
        let change = HostChange {
            role: self.role.filter(|role| *role != host.role && !is_settled(*role)),
            name: self.name.clone().filter(|name| !has_name(name)),
            labels: labels.map(|labels| labels.clone().into_iter().collect()),
            pool: self.pool.clone().filter(|pool| pool != own_pool),
        };
        (change != HostChange::default()).then_some(change)
    }

    /// Hints stay with the host until a disk fits them, as do disks to keep that are missing. Meanwhile its checks fail.
    fn give_disks(&self, member: &mut HostEntry, context: &Context<'_>) {
        let host = member.host.clone();
        let mut settings = host.settings.clone();
        if let Some(names) = &self.keep_disks {
            settings.skip_formatting = names.iter().map(|name| host.disk_id(name)).collect();
        }
        if let Some(hints) = &self.disk {
            let fitting = host.hardware.as_ref().map(|hardware| hints.fitting(hardware)).unwrap_or_default();
            let is_chosen = fitting.iter().any(|disk| settings.disk.as_ref() == Some(&disk.id));
            if hints.is_empty() {
                settings.disk = None;
                settings.disk_hints = None;
            } else if !is_chosen {
                settings.disk = None;
                settings.disk_hints = Some(hints.clone());
            }
        }
        if settings != host.settings {
            member.edit(context.now).settings = settings;
        }
    }

    /// All but the links. What is refused does not keep the rest from being given.
    fn give(&self, entry: &mut HostEntry, cluster: &Cluster, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.give_disks(entry, context);
        let mut outcomes = Vec::new();
        if let Some(change) = self.change_for(&entry.host, cluster) {
            let mut changed = entry.clone();
            let mut problems = Problems::default();
            changed.change(&change, Some(cluster), &mut problems, context);
            outcomes.push(problems.into_result().map(|()| *entry = changed));
        }
        if let Some(arguments) = self.installer_args.as_ref().filter(|it| **it != entry.host.settings.installer_args) {
            outcomes.push(entry.store_installer_args(arguments, context));
        }
        if let Some(config) = self.ignition.as_ref().filter(|it| **it != entry.host.settings.ignition_override) {
            outcomes.push(entry.store_ignition_override(config, context));
        }
        if self.fencing.is_some() && self.fencing != entry.host.settings.fencing {
            let allowed = cluster.allows_fencing(context.config).map_err(|why| Refusal::invalid("fencing", why));
            outcomes.push(allowed.map(|()| entry.edit(context.now).settings.fencing = self.fencing.clone()));
        }
        outcomes.into_iter().collect()
    }

    /// For a host that is at hand when the definition is applied, so that the user is told at once.
    fn require_disks(&self, host: &Host) -> Result<(), Refusal> {
        let Some(hardware) = &host.hardware else { return Ok(()) };
        let fits_none = || {
            let disks = listed(hardware.inventory.disks.iter().map(described));
            format!("fits no disk of {}, which has {disks}", host.name())
        };
        let mut problems = Problems::default();
        if self.disk.as_ref().is_some_and(|hints| !hints.is_empty() && hints.fitting(hardware).is_empty()) {
            problems.invalid("disk", fits_none());
        }
        for (index, name) in self.keep_disks.iter().flatten().enumerate() {
            if hardware.disk_called(name).is_none() && !host.settings.skip_formatting.contains(name) {
                problems.invalid(&format!("keep_disks[{index}]"), fits_none());
            }
        }
        problems.into_result()
    }
}

impl ClusterState {
    pub(super) fn expect_hosts(
        &mut self,
        given: &[DefinedHost],
        formats: Formats,
        problems: &mut Problems,
        context: &mut Context<'_>,
    ) {
        let mut expected = Vec::new();
        for (index, given) in given.iter().enumerate() {
            let at = format!("hosts[{index}]");
            self.cluster().refuse_what_a_kubernetes_host_lacks(given, &at, problems);
            expected.push(ExpectedHost::read(given, &at, formats, problems));
        }
        self.refuse_repeats(&expected, problems);
        let roster = Roster::new(&expected, self.hosts.hosts().filter(|host| host.hardware.is_some()));
        let found: Vec<Vec<HostKey>> =
            roster.entries.iter().map(|(_, hosts)| hosts.iter().map(|host| host.key).collect()).collect();
        // A host that is here keeps what its entry leaves out. For one that has yet to come, the entry has to.
        for (entry, _) in expected.iter_mut().zip(&found).filter(|(_, found)| found.is_empty()) {
            let earlier = &self.cluster().spec.expected_hosts;
            if let Some(earlier) = earlier.iter().find(|earlier| entry.is_for_machine_of(earlier)) {
                entry.keep_settings_of(earlier.clone());
            }
        }
        let mut taken = BTreeMap::<HostKey, usize>::new();
        for (index, (entry, found)) in expected.iter().zip(found).enumerate() {
            let at = format!("hosts[{index}]");
            let outcome = match found[..] {
                _ if problems.concern(&at) && !found.is_empty() => Ok(()),
                [] => self.refuse_members_name(entry).and_then(|()| self.try_on_blank_host(entry, context)),
                [key] => match taken.insert(key, index) {
                    Some(earlier) => Err(Refusal::invalid("", format!("is the same machine as hosts[{earlier}]"))),
                    None => self.give_to_known_host(entry, key, context),
                },
                _ => Err(Refusal::invalid("", format!("fits {} of the cluster's hosts: give its mac", found.len()))),
            };
            if let Err(refusal) = outcome {
                let moved = [
                    ("host_role", "role"),
                    ("host_name", "name"),
                    ("node_labels", "labels"),
                    ("machine_config_pool_name", "machine_config_pool"),
                    ("args", "installer_args"),
                ];
                let moved = moved.map(|(field, key)| (field, format!("{at}.{key}")));
                let fields =
                    Vec::from_iter(moved.iter().map(|(field, key)| (*field, key.as_str())).chain([("", &*at)]));
                relocate(refusal, &fields, problems);
            }
        }
        for member in self.hosts.iter_mut() {
            let listing = if taken.contains_key(&member.host.key) { Listing::Given } else { Listing::Pending };
            if member.host.listing != listing {
                member.edit(context.now).listing = listing;
            }
        }
        self.edit(context.now).spec.expected_hosts = expected;
    }

    /// Two entries may share a name only where two hosts have been given it already.
    fn refuse_repeats(&self, expected: &[ExpectedHost], problems: &mut Problems) {
        let mut first_with = BTreeMap::<(&str, String), usize>::new();
        for (index, entry) in expected.iter().enumerate() {
            let macs = entry.macs().map(|mac| ("mac", mac.to_string()));
            let others = [("serial", &entry.serial), ("name", &entry.name), ("id", &entry.id.map(|id| id.to_string()))];
            let others = others.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?.to_lowercase())));
            for (key, value) in macs.chain(others) {
                let earlier = *first_with.entry((key, value.clone())).or_insert(index);
                let namesakes = self.hosts.hosts().filter(|host| host.settings.name.as_ref() == Some(&value));
                if earlier != index && !(key == "name" && namesakes.count() > 1) {
                    problems
                        .invalid(&format!("hosts[{index}].{key}"), format!("is the same as that of hosts[{earlier}]"));
                }
            }
        }
    }

    /// For an entry that fits no host, as one with a mistyped MAC does.
    fn refuse_members_name(&self, entry: &ExpectedHost) -> Result<(), Refusal> {
        let is_namesake = |host: &&Host| host.hardware.is_some() && entry.name.as_deref() == Some(&*host.name());
        match self.seated().map(|(host, _)| host).find(is_namesake) {
            Some(member) if self.cluster().is_managed() => {
                let macs = listed(member.macs.iter().take(4));
                let fault = format!(
                    "is that of a member which this entry does not fit, and which has {macs}. To replace the machine, \
                     first run `formwork member remove {}`",
                    member.name()
                );
                Err(Refusal::invalid("name", fault))
            }
            _ => Ok(()),
        }
    }

    fn try_on_blank_host(&self, entry: &ExpectedHost, context: &Context<'_>) -> Result<(), Refusal> {
        let mut scratch = context.scratch();
        let key = HostKey { id: Default::default(), infra_env: Default::default() };
        let arrival = Arrival { key, agent_version: String::new(), agent_key: None };
        let mut member = HostEntry::arrive(&arrival, Some(self.id()), &mut scratch);
        entry.give(&mut member, self.cluster(), &mut scratch)
    }

    fn give_to_known_host(
        &mut self,
        entry: &ExpectedHost,
        key: HostKey,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let before = self.hosts.get(key)?.clone();
        entry.require_disks(&before.host)?;
        self.give_settings(entry, key, context)?;
        // Its disks have been judged already, so the plan can show which one the hints mean.
        let mut member = self.hosts.get(key)?.clone();
        member.resolve_disk_hints(Some(self.cluster()), context);
        self.hosts.put(member);
        self.give_links(entry, key, context)?;
        let after = self.hosts.get(key)?;
        let is_changed = after.host.settings != before.host.settings || after.host.role != before.host.role;
        // A cluster that takes no change at all refuses the definition as a whole, and names every key.
        if is_changed && self.require_changeable("", context.now).is_ok() {
            self.admit_host_change(&before, after, context)?;
        }
        Ok(())
    }

    fn give_settings(&mut self, entry: &ExpectedHost, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        let mut member = self.hosts.get(key)?.clone();
        let role = member.host.role;
        let outcome = entry.give(&mut member, self.cluster(), context);
        let has_new_role = member.host.role != role;
        self.hosts.put(member);
        if has_new_role {
            self.impose_role(key, context)?;
        }
        outcome
    }

    fn give_links(&mut self, entry: &ExpectedHost, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        match &entry.placement {
            Some(placement) if self.formation().is_some() => {
                self.set_placement(key, &placement.request(), Problems::default(), context)
            }
            _ => Ok(()),
        }
    }

    /// Gives a host its entry's settings, the first time that it fits one. Later changes to the host are left alone.
    pub(crate) fn recognise(&mut self, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        let host = self.hosts.get(key)?.host.clone();
        let approval = match &host.membership {
            Membership::Asking(request) => Some(request.approval),
            _ => None,
        };
        if host.listing != Listing::Pending || host.hardware.is_none() || (host.is_joiner() && approval.is_none()) {
            return Ok(());
        }
        let roster = Roster::new(&self.cluster().spec.expected_hosts, [&*host]);
        let mut fitting: Vec<_> = roster.hosts.into_iter().flat_map(|(_, entries)| entries).cloned().collect();
        // With several, the cluster's check names them.
        let [entry] = &mut fitting[..] else { return Ok(()) };
        // Such a machine gets its role and links from its approval.
        if approval == Some(JoinApproval::Awaited) {
            entry.role = None;
            entry.placement = None;
        }
        let given = self.give_settings(entry, key, context);
        let placed = self.give_links(entry, key, context);
        let is_before_install = self.cluster().is_before_install();
        let edited = self.hosts.get_mut(key)?.edit(context.now);
        edited.listing = given.clone().map_or_else(|why| Listing::Refused(why.to_string()), |()| Listing::Given);
        // Links that do not fit stay with the host, and stop the install.
        if placed.is_err() && is_before_install {
            edited.settings.placement = entry.placement.clone().unwrap_or_default();
        }
        if let Err(refusal) = given.and(placed) {
            let message = format!("cannot have the settings that the cluster's definition gives it: {refusal}");
            context.host_event(&host, "host_definition_refused", Severity::Warning, message);
        }
        Ok(())
    }
}
