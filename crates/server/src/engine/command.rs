//! The ways to change something. Each takes a closure that decides, and returns the new state once it is stored.
//!
//! Locks are taken infra-envs first, in the order of their ids, then the cluster.

use std::{collections::BTreeSet, sync::Arc};

use formwork_api::{ClusterId, InfraEnvId, RequestId};
use formwork_core::{
    Context, Event, Refusal,
    model::{Cluster, ClusterState, HostEntry, HostKey, InfraEnvState},
    server::ServerState,
};
use formwork_store::{Commit, Owner, StoredEvent};
use tokio::sync::oneshot;

use super::{
    Engine,
    aggregate::Aggregate,
    cell::{Cell, Held, Publish},
    unknown_cluster,
};
use crate::error::{Error, Result};

/// Whom a change's events are put down to. The default is the server itself.
#[derive(Clone, Debug, Default)]
pub struct Actor {
    pub name: String,
    pub request: Option<RequestId>,
    /// What a user called, to record if the change has no event of its own.
    pub operation: Option<&'static str>,
}

impl Actor {
    pub(super) fn signs(&self, event: Event) -> StoredEvent {
        StoredEvent { event, actor: self.name.clone(), request: self.request }
    }
}

/// What holds a host: its cluster, or the infra-env that it waits in.
pub enum HostScope<'a> {
    Cluster(&'a mut ClusterState),
    Pool(&'a mut InfraEnvState),
}

impl<'a> HostScope<'a> {
    pub fn member(&mut self, key: HostKey) -> Result<&mut HostEntry, Refusal> {
        match self {
            Self::Cluster(state) => state.hosts.get_mut(key),
            Self::Pool(state) => state.hosts.get_mut(key),
        }
    }

    /// For what only a host in a cluster can do.
    pub fn cluster(self, key: HostKey) -> Result<&'a mut ClusterState, Refusal> {
        match self {
            Self::Cluster(state) => Ok(state),
            Self::Pool(state) => {
                Err(Refusal::Conflict(format!("host {} is in no cluster", state.hosts.get(key)?.host.name())))
            }
        }
    }
}

/// A host with what is around it, as they were at one moment.
#[derive(Clone)]
pub struct HostView {
    pub member: HostEntry,
    pub infra_env: Arc<InfraEnvState>,
    pub cluster: Option<Arc<ClusterState>>,
}

impl HostView {
    pub(super) fn of(key: HostKey, infra_env: Arc<InfraEnvState>, cluster: Option<Arc<ClusterState>>) -> Result<Self> {
        let member = cluster.as_ref().map_or(&infra_env.hosts, |state| &state.hosts).get(key)?.clone();
        Ok(Self { member, infra_env, cluster })
    }
}

/// The states that one command has finished with, on their way to the store.
pub(super) struct Batch {
    is_alone: bool,
    /// Whether the command made an event itself, before any that follow from it.
    told: Option<bool>,
    pub commit: Commit,
    publish: Vec<Publish>,
}

impl Batch {
    /// The context's files go to the first state added, so that must be the cluster.
    pub fn add<T: Aggregate>(&mut self, held: Held<T>, context: &mut Context<'_>) -> Arc<T> {
        self.told.get_or_insert(!context.events.is_empty());
        let (state, change, publish) = held.finish(self.is_alone, context);
        self.commit.changes.extend(change);
        self.publish.push(publish);
        state
    }
}

/// The outcome of [`Engine::create_unless`].
pub enum Creation<T> {
    Created(Arc<T>),
    Exists(Arc<T>),
}

fn server_purged() -> Error {
    anyhow::anyhow!("the server's own state was purged").into()
}

fn just_deleted(id: InfraEnvId) -> Error {
    Error::not_found(format!("infra-env {id} has just been deleted"))
}

impl Engine {
    pub(super) fn batch(&self) -> Batch {
        Batch { is_alone: self.is_alone(), told: None, commit: Commit::default(), publish: Vec::new() }
    }

    async fn commit(
        self: &Arc<Self>,
        mut batch: Batch,
        actor: &Actor,
        mut context: Context<'_>,
    ) -> Result<(), formwork_store::Error> {
        if let (Some(operation), Some(change), Some(false)) =
            (actor.operation, batch.commit.changes.first(), batch.told)
        {
            context.server_event("changed", format!("{} called {operation}.", actor.name));
            context.events.rotate_right(1);
            if let Some(event) = context.events.first_mut() {
                match change.owner {
                    Owner::Cluster(id) => event.cluster = Some(id),
                    Owner::InfraEnv(id) => {
                        event.infra_env = Some(id);
                        event.cluster = self.infra_env(id).ok().and_then(|state| state.infra_env().cluster);
                    }
                    Owner::Server => {}
                }
            }
        }
        batch.commit.events = context.events.into_iter().map(|event| actor.signs(event)).collect();
        let (answer, answered) = oneshot::channel();
        // Its caller may have hung up meanwhile.
        self.store_then(batch, |stored| drop(answer.send(stored)));
        answered.await.map_err(|error| formwork_store::Error::Unconfirmed(error.to_string()))?
    }

    /// Stores a batch, shows its states, and then tells how that went.
    pub(super) fn store_then(
        self: &Arc<Self>,
        Batch { commit, publish, .. }: Batch,
        tell: impl FnOnce(Result<(), formwork_store::Error>) + Send + 'static,
    ) {
        if commit.changes.is_empty() && commit.events.is_empty() {
            publish.into_iter().for_each(|publish| publish(self));
            return tell(Ok(()));
        }
        // A task of its own, so that a caller who hangs up cannot leave memory behind the store.
        let engine = self.clone();
        tokio::spawn(async move {
            let stored = engine.store.commit(commit).await;
            tell(stored.map(|()| publish.into_iter().for_each(|publish| publish(&engine))));
        });
    }

    /// Runs a command on one held state.
    async fn run<T: Aggregate, R>(
        self: &Arc<Self>,
        actor: &Actor,
        mut held: Held<T>,
        decide: impl FnOnce(&mut Held<T>, &mut Context<'_>) -> Result<R>,
    ) -> Result<(Arc<T>, R)> {
        let catalog = self.catalog();
        let mut batch = self.batch();
        let mut context = self.context(&catalog);
        let value = decide(&mut held, &mut context)?;
        let state = batch.add(held, &mut context);
        self.commit(batch, actor, context).await?;
        Ok((state, value))
    }

    async fn hold_cluster(&self, id: ClusterId) -> Result<Held<ClusterState>> {
        let held = self.cluster_cell(id)?.hold(self).await?;
        held.filter(|held| held.state.cluster().deleted_at.is_none()).ok_or_else(|| unknown_cluster(id))
    }

    async fn hold_infra_env(&self, id: InfraEnvId) -> Result<Held<InfraEnvState>> {
        self.infra_env_cell(id)?.hold(self).await?.ok_or_else(|| just_deleted(id))
    }

    /// Holds an infra-env, knowing which of its hosts other replicas have put in clusters. Nothing else may be held yet.
    async fn hold_pool(&self, id: InfraEnvId) -> Result<Held<InfraEnvState>> {
        let cell = self.infra_env_cell(id)?;
        let lease = cell.lease(self).await?;
        self.catch_up().await?;
        cell.hold_with(lease, self).await?.ok_or_else(|| just_deleted(id))
    }

    /// Adds a cluster or an infra-env.
    pub async fn create<T: Aggregate, E: Into<Error>>(
        self: &Arc<Self>,
        actor: &Actor,
        make: impl FnOnce(&mut Context<'_>) -> Result<T, E>,
    ) -> Result<Arc<T>> {
        let catalog = self.catalog();
        let mut batch = self.batch();
        let mut context = self.context(&catalog);
        let held = Held::new(make(&mut context).map_err(Into::into)?, self.store.is_shared(), &mut context).await;
        let state = batch.add(held, &mut context);
        self.commit(batch, actor, context).await?;
        Ok(state)
    }

    /// Adds a cluster or an infra-env, unless `find` shows that one stands in its place.
    ///
    /// All such commands hold the server's own state, and their commits name its revision. So `find` sees what every
    /// earlier one has added, on any replica, and the store refuses a commit that was overtaken.
    pub async fn create_unless<T: Aggregate, E: Into<Error>>(
        self: &Arc<Self>,
        actor: &Actor,
        find: impl FnOnce(&Self) -> Option<Arc<T>>,
        make: impl FnOnce(&mut Context<'_>) -> Result<T, E>,
    ) -> Result<Creation<T>> {
        let cell = self.server_cell();
        let lease = cell.lease(self).await?;
        self.catch_up().await?;
        let mut server = cell.hold_with(lease, self).await?.ok_or_else(server_purged)?;
        if let Some(existing) = find(self) {
            return Ok(Creation::Exists(existing));
        }
        server.fence = true;
        let catalog = self.catalog();
        let mut context = self.context(&catalog);
        let mut batch = self.batch();
        let held = Held::new(make(&mut context).map_err(Into::into)?, self.store.is_shared(), &mut context).await;
        // The new state goes first, so that it is listed before the server's is unlocked.
        let state = batch.add(held, &mut context);
        batch.add(server, &mut context);
        self.commit(batch, actor, context).await?;
        Ok(Creation::Created(state))
    }

    pub async fn change_server<R, E: Into<Error>>(
        self: &Arc<Self>,
        actor: &Actor,
        decide: impl FnOnce(&mut ServerState, &mut Context<'_>) -> Result<R, E>,
    ) -> Result<(Arc<ServerState>, R)> {
        let held = self.server_cell().hold(self).await?.ok_or_else(server_purged)?;
        self.run(actor, held, |held, context| decide(&mut held.state, context).map_err(Into::into)).await
    }

    /// Returns the new state, and what `decide` returned.
    pub async fn change_cluster<R, E: Into<Error>>(
        self: &Arc<Self>,
        actor: &Actor,
        id: ClusterId,
        decide: impl FnOnce(&mut ClusterState, &mut Context<'_>) -> Result<R, E>,
    ) -> Result<(Arc<ClusterState>, R)> {
        self.run(actor, self.hold_cluster(id).await?, |held, context| {
            decide(&mut held.state, context).map_err(Into::into)
        })
        .await
    }

    pub async fn change_cluster_even_if_deleted<R>(
        self: &Arc<Self>,
        actor: &Actor,
        id: ClusterId,
        decide: impl FnOnce(&mut ClusterState, &mut Context<'_>) -> Result<R, Refusal>,
    ) -> Result<(Arc<ClusterState>, R)> {
        let held = self.cluster_cell(id)?.hold(self).await?.ok_or_else(|| unknown_cluster(id))?;
        self.run(actor, held, |held, context| Ok(decide(&mut held.state, context)?)).await
    }

    /// `decide` is also shown the cluster that the infra-env names, if that still exists.
    pub async fn change_infra_env(
        self: &Arc<Self>,
        actor: &Actor,
        id: InfraEnvId,
        decide: impl FnOnce(&mut InfraEnvState, Option<&Cluster>, &mut Context<'_>) -> Result<(), Refusal>,
    ) -> Result<Arc<InfraEnvState>> {
        let held = self.hold_infra_env(id).await?;
        let cluster = held.state.infra_env().cluster.and_then(|id| self.cluster(id).ok());
        let cluster = cluster.as_deref().map(ClusterState::cluster);
        Ok(self.run(actor, held, |held, context| Ok(decide(&mut held.state, cluster, context)?)).await?.0)
    }

    /// Changes whatever holds a host, or would hold it. Returns the host, unless it is gone.
    pub async fn change_host(
        self: &Arc<Self>,
        actor: &Actor,
        key: HostKey,
        decide: impl FnOnce(HostScope<'_>, &mut Context<'_>) -> Result<(), Refusal>,
    ) -> Result<Result<HostView>> {
        // The host may be bound or unbound while this waits for the lock.
        loop {
            let place = self.cluster_of(key)?;
            if let Some(id) = place {
                let held = self.hold_cluster(id).await?;
                if self.cluster_of(key)? == place {
                    let (state, ()) = self
                        .run(actor, held, |it, context| Ok(decide(HostScope::Cluster(&mut it.state), context)?))
                        .await?;
                    return Ok(HostView::of(key, self.infra_env(key.infra_env)?, Some(state)));
                }
            } else {
                let held = self.hold_pool(key.infra_env).await?;
                if self.cluster_of(key)? == place {
                    let (state, ()) = self
                        .run(actor, held, |it, context| Ok(decide(HostScope::Pool(&mut it.state), context)?))
                        .await?;
                    return Ok(HostView::of(key, state, None));
                }
            }
        }
    }

    /// Changes a cluster and some infra-envs in one commit, as moving hosts between them must.
    pub async fn change_together(
        self: &Arc<Self>,
        actor: &Actor,
        (id, infra_envs): (ClusterId, BTreeSet<InfraEnvId>),
        decide: impl FnOnce(&mut ClusterState, &mut [InfraEnvState], &mut Context<'_>) -> Result<(), Refusal>,
    ) -> Result<()> {
        let mut held_pools = Vec::new();
        for id in infra_envs {
            held_pools.push(self.hold_infra_env(id).await?);
        }
        let mut held = self.hold_cluster(id).await?;
        let catalog = self.catalog();
        let mut batch = self.batch();
        let mut context = self.context(&catalog);
        let mut pools: Vec<InfraEnvState> = held_pools.iter().map(|pool| pool.state.clone()).collect();
        decide(&mut held.state, &mut pools, &mut context)?;
        batch.add(held, &mut context);
        for (mut held, state) in held_pools.into_iter().zip(pools) {
            held.state = state;
            batch.add(held, &mut context);
        }
        Ok(self.commit(batch, actor, context).await?)
    }

    pub async fn delete_cluster(self: &Arc<Self>, actor: &Actor, id: ClusterId) -> Result<()> {
        let pools_of = |state: &ClusterState| -> BTreeSet<InfraEnvId> {
            let all = state.hosts.keys().map(|key| key.infra_env);
            all.filter(|&id| self.infra_env(id).is_ok_and(|it| it.infra_env().cluster.is_none())).collect()
        };
        // A host may be bound while this waits for the locks, and must go back to its infra-env too.
        let mut deleted = false;
        while !deleted {
            let held = pools_of(&*self.cluster(id)?);
            let delete = self.change_together(actor, (id, held.clone()), |state, pools, context| {
                deleted = pools_of(state).is_subset(&held);
                if !deleted {
                    return Ok(());
                }
                state.keep_for_undelete(self.infra_envs_of(state), context);
                state.delete(pools, context)
            });
            delete.await?;
        }
        Ok(())
    }

    /// Deletes an infra-env with the hosts that wait in it; refused while a cluster has any of its hosts.
    pub async fn delete_infra_env(self: &Arc<Self>, actor: &Actor, id: InfraEnvId) -> Result<()> {
        let held = self.hold_pool(id).await?;
        // With its cluster locked too, no host can register meanwhile.
        let _cluster = match held.state.infra_env().cluster {
            Some(cluster) if self.cluster(cluster).is_ok() => Some(self.hold_cluster(cluster).await?),
            _ => None,
        };
        let delete = |held: &mut Held<InfraEnvState>, context: &mut Context<'_>| {
            let is_member = |view: &&HostView| view.cluster.is_some() && !view.member.host.is_removed();
            if let count @ 1.. = self.hosts_of(id)?.iter().filter(is_member).count() {
                return Err(Error::invalid(
                    "",
                    format!("{count} hosts of this infra-env are in clusters: delete or unbind them first"),
                ));
            }
            context.infra_env_event(held.state.infra_env(), "infra_env_deregistered", "deleted.");
            held.purge = true;
            Ok(())
        };
        self.run(actor, held, delete).await.map(drop)
    }

    /// Removes a deleted cluster's record, files and events.
    pub async fn purge_cluster(self: &Arc<Self>, id: ClusterId) -> Result<()> {
        let Some(mut held) = self.cluster_cell(id)?.hold(self).await? else { return Ok(()) };
        held.purge = held.state.cluster().deleted_at.is_some();
        self.run(&Actor::default(), held, |_, _| Ok(())).await.map(drop)
    }

    /// A deadline has come.
    pub(super) async fn settle(self: &Arc<Self>, owner: Owner) -> Result<()> {
        async fn wake<T: Aggregate>(engine: &Arc<Engine>, cell: Result<Arc<Cell<T>>>) -> Result<()> {
            let Ok(cell) = cell else { return Ok(()) };
            let Some(mut held) = cell.hold(engine).await? else { return Ok(()) };
            held.woken();
            engine.run(&Actor::default(), held, |_, _| Ok(())).await.map(drop)
        }
        match owner {
            Owner::Cluster(id) => wake(self, self.cluster_cell(id)).await,
            Owner::InfraEnv(id) => wake(self, self.infra_env_cell(id)).await,
            Owner::Server => Ok(()),
        }
    }
}
