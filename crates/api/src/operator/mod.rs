//! Wire types of the ClusterOperator API, and what a node reports about an operator.

mod attachment;
mod diagnosis;
mod failure;
mod status;

pub use attachment::{AttachRequest, Attachment};
pub use diagnosis::{Cause, Diagnosis};
pub use failure::{Status, StatusCause, StatusDetails, StatusMetadata};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use status::{Condition, OperatorStatus, Transition};

use crate::words;

words! {
    ConditionStatus { True = "True", False = "False", Unknown = "Unknown" }
}

/// What probes found out about one operator. Whoever stores it keeps the transition times.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OperatorReport {
    pub name: String,
    pub available: Observed,
    pub progressing: Observed,
    pub degraded: Observed,
    /// The first is named `operator`.
    pub versions: Vec<OperandVersion>,
    /// Whether the cluster can go to the next minor version, as far as this operator is concerned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgradeable: Option<Observed>,
    #[serde(default)]
    pub related_objects: Vec<RelatedObject>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RelatedObject {
    pub group: String,
    pub resource: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Observed {
    pub status: ConditionStatus,
    /// One word in CamelCase.
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OperandVersion {
    pub name: String,
    pub version: String,
}
