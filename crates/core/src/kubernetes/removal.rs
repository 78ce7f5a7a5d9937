//! A member's removal: it is drained, then let go.
//!
//! While it is drained it is still a full member, so the removal can wait for any length of time, and be cancelled.
//! Once it is leaving, etcd may have let it go already, and there is no way back.

use formwork_api::{
    HostId,
    formation::Removal,
    node::{DrainReport, spec::Drain},
    vocabulary::{Role, Severity},
};
use jiff::Timestamp;

use super::operations::Ending;
use crate::{
    Context, Problems, Refusal,
    model::{AgentKey, ClusterState, Host, HostKey, Membership, Seat, Standing, Work},
    value::{listed, message_tail},
};

const REMOVAL_REFUSED: &str = "MEMBER_REMOVAL_REFUSED";
/// Of each list in a report on a drain.
const MOST_LINES: usize = 50;
const MOST_DEPARTED_KEYS: usize = 1000;

impl ClusterState {
    /// Begins a member's removal, or forces one that is under way. The node that speaks for the cluster drains it.
    pub fn remove_member(&mut self, key: HostKey, drain: Drain, context: &mut Context<'_>) -> Result<(), Refusal> {
        let (host, seat) = self.member_seat(key, context.now)?;
        let is_under_way = seat.is_departing();
        if is_under_way && (drain == Drain::Patient || seat.drain == Some(drain)) {
            return Ok(());
        }
        if !is_under_way {
            self.obstacles_to_removal(host, seat, context.now).or_decline(REMOVAL_REFUSED)?;
        }
        let message = match drain {
            Drain::Patient => "is being removed from the cluster.",
            Drain::Forced => "is being removed from the cluster by force, whatever becomes of its pods and volumes.",
        };
        context.host_event(host, "member_leaving", Severity::Info, message);
        self.set_drain(key, Some(drain), context);
        self.begin_removal(key, context);
        Ok(())
    }

    /// It takes the place of whatever else is being done to the member.
    pub(super) fn begin_removal(&mut self, key: HostKey, context: &mut Context<'_>) {
        let removal = Work::Remove(key);
        self.cancel_where(|work| work.host() == Some(key) && *work != removal, "The member is being removed.", context);
        if !self.planned().running().any(|operation| operation.work == removal) {
            self.begin_operation(format!("remove {}", self.name_of(key)), removal, context);
        }
    }

    pub fn cancel_removal(&mut self, key: HostKey, context: &mut Context<'_>) -> Result<(), Refusal> {
        let (host, seat) = self.member_seat(key, context.now)?;
        if seat.standing == Standing::Leaving {
            let message = format!("it is too late: {} is leaving etcd and Kubernetes. It can join again", host.name());
            return Err(Refusal::declined(REMOVAL_REFUSED, message));
        }
        if seat.drain.is_none() {
            return Ok(());
        }
        context.host_event(host, "member_removal_cancelled", Severity::Info, "stays a member, and takes pods again.");
        // The removal has ended the operation that was taking the member in.
        let unfinished = match seat.standing {
            Standing::Joining => Some((format!("join {}", host.name()), Work::Join(key))),
            Standing::Promoting => Some((format!("make {} a control-plane node", host.name()), Work::Promote(key))),
            _ => None,
        };
        self.set_drain(key, None, context);
        if let Some((title, work)) = unfinished {
            self.begin_operation(title, work, context);
        }
        Ok(())
    }

    fn set_drain(&mut self, key: HostKey, drain: Option<Drain>, context: &Context<'_>) {
        self.forget_drain_report(key, context);
        self.change_seat(key, context, |seat| seat.drain = drain);
    }

    pub(super) fn forget_drain_report(&mut self, key: HostKey, context: &Context<'_>) {
        if let Ok(entry) = self.hosts.get_mut(key) {
            entry.record(|it| &mut it.drain, None, context);
        }
    }

    /// Why the cluster cannot do without this member just now. Others that are being removed count as gone.
    fn obstacles_to_removal(&self, host: &Host, seat: &Seat, now: Timestamp) -> Problems {
        let name = host.name();
        let mut problems = Problems::default();
        let stays = |other: &Host| other.key != host.key && other.seat().is_some_and(Seat::is_staying);
        let voters = self.voters(now);
        let staying: Vec<bool> = voters.iter().filter(|(voter, _)| stays(voter)).map(|(_, serves)| *serves).collect();
        let down = listed(voters.iter().filter(|(_, serves)| !serves).map(|(voter, _)| voter.name()));
        if staying.is_empty() {
            let fault = format!("{name} is the only control-plane member; `formwork cluster reset` ends the cluster");
            problems.invalid("", fault);
        } else if voters.iter().filter(|(_, serves)| *serves).count() * 2 <= voters.len() {
            let why = match self.data_loss(now) {
                Some(loss) => format!("{}. {}", loss.summary, loss.advice),
                None => format!("it does not serve on {down}. Start them, or see `formwork member recover`"),
            };
            problems.invalid("", format!("etcd has no quorum to remove a member with: {why}"));
        } else if staying.iter().filter(|serves| **serves).count() * 2 <= staying.len() {
            problems.invalid("", format!("without {name} etcd would lose its quorum: first start or remove {down}"));
        } else if seat.schedulable
            && self.is_heard(host, now)
            && !self.seated().any(|(other, seat)| seat.schedulable && stays(other))
        {
            let fault = format!(
                "{name} is the only member that runs pods: first add another, or run `formwork cluster set \
                 --schedulable-control-planes true`"
            );
            problems.invalid("", fault);
        }
        self.refuse_during_trial(&mut problems);
        problems
    }

    /// Nothing, unless the host is being removed.
    pub(super) fn removal_of(&self, host: &Host, now: Timestamp) -> Option<Removal> {
        let seat = host.seat().filter(|seat| seat.is_departing())?;
        let mut removal = host.reports.drain.clone().unwrap_or_else(|| Removal {
            waiting_for: vec!["the control plane to begin the drain".into()],
            ..Removal::default()
        });
        // A drain may take hours, and other members may fail meanwhile.
        if seat.standing != Standing::Leaving {
            let obstacles = self.obstacles_to_removal(host, seat, now);
            removal.blocked_by.extend(obstacles.iter().map(|problem| problem.message.clone()));
        }
        Some(removal)
    }

    pub(crate) fn take_drains(&mut self, drains: &[DrainReport], context: &mut Context<'_>) {
        let bounded = |lines: &[String]| lines.iter().take(MOST_LINES).map(|line| message_tail(line)).collect();
        let reported = |(host, seat): (&Host, &Seat)| {
            let report = drains.iter().find(|report| report.host == host.key.id)?;
            (seat.is_departing() || seat.in_maintenance).then_some((host.key, &report.removal))
        };
        for (key, reported) in self.seated().filter_map(reported).collect::<Vec<_>>() {
            let Ok(member) = self.hosts.get_mut(key) else { continue };
            let removal = Removal {
                blocked_by: bounded(&reported.blocked_by),
                waiting_for: bounded(&reported.waiting_for),
                stranded_volumes: bounded(&reported.stranded_volumes),
            };
            let was_blocked = member.host.reports.drain.as_ref().is_some_and(|earlier| !earlier.blocked_by.is_empty());
            if !was_blocked && !removal.blocked_by.is_empty() {
                let (name, what) = match member.host.seat().is_some_and(Seat::is_departing) {
                    true => ("member_removal_blocked", "removal"),
                    false => ("member_drain_blocked", "drain"),
                };
                let message = format!("its {what} is blocked: {}.", removal.blocked_by.join("; "));
                context.host_event(&member.host, name, Severity::Warning, message);
            }
            member.record(|it| &mut it.drain, Some(removal), context);
        }
    }

    /// Their addresses are free now. Each record stays until its agent has undone the install, however late that is.
    pub(crate) fn take_departures(&mut self, departed: &[HostId], context: &mut Context<'_>) {
        let gone =
            self.seated().filter(|(host, seat)| seat.standing == Standing::Leaving && departed.contains(&host.key.id));
        for key in gone.map(|(host, _)| host.key).collect::<Vec<_>>() {
            let Some(mut entry) = self.hosts.find(key).cloned() else { continue };
            let keeps_keys =
                !self.is_heard(&entry.host, context.now) && entry.host.seat().is_some_and(|it| it.control_plane);
            let host = entry.edit(context.now);
            host.membership = Membership::Removed;
            host.role = Role::Worker;
            context.host_event(host, "member_removed", Severity::Info, "is no longer a member.");
            let stranded = host.reports.drain.take().unwrap_or_default().stranded_volumes;
            if !stranded.is_empty() {
                let message = format!("has left with the data of these volumes: {}.", stranded.join("; "));
                context.host_event(host, "member_volumes_stranded", Severity::Warning, message);
            }
            let mut outcome = format!("{} is no longer a member.", host.name());
            if keeps_keys {
                let warning = format!(
                    "Its disk still holds the cluster's CAs, its other keys and its data. Unless that disk is destroyed, \
                     run `formwork cluster rotate {} all`.",
                    self.cluster().name
                );
                context.host_event(host, "member_keeps_keys", Severity::Warning, format!("was not erased. {warning}"));
                outcome = format!("{outcome} {warning}");
            }
            let ending = Ending::Done(outcome);
            self.remember_departure(host.agent_key);
            entry.reset(context);
            self.hosts.put(entry);
            self.edit(context.now);
            let removal = self.planned().running().find(|operation| operation.work == Work::Remove(key));
            if let Some(id) = removal.map(|operation| operation.id) {
                self.end_operation(id, ending, context);
            }
        }
    }

    /// Keeps an agent that goes on calling from bringing its host back.
    pub(crate) fn remember_departure(&mut self, key: Option<AgentKey>) {
        let Some(key) = key.filter(|key| !self.planned().departed_keys.contains(key)) else { return };
        let departed = &mut self.planned_mut().departed_keys;
        if departed.len() >= MOST_DEPARTED_KEYS {
            departed.remove(0);
        }
        departed.push(key);
    }
}
