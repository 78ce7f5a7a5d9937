//! A host's hardware, as the `inventory` step reports it.

use serde::{Deserialize, Serialize};

use crate::nullable;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inventory {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub hostname: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub bmc_address: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub bmc_v6address: String,
    #[serde(deserialize_with = "nullable")]
    pub interfaces: Vec<Interface>,
    #[serde(deserialize_with = "nullable")]
    pub disks: Vec<Disk>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot: Option<Boot>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_vendor: Option<SystemVendor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Cpu>,
    #[serde(deserialize_with = "nullable")]
    pub gpus: Vec<Gpu>,
    #[serde(deserialize_with = "nullable")]
    pub routes: Vec<Route>,
    /// `none`, `1.2` or `2.0`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub tpm_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub truncation: Option<Truncation>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Interface {
    pub name: String,
    /// `physical`, `vlan`, `bond`, or the kernel's name for another kind of link.
    #[serde(rename = "type")]
    pub kind: String,
    pub mac_address: String,
    /// Each with its prefix length.
    #[serde(deserialize_with = "nullable")]
    pub ipv4_addresses: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    pub ipv6_addresses: Vec<String>,
    pub mtu: i64,
    pub has_carrier: bool,
    pub speed_mbps: i64,
    #[serde(deserialize_with = "nullable")]
    pub flags: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub vendor: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub product: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub biosdevname: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub client_id: String,
    /// Formwork's agent only: the ports of a bond or bridge, or the parent of a VLAN.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lower: Vec<String>,
    /// Formwork's agent only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan_id: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Disk {
    /// A stable path to the disk where it has one, else `/dev/<name>`.
    pub id: String,
    pub name: String,
    /// `HDD`, `SSD`, `Multipath`, `iSCSI`, `FC`, `RAID`, `LVM`, `ODD`, `virtual` and so on.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub drive_type: String,
    pub size_bytes: u64,
    pub bootable: bool,
    pub removable: bool,
    pub has_uuid: bool,
    pub is_installation_media: bool,
    #[serde(deserialize_with = "nullable")]
    pub installation_eligibility: Eligibility,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub path: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub by_path: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub by_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub hctl: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub vendor: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub model: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub wwn: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub serial: String,
    #[serde(rename = "partitionTypes", skip_serializing_if = "String::is_empty")]
    pub partition_types: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub smart: String,
    /// Comma-separated names of the devices built on this one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub holders: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io_perf: Option<IoPerf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iscsi: Option<Iscsi>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Eligibility {
    pub eligible: bool,
    #[serde(deserialize_with = "nullable")]
    pub not_eligible_reasons: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IoPerf {
    pub sync_duration: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Iscsi {
    pub host_ip_address: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Boot {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub current_boot_mode: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pxe_interface: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub command_line: String,
    /// `Unknown`, `NotSupported`, `Enabled` or `Disabled`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub secure_boot_state: String,
    /// `persistent` or `ephemeral`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub device_type: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SystemVendor {
    pub manufacturer: String,
    pub product_name: String,
    pub serial_number: String,
    #[serde(rename = "virtual")]
    pub is_virtual: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub physical_bytes: u64,
    pub usable_bytes: u64,
    /// `dmidecode`, `ghw` or `meminfo`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub physical_bytes_method: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cpu {
    pub count: u32,
    pub frequency: f64,
    pub model_name: String,
    pub architecture: String,
    #[serde(deserialize_with = "nullable")]
    pub flags: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub vendor: String,
    pub vendor_id: String,
    pub device_id: String,
    pub name: String,
    pub address: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Route {
    pub interface: String,
    /// `0.0.0.0` or `::` for a default route.
    pub destination: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub gateway: String,
    /// The kernel's address family: 2 or 10.
    pub family: i32,
    pub metric: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Truncation {
    /// `partial` or `full`.
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(deserialize_with = "nullable")]
    pub reasons: Vec<String>,
}
