//! The stored form of a cluster's operators.
//!
//! | Key | Record |
//! |---|---|
//! | `object/NAME` | an operator as it is now |
//! | `change/REVISION` | what one write replaced; with the objects, these give every revision in the log |
//! | `transition/NUMBER` | one line of the history |
//! | `source` | the API that the operators are mirrored from |

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, OnceLock},
};

use formwork_api::operator::Transition;
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::Error as _};
use serde_json::value::RawValue;

use super::{Change, Entry, Facts, Operators, Past, Source};

/// The version of these records. Another is refused, never guessed at.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
struct Format;

impl From<Format> for u32 {
    fn from(_: Format) -> Self {
        1
    }
}

impl TryFrom<u32> for Format {
    type Error = String;

    fn try_from(number: u32) -> Result<Self, String> {
        (number == u32::from(Self))
            .then_some(Self)
            .ok_or_else(|| format!("operator records of format {number} need a newer Formwork"))
    }
}

#[derive(Serialize, Deserialize)]
struct ObjectRecord {
    format: Format,
    revision: u64,
    status_at: Timestamp,
    ours: Vec<String>,
    flips: BTreeMap<String, u64>,
    /// Kept whole, because the API returns what a client wrote as it was sent.
    document: Box<RawValue>,
}

impl ObjectRecord {
    fn of(entry: &Entry) -> Self {
        let Entry { revision, document, status_at, ours, flips, view: _ } = entry;
        let ours = ours.clone();
        let flips = flips.clone();
        let document = document.clone();
        Self { format: Format, revision: *revision, status_at: *status_at, ours, flips, document }
    }

    fn into_entry(self) -> Arc<Entry> {
        let Self { format: Format, revision, status_at, ours, flips, document } = self;
        Arc::new(Entry { revision, document, status_at, ours, flips, view: OnceLock::new() })
    }
}

#[derive(Serialize, Deserialize)]
struct ChangeRecord {
    format: Format,
    revision: u64,
    at: Timestamp,
    name: String,
    replaced: Option<ObjectRecord>,
}

impl ChangeRecord {
    fn of(change: &Change) -> Self {
        let replaced = change.before.as_deref().map(ObjectRecord::of);
        Self { format: Format, revision: change.revision, at: change.at, name: change.name.clone(), replaced }
    }
}

#[derive(Serialize, Deserialize)]
struct TransitionRecord {
    format: Format,
    number: u64,
    at: Timestamp,
    operator: String,
    condition: String,
    from: Option<String>,
    to: String,
    reason: String,
    message: String,
}

impl TransitionRecord {
    fn of(past: &Past) -> Self {
        let Transition { at, operator, condition, from, to, reason, message } = past.transition.clone();
        Self { format: Format, number: past.number, at, operator, condition, from, to, reason, message }
    }

    fn into_past(self) -> Arc<Past> {
        let Self { format: Format, number, at, operator, condition, from, to, reason, message } = self;
        Arc::new(Past { number, transition: Transition { at, operator, condition, from, to, reason, message } })
    }
}

#[derive(Serialize, Deserialize)]
struct SourceRecord {
    format: Format,
    server: String,
    since: Timestamp,
}

const SOURCE: &str = "source";

type Changes = Vec<(String, Option<Vec<u8>>)>;

fn encode(record: &impl Serialize) -> Option<Vec<u8>> {
    Some(serde_json::to_vec(record).expect("records hold only text, numbers and maps with text keys"))
}

/// The difference between two windows on one numbered sequence.
fn slide<T, R: Serialize>(
    kind: &str,
    (old, new): (&VecDeque<Arc<T>>, &VecDeque<Arc<T>>),
    number: fn(&T) -> u64,
    record: fn(&T) -> R,
) -> Changes {
    let key = |item: &T| format!("{kind}/{}", number(item));
    let span = |items: &VecDeque<Arc<T>>| Some(number(items.front()?)..=number(items.back()?));
    let outside = |items, item: &T| !span(items).is_some_and(|span| span.contains(&number(item)));
    let dropped = old.iter().filter(|item| outside(new, item)).map(|item| (key(item), None));
    let added = new.iter().filter(|item| outside(old, item)).map(|item| (key(item), encode(&record(item))));
    dropped.chain(added).collect()
}

impl Operators {
    /// The records to store, or with `None` to delete, so that a store that holds `before` holds `self`.
    pub fn changes_since(&self, before: &Operators) -> Vec<(String, Option<Vec<u8>>)> {
        let old = before.facts();
        let new = self.facts();
        if std::ptr::eq(old, new) {
            return Vec::new();
        }
        let gone = old.objects.keys().filter(|name| !new.objects.contains_key(*name));
        let mut changes: Changes = gone.map(|name| (format!("object/{name}"), None)).collect();
        for (name, entry) in &new.objects {
            if !old.objects.get(name).is_some_and(|old| Arc::ptr_eq(old, entry)) {
                changes.push((format!("object/{name}"), encode(&ObjectRecord::of(entry))));
            }
        }
        changes.extend(slide("change", (&old.log, &new.log), |change| change.revision, ChangeRecord::of));
        changes.extend(slide("transition", (&old.history, &new.history), |past| past.number, TransitionRecord::of));
        if old.source != new.source {
            let record =
                new.source.clone().map(|Source { server, since }| SourceRecord { format: Format, server, since });
            changes.push((SOURCE.to_owned(), record.as_ref().and_then(encode)));
        }
        changes
    }

    /// Rebuilds the operators from their records, in any order.
    pub fn restore(records: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<Operators, serde_json::Error> {
        let mut facts = Facts::default();
        let mut changes: Vec<ChangeRecord> = Vec::new();
        let mut any = false;
        for (key, bytes) in records {
            any = true;
            match key.split_once('/') {
                Some(("object", name)) => {
                    let record: ObjectRecord = serde_json::from_slice(&bytes)?;
                    facts.objects.insert(name.to_owned(), record.into_entry());
                }
                Some(("change", _)) => changes.push(serde_json::from_slice(&bytes)?),
                Some(("transition", _)) => {
                    facts.history.push_back(serde_json::from_slice::<TransitionRecord>(&bytes)?.into_past());
                }
                None if key == SOURCE => {
                    let SourceRecord { format: Format, server, since } = serde_json::from_slice(&bytes)?;
                    facts.source = Some(Source { server, since });
                }
                _ => return Err(serde_json::Error::custom(format!("{key} is no kind of operator record"))),
            }
        }
        facts.history.make_contiguous().sort_by_key(|past| past.number);
        changes.sort_by_key(|change| change.revision);

        let mut objects = facts.objects.clone();
        for ChangeRecord { format: Format, revision, at, name, replaced } in changes.into_iter().rev() {
            let before = replaced.map(ObjectRecord::into_entry);
            let after = match &before {
                Some(entry) => objects.insert(name.clone(), entry.clone()),
                None => objects.remove(&name),
            };
            facts.log.push_front(Arc::new(Change { revision, at, name, before, after }));
        }
        Ok(Self(any.then(|| Arc::new(facts))))
    }
}
