//! The one way into a running cluster. A machine asks, by a join token, by being enrolled or by being bound; it is
//! approved, by an administrator or beforehand; and it is then held to the same rules whichever way it came.
//!
//! A joiner is a host of the cluster from its request on, so it is described and checked as any other. It gets a seat
//! with its approval, and the other members learn of it only once that seat is proven.

use formwork_api::{
    agent::inventory::Disk,
    formation::{self as wire, JoinState, MemberRole, Purpose},
    node::traffic::NodeKind,
    vocabulary::{Role, Severity},
};
use jiff::{SignedDuration, Timestamp};

use crate::{
    Context, Problems, Refusal,
    deadline::spoken,
    formation::{DEFAULT_PLANNED_SIZE, MOST_CONTROL_PLANES, links::Site, seat::place},
    install::check::host::Place,
    model::{
        ClusterState, Host, HostEntry, HostKey, JoinApproval, JoinRequest, Link, Membership, Placement, Seat,
        SeatOrigin, Standing, Work, hardware::Hardware,
    },
    value::{pasted, quoted},
};

pub const APPROVAL_REFUSED: &str = "JOIN_APPROVAL_REFUSED";
/// How far a member's clock may be from the server's, in seconds.
const MOST_SKEW: u64 = 60;
pub(super) const NO_VIPS: &str = "its formation has no VIPs, so only workers can join";
const MOST_WAITING: usize = 256;

pub(super) fn clock_skew(entry: &HostEntry) -> Option<String> {
    let offset = entry.contact.clock_offset.filter(|offset| offset.unsigned_abs() > MOST_SKEW)?;
    let name = entry.host.name();
    let side = if offset < 0 { "behind" } else { "ahead of" };
    let found = spoken(SignedDuration::from_secs(offset));
    Some(format!(
        "the clock of {name} is {found} {side} the server's, and the limit is {MOST_SKEW} seconds. Give it an NTP server"
    ))
}

/// The serial or stable id by which the agent finds the disk again.
fn disk_to_wipe(hardware: &Hardware, asked: &wire::DiskToWipe) -> Result<String, (&'static str, String)> {
    let confirm = pasted(&asked.confirm);
    let proof = |disk: &Disk| if disk.serial.is_empty() { disk.id.clone() } else { disk.serial.clone() };
    let mut confirmed = hardware.inventory.disks.iter().filter(|disk| proof(disk) == confirm);
    let disk = match &asked.id {
        Some(id) => hardware.disk(pasted(id)).ok_or(("id", format!("the machine has no disk {}", quoted(id))))?,
        None => confirmed.clone().next().ok_or(("confirm", "is no disk's serial, nor the id of one without".into()))?,
    };
    let reasons = &disk.installation_eligibility.not_eligible_reasons;
    let fault = if proof(disk) != confirm {
        let needed = if disk.serial.is_empty() { "id" } else { "serial" };
        format!("must be the {needed} of {} for it to be wiped", disk.name)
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
    /// Makes a new host of a running cluster one that asks to join.
    pub(crate) fn take_join_request(
        &self,
        entry: &mut HostEntry,
        approval: JoinApproval,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        self.require_up_to_date(context.now)?;
        if self.hosts.hosts().filter(|host| host.is_outside()).count() >= MOST_WAITING {
            return Err(Refusal::Conflict(format!(
                "{MOST_WAITING} machines are waiting or rejected: delete some with `formwork host remove`"
            )));
        }
        let host = entry.edit(context.now);
        if host.agent_key.is_some_and(|key| self.planned().departed_keys.contains(&key)) {
            return Err(Refusal::Conflict(format!(
                "this machine was removed from cluster {}. To bring it back, run `formwork join` on it",
                self.cluster().name
            )));
        }
        host.day2 = true;
        host.role = Role::Worker;
        host.membership =
            Membership::Asking(JoinRequest { requested_at: context.now, approval, refusal: Problems::default() });
        let message = match approval {
            JoinApproval::Awaited => "asks to join, and waits for `formwork joins approve`.",
            JoinApproval::Beforehand => "joins the running cluster as soon as its checks pass.",
        };
        context.host_event(host, "join_requested", Severity::Info, message);
        Ok(())
    }

    pub(super) fn waiting(&self, key: HostKey, verb: &str) -> Result<&HostEntry, Refusal> {
        let entry = self.hosts.get(key)?;
        match entry.host.join_state() {
            Some(JoinState::Waiting) => Ok(entry),
            Some(state) => Err(Refusal::Conflict(format!("{} is {state}, so it cannot be {verb}", entry.host.name()))),
            None => Err(Refusal::NotFound(format!("{} has not asked to join", entry.host.name()))),
        }
    }

    /// Those that are in the control plane or on their way into it.
    pub(super) fn control_planes(&self) -> impl Iterator<Item = (&Host, &Seat)> + Clone {
        self.seated().filter(|(host, seat)| {
            (seat.control_plane || host.role == Role::Master) && seat.standing != Standing::Leaving
        })
    }

    /// Whether clients reach the API at an address or name that further control-plane nodes can stand behind.
    pub(super) fn has_shared_endpoint(&self) -> bool {
        !self.cluster().spec.networks.api_vips.is_empty() || !self.cluster().has_one_control_plane()
    }

    pub(super) fn proposed_role(&self) -> MemberRole {
        let planned = self.formation().map_or(DEFAULT_PLANNED_SIZE, |formation| formation.planned_size);
        let is_short = self.control_planes().count() < planned.into() && self.has_shared_endpoint();
        if is_short { MemberRole::ControlPlane } else { MemberRole::Worker }
    }

    pub(super) fn joiners_seat(
        &self,
        host: &Host,
        site: Site<'_>,
        chosen: &Placement,
        problems: &mut Problems,
    ) -> Seat {
        let model: &[Link] = self.seated().min_by_key(|(_, seat)| seat.since).map_or(&[], |(_, seat)| &seat.links);
        place(site, chosen, model, &self.owners(host.key), problems)
    }

    /// Gives the machine a seat, and begins its join. A refusal changes nothing. `problems` holds those that the
    /// request's schema has shown.
    pub fn approve_join(
        &mut self,
        key: HostKey,
        request: &wire::Approval,
        mut problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let now = context.now;
        self.require_running()?;
        self.require_up_to_date(now)?;
        let mut entry = self.waiting(key, "approved")?.clone();
        let name = entry.host.name().into_owned();
        let Some(hardware) = entry.host.hardware.clone() else {
            return Err(Refusal::declined(APPROVAL_REFUSED, format!("{name} has not described itself yet")));
        };
        let (networks, provider) = self.cluster().networks_for(Some(&hardware));
        let site = Site { networks: &networks, provider: &provider, hardware: &hardware };
        let chosen = site.read(&request.placement, &mut problems);
        let mut disks = Vec::new();
        for (index, asked) in request.disks.iter().enumerate() {
            match disk_to_wipe(&hardware, asked) {
                Ok(disk) => disks.push(disk),
                Err((field, fault)) => problems.invalid(&format!("disks[{index}].{field}"), fault),
            }
        }
        problems.into_result()?;

        let mut problems = Problems::default();
        let role = request.role.unwrap_or_else(|| self.proposed_role());
        let control_plane = role == MemberRole::ControlPlane;
        entry.edit(now).role = if control_plane { Role::Master } else { Role::Worker };
        entry.judge(Place::Cluster { state: self, operators: &[] }, &mut context.scratch());
        self.refuse_joiner(&entry, role, now, &mut problems);
        let seat = self.joiners_seat(&entry.host, site, &chosen, &mut problems);
        let slot = self.free_slot(&name, &mut problems);
        problems.or_decline(APPROVAL_REFUSED)?;

        let schedulable = !control_plane || self.control_planes().all(|(_, seat)| seat.schedulable);
        let mut seat =
            Seat { slot, control_plane, schedulable, standing: Standing::Proving, since: now, disks, ..seat };
        let is_alive = |host: &Host, seat: &Seat| seat.standing == Standing::Member && self.is_heard(host, now);
        let requested_at = entry.host.join_requested_at().unwrap_or(now);
        seat.origin = SeatOrigin::Joiner { requested_at, peers: self.peers(&seat, Purpose::ALL, is_alive) };
        let host = entry.edit(now);
        host.membership = Membership::Seated(Box::new(seat));
        // The name is now the node's, whatever the machine calls itself later.
        host.settings.name = Some(name.clone());
        let message = format!("approved as a {role} node; its links are on trial.");
        context.host_event(host, "join_approved", Severity::Info, message);
        self.hosts.put(entry);
        self.edit(now);
        self.begin_operation(format!("join {name}"), Work::Join(key), context);
        Ok(())
    }

    fn free_slot(&self, name: &str, problems: &mut Problems) -> u16 {
        let slot = (0..=u16::MAX).find(|slot| self.seated().all(|(_, seat)| seat.slot != *slot)).unwrap_or(u16::MAX);
        for pods in self.cluster().spec.networks.pods.iter().filter(|pods| pods.node_capacity() <= slot.into()) {
            let fault = format!("the cluster network {} has no /{} left for {name}", pods.cidr, pods.host_prefix);
            problems.invalid("", fault);
        }
        slot
    }

    fn refuse_joiner(&self, entry: &HostEntry, role: MemberRole, now: Timestamp, problems: &mut Problems) {
        let name = entry.host.name();
        let skew = clock_skew(entry);
        let repeats = |id: &str| skew.is_some() && id == "time-synced-between-host-and-service";
        for finding in entry.findings.iter().filter(|finding| finding.blocks && !repeats(finding.check.id)) {
            problems.invalid("", format!("{name}: {}", finding.message()));
        }
        skew.into_iter().for_each(|fault| problems.invalid("", fault));
        for fault in self.ports_closed_to(&entry.host, NodeKind::of(role == MemberRole::ControlPlane), now) {
            problems.invalid("", fault);
        }
        self.refuse_during_trial(problems);
        let voters = self.voters(now);
        if voters.iter().filter(|(host, _)| !self.is_heard(host, now)).count() * 2 >= voters.len() {
            let fault = "the control plane has no quorum: start its members, or see `formwork member recover`";
            problems.invalid("", fault);
        }
        if role == MemberRole::ControlPlane {
            for fault in self.obstacles_to_control_plane(&entry.host, now) {
                problems.invalid("role", fault);
            }
        }
    }

    /// Why the control plane cannot take this host just now, whether it is a joiner or a worker.
    pub(super) fn obstacles_to_control_plane(&self, host: &Host, now: Timestamp) -> Vec<String> {
        let mut faults = Vec::new();
        if self.control_planes().filter(|(other, _)| other.key != host.key).count() >= MOST_CONTROL_PLANES {
            let name = host.name();
            faults
                .push(format!("{name} would be a sixth control-plane member, and the most is five. Make it a worker"));
        } else if !self.has_shared_endpoint() {
            let remedy = self.formation().map_or("record a formation with VIPs first", |_| NO_VIPS);
            faults.push(format!("clients reach the API at its only node: {remedy}"));
        }
        for (silent, _) in self.voters(now).into_iter().filter(|(voter, _)| !self.is_heard(voter, now)) {
            faults.push(format!("etcd takes no member while {} is silent: start it, or remove it", silent.name()));
        }
        faults
    }
}
