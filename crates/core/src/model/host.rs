//! A host's record: what it is, what its user wants of it, and what it has reported.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use formwork_api::{
    ClusterId, HostId, InfraEnvId,
    agent::probe::{ApiConnectivity, ImagePull, NtpSource, Resolution, TangConnectivity, VipProbe},
    formation::Removal,
    node::{
        NodeFacts, Preflight, REPORT_INTERVAL_SECONDS,
        history::{History, Position},
        inquiry::Inquiry,
        task::TaskReport,
        traffic::PortReport,
        version_number,
        wiring::TrialReport,
    },
    vocabulary::{HostStage, HostStatus, LogsState, Role},
};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    DiskHints, Membership, Placement,
    hardware::Hardware,
    reach::{Reach, Scan},
};
use crate::value::{Mac, Secret, Version};

/// What to do about [`Host::has_outdated_agent`].
pub const UPDATE_AGENT: &str = "To update it, paste the command that `formwork cluster enrol` prints on the host, or \
                                upgrade its formwork package. Its node keeps running, and no pod is disturbed";

/// A node is silent once it has missed two reports.
pub const NODE_SILENCE: SignedDuration = SignedDuration::from_secs(2 * REPORT_INTERVAL_SECONDS as i64);

/// Names a host everywhere: its own id is unique only within its infra-env.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostKey {
    pub id: HostId,
    pub infra_env: InfraEnvId,
}

impl fmt::Display for HostKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.infra_env, self.id)
    }
}

/// The Ed25519 public key that Formwork's agent signs its requests with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentKey(#[serde(with = "hex")] pub [u8; 32]);

impl AgentKey {
    pub fn fingerprint(&self) -> String {
        format!("sha256:{}", hex::encode(ring::digest::digest(&ring::digest::SHA256, &self.0)))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    pub key: HostKey,
    pub cluster: Option<ClusterId>,
    /// Whether it joins a cluster that is installed already.
    pub day2: bool,
    pub status: HostStatus,
    pub status_info: String,
    pub status_updated_at: Timestamp,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub registered_at: Timestamp,
    pub agent_version: String,
    /// The key of Formwork's own agent. A host without one runs the stock agent.
    pub agent_key: Option<AgentKey>,
    /// Another key that came with this host's id, and waits for approval.
    pub offered_key: Option<AgentKey>,
    /// The MACs of the machine that last reported under this id, and of any other that has done so.
    pub macs: BTreeSet<Mac>,
    pub twin_macs: BTreeSet<Mac>,
    pub role: Role,
    pub suggested_role: Option<Role>,
    pub bootstrap: bool,
    /// The id of the disk to install on.
    pub install_disk: Option<String>,
    pub installer_image: String,
    pub media_lost: bool,
    /// Soft timeouts: the host fell silent during its install.
    pub connection_timed_out: bool,
    pub settings: HostSettings,
    pub progress: HostProgress,
    pub logs: Logs,
    pub reports: Reports,
    #[serde(default)]
    pub membership: Membership,
    #[serde(default)]
    pub listing: Listing,
    /// Where its agent stands, if that is at a change which its cluster's history lacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ahead_at: Option<Position>,
    /// That of the cluster which it has left, until its agent has undone the install.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_history: Option<History>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inquiries: Vec<OpenInquiry>,
    /// The large reports are records of their own, so that one changing does not rewrite the others.
    #[serde(skip)]
    pub hardware: Option<Arc<Hardware>>,
    #[serde(skip)]
    pub reach: Option<Arc<Reach>>,
    #[serde(skip)]
    pub scan: Option<Arc<Scan>>,
}

/// What a user is waiting to be shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenInquiry {
    pub inquiry: Inquiry,
    pub asked_at: Timestamp,
    pub is_answered: bool,
}

/// Whether a host has had the settings of its entry in the cluster's definition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Listing {
    /// It has fitted no entry so far.
    Pending,
    /// Also a host whose record does not say, so that it keeps what it has.
    #[default]
    Given,
    /// With the reason.
    Refused(String),
}

/// What the user chose for a host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostSettings {
    pub name: Option<String>,
    /// The disk that the user picked. If it goes missing, no other takes its place unasked.
    pub disk: Option<String>,
    /// A definition's description of `disk`, for as long as no disk that can be installed on fits it.
    pub disk_hints: Option<DiskHints>,
    pub skip_formatting: BTreeSet<String>,
    pub labels: BTreeMap<String, String>,
    /// The machine config pool, if not the role's own.
    pub pool: Option<String>,
    pub installer_args: Vec<String>,
    /// An Ignition config in JSON, or empty.
    pub ignition_override: String,
    pub ignition_token: Option<Secret>,
    pub ignition_headers: BTreeMap<String, Secret>,
    pub fencing: Option<Fencing>,
    pub placement: Placement,
}

/// How the other node of a two-node cluster reaches this one's BMC.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fencing {
    pub address: String,
    pub username: String,
    pub password: Secret,
    pub verify_certificate: bool,
    pub mac: Option<Mac>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostProgress {
    pub stage: Option<HostStage>,
    pub info: String,
    pub started_at: Option<Timestamp>,
    pub updated_at: Option<Timestamp>,
    pub timed_out: bool,
    /// When it came to each stage so far.
    pub reached: Vec<(HostStage, Timestamp)>,
}

/// The gathering of a host's or the controller's logs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Logs {
    pub state: LogsState,
    pub started_at: Option<Timestamp>,
    pub collected_at: Option<Timestamp>,
    /// The id of the upload whose pieces are arriving. A later upload, or whatever resets this, ends that one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload: Option<String>,
}

/// The small answers to steps, as the agent last gave them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reports {
    /// What the agent said when it could not make its first inventory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inventory_fault: Option<String>,
    pub ntp: Option<Vec<NtpSource>>,
    pub resolutions: Option<Vec<Resolution>>,
    pub vips: Vec<VipProbe>,
    pub tang: Option<TangConnectivity>,
    pub ignition: Option<Arc<ApiConnectivity>>,
    /// By disk id.
    pub disk_speeds: BTreeMap<String, DiskSpeed>,
    /// By image name.
    pub images: BTreeMap<String, ImagePull>,
    pub preflight: Option<Preflight>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports: Option<PortReport>,
    pub trial: Option<TrialReport>,
    pub node: Option<NodeFacts>,
    /// The generation of the spec that `node` is about. Nothing, if the node has been away since it said that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<u64>,
    /// How far it has been drained, as the node that speaks for its cluster last said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<Removal>,
    /// Its answer to the last task that it was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskSpeed {
    pub exit_code: i64,
    pub sync_ms: i64,
}

impl Host {
    /// The name that the user gave, else the host's own, else its id.
    pub fn name(&self) -> Cow<'_, str> {
        // An inventory's may be megabytes long, and every event of the host repeats it. No valid name is cut.
        fn shown(name: &str) -> Cow<'_, str> {
            crate::value::one_line(&name[..name.floor_char_boundary(255)])
        }
        let own =
            || self.hardware.as_ref().map(|hardware| &hardware.inventory.hostname).filter(|name| !name.is_empty());
        self.settings.name.as_ref().or_else(own).map_or_else(|| self.key.id.to_string().into(), |name| shown(name))
    }

    /// The role that the user gave, else the suggested one, else auto-assign.
    pub fn effective_role(&self) -> Role {
        match self.role {
            Role::AutoAssign => self.suggested_role.unwrap_or_default(),
            role => role,
        }
    }

    /// The machine config pool that the host's Ignition comes from.
    pub fn pool(&self) -> &str {
        self.settings.pool.as_deref().unwrap_or(self.effective_role().as_str())
    }

    pub fn runs_own_agent(&self) -> bool {
        self.agent_key.is_some()
    }

    /// Whether its agent signs requests in a way that this server no longer takes.
    pub fn has_outdated_agent(&self) -> bool {
        self.runs_own_agent() && self.agent_version.starts_with("formwork:0.1.")
    }

    /// Nothing, unless it runs Formwork's own agent.
    pub fn own_agent_version(&self) -> Option<Version> {
        version_number(&self.agent_version).filter(|_| self.runs_own_agent())?.parse().ok()
    }

    pub fn installation_disk(&self) -> Option<&formwork_api::agent::inventory::Disk> {
        self.hardware.as_ref()?.disk(self.install_disk.as_deref()?)
    }

    /// Whether it is in a cluster, and no install has begun on it.
    pub fn is_before_install(&self) -> bool {
        use HostStatus::{Disconnected, Discovering, Insufficient, Known, PendingForInput};
        matches!(self.status, Discovering | Known | Disconnected | Insufficient | PendingForInput)
    }

    pub(crate) const FAILED_ELSEWHERE: &str = "The install of the cluster failed elsewhere.";

    /// Whether its install ended only because another part of the cluster's failed.
    pub fn was_stopped_by_another(&self) -> bool {
        self.status == HostStatus::Error && self.status_info == Self::FAILED_ELSEWHERE
    }

    pub fn is_preparing(&self) -> bool {
        matches!(self.status, HostStatus::Preparing | HostStatus::PreparingFailed | HostStatus::PreparingSuccessful)
    }

    pub fn is_installing(&self) -> bool {
        matches!(self.status, HostStatus::Installing | HostStatus::InProgress | HostStatus::PendingUserAction)
    }

    /// Whether it waits in its infra-env for a cluster.
    pub fn is_in_pool(&self) -> bool {
        use HostStatus::{DisconnectedUnbound, DiscoveringUnbound, InsufficientUnbound, KnownUnbound};
        matches!(self.status, DiscoveringUnbound | KnownUnbound | InsufficientUnbound | DisconnectedUnbound)
    }

    /// Whether it has left the discovery image, and the stock agent with it.
    pub fn has_rebooted(&self) -> bool {
        !self.runs_own_agent() && self.progress.stage.is_some_and(|stage| stage >= HostStage::Rebooting)
    }
}
