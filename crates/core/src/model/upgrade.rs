//! Upgrades: of a cluster's release, and of its nodes' agents.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use formwork_api::{node::programs::Part, release::Release};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{HostKey, PodHandling, Retreat, SnapshotJob, Turn};
use crate::value::Version;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WantedUpgrade {
    pub to: Version,
    /// The user accepts the risks that the rehearsal finds.
    pub force: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upgrade {
    pub to: Version,
    pub step: UpgradeStep,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpgradeStep {
    Rehearsing(Rehearsal),
    /// Before each release on the way.
    Snapshot(SnapshotJob),
    Rolling {
        turns: Vec<UpgradeTurn>,
        /// Set once no further node is to have a turn.
        stop: Option<Retreat>,
    },
}

/// Asks every node what would stop an upgrade.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rehearsal {
    /// The releases on the way, in order. Emptied when the rehearsal ends.
    pub path: Vec<Arc<Release>>,
    pub force: bool,
    pub awaited: BTreeSet<HostKey>,
    /// The one that also looks at the cluster as a whole.
    pub surveyor: Option<HostKey>,
    pub obstacles: Vec<String>,
    /// Obstacles that `force` overrides.
    pub risks: Vec<String>,
}

/// One node's move to the next release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpgradeTurn {
    pub host: HostKey,
    pub parts: Vec<Part>,
    pub pods: PodHandling,
    /// Its [`super::Seat::upgraded`] before the turn, which it goes back to if it fails.
    pub earlier: BTreeMap<Part, Version>,
    pub step: TurnStep,
    /// When the step began. A silent node has none, so that its time runs only while it can be heard.
    pub since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnStep {
    Draining,
    Restarting,
    GoingBack,
    /// It is done, and its Node has yet to take pods again.
    Resuming,
}

impl TurnStep {
    pub fn is_on_trial(self) -> bool {
        matches!(self, Self::Restarting | Self::GoingBack)
    }
}

/// Brings agents to the server's own version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentUpdate {
    pub version: Version,
    pub turns: Vec<Turn>,
    pub stop: Option<Retreat>,
}
