//! Hosts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::{
    ClusterId, HostId, InfraEnvId,
    vocabulary::{HostStage, HostStatus, LogsState, Role},
    words,
};

words! {
    HostKind { Host = "Host", AddToExistingCluster = "AddToExistingClusterHost" }
}

words! {
    MediaStatus { Connected = "connected", Disconnected = "disconnected" }
}

reply! {
    Host {
        kind: HostKind,
        id: HostId,
        href: String,
        infra_env_id: InfraEnvId,
        status: HostStatus,
        status_info: String,
        status_updated_at: Time,
        /// The name in effect: the one asked for, else the host's own, else its id.
        requested_hostname: String,
        role: Role,
        progress: HostProgressInfo,
        progress_stages: Vec<HostStage>,
        stage_started_at: Time,
        stage_updated_at: Time,
        media_status: MediaStatus,
        created_at: Time,
        updated_at: Time,
        registered_at: Time,
        checked_in_at: Time,
        logs_started_at: Time,
        logs_collected_at: Time,
        ..
        cluster_id: Option<ClusterId>,
        suggested_role: Option<Role>,
        bootstrap: bool,
        /// JSON: the results of the host's checks, by category.
        validations_info: Option<super::Escaped>,
        inventory: Option<super::Escaped>,
        connectivity: Option<super::Escaped>,
        api_vip_connectivity: String,
        tang_connectivity: String,
        free_addresses: Option<super::Escaped>,
        ntp_sources: String,
        disks_info: String,
        images_status: String,
        domain_name_resolutions: String,
        logs_info: LogsState,
        installer_version: String,
        discovery_agent_version: String,
        installation_disk_id: String,
        installation_disk_path: String,
        disks_to_be_formatted: String,
        skip_formatting_disks: String,
        connection_timed_out: bool,
        /// The host's own clock at its last poll, in seconds since 1970.
        timestamp: i64,
        user_name: String,
        ignition_config_overrides: String,
        ignition_endpoint_token_set: bool,
        installer_args: String,
        machine_config_pool_name: String,
        node_labels: String,
        /// JSON, without the password.
        fencing_credentials: String,
    }
}

reply! {
    HostProgressInfo {
        stage_started_at: Time,
        stage_updated_at: Time,
        ..
        current_stage: Option<HostStage>,
        progress_info: String,
        installation_percentage: u8,
        stage_timed_out: bool,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Registered {
    #[serde(flatten)]
    pub host: Host,
    pub next_step_runner_command: RunnerCommand,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunnerCommand {
    pub command: String,
    pub args: Vec<String>,
    /// How long the stock agent waits before it starts a failed runner again.
    pub retry_seconds: u32,
}

/// A field that is missing or null keeps its value.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct HostUpdate {
    pub host_role: Option<Role>,
    pub host_name: Option<String>,
    pub disks_selected_config: Option<Vec<DiskChoice>>,
    pub disks_skip_formatting: Option<Vec<SkipFormatting>>,
    pub machine_config_pool_name: Option<String>,
    pub ignition_endpoint_token: Option<String>,
    pub ignition_endpoint_http_headers: Option<Vec<Pair>>,
    pub node_labels: Option<Vec<Pair>>,
    pub fencing_credentials: Option<FencingCredentials>,
}

words! {
    DiskRole { None = "none", Install = "install" }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DiskChoice {
    pub id: String,
    pub role: Option<DiskRole>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SkipFormatting {
    pub disk_id: String,
    pub skip_formatting: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pair {
    pub key: String,
    pub value: String,
}

words! {
    CertificateVerification { Enabled = "Enabled", Disabled = "Disabled" }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FencingCredentials {
    pub address: String,
    pub username: String,
    pub password: String,
    pub certificate_verification: Option<CertificateVerification>,
    pub mac_address: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostProgress {
    pub current_stage: HostStage,
    #[serde(default)]
    pub progress_info: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Binding {
    pub cluster_id: ClusterId,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InstallerArgs {
    #[serde(default)]
    pub args: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostIgnition {
    #[serde(default)]
    pub config: String,
}
