//! Asks kubelets what their nodes and containers use.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::node::{
    Node,
    certificates::Leaf,
    https::{Https, url},
    ports,
};

/// About how often a kubelet measures.
pub const WINDOW: &str = "15s";
/// A busy kubelet takes seconds to list its containers.
const PATIENCE: Duration = Duration::from_secs(8);
const FRESH_FOR: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub node: Measured,
    pods: Vec<PodSummary>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSummary {
    pod_ref: PodRef,
    pub containers: Vec<Measured>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodRef {
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Measured {
    pub name: String,
    pub cpu: Cpu,
    memory: Memory,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cpu {
    pub time: String,
    usage_nano_cores: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Memory {
    working_set_bytes: Option<u64>,
}

impl Measured {
    /// `None` until the kubelet has measured both.
    pub fn usage(&self) -> Option<Value> {
        let bytes = self.memory.working_set_bytes.filter(|&bytes| bytes > 0)?;
        Some(json!({"cpu": format!("{}n", self.cpu.usage_nano_cores?), "memory": format!("{}Ki", bytes / 1024)}))
    }
}

impl Summary {
    pub fn pod(&self, namespace: &str, name: &str) -> Option<&PodSummary> {
        self.pods.iter().find(|pod| pod.pod_ref.name == name && pod.pod_ref.namespace == namespace)
    }
}

/// A kubelet's answer, or that it gave none, and since when that is known.
type Answer = (Option<Arc<Summary>>, Instant);

pub struct Kubelets {
    https: Https,
    answers: Mutex<HashMap<String, Answer>>,
}

impl Kubelets {
    pub fn new(node: &Node) -> Self {
        Self { https: Https::new(&node.spec.ca_certificate, Some(Leaf::Agent.path(node))), answers: Mutex::default() }
    }

    /// By the names of those of `nodes` that answer.
    pub async fn summaries(&self, node: &Node, nodes: Vec<String>) -> BTreeMap<String, Arc<Summary>> {
        self.answers.lock().retain(|_, (_, since)| since.elapsed() < FRESH_FOR);
        let asked: Vec<_> = nodes.into_iter().map(|name| self.summary(node, name)).collect();
        let answers: Vec<_> = stream::iter(asked).buffer_unordered(32).collect().await;
        answers.into_iter().flatten().collect()
    }

    async fn summary(&self, node: &Node, name: String) -> Option<(String, Arc<Summary>)> {
        if let Some((known, _)) = self.answers.lock().get(&name) {
            return Some((name, known.clone()?));
        }
        let base = url("https", node.spec.cluster.member(&name)?.address, ports::KUBELET);
        let text = self.https.get_within(&format!("{base}/stats/summary?only_cpu_and_memory=true"), PATIENCE).await;
        let summary: Option<Arc<Summary>> = text.ok().and_then(|text| serde_json::from_str(&text).ok());
        self.answers.lock().insert(name.clone(), (summary.clone(), Instant::now()));
        Some((name, summary?))
    }
}
