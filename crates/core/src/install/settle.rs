//! Works out all that follows from a change, redoing only what the change can have affected.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{Hash, Hasher},
    sync::Arc,
};

use formwork_api::{
    HostId,
    vocabulary::{HostStatus, Role},
};
use ipnet::IpNet;
use jiff::Timestamp;

use crate::{
    Context,
    catalog::olm::Chosen,
    digest::hasher,
    install::check::host::{Place, names_no_peer},
    model::{ClusterState, Host, HostEntry, HostKey, Survey, mesh::Mesh},
};

/// A host's change can move the cluster, which can move the hosts, and so on; no real chain is half this long.
const MOST_ROUNDS: usize = 24;

/// A change to what hosts share.
struct SharedChange {
    /// Those that it does not concern.
    unaffected: BTreeSet<HostId>,
    /// Whether it can turn only the checks that look at other hosts.
    only_hosts: bool,
}

impl ClusterState {
    /// Run after every command, and when [`Self::deadline`] comes.
    pub fn settle(&mut self, context: &mut Context<'_>) {
        self.is_migrated = false;
        if self.cluster().deleted_at.is_some() {
            self.deadline = None;
            return;
        }
        if self.is_at_rest(context.now) {
            return;
        }
        for _ in 0..MOST_ROUNDS {
            let operators = self.olm_operators();
            let shared_change = self.resurvey(&operators, context);
            let place = Place::Cluster { state: self, operators: &operators };
            let concerned = |member: &HostEntry| {
                shared_change.as_ref().is_some_and(|SharedChange { unaffected, only_hosts }| {
                    !(unaffected.contains(&member.host.key.id)
                        || *only_hosts && member.is_unmoved(place, context.config))
                })
            };
            let due = self.hosts.iter().filter(|member| member.needs_judging(context.now) || concerned(member));
            for key in due.map(|member| member.host.key).collect::<Vec<HostKey>>() {
                let Ok(mut member) = self.hosts.get(key).cloned() else { continue };
                member.judge(Place::Cluster { state: self, operators: &operators }, context);
                self.hosts.put(member);
            }
            // The cluster is judged on hosts that have come to rest, so that it never shows a passing state.
            if self.hosts.iter().all(|member| member.judged) {
                self.advance(&operators, context);
                if !self.edited {
                    return;
                }
            }
        }
        debug_assert!(false, "cluster {} does not settle", self.id());
    }

    /// Before the install, a cluster follows from its record, its hosts and the time alone.
    fn is_at_rest(&self, now: Timestamp) -> bool {
        self.cluster().is_before_install()
            && !self.edited
            && self.survey.hosts == self.hosts.len()
            && self.deadline.is_none_or(|deadline| deadline > now)
            && !self.hosts.iter().any(|member| member.needs_judging(now))
    }

    /// Nothing, unless something that hosts share has changed.
    fn resurvey(&mut self, operators: &[Chosen], context: &mut Context<'_>) -> Option<SharedChange> {
        let [mut hardware, mut given_names, mut present, mut links] = [(); 4].map(|()| hasher());
        for host in self.hosts.hosts() {
            let own = host.hardware.as_ref().map(|hardware| (hardware.shared_digest, &hardware.inventory.hostname));
            (host.key, host.role, host.is_turned_away(), own, host.settings.fencing.is_some()).hash(&mut hardware);
            host.settings.name.hash(&mut given_names);
            is_reachable(host).hash(&mut present);
            host.reach.as_ref().map(|reach| reach.links_digest).hash(&mut links);
        }
        let hardware_digest = hardware.finish();
        let present_digest = present.finish();
        let links_digest = links.finish();
        let surveyed = self.survey.hardware_digest != 0;
        let names_digest = given_names.finish();
        let only_names = !self.edited
            && names_digest != self.survey.names_digest
            && hardware_digest == self.survey.hardware_digest
            && present_digest == self.survey.present_digest
            && links_digest == self.survey.links_digest;
        let stirred =
            self.edited || hardware_digest != self.survey.hardware_digest || names_digest != self.survey.names_digest;
        let roles_before: Vec<Role> =
            if only_names { self.hosts.hosts().map(Host::effective_role).collect() } else { Vec::new() };
        let only_links = !stirred && present_digest == self.survey.present_digest;
        if stirred {
            self.detect_machine_networks(context);
            self.suggest_roles(operators, context);
            if surveyed {
                self.changed_at = context.now;
            }
        } else if only_links && links_digest == self.survey.links_digest {
            return None;
        }
        let mut names = BTreeSet::new();
        let named = self.hosts.hosts().filter(|host| host.hardware.is_some() && !host.is_turned_away());
        let named = named.map(|host| host.name().to_lowercase());
        let shared_names: BTreeSet<String> = named.filter(|name| !names.insert(name.clone())).collect();
        let only_hosts = !self.edited && operators.is_empty() && self.cluster().is_before_install();
        // Names decide between equal hosts, so a new one can move roles, and with them every host's peers.
        let is_a_rename = only_names && only_hosts && self.hosts.hosts().map(Host::effective_role).eq(roles_before);
        let (mesh, unaffected) = if is_a_rename {
            (self.survey.mesh.clone(), self.untouched_by_a_rename(&shared_names))
        } else {
            let earlier = only_links.then_some(&self.survey.mesh);
            let mesh = Mesh::of(&self.reachable_hosts().collect::<Vec<_>>(), self.least_group(), earlier);
            let unaffected = earlier.map(|earlier| mesh.untouched_since(earlier)).unwrap_or_default();
            (mesh, unaffected)
        };
        let hosts = self.hosts.len();
        self.survey =
            Arc::new(Survey { hosts, hardware_digest, names_digest, present_digest, links_digest, mesh, shared_names });
        self.edited = false;
        Some(SharedChange { unaffected, only_hosts })
    }

    fn untouched_by_a_rename(&self, shared_names: &BTreeSet<String>) -> BTreeSet<HostId> {
        let mut untouched: BTreeSet<HostId> = self.hosts.keys().map(|key| key.id).collect();
        for HostEntry { host, findings, .. } in self.hosts.iter() {
            if !names_no_peer(findings) || shared_names.contains(&host.name().to_lowercase()) {
                untouched.remove(&host.key.id);
            }
        }
        untouched
    }

    pub(crate) fn shares_name(&self, name: &str) -> bool {
        !self.survey.shared_names.is_empty() && self.survey.shared_names.contains(&name.to_lowercase())
    }

    /// The hosts that others are asked to probe.
    pub(crate) fn reachable_hosts(&self) -> impl Iterator<Item = &Host> + Clone {
        self.hosts.hosts().filter(|host| is_reachable(host))
    }

    /// How many hosts must reach each other to count as the majority.
    pub(crate) fn least_group(&self) -> usize {
        match self.cluster().control_plane_count() {
            1 => 1,
            _ if self.is_two_node_fenced() => 2,
            _ => 3,
        }
    }

    /// Each network that a host has an address in, with its hosts.
    pub fn host_networks(&self) -> BTreeMap<IpNet, Vec<HostId>> {
        let mut networks = BTreeMap::<IpNet, Vec<HostId>>::new();
        for host in self.hosts.hosts() {
            for network in host.hardware.iter().flat_map(|hardware| hardware.networks()) {
                networks.entry(network).or_default().push(host.key.id);
            }
        }
        networks
    }
}

fn is_reachable(host: &Host) -> bool {
    host.hardware.is_some()
        && !matches!(host.status, HostStatus::Discovering | HostStatus::Disconnected | HostStatus::Resetting)
}
