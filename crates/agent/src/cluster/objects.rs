//! Applies objects: where each belongs in the API, why one is refused, and Formwork's own.
//!
//! Those are applied once, and a ConfigMap records that, so whatever the administrator changes afterwards stands.

use formwork_api::{
    credentials::KubeconfigRole,
    node::spec::{HOST_GROUP, ManifestObject},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use super::{cluster_version, publish};
use crate::{
    Complaint,
    kubernetes::{Api, Error, segment, unless_gone},
    node::certificates::{DNS_USER, KUBELET_CLIENT_USER, POLICY_USER},
    sha256_hex,
};

const RECORDS: &str = "/api/v1/namespaces/kube-system/configmaps";
const OWN: &str = "formwork-objects";

/// In sets, each with its key in the record. One that a later release adds does not bring the others back.
pub fn own_objects() -> [(&'static str, Vec<ManifestObject>); 4] {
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
    let requesting = ["create", "get"];
    let watching = ["list", "watch"];
    let dns_rules = [
        rule("", &["endpoints", "namespaces", "services"], watching),
        rule("discovery.k8s.io", &["endpointslices"], watching),
    ];
    let policy_rules =
        [rule("", &["namespaces", "pods"], watching), rule("networking.k8s.io", &["networkpolicies"], watching)];
    let for_policies = [role(POLICY_USER, json!(policy_rules)), binding("User", POLICY_USER, POLICY_USER)];
    let for_role = |role: KubeconfigRole| binding("Group", role.group(), role.cluster_role());
    let first = [
        role(HOST_GROUP, json!([rule("certificates.k8s.io", &["certificatesigningrequests"], requesting)])),
        binding("Group", HOST_GROUP, HOST_GROUP),
        role(DNS_USER, json!(dns_rules)),
        binding("User", DNS_USER, DNS_USER),
        binding("User", KUBELET_CLIENT_USER, "system:kubelet-api-admin"),
        for_role(KubeconfigRole::Admin),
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
    [
        ("applied", first.map(describe).into()),
        ("network-policy", for_policies.map(describe).into()),
        ("roles", [KubeconfigRole::Edit, KubeconfigRole::View].map(for_role).map(describe).into()),
        ("cluster-version", vec![describe(cluster_version::definition())]),
    ]
}

/// Returns when they are applied.
pub async fn create_own(api: &Api) {
    let mut complaint = Complaint::default();
    while complaint.note("create the cluster's first objects", apply_own(api).await).is_none() {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
}

async fn apply_own(api: &Api) -> anyhow::Result<()> {
    let mut record = read_record(api, OWN).await?;
    for (key, objects) in own_objects() {
        if record[key] == digest(&objects) {
            continue;
        }
        for object in &objects {
            let applied = api.apply(&path_of(api, object).await?, object.json.clone()).await;
            applied.map_err(|error| anyhow::anyhow!(explain(object, &error)))?;
        }
        record[key] = digest(&objects).into();
        write_record(api, OWN, record.clone()).await?;
        info!("applied {} of Formwork's own objects", objects.len());
    }
    Ok(())
}

pub fn digest(objects: &[ManifestObject]) -> String {
    sha256_hex(objects.iter().map(|object| sha256_hex(&object.json)).collect::<String>())
}

/// The data of one of Formwork's ConfigMaps, or null if there is none.
pub async fn read_record(api: &Api, name: &str) -> Result<Value, Error> {
    let found: Option<Value> = unless_gone(api.get(&format!("{RECORDS}/{name}")).await)?;
    Ok(found.map(|mut found| found["data"].take()).unwrap_or_default())
}

pub async fn write_record(api: &Api, name: &str, data: Value) -> Result<(), Error> {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
    api.apply(&format!("{RECORDS}/{name}"), object.to_string()).await.map(drop)
}

/// Whether the object itself is wrong. Server-side apply answers 500 to one that does not fit its schema.
pub fn is_final(error: &Error) -> bool {
    matches!(error.code(), Some(400 | 405 | 413 | 422))
        || error.to_string().starts_with("failed to create typed patch object")
}

pub fn explain(object: &ManifestObject, error: &Error) -> String {
    let mut said = error.to_string();
    // The API quotes the values that it rejects.
    let quote = [", got ", "Invalid value", "patch: "].iter().filter_map(|lead| said.find(lead)).min();
    if let Some(start) = quote.filter(|_| object.kind == "Secret") {
        said.replace_range(start.., " (the value is withheld)");
    }
    format!("{} {}: {}", object.kind, object.name, said.chars().take(1000).collect::<String>())
}

/// Where the API keeps the objects of one kind in one namespace.
pub struct Location {
    group_version: String,
    /// The kind's plural, in lower case.
    pub resource: String,
    /// `None` for a kind that has no namespaces.
    pub namespace: Option<String>,
}

impl Location {
    /// `None` if the cluster has no such kind.
    pub async fn find(
        api: &Api,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
    ) -> Result<Option<Self>, Error> {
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
        let group_version = match api_version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", segment(group), segment(version)),
            None => format!("/api/{}", segment(api_version)),
        };
        let known: Resources = unless_gone(api.get(&group_version).await)?.unwrap_or_default();
        let found = known.resources.into_iter().find(|resource| resource.kind == kind && !resource.name.contains('/'));
        Ok(found.map(|resource| Self {
            group_version,
            resource: resource.name,
            namespace: resource.namespaced.then(|| namespace.unwrap_or("default").into()),
        }))
    }

    pub fn path(&self, name: &str) -> String {
        let scope = self.namespace.as_ref().map(|name| format!("/namespaces/{}", segment(name))).unwrap_or_default();
        format!("{}{scope}/{}/{}", self.group_version, self.resource, segment(name))
    }
}

pub async fn path_of(api: &Api, object: &ManifestObject) -> Result<String, Error> {
    let ManifestObject { api_version, kind, namespace, name, .. } = object;
    match Location::find(api, api_version, kind, namespace.as_deref()).await? {
        Some(location) => Ok(location.path(name)),
        None => Err(Error::Refused { code: 404, message: format!("the cluster has no kind {kind} in {api_version}") }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_secret_is_named_without_its_value() {
        let message =
            "failed to create typed patch object (a/s; /v1, Kind=Secret): .stringData.pin: expected string, got 1234";
        let error = Error::Refused { code: 500, message: message.into() };
        let secret = ManifestObject { kind: "Secret".into(), name: "s".into(), ..own_objects()[0].1[0].clone() };
        assert!(is_final(&error));
        assert!(explain(&secret, &error).ends_with(".stringData.pin: expected string (the value is withheld)"));
        assert!(!is_final(&Error::Refused { code: 500, message: "etcdserver: leader changed".into() }));
    }
}
