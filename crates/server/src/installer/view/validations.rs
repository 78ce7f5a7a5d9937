//! `validations_info`, which is the larger part of a cluster's JSON.

use std::ptr;

use formwork_api::installer::Escaped;
use formwork_core::{
    install::check,
    json_text,
    model::{Check, Finding},
};
use parking_lot::Mutex;

/// The one that was rendered last. Most hosts have the same findings as the next, and so have most clusters.
pub struct LastValidations(Mutex<Option<Rendered>>);

struct Rendered {
    findings: Vec<Finding>,
    operators: &'static [Check],
    text: Escaped,
}

impl LastValidations {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// [`check::validations`] as text; nothing if no check has run.
    pub fn of(&self, findings: &[Finding], operators: &'static [Check]) -> Option<Escaped> {
        if findings.is_empty() {
            return None;
        }
        let is_the_same = |last: &&Rendered| ptr::eq(last.operators, operators) && last.findings == findings;
        if let Some(last) = self.0.lock().as_ref().filter(is_the_same) {
            return Some(last.text.clone());
        }
        let text = Escaped::new(&json_text(&check::validations(findings, operators))).ok()?;
        *self.0.lock() = Some(Rendered { findings: findings.to_vec(), operators, text: text.clone() });
        Some(text)
    }
}
