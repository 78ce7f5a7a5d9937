//! Services that fail for a reason of their own, and what kubelets say of their nodes.

use std::collections::BTreeMap;

use formwork_api::node::vitals::{Activity, Check, Defect, Failure, NodeService, ServiceState};

use crate::{
    case::{Case, Found},
    locate::{evidence, locate},
    ports::position,
    words::form,
};

fn operator(service: NodeService) -> &'static str {
    match service {
        NodeService::Containerd | NodeService::Kubelet => "nodes",
        NodeService::Proxy => "network",
        NodeService::Dns => "dns",
        other => other.as_str(),
    }
}

/// Whether so many other members of etcd are out that this one cannot serve.
fn lacks_quorum(case: &Case<'_>, place: usize) -> bool {
    let voters = case.control_planes();
    let takes_part = |&other: &usize| {
        let runs =
            matches!(case.state(other, NodeService::Etcd), Some(ServiceState::Healthy | ServiceState::Unhealthy));
        let is_steady = case.activity(other) == Activity::Steady;
        other == place || runs && is_steady && !case.explained.contains(&(other, NodeService::Etcd))
    };
    voters.iter().filter(|other| takes_part(other)).count() * 2 <= voters.len()
}

fn reaches_api(case: &Case<'_>, place: usize) -> bool {
    let defects = case.vitals(place).map_or(&[][..], |vitals| &vitals.defects);
    let is_cut_off = defects.iter().any(|defect| matches!(defect, Defect::NoApi { .. }));
    case.has_api() && !is_cut_off && !case.without_api.contains(&place)
}

fn follows_from_another(case: &Case<'_>, place: usize, service: NodeService, state: ServiceState) -> bool {
    let lacks = |needed: NodeService| case.state(place, needed) != Some(ServiceState::Healthy);
    let is_broken_itself = matches!(state, ServiceState::Exiting | ServiceState::Hung);
    if case.explained.contains(&(place, service))
        || case.activity(place) != Activity::Steady && state != ServiceState::Exiting
    {
        return true;
    }
    match service {
        NodeService::Etcd => state == ServiceState::Unhealthy && lacks_quorum(case, place),
        NodeService::ApiServer => lacks(NodeService::Etcd),
        NodeService::ControllerManager | NodeService::Scheduler => lacks(NodeService::ApiServer),
        NodeService::Containerd => false,
        NodeService::Kubelet if lacks(NodeService::Containerd) => true,
        NodeService::Kubelet | NodeService::Proxy | NodeService::Dns => !is_broken_itself && !reaches_api(case, place),
    }
}

pub fn examine(case: &mut Case<'_>) {
    let mut failures: BTreeMap<(NodeService, ServiceState), Vec<usize>> = BTreeMap::new();
    for place in case.places() {
        for service in case.vitals(place).into_iter().flat_map(|vitals| &vitals.services) {
            if service.state.has_failed() && !follows_from_another(case, place, service.name, service.state) {
                failures.entry((service.name, service.state)).or_default().push(place);
            }
        }
    }
    for ((service, state), places) in failures {
        let names = case.names(&places);
        let first = case.name(places[0]);
        let read = format!("Read its log with `formwork host logs {first} {service}`");
        let (trouble, advice) = match state {
            ServiceState::Exiting => {
                ("keeps exiting", format!("{read}, and mend what it names. The agent goes on starting it."))
            }
            ServiceState::Hung => (
                "runs, and does not answer",
                format!(
                    "{read}. If it is stuck, and not only short of CPU, kill its process on {names}{}: the agent starts \
                     it again, and no data is lost.",
                    form(&places, "", ", one node at a time")
                ),
            ),
            ServiceState::Waiting => (
                "cannot be started",
                format!("The evidence says what it waits for. Read the agent's log with `formwork host logs {first}`."),
            ),
            _ => ("is not healthy", format!("{read}, and mend what it names.")),
        };
        let care = if service == NodeService::Etcd {
            " Delete nothing of its data, and take no other member down."
        } else {
            ""
        };
        let found = Found {
            summary: format!("{service} on {names} {trouble}"),
            advice: advice + care,
            evidence: case.words_of(&places, &[service]),
        };
        case.add(&places, operator(service), found);
    }
}

/// Whether nothing that is known would keep this member's kubelet from working.
fn kubelet_should_work(case: &Case<'_>, place: usize) -> bool {
    case.is_well(place, NodeService::Kubelet)
        && case.is_well(place, NodeService::Containerd)
        && !case.explained.contains(&(place, NodeService::Kubelet))
        && reaches_api(case, place)
}

pub fn examine_kubelets(case: &mut Case<'_>) {
    for (place, defect) in case.defects() {
        let name = case.name(place);
        let found = match defect {
            _ if !kubelet_should_work(case, place) => continue,
            Defect::NodeDeleted => Found {
                summary: format!("The Node {name} has been deleted from Kubernetes, and its machine is still a member"),
                advice: format!(
                    "Wait: its agent restarts the kubelet within a minute, which registers it again. To take the machine \
                     out for good, run `formwork member remove {name}`."
                ),
                evidence: vec![format!("host {name}: the API has no Node of this name")],
            },
            Defect::NodeCondition { condition, message } => Found {
                summary: format!("The kubelet of {name} reports {condition}, and takes no new pods"),
                advice: format!("Mend what it names. Read more with `formwork host logs {name} kubelet`."),
                evidence: vec![format!("kubelet on {name}: {message}")],
            },
            _ => continue,
        };
        case.add(&[place], "nodes", found);
        case.explain(&[place], &[NodeService::Kubelet]);
    }
    let mut edges = case.edges(Check::Kubelet);
    edges.retain(|edge| {
        let is_open = !case.fails(edge.from, edge.to, Check::Tcp(formwork_api::node::traffic::KUBELET_PORT));
        let is_proven = edge.probe.is_lasting && edge.probe.failure != Failure::Refused;
        is_open && is_proven && kubelet_should_work(case, edge.to) && case.activity(edge.from) == Activity::Steady
    });
    for place in locate(case, Check::Kubelet, edges.clone()) {
        let members = place.members();
        let found = Found {
            summary: format!("The API server's requests to the kubelet fail {}", position(case, &place)),
            advice: format!(
                "`kubectl logs` and `exec` need them. Compare the hosts' clocks and their links' MTU, and read `formwork \
                 host logs {} kubelet`.",
                case.name(members[0])
            ),
            evidence: evidence(case, &place, &edges),
        };
        case.add(&members, "nodes", found);
    }
}

/// A node that has booted unasked is not well yet. Any other fault may be what it waits for.
pub fn name_starting_nodes(case: &mut Case<'_>) {
    let starting: Vec<usize> =
        case.places().into_iter().filter(|&it| case.activity(it) == Activity::Starting).collect();
    if starting.is_empty() || case.has_faults() {
        return;
    }
    let mut evidence: Vec<String> = starting.iter().map(|&it| format!("host {} has booted", case.name(it))).collect();
    evidence.extend(case.words_of(&starting, NodeService::ALL));
    let found = Found {
        summary: format!("{} {} starting", case.names(&starting), form(&starting, "is", "are")),
        advice: "Ask again in a minute. A service that does not work after two is named here.".into(),
        evidence,
    };
    case.add(&starting, "nodes", found);
}
