//! One ClusterOperator at one revision. It is held as text, which is a tenth the size of a parsed document.

use std::{collections::BTreeMap, sync::OnceLock};

use formwork_api::operator::OperatorStatus;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

#[derive(Debug)]
pub(crate) struct Entry {
    pub revision: u64,
    pub document: Box<RawValue>,
    /// When the conditions or versions last changed.
    pub status_at: Timestamp,
    /// The types of the conditions that Formwork wrote and nobody has changed since.
    pub ours: Vec<String>,
    /// How often each of the present conditions has changed its status.
    pub flips: BTreeMap<String, u64>,
    pub view: OnceLock<View>,
}

/// The parts of the document that are read often.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct View {
    metadata: Metadata,
    status: OperatorStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Metadata {
    uid: String,
    labels: BTreeMap<String, String>,
}

impl Entry {
    pub fn new(document: &Value, revision: u64, before: Option<&Self>, claimed: &[&str], now: Timestamp) -> Self {
        let view = View::deserialize(document).unwrap_or_default();
        let mut ours = Vec::new();
        let mut flips = BTreeMap::new();
        for condition in &view.status.conditions {
            let kind = &condition.kind;
            let old = before.and_then(|before| Some((before, before.status().condition(kind)?)));
            if claimed.contains(&kind.as_str())
                || old.is_some_and(|(before, old)| old == condition && before.ours.contains(kind))
            {
                ours.push(kind.clone());
            }
            if let Some((before, old)) = old {
                let count = before.flips.get(kind).unwrap_or(&0) + u64::from(old.status != condition.status);
                flips.extend((count > 0).then(|| (kind.clone(), count)));
            }
        }
        let status_at = before.filter(|before| *before.status() == view.status).map_or(now, |before| before.status_at);
        let document = serde_json::value::to_raw_value(document).unwrap_or_default();
        Self { revision, document, status_at, ours, flips, view: view.into() }
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(self.document.get()).unwrap_or_default()
    }

    fn view(&self) -> &View {
        self.view.get_or_init(|| serde_json::from_str(self.document.get()).unwrap_or_default())
    }

    pub fn status(&self) -> &OperatorStatus {
        &self.view().status
    }

    pub fn uid(&self) -> &str {
        &self.view().metadata.uid
    }

    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.view().metadata.labels
    }

    pub fn vouches_for(&self, kinds: &[&str]) -> bool {
        kinds.iter().all(|kind| self.ours.iter().any(|ours| ours == kind))
    }
}
