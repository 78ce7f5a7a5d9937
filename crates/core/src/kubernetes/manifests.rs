//! Splits the user's manifest files into objects, in an order in which each finds what it depends on.

use formwork_api::node::spec::ManifestObject;
use serde_json::Value;

use crate::yaml;

#[derive(Debug, thiserror::Error)]
#[error("the manifest {file} cannot be applied: {problem}")]
pub struct BadManifest {
    file: String,
    pub(crate) problem: String,
}

/// A YAML or JSON file of any number of objects.
#[derive(Clone)]
pub struct ManifestFile {
    pub name: String,
    pub content: String,
}

/// Namespaces and CRDs come first. Webhooks come last, because nothing serves them yet. The rest keep the order of
/// their files' names.
pub fn objects(files: &[ManifestFile]) -> Result<Vec<ManifestObject>, BadManifest> {
    let mut files: Vec<&ManifestFile> = files.iter().collect();
    files.sort_by_key(|file| &file.name);
    let mut objects = Vec::new();
    for file in files {
        let refuse = |problem: String| BadManifest { file: file.name.clone(), problem };
        let items = documents(&file.content).map_err(refuse)?.into_iter().flat_map(unlist);
        for (item, number) in items.zip(1_usize..) {
            objects.push(object(&file.name, item).map_err(|field| refuse(format!("object {number} has no {field}")))?);
        }
    }
    objects.sort_by_key(|object| match object.kind.as_str() {
        "Namespace" | "CustomResourceDefinition" => 0,
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" | "APIService" => 2,
        _ => 1,
    });
    Ok(objects)
}

fn documents(text: &str) -> Result<Vec<Value>, String> {
    // JSON objects may follow each other with nothing between them, which is not YAML.
    let as_json: Result<Vec<Value>, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    as_json.or_else(|_| yaml::documents(text)).map_err(|error| error.to_string())
}

fn unlist(mut document: Value) -> Vec<Value> {
    if document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && document["items"].is_array() {
        document = document["items"].take();
    }
    match document {
        Value::Null => Vec::new(),
        Value::Array(items) => items.into_iter().flat_map(unlist).collect(),
        other => vec![other],
    }
}

/// Fails with the name of the missing field.
fn object(file: &str, mut value: Value) -> Result<ManifestObject, &'static str> {
    // An object exported from another cluster carries that cluster's bookkeeping, which this one would refuse.
    if let Some(metadata) = value.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| !["resourceVersion", "uid", "managedFields"].contains(&field.as_str()));
    }
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(String::from);
    Ok(ManifestObject {
        file: file.into(),
        api_version: text(&value["apiVersion"]).ok_or("apiVersion")?,
        kind: text(&value["kind"]).ok_or("kind")?,
        name: text(&value["metadata"]["name"]).ok_or("metadata.name")?,
        namespace: text(&value["metadata"]["namespace"]),
        json: value.to_string(),
    })
}
