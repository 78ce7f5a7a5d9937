//! The tables, in a schema of their own, and the format version.

use super::link::Session;
use crate::{Error, FORMAT, ONLY_RECORDS_CHANGE, SecretKey, require_usable};

/// As SQLite's tables, with what replicas need: `head.position` counts transactions, an owner has the position of its
/// last one and stays, with revision 0, when it is purged, and a record has the revision that last wrote it.
const MIGRATIONS: [&str; FORMAT as usize] = [TABLES, ONLY_RECORDS_CHANGE];

const TABLES: &str = "
    CREATE TABLE head (format integer NOT NULL, key_id text NOT NULL, position bigint NOT NULL);
    CREATE TABLE owners (id bytea PRIMARY KEY, revision bigint NOT NULL, position bigint NOT NULL);
    CREATE INDEX owners_by_position ON owners (position);
    CREATE TABLE records (owner bytea, name bytea, body bytea NOT NULL, revision bigint NOT NULL, PRIMARY KEY (owner, name));
    CREATE TABLE files (owner bytea, name bytea, body bytea NOT NULL, PRIMARY KEY (owner, name));
    ALTER TABLE records ALTER body SET STORAGE EXTERNAL;
    ALTER TABLE files ALTER body SET STORAGE EXTERNAL;
    CREATE TABLE events (
        seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, time_micros bigint NOT NULL, cluster bytea, infra_env bytea,
        host bytea, request bytea, actor text NOT NULL, name text NOT NULL, severity text NOT NULL,
        category text NOT NULL, message text NOT NULL, props text NOT NULL
    );
    CREATE INDEX events_of_cluster ON events (cluster) WHERE cluster IS NOT NULL;
    CREATE INDEX events_of_infra_env ON events (infra_env) WHERE infra_env IS NOT NULL;
";

/// Those of agents' recent requests. They are no part of the data: unlogged, so that they cost no sync, and in no backup.
pub const NONCES: &str = "
    CREATE UNLOGGED TABLE IF NOT EXISTS nonces (nonce bytea PRIMARY KEY, until timestamptz NOT NULL);
    CREATE INDEX IF NOT EXISTS nonces_by_age ON nonces (until);
";

/// The format of the data and the id of its key; nothing for a new database.
pub async fn identify(session: &Session) -> Result<Option<(u32, String)>, Error> {
    if session
        .run("SELECT 1 FROM pg_tables WHERE schemaname = 'formwork' AND tablename = 'head'", &[])
        .await?
        .is_empty()
    {
        return Ok(None);
    }
    let head = session.client.query_one("SELECT format, key_id FROM head", &[]).await?;
    Ok(Some((head.try_get::<_, i32>(0)?.unsigned_abs(), head.try_get(1)?)))
}

/// Begins a transaction that no other start or restore overlaps, and in it brings the tables up to date.
pub async fn begin_with_tables(session: &Session, key: &SecretKey) -> Result<(), Error> {
    let client = &session.client;
    client.batch_execute("BEGIN; SELECT pg_advisory_xact_lock(hashtext('formwork'), 0)").await?;
    let (found, needed) = identify(session).await?.unwrap_or_else(|| (0, key.id().into()));
    require_usable(found, &needed, Some(key))?;
    if client.query_one("SELECT current_schema() IS NULL", &[]).await?.try_get(0)? {
        client.batch_execute("CREATE SCHEMA formwork").await?;
    }
    if found < FORMAT {
        client.batch_execute(&MIGRATIONS[found as usize..].concat()).await?;
        client.execute("INSERT INTO head SELECT 0, $1, 0 WHERE NOT EXISTS (SELECT FROM head)", &[&key.id()]).await?;
        client.execute("UPDATE head SET format = $1", &[&FORMAT.cast_signed()]).await?;
    }
    Ok(())
}
