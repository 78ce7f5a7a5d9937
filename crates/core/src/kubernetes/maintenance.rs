//! Drains, resumes and reboots a member. A member in maintenance holds no VIP that another can, and runs no pods.

use formwork_api::{node::spec::Drain, vocabulary::Severity};
use jiff::Timestamp;

use crate::{
    Context, Refusal,
    model::{ClusterState, Host, HostKey, PodHandling, Reboot, RebootStep, Seat, Work},
};

const MAINTENANCE_REFUSED: &str = "MAINTENANCE_REFUSED";

impl ClusterState {
    fn staying_member(&self, key: HostKey, now: Timestamp) -> Result<(&Host, &Seat), Refusal> {
        let (host, seat) = self.member_seat(key, now)?;
        if !seat.is_staying() {
            let fault = format!("{} is joining or leaving: wait for that, or cancel it", host.name());
            return Err(Refusal::declined(MAINTENANCE_REFUSED, fault));
        }
        Ok((host, seat))
    }

    fn running_reboot(&self, key: HostKey) -> Option<(u32, &Reboot)> {
        self.planned().running().find_map(|operation| match &operation.work {
            Work::Reboot(reboot) if reboot.host == key => Some((operation.id, reboot)),
            _ => None,
        })
    }

    fn require_no_restart(&self, key: HostKey) -> Result<(), Refusal> {
        if self.upgrade_turns().iter().any(|turn| turn.host == key) {
            let fault = format!("it is the turn of {} in an upgrade: wait for that, or cancel it", self.name_of(key));
            return Err(Refusal::declined(MAINTENANCE_REFUSED, fault));
        }
        let Some((id, _)) = self.running_reboot(key) else { return Ok(()) };
        let fault = format!("{} is being rebooted: wait for operation {id}, or cancel it", self.name_of(key));
        Err(Refusal::declined(MAINTENANCE_REFUSED, fault))
    }

    /// Gives the operation's id, which is that of the earlier one if the member is being drained already.
    pub fn drain_member(&mut self, key: HostKey, context: &mut Context<'_>) -> Result<u32, Refusal> {
        self.staying_member(key, context.now)?;
        self.require_no_restart(key)?;
        if let Some(running) = self.planned().running().find(|operation| operation.work == Work::Drain(key)) {
            return Ok(running.id);
        }
        self.begin_maintenance(key, context);
        Ok(self.begin_operation(format!("drain {}", self.name_of(key)), Work::Drain(key), context))
    }

    pub fn resume_member(&mut self, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.member_seat(key, context.now)?;
        self.require_no_restart(key)?;
        self.cancel_where(|work| *work == Work::Drain(key), "The node takes pods again.", context);
        self.end_maintenance(key, context);
        Ok(())
    }

    /// With [`Drain::Forced`] its pods are not moved first. Gives the operation's id, which is that of the earlier one if
    /// the member is being rebooted already.
    pub fn reboot_member(&mut self, key: HostKey, drain: Drain, context: &mut Context<'_>) -> Result<u32, Refusal> {
        let (host, seat) = self.staying_member(key, context.now)?;
        let name = host.name().into_owned();
        let refuse = |fault: String| Err(Refusal::declined(MAINTENANCE_REFUSED, fault));
        match self.running_reboot(key) {
            Some((id, reboot)) if drain == Drain::Patient || reboot.pods == PodHandling::Leave => return Ok(id),
            _ => self.require_no_restart(key)?,
        }
        if !self.is_heard(host, context.now) {
            return refuse(format!("{name} is silent, so it cannot be told to reboot: check its power and its agent"));
        }
        if seat.control_plane && self.voters(context.now).len() == 2 {
            return refuse(format!(
                "etcd has two members, and would lose its quorum while {name} is away: add a third first"
            ));
        }
        let has_other_nodes = self.seated().any(|(other, seat)| other.key != key && seat.is_staying());
        let pods = match drain {
            Drain::Patient if seat.in_maintenance => PodHandling::AwaitDrain,
            Drain::Patient if has_other_nodes => PodHandling::DrainAndResume,
            Drain::Patient | Drain::Forced => PodHandling::Leave,
        };
        let reboot = Reboot { host: key, step: RebootStep::Waiting, pods };
        Ok(self.begin_operation(format!("reboot {name}"), Work::Reboot(reboot), context))
    }

    pub(super) fn begin_maintenance(&mut self, key: HostKey, context: &mut Context<'_>) {
        if self.seat_of(key).is_some_and(|seat| !seat.in_maintenance) {
            self.forget_drain_report(key, context);
            self.change_seat(key, context, |seat| seat.in_maintenance = true);
        }
    }

    pub(super) fn end_maintenance(&mut self, key: HostKey, context: &mut Context<'_>) {
        let Some(entry) = self.hosts.find(key).filter(|it| it.host.seat().is_some_and(|seat| seat.in_maintenance))
        else {
            return;
        };
        context.host_event(&entry.host, "member_resumed", Severity::Info, "takes pods and VIPs again.");
        self.forget_drain_report(key, context);
        self.change_seat(key, context, |seat| seat.in_maintenance = false);
    }
}
