//! The engine: holds every cluster and infra-env in memory, and runs commands on them.
//!
//! A command locks what it touches, decides on a copy, stores the difference with its events, and only then shows the
//! new state. Readers take no lock and never see what is not stored, heartbeats aside: those follow within seconds.
//! Nothing is swept: a state is settled again when it changes, or when its own deadline comes.

mod aggregate;
mod cell;
mod command;
mod errand;
mod replica;
mod timers;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cell::Cell;
pub use cell::Published;
pub use command::{Actor, Creation, HostScope, HostView};
pub use errand::Decide;
use foldhash::HashMap;
use formwork_api::{ClusterId, HostId, InfraEnvId};
use formwork_core::{
    Config, Context,
    catalog::{Catalog, ReleaseImage},
    model::{ClusterState, HostKey, InfraEnv, InfraEnvState},
    operator::Source,
    server::ServerState,
};
use formwork_store::{Owner, Position, Store};
use jiff::Timestamp;
use parking_lot::RwLock;
use tokio::sync::{mpsc, watch};

use crate::error::{Error, Result};

/// Long work that a cluster's state asks for.
#[derive(PartialEq)]
pub enum Job {
    /// This attempt to install it.
    Prepare(u64),
    Mirror(Source),
}

impl Job {
    fn asked_by(state: &ClusterState) -> impl Iterator<Item = Self> {
        let mirror = state.attachment().ok().filter(|_| state.cluster().deleted_at.is_none());
        state.awaited_preparation().map(Self::Prepare).into_iter().chain(mirror.cloned().map(Self::Mirror))
    }

    pub fn is_asked_by(&self, state: &ClusterState) -> bool {
        Self::asked_by(state).any(|job| job == *self)
    }
}

pub struct Engine {
    pub store: Store,
    pub config: Config,
    /// This replica's own, and the same with the releases that are in the store.
    catalogs: RwLock<(Catalog, Arc<Catalog>)>,
    started_at: Timestamp,
    server: RwLock<Arc<Cell<ServerState>>>,
    clusters: RwLock<HashMap<ClusterId, Arc<Cell<ClusterState>>>>,
    infra_envs: RwLock<HashMap<InfraEnvId, Arc<Cell<InfraEnvState>>>>,
    /// The cluster of each host that has one.
    bound: RwLock<HashMap<InfraEnvId, BTreeMap<HostId, ClusterId>>>,
    access_changes: watch::Sender<()>,
    timers: timers::Timers,
    jobs: mpsc::UnboundedSender<(ClusterId, Job)>,
    follower: replica::Follower,
}

pub fn unknown_cluster(id: ClusterId) -> Error {
    Error::not_found(format!("there is no cluster {id}"))
}

impl Engine {
    /// Reads the whole store. Also returns the queue of jobs, with those that a restart interrupted.
    pub async fn load(
        store: Store,
        config: Config,
        catalog: Catalog,
    ) -> anyhow::Result<(Arc<Self>, mpsc::UnboundedReceiver<(ClusterId, Job)>)> {
        let (jobs, queue) = mpsc::unbounded_channel();
        let mut engine = Self {
            server: RwLock::new(Cell::new(ServerState::default(), 0, store.is_shared())),
            store,
            config,
            catalogs: RwLock::new((catalog.clone(), Arc::new(catalog))),
            started_at: Timestamp::now(),
            clusters: RwLock::default(),
            infra_envs: RwLock::default(),
            bound: RwLock::default(),
            access_changes: watch::Sender::new(()),
            timers: timers::Timers::default(),
            jobs,
            follower: replica::Follower::at(Position::default()),
        };
        let position = engine.store.load(|loaded| {
            let owner = loaded.owner;
            let adopted = match owner {
                Owner::Server => engine.adopt::<ServerState>(loaded),
                Owner::Cluster(_) => engine.adopt::<ClusterState>(loaded),
                Owner::InfraEnv(_) => engine.adopt::<InfraEnvState>(loaded),
            };
            adopted.map_err(|error| anyhow::Error::from(error).context(format!("cannot read {owner:?}")))
        });
        engine.follower = replica::Follower::at(position.await?);
        Ok((Arc::new(engine), queue))
    }

    /// Hosts could not be heard while the store was failing, any more than before the start.
    pub fn context<'a>(&'a self, catalog: &'a Catalog) -> Context<'a> {
        let up_since = self.store.failed_at().map_or(self.started_at, |time| time.max(self.started_at));
        Context::new(Timestamp::now(), up_since, &self.config, catalog)
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalogs.read().1.clone()
    }

    /// Makes the catalog again, from this replica's own part if that has changed.
    pub fn set_catalog(&self, own: Option<Catalog>) {
        let mut catalogs = self.catalogs.write();
        let mut whole = own.unwrap_or_else(|| catalogs.0.clone());
        catalogs.0 = whole.clone();
        whole.releases.extend(self.server().releases.values().filter_map(|release| ReleaseImage::kubernetes(release)));
        catalogs.1 = Arc::new(whole);
    }

    fn server_cell(&self) -> Arc<Cell<ServerState>> {
        self.server.read().clone()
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
        self.published_clusters(deleted_too).into_iter().map(|it| it.state).collect()
    }

    pub fn cluster_named(&self, name: &str) -> Option<Arc<ClusterState>> {
        self.clusters(false).into_iter().find(|state| state.cluster().name == name)
    }

    pub fn published_clusters(&self, deleted_too: bool) -> Vec<Published<ClusterState>> {
        let mut all: Vec<_> = self.clusters.read().values().map(|cell| cell.published()).collect();
        all.retain(|it| deleted_too || it.state.cluster().deleted_at.is_none());
        all.sort_by_cached_key(|it| (it.state.cluster().created_at, it.state.id()));
        all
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

    /// The infra-env that a cluster's definition speaks of, and that its hosts are enrolled with.
    pub fn first_infra_env(&self, id: ClusterId) -> Option<Arc<InfraEnvState>> {
        self.infra_envs().into_iter().find(|state| state.infra_env().cluster == Some(id))
    }

    /// Those that name a cluster, and those that its hosts came from.
    pub fn infra_envs_of(&self, state: &ClusterState) -> Vec<InfraEnv> {
        let of_hosts: BTreeSet<InfraEnvId> = state.hosts.recorded().map(|entry| entry.host.key.infra_env).collect();
        let is_its =
            |pool: &InfraEnvState| pool.infra_env().cluster == Some(state.id()) || of_hosts.contains(&pool.id());
        let all = self.infra_envs.read();
        all.values().map(|cell| cell.state()).filter(|pool| is_its(pool)).map(|pool| pool.infra_env().clone()).collect()
    }

    /// The change feed of one cluster. It wakes for everything but heartbeats, deletion included.
    pub fn watch_cluster(&self, id: ClusterId) -> Result<watch::Receiver<Published<ClusterState>>> {
        Ok(self.cluster_cell(id)?.subscribe())
    }

    pub fn watch_infra_env(&self, id: InfraEnvId) -> Result<watch::Receiver<Published<InfraEnvState>>> {
        Ok(self.infra_env_cell(id)?.subscribe())
    }

    /// Wakes after each change that can take access away: to a token, a policy, a cluster's name, or a key.
    pub fn watch_access(&self) -> watch::Receiver<()> {
        self.access_changes.subscribe()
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

    /// With the removed members whose agents have yet to undo the install.
    pub fn hosts_of(&self, id: InfraEnvId) -> Result<Vec<HostView>> {
        let bound = self.bound_hosts(id).into_keys().map(|host| HostKey { id: host, infra_env: id });
        Ok(self.infra_env(id)?.hosts.keys().chain(bound).filter_map(|key| self.host(key).ok()).collect())
    }
}
