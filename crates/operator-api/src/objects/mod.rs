//! The stored objects. Every write takes the next revision, which is the object's resource version, and joins a bounded
//! log. Watches and paged lists read that log, so neither keeps state of its own.

mod entry;
pub(crate) mod history;
mod records;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

pub(crate) use entry::Entry;
use formwork_api::operator::OperatorStatus;
pub(crate) use history::Past;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

pub const AVAILABLE: &str = "Available";
pub const PROGRESSING: &str = "Progressing";
pub const DEGRADED: &str = "Degraded";
/// Formwork adds this condition to a mirrored operator while it cannot reach the original.
pub const STALE: &str = "Stale";

/// The revision before any write. Kubernetes clients read 0 as "any version".
const FIRST_REVISION: u64 = 1;
/// The log keeps this many changes, of this size and this age, whichever is least.
pub(crate) const LOG_CHANGES: usize = 1000;
const LOG_BYTES: usize = 8 << 20;
const LOG_AGE: SignedDuration = SignedDuration::from_mins(10);

/// One pointer: a clone shares everything until either side writes.
#[derive(Clone, Debug, Default)]
pub struct Operators(pub(crate) Option<Arc<Facts>>);

/// The other cluster's API that the operators are copied from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub server: String,
    /// Tells one attachment from the next, so that the mirror of an earlier one changes nothing.
    pub since: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    pub objects: BTreeMap<String, Arc<Entry>>,
    /// Consecutive revisions. The newest is never dropped, because it tells the current revision.
    pub log: VecDeque<Arc<Change>>,
    pub history: VecDeque<Arc<Past>>,
    source: Option<Source>,
}

/// One write.
#[derive(Debug)]
pub(crate) struct Change {
    pub revision: u64,
    pub at: Timestamp,
    pub name: String,
    pub before: Option<Arc<Entry>>,
    pub after: Option<Arc<Entry>>,
}

impl Change {
    fn bytes(&self) -> usize {
        self.before.as_ref().map_or(0, |entry| entry.document.get().len())
    }
}

static NO_FACTS: Facts =
    Facts { objects: BTreeMap::new(), log: VecDeque::new(), history: VecDeque::new(), source: None };

impl Operators {
    pub(crate) fn facts(&self) -> &Facts {
        self.0.as_deref().unwrap_or(&NO_FACTS)
    }

    fn facts_mut(&mut self) -> &mut Facts {
        Arc::make_mut(self.0.get_or_insert_default())
    }

    pub(crate) fn entry(&self, name: &str) -> Option<&Arc<Entry>> {
        self.facts().objects.get(name)
    }

    /// The API that the operators are mirrored from, if there is one.
    pub fn source(&self) -> Option<&Source> {
        self.facts().source.as_ref()
    }

    pub fn set_source(&mut self, source: Option<Source>) {
        self.facts_mut().source = source;
    }

    /// Rises with every write, and never falls.
    pub fn revision(&self) -> u64 {
        self.facts().log.back().map_or(FIRST_REVISION, |change| change.revision)
    }

    /// The changes after `revision`, oldest first, unless the log no longer reaches back to it.
    pub(crate) fn changes_after(&self, revision: u64) -> Option<impl DoubleEndedIterator<Item = &Change>> {
        let log = &self.facts().log;
        let count = usize::try_from(self.revision().saturating_sub(revision.max(FIRST_REVISION))).ok()?;
        Some(log.range(log.len().checked_sub(count)?..).map(Arc::as_ref))
    }

    /// The objects as they were at `revision`, unless the log no longer reaches back to it.
    pub(crate) fn objects_at(&self, revision: u64) -> Option<BTreeMap<&str, &Arc<Entry>>> {
        let mut objects: BTreeMap<_, _> =
            self.facts().objects.iter().map(|(name, entry)| (name.as_str(), entry)).collect();
        for change in self.changes_after(revision)?.rev() {
            match &change.before {
                Some(entry) => objects.insert(&change.name, entry),
                None => objects.remove(change.name.as_str()),
            };
        }
        Some(objects)
    }

    /// Every operator's name and status, in name order.
    pub fn statuses(&self) -> impl Iterator<Item = (&str, &OperatorStatus)> {
        self.facts().objects.iter().map(|(name, entry)| (name.as_str(), entry.status()))
    }

    /// Removes every operator, finalizers or not. Watchers see the deletions, and the history stays.
    pub fn clear(&mut self, now: Timestamp) {
        for name in self.facts().objects.keys().cloned().collect::<Vec<_>>() {
            self.commit(&name, None, now);
        }
    }

    /// Stores `document` under the next revision, unless it is the stored one. Returns what is stored.
    ///
    /// `claimed` names the conditions that Formwork vouches for from now on.
    pub(crate) fn put(&mut self, name: &str, mut document: Value, claimed: &[&str], now: Timestamp) -> Value {
        let before = self.entry(name).cloned();
        document["metadata"]["resourceVersion"] = "".into();
        document.sort_all_objects();
        if let Some(before) = &before {
            document["metadata"]["resourceVersion"] = before.revision.to_string().into();
            if document == before.value() {
                if !before.vouches_for(claimed) {
                    let entry = Entry::new(&document, before.revision, Some(before), claimed, now);
                    self.facts_mut().objects.insert(name.to_owned(), Arc::new(entry));
                }
                return document;
            }
        }
        let revision = self.revision() + 1;
        document["metadata"]["resourceVersion"] = revision.to_string().into();
        let entry = Entry::new(&document, revision, before.as_deref(), claimed, now);
        self.remember_transitions(name, before.as_deref(), &entry, now);
        self.commit(name, Some(Arc::new(entry)), now);
        document
    }

    pub(crate) fn commit(&mut self, name: &str, after: Option<Arc<Entry>>, now: Timestamp) {
        let revision = self.revision() + 1;
        let facts = self.facts_mut();
        let before = match &after {
            Some(entry) => facts.objects.insert(name.to_owned(), entry.clone()),
            None => facts.objects.remove(name),
        };
        facts.log.push_back(Arc::new(Change { revision, at: now, name: name.to_owned(), before, after }));

        let mut bytes: usize = facts.log.iter().map(|change| change.bytes()).sum();
        while facts.log.len() > 1
            && let Some(oldest) = facts.log.front()
            && (facts.log.len() > LOG_CHANGES || bytes > LOG_BYTES || now.duration_since(oldest.at) > LOG_AGE)
        {
            bytes -= oldest.bytes();
            facts.log.pop_front();
        }
    }
}

/// A time as Kubernetes writes it: whole seconds, in UTC.
pub(crate) fn stamp(time: Timestamp) -> String {
    format!("{time:.0}")
}
