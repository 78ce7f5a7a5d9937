//! Infra-envs: the settings that a set of hosts boots and registers with.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::{
    ClusterId, InfraEnvId,
    vocabulary::{Architecture, ImageType},
    words,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct InfraEnvCreate {
    pub name: String,
    pub cluster_id: Option<ClusterId>,
    /// Any but `multi`.
    pub cpu_architecture: Option<Architecture>,
    #[serde(flatten)]
    pub settings: InfraEnvSettings,
}

/// In an update, a field that is missing or null keeps its value.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct InfraEnvSettings {
    pub openshift_version: Option<String>,
    /// Required, except for the hosts of Kubernetes clusters.
    pub pull_secret: Option<String>,
    pub ssh_authorized_key: Option<String>,
    pub proxy: Option<Proxy>,
    pub additional_ntp_sources: Option<String>,
    pub ntp_sources: Option<String>,
    pub static_network_config: Option<Vec<StaticNetwork>>,
    pub rendezvous_ip: Option<String>,
    pub image_type: Option<ImageType>,
    pub ignition_config_override: Option<String>,
    pub kernel_arguments: Option<Vec<KernelArgument>>,
    #[schemars(length(max = 65535))]
    pub additional_trust_bundle: Option<String>,
    pub network_discovery_delay_seconds: Option<u32>,
}

reply! {
    Proxy { .. http_proxy: Option<String>, https_proxy: Option<String>, no_proxy: Option<String>, }
}

reply! {
    StaticNetwork { .. network_yaml: String, mac_interface_map: Vec<MacInterface>, }
}

reply! {
    MacInterface { mac_address: String, .. logical_nic_name: String, }
}

words! {
    #[derive(Default)]
    KernelOperation { #[default] Append = "append", Replace = "replace", Delete = "delete" }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct KernelArgument {
    #[serde(default)]
    pub operation: KernelOperation,
    pub value: String,
}

words! {
    InfraEnvKind { InfraEnv = "InfraEnv" }
}

reply! {
    InfraEnv {
        kind: InfraEnvKind,
        id: InfraEnvId,
        href: String,
        name: String,
        #[serde(rename = "type")]
        image_type: ImageType,
        cpu_architecture: Architecture,
        proxy: Proxy,
        created_at: Time,
        updated_at: Time,
        expires_at: Time,
        ..
        cluster_id: Option<ClusterId>,
        openshift_version: String,
        user_name: String,
        pull_secret_set: bool,
        ssh_authorized_key: String,
        additional_ntp_sources: String,
        ntp_sources: String,
        static_network_config: String,
        rendezvous_ip: String,
        ignition_config_override: String,
        kernel_arguments: String,
        additional_trust_bundle: String,
        network_discovery_delay_seconds: u32,
        download_url: String,
    }
}
