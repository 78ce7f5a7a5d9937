use std::collections::BTreeMap;

use formwork_api::{
    operator::{ConditionStatus, Observed, OperandVersion, OperatorReport},
    vocabulary::OperatorState,
};
use jiff::Timestamp;

use crate::{Summary, objects::*};

pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_700_000_000 + seconds).unwrap()
}

pub fn probe(name: &str, degraded: &str) -> OperatorReport {
    let seen = |holds: bool, message: &str| Observed {
        status: if holds { ConditionStatus::True } else { ConditionStatus::False },
        reason: "Probed".into(),
        message: message.into(),
    };
    OperatorReport {
        upgradeable: Default::default(),
        related_objects: Vec::new(),
        name: name.into(),
        available: seen(true, "serving"),
        progressing: seen(false, ""),
        degraded: seen(!degraded.is_empty(), degraded),
        versions: vec![OperandVersion { name: "operator".into(), version: "1.34.3".into() }],
    }
}

fn since(operators: &Operators, kind: &str) -> String {
    operators.entry("etcd").unwrap().status().condition(kind).unwrap().last_transition_time.clone()
}

/// Applies each step's changes to a store, as the engine does.
#[derive(Default)]
pub struct Store {
    records: BTreeMap<String, Vec<u8>>,
    saved: Operators,
}

impl Store {
    pub fn save(&mut self, operators: &Operators) {
        for (key, record) in operators.changes_since(&self.saved) {
            match record {
                Some(bytes) => drop(self.records.insert(key, bytes)),
                None => drop(self.records.remove(&key).unwrap()),
            }
        }
        self.saved = operators.clone();
    }

    pub fn load(&self) -> Operators {
        Operators::restore(self.records.clone()).unwrap()
    }
}

#[test]
fn an_empty_set_is_one_null_pointer() {
    let mut operators = Operators::restore([]).unwrap();
    operators.silence("nobody reports", at(0));
    operators.clear(at(0));
    assert!(operators.0.is_none());
    assert_eq!(size_of::<Operators>(), size_of::<usize>());
}

#[test]
fn the_same_probe_again_changes_nothing() {
    let mut operators = Operators::default();
    operators.observe(&probe("etcd", ""), at(0));
    let before = operators.clone();
    operators.observe(&probe("etcd", ""), at(10));
    assert!(std::ptr::eq(before.facts(), operators.facts()));
    assert_eq!(operators.changes_since(&before), []);
}

#[test]
fn transition_time_moves_only_with_the_status() {
    let mut operators = Operators::default();
    operators.observe(&probe("etcd", ""), at(0));
    operators.observe(&probe("etcd", "node-2 is down"), at(10));
    operators.observe(&probe("etcd", "node-2 is still down"), at(20));
    assert_eq!(since(&operators, AVAILABLE), "2023-11-14T22:13:20Z");
    assert_eq!(since(&operators, DEGRADED), "2023-11-14T22:13:30Z");
    assert_eq!(operators.transition_count("etcd", DEGRADED), 1);
    let expected = Summary {
        state: Some(OperatorState::Available),
        info: "Degraded: node-2 is still down".into(),
        version: "1.34.3".into(),
        updated_at: at(20),
    };
    assert_eq!(operators.summary("etcd"), Some(expected));
}

#[test]
fn a_report_reads_back_and_empty_values_keep_the_old() {
    let mut operators = Operators::default();
    let mut report = |state, info, version| {
        operators.report("console", state, info, version, at(0));
        let summary = operators.summary("console").unwrap();
        (summary.state, format!("{}|{}", summary.info, summary.version))
    };
    assert_eq!(report(None, "starting", ""), (None, "starting|".into()));
    for &state in OperatorState::ALL {
        assert_eq!(report(Some(state), "one", "4.20.0"), (Some(state), "one|4.20.0".into()));
        assert_eq!(report(None, "two", ""), (Some(state), "two|4.20.0".into()));
    }
    let failed = Some(OperatorState::Failed);
    assert_eq!(report(failed, "", "4.20.1"), (failed, "two|4.20.1".into()));
}

#[test]
fn silence_makes_our_conditions_unknown_until_the_next_probe() {
    let mut operators = Operators::default();
    operators.observe(&probe("etcd", ""), at(0));
    operators.silence("no node has reported for 30 s", at(30));
    let summary = operators.summary("etcd").unwrap();
    assert_eq!((summary.state, summary.info.as_str()), (None, "no node has reported for 30 s"));
    operators.observe(&probe("etcd", ""), at(40));
    assert_eq!(operators.summary("etcd").unwrap().state, Some(OperatorState::Available));
    assert_eq!(since(&operators, AVAILABLE), stamp(at(40)));
}

#[test]
fn log_and_history_are_bounded_and_survive_a_restart() {
    let mut operators = Operators::default();
    let mut store = Store::default();
    for round in 0..LOG_CHANGES + 50 {
        operators.observe(&probe("etcd", ["", "down"][round % 2]), at(0));
        store.save(&operators);
    }
    assert_eq!(store.records.len(), 1 + LOG_CHANGES + history::KEPT);
    let restored = store.load();
    assert!(restored.history().eq(operators.history()));
    assert_eq!(restored.summary("etcd"), operators.summary("etcd"));

    let revision = operators.revision();
    operators.clear(at(3600));
    store.save(&operators);
    assert_eq!(store.records.len(), 1 + history::KEPT);
    assert_eq!((store.load().revision(), store.load().summary("etcd")), (revision + 1, None));
}

#[test]
fn records_of_a_newer_format_are_refused() {
    let error = Operators::restore([("change/2".into(), br#"{"format":2}"#.to_vec())]).unwrap_err();
    assert!(error.to_string().contains("format 2 need a newer Formwork"), "{error}");
}
