//! The formation API: a cluster's networks, its members, and the machines that ask to join it.
//!
//! | Route, under `[/clusters/{cluster}]/v1/admin/cluster` | Takes | Gives |
//! |---|---|---|
//! | `GET`, `PUT /networks` | [`Formation`] | [`Formation`] |
//! | `PUT /networks/{purpose}/mtu` | [`MtuRequest`] | [`Formation`] |
//! | `GET /members` | | a list of [`Member`] |
//! | `PUT /members/{id}/links` | [`Placement`] | [`Placement`] |
//! | `DELETE /members/{id}`, `POST /members/{id}/cancel-removal`, `POST /members/{id}/recover` | | [`Member`] |
//! | `POST /reset` | [`ResetRequest`] | |
//! | `GET /findings` | | a list of [`Finding`] |
//! | `GET`, `POST /join-tokens`, `DELETE /join-tokens/{id}` | [`JoinTokenRequest`] | [`JoinToken`] |
//! | `GET /joins`, `GET /joins/{id}`, `POST /joins/{id}/reject` | | [`Join`] |
//! | `POST /joins/{id}/approve` | [`Approval`], or nothing | [`Join`] |
//!
//! What is absent is left out, never null.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ClusterId, HostId, InfraEnvId, agent::inventory::Inventory, installer::FieldError, vocabulary::Severity, words,
};

words! {
    /// What a link carries. `provider` is the uplink of VMs, and has no network of the cluster's.
    Purpose { Mgmt = "mgmt", Storage = "storage", Overlay = "overlay", Provider = "provider" }
}

words! {
    Topology { Bridged = "bridged", RoutedHost = "routed-host" }
}

words! {
    VipKind {
        Api = "api",
        Ingress = "ingress",
        Console = "console",
        Dns = "dns",
        Registry = "registry",
        ProviderGw = "providerGw",
    }
}

words! {
    MemberRole { ControlPlane = "control-plane", Worker = "worker" }
}

words! {
    #[derive(Default)]
    BondMode {
        #[default]
        ActiveBackup = "active-backup",
        Lacp = "802.3ad",
        RoundRobin = "balance-rr",
        Xor = "balance-xor",
    }
}

/// What a cluster's founder chose for the cluster as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Formation {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A plan, not a cap. 3 unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub planned_control_plane_size: Option<i64>,
    /// In the order mgmt, storage, overlay. A purpose with no network rides mgmt.
    pub networks: Vec<Network>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_vlan: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_topology: Option<Topology>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_upstream_interface: Option<String>,
    /// `mgmt` or `provider`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_upstream_purpose: Option<Purpose>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transit_cidr: Option<String>,
    /// Absent: the first address of `transitCidr`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_gateway_ip: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub floating_ranges: Vec<String>,
    /// Where the LAN's router sends the floating ranges of a routed-host cluster: `vips.providerGw`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub floating_ip_next_hop: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vips: Option<Vips>,
    /// In the other family of a dual-stack cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secondary_vips: Option<Vips>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub recorded_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    pub purpose: Purpose,
    pub cidr: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secondary_cidr: Option<String>,
    /// No member is given this address. That of mgmt becomes the default route of a member that has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    /// The 802.1Q tag; 0 or absent is untagged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vlan: Option<i64>,
    /// The least MTU of a link that carries it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mtu: Option<i64>,
}

/// Addresses in the mgmt network. `api` and `ingress` are required.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Vips {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ingress: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub console: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registry: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_gw: Option<String>,
}

impl Vips {
    pub fn slot(&mut self, kind: VipKind) -> &mut Option<String> {
        match kind {
            VipKind::Api => &mut self.api,
            VipKind::Ingress => &mut self.ingress,
            VipKind::Console => &mut self.console,
            VipKind::Dns => &mut self.dns,
            VipKind::Registry => &mut self.registry,
            VipKind::ProviderGw => &mut self.provider_gw,
        }
    }

    /// Those that are set.
    pub fn each(&self) -> Vec<(VipKind, String)> {
        let mut own = self.clone();
        VipKind::ALL.iter().filter_map(|&kind| Some((kind, own.slot(kind).take()?))).collect()
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MtuRequest {
    pub mtu: i64,
}

/// One of a machine's links: an interface that it has, or a bond to make, which `interface` may name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Link {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interface: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bond: Option<Bond>,
    pub purposes: Vec<Purpose>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Bond {
    pub ports: Vec<String>,
    #[serde(default)]
    pub mode: BondMode,
}

/// A machine's own addresses in the mgmt network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Mgmt {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secondary_address: Option<String>,
}

/// How a machine meets the cluster's networks. What is left out is as proposed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Placement {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mgmt: Option<Mgmt>,
}

/// What is left out is as proposed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Approval {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<MemberRole>,
    #[serde(flatten)]
    pub placement: Placement,
    /// The disks to wipe. A proposal never names one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<DiskToWipe>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DiskToWipe {
    /// Its id or path in the inventory. Without it, the disk is found by `confirm`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Its serial, or its id if it has none.
    pub confirm: String,
}

words! {
    MemberHealth {
        Healthy = "healthy",
        /// It reports, and one of its services does not work.
        Unhealthy = "unhealthy",
        Silent = "silent",
        Joining = "joining",
        Leaving = "leaving",
        /// It runs no agent of Formwork's, or is not installed.
        Unknown = "unknown",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub id: HostId,
    pub name: String,
    /// Its own for as long as it is a member; the founder's is 0. It decides the member's pod ranges.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<u16>,
    pub role: MemberRole,
    pub health: MemberHealth,
    /// For each purpose that has a network, the primary family first.
    pub addresses: BTreeMap<Purpose, Vec<IpAddr>>,
    pub links: Vec<Link>,
    /// Those that it holds now.
    pub vips: Vec<VipKind>,
    /// While it is being removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removal: Option<Removal>,
    /// Whether it is drained, or being drained, to stay a member.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_maintenance: bool,
}

/// How a member's removal stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Removal {
    /// What keeps it from going on until somebody acts, such as a disruption budget.
    pub blocked_by: Vec<String>,
    /// What it waits for that should pass by itself, such as a pod that is ending.
    pub waiting_for: Vec<String>,
    /// The persistent volumes whose data is on this member alone.
    pub stranded_volumes: Vec<String>,
}

impl Removal {
    pub fn is_held_up(&self) -> bool {
        !self.blocked_by.is_empty() || !self.waiting_for.is_empty()
    }
}

/// Asks to erase an installed Kubernetes cluster from its nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResetRequest {
    /// The cluster's name, as proof that this is the one meant.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// Such as `FEWER_MEMBERS_THAN_PLANNED`.
    pub code: String,
    pub severity: Severity,
    /// The member's name, if it is about one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct JoinTokenRequest {
    /// A day unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JoinToken {
    pub id: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub expires_at: Timestamp,
    /// What `formwork join` takes. It is shown only when it is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

/// What a join token holds: [`Invitation::PREFIX`], then this as JSON in URL-safe base64.
#[derive(Clone, Serialize, Deserialize)]
pub struct Invitation {
    pub url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_pin: Option<String>,
    pub cluster: ClusterId,
    pub infra_env: InfraEnvId,
    pub secret: String,
}

impl Invitation {
    pub const PREFIX: &str = "fwj1.";
}

words! {
    JoinState {
        Waiting = "waiting",
        /// Its links are on trial.
        Proving = "proving",
        /// Proven, and waiting for another control-plane node to finish joining or leaving.
        Queued = "queued",
        Joining = "joining",
        Joined = "joined",
        Failed = "failed",
        Rejected = "rejected",
    }
}

/// A machine that has asked to join.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Join {
    pub id: HostId,
    pub name: String,
    pub state: JoinState,
    /// What it is doing, or what holds it back.
    pub info: String,
    /// Of its key. The machine prints the same.
    pub fingerprint: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub requested_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<serde_json::Value>")]
    pub inventory: Option<Inventory>,
    /// What an empty approval means. Absent until the machine has described itself, and once it is approved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposal: Option<Approval>,
    /// Those that it has been given, or would be by the proposal.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<Purpose, Vec<IpAddr>>,
    /// Why the last trial of its links refused it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<FieldError>,
}
