//! How two definitions differ, value by value.

use formwork_api::{
    definition::{Change, Effect},
    node::config::is_named_as_secret,
};
use serde_json::{Map, Value, json};

use super::{Current, export};
use crate::{model::ClusterState, spec::fields::field_at};

/// Fields that may hold a secret, or a whole file.
const HIDDEN: &[&str] = &[
    "cluster.pull_secret",
    "cluster.ssh_keys",
    "cluster.install_config",
    "cluster.ignition_endpoint",
    "image.ssh_keys",
    "image.ignition",
    "image.trust_bundle",
    "image.static_networks",
    "kubernetes.containerd",
    "kubernetes.api_server.oidc.ca",
    "kubernetes.api_server.audit.policy",
    "kubernetes.snapshots.s3.access_key",
    "kubernetes.snapshots.s3.secret_key",
    "kubernetes.snapshots.s3.ca",
    "manifests",
];

/// A host's keys whose values a difference does not show.
const HIDDEN_OF_HOST: &[&str] = &["].ignition", "].installer_args", "].fencing."];

/// In the order of the document, and then what is gone.
pub fn between(before: Option<Current<'_>>, after: Current<'_>) -> Vec<Change> {
    let is_running = before.is_some_and(|it| it.state.cluster().is_managed());
    let before = before.map(values).unwrap_or_default();
    let after = values(after);
    let change = |field: &String| {
        let [from, to] = [&before, &after].map(|side| side.get(field).map(|value| shown(field, value)));
        // What is fixed has been refused, unless it is of a host that has yet to come.
        let effect = field_at(field).map(|it| it.effect).filter(|effect| is_running && *effect != Effect::Fixed);
        Change { field: field.clone(), from, to, effect }
    };
    differing(&before, &after).map(change).collect()
}

fn differing<'a>(before: &'a Map<String, Value>, after: &'a Map<String, Value>) -> impl Iterator<Item = &'a String> {
    let fields = after.keys().chain(before.keys().filter(|field| !after.contains_key(*field)));
    fields.filter(|field| before.get(*field) != after.get(*field))
}

/// The paths within `cluster` at which two states differ, as they are and not as an export would tidy them.
pub(in crate::spec) fn changed_cluster_keys(before: &ClusterState, after: &ClusterState) -> Vec<String> {
    let [before, after] = [before, after].map(|state| {
        let mut cluster = export::cluster(state.cluster());
        cluster.machine_networks =
            Some(state.cluster().spec.networks.machine.iter().map(ToString::to_string).collect());
        let mut values = Map::new();
        flatten("cluster", json!(cluster), &mut values);
        values
    });
    differing(&before, &after).cloned().collect()
}

fn shown(field: &str, value: &Value) -> String {
    let has_login = |text: &str| field.contains(".proxy.") && text.contains('@');
    match value {
        _ if HIDDEN.iter().any(|hidden| field.starts_with(hidden)) => "(hidden)".into(),
        _ if HIDDEN_OF_HOST.iter().any(|hidden| field.contains(hidden)) => "(hidden)".into(),
        _ if field.starts_with("kubernetes.registries") && (field.ends_with(".password") || field.ends_with(".ca")) => {
            "(hidden)".into()
        }
        Value::String(_) if field.starts_with("kubernetes.") && field.split('.').any(is_named_as_secret) => {
            "(hidden)".into()
        }
        Value::String(text) if has_login(text) => "(hidden)".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(|item| shown(field, item)).collect::<Vec<_>>().join(", "),
        Value::Object(fields) => {
            let parts = fields.iter().map(|(key, value)| format!("{key}: {}", shown(field, value)));
            format!("{{{}}}", parts.collect::<Vec<_>>().join("; "))
        }
        other => other.to_string(),
    }
}

/// Each value by its path. Hosts and manifests go by their names there, so that their order is no difference.
fn values(current: Current<'_>) -> Map<String, Value> {
    let mut definition = export(current);
    let secret = current.state.cluster().spec.pull_secret.as_ref();
    definition.cluster.pull_secret = secret.map(|secret| secret.expose().into());
    let mut values = Map::new();
    flatten("cluster", json!(definition.cluster), &mut values);
    flatten("formation", json!(definition.formation), &mut values);
    flatten("kubernetes", json!(definition.kubernetes), &mut values);
    flatten("image", json!(definition.image), &mut values);
    for mut host in definition.hosts.into_iter().flatten() {
        let sign = host.mac.take().or_else(|| host.serial.take()).or_else(|| host.id.take().map(|id| id.to_string()));
        let name = sign.or_else(|| host.other_macs.as_ref()?.first().cloned()).or_else(|| host.name.take());
        let path = format!("hosts[{}]", name.unwrap_or_default());
        values.insert(path.clone(), "listed".into());
        flatten(&path, json!(host), &mut values);
    }
    for manifest in definition.manifests.into_iter().flatten() {
        values.insert(format!("manifests[{}]", manifest.name), json!(manifest));
    }
    values
}

fn flatten(path: &str, value: Value, values: &mut Map<String, Value>) {
    match value {
        Value::Null => {}
        Value::Object(fields) => fields.into_iter().for_each(|(key, it)| flatten(&format!("{path}.{key}"), it, values)),
        other => drop(values.insert(path.into(), other)),
    }
}
