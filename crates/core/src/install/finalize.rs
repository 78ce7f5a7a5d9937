//! The end of an install: the operators that it waits for, and how far it has come.

use formwork_api::{
    node::{NODE_OPERATORS, add_ons::AddOn},
    vocabulary::{ClusterStatus, FinalizingStage, HostStatus, OperatorState, PreparationStatus, Severity},
};
use jiff::SignedDuration;

use crate::{
    Config, Context, Refusal,
    catalog::olm::Chosen,
    config::minutes,
    deadline::{Watch, spoken},
    install::cluster_machine::Move,
    model::{ClusterState, Finalizing},
    operator::Summary,
    value::{DistributionKind, listed, message_tail, quoted},
};

/// An operator that the install waits for.
pub struct Monitored {
    pub name: &'static str,
    /// Nothing for one that is part of the distribution.
    pub olm: Option<Chosen>,
    pub summary: Option<Summary>,
}

impl Monitored {
    pub fn state(&self) -> Option<OperatorState> {
        self.summary.as_ref()?.state
    }

    pub fn timeout_minutes(&self) -> u32 {
        self.olm.as_ref().map_or(60, |chosen| chosen.operator.timeout_minutes)
    }

    /// A cluster can do without an OLM operator, so one that has failed is waited for no longer.
    fn is_finished(&self) -> bool {
        self.state() == Some(OperatorState::Available)
            || (self.olm.is_some() && self.state() == Some(OperatorState::Failed))
    }
}

/// Percentages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub preparing: u8,
    pub installing: u8,
    pub finalizing: u8,
    pub total: u8,
}

pub fn percent(part: usize, whole: usize) -> u8 {
    (part.min(whole) * 100).checked_div(whole).unwrap_or(0) as u8
}

impl ClusterState {
    pub fn monitored_operators(&self, config: &Config) -> Vec<Monitored> {
        let cluster = self.cluster();
        let built_in = match cluster.distribution() {
            DistributionKind::Kubernetes => {
                // No install waits for an add-on, whose trouble may be with the user's own objects.
                let is_shown = |name: &&str| cluster.is_managed() && self.operators.summary(name).is_some();
                let of_add_ons = AddOn::ALL.iter().map(|add_on| add_on.operator()).filter(is_shown);
                NODE_OPERATORS.iter().copied().chain(of_add_ons).collect()
            }
            DistributionKind::OpenShift => cluster.built_in_operators(config),
        };
        let olm = self.olm_operators().into_iter().map(|chosen| (chosen.operator.name.as_str(), Some(chosen)));
        let all = built_in.into_iter().map(|name| (name, None)).chain(olm);
        all.map(|(name, olm)| Monitored { name, olm, summary: self.operators.summary(name) }).collect()
    }

    pub fn monitored_operator(&self, name: &str, config: &Config) -> Result<Monitored, Refusal> {
        let found = self.monitored_operators(config).into_iter().find(|operator| operator.name == name);
        found.ok_or_else(|| {
            Refusal::NotFound(format!("cluster {} does not monitor an operator {}", self.cluster().name, quoted(name)))
        })
    }

    pub fn progress(&self) -> Progress {
        let cluster = self.cluster();
        if matches!(cluster.status, ClusterStatus::Installed | ClusterStatus::AddingHosts) && !cluster.imported {
            return Progress { preparing: 100, installing: 100, finalizing: 100, total: 100 };
        } else if !cluster.has_files() || cluster.install.preparation != PreparationStatus::Success {
            return Progress::default();
        }
        let reached = self.hosts.hosts().map(|host| host.stages_reached(cluster)).sum();
        let installing = percent(reached, self.hosts.hosts().map(|host| host.stages(cluster).len()).sum());
        let finalizing = cluster.install.operators_percent;
        let total = (1000 + 70 * u32::from(installing) + 15 * u32::from(finalizing)) / 100;
        Progress { preparing: 100, installing, finalizing, total: total as u8 }
    }

    pub(super) fn note_operator_progress(&mut self, context: &Context<'_>) {
        let operators = self.monitored_operators(context.config);
        let now = percent(operators.iter().filter(|operator| operator.is_finished()).count(), operators.len());
        if now > self.cluster().install.operators_percent {
            self.edit(context.now).install.operators_percent = now;
        }
    }

    pub(super) fn next_while_finalizing(&mut self, watch: &mut Watch, context: &mut Context<'_>) -> Option<Move> {
        let cluster = self.cluster();
        let config = context.config;
        let operators = self.monitored_operators(config);
        let unfinished =
            operators.iter().filter(|operator| !operator.is_finished()).map(|operator| match &operator.summary {
                Some(Summary { info, .. }) if !info.is_empty() => {
                    format!("the operator {} ({})", operator.name, message_tail(info))
                }
                _ => format!("the operator {}", operator.name),
            });
        let hosts = self.hosts.hosts().filter(|host| !matches!(host.status, HostStatus::Installed | HostStatus::Error));
        let certificate = (!cluster.install.has_kubeconfig).then(|| "the ingress certificate".to_owned());
        let awaited = listed(unfinished.chain(hosts.map(|host| format!("host {}", host.name()))).chain(certificate));
        if awaited.is_empty() {
            return Some((ClusterStatus::Installed, self.closing_words(&operators)));
        }
        let waiting = format!("Waiting for {awaited}.");
        if !config.soft_timeouts && watch.passed(cluster.status_updated_at, config.timeouts.finalizing) {
            return Some((
                ClusterStatus::Error,
                format!("The install was not finalized within {}. {waiting}", spoken(config.timeouts.finalizing)),
            ));
        }
        if let Some(Finalizing { stage, started_at, timed_out: false }) = cluster.install.finalizing {
            let (limit, fatal) = stage_limit(stage, &operators, config);
            if watch.passed(started_at, limit) {
                let overdue = format!("The stage \"{stage}\" has taken more than {}. {waiting}", spoken(limit));
                if fatal && !config.soft_timeouts {
                    return Some((ClusterStatus::Error, overdue));
                }
                context.cluster_event(cluster.id, "finalizing_stage_timed_out", Severity::Warning, overdue);
                // The controller has no clock of its own for these stages: it waits for this flag.
                self.edit(context.now).install.finalizing = Some(Finalizing { stage, started_at, timed_out: true });
            }
        }
        Some((ClusterStatus::Finalizing, waiting))
    }

    fn closing_words(&self, operators: &[Monitored]) -> String {
        let failed = operators.iter().filter(|operator| operator.state() == Some(OperatorState::Failed));
        let lost = self
            .hosts
            .hosts()
            .filter(|host| host.status == HostStatus::Error)
            .map(|host| format!("host {}", host.name()));
        match listed(failed.map(|operator| format!("the operator {}", operator.name)).chain(lost)) {
            missing if missing.is_empty() => "The cluster is installed.".into(),
            missing => format!("The cluster is installed, but without {missing}."),
        }
    }
}

/// How long a stage may take, and whether passing that fails the install.
fn stage_limit(stage: FinalizingStage, operators: &[Monitored], config: &Config) -> (SignedDuration, bool) {
    let slowest =
        operators.iter().filter(|it| it.olm.is_some()).map(|it| i64::from(it.timeout_minutes())).max().unwrap_or(0);
    let (limit, fatal) = match stage {
        FinalizingStage::WaitingForOperators => (if config.soft_timeouts { 70 } else { 600 }, true),
        FinalizingStage::AddingRouterCa | FinalizingStage::Done => (70, true),
        FinalizingStage::WaitingForCsvInitialization | FinalizingStage::WaitingForCsv => (slowest.max(70), false),
        FinalizingStage::ApplyingOlmManifests => (10, false),
        FinalizingStage::WaitingForSetupJobs => (slowest.max(10), true),
    };
    (config.timeouts.finalizing_stages.get(&stage).copied().unwrap_or(minutes(limit)), fatal)
}
