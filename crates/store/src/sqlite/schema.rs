//! The database's tables and its format version.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use crate::{
    Error, FORMAT, ONLY_RECORDS_CHANGE, SecretKey,
    draft::{draft_of, finish},
    require_usable,
};

/// Each takes the database from one format to the next; the format is the number that have run.
const MIGRATIONS: [&str; FORMAT as usize] = [TABLES, ONLY_RECORDS_CHANGE];

const TABLES: &str = "
    CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
    CREATE TABLE owners (id BLOB PRIMARY KEY, revision INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE records (owner BLOB NOT NULL, name TEXT NOT NULL, body BLOB NOT NULL, UNIQUE (owner, name)) STRICT;
    CREATE TABLE files (owner BLOB NOT NULL, name TEXT NOT NULL, body BLOB NOT NULL, UNIQUE (owner, name)) STRICT;
    CREATE TABLE events (
        seq INTEGER PRIMARY KEY, time_micros INTEGER NOT NULL, cluster BLOB, infra_env BLOB, host BLOB, request BLOB,
        actor TEXT NOT NULL, name TEXT NOT NULL, severity TEXT NOT NULL, category TEXT NOT NULL, message TEXT NOT NULL,
        props TEXT NOT NULL
    ) STRICT;
    CREATE INDEX events_of_cluster ON events (cluster) WHERE cluster IS NOT NULL;
    CREATE INDEX events_of_infra_env ON events (infra_env) WHERE infra_env IS NOT NULL;
";

/// The format of the data and the id of its key; nothing for a new database.
pub fn identify(connection: &Connection) -> Result<Option<(u32, String)>, Error> {
    let found = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    require_usable(found, "", None)?;
    match (found, connection.prepare("SELECT 1 FROM sqlite_schema")?.exists([])?) {
        (0, false) => Ok(None),
        (0, true) => Err(Error::Failed("the file is a database of another program".into())),
        _ => Ok(Some((
            found,
            connection.query_row("SELECT value FROM meta WHERE name = 'key_id'", [], |row| row.get(0))?,
        ))),
    }
}

/// Whether its tables and indexes are exactly those that `format` has.
pub fn has_the_tables_of(connection: &Connection, format: u32) -> Result<bool, Error> {
    let definitions = |connection: &Connection| -> rusqlite::Result<Vec<(String, Option<String>)>> {
        let mut select = connection.prepare("SELECT name, sql FROM sqlite_schema ORDER BY name")?;
        select.query_map([], |row| row.try_into())?.collect()
    };
    let model = Connection::open_in_memory()?;
    MIGRATIONS.iter().take(format as usize).try_for_each(|migration| model.execute_batch(migration))?;
    Ok(definitions(connection)? == definitions(&model)?)
}

pub fn migrate(connection: &mut Connection, from: u32, key_id: &str) -> Result<(), Error> {
    if from == 0 {
        connection.pragma_update(None, "auto_vacuum", super::space::INCREMENTAL)?;
    }
    if from < FORMAT {
        let transaction = connection.transaction()?;
        MIGRATIONS[from as usize..].iter().try_for_each(|migration| transaction.execute_batch(migration))?;
        transaction.execute("INSERT OR IGNORE INTO meta VALUES ('key_id', ?)", [key_id])?;
        transaction.pragma_update(None, "user_version", FORMAT)?;
        transaction.commit()?;
    }
    Ok(())
}

/// Opens the database for writing, once it is known to be ours to write.
pub fn open(path: &Path, key: &SecretKey) -> Result<Connection, Error> {
    let size = |path: &Path| path.metadata().ok().map(|found| found.len());
    match (size(path), size(&path.with_extension("db-wal"))) {
        (None, None) => {
            let draft = draft_of(path)?;
            migrate(&mut Connection::open(draft.path())?, 0, key.id())?;
            finish(draft, path)?;
        }
        // SQLite would take it for a new one, and drop the log.
        (None | Some(0), _) => return Err(Error::Damaged("the database".into())),
        _ => {}
    }
    let mut connection = Connection::open(path)?;
    let (found, needed) = identify(&connection)?.ok_or_else(|| Error::Damaged("the database".into()))?;
    require_usable(found, &needed, Some(key))?;
    connection
        .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216;")?;
    connection.set_prepared_statement_cache_capacity(32);
    migrate(&mut connection, found, key.id())?;
    Ok(connection)
}

pub fn open_reader(path: &Path) -> Result<Connection, Error> {
    Ok(Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?)
}
