//! A change to a cluster's spec, in the words of no particular way in.

use formwork_api::{
    installer::cluster::{BundleChoice, OperatorChoice, Platform},
    vocabulary::{Architecture, EncryptionMode, LoadBalancerType, NetworkType, RoleSet},
};

use crate::model::TangServer;

/// What a new cluster is to install.
pub(super) struct ReleaseChoice<'a> {
    pub version: &'a str,
    pub image: Option<&'a str>,
    pub architecture: Option<Architecture>,
}

/// Text is as the user typed it. What is absent keeps its value, and what is blank clears it.
#[derive(Default)]
pub(super) struct SpecChange {
    pub name: Option<String>,
    pub base_domain: Option<String>,
    pub pull_secret: Option<String>,
    pub control_plane_count: Option<i64>,
    pub schedulable_control_planes: Option<bool>,
    pub platform: Option<Platform>,
    pub user_managed_networking: Option<bool>,
    pub networks: NetworksChange,
    pub http_proxy: Option<String>,
    pub https_proxy: Option<String>,
    /// With commas between its entries.
    pub no_proxy: Option<String>,
    /// With commas between them.
    pub tags: Option<String>,
    pub openshift: OpenShiftChange,
}

#[derive(Default)]
pub(super) struct NetworksChange {
    pub machine: Option<Vec<String>>,
    /// Each with its host prefix.
    pub pods: Option<Vec<(String, Option<u8>)>>,
    pub services: Option<Vec<String>>,
    pub first: FirstNetworks,
    pub api_vips: Option<Vec<String>>,
    pub ingress_vips: Option<Vec<String>>,
    pub dhcp_vips: Option<bool>,
    pub load_balancer: Option<LoadBalancerType>,
    pub plugin: Option<NetworkType>,
}

/// Sets only the first network of each list.
#[derive(Default)]
pub(super) struct FirstNetworks {
    pub machine: Option<String>,
    pub pods: Option<String>,
    pub host_prefix: Option<u8>,
    pub services: Option<String>,
}

/// Kubernetes refuses each of these by name, unless it asks for nothing.
#[derive(Default)]
pub(super) struct OpenShiftChange {
    /// One on each line.
    pub ssh_keys: Option<String>,
    pub api_host: Option<String>,
    /// With commas between them, as `ntp_sources`.
    pub additional_ntp_sources: Option<String>,
    pub ntp_sources: Option<String>,
    pub hyperthreading: Option<RoleSet>,
    pub operators: Option<Vec<OperatorChoice>>,
    pub operator_bundles: Option<Vec<BundleChoice>>,
    pub encryption: Option<EncryptionChange>,
    pub ignition_url: Option<String>,
    pub ignition_ca: Option<String>,
}

pub(super) struct EncryptionChange {
    pub roles: Option<RoleSet>,
    pub mode: Option<EncryptionMode>,
    /// Or why the list cannot be read.
    pub tang_servers: Option<Result<Vec<TangServer>, String>>,
}
