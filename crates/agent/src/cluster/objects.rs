//! Applies the objects that a new cluster starts with: Formwork's own, and the user's manifests.
//!
//! Each set is applied once, and a ConfigMap records that, so whatever the administrator changes afterwards stands.

use std::time::{Duration, Instant};

use formwork_api::node::spec::{ADMIN_GROUP, HOST_GROUP, ManifestObject};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::info;

use super::{
    api::{Api, Error, segment},
    publish,
};
use crate::{
    Complaint,
    node::{
        Node,
        certificates::{DNS_USER, KUBELET_CLIENT_USER},
    },
    sha256_hex,
};

const RECORDS: &str = "/api/v1/namespaces/kube-system/configmaps";
const OWN: &str = "formwork-objects";
const MANIFESTS: &str = "formwork-manifests";

fn own_objects() -> Vec<ManifestObject> {
    const RBAC: &str = "rbac.authorization.k8s.io";
    let object =
        |kind: &str, name: &str| json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": {"name": name}});
    let role = |name: &str, rules: Value| {
        let mut role = object("ClusterRole", name);
        role["rules"] = rules;
        role
    };
    let binding = |kind: &str, subject: &str, role: &str| {
        let mut binding = object("ClusterRoleBinding", subject);
        binding["roleRef"] = json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": role});
        binding["subjects"] = json!([{"apiGroup": RBAC, "kind": kind, "name": subject}]);
        binding
    };
    let rule = |group: &str, resources: &[&str], verbs: [&str; 2]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let (requesting, watching) = (["create", "get"], ["list", "watch"]);
    let dns_rules = [
        rule("", &["endpoints", "namespaces", "services"], watching),
        rule("discovery.k8s.io", &["endpointslices"], watching),
    ];
    let objects = [
        role(HOST_GROUP, json!([rule("certificates.k8s.io", &["certificatesigningrequests"], requesting)])),
        binding("Group", HOST_GROUP, HOST_GROUP),
        role(DNS_USER, json!(dns_rules)),
        binding("User", DNS_USER, DNS_USER),
        binding("User", KUBELET_CLIENT_USER, "system:kubelet-api-admin"),
        binding("Group", ADMIN_GROUP, "cluster-admin"),
        publish::definition(),
    ];
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let describe = |object: Value| ManifestObject {
        file: "Formwork's own".into(),
        api_version: text(&object["apiVersion"]),
        kind: text(&object["kind"]),
        name: text(&object["metadata"]["name"]),
        namespace: None,
        json: object.to_string(),
    };
    objects.map(describe).into()
}

fn manifests(node: &Node) -> &[ManifestObject] {
    node.spec.control_plane.as_ref().map_or(&[], |spec| &spec.manifests)
}

pub async fn create_own(node: &Node, api: &Api) {
    apply_once(node, api, OWN, &own_objects()).await;
}

pub async fn apply_manifests(node: &Node, api: &Api) {
    if !node.is_installed() && !manifests(node).is_empty() {
        apply_once(node, api, MANIFESTS, manifests(node)).await;
    }
}

pub async fn are_manifests_applied(node: &Node, api: &Api) -> bool {
    manifests(node).is_empty() || is_recorded(api, MANIFESTS, manifests(node)).await.unwrap_or_default()
}

fn digest(objects: &[ManifestObject]) -> String {
    sha256_hex(objects.iter().map(|object| sha256_hex(&object.json)).collect::<String>())
}

async fn is_recorded(api: &Api, record: &str, objects: &[ManifestObject]) -> Result<bool, Error> {
    match api.get::<Value>(&format!("{RECORDS}/{record}")).await {
        Err(error) if error.code() == Some(404) => Ok(false),
        found => Ok(found?["data"]["applied"] == digest(objects)),
    }
}

/// Returns when all are applied. An object that cannot be applied fails the install, and is still tried again.
async fn apply_once(node: &Node, api: &Api, record: &str, objects: &[ManifestObject]) {
    let mut complaint = Complaint::default();
    loop {
        match complaint.note("read what was applied", is_recorded(api, record, objects).await.map_err(Into::into)) {
            Some(true) => return,
            Some(false) => break,
            None => sleep(Duration::from_millis(500)).await,
        }
    }
    let (mut pending, mut progressed): (Vec<&ManifestObject>, _) = (objects.iter().collect(), Instant::now());
    while !pending.is_empty() {
        let mut troubles = Vec::new();
        for object in std::mem::take(&mut pending) {
            match apply(api, object).await {
                Ok(()) => progressed = Instant::now(),
                Err(error) => troubles.push((object, error)),
            }
        }
        // A final refusal comes first: it may be why the others are still waiting.
        let overdue = progressed.elapsed() > patience(objects);
        let refused = troubles.iter().find(|(_, error)| is_final(error));
        if let Some((object, error)) = refused.or(troubles.iter().find(|(_, error)| overdue && error.code().is_some()))
        {
            node.fail(&format!("apply the manifest {}", object.file), explain(object, error));
            sleep(Duration::from_secs(10)).await;
        } else if let Some((object, error)) = troubles.first() {
            complaint.note::<()>(&format!("apply {}", object.file), Err(anyhow::anyhow!(explain(object, error))));
            sleep(Duration::from_millis(500)).await;
        }
        pending = troubles.into_iter().map(|(object, _)| object).collect();
    }
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": record}, "data": {"applied": digest(objects)}});
    let path = format!("{RECORDS}/{record}");
    while complaint
        .note("record what was applied", api.apply(&path, object.to_string()).await.map_err(Into::into))
        .is_none()
    {
        sleep(Duration::from_millis(500)).await;
    }
    info!("applied {} objects, as recorded in {record}", objects.len());
}

/// How long to wait for a kind or namespace to appear. A workload among the objects may bring it, but has to be pulled
/// and started first.
fn patience(objects: &[ManifestObject]) -> Duration {
    let runs = |object: &ManifestObject| {
        ["Deployment", "DaemonSet", "StatefulSet", "Job", "Pod"].contains(&object.kind.as_str())
    };
    Duration::from_secs(if objects.iter().any(runs) { 300 } else { 30 })
}

/// Whether the object itself is wrong. Server-side apply answers 500 to one that does not fit its schema.
fn is_final(error: &Error) -> bool {
    matches!(error.code(), Some(400 | 405 | 413 | 422))
        || error.to_string().starts_with("failed to create typed patch object")
}

fn explain(object: &ManifestObject, error: &Error) -> String {
    let mut said = error.to_string();
    // The API quotes the values that it rejects.
    let quote = [", got ", "Invalid value", "patch: "].iter().filter_map(|lead| said.find(lead)).min();
    if let Some(start) = quote.filter(|_| object.kind == "Secret") {
        said.replace_range(start.., " (the value is withheld)");
    }
    format!("{} {}: {}", object.kind, object.name, said.chars().take(1000).collect::<String>())
}

async fn apply(api: &Api, object: &ManifestObject) -> Result<(), Error> {
    #[derive(Default, Deserialize)]
    struct Resources {
        resources: Vec<Resource>,
    }
    #[derive(Deserialize)]
    struct Resource {
        name: String,
        kind: String,
        namespaced: bool,
    }
    let base = match object.api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", segment(group), segment(version)),
        None => format!("/api/{}", segment(&object.api_version)),
    };
    let known: Resources = match api.get(&base).await {
        Err(error) if error.code() == Some(404) => Resources::default(),
        other => other?,
    };
    let resource = known.resources.iter().find(|resource| resource.kind == object.kind && !resource.name.contains('/'));
    let message = format!("the cluster has no kind {} in {}", object.kind, object.api_version);
    let resource = resource.ok_or(Error::Refused { code: 404, message })?;
    let scope = match resource.namespaced {
        true => format!("/namespaces/{}", segment(object.namespace.as_deref().unwrap_or("default"))),
        false => String::new(),
    };
    api.apply(&format!("{base}{scope}/{}/{}", resource.name, segment(&object.name)), object.json.clone()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_secret_is_named_without_its_value() {
        let message =
            "failed to create typed patch object (a/s; /v1, Kind=Secret): .stringData.pin: expected string, got 1234";
        let error = Error::Refused { code: 500, message: message.into() };
        let secret = ManifestObject { kind: "Secret".into(), name: "s".into(), ..own_objects().remove(0) };
        assert!(is_final(&error));
        assert!(explain(&secret, &error).ends_with(".stringData.pin: expected string (the value is withheld)"));
        assert!(!is_final(&Error::Refused { code: 500, message: "etcdserver: leader changed".into() }));
    }

    #[test]
    fn a_name_cannot_leave_its_segment() {
        assert_eq!(segment("system:a-b/../c?x=é"), "system:a-b%2F..%2Fc%3Fx%3D%C3%A9");
    }
}
