//! Wanted: what the user has asked of a cluster. Every way in produces a [`ClusterSpec`].

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{ExpectedHost, Formation, KubernetesSpec, OpenShiftSpec};
use crate::{
    network::Networks,
    value::{DistributionKind, Platform, Proxy, PullSecret},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterSpec {
    /// Empty until it is set.
    pub base_domain: String,
    pub pull_secret: Option<PullSecret>,
    /// As the user asked. [`super::Cluster::control_plane_count`] also counts joins and removals.
    pub control_plane_count: u8,
    pub platform: Platform,
    pub networks: Networks,
    #[serde(default)]
    pub formation: Option<Formation>,
    pub proxy: Proxy,
    pub schedulable_masters: bool,
    pub tags: Vec<String>,
    pub ignored_host_checks: BTreeSet<String>,
    pub ignored_cluster_checks: BTreeSet<String>,
    pub ui_settings: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expected_hosts: Vec<ExpectedHost>,
    /// How many hosts the definition asks for, listed or not; 0 if it does not say.
    #[serde(default)]
    pub host_count: u16,
    pub distribution: Distribution,
}

/// The settings that only one distribution has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    OpenShift(Box<OpenShiftSpec>),
    Kubernetes(Box<KubernetesSpec>),
}

impl Distribution {
    pub fn with_defaults(kind: DistributionKind) -> Self {
        match kind {
            DistributionKind::OpenShift => Self::OpenShift(Box::default()),
            DistributionKind::Kubernetes => Self::Kubernetes(Box::new(KubernetesSpec {
                disabled: Some(Default::default()),
                ..KubernetesSpec::default()
            })),
        }
    }
}
