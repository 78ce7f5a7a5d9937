//! What Formwork itself writes into operators, and the one-line summary that the installer API shows of each.

use formwork_api::{
    operator::{Condition, ConditionStatus, Observed, OperandVersion, OperatorReport, OperatorStatus},
    vocabulary::OperatorState,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    kube,
    objects::{AVAILABLE, DEGRADED, Operators, PROGRESSING, STALE, stamp},
};

/// An operator as `monitored_operators` shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// `None` while the operator's state is unknown.
    pub state: Option<OperatorState>,
    pub info: String,
    pub version: String,
    pub updated_at: Timestamp,
}

/// An operator's state, and the condition that decides it. The order in which conditions are listed does not matter.
fn decide(status: &OperatorStatus) -> (Option<OperatorState>, Option<&Condition>) {
    let rules = [
        (AVAILABLE, "True", Some(OperatorState::Available)),
        (DEGRADED, "True", Some(OperatorState::Failed)),
        (PROGRESSING, "True", Some(OperatorState::Progressing)),
        (AVAILABLE, "False", Some(OperatorState::Failed)),
    ];
    let hit = rules.into_iter().find_map(|(kind, value, state)| Some((state, Some(status.having(kind, value)?))));
    hit.unwrap_or((None, status.condition(AVAILABLE)))
}

pub(super) fn observed(status: ConditionStatus, reason: &str, message: &str) -> Observed {
    Observed { status, reason: reason.to_owned(), message: message.to_owned() }
}

/// Sets one condition. Its transition time moves only with its status.
pub(super) fn set_condition(status: &mut OperatorStatus, kind: &str, seen: &Observed, now: Timestamp) {
    let since = status.having(kind, seen.status.as_str()).map(|old| old.last_transition_time.clone());
    let new = Condition {
        kind: kind.to_owned(),
        status: seen.status.to_string(),
        reason: seen.reason.clone(),
        message: seen.message.clone(),
        last_transition_time: since.unwrap_or_else(|| stamp(now)),
    };
    match status.conditions.iter_mut().find(|old| old.kind == kind) {
        Some(old) => *old = new,
        None => status.conditions.push(new),
    }
}

impl Operators {
    /// Takes what our nodes' probes found. Nothing changes if nothing differs.
    pub fn observe(&mut self, report: &OperatorReport, now: Timestamp) {
        const UPGRADEABLE: &str = "Upgradeable";
        let mut claimed = vec![AVAILABLE, PROGRESSING, DEGRADED];
        claimed.extend(report.upgradeable.as_ref().map(|_| UPGRADEABLE));
        self.edit_status(&report.name, &claimed, now, |status| {
            set_condition(status, AVAILABLE, &report.available, now);
            set_condition(status, PROGRESSING, &report.progressing, now);
            set_condition(status, DEGRADED, &report.degraded, now);
            if let Some(upgradeable) = &report.upgradeable {
                set_condition(status, UPGRADEABLE, upgradeable, now);
            }
            if !report.related_objects.is_empty() {
                status.related_objects.clone_from(&report.related_objects);
            }
            if !report.versions.is_empty() {
                status.versions.clone_from(&report.versions);
            }
        });
    }

    /// Takes the stock controller's report. An empty value leaves the old one, and a live mirror knows better.
    pub fn report(&mut self, name: &str, state: Option<OperatorState>, info: &str, version: &str, now: Timestamp) {
        if self.entry(name).is_some_and(|entry| entry.is_mirrored() && entry.status().condition(STALE).is_none()) {
            return;
        }
        let claimed: &[&str] = if state.is_some() { &[AVAILABLE, PROGRESSING, DEGRADED] } else { &[] };
        self.edit_status(name, claimed, now, |status| {
            let old = decide(status).1.cloned();
            let info = old.as_ref().filter(|_| info.is_empty()).map_or(info, |old| &old.message);
            if let Some(state) = state {
                status.conditions.retain(|condition| condition.kind != STALE);
                let (deciding, reason) = match state {
                    OperatorState::Available => (AVAILABLE, "ReportedAvailable"),
                    OperatorState::Progressing => (PROGRESSING, "ReportedProgressing"),
                    OperatorState::Failed => (DEGRADED, "ReportedFailed"),
                };
                for kind in [AVAILABLE, PROGRESSING, DEGRADED] {
                    let seen = match kind == deciding {
                        true => observed(ConditionStatus::True, reason, info),
                        false => observed(ConditionStatus::False, reason, ""),
                    };
                    set_condition(status, kind, &seen, now);
                }
            } else if let Some(old) = status.conditions.iter_mut().find(|each| Some(&**each) == old.as_ref()) {
                old.message = info.to_owned();
            } else if !info.is_empty() {
                set_condition(status, AVAILABLE, &observed(ConditionStatus::Unknown, "NotReported", info), now);
            }
            if !version.is_empty() {
                let own = OperandVersion { name: "operator".to_owned(), version: version.to_owned() };
                match status.versions.iter_mut().find(|each| each.name == own.name) {
                    Some(old) => *old = own,
                    None => status.versions.insert(0, own),
                }
            }
        });
    }

    /// Reports have stopped: the conditions that Formwork wrote become Unknown. Those of clients stay.
    pub fn silence(&mut self, why: &str, now: Timestamp) {
        let unknown = observed(ConditionStatus::Unknown, "ReportsStopped", why);
        for (name, entry) in &self.clone().facts().objects {
            let ours: Vec<&str> = entry.ours.iter().map(String::as_str).collect();
            self.edit_status(name, &ours, now, |status| {
                ours.iter().for_each(|kind| set_condition(status, kind, &unknown, now));
            });
        }
    }

    pub fn summary(&self, name: &str) -> Option<Summary> {
        let entry = self.entry(name)?;
        let status = entry.status();
        let (state, deciding) =
            status.having(STALE, "True").map_or_else(|| decide(status), |stale| (None, Some(stale)));
        let info = match (state, status.having(DEGRADED, "True")) {
            (Some(OperatorState::Available), Some(degraded)) => {
                let said = [&degraded.message, &degraded.reason].into_iter().find(|text| !text.is_empty());
                said.map_or_else(|| "Degraded".to_owned(), |said| format!("Degraded: {said}"))
            }
            _ => deciding.map(|condition| condition.message.clone()).unwrap_or_default(),
        };
        let version = status.version().unwrap_or_default().to_owned();
        Some(Summary { state, info, version, updated_at: entry.status_at })
    }

    /// Writes conditions, versions and related objects as Formwork, creating the operator if need be and leaving all else as it is.
    pub(super) fn edit_status(
        &mut self,
        name: &str,
        claimed: &[&str],
        now: Timestamp,
        edit: impl FnOnce(&mut OperatorStatus),
    ) {
        let entry = self.entry(name);
        let old = entry.map(|entry| entry.status().clone()).unwrap_or_default();
        let mut new = old.clone();
        edit(&mut new);
        // An operator with any other name could be neither read nor deleted through the API.
        if entry.is_some_and(|entry| new == old && entry.vouches_for(claimed)) || !kube::is_name(name) {
            return;
        }
        let live = entry.map_or_else(|| self.blank(name, now), |entry| entry.value());
        let mut document = live.clone();
        if new.conditions != old.conditions {
            let spelt = |condition: &Condition| match old.conditions.iter().position(|old| old == condition) {
                Some(index) => live["status"]["conditions"][index].clone(),
                None => json!(condition),
            };
            document["status"]["conditions"] = new.conditions.iter().map(spelt).collect::<Value>();
        }
        if new.versions != old.versions {
            document["status"]["versions"] = json!(new.versions);
        }
        if new.related_objects != old.related_objects {
            document["status"]["relatedObjects"] = json!(new.related_objects);
        }
        kube::record_own_write(&live, &mut document, now);
        self.put(name, document, claimed, now);
    }
}
