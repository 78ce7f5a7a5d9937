//! Has a control-plane node take the snapshot that an operation has asked for.

use super::Progress;
use crate::{
    Context,
    kubernetes::operations::Ending,
    model::{ClusterState, SnapshotJob},
    value::message_tail,
};

pub(super) enum JobOutcome {
    /// A node has just been given it.
    Asked,
    Awaited(String),
    /// No node has a working etcd.
    Impossible,
    Failed(String),
    /// With a sentence for each thing that is amiss all the same.
    Taken {
        remarks: String,
    },
}

impl ClusterState {
    pub(super) fn advance_job(&self, operation: u32, job: &mut SnapshotJob, context: &Context<'_>) -> JobOutcome {
        if let Some(answer) = job.host.and_then(|key| self.answer_to(operation, key)) {
            let remarks = answer.risks.iter().take(3).map(|risk| format!(" However, {}.", message_tail(risk)));
            return match answer.faults.first() {
                Some(fault) => JobOutcome::Failed(message_tail(fault)),
                None => JobOutcome::Taken { remarks: remarks.collect() },
            };
        }
        let voters = self.voters(context.now);
        let at_work =
            voters.iter().find(|(host, _)| Some(host.key) == job.host && !self.has_fallen_silent(host, context));
        if let Some((host, _)) = at_work {
            return JobOutcome::Awaited(format!("{} is taking and proving the snapshot {}.", host.name(), job.id));
        }
        job.host = voters.iter().find(|(_, serves)| *serves).map(|(host, _)| host.key);
        if job.host.is_some() { JobOutcome::Asked } else { JobOutcome::Impossible }
    }

    pub(super) fn advance_snapshot(&self, operation: u32, job: &mut SnapshotJob, context: &Context<'_>) -> Progress {
        match self.advance_job(operation, job, context) {
            JobOutcome::Asked => Progress::Stepped,
            JobOutcome::Awaited(what) => Progress::Waiting(what),
            JobOutcome::Impossible => {
                Progress::Ended(Ending::failed("No control-plane node has a working etcd: see `formwork diagnose`"))
            }
            JobOutcome::Failed(cause) => Progress::Ended(Ending::failed(cause)),
            JobOutcome::Taken { remarks } => Progress::Ended(Ending::Done(format!("{} is taken.{remarks}", job.id))),
        }
    }
}
