//! The little that matters here of Kubernetes' objects, each read from its JSON as the API serves it.

use std::{fmt, net::IpAddr};

use ipnet::IpNet;
use serde::Deserialize;

use crate::{
    addresses::subtract,
    selector::{Labels, Selector},
};

/// A namespace's own name has an empty `namespace`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(default)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

impl Name {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Any of these objects, with its name.
#[derive(Deserialize)]
pub struct Named {
    pub metadata: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Metadata {
    uid: String,
    labels: Labels,
    annotations: Annotations,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
struct Annotations {
    /// The uid by which its kubelet knows a static pod.
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror_of: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Namespace {
    metadata: Metadata,
}

impl Namespace {
    pub(crate) fn labels(&self) -> &Labels {
        &self.metadata.labels
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "PodObject")]
pub struct Pod {
    /// As its kubelet knows it.
    pub(crate) uid: String,
    pub(crate) labels: Labels,
    /// In the pod network. One that has ended, or uses its host's network, has none.
    pub addresses: Vec<IpAddr>,
    pub host_addresses: Vec<IpAddr>,
    pub uses_host_network: bool,
    named_ports: Vec<ContainerPort>,
}

impl Pod {
    pub(crate) fn ports_named<'a>(&'a self, name: &'a str, protocol: Protocol) -> impl Iterator<Item = u16> + 'a {
        let named = self.named_ports.iter().filter(move |port| port.name == name && port.protocol == protocol);
        named.map(|port| port.container_port)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodObject {
    metadata: Metadata,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    host_network: bool,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    ports: Vec<ContainerPort>,
    restart_policy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPort {
    name: String,
    protocol: Protocol,
    container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<Ip>,
    #[serde(rename = "hostIPs")]
    host_ips: Vec<Ip>,
}

#[derive(Deserialize)]
struct Ip {
    ip: String,
}

impl From<PodObject> for Pod {
    fn from(PodObject { metadata, spec, status }: PodObject) -> Self {
        let parse = |all: &[Ip]| all.iter().filter_map(|entry| entry.ip.parse().ok()).collect();
        // A pod that has ended still shows its addresses, which another may have by now.
        let has_ended = matches!(status.phase.as_str(), "Succeeded" | "Failed");
        let sidecars = spec.init_containers.into_iter().filter(|container| container.restart_policy == "Always");
        let ports = spec.containers.into_iter().chain(sidecars).flat_map(|container| container.ports);
        Self {
            uid: metadata.annotations.mirror_of.unwrap_or(metadata.uid),
            labels: metadata.labels,
            addresses: if has_ended || spec.host_network { Vec::new() } else { parse(&status.pod_ips) },
            host_addresses: parse(&status.host_ips),
            uses_host_network: spec.host_network,
            named_ports: ports.filter(|port| !port.name.is_empty()).collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) enum Direction {
    Ingress,
    Egress,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Policy {
    spec: PolicySpec,
}

/// The API fills in `policyTypes`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PolicySpec {
    pod_selector: Selector,
    policy_types: Vec<Direction>,
    ingress: Vec<Rule>,
    egress: Vec<Rule>,
}

impl Policy {
    /// `None` if it does not isolate such a pod of its namespace in that direction.
    pub(crate) fn rules_for(&self, pod: &Pod, direction: Direction) -> Option<&[Rule]> {
        let spec = &self.spec;
        let applies = spec.policy_types.contains(&direction) && spec.pod_selector.matches(&pod.labels);
        applies.then_some(match direction {
            Direction::Ingress => &spec.ingress,
            Direction::Egress => &spec.egress,
        })
    }
}

/// No peers stands for every peer, and no ports for all traffic.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Rule {
    #[serde(rename = "from", alias = "to")]
    pub peers: Vec<Peer>,
    pub ports: Vec<RulePort>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Peer {
    pub pod_selector: Option<Selector>,
    pub namespace_selector: Option<Selector>,
    pub ip_block: Option<IpBlock>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct IpBlock {
    cidr: String,
    #[serde(default)]
    except: Vec<String>,
}

impl IpBlock {
    /// None at all if any part is written in a way that leaves its meaning open.
    pub fn networks(&self) -> Vec<IpNet> {
        let parse = |text: &String| text.parse().ok().as_ref().map(IpNet::trunc);
        let exceptions: Option<Vec<IpNet>> = self.except.iter().map(parse).collect();
        parse(&self.cidr).zip(exceptions).map_or(Vec::new(), |(network, exceptions)| subtract(network, &exceptions))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RulePort {
    pub protocol: Protocol,
    pub port: Option<NumberOrName>,
    pub end_port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub(crate) enum NumberOrName {
    Number(u16),
    Name(String),
}
