//! The annotations of a Node through which it and the speaker tell each other of ports and volumes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::objects::Metadata;
use crate::{
    kubernetes::{Api, Error, NODES},
    mirror::{self, Kind, Mirror},
};

pub const KIND: Kind = Kind { group: "", name: "Node", plural: "nodes" };
/// The node writes it while the cluster has a LoadBalancer Service.
pub const PORTS: &str = "formwork.internal/ports-in-use";
/// The node writes it.
pub const VOLUMES: &str = "formwork.internal/volumes";
/// The speaker writes it.
pub const ORDERS: &str = "formwork.internal/volume-orders";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Port {
    pub port: u16,
    /// `TCP`, `UDP` or `SCTP`.
    pub protocol: String,
}

impl Port {
    pub fn new(port: u16, protocol: &str) -> Self {
        Self { port, protocol: protocol.to_ascii_uppercase() }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.port, self.protocol)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    Make,
    /// It has been made. If it is gone, no empty one may take its place.
    Keep,
    Erase,
}

/// A volume that has no order is kept as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub task: Task,
    pub bytes: u64,
    /// `namespace/name`, for whoever finds the volume without its cluster.
    pub claim: String,
}

/// By the volume's name.
pub type Orders = BTreeMap<String, Order>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct VolumeReport {
    /// What further volumes may take, in bytes.
    pub room: u64,
    /// Why it can make none.
    pub obstacle: Option<String>,
    pub volumes: BTreeMap<String, Held>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Held {
    /// The size of its file system.
    pub bytes: u64,
    /// What it takes of the node's disk, which is more while it grows.
    pub reserved: u64,
    pub state: VolumeState,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum VolumeState {
    #[default]
    Mounted,
    /// It grows once no pod uses it, and takes no new pod until then.
    AwaitsPods,
    Erased,
    /// With the end of a sentence about it.
    Failed(String),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "NodeObject")]
pub struct NodeView {
    pub is_ready: bool,
    pub ports: Option<BTreeSet<Port>>,
    pub volumes: Option<VolumeReport>,
    pub orders: Option<Orders>,
}

#[derive(Deserialize)]
struct NodeObject {
    metadata: Metadata,
    #[serde(default)]
    status: Value,
}

fn noted<T: DeserializeOwned>(metadata: &Metadata, key: &str) -> Option<T> {
    serde_json::from_str(metadata.annotation(key)?).ok()
}

pub fn is_ready(status: &Value) -> bool {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

impl From<NodeObject> for NodeView {
    fn from(NodeObject { metadata, status }: NodeObject) -> Self {
        Self {
            is_ready: is_ready(&status),
            ports: noted(&metadata, PORTS),
            volumes: noted(&metadata, VOLUMES),
            orders: noted(&metadata, ORDERS),
        }
    }
}

/// By their names, once they have been listed.
pub fn by_name(nodes: &mut watch::Receiver<Mirror<NodeView>>) -> Option<BTreeMap<String, NodeView>> {
    let nodes = nodes.borrow_and_update();
    Some(nodes.objects.as_ref()?.iter().map(|(name, view)| (name.name.clone(), view.clone())).collect())
}

/// With no `value`, the annotation is removed.
pub async fn annotate(api: &Api, node: &str, key: &str, value: Option<&impl Serialize>) -> Result<(), Error> {
    let text = value.map(|value| json!(value).to_string());
    api.merge(&format!("{NODES}/{node}"), &json!({"metadata": {"annotations": {key: text}}})).await
}

/// This node's own object, as its kubelet may read and annotate it.
pub struct OwnNode<'a> {
    pub api: &'a Api,
    pub name: String,
    pub mirror: watch::Sender<Mirror<NodeView>>,
}

impl<'a> OwnNode<'a> {
    pub fn new(api: &'a Api, name: &str) -> Self {
        Self { api, name: name.into(), mirror: mirror::channel() }
    }

    pub async fn follow(&self) {
        mirror::follow_selected(self.api, &KIND, &format!("metadata.name={}", self.name), &self.mirror).await;
    }

    /// `None` until the API has shown it.
    pub fn view(&self) -> Option<NodeView> {
        self.mirror.borrow().objects.as_ref()?.values().next().cloned()
    }
}
