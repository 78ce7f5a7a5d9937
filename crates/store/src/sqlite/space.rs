//! Gives the pages of what was deleted back to the file system, a few at a time so that commits can come between.

use rusqlite::Connection;

/// In pages of 4 KiB. Fewer free ones than this are left for the next writes to use.
const WORTHWHILE: i64 = 1024;
const STEP: i64 = 2048;
/// The value of `auto_vacuum` with which pages can be given back without rewriting the database.
pub const INCREMENTAL: i64 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reclaiming {
    Begin,
    Continue,
    Done,
}

impl Reclaiming {
    pub fn step(self, connection: &Connection) -> rusqlite::Result<Self> {
        let number = |name: &str| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
        if self == Self::Done {
            return Ok(Self::Done);
        }
        let free = number("freelist_count")?;
        if self == Self::Begin && free < WORTHWHILE {
            return Ok(Self::Done);
        }
        if number("auto_vacuum")? == INCREMENTAL {
            // Each row of the statement frees one page.
            let mut vacuum = connection.prepare(&format!("PRAGMA incremental_vacuum({STEP})"))?;
            vacuum.query_map([], |_| Ok(()))?.try_for_each(|row| row)?;
            if free > STEP {
                return Ok(Self::Continue);
            }
        } else if 4 * free >= number("page_count")? {
            // A database of the first release must be rewritten once, which is worth it when a quarter of it is free.
            connection.pragma_update(None, "auto_vacuum", INCREMENTAL)?;
            connection.execute_batch("VACUUM")?;
        }
        // The file shrinks when the log is folded into it.
        connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(Self::Done))
    }
}
