//! A cluster as one document: what `cluster.yaml` holds.
//!
//! | Route | Body |
//! |---|---|
//! | `POST /v1/admin/clusters[?dry_run=true]` | takes a [`Definition`], answers with [`Applied`] |
//! | `PUT /clusters/{cluster}/v1/admin/cluster/definition[?dry_run=true]` | the same, for a cluster that exists |
//! | `GET /clusters/{cluster}/v1/admin/cluster/definition` | the [`Definition`], without its pull secret |
//!
//! A key that is left out keeps its value, and an empty one clears it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    ClusterId, HostId,
    formation::{Bond, Purpose, Topology},
    installer::cluster::{BundleChoice, OperatorChoice, Platform},
    node::add_ons::AddOn,
    vocabulary::{Architecture, EncryptionMode, ImageType, LoadBalancerType, ManifestFolder, NetworkType, RoleSet},
    words,
};

/// Defines a part of the document. Fields after the `..` are optional.
macro_rules! part {
    (
        $(#[$meta:meta])* $name:ident {
            $($(#[$needed_meta:meta])* $needed:ident: $needed_type:ty,)*
            .. $($(#[$field_meta:meta])* $field:ident: $field_type:ty,)*
        }
    ) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        $(#[$meta])*
        pub struct $name {
            $($(#[$needed_meta])* pub $needed: $needed_type,)*
            $(
                $(#[$field_meta])*
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $field: Option<$field_type>,
            )*
        }
    };
}

part! {
    Definition {
        cluster: DefinedCluster,
        ..
        /// Recorded once.
        formation: DefinedFormation,
        /// The settings that only Kubernetes has.
        kubernetes: DefinedKubernetes,
        /// With `false`, the cluster's infra-env is neither made nor changed.
        infra_env: bool,
        /// OpenShift's discovery image.
        image: DefinedImage,
        /// Every host that is expected. Each is given its settings when it is discovered. Other machines are
        /// installed only as far as `control_planes` and `host_count` ask for more hosts than these.
        hosts: Vec<DefinedHost>,
        /// Every manifest: those not listed are deleted.
        manifests: Vec<DefinedManifest>,
        /// With `true`, manifests that are not listed stay.
        keep_other_manifests: bool,
    }
}

part! {
    DefinedCluster {
        name: String,
        ..
        /// `1.x` for Kubernetes, `4.x` for OpenShift or OKD. The default is the server's newest Kubernetes release.
        version: String,
        architecture: Architecture,
        release_image: String,
        domain: String,
        control_planes: i64,
        /// How many hosts the cluster is to have, listed or not. 0 leaves it open.
        host_count: u16,
        vips: DefinedVips,
        machine_networks: Vec<String>,
        pod_networks: Vec<DefinedPodNetwork>,
        service_networks: Vec<String>,
        network_type: NetworkType,
        platform: Platform,
        /// Only vSphere needs it: every other platform implies it.
        user_managed_networking: bool,
        load_balancer: LoadBalancerType,
        schedulable_control_planes: bool,
        proxy: DefinedProxy,
        tags: Vec<String>,
        #[schemars(extend("x-document" = "json"))]
        pull_secret: String,
        ssh_keys: Vec<String>,
        additional_ntp_sources: Vec<String>,
        ntp_sources: Vec<String>,
        hyperthreading: RoleSet,
        disk_encryption: DefinedEncryption,
        operators: Vec<OperatorChoice>,
        operator_bundles: Vec<BundleChoice>,
        /// Laid over the generated `install-config.yaml`.
        install_config: Map<String, Value>,
        ignored_checks: DefinedIgnoredChecks,
        ignition_endpoint: DefinedIgnitionEndpoint,
    }
}

part! {
    DefinedKubernetes {
        ..
        /// Laid over the KubeletConfiguration.
        kubelet: Map<String, Value>,
        api_server: DefinedApiServer,
        controller_manager: DefinedComponent,
        scheduler: DefinedComponent,
        etcd: DefinedComponent,
        kube_proxy: DefinedComponent,
        /// Laid over containerd's configuration, which is of version 2.
        containerd: Map<String, Value>,
        /// By the host, and perhaps port, that images name.
        registries: BTreeMap<String, DefinedRegistry>,
        snapshots: DefinedSnapshots,
        load_balancer: DefinedLoadBalancer,
        /// The add-ons to do without.
        disable: Vec<AddOn>,
    }
}

part! {
    DefinedLoadBalancer {
        ..
        /// For LoadBalancer Services: addresses, ranges such as `192.0.2.200-192.0.2.219`, or CIDRs.
        addresses: Vec<String>,
    }
}

part! {
    DefinedSnapshots {
        ..
        /// Such as `30m` or `6h`, or `never`. The default is an hour.
        every: String,
        /// How many of the newest scheduled ones to keep. The default is 6.
        #[schemars(range(min = 1, max = 1000))]
        keep: u16,
        /// For how many days to keep the first of each day too. The default is 7.
        #[schemars(range(max = 1000))]
        keep_days: u16,
        /// With `false`, no copy goes to the server. That needs `s3`.
        server: bool,
        s3: DefinedBucket,
    }
}

part! {
    DefinedBucket {
        ..
        /// Such as `https://s3.eu-west-1.amazonaws.com`.
        endpoint: String,
        bucket: String,
        /// The default is `us-east-1`.
        region: String,
        /// A folder in the bucket.
        prefix: String,
        access_key: String,
        secret_key: String,
        /// PEM.
        ca: String,
    }
}

part! {
    DefinedComponent {
        ..
        /// Further flags, by their names.
        args: Map<String, Value>,
    }
}

part! {
    DefinedApiServer {
        ..
        /// Further flags, by their names.
        args: Map<String, Value>,
        /// Further names and addresses that its certificate is good for.
        names: Vec<String>,
        oidc: DefinedOidc,
        audit: DefinedAudit,
    }
}

part! {
    DefinedOidc {
        ..
        issuer_url: String,
        client_id: String,
        username_claim: String,
        username_prefix: String,
        groups_claim: String,
        groups_prefix: String,
        /// PEM.
        ca: String,
    }
}

part! {
    DefinedAudit {
        ..
        /// An `audit.k8s.io/v1` Policy.
        policy: Map<String, Value>,
        #[schemars(range(min = 1))]
        max_size_mb: u32,
        #[schemars(range(min = 1))]
        max_files: u32,
        #[schemars(range(min = 1))]
        max_age_days: u32,
    }
}

part! {
    DefinedRegistry {
        ..
        /// URLs that are tried in order, before the registry itself.
        mirrors: Vec<String>,
        /// PEM.
        ca: String,
        username: String,
        password: String,
    }
}

part! {
    DefinedVips { .. api: Vec<String>, ingress: Vec<String>, from_dhcp: bool, }
}

part! {
    DefinedIgnoredChecks { .. hosts: Vec<String>, cluster: Vec<String>, }
}

part! {
    DefinedIgnitionEndpoint { .. url: String, ca_certificate: String, }
}

part! {
    DefinedPodNetwork {
        cidr: String,
        ..
        #[schemars(range(min = 1, max = 128))]
        host_prefix: u8,
    }
}

part! {
    DefinedProxy { .. http: String, https: String, no_proxy: Vec<String>, }
}

part! {
    DefinedEncryption { .. roles: RoleSet, mode: EncryptionMode, tang_servers: Vec<DefinedTangServer>, }
}

part! {
    DefinedTangServer { url: String, thumbprint: String, .. }
}

part! {
    DefinedFormation {
        networks: DefinedNetworks,
        ..
        planned_size: i64,
        vips: DefinedFormationVips,
        secondary_vips: DefinedFormationVips,
        provider: DefinedProvider,
        floating_ranges: Vec<String>,
        transit_cidr: String,
        provider_gateway_ip: String,
    }
}

part! {
    DefinedNetworks { mgmt: DefinedNetwork, .. storage: DefinedNetwork, overlay: DefinedNetwork, }
}

part! {
    DefinedNetwork { cidr: String, .. secondary_cidr: String, gateway: String, vlan: i64, mtu: i64, }
}

part! {
    DefinedFormationVips { .. api: String, ingress: String, console: String, dns: String, registry: String, provider_gw: String, }
}

part! {
    DefinedProvider { .. topology: Topology, vlan: i64, upstream_interface: String, upstream_purpose: Purpose, }
}

part! {
    DefinedLink { purposes: Vec<Purpose>, .. interface: String, bond: Bond, }
}

part! {
    #[schemars(extend("x-shorthand" = "address"))]
    DefinedMgmt { .. address: String, secondary_address: String, }
}

part! {
    DefinedImage {
        ..
        #[serde(rename = "type")]
        kind: ImageType,
        kernel_arguments: Vec<String>,
        /// PEM.
        trust_bundle: String,
        #[schemars(extend("x-document" = "json"))]
        ignition: String,
        static_networks: Vec<DefinedStaticNetwork>,
        discovery_delay_seconds: u32,
        /// This and the keys below are the cluster's unless they are given.
        version: String,
        architecture: Architecture,
        ssh_keys: Vec<String>,
        proxy: DefinedProxy,
        additional_ntp_sources: Vec<String>,
        ntp_sources: Vec<String>,
    }
}

part! {
    DefinedStaticNetwork {
        #[schemars(extend("x-document" = "yaml"))]
        nmstate: String,
        ..
        /// The NIC that each name in `nmstate` means.
        interfaces: Vec<DefinedInterface>,
    }
}

part! {
    DefinedInterface { name: String, mac: String, .. }
}

words! {
    DefinedRole {
        ControlPlane = "control-plane",
        Master = "master",
        Worker = "worker",
        Arbiter = "arbiter",
        AutoAssign = "auto-assign",
    }
}

part! {
    /// It means the host that has its `mac`, its `serial` and its `id`; with none of them, the host that calls itself `name`.
    DefinedHost {
        ..
        mac: String,
        /// Any of these will do in place of `mac`.
        other_macs: Vec<String>,
        serial: String,
        id: HostId,
        name: String,
        role: DefinedRole,
        disk: DefinedDisk,
        /// Every bootable disk that the install must not erase, by name, path or id.
        keep_disks: Vec<String>,
        labels: BTreeMap<String, String>,
        /// For coreos-installer.
        installer_args: Vec<String>,
        #[schemars(extend("x-document" = "json"))]
        ignition: String,
        machine_config_pool: String,
        fencing: DefinedFencing,
        /// How it meets the formation's networks. What is left out is proposed.
        links: Vec<DefinedLink>,
        mgmt: DefinedMgmt,
    }
}

part! {
    DefinedFencing { address: String, username: String, password: String, .. verify_certificate: bool, mac: String, }
}

part! {
    /// The disk that OpenShift is written to. All that is given must hold.
    #[schemars(extend("x-shorthand" = "name"))]
    DefinedDisk {
        ..
        /// Its name, path or id.
        name: String,
        serial: String,
        /// With or without its vendor's extension.
        wwn: String,
        wwn_vendor_extension: String,
        hctl: String,
        /// Part of the model's name.
        model: String,
        /// Part of the vendor's name.
        vendor: String,
        min_size_gb: u32,
        rotational: bool,
    }
}

part! {
    DefinedManifest {
        name: String,
        #[schemars(extend("x-document" = "yaml"))]
        content: String,
        ..
        folder: ManifestFolder,
    }
}

/// What applying a definition did, or with `dry_run` would do.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    /// Absent in a dry run of a new cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<ClusterId>,
    pub name: String,
    pub created: bool,
    pub changes: Vec<Change>,
    /// The expected hosts that have not been discovered.
    pub awaited_hosts: Vec<String>,
    /// Of a running Kubernetes cluster: the nodes that restart services to follow the definition, one after the other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restarts: Vec<Restart>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Restart {
    pub node: String,
    pub services: Vec<String>,
}

/// One value that differs. What may be secret or long is shown as `(hidden)`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub field: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Only for a running Kubernetes cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
}

words! {
    /// What a change to a field does to a running Kubernetes cluster.
    Effect {
        /// It is refused.
        Fixed = "fixed",
        /// Every node follows at once, and nothing restarts.
        Live = "live",
        /// The nodes follow one at a time.
        Rolling = "rolling",
    }
}
