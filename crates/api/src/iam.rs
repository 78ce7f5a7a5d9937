//! Tokens and policies: `/v1/admin/iam`, and a cluster's own policy.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ClusterId, words};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenRequest {
    /// Events and clusters' policies know the token by this.
    pub name: String,
    /// The names of its policies. With none, it may do only what clusters' own policies allow it.
    #[serde(default)]
    pub policies: Vec<String>,
    /// The name or id of the only cluster that it reaches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// Absent for a token that lasts until it is revoked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_in_seconds: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub name: String,
    /// The secret, which is shown only when it is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    pub policies: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<ClusterId>,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamedPolicy {
    pub name: String,
    pub built_in: bool,
    pub document: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ActionInfo {
    pub action: String,
    /// Whether it concerns the whole server, and so has no place in a cluster's policy.
    pub server_wide: bool,
    /// The ids of the operations that need it.
    pub operations: Vec<String>,
}

words! {
    IssueCode {
        InvalidDocument = "INVALID_DOCUMENT",
        UnknownAction = "UNKNOWN_ACTION",
        ActionNotApplicable = "ACTION_NOT_APPLICABLE",
    }
}

/// One fault of a policy document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Issue {
    pub code: IssueCode,
    /// Counted from 0; -1 is the document as a whole.
    pub statement: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    pub message: String,
}
