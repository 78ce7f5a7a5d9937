//! Faults of a whole machine: it is off, cut off or misaddressed, or its agent does not run.

use std::collections::BTreeSet;

use formwork_api::{
    formation::Purpose,
    node::vitals::{Check, Defect, Failure, NodeService},
};

use crate::{
    Presence, Turn,
    case::{Case, Edge, Found},
    locate::{Place, evidence, locate},
    words::{form, listed},
};

pub fn examine(case: &mut Case<'_>) {
    if name_total_silence(case) {
        return;
    }
    name_lost_addresses(case);
    name_dead_machines(case);
    name_silent_agents(case);
    name_cut_paths(case);
}

fn with_presence(case: &Case<'_>, presence: Presence) -> Vec<usize> {
    case.places().into_iter().filter(|&place| case.member(place).presence == presence).collect()
}

fn name_total_silence(case: &mut Case<'_>) -> bool {
    let silent = with_presence(case, Presence::Silent);
    if silent.is_empty() || silent != case.places() {
        return false;
    }
    let summary = match silent[..] {
        [only] => format!("Host {} has fallen silent", case.name(only)),
        _ => "Every host has fallen silent".into(),
    };
    let advice = "Check the power, that the agent runs, and the way to this server. The cluster may be running well.";
    let evidence = silent.iter().map(|&place| format!("host {} has stopped reporting", case.name(place))).collect();
    case.add(&silent, "nodes", Found { summary, advice: advice.into(), evidence });
    case.gone.extend(silent);
    true
}

/// How to do without these members, which must not cost the last copy of etcd's data.
fn if_gone_for_good(case: &Case<'_>, places: &[usize]) -> String {
    let control_planes = case.control_planes();
    let is_left = |place: &&usize| !places.contains(place) && !case.gone.contains(place);
    let left: Vec<usize> = control_planes.iter().filter(is_left).copied().collect();
    let has_voter = places.iter().any(|place| control_planes.contains(place));
    let it = form(places, "it", "they");
    let is = form(places, "is", "are");
    if !has_voter || left.len() * 2 > control_planes.len() {
        let name = if let [only] = places { case.name(*only) } else { "NAME" };
        return format!("If {it} {is} gone for good, run `formwork member remove {name}`.");
    }
    match left.first() {
        Some(&survivor) => format!(
            "etcd has no quorum until then, so remove or reset no control-plane node. Only if {it} {is} gone for good, \
             run `formwork member recover {}`.",
            case.name(survivor)
        ),
        None => format!(
            "No other node has etcd's data, so reset nothing. Only if {it} {is} gone for good, restore a snapshot onto \
             new machines."
        ),
    }
}

fn name_lost_addresses(case: &mut Case<'_>) {
    for (place, defect) in case.defects() {
        let name = case.name(place);
        let own = case.member(place).address;
        let found = match defect {
            _ if case.gone.contains(&place) => continue,
            Defect::AddressMissing { address, present } => {
                let has = if present.is_empty() { "no other".into() } else { listed(present) };
                let mut evidence = vec![format!("host {name}: no link has {address}; it has {has}")];
                evidence.extend(case.words_of(&[place], &[NodeService::Etcd, NodeService::Kubelet]));
                Found {
                    summary: format!("Host {name} has lost its address {address}"),
                    advice: format!(
                        "Give {name} the address {address} again, and make that permanent or reserve it in DHCP. The \
                         address is in its certificates, so a node cannot change it."
                    ),
                    evidence,
                }
            }
            Defect::LinkDown { link, network } => Found {
                summary: format!("The link {link} of {name} is down"),
                advice: format!("Check the cable and the switch port of {link}, which carries the {network} network."),
                evidence: vec![format!("host {name}: {link} has no carrier")],
            },
            Defect::AddressTaken { address, mac } if *address == own => Found {
                summary: format!("Another machine uses {address}, the address of {name}"),
                advice: format!("Find the machine with the MAC {mac}, and give it another address."),
                evidence: vec![format!("host {name}: {mac} answers for {address}")],
            },
            _ => continue,
        };
        case.add(&[place], "nodes", found);
        case.gone.insert(place);
    }
}

/// The members that fail a check which both ends make, and do not say so themselves: their reports are out of date.
fn unaware<'a>(case: &Case<'a>, check: Check, counts: impl Fn(&Edge<'a>) -> bool) -> BTreeSet<usize> {
    let is_unaware = |edge: &Edge<'a>| {
        case.member(edge.to).presence != Presence::Reporting
            && edge.probe.failure == Failure::Unanswered
            && !case.fails(edge.to, edge.from, check)
    };
    case.edges(check).into_iter().filter(|edge| is_unaware(edge) && counts(edge)).map(|edge| edge.to).collect()
}

fn name_dead_machines(case: &mut Case<'_>) {
    // One that another member goes on reaching is alive, and has only lost its way to report.
    let is_reached = |place: usize| {
        let is_witness = |peer: usize| case.plan.turn(peer, place) == Turn::EveryRound;
        case.places().into_iter().any(|peer| is_witness(peer) && case.passes(peer, place, Check::Anything))
    };
    let is_alive = |place: &usize| {
        let edges = case.edges(Check::Anything);
        is_reached(*place) && edges.iter().any(|edge| edge.to == *place && edge.probe.is_lasting)
    };
    let dead: Vec<usize> =
        unaware(case, Check::Anything, |_| true).into_iter().filter(|place| !is_alive(place)).collect();
    if dead.is_empty() {
        return;
    }
    let names = case.names(&dead);
    let found = Found {
        summary: format!(
            "{} {names} {} down, or off the network",
            form(&dead, "Host", "Hosts"),
            form(&dead, "is", "are")
        ),
        advice: format!("Check the power, the link and the address of {names}. {}", if_gone_for_good(case, &dead)),
        evidence: evidence(case, &Place::Members(dead.clone()), &case.edges(Check::Anything)),
    };
    case.add(&dead, "nodes", found);
    case.gone.extend(dead);
}

/// The machines that are left answer their peers, so a silent one lacks only its agent, or the way to the server.
fn name_silent_agents(case: &mut Case<'_>) {
    let is_known = |edge: &Edge<'_>| case.member(edge.to).vitals.is_some();
    let unanswered = |check: Check| unaware(case, check, |edge| edge.probe.is_lasting && is_known(edge));
    let mut stopped = &unanswered(Check::Vrrp) | &unanswered(Check::Pod);
    let places = case.places();
    let mut unheard = Vec::new();
    for place in with_presence(case, Presence::Silent) {
        let answers = places.iter().any(|&peer| case.passes(peer, place, Check::Vrrp));
        if answers && !stopped.contains(&place) {
            unheard.push(place);
        } else {
            stopped.insert(place);
        }
    }
    let stopped: Vec<usize> = stopped.into_iter().collect();
    let says = |places: &[usize], words: &str| -> Vec<String> {
        places.iter().map(|&place| format!("host {}: {words}", case.name(place))).collect()
    };
    let of_stopped = Found {
        summary: format!("The agent on {} does not answer", case.names(&stopped)),
        advice: "Look at it with `systemctl status formwork-agent`, and restart it: that disturbs no pod. If it runs \
                 well, check its way to this server."
            .into(),
        evidence: says(&stopped, "its peers reach the machine, and nothing comes from its agent"),
    };
    let of_unheard = Found {
        summary: format!("The agent on {} does not reach this server", case.names(&unheard)),
        advice:
            "Check the route, the name and any firewall between it and this server. Its agent's log there says what \
                 it tries. Its node goes on running."
                .into(),
        evidence: says(&unheard, "its agent answers its peers, and has stopped reporting here"),
    };
    for (places, found) in [(stopped, of_stopped), (unheard, of_unheard)] {
        if !places.is_empty() {
            case.add(&places, "nodes", found);
            case.gone.extend(places);
        }
    }
}

/// Both ends are alive, and nothing passes between them.
fn name_cut_paths(case: &mut Case<'_>) {
    let edges = case.edges(Check::Anything);
    for place in locate(case, Check::Anything, edges.clone()) {
        let members = place.members();
        let names = case.names(&members);
        let summary = match place {
            Place::Senders(_) => format!("The firewall of {names} lets nothing out to the other nodes"),
            Place::Members(_) => format!("Nothing passes between {names} and the other nodes"),
            Place::Between(..) => format!("Nothing passes between {names}"),
            Place::Everywhere(_) => "Nothing passes between the nodes".into(),
        };
        let advice = format!(
            "The machines run, so remove none. Check the firewall and the routes on {names}, and the switch ports of the \
             {} network.",
            Purpose::Mgmt
        );
        case.add(&members, "network", Found { summary, advice, evidence: evidence(case, &place, &edges) });
        case.gone.extend(members);
    }
}
