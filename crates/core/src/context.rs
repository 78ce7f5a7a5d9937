//! What a decision is handed, and what it leaves behind for the engine to commit.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use formwork_api::{
    ClusterId, HostId, InfraEnvId,
    vocabulary::{EventCategory, Severity},
};
use jiff::Timestamp;

use crate::{Config, catalog::Catalog, host::Host};

pub struct Context<'a> {
    pub now: Timestamp,
    /// When the server started. Hosts are not blamed for silence before that.
    pub up_since: Timestamp,
    pub config: &'a Config,
    pub catalog: &'a Catalog,
    pub events: Vec<Event>,
    /// Changes to the files of the cluster that is being decided on, in order.
    pub files: Vec<FileChange>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub name: Cow<'static, str>,
    pub severity: Severity,
    pub category: EventCategory,
    pub message: String,
    pub time: Timestamp,
    pub cluster: Option<ClusterId>,
    pub infra_env: Option<InfraEnvId>,
    pub host: Option<HostId>,
    /// JSON, or empty.
    pub props: String,
}

pub enum FileChange {
    Put {
        name: String,
        content: Vec<u8>,
    },
    Delete {
        name: String,
    },
    DeleteFolder {
        prefix: String,
    },
    /// Deletes a folder, but for one of the folders in it.
    DeleteFolderExcept {
        prefix: String,
        kept: String,
    },
}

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

impl<'a> Context<'a> {
    pub fn new(now: Timestamp, up_since: Timestamp, config: &'a Config, catalog: &'a Catalog) -> Self {
        Self { now, up_since, config, catalog, events: Vec::new(), files: Vec::new() }
    }

    fn event(&self, name: &'static str, severity: Severity, message: String) -> Event {
        let (category, time, props) = (EventCategory::User, self.now, String::new());
        Event {
            name: name.into(),
            severity,
            category,
            message,
            time,
            cluster: None,
            infra_env: None,
            host: None,
            props,
        }
    }

    pub fn server_event(&mut self, name: &'static str, message: String) {
        self.events.push(self.event(name, Severity::Info, message));
    }

    pub fn cluster_event(&mut self, id: ClusterId, name: &'static str, severity: Severity, message: impl Into<String>) {
        self.events.push(Event { cluster: Some(id), ..self.event(name, severity, message.into()) });
    }

    pub fn infra_env_event(&mut self, infra_env: &crate::infra_env::InfraEnv, name: &'static str, message: &str) {
        let event = self.event(name, Severity::Info, format!("Infra-env {}: {message}", infra_env.name));
        self.events.push(Event { cluster: infra_env.cluster, infra_env: Some(infra_env.id), ..event });
    }

    /// The message follows the host's name.
    pub fn host_event(&mut self, host: &Host, name: &'static str, severity: Severity, message: impl AsRef<str>) {
        let event = self.event(name, severity, format!("Host {}: {}", host.name(), message.as_ref()));
        let (infra_env, id) = (Some(host.key.infra_env), Some(host.key.id));
        self.events.push(Event { cluster: host.cluster, infra_env, host: id, ..event });
    }

    pub fn put_file(&mut self, name: String, content: Vec<u8>) {
        self.files.push(FileChange::Put { name, content });
    }
}

/// Serialises a record. Records are plain data with text keys, for which this cannot fail.
pub(crate) fn encode(record: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(record).expect("a record is plain data")
}

/// The same, as text: the installer API carries many documents inside strings.
pub fn json_text(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("a document is plain data")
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
