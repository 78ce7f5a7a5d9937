//! What Formwork's own agent adds to the step protocol: its identity, preflight facts, the node spec and reports.
//!
//! | Route, under `/v1/nodes/{infra_env_id}/{host_id}` | Body |
//! |---|---|
//! | `GET /spec` | [`spec::NodeSpec`] |
//! | `GET /releases/{version}/{path}` | one file of a release |
//! | `PUT /snapshots/{id}/{number}` | one piece of a snapshot |
//! | `PUT /snapshots/{id}` | the [`snapshots::LocalSnapshot`] whose pieces have all been sent |
//! | `GET /snapshots/{id}` | the snapshot that the node is to restore |
//! | `GET /images/{number}` | an archive of images |
//! | `PUT /report` | [`NodeReport`] |
//! | `PUT /answers/{id}` | [`inquiry::Answer`] |
//!
//! These take only a request signed with the host's own key. So does `POST /join`, which also takes a join token.

pub mod add_ons;
pub mod config;
pub mod history;
pub mod images;
pub mod inquiry;
pub mod programs;
pub mod signature;
pub mod snapshots;
pub mod spec;
pub mod task;
pub mod traffic;
pub mod vitals;
pub mod wiring;

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostId, formation::Removal, operator::OperatorReport, vocabulary::HostStage, words};

/// What an agent calls itself. The server's own program is an agent too.
pub static AGENT_VERSION: &str = concat!("formwork:", env!("CARGO_PKG_VERSION"));

/// The number in an agent's name for itself, if that is Formwork's own agent.
pub fn version_number(agent_version: &str) -> Option<&str> {
    agent_version.strip_prefix("formwork:")
}

/// The argument of `node-preflight`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PreflightRequest {
    /// Whether the host may become a control-plane node, which needs more ports.
    pub control_plane: bool,
    /// Whether Formwork supplies the pod network, which needs more of the kernel.
    pub pod_network: bool,
    pub ipv6: bool,
}

/// The output of `node-preflight`: whether this running Linux can be a Kubernetes node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Preflight {
    pub ports_in_use: Vec<PortInUse>,
    /// What the kernel, its cgroups or the host's programs lack.
    pub unmet_needs: Vec<UnmetNeed>,
    /// Where the node would keep its data.
    pub data_dir: String,
    pub data_free_bytes: u64,
    /// The 99th percentile of a small write followed by `fdatasync`, in `data_dir`.
    pub sync_micros: u64,
    /// The host's addresses that last only while DHCP or a router renews them.
    pub leased_addresses: Vec<std::net::IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PortInUse {
    pub port: u16,
    /// `tcp` or `udp`.
    pub protocol: String,
    /// The component that needs the port.
    pub needed_by: String,
    /// Whether only a control-plane node needs it.
    pub control_plane_only: bool,
    /// The program that has it, where that can be told.
    pub held_by: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UnmetNeed {
    pub found: String,
    pub remedy: String,
}

/// The argument of `node-spec`: an agent that holds another spec fetches this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpecNotice {
    /// Rises with every install of the cluster and every change to it.
    pub generation: u64,
}

/// The output of `node-reset`. Its argument is the [`history::History`] of the cluster whose install is to be undone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResetReport {
    /// The directory on the host that holds etcd's last snapshot and its keys. A worker has none.
    pub kept: Option<String>,
}

/// The longest that an agent with a spec lets pass between two reports, in seconds.
pub const REPORT_INTERVAL_SECONDS: u32 = 10;

/// A node's whole state, sent when it changes and at least every [`REPORT_INTERVAL_SECONDS`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeReport {
    /// The spec that this report is about.
    pub generation: u64,
    /// One of [`NODE_STAGES`]. The server keeps the furthest that it was told.
    pub stage: HostStage,
    /// What the node is doing or waiting for.
    pub info: String,
    /// Set when the install cannot go on.
    pub failure: Option<NodeFailure>,
    /// The whole cluster's operators, from the one control-plane node that speaks for it now; else empty.
    pub operators: Vec<OperatorReport>,
    /// From the same node: how far each member that is to be removed, or is in maintenance, has been drained.
    #[serde(default)]
    pub drains: Vec<DrainReport>,
    /// From the same node: the leaving members that etcd and Kubernetes have let go.
    #[serde(default)]
    pub departed: Vec<HostId>,
    #[serde(default)]
    pub facts: NodeFacts,
}

impl NodeReport {
    pub fn new(generation: u64, stage: HostStage, info: &str) -> Self {
        Self {
            generation,
            stage,
            info: info.into(),
            failure: None,
            operators: Vec::new(),
            drains: Vec::new(),
            departed: Vec::new(),
            facts: NodeFacts::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DrainReport {
    pub host: HostId,
    /// The member is drained once this waits for nothing.
    pub removal: Removal,
}

words! {
    /// Whether a control-plane node has its copy of the cluster's data.
    #[derive(Default)]
    EtcdData {
        /// It has, or it is a worker, or it has yet to get it for the first time.
        #[default]
        InOrder = "in-order",
        /// The node is a member of etcd, and etcd's directory is empty.
        Missing = "missing",
        /// The directory holds a restored snapshot, or the data of a member that this node was earlier.
        Foreign = "foreign",
        /// It has lost its data, and is getting the others'.
        Rejoining = "rejoining",
    }
}

/// How a node is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeFacts {
    /// Its API server is ready, and so its etcd has a quorum.
    pub api: bool,
    pub etcd_data: EtcdData,
    /// Its container runtime, kubelet and kube-proxy work.
    pub pods: bool,
    /// Those that it holds.
    pub vips: Vec<IpAddr>,
    /// Why its links are not as the spec says.
    pub link_fault: Option<String>,
    /// Why the NetworkPolicies in force on it are not the cluster's.
    pub policy_fault: Option<String>,
    /// The peers that small packets reach, and those of their network's MTU do not.
    pub shortfalls: Vec<wiring::Shortfall>,
    /// The certificates that should have been renewed by now.
    pub expiring: Vec<String>,
    /// Absent until the node has looked at its services.
    pub config: Option<config::ConfigStatus>,
    /// Why it goes on with an earlier spec, and not the one that the server last gave it.
    pub rejected_spec: Option<String>,
    /// The value of [`spec::NodeLayout::reboots`] that it had obeyed before it last booted.
    pub reboots: u32,
    /// From the node that speaks for the cluster: the user's objects that cannot be applied or pruned, each with why.
    pub manifest_faults: Vec<String>,
    /// From the same node: the objects that have left the manifests, and are kept for their data.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept_objects: Vec<String>,
    /// From the same node: the generation of the last spec whose manifests it has applied, or found fault with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifests_judged_in: Option<u64>,
    /// From the same node: the generation of the last spec that it has made every Node agree with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes_followed_in: Option<u64>,
    pub snapshots: snapshots::SnapshotFacts,
    /// The number of the last restore for which it has stopped its control plane.
    pub stopped_for_restore: u32,
    /// For each of the spec's archives of images that it has tried.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub archives: Vec<images::ArchiveOutcome>,
    /// Absent until it is installed, and has looked at itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vitals: Option<vitals::Vitals>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub readings: Option<vitals::Readings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeFailure {
    /// Such as `fetch the release` or `start etcd`.
    pub step: String,
    pub cause: String,
}

/// The stages of a Kubernetes node's install, in order.
pub const NODE_STAGES: &[HostStage] = &[
    HostStage::Starting,
    HostStage::Installing,
    HostStage::WaitingForControlPlane,
    HostStage::Configuring,
    HostStage::Joined,
    HostStage::Done,
];

/// The operators of a Kubernetes cluster that its install waits for. Each [`add_ons::AddOn`] has one too.
pub const NODE_OPERATORS: &[&str] =
    &["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "nodes", "network", "dns", "vips"];

pub fn is_node_operator(name: &str) -> bool {
    NODE_OPERATORS.contains(&name) || add_ons::AddOn::of_operator(name).is_some()
}
