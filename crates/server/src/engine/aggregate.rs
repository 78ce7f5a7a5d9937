//! The three kinds of state that the engine holds, and what it needs of each.

use std::{collections::BTreeMap, ptr, sync::Arc};

use foldhash::HashMap;
use formwork_core::{
    Changes, Context, DamagedRecord,
    model::{ClusterState, Host, Hosts, InfraEnvState},
    server::ServerState,
};
use formwork_store::Owner;
use jiff::Timestamp;

use super::{Engine, Job, cell::Cell};

pub type Records = BTreeMap<String, Vec<u8>>;

pub trait Aggregate: Clone + Send + Sync + 'static {
    fn owner(&self) -> Owner;
    fn restore(records: Records, earlier: Option<&Self>) -> Result<Self, DamagedRecord>;
    fn settle(&mut self, context: &mut Context<'_>);
    fn deadline(&self) -> Option<Timestamp>;
    fn changes_since(&self, before: Option<&Self>) -> Changes;
    /// Lists or, with no cell, unlists it.
    fn list(&self, engine: &Engine, cell: Option<Arc<Cell<Self>>>);
    /// Tells the rest of the engine about a new state.
    fn announce(&self, before: Option<&Self>, engine: &Engine);
}

/// A replica can learn of its own new state from the store before it has listed it; the first cell stays.
fn set<K: Eq + std::hash::Hash, V>(map: &mut HashMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => {
            map.entry(key).or_insert(value);
        }
        None => drop(map.remove(&key)),
    }
}

/// Whether a host has gone, or is now known by another key.
fn lost_a_host(before: &Hosts, now: &Hosts) -> bool {
    let is_same =
        |old: &Host, host: &Host| ptr::eq(old, host) || (host.key, host.agent_key) == (old.key, old.agent_key);
    let mut remaining = now.hosts();
    // Both are in the order of their keys.
    !before.hosts().all(|old| remaining.any(|host| is_same(old, host)))
}

impl Aggregate for ClusterState {
    fn owner(&self) -> Owner {
        Owner::Cluster(self.id())
    }

    fn restore(records: Records, earlier: Option<&Self>) -> Result<Self, DamagedRecord> {
        Self::restore(records, earlier)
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
        let old_hosts = || before.into_iter().flat_map(|before| before.hosts.recorded()).map(|entry| entry.host.key);
        let new_hosts = || self.hosts.recorded().map(|entry| entry.host.key);
        if before.is_none_or(|before| !self.hosts.have_the_keys_of(&before.hosts)) {
            let mut bound = engine.bound.write();
            for key in old_hosts() {
                // Another replica's move of a host can be read at its new cluster first.
                let hosts = bound.get_mut(&key.infra_env).filter(|hosts| hosts.get(&key.id) == Some(&self.id()));
                if hosts.is_some_and(|hosts| hosts.remove(&key.id).is_some() && hosts.is_empty()) {
                    bound.remove(&key.infra_env);
                }
            }
            for key in new_hosts() {
                bound.entry(key.infra_env).or_default().insert(key.id, self.id());
            }
        }
        let may_narrow_access = |before: &Self| {
            let [old, new] = [before, self].map(Self::cluster);
            old.name != new.name
                || old.policy != new.policy
                || old.deleted_at != new.deleted_at
                || lost_a_host(&before.hosts, &self.hosts)
        };
        if before.is_some_and(may_narrow_access) {
            engine.access_changes.send_replace(());
        }
        for job in Job::asked_by(self).filter(|job| !before.is_some_and(|before| job.is_asked_by(before))) {
            // The queue closes only when the server stops, and its next start finds the job again.
            let _ = engine.jobs.send((self.id(), job));
        }
    }
}

impl Aggregate for InfraEnvState {
    fn owner(&self) -> Owner {
        Owner::InfraEnv(self.id())
    }

    fn restore(records: Records, earlier: Option<&Self>) -> Result<Self, DamagedRecord> {
        Self::restore(records, earlier)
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
        let is_purged = cell.is_none();
        set(&mut engine.infra_envs.write(), self.id(), cell);
        if is_purged {
            engine.access_changes.send_replace(());
        }
    }

    fn announce(&self, before: Option<&Self>, engine: &Engine) {
        let may_narrow_access = |before: &Self| {
            before.infra_env().signing_key != self.infra_env().signing_key || lost_a_host(&before.hosts, &self.hosts)
        };
        if before.is_some_and(may_narrow_access) {
            engine.access_changes.send_replace(());
        }
    }
}

impl Aggregate for ServerState {
    fn owner(&self) -> Owner {
        Owner::Server
    }

    fn restore(records: Records, _: Option<&Self>) -> Result<Self, DamagedRecord> {
        Self::restore(&records)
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

    fn announce(&self, _: Option<&Self>, engine: &Engine) {
        engine.set_catalog(None);
        engine.access_changes.send_replace(());
    }
}
