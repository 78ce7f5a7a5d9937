//! What a pod depends on: forwarding, the tunnel at full size, Services and DNS.

use formwork_api::node::{
    spec::resolver_addresses,
    vitals::{Check, Defect, NodeService},
};

use crate::{
    case::{Case, Found},
    locate::{evidence, locate},
    ports::{is_of_the_path, position},
    words::{form, listed},
};

pub fn examine(case: &mut Case<'_>) {
    name_unmade_networks(case);
    name_dropped_forwarding(case);
    name_broken_paths(case, Check::Pod);
    name_broken_paths(case, Check::FullSize);
    name_deaf_hosts(case);
    name_lost_routes(case);
}

fn says(case: &Case<'_>, places: &[usize], words: &str) -> Vec<String> {
    places.iter().map(|&place| format!("host {}: {words}", case.name(place))).collect()
}

fn name_unmade_networks(case: &mut Case<'_>) {
    for (place, defect) in case.defects() {
        let Defect::NoPodNetwork { error } = defect else { continue };
        if case.without_pod_network.insert(place) {
            let name = case.name(place);
            let found = Found {
                summary: format!("{name} cannot give pods a network"),
                advice: format!(
                    "Mend what the evidence names. The agent keeps trying: see `formwork host logs {name}`."
                ),
                evidence: says(case, &[place], error),
            };
            case.add(&[place], "network", found);
        }
    }
}

fn name_dropped_forwarding(case: &mut Case<'_>) {
    let places = case.having(|defect| *defect == Defect::NoForwarding);
    if places.is_empty() {
        return;
    }
    let names = case.names(&places);
    let found = Found {
        summary: format!("{names} {} forwarded traffic, so pods there reach nothing", form(&places, "drops", "drop")),
        advice: format!(
            "Let the pod networks through the forward chains of {names}: look for a rule or a policy that drops, in `nft \
             list ruleset` and `iptables -S FORWARD`."
        ),
        evidence: says(case, &places, "a packet from a pod's namespace is not forwarded, not even back to that pod"),
    };
    case.add(&places, "network", found);
    case.without_pod_network.extend(places);
}

fn name_broken_paths(case: &mut Case<'_>, check: Check) {
    let mut edges = case.edges(check);
    edges.retain(|edge| {
        let is_explained = [edge.from, edge.to].iter().any(|place| case.without_pod_network.contains(place));
        let is_of_size = !case.fails(edge.from, edge.to, Check::Pod);
        let is_meant = if check == Check::Pod {
            !case.fails(edge.from, edge.to, Check::Tunnel) || edge.probe.is_lasting
        } else {
            is_of_size
        };
        is_meant && !is_explained && is_of_the_path(case, edge)
    });
    for place in locate(case, check, edges.clone()) {
        let members = place.members();
        let names = case.names(&members);
        let position = position(case, &place);
        let (summary, advice) = match check {
            Check::Pod => (
                format!("Pods' packets are dropped {position}"),
                format!("Let the pod networks through the forward chains of {names}, to and from the link formwork0."),
            ),
            _ => (
                format!("Full-size packets are lost {position}, and small ones pass"),
                format!("The MTU has shrunk. Give the link and the switch port of {names} the MTU of the other nodes."),
            ),
        };
        case.add(&members, "network", Found { summary, advice, evidence: evidence(case, &place, &edges) });
        case.without_pod_network.extend(members);
    }
}

/// Faults between a pod and its own node.
fn name_deaf_hosts(case: &mut Case<'_>) {
    let unexplained = |defect: Defect, service: NodeService| {
        let mut places = case.having(|it| *it == defect);
        places.retain(|&place| case.is_well(place, service) && !case.without_pod_network.contains(&place));
        places
    };
    let without_dns = unexplained(Defect::NoDns, NodeService::Dns);
    let mut without_services = unexplained(Defect::NoServices, NodeService::Proxy);
    without_services.retain(|place| case.has_api() && !case.without_api.contains(place));
    if !without_dns.is_empty() {
        let names = case.names(&without_dns);
        let found = Found {
            summary: format!("Pods on {names} get no answer from DNS, though CoreDNS runs"),
            advice: format!("Let pods reach port 53 of {} in the firewall of {names}.", resolver_addresses()[0]),
            evidence: says(case, &without_dns, "a pod's lookup of kubernetes.default gets no address"),
        };
        case.add(&without_dns, "dns", found);
    }
    // A firewall that admits nothing from pods is one fault.
    without_services.retain(|place| !without_dns.contains(place));
    if !without_services.is_empty() {
        let names = case.names(&without_services);
        let found = Found {
            summary: format!("Services do not work for pods on {names}, though kube-proxy runs"),
            advice: format!(
                "Read `formwork host logs {} kube-proxy`: after the API has been away, it can need a minute to catch up. \
                 If it has no errors, look for another program on {names} that flushes or overrules its packet rules, \
                 or drops what pods send to a Service.",
                case.name(without_services[0])
            ),
            evidence: says(case, &without_services, "a pod's connection to the Service kubernetes gets no answer"),
        };
        case.add(&without_services, "network", found);
    }
}

fn name_lost_routes(case: &mut Case<'_>) {
    for (place, defect) in case.defects() {
        let name = case.name(place);
        let found = match defect {
            Defect::DefaultRouteLost { route } => Found {
                summary: format!("{name} has lost its default route, so it and its pods reach no other network"),
                advice: format!(
                    "Give it back with `ip route add {route}`, and make that permanent. If {name} is meant to have none, \
                     restart its agent."
                ),
                evidence: says(case, &[place], &format!("it had the route {route}")),
            },
            Defect::PodsUnrouted { pods } if !case.without_pod_network.contains(&place) => Found {
                summary: format!("{name} has lost its route to {} {}", form(pods, "the pod", "the pods"), listed(pods)),
                advice: format!(
                    "Delete {}, so that a new one takes its place. Look for a program on {name} that removes routes.",
                    form(pods, "that pod", "each of those pods")
                ),
                evidence: says(case, &[place], "a pod's link is there, and no route leads into it"),
            },
            _ => continue,
        };
        case.add(&[place], "network", found);
    }
}
