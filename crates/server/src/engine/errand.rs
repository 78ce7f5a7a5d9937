//! What hosts do all the time: polls and replies. Those that wait for one state are carried out together, so that it is
//! copied, settled and stored once for them all.
//!
//! There is no worker. Each caller queues its errand and then waits for the state; the first to get it does them all.
//! This is a first try, which takes no lease and so spares a replica three statements. Whatever goes wrong with it,
//! nothing has changed, and the caller finds its answer by the ordinary way.

use std::{collections::VecDeque, sync::Arc};

use formwork_core::{
    Context, Event, Refusal,
    model::{ClusterState, HostKey, InfraEnvState},
};
use formwork_store::{StoredEvent, Turn};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{
    Actor, Engine, HostScope, HostView,
    aggregate::Aggregate,
    cell::{Cell, Held},
};
use crate::error::Result;

/// The most errands that are carried out before other work has its turn.
const MOST_AT_ONCE: usize = 32;

/// What a host's call changes.
pub type Decide = Arc<dyn Fn(HostScope<'_>, &mut Context<'_>) -> Result<(), Refusal> + Send + Sync>;

/// The new state, or nothing if the errand was not carried out.
type Outcome<T> = Result<Option<Arc<T>>>;

struct Errand<T> {
    actor: Actor,
    host: HostKey,
    decide: Decide,
    answer: oneshot::Sender<Outcome<T>>,
}

/// The errands that wait for one state, oldest first.
pub struct Errands<T>(Mutex<VecDeque<Errand<T>>>);

impl<T> Default for Errands<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Errands<T> {
    fn add(&self, errand: Errand<T>) {
        let mut waiting = self.0.lock();
        // The replies of callers who have hung up must not pile up while the store is stalled.
        waiting.retain(|other| !other.answer.is_closed());
        waiting.push_back(errand);
    }

    fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    fn take_oldest(&self) -> VecDeque<Errand<T>> {
        let mut waiting = self.0.lock();
        let later = if waiting.len() > MOST_AT_ONCE { waiting.split_off(MOST_AT_ONCE) } else { VecDeque::new() };
        let mut oldest = std::mem::replace(&mut *waiting, later);
        oldest.retain(|errand| !errand.answer.is_closed());
        oldest
    }
}

/// A kind of state that has hosts.
trait HasHosts: Aggregate {
    /// Nothing, once it has been deleted.
    fn scope(&mut self) -> Option<HostScope<'_>>;
}

impl HasHosts for ClusterState {
    fn scope(&mut self) -> Option<HostScope<'_>> {
        self.cluster().deleted_at.is_none().then_some(HostScope::Cluster(self))
    }
}

impl HasHosts for InfraEnvState {
    fn scope(&mut self) -> Option<HostScope<'_>> {
        Some(HostScope::Pool(self))
    }
}

impl Engine {
    /// Nothing, if this errand or another that waited with it was refused, another replica was in the way, or the disk is full.
    /// [`Self::change_host`] then gives the answer.
    pub async fn try_change_host(
        self: &Arc<Self>,
        actor: &Actor,
        key: HostKey,
        decide: &Decide,
    ) -> Result<Option<HostView>> {
        let Some(id) = self.cluster_of(key)? else {
            let changed = self.run_errand(self.infra_env_cell(key.infra_env)?, actor, key, decide).await?;
            return changed.map(|state| HostView::of(key, state, None)).transpose();
        };
        let changed = self.run_errand(self.cluster_cell(id)?, actor, key, decide).await?;
        changed.map(|state| HostView::of(key, self.infra_env(key.infra_env)?, Some(state))).transpose()
    }

    async fn run_errand<T: HasHosts>(
        self: &Arc<Self>,
        cell: Arc<Cell<T>>,
        actor: &Actor,
        host: HostKey,
        decide: &Decide,
    ) -> Outcome<T> {
        let (answer, mut answered) = oneshot::channel();
        cell.errands.add(Errand { actor: actor.clone(), host, decide: decide.clone(), answer });
        while !cell.errands.is_empty() {
            tokio::select! {
                biased;
                outcome = &mut answered => return outcome.unwrap_or(Ok(None)),
                held = cell.clone().hold_unleased(self) => match held? {
                    Some((held, turn)) => self.carry_out(cell.errands.take_oldest(), held, turn),
                    None => return Ok(None),
                },
            }
        }
        answered.await.unwrap_or(Ok(None))
    }

    /// An errand that is dropped unanswered was not carried out.
    fn carry_out<T: HasHosts>(self: &Arc<Self>, errands: VecDeque<Errand<T>>, mut held: Held<T>, turn: Option<Turn>) {
        let Some(last) = errands.back() else { return };
        let catalog = self.catalog();
        let mut context = self.context(&catalog);
        let mut batch = self.batch();
        for errand in &errands {
            if held.state.scope().is_none_or(|scope| (errand.decide)(scope, &mut context).is_err()) {
                return;
            }
            batch.commit.events.extend(context.events.drain(..).map(|event| errand.actor.signs(event)));
        }
        let state = batch.add(held, &mut context);
        let signed = |event: Event| -> StoredEvent {
            let own = errands.iter().rfind(|errand| event.host == Some(errand.host.id));
            own.unwrap_or(last).actor.signs(event)
        };
        batch.commit.events.extend(context.events.into_iter().map(signed));
        batch.commit.turn = turn;
        batch.commit.is_of_several = errands.len() > 1;
        self.store_then(batch, move |stored| {
            let outcome: Outcome<T> = match stored {
                Ok(()) => Ok(Some(state)),
                // A poll needs no room, and must not fail for the reply beside it.
                Err(formwork_store::Error::Conflict | formwork_store::Error::Full) => Ok(None),
                Err(error) => Err(error.into()),
            };
            for errand in errands {
                // Its caller may have hung up meanwhile.
                let _ = errand.answer.send(outcome.clone());
            }
        });
    }
}

#[cfg(test)]
mod tests;
