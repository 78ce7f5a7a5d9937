//! The documents that clients read to learn which resources a server has.

use serde_json::{Value, json};

use super::{API_VERSION, GROUP, KIND, RESOURCE};

/// `/version`: the release of kube-apiserver whose behaviour this API has.
pub fn version() -> Value {
    json!({
        "major": "1", "minor": "34", "gitVersion": format!("v1.34.0+formwork-{}", env!("CARGO_PKG_VERSION")),
        "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "rustc",
        "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
    })
}

/// `/api`
pub fn core_versions() -> Value {
    json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})
}

/// `/api/v1`
pub fn core_resources() -> Value {
    let events =
        json!({"name": "events", "singularName": "event", "kind": "Event", "namespaced": true, "verbs": ["list"]});
    json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "v1", "resources": [events]})
}

fn group_entry() -> Value {
    let version = json!({"groupVersion": API_VERSION, "version": "v1"});
    json!({"name": GROUP, "versions": [version], "preferredVersion": version})
}

/// `/apis`
pub fn groups() -> Value {
    json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": [group_entry()]})
}

/// `/apis/config.openshift.io`
pub fn group() -> Value {
    let mut group = group_entry();
    group["kind"] = json!("APIGroup");
    group["apiVersion"] = json!("v1");
    group
}

/// `/apis/config.openshift.io/v1`
pub fn resources() -> Value {
    let main = json!({
        "name": RESOURCE, "singularName": "clusteroperator", "shortNames": ["co"], "kind": KIND, "namespaced": false,
        "verbs": ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"],
    });
    let status = json!({
        "name": format!("{RESOURCE}/status"), "singularName": "", "kind": KIND, "namespaced": false,
        "verbs": ["get", "patch", "update"],
    });
    json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": API_VERSION, "resources": [main, status]})
}
