//! The database's tables and its format version.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use crate::{Error, SecretKey};

/// Each takes the database from one format to the next; the format is the number that have run.
const MIGRATIONS: &[&str] = &["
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
"];

/// Opens the database for writing, once it is known to be ours to write.
pub fn open(path: &Path, key: &SecretKey) -> Result<Connection, Error> {
    let mut connection = Connection::open(path)?;
    let (found, known) =
        (connection.pragma_query_value(None, "user_version", |row| row.get(0))?, MIGRATIONS.len() as u32);
    if found > known {
        return Err(Error::NewerFormat { found, known });
    }
    if found > 0 {
        let needed: String =
            connection.query_row("SELECT value FROM meta WHERE name = 'key_id'", [], |row| row.get(0))?;
        if needed != key.id() {
            return Err(Error::WrongKey { needed, given: key.id().into() });
        }
    }
    connection
        .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216;")?;
    connection.set_prepared_statement_cache_capacity(32);
    if found < known {
        let transaction = connection.transaction()?;
        MIGRATIONS[found as usize..].iter().try_for_each(|migration| transaction.execute_batch(migration))?;
        transaction.execute("INSERT OR IGNORE INTO meta VALUES ('key_id', ?)", [key.id()])?;
        transaction.pragma_update(None, "user_version", known)?;
        transaction.commit()?;
    }
    Ok(connection)
}

pub fn open_reader(path: &Path) -> Result<Connection, Error> {
    Ok(Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?)
}
