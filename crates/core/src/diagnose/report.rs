//! Putting a cause into words.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::Hash,
};

use formwork_api::operator::Cause;

use super::{
    Facts,
    groups::Group,
    knowledge::{KNOWLEDGE, fill},
    symptom::Quote,
};
use crate::operator::{PROGRESSING, STALE};

/// A summary names this many operators, and counts the rest.
const NAMED: usize = 4;

fn listed(names: &[&str]) -> String {
    match names {
        [] => String::new(),
        [only] => (*only).to_owned(),
        [most @ .., last] if names.len() <= NAMED + 1 => format!("{} and {last}", most.join(", ")),
        _ => format!("{} and {} more", names[..NAMED].join(", "), names.len() - NAMED),
    }
}

fn distinct<T: Clone + Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}

/// One line for each quotation, naming every operator that says the same.
fn evidence<'a>(quotes: impl IntoIterator<Item = (&'a str, Option<Quote<'a>>)>) -> Vec<String> {
    let mut lines: Vec<(Vec<&str>, String, &str, String)> = Vec::new();
    let mut line_of = HashMap::new();
    for (name, quote) in quotes {
        let (state, since, text) = match &quote {
            Some(quote @ Quote { condition, .. }) => {
                (format!("{}={}", condition.kind, condition.status), &*condition.last_transition_time, quote.text())
            }
            None => ("no conditions".to_owned(), "", String::new()),
        };
        let index = *line_of.entry((state.clone(), text.clone())).or_insert(lines.len());
        match lines.get_mut(index) {
            Some((names, _, first, _)) => {
                names.push(name);
                *first = since.min(first);
            }
            None => lines.push((vec![name], state, since, text)),
        }
    }
    let after = |lead: &str, text: &str| if text.is_empty() { String::new() } else { format!("{lead}{text}") };
    let line = |(names, state, since, text): (Vec<&str>, String, &str, String)| {
        format!("{} ({state}{}){}", distinct(names).join(", "), after(" since ", since), after(": ", &text))
    };
    lines.into_iter().map(line).collect()
}

/// The versions that the cluster's own operators are at. There are several during an update.
pub(super) fn own_versions(facts: &Facts) -> Vec<&str> {
    let own = facts.operators.iter().filter(|(name, _)| KNOWLEDGE.operator(name).is_some());
    let numbered = |version: &&str| version.starts_with(|c: char| c.is_ascii_digit());
    let versions: BTreeSet<&str> = own.filter_map(|(_, status)| status.version().filter(numbered)).collect();
    versions.into_iter().collect()
}

pub(super) fn cause(group: &Group, facts: &Facts, versions: &[&str]) -> Cause {
    let pattern = group.pattern;
    let witnesses = distinct(group.witnesses.iter().map(|(patient, _)| patient.name));
    // An operator that only repeats a fault adds nothing to that fault's own evidence.
    let telling = group.members().filter(|(patient, _)| group.finding.is_none() || patient.pattern.id != "named-fault");
    let mut quotes: Vec<_> = telling.map(|(patient, clue)| (patient.name, clue.quote.clone())).collect();
    let mut values = group.subject.clone();
    values.insert("operators".to_owned(), listed(&witnesses));
    values.extend(witnesses.first().map(|name| ("operator".to_owned(), (*name).to_owned())));

    let detail = group.witnesses.iter().find_map(|(patient, clue)| Some((patient.name, clue.detail(pattern)?)));
    let (mut summary, mut advice) = match (group.finding, detail) {
        (Some(finding), _) => (finding.summary.clone(), finding.advice.clone()),
        (None, Some((name, (detail, subject, quote)))) => {
            values.extend(subject);
            quotes.insert(group.witnesses.len(), (name, Some(quote)));
            (fill(&format!("{}: {}", pattern.summary, detail.summary), &values), fill(&detail.advice, &values))
        }
        (None, None) => (fill(&pattern.summary, &values), fill(&pattern.advice, &values)),
    };

    if let Some(name) = &pattern.passes_with
        && let Some(rollout) = facts.operators.get(name).and_then(|status| status.having(PROGRESSING, "True"))
    {
        advice = format!("This may pass when {name} has finished its rollout. If it stays: {advice}");
        quotes.push((name, Some(Quote::first_line(rollout))));
    }
    let found = group.finding.map(|finding| finding.evidence.clone());
    let mut evidence = [found.unwrap_or_default(), evidence(quotes)].concat();
    if versions.len() > 1 && !witnesses.is_empty() {
        summary.push_str(" (in the middle of an update)");
        evidence.push(format!("operators are at versions {}", listed(versions)));
    }
    let operators = distinct(group.members().map(|(patient, _)| patient.name));
    let cut_short: Vec<&str> = operators.iter().copied().filter(|name| facts.cut_short.contains(*name)).collect();
    if !cut_short.is_empty() {
        let names = listed(&cut_short);
        evidence.push(format!(
            "the table cuts short the messages of {names}: `oc get clusteroperators -o yaml` has them whole"
        ));
    }
    Cause { summary, advice, operators: operators.into_iter().map(str::to_owned).collect(), evidence }
}

/// What could not be read may be the one unhealthy operator, so it is a cause like any other.
pub(super) fn unread(facts: &Facts) -> Option<Cause> {
    (!facts.unread.is_empty()).then(|| Cause {
        summary: "Part of the input cannot be read, and may hold an unhealthy operator".to_owned(),
        advice: "Give the output of `oc get clusteroperators -o yaml` whole and unchanged.".to_owned(),
        operators: Vec::new(),
        evidence: facts.unread.iter().take(NAMED).cloned().collect(),
    })
}

/// The first thing to know about operators that are stale: everything else said of them may be out of date.
pub(super) fn stale(facts: &Facts) -> Option<Cause> {
    let stale = facts.operators.iter().filter_map(|(name, status)| Some((name, status.having(STALE, "True")?)));
    let stale: Vec<_> = stale.collect();
    let since = &stale.first()?.1.last_transition_time;
    Some(Cause {
        summary: format!("The cluster's API has been out of reach since {since}, so its operators' status is stale"),
        advice:
            "Check the API VIP or load balancer, the control-plane nodes, and that the attached kubeconfig is still \
                 valid. Any other cause given here is from the last status seen."
                .to_owned(),
        operators: stale.iter().map(|(name, _)| (*name).clone()).collect(),
        evidence: distinct(stale.iter().map(|(_, condition)| format!("Formwork: {}", condition.message))),
    })
}
