//! Observed: takes in what nodes say of themselves and of the cluster.

use formwork_api::{
    node::{NODE_STAGES, NodeFailure, NodeReport, REPORT_INTERVAL_SECONDS, is_node_operator},
    operator::{ConditionStatus, Observed},
    vocabulary::{HostStatus, Severity},
};
use jiff::SignedDuration;

use crate::{
    Context, Refusal,
    deadline::Watch,
    model::{ClusterState, HostKey, Seat},
    operator::{AVAILABLE, DEGRADED, PROGRESSING},
    value::{listed, message_tail},
};

/// Operators are unknown after three missed reports.
const SILENCE: SignedDuration = SignedDuration::from_secs(3 * REPORT_INTERVAL_SECONDS as i64 + 5);

impl ClusterState {
    /// A node's report. Reports repeat and may be late, so one that tells nothing new changes nothing.
    pub fn take_node_report(
        &mut self,
        key: HostKey,
        report: &NodeReport,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let mut member = self.hosts.get(key)?.clone();
        member.check_in(None, None, context);
        member.host.announce_etcd_data(report.facts.etcd_data, context);
        member.record(|it| &mut it.node, Some(report.facts.clone()), context);
        member.record(|it| &mut it.generation, Some(report.generation), context);
        let cluster = self.cluster();
        let is_node = cluster.is_kubernetes() && cluster.has_files();
        // After a restore, the same generation may stand for another spec.
        let is_ahead = member.host.ahead_at.is_some();
        let current = is_node && !is_ahead && report.generation == cluster.install.generation();
        let rank = |stage| NODE_STAGES.iter().position(|&it| Some(it) == stage);
        if current && member.host.is_installing() {
            if rank(Some(report.stage)) >= rank(member.host.progress.stage).max(Some(0)) {
                member.take_progress(report.stage, &report.info, cluster, context)?;
            }
            if let Some(NodeFailure { step, cause }) = &report.failure {
                member.move_to(
                    HostStatus::Error,
                    format!("Could not {}: {}", message_tail(step), message_tail(cause)),
                    context,
                );
            }
        }
        // Neither a worker nor a machine that has only asked to join may speak for the control plane.
        let may_speak = member.host.seat().is_some_and(Seat::is_in_control_plane);
        self.hosts.put(member);
        if !may_speak || report.operators.is_empty() || !(current || is_node && is_ahead) {
            return Ok(());
        }
        self.operators_heard_at = Some(context.now);
        if current && !self.is_behind(context.now) {
            self.take_drains(&report.drains, context);
            self.take_departures(&report.departed, context);
        }
        for operator in report.operators.iter().filter(|operator| is_node_operator(&operator.name)) {
            let before = self.standing_of(&operator.name);
            self.operators.observe(operator, context.now);
            if let Some(standing) = self.standing_of(&operator.name).filter(|now| Some(now) != before.as_ref()) {
                let holds = |condition: &Observed| condition.status == ConditionStatus::True;
                let telling =
                    [&operator.degraded, &operator.progressing].into_iter().find(|condition| holds(condition));
                let words = message_tail(&telling.unwrap_or(&operator.available).message);
                let severity = if holds(&operator.degraded) { Severity::Warning } else { Severity::Info };
                let message = format!("The operator {} is {standing}. {words}", operator.name);
                context.cluster_event(self.id(), "cluster_operator_status", severity, message);
            }
        }
        Ok(())
    }

    /// The conditions of an operator that hold, in words.
    fn standing_of(&self, name: &str) -> Option<String> {
        let (_, status) = self.operators.statuses().find(|(known, _)| *known == name)?;
        let holding =
            [AVAILABLE, PROGRESSING, DEGRADED].into_iter().filter(|kind| status.having(kind, "True").is_some());
        let words: Vec<String> = holding.map(str::to_lowercase).collect();
        Some(if words.is_empty() { "not available".into() } else { listed(words) })
    }

    pub(super) fn notice_silent_operators(&mut self, watch: &mut Watch, context: &mut Context<'_>) {
        if self.operators_heard_at.is_some_and(|heard_at| watch.passed(heard_at.max(watch.up_since), SILENCE)) {
            const WHY: &str = "No control-plane node has reported to the server lately.";
            self.operators_heard_at = None;
            let revision = self.operators.revision();
            self.operators.silence(WHY, context.now);
            if self.operators.revision() != revision {
                context.cluster_event(self.id(), "cluster_operators_unknown", Severity::Warning, WHY);
            }
        }
    }
}
