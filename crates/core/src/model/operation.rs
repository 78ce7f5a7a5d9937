//! Operations: the changes to a running Kubernetes cluster that take more than one step.

use formwork_api::{formation::Purpose, node::spec::Vip, operation::OperationState};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AgentUpdate, Formation, HostKey, Rehearsal, Restore, Seat, SnapshotJob, Upgrade};
use crate::Problems;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    /// Counts from 1 in each install.
    pub id: u32,
    /// What it is to do, in words, such as `remove node-3`.
    pub title: String,
    pub work: Work,
    pub state: OperationState,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// When it last took a step, or began to wait for something else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_at: Option<Timestamp>,
    /// What it waits for, or how it ended.
    pub message: String,
    /// Why it failed.
    pub problems: Problems,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Join(HostKey),
    Remove(HostKey),
    /// Makes a worker a control-plane node.
    Promote(HostKey),
    Drain(HostKey),
    Reboot(Reboot),
    Links(LinkChange),
    Rollout(Rollout),
    /// Finds out what would stop an upgrade, and changes nothing.
    Rehearse(Rehearsal),
    Upgrade(Upgrade),
    UpdateAgents(AgentUpdate),
    Snapshot(SnapshotJob),
    Restore(Restore),
    /// Carries [`super::Planned::rotation`] on.
    Rotate {
        /// The control-plane node that has its tasks.
        worker: Option<HostKey>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reboot {
    pub host: HostKey,
    pub step: RebootStep,
    pub pods: PodHandling,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RebootStep {
    /// For the cluster to be able to do without the node.
    Waiting,
    Draining,
    Rebooting {
        since: Timestamp,
    },
    /// It is back, and its Node has yet to take pods again.
    Resuming {
        since: Timestamp,
    },
}

/// What a reboot or an upgrade does about a node's pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PodHandling {
    /// It drains the node, and lets it take pods again afterwards.
    DrainAndResume,
    /// The node is in maintenance already, and stays so.
    AwaitDrain,
    /// They are left where they are.
    Leave,
}

/// A change that hosts try on their links before it is kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkChange {
    Mtu {
        purpose: Purpose,
        mtu: u32,
    },
    /// One that a single node records after its install, with the seat that the node would have in it.
    Formation {
        formation: Box<Formation>,
        seat: Box<Seat>,
    },
    /// One member finds out whether another machine answers for those that are new.
    Vips {
        vips: Vec<Vip>,
        prover: HostKey,
    },
}

/// Takes every node to one revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub revision: u64,
    /// Set once it has turned round, and takes the nodes back to the last good revision.
    pub retreat: Option<Retreat>,
    /// The one node that is restarting services.
    pub turn: Option<Turn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retreat {
    /// With the node's name, and the service's own words.
    Failed(String),
    Cancelled,
    /// The user wants other settings by now.
    Superseded,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub host: HostKey,
    pub since: Timestamp,
}

impl Operation {
    pub fn is_running(&self) -> bool {
        self.state == OperationState::Running
    }
}

impl Work {
    /// The one host that it is about, if it is about one.
    pub fn host(&self) -> Option<HostKey> {
        match self {
            Self::Join(host) | Self::Remove(host) | Self::Promote(host) | Self::Drain(host) => Some(*host),
            Self::Reboot(reboot) => Some(reboot.host),
            _ => None,
        }
    }
}
