//! The node spec: all that one host needs to be a Kubernetes node, and to stay one while the server is away.
//!
//! It is desired state, and names no path or flag: the agent derives those. The agent keeps it on disk as
//! it came, so a field may be added with a default, but none may change its meaning without a new [`SPEC_FORMAT`].
//! Types that hold secrets do not implement `Debug`.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    add_ons::AddOns,
    config::{NodeConfig, Registry},
    history::History,
    images::ImageArchive,
    programs::{Part, Programs, UpgradeNotice, VersionEntry},
    snapshots::{RestoreNotice, RestorePhase, SnapshotSettings},
    wiring::Attachment,
};
pub use crate::formation::VipKind;
use crate::{ClusterId, HostId, InfraEnvId, formation::Topology, release::Release, words};

pub const SPEC_FORMAT: u32 = 1;
pub const API_PORT: u16 = 6443;
/// The group of [`NodeSpec::host_certificate`]. It may ask for certificates and do nothing else.
pub const HOST_GROUP: &str = "formwork:hosts";

/// Every node answers its own pods here. The first is the address that Kubernetes suggests for a node-local DNS.
pub fn resolver_addresses() -> [IpAddr; 2] {
    [Ipv4Addr::new(169, 254, 20, 10).into(), Ipv6Addr::new(0xfd66, 0x6f72, 0x6d77, 0, 0, 0, 0, 0x10).into()]
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeSpec {
    pub format: u32,
    pub generation: u64,
    /// The changes that have led to this spec. Read it with [`NodeSpec::history`].
    #[serde(default)]
    pub history: Option<History>,
    /// Whether the cluster is being installed with this node. Only then may the node start etcd from nothing.
    #[serde(default)]
    pub founding: bool,
    /// This node's name among `cluster.members`.
    pub name: String,
    pub cluster: ClusterLayout,
    /// The certificate of the cluster's CA, in PEM. During a rotation, that of the other trusted one follows it.
    pub ca_certificate: String,
    /// For the host's own key, as long-lived as the CA. A worker shows it to get and renew its other certificates.
    pub host_certificate: String,
    /// Registry credentials for the kubelet, as in Docker's `config.json`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_secret: Option<String>,
    /// By the host, and perhaps port, that images name.
    #[serde(default)]
    pub registries: BTreeMap<String, Registry>,
    #[serde(default)]
    pub config: NodeConfig,
    /// Read it with [`NodeSpec::release_of`].
    #[serde(default)]
    pub programs: Programs,
    /// Absent on workers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<ControlPlaneSpec>,
    /// Empty if the host's links are left as they are.
    #[serde(default)]
    pub wiring: Vec<Attachment>,
    /// The disks to wipe once while joining, each by its serial or else its id.
    #[serde(default)]
    pub disks: Vec<String>,
}

/// What a node knows of its cluster. Only `api_host`, `api_aliases`, the API VIPs and `proxy` may differ between
/// nodes, while a change to them goes round. Lists of networks and addresses have one entry for each address
/// family, the primary family first.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ClusterLayout {
    pub id: ClusterId,
    pub name: String,
    pub base_domain: String,
    /// The last one that every node has reached.
    pub release: Release,
    /// Those of an upgrade, and the one before the last upgrade. Nodes keep them on their disks.
    #[serde(default)]
    pub other_releases: Vec<Release>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeNotice>,
    /// Oldest first.
    #[serde(default)]
    pub version_history: Vec<VersionEntry>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreNotice>,
    /// Where clients find the API: a VIP, the only node, a load balancer or a DNS name.
    pub api_host: String,
    /// Further names and addresses that the API's certificate is good for.
    pub api_aliases: Vec<String>,
    pub members: Vec<NodeLayout>,
    pub pod_networks: Vec<IpNet>,
    pub service_networks: Vec<IpNet>,
    /// Absent when the user brings the network plugin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overlay: Option<Overlay>,
    /// The addresses that the nodes hold in turn.
    pub vips: Vec<Vip>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Proxy>,
    pub certificate_lifetime_seconds: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<Provider>,
    #[serde(default)]
    pub add_ons: AddOns,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub archives: Vec<ImageArchive>,
}

/// How the traffic of VMs and floating addresses enters and leaves the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provider {
    pub topology: Option<Topology>,
    pub floating_ranges: Vec<IpNet>,
    pub transit: Option<IpNet>,
    pub gateway: Option<IpAddr>,
}

words! {
    #[derive(Default)]
    Phase {
        /// A control-plane node enters the running etcd as a learner.
        Joining = "joining",
        #[default]
        Settled = "settled",
        /// It is taken out of etcd and Kubernetes, once it is drained.
        Leaving = "leaving",
    }
}

words! {
    /// What becomes of the pods of a member that is to be removed.
    Drain {
        /// They are evicted as their disruption budgets allow, and waited for.
        Patient = "patient",
        /// They are deleted with the node.
        Forced = "forced",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeLayout {
    pub infra_env_id: InfraEnvId,
    pub host_id: HostId,
    pub name: String,
    /// A small number that is the member's own for as long as it is one.
    pub slot: u16,
    pub control_plane: bool,
    /// Whether ordinary pods may run on it.
    pub schedulable: bool,
    pub address: IpAddr,
    /// In the other family of a dual-stack cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secondary_address: Option<IpAddr>,
    /// Where its pods' traffic enters and leaves the tunnel.
    pub overlay_address: IpAddr,
    pub pod_ranges: Vec<IpNet>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_address: Option<IpAddr>,
    #[serde(default)]
    pub phase: Phase,
    /// Set from the moment that its removal is asked for. It stays a full member until it is drained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
    /// Each time that this rises, the member's etcd becomes a cluster of one, with the data that it has.
    #[serde(default)]
    pub recoveries: u32,
    /// It holds no VIP that another node can, and is cordoned and drained. It stays a full member.
    #[serde(default)]
    pub in_maintenance: bool,
    /// Each time that this rises, the host reboots once.
    #[serde(default)]
    pub reboots: u32,
    /// The parts that have passed their probes with another release than the cluster's, each with its version.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub upgraded: BTreeMap<Part, String>,
}

/// The VXLAN that carries pod traffic between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overlay {
    pub vni: u32,
    /// What every member's link to it carries. Pods get this less the tunnel's headers.
    pub link_mtu: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vip {
    pub kind: VipKind,
    pub address: IpAddr,
}

/// The URLs may hold passwords.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proxy {
    pub http: Option<String>,
    pub https: Option<String>,
    /// The user's entries, and all that lies inside the cluster.
    pub no_proxy: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ControlPlaneSpec {
    /// Those that sign and encrypt.
    pub secrets: ClusterSecrets,
    /// During a rotation, those that are accepted too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_secrets: Option<ClusterSecrets>,
    /// During a restore, the snapshot's keys to its Secrets.
    #[serde(default)]
    pub restored_encryption_keys: Vec<String>,
    /// The cluster's CA as its predecessors have signed it, in PEM. With these, a pod that has known only one of those
    /// since it started still trusts the API.
    #[serde(default)]
    pub cross_certificates: Vec<String>,
    /// The ids of the kubeconfigs that the API is to refuse.
    #[serde(default)]
    pub revoked_kubeconfigs: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshots: Option<SnapshotSettings>,
    /// The user's objects, in the order in which to apply them.
    pub manifests: Vec<ManifestObject>,
}

/// A control-plane node's spec, as it is sent and stored. The running agent reads only the `spec`.
#[derive(Serialize, Deserialize)]
pub struct SpecWithRecord {
    #[serde(flatten)]
    pub spec: NodeSpec,
    /// The server's whole record of the cluster, packed. Another server can take the cluster over with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<String>,
}

impl ControlPlaneSpec {
    /// Those that sign come first.
    pub fn trusted_secrets(&self) -> impl Iterator<Item = &ClusterSecrets> {
        std::iter::once(&self.secrets).chain(&self.other_secrets)
    }

    /// One item of each of the trusted secrets, without repeats.
    pub fn trusted<'a>(&'a self, item: impl Fn(&'a ClusterSecrets) -> &'a String) -> Vec<&'a str> {
        let mut items: Vec<&str> = self.trusted_secrets().map(|secrets| item(secrets).as_str()).collect();
        items.dedup();
        items
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterSecrets {
    pub cluster_ca: AuthorityPem,
    pub etcd_ca: AuthorityPem,
    pub front_proxy_ca: AuthorityPem,
    /// Signs service account tokens; in PEM.
    pub service_account_key: String,
    /// Encrypts Secrets in etcd: 32 bytes in base64.
    pub encryption_key: String,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuthorityPem {
    pub certificate: String,
    pub key: String,
}

/// One Kubernetes object to apply.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestObject {
    /// The file that it came from.
    pub file: String,
    pub api_version: String,
    pub kind: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The whole object. It stays text, which takes a fraction of the memory of a parsed tree.
    pub json: String,
}

pub fn zone(cluster: &str, base_domain: &str) -> String {
    format!("{cluster}.{}", base_domain.trim_end_matches('.')).to_ascii_lowercase()
}

/// `host` is an address or a name.
pub fn api_url(host: &str) -> String {
    match host.parse() {
        Ok(address) => format!("https://{}", SocketAddr::new(address, API_PORT)),
        Err(_) => format!("https://{host}:{API_PORT}"),
    }
}

/// The user that a host's certificate names.
pub fn host_user(name: &str, id: HostId) -> String {
    format!("formwork:host:{name}:{id}")
}

impl NodeSpec {
    /// A spec that was stored with no history stands at its generation.
    pub fn history(&self) -> History {
        self.history.clone().unwrap_or_else(|| History::starting_at(self.cluster.id, self.generation))
    }

    /// The release that this node is to run a part from.
    pub fn release_of(&self, part: Part) -> &Release {
        self.cluster.release_with(self.programs.versions.get(&part))
    }
}

impl ClusterLayout {
    /// The one of that version, or else the cluster's own.
    pub fn release_with(&self, version: Option<&String>) -> &Release {
        self.other_releases.iter().find(|release| Some(&release.version) == version).unwrap_or(&self.release)
    }

    /// The restore that has begun, and has not ended.
    pub fn running_restore(&self) -> Option<&RestoreNotice> {
        self.restore.as_ref().filter(|restore| restore.phase != RestorePhase::Done)
    }

    pub fn member(&self, name: &str) -> Option<&NodeLayout> {
        self.members.iter().find(|member| member.name == name)
    }

    pub fn control_planes(&self) -> impl Iterator<Item = &NodeLayout> {
        self.members.iter().filter(|member| member.control_plane)
    }

    /// The DNS zone of the cluster's names.
    pub fn zone(&self) -> String {
        zone(&self.name, &self.base_domain)
    }

    pub fn api_url(&self) -> String {
        api_url(&self.api_host)
    }
}

impl NodeLayout {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<> {
        std::iter::once(self.address).chain(self.secondary_address)
    }

    /// Whether it is being drained or let go.
    pub fn is_departing(&self) -> bool {
        self.drain.is_some() || self.phase == Phase::Leaving
    }

    /// The user that its host certificate names.
    pub fn host_user(&self) -> String {
        host_user(&self.name, self.host_id)
    }
}
