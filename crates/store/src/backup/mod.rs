//! Backups. One is a SQLite database, whichever back end it came from, with every body still encrypted and a
//! checksum at its end.

mod checksum;
mod consistency;

use std::{
    fs::File,
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
};

pub use checksum::Checksum;
use futures_util::TryStreamExt;
use rusqlite::Connection;
use tempfile::NamedTempFile;

use crate::{
    DatabaseUrl, Error, FORMAT, Loaded, Location, Owner, SecretKey, Store,
    draft::{about, draft_of, finish},
    events::COLUMNS,
    postgres::{self, NOTHING, link::Session},
    require_usable,
    seal::Kind,
    sqlite::{self, schema},
};

const TABLES: [(&str, Kind); 2] = [("records", Kind::Record), ("files", Kind::File)];

/// What a backup holds.
#[derive(Debug, PartialEq, Eq)]
pub struct Contents {
    pub format: u32,
    /// Of the key without which it cannot be restored.
    pub key_id: String,
    /// Deleted ones that are still kept count too.
    pub clusters: usize,
    pub infra_envs: usize,
}

fn contents(connection: &Connection) -> Result<Contents, Error> {
    let (format, key_id) = schema::identify(connection)?.ok_or_else(|| Error::Failed("it is empty".into()))?;
    let mut clusters = 0;
    let mut infra_envs = 0;
    for (key, _) in sqlite::owners(connection)? {
        match Owner::from_key(&key)? {
            Owner::Cluster(_) => clusters += 1,
            Owner::InfraEnv(_) => infra_envs += 1,
            Owner::Server => {}
        }
    }
    Ok(Contents { format, key_id, clusters, infra_envs })
}

fn inspect(file: &Path) -> Result<Contents, Error> {
    File::open(file).map_err(about(file))?;
    contents(&schema::open_reader(file)?)
}

/// One moment of a SQLite database, which a server may be writing to.
fn snapshot(from: &Path, to: &NamedTempFile) -> Result<(), Error> {
    inspect(from)?;
    Ok(schema::open_reader(from)?.execute("VACUUM INTO ?", [to.path().to_string_lossy()]).map(drop)?)
}

/// Writes one moment of the data to a new file. Servers may run meanwhile, and no key is needed.
pub async fn back_up(from: &Location, to: &Path) -> Result<Contents, Error> {
    let draft = draft_of(to)?;
    match from {
        Location::Directory(dir) => snapshot(&dir.join(Store::FILE), &draft)?,
        Location::Postgres(url) => from_postgres(url, Connection::open(draft.path())?).await?,
    }
    let contents = inspect(draft.path())?;
    checksum::append(draft.path())?;
    finish(draft, to).map(|()| contents)
}

async fn from_postgres(url: &DatabaseUrl, mut copy: Connection) -> Result<(), Error> {
    let begin = "SET idle_in_transaction_session_timeout = 0; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
    let session = Session::connect(url, begin, Arc::default()).await?;
    match postgres::schema::identify(&session).await? {
        Some((FORMAT, key_id)) => schema::migrate(&mut copy, 0, &key_id)?,
        Some(_) => return Err(Error::Failed("its format is another version's: back up with the server's own".into())),
        None => return Err(Error::Failed(format!("{url} holds nothing of Formwork's"))),
    }
    let copy = copy.transaction()?;
    for row in session.run("SELECT id, revision FROM owners WHERE revision > 0", &[]).await? {
        copy.execute("INSERT INTO owners VALUES (?, ?)", (row.try_get::<_, &[u8]>(0)?, row.try_get::<_, i64>(1)?))?;
    }
    for (table, _) in TABLES {
        let mut insert = copy.prepare(&format!("INSERT INTO {table} VALUES (?, ?, ?)"))?;
        let mut rows =
            pin!(session.client.query_raw(&format!("SELECT owner, name, body FROM {table}"), NOTHING).await?);
        while let Some(row) = rows.try_next().await? {
            insert.execute((
                row.try_get::<_, &[u8]>(0)?,
                postgres::name(row.try_get(1)?)?,
                row.try_get::<_, &[u8]>(2)?,
            ))?;
        }
    }
    let mut rows =
        pin!(session.client.query_raw(&format!("SELECT {COLUMNS} FROM events ORDER BY seq"), NOTHING).await?);
    while let Some(row) = rows.try_next().await? {
        sqlite::insert_event(&copy, &postgres::read_event(&row)?)?;
    }
    Ok(copy.commit()?)
}

/// A backup whose checksum, or else whose length, is right.
pub struct Backup {
    path: PathBuf,
    pub contents: Contents,
    pub checksum: Checksum,
}

/// One that has passed every check that its key allows.
pub struct Verified<'a> {
    backup: &'a Backup,
    key: &'a SecretKey,
}

impl Backup {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let checksum = checksum::verify(path)?;
        Ok(Self { path: path.into(), contents: inspect(path)?, checksum })
    }

    /// Checks all of it, and then hands every owner to `take`. Nothing is written.
    pub fn verify<'a, E: From<Error>>(
        &'a self,
        key: &'a SecretKey,
        mut take: impl FnMut(Loaded) -> Result<(), E>,
    ) -> Result<Verified<'a>, E> {
        require_usable(self.contents.format, &self.contents.key_id, Some(key))?;
        let connection = schema::open_reader(&self.path)?;
        consistency::check(&connection, self.contents.format, key)?;
        sqlite::load(&connection, |loaded| take(loaded.opened(key)?))?;
        Ok(Verified { backup: self, key })
    }
}

impl Verified<'_> {
    /// Puts it into a place that holds no data, whole or not at all.
    pub async fn restore(&self, to: &Location) -> Result<(), Error> {
        match to {
            Location::Directory(dir) => {
                let _lock = sqlite::lock(dir)?;
                let path = dir.join(Store::FILE);
                // A log that another database left would be replayed into this one.
                if path.exists() || path.with_extension("db-wal").exists() {
                    return Err(Error::NotEmpty(dir.display().to_string()));
                }
                let draft = draft_of(&path)?;
                self.copy_to(&draft)?;
                finish(draft, &path)
            }
            Location::Postgres(url) => {
                let draft = draft_of(&std::env::temp_dir().join(Store::FILE))?;
                into_postgres(&self.copy_to(&draft)?, url, self.key).await
            }
        }
    }

    /// The copy is in this version's format.
    fn copy_to(&self, draft: &NamedTempFile) -> Result<Connection, Error> {
        snapshot(&self.backup.path, draft)?;
        let mut copy = Connection::open(draft.path())?;
        checksum::unmark(&copy)?;
        schema::migrate(&mut copy, self.backup.contents.format, self.key.id())?;
        Ok(copy)
    }
}

async fn into_postgres(copy: &Connection, url: &DatabaseUrl, key: &SecretKey) -> Result<(), Error> {
    let session = Session::connect(url, "", Arc::default()).await?;
    postgres::schema::begin_with_tables(&session, key).await?;
    if session.run("UPDATE head SET position = 1 WHERE position = 0 RETURNING 1", &[]).await?.is_empty() {
        return Err(Error::NotEmpty(url.to_string()));
    }
    let (ids, revisions): (Vec<_>, Vec<_>) = sqlite::owners(copy)?.into_iter().unzip();
    session.run("INSERT INTO owners SELECT *, 1 FROM unnest($1::bytea[], $2::bigint[])", &[&ids, &revisions]).await?;
    let inserts = ["INSERT INTO records VALUES ($1, $2, $3, 1)", "INSERT INTO files VALUES ($1, $2, $3)"];
    for ((table, _), insert) in TABLES.into_iter().zip(inserts) {
        for row in
            copy.prepare(&format!("SELECT owner, name, body FROM {table}"))?.query_map([], |row| row.try_into())?
        {
            let (owner, name, body): (Vec<u8>, String, Vec<u8>) = row?;
            session.run(insert, &[&owner, &name.as_bytes(), &body]).await?;
        }
    }
    let mut select = copy.prepare(&format!("SELECT {COLUMNS} FROM events ORDER BY seq"))?;
    let mut events = select.query_map([], sqlite::read_event)?.peekable();
    while events.peek().is_some() {
        postgres::writer::insert_events(&session, &events.by_ref().take(1000).collect::<Result<Vec<_>, _>>()?).await?;
    }
    Ok(session.client.batch_execute("COMMIT").await?)
}
