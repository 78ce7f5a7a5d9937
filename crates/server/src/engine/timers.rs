//! The deadline queue.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use formwork_store::Owner;
use futures_util::StreamExt;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Engine;

/// As many as this are woken at once, so that their writes share a commit.
const AT_ONCE: usize = 256;
/// How long to wait when the store has refused what a deadline brought.
const RETRY: SignedDuration = SignedDuration::from_secs(5);

#[derive(Default)]
struct Queue {
    by_time: BTreeSet<(Timestamp, Owner)>,
    by_owner: HashMap<Owner, Timestamp>,
}

#[derive(Default)]
pub struct Timers {
    queue: Mutex<Queue>,
    sooner: Notify,
}

impl Timers {
    /// Has `owner` settled at `time`, unless it is due before then.
    pub fn wake(&self, owner: Owner, time: Timestamp) {
        let mut queue = self.queue.lock();
        if queue.by_owner.get(&owner).is_some_and(|&due| due <= time) {
            return;
        }
        if let Some(later) = queue.by_owner.insert(owner, time) {
            queue.by_time.remove(&(later, owner));
        }
        queue.by_time.insert((time, owner));
        if queue.by_time.first() == Some(&(time, owner)) {
            self.sooner.notify_one();
        }
    }

    /// Takes out those that are due at `now`, and says when the next one is.
    fn take_due(&self, now: Timestamp) -> (Vec<Owner>, Option<Timestamp>) {
        let mut queue = self.queue.lock();
        let mut due = Vec::new();
        while let Some(&(_, owner)) = queue.by_time.first().filter(|(time, _)| *time <= now) {
            queue.by_time.pop_first();
            queue.by_owner.remove(&owner);
            due.push(owner);
        }
        (due, queue.by_time.first().map(|(time, _)| *time))
    }
}

impl Engine {
    pub async fn keep_time(self: Arc<Self>) {
        loop {
            let now = Timestamp::now();
            let next = self.settle_due(now).await;
            // Deadlines are on the wall clock, which can be set, so no sleep is long.
            let pause =
                next.map_or(Duration::MAX, |next| next.duration_since(Timestamp::now()).try_into().unwrap_or_default());
            let _ = tokio::time::timeout(pause.min(Duration::from_secs(60)), self.timers.sooner.notified()).await;
        }
    }

    /// Settles all that are due at `time`, and says when the next one was.
    pub async fn settle_due(self: &Arc<Self>, time: Timestamp) -> Option<Timestamp> {
        let (due, next) = self.timers.take_due(time);
        let settle = |owner: Owner| async move {
            if self.settle(owner).await.is_err() {
                self.timers.wake(owner, Timestamp::now() + RETRY);
            }
        };
        futures_util::stream::iter(due).for_each_concurrent(AT_ONCE, settle).await;
        next
    }

    /// Stores the heartbeats that are waiting, all of which are due within seconds.
    pub async fn store_heartbeats(self: &Arc<Self>) {
        self.settle_due(Timestamp::now() + RETRY).await;
    }
}
