//! The caller of a request that has been let in, and what it may do.

use std::sync::Arc;

use axum::{extract::FromRequestParts, http::request::Parts};
use formwork_api::{ClusterId, InfraEnvId};
use formwork_core::{
    access::{Action, Resource, Rights},
    model::{AgentKey, ClusterState, HostKey, InfraEnv},
};

use crate::{
    App,
    engine::{Actor, HostView},
    error::{Error, Result},
};

#[derive(Clone, Debug)]
pub enum Principal {
    Anyone,
    /// The holder of an API token; with authentication off, everyone.
    User(Arc<Rights>),
    /// Some host of this infra-env.
    Hosts(InfraEnvId),
    Host(HostKey),
    /// The holder of a link or a boot token, which was made for this route.
    Link,
    /// The holder of the join token with this id.
    Joiner(String),
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub principal: Principal,
    /// The key that the request was signed with, whoever it belongs to.
    pub agent_key: Option<AgentKey>,
    pub actor: Actor,
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.get().cloned().ok_or_else(|| anyhow::anyhow!("a route was reached unchecked").into())
    }
}

/// Hands `then` the resource that a cluster's id stands for.
pub fn with_cluster<T>(app: &App, id: ClusterId, then: impl FnOnce(Resource<'_>) -> T) -> T {
    match app.engine.cluster_even_if_deleted(id) {
        Ok(state) => then(Resource::Cluster(state.cluster())),
        Err(_) => then(Resource::ClusterWithId(id)),
    }
}

/// Calls `then` with the resource that an infra-env counts as: the cluster that it names, if it names one.
pub fn with_infra_env<T>(app: &App, infra_env: &InfraEnv, then: impl FnOnce(Resource<'_>) -> T) -> T {
    match infra_env.cluster {
        Some(id) => with_cluster(app, id, then),
        None => then(Resource::InfraEnv(infra_env)),
    }
}

pub fn with_infra_env_id<T>(app: &App, id: InfraEnvId, then: impl FnOnce(Resource<'_>) -> T) -> T {
    match app.engine.infra_env(id) {
        Ok(state) => with_infra_env(app, state.infra_env(), then),
        Err(_) => then(Resource::InfraEnvWithId(id)),
    }
}

/// A host counts as whatever holds it.
pub fn resource_of(host: &HostView) -> Resource<'_> {
    host.cluster.as_ref().map_or(Resource::InfraEnv(host.infra_env.infra_env()), |it| Resource::Cluster(it.cluster()))
}

impl Caller {
    /// Nothing for a host or a link: the route's [`super::Access`] has confined those already.
    pub fn rights(&self) -> Option<&Rights> {
        match &self.principal {
            Principal::User(rights) => Some(rights),
            _ => None,
        }
    }

    pub fn may(&self, action: Action, resource: Resource<'_>) -> bool {
        match &self.principal {
            Principal::User(rights) => rights.may(action, resource),
            Principal::Anyone => false,
            Principal::Hosts(_) | Principal::Host(_) | Principal::Link | Principal::Joiner(_) => true,
        }
    }

    pub fn require(&self, action: Action, resource: Resource<'_>) -> Result<()> {
        if self.may(action, resource) { Ok(()) } else { Err(self.denied(action, Some(resource))) }
    }

    pub fn denied(&self, action: Action, resource: Option<Resource<'_>>) -> Error {
        let resource = resource.filter(|_| !action.is_server_wide()).map(|resource| resource.to_string());
        Error::Denied { token: self.actor.name.clone(), action, resource }
    }

    /// The clusters that it may do `action` to, oldest first.
    pub fn clusters(&self, app: &App, action: Action, deleted_too: bool) -> Vec<Arc<ClusterState>> {
        let mut all = app.engine.clusters(deleted_too);
        all.retain(|state| self.may(action, Resource::Cluster(state.cluster())));
        all
    }

    /// Whether it may do `action` to anything.
    pub fn might(&self, app: &App, action: Action) -> bool {
        self.rights().is_some_and(|rights| rights.might(action)) || !self.clusters(app, action, false).is_empty()
    }
}
