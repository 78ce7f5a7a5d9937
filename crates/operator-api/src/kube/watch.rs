//! A watch is a position in the log. It holds no events, so one that is read slowly costs nothing, and once the log
//! has moved past its position it ends with 410.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{API_VERSION, Failure, Form, KIND, Query, list::ListOptions, selector::Selector};
use crate::objects::{Change, Entry, Operators};

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(30);
const LONGEST_TIMEOUT: Duration = Duration::from_hours(24);

#[derive(Debug)]
enum Phase {
    /// Sending the objects that were there at the start, and perhaps a bookmark after them.
    Initial {
        objects: VecDeque<Arc<Entry>>,
        mark_end: bool,
    },
    Following,
    Ended,
}

#[derive(Debug)]
pub struct Watch {
    phase: Phase,
    /// Every change up to this revision has been dealt with.
    position: u64,
    selector: Selector,
    form: Form,
    bookmarks: bool,
    pub timeout: Duration,
}

impl Watch {
    pub fn start(operators: &Operators, query: &Query, form: Form) -> Result<Self, Failure> {
        let ListOptions { selector, version, initial_events, timeout_seconds, .. } = ListOptions::parse(query, true)?;
        let bookmarks = query.flag("allowWatchBookmarks") == Some(true);
        let seconds = timeout_seconds.and_then(|seconds| u64::try_from(seconds).ok()).filter(|seconds| *seconds > 0);
        let timeout = seconds.map_or(DEFAULT_TIMEOUT, Duration::from_secs).min(LONGEST_TIMEOUT);
        let (phase, position) = if initial_events.unwrap_or(version.is_none()) {
            operators.has_reached(version)?;
            let chosen =
                operators.facts().objects.iter().filter(|(name, entry)| selector.matches(name, entry.labels()));
            let objects = chosen.map(|(_, entry)| entry.clone()).collect();
            (Phase::Initial { objects, mark_end: bookmarks && initial_events.is_some() }, operators.revision())
        } else {
            (Phase::Following, version.unwrap_or(operators.revision()))
        };
        Ok(Self { phase, position, selector, form, bookmarks, timeout })
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended)
    }

    /// The next event, or `None` until `operators` change.
    pub fn next(&mut self, operators: &Operators, now: Timestamp) -> Option<Value> {
        match &mut self.phase {
            Phase::Initial { objects, mark_end } => {
                let mark_end = *mark_end;
                if let Some(entry) = objects.pop_front() {
                    return Some(self.event("ADDED", entry.value(), now));
                }
                self.phase = Phase::Following;
                let end = json!({"annotations": {"k8s.io/initial-events-end": "true"}});
                if mark_end { Some(self.bookmark_with(end, now)) } else { self.next(operators, now) }
            }
            Phase::Following => {
                let Some(changes) = operators.changes_after(self.position) else {
                    let asked = self.position;
                    let current = operators.revision();
                    return Some(self.end(&Failure::Expired { asked, current, resume: None }));
                };
                for change in changes {
                    self.position = change.revision;
                    if let Some((kind, object)) = self.seen(change) {
                        return Some(self.event(kind, object, now));
                    }
                }
                None
            }
            Phase::Ended => None,
        }
    }

    /// Tells the client how far it has come, if it asked to be told and could resume from here.
    pub fn bookmark(&self, now: Timestamp) -> Option<Value> {
        (self.bookmarks && matches!(self.phase, Phase::Following)).then(|| self.bookmark_with(json!({}), now))
    }

    /// The last event of a watch that cannot go on.
    pub fn end(&mut self, why: &Failure) -> Value {
        self.phase = Phase::Ended;
        json!({"type": "ERROR", "object": why.status()})
    }

    /// A change as this watch sees it: an object that leaves the selection is deleted, in its last selected state.
    fn seen(&self, change: &Change) -> Option<(&'static str, Value)> {
        let [before, after] = [&change.before, &change.after]
            .map(|entry| entry.as_ref().filter(|entry| self.selector.matches(&change.name, entry.labels())));
        match (before, after) {
            (None, None) => None,
            (None, Some(after)) => Some(("ADDED", after.value())),
            (Some(_), Some(after)) => Some(("MODIFIED", after.value())),
            (Some(before), None) => {
                let mut object = before.value();
                object["metadata"]["resourceVersion"] = change.revision.to_string().into();
                Some(("DELETED", object))
            }
        }
    }

    fn bookmark_with(&self, mut metadata: Value, now: Timestamp) -> Value {
        metadata["resourceVersion"] = self.position.to_string().into();
        self.event("BOOKMARK", json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata}), now)
    }

    fn event(&self, kind: &str, object: Value, now: Timestamp) -> Value {
        json!({"type": kind, "object": self.form.present(object, now)})
    }
}
