//! Inquiries: what a user asks a node to show. They change nothing, and need no Kubernetes API.
//!
//! | Route | |
//! |---|---|
//! | `GET /clusters/{cluster}/v1/admin/cluster/members/{id}/logs` | A [`LogExcerpt`], for a [`LogQuery`] |
//! | `GET /clusters/{cluster}/v1/admin/cluster/support-bundle` | A gzipped tar, with [`DIAGNOSIS_FILE`] first |
//! | `PUT /v1/nodes/{infra_env_id}/{host_id}/answers/{id}` | The node's [`Answer`] |

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::vitals::NodeService;

/// In a support bundle's one directory.
pub const DIAGNOSIS_FILE: &str = "diagnosis.json";
/// In place of the files of a host that has not answered. It says why.
pub const MISSING_FILE: &str = "missing.txt";
/// The name of the agent's own log, beside those of the services.
pub const AGENT_LOG: &str = "agent";
/// The most that one answer holds of one log.
pub const MOST_LOG_BYTES: u64 = 512 << 10;

/// The names of the logs that a node may have.
pub fn log_names() -> impl Iterator<Item = &'static str> {
    std::iter::once(AGENT_LOG).chain(NodeService::ALL.iter().map(|service| service.as_str()))
}

/// The argument of `node-inquiries` is a list of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inquiry {
    pub id: String,
    pub question: Question,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    Log(LogQuery),
    /// The node's part of a support bundle.
    Everything,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogQuery {
    /// Without it, the agent's own log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<NodeService>,
    /// How many of the last lines to give. Without it, as many as fit in an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<u32>,
    /// The `end` of an earlier excerpt. The answer is what has been written since, and waits some seconds for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogExcerpt {
    /// Whole lines, without secrets.
    pub text: String,
    pub end: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Log(LogExcerpt),
    /// Texts by their paths.
    Files(BTreeMap<String, String>),
    /// Why there is no answer.
    Refusal(String),
}
