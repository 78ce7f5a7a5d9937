//! Asks one of this node's services whether it works.

use std::{net::Ipv4Addr, time::Duration};

use formwork_api::node::vitals::NodeService;
use jiff::Timestamp;
use serde_json::Value;
use tokio::{io::AsyncReadExt, net::UnixStream};

use crate::{
    kubernetes::{Api, NODES},
    node::{
        Node,
        certificates::Leaf,
        etcd,
        https::{Trouble, url},
        images, ports,
    },
    state::CONTAINERD_SOCKET,
};

/// A service that an earlier agent started has the longest `uptime`.
pub async fn probe(node: &Node, service: &str, uptime: Duration) -> Result<(), Trouble> {
    let is_restarted = node.is_installed() && uptime < Duration::MAX;
    match service.parse().map_err(|_| Trouble::Unwell("has no probe".into()))? {
        NodeService::Containerd => probe_containerd(node, is_restarted).await,
        NodeService::Kubelet if is_restarted => {
            ask(node, NodeService::Kubelet).await?;
            probe_kubelets_node(node, uptime).await
        }
        other => ask(node, other).await,
    }
}

/// Only what the service says of itself, which is cheap enough to ask all the time.
pub async fn ask(node: &Node, service: NodeService) -> Result<(), Trouble> {
    let own = node.me.address;
    let loopback = Ipv4Addr::LOCALHOST.into();
    let (base, path) = match service {
        NodeService::Etcd => return etcd::probe(node, &node.me).await,
        NodeService::Containerd => return greet_containerd().await,
        NodeService::ApiServer => (url("https", loopback, ports::API), "readyz"),
        NodeService::ControllerManager => (url("https", own, ports::CONTROLLER_MANAGER), "healthz"),
        NodeService::Scheduler => (url("https", own, ports::SCHEDULER), "healthz"),
        NodeService::Kubelet => (url("http", loopback, ports::KUBELET_HEALTH), "healthz"),
        NodeService::Proxy => (url("http", own, ports::PROXY_HEALTH), "livez"),
        NodeService::Dns => (url("http", own, ports::DNS_READY), "ready"),
    };
    node.anonymous.probe(&format!("{base}/{path}")).await.map(drop)
}

/// The kernel accepts a connection for a process that hangs, but only a gRPC server that runs sends its settings.
async fn greet_containerd() -> Result<(), Trouble> {
    let mut stream = UnixStream::connect(CONTAINERD_SOCKET).await.map_err(|_| Trouble::Refused)?;
    let greeting = tokio::time::timeout(Duration::from_secs(2), stream.read_u8()).await;
    greeting.map_err(|_| Trouble::Silent)?.map(drop).map_err(|_| Trouble::Refused)
}

/// A kubelet passes its own probe whether or not the API hears from it.
async fn probe_kubelets_node(node: &Node, uptime: Duration) -> Result<(), Trouble> {
    let api = Api::new(node.spec.cluster.api_url(), &node.state, Leaf::Kubelet.path(node));
    let get = async |path: String| {
        let answer = tokio::time::timeout(Duration::from_secs(3), api.get::<Value>(&path)).await;
        answer.map_err(|_| Trouble::Silent)?.map_err(|error| Trouble::Unwell(format!("cannot read its Node ({error})")))
    };
    let name = &node.me.name;
    let lease = get(format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}")).await?;
    let renewed = lease["spec"]["renewTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    if renewed.is_none_or(|renewed| Timestamp::now().duration_since(renewed).unsigned_abs() > uptime) {
        return Err(Trouble::Unwell("has not renewed its Node's lease since it started".into()));
    }
    let object = get(format!("{NODES}/{name}")).await?;
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    match conditions.find(|condition| condition["type"] == "Ready") {
        // A network that the user supplies may be missing for good.
        Some(ready) if ready["status"] == "True" || node.spec.cluster.overlay.is_none() => Ok(()),
        ready => {
            let why = ready.and_then(|ready| ready["message"].as_str()).unwrap_or_default();
            Err(Trouble::Unwell(format!("has a Node that is not Ready: {why}")))
        }
    }
}

/// containerd runs on when it cannot load the plugin that serves the kubelet.
async fn probe_containerd(node: &Node, is_restarted: bool) -> Result<(), Trouble> {
    let listed = tokio::time::timeout(Duration::from_secs(5), images::ctr(node, &["plugins", "list"])).await;
    let Ok(Ok(listed)) = listed else { return Err(Trouble::Silent) };
    let is_working_cri = |line: &str| {
        matches!(line.split_whitespace().collect::<Vec<_>>()[..], ["io.containerd.grpc.v1", "cri", .., "ok"])
    };
    if !listed.lines().any(is_working_cri) {
        return Err(Trouble::Unwell("has not loaded its CRI plugin".into()));
    }
    if is_restarted {
        let trial = tokio::time::timeout(Duration::from_secs(30), images::run_trial(node)).await;
        trial
            .map_err(|_| Trouble::Silent)?
            .map_err(|error| Trouble::Unwell(format!("cannot run a container: {error:#}")))?;
    }
    Ok(())
}
