//! Ports and protocols that do not pass between machines which otherwise reach each other.

use std::collections::BTreeMap;

use formwork_api::{
    formation::Purpose,
    node::{
        spec::API_PORT,
        traffic::{
            CONTROLLER_MANAGER_PORT, DNS_READY_PORT, ETCD_PEER_PORT, ETCD_PORT, KUBELET_PORT, OVERLAY_PORT,
            PROXY_HEALTH_PORT, Port, SCHEDULER_PORT,
        },
        vitals::{Activity, Check, Failure, NodeService},
    },
};

use crate::{
    case::{Case, Edge, Found},
    locate::{Place, evidence, locate},
    words::{form, listed},
};

/// What listens on a port, and its operator.
fn owner(port: u16) -> Option<(NodeService, &'static str)> {
    Some(match port {
        ETCD_PORT | ETCD_PEER_PORT => (NodeService::Etcd, "etcd"),
        API_PORT => (NodeService::ApiServer, "kube-apiserver"),
        CONTROLLER_MANAGER_PORT => (NodeService::ControllerManager, "kube-controller-manager"),
        SCHEDULER_PORT => (NodeService::Scheduler, "kube-scheduler"),
        KUBELET_PORT => (NodeService::Kubelet, "nodes"),
        PROXY_HEALTH_PORT => (NodeService::Proxy, "network"),
        DNS_READY_PORT => (NodeService::Dns, "dns"),
        _ => return None,
    })
}

/// Whether the failure of a check that the peer's agent has to answer says anything about the path.
pub fn is_of_the_path(case: &Case<'_>, edge: &Edge<'_>) -> bool {
    let is_mutual = case.fails(edge.to, edge.from, edge.probe.check);
    let is_proven = edge.probe.failure == Failure::Forbidden;
    let is_steady = |place: usize| case.vitals(place).is_some_and(|vitals| vitals.activity == Activity::Steady);
    is_proven || is_steady(edge.from) && is_steady(edge.to) && (is_mutual || edge.probe.is_lasting)
}

fn blocked_edges<'a>(case: &Case<'a>, check: Check) -> Vec<Edge<'a>> {
    let is_blocked = |edge: &Edge<'a>| match check {
        // Where nothing listens, a connection is refused without any firewall.
        Check::Tcp(port) if edge.probe.failure == Failure::Refused => {
            owner(port).is_some_and(|(service, _)| case.is_well(edge.to, service))
        }
        Check::Tcp(_) | Check::Ping(Purpose::Mgmt) => true,
        Check::Vrrp => is_of_the_path(case, edge),
        // A ping through the tunnel also fails where only pings are blocked.
        Check::Tunnel => {
            case.fails(edge.from, edge.to, Check::Pod)
                && case.fails(edge.to, edge.from, Check::Pod)
                && !case.without_pod_network.contains(&edge.from)
                && !case.without_pod_network.contains(&edge.to)
        }
        _ => false,
    };
    case.edges(check).into_iter().filter(is_blocked).collect()
}

pub fn examine(case: &mut Case<'_>) {
    name_broken_networks(case);
    // What is blocked in the same place is one fault: one firewall's doing.
    let mut places: BTreeMap<Place, (Vec<Check>, Vec<String>)> = BTreeMap::new();
    for check in case.failing_checks() {
        let edges = blocked_edges(case, check);
        for place in locate(case, check, edges.clone()) {
            let said = evidence(case, &place, &edges);
            let (checks, all_said) = places.entry(place).or_default();
            checks.push(check);
            all_said.extend(said);
        }
    }
    for (place, (checks, evidence)) in places {
        name_block(case, &place, &checks, evidence);
    }
}

fn name_broken_networks(case: &mut Case<'_>) {
    for network in [Purpose::Storage, Purpose::Overlay] {
        let check = Check::Ping(network);
        let mut edges = case.edges(check);
        edges.retain(|edge| !case.fails(edge.from, edge.to, Check::Ping(Purpose::Mgmt)));
        for place in locate(case, check, edges.clone()) {
            let members = place.members();
            let found = Found {
                summary: format!("The {network} network does not work {}", position(case, &place)),
                advice: format!(
                    "Check the cable, the switch port and its VLAN for that network on {}.",
                    case.names(&members)
                ),
                evidence: evidence(case, &place, &edges),
            };
            case.add(&members, "network", found);
            if network == Purpose::Overlay {
                case.without_pod_network.extend(members);
            }
        }
    }
}

pub fn position(case: &Case<'_>, place: &Place) -> String {
    match place {
        Place::Senders(members) => format!("on the way out of {}", case.names(members)),
        Place::Members(members) => format!("on {}", case.names(members)),
        Place::Between(from, to) => format!("between {} and {}", case.name(*from), case.name(*to)),
        Place::Everywhere(_) => "between all nodes".into(),
    }
}

fn traffic(check: Check) -> String {
    match check {
        Check::Tcp(port) => match owner(port) {
            Some((service, _)) => format!("port {} ({service})", Port::Tcp(port)),
            None => format!("port {}", Port::Tcp(port)),
        },
        Check::Tunnel => format!("port {} (the pod network)", Port::Udp(OVERLAY_PORT)),
        Check::Vrrp => Port::Vrrp.to_string(),
        _ => "ICMP".into(),
    }
}

fn name_block(case: &mut Case<'_>, place: &Place, checks: &[Check], mut evidence: Vec<String>) {
    let members = place.members();
    let what = listed(checks.iter().map(|&check| traffic(check)));
    let mut operator = "network";
    for &check in checks.iter().rev() {
        match check {
            Check::Tcp(port) => {
                let Some((service, own_operator)) = owner(port) else { continue };
                operator = own_operator;
                evidence.extend(case.words_of(&members, &[service]));
                case.explain(&members, &[service]);
                if port == API_PORT {
                    // The VIP may be on the member that is blocked.
                    case.without_api.extend(case.places());
                }
            }
            Check::Tunnel => case.without_pod_network.extend(&members),
            Check::Vrrp => operator = "vips",
            _ => {}
        }
    }
    let whose = match place {
        Place::Senders(_) => format!("The firewall of {} drops it on the way out", case.names(&members)),
        Place::Members(_) => format!("Look at the firewall of {} first, then at the switch", case.names(&members)),
        Place::Between(..) => "Look at both hosts' firewalls, and at the way between them".into(),
        Place::Everywhere(_) => "Look for a rule that all the hosts or the switches share".into(),
    };
    let mut summary = format!("{what} {} blocked {}", form(checks, "is", "are"), position(case, place));
    summary[..1].make_ascii_uppercase();
    let advice = format!("Let {what} pass between the nodes. {whose}. Nothing needs a restart.");
    case.add(&members, operator, Found { summary, advice, evidence });
}
