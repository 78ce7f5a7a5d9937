//! Planned: what the planner has decided for a running Kubernetes cluster, beside each node's [`super::Seat`].

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use formwork_api::{
    node::{programs::VersionEntry, snapshots::RestoreNotice, spec::Vip},
    release::Release,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AgentKey, KeysInUse, Operation, Rotation, ServiceSettings};
use crate::value::{Proxy, Secret, Version};

/// A reset forgets it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Planned {
    /// Every revision that a node runs or is to run. Empty until the install has finished.
    pub revisions: BTreeMap<u64, RolledSettings>,
    /// The last revision that every node has applied, which a node that fails is taken back to.
    pub good_revision: u64,
    /// No number is given twice, so a late report cannot be taken for one about a newer revision.
    pub last_revision: u64,
    /// Wanted settings that failed or were cancelled. They are not tried again unasked.
    pub held_back: Option<RolledSettings>,
    /// The wanted VIPs as they were when each had last been proven free.
    pub proven_vips: Vec<Vip>,
    /// Wanted VIPs whose trial failed or was cancelled. They are not tried again unasked.
    pub refused_vips: Option<Vec<Vip>>,
    /// By their versions: those that nodes run or are to run, and the one before. Empty until the first upgrade.
    pub releases: BTreeMap<String, Arc<Release>>,
    /// The releases that an upgrade has yet to reach, from when its rehearsal has passed.
    pub upgrade_path: Vec<Version>,
    /// A wanted version whose upgrade has failed or was cancelled. It is not tried again unasked.
    pub stopped_upgrade: Option<Version>,
    /// Oldest first. Empty until the first upgrade.
    pub version_history: Vec<VersionEntry>,
    /// As `stopped_upgrade`, for the agents.
    pub stopped_agent_update: Option<Version>,
    pub restore: Option<RestoreNotice>,
    /// Those of the snapshot that is being restored, until its Secrets are under the cluster's own key.
    pub restored_encryption_keys: Vec<Secret>,
    /// Those that the nodes are to have next.
    pub keys: KeysInUse,
    /// The number of the last rotation.
    pub last_keys: u32,
    pub rotation: Option<Rotation>,
    /// When this server adopted the cluster, until its nodes have had time to say whether they know of later changes.
    pub adopted_at: Option<Timestamp>,
    /// Oldest first.
    pub operations: Vec<Operation>,
    /// The keys of hosts that were removed. An agent that goes on calling does not bring its host back.
    pub departed_keys: Vec<AgentKey>,
    /// The summaries of the causes that events have told of, and that have not ended.
    pub announced_causes: Vec<String>,
    /// Of all that the node specs of the present generation are made from.
    pub specs_digest: Option<String>,
}

/// The settings whose change restarts services, and so goes round one node at a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolledSettings {
    pub services: ServiceSettings,
    pub proxy: Proxy,
    pub api: ApiEndpoint,
    #[serde(default)]
    pub keys: KeysInUse,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApiEndpoint {
    /// Where clients and nodes find the API: a VIP, the only node, a load balancer or a DNS name.
    pub host: String,
    /// The names and addresses that its certificate is good for.
    pub aliases: Vec<String>,
    /// The addresses that control-plane nodes hold for it.
    pub vips: Vec<IpAddr>,
}

impl Planned {
    pub fn running(&self) -> impl Iterator<Item = &Operation> + Clone {
        self.operations.iter().filter(|operation| operation.is_running())
    }

    pub fn operation(&self, id: u32) -> Option<&Operation> {
        self.operations.iter().find(|operation| operation.id == id)
    }
}
