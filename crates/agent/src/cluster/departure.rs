//! Lets leaving members go: drains each, takes it out of etcd, and deletes its Node. Every step may be done twice.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use formwork_api::node::spec::{Member, Phase};
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use super::{
    api::{Api, Error, List, segment},
    members::NODES,
};
use crate::{
    Complaint,
    node::{
        Node,
        etcd::Etcd,
        https::{Trouble, url},
        ports,
    },
};

/// How long disruption budgets and slow pods may hold a removal up.
const DRAIN_PATIENCE: Duration = Duration::from_secs(300);

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    #[serde(default)]
    owner_references: Vec<Owner>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
}

impl Pod {
    fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", segment(&self.metadata.namespace), segment(&self.metadata.name))
    }

    /// Those of a DaemonSet, and static ones, would only come back.
    fn can_move(&self) -> bool {
        self.metadata.owner_references.iter().all(|owner| !["DaemonSet", "Node"].contains(&owner.kind.as_str()))
    }
}

fn unless_gone<T>(outcome: Result<T, Error>) -> Result<(), Error> {
    match outcome {
        Err(error) if error.code() != Some(404) => Err(error),
        _ => Ok(()),
    }
}

pub async fn run(node: &Node, api: &Api) {
    let see_off = |member| async move {
        let (mut complaint, began) = (Complaint::default(), Instant::now());
        while complaint.note("remove a member", let_go(node, api, member, began).await).is_none() {
            sleep(Duration::from_secs(1)).await;
        }
        node.report.send_modify(|report| report.departed.push(member.host_id));
    };
    join_all(node.spec.cluster.members.iter().filter(|it| it.phase == Phase::Leaving).map(see_off).collect::<Vec<_>>())
        .await;
}

async fn let_go(node: &Node, api: &Api, member: &Member, began: Instant) -> Result<()> {
    let (name, object) = (&member.name, format!("{NODES}/{}", segment(&member.name)));
    unless_gone(api.merge(&object, &json!({"spec": {"unschedulable": true}})).await)?;
    let pods: List<Pod> = api.get(&format!("/api/v1/pods?fieldSelector=spec.nodeName={}", segment(name))).await?;
    let moving: Vec<&Pod> = pods.items.iter().filter(|pod| pod.can_move()).collect();
    // A dead node's pods never end, so they are not waited for.
    let alive = || async {
        node.anonymous.probe(&format!("{}/livez", url("http", member.address, ports::PROXY_HEALTH))).await
            != Err(Trouble::Silent)
    };
    if !moving.is_empty() && began.elapsed() < DRAIN_PATIENCE && alive().await {
        for pod @ Pod { metadata: Metadata { name, namespace, .. } } in &moving {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": namespace}});
            // One that a budget holds back is asked again in the next round.
            let _ = api.create(&format!("{}/eviction", pod.path()), &eviction).await;
        }
        bail!("{name} still has {} pods", moving.len());
    }
    if member.control_plane {
        Etcd::of(node, &node.me).remove(member).await?;
    }
    unless_gone(api.delete(&object).await)?;
    for pod in &pods.items {
        unless_gone(api.delete(&format!("{}?gracePeriodSeconds=0", pod.path())).await)?;
    }
    Ok(())
}
