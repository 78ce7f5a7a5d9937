//! What nodes send each other, and the step that proves that it gets through their firewalls.
//!
//! In that step every host sends probes to its peers' ports, and watches for those that are meant for its own. So it
//! is the host behind the firewall that reports, and nothing has to listen on a port.

use std::{fmt, net::IpAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::spec::API_PORT;
use crate::HostId;

pub const ETCD_PORT: u16 = 2379;
pub const ETCD_PEER_PORT: u16 = 2380;
pub const OVERLAY_PORT: u16 = 4789;
pub const KUBELET_PORT: u16 = 10250;
pub const DNS_READY_PORT: u16 = 10253;
pub const PROXY_HEALTH_PORT: u16 = 10256;
pub const CONTROLLER_MANAGER_PORT: u16 = 10257;
pub const SCHEDULER_PORT: u16 = 10259;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Port {
    Tcp(u16),
    Udp(u16),
    /// IP protocol 112, which has no ports.
    Vrrp,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(number) => write!(f, "{number}/tcp"),
            Self::Udp(number) => write!(f, "{number}/udp"),
            Self::Vrrp => f.write_str("IP protocol 112 (VRRP)"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeKind {
    /// Every node is at least this.
    Worker,
    ControlPlane,
}

impl NodeKind {
    pub fn of(control_plane: bool) -> Self {
        if control_plane { Self::ControlPlane } else { Self::Worker }
    }
}

/// Each port, with the least kind of node that sends to it and the least kind that has it.
const BETWEEN_NODES: [(Port, NodeKind, NodeKind); 10] = {
    use NodeKind::{ControlPlane, Worker};
    [
        (Port::Tcp(ETCD_PORT), ControlPlane, ControlPlane),
        (Port::Tcp(ETCD_PEER_PORT), ControlPlane, ControlPlane),
        (Port::Tcp(API_PORT), Worker, ControlPlane),
        (Port::Tcp(KUBELET_PORT), ControlPlane, Worker),
        (Port::Tcp(DNS_READY_PORT), ControlPlane, Worker),
        (Port::Tcp(PROXY_HEALTH_PORT), ControlPlane, Worker),
        (Port::Tcp(CONTROLLER_MANAGER_PORT), ControlPlane, ControlPlane),
        (Port::Tcp(SCHEDULER_PORT), ControlPlane, ControlPlane),
        (Port::Udp(OVERLAY_PORT), Worker, Worker),
        (Port::Vrrp, Worker, Worker),
    ]
};

/// All that one kind of node may send to another, in a cluster that has a pod network of ours and VIPs.
pub fn ports_between(from: NodeKind, to: NodeKind) -> impl Iterator<Item = Port> {
    BETWEEN_NODES.into_iter().filter(move |(_, sender, owner)| from >= *sender && to >= *owner).map(|(port, ..)| port)
}

/// What a host's own firewall is to let in, and through.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// The networks that the other nodes are in.
    pub node_networks: Vec<IpNet>,
    pub from_nodes: Vec<Port>,
    /// What the cluster's clients use.
    pub from_anywhere: Vec<Port>,
    pub pod_networks: Vec<IpNet>,
}

/// The argument of `port-check`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortCheck {
    /// The host's own, which it sends from and is sent to.
    pub address: IpAddr,
    pub peers: Vec<PortPeer>,
    /// Absent on a node, which admits what its spec needs.
    pub admit: Option<Traffic>,
    /// A pod network in which to try whether the host forwards.
    pub forward_in: Option<IpNet>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortPeer {
    pub id: HostId,
    pub name: String,
    pub address: IpAddr,
    pub send: Vec<Port>,
    pub expect: Vec<Port>,
}

/// The output of `port-check`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PortReport {
    pub blocked: Vec<Blocked>,
    /// Why firewalld, ufw or Docker's rules could not be told to admit the traffic.
    pub admission_fault: Option<String>,
    pub drops_forwarded: bool,
}

/// What one peer has sent, and the host has not received.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocked {
    pub peer: HostId,
    pub name: String,
    pub address: IpAddr,
    pub ports: Vec<Port>,
}
