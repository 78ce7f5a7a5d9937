//! What is known so far about one cluster, and what the faults found so far explain.

use std::collections::{BTreeSet, HashMap};

use formwork_api::node::vitals::{Activity, Check, Defect, FailedProbe, NodeService, ServiceState, Vitals};

use crate::{Cluster, Fault, Member, Plan, Presence, words::listed};

/// A cause quotes no more than this.
const MOST_EVIDENCE: usize = 12;

/// A probe that fails. Members are known by their places in [`Cluster::members`].
#[derive(Clone, Copy)]
pub struct Edge<'a> {
    pub from: usize,
    pub to: usize,
    pub probe: &'a FailedProbe,
}

pub struct Case<'a> {
    pub cluster: &'a Cluster<'a>,
    pub plan: Plan,
    edges: Vec<Edge<'a>>,
    failing: BTreeSet<(usize, usize, Check)>,
    /// Nothing that they say, or that is said of them, counts any more.
    pub gone: BTreeSet<usize>,
    /// The services whose failure follows from a known fault.
    pub explained: BTreeSet<(usize, NodeService)>,
    /// The members on which a known fault keeps pods from the network.
    pub without_pod_network: BTreeSet<usize>,
    /// The members that a known fault keeps from the API.
    pub without_api: BTreeSet<usize>,
    faults: Vec<Fault>,
}

impl<'a> Case<'a> {
    pub fn new(cluster: &'a Cluster<'a>) -> Self {
        let members = &cluster.members;
        let places: HashMap<&str, usize> = members.iter().enumerate().map(|(place, it)| (it.name, place)).collect();
        let mut edges = Vec::new();
        for (from, member) in members.iter().enumerate().filter(|(_, it)| it.presence != Presence::Silent) {
            for probe in member.vitals.iter().flat_map(|vitals| &vitals.failed_probes) {
                edges.extend(places.get(probe.peer.as_str()).map(|&to| Edge { from, to, probe }));
            }
        }
        Self {
            cluster,
            plan: Plan::new(cluster.shape, members.iter().map(|member| member.control_plane)),
            failing: edges.iter().map(|edge| (edge.from, edge.to, edge.probe.check)).collect(),
            edges,
            gone: (0..members.len()).filter(|&place| members[place].presence == Presence::Excused).collect(),
            explained: BTreeSet::new(),
            without_pod_network: BTreeSet::new(),
            without_api: BTreeSet::new(),
            faults: Vec::new(),
        }
    }

    pub fn member(&self, place: usize) -> &'a Member<'a> {
        &self.cluster.members[place]
    }

    pub fn name(&self, place: usize) -> &'a str {
        self.member(place).name
    }

    pub fn names(&self, places: &[usize]) -> String {
        listed(places.iter().map(|&place| self.name(place)))
    }

    /// The members that still count.
    pub fn places(&self) -> Vec<usize> {
        (0..self.cluster.members.len()).filter(|place| !self.gone.contains(place)).collect()
    }

    pub fn control_planes(&self) -> Vec<usize> {
        (0..self.cluster.members.len()).filter(|&place| self.member(place).control_plane).collect()
    }

    pub fn vitals(&self, place: usize) -> Option<&'a Vitals> {
        let member = self.member(place);
        member.vitals.filter(|_| member.presence != Presence::Silent && !self.gone.contains(&place))
    }

    pub fn activity(&self, place: usize) -> Activity {
        self.vitals(place).map(|vitals| vitals.activity).unwrap_or_default()
    }

    pub fn defects(&self) -> Vec<(usize, &'a Defect)> {
        let of = |place: usize| self.vitals(place).into_iter().flat_map(|it| &it.defects).map(move |it| (place, it));
        self.places().into_iter().flat_map(of).collect()
    }

    /// The members that have a defect of this kind.
    pub fn having(&self, is_meant: impl Fn(&Defect) -> bool) -> Vec<usize> {
        let mut places: Vec<usize> = self.defects().into_iter().filter(|it| is_meant(it.1)).map(|it| it.0).collect();
        places.dedup();
        places
    }

    pub fn state(&self, place: usize, service: NodeService) -> Option<ServiceState> {
        Some(self.vitals(place)?.service(service)?.state)
    }

    /// Whether the service works, and has not just been restarted.
    pub fn is_well(&self, place: usize, service: NodeService) -> bool {
        self.state(place, service) == Some(ServiceState::Healthy) && self.activity(place) == Activity::Steady
    }

    /// Whether a node that gets no answer from the API has a fault of its own.
    pub fn has_api(&self) -> bool {
        self.control_planes().into_iter().any(|place| self.is_well(place, NodeService::ApiServer))
    }

    /// The failures of one check between members that still count.
    pub fn edges(&self, check: Check) -> Vec<Edge<'a>> {
        let counts = |edge: &&Edge<'_>| !self.gone.contains(&edge.from) && !self.gone.contains(&edge.to);
        self.edges.iter().filter(|edge| edge.probe.check == check).filter(counts).copied().collect()
    }

    pub fn failing_checks(&self) -> BTreeSet<Check> {
        self.edges.iter().map(|edge| edge.probe.check).collect()
    }

    pub fn fails(&self, from: usize, to: usize, check: Check) -> bool {
        self.failing.contains(&(from, to, check)) || self.failing.contains(&(from, to, Check::Anything))
    }

    /// Whether this has been tried between two members that still count, and has passed.
    pub fn passes(&self, from: usize, to: usize, check: Check) -> bool {
        let is_tried = from != to && self.vitals(from).is_some() && !self.gone.contains(&to);
        is_tried && self.plan.has(from, to, check) && !self.fails(from, to, check)
    }

    pub fn explain(&mut self, places: &[usize], services: &[NodeService]) {
        self.explained.extend(places.iter().flat_map(|&place| services.iter().map(move |&service| (place, service))));
    }

    /// What the failed ones of these services last said on these members.
    pub fn words_of(&self, places: &[usize], services: &[NodeService]) -> Vec<String> {
        let mut lines = Vec::new();
        for &place in places {
            let all = self.vitals(place).into_iter().flat_map(|vitals| &vitals.services);
            for service in all.filter(|it| services.contains(&it.name) && it.state.has_failed()) {
                let name = self.name(place);
                lines.push(format!("host {name}: {} {}", service.name, service.detail));
                if !service.last_error.is_empty() {
                    lines.push(format!("{} on {name}: {}", service.name, service.last_error));
                }
            }
        }
        lines
    }

    pub fn add(&mut self, places: &[usize], operator: &'static str, found: Found) {
        let Found { summary, advice, mut evidence } = found;
        if evidence.len() > MOST_EVIDENCE {
            let more = evidence.split_off(MOST_EVIDENCE).len();
            evidence.push(format!("and {more} more of the kind"));
        }
        let hosts = places.iter().map(|&place| self.name(place).to_owned()).collect();
        self.faults.push(Fault { hosts, operator, summary, advice, evidence });
    }

    pub fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    pub fn into_faults(self) -> Vec<Fault> {
        self.faults
    }
}

/// A fault in words.
pub struct Found {
    pub summary: String,
    pub advice: String,
    pub evidence: Vec<String>,
}
