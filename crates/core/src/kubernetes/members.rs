//! A cluster's members, and how they are.

use std::collections::{BTreeMap, BTreeSet};

use formwork_api::{
    HostId, formation as wire,
    formation::{JoinState, MemberHealth, MemberRole, Purpose},
    node::{NodeFacts, spec::Vip},
    vocabulary::Role,
};
use jiff::Timestamp;

use crate::{
    Context, Problems, Refusal,
    model::{ClusterState, Host, HostKey, Link, NODE_SILENCE, Seat, Standing},
    value::{listed, pasted, quoted},
};

/// What is the same for every member of one list.
struct Outlook {
    knows_health: bool,
    vips: Vec<Vip>,
    /// The names of those that have a fault.
    faulty: BTreeSet<String>,
}

impl ClusterState {
    /// The host with this id or name. One that was turned away yields its name to another.
    pub fn host_named(&self, wanted: &str) -> Result<&Host, Refusal> {
        let id = wanted.parse::<HostId>().ok();
        let name = pasted(wanted);
        let mut found: Vec<&Host> =
            self.hosts.hosts().filter(|host| Some(host.key.id) == id || host.name() == name).collect();
        if found.iter().any(|host| !host.is_turned_away()) {
            found.retain(|host| !host.is_turned_away());
        }
        match found.as_slice() {
            [only] => Ok(only),
            [] => Err(Refusal::NotFound(format!("cluster {} has no machine {}", self.cluster().name, quoted(wanted)))),
            several => Err(Refusal::Conflict(format!(
                "several machines are named {name}: use one of the ids {}",
                listed(several.iter().map(|host| host.key.id))
            ))),
        }
    }

    pub(crate) fn is_heard(&self, host: &Host, now: Timestamp) -> bool {
        self.hosts.get(host.key).is_ok_and(|member| now.duration_since(member.contact.checked_in_at) < NODE_SILENCE)
    }

    /// As not [`Self::is_heard`], but a node is given time to call a server that has only just started.
    pub(super) fn has_fallen_silent(&self, host: &Host, context: &Context<'_>) -> bool {
        !self.is_heard(host, context.now) && context.now.duration_since(context.up_since) >= NODE_SILENCE
    }

    /// What a node says of itself, unless it has fallen silent.
    pub fn facts<'a>(&self, host: &'a Host, now: Timestamp) -> Option<&'a NodeFacts> {
        host.reports.node.as_ref().filter(|_| self.is_heard(host, now))
    }

    fn outlook(&self, now: Timestamp) -> Outlook {
        // The nodes of a server that is behind are asked nothing, so their last reports grow old.
        let knows_health = self.cluster().is_managed() && !self.is_behind(now);
        // Silence has a word of its own here.
        let faulty = self.node_faults(now, now).into_iter().flat_map(|fault| fault.hosts).collect();
        Outlook { knows_health, vips: self.vips_in_force(), faulty }
    }

    fn view(&self, host: &Host, seat: Option<&Seat>, outlook: &Outlook, now: Timestamp) -> wire::Member {
        let cluster = self.cluster();
        let facts = self.facts(host, now);
        let control_plane = seat.map_or(host.effective_role() == Role::Master, |seat| seat.control_plane);
        let removal = self.removal_of(host, now);
        let health = match (seat.map(|seat| seat.standing), facts) {
            _ if !outlook.knows_health => MemberHealth::Unknown,
            _ if removal.is_some() => MemberHealth::Leaving,
            (_, None) if !self.is_heard(host, now) => MemberHealth::Silent,
            _ if host.join_state() == Some(JoinState::Failed) => MemberHealth::Unhealthy,
            (Some(Standing::Joining | Standing::Promoting), _) => MemberHealth::Joining,
            _ if outlook.faulty.contains(&*host.name()) => MemberHealth::Unhealthy,
            (_, Some(facts)) if facts.pods && (facts.api || !control_plane) => MemberHealth::Healthy,
            _ => MemberHealth::Unhealthy,
        };
        let found = || {
            let own = cluster.spec.networks.machine.iter().filter_map(|it| host.hardware.as_ref()?.address_in(it));
            BTreeMap::from([(Purpose::Mgmt, own.map(|(_, address)| address).collect())])
        };
        let held = outlook.vips.iter().filter(|vip| facts.is_some_and(|it| it.vips.contains(&vip.address)));
        let mut vips: Vec<_> = held.map(|vip| vip.kind).collect();
        vips.sort();
        vips.dedup();
        wire::Member {
            id: host.key.id,
            name: host.name().into(),
            number: seat.map(|seat| seat.slot),
            role: if control_plane { MemberRole::ControlPlane } else { MemberRole::Worker },
            health,
            addresses: seat.map_or_else(found, Seat::address_view),
            links: seat.iter().flat_map(|seat| &seat.links).map(Link::view).collect(),
            vips,
            removal,
            in_maintenance: seat.is_some_and(|seat| seat.in_maintenance),
        }
    }

    pub fn member_view(&self, host: &Host, now: Timestamp) -> wire::Member {
        self.view(host, host.seat(), &self.outlook(now), now)
    }

    /// Control-plane nodes first. Before the install, these are the seats that the hosts would get.
    pub fn member_views(&self, now: Timestamp) -> Vec<wire::Member> {
        let planned: BTreeMap<HostKey, Seat> = match self.cluster().is_before_install() {
            true => self.founding_seats(&mut Problems::default()).into_iter().collect(),
            false => BTreeMap::new(),
        };
        let outlook = self.outlook(now);
        let view = |host: &Host| self.view(host, planned.get(&host.key).or(host.seat()), &outlook, now);
        let mut members: Vec<_> = self.hosts.hosts().filter(|host| host.is_admitted()).map(view).collect();
        members.sort_by(|a, b| (a.role, &a.name).cmp(&(b.role, &b.name)));
        members
    }

    /// The voting members of etcd, each with whether it serves.
    pub(super) fn voters(&self, now: Timestamp) -> Vec<(&Host, bool)> {
        let voters = self.seated().filter(|(_, seat)| seat.control_plane && seat.standing == Standing::Member);
        voters.map(|(host, _)| (host, self.facts(host, now).is_some_and(|facts| facts.api))).collect()
    }

    pub(super) fn member_seat(&self, key: HostKey, now: Timestamp) -> Result<(&Host, &Seat), Refusal> {
        self.require_running()?;
        self.require_up_to_date(now)?;
        let found = self.seated().find(|(host, seat)| host.key == key && seat.phase().is_some());
        found.ok_or_else(|| {
            let name = self.hosts.get(key).map(|member| member.host.name()).unwrap_or_default();
            Refusal::NotFound(format!("{name} is no member of {}", self.cluster().name))
        })
    }
}
