//! Drains the members that are in maintenance or being removed. Once the spec says that one is leaving, it is taken out
//! of etcd and its Node is deleted. Every step may be done twice.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use formwork_api::{
    formation::Removal,
    node::{
        DrainReport,
        spec::{NodeLayout, Phase, VipKind},
    },
};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::drain::{self, pods_on};
use crate::{
    kubernetes::{Api, NODES, segment, unless_gone},
    node::{
        CurrentNode, Node,
        etcd::{self, Etcd},
        handover::wait_until_handed_over,
    },
};

/// A drain's report answers one spec, so each spec has the members looked at anew.
pub async fn run(current: CurrentNode, api: &Api) {
    current.rerun_on_change(|node| node.spec.generation, |node| drain_all(node, api)).await;
}

async fn drain_all(node: Arc<Node>, api: &Api) {
    let members = node.spec.cluster.members.iter().filter(|member| member.is_departing() || member.in_maintenance);
    join_all(members.map(|member| drain_member(&node, api, member)).collect::<Vec<_>>()).await;
}

async fn drain_member(node: &Node, api: &Api, member: &NodeLayout) {
    if member.in_maintenance {
        wait_until_handed_over(node, member, VipKind::ALL).await;
    }
    let obstacle = |error: anyhow::Error| format!("{error:#}");
    loop {
        let mut removal = match drain::advance(node, api, member).await {
            Ok(removal) => removal,
            Err(error) => {
                Removal { waiting_for: vec![format!("the Kubernetes API: {}", obstacle(error))], ..Removal::default() }
            }
        };
        removal.blocked_by.extend(quorum_fault(node, member).await);
        if member.phase == Phase::Leaving && !removal.is_held_up() {
            match let_go(node, api, member).await {
                Ok(()) => {
                    tell_server(node, member, removal);
                    return node.report.send_modify(|report| report.departed.push(member.host_id));
                }
                Err(error) => {
                    removal.waiting_for.push(format!("etcd and Kubernetes to let it go: {}", obstacle(error)))
                }
            }
        }
        let pause =
            Duration::from_secs(if removal.blocked_by.is_empty() && (member.is_departing() || removal.is_held_up()) {
                1
            } else {
                3
            });
        tell_server(node, member, removal);
        sleep(pause).await;
    }
}

/// Asks the other members themselves. Neither the server nor etcd knows of a death in the last few seconds.
async fn quorum_fault(node: &Node, member: &NodeLayout) -> Option<String> {
    if !member.control_plane || !member.is_departing() {
        return None;
    }
    let stays = |other: &&NodeLayout| other.phase == Phase::Settled && other.name != member.name;
    let staying: Vec<&NodeLayout> = node.spec.cluster.control_planes().filter(stays).collect();
    let answers = join_all(staying.iter().map(|other| etcd::probe(node, other)).collect::<Vec<_>>()).await;
    let down: Vec<&str> = staying
        .iter()
        .zip(answers)
        .filter(|(_, answer)| answer.is_err())
        .map(|(other, _)| other.name.as_str())
        .collect();
    (down.len() * 2 >= staying.len())
        .then(|| format!("etcd would lose its quorum without it, as it does not serve on {}", down.join(", ")))
}

fn tell_server(node: &Node, member: &NodeLayout, removal: Removal) {
    let news = DrainReport { host: member.host_id, removal };
    node.report.send_if_modified(|report| {
        let is_news = !report.drains.contains(&news);
        report.drains.retain(|known| known.host != news.host);
        report.drains.push(news);
        is_news
    });
}

async fn let_go(node: &Node, api: &Api, member: &NodeLayout) -> Result<()> {
    if member.control_plane {
        Etcd::of(node, &node.me).remove(member).await?;
    }
    delete_node(api, &member.name).await
}

/// With the pods that were on it.
pub async fn delete_node(api: &Api, name: &str) -> Result<()> {
    unless_gone(api.delete(&format!("{NODES}/{}", segment(name))).await)?;
    for pod in pods_on(api, name).await? {
        unless_gone(api.delete(&format!("{}?gracePeriodSeconds=0", pod.path())).await)?;
    }
    Ok(())
}
