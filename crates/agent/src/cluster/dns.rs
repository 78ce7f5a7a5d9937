//! The `kube-dns` Service. Pods do not need it, but many charts name it as their resolver.
//!
//! Its traffic stays on the node that it comes from, so it reaches the same CoreDNS as that node's pods ask directly.

use std::time::Duration;

use anyhow::Result;
use formwork_api::node::spec::{ClusterLayout, NodeLayout};
use serde_json::{Value, json};

use crate::{
    Complaint,
    kubernetes::{Api, unless_gone},
    node::{CurrentNode, network::dns_endpoint, ports},
};

const SERVICES: &str = "/api/v1/namespaces/kube-system/services";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices";
const NAME: &str = "kube-dns";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// The most endpoints that Kubernetes lets a slice have.
const SLICE_SIZE: usize = 1000;

pub async fn run(mut current: CurrentNode, api: &Api) {
    let mut complaint = Complaint::default();
    loop {
        let node = current.get();
        let published = complaint.note("publish the kube-dns Service", publish(&node.spec.cluster, api).await);
        current.changed_or_after(Duration::from_secs(if published.is_some() { 60 } else { 1 })).await;
    }
}

fn named_ports(port: u16) -> Value {
    json!([{"name": "dns", "protocol": "UDP", "port": port}, {"name": "dns-tcp", "protocol": "TCP", "port": port}])
}

/// A Service of that name which is the user's own is left alone.
async fn publish(cluster: &ClusterLayout, api: &Api) -> Result<()> {
    let service = match unless_gone(api.get::<Value>(&format!("{SERVICES}/{NAME}")).await)? {
        Some(service) => service,
        None => {
            let metadata = json!({"name": NAME, "labels": {"k8s-app": NAME, MANAGED_BY: "formwork"}});
            let spec = json!({"ports": named_ports(ports::DNS), "internalTrafficPolicy": "Local"});
            api.create(SERVICES, &json!({"metadata": metadata, "spec": spec})).await?
        }
    };
    let is_ours = service["metadata"]["labels"][MANAGED_BY] == "formwork" && service["spec"]["selector"].is_null();
    for (index, members) in cluster.members.chunks(SLICE_SIZE).enumerate() {
        let name = format!("{NAME}-formwork-{index}");
        let path = format!("{SLICES}/{name}");
        if is_ours {
            api.apply(&path, slice(&name, cluster, members).to_string()).await?;
        } else {
            unless_gone(api.delete(&path).await)?;
        }
    }
    Ok(())
}

fn slice(name: &str, cluster: &ClusterLayout, members: &[NodeLayout]) -> Value {
    let endpoint =
        |member: &NodeLayout| json!({"addresses": [dns_endpoint(cluster, member).ip()], "nodeName": member.name});
    let first = members.first().map(|member| dns_endpoint(cluster, member));
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/service-name": NAME, "endpointslice.kubernetes.io/managed-by": "formwork.internal"},
        },
        "addressType": if first.is_some_and(|address| address.is_ipv6()) { "IPv6" } else { "IPv4" },
        "ports": named_ports(first.map_or(ports::DNS, |address| address.port())),
        "endpoints": members.iter().map(endpoint).collect::<Value>(),
    })
}
