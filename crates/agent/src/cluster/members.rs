//! The Node objects of the cluster's members: reading their state, and giving them what a kubelet may not set itself.

use std::collections::BTreeMap;

use anyhow::Result;
use formwork_api::node::spec::{ClusterLayout, NodeLayout};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::Api;
use crate::node::Node;

pub const NODES: &str = "/api/v1/nodes";
/// Marks a Node that has been set up. That is done once, so the administrator's later changes stand.
const SET_UP: &str = "formwork.internal/host-id";
/// Marks a Node that was cordoned for its removal, and not by the administrator. Cancelling the removal undoes that.
pub const CORDONED: &str = "formwork.internal/cordoned-for-removal";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeObject {
    pub metadata: Metadata,
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub name: String,
    annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    conditions: Vec<Condition>,
    pub node_info: NodeInfo,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    pub kubelet_version: String,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// All that it lacks is the network plugin that the user is to bring.
    AwaitsUsersNetwork,
    NotReady(String),
}

impl NodeObject {
    pub fn is_set_up(&self) -> bool {
        self.metadata.annotations.contains_key(SET_UP)
    }

    pub fn readiness(&self, cluster: &ClusterLayout) -> Readiness {
        let Some(ready) = self.status.conditions.iter().find(|condition| condition.r#type == "Ready") else {
            return Readiness::NotReady("its kubelet has not reported yet".into());
        };
        // Several reasons come as a list in brackets.
        let only_network = ready.message.starts_with("container runtime network not ready");
        match ready.status.as_str() {
            "True" => Readiness::Ready,
            _ if only_network && cluster.overlay.is_none() => Readiness::AwaitsUsersNetwork,
            _ => Readiness::NotReady(ready.message.trim_end_matches('.').into()),
        }
    }
}

pub async fn set_up(node: &Node, api: &Api, objects: &[NodeObject]) -> Result<()> {
    let new = objects.iter().filter(|object| !object.is_set_up());
    for member in new.filter_map(|object| node.spec.cluster.member(&object.metadata.name)) {
        if let Err(error) = api.merge(&format!("{NODES}/{}", member.name), &patch(member)).await {
            if error.code() == Some(422) {
                node.fail(&format!("label {}", member.name), error.to_string());
            }
            return Err(error.into());
        }
    }
    let cluster = &node.spec.cluster;
    for (object, member) in objects.iter().filter_map(|object| Some((object, cluster.member(&object.metadata.name)?))) {
        if !member.is_departing() && object.metadata.annotations.contains_key(CORDONED) {
            let uncordon = json!({"metadata": {"annotations": {CORDONED: null}}, "spec": {"unschedulable": null}});
            api.merge(&format!("{NODES}/{}", member.name), &uncordon).await?;
        }
        let wanted = published(cluster, member);
        if wanted.iter().any(|(key, value)| object.metadata.annotations.get(key) != Some(value)) {
            api.merge(&format!("{NODES}/{}", member.name), &json!({"metadata": {"annotations": wanted}})).await?;
        }
    }
    Ok(())
}

/// What storage systems and hypervisors on a node need to know of the formation. Unlike labels, these are kept true.
fn published(cluster: &ClusterLayout, member: &NodeLayout) -> BTreeMap<String, String> {
    let (provider, text) = (cluster.provider.as_ref(), |address: std::net::IpAddr| address.to_string());
    let facts = [
        ("storage-address", Some(text(member.storage_address.unwrap_or(member.address)))),
        ("provider-topology", provider.and_then(|provider| Some(provider.topology?.to_string()))),
        ("transit-cidr", provider.and_then(|provider| Some(provider.transit?.to_string()))),
        ("provider-gateway", provider.and_then(|provider| provider.gateway.map(text))),
    ];
    facts.into_iter().filter_map(|(key, value)| Some((format!("formwork.internal/{key}"), value?))).collect()
}

fn patch(member: &NodeLayout) -> Value {
    let roles = [("control-plane", member.control_plane), ("worker", member.schedulable)];
    let roles = roles
        .iter()
        .filter(|(_, has)| *has)
        .map(|(role, _)| (format!("node-role.kubernetes.io/{role}"), String::new()));
    let labels: BTreeMap<String, String> = roles.chain(member.labels.clone()).collect();
    json!({
        "metadata": {"labels": labels, "annotations": {SET_UP: member.host_id}},
        "spec": {"podCIDR": member.pod_ranges.first(), "podCIDRs": member.pod_ranges},
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::testing;

    #[test]
    fn a_missing_network_plugin_is_excused_only_when_it_is_the_users_and_the_only_lack() {
        let mut cluster = testing::node(1, "/nonexistent".as_ref()).spec.cluster;
        let readiness = |cluster: &ClusterLayout, message: &str| {
            let object = json!({"status": {"conditions": [{"type": "Ready", "status": "False", "message": message}]}});
            serde_json::from_value::<NodeObject>(object).unwrap().readiness(cluster)
        };
        let network = "container runtime network not ready: NetworkReady=false";
        assert_eq!(readiness(&cluster, network), Readiness::NotReady(network.into()));
        cluster.overlay = None;
        assert_eq!(readiness(&cluster, network), Readiness::AwaitsUsersNetwork);
        assert!(matches!(readiness(&cluster, &format!("[PLEG is not healthy, {network}]")), Readiness::NotReady(_)));
    }

    #[test]
    fn a_node_gets_its_role_the_users_labels_and_its_pod_ranges() {
        let patch = patch(&testing::node(4, "/nonexistent".as_ref()).me);
        assert_eq!(patch["metadata"]["labels"], json!({"node-role.kubernetes.io/worker": "", "rack": "a"}));
        assert_eq!(patch["spec"]["podCIDRs"], json!(["10.128.6.0/23", "fd01:0:0:3::/64"]));
    }
}
