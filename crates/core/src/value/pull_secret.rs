//! Pull secrets: the JSON file that holds credentials for container registries.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Secret, base64_bytes, pasted, quoted};

const SHAPE: &str = r#"a pull secret looks like {"auths": {"REGISTRY": {"auth": "BASE64"}}}"#;

/// Compact JSON in which every registry has a well-formed `auth`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PullSecret(Secret);

impl PullSecret {
    /// `needed` are the images that the secret must have an entry for.
    pub fn parse(text: &str, needed: &[&str]) -> Result<Self, String> {
        if pasted(text).is_empty() {
            return Err(format!("is empty: {SHAPE}"));
        }
        let mut document: Value = serde_json::from_str(pasted(text))
            .map_err(|error| format!("is not JSON (line {}, column {}): {SHAPE}", error.line(), error.column()))?;
        let auths = document.get_mut("auths").and_then(Value::as_object_mut).filter(|auths| !auths.is_empty());
        let auths = auths.ok_or_else(|| format!("names no registry: {SHAPE}"))?;
        let mut faults = Vec::new();
        for (registry, entry) in auths.iter_mut() {
            match entry.as_object_mut().and_then(|entry| Some((credentials(entry)?, entry))) {
                Some((auth, entry)) => drop(entry.insert("auth".into(), json!(auth))),
                None => faults.push(format!("the auth of {} must be base64 of user:password", quoted(registry))),
            }
        }
        for image in needed {
            let fault = format!("has no entry for the registry {}, which holds {image}", registry_of(image));
            if !auths.keys().any(|key| covers(key, image)) && !faults.contains(&fault) {
                faults.push(fault);
            }
        }
        faults.truncate(10);
        if faults.is_empty() { Ok(Self(Secret::new(document.to_string()))) } else { Err(faults.join("; ")) }
    }

    pub fn expose(&self) -> &str {
        self.0.expose()
    }
}

/// The entry's `auth` in plain padded base64, made from `username` and `password` if it has those instead.
fn credentials(entry: &Map<String, Value>) -> Option<String> {
    let text = |key: &str| entry.get(key).and_then(Value::as_str).filter(|text| !text.is_empty());
    let pair = match text("auth") {
        Some(auth) => base64_bytes(auth)?,
        None => format!("{}:{}", text("username")?, text("password")?).into_bytes(),
    };
    pair.contains(&b':').then(|| base64::Engine::encode(&base64::engine::general_purpose::STANDARD, pair))
}

/// Whether the key of an entry (a registry, perhaps with a scheme or a path) applies to `image`.
fn covers(key: &str, image: &str) -> bool {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest).trim_end_matches('/').to_ascii_lowercase();
    let (host, path) = key.split_once('/').unwrap_or((&key, ""));
    let host = if host == "index.docker.io" { "docker.io" } else { host };
    let in_path = || image.strip_prefix(&key).is_some_and(|rest| rest.starts_with(['/', ':', '@']));
    host == registry_of(image) && (matches!(path, "" | "v1" | "v2") || in_path())
}

/// The registry of an image reference, with its port if it has one.
pub fn registry_of(image: &str) -> &str {
    match image.split_once('/') {
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => host,
        _ => "docker.io",
    }
}
