//! Notices a database that has lost commits, as after a restore or a failover.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use crate::Error;

#[derive(Default)]
pub struct Furthest {
    /// The last position that this replica has read or committed.
    position: AtomicI64,
    /// The database's count may catch up, so this stays.
    is_lost: AtomicBool,
}

impl Furthest {
    /// Read before the database is asked, as a position that is reached meanwhile may not be in the answer.
    pub fn position(&self) -> i64 {
        self.position.load(Ordering::SeqCst)
    }

    pub fn reach(&self, position: i64) {
        self.position.fetch_max(position, Ordering::SeqCst);
    }

    pub fn refuse_if(&self, is_behind: bool) -> Result<(), Error> {
        if self.is_lost.fetch_or(is_behind, Ordering::SeqCst) || is_behind {
            return Err(Error::Failed("it has been set back to an earlier state: restart every replica".into()));
        }
        Ok(())
    }
}
