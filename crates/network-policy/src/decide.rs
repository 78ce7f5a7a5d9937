//! From the policies that select a pod to the addresses and ports that it may talk to.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;

use crate::{
    addresses::AddressSet,
    objects::{Direction, Name, Namespace, NumberOrName, Peer, Pod, Policy, Protocol, Rule, RulePort},
    selector::{Labels, Selector},
};

const DNS_PORT: u16 = 53;
/// The resolvers are no pods, but policies find them where other clusters have CoreDNS.
const DNS_NAMESPACE: &str = "kube-system";
const DNS_LABEL: (&str, &str) = ("k8s-app", "kube-dns");
const DNS_PORTS: [(Protocol, &str); 2] = [(Protocol::Udp, "dns"), (Protocol::Tcp, "dns-tcp")];

#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub policies: &'a BTreeMap<Name, Policy>,
    pub pods: &'a BTreeMap<Name, Pod>,
    pub namespaces: &'a BTreeMap<Name, Namespace>,
}

/// The addresses that have a meaning of their own in the pod network.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Where a pod reaches the cluster's DNS.
    pub resolvers: Vec<IpAddr>,
    /// By a node's address, the one from which pods of other nodes see it come.
    pub tunnel_ends: BTreeMap<IpAddr, IpAddr>,
}

/// A place in [`Decider::sets`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SetId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Peers {
    Any,
    Among(SetId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Ports {
    /// Protocols without ports too.
    Any,
    OfProtocol(Protocol),
    Range {
        protocol: Protocol,
        first: u16,
        last: u16,
    },
}

impl Ports {
    fn one(protocol: Protocol, port: u16) -> Self {
        Self::Range { protocol, first: port, last: port }
    }

    pub fn admit(self, wanted: Protocol, port: u16) -> bool {
        match self {
            Self::Any => true,
            Self::OfProtocol(protocol) => protocol == wanted,
            Self::Range { protocol, first, last } => protocol == wanted && (first..=last).contains(&port),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Allowance {
    pub peers: Peers,
    pub ports: Ports,
}

/// The policies that select a pod, each with what it allows. With none, the pod is not isolated.
pub type Isolation<'a> = Vec<(&'a Name, Vec<Allowance>)>;

/// What a rule's port stands for, before any pod is looked at.
enum Wanted<'a> {
    Numbered(Ports),
    Named(Protocol, &'a str),
}

impl Rule {
    fn wanted(&self) -> Vec<Wanted<'_>> {
        fn of(port: &RulePort) -> Wanted<'_> {
            let protocol = port.protocol;
            match &port.port {
                None => Wanted::Numbered(Ports::OfProtocol(protocol)),
                Some(NumberOrName::Name(name)) => Wanted::Named(protocol, name),
                &Some(NumberOrName::Number(first)) => {
                    Wanted::Numbered(Ports::Range { protocol, first, last: port.end_port.unwrap_or(first) })
                }
            }
        }
        if self.ports.is_empty() { vec![Wanted::Numbered(Ports::Any)] } else { self.ports.iter().map(of).collect() }
    }
}

pub fn in_namespace<'a, T>(all: &'a BTreeMap<Name, T>, namespace: &'a str) -> impl Iterator<Item = (&'a Name, &'a T)> {
    all.range(Name::new(namespace, "")..).take_while(move |(name, _)| name.namespace == namespace)
}

/// The pods that have each key and value.
type LabelIndex<'a> = HashMap<(&'a String, &'a String), Vec<&'a Pod>>;

/// Works each list of peers out once, however many rules and pods have it.
pub struct Decider<'a> {
    objects: Objects<'a>,
    layout: &'a Layout,
    pub sets: Vec<Arc<AddressSet>>,
    set_ids: HashMap<Arc<AddressSet>, SetId>,
    resolved_peers: HashMap<(&'a str, &'a [Peer], Direction), Peers>,
    resolved_names: HashMap<(Peers, Protocol, &'a str), Vec<Allowance>>,
    /// By namespace, for those that a selector has asked about.
    by_label: HashMap<&'a str, LabelIndex<'a>>,
}

impl<'a> Decider<'a> {
    pub fn new(objects: Objects<'a>, layout: &'a Layout) -> Self {
        Self {
            objects,
            layout,
            sets: Vec::new(),
            set_ids: HashMap::new(),
            resolved_peers: HashMap::new(),
            resolved_names: HashMap::new(),
            by_label: HashMap::new(),
        }
    }

    pub fn includes(&self, peers: Peers, address: IpAddr) -> bool {
        match peers {
            Peers::Any => true,
            Peers::Among(SetId(index)) => self.sets[index].contains(address),
        }
    }

    pub fn isolation(&mut self, namespace: &'a str, pod: &Pod, direction: Direction) -> Isolation<'a> {
        let mut isolation = Vec::new();
        for (name, policy) in in_namespace(self.objects.policies, namespace) {
            let Some(rules) = policy.rules_for(pod, direction) else { continue };
            let allowances = rules.iter().flat_map(|rule| match direction {
                Direction::Ingress => self.ingress(namespace, rule, pod),
                Direction::Egress => self.egress(namespace, rule),
            });
            isolation.push((name, allowances.collect()));
        }
        isolation
    }

    /// A port's name is that of the pod's own port.
    fn ingress(&mut self, namespace: &'a str, rule: &'a Rule, pod: &Pod) -> Vec<Allowance> {
        let peers = self.peers(namespace, &rule.peers, Direction::Ingress);
        let ports = rule.wanted().into_iter().flat_map(|wanted| match wanted {
            Wanted::Numbered(ports) => vec![ports],
            Wanted::Named(protocol, name) => {
                pod.ports_named(name, protocol).map(|port| Ports::one(protocol, port)).collect()
            }
        });
        ports.map(|ports| Allowance { peers, ports }).collect()
    }

    /// A port's name may stand for another number at each peer.
    fn egress(&mut self, namespace: &'a str, rule: &'a Rule) -> Vec<Allowance> {
        let peers = self.peers(namespace, &rule.peers, Direction::Egress);
        let mut allowances = self.towards_resolvers(namespace, rule);
        for wanted in rule.wanted() {
            match wanted {
                Wanted::Numbered(ports) => allowances.push(Allowance { peers, ports }),
                Wanted::Named(protocol, name) => allowances.extend(self.towards_named_port(peers, protocol, name)),
            }
        }
        allowances
    }

    /// Only port 53, whatever else the rule allows: the resolvers' addresses are the node's.
    fn towards_resolvers(&mut self, namespace: &'a str, rule: &'a Rule) -> Vec<Allowance> {
        let labels = Labels::from([(DNS_LABEL.0.into(), DNS_LABEL.1.into())]);
        let selects_them = |peer: &Peer| {
            peer.pod_selector.as_ref().is_none_or(|selector| selector.matches(&labels))
                && self.namespaces_of(namespace, peer).contains(&DNS_NAMESPACE)
        };
        if !rule.peers.is_empty() && !rule.peers.iter().any(selects_them) {
            return Vec::new();
        }
        let peers = self.intern(self.layout.resolvers.iter().map(|&address| address.into()).collect());
        let wanted = rule.wanted();
        let allowed = DNS_PORTS.into_iter().filter(|&(protocol, name)| {
            wanted.iter().any(|wanted| match *wanted {
                Wanted::Numbered(ports) => ports.admit(protocol, DNS_PORT),
                Wanted::Named(its_protocol, its_name) => its_protocol == protocol && its_name == name,
            })
        });
        allowed.map(|(protocol, _)| Allowance { peers, ports: Ports::one(protocol, DNS_PORT) }).collect()
    }

    fn towards_named_port(&mut self, peers: Peers, protocol: Protocol, name: &'a str) -> Vec<Allowance> {
        if let Some(known) = self.resolved_names.get(&(peers, protocol, name)) {
            return known.clone();
        }
        let mut by_port = BTreeMap::<u16, Vec<IpNet>>::new();
        for pod in self.objects.pods.values() {
            for port in pod.ports_named(name, protocol) {
                let among_peers = pod.addresses.iter().filter(|&&address| self.includes(peers, address));
                by_port.entry(port).or_default().extend(among_peers.map(|&address| IpNet::from(address)));
            }
        }
        let allowance =
            |(port, networks)| Allowance { peers: self.intern(networks), ports: Ports::one(protocol, port) };
        let allowances: Vec<Allowance> = by_port.into_iter().map(allowance).collect();
        self.resolved_names.insert((peers, protocol, name), allowances.clone());
        allowances
    }

    fn peers(&mut self, namespace: &'a str, peers: &'a [Peer], direction: Direction) -> Peers {
        if peers.is_empty() {
            return Peers::Any;
        }
        if let Some(&known) = self.resolved_peers.get(&(namespace, peers, direction)) {
            return known;
        }
        let mut networks = Vec::new();
        for peer in peers {
            let block = peer.ip_block.as_ref().map_or(Vec::new(), |block| block.networks());
            if direction == Direction::Ingress {
                let ends = self.layout.tunnel_ends.iter();
                let admitted = ends.filter(|(node, _)| block.iter().any(|network| network.contains(*node)));
                networks.extend(admitted.map(|(_, &end)| IpNet::from(end)));
            }
            networks.extend(block);
            for namespace in self.namespaces_of(namespace, peer) {
                let pods = self.selected(namespace, peer.pod_selector.as_ref());
                networks.extend(pods.iter().flat_map(|pod| &pod.addresses).map(|&address| IpNet::from(address)));
            }
        }
        let resolved = self.intern(networks);
        self.resolved_peers.insert((namespace, peers, direction), resolved);
        resolved
    }

    /// A selector that requires a label is tried only on the pods that have it.
    fn selected(&mut self, namespace: &'a str, selector: Option<&'a Selector>) -> Vec<&'a Pod> {
        let all = in_namespace(self.objects.pods, namespace).map(|(_, pod)| pod);
        let Some(selector) = selector else { return all.collect() };
        let index = self.by_label.entry(namespace).or_insert_with(|| {
            let mut index = LabelIndex::new();
            for (_, pod) in in_namespace(self.objects.pods, namespace) {
                pod.labels.iter().for_each(|label| index.entry(label).or_default().push(pod));
            }
            index
        });
        let having = selector.required_labels().map(|label| index.get(&label).map_or(&[][..], Vec::as_slice));
        let mut pods = having.min_by_key(|pods| pods.len()).map_or_else(|| all.collect(), <[_]>::to_vec);
        pods.retain(|pod| selector.matches(&pod.labels));
        pods
    }

    /// Those in which a peer of a policy in `own` selects pods.
    fn namespaces_of(&self, own: &'a str, peer: &Peer) -> BTreeSet<&'a str> {
        match (&peer.namespace_selector, &peer.pod_selector) {
            (Some(selector), _) => {
                let selected = self.objects.namespaces.iter().filter(|(_, it)| selector.matches(it.labels()));
                selected.map(|(name, _)| name.name.as_str()).collect()
            }
            (None, Some(_)) => [own].into(),
            (None, None) => BTreeSet::new(),
        }
    }

    fn intern(&mut self, networks: Vec<IpNet>) -> Peers {
        let set = Arc::new(AddressSet::new(networks));
        let id = self.set_ids.entry(set.clone()).or_insert_with(|| {
            self.sets.push(set);
            SetId(self.sets.len() - 1)
        });
        Peers::Among(*id)
    }
}
