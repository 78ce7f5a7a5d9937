//! What a rotation has to do to the cluster's objects.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::kubernetes::{Api, segment, unless_gone};

/// A Secret may be a megabyte.
const PAGE: usize = 20;
const MOST_NAMED: usize = 10;

#[derive(Deserialize)]
struct Page<T> {
    metadata: Continuation,
    items: Vec<T>,
}

#[derive(Deserialize)]
struct Continuation {
    #[serde(default)]
    r#continue: String,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
    #[serde(default)]
    spec: Volumes,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    creation_timestamp: Timestamp,
}

#[derive(Default, Deserialize)]
struct Volumes {
    #[serde(default)]
    volumes: Vec<Volume>,
}

#[derive(Deserialize)]
struct Volume {
    name: String,
}

async fn list<T: DeserializeOwned>(api: &Api, kind: &str, fields: &str) -> Result<Vec<T>> {
    let mut all = Vec::new();
    let mut next = String::new();
    loop {
        let path = format!("/api/v1/{kind}?limit={PAGE}&fieldSelector={}&continue={}", segment(fields), segment(&next));
        let page: Page<T> = api.get(&path).await?;
        all.extend(page.items);
        next = page.metadata.r#continue;
        if next.is_empty() {
            return Ok(all);
        }
    }
}

async fn patch_secrets(api: &Api, fields: &str, patch: &Value) -> Result<()> {
    for Object { metadata: Metadata { namespace, name, .. }, .. } in list(api, "secrets", fields).await? {
        let path = format!("/api/v1/namespaces/{}/secrets/{}", segment(&namespace), segment(&name));
        unless_gone(api.merge(&path, patch).await)
            .with_context(|| format!("cannot write the Secret {namespace}/{name}"))?;
    }
    Ok(())
}

/// The API server stores an object that is under an earlier key again, even for a patch that changes nothing.
pub async fn encrypt_again(api: &Api) -> Result<()> {
    patch_secrets(api, "", &json!({})).await
}

/// The controller manager fills in a token that is missing.
pub async fn renew_stored_tokens(api: &Api) -> Result<()> {
    patch_secrets(api, "type=kubernetes.io/service-account-token", &json!({"data": {"token": null}})).await
}

/// The API servers add each CA to this ConfigMap, and take none out. They make it again when it is gone.
pub async fn forget_authorities(api: &Api) -> Result<()> {
    unless_gone(api.delete("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication").await)?;
    Ok(())
}

pub async fn require_pods_newer_than(api: &Api, since: Timestamp) -> Result<()> {
    let mut pods: Vec<Object> = list(api, "pods", "status.phase=Running").await?;
    let may_call_api = |pod: &Object| pod.spec.volumes.iter().any(|volume| volume.name.starts_with("kube-api-access"));
    pods.retain(|pod| pod.metadata.creation_timestamp < since && may_call_api(pod));
    let names = pods.iter().take(MOST_NAMED).map(|pod| format!("{}/{}", pod.metadata.namespace, pod.metadata.name));
    ensure!(
        pods.is_empty(),
        "{} pods have known only the old CA since they started, such as {}. Restart those that call the API, as with \
         `kubectl rollout restart`. If the others need not be, run `formwork cluster rotate` again with --force",
        pods.len(),
        names.collect::<Vec<_>>().join(", ")
    );
    Ok(())
}
