//! What the stock controller watches and reports while OpenShift finishes its install.

use formwork_api::{
    installer::cluster::{Completion, MonitoredOperatorReport},
    vocabulary::{ClusterStatus, FinalizingStage, OperatorState, Severity},
};

use crate::{
    Config, Context, Refusal, json_text,
    model::{Cluster, ClusterState, Finalizing},
    value::message_tail,
};

impl Cluster {
    /// Those of OpenShift's own operators that the install waits for.
    pub(crate) fn built_in_operators(&self, config: &Config) -> Vec<&'static str> {
        let capabilities = self.overridden("/capabilities").unwrap_or_default();
        let added = capabilities["additionalEnabledCapabilities"].as_array();
        let adds_console = added.is_some_and(|all| all.iter().any(|it| it == "Console"));
        let has_console =
            !self.version.at_least(4, 12) || capabilities["baselineCapabilitySet"] != "None" || adds_console;
        has_console.then_some("console").into_iter().chain(config.check_cluster_version.then_some("cvo")).collect()
    }
}

impl ClusterState {
    /// The stock controller's report on one operator.
    pub fn report_operator(
        &mut self,
        report: &MonitoredOperatorReport,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let operator = self.monitored_operator(&report.name, context.config)?;
        if self.cluster().is_kubernetes() {
            return Err(Refusal::Conflict("a Kubernetes cluster's operators are reported by its nodes alone".into()));
        }
        let info = message_tail(&report.status_info);
        self.operators.report(operator.name, report.status, &info, &message_tail(&report.version), context.now);
        if let Some(state) = report.status.filter(|&state| Some(state) != operator.state()) {
            let severity = if state == OperatorState::Failed { Severity::Warning } else { Severity::Info };
            let message = format!("The operator {} is {state}. {info}", operator.name);
            context.cluster_event(self.id(), "cluster_operator_status", severity, message.trim_end());
        }
        Ok(())
    }

    pub fn report_finalizing_stage(
        &mut self,
        stage: FinalizingStage,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let cluster = self.cluster();
        // The cluster is installed the moment that its last operator is, which may be before the controller says Done.
        if !cluster.is_installing() && cluster.status != ClusterStatus::Installed {
            return Err(Refusal::invalid(
                "",
                format!("cluster {} is {}, so it has no finalizing stage", cluster.name, cluster.status),
            ));
        }
        if cluster.install.finalizing.as_ref().is_none_or(|current| current.stage != stage) {
            context.cluster_event(
                cluster.id,
                "cluster_finalizing_stage_updated",
                Severity::Info,
                format!("The controller reached \"{stage}\"."),
            );
            self.edit(context.now).install.finalizing =
                Some(Finalizing { stage, started_at: context.now, timed_out: false });
        }
        Ok(())
    }

    /// The controller's last word. A success changes nothing, since only the facts make a cluster installed.
    pub fn complete(&mut self, completion: &Completion, context: &mut Context<'_>) -> Result<(), Refusal> {
        let cluster = self.cluster();
        if !cluster.has_files() {
            return Err(Refusal::Conflict(format!(
                "cluster {} is {}: no install has begun",
                cluster.name, cluster.status
            )));
        }
        let (severity, message) = match completion.is_success {
            true => (Severity::Info, "The controller has finished.".to_owned()),
            false => (Severity::Error, format!("The controller gave up: {}", message_tail(&completion.error_info))),
        };
        let gives_up = !completion.is_success && cluster.is_installing();
        context.cluster_event(cluster.id, "cluster_installation_completed", severity, &message);
        if let (Some(event), Some(data)) = (context.events.last_mut(), &completion.data) {
            event.props = json_text(data);
        }
        if gives_up {
            self.move_to(ClusterStatus::Error, message, context);
        }
        Ok(())
    }
}
