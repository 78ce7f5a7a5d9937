//! Why a request is not carried out.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::{one_line, pasted};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    /// The request is wrong, whatever the state.
    #[error("{0}")]
    Invalid(Problems),
    #[error("{0}")]
    NotFound(String),
    /// The request is sound, but not in this state.
    #[error("{0}")]
    Conflict(String),
    /// The request is sound, but the cluster cannot take it. With a code of the formation API and each reason at its field.
    #[error("{1}")]
    Declined(&'static str, Problems),
    #[error("{0}")]
    Forbidden(String),
    /// The request is understood, but names something that cannot be kept.
    #[error("{0}")]
    Unprocessable(String),
}

impl Refusal {
    /// One problem; `field` is empty when it concerns the whole request.
    pub fn invalid(field: &str, message: impl Into<String>) -> Self {
        let mut problems = Problems::default();
        problems.invalid(field, message);
        Self::Invalid(problems)
    }

    /// One reason, which concerns the whole request.
    pub fn declined(code: &'static str, message: impl Into<String>) -> Self {
        let mut problems = Problems::default();
        problems.invalid("", message);
        Self::Declined(code, problems)
    }

    pub fn malformed(field: &str, message: impl Into<String>) -> Self {
        let mut problems = Problems::default();
        problems.malformed(field, message);
        Self::Invalid(problems)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub field: String,
    pub message: String,
    /// The value breaks the API's schema, not merely one of the rules. The installer API words the two differently.
    pub malformed: bool,
}

/// Collects every problem of a request, so that one reply can list them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Problems(Vec<Problem>);

impl Problems {
    const MOST: usize = 100;

    pub fn invalid(&mut self, field: &str, message: impl Into<String>) {
        self.add(field, message.into(), false);
    }

    pub fn malformed(&mut self, field: &str, message: impl Into<String>) {
        self.add(field, message.into(), true);
    }

    fn add(&mut self, field: &str, message: String, malformed: bool) {
        // Once a value is known to be malformed, whatever else is said of it follows from that.
        let said = self.0.iter().any(|old| old.field == field && (old.malformed || old.message == message));
        if !said && self.0.len() < Self::MOST {
            self.0.push(Problem { field: field.to_owned(), message, malformed });
        }
    }

    /// The value, or nothing once its problem is noted.
    pub fn check<T>(&mut self, field: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.invalid(field, message)).ok()
    }

    /// Applies an optional text field: missing keeps the value, blank clears it, anything else is parsed.
    pub fn set<T: Default>(
        &mut self,
        target: &mut T,
        field: &str,
        text: &Option<String>,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) {
        let Some(text) = text else { return };
        let parsed = if pasted(text).is_empty() { Ok(T::default()) } else { parse(text) };
        if let Some(value) = self.check(field, parsed) {
            *target = value;
        }
    }

    /// Whether `field`, or anything inside it, has a problem already.
    pub fn concern(&self, field: &str) -> bool {
        let inside =
            |path: &str| path.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']));
        self.0.iter().any(|problem| inside(&problem.field))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter()
    }

    pub fn into_result(self) -> Result<(), Refusal> {
        if self.is_empty() { Ok(()) } else { Err(Refusal::Invalid(self)) }
    }

    pub fn or_decline(self, code: &'static str) -> Result<(), Refusal> {
        if self.is_empty() { Ok(()) } else { Err(Refusal::Declined(code, self)) }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Problem { field, message, .. }) in self.0.iter().enumerate() {
            let gap = if index == 0 { "" } else { "\n" };
            let colon = if field.is_empty() { "" } else { ": " };
            write!(f, "{gap}{}{colon}{}", one_line(field), one_line(message))?;
        }
        Ok(())
    }
}
