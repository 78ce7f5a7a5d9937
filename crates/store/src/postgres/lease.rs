//! Leases, as advisory locks of one session: they end with the replica that holds them.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use ring::digest;
use tokio::sync::Mutex;

use super::link::{Link, Session};
use crate::{Error, Owner, Turn};

pub struct Leases {
    link: Arc<Link>,
    /// A session may take its own lock twice, so the tasks of one replica queue here first.
    turns: parking_lot::Mutex<HashMap<i64, Weak<Mutex<()>>>>,
}

/// Given up when it is dropped.
#[derive(Default)]
pub struct Lease(Option<Taken>);

struct Taken {
    session: Arc<Session>,
    turn: Arc<Turn>,
}

impl Lease {
    /// Returns when another replica may have it.
    pub async fn lost(&self) {
        match &self.0 {
            Some(taken) => taken.session.ended.cancelled().await,
            None => std::future::pending().await,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (Some(Taken { session, turn }), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        runtime.spawn(async move {
            // If this fails the session has ended, which does the same.
            let _ = session.run("SELECT pg_advisory_unlock($1)", &[&turn.key]).await;
            drop(turn);
        });
    }
}

impl Leases {
    pub fn new(link: Arc<Link>) -> Self {
        Self { link, turns: parking_lot::Mutex::default() }
    }

    fn queue(&self, key: i64) -> Arc<Mutex<()>> {
        let mut turns = self.turns.lock();
        turns.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            if turns.len() == turns.capacity() {
                turns.retain(|_, queue| queue.strong_count() > 0);
            }
            let queue = Arc::default();
            turns.insert(key, Arc::downgrade(&queue));
            queue
        })
    }

    pub async fn turn(&self, owner: Owner, work: &str) -> Turn {
        let hash = digest::digest(&digest::SHA256, &[&owner.key(), work.as_bytes()].concat());
        let key = hash.as_ref().first_chunk().copied().map_or(0, i64::from_be_bytes);
        Turn { key, _place: self.queue(key).lock_owned().await }
    }

    pub async fn take(&self, owner: Owner, work: &str, patience: Duration) -> Result<Lease, Error> {
        let turn = Arc::new(self.turn(owner, work).await);
        let mut pause = Duration::from_millis(1);
        loop {
            let session = self.link.session().await?;
            let turn = turn.clone();
            // A task of its own, so that a lock which is granted after its caller has gone is given up again.
            let attempt = tokio::spawn(async move {
                let rows = session.run("SELECT 1 WHERE pg_try_advisory_lock($1)", &[&turn.key]).await?;
                Ok::<_, Error>((!rows.is_empty()).then(|| Lease(Some(Taken { session, turn }))))
            });
            if let Some(lease) = attempt.await.map_err(|error| Error::Failed(error.to_string()))?? {
                return Ok(lease);
            }
            tokio::time::sleep(pause).await;
            pause = patience.min(pause * 2);
        }
    }
}
