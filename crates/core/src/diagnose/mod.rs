//! From symptoms to causes.
//!
//! Each unhealthy operator is matched against the patterns of `knowledge.toml`. It then joins a cause that is already
//! known, if it names that cause's node, shows something that follows from it, or needs an operator that suffers from
//! it, and did not fail long before it. Otherwise it starts a cause of its own. Nothing is inferred that cannot be quoted.

mod cluster;
mod dump;
mod events;
mod groups;
mod knowledge;
mod report;
mod running;
mod symptom;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use dump::{Dump, DumpError};
use formwork_api::operator::{Diagnosis, OperatorStatus};
use groups::Groups;
use jiff::{SignedDuration, Timestamp};
use knowledge::KNOWLEDGE;
use symptom::Patient;

/// An operator that has been starting for longer than this is stuck. The installer waits less for a whole cluster.
const LONGEST_START: SignedDuration = SignedDuration::from_hours(2);

/// Everything that is known about a cluster.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub operators: BTreeMap<String, OperatorStatus>,
    pub findings: Vec<Finding>,
    /// Operators that are known to have had their time to start, though their conditions give no times.
    pub overdue: BTreeSet<String>,
    /// Operators of whose messages only a part is known.
    pub cut_short: BTreeSet<String>,
    /// Why parts of the input, which may have held operators, could not be read.
    pub unread: Vec<String>,
    pub warnings: Vec<String>,
}

/// A fault that is known from elsewhere than the operators, such as a host that has fallen silent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Finding {
    pub summary: String,
    pub advice: String,
    pub evidence: Vec<String>,
    /// For a node that is down: its name, then its addresses.
    pub node: Vec<String>,
    /// The id of a pattern that is this same fault, as the operators see it.
    pub same_as: Option<&'static str>,
    pub since: Option<Timestamp>,
    /// It comes from the reports of all the nodes, and so accounts for whatever the probes of a single one have found.
    pub outranks_probes: bool,
}

/// How many operators are passed on the way from `patient` to one that waits for no other's Service.
fn service_hops(patient: &Patient, owners: &BTreeMap<&str, &str>) -> usize {
    // Operators may wait for each other in a circle.
    const LONGEST_CHAIN: usize = 8;
    std::iter::successors(owners.get(patient.name), |owner| owners.get(**owner)).take(LONGEST_CHAIN).count()
}

pub fn diagnose(facts: &Facts) -> Diagnosis {
    let mut patients = Patient::all(facts);
    let unhealthy: BTreeSet<&str> = patients.iter().map(|patient| patient.name).collect();
    let owners = patients.iter().filter_map(|patient| Some((patient.name, patient.service_owner()?)));
    let owners: BTreeMap<&str, &str> = owners.filter(|(_, owner)| unhealthy.contains(owner)).collect();
    // Causes before symptoms, and each operator after those that it needs, so that what explains it is in place.
    patients.sort_by_cached_key(|patient| {
        let rank = if patient.pattern.symptom { usize::MAX } else { KNOWLEDGE.rank(patient.pattern) };
        let vague = !patient.pattern.symptom && patient.clues[0].subject.is_empty();
        let about_node = patient.clues[0].subject.contains_key("node");
        (rank, service_hops(patient, &owners), vague, !about_node, KNOWLEDGE.layer(patient.name))
    });

    let mut groups = Groups::of_findings(&facts.findings);
    for patient in &patients {
        patient.clues.iter().for_each(|clue| groups.place(patient, clue.clone()));
    }
    let versions = report::own_versions(facts);
    let groups = groups.most_fundamental_first();
    let explained = groups.iter().map(|group| report::cause(group, facts, &versions));
    let causes: Vec<_> = report::stale(facts).into_iter().chain(explained).chain(report::unread(facts)).collect();
    Diagnosis { healthy: causes.is_empty(), causes, warnings: facts.warnings.clone() }
}
