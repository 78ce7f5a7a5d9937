//! Watches whether this node is cordoned, since it should then leave the VIPs that lead to pods to others.

use std::{sync::Arc, time::Duration};

use formwork_api::node::spec::VipKind;
use serde::Deserialize;
use tokio::time::{sleep, timeout};

use super::{CurrentNode, Node, certificates::Leaf, update};
use crate::kubernetes::{Api, NODES};

const INTERVAL: Duration = Duration::from_secs(4);

#[derive(Deserialize)]
struct NodeObject {
    spec: NodeObjectSpec,
}

#[derive(Deserialize)]
struct NodeObjectSpec {
    #[serde(default)]
    unschedulable: bool,
}

pub async fn run(current: CurrentNode) {
    current.rerun_on_change(|node| (node.spec.cluster.api_url(), may_hold_any(node)), watch).await;
}

fn may_hold_any(node: &Node) -> bool {
    [VipKind::Ingress, VipKind::Registry].into_iter().any(|kind| !node.vips_to_serve(kind).is_empty())
}

/// While the API does not answer, the last answer stands.
async fn watch(node: Arc<Node>) {
    if !may_hold_any(&node) {
        return;
    }
    let api = Api::new(node.spec.cluster.api_url(), &node.state, Leaf::Kubelet.path(&node));
    let path = format!("{NODES}/{}?resourceVersion=0", node.me.name);
    loop {
        if let Ok(Ok(object)) = timeout(INTERVAL, api.get::<NodeObject>(&path)).await {
            update(&node.handover, |handover| handover.cordoned = object.spec.unschedulable);
        }
        sleep(INTERVAL).await;
    }
}
