//! Works out how far the install has come, from what can be seen, and says what it is waiting for.

use std::{sync::Arc, time::Duration};

use formwork_api::vocabulary::HostStage;
use tracing::info;

use crate::{
    cluster::{
        manifests,
        members::{NodeObject, Readiness},
    },
    kubernetes::{Api, NODES},
    node::{CurrentNode, INSTALLED_FILE, Node, PolicyStage, certificates::Leaf, etcd, https::url, ports},
    state,
};

pub async fn run(current: CurrentNode) {
    let inputs = |node: &Node| (node.spec.cluster.api_url(), node.me.control_plane);
    current.clone().rerun_on_change(inputs, |node| follow_install(node, &current)).await;
}

async fn follow_install(mut node: Arc<Node>, current: &CurrentNode) {
    let identity = if node.me.control_plane { Leaf::Agent } else { Leaf::Kubelet }.path(&node);
    let api = Api::new(node.spec.cluster.api_url(), &node.state, identity);
    let stages = formwork_api::node::NODE_STAGES;
    let position = |stage: HostStage| stages.iter().position(|known| *known == stage).unwrap_or_default();
    while !node.is_installed() {
        node = current.peek();
        let (stage, info) = waiting_for(&node, &api).await.unwrap_or((HostStage::Done, String::new()));
        if stage == HostStage::Done {
            node.retry("record the install", || async { state::write(node.state.path(INSTALLED_FILE), "") }).await;
            node.note_ready(|ready| ready.installed = true);
        }
        node.report.send_if_modified(|report| {
            let furthest = stages[position(stage).max(position(report.stage))];
            let changed = report.stage != furthest || report.info != info;
            if changed {
                info!("{furthest}: {info}");
                report.stage = furthest;
                report.info = info;
            }
            changed
        });
        tokio::time::sleep(node.pause(Duration::ZERO)).await;
    }
    // The install's buffers are freed by now, but glibc would keep their pages for as long as the agent runs.
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks the heaps that it trims.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// `None` when there is nothing left to wait for.
async fn waiting_for(node: &Node, api: &Api) -> Option<(HostStage, String)> {
    let cluster = &node.spec.cluster;
    let me = &node.me;
    let ready = node.ready.borrow().clone();
    if let Some(doing) = ready.fetching {
        return Some((HostStage::Installing, doing));
    }
    if !node.spec.disks.is_empty() && !ready.disks {
        return Some((HostStage::Installing, "wiping the confirmed disks".into()));
    }
    if me.control_plane && node.is_joining() && !ready.etcd.is_voter() {
        return Some((HostStage::WaitingForControlPlane, "catching up with etcd, as a learner".into()));
    }
    let health = node.health.borrow().unwrap_or_default();
    if me.control_plane && !health.api {
        let waiting = match etcd::probe(node, me).await {
            Ok(()) => "waiting for this node's API server to be ready",
            Err(_) => "waiting for etcd to have a quorum",
        };
        return Some((HostStage::WaitingForControlPlane, waiting.into()));
    }
    if let Err(trouble) = node.anonymous.probe(&format!("{}/readyz", cluster.api_url())).await {
        return Some((HostStage::WaitingForControlPlane, format!("the API at {} {trouble}", cluster.api_url())));
    }
    let Ok(object) = api.get::<NodeObject>(&format!("{NODES}/{}", me.name)).await else {
        let certified = std::path::Path::new(&Leaf::Kubelet.path(node)).exists();
        let waiting =
            if certified { "waiting for the kubelet to register" } else { "waiting for the node's certificates" };
        return Some((HostStage::Configuring, waiting.into()));
    };
    let dns_ready = format!("{}/ready", url("http", me.address, ports::DNS_READY));
    let waiting = match object.readiness(cluster) {
        Readiness::NotReady(why) => format!("waiting for the node to be Ready: {why}"),
        _ if !object.is_set_up() => "waiting for the node's labels".into(),
        _ if ready.policy != PolicyStage::Known => "waiting for the cluster's NetworkPolicies".into(),
        _ if !health.pods => "waiting for kube-proxy".into(),
        _ if node.anonymous.probe(&dns_ready).await.is_err() => "waiting for the cluster's DNS".into(),
        _ if !manifests::is_install_served(node, api).await => "waiting for the manifests".into(),
        _ if !ready.release_synced => "writing the release to disk".into(),
        _ => return None,
    };
    Some((HostStage::Joined, waiting))
}
