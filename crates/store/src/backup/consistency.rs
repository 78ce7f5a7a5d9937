//! What a backup's own content can prove. For one without a checksum, that is all but the wording, times and hosts of
//! events, and the owners' revisions.

use rusqlite::Connection;

use super::TABLES;
use crate::{
    Error, Owner, SecretKey,
    events::COLUMNS,
    sqlite::{self, schema},
};

/// Each fault, with the statement that finds it. An event may outlive its cluster if it names an infra-env too.
const FAULTS: [(&str, &str); 7] = [
    ("a record's owner", "SELECT 1 FROM records WHERE owner NOT IN (SELECT id FROM owners)"),
    ("a file's owner", "SELECT 1 FROM files WHERE owner NOT IN (SELECT id FROM owners)"),
    ("the list of owners", "SELECT 1 FROM owners WHERE length(id) > 1 AND id NOT IN (SELECT owner FROM records)"),
    ("an owner's revision", "SELECT 1 FROM owners WHERE revision < 1"),
    (
        "an event's ids",
        "SELECT 1 FROM events
         WHERE length(cluster) <> 16 OR length(infra_env) <> 16 OR length(host) <> 16 OR length(request) <> 16",
    ),
    (
        "an event's cluster",
        "SELECT 1 FROM events
         WHERE cluster IS NOT NULL AND infra_env IS NULL AND cluster NOT IN (SELECT substr(id, 2) FROM owners)",
    ),
    (
        "an event's infra-env",
        "SELECT 1 FROM events
         WHERE infra_env IS NOT NULL AND cluster IS NULL AND infra_env NOT IN (SELECT substr(id, 2) FROM owners)",
    ),
];

fn damaged(part: &str) -> Error {
    Error::Damaged(format!("{part} in the backup"))
}

/// It must be given the backup itself: copying one builds its indexes anew, which hides what differed from them.
pub fn check(backup: &Connection, format: u32, key: &SecretKey) -> Result<(), Error> {
    if backup.pragma_query_value(None, "integrity_check", |row| row.get::<_, String>(0))? != "ok" {
        return Err(damaged("a page or an index"));
    }
    if !schema::has_the_tables_of(backup, format)? {
        return Err(damaged("the definition of a table"));
    }
    for (part, statement) in FAULTS {
        if backup.prepare(statement)?.exists([])? {
            return Err(damaged(part));
        }
    }
    for row in backup.prepare(&format!("SELECT {COLUMNS} FROM events"))?.query_map([], sqlite::read_event)? {
        row.map_err(|_| damaged("an event"))?.read()?;
    }
    for (table, kind) in TABLES {
        let mut select = backup.prepare(&format!("SELECT owner, name, body FROM {table}"))?;
        for row in select.query_map([], |row| row.try_into())? {
            let (owner, name, mut body): (Vec<u8>, String, Vec<u8>) = row.map_err(|_| damaged("a name"))?;
            key.open(Owner::from_key(&owner)?, kind, &name, &mut body)?;
        }
    }
    Ok(())
}
