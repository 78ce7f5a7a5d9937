//! What a node says of its own health, and of its paths to its peers.

use std::net::IpAddr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{formation::Purpose, words};

/// The annotation of a Node that holds its [`Vitals`], for the node that speaks for the cluster.
pub const ANNOTATION: &str = "formwork.internal/vitals";

words! {
    /// Each comes after those that it needs.
    NodeService {
        Etcd = "etcd",
        ApiServer = "kube-apiserver",
        ControllerManager = "kube-controller-manager",
        Scheduler = "kube-scheduler",
        Containerd = "containerd",
        Kubelet = "kubelet",
        Proxy = "kube-proxy",
        Dns = "coredns",
    }
}

/// It holds only what has been seen several times in a row, so it changes seldom.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Vitals {
    pub activity: Activity,
    pub services: Vec<ServiceVitals>,
    pub defects: Vec<Defect>,
    pub failed_probes: Vec<FailedProbe>,
    /// The VIPs and the Services' addresses that it has held for longer than a handover takes.
    pub addresses_held: Vec<IpAddr>,
}

words! {
    #[derive(Default)]
    Activity {
        #[default]
        Steady = "steady",
        /// The host has booted, and its services have yet to work.
        Starting = "starting",
        /// It restarts services on purpose, for new settings, programs or certificates.
        Restarting = "restarting",
        /// It has been told to reboot.
        Rebooting = "rebooting",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceVitals {
    pub name: NodeService,
    pub state: ServiceState,
    /// What its probe has found, or what it waits for, as the end of a sentence.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// How often it has ended unasked since the agent started.
    #[serde(default)]
    pub restarts: u32,
    /// From its own log.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub last_error: String,
}

words! {
    ServiceState {
        Healthy = "healthy",
        /// It has only just failed its probe, or only just passed it again.
        Unproven = "unproven",
        /// It is not started, for want of something else.
        Waiting = "waiting",
        /// It ends each time that it is started.
        Exiting = "exiting",
        /// It runs, and says that it does not work.
        Unhealthy = "unhealthy",
        /// It runs, and does not answer.
        Hung = "hung",
    }
}

impl ServiceState {
    pub fn has_failed(self) -> bool {
        !matches!(self, Self::Healthy | Self::Unproven)
    }
}

words! {
    /// What a directory of a node is for.
    DiskUse {
        Etcd = "etcd",
        Images = "images",
        Pods = "pods",
        Logs = "logs",
        Agent = "agent",
    }
}

/// What a node has found wrong with itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Defect {
    AddressMissing {
        address: IpAddr,
        /// Those that it has instead.
        present: Vec<IpAddr>,
    },
    LinkDown {
        link: String,
        network: Purpose,
    },
    /// Another machine answers for an address of this node's.
    AddressTaken {
        address: IpAddr,
        mac: String,
    },
    /// It had one when the agent started, or since.
    DefaultRouteLost {
        /// As `ip route` would show it.
        route: String,
    },
    /// These pods, as `namespace/name`, have a link on the host and no route into it.
    PodsUnrouted {
        pods: Vec<String>,
    },
    DiskFull {
        used_for: DiskUse,
        path: String,
        free_bytes: u64,
        lacks_inodes: bool,
    },
    DiskFailing {
        used_for: DiskUse,
        path: String,
        error: String,
    },
    DiskSlow {
        used_for: DiskUse,
        path: String,
        sync_millis: u64,
    },
    MemoryShort {
        available_bytes: u64,
    },
    TooManyProcesses {
        most: u64,
    },
    TooManyConnections {
        most: u64,
    },
    /// The namespace that stands in for a pod cannot be given a network.
    NoPodNetwork {
        error: String,
    },
    /// A packet from that namespace is not forwarded, not even back to it.
    NoForwarding,
    /// From there, the node's CoreDNS gives no address for the API's Service.
    NoDns,
    /// From there, the API's Service does not answer.
    NoServices,
    /// From the host, the cluster's address of the API does not.
    NoApi {
        trouble: String,
    },
    NodeDeleted,
    /// Its kubelet has set a condition that keeps pods away.
    NodeCondition {
        condition: String,
        message: String,
    },
}

/// One way of trying a peer. Each needs an answer, so it fails whichever direction is blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    /// Stands for all the others, when nothing at all comes back.
    Anything,
    Ping(Purpose),
    Tcp(u16),
    /// The peer's agent answers this one.
    Vrrp,
    /// A request as the API server makes it.
    Kubelet,
    /// A ping from the host to the peer's end of the tunnel.
    Tunnel,
    /// A ping between the namespaces that stand in for pods.
    Pod,
    /// The same with the largest packet that a pod may send.
    FullSize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailedProbe {
    pub peer: String,
    pub check: Check,
    pub failure: Failure,
    /// It has failed for so long that the other end has had time to say what it sees.
    pub is_lasting: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Failure {
    Unanswered,
    Refused,
    /// The sender's own firewall did not let it out.
    Forbidden,
    /// With the end of a sentence about the peer's service.
    Answered(String),
}

/// A node's measurements. They are brought up to date once a minute, and with each change of its [`Vitals`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Readings {
    pub disks: Vec<DiskReading>,
    /// Of a small write followed by `fdatasync`: beside etcd's data, or on a worker beside the agent's.
    pub sync_micros: u64,
    pub memory_bytes: u64,
    pub memory_available_bytes: u64,
    /// Threads count too, as they do towards the limit.
    pub processes: u64,
    pub most_processes: u64,
    pub links: Vec<LinkReading>,
    pub clock_is_synchronised: bool,
    /// When the first of the node's own certificates ends.
    #[schemars(with = "Option<String>")]
    pub certificates_expire_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DiskReading {
    pub used_for: DiskUse,
    pub path: String,
    pub size_bytes: u64,
    pub free_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LinkReading {
    pub name: String,
    pub has_carrier: bool,
    pub mtu: u32,
    pub addresses: Vec<IpAddr>,
}

impl Vitals {
    pub fn service(&self, name: NodeService) -> Option<&ServiceVitals> {
        self.services.iter().find(|service| service.name == name)
    }
}

/// `GET /clusters/{cluster}/v1/admin/cluster/members/{id}/health`: what one node last said of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeHealth {
    /// The summary of each fault that is on this node.
    pub faults: Vec<String>,
    /// Absent while the node is silent.
    pub vitals: Option<Vitals>,
    pub readings: Option<Readings>,
    /// How far its clock is ahead of the server's.
    pub clock_offset_seconds: Option<i64>,
}
