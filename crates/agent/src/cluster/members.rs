//! The Node objects of the cluster's members: reading their state, and giving them what a kubelet may not set itself.

use std::collections::BTreeMap;

use anyhow::Result;
use formwork_api::node::{
    spec::{ClusterLayout, NodeLayout},
    vitals::{self, Vitals},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    kubernetes::{Api, CONTROL_PLANE_ROLE, NODES},
    node::Node,
};

/// Holds a Node's [`Settings`]. Only a change to those is made, so the administrator's own changes stand.
const SETTINGS: &str = "formwork.internal/settings";
/// Marks a Node that has been given its pod ranges and its first settings.
const SET_UP: &str = "formwork.internal/host-id";
/// Marks a Node that Formwork cordoned, for its removal or for maintenance. Only such a Node is uncordoned again.
pub const CORDONED: &str = "formwork.internal/cordoned-for-removal";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeObject {
    pub metadata: Metadata,
    spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Value>,
    #[serde(rename = "podCIDRs")]
    pod_ranges: Vec<ipnet::IpNet>,
}

/// What Formwork has last set on a Node.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Settings {
    labels: BTreeMap<String, String>,
    tainted: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    resource_version: String,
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

    /// As the node last wrote them.
    pub fn vitals(&self) -> Option<Vitals> {
        serde_json::from_str(self.metadata.annotations.get(vitals::ANNOTATION)?).ok()
    }

    /// Whether it was set up for this very host, with the pod ranges that the host has now.
    pub fn is_of(&self, member: &NodeLayout) -> bool {
        self.metadata.annotations.get(SET_UP) == Some(&member.host_id.to_string())
            && self.spec.pod_ranges == member.pod_ranges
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

/// Tells whether all are now as the spec says. A Node that cannot be changed holds up no other.
pub async fn reconcile(node: &Node, api: &Api, objects: &[NodeObject]) -> Result<bool> {
    let mut outcome = Ok(true);
    for object in objects {
        let Some(member) = node.spec.cluster.member(&object.metadata.name) else { continue };
        let Some(patch) = patch(&node.spec.cluster, member, object) else { continue };
        match api.merge(&format!("{NODES}/{}", member.name), &patch).await {
            // The Node has changed since it was listed, and the next round will see it.
            Err(error) if error.code() == Some(409) => outcome = outcome.and(Ok(false)),
            Err(error) => {
                if error.code() == Some(422) {
                    node.fail(&format!("label {}", member.name), error.to_string());
                }
                outcome = Err(error.into());
            }
            Ok(()) => {}
        }
    }
    outcome
}

/// What storage systems and hypervisors on a node need to know of the formation. Unlike labels, these are kept true.
fn published(cluster: &ClusterLayout, member: &NodeLayout) -> BTreeMap<String, String> {
    let provider = cluster.provider.as_ref();
    let text = |address: std::net::IpAddr| address.to_string();
    let facts = [
        ("storage-address", Some(text(member.storage_address.unwrap_or(member.address)))),
        ("provider-topology", provider.and_then(|provider| Some(provider.topology?.to_string()))),
        ("transit-cidr", provider.and_then(|provider| Some(provider.transit?.to_string()))),
        ("provider-gateway", provider.and_then(|provider| provider.gateway.map(text))),
    ];
    facts.into_iter().filter_map(|(key, value)| Some((format!("formwork.internal/{key}"), value?))).collect()
}

impl Settings {
    fn of(member: &NodeLayout) -> Self {
        let mut labels = BTreeMap::new();
        if member.control_plane {
            labels.insert(CONTROL_PLANE_ROLE.into(), String::new());
        }
        if member.schedulable {
            labels.insert("node-role.kubernetes.io/worker".into(), String::new());
        }
        labels.extend(member.labels.clone());
        Self { labels, tainted: !member.schedulable }
    }
}

/// The merge patch that a member's Node needs, if any.
fn patch(cluster: &ClusterLayout, member: &NodeLayout, object: &NodeObject) -> Option<Value> {
    let present = &object.metadata.annotations;
    let wanted = Settings::of(member);
    let mut patch = json!({});
    let earlier = match present.get(SETTINGS).and_then(|text| serde_json::from_str(text).ok()) {
        Some(earlier) => earlier,
        // The first release set a Node up once, and kept no record.
        None if object.is_set_up() => Settings::of(member),
        None => Settings { labels: BTreeMap::new(), tainted: !wanted.tainted },
    };
    if !object.is_set_up() {
        patch["metadata"]["annotations"][SET_UP] = json!(member.host_id);
        patch["spec"] = json!({"podCIDR": member.pod_ranges.first(), "podCIDRs": member.pod_ranges});
    }
    for key in earlier.labels.keys().chain(wanted.labels.keys()) {
        if earlier.labels.get(key) != wanted.labels.get(key) {
            patch["metadata"]["labels"][key] = json!(wanted.labels.get(key));
        }
    }
    let is_ours = |taint: &Value| taint["key"] == CONTROL_PLANE_ROLE && taint["effect"] == "NoSchedule";
    if earlier.tainted != wanted.tainted && object.spec.taints.iter().any(is_ours) != wanted.tainted {
        let mut taints = object.spec.taints.clone();
        taints.retain(|taint| !is_ours(taint));
        taints.extend(wanted.tainted.then(|| json!({"key": CONTROL_PLANE_ROLE, "effect": "NoSchedule"})));
        patch["spec"]["taints"] = taints.into();
        // The list is replaced whole, so it must be the one that was read.
        patch["metadata"]["resourceVersion"] = json!(object.metadata.resource_version);
    }
    if present.contains_key(CORDONED) && !member.is_departing() && !member.in_maintenance {
        patch["metadata"]["annotations"][CORDONED] = Value::Null;
        patch["spec"]["unschedulable"] = Value::Null;
    }
    let mut annotations = published(cluster, member);
    annotations.insert(SETTINGS.into(), json!(wanted).to_string());
    for (key, value) in annotations.iter().filter(|(key, value)| present.get(*key) != Some(value)) {
        patch["metadata"]["annotations"][key] = json!(value);
    }
    (patch != json!({})).then_some(patch)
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
    fn only_what_has_changed_in_the_spec_is_changed_on_a_node() {
        let mut node = testing::node(1, "/nonexistent".as_ref());
        let cluster = &node.spec.cluster;
        let theirs = json!({"key": "theirs", "effect": "NoSchedule"});
        let object = |annotations: &Value| {
            let taints = json!([theirs, {"key": CONTROL_PLANE_ROLE, "effect": "NoSchedule"}]);
            serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": {"taints": taints}}))
                .unwrap()
        };
        let mut adoption = patch(cluster, &node.me, &object(&json!({SET_UP: "by the first release"}))).unwrap();
        assert!(adoption["metadata"]["labels"].is_null() && adoption["spec"].is_null(), "{adoption}");
        let annotations = &mut adoption["metadata"]["annotations"];
        annotations[SET_UP] = json!("");
        assert_eq!(patch(cluster, &node.me, &object(annotations)), None);

        node.me.schedulable = true;
        node.me.labels = [("row".into(), "b".into())].into();
        let change = patch(cluster, &node.me, &object(annotations)).unwrap();
        assert_eq!(
            change["metadata"]["labels"],
            json!({"rack": null, "row": "b", "node-role.kubernetes.io/worker": ""})
        );
        assert_eq!(change["spec"]["taints"], json!([theirs]));
    }

    #[test]
    fn a_node_gets_its_role_the_users_labels_and_its_pod_ranges() {
        let node = testing::node(4, "/nonexistent".as_ref());
        let patch = patch(&node.spec.cluster, &node.me, &NodeObject::default()).unwrap();
        assert_eq!(patch["metadata"]["labels"], json!({"node-role.kubernetes.io/worker": "", "rack": "a"}));
        assert_eq!(patch["spec"]["podCIDRs"], json!(["10.128.6.0/23", "fd01:0:0:3::/64"]));
    }
}
