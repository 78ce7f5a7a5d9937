//! The result of one of the checks that the installer API calls validations.

use std::borrow::Cow;

use formwork_api::vocabulary::CheckStatus;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    /// Failing disconnects the host.
    Connection,
    /// Failing keeps it discovering.
    Inventory,
    /// The least hardware for any role.
    Minimum,
    /// Failing means that the user has yet to say something.
    Input,
    Ready,
    /// Failing ends the preparation.
    Preparation,
    /// It only informs.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Check {
    pub id: &'static str,
    pub category: &'static str,
    pub gate: Gate,
    /// What a success means.
    pub passed: &'static str,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub check: &'static Check,
    pub status: CheckStatus,
    /// Whether it holds its gate shut: it has not passed, and the user has not asked to ignore it.
    pub blocks: bool,
    pub(crate) detail: Option<Cow<'static, str>>,
}

impl Finding {
    pub fn message(&self) -> &str {
        self.detail.as_deref().unwrap_or(self.check.passed)
    }

    pub fn failed(&self) -> bool {
        matches!(self.status, CheckStatus::Failure | CheckStatus::Error)
    }
}
