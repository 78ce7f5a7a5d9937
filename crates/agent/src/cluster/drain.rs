//! Moves the pods off a member, as far as their disruption budgets and their volumes allow, and says what is left.
//!
//! Nothing is overridden with time. The pods are left behind only when the removal is forced, or the machine is dead.

use std::collections::BTreeMap;

use anyhow::Result;
use formwork_api::{
    formation::Removal,
    node::spec::{Drain, NodeLayout},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    members::CORDONED,
    volumes::{self, Claim, Labelled, Selector},
};
use crate::kubernetes::{Api, Error, List, NODES, segment, unless_gone};
use crate::node::{
    Node,
    https::{Trouble, url},
    ports,
};

#[derive(Deserialize)]
pub struct Pod {
    metadata: Metadata,
    spec: PodSpec,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    owner_references: Vec<Owner>,
    deletion_timestamp: Option<String>,
    managed_fields: Vec<Manager>,
}

/// Of the fields that somebody has written, only `spec.nodeName` is read. The scheduler's choice has no manager.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Manager {
    #[serde(rename = "fieldsV1")]
    fields: ManagedFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ManagedFields {
    #[serde(rename = "f:spec")]
    spec: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    volumes: Vec<Value>,
    node_selector: BTreeMap<String, String>,
    affinity: Value,
}

impl Pod {
    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", segment(&self.metadata.namespace), segment(&self.metadata.name))
    }

    pub fn name(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    pub fn is_running(&self) -> bool {
        self.status.phase == "Running" && self.metadata.deletion_timestamp.is_none()
    }

    pub fn has_controller(&self) -> bool {
        !self.metadata.owner_references.is_empty()
    }

    /// One whose controller names its node would come back there at once, and the drain would never end.
    pub fn is_evicted_for_maintenance(&self) -> bool {
        let names_node =
            self.metadata.managed_fields.iter().any(|manager| manager.fields.spec.contains_key("f:nodeName"));
        self.can_move() && !(names_node && self.has_controller())
    }

    /// Going by its selector and its affinity.
    pub fn may_run_on(&self, node: &Labelled) -> bool {
        let required = &self.spec.affinity["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        self.spec.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && (required.is_null() || Selector::deserialize(required).is_ok_and(|selector| selector.allows(node)))
    }

    /// Those of a DaemonSet, and static ones, would only come back.
    pub fn can_move(&self) -> bool {
        self.metadata.owner_references.iter().all(|owner| !["DaemonSet", "Node"].contains(&owner.kind.as_str()))
    }

    pub fn claims(&self) -> impl Iterator<Item = Claim> {
        let names = self.spec.volumes.iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
        names.map(|name| Claim { namespace: self.metadata.namespace.clone(), name: name.into() })
    }
}

pub async fn pods_on(api: &Api, node: &str) -> Result<Vec<Pod>, Error> {
    let pods: List<Pod> = api.get(&format!("/api/v1/pods?fieldSelector=spec.nodeName={}", segment(node))).await?;
    Ok(pods.items)
}

/// Does what can be done just now.
pub async fn advance(node: &Node, api: &Api, member: &NodeLayout) -> Result<Removal> {
    let path = format!("{NODES}/{}", segment(&member.name));
    let object: Option<Value> = unless_gone(api.get(&path).await)?;
    if object.as_ref().is_some_and(|object| object["spec"]["unschedulable"] != true) {
        let cordon = json!({"metadata": {"annotations": {CORDONED: ""}}, "spec": {"unschedulable": true}});
        unless_gone(api.merge(&path, &cordon).await)?;
    }
    let pods = pods_on(api, &member.name).await?;
    let claims: Vec<Claim> = pods.iter().flat_map(Pod::claims).collect();
    let mut stranded = volumes::only_on(api, &member.name, &claims).await?;
    let mut removal = Removal::default();
    if member.is_departing() {
        removal.stranded_volumes = stranded.iter().map(ToString::to_string).collect();
    } else {
        // A node comes back from maintenance, and a pod that is pinned to it waits for that. Any other pod with data
        // here would start elsewhere without it.
        stranded.retain(|volume| !volume.is_pinned);
    }
    let kubelet_reports = object.as_ref().is_some_and(kubelet_reports);
    if member.drain == Some(Drain::Forced) || (!kubelet_reports && is_silent(node, member).await) {
        return Ok(removal);
    }
    let blocks =
        |volume| format!("the volume {volume} would be stranded, until its data is moved and its claim deleted");
    removal.blocked_by = removal.stranded_volumes.iter().map(blocks).collect();
    // A pod that needs a stranded volume could start nowhere else, so it is left running.
    let is_tied = |pod: &Pod| pod.claims().any(|claim| stranded.iter().any(|volume| volume.claim == claim));
    let is_evicted = |pod: &Pod| if member.is_departing() { pod.can_move() } else { pod.is_evicted_for_maintenance() };
    for pod in pods.iter().filter(|pod| is_evicted(pod) && !is_tied(pod)) {
        let Metadata { name, namespace, deletion_timestamp, .. } = &pod.metadata;
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": namespace}});
        let evicted = match deletion_timestamp {
            Some(_) => Ok(None),
            None => unless_gone(api.create(&format!("{}/eviction", pod.path()), &eviction).await),
        };
        match evicted {
            Ok(_) if kubelet_reports => removal.waiting_for.push(format!("the pod {namespace}/{name} to end")),
            Ok(_) => {
                removal.blocked_by.push(format!("the pod {namespace}/{name} cannot end while its kubelet is silent"))
            }
            Err(Error::Refused { message, .. }) => {
                removal.blocked_by.push(format!("the pod {namespace}/{name} cannot be evicted ({message})"));
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(removal)
}

/// Kubernetes gives a node up only after most of a minute with no word from it.
fn kubelet_reports(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] != "Unknown")
}

async fn is_silent(node: &Node, member: &NodeLayout) -> bool {
    let proxy = format!("{}/livez", url("http", member.address, ports::PROXY_HEALTH));
    node.anonymous.probe(&proxy).await == Err(Trouble::Silent)
}
