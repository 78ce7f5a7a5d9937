//! Which cluster a request under `/clusters/{cluster}` means.

use std::sync::Arc;

use axum::{extract::FromRequestParts, http::request::Parts};
use formwork_core::{
    access::{Action, Resource},
    model::ClusterState,
    value::{listed, quoted},
};

use crate::{
    App,
    auth::Caller,
    error::{Error, Result},
};

/// The cluster that `/clusters/{cluster}` names by id or name; without that prefix, the one that the token is bound to,
/// else the only one that the caller can see. As an `Option`, it is nothing if none was named and there is none.
pub struct ChosenCluster(pub Arc<ClusterState>);

/// What the gate found, which is the cluster that it checked the caller's rights on.
#[derive(Clone)]
pub(super) struct Choice {
    pub named: bool,
    pub found: Result<Arc<ClusterState>>,
}

pub fn choose_cluster(app: &App, caller: &Caller, named: Option<&str>) -> Result<Arc<ClusterState>> {
    let bound = caller.rights().and_then(|rights| rights.cluster).filter(|_| named.is_none());
    if let Some(id) = bound {
        return app.engine.cluster(id);
    }
    if let Some(state) = named.and_then(|text| app.engine.cluster(text.parse().ok()?).ok()) {
        return Ok(state);
    }
    let mut found = app.engine.clusters(false);
    found.retain(|state| named.is_none_or(|name| state.cluster().name == name));
    let is_visible = |state: &&Arc<ClusterState>| {
        let mut actions = Action::ALL.iter().filter(|action| !action.is_server_wide());
        caller.rights().is_none() || actions.any(|&action| caller.may(action, Resource::Cluster(state.cluster())))
    };
    let visible: Vec<_> = found.iter().filter(is_visible).collect();
    match (&visible[..], found.first(), named) {
        (&[only], ..) | ([], Some(only), Some(_)) => Ok(only.clone()),
        ([], _, Some(name)) => Err(Error::not_found(format!("there is no cluster {}", quoted(name)))),
        ([], _, None) => Err(Error::not_found("the server has no cluster")),
        (several, ..) => {
            let ids = listed(several.iter().map(|state| format!("{} ({})", state.id(), state.cluster().name)));
            Err(Error::ClusterRequired(format!(
                "that could mean several clusters: begin the path with /clusters/ID, for one of {ids}"
            )))
        }
    }
}

fn choice(parts: &Parts) -> Result<Choice> {
    let found = parts.extensions.get().cloned();
    found.ok_or_else(|| anyhow::anyhow!("a handler asks for a cluster that its route's path lacks").into())
}

impl<S: Sync> FromRequestParts<S> for ChosenCluster {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        choice(parts)?.found.map(Self)
    }
}

impl<S: Sync> axum::extract::OptionalFromRequestParts<S> for ChosenCluster {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Option<Self>> {
        match choice(parts)? {
            Choice { named: false, found: Err(Error::Refused(_)) } => Ok(None),
            Choice { found, .. } => found.map(|state| Some(Self(state))),
        }
    }
}
