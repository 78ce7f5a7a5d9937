//! A machine's way into a running cluster: it asks, is approved, proves its links, and installs.
//!
//! A joiner is a host of the cluster from its request on, so it is described and checked as any other. It gets a seat
//! with its approval, and the other members learn of it only once that seat is proven.

use std::net::IpAddr;

use formwork_api::{
    agent::inventory::Disk,
    formation::{self as wire, JoinState, MemberRole, Purpose},
    installer::FieldError,
    node::traffic::NodeKind,
    vocabulary::{HostStatus, Role, Severity},
};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{DEFAULT_PLANNED_SIZE, Link, MOST_CONTROL_PLANES, Placement, Seat, Standing, links::Site, seat::place};
use crate::{
    Context, Problems, Refusal,
    check::host::Place,
    cluster::ClusterState,
    deadline::spoken,
    host::{Arrival, Host, HostKey, Member, hardware::Hardware},
    value::{pasted, quoted},
};

pub const APPROVAL_REFUSED: &str = "JOIN_APPROVAL_REFUSED";
/// How far a member's clock may be from the server's, in seconds.
pub(super) const MOST_SKEW: u64 = 60;
pub(super) const NO_VIPS: &str = "its formation has no VIPs, so only workers can join";
const MOST_WAITING: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Join {
    pub requested_at: Timestamp,
    pub rejected: bool,
    /// What its last trial found.
    pub refusal: Problems,
    /// The members that it proves its links against.
    pub peers: Vec<(Purpose, IpAddr)>,
}

impl Host {
    /// Whether it was rejected or removed, and so has no claim on its name or addresses.
    pub fn is_turned_away(&self) -> bool {
        self.removed || self.join.as_ref().is_some_and(|join| join.rejected)
    }

    /// The role of a control-plane node goes with its seat.
    pub(super) fn give_up_seat(&mut self) {
        self.seat = None;
        self.role = Role::Worker;
    }

    pub fn join_state(&self) -> Option<JoinState> {
        let join = self.join.as_ref().filter(|_| !self.removed)?;
        Some(match self.seat.as_ref().map(|seat| seat.standing) {
            None if join.rejected => JoinState::Rejected,
            None => JoinState::Waiting,
            Some(Standing::Proving) => JoinState::Proving,
            Some(Standing::Queued) => JoinState::Queued,
            Some(_) if self.status == HostStatus::Error => JoinState::Failed,
            Some(_) if self.status == HostStatus::Installed => JoinState::Joined,
            Some(_) => JoinState::Joining,
        })
    }
}

pub(super) fn skew(member: &Member) -> Option<String> {
    let offset = member.contact.clock_offset.filter(|offset| offset.unsigned_abs() > MOST_SKEW)?;
    let (name, side) = (member.host.name(), if offset < 0 { "behind" } else { "ahead of" });
    let found = spoken(SignedDuration::from_secs(offset));
    Some(format!(
        "the clock of {name} is {found} {side} the server's, and the limit is {MOST_SKEW} seconds. Give it an NTP server"
    ))
}

/// The serial or stable id by which the agent finds the disk again.
fn disk_to_wipe(hardware: &Hardware, asked: &wire::DiskToWipe) -> Result<String, (&'static str, String)> {
    let (disks, confirm) = (&hardware.inventory.disks, pasted(&asked.confirm));
    let proof = |disk: &Disk| if disk.serial.is_empty() { disk.id.clone() } else { disk.serial.clone() };
    let mut confirmed = disks.iter().filter(|disk| proof(disk) == confirm);
    let disk = match &asked.id {
        Some(id) => hardware.disk(pasted(id)).ok_or(("id", format!("the machine has no disk {}", quoted(id))))?,
        None => confirmed.clone().next().ok_or(("confirm", "is no disk's serial, nor the id of one without".into()))?,
    };
    let reasons = &disk.installation_eligibility.not_eligible_reasons;
    let fault = if proof(disk) != confirm {
        format!(
            "must be the {} of {} for it to be wiped",
            if disk.serial.is_empty() { "id" } else { "serial" },
            disk.name
        )
    } else if confirm == format!("/dev/{}", disk.name) {
        format!("{} has no serial and no stable id, so it cannot be told from another after a reboot", disk.name)
    } else if confirmed.nth(1).is_some() {
        "several disks have that serial".into()
    } else if !reasons.is_empty() {
        format!("{} cannot be wiped: {}", disk.name, reasons.join("; "))
    } else if !disk.holders.is_empty() {
        format!("{} cannot be wiped: {} is built on it", disk.name, disk.holders)
    } else {
        return Ok(confirm.into());
    };
    Err(("confirm", fault))
}

impl ClusterState {
    /// A machine with the join token `token` asks to join. Asking again changes nothing.
    pub fn request_join(&mut self, arrival: &Arrival, token: &str, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_running()?;
        self.require_up_to_date(context.now)?;
        if let Ok(Member { host, .. }) = self.hosts.get(arrival.key) {
            let (name, same) = (host.name(), host.agent_key == arrival.agent_key);
            match (&host.seat, same) {
                _ if host.is_turned_away() => self.delete_host(arrival.key, context)?,
                (None, true) => return Ok(()),
                (Some(seat), true) if seat.standing != Standing::Member => return Ok(()),
                (None, false) => {
                    return Err(Refusal::Conflict(format!(
                        "{name} is waiting with this id and another key: reject it first"
                    )));
                }
                (Some(_), _) => {
                    return Err(Refusal::Conflict(format!(
                        "this machine is the member {name} already: remove that first"
                    )));
                }
            }
        }
        let unseated = self.hosts.hosts().filter(|host| host.join.is_some() && host.seat.is_none());
        if unseated.count() >= MOST_WAITING {
            return Err(Refusal::Conflict(format!(
                "{MOST_WAITING} machines are waiting or rejected: delete some with `formwork host remove`"
            )));
        }
        let mut member = Member::arrive(arrival, Some(self.id()), context);
        let host = member.edit(context.now);
        (host.day2, host.role) = (true, Role::Worker);
        host.join = Some(Join { requested_at: context.now, ..Join::default() });
        context.host_event(host, "join_requested", Severity::Info, format!("asks to join, with the token {token}."));
        self.hosts.insert(member)
    }

    fn waiting(&self, key: HostKey, verb: &str) -> Result<&Member, Refusal> {
        let member = self.hosts.get(key)?;
        match member.host.join_state() {
            Some(JoinState::Waiting) => Ok(member),
            Some(state) => Err(Refusal::Conflict(format!("{} is {state}, so it cannot be {verb}", member.host.name()))),
            None => Err(Refusal::NotFound(format!("{} has not asked to join", member.host.name()))),
        }
    }

    pub fn reject_join(&mut self, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        match self.hosts.get(key)?.host.join_state() {
            Some(JoinState::Rejected) => return Ok(()),
            Some(JoinState::Queued) => {}
            _ => drop(self.waiting(key, "rejected")?),
        }
        let host = self.hosts.get_mut(key)?.edit(context.now);
        host.give_up_seat();
        host.join.iter_mut().for_each(|join| join.rejected = true);
        context.host_event(host, "join_rejected", Severity::Info, "its request to join was rejected.");
        Ok(())
    }

    fn control_planes(&self) -> impl Iterator<Item = (&Host, &Seat)> + Clone {
        self.seated().filter(|(_, seat)| seat.control_plane && seat.standing != Standing::Leaving)
    }

    /// Whether clients reach the API at an address or name that further control-plane nodes can stand behind.
    pub(super) fn has_shared_endpoint(&self) -> bool {
        !self.cluster().settings.networks.api_vips.is_empty() || !self.cluster().has_one_control_plane()
    }

    fn proposed_role(&self) -> MemberRole {
        let planned = self.formation().map_or(DEFAULT_PLANNED_SIZE, |formation| formation.planned_size);
        let short = self.control_planes().count() < planned.into() && self.has_shared_endpoint();
        if short { MemberRole::ControlPlane } else { MemberRole::Worker }
    }

    fn joiners_seat(&self, host: &Host, site: Site<'_>, chosen: &Placement, problems: &mut Problems) -> Seat {
        let model: &[Link] = self.seated().min_by_key(|(_, seat)| seat.since).map_or(&[], |(_, seat)| &seat.links);
        place(site, chosen, model, &self.owners(host.key), problems)
    }

    /// Gives the machine a seat, and begins its trial. `problems` holds those that the request's schema has shown.
    pub fn approve_join(
        &mut self,
        key: HostKey,
        request: &wire::Approval,
        mut problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        self.require_running()?;
        self.require_up_to_date(context.now)?;
        let mut member = self.waiting(key, "approved")?.clone();
        let (name, now) = (member.host.name().into_owned(), context.now);
        let Some(hardware) = member.host.hardware.clone() else {
            return Err(Refusal::declined(APPROVAL_REFUSED, format!("{name} has not described itself yet")));
        };
        let (networks, provider) = self.cluster().networks_for(Some(&hardware));
        let site = Site { networks: &networks, provider: &provider, hardware: &hardware };
        let (chosen, mut disks) = (site.read(&request.placement, &mut problems), Vec::new());
        for (index, asked) in request.disks.iter().enumerate() {
            match disk_to_wipe(&hardware, asked) {
                Ok(disk) => disks.push(disk),
                Err((field, fault)) => problems.invalid(&format!("disks[{index}].{field}"), fault),
            }
        }
        problems.into_result()?;

        let mut problems = Problems::default();
        let control_plane = request.role.unwrap_or_else(|| self.proposed_role()) == MemberRole::ControlPlane;
        member.edit(now).role = if control_plane { Role::Master } else { Role::Worker };
        member.judge(Place::Cluster { state: self, operators: &[] }, context);
        self.refuse_joiner(&member, control_plane, now, &mut problems);
        let seat = self.joiners_seat(&member.host, site, &chosen, &mut problems);
        let slot = (0..=u16::MAX).find(|slot| self.seated().all(|(_, seat)| seat.slot != *slot)).unwrap_or(u16::MAX);
        for pods in self.cluster().settings.networks.pods.iter().filter(|pods| pods.node_capacity() <= slot.into()) {
            problems
                .invalid("", format!("the cluster network {} has no /{} left for {name}", pods.cidr, pods.host_prefix));
        }
        problems.or_decline(APPROVAL_REFUSED)?;

        let schedulable = !control_plane || self.control_planes().all(|(_, seat)| seat.schedulable);
        let seat = Seat { slot, control_plane, schedulable, standing: Standing::Proving, since: now, disks, ..seat };
        let alive = |host: &Host, seat: &Seat| seat.standing == Standing::Member && self.is_heard(host, now);
        let peers = self.peers(&seat, Purpose::ALL, alive);
        let host = member.edit(now);
        // The name is now the node's, whatever the machine calls itself later.
        (host.seat, host.settings.name) = (Some(seat), Some(name));
        host.join.iter_mut().for_each(|join| (join.peers, join.refusal) = (peers.clone(), Problems::default()));
        let role = if control_plane { MemberRole::ControlPlane } else { MemberRole::Worker };
        context.host_event(
            host,
            "join_approved",
            Severity::Info,
            format!("approved as a {role} node; its links are on trial."),
        );
        self.hosts.0.insert(key, member);
        self.edit(now);
        Ok(())
    }

    fn refuse_joiner(&self, member: &Member, control_plane: bool, now: Timestamp, problems: &mut Problems) {
        let name = member.host.name();
        let skew = skew(member);
        let repeats = |id: &str| skew.is_some() && id == "time-synced-between-host-and-service";
        for finding in member.findings.iter().filter(|finding| finding.blocks && !repeats(finding.check.id)) {
            problems.invalid("", format!("{name}: {}", finding.message()));
        }
        skew.into_iter().for_each(|fault| problems.invalid("", fault));
        for fault in self.ports_closed_to(&member.host, NodeKind::of(control_plane), now) {
            problems.invalid("", fault);
        }
        self.refuse_during_trial(problems);
        let voters = self.control_planes().filter(|(_, seat)| seat.standing == Standing::Member);
        let silent: Vec<&Host> =
            voters.clone().map(|(host, _)| host).filter(|host| !self.is_heard(host, now)).collect();
        if silent.len() * 2 >= voters.count() {
            problems
                .invalid("", "the control plane has no quorum: start its members, or see `formwork member recover`");
        }
        if !control_plane {
            return;
        }
        if self.control_planes().count() >= MOST_CONTROL_PLANES {
            let fault = format!("{name} would be a sixth control-plane member, and the most is five. Make it a worker");
            problems.invalid("role", fault);
        } else if !self.has_shared_endpoint() {
            let remedy = self.formation().map_or("record a formation with VIPs first", |_| NO_VIPS);
            problems.invalid("role", format!("clients reach the API at its only node: {remedy}"));
        }
        for host in silent {
            problems.invalid(
                "role",
                format!("etcd takes no member while {} is silent: start it, or remove it", host.name()),
            );
        }
    }

    /// Its trial has failed: the machine waits again, and its addresses are free.
    pub(super) fn refuse_join(&mut self, key: HostKey, problems: Problems, context: &mut Context<'_>) {
        self.edit(context.now);
        let Ok(host) = self.hosts.get_mut(key).map(|member| member.edit(context.now)) else { return };
        context.host_event(host, "join_refused", Severity::Warning, format!("its join was refused. {problems}"));
        host.give_up_seat();
        host.join.iter_mut().for_each(|join| join.refusal = problems.clone());
    }

    /// Settles those that have installed, and admits those that are proven: control-plane nodes one at a time.
    pub(super) fn advance_joins(&mut self, context: &mut Context<'_>) {
        let done =
            |(host, seat): &(&Host, &Seat)| seat.standing == Standing::Joining && host.status == HostStatus::Installed;
        for key in self.seated().filter(done).map(|(host, _)| host.key).collect::<Vec<_>>() {
            self.change_seat(key, context, |seat| (seat.standing, seat.disks) = (Standing::Member, Vec::new()));
            self.count_control_planes(context);
        }
        let mut queue: Vec<_> = self.seated().filter(|(_, seat)| seat.standing == Standing::Queued).collect();
        queue.sort_by_key(|(_, seat)| seat.since);
        for (key, control_plane) in queue.iter().map(|(host, seat)| (host.key, seat.control_plane)).collect::<Vec<_>>()
        {
            if control_plane && self.changing_etcd().is_some() {
                continue;
            }
            self.change_seat(key, context, |seat| seat.standing = Standing::Joining);
            self.amend(context);
            if let Ok(member) = self.hosts.get_mut(key) {
                member.move_to(HostStatus::Installing, "The host is joining the cluster.", context);
            }
        }
    }

    /// The control-plane node that is on its way into etcd or out of it.
    fn changing_etcd(&self) -> Option<&Host> {
        let changing =
            |seat: &Seat| seat.control_plane && matches!(seat.standing, Standing::Joining | Standing::Leaving);
        self.seated().find(|(_, seat)| changing(seat)).map(|(host, _)| host)
    }

    /// Keeps the installer API's count true, and amends the specs.
    pub(super) fn count_control_planes(&mut self, context: &Context<'_>) {
        let count = self.control_planes().filter(|(_, seat)| seat.standing == Standing::Member).count();
        // A cluster that is reached by name, and has shrunk to one node, is still not a single node.
        if count > 1 || !self.cluster().settings.networks.api_vips.is_empty() {
            self.edit(context.now).settings.control_plane_count = count as u8;
        }
        self.amend(context);
    }

    pub fn join_view(&self, host: &Host) -> Option<wire::Join> {
        let (join, state) = (host.join.as_ref()?, host.join_state()?);
        let proposed = host.hardware.as_deref().filter(|_| state == JoinState::Waiting).map(|hardware| {
            let (networks, provider) = self.cluster().networks_for(Some(hardware));
            let site = Site { networks: &networks, provider: &provider, hardware };
            self.joiners_seat(host, site, &Placement::default(), &mut Problems::default())
        });
        let proposal = proposed.as_ref().map(|seat| {
            let placement =
                Placement { links: seat.links.clone(), mgmt: seat.addresses_of(Purpose::Mgmt).collect() }.request();
            wire::Approval { role: Some(self.proposed_role()), placement, disks: Vec::new() }
        });
        let info = match state {
            JoinState::Waiting if host.status == HostStatus::Known => "Waiting for approval.".into(),
            JoinState::Proving => "Its links are on trial.".into(),
            JoinState::Queued => {
                format!("Waiting until etcd is done with {}.", self.changing_etcd().map(Host::name).unwrap_or_default())
            }
            JoinState::Joining if !host.progress.info.is_empty() => host.progress.info.clone(),
            JoinState::Joined | JoinState::Rejected => String::new(),
            JoinState::Waiting | JoinState::Joining | JoinState::Failed => host.status_info.clone(),
        };
        let error =
            |problem: &crate::Problem| FieldError { field: problem.field.clone(), message: problem.message.clone() };
        Some(wire::Join {
            id: host.key.id,
            name: host.name().into(),
            state,
            info,
            fingerprint: host.agent_key.map(|key| key.fingerprint()).unwrap_or_default(),
            requested_at: join.requested_at,
            inventory: host.hardware.as_ref().map(|hardware| hardware.inventory.clone()),
            proposal,
            addresses: host.seat.as_ref().or(proposed.as_ref()).map(Seat::address_view).unwrap_or_default(),
            errors: join.refusal.iter().map(error).collect(),
        })
    }

    /// Every machine that has asked and is not a member yet, oldest first.
    pub fn join_views(&self) -> Vec<wire::Join> {
        self.open_joins().iter().filter_map(|host| self.join_view(host)).collect()
    }

    /// The hosts that have asked to join and are not members yet, the earliest first.
    pub fn open_joins(&self) -> Vec<std::sync::Arc<Host>> {
        let mut open: Vec<_> = self.hosts.iter().map(|member| member.host.clone()).collect();
        open.retain(|host| host.join_state().is_some_and(|state| state != JoinState::Joined));
        open.sort_by_cached_key(|host| self.join_view(host).map(|join| join.requested_at));
        open
    }
}
