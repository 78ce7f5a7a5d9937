//! One node's packet rules, in terms that nftables and iptables share.
//!
//! Every pod's packets are routed by its node, so the first packet of a connection meets the rules of the source's node
//! as it leaves, and those of the destination's as it enters. An address of this node's range that no rule names is
//! closed: that is what keeps a new pod from being open before its policies are known.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;

use crate::{
    addresses::{AddressSet, Family},
    decide::{Allowance, Decider, Layout, Objects, Peers, Ports, SetId, in_namespace},
    objects::{Direction, Name, Protocol},
};

/// A pod that has been given a network on this node.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalPod {
    pub name: Name,
    pub uid: String,
    /// The node's end of its link. It goes into rules as it is.
    pub link: String,
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug)]
pub struct PodNetwork {
    /// The cluster's, one of each family.
    pub networks: Vec<IpNet>,
    /// This node's share of each.
    pub own_ranges: Vec<IpNet>,
    pub tunnel_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Source,
    Destination,
}

#[derive(Clone, Debug)]
pub(crate) enum Match {
    Established,
    NeighbourDiscovery(u8),
    FromLink(String),
    ToLink(String),
    In(Side, IpNet),
    NotIn(Side, IpNet),
    /// With the addresses of one family.
    InSet(Side, SetId, Family),
    Ports(Ports),
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// This chain has nothing against the packet.
    Return,
    Drop,
    /// Comes back unless the packet is dropped.
    Jump(String),
    /// That chain decides in this one's place.
    Goto(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Rule(pub Vec<Match>, pub Action);

#[derive(Clone, Debug)]
pub(crate) struct Chain {
    pub name: String,
    pub rules: Vec<Rule>,
}

/// The chains that the kernel's hooks of these names call.
pub(crate) const HOOKS: [&str; 2] = ["forward", "input"];
const LEAVING: &str = "leaving";
const ENTERING: &str = "entering";
/// ICMPv6's solicitation and advertisement.
const NEIGHBOUR_DISCOVERY: [u8; 2] = [135, 136];

pub struct Filter {
    pub(crate) chains: Vec<Chain>,
    pub(crate) sets: Vec<Arc<AddressSet>>,
}

/// The chain that decides for a pod in one direction, or `None` where it is not isolated.
type Gate = Option<String>;

struct OpenPod<'a> {
    pod: &'a LocalPod,
    egress: Gate,
    ingress: Gate,
}

impl Filter {
    /// Leaves these pods alone, and closes every later one. It serves until the cluster's objects are known.
    pub fn closed_to_new_pods(network: &PodNetwork, pods: &[LocalPod]) -> Self {
        let open: Vec<OpenPod<'_>> = pods.iter().map(|pod| OpenPod { pod, egress: None, ingress: None }).collect();
        Self { chains: main_chains(network, pods, &open), sets: Vec::new() }
    }

    pub fn new(network: &PodNetwork, pods: &[LocalPod], objects: Objects<'_>, layout: &Layout) -> Self {
        let mut decider = Decider::new(objects, layout);
        let mut gates = Gates::default();
        let mut open = Vec::new();
        for local in undisputed(pods, objects) {
            let namespace = local.name.namespace.as_str();
            let Some(pod) = objects.pods.get(&local.name).filter(|pod| pod.uid == local.uid) else {
                // Its labels are not known yet, and matter only where there are policies.
                if in_namespace(objects.policies, namespace).next().is_none() {
                    open.push(OpenPod { pod: local, egress: None, ingress: None });
                }
                continue;
            };
            let [egress, ingress] = [Direction::Egress, Direction::Ingress].map(|direction| {
                let isolation = decider.isolation(namespace, pod, direction);
                let is_isolated = !isolation.is_empty();
                let allowances = isolation.into_iter().flat_map(|(_, allowances)| allowances);
                is_isolated.then(|| gates.chain_for(direction, allowances.collect()))
            });
            open.push(OpenPod { pod: local, egress, ingress });
        }
        let mut chains = gates.chains;
        chains.extend(main_chains(network, pods, &open));
        Self { chains, sets: decider.sets }
    }
}

/// Other nodes take an address for that of the pod which the API shows with it. Until that is corrected, as after a
/// reboot, the pod that really has it must not pass for the other.
fn undisputed<'a>(pods: &'a [LocalPod], objects: Objects<'_>) -> Vec<&'a LocalPod> {
    let local: HashSet<IpAddr> = pods.iter().flat_map(|pod| pod.addresses.iter().copied()).collect();
    let claims = objects.pods.values().flat_map(|pod| pod.addresses.iter().map(move |address| (address, &pod.uid)));
    let claims: Vec<(&IpAddr, &String)> = claims.filter(|(address, _)| local.contains(address)).collect();
    let is_disputed =
        |pod: &LocalPod| claims.iter().any(|&(address, uid)| pod.addresses.contains(address) && *uid != pod.uid);
    pods.iter().filter(|pod| !is_disputed(pod)).collect()
}

/// Pods that are allowed the same share a chain.
#[derive(Default)]
struct Gates {
    chains: Vec<Chain>,
    names: HashMap<(Direction, BTreeSet<Allowance>), String>,
}

impl Gates {
    fn chain_for(&mut self, direction: Direction, allowances: BTreeSet<Allowance>) -> String {
        let side = if direction == Direction::Ingress { Side::Source } else { Side::Destination };
        let add = |(_, allowances): &(Direction, BTreeSet<Allowance>)| {
            let mut rules = Vec::new();
            for &Allowance { peers, ports } in allowances {
                let ports = Match::Ports(ports);
                match peers {
                    Peers::Any => rules.push(Rule(vec![ports], Action::Return)),
                    Peers::Among(set) => rules.extend(
                        [Family::Ipv4, Family::Ipv6]
                            .map(|family| Rule(vec![Match::InSet(side, set, family), ports.clone()], Action::Return)),
                    ),
                }
            }
            rules.push(Rule(Vec::new(), Action::Drop));
            let name = format!("pod{}", self.chains.len());
            self.chains.push(Chain { name: name.clone(), rules });
            name
        };
        self.names.entry((direction, allowances)).or_insert_with_key(add).clone()
    }
}

/// Each comes after those that it calls.
fn main_chains(network: &PodNetwork, pods: &[LocalPod], open: &[OpenPod<'_>]) -> Vec<Chain> {
    let pass = |matched: Match| Rule(vec![matched], Action::Return);
    let jump = |chain: &str| Rule(Vec::new(), Action::Jump(chain.into()));
    let mut leaving = Vec::new();
    let mut entering = Vec::new();
    let mut forward = vec![pass(Match::Established)];
    // Masqueraded, a pod's packet would pass for its node's at the tunnel of another, with any packet inside.
    for &pods in &network.networks {
        let port = network.tunnel_port;
        let tunnel = Match::Ports(Ports::Range { protocol: Protocol::Udp, first: port, last: port });
        forward.push(Rule(
            vec![Match::In(Side::Source, pods), Match::NotIn(Side::Destination, pods), tunnel],
            Action::Drop,
        ));
    }
    for OpenPod { pod, egress, ingress } in open {
        for &address in &pod.addresses {
            let from = [Match::FromLink(pod.link.clone()), Match::In(Side::Source, address.into())];
            let to = [Match::ToLink(pod.link.clone()), Match::In(Side::Destination, address.into())];
            for (rules, matches, gate) in [(&mut leaving, &from, egress), (&mut entering, &to, ingress)] {
                // A pod reaches itself through a Service.
                if gate.is_some() {
                    rules.push(Rule([from.clone(), to.clone()].concat(), Action::Return));
                }
                rules.push(Rule(matches.to_vec(), gate.clone().map_or(Action::Return, Action::Goto)));
            }
        }
    }
    // No pod sends under another's address.
    leaving.extend(pods.iter().map(|pod| Rule(vec![Match::FromLink(pod.link.clone())], Action::Drop)));
    for &range in &network.own_ranges {
        leaving.push(Rule(vec![Match::In(Side::Source, range)], Action::Drop));
        entering.push(Rule(vec![Match::In(Side::Destination, range)], Action::Drop));
    }
    forward.extend([jump(LEAVING), jump(ENTERING)]);
    let mut input = vec![pass(Match::Established), pass(Match::FromLink("lo".into()))];
    input.extend(NEIGHBOUR_DISCOVERY.map(|kind| pass(Match::NeighbourDiscovery(kind))));
    input.push(jump(LEAVING));
    let chains = [(LEAVING, leaving), (ENTERING, entering), (HOOKS[0], forward), (HOOKS[1], input)];
    chains.map(|(name, rules)| Chain { name: name.into(), rules }).into()
}
