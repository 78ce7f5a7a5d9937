//! Records: the JSON documents that a state is stored as.

use std::{cell::Cell, collections::BTreeMap, sync::Arc};

/// What the store adds to a record, and would else copy it for.
pub const ROOM_FOR_A_SEAL: usize = 32;

/// A stored record's key within its cluster or infra-env, and its new content; nothing means that it is deleted.
pub type RecordChange = (String, Option<Vec<u8>>);

/// How one state differs from an earlier one.
#[derive(Default)]
pub struct Changes {
    pub records: Vec<RecordChange>,
    /// Heartbeats, which may wait a few seconds to be stored.
    pub heartbeats: Vec<RecordChange>,
    /// Whether the results of checks differ, though perhaps no record does.
    pub findings: bool,
}

/// Serialises a record or a reply. They are plain data with text keys, for which this cannot fail.
///
/// It is written into a buffer that the thread keeps, and copied once, which costs less than growing one for each.
pub fn encode(document: &impl serde::Serialize) -> Vec<u8> {
    const LARGEST_KEPT: usize = 64 * 1024;
    thread_local!(static BUFFER: Cell<Vec<u8>> = Cell::default());
    let mut buffer = BUFFER.take();
    serde_json::to_writer(&mut buffer, document).expect("a document is plain data");
    if buffer.len() > LARGEST_KEPT {
        return buffer;
    }
    let mut json = Vec::with_capacity(buffer.len() + ROOM_FOR_A_SEAL);
    json.append(&mut buffer);
    BUFFER.set(buffer);
    json
}

/// Serialises a value as text: the installer API carries many documents inside strings.
pub fn json_text(value: &impl serde::Serialize) -> String {
    String::from_utf8(encode(value)).expect("JSON is UTF-8")
}

/// A stored record that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("the record {key} is damaged: {reason}")]
pub struct DamagedRecord {
    pub key: String,
    pub reason: String,
}

impl DamagedRecord {
    /// serde's own message may quote the record, and so a secret; its kind and place are enough.
    pub(crate) fn unreadable(key: &str, error: &serde_json::Error) -> Self {
        Self { key: key.to_owned(), reason: format!("{:?} error at byte {}", error.classify(), error.column()) }
    }

    pub(crate) fn missing(key: &str) -> Self {
        Self { key: key.to_owned(), reason: "it is missing".into() }
    }
}

pub(crate) fn decode<T: serde::de::DeserializeOwned>(key: &str, body: &[u8]) -> Result<T, DamagedRecord> {
    serde_json::from_slice(body).map_err(|error| DamagedRecord::unreadable(key, &error))
}

/// The records that turn one map into another, with one record, named by `prefix` and its key, for each entry.
pub(crate) fn map_changes<T: serde::Serialize>(
    prefix: &str,
    old: &BTreeMap<String, Arc<T>>,
    new: &BTreeMap<String, Arc<T>>,
) -> Vec<RecordChange> {
    let gone = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key, None));
    let put = new.iter().filter(|(key, value)| !old.get(*key).is_some_and(|old| Arc::ptr_eq(old, value)));
    gone.chain(put.map(|(key, value)| (key, Some(encode(value)))))
        .map(move |(key, body)| (format!("{prefix}{key}"), body))
        .collect()
}

/// The map that [`map_changes`] stored.
pub(crate) fn restore_map<T: serde::de::DeserializeOwned>(
    prefix: &str,
    records: &BTreeMap<String, Vec<u8>>,
) -> Result<BTreeMap<String, Arc<T>>, DamagedRecord> {
    let own = records.iter().filter_map(|(name, body)| Some((name.strip_prefix(prefix)?, name, body)));
    own.map(|(key, name, body)| Ok((key.to_owned(), decode(name, body)?))).collect()
}
