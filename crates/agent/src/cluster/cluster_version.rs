//! Keeps the cluster's version and its history inside the cluster, as a `config.openshift.io/v1` ClusterVersion.

use anyhow::Result;
use formwork_api::{
    node::{programs::VersionEntry, spec::ClusterLayout},
    operator::{ConditionStatus, Observed, OperatorReport},
};
use serde_json::{Value, json};

use super::publish::{column, conditions, custom_resource, of_condition};
use crate::kubernetes::{Api, unless_gone};

const VERSIONS: &str = "/apis/config.openshift.io/v1/clusterversions";

pub fn definition() -> Value {
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let columns = [
        column("Version", "string", r#".status.history[?(@.state=="Completed")].version"#.into()),
        column("Available", "string", of_condition("Available", "status")),
        column("Progressing", "string", of_condition("Progressing", "status")),
        column("Since", "date", of_condition("Progressing", "lastTransitionTime")),
        column("Status", "string", of_condition("Progressing", "message")),
    ];
    custom_resource("ClusterVersion", &[], &columns, json!({"spec": open, "status": open}))
}

pub async fn write(api: &Api, cluster: &ClusterLayout, operators: &[OperatorReport]) -> Result<()> {
    let path = format!("{VERSIONS}/version");
    let old: Value = match unless_gone(api.get(&path).await)? {
        Some(old) => old,
        None => {
            let object = json!({"apiVersion": "config.openshift.io/v1", "kind": "ClusterVersion", "metadata": {"name": "version"}, "spec": {"clusterID": cluster.id}});
            api.create(VERSIONS, &object).await?
        }
    };
    let new = status(cluster, operators, &old, &format!("{:.0}", jiff::Timestamp::now()));
    if old["status"] != new {
        api.merge(&format!("{path}/status"), &json!({"status": new})).await?;
    }
    Ok(())
}

fn history_entry(entry: &VersionEntry) -> Value {
    let state = if entry.completed_at.is_some() { "Completed" } else { "Partial" };
    let started = format!("{:.0}", entry.started_at);
    let mut shown =
        json!({"state": state, "version": entry.version, "startedTime": started, "image": "", "verified": true});
    if let Some(completed_at) = entry.completed_at {
        shown["completionTime"] = format!("{completed_at:.0}").into();
    }
    shown
}

fn status(cluster: &ClusterLayout, operators: &[OperatorReport], old: &Value, now: &str) -> Value {
    let observed = |holds: bool, reason: &str, message: String| {
        let status = if holds { ConditionStatus::True } else { ConditionStatus::False };
        Observed { status, reason: reason.into(), message }
    };
    let own = &cluster.release.version;
    let is_installed = cluster.version_history.iter().any(|entry| entry.completed_at.is_some());
    let stopped = cluster.upgrade.as_ref().and_then(|upgrade| upgrade.stopped.clone());
    let available = match is_installed {
        true => observed(true, "AsExpected", format!("Every node has had {own}")),
        false => observed(false, "Installing", String::new()),
    };
    let progressing = match &cluster.upgrade {
        Some(upgrade) if stopped.is_some() => {
            observed(true, "UpgradeStopped", format!("The upgrade to {} has stopped", upgrade.to))
        }
        Some(upgrade) => observed(true, "Upgrading", format!("Going to {}", upgrade.next)),
        None if !is_installed => observed(true, "Installing", format!("Going to {own}")),
        None => observed(false, "AsExpected", format!("Cluster version is {own}")),
    };
    let failing = match stopped {
        Some(why) => observed(true, "UpgradeStopped", why),
        None => observed(false, "AsExpected", String::new()),
    };
    let objections = operators.iter().filter_map(|operator| operator.upgradeable.as_ref());
    let objection = objections.into_iter().find(|upgradeable| upgradeable.status == ConditionStatus::False);
    let upgradeable = objection.cloned().unwrap_or_else(|| observed(true, "AsExpected", String::new()));
    let all = [
        ("Available", &available),
        ("Progressing", &progressing),
        ("Failing", &failing),
        ("Upgradeable", &upgradeable),
    ];
    json!({
        "desired": {"version": cluster.upgrade.as_ref().map_or(own, |upgrade| &upgrade.to), "image": ""},
        "history": Vec::from_iter(cluster.version_history.iter().rev().map(history_entry)),
        "observedGeneration": old["metadata"]["generation"].as_u64().unwrap_or(1),
        "conditions": conditions(&all, &old["status"], now),
    })
}
