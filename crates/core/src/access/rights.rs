//! What one caller may do.

use std::sync::Arc;

use formwork_api::ClusterId;

use super::{ADMIN, Action, Resource, policy::matches};
use crate::model::{Effect, Policy, Statement};

#[derive(Clone, Debug)]
pub struct Rights {
    pub name: String,
    /// The only cluster that it reaches.
    pub cluster: Option<ClusterId>,
    pub(super) policies: Vec<Arc<Policy>>,
}

fn allows<'a>(statements: impl Iterator<Item = &'a Statement>) -> bool {
    statements.map(|statement| statement.effect).max() == Some(Effect::Allow)
}

impl Rights {
    pub fn admin() -> Self {
        Self { name: ADMIN.into(), cluster: None, policies: Vec::new() }
    }

    /// No policy binds the admin token, so that none can lock everyone out.
    pub fn is_admin(&self) -> bool {
        self.name == ADMIN
    }

    fn own(&self, action: Action) -> impl Iterator<Item = &Statement> {
        self.policies.iter().flat_map(|policy| &policy.statements).filter(move |statement| statement.names(action))
    }

    pub fn may(&self, action: Action, resource: Resource<'_>) -> bool {
        if self.is_admin() {
            return true;
        }
        // Whoever works on any cluster needs to know the versions and features.
        if action == Action::DescribeCatalog {
            return self.might(action);
        }
        let resource = if action.is_server_wide() { Resource::Server } else { resource };
        let of_cluster = match resource {
            Resource::Cluster(cluster) if action.fits_a_cluster() => &cluster.policy.statements[..],
            _ => &[],
        };
        let is_for_us = |it: &&Statement| it.names(action) && it.principals.iter().any(|who| matches(who, &self.name));
        self.cluster.is_none_or(|bound| resource.cluster_id() == Some(bound))
            && allows(self.own(action).chain(of_cluster.iter().filter(is_for_us)).filter(|it| it.covers(resource)))
    }

    /// Whether its own policies allow the action on anything at all.
    pub fn might(&self, action: Action) -> bool {
        self.is_admin()
            || allows(self.own(action).filter(|it| it.effect == Effect::Allow || it.covers(Resource::Server)))
    }

    /// A token that is bound to one cluster makes no other, whatever its policies say.
    pub fn might_create_a_cluster(&self) -> bool {
        self.cluster.is_none() && self.might(Action::CreateCluster)
    }

    /// An action that it may do to `after` but not to `before`, as a new name could give it.
    pub fn gained(&self, before: Resource<'_>, after: Resource<'_>) -> Option<Action> {
        Action::ALL.iter().copied().find(|&action| self.may(action, after) && !self.may(action, before))
    }
}
