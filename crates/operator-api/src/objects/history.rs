//! The bounded history of conditions that changed their status.

use std::sync::Arc;

use formwork_api::operator::Transition;
use jiff::Timestamp;

use super::{Entry, Operators};

/// Transitions kept for each cluster.
pub(crate) const KEPT: usize = 500;
/// Characters kept of each text in a transition.
const TEXT_LIMIT: usize = 500;

#[derive(Debug)]
pub(crate) struct Past {
    pub number: u64,
    pub transition: Transition,
}

fn clipped(text: &str) -> String {
    match text.char_indices().nth(TEXT_LIMIT) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

impl Operators {
    /// The latest transitions, oldest first.
    pub fn history(&self) -> impl DoubleEndedIterator<Item = &Transition> {
        self.facts().history.iter().map(|past| &past.transition)
    }

    /// How often a condition has changed its status since it appeared.
    pub fn transition_count(&self, name: &str, condition: &str) -> u64 {
        self.entry(name).and_then(|entry| entry.flips.get(condition).copied()).unwrap_or(0)
    }

    pub(super) fn remember_transitions(&mut self, name: &str, before: Option<&Entry>, after: &Entry, now: Timestamp) {
        for condition in &after.status().conditions {
            let from = before.and_then(|entry| entry.status().condition(&condition.kind)).map(|old| &old.status);
            if from == Some(&condition.status) {
                continue;
            }
            let transition = Transition {
                at: now,
                operator: name.to_owned(),
                condition: clipped(&condition.kind),
                from: from.map(|status| clipped(status)),
                to: clipped(&condition.status),
                reason: clipped(&condition.reason),
                message: clipped(&condition.message),
            };
            let history = &mut self.facts_mut().history;
            let number = history.back().map_or(0, |past| past.number + 1);
            history.push_back(Arc::new(Past { number, transition }));
            if history.len() > KEPT {
                history.pop_front();
            }
        }
    }
}
