//! The engine: holds every cluster and infra-env in memory, and runs commands on them.
//!
//! A command locks what it touches, decides on a copy, stores the difference with its events, and only then shows the
//! new state. Readers take no lock and never see what is not stored, heartbeats aside: those follow within seconds.
//! Nothing is swept: a state is settled again when it changes, or when its own deadline comes.

mod cell;
mod command;
mod timers;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use cell::Cell;
pub use cell::Published;
pub use command::{Actor, HostScope, HostView};
use formwork_api::{ClusterId, HostId, InfraEnvId};
use formwork_core::{
    Config, Context, catalog::Catalog, cluster::ClusterState, host::HostKey, infra_env::InfraEnvState,
    server::ServerState,
};
use formwork_store::{Loaded, Owner, Store};
use jiff::Timestamp;
use parking_lot::RwLock;
use tokio::sync::{mpsc, watch};

use crate::error::{Error, Result};

/// A cluster, and the attempt to install it that needs preparing.
pub type Preparation = (ClusterId, u64);

pub struct Engine {
    pub store: Store,
    pub config: Config,
    catalog: RwLock<Arc<Catalog>>,
    up_since: Timestamp,
    server: RwLock<Arc<Cell<ServerState>>>,
    clusters: RwLock<HashMap<ClusterId, Arc<Cell<ClusterState>>>>,
    infra_envs: RwLock<HashMap<InfraEnvId, Arc<Cell<InfraEnvState>>>>,
    /// The cluster of each host that has one.
    bound: RwLock<HashMap<InfraEnvId, BTreeMap<HostId, ClusterId>>>,
    timers: timers::Timers,
    preparations: mpsc::UnboundedSender<Preparation>,
}

pub fn unknown_cluster(id: ClusterId) -> Error {
    Error::not_found(format!("there is no cluster {id}"))
}

impl Engine {
    /// Reads the whole store. Also returns the queue of installs to prepare, with those that a restart interrupted.
    pub fn load(
        store: Store,
        config: Config,
        catalog: Catalog,
    ) -> anyhow::Result<(Arc<Self>, mpsc::UnboundedReceiver<Preparation>)> {
        let (preparations, queue) = mpsc::unbounded_channel();
        let engine = Self {
            store,
            config,
            catalog: RwLock::new(Arc::new(catalog)),
            up_since: Timestamp::now(),
            server: RwLock::new(Cell::new(ServerState::default(), 0)),
            clusters: RwLock::default(),
            infra_envs: RwLock::default(),
            bound: RwLock::default(),
            timers: timers::Timers::default(),
            preparations,
        };
        let catalog = engine.catalog();
        engine.store.load(|Loaded { owner, revision, records }| {
            match owner {
                Owner::Server => engine.adopt(ServerState::restore(&records)?, revision),
                Owner::Cluster(_) => engine.adopt(ClusterState::restore(records, &engine.context(&catalog))?, revision),
                Owner::InfraEnv(_) => engine.adopt(InfraEnvState::restore(records)?, revision),
            }
            anyhow::Ok(())
        })?;
        Ok((Arc::new(engine), queue))
    }

    pub fn context<'a>(&'a self, catalog: &'a Catalog) -> Context<'a> {
        Context::new(Timestamp::now(), self.up_since, &self.config, catalog)
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.read().clone()
    }

    pub fn set_catalog(&self, catalog: Catalog) {
        *self.catalog.write() = Arc::new(catalog);
    }

    pub fn server(&self) -> Arc<ServerState> {
        self.server.read().state()
    }

    fn cluster_cell(&self, id: ClusterId) -> Result<Arc<Cell<ClusterState>>> {
        self.clusters.read().get(&id).cloned().ok_or_else(|| unknown_cluster(id))
    }

    fn infra_env_cell(&self, id: InfraEnvId) -> Result<Arc<Cell<InfraEnvState>>> {
        self.infra_envs.read().get(&id).cloned().ok_or_else(|| Error::not_found(format!("there is no infra-env {id}")))
    }

    pub fn cluster(&self, id: ClusterId) -> Result<Arc<ClusterState>> {
        Some(self.cluster_even_if_deleted(id)?)
            .filter(|state| state.cluster().deleted_at.is_none())
            .ok_or_else(|| unknown_cluster(id))
    }

    pub fn cluster_even_if_deleted(&self, id: ClusterId) -> Result<Arc<ClusterState>> {
        Ok(self.cluster_cell(id)?.state())
    }

    /// Oldest first.
    pub fn clusters(&self, deleted_too: bool) -> Vec<Arc<ClusterState>> {
        let all = self.clusters.read().values().map(|cell| cell.state()).collect::<Vec<_>>();
        let mut kept: Vec<_> =
            all.into_iter().filter(|state| deleted_too || state.cluster().deleted_at.is_none()).collect();
        kept.sort_by_cached_key(|state| (state.cluster().created_at, state.id()));
        kept
    }

    pub fn infra_env(&self, id: InfraEnvId) -> Result<Arc<InfraEnvState>> {
        Ok(self.infra_env_cell(id)?.state())
    }

    /// Oldest first.
    pub fn infra_envs(&self) -> Vec<Arc<InfraEnvState>> {
        let mut all: Vec<_> = self.infra_envs.read().values().map(|cell| cell.state()).collect();
        all.sort_by_cached_key(|state| (state.infra_env().created_at, state.id()));
        all
    }

    /// The change feed of one cluster. It wakes for everything but heartbeats, deletion included.
    pub fn watch_cluster(&self, id: ClusterId) -> Result<watch::Receiver<Published<ClusterState>>> {
        Ok(self.cluster_cell(id)?.subscribe())
    }

    pub fn watch_infra_env(&self, id: InfraEnvId) -> Result<watch::Receiver<Published<InfraEnvState>>> {
        Ok(self.infra_env_cell(id)?.subscribe())
    }

    /// One of a cluster's stored files; `formwork_core::file` has their names.
    pub async fn file(&self, id: ClusterId, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.store.file(Owner::Cluster(id), name).await?)
    }

    /// The cluster that has a host, or would get it if it registered.
    fn cluster_of(&self, key: HostKey) -> Result<Option<ClusterId>> {
        let named = self.infra_env(key.infra_env)?.infra_env().cluster;
        Ok(named.or_else(|| self.bound.read().get(&key.infra_env)?.get(&key.id).copied()))
    }

    pub fn host(&self, key: HostKey) -> Result<HostView> {
        let cluster = self.cluster_of(key)?.map(|id| self.cluster(id)).transpose()?;
        HostView::of(key, self.infra_env(key.infra_env)?, cluster)
    }

    /// Those of an infra-env's hosts that are in clusters.
    pub fn bound_hosts(&self, id: InfraEnvId) -> BTreeMap<HostId, ClusterId> {
        self.bound.read().get(&id).cloned().unwrap_or_default()
    }

    pub fn hosts_of(&self, id: InfraEnvId) -> Result<Vec<HostView>> {
        let bound = self.bound_hosts(id).into_keys().map(|host| HostKey { id: host, infra_env: id });
        Ok(self.infra_env(id)?.hosts.keys().chain(bound).filter_map(|key| self.host(key).ok()).collect())
    }
}
