//! A policy that has been checked. `access` decides what it allows.

use formwork_api::words;
use serde::{Deserialize, Serialize};

words! {
    Effect { Allow = "allow", Deny = "deny" }
}

/// Its JSON is the document in its plain spelling.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub(crate) statements: Vec<Statement>,
}

/// Each list holds patterns, in which `*` is any text and `?` any one character.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Statement {
    pub effect: Effect,
    pub actions: Vec<String>,
    /// Empty for everything.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    /// Tokens' names; only in a cluster's policy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub principals: Vec<String>,
}

impl Policy {
    pub fn is_empty(&self) -> bool {
        self.statements.is_empty()
    }
}
