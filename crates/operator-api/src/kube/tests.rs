use std::collections::BTreeMap;

use formwork_api::vocabulary::OperatorState;
use proptest::{prelude::*, test_runner::RngSeed};

use super::{
    selector::Selector,
    write::{APPLY_PATCH, JSON_PATCH, MERGE_PATCH},
    *,
};
use crate::{
    objects::LOG_CHANGES,
    tests::{Store, at, probe},
};

const TIME: &str = "2024-01-02T03:04:05+02:00";

fn object(name: &str, more: Value) -> Value {
    let mut object = json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": {}});
    json_patch::merge(&mut object, &more);
    object
}

fn condition(kind: &str, status: &str) -> Value {
    json!({"type": kind, "status": status, "lastTransitionTime": TIME})
}

impl Operators {
    fn send(&mut self, verb: Verb, content_type: &str, query: &str, body: impl ToString) -> Result<Reply, Failure> {
        let query = Query::parse(query);
        let body = body.to_string();
        let request = Request { query: &query, content_type, user_agent: "test/1", body: body.as_bytes() };
        self.write(&Write::parse(verb, &request)?, at(0))
    }

    fn add(&mut self, name: &str, more: Value) -> Value {
        self.send(Verb::Create, "", "", object(name, more)).unwrap().body
    }

    fn merge(&mut self, name: &str, part: Part, patch: Value) -> Result<Value, Failure> {
        Ok(self.send(Verb::Patch(name, part), MERGE_PATCH, "", patch)?.body)
    }

    fn apply_as(&mut self, query: &str, part: Part, more: Value) -> Result<Value, Failure> {
        Ok(self.send(Verb::Patch("a", part), APPLY_PATCH, &format!("fieldManager={query}"), object("a", more))?.body)
    }

    fn watch(&self, query: &str) -> Watch {
        Watch::start(self, &Query::parse(query), Form::default()).unwrap()
    }

    /// Each event's type, with its object's name or its error's code.
    fn drain(&self, watch: &mut Watch) -> Vec<String> {
        let line = |event: Value| {
            let about = event["object"].get("code").unwrap_or(&event["object"]["metadata"]["name"]);
            format!("{} {about}", event["type"]).replace('"', "")
        };
        std::iter::from_fn(|| watch.next(self, at(0))).map(line).collect()
    }
}

/// The code, and the fields that are blamed.
fn blame<T: std::fmt::Debug>(outcome: Result<T, Failure>) -> (u16, String) {
    let status = outcome.unwrap_err().status();
    let fields: Vec<String> = status.details.unwrap_or_default().causes.into_iter().map(|cause| cause.field).collect();
    (status.code, fields.join(" "))
}

#[test]
fn what_a_client_writes_is_stored_as_sent_and_moves_the_summary() {
    let mut operators = Operators::default();
    operators.report("console", Some(OperatorState::Progressing), "starting", "4.20.0", at(0));
    let status = json!({"conditions": [condition("Degraded", "True"), condition("Available", "True")]});
    let written = operators.merge("console", Part::Status, json!({"status": status})).unwrap();
    assert_eq!(written["status"]["conditions"], status["conditions"]);
    operators.silence("the controller has gone", at(60));
    let summary = operators.summary("console").unwrap();
    assert_eq!((summary.state, &*summary.info), (Some(OperatorState::Available), "Degraded"));
    assert_eq!(operators.live("console").unwrap(), written);
}

#[test]
fn probes_leave_a_clients_labels_and_conditions_alone() {
    let mut operators = Operators::default();
    operators.add("a", json!({"metadata": {"labels": {"team": "db"}}}));
    operators.apply_as("one", Part::Status, json!({"status": {"conditions": [condition("Custom", "Maybe")]}})).unwrap();
    operators.observe(&probe("a", ""), at(5));
    let live = operators.live("a").unwrap();
    assert_eq!(live["metadata"]["labels"]["team"], "db");
    assert_eq!(live["status"]["conditions"][0], condition("Custom", "Maybe"));
    let rival = json!({"status": {"conditions": [condition("Available", "False")]}});
    assert!(operators.apply_as("one", Part::Status, rival).unwrap_err().to_string().contains("\"formwork\""));
}

#[test]
fn every_problem_comes_in_one_reply() {
    let mut operators = Operators::default();
    let bad = object("No", json!({"spec": null, "metadata": {"labels": {"a b": "c"}, "finalizers": ["x y"]}}));
    let expected = "metadata.name metadata.labels metadata.finalizers spec";
    assert_eq!(blame(operators.send(Verb::Create, "", "", bad)), (422, expected.into()));

    operators.add("a", json!({}));
    for time in
        ["2024-01-02", "2024-02-30T00:00:00Z", "2024-01-02 03:04:05Z", "2024-01-02T03:04:05", "é".repeat(20).as_str()]
    {
        let conditions = json!([{"type": "A", "status": "True", "lastTransitionTime": time}]);
        let outcome = operators.merge("a", Part::Status, json!({"status": {"conditions": conditions}}));
        assert_eq!(blame(outcome), (422, "status.conditions[0].lastTransitionTime".into()), "{time}");
    }
    let uid = json!({"metadata": {"uid": "other"}});
    assert_eq!(blame(operators.merge("a", Part::Main, uid)), (422, "metadata.uid".into()));
}

#[test]
fn unknown_and_repeated_fields_are_reported_as_asked() {
    let text = format!("apiVersion: {API_VERSION}\nkind: {KIND}\nmetadata: {{name: b, name: a}}\nspec: {{odd: 1}}");
    let create = |query| Operators::default().send(Verb::Create, "application/yaml", query, &text);
    let warned = create("").unwrap();
    assert_eq!(warned.warnings, ["duplicate field \"metadata.name\"", "unknown field \"spec.odd\""]);
    assert_eq!((&warned.body["metadata"]["name"], &warned.body["spec"]), (&json!("a"), &json!({})));
    assert_eq!(create("fieldValidation=Ignore").unwrap().warnings, [""; 0]);
    assert_eq!(blame(create("fieldValidation=Strict")).0, 400);
}

#[test]
fn a_json_patch_is_as_lenient_as_kube_apiserver() {
    let mut operators = Operators::default();
    operators.add("a", json!({"metadata": {"finalizers": ["x/a", "x/b"]}}));
    let patch = json!([
        {"op": "test", "path": "/metadata/labels", "value": null},
        {"op": "replace", "path": "/metadata/labels", "value": {"new": "1"}},
        {"op": "replace", "path": "/metadata/finalizers/-1", "value": "bare"},
    ]);
    let reply = operators.send(Verb::Patch("a", Part::Main), JSON_PATCH, "", patch).unwrap();
    let metadata = &reply.body["metadata"];
    assert_eq!((&metadata["labels"], &metadata["finalizers"]), (&json!({"new": "1"}), &json!(["x/a", "bare"])));
    assert_eq!(reply.warnings, ["metadata.finalizers: \"bare\" has no prefix such as example.com/"]);
}

#[test]
fn a_patch_cannot_grow_without_bound() {
    let mut operators = Operators::default();
    operators.add("a", json!({}));
    let start = json!({"op": "add", "path": "/status", "value": {"extension": {"text": "x".repeat(1000)}}});
    let double = |n| json!({"op": "copy", "from": "/status/extension", "path": format!("/status/extension/{n}")});
    let doubling: Value = [start].into_iter().chain((0..60).map(double)).collect();
    assert_eq!(blame(operators.send(Verb::Patch("a", Part::Status), JSON_PATCH, "", doubling)).0, 413);

    let nested = |levels| json!({"status": {"extension": (0..levels).fold(json!(1), |inner, _| json!({"n": inner}))}});
    assert_eq!(blame(operators.merge("a", Part::Status, nested(110))).0, 413);
    let deep = operators.merge("a", Part::Status, nested(90)).unwrap();
    assert_eq!(operators.live("a").unwrap(), deep);
}

#[test]
fn finalizers_hold_a_deletion_and_a_dry_run_changes_nothing() {
    let mut operators = Operators::default();
    operators.add("a", json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    let mut watch = operators.watch(&format!("resourceVersion={}", operators.revision()));
    operators.send(Verb::DeleteAll, "", "dryRun=All", json!({"propagationPolicy": "Background"})).unwrap();
    assert_eq!(operators.drain(&mut watch), [""; 0]);
    operators.send(Verb::Delete("a"), "", "", "").unwrap();
    operators.merge("a", Part::Main, json!({"metadata": {"finalizers": []}})).unwrap();
    assert_eq!(operators.drain(&mut watch), ["MODIFIED a", "DELETED a"]);
}

#[test]
fn watches_and_pages_go_on_after_a_restart() {
    let mut operators = Operators::default();
    let mut store = Store::default();
    let [_, b] = ["a", "b"].map(|name| operators.add(name, json!({"metadata": {"labels": {"in": "yes"}}})));
    let first = operators.list(&Query::parse("limit=1")).map(super::Page::into_reply).unwrap().body;
    operators.merge("a", Part::Main, json!({"metadata": {"labels": null}})).unwrap();
    operators.send(Verb::Delete("b"), "", "", "").unwrap();
    operators.add("b", json!({"metadata": {"labels": {"in": "yes"}}}));
    store.save(&operators);

    let restored = store.load();
    let version = &first["metadata"]["resourceVersion"];
    let token = &first["metadata"]["continue"];
    let mut watch = restored.watch(&format!("labelSelector=in&resourceVersion={}", version.as_str().unwrap()));
    assert_eq!(restored.drain(&mut watch), ["DELETED a", "DELETED b", "ADDED b"]);
    let rest = restored
        .list(&Query::parse(&format!("continue={}", token.as_str().unwrap())))
        .map(super::Page::into_reply)
        .unwrap()
        .body;
    assert_eq!(rest["items"], json!([b]));
}

#[test]
fn whoever_falls_behind_the_log_gets_410() {
    let mut operators = Operators::default();
    operators.add("a", json!({}));
    operators.add("b", json!({}));
    let page = operators.list(&Query::parse("limit=1")).map(super::Page::into_reply).unwrap().body;
    let from = format!("resourceVersion={}", operators.revision());
    let mut slow = operators.watch(&from);
    let mut quick = operators.watch(&from);
    for round in 0..=LOG_CHANGES {
        operators.report("c", None, &round.to_string(), "", at(0));
        assert_eq!(operators.drain(&mut quick).len(), 1);
    }
    assert_eq!(operators.drain(&mut slow), ["ERROR 410"]);
    assert!(slow.has_ended() && !quick.has_ended());

    let resume =
        |token: &str| operators.list(&Query::parse(&format!("limit=1&continue={token}"))).map(super::Page::into_reply);
    let expired = resume(page["metadata"]["continue"].as_str().unwrap()).unwrap_err().status();
    assert_eq!((expired.code, &*expired.reason), (410, "Expired"));
    assert_eq!(resume(&expired.metadata.resume.unwrap()).unwrap().body["items"][0]["metadata"]["name"], "b");
    assert_eq!(blame(operators.list(&Query::parse("resourceVersion=99999")).map(super::Page::into_reply)).0, 504);
}

#[test]
fn a_mirror_keeps_its_last_status_while_stale_and_drops_only_its_own() {
    let mut operators = Operators::default();
    operators.add("ours", json!({}));
    let original = object("dns", json!({"status": {"conditions": [condition("Available", "True")]}}));
    operators.mirror(&original, at(0)).unwrap();
    let revision = operators.revision();
    operators.mirror(&original, at(1)).unwrap();
    operators.report("dns", Some(OperatorState::Failed), "second-hand", "", at(1));
    assert_eq!(operators.revision(), revision);

    operators.mark_stale("no route", at(2));
    assert_eq!(operators.live("dns").unwrap()["status"]["conditions"][0], condition("Available", "True"));
    assert_eq!(operators.summary("dns").unwrap().state, None);
    assert_eq!(operators.warnings(), ["stale since 2023-11-14T22:13:22Z: no route"]);
    operators.mirror(&original, at(3)).unwrap();
    assert_eq!(operators.live("dns").unwrap()["status"], original["status"]);

    assert_eq!(blame(operators.mirror(&object("dns", json!({"status": {"conditions": 7}})), at(4))).0, 422);
    operators.unmirror(|_| true, at(5));
    assert_eq!(operators.statuses().map(|(name, _)| name).collect::<Vec<_>>(), ["ours"]);
}

#[test]
fn ages_are_spelt_as_kubectl_spells_them() {
    let ages = [-5, 0, 119, 120, 599, 600, 10_860, 28_800, 176_400, 691_200, 63_158_400, 300_000_000].map(form::age);
    assert_eq!(ages.join(" "), "<invalid> 0s 119s 2m 9m59s 10m 3h1m 8h 2d1h 8d 2y1d 9y");
}

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

type Labels = BTreeMap<String, String>;

fn labels() -> impl Strategy<Value = Labels> {
    prop::collection::btree_map("[abc]", "[12x]?", 0..4)
}

/// A requirement's text, and whether `labels` meet it, worked out without the parser.
fn requirement(
    labels: &Labels,
    (key, operator, one, two, gap): (String, u8, String, String, String),
) -> (String, bool) {
    let value = labels.get(&key);
    let is_one = value == Some(&one);
    let is_either = value == Some(&one) || value == Some(&two);
    match operator {
        0 => (key.clone(), value.is_some()),
        1 => (format!("!{gap}{key}"), value.is_none()),
        2 => (format!("{key}{gap}={gap}{one}"), is_one),
        3 => (format!("{key}{gap}=={one}"), is_one),
        4 => (format!("{key}!={gap}{one}"), !is_one),
        5 => (format!("{key} in{gap}({one},{gap}{two})"), is_either),
        6 => (format!("{key} notin ({gap}{one},{two}{gap})"), !is_either),
        7 => (format!("{key}>{gap}1"), value.is_some_and(|value| value == "2")),
        _ => (format!("{key}{gap}<2"), value.is_some_and(|value| value == "1")),
    }
}

/// Any JSON, with keys and words that the API gives a meaning to.
fn json_like_ours() -> impl Strategy<Value = Value> {
    let word = prop::sample::select(vec![
        "metadata",
        "status",
        "spec",
        "conditions",
        "type",
        "labels",
        "finalizers",
        "managedFields",
        "fieldsV1",
        "extension",
        "ownerReferences",
        "uid",
        "annotations",
        "op",
        "path",
        "value",
        "add",
        "remove",
        "/metadata",
        "",
    ]);
    let leaf = prop_oneof![Just(Value::Null), any::<i8>().prop_map(Value::from), word.clone().prop_map(Value::from)];
    leaf.prop_recursive(5, 40, 4, move |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            3 => prop::collection::vec((word.clone(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn selectors_mean_what_they_say(
        labels in labels(),
        parts in prop::collection::vec(("[abc]", 0..9u8, "[12x]?", "[12x]?", " {0,2}"), 0..4),
    ) {
        let (texts, met): (Vec<_>, Vec<_>) = parts.into_iter().map(|part| requirement(&labels, part)).unzip();
        let selector = Selector::parse(&texts.join(","), "").unwrap();
        prop_assert_eq!(selector.matches("a", &labels), met.iter().all(|met| *met), "{:?}", texts);
    }

    #[test]
    fn any_text_is_a_selector_or_a_bad_request(text in r"([a=!(),<> \\é]|in|metadata\.name){0,12}") {
        for outcome in [Selector::parse(&text, ""), Selector::parse("", &text)] {
            prop_assert!(outcome.err().is_none_or(|failure| failure.status().code == 400));
        }
    }

    /// The model: each manager owns the values that it last applied, and the object is their union.
    #[test]
    fn apply_keeps_exactly_what_managers_own(steps in prop::collection::vec((0..3usize, labels(), any::<bool>()), 1..10)) {
        for part in [Part::Main, Part::Status] {
            let mut operators = Operators::default();
            operators.add("a", json!({}));
            let mut owned = [Labels::new(), Labels::new(), Labels::new()];
            for (manager, wanted, force) in &steps {
                let conditions: Value = wanted.iter().map(|(kind, status)| condition(kind, status)).collect();
                let body = json!({"metadata": {"labels": wanted}, "status": {"conditions": conditions}});
                let differs = |key: &String, value: &String| wanted.get(key).is_some_and(|wanted| wanted != value);
                let others = owned.iter().enumerate().filter(|(other, _)| other != manager);
                let contested = others.flat_map(|(_, theirs)| theirs).any(|(key, value)| differs(key, value));
                // A manager that loses a condition's status keeps the condition, which this model cannot say.
                let force = *force && part == Part::Main;
                let query = format!("{manager}&force={force}");
                let before = operators.revision();
                let outcome = operators.apply_as(&query, part, body.clone());
                if contested && !force {
                    prop_assert_eq!((blame(outcome).0, operators.revision()), (409, before));
                    continue;
                }
                owned.iter_mut().for_each(|theirs| theirs.retain(|key, value| !differs(key, value)));
                owned[*manager] = wanted.clone();

                let applied = outcome.unwrap();
                let found: Labels = match part {
                    Part::Main => operators.entry("a").unwrap().labels().clone(),
                    Part::Status => {
                        let conditions = &operators.entry("a").unwrap().status().conditions;
                        conditions.iter().map(|it| (it.kind.clone(), it.status.clone())).collect()
                    }
                };
                prop_assert_eq!(found, owned.iter().flat_map(Labels::clone).collect::<Labels>());
                prop_assert_eq!(operators.apply_as(&query, part, body).unwrap(), applied);
            }
        }
    }

    #[test]
    fn no_body_panics_or_stores_an_invalid_object(bodies in prop::collection::vec(json_like_ours(), 1..4)) {
        let mut operators = Operators::default();
        operators.observe(&probe("a", ""), at(0));
        for body in bodies {
            for part in [Part::Main, Part::Status] {
                let under = if part == Part::Main { "metadata" } else { "status" };
                for body in [body.clone(), object("a", body.clone()), object("a", json!({under: body}))] {
                    for media_type in [MERGE_PATCH, JSON_PATCH, APPLY_PATCH] {
                        let query = if media_type == APPLY_PATCH { "fieldManager=m&force=true" } else { "" };
                        let outcome = operators.send(Verb::Patch("a", part), media_type, query, &body);
                        prop_assert!(outcome.err().is_none_or(|failure| failure.status().code < 500));
                    }
                    let _ = operators.clone().mirror(&body, at(1));
                    let _ = Operators::default().send(Verb::Create, "", "", &body);
                }
            }
            let mut live = operators.live("a").unwrap();
            prop_assert_eq!(admit(&mut live), Ok(()));
            prop_assert_eq!(live, operators.live("a").unwrap());
            operators.observe(&probe("a", "down"), at(2));
        }
    }
}
