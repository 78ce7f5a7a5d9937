//! The one state of a cluster and of a host that every page shows.

use formwork_api::{
    formation::{JoinState, Member, MemberHealth, MemberRole},
    vocabulary::{ClusterStatus, HostStatus, PreparationStatus, Role},
};
use formwork_core::model::{ClusterState, Finding, Host};

use super::{cluster::View, parts::Tone};

/// A colour, and the word that says the same.
pub type State = (Tone, &'static str);

pub fn is_installed(state: &ClusterState) -> bool {
    matches!(state.cluster().status, ClusterStatus::Installed | ClusterStatus::AddingHosts)
}

pub fn has_enough_hosts(state: &ClusterState) -> bool {
    state.hosts.len() >= state.cluster().control_plane_count().into() && state.awaited_hosts().is_empty()
}

/// What keeps a cluster from being installed until somebody acts.
fn obstacle(state: &ClusterState) -> Option<State> {
    let stops = |finding: &Finding| finding.failed() && finding.blocks;
    let hosts = || state.hosts.iter().filter(|entry| !entry.host.is_turned_away());
    let disconnected = hosts().filter(|entry| entry.host.status == HostStatus::Disconnected).count();
    if state.cluster().install.preparation == PreparationStatus::Failed {
        Some((Tone::Bad, "Preparation failed"))
    } else if state.cluster().status == ClusterStatus::Ready {
        None
    } else if hosts().any(|entry| must_be_booted(&entry.host)) {
        Some((Tone::Warn, "Boot the hosts again"))
    } else if disconnected > 0 {
        Some((Tone::Bad, if disconnected == 1 { "Host disconnected" } else { "Hosts disconnected" }))
    } else if hosts().any(|entry| entry.findings.iter().any(stops))
        || has_enough_hosts(state) && state.findings().iter().any(|it| stops(it) && !is_echo_of_hosts(it.check.id))
    {
        Some((Tone::Warn, "Checks failing"))
    } else {
        None
    }
}

/// Whether a cluster's check only repeats what its hosts' own checks say.
pub fn is_echo_of_hosts(check: &str) -> bool {
    check == "all-hosts-are-ready-to-install"
}

/// Formwork's own agent undoes an install by itself. A host of OpenShift has to be booted from the ISO again.
pub fn must_be_booted(host: &Host) -> bool {
    host.status == HostStatus::Resetting && !host.runs_own_agent()
}

pub fn of_cluster(state: &ClusterState) -> State {
    use ClusterStatus::*;
    let any = |kind: &str, status: &str| state.operators.statuses().any(|(_, it)| it.having(kind, status).is_some());
    if state.cluster().is_before_install()
        && let Some(obstacle) = obstacle(state)
    {
        return obstacle;
    }
    match state.cluster().status {
        Installed | AddingHosts if any("Available", "False") || any("Degraded", "True") => (Tone::Bad, "Degraded"),
        Installed | AddingHosts if any("Available", "Unknown") => (Tone::Warn, "Not reporting"),
        Installed if !state.planned().announced_causes.is_empty() => (Tone::Bad, "Degraded"),
        Installed | AddingHosts => (Tone::Good, "Installed"),
        Insufficient | PendingForInput if state.hosts.is_empty() => (Tone::Idle, "Waiting for hosts"),
        Insufficient => (Tone::Idle, "Not ready"),
        PendingForInput => (Tone::Idle, "Needs input"),
        Ready => (Tone::Idle, "Ready to install"),
        Preparing => (Tone::Busy, "Preparing"),
        Installing => (Tone::Busy, "Installing"),
        Finalizing => (Tone::Busy, "Finalizing"),
        PendingUserAction => (Tone::Warn, "Needs you"),
        Error => (Tone::Bad, "Failed"),
        Cancelled => (Tone::Warn, "Cancelled"),
        Unmonitored => (Tone::Idle, "Not monitored"),
    }
}

pub fn of_join(state: JoinState) -> State {
    match state {
        JoinState::Waiting => (Tone::Warn, "Asks to join"),
        JoinState::Proving => (Tone::Busy, "Proving its links"),
        JoinState::Queued => (Tone::Busy, "Queued"),
        JoinState::Joining => (Tone::Busy, "Joining"),
        JoinState::Joined => (Tone::Good, "Joined"),
        JoinState::Failed => (Tone::Bad, "Failed"),
        JoinState::Rejected => (Tone::Idle, "Rejected"),
    }
}

/// Nothing, where no agent of Formwork's says.
fn of_member(member: &Member) -> Option<State> {
    match member.health {
        MemberHealth::Healthy if member.in_maintenance => Some((Tone::Warn, "In maintenance")),
        MemberHealth::Healthy => Some((Tone::Good, "Healthy")),
        MemberHealth::Unhealthy => Some((Tone::Bad, "Unhealthy")),
        MemberHealth::Silent => Some((Tone::Bad, "Silent")),
        MemberHealth::Joining => Some((Tone::Busy, "Joining")),
        MemberHealth::Leaving => Some((Tone::Warn, "Leaving")),
        MemberHealth::Unknown => None,
    }
}

/// How far a host is with its install, which says nothing of its health afterwards.
pub fn of_install(host: &Host) -> State {
    use HostStatus::*;
    if let Some(state) = host.join_state().filter(|state| *state != JoinState::Joined) {
        return of_join(state);
    }
    match host.status {
        Discovering | DiscoveringUnbound | Binding => (Tone::Busy, "Discovering"),
        Known | KnownUnbound => (Tone::Good, "Ready"),
        Disconnected | DisconnectedUnbound => (Tone::Bad, "Disconnected"),
        Insufficient | InsufficientUnbound => (Tone::Warn, "Not ready"),
        PendingForInput => (Tone::Warn, "Needs input"),
        Preparing | PreparingSuccessful => (Tone::Busy, "Preparing"),
        Installing | InProgress => (Tone::Busy, "Installing"),
        PendingUserAction | UnbindingPendingUserAction => (Tone::Warn, "Needs you"),
        Resetting if must_be_booted(host) => (Tone::Warn, "Boot it again"),
        Resetting | Unbinding => (Tone::Warn, "Resetting"),
        Installed | Added => (Tone::Good, "Installed"),
        Error if host.was_stopped_by_another() => (Tone::Warn, "Stopped"),
        Error | PreparingFailed => (Tone::Bad, "Failed"),
        Cancelled => (Tone::Warn, "Cancelled"),
    }
}

impl View {
    /// The host as a member of a running cluster, whose health is known.
    pub fn member(&self, host: &Host) -> Option<&Member> {
        let members = self.cluster().is_managed().then(|| self.members())?;
        members.iter().find(|member| member.id == host.key.id && member.health != MemberHealth::Unknown)
    }

    pub fn state_of(&self, host: &Host) -> State {
        self.member(host).and_then(of_member).unwrap_or_else(|| of_install(host))
    }

    /// Of a machine that asks to join, the role that is proposed for it.
    pub fn role_of(&self, host: &Host) -> Role {
        let is_asking = host.join_state() == Some(JoinState::Waiting);
        let proposal = is_asking.then(|| self.state.join_view(host)?.proposal?.role).flatten();
        match proposal {
            Some(MemberRole::ControlPlane) => Role::Master,
            Some(MemberRole::Worker) => Role::Worker,
            None => host.effective_role(),
        }
    }
}
