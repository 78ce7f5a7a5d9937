//! The planner: one pure function from what is wanted and what is observed to each node's spec and the operations.
//!
//! It runs after every command and report, and at its deadlines. All that it decides is stored with the cluster, so a
//! restart of the server is no event to it. It disturbs one control-plane node at a time, and none that etcd cannot do
//! without. While the server is behind its nodes it does nothing.

mod agents;
mod health;
mod joins;
mod links;
mod maintenance;
mod node_spec;
mod rehearsal;
mod removals;
mod restores;
mod revisions;
mod rollout;
mod rotations;
mod snapshots;
mod tasks;
mod upgrade_turns;
mod upgrades;

use formwork_api::vocabulary::ClusterStatus;
use jiff::SignedDuration;
pub use node_spec::Supplies;

use super::operations::Ending;
use crate::{
    Context,
    deadline::Watch,
    json_text,
    model::{ClusterState, Work},
};

/// One operation's end can begin another, whose first step can end it; no real chain is half this long.
const MOST_PASSES: usize = 24;
/// For the nodes of an adopted cluster to find their new server.
const TIME_TO_CALL: SignedDuration = SignedDuration::from_secs(45);

/// Where an operation stands after a look at it.
enum Progress {
    /// With what it waits for, as a sentence.
    Waiting(String),
    /// It has taken a step, and may be able to take another at once.
    Stepped,
    Ended(Ending),
}

impl ClusterState {
    pub(crate) fn plan(&mut self, watch: &mut Watch, context: &mut Context<'_>) {
        if !self.cluster().is_kubernetes() {
            return;
        }
        self.notice_silent_operators(watch, context);
        if self.is_behind(context.now) {
            return;
        }
        match self.cluster().status {
            ClusterStatus::Preparing => self.judge_founders(watch, context),
            ClusterStatus::Installed => self.plan_running_cluster(watch, context),
            _ => {}
        }
    }

    fn plan_running_cluster(&mut self, watch: &mut Watch, context: &mut Context<'_>) {
        if self.planned().revisions.is_empty() {
            self.adopt_installed_settings();
        }
        if self.awaits_adopted_nodes(watch) {
            return;
        }
        for _ in 0..MOST_PASSES {
            // Those under way come first: what they finish decides what may begin.
            let has_moved = self.advance_operations(watch, context);
            let last = self.planned().operations.last().map(|operation| operation.id);
            if !self.is_being_restored() {
                self.begin_what_is_wanted(context);
            }
            if !has_moved && last == self.planned().operations.last().map(|operation| operation.id) {
                break;
            }
        }
        self.follow_wanted_schedulability(context);
        self.count_control_planes(context);
        self.announce_changed_specs(context);
    }

    fn begin_what_is_wanted(&mut self, context: &mut Context<'_>) {
        self.begin_awaited_restore(context);
        self.admit_enrolled_hosts(context);
        self.begin_promotions(context);
        self.follow_wanted_vips(context);
        self.follow_wanted_settings(context);
        self.follow_rotation(context);
        self.follow_wanted_version(context);
        self.follow_servers_program(context);
    }

    /// The node that handed the cluster over may have missed its last change. The others say so when they call, and a
    /// change made before that would fork the history.
    fn awaits_adopted_nodes(&mut self, watch: &mut Watch) -> bool {
        let Some(since) = self.planned().adopted_at else { return false };
        let has_called =
            |host: &crate::model::Host| self.hosts.find(host.key).is_some_and(|it| it.contact.checked_in_at > since);
        let all_have_polled = self.in_turn_order().iter().all(|(host, _)| {
            // A report tells no position. Only a poll does, and that tells the host's clock too.
            has_called(host) && self.hosts.find(host.key).is_some_and(|it| it.contact.clock_offset.is_some())
        });
        let some_node_has = self.seated().any(|(host, seat)| seat.control_plane && has_called(host));
        if !(all_have_polled || watch.passed(since.max(watch.up_since), TIME_TO_CALL) && some_node_has) {
            return true;
        }
        let planned = self.planned_mut();
        planned.adopted_at = None;
        planned.specs_digest = None;
        false
    }

    /// The oldest goes first. Tells whether any has moved.
    fn advance_operations(&mut self, watch: &mut Watch, context: &mut Context<'_>) -> bool {
        let mut has_moved = false;
        for id in self.planned().running().map(|operation| operation.id).collect::<Vec<_>>() {
            let Some(operation) = self.planned().operation(id).filter(|it| it.is_running()).cloned() else { continue };
            let mut work = operation.work.clone();
            let progress = match &mut work {
                Work::Restore(restore) => self.advance_restore(id, restore, watch, context),
                _ if self.is_being_restored() => Progress::Waiting("Waiting for the restore.".into()),
                work if work.host().is_some_and(|host| self.seat_of(host).is_none()) => {
                    Progress::Ended(Ending::Cancelled("The host is no member of the cluster.".into()))
                }
                Work::Join(host) => self.advance_join(*host, watch, context),
                Work::Promote(host) => self.advance_promotion(*host, context),
                Work::Remove(host) => self.advance_removal(*host, context),
                Work::Drain(host) => self.advance_drain(*host),
                Work::Reboot(reboot) => self.advance_reboot(reboot, watch, context),
                Work::Links(change) => self.advance_link_change(change, operation.started_at, watch, context),
                Work::Rollout(rollout) => self.advance_rollout(rollout, watch, context),
                Work::Rehearse(rehearsal) => self.advance_rehearsal(id, rehearsal, context),
                Work::Upgrade(upgrade) => self.advance_upgrade(id, upgrade, watch, context),
                Work::UpdateAgents(update) => self.advance_agent_update(id, update, watch, context.now),
                Work::Snapshot(job) => self.advance_snapshot(id, job, context),
                Work::Rotate { worker } => self.advance_rotation(id, worker, watch, context),
            };
            if work != operation.work
                && let Some(stored) = self.operation_mut(id)
            {
                stored.work = work;
                stored.moved_at = Some(context.now);
            }
            has_moved |= !matches!(progress, Progress::Waiting(_));
            match progress {
                Progress::Waiting(message) if message != operation.message => {
                    if let Some(stored) = self.operation_mut(id) {
                        stored.message = message;
                        stored.moved_at = Some(context.now);
                    }
                }
                Progress::Waiting(_) | Progress::Stepped => {}
                Progress::Ended(ending) => self.end_operation(id, ending, context),
            }
        }
        has_moved
    }

    /// Takes the cluster as its install has left it for the first good revision. The nodes then fetch their specs once
    /// more, and so get a record in which the install has ended.
    fn adopt_installed_settings(&mut self) {
        self.planned_mut().proven_vips = self.cluster().held_vips();
        let installed = self.wanted_settings();
        self.planned_mut().revisions.insert(0, installed);
    }

    fn specs_digest(&self) -> String {
        hex::encode(ring::digest::digest(&ring::digest::SHA256, json_text(&self.spec_inputs()).as_bytes()))
    }

    /// Raises the specs' generation, which has every member fetch its own again, if any of them differs.
    fn announce_changed_specs(&mut self, context: &Context<'_>) {
        if !self.specs_may_differ {
            return;
        }
        let digest = Some(self.specs_digest());
        // A seat may await the next generation although what it was given has been taken back since.
        let is_awaited = self.seated().any(|(_, seat)| seat.assigned_in == self.next_generation());
        if digest != self.planned().specs_digest || is_awaited {
            self.planned_mut().specs_digest = digest;
            self.record_change(context);
            self.edit(context.now).install.amendments += 1;
        }
        self.specs_may_differ = false;
    }

    /// The generation of the specs that will hold what is being planned now.
    fn next_generation(&self) -> u64 {
        self.cluster().install.generation() + 1
    }
}
