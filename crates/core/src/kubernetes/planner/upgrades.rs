//! Takes the cluster through the releases of an upgrade: a rehearsal, and then for each a snapshot and its rounds.
//!
//! In a new minor version every API server moves before any kubelet does, as Kubernetes' rules of skew require. A new
//! minor version of etcd has a round of its own, since there is no way back once its last member has it.

use std::sync::Arc;

use formwork_api::{
    node::programs::{Part, UpgradeNotice, VersionEntry},
    release::Release,
    snapshot::{Reason, SnapshotId},
    vocabulary::Severity,
};
use jiff::Timestamp;

use super::{Progress, snapshots::JobOutcome};
use crate::{
    Context,
    deadline::Watch,
    kubernetes::{
        operations::Ending,
        upgrade::{etcd_series, version_of},
    },
    model::{ClusterState, HostKey, Retreat, SnapshotJob, Upgrade, UpgradeStep, UpgradeTurn, Work},
    value::Version,
};

/// ClusterVersion shows them.
const MOST_VERSIONS_KEPT: usize = 50;

/// Some parts, and the nodes that have yet to move them.
pub(super) struct Round {
    pub parts: &'static [Part],
    pub pending: Vec<HostKey>,
}

fn snapshot_step(now: Timestamp) -> UpgradeStep {
    UpgradeStep::Snapshot(SnapshotJob { id: SnapshotId::new(now, Reason::Upgrade), host: None })
}

impl ClusterState {
    pub(super) fn follow_wanted_version(&mut self, context: &mut Context<'_>) {
        if self.upgrade().is_some() {
            return;
        }
        let wanted = self.cluster().wanted_upgrade().cloned();
        let Some(wanted) = wanted.filter(|it| it.to != self.cluster().version || self.is_between_releases()) else {
            return self.close_upgrade(context);
        };
        if self.planned().stopped_upgrade.as_ref() == Some(&wanted.to) {
            return;
        }
        self.planned_mut().stopped_upgrade = None;
        if let Ok(own) = self.release_named(&self.cluster().version, context.catalog) {
            self.planned_mut().releases.insert(own.version.clone(), own);
        }
        let rehearsal = match self.upgrade_path(&wanted.to, context.catalog) {
            Ok(path) => self.new_rehearsal(path, wanted.force, context.now),
            Err(fault) => {
                let mut hopeless = self.new_rehearsal(Vec::new(), wanted.force, context.now);
                hopeless.awaited.clear();
                hopeless.obstacles.push(fault);
                hopeless
            }
        };
        let title = format!("upgrade to {}", wanted.to);
        let upgrade = Upgrade { to: wanted.to, step: UpgradeStep::Rehearsing(rehearsal) };
        self.begin_operation(title, Work::Upgrade(upgrade), context);
    }

    /// Every node runs the cluster's release, and no other is wanted.
    fn close_upgrade(&mut self, context: &Context<'_>) {
        if self.cluster().wanted_upgrade().is_some() {
            self.edit(context.now).set_wanted_upgrade(None);
        }
        if self.planned().stopped_upgrade.is_none() && self.planned().upgrade_path.is_empty() {
            return;
        }
        self.planned_mut().stopped_upgrade = None;
        self.planned_mut().upgrade_path.clear();
        self.forget_unused_releases();
    }

    /// Keeps those in use, and the one that the cluster ran before.
    fn forget_unused_releases(&mut self) {
        let history = self.version_history();
        let completed = history.iter().rev().filter(|entry| entry.completed_at.is_some());
        let previous = completed.map(|entry| &entry.version).find(|it| **it != self.cluster().version.as_str());
        let mut releases = self.planned().releases.clone();
        releases.retain(|version, _| self.needs_release(version) || Some(version) == previous);
        self.planned_mut().releases = releases;
    }

    /// Oldest first, from the install on.
    pub(super) fn version_history(&self) -> Vec<VersionEntry> {
        let cluster = self.cluster();
        if !self.planned().version_history.is_empty() {
            return self.planned().version_history.clone();
        }
        let started_at = cluster.install.started_at.unwrap_or(cluster.created_at);
        vec![VersionEntry {
            version: cluster.version.to_string(),
            started_at,
            completed_at: cluster.install.completed_at,
        }]
    }

    pub(super) fn upgrade_notice(&self) -> Option<UpgradeNotice> {
        let path = &self.planned().upgrade_path;
        let is_upgrade = |work: &Work| matches!(work, Work::Upgrade(_));
        let last = self.planned().operations.iter().rfind(|operation| is_upgrade(&operation.work));
        let stopped =
            self.planned().stopped_upgrade.as_ref().map(|_| last.map(|it| it.message.clone()).unwrap_or_default());
        Some(UpgradeNotice { next: path.first()?.to_string(), to: path.last()?.to_string(), stopped })
    }

    pub(super) fn advance_upgrade(
        &mut self,
        id: u32,
        upgrade: &mut Upgrade,
        watch: &mut Watch,
        context: &mut Context<'_>,
    ) -> Progress {
        let is_superseded = *self.cluster().wanted_version() != upgrade.to;
        let progress = match &mut upgrade.step {
            UpgradeStep::Rolling { turns, stop } => {
                if is_superseded {
                    stop.get_or_insert(Retreat::Superseded);
                }
                match self.roll(turns, stop, watch, context) {
                    Some(progress) => progress,
                    None => self.reach_release(upgrade, context),
                }
            }
            _ if is_superseded => Progress::Ended(Ending::Cancelled("Another version is wanted now.".into())),
            UpgradeStep::Rehearsing(rehearsal) => match self.hear_rehearsal(id, rehearsal, context) {
                Err(awaited) => Progress::Waiting(format!("Waiting for {awaited} to fetch and verify the releases.")),
                Ok(problems) if !problems.is_empty() => Progress::Ended(Ending::Failed(problems)),
                Ok(_) => {
                    self.set_out(std::mem::take(&mut rehearsal.path));
                    upgrade.step = snapshot_step(context.now);
                    Progress::Stepped
                }
            },
            UpgradeStep::Snapshot(job) => match self.advance_job(id, job, context) {
                JobOutcome::Awaited(what) => Progress::Waiting(what),
                JobOutcome::Asked => Progress::Stepped,
                JobOutcome::Impossible => Progress::Waiting("Waiting for an API server, to take a snapshot.".into()),
                JobOutcome::Failed(cause) => Progress::Ended(Ending::failed(format!("No snapshot was taken: {cause}"))),
                JobOutcome::Taken { .. } => {
                    self.note_departure_for_next_release(context.now);
                    upgrade.step = UpgradeStep::Rolling { turns: Vec::new(), stop: None };
                    Progress::Stepped
                }
            },
        };
        if matches!(progress, Progress::Ended(Ending::Failed(_))) && !is_superseded {
            self.planned_mut().stopped_upgrade = Some(upgrade.to.clone());
        }
        progress
    }

    fn set_out(&mut self, path: Vec<Arc<Release>>) {
        let planned = self.planned_mut();
        planned.upgrade_path = path.iter().map(|release| version_of(release)).collect();
        planned.releases.extend(path.into_iter().map(|release| (release.version.clone(), release)));
        self.forget_unused_releases();
    }

    fn note_departure_for_next_release(&mut self, now: Timestamp) {
        let Some(version) = self.planned().upgrade_path.first().map(ToString::to_string) else { return };
        let mut history = self.version_history();
        if history.last().is_none_or(|last| last.version != version || last.completed_at.is_some()) {
            history.push(VersionEntry { version, started_at: now, completed_at: None });
        }
        history.drain(..history.len().saturating_sub(MOST_VERSIONS_KEPT));
        self.planned_mut().version_history = history;
    }

    /// Nothing, once every node has the next release.
    fn roll(
        &mut self,
        turns: &mut Vec<UpgradeTurn>,
        stop: &mut Option<Retreat>,
        watch: &mut Watch,
        context: &mut Context<'_>,
    ) -> Option<Progress> {
        let goal = self.planned().upgrade_path.first()?.clone();
        if !turns.is_empty() {
            return Some(self.advance_turns(turns, stop, &goal, watch, context));
        }
        const GO_ON: &str = "The nodes that had passed keep the new release. `formwork cluster resume` goes on";
        let round = self.next_round(&goal)?;
        Some(match stop {
            Some(Retreat::Failed(cause)) => Progress::Ended(Ending::failed(format!("{cause}. {GO_ON}"))),
            Some(Retreat::Cancelled) => Progress::Ended(Ending::Cancelled(format!("{GO_ON}."))),
            Some(Retreat::Superseded) => Progress::Ended(Ending::Cancelled("Another version is wanted now.".into())),
            None => match self.begin_turns(&round, &goal, context) {
                Ok(begun) => {
                    *turns = begun;
                    Progress::Stepped
                }
                Err(awaited) => Progress::Waiting(awaited),
            },
        })
    }

    fn next_round(&self, goal: &Version) -> Option<Round> {
        let nodes = self.in_turn_order();
        let etcd_in = |version: &Version| self.planned().releases.get(version.as_str()).and_then(|it| etcd_series(it));
        let mut of_members = nodes.iter().filter(|(_, seat)| seat.control_plane);
        let has_new_etcd = of_members.any(|(_, seat)| etcd_in(self.version_of_part(seat, Part::Etcd)) != etcd_in(goal));
        let rounds: &[&'static [Part]] = if has_new_etcd {
            &[&[Part::Etcd]]
        } else if goal.series() != self.cluster().version.series() {
            &[&[Part::Etcd, Part::ControlPlane], &[Part::Node]]
        } else {
            &[Part::ALL]
        };
        rounds.iter().find_map(|&parts| {
            let lagging = nodes.iter().filter(|(_, seat)| {
                let mut own = parts.iter().filter(|part| Part::of_role(seat.control_plane).contains(part));
                own.any(|&part| self.version_of_part(seat, part) != goal)
            });
            let pending: Vec<HostKey> = lagging.map(|(host, _)| host.key).collect();
            (!pending.is_empty()).then_some(Round { parts, pending })
        })
    }

    /// Makes the release that every node has now the cluster's own.
    fn reach_release(&mut self, upgrade: &mut Upgrade, context: &mut Context<'_>) -> Progress {
        let planned = self.planned_mut();
        let reached = if planned.upgrade_path.is_empty() { upgrade.to.clone() } else { planned.upgrade_path.remove(0) };
        if let Some(entry) = planned.version_history.last_mut() {
            entry.completed_at = Some(context.now);
        }
        self.edit(context.now).version = reached.clone();
        for key in self.seated().map(|(host, _)| host.key).collect::<Vec<_>>() {
            self.change_seat(key, context, |seat| seat.upgraded.clear());
        }
        self.forget_unused_releases();
        let message = format!("Every node runs {reached}.");
        context.cluster_event(self.id(), "cluster_upgraded", Severity::Info, &message);
        if self.planned().upgrade_path.is_empty() {
            return Progress::Ended(Ending::Done(message));
        }
        if matches!(upgrade.step, UpgradeStep::Rolling { stop: Some(_), .. }) {
            return Progress::Ended(Ending::Cancelled(message));
        }
        upgrade.step = snapshot_step(context.now);
        Progress::Stepped
    }
}
