//! Records, files and events, kept in SQLite. The only SQL in the project.
//!
//! Records and files belong to an [`Owner`], and are opaque here. Every one is encrypted, so no secret can be left out by
//! mistake; events hold no secrets and stay searchable. A [`Commit`] names the revision of each owner that it was decided
//! on, and is stored whole or not at all, durably, before it is acknowledged.

mod events;
mod schema;
mod seal;
mod writer;

use std::{collections::BTreeMap, fs::File, path::Path, sync::Arc};

pub use events::{EventPage, EventQuery, StoredEvent, Within};
use formwork_api::{ClusterId, InfraEnvId};
use formwork_core::{FileChange, RecordChange};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};
pub use seal::SecretKey;
use uuid::Uuid;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("another server is using {0}")]
    InUse(String),
    #[error("the data is in format {found}, and this version of Formwork reads up to {known}: run a newer one")]
    NewerFormat { found: u32, known: u32 },
    #[error(
        "the data was encrypted with the key {needed}, not {given}: set FORMWORK_SECRET_KEY, or restore secret.key"
    )]
    WrongKey { needed: String, given: String },
    #[error("{0} is damaged: restore it from a backup")]
    Damaged(String),
    #[error("the disk that holds the data directory is full")]
    Full,
    #[error("the data changed while this request was being decided")]
    Conflict,
    #[error("the database failed: {0}")]
    Failed(String),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DiskFull) => Self::Full,
            Some(rusqlite::ErrorCode::DatabaseCorrupt | rusqlite::ErrorCode::NotADatabase) => {
                Self::Damaged("the database".into())
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Server,
    Cluster(ClusterId),
    InfraEnv(InfraEnvId),
}

impl Owner {
    /// A letter for the kind, then the id.
    fn key(self) -> Vec<u8> {
        match self {
            Self::Server => b"s".to_vec(),
            Self::Cluster(id) => [b"c", &id.0.as_bytes()[..]].concat(),
            Self::InfraEnv(id) => [b"i", &id.0.as_bytes()[..]].concat(),
        }
    }

    fn from_key(key: &[u8]) -> Option<Self> {
        match key.split_first()? {
            (b's', []) => Some(Self::Server),
            (b'c', id) => Some(Self::Cluster(ClusterId(Uuid::from_slice(id).ok()?))),
            (b'i', id) => Some(Self::InfraEnv(InfraEnvId(Uuid::from_slice(id).ok()?))),
            _ => None,
        }
    }
}

/// The changes to one owner. Storing them raises its revision by one.
pub struct Change {
    pub owner: Owner,
    /// The revision that was read; 0 for a new owner.
    pub revision: u64,
    pub records: Vec<RecordChange>,
    pub files: Vec<FileChange>,
    /// Removes the owner with all that it has, events included.
    pub purge: bool,
}

#[derive(Default)]
pub struct Commit {
    pub changes: Vec<Change>,
    pub events: Vec<StoredEvent>,
}

/// An owner as it was stored.
pub struct Loaded {
    pub owner: Owner,
    pub revision: u64,
    pub records: BTreeMap<String, Vec<u8>>,
}

pub struct Store {
    writer: writer::Writer,
    reader: Arc<Mutex<Connection>>,
    key: Arc<SecretKey>,
    /// Held until the store is dropped.
    _lock: File,
}

impl Store {
    pub const FILE: &str = "formwork.db";

    /// Opens or creates the database in `dir`. Data that it cannot use is left as it is.
    pub fn open(dir: &Path, key: SecretKey) -> Result<Self, Error> {
        let lock = File::open(dir).map_err(|error| Error::Failed(format!("{}: {error}", dir.display())))?;
        lock.try_lock().map_err(|_| Error::InUse(dir.display().to_string()))?;
        let path = dir.join(Self::FILE);
        let connection = schema::open(&path, &key)?;
        let reader = Arc::new(Mutex::new(schema::open_reader(&path)?));
        Ok(Self { writer: writer::Writer::start(connection)?, reader, key: Arc::new(key), _lock: lock })
    }

    pub async fn commit(&self, mut commit: Commit) -> Result<(), Error> {
        for Change { owner, records, files, .. } in &mut commit.changes {
            for (name, body) in records.iter_mut().filter_map(|(name, body)| Some((name, body.as_mut()?))) {
                self.key.seal(*owner, seal::Kind::Record, name, body)?;
            }
            for file in files {
                if let FileChange::Put { name, content } = file {
                    self.key.seal(*owner, seal::Kind::File, name, content)?;
                }
            }
        }
        self.writer.write(commit).await
    }

    /// Hands every owner to `take`, one at a time, so that no more than one is in memory as bytes.
    pub fn load<E: From<Error>>(&self, mut take: impl FnMut(Loaded) -> Result<(), E>) -> Result<(), E> {
        let reader = self.reader.lock();
        for (key, revision) in owners(&reader).map_err(Error::from)? {
            let owner = Owner::from_key(&key).ok_or_else(|| Error::Damaged("the list of owners".into()))?;
            let mut records = records(&reader, &key).map_err(Error::from)?;
            for (name, body) in &mut records {
                self.key.open(owner, seal::Kind::Record, name, body)?;
            }
            take(Loaded { owner, revision: revision as u64, records })?;
        }
        Ok(())
    }

    pub async fn file(&self, owner: Owner, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let (key, name) = (self.key.clone(), name.to_owned());
        self.read(move |connection| {
            let mut query = connection.prepare_cached("SELECT body FROM files WHERE owner = ? AND name = ?")?;
            let mut body: Option<Vec<u8>> = query.query_row((owner.key(), &name), |row| row.get(0)).optional()?;
            body.iter_mut().try_for_each(|body| key.open(owner, seal::Kind::File, &name, body))?;
            Ok(body)
        })
        .await
    }

    pub async fn events(&self, query: EventQuery) -> Result<EventPage, Error> {
        self.read(move |connection| Ok(events::find(connection, &query)?)).await
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let reader = self.reader.clone();
        tokio::task::spawn_blocking(move || read(&reader.lock()))
            .await
            .map_err(|error| Error::Failed(error.to_string()))?
    }
}

fn owners(connection: &Connection) -> rusqlite::Result<Vec<(Vec<u8>, i64)>> {
    connection.prepare("SELECT id, revision FROM owners")?.query_map([], |row| row.try_into())?.collect()
}

fn records(connection: &Connection, owner: &[u8]) -> rusqlite::Result<BTreeMap<String, Vec<u8>>> {
    connection
        .prepare_cached("SELECT name, body FROM records WHERE owner = ?")?
        .query_map([owner], |row| row.try_into())?
        .collect()
}
