//! Asks one of this node's services whether it works.

use std::net::Ipv4Addr;

use crate::node::{
    Node, etcd,
    https::{Trouble, url},
    images, ports,
};

pub async fn probe(node: &Node, service: &str) -> Result<(), Trouble> {
    let own = node.me.address;
    let loopback = Ipv4Addr::LOCALHOST.into();
    let (base, path) = match service {
        "etcd" => return etcd::probe(node, &node.me).await,
        "containerd" => return probe_containerd(node).await,
        "kube-apiserver" => (url("https", loopback, ports::API), "readyz"),
        "kube-controller-manager" => (url("https", own, ports::CONTROLLER_MANAGER), "healthz"),
        "kube-scheduler" => (url("https", own, ports::SCHEDULER), "healthz"),
        "kubelet" => (url("http", loopback, ports::KUBELET_HEALTH), "healthz"),
        "kube-proxy" => (url("http", own, ports::PROXY_HEALTH), "livez"),
        "coredns" => (url("http", own, ports::DNS_READY), "ready"),
        _ => return Err(Trouble::Unwell("has no probe".into())),
    };
    node.anonymous.probe(&format!("{base}/{path}")).await.map(drop)
}

/// containerd runs on when it cannot load the plugin that serves the kubelet.
async fn probe_containerd(node: &Node) -> Result<(), Trouble> {
    let listed = tokio::time::timeout(std::time::Duration::from_secs(5), images::ctr(node, &["plugins", "list"])).await;
    let Ok(Ok(listed)) = listed else { return Err(Trouble::Silent) };
    let is_working_cri = |line: &str| {
        matches!(line.split_whitespace().collect::<Vec<_>>()[..], ["io.containerd.grpc.v1", "cri", .., "ok"])
    };
    if listed.lines().any(is_working_cri) {
        Ok(())
    } else {
        Err(Trouble::Unwell("has not loaded its CRI plugin".into()))
    }
}
