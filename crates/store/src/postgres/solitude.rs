//! Tells a replica for how long it can be sure that no other commits.
//!
//! A connection that is to commit first takes an advisory lock, by which others see it, and then waits for longer than
//! anyone trusts a look. So a replica that finds no such lock but its own misses nothing until that time is over.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::{NEWS_TIME, link::Link};
use crate::Error;

/// For how long a look is trusted, from before it was asked for.
const TRUST: Duration = Duration::from_millis(250);
/// The rest allows for clocks that run at different speeds.
const WAIT: Duration = Duration::from_millis(300);
/// The first half of the lock's key. The second is the replica's number.
const WRITERS: i32 = 0x6677_7772;

/// A replica, as the others see it.
pub struct Presence {
    number: i32,
}

/// What a replica found when it looked for others.
#[derive(Clone)]
pub struct Look {
    pub(crate) time: Timestamp,
    until: Instant,
    found_others: bool,
    connection_ended: CancellationToken,
}

impl Look {
    pub fn is_fresh(&self) -> bool {
        Instant::now() < self.until && !self.connection_ended.is_cancelled()
    }

    pub(crate) fn rules_out_others(&self) -> bool {
        !self.found_others && self.is_fresh()
    }
}

impl Presence {
    pub fn random() -> Self {
        Self { number: (uuid::Uuid::new_v4().as_fields().0 >> 1).cast_signed() }
    }

    /// What a connection must run before it commits. The lock is shared, as the connection before it may still have it.
    pub fn announcement(&self) -> String {
        format!("SELECT pg_advisory_lock_shared({WRITERS}, {}); SELECT pg_sleep({})", self.number, WAIT.as_secs_f64())
    }

    pub async fn look(&self, link: &Link) -> Result<Look, Error> {
        const OTHERS: &str = "
            SELECT FROM pg_locks
            WHERE locktype = 'advisory' AND objsubid = 2 AND classid = $1::integer::oid AND objid <> $2::integer::oid
                AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
        let connection_ended = link.session().await?.ended.clone();
        let (time, until) = (Timestamp::now(), Instant::now() + TRUST);
        let others = link.run(NEWS_TIME, OTHERS, &[&WRITERS, &self.number]).await?;
        Ok(Look { time, until, found_others: !others.is_empty(), connection_ended })
    }
}
