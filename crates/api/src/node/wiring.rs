//! How a host is attached to its cluster's networks, and the trial that proves it before it is kept.

use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::formation::{Bond, Purpose};

/// How long an agent keeps a trial's links without hearing from the server, in seconds.
pub const TRIAL_SECONDS: u32 = 45;

/// Where VMs attach to the provider network.
pub const BRIDGE: &str = "br-provider";

/// One purpose on one link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    pub purpose: Purpose,
    pub interface: String,
    /// Set if the agent makes `interface`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bond: Option<Bond>,
    /// 0 is untagged.
    pub vlan: u16,
    /// The least that the link must have.
    pub mtu: u32,
    pub addresses: Vec<IpNet>,
    /// The default route, for a host that has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<IpAddr>,
    /// Whether it ends in the provider bridge.
    #[serde(default)]
    pub bridged: bool,
}

impl Attachment {
    /// `eth0.20`, or `vlan20` where that is too long for the kernel.
    pub fn vlan_name(trunk: &str, id: u16) -> String {
        Some(format!("{trunk}.{id}")).filter(|name| name.len() <= 15).unwrap_or_else(|| format!("vlan{id}"))
    }
}

/// The argument of `link-trial`. The agent keeps these links for as long as it is given the step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub id: String,
    pub wiring: Vec<Attachment>,
    /// If another machine answers for one of these, the trial ends before the host takes any address.
    pub claims: Vec<(Purpose, IpAddr)>,
    /// Asked after too, so that the server can choose a free one next.
    pub spares: Vec<(Purpose, IpAddr)>,
    /// Each must answer a packet of its attachment's MTU.
    pub peers: Vec<(Purpose, IpAddr)>,
    /// Whether the peers are on trial too, and may need a moment.
    pub together: bool,
}

/// The output of `link-trial`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TrialReport {
    pub id: String,
    /// Why the links could not be set up.
    pub fault: Option<String>,
    pub no_carrier: Vec<Purpose>,
    /// The claims and spares that were answered for, each with the MAC.
    pub answered: Vec<(Purpose, IpAddr, String)>,
    pub shortfalls: Vec<Shortfall>,
}

/// A peer that a packet of full size did not reach.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shortfall {
    pub purpose: Purpose,
    pub peer: IpAddr,
    pub wanted: u32,
    /// The largest packet that did; 0 if none.
    pub passed: u32,
}
