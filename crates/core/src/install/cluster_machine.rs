//! The cluster's state machine: what its checks, its hosts and the passing of time make of it.

use formwork_api::vocabulary::{ClusterStatus, HostStatus, PreparationStatus, Role, Severity};

use crate::{
    Context,
    catalog::olm::Chosen,
    deadline::{Watch, spoken},
    install::check,
    model::{ClusterState, Gate, Host},
};

pub(super) type Move = (ClusterStatus, String);

/// The states of a host whose install may yet succeed.
const ALIVE: &[HostStatus] = &[
    HostStatus::PreparingSuccessful,
    HostStatus::Installing,
    HostStatus::InProgress,
    HostStatus::PendingUserAction,
    HostStatus::Installed,
];

impl ClusterState {
    /// Changes the cluster's state, with an event; in the same state, only the explanation.
    pub(crate) fn move_to(&mut self, status: ClusterStatus, info: impl Into<String>, context: &mut Context<'_>) {
        use ClusterStatus::{Cancelled, Error, Installed, PendingUserAction};
        let from = self.cluster().status;
        let info = info.into();
        // The first judgement of a new cluster is no move, since nobody has seen it in another state.
        let is_new =
            from == ClusterStatus::PendingForInput && self.cluster().status_info.is_empty() && self.hosts.is_empty();
        if from == status || (is_new && status == ClusterStatus::Insufficient) {
            if self.cluster().status_info != info {
                // No host's checks depend on the wording.
                let edited = self.edited;
                let cluster = self.edit(context.now);
                cluster.status = status;
                cluster.status_info = info;
                self.edited = edited;
            }
            return;
        }
        let cluster = self.edit(context.now);
        cluster.status = status;
        cluster.status_info = info;
        cluster.status_updated_at = context.now;
        if matches!(status, Installed | Error | Cancelled) {
            cluster.install.completed_at = Some(context.now);
        }
        let severity = match status {
            Error => Severity::Critical,
            PendingUserAction => Severity::Warning,
            _ => Severity::Info,
        };
        let message = format!("Cluster {}: {from} is now {status}. {}", cluster.name, cluster.status_info);
        context.cluster_event(cluster.id, "cluster_status_updated", severity, message);
    }

    /// Brings the cluster's findings and state up to date, one step.
    pub(super) fn advance(&mut self, operators: &[Chosen], context: &mut Context<'_>) {
        let mut watch = Watch::new(context.now, context.up_since);
        self.plan(&mut watch, context);
        self.announce_causes(context);
        watch.allow_catching_up(context.config.timeouts.host_silence);
        let cluster = self.cluster();
        let next = match cluster.status {
            _ if cluster.is_before_install() => {
                self.run_checks(operators, context);
                Some(self.by_checks())
            }
            ClusterStatus::Preparing => self.next_while_preparing(&mut watch, context),
            _ if cluster.is_installing() => self.next_while_installing(&mut watch, context),
            ClusterStatus::Error | ClusterStatus::Cancelled => {
                self.give_up_on_controller_logs(&mut watch, context);
                None
            }
            _ => None,
        };
        if let Some((status, info)) = next {
            self.move_to(status, info, context);
        }
        self.deadline = watch.next;
    }

    fn run_checks(&mut self, operators: &[Chosen], context: &mut Context<'_>) {
        let findings = check::cluster::run(self, operators, context.config);
        if *self.findings == *findings {
            return;
        }
        // Hosts coming and going have events of their own.
        for finding in check::turns(&self.findings, &findings).filter(|finding| finding.check.category != "hosts-data")
        {
            let (name, severity, what) = match finding.failed() {
                true => ("cluster_validation_failed", Severity::Warning, format!("fails. {}", finding.message())),
                false => ("cluster_validation_fixed", Severity::Info, "passes now.".into()),
            };
            context.cluster_event(self.id(), name, severity, format!("The cluster check {} {what}", finding.check.id));
        }
        self.findings = findings.into();
    }

    fn by_checks(&self) -> Move {
        // VIPs that come from DHCP are not the user's to give.
        let by_dhcp = |id: &str| self.cluster().spec.networks.dhcp_vips && id.ends_with("-vips-defined");
        let needs_input = check::blocking(&self.findings, Gate::Input).any(|finding| !by_dhcp(finding.check.id));
        match (check::reasons(&self.findings, Gate::Input), check::reasons(&self.findings, Gate::Ready)) {
            (Some(reasons), _) if needs_input => (ClusterStatus::PendingForInput, reasons),
            (Some(reasons), _) | (None, Some(reasons)) => (ClusterStatus::Insufficient, reasons),
            (None, None) => match &self.cluster().install {
                install if install.preparation == PreparationStatus::Failed => (
                    ClusterStatus::Ready,
                    format!("The last install could not be prepared: {}", install.preparation_reason),
                ),
                _ => (ClusterStatus::Ready, "The cluster is ready to be installed.".into()),
            },
        }
    }

    fn next_while_preparing(&mut self, watch: &mut Watch, context: &mut Context<'_>) -> Option<Move> {
        let cluster = self.cluster();
        let limit = context.config.timeouts.preparation;
        let in_order = |host: &&Host| {
            matches!(host.status, HostStatus::Known | HostStatus::Preparing | HostStatus::PreparingSuccessful)
        };
        let out_of_order = self.hosts.hosts().find(|host| !in_order(host));
        let reason = match out_of_order {
            Some(host) => format!("Host {} is {}. {}", host.name(), host.status, host.status_info),
            None if cluster.install.preparation == PreparationStatus::Failed => {
                cluster.install.preparation_reason.clone()
            }
            None if cluster.install.preparation == PreparationStatus::Success
                && self.hosts.hosts().all(|host| host.status == HostStatus::PreparingSuccessful) =>
            {
                self.begin_installing(context);
                return Some((ClusterStatus::Installing, "The hosts are being installed.".into()));
            }
            None if watch.passed(cluster.status_updated_at, limit) => {
                format!("It was not done within {}.", spoken(limit))
            }
            None => return None,
        };
        context.cluster_event(
            cluster.id,
            "prepare_installation_failed",
            Severity::Error,
            format!("The install could not be prepared. {reason}"),
        );
        let dropped_out = self.hosts.hosts().any(|host| !in_order(&host) && host.status != HostStatus::PreparingFailed);
        let install = &mut self.edit(context.now).install;
        install.preparation = PreparationStatus::Failed;
        install.preparation_reason = reason.clone();
        Some((if dropped_out { ClusterStatus::Insufficient } else { ClusterStatus::Ready }, reason))
    }

    /// Whether enough hosts are in one of `states` to make the cluster.
    pub(crate) fn has_quorum(&self, states: &[HostStatus]) -> bool {
        let count = |role: Role| {
            let hosts = self.with_role(role).filter(|host| !host.day2);
            (hosts.clone().filter(|host| states.contains(&host.status)).count(), hosts.count())
        };
        let (masters, _) = count(Role::Master);
        let (arbiters, all_arbiters) = count(Role::Arbiter);
        let (workers, all_workers) = count(Role::Worker);
        masters >= self.cluster().control_plane_count().into()
            && arbiters >= all_arbiters.min(1)
            && workers >= (self.cluster().traits().workers_needed)(all_workers)
    }

    fn next_while_installing(&mut self, watch: &mut Watch, context: &mut Context<'_>) -> Option<Move> {
        let cluster = self.cluster();
        let config = context.config;
        if !self.has_quorum(ALIVE) {
            let failed = self.hosts.hosts().filter(|host| !ALIVE.contains(&host.status)).take(5);
            let causes: Vec<String> =
                failed.map(|host| format!("Host {}: {}", host.name(), host.status_info)).collect();
            let cause = if causes.is_empty() { "Hosts that it needs were removed.".into() } else { causes.join(" ") };
            return Some((ClusterStatus::Error, format!("The install failed. {cause}")));
        }
        let limit = config.timeouts.installation;
        if (config.soft_timeouts || cluster.status == ClusterStatus::PendingUserAction)
            && watch.passed(cluster.install.started_at.unwrap_or(cluster.status_updated_at), limit)
        {
            return Some((
                ClusterStatus::Error,
                format!("The install was not done within {}. {}", spoken(limit), cluster.status_info),
            ));
        }
        if let Some(host) = self.hosts.hosts().find(|host| host.status == HostStatus::PendingUserAction) {
            return Some((ClusterStatus::PendingUserAction, host.status_info.clone()));
        }
        let finalizing = cluster.status == ClusterStatus::Finalizing;
        self.note_operator_progress(context);
        match finalizing {
            true => self.next_while_finalizing(watch, context),
            false if self.has_quorum(&[HostStatus::Installed]) => {
                Some((ClusterStatus::Finalizing, "Waiting for the operators.".into()))
            }
            false => Some((ClusterStatus::Installing, "The hosts are being installed.".into())),
        }
    }
}
