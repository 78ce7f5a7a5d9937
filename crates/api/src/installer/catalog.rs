//! What the server can install: versions, features, operators and their hardware needs.

use std::collections::BTreeMap;

use super::cluster::{ClusterNetwork, Network};
use crate::{
    vocabulary::{Architecture, ReleaseSupport, SupportLevel},
    words,
};

reply! {
    VersionInfo {
        display_name: String,
        support_level: ReleaseSupport,
        cpu_architectures: Vec<Architecture>,
        ..
        default: bool,
    }
}

reply! {
    ComponentVersions { versions: BTreeMap<String, String>, release_tag: String, .. }
}

reply! {
    DefaultConfig {
        cluster_network_cidr: String,
        cluster_network_host_prefix: u8,
        service_network_cidr: String,
        cluster_networks_ipv4: Vec<ClusterNetwork>,
        cluster_networks_dualstack: Vec<ClusterNetwork>,
        service_networks_ipv4: Vec<Network>,
        service_networks_dualstack: Vec<Network>,
        forbidden_hostnames: Vec<String>,
        ntp_source: String,
        ..
        /// Absent unless the server was asked to delete idle clusters.
        inactive_deletion_hours: i64,
    }
}

reply! {
    FeatureLevels { features: BTreeMap<String, SupportLevel>, .. }
}

reply! {
    ArchitectureLevels { architectures: BTreeMap<String, SupportLevel>, .. }
}

words! {
    Incompatibility { Architecture = "cpuArchitecture", Platform = "platform", Version = "openshiftVersion" }
}

reply! {
    FeatureDetail {
        #[serde(rename = "feature-support-level-id")]
        id: String,
        support_level: SupportLevel,
        incompatibilities: Vec<String>,
        ..
        reason: Option<Incompatibility>,
        /// Operators only.
        name: String,
        /// Operators only.
        dependencies: Option<Vec<String>>,
    }
}

reply! {
    FeatureDetails { features: Vec<FeatureDetail>, operators: Vec<FeatureDetail>, .. }
}

reply! {
    Bundle {
        id: String,
        title: String,
        description: String,
        operators: Vec<String>,
        optional_operators: Vec<String>,
        ..
    }
}

reply! {
    PreflightRequirements { ocp: RoleRequirements, operators: Vec<OperatorRequirements>, .. }
}

reply! {
    OperatorRequirements { operator_name: String, dependencies: Vec<String>, requirements: RoleRequirements, .. }
}

reply! {
    RoleRequirements { master: Requirements, worker: Requirements, .. }
}

reply! {
    Requirements { quantitative: Quantities, qualitative: Vec<String>, .. }
}

reply! {
    #[derive(Default)]
    Quantities {
        ..
        cpu_cores: u32,
        ram_mib: u64,
        disk_size_gb: u64,
        installation_disk_speed_threshold_ms: i64,
        network_latency_threshold_ms: Option<f64>,
        packet_loss_percentage: Option<f64>,
        tpm_enabled_in_bios: bool,
    }
}
