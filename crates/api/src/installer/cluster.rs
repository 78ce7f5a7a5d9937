//! Clusters.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Time, host::Host};
use crate::{
    ClusterId, HostId, OpenShiftId,
    vocabulary::{
        Architecture, ClusterKind, ClusterStatus, EncryptionMode, FinalizingStage, HighAvailabilityMode,
        LoadBalancerType, LogsState, NetworkType, OperatorState, OperatorType, PlatformType, PreparationStatus,
        RoleSet, VipVerification,
    },
    words,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ClusterCreate {
    #[schemars(length(min = 1, max = 54))]
    pub name: String,
    /// `4.x` for OpenShift or OKD, `1.x` for Kubernetes.
    pub openshift_version: String,
    pub ocp_release_image: Option<String>,
    pub cpu_architecture: Option<Architecture>,
    /// Deprecated: `None` is a `control_plane_count` of 1.
    pub high_availability_mode: Option<HighAvailabilityMode>,
    #[serde(flatten)]
    pub settings: ClusterSettings,
}

/// A field that is missing or null keeps its value.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ClusterUpdate {
    #[schemars(length(min = 1, max = 54))]
    pub name: Option<String>,
    pub api_vip_dns_name: Option<String>,
    /// Deprecated: the first of `machine_networks`.
    pub machine_network_cidr: Option<String>,
    #[serde(flatten)]
    pub settings: ClusterSettings,
}

/// What can be set both when a cluster is created and later.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ClusterSettings {
    pub base_dns_domain: Option<String>,
    /// Required for OpenShift and OKD.
    pub pull_secret: Option<String>,
    pub ssh_public_key: Option<String>,
    pub control_plane_count: Option<i64>,
    pub platform: Option<Platform>,
    /// Deprecated: implied by `platform`.
    pub user_managed_networking: Option<bool>,
    pub load_balancer: Option<LoadBalancer>,
    pub network_type: Option<NetworkType>,
    pub cluster_networks: Option<Vec<ClusterNetwork>>,
    pub service_networks: Option<Vec<Network>>,
    pub machine_networks: Option<Vec<Network>>,
    /// Deprecated: the first of `cluster_networks`.
    pub cluster_network_cidr: Option<String>,
    /// Deprecated: the host prefix of the first of `cluster_networks`.
    #[schemars(range(min = 1, max = 128))]
    pub cluster_network_host_prefix: Option<u8>,
    /// Deprecated: the first of `service_networks`.
    pub service_network_cidr: Option<String>,
    pub api_vips: Option<Vec<Vip>>,
    pub ingress_vips: Option<Vec<Vip>>,
    pub vip_dhcp_allocation: Option<bool>,
    pub http_proxy: Option<String>,
    pub https_proxy: Option<String>,
    pub no_proxy: Option<String>,
    pub additional_ntp_source: Option<String>,
    pub ntp_sources: Option<String>,
    pub olm_operators: Option<Vec<OperatorChoice>>,
    pub operator_bundles: Option<Vec<BundleChoice>>,
    pub hyperthreading: Option<RoleSet>,
    pub schedulable_masters: Option<bool>,
    pub disk_encryption: Option<DiskEncryption>,
    pub ignition_endpoint: Option<IgnitionEndpoint>,
    pub tags: Option<String>,
}

/// An installed cluster to add hosts to.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterImport {
    pub name: String,
    pub api_vip_dnsname: String,
    pub openshift_version: Option<String>,
    pub openshift_cluster_id: OpenShiftId,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DisconnectedClusterCreate {
    #[schemars(length(min = 1, max = 54))]
    pub name: String,
    pub openshift_version: String,
}

reply! {
    Platform {
        #[serde(rename = "type")]
        kind: PlatformType,
        ..
        external: Option<ExternalPlatform>,
    }
}

words! {
    CloudControllerManager { None = "", External = "External" }
}

reply! {
    ExternalPlatform {
        ..
        #[schemars(length(min = 1))]
        platform_name: Option<String>,
        cloud_controller_manager: Option<CloudControllerManager>,
    }
}

reply! {
    LoadBalancer {
        ..
        #[serde(rename = "type")]
        kind: Option<LoadBalancerType>,
    }
}

reply! {
    Network { cidr: String, .. cluster_id: Option<ClusterId>, }
}

reply! {
    ClusterNetwork {
        cidr: String,
        ..
        #[schemars(range(min = 1, max = 128))]
        host_prefix: Option<u8>,
        cluster_id: Option<ClusterId>,
    }
}

reply! {
    Vip {
        ..
        ip: String,
        cluster_id: Option<ClusterId>,
        /// What hosts found when they probed the address. A request cannot set it.
        verification: Option<VipVerification>,
    }
}

reply! {
    OperatorChoice { name: String, .. properties: String, }
}

reply! {
    BundleChoice { id: String, .. optional_operators: Vec<String>, }
}

reply! {
    DiskEncryption {
        ..
        enable_on: Option<RoleSet>,
        mode: Option<EncryptionMode>,
        /// A JSON list of `{"url", "thumbprint"}`.
        tang_servers: Option<String>,
    }
}

reply! {
    IgnitionEndpoint {
        ..
        url: Option<String>,
        /// PEM, in base64.
        ca_certificate: Option<String>,
    }
}

reply! {
    Cluster {
        kind: ClusterKind,
        id: ClusterId,
        href: String,
        name: String,
        status: ClusterStatus,
        status_info: String,
        status_updated_at: Time,
        created_at: Time,
        updated_at: Time,
        install_started_at: Time,
        install_completed_at: Time,
        controller_logs_started_at: Time,
        controller_logs_collected_at: Time,
        image_info: ImageInfo,
        progress: ClusterProgress,
        cpu_architecture: Architecture,
        high_availability_mode: HighAvailabilityMode,
        control_plane_count: u8,
        platform: Platform,
        user_managed_networking: bool,
        load_balancer: LoadBalancer,
        cluster_networks: Vec<ClusterNetwork>,
        service_networks: Vec<Network>,
        machine_networks: Vec<Network>,
        api_vips: Vec<Vip>,
        ingress_vips: Vec<Vip>,
        vip_dhcp_allocation: bool,
        hyperthreading: RoleSet,
        schedulable_masters: bool,
        schedulable_masters_forced_true: bool,
        disk_encryption: DiskEncryption,
        imported: bool,
        hosts: Vec<Host>,
        host_networks: Vec<HostNetwork>,
        monitored_operators: Vec<MonitoredOperator>,
        operator_bundles: Vec<BundleChoice>,
        #[serde(rename = "last-installation-preparation")]
        last_installation_preparation: Preparation,
        ..
        user_name: String,
        openshift_version: String,
        ocp_release_image: String,
        openshift_cluster_id: Option<OpenShiftId>,
        base_dns_domain: String,
        network_type: Option<NetworkType>,
        cluster_network_cidr: String,
        cluster_network_host_prefix: u8,
        service_network_cidr: String,
        machine_network_cidr: String,
        api_vip_dns_name: String,
        pull_secret_set: bool,
        ssh_public_key: String,
        http_proxy: String,
        https_proxy: String,
        no_proxy: String,
        additional_ntp_source: String,
        ntp_sources: String,
        ignition_endpoint: Option<IgnitionEndpoint>,
        tags: String,
        ready_host_count: usize,
        enabled_host_count: usize,
        total_host_count: usize,
        /// JSON: the results of the cluster's checks, by category.
        validations_info: Option<super::Escaped>,
        logs_info: LogsState,
        install_config_overrides: String,
        connectivity_majority_groups: String,
        ip_collisions: String,
        ignored_host_validations: String,
        ignored_cluster_validations: String,
        feature_usage: String,
        org_soft_timeouts_enabled: bool,
        deleted_at: Option<Time>,
    }
}

reply! {
    /// Kept for old clients: images belong to infra-envs.
    ImageInfo { created_at: Time, expires_at: Time, .. }
}

reply! {
    ClusterProgress {
        finalizing_stage_started_at: Time,
        ..
        total_percentage: u8,
        preparing_for_installation_stage_percentage: u8,
        installing_stage_percentage: u8,
        finalizing_stage_percentage: u8,
        finalizing_stage: Option<FinalizingStage>,
        finalizing_stage_timed_out: bool,
    }
}

reply! {
    Preparation { status: PreparationStatus, .. reason: String, }
}

reply! {
    HostNetwork { cidr: String, host_ids: Vec<HostId>, .. }
}

reply! {
    MonitoredOperator {
        cluster_id: ClusterId,
        name: String,
        operator_type: OperatorType,
        timeout_seconds: u32,
        status_updated_at: Time,
        bundles: Vec<String>,
        source_bundles: Vec<String>,
        ..
        version: String,
        namespace: String,
        subscription_name: String,
        properties: String,
        status: Option<OperatorState>,
        status_info: String,
        dependency_only: bool,
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MonitoredOperatorReport {
    pub name: String,
    pub version: String,
    pub status: Option<OperatorState>,
    pub status_info: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FinalizingProgress {
    pub finalizing_stage: FinalizingStage,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Completion {
    pub is_success: bool,
    #[serde(default)]
    pub error_info: String,
    /// Kept as the properties of the event that records the completion.
    pub data: Option<serde_json::Map<String, serde_json::Value>>,
}

reply! {
    /// Each field is a JSON list of check ids, or `["all"]`.
    IgnoredValidations {
        ..
        #[serde(rename = "host-validation-ids")]
        host: String,
        #[serde(rename = "cluster-validation-ids")]
        cluster: String,
    }
}

reply! {
    Credentials { username: String, password: String, console_url: String, .. }
}
