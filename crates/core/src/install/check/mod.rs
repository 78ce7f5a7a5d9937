//! Checks: what the installer API calls validations.
//!
//! A check has upstream's id and statuses, and a gate: the state that it holds a host or cluster back from. A failure
//! says what was found, what is needed, where, and what to do. A success carries no text of its own, so it costs nothing.

pub mod cluster;
pub mod host;
pub mod olm;

use std::{borrow::Cow, collections::BTreeSet};

use formwork_api::{
    installer::{Validation, Validations},
    vocabulary::CheckStatus,
};
use serde::{Deserialize, Serialize};

use crate::{
    model::{Check, Finding, Gate},
    value::{did_you_mean, pasted, quoted},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    Pass,
    /// The check does not apply, and is left out of the list.
    Hidden,
    /// What it waits for.
    Pending(Cow<'static, str>),
    Fail(String),
    /// Reported as a failure, but it holds nothing back here.
    Advice(String),
    /// It cannot be worked out, and waiting will not help.
    Error(String),
}

impl Outcome {
    pub fn pending(what: &'static str) -> Self {
        Self::Pending(what.into())
    }

    /// A pass, or the failure that `fault` words.
    pub fn require(holds: bool, fault: impl FnOnce() -> String) -> Self {
        if holds { Self::Pass } else { Self::Fail(fault()) }
    }

    /// A pass when there are no faults; else they are listed, followed by the remedy.
    pub fn of_faults(faults: impl IntoIterator<Item = String>, remedy: &str) -> Self {
        const NAMED: usize = 10;
        let mut faults = faults.into_iter();
        let named: Vec<String> = faults.by_ref().take(NAMED).collect();
        let more = if faults.next().is_some() { "; and more" } else { "" };
        Self::require(named.is_empty(), || format!("{}{more}. {remedy}", named.join("; ")))
    }
}

/// The checks that the user, or failing that the server's settings, have set aside.
#[derive(Clone, Copy)]
pub(crate) struct Waivers<'a> {
    pub ignored: Option<&'a BTreeSet<String>>,
    pub disabled: &'a BTreeSet<String>,
    pub mandatory: &'static [&'static str],
}

impl Finding {
    pub(crate) fn new(check: &'static Check, outcome: Outcome, waivers: Waivers<'_>) -> Option<Self> {
        let ignored = waivers.ignored.filter(|ids| !ids.is_empty());
        let advice = matches!(outcome, Outcome::Advice(_));
        let (status, detail) = match outcome {
            Outcome::Hidden => return None,
            _ if ignored.is_none() && check.category != olm::CATEGORY && waivers.disabled.contains(check.id) => {
                (CheckStatus::Disabled, Some("This check is turned off in the server's settings.".into()))
            }
            Outcome::Pass => (CheckStatus::Success, None),
            Outcome::Pending(what) => (CheckStatus::Pending, Some(what)),
            Outcome::Fail(text) | Outcome::Advice(text) => (CheckStatus::Failure, Some(text.into())),
            Outcome::Error(text) => (CheckStatus::Error, Some(text.into())),
        };
        let passed = matches!(status, CheckStatus::Success | CheckStatus::Disabled);
        let waived = || {
            ignored.is_some_and(|ids| ids.contains(check.id) || ids.contains("all"))
                && !waivers.mandatory.contains(&check.id)
        };
        Some(Self { check, status, blocks: !passed && !advice && check.gate != Gate::None && !waived(), detail })
    }
}

pub(crate) fn blocking(findings: &[Finding], gate: Gate) -> impl Iterator<Item = &Finding> + Clone {
    findings.iter().filter(move |finding| finding.blocks && finding.check.gate == gate)
}

/// Why a gate is shut, if it is: the failures, or what is awaited if nothing has failed.
pub(crate) fn reasons(findings: &[Finding], gate: Gate) -> Option<String> {
    let any_failed = blocking(findings, gate).any(Finding::failed);
    let mut messages: Vec<&str> = Vec::new();
    for finding in blocking(findings, gate).filter(|finding| finding.failed() == any_failed) {
        if !messages.contains(&finding.message()) {
            messages.push(finding.message());
        }
    }
    (!messages.is_empty()).then(|| messages.join(" "))
}

/// The checks that have begun to fail, and those that no longer do. One that was never run before is neither.
pub(crate) fn turns<'a>(old: &'a [Finding], new: &'a [Finding]) -> impl Iterator<Item = &'a Finding> {
    new.iter().filter(|finding| {
        let earlier = old.iter().find(|earlier| std::ptr::eq(earlier.check, finding.check));
        earlier.is_some_and(|earlier| match finding.status {
            CheckStatus::Success => earlier.status == CheckStatus::Failure,
            status => status == CheckStatus::Failure && earlier.status == CheckStatus::Success,
        })
    })
}

/// Findings as the API shows them. With `operators`, those that were not chosen are listed too, as passed.
pub fn validations<'a>(findings: &'a [Finding], operators: &'static [Check]) -> Validations<'a> {
    let shown = |check: &'static Check, status: CheckStatus, message: &'a str| {
        (check.category, Validation { id: check.id.into(), status, message: message.into() })
    };
    let own = findings.iter().filter(|finding| finding.check.category != olm::CATEGORY);
    let of_operator = |check: &'static Check| match findings.iter().find(|finding| finding.check.id == check.id) {
        Some(finding) => shown(check, finding.status, finding.message()),
        None if check.id == olm::GPU_NOTICE => shown(check, CheckStatus::Success, ""),
        None => shown(check, CheckStatus::Success, "The operator is not chosen."),
    };
    let mut all = Validations::new();
    for (category, validation) in
        own.map(|it| shown(it.check, it.status, it.message())).chain(operators.iter().map(of_operator))
    {
        all.entry(category.into()).or_default().push(validation);
    }
    all
}

/// `ids` are those of checks, or `all`.
pub(crate) fn ids_to_ignore(
    ids: &[String],
    known: &[&'static str],
    mandatory: &[&str],
) -> Result<BTreeSet<String>, String> {
    let ids: BTreeSet<String> = ids.iter().map(|id| pasted(id).to_ascii_lowercase()).collect();
    // Upstream's description of the API lists these two, though nothing emits them.
    let retired = ["all", "ocs-requirements-satisfied", "release-domain-name-resolved-correctly"];
    let fault = |id: &String| match id.as_str() {
        id if mandatory.contains(&id) => Some(format!("{id} cannot be ignored, since no install can work without it")),
        id if known.contains(&id) || retired.contains(&id) => None,
        id => Some(format!("{} is not a check{}", quoted(id), did_you_mean(id, known.iter().copied()))),
    };
    let faults: Vec<String> = ids.iter().filter_map(fault).take(20).collect();
    if faults.is_empty() { Ok(ids) } else { Err(faults.join("; ")) }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredFinding {
    id: String,
    status: CheckStatus,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    blocks: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    detail: Option<Cow<'static, str>>,
}

pub(crate) fn to_stored(findings: &[Finding]) -> Vec<StoredFinding> {
    let store = |it: &Finding| StoredFinding {
        id: it.check.id.into(),
        status: it.status,
        blocks: it.blocks,
        detail: it.detail.clone(),
    };
    findings.iter().map(store).collect()
}
