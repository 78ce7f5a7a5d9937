//! What keeps an agent's signed request from being taken twice.

use std::collections::BTreeSet;

use formwork_api::node::signature::Stamp;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use uuid::Uuid;

/// How long a stamp is remembered. It covers the time that a body may take, and replicas' clocks that differ.
pub const STAMP_MEMORY: SignedDuration = SignedDuration::from_mins(3);

/// The stamps that a server with no replicas has taken.
pub struct SpentStamps {
    /// Those that an earlier process took are forgotten, so nothing from before this is fresh.
    started_at: Timestamp,
    taken: Mutex<BTreeSet<(Timestamp, Uuid)>>,
}

impl SpentStamps {
    pub fn since(started_at: Timestamp) -> Self {
        Self { started_at, taken: Mutex::default() }
    }

    /// Whether the stamp was still unspent.
    pub fn spend(&self, stamp: Stamp, now: Timestamp) -> bool {
        let mut taken = self.taken.lock();
        while taken.first().is_some_and(|(time, _)| now.duration_since(*time) > STAMP_MEMORY) {
            taken.pop_first();
        }
        stamp.time >= self.started_at && taken.insert((stamp.time, stamp.nonce))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_taken_once_and_none_from_before_the_start() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let stamp = |second, nonce| Stamp { time: at(second), nonce: Uuid::from_u128(nonce) };
        let spent = SpentStamps::since(at(100));
        let taken = [stamp(99, 1), stamp(101, 1), stamp(101, 2), stamp(101, 1)].map(|it| spent.spend(it, at(102)));
        assert_eq!(taken, [false, true, true, false]);
        assert!(spent.spend(stamp(1000, 3), at(1000)));
        assert_eq!(spent.taken.lock().len(), 1);
    }
}
