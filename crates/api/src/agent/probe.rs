//! Arguments and outputs of the steps that probe a host's surroundings.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::{
    HostId, nullable,
    vocabulary::{VipType, VipVerification},
};

/// One entry of the `connectivity-check` argument, which is a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer<Nics = Vec<PeerNic>> {
    pub host_id: HostId,
    pub nics: Nics,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerNic {
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub mac: String,
    pub ip_addresses: Vec<IpAddr>,
}

/// That of a large cluster has thousands of short texts, which are held without an allocation each.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConnectivityReport {
    #[serde(deserialize_with = "nullable")]
    pub remote_hosts: Vec<RemoteHost>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RemoteHost {
    pub host_id: HostId,
    #[serde(deserialize_with = "nullable")]
    pub l2_connectivity: Vec<L2Result>,
    #[serde(deserialize_with = "nullable")]
    pub l3_connectivity: Vec<L3Result>,
    #[serde(deserialize_with = "nullable")]
    pub mtu_report: Vec<MtuResult>,
}

/// One answer, or the lack of any, to ARP or neighbour discovery. Two MACs for one address are two results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct L2Result {
    pub outgoing_nic: CompactString,
    pub outgoing_ip_address: CompactString,
    pub remote_ip_address: CompactString,
    pub remote_mac: CompactString,
    pub successful: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct L3Result {
    pub outgoing_nic: CompactString,
    pub remote_ip_address: CompactString,
    pub successful: bool,
    pub average_rtt_ms: f64,
    pub packet_loss_percentage: f64,
}

/// Whether a packet as large as the outgoing link's MTU arrived unfragmented.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MtuResult {
    pub outgoing_nic: CompactString,
    pub remote_ip_address: CompactString,
    pub mtu_successful: bool,
    /// Formwork's agent only: the largest packet that did pass, when the full size did not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_mtu: Option<u32>,
}

/// One entry of the `verify-vips` argument and of its output; both are lists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VipProbe {
    pub vip: IpAddr,
    pub vip_type: VipType,
    /// In the output: `succeeded` when nothing answers at the address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verification: Option<VipVerification>,
    /// Formwork's agent only: the MAC that answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered_by: Option<String>,
}

/// One entry of the `free-network-addresses` output. The argument is a list of CIDRs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FreeAddresses {
    pub network: String,
    #[serde(deserialize_with = "nullable")]
    pub free_addresses: Vec<Ipv4Addr>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NtpRequest {
    /// Comma-separated; may be empty.
    pub ntp_source: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NtpReport {
    #[serde(deserialize_with = "nullable")]
    pub ntp_sources: Vec<NtpSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NtpSource {
    pub source_name: String,
    /// `synced`, `combined`, `not_combined`, `error`, `variable` or `unreachable`.
    pub source_state: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResolutionRequest {
    pub domains: Vec<Domain>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Domain {
    pub domain_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResolutionReport {
    #[serde(deserialize_with = "nullable")]
    pub resolutions: Vec<Resolution>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resolution {
    pub domain_name: String,
    #[serde(deserialize_with = "nullable")]
    pub ipv4_addresses: Vec<Ipv4Addr>,
    #[serde(deserialize_with = "nullable")]
    pub ipv6_addresses: Vec<Ipv6Addr>,
    #[serde(deserialize_with = "nullable")]
    pub cnames: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DiskSpeedReport {
    pub path: String,
    /// Milliseconds.
    pub io_sync_duration: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImagesReport {
    #[serde(deserialize_with = "nullable")]
    pub images: Vec<ImagePull>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImagePull {
    pub name: String,
    /// `success` or `failure`.
    pub result: String,
    pub size_bytes: f64,
    pub time: f64,
    /// Megabytes a second.
    pub download_rate: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DhcpLeases {
    pub api_vip_address: Ipv4Addr,
    pub ingress_vip_address: Ipv4Addr,
    #[serde(default)]
    pub api_vip_lease: String,
    #[serde(default)]
    pub ingress_vip_lease: String,
}

/// Whether a day-2 host could fetch its Ignition from the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ApiConnectivity {
    pub is_success: bool,
    pub url: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub download_error: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ignition: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TangConnectivity {
    pub is_success: bool,
    #[serde(deserialize_with = "nullable")]
    pub tang_server_response: Vec<serde_json::Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentUpgrade {
    pub agent_image: String,
    /// `success` or `failure`.
    pub result: String,
}
