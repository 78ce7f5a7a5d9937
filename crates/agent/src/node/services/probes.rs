//! Asks one of this node's services whether it works.

use std::{net::Ipv4Addr, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    kubernetes::{Api, NODES},
    node::{
        Node,
        certificates::Leaf,
        etcd,
        https::{Trouble, url},
        images, ports,
    },
};

/// A service that an earlier agent started has the longest `uptime`.
pub async fn probe(node: &Node, service: &str, uptime: Duration) -> Result<(), Trouble> {
    let own = node.me.address;
    let loopback = Ipv4Addr::LOCALHOST.into();
    let is_restarted = node.is_installed() && uptime < Duration::MAX;
    let (base, path) = match service {
        "etcd" => return etcd::probe(node, &node.me).await,
        "containerd" => return probe_containerd(node, is_restarted).await,
        "kube-apiserver" => (url("https", loopback, ports::API), "readyz"),
        "kube-controller-manager" => (url("https", own, ports::CONTROLLER_MANAGER), "healthz"),
        "kube-scheduler" => (url("https", own, ports::SCHEDULER), "healthz"),
        "kubelet" => (url("http", loopback, ports::KUBELET_HEALTH), "healthz"),
        "kube-proxy" => (url("http", own, ports::PROXY_HEALTH), "livez"),
        "coredns" => (url("http", own, ports::DNS_READY), "ready"),
        _ => return Err(Trouble::Unwell("has no probe".into())),
    };
    node.anonymous.probe(&format!("{base}/{path}")).await?;
    if service == "kubelet" && is_restarted { probe_kubelets_node(node, uptime).await } else { Ok(()) }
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
