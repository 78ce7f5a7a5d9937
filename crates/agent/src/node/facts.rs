//! Keeps the facts in the node's report up to date.

use std::{sync::Arc, time::Duration};

use formwork_api::{
    formation::Purpose,
    node::{
        NodeFacts,
        spec::{NodeLayout, Phase},
    },
};
use tokio::time::sleep;

use super::Node;
use crate::links::{Wirer, shortfalls};

/// Each member watches its paths to this many of those that follow it.
const WATCHED_PEERS: usize = 3;

impl Node {
    pub fn note_facts(&self, change: impl FnOnce(&mut NodeFacts)) {
        self.report.send_if_modified(|report| {
            let before = report.facts.clone();
            change(&mut report.facts);
            report.facts != before
        });
    }
}

pub async fn keep(node: Arc<Node>, wirer: Arc<Wirer>) {
    let at_hand = async {
        loop {
            let (health, holders) = (node.health.borrow().unwrap_or_default(), node.holders.lock().clone());
            let held = holders.into_iter().filter(|(_, holder)| node.me.addresses().any(|own| own == *holder));
            node.note_facts(|facts| {
                (facts.api, facts.pods, facts.vips) = (health.api, health.pods, held.map(|(vip, _)| vip).collect());
                facts.link_fault = wirer.fault.borrow().clone();
            });
            node.rest(Duration::from_secs(1)).await;
        }
    };
    tokio::join!(at_hand, watch_paths(&node));
}

/// A switch port that has shrunk since its trial passes small packets, so nothing else notices it.
async fn watch_paths(node: &Node) {
    let mut others: Vec<&NodeLayout> =
        node.spec.cluster.members.iter().filter(|it| it.phase == Phase::Settled).collect();
    others.retain(|other| other.slot != node.me.slot);
    others.sort_by_key(|other| other.slot.wrapping_sub(node.me.slot));
    let ends = |other: &&NodeLayout| {
        let all = [
            (Purpose::Mgmt, Some(other.address)),
            (Purpose::Storage, other.storage_address),
            (Purpose::Overlay, Some(other.overlay_address)),
        ];
        all.into_iter().filter_map(|(purpose, address)| Some((purpose, address?)))
    };
    let peers: Vec<_> = others.iter().take(WATCHED_PEERS).flat_map(ends).collect();
    while !node.spec.wiring.is_empty() {
        // First, because the peers may still be taking up the same spec.
        sleep(Duration::from_secs(15)).await;
        let mut found = shortfalls(&node.spec.wiring, &peers).await.unwrap_or_default();
        found.retain(|shortfall| shortfall.passed > 0);
        node.note_facts(|facts| facts.shortfalls = found);
    }
}
