//! Which end is at fault, when probes between members fail.

use std::collections::{BTreeMap, BTreeSet};

use formwork_api::node::vitals::{Check, Failure};

use crate::case::{Case, Edge};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// These members' own firewalls do not let the probe out.
    Senders(Vec<usize>),
    Members(Vec<usize>),
    /// From the first to the second. Each has no trouble with any other member, or there is no other to ask.
    Between(usize, usize),
    /// It passes between no two members.
    Everywhere(Vec<usize>),
}

impl Place {
    pub fn members(&self) -> Vec<usize> {
        match self {
            Self::Senders(places) | Self::Members(places) | Self::Everywhere(places) => places.clone(),
            Self::Between(from, to) => vec![*to, *from],
        }
    }

    pub fn explains(&self, edge: &Edge<'_>) -> bool {
        match *self {
            Self::Between(one, other) => [(one, other), (other, one)].contains(&(edge.from, edge.to)),
            _ => self.members().iter().any(|&place| touches(edge, place)),
        }
    }
}

fn touches(edge: &Edge<'_>, place: usize) -> bool {
    edge.from == place || edge.to == place
}

/// The member that fails with the most others, if that is more than one. Of equals, it is the one that does not answer.
fn most_common(edges: &[Edge<'_>]) -> Option<usize> {
    let mut members: BTreeMap<usize, (BTreeSet<usize>, usize)> = BTreeMap::new();
    for edge in edges {
        members.entry(edge.from).or_default().0.insert(edge.to);
        let (peers, unanswered) = members.entry(edge.to).or_default();
        peers.insert(edge.from);
        *unanswered += 1;
    }
    let shared = members.into_iter().filter(|(_, (peers, _))| peers.len() > 1);
    shared.max_by_key(|(_, (peers, unanswered))| (peers.len(), *unanswered)).map(|(place, _)| place)
}

/// The fewest places that account for all of `edges`, which are failures of one check.
pub fn locate(case: &Case<'_>, check: Check, mut edges: Vec<Edge<'_>>) -> Vec<Place> {
    let involved: BTreeSet<usize> = edges.iter().flat_map(|edge| [edge.from, edge.to]).collect();
    let mut found = Vec::new();

    let forbidden = edges.iter().filter(|edge| edge.probe.failure == Failure::Forbidden);
    let senders: BTreeSet<usize> = forbidden.map(|edge| edge.from).collect();
    edges.retain(|edge| !senders.iter().any(|&place| touches(edge, place)));
    found.extend((!senders.is_empty()).then(|| Place::Senders(senders.into_iter().collect())));

    // A member that does not reach its own port needs no other witness.
    let mut blamed: BTreeSet<usize> = edges.iter().filter(|edge| edge.from == edge.to).map(|edge| edge.to).collect();
    let is_proven = !blamed.is_empty();
    loop {
        edges.retain(|edge| !blamed.contains(&edge.from) && !blamed.contains(&edge.to));
        match most_common(&edges) {
            Some(place) => blamed.insert(place),
            None => break,
        };
    }

    let places = case.places();
    let mut pairs = BTreeSet::new();
    for edge in &edges {
        let reaches_another = places.iter().any(|&other| case.passes(edge.from, other, check));
        let another_reaches = places.iter().any(|&other| case.passes(other, edge.to, check));
        match (reaches_another, another_reaches) {
            (true, false) => _ = blamed.insert(edge.to),
            (false, true) => _ = blamed.insert(edge.from),
            // Further members may be about to report the same.
            _ if !edge.probe.is_lasting || pairs.contains(&Place::Between(edge.to, edge.from)) => {}
            _ => _ = pairs.insert(Place::Between(edge.from, edge.to)),
        }
    }
    let is_widespread = !is_proven && !blamed.is_empty() && (blamed.len() > 1 || !edges.is_empty());
    let passes_anywhere = || places.iter().any(|&from| places.iter().any(|&to| case.passes(from, to, check)));
    if is_widespread && !passes_anywhere() {
        found.push(Place::Everywhere(involved.into_iter().collect()));
        return found;
    }
    found.extend((!blamed.is_empty()).then(|| Place::Members(blamed.into_iter().collect())));
    found.extend(pairs);
    found
}

/// A sentence for each probe that fails because of this place.
pub fn evidence(case: &Case<'_>, place: &Place, edges: &[Edge<'_>]) -> Vec<String> {
    let sentence = |edge: &Edge<'_>| {
        let to = case.member(edge.to);
        let what = crate::describe(edge.probe.check);
        let outcome = match &edge.probe.failure {
            Failure::Unanswered => "gets no answer".into(),
            Failure::Refused => "is refused".into(),
            Failure::Forbidden => "is dropped by the sender's firewall".into(),
            Failure::Answered(trouble) => format!("finds that it {trouble}"),
        };
        format!("from {} to {} ({}): {what} {outcome}", case.name(edge.from), to.name, to.address)
    };
    edges.iter().filter(|edge| place.explains(edge)).map(sentence).collect()
}
