//! Records, files and events, kept in SQLite or PostgreSQL. The only SQL in the project.
//!
//! Records and files belong to an [`Owner`], and are opaque here. Every one is encrypted, so no secret can be left out by
//! mistake; events hold no secrets and stay searchable. A [`Commit`] names the revision of each owner that it was decided
//! on, and is stored whole or not at all, durably, before it is acknowledged.
//!
//! SQLite has one user. PostgreSQL is shared by replicas, which learn of each other's commits through
//! [`Store::changed_since`] and take turns through [`Store::lease`].

pub mod backup;
mod draft;
mod events;
mod group;
mod postgres;
mod seal;
mod sqlite;
mod turn;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

pub use events::{EventQuery, FoundEvents, StoredEvent, Within};
use formwork_api::{ClusterId, InfraEnvId};
use formwork_core::{FileChange, RecordChange};
use jiff::Timestamp;
use parking_lot::Mutex;
use postgres::Postgres;
pub use postgres::{DatabaseUrl, Lease, Look};
pub use seal::SecretKey;
use sqlite::Sqlite;
pub use turn::Turn;
use uuid::Uuid;

/// The version of what is stored. Each back end has this many migrations.
pub const FORMAT: u32 = 2;
/// The migration to a format whose tables are those of the last. `core` migrates records as it reads them, and the new
/// number keeps an older server away from them.
const ONLY_RECORDS_CHANGE: &str = "";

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
    #[error("the disk that holds the database is full")]
    Full,
    #[error("the data changed while this request was being decided")]
    Conflict,
    #[error("the database failed: {0}")]
    Failed(String),
    /// The commit was sent, and its answer lost.
    #[error("the database failed as it was committing: {0}")]
    Unconfirmed(String),
    #[error("{0} holds data already: restore into an empty one")]
    NotEmpty(String),
}

/// Refuses data that this version, or this key, cannot use.
fn require_usable(found: u32, needed: &str, key: Option<&SecretKey>) -> Result<(), Error> {
    match key {
        _ if found > FORMAT => Err(Error::NewerFormat { found, known: FORMAT }),
        Some(key) if key.id() != needed => Err(Error::WrongKey { needed: needed.into(), given: key.id().into() }),
        _ => Ok(()),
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

    fn from_key(key: &[u8]) -> Result<Self, Error> {
        match key.split_first().map(|(kind, id)| (kind, id.len(), Uuid::from_slice(id))) {
            Some((b's', 0, _)) => Ok(Self::Server),
            Some((b'c', _, Ok(id))) => Ok(Self::Cluster(ClusterId(id))),
            Some((b'i', _, Ok(id))) => Ok(Self::InfraEnv(InfraEnvId(id))),
            _ => Err(Error::Damaged("the list of owners".into())),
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
    /// Changes to files that raise no revision and need none. Their owners must exist.
    pub pieces: Vec<(Owner, FileChange)>,
    pub events: Vec<StoredEvent>,
    /// Cuts each cluster and infra-env down to this many of the events that no API token made.
    pub keep_events: Option<u32>,
    /// Given if it was decided without this turn's lease. It is then a conflict if another replica has the lease.
    pub turn: Option<Turn>,
    /// Whether it holds the commands of several writers.
    pub is_of_several: bool,
}

/// An owner as it was stored.
pub struct Loaded {
    pub owner: Owner,
    pub revision: u64,
    pub records: BTreeMap<String, Vec<u8>>,
}

impl Loaded {
    fn opened(mut self, key: &SecretKey) -> Result<Self, Error> {
        for (name, body) in &mut self.records {
            key.open(self.owner, seal::Kind::Record, name, body)?;
        }
        Ok(self)
    }
}

#[derive(Clone)]
pub enum Location {
    /// SQLite, in this directory.
    Directory(PathBuf),
    Postgres(DatabaseUrl),
}

/// How far a replica has read in the order of all commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position(i64);

enum Backend {
    Sqlite(Sqlite),
    Postgres(Box<Postgres>),
}

pub struct Store {
    backend: Backend,
    key: SecretKey,
    failed_at: Mutex<Option<Timestamp>>,
}

impl Store {
    pub const FILE: &str = sqlite::FILE;

    /// Opens or creates the database. Data that it cannot use is left as it is.
    pub async fn open(location: &Location, key: SecretKey) -> Result<Self, Error> {
        let backend = match location {
            Location::Directory(dir) => Backend::Sqlite(Sqlite::open(dir, &key)?),
            Location::Postgres(url) => Backend::Postgres(Postgres::open(url, &key).await?.into()),
        };
        Ok(Self { backend, key, failed_at: Mutex::default() })
    }

    fn shared(&self) -> Option<&Postgres> {
        match &self.backend {
            Backend::Sqlite(_) => None,
            Backend::Postgres(postgres) => Some(postgres),
        }
    }

    pub fn key(&self) -> &SecretKey {
        &self.key
    }

    /// Whether other processes may be writing to it.
    pub fn is_shared(&self) -> bool {
        self.shared().is_some()
    }

    /// When the database was last out of reach or out of room.
    pub fn failed_at(&self) -> Option<Timestamp> {
        *self.failed_at.lock()
    }

    fn noted<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        if let Err(Error::Full | Error::Failed(_) | Error::Unconfirmed(_)) = result {
            *self.failed_at.lock() = Some(Timestamp::now());
        }
        result
    }

    fn seal_file(&self, owner: Owner, file: &mut FileChange) -> Result<(), Error> {
        match file {
            FileChange::Put { name, content } => self.key.seal(owner, seal::Kind::File, name, content),
            _ => Ok(()),
        }
    }

    /// Stores or deletes pieces of a large file, which mean nothing until a later commit names them.
    pub async fn change_piece(&self, owner: Owner, change: FileChange) -> Result<(), Error> {
        self.commit(Commit { pieces: vec![(owner, change)], ..Commit::default() }).await
    }

    pub async fn commit(&self, mut commit: Commit) -> Result<(), Error> {
        for Change { owner, records, files, .. } in &mut commit.changes {
            for (name, body) in records.iter_mut().filter_map(|(name, body)| Some((name, body.as_mut()?))) {
                self.key.seal(*owner, seal::Kind::Record, name, body)?;
            }
            files.iter_mut().try_for_each(|file| self.seal_file(*owner, file))?;
        }
        commit.pieces.iter_mut().try_for_each(|(owner, file)| self.seal_file(*owner, file))?;
        self.noted(match &self.backend {
            Backend::Sqlite(sqlite) => sqlite.commit(commit).await,
            Backend::Postgres(postgres) => postgres.commit(commit).await,
        })
    }

    /// Hands every owner to `take`, one at a time, so that no more than one is in memory as bytes.
    pub async fn load<E: From<Error>>(&self, mut take: impl FnMut(Loaded) -> Result<(), E>) -> Result<Position, E> {
        let open = |loaded: Loaded| take(loaded.opened(&self.key)?);
        match &self.backend {
            Backend::Sqlite(sqlite) => sqlite.load(open).map(|()| Position::default()),
            Backend::Postgres(postgres) => postgres.load(open).await,
        }
    }

    /// An owner as it is now, unless that is still `revision`; one that is gone has revision 0. A record in one of the
    /// folders `reused` comes with an empty body if it is as it was.
    pub async fn reload(&self, owner: Owner, revision: u64, reused: &[&str]) -> Result<Option<Loaded>, Error> {
        let Some(postgres) = self.shared() else { return Ok(None) };
        let mut loaded = self.noted(postgres.reload(owner, revision, reused).await)?;
        for (name, body) in loaded.iter_mut().flat_map(|it| &mut it.records).filter(|(_, body)| !body.is_empty()) {
            self.key.open(owner, seal::Kind::Record, name, body)?;
        }
        Ok(loaded)
    }

    /// The owners that anyone has changed since `position`, with their revisions, and the position after them.
    pub async fn changed_since(&self, position: Position) -> Result<(Vec<(Owner, u64)>, Position), Error> {
        match self.shared() {
            Some(postgres) => self.noted(postgres.changed_since(position).await),
            None => Ok((Vec::new(), position)),
        }
    }

    /// Looks whether other replicas may commit. Without replicas there is nothing to see.
    pub async fn look_for_others(&self) -> Result<Option<Look>, Error> {
        match self.shared() {
            Some(postgres) => self.noted(postgres.look_for_others().await).map(Some),
            None => Ok(None),
        }
    }

    /// Whether all that has been committed since `look` is known to be this replica's own, and was confirmed to it.
    pub fn is_alone_since(&self, look: &Look) -> bool {
        look.rules_out_others() && self.failed_at().is_none_or(|failure| failure < look.time)
    }

    /// Returns when another replica has probably made a commit. It is only a hint, which may be lost.
    pub async fn hint(&self) {
        match self.shared() {
            Some(postgres) => postgres.hint().await,
            None => std::future::pending().await,
        }
    }

    /// Waits until no other replica does `work` for `owner`, asking again after `patience` at most. Without replicas it
    /// is granted at once. It only spares conflicts and repeated work: revisions keep the data right if it is lost.
    pub async fn lease(&self, owner: Owner, work: &str, patience: Duration) -> Result<Lease, Error> {
        match self.shared() {
            Some(postgres) => self.noted(postgres.leases.take(owner, work, patience).await),
            None => Ok(Lease::default()),
        }
    }

    /// Waits until no other task of this replica does `work` for `owner`, which costs no statement. A commit that is
    /// given the turn takes the lease for as long as it runs. Without replicas there are no turns.
    pub async fn turn(&self, owner: Owner, work: &str) -> Option<Turn> {
        Some(self.shared()?.leases.turn(owner, work).await)
    }

    /// Whether no replica has been given this nonce lately. It is remembered for `memory` at least. Without replicas
    /// the store remembers none.
    pub async fn spend_nonce(&self, nonce: uuid::Uuid, memory: Duration) -> Result<bool, Error> {
        match self.shared() {
            Some(postgres) => self.noted(postgres.spend_nonce(nonce, memory).await),
            None => Ok(true),
        }
    }

    pub async fn file(&self, owner: Owner, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let mut body = self.noted(match &self.backend {
            Backend::Sqlite(sqlite) => sqlite.file(owner, name).await,
            Backend::Postgres(postgres) => postgres.file(owner, name).await,
        })?;
        body.iter_mut().try_for_each(|body| self.key.open(owner, seal::Kind::File, name, body))?;
        Ok(body)
    }

    /// In bytes, without reading it.
    pub async fn file_size(&self, owner: Owner, name: &str) -> Result<Option<u64>, Error> {
        let sealed = self.noted(match &self.backend {
            Backend::Sqlite(sqlite) => sqlite.file_size(owner, name).await,
            Backend::Postgres(postgres) => postgres.file_size(owner, name).await,
        })?;
        Ok(sealed.map(|size| size.unsigned_abs().saturating_sub(seal::OVERHEAD as u64)))
    }

    pub async fn find_events(&self, query: &EventQuery) -> Result<FoundEvents, Error> {
        match &self.backend {
            Backend::Sqlite(sqlite) => sqlite.find_events(query).await,
            Backend::Postgres(postgres) => postgres.find_events(query).await,
        }
    }

    /// The next few of the events that were found; nothing when all have been read.
    pub async fn next_events(&self, found: &mut FoundEvents) -> Result<Option<Vec<StoredEvent>>, Error> {
        let keys = found.next_batch();
        if keys.is_empty() {
            return Ok(None);
        }
        let rows = match &self.backend {
            Backend::Sqlite(sqlite) => sqlite.event_rows(events::select(&keys)).await?,
            Backend::Postgres(postgres) => postgres.event_rows(events::select(&keys)).await?,
        };
        events::in_order(&keys, rows).map(Some)
    }
}
