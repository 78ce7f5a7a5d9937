//! An operator's status as Formwork reads it, and the changes that it keeps of one.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{OperandVersion, RelatedObject};
use crate::nullable;

/// The parts of a ClusterOperator's `status` that Formwork acts on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OperatorStatus {
    #[serde(deserialize_with = "nullable")]
    pub conditions: Vec<Condition>,
    #[serde(deserialize_with = "nullable")]
    pub versions: Vec<OperandVersion>,
    #[serde(rename = "relatedObjects", deserialize_with = "nullable", skip_serializing_if = "Vec::is_empty")]
    pub related_objects: Vec<RelatedObject>,
}

impl OperatorStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// The condition of this type, if it has this status.
    pub fn having(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.condition(kind).filter(|condition| condition.status == status)
    }

    /// The version of the operator itself.
    pub fn version(&self) -> Option<&str> {
        self.versions.iter().find(|each| each.name == "operator").map(|each| each.version.as_str())
    }
}

/// The API takes any text as a condition's type and status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(deserialize_with = "nullable")]
    pub last_transition_time: String,
}

/// A condition changed its status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Transition {
    /// When Formwork learnt of it.
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub operator: String,
    pub condition: String,
    /// Absent when the condition is new.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    pub to: String,
    pub reason: String,
    pub message: String,
}
