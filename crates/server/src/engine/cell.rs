//! One cluster or infra-env in memory: its lock, the state that readers see, and the way from one state to the next.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use formwork_core::{Changes, Context, DamagedRecord, FileChange};
use formwork_store::{Change, Lease, Loaded, Turn};
use jiff::Timestamp;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};

use super::{Engine, aggregate::Aggregate, errand::Errands};
use crate::error::{Error, Result};

/// How often a replica asks for a state that another is changing, and for how long.
const ASK_AGAIN: Duration = Duration::from_millis(4);
const LONGEST_WAIT: Duration = Duration::from_secs(45);
/// The work that a command's lease is for.
const CHANGE: &str = "change";
/// Heartbeats are stored at multiples of this many seconds, so that those of all clusters share one commit.
const HEARTBEAT_SECONDS: i64 = 5;

#[derive(Clone)]
pub struct Published<T> {
    pub state: Arc<T>,
    /// Rises with each change that wakes watchers, and across restarts. Replicas agree on it: it is the revision.
    pub serial: u64,
    /// Its entry in a list, for the first reader to fill. Only a heartbeat leaves it standing.
    pub listing: Arc<OnceLock<Bytes>>,
}

pub struct Cell<T> {
    slot: Arc<Mutex<Slot>>,
    published: watch::Sender<Published<T>>,
    pub(super) errands: Errands<T>,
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

fn held_elsewhere() -> Error {
    Error::Unavailable("another replica is holding on to this".into())
}

impl<T: Aggregate> Cell<T> {
    pub(super) fn new(state: T, revision: u64, shared: bool) -> Arc<Self> {
        let serial = if shared { revision } else { Timestamp::now().as_microsecond().unsigned_abs() };
        let published = Published { state: Arc::new(state), serial, listing: Arc::default() };
        Arc::new(Self {
            slot: Arc::new(Mutex::new(Slot { revision, ..Slot::default() })),
            published: watch::Sender::new(published),
            errands: Errands::default(),
        })
    }

    pub fn state(&self) -> Arc<T> {
        self.published.borrow().state.clone()
    }

    pub fn published(&self) -> Published<T> {
        self.published.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Published<T>> {
        self.published.subscribe()
    }

    /// Waits for its turn, among replicas too. Nothing, if it was purged meanwhile.
    pub async fn hold(self: Arc<Self>, engine: &Engine) -> Result<Option<Held<T>>> {
        let lease = self.lease(engine).await?;
        self.hold_with(lease, engine).await
    }

    pub async fn lease(&self, engine: &Engine) -> Result<Lease> {
        let lease = tokio::time::timeout(LONGEST_WAIT, engine.store.lease(self.state().owner(), CHANGE, ASK_AGAIN));
        Ok(lease.await.map_err(|_| held_elsewhere())??)
    }

    pub async fn hold_with(self: Arc<Self>, lease: Lease, engine: &Engine) -> Result<Option<Held<T>>> {
        let mut slot = self.slot.clone().lock_owned().await;
        if engine.store.is_shared() {
            Box::pin(self.refresh(engine, &mut slot)).await?;
        }
        Ok(self.held(slot, lease))
    }

    /// Holds it as it is in memory, which may be behind the store, and against this replica's tasks alone.
    /// With replicas, it comes with the turn that its commit must name.
    pub async fn hold_unleased(self: Arc<Self>, engine: &Engine) -> Result<Option<(Held<T>, Option<Turn>)>> {
        let turn = tokio::time::timeout(LONGEST_WAIT, engine.store.turn(self.state().owner(), CHANGE));
        let turn = turn.await.map_err(|_| held_elsewhere())?;
        let slot = self.slot.clone().lock_owned().await;
        Ok(self.held(slot, Lease::default()).map(|held| (held, turn)))
    }

    fn held(self: Arc<Self>, slot: OwnedMutexGuard<Slot>, lease: Lease) -> Option<Held<T>> {
        let state = T::clone(&self.state());
        (!slot.purged).then(|| Held { state, cell: self, slot, lease, purge: false, fence: false, flush: false })
    }

    /// Reads it from the store, unless it has come as far as `revision`; 0 is its purge.
    pub async fn reach(&self, engine: &Engine, revision: u64) -> Result<()> {
        let has = |own: u64| (1..=own).contains(&revision);
        if has(self.published.borrow().serial) {
            return Ok(());
        }
        let mut slot = self.slot.lock().await;
        if has(slot.revision) { Ok(()) } else { self.refresh(engine, &mut slot).await }
    }

    async fn refresh(&self, engine: &Engine, slot: &mut Slot) -> Result<()> {
        let before = self.state();
        let Some(Loaded { revision, mut records, .. }) = engine.reload(before.owner(), slot.revision).await? else {
            return Ok(());
        };
        if revision == 0 {
            slot.purged = true;
            before.list(engine, None);
            return Ok(());
        }
        // Those from when this replica was alone stand, unless another has deleted their hosts.
        slot.heartbeats.retain(|name, _| records.contains_key(name));
        records.extend(slot.heartbeats.iter().filter_map(|(name, body)| Some((name.clone(), body.clone()?))));
        let (state, due) = engine.worked_out(T::restore(records, Some(&before)).map_err(anyhow::Error::from)?);
        slot.revision = revision;
        slot.armed = None;
        self.published.send_replace(Published { state: Arc::new(state), serial: revision, listing: Arc::default() });
        self.state().announce(Some(&before), engine);
        due.inspect(|&due| engine.timers.wake(before.owner(), due));
        Ok(())
    }
}

/// A locked cell, with a copy of its state to change.
pub struct Held<T> {
    pub state: T,
    /// Set to remove it for good.
    pub purge: bool,
    /// Set to have the commit name and raise its revision, even if nothing of it changes.
    pub fence: bool,
    flush: bool,
    cell: Arc<Cell<T>>,
    slot: OwnedMutexGuard<Slot>,
    lease: Lease,
}

/// The step that shows a new state, and unlocks it, once the store has it.
pub type Publish = Box<dyn FnOnce(&Engine) + Send>;

impl<T: Aggregate> Held<T> {
    /// A state that is not in the store yet.
    pub async fn new(mut state: T, shared: bool, context: &mut Context<'_>) -> Self {
        // Once the cell shares its record, settling would have to copy that.
        state.settle(context);
        let cell = Cell::new(state.clone(), 0, shared);
        let slot = cell.slot.clone().lock_owned().await;
        Self { state, cell, slot, lease: Lease::default(), purge: false, fence: false, flush: false }
    }

    /// The timers have woken it.
    pub fn woken(&mut self) {
        self.slot.armed = None;
        self.flush = true;
    }

    /// Settles the state, and returns it with what to store, if anything, and the step that follows the commit.
    pub fn finish(mut self, is_alone: bool, context: &mut Context<'_>) -> (Arc<T>, Option<Change>, Publish) {
        self.state.settle(context);
        let Self { state, purge, fence, flush, cell, mut slot, lease } = self;
        let state = Arc::new(state);
        let now = context.now;
        let before = (slot.revision > 0).then(|| cell.state());
        let Changes { records, heartbeats, findings } = state.changes_since(before.as_deref());
        let files: Vec<FileChange> = std::mem::take(&mut context.files);
        let changed = !records.is_empty() || !files.is_empty() || purge;
        // Any replica may judge a host silent, so only one that is alone may keep a heartbeat to itself.
        let writes =
            changed || fence || (flush && !slot.heartbeats.is_empty()) || (!is_alone && !heartbeats.is_empty());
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
                published.serial = if engine.store.is_shared() {
                    slot.revision
                } else {
                    published.serial + u64::from(changed || findings)
                };
                if changed || findings {
                    published.listing = Arc::default();
                }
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
            drop((slot, lease));
        };
        (state, change, Box::new(publish))
    }
}

impl Engine {
    /// A stored state with all that is worked out from it, and when it is next due. If settling it would change what is
    /// stored, it is left as it is, and due at once.
    fn worked_out<T: Aggregate>(&self, stored: T) -> (T, Option<Timestamp>) {
        let mut settled = stored.clone();
        let catalog = self.catalog();
        let mut context = self.context(&catalog);
        settled.settle(&mut context);
        let due = settled.deadline();
        match settled.changes_since(Some(&stored)).records.is_empty() && context.files.is_empty() {
            true => (settled, due),
            false => (stored, Some(context.now)),
        }
    }

    /// Takes a state from the store.
    pub(super) fn adopt<T: Aggregate>(&self, Loaded { owner, revision, records }: Loaded) -> Result<(), DamagedRecord> {
        let (state, due) = self.worked_out(T::restore(records, None)?);
        let cell = Cell::new(state, revision, self.store.is_shared());
        let state = cell.state();
        state.list(self, Some(cell));
        state.announce(None, self);
        due.inspect(|&due| self.timers.wake(owner, due));
        Ok(())
    }
}
