//! The host's state machine: what its checks, its cluster's state and the passing of time make of it.

use formwork_api::vocabulary::{ClusterStatus, HostStage, HostStatus, LogsState, Role, Severity};
use jiff::SignedDuration;

use crate::{
    Config, Context,
    config::minutes,
    deadline::{Watch, spoken},
    disk,
    install::check::{
        self,
        host::{Place, Subject},
    },
    model::{Cluster, ClusterState, Finding, Gate, Host, HostEntry, Logs},
};

/// Formwork's agent calls every few seconds, so its silence tells sooner than the stock agent's.
pub(crate) const OWN_AGENT_SILENCE: SignedDuration = SignedDuration::from_secs(45);

pub(crate) type Move = (HostStatus, String);

impl HostEntry {
    /// Changes the host's state, with an event; in the same state, only the explanation.
    pub(crate) fn move_to(&mut self, status: HostStatus, info: impl Into<String>, context: &mut Context<'_>) {
        let from = self.host.status;
        let info = info.into();
        if from == status && self.host.status_info == info {
            return;
        }
        let host = self.edit(context.now);
        host.status_info = info;
        if from == status {
            return;
        }
        host.status = status;
        host.status_updated_at = context.now;
        let severity = match status {
            HostStatus::Error | HostStatus::PreparingFailed => Severity::Error,
            HostStatus::Disconnected | HostStatus::DisconnectedUnbound | HostStatus::PendingUserAction => {
                Severity::Warning
            }
            HostStatus::Insufficient if from != HostStatus::Discovering => Severity::Warning,
            _ => Severity::Info,
        };
        context.host_event(
            host,
            "host_status_updated",
            severity,
            format!("{from} is now {status}. {}", host.status_info),
        );
    }

    /// Brings the host's disks, findings and state up to date, one step. If it changed the host, judge it again.
    pub(crate) fn judge(&mut self, place: Place<'_>, context: &mut Context<'_>) {
        self.judged = true;
        self.idle_replies.fill(None);
        let needs = place.needs(&self.host, self.host.effective_role(), context.config);
        if (self.host.is_before_install() || self.host.is_in_pool()) && place.version().traits().writes_system() {
            self.review_disks(disk::Demand { size_gb: needs.disk_size_gb, version: place.version() }, place, context);
        }
        let mut watch = Watch::new(context.now, context.up_since);
        let silent_since = self.is_silent(&mut watch, context.config).then_some(self.contact.checked_in_at);
        let subject =
            Subject { host: &self.host, contact: self.contact, place, config: context.config, needs, silent_since };
        let findings = check::host::run(&subject);
        if *self.findings != *findings {
            self.announce_turns(&findings, context);
            self.findings = findings.into();
        }
        watch.allow_catching_up(context.config.timeouts.host_silence);
        let next = match place {
            Place::Cluster { state, .. } => self.next_in_cluster(state, &mut watch, context),
            Place::Pool(_) => self.next_in_pool(),
        };
        if let Some((status, info)) = next {
            if status == HostStatus::Preparing {
                self.edit(context.now).reports.images.retain(|_, pull| pull.result == "success");
            }
            self.move_to(status, info, context);
        }
        self.deadline = watch.next;
    }

    /// Whether judging it would change nothing, when only other hosts or its paths to them have changed and the install has
    /// not begun.
    pub(crate) fn is_unmoved(&self, place: Place<'_>, config: &Config) -> bool {
        let host = &*self.host;
        let contact = self.contact;
        let needs = place.needs(host, host.effective_role(), config);
        let is_heard = host.is_before_install() && host.status != HostStatus::Disconnected;
        is_heard
            && check::host::still_stand(
                &Subject { host, contact, place, config, needs, silent_since: None },
                &self.findings,
            )
    }

    fn review_disks(&mut self, demand: disk::Demand<'_>, place: Place<'_>, context: &Context<'_>) {
        if let Some(hardware) =
            self.host.hardware.as_ref().and_then(|hardware| disk::with_eligibility(hardware, demand))
        {
            self.edit(context.now).hardware = Some(hardware);
        }
        // A definition may name a disk before the host has it. From then on the disk goes by its id.
        let kept = self.host.settings.skip_formatting.iter().map(|name| self.host.disk_id(name)).collect();
        if self.host.settings.skip_formatting != kept {
            self.edit(context.now).settings.skip_formatting = kept;
        }
        self.resolve_disk_hints(place.cluster(), context);
        let chosen = disk::choose(&self.host, place.cluster());
        if self.host.hardware.is_some() && chosen != self.host.install_disk {
            self.edit(context.now).install_disk = chosen;
        }
    }

    /// Once a disk that can be installed on fits the host's hints, it is the user's choice, and followed by its id.
    pub(crate) fn resolve_disk_hints(&mut self, cluster: Option<&Cluster>, context: &Context<'_>) {
        if self.host.settings.disk_hints.is_some()
            && let Some(id) = disk::choose(&self.host, cluster)
        {
            let settings = &mut self.edit(context.now).settings;
            settings.disk_hints = None;
            settings.disk = Some(id);
        }
    }

    fn is_silent(&self, watch: &mut Watch, config: &Config) -> bool {
        let host = &self.host;
        let limit = match config.timeouts.host_silence {
            _ if host.has_rebooted() => return false,
            limit if host.runs_own_agent() && !host.is_installing() => limit.min(OWN_AGENT_SILENCE),
            limit if host.bootstrap && !host.runs_own_agent() => limit.saturating_add(minutes(2)),
            limit => limit,
        };
        // A host could not call while the server was down, so that time is not held against it, unless it was gone before.
        let gone = host.connection_timed_out
            || matches!(host.status, HostStatus::Disconnected | HostStatus::DisconnectedUnbound);
        let since = self.contact.checked_in_at;
        watch.passed(if gone { since } else { since.max(watch.up_since) }, limit)
    }

    fn announce_turns(&self, findings: &[Finding], context: &mut Context<'_>) {
        // While a host is being discovered everything changes, and its state's event says what is left.
        if matches!(self.host.status, HostStatus::Discovering | HostStatus::DiscoveringUnbound)
            || self.host.is_changing_cluster()
        {
            return;
        }
        for finding in check::turns(&self.findings, findings) {
            let id = finding.check.id;
            match finding.failed() {
                true => context.host_event(
                    &self.host,
                    "host_validation_failed",
                    Severity::Warning,
                    format!("{id} fails. {}", finding.message()),
                ),
                false => {
                    context.host_event(&self.host, "host_validation_fixed", Severity::Info, format!("{id} passes now."))
                }
            }
        }
    }

    fn why_blocked(&self, gate: Gate) -> Option<String> {
        check::reasons(&self.findings, gate)
    }

    /// The state that the checks give a host on which no install has begun.
    fn by_checks(&self, [offline, discovering, insufficient, known]: [HostStatus; 4], ready: &str) -> Move {
        let gates = [
            (Gate::Connection, offline),
            (Gate::Inventory, discovering),
            (Gate::Minimum, insufficient),
            (Gate::Input, HostStatus::PendingForInput),
            (Gate::Ready, insufficient),
        ];
        gates
            .into_iter()
            .find_map(|(gate, status)| Some((status, self.why_blocked(gate)?)))
            .unwrap_or((known, ready.into()))
    }

    fn next_in_pool(&self) -> Option<Move> {
        use HostStatus::{DisconnectedUnbound, DiscoveringUnbound, InsufficientUnbound, KnownUnbound};
        let states = [DisconnectedUnbound, DiscoveringUnbound, InsufficientUnbound, KnownUnbound];
        self.host.is_in_pool().then(|| self.by_checks(states, "The host can be bound to a cluster."))
    }

    fn next_in_cluster(&mut self, state: &ClusterState, watch: &mut Watch, context: &mut Context<'_>) -> Option<Move> {
        use HostStatus::{Cancelled, Disconnected, Discovering, Error, Installed, Insufficient, Known, Preparing};
        let host = &self.host;
        let cluster = state.cluster();
        match host.status {
            Known if cluster.status == ClusterStatus::Preparing && self.why_blocked(Gate::Connection).is_none() => {
                Some((Preparing, "Preparing for the install.".into()))
            }
            _ if host.is_before_install() => Some(
                self.by_checks([Disconnected, Discovering, Insufficient, Known], "The host is ready to be installed."),
            ),
            _ if host.is_preparing() => self.next_while_preparing(state, watch, context.config),
            _ if (host.is_installing() || host.status == Installed)
                && cluster.status == ClusterStatus::Error
                && !host.day2 =>
            {
                Some((Error, Host::FAILED_ELSEWHERE.into()))
            }
            _ if host.is_installing() => self.next_while_installing(state, watch, context),
            Error | Cancelled if !host.runs_own_agent() => {
                if host.logs.is_stalled(host.status_updated_at, [minutes(2), minutes(10), minutes(2)], watch) {
                    self.edit(context.now).logs.state = LogsState::Timeout;
                }
                None
            }
            _ => None,
        }
    }

    fn next_while_preparing(&self, state: &ClusterState, watch: &mut Watch, config: &Config) -> Option<Move> {
        let host = &*self.host;
        let cluster = state.cluster();
        if let Some(reason) = self.why_blocked(Gate::Connection) {
            return Some((HostStatus::Disconnected, reason));
        }
        let speed = host.install_disk.as_ref().and_then(|disk| host.reports.disk_speeds.get(disk));
        if let Some(reason) = self.why_blocked(Gate::Ready).filter(|_| speed.is_some_and(|speed| speed.exit_code != 0))
        {
            return Some((HostStatus::Insufficient, reason));
        }
        match (host.status, cluster.status) {
            (HostStatus::PreparingSuccessful, ClusterStatus::Installing) => {
                Some((HostStatus::Installing, "The install is starting.".into()))
            }
            (_, status) if status != ClusterStatus::Preparing => {
                Some((HostStatus::Known, "The host is ready to be installed.".into()))
            }
            (HostStatus::Preparing, _) => {
                let awaited = host.awaited_by_preparation(cluster, config);
                let limit = config.timeouts.host_preparation;
                match (self.why_blocked(Gate::Preparation), awaited) {
                    (Some(reason), _) => Some((HostStatus::PreparingFailed, reason)),
                    (None, None) => Some((
                        HostStatus::PreparingSuccessful,
                        "The host is prepared, and waits for the others.".into(),
                    )),
                    (None, Some(what)) => watch.passed(host.status_updated_at, limit).then(|| {
                        (
                            HostStatus::PreparingFailed,
                            format!(
                                "After {} there is no result of {what}. Read the agent's log, then install again.",
                                spoken(limit)
                            ),
                        )
                    }),
                }
            }
            _ => None,
        }
    }

    fn next_while_installing(
        &mut self,
        state: &ClusterState,
        watch: &mut Watch,
        context: &mut Context<'_>,
    ) -> Option<Move> {
        let host = self.host.clone();
        let config = context.config;
        if host.status == HostStatus::PendingUserAction {
            let limit = config.timeouts.host_pending_user_action;
            let dispensable = state.cluster().is_installing() && state.has_quorum(&[HostStatus::Installed]);
            return (dispensable && watch.passed(host.status_updated_at, limit)).then(|| {
                (
                    HostStatus::Error,
                    format!(
                        "The host did not boot from its disk within {}; the cluster goes on without it.",
                        spoken(limit)
                    ),
                )
            });
        }
        match self.why_blocked(Gate::Connection) {
            Some(reason) if !config.soft_timeouts || host.media_lost => return Some((HostStatus::Error, reason)),
            Some(reason) if !host.connection_timed_out => {
                self.edit(context.now).connection_timed_out = true;
                context.host_event(&host, "host_connection_timed_out", Severity::Warning, reason);
            }
            _ => {}
        }
        let Some(stage) = host.progress.stage else {
            return watch.passed(host.status_updated_at, minutes(20)).then(|| {
                (
                    HostStatus::Error,
                    "The install has not started after 20 minutes. Read the agent's log on the host.".into(),
                )
            });
        };
        let cluster = state.cluster();
        let limit = host.stage_limit(stage, state, config);
        use HostStage::{Rebooting, WaitingForBootkube, WaitingForControlPlane, WaitingForController};
        // These stages wait on other hosts, so they do not run out while the user is asked to mend one.
        let waits = matches!(stage, WaitingForControlPlane | WaitingForBootkube | WaitingForController | Rebooting);
        if waits && cluster.status == ClusterStatus::PendingUserAction {
            return None;
        }
        let since = host.progress.updated_at.unwrap_or(host.status_updated_at);
        if host.progress.timed_out
            || !watch.passed(if waits { since.max(cluster.status_updated_at) } else { since }, limit)
        {
            return None;
        }
        let doing = Some(&host.progress.info).filter(|info| !info.is_empty()).map(|info| format!(" ({info})"));
        let overdue =
            format!("The stage \"{stage}\" has made no progress for {}{}.", spoken(limit), doing.unwrap_or_default());
        match stage {
            Rebooting => Some((HostStatus::PendingUserAction, format!("{overdue} {}", host.boot_order_advice()))),
            _ if !config.soft_timeouts => Some((HostStatus::Error, overdue)),
            _ => {
                self.edit(context.now).progress.timed_out = true;
                context.host_event(&host, "host_stage_timed_out", Severity::Warning, overdue);
                None
            }
        }
    }
}

impl Host {
    fn stage_limit(&self, stage: HostStage, state: &ClusterState, config: &Config) -> SignedDuration {
        let given = config.timeouts.host_stages.get(&stage).copied();
        given.or(state.cluster().traits().stage_limit).unwrap_or(match stage {
            HostStage::Starting | HostStage::WritingImage => minutes(30),
            HostStage::CopyingRegistry => minutes(90),
            HostStage::Rebooting if state.cluster().has_one_control_plane() && self.role == Role::Master => minutes(80),
            HostStage::Rebooting => minutes(40),
            HostStage::WaitingForIgnition => minutes(24 * 60),
            _ => minutes(60),
        })
    }

    pub(super) fn boot_order_advice(&self) -> String {
        let disk = self.installation_disk().map(|disk| {
            let labels = [&disk.model, &disk.serial, &disk.id].map(String::as_str);
            format!("{} ({})", disk.name, crate::value::listed(labels.into_iter().filter(|label| !label.is_empty())))
        });
        format!("Make host {} boot from its disk {}, and restart it.", self.name(), disk.unwrap_or_default())
    }
}

impl Logs {
    /// Whether gathering has stalled since the failure at `failed_at`. The limits are for none, requested and collecting.
    pub(crate) fn is_stalled(
        &self,
        failed_at: jiff::Timestamp,
        limits: [SignedDuration; 3],
        watch: &mut Watch,
    ) -> bool {
        let (since, limit) = match self.state {
            LogsState::None => (None, limits[0]),
            LogsState::Requested => (self.started_at, limits[1]),
            LogsState::Collecting => (self.collected_at, limits[2]),
            LogsState::Completed | LogsState::Timeout => return false,
        };
        watch.passed(since.map_or(failed_at, |since| since.max(failed_at)), limit)
    }

    pub fn report(&mut self, state: LogsState, now: jiff::Timestamp) {
        self.state = state;
        if state == LogsState::Requested {
            self.started_at = Some(now);
        }
    }

    pub fn uploaded(&mut self, now: jiff::Timestamp) {
        self.state = LogsState::Collecting;
        self.collected_at = Some(now);
    }
}
