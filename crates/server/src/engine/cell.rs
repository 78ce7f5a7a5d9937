//! One cluster or infra-env in memory: its lock, the state that readers see, and the way from one state to the next.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use formwork_core::{
    Changes, Context, FileChange, cluster::ClusterState, infra_env::InfraEnvState, server::ServerState,
};
use formwork_store::{Change, Owner};
use jiff::Timestamp;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use super::Engine;

/// Heartbeats are stored at multiples of this many seconds, so that those of all clusters share one commit.
const HEARTBEAT_SECONDS: i64 = 5;

/// What the engine needs of a cluster or an infra-env.
pub trait Aggregate: Clone + Send + Sync + 'static {
    fn owner(&self) -> Owner;
    fn settle(&mut self, context: &mut Context<'_>);
    fn deadline(&self) -> Option<Timestamp>;
    fn changes_since(&self, before: Option<&Self>) -> Changes;
    /// Lists or, with no cell, unlists it.
    fn list(&self, engine: &Engine, cell: Option<Arc<Cell<Self>>>);
    /// Tells the rest of the engine about a new state.
    fn announce(&self, _before: Option<&Self>, _engine: &Engine) {}
}

fn set<K: Eq + std::hash::Hash, V>(map: &mut HashMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

impl Aggregate for ClusterState {
    fn owner(&self) -> Owner {
        Owner::Cluster(self.id())
    }

    fn settle(&mut self, context: &mut Context<'_>) {
        self.settle(context);
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.deadline()
    }

    fn changes_since(&self, before: Option<&Self>) -> Changes {
        self.changes_since(before)
    }

    fn list(&self, engine: &Engine, cell: Option<Arc<Cell<Self>>>) {
        set(&mut engine.clusters.write(), self.id(), cell);
    }

    fn announce(&self, before: Option<&Self>, engine: &Engine) {
        let old_hosts = || before.into_iter().flat_map(|before| before.hosts.keys());
        if !old_hosts().eq(self.hosts.keys()) {
            let mut bound = engine.bound.write();
            for key in old_hosts() {
                if bound
                    .get_mut(&key.infra_env)
                    .is_some_and(|hosts| hosts.remove(&key.id).is_some() && hosts.is_empty())
                {
                    bound.remove(&key.infra_env);
                }
            }
            for key in self.hosts.keys() {
                bound.entry(key.infra_env).or_default().insert(key.id, self.id());
            }
        }
        if let Some(attempt) =
            self.awaited_preparation().filter(|&it| Some(it) != before.and_then(Self::awaited_preparation))
        {
            // The queue closes only when the server stops, and its next start finds the attempt again.
            let _ = engine.preparations.send((self.id(), attempt));
        }
    }
}

impl Aggregate for InfraEnvState {
    fn owner(&self) -> Owner {
        Owner::InfraEnv(self.id())
    }

    fn settle(&mut self, context: &mut Context<'_>) {
        self.settle(context);
    }

    fn deadline(&self) -> Option<Timestamp> {
        self.deadline()
    }

    fn changes_since(&self, before: Option<&Self>) -> Changes {
        self.changes_since(before)
    }

    fn list(&self, engine: &Engine, cell: Option<Arc<Cell<Self>>>) {
        set(&mut engine.infra_envs.write(), self.id(), cell);
    }
}

impl Aggregate for ServerState {
    fn owner(&self) -> Owner {
        Owner::Server
    }

    fn settle(&mut self, _: &mut Context<'_>) {}

    fn deadline(&self) -> Option<Timestamp> {
        None
    }

    fn changes_since(&self, before: Option<&Self>) -> Changes {
        self.changes_since(before)
    }

    fn list(&self, engine: &Engine, cell: Option<Arc<Cell<Self>>>) {
        if let Some(cell) = cell {
            *engine.server.write() = cell;
        }
    }
}

pub struct Published<T> {
    pub state: Arc<T>,
    /// Rises with each change that wakes watchers, and across restarts.
    pub serial: u64,
}

pub struct Cell<T> {
    slot: Arc<Mutex<Slot>>,
    published: watch::Sender<Published<T>>,
}

#[derive(Default)]
struct Slot {
    /// The store's; 0 until the first commit.
    revision: u64,
    /// Heartbeats that are shown but not yet stored, by record.
    heartbeats: BTreeMap<String, Option<Vec<u8>>>,
    /// When the timers will next wake it.
    armed: Option<Timestamp>,
    purged: bool,
}

impl<T: Aggregate> Cell<T> {
    pub(super) fn new(state: T, revision: u64) -> Arc<Self> {
        let published = Published { state: Arc::new(state), serial: Timestamp::now().as_microsecond().unsigned_abs() };
        Arc::new(Self {
            slot: Arc::new(Mutex::new(Slot { revision, ..Slot::default() })),
            published: watch::Sender::new(published),
        })
    }

    pub fn state(&self) -> Arc<T> {
        self.published.borrow().state.clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Published<T>> {
        self.published.subscribe()
    }

    /// Waits for its turn. Nothing, if it was purged meanwhile.
    pub async fn hold(self: Arc<Self>) -> Option<Held<T>> {
        let slot = self.slot.clone().lock_owned().await;
        (!slot.purged).then(|| Held { state: T::clone(&self.state()), cell: self, slot, purge: false, flush: false })
    }
}

/// A locked cell, with a copy of its state to change.
pub struct Held<T> {
    pub state: T,
    /// Set to remove it for good.
    pub purge: bool,
    flush: bool,
    cell: Arc<Cell<T>>,
    slot: OwnedMutexGuard<Slot>,
}

/// The step that shows a new state, and unlocks it, once the store has it.
pub type Publish = Box<dyn FnOnce(&Engine) + Send>;

impl<T: Aggregate> Held<T> {
    /// A state that is not in the store yet.
    pub async fn new(state: T) -> Option<Self> {
        Cell::new(state, 0).hold().await
    }

    /// The timers have woken it.
    pub fn woken(&mut self) {
        (self.slot.armed, self.flush) = (None, true);
    }

    /// Settles the state, and returns it with what to store, if anything, and the step that follows the commit.
    pub fn finish(mut self, context: &mut Context<'_>) -> (Arc<T>, Option<Change>, Publish) {
        self.state.settle(context);
        let Self { state, purge, flush, cell, mut slot } = self;
        let (state, now) = (Arc::new(state), context.now);
        let before = (slot.revision > 0).then(|| cell.state());
        let Changes { records, heartbeats, findings } = state.changes_since(before.as_deref());
        let files: Vec<FileChange> = std::mem::take(&mut context.files);
        let changed = !records.is_empty() || !files.is_empty() || purge;
        let writes = changed || (flush && !slot.heartbeats.is_empty());
        let (change, unstored) = if writes {
            // In this order, a host's deletion outranks its last heartbeat.
            let records = slot.heartbeats.clone().into_iter().chain(heartbeats).chain(records).collect();
            (Some(Change { owner: state.owner(), revision: slot.revision, records, files, purge }), Vec::new())
        } else {
            (None, heartbeats)
        };
        let shown = state.clone();
        let publish = move |engine: &Engine| {
            if writes {
                slot.revision += 1;
                slot.heartbeats.clear();
            }
            slot.heartbeats.extend(unstored);
            slot.purged = purge;
            cell.published.send_if_modified(|published| {
                published.state = shown.clone();
                published.serial += u64::from(changed || findings);
                changed || findings
            });
            if before.is_none() || purge {
                shown.list(engine, (!purge).then(|| cell.clone()));
            }
            shown.announce(before.as_deref(), engine);
            let next_flush = Timestamp::from_second((now.as_second() / HEARTBEAT_SECONDS + 1) * HEARTBEAT_SECONDS).ok();
            let due = shown.deadline().into_iter().chain(next_flush.filter(|_| !slot.heartbeats.is_empty())).min();
            if let Some(due) = due.filter(|&due| slot.armed.is_none_or(|armed| due < armed)) {
                engine.timers.wake(shown.owner(), due);
                slot.armed = Some(due);
            }
        };
        (state, change, Box::new(publish))
    }
}

impl Engine {
    /// Takes a state from the store. It is settled by the timers, as soon as they run.
    pub(super) fn adopt<T: Aggregate>(&self, state: T, revision: u64) {
        let cell = Cell::new(state, revision);
        let state = cell.state();
        state.list(self, Some(cell));
        state.announce(None, self);
        self.timers.wake(state.owner(), self.up_since);
    }
}
