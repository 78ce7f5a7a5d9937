//! The task that each node has just now, and its answer.

use formwork_api::node::task::{Task, TaskReport, TaskWork};

use super::rehearsal::Fetch;
use crate::model::{ClusterState, HostKey, Operation, RestoreStep, SnapshotJob, UpgradeStep, Work};

/// A second of a cluster's life is given this many revisions, which is far more than etcd can write.
const REVISIONS_A_SECOND: u64 = 1_000_000;

fn snapshot_task(job: &SnapshotJob, key: HostKey) -> Option<(String, TaskWork)> {
    (job.host == Some(key)).then(|| (job.id.to_string(), TaskWork::Snapshot(job.id)))
}

impl ClusterState {
    /// A restore comes first, and then the oldest operation.
    pub(crate) fn task_of(&self, key: HostKey) -> Option<Task> {
        let restores = self.planned().running().filter(|operation| matches!(operation.work, Work::Restore(_)));
        let others = self.planned().running().filter(|_| !self.is_being_restored());
        restores.chain(others).find_map(|operation| self.task_in(operation, key))
    }

    fn task_in(&self, operation: &Operation, key: HostKey) -> Option<Task> {
        let (name, work) = match &operation.work {
            Work::Rehearse(rehearsal) => ("rehearsal".into(), self.rehearsal_task(rehearsal, Fetch::No, key)?),
            Work::Upgrade(upgrade) => match &upgrade.step {
                UpgradeStep::Rehearsing(it) => ("rehearsal".into(), self.rehearsal_task(it, Fetch::Yes, key)?),
                UpgradeStep::Snapshot(job) => snapshot_task(job, key)?,
                UpgradeStep::Rolling { .. } => return None,
            },
            Work::Snapshot(job) => snapshot_task(job, key)?,
            Work::Restore(restore) => match &restore.step {
                RestoreStep::TakingPrecaution(job) => snapshot_task(job, key)?,
                RestoreStep::Staging if restore.seed == key => {
                    let revision = operation.started_at.as_second().unsigned_abs().saturating_mul(REVISIONS_A_SECOND);
                    let snapshot = restore.request.snapshot;
                    let key = restore.request.key.expose().into();
                    ("staging".into(), TaskWork::StageRestore { snapshot, key, revision })
                }
                RestoreStep::Loading if restore.seed == key => ("finishing".into(), TaskWork::FinishRestore),
                _ => return None,
            },
            Work::Rotate { worker } if *worker == Some(key) => self.rotation_task()?,
            Work::UpdateAgents(update) if update.turns.iter().any(|turn| turn.host == key) => {
                ("agent".into(), TaskWork::UpdateAgent { version: update.version.to_string() })
            }
            _ => return None,
        };
        Some(Task { id: format!("{}-{name}", operation.id), work })
    }

    /// The node's answer to the task that the operation, as it is stored, has for it.
    pub(super) fn answer_to(&self, operation: u32, key: HostKey) -> Option<TaskReport> {
        let task = self.task_in(self.planned().operation(operation)?, key)?;
        self.hosts.find(key)?.host.reports.task.clone().filter(|report| report.id == task.id)
    }
}
