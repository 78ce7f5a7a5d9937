//! What the add-ons' objects have in common: their metadata, warnings about them, and being the default class.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::kubernetes::{Api, Error};

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// On a class of ours that would be the default, if the user had none.
const STEPPED_ASIDE: &str = "formwork.internal/stepped-aside";
/// Events expire after an hour.
const WARN_AGAIN_AFTER: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: String,
    pub deletion_timestamp: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
}

impl Metadata {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn is_ours(&self) -> bool {
        self.labels.get(MANAGED_BY).is_some_and(|manager| manager == "formwork")
    }
}

/// The metadata of a new object of ours.
pub fn ours(name: &str) -> Value {
    json!({"name": name, "labels": {MANAGED_BY: "formwork"}})
}

/// A StorageClass or an IngressClass of ours, which is the default unless another is.
pub struct DefaultClass {
    pub collection: &'static str,
    pub name: &'static str,
    /// The annotation that makes a class the default.
    pub mark: &'static str,
}

impl DefaultClass {
    /// With no `body`, the class is deleted. One of that name which is the user's own is left alone, and so is the
    /// user's choice to have no default.
    pub async fn keep(&self, api: &Api, all: &[Metadata], body: Option<Value>) -> Result<(), Error> {
        let path = format!("{}/{}", self.collection, self.name);
        let is_default = |class: &Metadata| class.annotation(self.mark) == Some("true");
        let has_rival = all.iter().any(|class| class.name != self.name && is_default(class));
        let aside = has_rival.then_some("true");
        let outcome = match (all.iter().find(|class| class.name == self.name), body) {
            (Some(own), None) if own.is_ours() => api.delete_exactly(&path, &own.uid).await,
            (None, Some(mut body)) => {
                body["metadata"] = ours(self.name);
                body["metadata"]["annotations"] = json!({if has_rival { STEPPED_ASIDE } else { self.mark }: "true"});
                api.create(self.collection, &body).await.map(drop)
            }
            (Some(own), Some(_)) if own.is_ours() => {
                let is_to_change = if has_rival { is_default(own) } else { own.annotation(STEPPED_ASIDE).is_some() };
                if !is_to_change {
                    return Ok(());
                }
                let annotations = json!({self.mark: (!has_rival).to_string(), STEPPED_ASIDE: aside});
                api.merge(&path, &json!({"metadata": {"annotations": annotations}})).await
            }
            _ => Ok(()),
        };
        unless_overtaken(outcome)
    }
}

/// An object that has changed since it was read brings a round of its own.
pub fn unless_overtaken(outcome: Result<(), Error>) -> Result<(), Error> {
    outcome.or_else(|error| if matches!(error.code(), Some(404 | 409)) { Ok(()) } else { Err(error) })
}

/// A Warning event about a Service or a claim.
#[derive(Debug, PartialEq)]
pub struct Warning {
    pub kind: &'static str,
    pub about: Metadata,
    pub reason: &'static str,
    pub message: String,
}

/// Sends each warning once, and again before its event expires.
#[derive(Default)]
pub struct Warner {
    sent: HashMap<(String, String), Instant>,
}

impl Warner {
    /// `warnings` are all that hold now. One that cannot be sent is tried again with the next.
    pub async fn send(&mut self, api: &Api, warnings: Vec<Warning>) {
        let mut sent = HashMap::new();
        for Warning { kind, about, reason, message } in warnings {
            let key = (about.uid.clone(), message.clone());
            if let Some(&time) = self.sent.get(&key).filter(|time| time.elapsed() < WARN_AGAIN_AFTER) {
                sent.insert(key, time);
                continue;
            }
            let Metadata { name, namespace, uid, .. } = about;
            let now = format!("{:.0}", jiff::Timestamp::now());
            let event = json!({
                "metadata": {"generateName": "formwork-"},
                "involvedObject": {"apiVersion": "v1", "kind": kind, "namespace": namespace, "name": name, "uid": uid},
                "type": "Warning",
                "reason": reason,
                "message": message,
                "source": {"component": "formwork"},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            });
            if api.create(&format!("/api/v1/namespaces/{namespace}/events"), &event).await.is_ok() {
                sent.insert(key, Instant::now());
            }
        }
        self.sent = sent;
    }
}
