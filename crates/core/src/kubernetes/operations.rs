//! Begins, ends, cancels and shows operations. The planner carries them on.

use formwork_api::{
    node::{snapshots::RestorePhase, spec::Drain},
    operation::{self as wire, OperationKind, OperationState},
    vocabulary::{Role, Severity},
};

use crate::{
    Context, Problems, Refusal,
    model::{
        ClusterState, HostKey, LinkChange, Operation, Planned, PodHandling, RebootStep, RestoreStep, Retreat, Rollout,
        Seat, Standing, Upgrade, UpgradeStep, Work,
    },
};

const CANCEL_REFUSED: &str = "CANCEL_REFUSED";
/// Of those that have ended. The events have them all.
const MOST_KEPT: usize = 50;

/// How an operation ends.
pub(super) enum Ending {
    Done(String),
    Failed(Problems),
    Cancelled(String),
}

impl Ending {
    pub(super) fn failed(cause: impl Into<String>) -> Self {
        let mut problems = Problems::default();
        problems.invalid("", cause);
        Self::Failed(problems)
    }
}

impl Operation {
    pub fn view(&self) -> wire::Operation {
        let kind = match self.work {
            Work::Join(_) => OperationKind::Join,
            Work::Remove(_) => OperationKind::Remove,
            Work::Promote(_) => OperationKind::Promote,
            Work::Drain(_) => OperationKind::Drain,
            Work::Reboot(_) => OperationKind::Reboot,
            Work::Links(_) => OperationKind::Links,
            Work::Rollout(_) => OperationKind::Rollout,
            Work::Rehearse(_) => OperationKind::Rehearsal,
            Work::Upgrade(_) => OperationKind::Upgrade,
            Work::UpdateAgents(_) => OperationKind::Agents,
            Work::Snapshot(_) => OperationKind::Snapshot,
            Work::Restore(_) => OperationKind::Restore,
            Work::Rotate { .. } => OperationKind::Rotate,
        };
        wire::Operation {
            id: self.id,
            kind,
            title: self.title.clone(),
            state: self.state,
            message: self.message.clone(),
            started_at: self.started_at,
            ended_at: self.ended_at,
            causes: self.problems.iter().map(|problem| problem.message.clone()).collect(),
        }
    }
}

impl ClusterState {
    pub fn operation(&self, id: u32) -> Result<&Operation, Refusal> {
        let missing = || Refusal::NotFound(format!("cluster {} has no operation {id}", self.cluster().name));
        self.planned().operation(id).ok_or_else(missing)
    }

    /// Gives its id.
    pub(super) fn begin_operation(&mut self, title: String, work: Work, context: &mut Context<'_>) -> u32 {
        let id = self.planned().operations.last().map_or(1, |last| last.id.saturating_add(1));
        let message = format!("Operation {id} has begun: {title}.");
        context.cluster_event(self.id(), "operation_started", Severity::Info, message);
        let operations = &mut self.planned_mut().operations;
        if operations.iter().filter(|operation| !operation.is_running()).count() >= MOST_KEPT
            && let Some(oldest) = operations.iter().position(|operation| !operation.is_running())
        {
            operations.remove(oldest);
        }
        operations.push(Operation {
            id,
            title,
            work,
            state: OperationState::Running,
            started_at: context.now,
            ended_at: None,
            moved_at: None,
            message: String::new(),
            problems: Problems::default(),
        });
        id
    }

    pub(super) fn operation_mut(&mut self, id: u32) -> Option<&mut Operation> {
        self.planned_mut().operations.iter_mut().find(|operation| operation.id == id)
    }

    pub(super) fn end_operation(&mut self, id: u32, ending: Ending, context: &mut Context<'_>) {
        let cluster = self.id();
        let Some(operation) = self.operation_mut(id) else { return };
        operation.ended_at = Some(context.now);
        if let Work::Rehearse(rehearsal) | Work::Upgrade(Upgrade { step: UpgradeStep::Rehearsing(rehearsal), .. }) =
            &mut operation.work
        {
            rehearsal.path.clear();
        }
        let (name, severity) = match ending {
            Ending::Done(message) => {
                operation.state = OperationState::Done;
                operation.message = message;
                ("operation_done", Severity::Info)
            }
            Ending::Cancelled(message) => {
                operation.state = OperationState::Cancelled;
                operation.message = message;
                ("operation_cancelled", Severity::Info)
            }
            Ending::Failed(problems) => {
                let causes: Vec<&str> = problems.iter().map(|problem| problem.message.trim_end_matches('.')).collect();
                operation.state = OperationState::Failed;
                operation.message = format!("{}.", causes.join(". "));
                operation.problems = problems;
                ("operation_failed", Severity::Warning)
            }
        };
        let Operation { title, state, message, .. } = operation;
        context.cluster_event(cluster, name, severity, format!("Operation {id}, {title}: {state}. {message}"));
    }

    /// Ends the running operations of which `is_meant` holds.
    pub(crate) fn cancel_where(&mut self, is_meant: impl Fn(&Work) -> bool, why: &str, context: &mut Context<'_>) {
        let ids: Vec<u32> = self.planned().running().filter(|it| is_meant(&it.work)).map(|it| it.id).collect();
        for id in ids {
            self.end_operation(id, Ending::Cancelled(why.into()), context);
        }
    }

    /// Undoes what the operation has done so far. One that has ended is left as it is.
    pub fn cancel_operation(&mut self, id: u32, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_up_to_date(context.now)?;
        let operation = self.operation(id)?.clone();
        match operation.state {
            OperationState::Running => {}
            OperationState::Cancelled => return Ok(()),
            state => return Err(Refusal::declined(CANCEL_REFUSED, format!("operation {id} has ended: it is {state}"))),
        }
        let too_late = |why: &str| Err(Refusal::declined(CANCEL_REFUSED, format!("it is too late: {why}")));
        let is_step_of_rotation = |rollout: &Rollout| {
            self.planned().rotation.is_some() && self.settings_of(rollout.revision).keys != self.good_settings().keys
        };
        let work = match operation.work {
            // Taken back alone, it would leave the nodes between two sets of keys.
            Work::Rollout(rollout) if is_step_of_rotation(&rollout) => Work::Rotate { worker: None },
            work => work,
        };
        let outcome = match work {
            Work::Remove(host) => return self.cancel_removal(host, context),
            Work::Drain(host) => return self.resume_member(host, context),
            Work::Join(host) if self.seat_of(host).is_some_and(|seat| seat.phase().is_some()) => {
                // The other members know of it, and it may be in etcd. Its removal ends the join.
                return self.remove_member(host, Drain::Forced, context);
            }
            Work::Join(host) => {
                self.withdraw_approval(host, Problems::default(), context);
                "The machine waits for approval again."
            }
            Work::Promote(host) if self.seat_of(host).is_some_and(|seat| seat.standing == Standing::Promoting) => {
                return too_late(
                    "the node is entering etcd. `formwork member remove` takes it out, and it can join again",
                );
            }
            Work::Promote(host) => {
                self.hosts.get_mut(host)?.edit(context.now).role = Role::Worker;
                "The node stays a worker."
            }
            Work::Reboot(reboot) => {
                match reboot.step {
                    RebootStep::Rebooting { .. } | RebootStep::Resuming { .. } => {
                        return too_late("the node has been told to reboot");
                    }
                    RebootStep::Draining if reboot.pods == PodHandling::DrainAndResume => {
                        self.end_maintenance(reboot.host, context);
                    }
                    RebootStep::Waiting | RebootStep::Draining => {}
                }
                "The node was not rebooted."
            }
            Work::Links(change) => {
                if let LinkChange::Vips { vips, .. } = change {
                    self.planned_mut().refused_vips = Some(vips);
                }
                "Nothing was changed."
            }
            Work::Rollout(mut rollout) => {
                self.planned_mut().held_back = Some(self.wanted_settings());
                rollout.retreat.get_or_insert(Retreat::Cancelled);
                return self.wind_down(id, Work::Rollout(rollout));
            }
            Work::Upgrade(mut upgrade) => {
                self.planned_mut().stopped_upgrade = Some(upgrade.to.clone());
                if let UpgradeStep::Rolling { stop, .. } = &mut upgrade.step {
                    stop.get_or_insert(Retreat::Cancelled);
                    return self.wind_down(id, Work::Upgrade(upgrade));
                }
                "No node was disturbed. `formwork cluster resume` goes on."
            }
            Work::UpdateAgents(mut update) => {
                update.stop.get_or_insert(Retreat::Cancelled);
                return self.wind_down(id, Work::UpdateAgents(update));
            }
            Work::Rehearse(_) | Work::Snapshot(_) => "Nothing was changed.",
            Work::Restore(restore) => match restore.step {
                RestoreStep::Staging | RestoreStep::TakingPrecaution(_) => "Nothing was changed.",
                RestoreStep::Stopping { earlier } if earlier.iter().all(|it| it.phase == RestorePhase::Done) => {
                    self.planned_mut().restore = earlier;
                    self.planned_mut().restored_encryption_keys.clear();
                    "The control plane starts again, with the data that it had."
                }
                _ => return too_late("the nodes have set their data aside. To go back, restore another snapshot"),
            },
            Work::Rotate { .. } if self.undo_rotation(context) => return Ok(()),
            Work::Rotate { .. } => return too_late("the nodes have begun to refuse the old keys"),
        };
        self.end_operation(id, Ending::Cancelled(outcome.into()), context);
        Ok(())
    }

    /// Gives a running operation the work that brings it to its end.
    fn wind_down(&mut self, id: u32, work: Work) -> Result<(), Refusal> {
        if let Some(operation) = self.operation_mut(id) {
            operation.work = work;
        }
        Ok(())
    }

    /// Whether [`Self::resume_changes`] has anything to try again.
    pub fn has_stopped_changes(&self) -> bool {
        let Planned { held_back, refused_vips, stopped_upgrade, stopped_agent_update, .. } = self.planned();
        held_back.is_some() || refused_vips.is_some() || stopped_upgrade.is_some() || stopped_agent_update.is_some()
    }

    /// Tries again whatever is wanted, and has failed or was cancelled.
    pub fn resume_changes(&mut self, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_running()?;
        self.require_up_to_date(context.now)?;
        if self.has_stopped_changes() {
            let planned = self.planned_mut();
            planned.held_back = None;
            planned.refused_vips = None;
            planned.stopped_upgrade = None;
            planned.stopped_agent_update = None;
        }
        Ok(())
    }

    pub(super) fn seat_of(&self, key: HostKey) -> Option<&Seat> {
        self.hosts.find(key)?.host.seat()
    }

    pub(super) fn name_of(&self, key: HostKey) -> String {
        self.hosts.find(key).map_or_else(|| key.id.to_string(), |entry| entry.host.name().into())
    }
}
