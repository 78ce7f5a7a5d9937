//! From symptoms to causes.
//!
//! Each unhealthy operator is matched against the patterns of `knowledge.toml`. It then joins a cause that is already
//! known, if it names that cause's node, shows something that follows from it, or needs an operator that suffers from
//! it, and did not fail long before it. Otherwise it starts a cause of its own. Nothing is inferred that cannot be quoted.

mod cluster;
mod dump;
mod knowledge;
mod report;
mod symptom;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use dump::{Dump, DumpError, decode};
use formwork_api::operator::{Diagnosis, OperatorStatus};
use jiff::{SignedDuration, Timestamp};
use knowledge::{KNOWLEDGE, Pattern, Subject};
use symptom::{Clue, Patient};

/// An operator that failed this much earlier than another did not fail because of it. Operators wait up to some tens of
/// minutes before they admit to being degraded, so a shorter lead says nothing.
const TOO_EARLY: SignedDuration = SignedDuration::from_mins(30);

/// Everything that is known about a cluster.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub operators: BTreeMap<String, OperatorStatus>,
    pub findings: Vec<Finding>,
}

/// A fault that is known from elsewhere than the operators, such as a host that has fallen silent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Finding {
    pub summary: String,
    pub advice: String,
    pub evidence: Vec<String>,
    /// For a node that is down: its name, then its addresses.
    pub node: Vec<String>,
    pub since: Option<Timestamp>,
}

/// A cause and the operators that it explains.
struct Group<'a> {
    finding: Option<&'a Finding>,
    pattern: &'static Pattern,
    subject: Subject,
    /// Tells apart faults that no pattern recognises.
    gist: &'a str,
    /// The operators that show this cause themselves.
    witnesses: Vec<(&'a Patient<'a>, Clue<'a>)>,
    followers: Vec<(&'a Patient<'a>, Clue<'a>)>,
}

/// Whether two names are one node's. Some operators use its full name and some the first label.
fn same_node(a: &str, b: &str) -> bool {
    let extends = |long: &str, short: &str| long.strip_prefix(short).is_some_and(|rest| rest.starts_with('.'));
    a.eq_ignore_ascii_case(b) || extends(a, b) || extends(b, a)
}

impl<'a> Group<'a> {
    fn of_finding(finding: &'a Finding) -> Self {
        let pattern = KNOWLEDGE.pattern(if finding.node.is_empty() { "unknown" } else { "node-down" });
        let subject = finding.node.iter().take(1).map(|name| ("node".to_owned(), name.clone())).collect();
        Self { finding: Some(finding), pattern, subject, gist: "", witnesses: Vec::new(), followers: Vec::new() }
    }

    fn members(&self) -> impl Iterator<Item = &(&'a Patient<'a>, Clue<'a>)> {
        self.witnesses.iter().chain(&self.followers)
    }

    fn node_names(&self) -> impl Iterator<Item = &String> {
        self.subject.get("node").into_iter().chain(self.finding.into_iter().flat_map(|finding| &finding.node))
    }

    fn onset(&self) -> Option<Timestamp> {
        let found = self.finding.and_then(|finding| finding.since);
        self.witnesses.iter().flat_map(|(patient, _)| patient.fault_times()).chain(found).min()
    }

    fn began_in_time_for(&self, patient: &Patient) -> bool {
        // An operator without a version has never worked, so its times tell only when it was created.
        let failed = patient.fault_times().max().filter(|_| patient.status.version().is_some());
        failed.zip(self.onset()).is_none_or(|(failed, onset)| onset.duration_since(failed) <= TOO_EARLY)
    }

    fn brings_about(&self, pattern: &Pattern) -> bool {
        let operators = self.witnesses.iter().filter_map(|(patient, _)| KNOWLEDGE.operator(patient.name));
        let mut effects = operators.flat_map(|operator| &operator.effects).chain(&self.pattern.effects);
        pattern.follows.contains(&self.pattern.id) || effects.any(|effect| pattern.follows.contains(effect))
    }

    /// Whether `patient` needs one of this group's operators.
    fn supports(&self, patient: &Patient) -> bool {
        let needs = KNOWLEDGE.operator(patient.name).map_or(&[][..], |operator| &operator.needs);
        self.members().any(|(member, _)| {
            let foundation = KNOWLEDGE.operator(member.name).is_some_and(|operator| operator.foundation);
            let below = KNOWLEDGE.layer(member.name) < KNOWLEDGE.layer(patient.name);
            needs.iter().any(|need| need == member.name) || (foundation && below && member.is_unavailable())
        })
    }
}

/// Puts one clue under the cause that explains it best.
fn place<'a>(groups: &mut Vec<Group<'a>>, patient: &'a Patient<'a>, mut clue: Clue<'a>) {
    let pattern = patient.pattern;
    let node = clue.subject.get("node");
    let quoted = clue.quote.as_ref().map(|quote| quote.gist()).filter(|gist| gist.contains(' '));
    let gist = match pattern.id.as_str() {
        "unknown" => quoted.unwrap_or(patient.name),
        // Without a subject, the same symptom in two operators does not show a common cause.
        "crash-loop" => patient.name,
        _ => "",
    };
    let same = |group: &Group| {
        let (ours, theirs) = (&clue.subject, &group.subject);
        group.finding.is_none()
            && (&group.pattern.id, group.gist) == (&pattern.id, gist)
            && (ours == theirs || ours.is_empty())
    };
    let on_node = |group: &Group| node.is_some_and(|node| group.node_names().any(|name| same_node(name, node)));
    let witnessed = groups.iter().position(on_node).or_else(|| groups.iter().position(same));

    // A symptom is a witness only of last resort: it may match another symptom and still have a cause of its own.
    if witnessed.is_none() || (pattern.symptom && node.is_none()) {
        let explicable = node.is_none() && (pattern.symptom || !pattern.follows.is_empty());
        let mention = |group: &Group| group.node_names().find_map(|name| patient.mention(name));
        let named = groups.iter().enumerate().find_map(|(index, group)| Some((index, mention(group)?)));
        let named = named.filter(|_| explicable).map(|(index, quote)| {
            clue.quote = Some(quote);
            index
        });
        let timely = |test: &dyn Fn(&Group) -> bool| {
            groups.iter().position(|group| test(group) && group.began_in_time_for(patient))
        };
        let explained = named
            .or_else(|| timely(&|group| pattern.symptom && node.is_none() && group.supports(patient)))
            .or_else(|| timely(&|group| explicable && group.brings_about(pattern)));
        if let Some(index) = explained.filter(|index| Some(*index) != witnessed) {
            return groups[index].followers.push((patient, clue));
        }
    }
    match witnessed {
        Some(index) => groups[index].witnesses.push((patient, clue)),
        None => {
            let (subject, witnesses) = (clue.subject.clone(), vec![(patient, clue)]);
            groups.push(Group { finding: None, pattern, subject, gist, witnesses, followers: Vec::new() });
        }
    }
}

pub fn diagnose(facts: &Facts) -> Diagnosis {
    let mut patients: Vec<Patient> =
        facts.operators.iter().filter_map(|(name, status)| Patient::examine(name, status)).collect();
    // Causes before symptoms, and each operator after those that it needs, so that what explains it is in place.
    patients.sort_by_key(|patient| {
        let rank = (!patient.pattern.symptom).then(|| KNOWLEDGE.rank(patient.pattern));
        let vague = rank.is_some() && patient.clues[0].subject.is_empty();
        let about_node = patient.clues[0].subject.contains_key("node");
        (rank.unwrap_or(usize::MAX), vague, !about_node, KNOWLEDGE.layer(patient.name))
    });

    let mut groups: Vec<Group> = facts.findings.iter().map(Group::of_finding).collect();
    for patient in &patients {
        patient.clues.iter().for_each(|clue| place(&mut groups, patient, clue.clone()));
    }
    groups.sort_by_key(|group| {
        let layer = group.witnesses.iter().map(|(patient, _)| KNOWLEDGE.layer(patient.name)).min();
        let waiting = ["starting", "unreported"].contains(&group.pattern.id.as_str());
        match group.finding {
            Some(finding) => (false, false, finding.node.is_empty(), None, finding.since),
            None => (true, waiting, group.pattern.id != "node-down", layer, group.onset()),
        }
    });
    let causes: Vec<_> =
        report::stale(facts).into_iter().chain(groups.iter().map(|group| report::cause(group, facts))).collect();
    Diagnosis { healthy: causes.is_empty(), causes }
}
