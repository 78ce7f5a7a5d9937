//! Keeps memory up with what other replicas have stored. None of it runs on SQLite.
//!
//! Every request first asks the store what has changed, so it sees all that any replica had acknowledged when it came.
//! Requests that come together share one question, and a replica that is alone need not ask while it is sure of that.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use formwork_core::model::{ClusterState, Hosts, InfraEnvState};
use formwork_store::{Loaded, Look, Owner, Position};
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::RwLock;
use tokio::sync::Mutex;

use super::{Engine, aggregate::Aggregate, cell::Cell};
use crate::error::Result;

/// How long a lost hint can delay a watch.
const ASK_ANYWAY: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 32;

pub struct Follower {
    begun: AtomicU64,
    latest: Mutex<Round>,
    /// The last look for other replicas. Memory has every commit that was made before it.
    look: RwLock<Option<Look>>,
}

struct Round {
    number: u64,
    position: Position,
    outcome: Result<()>,
}

impl Follower {
    pub fn at(position: Position) -> Self {
        let latest = Mutex::new(Round { number: 0, position, outcome: Ok(()) });
        Self { begun: AtomicU64::new(0), latest, look: RwLock::default() }
    }
}

impl Engine {
    /// Whether nobody else can have changed the store.
    pub(super) fn is_alone(&self) -> bool {
        !self.store.is_shared()
            || self.follower.look.read().as_ref().is_some_and(|look| self.store.is_alone_since(look))
    }

    /// Returns when memory has every commit that was made before the call.
    pub async fn catch_up(&self) -> Result<()> {
        // Boxed, or every request's future would have room for it.
        if self.is_alone() { Ok(()) } else { Box::pin(self.ask_for_news()).await }
    }

    async fn ask_for_news(&self) -> Result<()> {
        let begun_before = self.follower.begun.load(Ordering::SeqCst);
        let mut latest = self.follower.latest.lock().await;
        if latest.number <= begun_before {
            let number = self.follower.begun.fetch_add(1, Ordering::SeqCst) + 1;
            let reached = self.read_changes(latest.position).await;
            let position = *reached.as_ref().unwrap_or(&latest.position);
            *latest = Round { number, position, outcome: reached.map(drop) };
        }
        latest.outcome.clone()
    }

    /// Wakes watches and long polls when no request comes to do it.
    pub async fn follow(self: Arc<Self>) {
        while self.store.is_shared() {
            let _ = tokio::time::timeout(ASK_ANYWAY, self.store.hint()).await;
            // A failure has been logged, and the next round tries again.
            let _ = self.catch_up().await;
        }
    }

    async fn read_changes(&self, position: Position) -> Result<Position> {
        let has_looked = self.follower.look.read().as_ref().is_some_and(Look::is_fresh);
        let look = if has_looked { None } else { self.store.look_for_others().await? };
        let (changed, position) = self.store.changed_since(position).await?;
        let read = |(owner, revision): (Owner, u64)| async move {
            match owner {
                Owner::Server => self.reach(owner, revision, Some(self.server_cell())).await,
                Owner::Cluster(id) => self.reach::<ClusterState>(owner, revision, self.cluster_cell(id).ok()).await,
                Owner::InfraEnv(id) => self.reach::<InfraEnvState>(owner, revision, self.infra_env_cell(id).ok()).await,
            }
        };
        // Tokens come first, so that no watch is sent a change that was made after its token was revoked.
        let (server, others): (Vec<_>, Vec<_>) = changed.into_iter().partition(|(owner, _)| *owner == Owner::Server);
        for change in server {
            read(change).await?;
        }
        futures_util::stream::iter(others).map(Ok).try_for_each_concurrent(AT_ONCE, read).await?;
        if look.is_some() {
            *self.follower.look.write() = look;
        }
        Ok(position)
    }

    async fn reach<T: Aggregate>(&self, owner: Owner, revision: u64, cell: Option<Arc<Cell<T>>>) -> Result<()> {
        match cell {
            Some(cell) => cell.reach(self, revision).await,
            None => match self.store.reload(owner, 0, &[]).await? {
                Some(loaded) => Ok(self.adopt::<T>(loaded).map_err(anyhow::Error::from)?),
                None => Ok(()),
            },
        }
    }

    pub(super) async fn reload(&self, owner: Owner, revision: u64) -> Result<Option<Loaded>> {
        Ok(self.store.reload(owner, revision, &Hosts::REUSED).await?)
    }
}
