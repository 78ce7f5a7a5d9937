//! Carries a restore on. Nothing is stopped before one node has proven the snapshot, and has its data ready.

use formwork_api::{
    node::snapshots::{RestoreNotice, RestorePhase},
    snapshot::{Reason, SnapshotId},
    vocabulary::Severity,
};
use jiff::SignedDuration;

use super::{Progress, snapshots::JobOutcome};
use crate::{
    Context,
    deadline::Watch,
    kubernetes::operations::Ending,
    model::{ClusterState, Host, Restore, RestoreStep, Seat, SnapshotJob, Work},
    value::{listed, message_tail},
};

/// For the other members to copy the data, and for the nodes to restart their services.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);

impl ClusterState {
    /// While it is, no other operation moves.
    pub(super) fn is_being_restored(&self) -> bool {
        self.planned().restore.as_ref().is_some_and(|restore| restore.phase != RestorePhase::Done)
    }

    /// That of a cluster which was installed for it.
    pub(super) fn begin_awaited_restore(&mut self, context: &mut Context<'_>) {
        let Some(request) = self.cluster().install.restore.clone() else { return };
        if self.begin_restore(request, context).is_ok() {
            self.edit(context.now).install.restore = None;
        }
    }

    pub(super) fn advance_restore(
        &mut self,
        id: u32,
        restore: &mut Restore,
        watch: &mut Watch,
        context: &mut Context<'_>,
    ) -> Progress {
        let now = context.now;
        let seed = self.name_of(restore.seed);
        let is_seed_gone =
            self.hosts.find(restore.seed).is_none_or(|entry| self.has_fallen_silent(&entry.host, context));
        let unchanged = |cause: String| Progress::Ended(Ending::failed(format!("{cause}. Nothing was changed")));
        match &mut restore.step {
            RestoreStep::Staging | RestoreStep::TakingPrecaution(_) if is_seed_gone => {
                return unchanged(format!("{seed} has fallen silent"));
            }
            RestoreStep::Stopping { .. } | RestoreStep::Loading if is_seed_gone => {
                return Progress::Waiting(format!("{seed} is silent: start it, or restore again, onto another node."));
            }
            RestoreStep::Staging => match self.answer_to(id, restore.seed) {
                None => return Progress::Waiting(format!("{seed} is fetching and proving the snapshot.")),
                Some(answer) if !answer.faults.is_empty() => return unchanged(message_tail(&answer.faults[0])),
                Some(_) => {
                    let job = SnapshotJob { id: SnapshotId::new(now, Reason::Restore), host: None };
                    restore.step = RestoreStep::TakingPrecaution(job);
                }
            },
            RestoreStep::TakingPrecaution(job) => {
                // Each node sets its data aside anyway, and a cluster that needs a restore may be past giving a snapshot.
                match self.advance_job(id, job, context) {
                    JobOutcome::Asked => return Progress::Stepped,
                    JobOutcome::Awaited(what) => return Progress::Waiting(what),
                    JobOutcome::Taken { .. } => restore.precaution = Some(job.id),
                    JobOutcome::Impossible | JobOutcome::Failed(_) => {}
                }
                self.stop_control_plane(id, restore, context);
            }
            RestoreStep::Stopping { .. } => {
                let number = self.planned().restore.as_ref().map_or(0, |notice| notice.number);
                let has_stopped = |host: &Host, seat: &Seat| {
                    self.current_facts(host, seat, now).is_some_and(|facts| facts.stopped_for_restore == number)
                };
                if let Some(running) = self.control_planes_without(has_stopped, context) {
                    return Progress::Waiting(format!("Waiting for the control plane to stop on {running}."));
                }
                self.set_restore_phase(RestorePhase::Loading, context);
                restore.step = RestoreStep::Loading;
            }
            RestoreStep::Loading => match self.answer_to(id, restore.seed).map(|answer| answer.faults) {
                None => return Progress::Waiting(format!("{seed} is starting from the snapshot.")),
                Some(faults) if !faults.is_empty() => {
                    return Progress::Waiting(format!("{seed} keeps trying: {}.", message_tail(&faults[0])));
                }
                Some(_) => restore.step = RestoreStep::AwaitingMembers { since: now },
            },
            RestoreStep::AwaitingMembers { since } => {
                let serves = |host: &Host, seat: &Seat| {
                    seat.is_departing() || self.current_facts(host, seat, now).is_some_and(|facts| facts.api)
                };
                if let Some(behind) = self.control_planes_without(serves, context)
                    && !watch.passed((*since).max(watch.up_since), PATIENCE)
                {
                    return Progress::Waiting(format!("Waiting for {behind} to copy the restored data."));
                }
                self.planned_mut().restored_encryption_keys.clear();
                self.set_restore_phase(RestorePhase::Done, context);
                restore.step = RestoreStep::Restarting { since: now };
            }
            RestoreStep::Restarting { since } => {
                let since = (*since).max(watch.up_since);
                return self.end_restore(restore, watch.passed(since, PATIENCE), context);
            }
        }
        Progress::Stepped
    }

    /// The control-plane nodes that can be heard, and of which `holds` does not.
    fn control_planes_without(&self, holds: impl Fn(&Host, &Seat) -> bool, context: &Context<'_>) -> Option<String> {
        let mut nodes: Vec<_> = self.seated().filter(|(_, seat)| seat.is_in_control_plane()).collect();
        nodes.retain(|(host, seat)| !self.has_fallen_silent(host, context) && !holds(host, seat));
        (!nodes.is_empty()).then(|| listed(nodes.iter().map(|(host, _)| host.name())))
    }

    fn stop_control_plane(&mut self, id: u32, restore: &mut Restore, context: &mut Context<'_>) {
        let is_overtaken = |operation: &&crate::model::Operation| {
            operation.id != id && matches!(operation.work, Work::Restore(_) | Work::Snapshot(_) | Work::Rehearse(_))
        };
        for other in self.planned().running().filter(is_overtaken).map(|it| it.id).collect::<Vec<_>>() {
            self.end_operation(other, Ending::Cancelled(format!("Operation {id} restores the cluster.")), context);
        }
        let message = format!("The control plane stops, to go on from the snapshot {}.", restore.request.snapshot);
        context.cluster_event(self.id(), "restore_started", Severity::Warning, message);
        let seed = self.name_of(restore.seed);
        let planned = self.planned_mut();
        let number = planned.restore.as_ref().map_or(1, |earlier| earlier.number + 1);
        let earlier = planned.restore.replace(RestoreNotice { number, phase: RestorePhase::Stopping, seed });
        planned.restored_encryption_keys.clone_from(&restore.request.encryption_keys);
        restore.step = RestoreStep::Stopping { earlier };
        self.set_restore_phase(RestorePhase::Stopping, context);
    }

    /// What the nodes have said so far is of the phase before.
    fn set_restore_phase(&mut self, phase: RestorePhase, context: &Context<'_>) {
        if let Some(notice) = &mut self.planned_mut().restore {
            notice.phase = phase;
        }
        let generation = self.next_generation();
        for key in self.seated().map(|(host, _)| host.key).collect::<Vec<_>>() {
            self.change_seat(key, context, |seat| seat.assigned_in = generation);
        }
    }

    fn end_restore(&self, restore: &Restore, is_overdue: bool, context: &Context<'_>) -> Progress {
        let (silent, heard): (Vec<_>, Vec<_>) =
            self.in_turn_order().into_iter().partition(|(host, _)| self.has_fallen_silent(host, context));
        let mut message = format!("The cluster has the data of {}.", restore.request.snapshot);
        message += &match restore.precaution {
            Some(precaution) => format!(" What it had before is in the snapshot {precaution}."),
            None => " What each control-plane node had before is set aside in its etcd directory.".into(),
        };
        if !silent.is_empty() {
            let names = listed(silent.iter().map(|(host, _)| host.name()));
            message += &format!(" These are silent, and follow when they are back: {names}.");
        }
        match heard.iter().find_map(|(host, seat)| self.trouble(host, seat, context.now)) {
            None => Progress::Ended(Ending::Done(message)),
            Some(trouble) if is_overdue => Progress::Ended(Ending::failed(format!("{message} However, {trouble}"))),
            Some(trouble) => Progress::Waiting(format!("The nodes are restarting their services: {trouble}.")),
        }
    }
}
