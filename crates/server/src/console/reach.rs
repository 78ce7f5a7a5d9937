//! Who reaches whom, as the hosts last probed it.

use std::{collections::BTreeSet, net::IpAddr};

use formwork_api::node::vitals::Check;
use formwork_core::{
    kubernetes::Ring,
    model::{Host, reach::Path},
};
use formwork_triage::{Plan, describe};
use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    cluster::View,
    hosts,
    parts::{self, Tone},
};

/// Those with failing checks come first, so they are among these.
const MOST_HOSTS: usize = 24;

/// A verdict, a word for the cell, and the detail. A peer's address counts as reached if any NIC reaches it.
fn verdict(paths: &[Path]) -> (Tone, String, String) {
    let answers = |path: &&Path| path.l3 == Some(true) || path.l2 == Some(true);
    let reached: BTreeSet<IpAddr> = paths.iter().filter(answers).map(|path| path.address).collect();
    let missed: BTreeSet<IpAddr> = paths.iter().map(|path| path.address).filter(|it| !reached.contains(it)).collect();
    let narrow = paths.iter().filter(answers).find(|path| path.full_mtu == Some(false));
    let pinged = paths.iter().filter(|path| path.l3 == Some(true));
    let (slowest, loss) =
        pinged.fold((0.0_f64, 0.0_f64), |(rtt, loss), it| (rtt.max(it.rtt_ms), loss.max(it.loss_percent)));
    let no_answer = format!("No answer from {}", parts::joined(&missed));
    match narrow {
        _ if paths.is_empty() => (Tone::Idle, "Not probed".into(), String::new()),
        _ if reached.is_empty() => (Tone::Bad, "No reach".into(), no_answer),
        _ if !missed.is_empty() => (Tone::Warn, "Partly".into(), no_answer),
        Some(path) => {
            let word = path.path_mtu.map_or("Small MTU".into(), |mtu| format!("MTU {mtu}"));
            (Tone::Warn, word, format!("Full-size packets from {} do not reach {}", path.nic, path.address))
        }
        None if loss > 0.0 => (Tone::Warn, format!("{loss:.0}% lost"), parts::joined(&reached)),
        None if slowest > 0.0 => (Tone::Good, format!("{slowest:.1} ms"), parts::joined(&reached)),
        None => (Tone::Good, "Reached".into(), parts::joined(&reached)),
    }
}

/// What a running cluster's nodes find all the time.
fn running_verdict(view: &View, ring: &Ring, from: &Host, to: &Host) -> (Tone, String, String) {
    let place = |host: &Host| ring.members.iter().position(|member| member.host_id == host.key.id);
    let plan = Plan::new(ring.shape, ring.members.iter().map(|member| member.control_plane));
    let checks = place(from).zip(place(to)).map(|(from, to)| plan.checks(from, to)).unwrap_or_default();
    if checks.is_empty() {
        return (Tone::Idle, "Not probed".into(), "Each node probes only some of the others".into());
    }
    let Some(vitals) = view.state.facts(from, Timestamp::now()).and_then(|facts| facts.vitals.as_ref()) else {
        return (Tone::Idle, "No report".into(), format!("{} does not report", from.name()));
    };
    let failed: Vec<Check> = vitals.failed_probes.iter().filter(|it| it.peer == to.name()).map(|it| it.check).collect();
    let all = |checks: &[Check]| parts::joined(checks.iter().map(|&check| describe(check)));
    let word = match failed[..] {
        [] => return (Tone::Good, "Reached".into(), format!("These pass: {}", all(&checks))),
        [Check::Anything] => "No reach".into(),
        [Check::FullSize] => "Small MTU".into(),
        [Check::Tcp(port), ..] => format!("No {port}/tcp"),
        [Check::Vrrp] => "No VRRP".into(),
        _ if failed.contains(&Check::Pod) => "No pod traffic".into(),
        _ => "Partly".into(),
    };
    (Tone::Bad, word, format!("These fail: {}", all(&failed)))
}

pub fn card(view: &View) -> Markup {
    let ring = view.state.ring(Timestamp::now());
    let verdict = |from: &Host, to: &Host| match &ring {
        Some(ring) => running_verdict(view, ring, from, to),
        None => verdict(from.reach.as_ref().map_or(&[], |reach| reach.to(to.key.id))),
    };
    let members = hosts::ordered(view);
    let shown: Vec<&Host> = members.iter().map(|member| &*member.host).take(MOST_HOSTS).collect();
    let matrix = html! {
        table.matrix {
            thead { tr { th scope="col" { "From ↓ to →" } @for host in &shown { th scope="col" { (host.name()) } } } }
            tbody {
                @for from in &shown {
                    tr {
                        th scope="row" { a href=(hosts::path(view, from)) { (from.name()) } }
                        @for to in &shown {
                            @let (tone, word, detail) = verdict(from, to);
                            @if from.key == to.key { td {} } @else { td.(tone) title=(detail) { (word) } }
                        }
                    }
                }
            }
        }
    };
    let aside = html! {
        @if members.len() > shown.len() { (shown.len()) " of " (members.len()) " hosts. " }
        @if ring.is_some() { "As the nodes find it now" }
        @else if !view.cluster().is_before_install() { "As probed before the install" }
    };
    html! { @if shown.len() > 1 { (parts::card("reach", "Host-to-host reach", aside, parts::scrolling("Reach", matrix))) } }
}
