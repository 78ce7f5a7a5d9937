//! A cluster's members: how they are, their removal, and the recovery of a lost quorum.

use std::collections::BTreeMap;

use formwork_api::{
    HostId,
    formation::{self as wire, JoinState, MemberHealth, MemberRole, Purpose},
    node::{NodeFacts, REPORT_INTERVAL_SECONDS},
    vocabulary::{HostStatus, Role, Severity},
};
use jiff::{SignedDuration, Timestamp};

use super::{Link, Seat, Standing};
use crate::{
    Context, Problems, Refusal,
    cluster::ClusterState,
    host::{Host, HostKey},
    value::{listed, pasted, quoted},
};

const REMOVAL_REFUSED: &str = "MEMBER_REMOVAL_REFUSED";
const RECOVERY_REFUSED: &str = "RECOVERY_REFUSED";
/// Two missed reports.
const SILENCE: SignedDuration = SignedDuration::from_secs(2 * REPORT_INTERVAL_SECONDS as i64);

impl ClusterState {
    /// The host with this id or name. One that was turned away yields its name to another.
    pub fn host_named(&self, wanted: &str) -> Result<&Host, Refusal> {
        let (id, name) = (wanted.parse::<HostId>().ok(), pasted(wanted));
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

    pub(super) fn is_heard(&self, host: &Host, now: Timestamp) -> bool {
        self.hosts.get(host.key).is_ok_and(|member| now.duration_since(member.contact.checked_in_at) < SILENCE)
    }

    /// What a node says of itself, unless it has fallen silent.
    pub(super) fn facts<'a>(&self, host: &'a Host, now: Timestamp) -> Option<&'a NodeFacts> {
        host.reports.node.as_ref().filter(|_| self.is_heard(host, now))
    }

    fn view(&self, host: &Host, seat: Option<&Seat>, now: Timestamp) -> wire::Member {
        let (cluster, facts) = (self.cluster(), self.facts(host, now));
        let control_plane = seat.map_or(host.effective_role() == Role::Master, |seat| seat.control_plane);
        let health = match (seat.map(|seat| seat.standing), facts) {
            _ if !cluster.is_kubernetes() || self.require_running().is_err() => MemberHealth::Unknown,
            (Some(Standing::Leaving), _) => MemberHealth::Leaving,
            (_, None) if !self.is_heard(host, now) => MemberHealth::Silent,
            _ if host.join_state() == Some(JoinState::Failed) => MemberHealth::Unhealthy,
            (Some(Standing::Joining), _) => MemberHealth::Joining,
            (_, Some(facts)) if facts.pods && (facts.api || !control_plane) => MemberHealth::Healthy,
            _ => MemberHealth::Unhealthy,
        };
        let found = || {
            let own = cluster.settings.networks.machine.iter().filter_map(|it| host.hardware.as_ref()?.address_in(it));
            BTreeMap::from([(Purpose::Mgmt, own.map(|(_, address)| address).collect())])
        };
        let held = cluster.held_vips().into_iter().filter(|vip| facts.is_some_and(|it| it.vips.contains(&vip.address)));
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
        }
    }

    pub fn member_view(&self, host: &Host, now: Timestamp) -> wire::Member {
        self.view(host, host.seat.as_ref(), now)
    }

    /// Control-plane nodes first. Before the install, these are the seats that the hosts would get.
    pub fn member_views(&self, now: Timestamp) -> Vec<wire::Member> {
        let planned: BTreeMap<HostKey, Seat> = match self.cluster().is_before_install() {
            true => self.founding_seats(&mut Problems::default()).into_iter().collect(),
            false => BTreeMap::new(),
        };
        let admitted = |host: &&Host| host.join.is_none() || host.seat.as_ref().is_some_and(|it| it.phase().is_some());
        let hosts = self.hosts.hosts().filter(|host| !host.removed).filter(admitted);
        let mut members: Vec<_> =
            hosts.map(|host| self.view(host, planned.get(&host.key).or(host.seat.as_ref()), now)).collect();
        members.sort_by(|a, b| (a.role, &a.name).cmp(&(b.role, &b.name)));
        members
    }

    /// The voting members of etcd, each with whether it serves.
    pub(super) fn voters(&self, now: Timestamp) -> Vec<(&Host, bool)> {
        let voters = self.seated().filter(|(_, seat)| seat.control_plane && seat.standing == Standing::Member);
        voters.map(|(host, _)| (host, self.facts(host, now).is_some_and(|facts| facts.api))).collect()
    }

    fn member_seat(&self, key: HostKey) -> Result<(&Host, &Seat), Refusal> {
        self.require_running()?;
        let found = self.seated().find(|(host, seat)| host.key == key && seat.phase().is_some());
        found.ok_or_else(|| {
            let name = self.hosts.get(key).map(|member| member.host.name()).unwrap_or_default();
            Refusal::NotFound(format!("{name} is no member of {}", self.cluster().name))
        })
    }

    /// Marks a member as leaving. The node that speaks for the cluster does the rest, and says when it is done.
    pub fn remove_member(&mut self, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        let (host, seat) = self.member_seat(key)?;
        if seat.standing == Standing::Leaving {
            return Ok(());
        }
        let (name, voters, mut problems) = (host.name(), self.voters(context.now), Problems::default());
        let staying = || voters.iter().filter(|(voter, _)| voter.key != key);
        let down = || listed(voters.iter().filter(|(_, serves)| !serves).map(|(voter, _)| voter.name()));
        if staying().count() == 0 {
            problems.invalid(
                "",
                format!("{name} is the only control-plane member; `formwork cluster reset` ends the cluster"),
            );
        } else if voters.iter().filter(|(_, serves)| *serves).count() * 2 <= voters.len() {
            let remedy = "Start them, or see `formwork member recover`";
            problems.invalid(
                "",
                format!("etcd has no quorum to remove a member with: it does not serve on {}. {remedy}", down()),
            );
        } else if staying().filter(|(_, serves)| *serves).count() * 2 <= staying().count() {
            problems
                .invalid("", format!("without {name} etcd would lose its quorum: first start or remove {}", down()));
        }
        let runs_pods =
            |(other, seat): (&Host, &Seat)| other.key != key && seat.schedulable && seat.standing == Standing::Member;
        if seat.schedulable && problems.is_empty() && !self.seated().any(runs_pods) {
            problems.invalid(
                "",
                format!("{name} is the only member that runs pods and holds the ingress VIP: add another first"),
            );
        }
        self.refuse_during_trial(&mut problems);
        problems.or_decline(REMOVAL_REFUSED)?;
        context.host_event(host, "member_leaving", Severity::Info, "is being removed from the cluster.");
        self.change_seat(key, context, |seat| seat.standing = Standing::Leaving);
        self.count_control_planes(context);
        Ok(())
    }

    /// Their addresses are free now. Each record stays until its agent has undone the install, however late that is.
    pub(crate) fn take_departures(&mut self, departed: &[HostId], context: &mut Context<'_>) {
        let gone =
            self.seated().filter(|(host, seat)| seat.standing == Standing::Leaving && departed.contains(&host.key.id));
        for key in gone.map(|(host, _)| host.key).collect::<Vec<_>>() {
            let Ok(member) = self.hosts.get_mut(key) else { continue };
            let host = member.edit(context.now);
            (host.seat, host.removed, host.role) = (None, true, Role::Worker);
            context.host_event(host, "member_removed", Severity::Info, "is no longer a member.");
            member.reset(context);
            self.amend(context);
        }
    }

    /// Makes one surviving control-plane member the whole control plane. The others leave, and may join again.
    pub fn recover(&mut self, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        let (host, seat) = self.member_seat(key)?;
        let (name, voters, now) = (host.name(), self.voters(context.now), context.now);
        // One that is joining or leaving may have a vote too.
        let all = self.seated().filter(|(_, seat)| seat.control_plane && seat.phase().is_some());
        let heard = all.clone().filter(|(host, _)| self.is_heard(host, now)).count();
        // One that is leaving has its data until it has left.
        let fault = if !seat.control_plane || host.status != HostStatus::Installed {
            format!("{name} is no voting member of etcd, so it has no data to recover from")
        } else if !self.is_heard(host, now) {
            format!("{name} is silent: choose a control-plane member that runs")
        } else if now.duration_since(context.up_since) < SILENCE {
            "the server has only just started, and cannot tell yet which members are gone".into()
        } else if heard * 2 > all.clone().count() || voters.iter().any(|(_, serves)| *serves) {
            "most of the control plane runs, so the quorum is not lost; `formwork member remove` takes out a dead member".into()
        } else {
            String::new()
        };
        if !fault.is_empty() {
            return Err(Refusal::declined(RECOVERY_REFUSED, fault));
        }
        let others = all.filter(|(other, _)| other.key != key);
        let message =
            format!("becomes the only member of etcd, without {}.", listed(others.clone().map(|(it, _)| it.name())));
        context.host_event(host, "quorum_recovery_started", Severity::Warning, message);
        for other in others.map(|(other, _)| other.key).collect::<Vec<_>>() {
            self.change_seat(other, context, |seat| seat.standing = Standing::Leaving);
        }
        self.change_seat(key, context, |seat| {
            (seat.standing, seat.recoveries) = (Standing::Member, seat.recoveries + 1)
        });
        self.count_control_planes(context);
        Ok(())
    }
}
