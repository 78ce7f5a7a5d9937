//! Keeps the facts in the node's report up to date, and sends the report.

use std::{net::IpAddr, sync::Arc, time::Duration};

use formwork_api::{
    formation::Purpose,
    node::{
        REPORT_INTERVAL_SECONDS,
        spec::{NodeLayout, Phase},
    },
};
use tokio::time::{sleep, timeout};
use tracing::debug;

use crate::{
    links::{LinkManager, shortfalls},
    node::{CurrentNode, Node},
    server::Server,
};

/// Each member watches its paths to this many of those that follow it.
const WATCHED_PEERS: usize = 3;

pub async fn send_reports(current: CurrentNode, server: Arc<Server>) {
    let mut reports = current.peek().report.subscribe();
    let interval = Duration::from_secs(REPORT_INTERVAL_SECONDS.into()) * 4 / 5;
    loop {
        let report = reports.borrow_and_update().clone();
        let pause = match server.report(&report).await {
            Ok(()) => interval,
            Err(error) => {
                debug!("the report did not arrive: {error}");
                if error.status().is_some_and(|status| status.is_client_error()) { interval } else { interval / 4 }
            }
        };
        let _ = timeout(pause, reports.changed()).await;
    }
}

/// Copies what the health probes, the VIPs' elections and the links have found.
pub async fn collect(mut current: CurrentNode, links: Arc<LinkManager>) {
    let mut health = current.peek().health.subscribe();
    let mut holders = current.peek().holders.subscribe();
    let mut link_fault = links.fault.subscribe();
    loop {
        let node = current.get();
        let probed = health.borrow_and_update().unwrap_or_default();
        let mut held = holders.borrow_and_update().clone();
        held.retain(|_, holder| node.me.addresses().any(|own| own == holder.address));
        let fault = link_fault.borrow_and_update().clone();
        node.note_facts(|facts| {
            facts.api = probed.api;
            facts.pods = probed.pods;
            facts.vips = held.into_keys().collect();
            facts.link_fault = fault;
        });
        tokio::select! {
            () = current.changed() => {}
            _ = health.changed() => {}
            _ = holders.changed() => {}
            _ = link_fault.changed() => {}
        }
    }
}

/// A switch port that has shrunk since its trial passes small packets, so nothing else notices it.
pub async fn watch_paths(current: CurrentNode) {
    let watch = |node: Arc<Node>| async move {
        if node.spec.wiring.is_empty() {
            return node.note_facts(|facts| facts.shortfalls.clear());
        }
        let peers = watched_peers(&node);
        loop {
            // First, because the peers may still be taking up the same spec.
            sleep(Duration::from_secs(15)).await;
            let mut found = shortfalls(&node.spec.wiring, &peers).await.unwrap_or_default();
            found.retain(|shortfall| shortfall.passed > 0);
            node.note_facts(|facts| facts.shortfalls = found);
        }
    };
    current.rerun_on_change(|node| (node.spec.wiring.clone(), watched_peers(node)), watch).await;
}

fn watched_peers(node: &Node) -> Vec<(Purpose, IpAddr)> {
    let mut others: Vec<&NodeLayout> = node.spec.cluster.members.iter().collect();
    others.retain(|other| other.phase == Phase::Settled && other.slot != node.me.slot);
    others.sort_by_key(|other| other.slot.wrapping_sub(node.me.slot));
    let mut peers = Vec::new();
    for other in others.into_iter().take(WATCHED_PEERS) {
        peers.push((Purpose::Mgmt, other.address));
        peers.extend(other.storage_address.map(|address| (Purpose::Storage, address)));
        peers.push((Purpose::Overlay, other.overlay_address));
    }
    peers
}
