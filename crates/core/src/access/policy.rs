//! A policy that has been checked, and what its statements match.

use std::fmt;

use formwork_api::{ClusterId, InfraEnvId};

use super::Action;
use crate::model::{Cluster, Effect, InfraEnv, Policy, Statement};

/// What an action is done to.
#[derive(Clone, Copy)]
pub enum Resource<'a> {
    Server,
    Cluster(&'a Cluster),
    /// One that is about to be created.
    ClusterNamed(&'a str),
    /// One that the server does not have.
    ClusterWithId(ClusterId),
    /// One that names no cluster; any other counts as its cluster.
    InfraEnv(&'a InfraEnv),
    InfraEnvNamed(&'a str),
    InfraEnvWithId(InfraEnvId),
}

pub(super) const CLUSTER: &str = "cluster/";
pub(super) const INFRA_ENV: &str = "infra-env/";

impl Resource<'_> {
    pub(super) fn cluster_id(self) -> Option<ClusterId> {
        match self {
            Self::Cluster(cluster) => Some(cluster.id),
            Self::ClusterWithId(id) => Some(id),
            _ => None,
        }
    }

    fn is_named_by(self, pattern: &str) -> bool {
        let (kind, name, id) = match self {
            _ if pattern == "*" => return true,
            Self::Server => return false,
            Self::Cluster(cluster) => (CLUSTER, Some(&*cluster.name), Some(cluster.id.0)),
            Self::ClusterNamed(name) => (CLUSTER, Some(name), None),
            Self::ClusterWithId(id) => (CLUSTER, None, Some(id.0)),
            Self::InfraEnv(infra_env) => (INFRA_ENV, Some(&*infra_env.name), Some(infra_env.id.0)),
            Self::InfraEnvNamed(name) => (INFRA_ENV, Some(name), None),
            Self::InfraEnvWithId(id) => (INFRA_ENV, None, Some(id.0)),
        };
        // An id is random, so only the whole of it counts: `cluster/a*` must not reach one cluster in sixteen.
        pattern.strip_prefix(kind).is_some_and(|pattern| match pattern.parse().ok() {
            Some(wanted) => id == Some(wanted),
            None => name.map_or(pattern == "*", |name| matches(pattern, name)),
        })
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server => f.write_str("the server"),
            Self::ClusterNamed(name) => write!(f, "{CLUSTER}{name:.64}"),
            Self::Cluster(Cluster { id, .. }) | Self::ClusterWithId(id) => write!(f, "{CLUSTER}{id}"),
            Self::InfraEnvNamed(name) => write!(f, "{INFRA_ENV}{name:.64}"),
            Self::InfraEnv(InfraEnv { id, .. }) | Self::InfraEnvWithId(id) => write!(f, "{INFRA_ENV}{id}"),
        }
    }
}

/// Whether `text` fits `pattern`, in any letter case. It takes at most the product of their lengths in steps.
pub(super) fn matches(pattern: &str, text: &str) -> bool {
    let pattern = pattern.as_bytes();
    let text = text.as_bytes();
    let mut at = 0;
    let mut read = 0;
    let mut last_star = None;
    while let Some(byte) = text.get(read) {
        match (pattern.get(at), last_star) {
            (Some(b'*'), _) => (at, last_star) = (at + 1, Some((at + 1, read))),
            (Some(wanted), _) if *wanted == b'?' || wanted.eq_ignore_ascii_case(byte) => {
                (at, read) = (at + 1, read + 1)
            }
            (_, Some((after, from))) => (at, read, last_star) = (after, from + 1, Some((after, from + 1))),
            (_, None) => return false,
        }
    }
    pattern[at..].iter().all(|&byte| byte == b'*')
}

impl Statement {
    pub(super) fn names(&self, action: Action) -> bool {
        self.actions.iter().any(|pattern| matches(pattern, action.as_str()))
    }

    pub(super) fn covers(&self, resource: Resource<'_>) -> bool {
        self.resources.is_empty() || self.resources.iter().any(|pattern| resource.is_named_by(pattern))
    }
}

impl Policy {
    pub(super) fn allowing(actions: &[&str]) -> Self {
        let actions = actions.iter().map(|&action| action.to_owned()).collect();
        Self { statements: vec![Statement { effect: Effect::Allow, actions, resources: vec![], principals: vec![] }] }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::matches;

    fn by_definition(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern.split_first(), text.split_first()) {
            (None, _) => text.is_empty(),
            (Some((b'*', rest)), _) => (0..=text.len()).any(|skipped| by_definition(rest, &text[skipped..])),
            (Some((first, rest)), Some((byte, tail))) => (*first == b'?' || first == byte) && by_definition(rest, tail),
            (Some(_), None) => false,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(5000) })]

        #[test]
        fn a_pattern_matches_what_its_definition_says(pattern in "[ab*?]{0,7}", text in "[ab*]{0,8}") {
            prop_assert_eq!(matches(&pattern, &text.to_uppercase()), by_definition(pattern.as_bytes(), text.as_bytes()));
        }
    }
}
