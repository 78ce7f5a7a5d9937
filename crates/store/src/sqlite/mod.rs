//! The embedded back end: one file, one process, one writer and one reader.

pub(crate) mod schema;
mod space;
mod writer;

use std::{collections::BTreeMap, fs::File, path::Path, sync::Arc};

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, ToSql, params_from_iter, types::FromSql};

use crate::{
    Commit, Error, EventQuery, FoundEvents, Loaded, Owner, SecretKey,
    events::{Dialect, Row},
};

/// The database, in its directory.
pub const FILE: &str = "formwork.db";
const DIALECT: Dialect = Dialect { id: |id| format!("x'{}'", id.simple()), matches: "GLOB", anything: "*", literal };

fn literal(character: char) -> String {
    if "*?[".contains(character) { format!("[{character}]") } else { character.into() }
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

pub struct Sqlite {
    /// Closed before the writer, which as the last connection folds the log into the file.
    reader: Arc<Mutex<Connection>>,
    writer: writer::Writer,
    /// Held until the store is dropped.
    _lock: File,
}

/// Keeps every other server and restore out of a data directory.
pub fn lock(dir: &Path) -> Result<File, Error> {
    let lock = File::open(dir).map_err(|error| Error::Failed(format!("{}: {error}", dir.display())))?;
    lock.try_lock().map(|()| lock).map_err(|_| Error::InUse(dir.display().to_string()))
}

impl Sqlite {
    pub fn open(dir: &Path, key: &SecretKey) -> Result<Self, Error> {
        let lock = lock(dir)?;
        let path = dir.join(FILE);
        let connection = schema::open(&path, key)?;
        let reader = Arc::new(Mutex::new(schema::open_reader(&path)?));
        Ok(Self { reader, writer: writer::Writer::start(connection)?, _lock: lock })
    }

    pub async fn commit(&self, commit: Commit) -> Result<(), Error> {
        self.writer.write(commit).await
    }

    pub fn load<E: From<Error>>(&self, take: impl FnMut(Loaded) -> Result<(), E>) -> Result<(), E> {
        load(&self.reader.lock(), take)
    }

    pub async fn file(&self, owner: Owner, name: &str) -> Result<Option<Vec<u8>>, Error> {
        self.of_file("SELECT body FROM files WHERE owner = ? AND name = ?", owner, name).await
    }

    pub async fn file_size(&self, owner: Owner, name: &str) -> Result<Option<i64>, Error> {
        self.of_file("SELECT length(body) FROM files WHERE owner = ? AND name = ?", owner, name).await
    }

    async fn of_file<T: FromSql + Send + 'static>(
        &self,
        sql: &'static str,
        owner: Owner,
        name: &str,
    ) -> Result<Option<T>, Error> {
        let name = name.to_owned();
        self.read(move |connection| {
            Ok(connection.prepare_cached(sql)?.query_row((owner.key(), &name), |row| row.get(0)).optional()?)
        })
        .await
    }

    pub async fn find_events(&self, query: &EventQuery) -> Result<FoundEvents, Error> {
        let search = DIALECT.search(query);
        self.read(move |connection| {
            let mut count = connection.prepare(&search.count)?;
            let counts = count.query_map([&search.pattern], |row| row.try_into())?.collect::<Result<_, _>>()?;
            let mut page = connection.prepare(&search.page)?;
            let keys = page.query_map([&search.pattern], |row| row.try_into())?.collect::<Result<_, _>>()?;
            FoundEvents::of(counts, keys)
        })
        .await
    }

    /// Runs a statement of [`crate::events::select`].
    pub async fn event_rows(&self, statement: String) -> Result<Vec<(i64, Row)>, Error> {
        self.read(move |connection| {
            let mut select = connection.prepare(&statement)?;
            let rows = select.query_map([], |row| Ok((row.get("seq")?, read_event(row)?)))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
        .await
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

pub fn load<E: From<Error>>(connection: &Connection, mut take: impl FnMut(Loaded) -> Result<(), E>) -> Result<(), E> {
    for (key, revision) in owners(connection).map_err(Error::from)? {
        let records = records(connection, &key).map_err(Error::from)?;
        take(Loaded { owner: Owner::from_key(&key)?, revision: revision.unsigned_abs(), records })?;
    }
    Ok(())
}

pub fn owners(connection: &Connection) -> rusqlite::Result<Vec<(Vec<u8>, i64)>> {
    connection.prepare("SELECT id, revision FROM owners")?.query_map([], |row| row.try_into())?.collect()
}

fn records(connection: &Connection, owner: &[u8]) -> rusqlite::Result<BTreeMap<String, Vec<u8>>> {
    connection
        .prepare_cached("SELECT name, body FROM records WHERE owner = ?")?
        .query_map([owner], |row| row.try_into())?
        .collect()
}

pub fn insert_event(connection: &Connection, Row { time_micros, ids, texts }: &Row) -> rusqlite::Result<()> {
    let mut insert = connection.prepare_cached("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    let ids = ids.iter().map(|id| id as &dyn ToSql);
    let texts = texts.iter().map(|text| text as &dyn ToSql);
    insert.execute(params_from_iter([time_micros as &dyn ToSql].into_iter().chain(ids).chain(texts))).map(drop)
}

pub fn read_event(row: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    Ok(Row {
        time_micros: row.get(0)?,
        ids: [row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?],
        texts: [row.get(5)?, row.get(6)?, row.get(7)?, row.get(8)?, row.get(9)?, row.get(10)?],
    })
}
