//! What the members' vitals say is at fault, and the work that has stopped making progress.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use formwork_api::{
    formation::JoinState,
    node::{
        REPORT_INTERVAL_SECONDS,
        spec::{NodeLayout, Phase, api_url},
        vitals::{Check, NodeHealth},
    },
};
use formwork_triage::{Cluster, Fault, LONGEST_REBOOT_SECONDS, Member, Presence, Shape, triage};
use jiff::{SignedDuration, Timestamp};

use super::admission::clock_skew;
use crate::{
    Refusal,
    deadline::spoken,
    model::{ClusterState, Host, HostEntry, HostKey, NODE_SILENCE, Operation, RebootStep, Work},
};

const REPORT_INTERVAL: SignedDuration = SignedDuration::from_secs(REPORT_INTERVAL_SECONDS as i64);
const LONGEST_REBOOT: SignedDuration = SignedDuration::from_secs(LONGEST_REBOOT_SECONDS as i64);
/// For an operation to wait for one and the same thing.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(10);

/// The members that probe each other.
pub struct Ring {
    /// In the order of their slots.
    pub members: Vec<NodeLayout>,
    pub shape: Shape,
}

/// An operation that has stopped making progress.
pub struct Stall<'a> {
    pub host: Option<&'a Host>,
    pub summary: String,
    pub advice: String,
    pub evidence: String,
}

impl ClusterState {
    /// Nothing, unless this is a running cluster of Formwork's own whose record is up to date.
    pub fn ring(&self, now: Timestamp) -> Option<Ring> {
        if self.require_running().is_err() || self.is_behind(now) {
            return None;
        }
        let spec = &self.cluster().spec;
        let mut members = self.node_layouts().ok()?;
        let shape = Shape {
            has_pod_network: spec.networks.plugin.is_none(),
            uses_vrrp: !self.vips_in_force().is_empty() || !spec.add_ons().pool.is_empty(),
            ..Shape::of_networks(&members)
        };
        members.retain(|member| member.phase == Phase::Settled);
        members.sort_by_key(|member| member.slot);
        Some(Ring { members, shape })
    }

    pub fn entry_of(&self, member: &NodeLayout) -> Option<&HostEntry> {
        self.hosts.find(HostKey { id: member.host_id, infra_env: member.infra_env_id })
    }

    fn is_rebooting_as_told(&self, key: HostKey, now: Timestamp) -> bool {
        self.planned().running().any(|operation| match &operation.work {
            Work::Reboot(reboot) if reboot.host == key => {
                matches!(reboot.step, RebootStep::Rebooting { since } if now.duration_since(since) < LONGEST_REBOOT)
            }
            _ => false,
        })
    }

    /// The most fundamental first. No node is blamed for its silence before `up_since`, when the server started.
    pub fn node_faults(&self, now: Timestamp, up_since: Timestamp) -> Vec<Fault> {
        let Some(ring) = self.ring(now) else { return Vec::new() };
        // These have causes of their own, which say more.
        let without_data = self.data_loss(now).map(|loss| loss.affected).unwrap_or_default();
        let is_told_of = |host: &Host| host.has_outdated_agent() || without_data.iter().any(|it| it.key == host.key);
        let mut members = Vec::new();
        for layout in &ring.members {
            let Some(entry @ HostEntry { host, contact, .. }) = self.entry_of(layout) else { continue };
            let silence = now.duration_since(contact.checked_in_at);
            let presence = if is_told_of(host) || self.is_rebooting_as_told(host.key, now) {
                Presence::Excused
            } else if silence < REPORT_INTERVAL {
                Presence::Reporting
            } else if silence.min(now.duration_since(up_since)) < NODE_SILENCE {
                Presence::Unknown
            } else {
                Presence::Silent
            };
            members.push(Member {
                name: &layout.name,
                address: layout.address,
                control_plane: layout.control_plane,
                presence,
                vitals: host.reports.node.as_ref().and_then(|facts| facts.vitals.as_ref()),
                clock_fault: clock_skew(entry),
            });
        }
        let api_url = api_url(&self.settings_of(self.planned().good_revision).api.host);
        triage(&Cluster { members, shape: ring.shape, vips: &self.vips_in_force(), api_url: &api_url })
    }

    pub fn health_of(&self, key: HostKey, now: Timestamp, up_since: Timestamp) -> Result<NodeHealth, Refusal> {
        let HostEntry { host, contact, .. } = self.hosts.get(key)?;
        let facts = self.facts(host, now);
        let own =
            self.node_faults(now, up_since).into_iter().filter(|fault| fault.hosts.iter().any(|it| *it == host.name()));
        Ok(NodeHealth {
            faults: own.map(|fault| fault.summary).collect(),
            vitals: facts.and_then(|facts| facts.vitals.clone()),
            readings: facts.and_then(|facts| facts.readings.clone()),
            clock_offset_seconds: contact.clock_offset,
        })
    }

    /// The members that say that they hold an address just now.
    pub fn holders_of(&self, address: IpAddr, now: Timestamp) -> Vec<&Host> {
        let holds = |host: &&Host| self.facts(host, now).is_some_and(|facts| facts.vips.contains(&address));
        self.seated().map(|(host, _)| host).filter(holds).collect()
    }

    /// Each address that members hold in turn, with those that have held it for longer than a handover takes.
    pub(super) fn address_holders(&self, now: Timestamp) -> BTreeMap<IpAddr, Vec<&Host>> {
        let mut holders: BTreeMap<_, Vec<&Host>> = BTreeMap::new();
        // A node that has just lost power would still seem to hold what its successor has taken.
        let cut_off_from = |host: &Host| -> Vec<String> {
            let probes = self.facts(host, now).into_iter().flat_map(|it| &it.vitals).flat_map(|it| &it.failed_probes);
            probes.filter(|probe| probe.check == Check::Anything).map(|probe| probe.peer.clone()).collect()
        };
        let unreached: BTreeSet<String> = self.seated().flat_map(|(host, _)| cut_off_from(host)).collect();
        let is_down = |host: &Host| unreached.contains(&*host.name()) && cut_off_from(host).is_empty();
        for (host, _) in self.seated().filter(|(host, _)| !is_down(host)) {
            let Some(facts) = self.facts(host, now) else { continue };
            let held = facts.vitals.iter().flat_map(|vitals| &vitals.addresses_held);
            held.filter(|address| facts.vips.contains(address))
                .for_each(|&address| holders.entry(address).or_default().push(host));
        }
        holders
    }

    pub fn stalls(&self, now: Timestamp) -> Vec<Stall<'_>> {
        self.planned().running().filter_map(|operation| self.stall_of(operation, now)).collect()
    }

    fn stall_of(&self, operation: &Operation, now: Timestamp) -> Option<Stall<'_>> {
        let Operation { id, title, message, .. } = operation;
        let cancel = format!("`formwork cluster cancel {} --operation {id}`", self.cluster().name);
        let entry = operation.work.host().and_then(|key| self.hosts.find(key));
        if let Some(HostEntry { host, contact, .. }) = entry
            && matches!(operation.work, Work::Join(_) | Work::Promote(_))
            && host.join_state() != Some(JoinState::Failed)
            && !self.is_heard(host, now)
        {
            let name = host.name();
            let give_up = match operation.work {
                Work::Join(_) => cancel,
                _ => format!("`formwork member remove {name}`"),
            };
            return Some(Stall {
                host: Some(host),
                summary: format!("Host {name} has fallen silent while it joins"),
                advice: format!("Start {name} and its agent, and the join goes on. To give it up, run {give_up}"),
                evidence: format!("host {name} last called at {:.0}", contact.checked_in_at),
            });
        }
        let since = operation.moved_at.unwrap_or(operation.started_at);
        (now.duration_since(since) > LONGEST_WAIT).then(|| Stall {
            host: None,
            summary: format!("Operation {id}, {title}, has made no progress for more than {}", spoken(LONGEST_WAIT)),
            advice: format!("Mend what it waits for, and it goes on. To undo it, run {cancel}"),
            evidence: format!("operation {id} (since {since:.0}): {message}"),
        })
    }
}
