//! Sorting unhealthy operators into groups, one for each cause.
//!
//! Every question about the groups so far is answered from an index, so the work grows only as the operators do.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use formwork_api::node::{NODE_OPERATORS, add_ons::AddOn};
use jiff::{SignedDuration, Timestamp};

use super::{
    Finding,
    knowledge::{KNOWLEDGE, Operator, Pattern, Subject},
    symptom::{Clue, Patient, Quote},
};

/// An operator that failed this much earlier than another did not fail because of it. Operators wait up to some tens of
/// minutes before they admit to being degraded, so a shorter lead says nothing.
const TOO_EARLY: SignedDuration = SignedDuration::from_mins(30);

/// A cause and the operators that it explains.
pub struct Group<'a> {
    pub finding: Option<&'a Finding>,
    pub pattern: &'static Pattern,
    pub subject: Subject,
    /// The operators that show this cause themselves.
    pub witnesses: Vec<(&'a Patient<'a>, Clue<'a>)>,
    followers: Vec<(&'a Patient<'a>, Clue<'a>)>,
    onset: Option<Timestamp>,
}

impl<'a> Group<'a> {
    pub fn members(&self) -> impl Iterator<Item = &(&'a Patient<'a>, Clue<'a>)> {
        self.witnesses.iter().chain(&self.followers)
    }

    fn began_in_time_for(&self, patient: &Patient) -> bool {
        // An operator without a version has never worked, so its times tell only when it was created.
        if patient.status.version().is_none() {
            return true;
        }
        let failed = patient.fault_times().max();
        failed.zip(self.onset).is_none_or(|(failed, onset)| onset.duration_since(failed) <= TOO_EARLY)
    }
}

/// The groups, by their places in a list, that have one effect. If the one that began earliest is too late to explain
/// an operator, so are the rest.
#[derive(Clone, Copy)]
struct Sources {
    first: usize,
    earliest: usize,
}

/// The first group, and the group of each subject.
type OfPattern = (usize, BTreeMap<Subject, usize>);

#[derive(Default)]
pub struct Groups<'a> {
    list: Vec<Group<'a>>,
    /// By a pattern's id and the gist that tells apart faults which no pattern recognises.
    by_pattern: HashMap<(&'a str, &'a str), OfPattern>,
    /// By a node's names and addresses, in lower case.
    by_node: HashMap<String, usize>,
    /// By the first label of those names. Some operators use a node's full name and some the first label.
    by_label: HashMap<String, usize>,
    /// By the ids and effects that a pattern's `follows` names.
    by_effect: HashMap<&'static str, Sources>,
    /// For each operator that the table knows: whether it is unavailable, and the groups that it is in.
    by_operator: BTreeMap<&'static str, (bool, BTreeSet<usize>)>,
}

impl<'a> Groups<'a> {
    pub fn of_findings(findings: &'a [Finding]) -> Self {
        let mut groups = Self::default();
        for finding in findings {
            let pattern = KNOWLEDGE.pattern(if finding.node.is_empty() { "unknown" } else { "node-down" });
            let subject = finding.node.iter().take(1).map(|name| ("node".to_owned(), name.clone())).collect();
            let index = groups.begin(Some(finding), pattern, subject);
            groups.index_effects(index, None);
            if let Some(id) = finding.same_as {
                groups.by_pattern.entry((id, "")).or_insert((index, BTreeMap::new()));
            }
        }
        groups
    }

    fn begin(&mut self, finding: Option<&'a Finding>, pattern: &'static Pattern, subject: Subject) -> usize {
        let index = self.list.len();
        for name in subject.get("node").into_iter().chain(finding.into_iter().flat_map(|finding| &finding.node)) {
            let name = name.to_lowercase();
            if let Some((label, _)) = name.split_once('.') {
                self.by_label.entry(label.to_owned()).or_insert(index);
            }
            self.by_node.entry(name).or_insert(index);
        }
        let onset = finding.and_then(|finding| finding.since);
        self.list.push(Group { finding, pattern, subject, witnesses: Vec::new(), followers: Vec::new(), onset });
        index
    }

    fn index_effects(&mut self, index: usize, witness: Option<&'static Operator>) {
        let pattern = self.list[index].pattern;
        let of_witness = witness.into_iter().flat_map(|operator| &operator.effects);
        for effect in [&pattern.id].into_iter().chain(&pattern.effects).chain(of_witness) {
            let sources = self.by_effect.entry(effect).or_insert(Sources { first: index, earliest: index });
            sources.first = sources.first.min(index);
            if self.list[index].onset < self.list[sources.earliest].onset {
                sources.earliest = index;
            }
        }
    }

    fn index_member(&mut self, index: usize, patient: &Patient) {
        if let Some(operator) = KNOWLEDGE.operator(patient.name) {
            let entry = self.by_operator.entry(&operator.name).or_insert((patient.is_unavailable(), BTreeSet::new()));
            entry.1.insert(index);
        }
    }

    fn about_node(&self, name: &str) -> Option<usize> {
        let name = name.to_lowercase();
        let shorter = name.match_indices('.').filter_map(|(end, _)| self.by_node.get(&name[..end]));
        self.by_node.get(&name).into_iter().chain(self.by_label.get(&name)).chain(shorter).min().copied()
    }

    /// The first group about a node that the operator's messages name, and where they name it.
    fn named_by(&self, patient: &Patient<'a>) -> Option<(usize, Quote<'a>)> {
        if self.by_node.is_empty() {
            return None;
        }
        let named = patient.names().filter_map(|(name, quote)| Some((*self.by_node.get(&name.to_lowercase())?, quote)));
        named.min_by_key(|(index, _)| *index)
    }

    fn first_in_time(&self, candidates: impl Iterator<Item = usize>, patient: &Patient) -> Option<usize> {
        candidates.filter(|index| self.list[*index].began_in_time_for(patient)).min()
    }

    /// The group of the operator whose Service this one cannot reach.
    fn owning_service_of(&self, patient: &Patient) -> Option<usize> {
        self.by_operator.get(patient.service_owner()?)?.1.first().copied()
    }

    /// The first group that has hit an operator which this one needs.
    fn supporting(&self, patient: &Patient) -> Option<usize> {
        let needs = KNOWLEDGE.operator(patient.name).map_or(&[][..], |operator| &operator.needs);
        let layer = KNOWLEDGE.layer(patient.name);
        let needed = self.by_operator.iter().filter(|(name, (is_unavailable, _))| {
            let is_foundation = KNOWLEDGE.operator(name).is_some_and(|operator| operator.foundation);
            needs.iter().any(|need| need == *name)
                || (is_foundation && *is_unavailable && KNOWLEDGE.layer(name) < layer)
        });
        self.first_in_time(needed.flat_map(|(_, (_, groups))| groups).copied(), patient)
    }

    /// The first group that is known to bring about what this operator shows.
    fn bringing_about(&self, patient: &Patient) -> Option<usize> {
        let sources = patient.pattern.follows.iter().filter_map(|effect| self.by_effect.get(effect.as_str()));
        self.first_in_time(sources.flat_map(|sources| [sources.first, sources.earliest]), patient)
    }

    /// The group of another cause that explains the clue. The clue then quotes what ties it to that cause.
    fn explaining(&self, patient: &Patient<'a>, clue: &mut Clue<'a>) -> Option<usize> {
        let pattern = patient.pattern;
        if clue.subject.contains_key("node") || (!pattern.symptom && pattern.follows.is_empty()) {
            return None;
        }
        if let Some((index, quote)) = self.named_by(patient) {
            clue.quote = Some(quote);
            return Some(index);
        }
        if pattern.symptom
            && let Some(index) = self.owning_service_of(patient).or_else(|| self.supporting(patient))
        {
            return Some(index);
        }
        self.bringing_about(patient)
    }

    /// The group that accounts for an operator which shows only what one node's probes have found.
    fn outranking(&self, patient: &Patient<'a>) -> Option<usize> {
        let outranks = |index: &usize| self.list[*index].finding.is_some_and(|finding| finding.outranks_probes);
        if !NODE_OPERATORS.contains(&patient.name) && patient.name != AddOn::Metrics.operator() {
            return None;
        }
        // Such findings come first.
        let first = (!self.list.is_empty()).then_some(0).filter(outranks)?;
        Some(self.named_by(patient).map(|(index, _)| index).filter(outranks).unwrap_or(first))
    }

    /// Puts one clue under the cause that explains it best.
    pub fn place(&mut self, patient: &'a Patient<'a>, mut clue: Clue<'a>) {
        if let Some(index) = self.outranking(patient) {
            self.list[index].followers.push((patient, clue));
            return self.index_member(index, patient);
        }
        let pattern = patient.pattern;
        let quoted = clue.quote.as_ref().map(|quote| quote.gist()).filter(|gist| gist.contains(' '));
        let gist = match pattern.id.as_str() {
            "unknown" => quoted.unwrap_or(patient.name),
            // Without a subject, the same symptom in two operators does not show a common cause.
            "crash-loop" => patient.name,
            _ => "",
        };
        let key = (pattern.id.as_str(), gist);
        let same = self.by_pattern.get(&key).and_then(|(first, by_subject)| match clue.subject.is_empty() {
            true => Some(*first),
            false => by_subject.get(&clue.subject).copied(),
        });
        let witnessed = clue.subject.get("node").and_then(|node| self.about_node(node)).or(same);

        // A symptom is a witness only of last resort: it may match another symptom and still have a cause of its own.
        if (witnessed.is_none() || pattern.symptom)
            && let Some(index) = self.explaining(patient, &mut clue).filter(|index| Some(*index) != witnessed)
        {
            self.list[index].followers.push((patient, clue));
            return self.index_member(index, patient);
        }
        let index = witnessed.unwrap_or_else(|| {
            let index = self.begin(None, pattern, clue.subject.clone());
            self.by_pattern.entry(key).or_insert((index, BTreeMap::new())).1.insert(clue.subject.clone(), index);
            index
        });
        let group = &mut self.list[index];
        group.onset = patient.fault_times().chain(group.onset).min();
        group.witnesses.push((patient, clue));
        self.index_effects(index, KNOWLEDGE.operator(patient.name));
        self.index_member(index, patient);
    }

    pub fn most_fundamental_first(mut self) -> Vec<Group<'a>> {
        self.list.sort_by_cached_key(|group| {
            let layer = group.witnesses.iter().map(|(patient, _)| KNOWLEDGE.layer(patient.name)).min();
            let waiting = ["starting", "unreported"].contains(&group.pattern.id.as_str());
            match group.finding {
                Some(finding) => (false, false, finding.node.is_empty(), None, finding.since),
                None => (true, waiting, group.pattern.id != "node-down", layer, group.onset),
            }
        });
        self.list
    }
}
