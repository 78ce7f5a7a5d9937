//! Makes an event of each cause that begins or ends, in a running cluster of Formwork's own.

use formwork_api::vocabulary::Severity;

use super::{Facts, diagnose};
use crate::{Context, model::ClusterState};

impl ClusterState {
    pub(crate) fn announce_causes(&mut self, context: &mut Context<'_>) {
        // In the moment after the install or an adoption, nothing is known yet.
        if self.require_running().is_err() || self.operators.statuses().next().is_none() {
            return;
        }
        let causes = diagnose(&Facts::of_cluster(self, context)).causes;
        let summaries: Vec<String> = causes.iter().map(|cause| cause.summary.clone()).collect();
        let announced = &self.planned().announced_causes;
        if *announced == summaries {
            return;
        }
        for ended in announced.iter().filter(|summary| !summaries.contains(summary)) {
            context.cluster_event(self.id(), "cause_ended", Severity::Info, format!("No longer a cause: {ended}."));
        }
        for cause in causes.iter().filter(|cause| !announced.contains(&cause.summary)) {
            context.cluster_event(
                self.id(),
                "cause_found",
                Severity::Warning,
                format!("{}. {}", cause.summary, cause.advice),
            );
        }
        self.planned_mut().announced_causes = summaries;
    }
}
