//! What the server knows of one of its own clusters besides the operators: its hosts, its checks and its install.

use std::collections::BTreeMap;

use formwork_api::vocabulary::{ClusterStatus, HostStatus};
use jiff::Timestamp;

use super::{
    Facts, Finding,
    running::{Running, restore_under_way},
};
use crate::{
    Context,
    install::host_machine::OWN_AGENT_SILENCE,
    model::{ClusterState, Host, HostEntry, UPDATE_AGENT},
    value::listed,
};

impl Facts {
    pub fn of_cluster(state: &ClusterState, context: &Context<'_>) -> Self {
        let cluster = state.cluster();
        let mut operators: BTreeMap<_, _> =
            state.operators.statuses().map(|(name, status)| (name.to_owned(), status.clone())).collect();
        if cluster.status == ClusterStatus::Finalizing {
            for awaited in state.monitored_operators(context.config) {
                operators.entry(awaited.name.to_owned()).or_default();
            }
        }
        if let Some(findings) = restore_under_way(state, context).filter(|_| !state.is_behind(context.now)) {
            return Self { findings, ..Self::default() };
        }
        let Running { of_nodes, unfollowed, warnings } = Running::of(state, context);
        let mut findings = match cluster.is_before_install() {
            _ if state.is_behind(context.now) => Vec::new(),
            true if operators.is_empty() => failing_checks(state),
            // Someone keeps another cluster's operators under this record, and asks about those.
            true => Vec::new(),
            false if state.require_running().is_ok() => [of_nodes, stopped_install(state)].concat(),
            false => [silent_hosts(state, context), stopped_install(state)].concat(),
        };
        findings.extend(server_behind(state, context));
        findings.extend(unfollowed);
        if let Some(outdated) = outdated_agents(state) {
            findings.push(outdated);
            // That no node reports the operators is no fault of theirs.
            if state.seated().filter(|(_, seat)| seat.control_plane).any(|(host, _)| host.has_outdated_agent()) {
                return Self { findings, ..Self::default() };
            }
        }
        let running = [ClusterStatus::Installed, ClusterStatus::AddingHosts, ClusterStatus::Unmonitored];
        if operators.is_empty() && running.contains(&cluster.status) {
            findings.push(Finding {
                summary: format!("The health of {} is unknown: nothing reports its operators", cluster.name),
                advice: match cluster.is_managed() {
                    true => "Its nodes report them within a minute of reaching this server. If they do not, read the \
                             agent's log on a control-plane node."
                        .into(),
                    false => {
                        format!("Have them mirrored with `formwork cluster attach {} --kubeconfig FILE`.", cluster.name)
                    }
                },
                evidence: vec![cluster_says(state)],
                ..Finding::default()
            });
        }
        Self { operators, findings, warnings, ..Self::default() }
    }
}

fn cluster_says(state: &ClusterState) -> String {
    let cluster = state.cluster();
    format!("cluster ({} since {:.0}): {}", cluster.status, cluster.status_updated_at, cluster.status_info)
}

/// A host's name, then its addresses.
pub(super) fn names_of(host: &Host) -> Vec<String> {
    let addresses = host.hardware.iter().flat_map(|hardware| hardware.addresses());
    [host.name().into_owned()].into_iter().chain(addresses.map(|(_, network)| network.addr().to_string())).collect()
}

/// One finding for each check that keeps the cluster from being ready, however many hosts fail it.
fn failing_checks(state: &ClusterState) -> Vec<Finding> {
    let of_hosts = state.hosts.iter().flat_map(|member| {
        // All that is known of a silent host is out of date.
        let current = |id: &str| member.host.status != HostStatus::Disconnected || id == "connected";
        let findings = member.findings.iter().filter(move |finding| current(finding.check.id));
        findings.map(|finding| (format!("host {}", member.host.name()), finding))
    });
    let mut failures: Vec<_> = of_hosts.filter(|(_, finding)| finding.blocks && finding.failed()).collect();
    // That one only repeats what the hosts' own checks say.
    let of_cluster = state.findings().iter().filter(|finding| finding.check.id != "all-hosts-are-ready-to-install");
    failures
        .extend(of_cluster.filter(|it| it.blocks && it.failed()).map(|finding| ("the cluster".to_owned(), finding)));

    let mut findings = Vec::new();
    while let Some(&(_, first)) = failures.first() {
        let same: Vec<_> = failures.extract_if(.., |(_, finding)| finding.check.id == first.check.id).collect();
        findings.push(Finding {
            summary: format!("The check {} fails for {}", first.check.id, listed(same.iter().map(|(who, _)| who))),
            advice: first.message().to_owned(),
            evidence: same.iter().map(|(who, finding)| format!("{who}: {}", finding.message())).collect(),
            ..Finding::default()
        });
    }
    if findings.is_empty() && state.cluster().status != ClusterStatus::Ready {
        findings.push(Finding {
            summary: format!("{} is not ready to be installed yet", state.cluster().name),
            advice: "No check has failed. `formwork cluster show` lists those that are still waiting.".to_owned(),
            evidence: vec![cluster_says(state)],
            ..Finding::default()
        });
    }
    findings
}

fn server_behind(state: &ClusterState, context: &Context<'_>) -> Option<Finding> {
    let evidence = |host: &Host| {
        let made = host.ahead_at?.latest.map(|time| format!(", made at {time:.0}")).unwrap_or_default();
        Some(format!("host {} holds a change that this server has no record of{made}", host.name()))
    };
    Some(Finding {
        advice: format!("{}.", state.behind_message(context.now)?),
        summary: format!("This server's record of {} is behind its nodes", state.cluster().name),
        evidence: state.hosts.recorded().filter_map(|entry| evidence(&entry.host)).collect(),
        ..Finding::default()
    })
}

fn outdated_agents(state: &ClusterState) -> Option<Finding> {
    let outdated: Vec<&Host> = state.hosts.hosts().filter(|host| host.has_outdated_agent()).collect();
    (!outdated.is_empty()).then(|| Finding {
        summary: format!("The agent is too old for this server on {}", listed(outdated.iter().map(|host| host.name()))),
        advice: format!("{UPDATE_AGENT}."),
        evidence: outdated.iter().map(|host| format!("host {} runs {}", host.name(), host.agent_version)).collect(),
        ..Finding::default()
    })
}

/// Only Formwork's own agent stays in touch after the install has begun.
fn silent_hosts(state: &ClusterState, context: &Context<'_>) -> Vec<Finding> {
    let heard = |member: &HostEntry| -> Timestamp { member.contact.checked_in_at };
    let is_silent = |member: &&HostEntry| {
        let silence = context.now.duration_since(heard(member).max(context.up_since));
        member.host.is_admitted()
            && member.host.runs_own_agent()
            && !member.host.has_outdated_agent()
            && silence > OWN_AGENT_SILENCE
    };
    let silent: Vec<&HostEntry> = state.hosts.iter().filter(is_silent).collect();
    let finding = |members: &[&HostEntry], summary: String, advice: String| Finding {
        summary,
        advice,
        evidence: members.iter().map(|it| format!("host {} last called at {:.0}", it.host.name(), heard(it))).collect(),
        node: members.iter().flat_map(|member| names_of(&member.host)).collect(),
        since: members.iter().map(|member| heard(member)).min(),
        ..Finding::default()
    };
    if silent.len() > 1 && silent.len() == state.hosts.len() {
        let advice = "Check the hosts' power, and the way from them to this server. The cluster may be running well.";
        return vec![finding(&silent, "Every host has fallen silent".to_owned(), advice.to_owned())];
    }
    let one = |member: &&HostEntry| {
        let name = member.host.name();
        let advice = format!("Check that {name} is powered on, that its link is up, and that its agent runs.");
        finding(&[member], format!("Host {name} has fallen silent"), advice)
    };
    silent.iter().map(one).collect()
}

/// Hosts that have failed or wait for a person; without any, the cluster's own account of why its install stopped.
fn stopped_install(state: &ClusterState) -> Vec<Finding> {
    const LOOK: &str = "`formwork events` shows what led to it. Mend that, then reset the cluster and install again.";
    let cluster = state.cluster();
    let stopped = matches!(cluster.status, ClusterStatus::Error | ClusterStatus::Cancelled);
    let of_host = |host: &Host| {
        let failed = host.status == HostStatus::Error && !host.was_stopped_by_another();
        let name = host.name();
        let info = &host.status_info;
        let (summary, advice) = match host.status {
            HostStatus::PendingUserAction => (format!("Host {name} needs your help to go on"), info.clone()),
            _ if failed && host.is_joiner() => (
                format!("Host {name} did not join"),
                format!("Mend that, run `formwork member remove {name}`, and then `formwork join` on the host."),
            ),
            _ if failed && host.day2 => (
                format!("Host {name} was not added"),
                "`formwork events` shows what led to it. Mend that, then reset the host and install it again.".into(),
            ),
            _ if failed => (format!("The install failed on host {name}"), LOOK.into()),
            _ => return None,
        };
        Some(Finding {
            summary,
            advice,
            evidence: vec![format!("host {name} ({} since {:.0}): {info}", host.status, host.status_updated_at)],
            node: names_of(host),
            since: Some(host.status_updated_at),
            ..Finding::default()
        })
    };
    let mut findings: Vec<Finding> = state.hosts.hosts().filter_map(of_host).collect();
    if stopped && findings.is_empty() {
        let how = if cluster.status == ClusterStatus::Error { "failed" } else { "was cancelled" };
        findings.push(Finding {
            summary: format!("The install of {} {how}", cluster.name),
            advice: LOOK.to_owned(),
            evidence: vec![cluster_says(state)],
            ..Finding::default()
        });
    }
    findings
}
