//! What stands in a cluster's way, worst first, each with its remedy.

use std::collections::BTreeMap;

use formwork_api::vocabulary::{ClusterStatus, HostStatus, PreparationStatus};
use formwork_core::{
    access::Action,
    model::{Finding, Host, HostEntry},
};
use maud::{Markup, html};

use super::{
    cluster::View,
    hosts, manual,
    parts::{self, Tone},
    remedy, state,
};

/// A check's verdict, its id and its message.
pub type Verdict<'a> = (Tone, &'a str, &'a str);

pub fn verdict(finding: &Finding) -> Verdict<'_> {
    let tone = match (finding.failed(), finding.blocks) {
        (true, true) => Tone::Bad,
        (true, false) => Tone::Warn,
        (false, true) => Tone::Busy,
        (false, false) => Tone::Good,
    };
    (tone, finding.check.id, finding.message())
}

/// All that has not passed. Once its install has begun, only a host's state counts.
pub fn of_host(member: &HostEntry) -> Vec<Verdict<'_>> {
    use HostStatus::{Error, PendingUserAction, PreparingFailed, Resetting};
    let host = &member.host;
    let mut found: Vec<Verdict<'_>> = match host.status {
        Error if host.was_stopped_by_another() => Vec::new(),
        Error | PreparingFailed | PendingUserAction => vec![(Tone::Bad, "install", &host.status_info)],
        Resetting if state::must_be_booted(host) => vec![(Tone::Bad, "reset", &host.status_info)],
        Resetting => vec![(Tone::Busy, "reset", &host.status_info)],
        _ if host.is_before_install() => member.findings.iter().map(verdict).filter(|it| it.0 != Tone::Good).collect(),
        _ => Vec::new(),
    };
    found.sort();
    found
}

/// A message says what was found in its first sentence, and what to do in the rest. `host` is one that it is about.
pub fn item(view: &View, host: Option<&Host>, (tone, id, message): Verdict<'_>, place: Markup) -> Markup {
    let (found, remedy) = message.split_once(". ").map_or((message, ""), |(it, rest)| (&message[..=it.len()], rest));
    let word = match tone {
        Tone::Bad => "Failing",
        Tone::Warn => "Advice",
        Tone::Busy | Tone::Idle => "Waiting",
        Tone::Good => "Passed",
    };
    // The codes of a formation's findings are in capitals.
    let topic = if id.contains(|c: char| c.is_ascii_uppercase()) { "formation#findings" } else { "checks" };
    html! {
        li {
            (parts::badge((tone, word)))
            div {
                p.found { (remedy::linked(view, host, found)) }
                @if !remedy.is_empty() { p.remedy { (remedy::linked(view, host, remedy)) } }
                p.place {
                    code { (id) }
                    (place)
                    @if id == "install" && view.may(Action::GetLogs) { a href=(view.to("/logs")) { "Download the logs" } }
                    @if tone == Tone::Bad { a href=(manual::path(topic)) { "In the manual" } }
                }
            }
        }
    }
}

/// The cluster's and its hosts'. Hosts with the same one share it.
pub fn of_cluster(view: &View) -> BTreeMap<Verdict<'_>, Vec<&Host>> {
    let (cluster, mut all) = (view.cluster(), BTreeMap::<_, Vec<&Host>>::new());
    for member in view.state.hosts.iter().filter(|member| !member.host.is_turned_away()) {
        of_host(member).into_iter().for_each(|verdict| all.entry(verdict).or_default().push(&member.host));
    }
    let is_echo = |id: &str| state::is_echo_of_hosts(id) && !view.state.hosts.is_empty();
    let own = view.state.findings().iter().map(verdict).filter(|it| it.0 != Tone::Good && !is_echo(it.1));
    all.extend(own.filter(|_| cluster.is_before_install()).map(|verdict| (verdict, Vec::new())));
    if cluster.status == ClusterStatus::Error {
        all.insert((Tone::Bad, "install", &cluster.status_info), Vec::new());
    } else if cluster.is_before_install() && cluster.install.preparation == PreparationStatus::Failed {
        all.insert((Tone::Bad, "preparation", &cluster.install.preparation_reason), Vec::new());
    }
    all
}

pub fn card(view: &View) -> Markup {
    const MOST: usize = 40;
    const NAMED: usize = 8;
    let all = of_cluster(view);
    let failing = all.keys().filter(|it| it.0 == Tone::Bad).count();
    let list = |failed: bool| {
        html! {
            ul.checks {
                @for (verdict, hosts) in all.iter().filter(|(it, _)| (it.0 == Tone::Bad) == failed).take(MOST) {
                    (item(view, hosts.first().copied(), *verdict, html! {
                        @for host in hosts.iter().take(NAMED) { a href=(hosts::path(view, host)) { (host.name()) } }
                        @if hosts.len() > NAMED { span { "and " (hosts.len() - NAMED) " more" } }
                        @if hosts.is_empty() && !verdict.1.contains("count") { a href=(view.to("/settings")) { "Cluster settings" } }
                    }))
                }
            }
        }
    };
    let content = html! {
        @if failing > 0 { (list(true)) }
        @if failing > MOST { p.more { "And " (failing - MOST) " more, on the hosts' own pages." } }
        @if all.len() > failing {
            details.more { summary { (all.len() - failing) " waiting or only advice" } (list(false)) }
        }
    };
    let tally = match failing {
        0 if all.keys().any(|it| it.0 == Tone::Busy) => parts::badge((Tone::Busy, "Checking")),
        0 => parts::badge((Tone::Good, "None failing")),
        count => parts::badge((Tone::Bad, &format!("{count} failing"))),
    };
    html! { @if !all.is_empty() { (parts::card("checks", "Checks", tally, content)) } }
}
