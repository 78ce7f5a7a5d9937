//! OLM operators: subscriptions go in with the install; the stock controller applies the rest once each is running.

use base64::{Engine, engine::general_purpose::STANDARD};
use formwork_api::vocabulary::Role;
use formwork_core::{catalog::olm::Operator, yaml};
use serde_json::{Value, json};

use super::{machine_config::machine_config, olm_resources::Context};
use crate::openshift::{Blueprint, Error};

/// Every cluster has this namespace, with an operator group that watches all others.
const GLOBAL_NAMESPACE: &str = "openshift-operators";

/// Namespaces whose operators can only be installed to watch every namespace.
const WATCH_ALL: &[&str] = &[
    "metallb-system",
    "openshift-amd-gpu",
    "openshift-cluster-observability-operator",
    "openshift-kmm",
    "openshift-operators-redhat",
    "openshift-serverless",
    "openshift-workload-availability",
    "openshift-workload-maintenance",
    "redhat-ods-operator",
];

/// Operators whose metrics the cluster's Prometheus scrapes.
const MONITORED: &[&str] = &[
    "amd-gpu",
    "cluster-observability",
    "kube-descheduler",
    "loki",
    "lso",
    "lvm",
    "numaresources",
    "odf",
    "openshift-logging",
];

/// Each operator with the resources that it is given after the install.
fn operators(blueprint: &Blueprint) -> Vec<(&'static Operator, Vec<Value>)> {
    let cluster = blueprint.cluster;
    let all = cluster.spec.openshift().olm.resolve(cluster.has_one_control_plane());
    let chosen: Vec<&str> = all.iter().map(|chosen| chosen.operator.name.as_str()).collect();
    let resources =
        |it: &Operator| Context { blueprint, namespace: &it.namespace, chosen: &chosen }.resources(&it.name);
    all.iter().map(|chosen| (chosen.operator, resources(chosen.operator))).collect()
}

/// Each with its file name. Operators that share a namespace name the same files for it.
pub(super) fn install_manifests(blueprint: &Blueprint) -> Result<Vec<(String, Value)>, Error> {
    let version = &blueprint.cluster.version;
    let mut files = Vec::new();
    let mut post_install = serde_json::Map::new();
    for (operator, resources) in operators(blueprint) {
        let name = &operator.name;
        let namespace = &operator.namespace;
        if namespace != GLOBAL_NAMESPACE {
            files.extend(namespace_manifests(namespace, MONITORED.contains(&name.as_str())));
        }
        let mut spec = json!({
            "name": operator.package(version),
            "source": operator.source(),
            "sourceNamespace": "openshift-marketplace",
            "installPlanApproval": "Automatic",
        });
        if let Some(channel) = operator.channel(version) {
            spec["channel"] = channel.into();
        }
        let subscription = json!({
            "apiVersion": "operators.coreos.com/v1alpha1", "kind": "Subscription",
            "metadata": {"name": operator.subscription(version), "namespace": namespace}, "spec": spec,
        });
        files.push((format!("50_{name}_subscription.yaml"), subscription));
        if name == "cnv" {
            // Virtual machines' metrics come from the scheduler's statistics.
            for role in [Role::Master, Role::Worker] {
                let name = format!("50-{role}s-enable-schedstats");
                files.push((
                    format!("{name}.yaml"),
                    machine_config(&name, role, json!({"kernelArguments": ["schedstats=enable"]})),
                ));
            }
        }

        let keys: Vec<String> = (1..=resources.len()).map(|n| format!("{name}-{n:02}.yaml")).collect();
        for (key, resource) in keys.iter().zip(&resources) {
            post_install.insert(key.clone(), STANDARD.encode(yaml::to_string(resource)?).into());
        }
        let index =
            json!({"namespace": namespace, "subscriptionName": operator.subscription(version), "manifests": keys});
        post_install.insert(format!("{name}.metadata.yaml"), yaml::to_string(&index)?.into());
    }
    if !post_install.is_empty() {
        // For a controller that cannot reach the server.
        let metadata = json!({"name": "olm-operator-manifests", "namespace": "assisted-installer"});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": post_install});
        files.push(("olm_operator_manifests.yaml".into(), map));
    }
    Ok(files)
}

fn namespace_manifests(namespace: &str, monitored: bool) -> Vec<(String, Value)> {
    let inside = |name: &str| json!({"name": name, "namespace": namespace});
    let labels = if monitored { json!({"openshift.io/cluster-monitoring": "true"}) } else { json!({}) };
    let scope = if WATCH_ALL.contains(&namespace) { json!({}) } else { json!({"targetNamespaces": [namespace]}) };
    let mut manifests = vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}}),
        json!({"apiVersion": "operators.coreos.com/v1", "kind": "OperatorGroup", "metadata": inside(namespace), "spec": scope}),
    ];
    if monitored {
        let api = "rbac.authorization.k8s.io/v1";
        let name = format!("{namespace}-prometheus-k8s");
        let rule = json!({"apiGroups": [""], "resources": ["endpoints", "pods", "services"], "verbs": ["get", "list", "watch"]});
        manifests.push(json!({"apiVersion": api, "kind": "Role", "metadata": inside(&name), "rules": [rule]}));
        manifests.push(json!({
            "apiVersion": api, "kind": "RoleBinding", "metadata": inside(&name),
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": "prometheus-k8s", "namespace": "openshift-monitoring"}],
        }));
    }
    let file_name = |manifest: &Value| {
        format!("50_{namespace}_{}.yaml", manifest["kind"].as_str().unwrap_or_default().to_lowercase())
    };
    manifests.into_iter().map(|manifest| (file_name(&manifest), manifest)).collect()
}

/// `custom_manifests.json`, if the cluster has OLM operators.
pub fn post_install_manifests(blueprint: &Blueprint) -> Result<Option<Vec<u8>>, Error> {
    let operators = operators(blueprint);
    let mut entries = Vec::new();
    for (operator, resources) in operators.iter().filter(|(_, resources)| !resources.is_empty()) {
        let documents = resources.iter().map(yaml::to_string).collect::<Result<Vec<_>, _>>()?;
        entries.push(json!({"Name": operator.name, "Content": STANDARD.encode(documents.join("---\n"))}));
    }
    Ok((!operators.is_empty()).then(|| Value::from(entries).to_string().into()))
}
