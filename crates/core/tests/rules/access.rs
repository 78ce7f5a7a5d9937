//! Policies: how documents are read, and what they allow.

use formwork_api::iam::IssueCode::{self, ActionNotApplicable, InvalidDocument, UnknownAction};
use formwork_core::{
    Config, Context, Problems,
    access::{Action, Directory, Holder, Resource, Rights},
    catalog::Catalog,
    model::{Cluster, Policy},
};
use jiff::Timestamp;
use proptest::{prelude::*, sample::select};
use serde_json::{Value, json};

use crate::{
    properties::seeded,
    rack::{Rack, typed},
};

fn cluster(name: &str, statements: &[Value]) -> Cluster {
    let policy = Policy::parse(&json!({"statements": statements}), Holder::Cluster).unwrap();
    Cluster { name: name.into(), policy, ..Rack::new(json!({})).state.cluster().clone() }
}

/// Of a token named `ci` with these statements.
fn rights(statements: &[Value]) -> Rights {
    let (config, catalog) = (Config::default(), Catalog::default());
    let context = &mut Context::new(Timestamp::UNIX_EPOCH, Timestamp::UNIX_EPOCH, &config, &catalog);
    let mut directory = Directory::default();
    let policy = Policy::parse(&json!({"statements": statements}), Holder::Token).unwrap();
    directory.put_policy("own", policy, context).unwrap();
    let request = typed(json!({"name": "ci", "policies": ["own"]}));
    directory.create_token(&request, ("digest".into(), None), Problems::default(), context).unwrap();
    directory.rights(directory.token("ci").unwrap())
}

fn issues(document: Value, holder: Holder) -> Vec<(IssueCode, i64)> {
    Policy::parse(&document, holder).unwrap_err().into_iter().map(|issue| (issue.code, issue.statement)).collect()
}

#[test]
fn the_aws_spelling_reads_as_the_plain_one() {
    let aws = json!({"Version": "2012-10-17", "Statement":
        {"Sid": "a", "Effect": "Deny", "Action": "cluster:Get*", "Resource": "cluster/lab", "Principal": {"AWS": "*"}}});
    let plain = json!({"statements":
        [{"effect": "deny", "actions": ["cluster:Get*"], "resources": ["cluster/lab"], "principals": ["*"]}]});
    assert_eq!(json!(Policy::parse(&aws, Holder::Cluster).unwrap()), plain);
}

#[test]
fn a_rejection_lists_every_issue_at_its_statement() {
    let document = json!({"colour": 1, "statements": [
        {"effect": "allow", "actions": ["cluster:Describe*", "*"], "principals": ["*"]},
        {"effect": "permit", "actions": ["cluster:Fly", "iam:CreateToken"], "principals": ["*"]},
        {"effect": "allow", "actions": ["cluster:*"]},
        {"effect": "allow", "actions": ["*"], "principals": "*", "Condition": {}, "resources": ["lab"]},
        7,
    ]});
    let expected = [
        (InvalidDocument, -1),
        (InvalidDocument, 1),
        (UnknownAction, 1),
        (ActionNotApplicable, 1),
        (InvalidDocument, 2),
        (InvalidDocument, 3),
        (InvalidDocument, 3),
        (InvalidDocument, 4),
    ];
    assert_eq!(issues(document, Holder::Cluster), expected);
    for wrong in [json!([]), json!({}), json!({"statements": "all"})] {
        assert_eq!(issues(wrong, Holder::Token), [(InvalidDocument, -1)]);
    }
    // Neither may pass as "everything".
    for (key, value) in [("resources", json!([])), ("principals", json!(["ci"]))] {
        let document = json!({"statements": [{"effect": "allow", "actions": ["*"], key: value}]});
        assert_eq!(issues(document, Holder::Token), [(InvalidDocument, 0)]);
    }
}

#[test]
fn a_pattern_matches_names_but_only_a_whole_id() {
    let lab = cluster("lab", &[]);
    let reaches = |resource: String| {
        rights(&[json!({"effect": "allow", "actions": ["*"], "resources": [resource]})])
            .may(Action::DeleteCluster, Resource::Cluster(&lab))
    };
    let id = lab.id.to_string();
    assert!(reaches("cluster/l*".into()) && reaches(format!("cluster/{id}")));
    assert!(!reaches(format!("cluster/{}*", &id[..1])) && !reaches("infra-env/lab".into()));
}

#[test]
fn rights_over_clusters_are_none_over_the_server() {
    let everywhere = rights(&[json!({"effect": "allow", "actions": ["*"], "resources": ["cluster/*"]})]);
    let lab = cluster("lab", &[json!({"effect": "allow", "actions": ["*"], "principals": ["*"]})]);
    assert!(!everywhere.may(Action::CreateToken, Resource::Cluster(&lab)));
    assert!(everywhere.may(Action::DescribeCatalog, Resource::Server));
    assert!(!rights(&[]).may(Action::CreateCluster, Resource::Cluster(&lab)));
}

const ACTIONS: [(&str, bool); 5] =
    [("*", true), ("cluster:Get*", true), ("CLUSTER:getlogs", true), ("cluster:Describe*", false), ("*Host", false)];
const RESOURCES: [(&str, bool); 4] =
    [("*", true), ("cluster/l?b", true), ("cluster/prod", false), ("infra-env/*", false)];
const PRINCIPALS: [(&str, bool); 3] = [("*", true), ("c*", true), ("cd", false)];

/// A statement, and its effect if it concerns `ci` getting the logs of `lab`.
fn statement(holder: Holder) -> impl Strategy<Value = (Value, Option<&'static str>)> {
    let parts = (select(&["allow", "deny"][..]), select(&ACTIONS[..]), select(&RESOURCES[..]), select(&PRINCIPALS[..]));
    parts.prop_map(move |(effect, action, resource, principal)| {
        let mut statement = json!({"effect": effect, "actions": [action.0], "resources": [resource.0]});
        if holder == Holder::Cluster {
            statement["principals"] = json!([principal.0]);
        }
        (statement, (action.1 && resource.1 && (principal.1 || holder == Holder::Token)).then_some(effect))
    })
}

fn any_json() -> impl Strategy<Value = Value> {
    let words =
        || select(&["statements", "Statement", "effect", "allow", "Action", "*", "resources", "principals", "é"][..]);
    prop_oneof![words().prop_map(Value::from), Just(Value::Null), ".{0,9}".prop_map(Value::from)].prop_recursive(
        4,
        40,
        5,
        move |inner| {
            let fields = prop::collection::vec((words(), inner.clone()), 0..5);
            prop_oneof![prop::collection::vec(inner, 0..4).prop_map(Value::from), fields.prop_map(Value::from_iter)]
        },
    )
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_deny_wins_and_the_default_is_deny(
        own in prop::collection::vec(statement(Holder::Token), 0..4),
        of_cluster in prop::collection::vec(statement(Holder::Cluster), 0..4),
    ) {
        let effects: Vec<&str> = own.iter().chain(&of_cluster).filter_map(|it| it.1).collect();
        let [own, of_cluster] = [own, of_cluster].map(|all| all.into_iter().map(|it| it.0).collect::<Vec<_>>());
        let (rights, lab) = (rights(&own), cluster("lab", &of_cluster));
        let allowed = rights.may(Action::GetLogs, Resource::Cluster(&lab));
        prop_assert_eq!(allowed, effects.contains(&"allow") && !effects.contains(&"deny"));
        prop_assert!(Rights::admin().may(Action::GetLogs, Resource::Cluster(&lab)));
    }

    #[test]
    fn any_document_is_rejected_with_a_reason_or_reads_back_the_same(document in any_json()) {
        match Policy::parse(&document, Holder::Token) {
            Ok(policy) => prop_assert_eq!(Policy::parse(&json!(policy), Holder::Token), Ok(policy)),
            Err(issues) => prop_assert!(!issues.is_empty()),
        }
    }
}
