//! The step protocol between the server and a host's agent, stock or Formwork's own.
//!
//! A host registers, then polls for [`Steps`] and answers each with a [`StepReply`]. Arguments and outputs travel as
//! JSON inside strings; their shapes are in [`inventory`] and [`probe`]. Unknown fields are ignored and missing ones
//! take their defaults, because agents of many versions report here.

pub mod inventory;
pub mod probe;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostId, words};

words! {
    StepType {
        Inventory = "inventory",
        Connectivity = "connectivity-check",
        Execute = "execute",
        Install = "install",
        FreeAddresses = "free-network-addresses",
        DhcpLease = "dhcp-lease-allocate",
        ApiConnectivity = "api-vip-connectivity-check",
        TangConnectivity = "tang-connectivity-check",
        Ntp = "ntp-synchronizer",
        DiskSpeed = "installation-disk-speed-check",
        Images = "container-image-availability",
        DomainResolution = "domain-resolution",
        StopInstallation = "stop-installation",
        LogsGather = "logs-gather",
        NextStepRunner = "next-step-runner",
        UpgradeAgent = "upgrade-agent",
        DownloadBootArtifacts = "download-boot-artifacts",
        RebootForReclaim = "reboot-for-reclaim",
        VerifyVips = "verify-vips",
        /// Formwork's agent only: [`crate::node::PreflightRequest`], answered with [`crate::node::Preflight`].
        NodePreflight = "node-preflight",
        /// Formwork's agent only: [`crate::node::SpecNotice`]. Needs no reply; progress goes in node reports.
        NodeSpec = "node-spec",
        /// Formwork's agent only: [`crate::node::traffic::PortCheck`], answered with [`crate::node::traffic::PortReport`].
        PortCheck = "port-check",
        /// Formwork's agent only: undo the install of the cluster whose [`crate::node::history::History`] this is.
        /// Exit code 0 returns the host to discovery.
        NodeReset = "node-reset",
        /// Formwork's agent only: [`crate::node::wiring::Trial`], answered with [`crate::node::wiring::TrialReport`].
        LinkTrial = "link-trial",
        /// Formwork's agent only: [`crate::node::task::Task`], answered with [`crate::node::task::TaskReport`].
        NodeTask = "node-task",
        NodeInquiries = "node-inquiries",
    }
}

words! {
    #[derive(Default)]
    PostStepAction { #[default] Continue = "continue", Exit = "exit" }
}

/// A host announcing itself to an infra-env.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Registration {
    pub host_id: HostId,
    pub discovery_agent_version: Option<String>,
}

/// What a host should do now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Steps {
    pub next_instruction_seconds: u32,
    pub post_step_action: PostStepAction,
    pub instructions: Vec<Step>,
    /// Sent to Formwork's agent. A poll that passes it as `after` is held until the steps differ or
    /// `next_instruction_seconds` have passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub step_type: StepType,
    pub step_id: String,
    pub args: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StepReply {
    pub step_type: Option<StepType>,
    pub step_id: String,
    pub exit_code: i64,
    pub output: String,
    pub error: String,
}
