use std::{fs, path::Path};

use serde::Deserialize;
use serde_json::json;

use super::{knowledge::fill, *};

/// A file in `fixtures/`: what some operators say, and the causes that this should come down to.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fixture {
    /// Each condition is `Type=Status HH:MM Reason message`. Those left out are healthy. An operator with
    /// the reason `Installing` has no version yet.
    operators: BTreeMap<String, Vec<String>>,
    causes: Vec<Expected>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Expected {
    summary: String,
    operators: Vec<String>,
}

pub(super) fn status(lines: &[impl AsRef<str>]) -> OperatorStatus {
    let healthy = ["Available=True 00:00 AsExpected ", "Degraded=False 00:00 AsExpected "];
    let mut status = OperatorStatus::default();
    for line in lines.iter().map(AsRef::as_ref).chain(healthy).filter(|_| !lines.is_empty()) {
        let [state, time, reason, message] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let (kind, value) = state.split_once('=').unwrap();
        if status.condition(kind).is_none() {
            let time = format!("2025-03-04T{time}:00Z");
            let condition = json!({"type": kind, "status": value, "reason": reason, "message": message, "lastTransitionTime": time});
            status.conditions.push(serde_json::from_value(condition).unwrap());
        }
    }
    if status.conditions.iter().all(|condition| condition.reason != "Installing") {
        status.versions = serde_json::from_value(json!([{"name": "operator", "version": "4.18.1"}])).unwrap();
    }
    status
}

fn fixtures() -> Vec<(String, Facts, Vec<Expected>)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/diagnose/fixtures");
    let mut all = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let fixtures: Vec<Fixture> = crate::yaml::documents(&fs::read_to_string(&path).unwrap()).unwrap();
        for (index, fixture) in fixtures.into_iter().enumerate() {
            let operators = fixture.operators.into_iter().map(|(name, lines)| (name, status(&lines))).collect();
            let name = format!("{}, document {}", path.display(), index + 1);
            all.push((name, Facts { operators, ..Facts::default() }, fixture.causes));
        }
    }
    all
}

#[test]
fn fixtures_come_down_to_their_causes() {
    for (name, facts, expected) in fixtures() {
        let diagnosis = diagnose(&facts);
        assert_eq!(diagnosis.healthy, expected.is_empty(), "{name}");
        for cause in &diagnosis.causes {
            assert!(!cause.advice.is_empty() && !cause.evidence.is_empty(), "{name}: {cause:?}");
            for line in &cause.evidence {
                let Some((sources, quote)) = line.split_once("): ") else { continue };
                let source = &facts.operators[sources.split([',', ' ']).next().unwrap()];
                let said = |text: &str| text.contains(quote.trim_matches('…'));
                assert!(source.conditions.iter().any(|it| said(&it.message) || said(&it.reason)), "{name}: {line}");
            }
        }
        let found = diagnosis.causes.into_iter().map(|it| Expected { summary: it.summary, operators: it.operators });
        assert_eq!(found.collect::<Vec<_>>(), expected, "{name}");
    }
}

#[test]
fn every_pattern_and_detail_has_a_fixture() {
    let mut seen = Vec::new();
    for (_, facts, _) in fixtures() {
        for patient in Patient::all(&facts) {
            seen.push(&patient.pattern.summary);
            seen.extend(patient.clues[0].detail(patient.pattern).map(|(detail, ..)| &detail.summary));
        }
    }
    let details = KNOWLEDGE.patterns.iter().flat_map(|pattern| &pattern.details).map(|detail| &detail.summary);
    let summaries = KNOWLEDGE.patterns.iter().map(|pattern| &pattern.summary).chain(details);
    assert_eq!(summaries.filter(|summary| !seen.contains(summary)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_table_refers_only_to_what_comes_earlier() {
    for (layer, operator) in KNOWLEDGE.operators.iter().enumerate() {
        assert_eq!(KNOWLEDGE.layer(&operator.name), layer, "{} is listed twice", operator.name);
        assert!(operator.needs.iter().all(|need| KNOWLEDGE.layer(need) < layer), "{}", operator.name);
    }
    for (rank, pattern) in KNOWLEDGE.patterns.iter().enumerate() {
        assert_eq!(KNOWLEDGE.rank(pattern), rank, "{} is listed twice", pattern.id);
        let earlier = &KNOWLEDGE.patterns[..rank];
        assert!(pattern.symptom || earlier.iter().all(|earlier| !earlier.symptom), "{} is after a symptom", pattern.id);
        for name in &pattern.follows {
            let known =
                earlier.iter().any(|cause| !cause.symptom && (cause.id == *name || cause.effects.contains(name)));
            assert!(known, "{} follows {name}", pattern.id);
        }
        assert!(pattern.passes_with.iter().all(|name| KNOWLEDGE.operator(name).is_some()), "{}", pattern.id);
    }
}

#[test]
fn every_placeholder_gets_a_value() {
    for pattern in &KNOWLEDGE.patterns {
        let check = |expressions: &[&knowledge::Expression], template: &str| {
            let names = expressions.iter().flat_map(|each| each.names()).chain(["operator", "operators"]);
            let values = names.map(|name| (name.to_owned(), "x".to_owned())).collect();
            for required in template.split(['[', ']']).step_by(2).filter(|part| !part.is_empty()) {
                assert_ne!(fill(required, &values), "", "{}: {template}", pattern.id);
            }
        };
        for outer in &pattern.matches {
            [&pattern.summary, &pattern.advice].into_iter().for_each(|template| check(&[outer], template));
            for detail in &pattern.details {
                for inner in &detail.matches {
                    [&detail.summary, &detail.advice].into_iter().for_each(|it| check(&[outer, inner], it));
                }
            }
        }
    }
}

#[test]
fn a_silent_host_explains_the_operators_that_name_it_or_its_address() {
    let operators = [
        ("etcd", "Degraded=True 10:00 Odd the peer at 192.0.2.1:2380 says nothing"),
        ("nodes", "Degraded=True 10:00 NotReady node node-1.example.com is not ready"),
        ("insights", "Degraded=True 10:00 Odd node-10 and 192.0.2.11 are out of cheese"),
    ];
    let operators = operators.into_iter().map(|(name, line)| (name.to_owned(), status(&[line]))).collect();
    let node = vec!["node-1".into(), "192.0.2.1".into()];
    let findings = vec![Finding { summary: "node-1 is silent".into(), node, ..Finding::default() }];
    let causes = diagnose(&Facts { operators, findings, ..Facts::default() }).causes;
    assert_eq!(causes[0].summary, "node-1 is silent");
    assert_eq!(causes.iter().map(|cause| cause.operators.join(" ")).collect::<Vec<_>>(), ["nodes etcd", "insights"]);
}
