//! The answer to "why is this cluster unhealthy?".

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    /// Whether there is no cause. A rollout is not one.
    pub healthy: bool,
    /// The most fundamental first.
    pub causes: Vec<Cause>,
    /// What needs attention though applications work, such as a snapshot that is overdue.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cause {
    pub summary: String,
    pub advice: String,
    /// The unhealthy operators that this explains, those that show it first. Each is under one cause only.
    pub operators: Vec<String>,
    /// Quotations, each after the name of its source.
    pub evidence: Vec<String>,
}
