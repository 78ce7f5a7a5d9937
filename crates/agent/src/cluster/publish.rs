//! Keeps the operators inside the cluster, as `config.openshift.io/v1` ClusterOperators.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use formwork_api::operator::{Observed, OperatorReport};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::kubernetes::{Api, List};

const OPERATORS: &str = "/apis/config.openshift.io/v1/clusteroperators";

pub fn definition() -> Value {
    let list_of = |fields: &[&str], required: &[&str]| {
        let properties: serde_json::Map<_, _> =
            fields.iter().map(|field| (field.to_string(), json!({"type": "string"}))).collect();
        json!({"type": "array", "items": {"type": "object", "properties": properties, "required": required}})
    };
    let status = json!({"type": "object", "properties": {
        "conditions": list_of(&["type", "status", "reason", "message", "lastTransitionTime"], &["type", "status", "lastTransitionTime"]),
        "versions": list_of(&["name", "version"], &["name", "version"]),
        "relatedObjects": list_of(&["group", "resource", "namespace", "name"], &["group", "resource", "name"]),
        "extension": {"type": "object", "nullable": true, "x-kubernetes-preserve-unknown-fields": true},
    }});
    let columns = [
        column("Version", "string", r#".status.versions[?(@.name=="operator")].version"#.into()),
        column("Available", "string", of_condition("Available", "status")),
        column("Progressing", "string", of_condition("Progressing", "status")),
        column("Degraded", "string", of_condition("Degraded", "status")),
        column("Since", "date", of_condition("Available", "lastTransitionTime")),
        column("Message", "string", of_condition("Degraded", "message")),
    ];
    custom_resource("ClusterOperator", &["co"], &columns, json!({"spec": {"type": "object"}, "status": status}))
}

pub fn column(name: &str, kind: &str, path: String) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path})
}

pub fn of_condition(condition: &str, field: &str) -> String {
    format!(r#".status.conditions[?(@.type=="{condition}")].{field}"#)
}

/// The definition of a kind in `config.openshift.io/v1`.
pub fn custom_resource(kind: &str, short_names: &[&str], columns: &[Value], properties: Value) -> Value {
    let singular = kind.to_ascii_lowercase();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{singular}s.config.openshift.io")},
        "spec": {
            "group": "config.openshift.io",
            "scope": "Cluster",
            "names": {"kind": kind, "plural": format!("{singular}s"), "singular": singular, "shortNames": short_names},
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}},
            }],
        },
    })
}

/// The operators that an earlier speaker has seen whole.
pub async fn rolled_out(api: &Api) -> BTreeSet<String> {
    loop {
        match api.get::<List<Value>>(OPERATORS).await {
            Ok(list) => {
                let whole = list.items.iter().filter(|operator| operator["status"]["versions"].get(0).is_some());
                let names = whole.filter_map(|operator| operator["metadata"]["name"].as_str());
                return names
                    .filter(|name| formwork_api::node::NODE_OPERATORS.contains(name))
                    .map(Into::into)
                    .collect();
            }
            Err(error) if error.code() == Some(404) => return BTreeSet::new(),
            Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
        }
    }
}

/// Writes only what differs, and restores what somebody deleted.
pub async fn write(api: &Api, reports: &[OperatorReport]) -> Result<()> {
    let present: List<Value> = api.get(OPERATORS).await?;
    let now = format!("{:.0}", jiff::Timestamp::now());
    let write_one = async |report: &OperatorReport| {
        let old = present.items.iter().find(|operator| operator["metadata"]["name"] == report.name.as_str());
        if old.is_none() {
            let metadata = json!({"name": report.name});
            let object = json!({"apiVersion": "config.openshift.io/v1", "kind": "ClusterOperator", "metadata": metadata, "spec": {}});
            api.create(OPERATORS, &object).await?;
        }
        let old = old.map_or(&Value::Null, |operator| &operator["status"]);
        let new = status(report, old, &now);
        if ["conditions", "versions", "relatedObjects"].iter().any(|field| old[field] != new[field]) {
            api.merge(&format!("{OPERATORS}/{}/status", report.name), &json!({"status": new})).await?;
        }
        anyhow::Ok(())
    };
    try_join_all(reports.iter().map(write_one).collect::<Vec<_>>()).await.map(drop)
}

/// A condition keeps its transition time for as long as it keeps its status. `old` is the object's status.
pub fn conditions(all: &[(&str, &Observed)], old: &Value, now: &str) -> Value {
    let written = |(kind, new): &(&str, &Observed)| {
        let mut before = old["conditions"].as_array().into_iter().flatten();
        let same = before.find(|old| old["type"] == *kind && old["status"] == new.status.as_str());
        let since = same.and_then(|old| old["lastTransitionTime"].as_str()).unwrap_or(now);
        json!({"type": kind, "status": new.status, "reason": new.reason, "message": new.message, "lastTransitionTime": since})
    };
    all.iter().map(written).collect()
}

fn status(report: &OperatorReport, old: &Value, now: &str) -> Value {
    let mut all =
        vec![("Available", &report.available), ("Progressing", &report.progressing), ("Degraded", &report.degraded)];
    all.extend(report.upgradeable.as_ref().map(|upgradeable| ("Upgradeable", upgradeable)));
    json!({"conditions": conditions(&all, old, now), "versions": report.versions, "relatedObjects": report.related_objects})
}

#[cfg(test)]
mod tests {
    use formwork_api::operator::ConditionStatus;

    use super::*;

    #[test]
    fn only_a_changed_status_moves_the_transition_time() {
        let report = |degraded, message: &str| {
            let observed = |status| Observed { status, reason: "Why".into(), message: message.into() };
            let available = observed(ConditionStatus::True);
            let progressing = observed(ConditionStatus::False);
            OperatorReport {
                name: "etcd".into(),
                available,
                progressing,
                degraded: observed(degraded),
                versions: Vec::new(),
                upgradeable: None,
                related_objects: Vec::new(),
            }
        };
        let first = status(&report(ConditionStatus::False, "well"), &Value::Null, "then");
        let second = status(&report(ConditionStatus::True, "unwell"), &first, "now");
        assert_eq!([0, 1, 2].map(|index| &second["conditions"][index]["lastTransitionTime"]), ["then", "then", "now"]);
    }
}
