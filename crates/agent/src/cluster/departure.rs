//! Sees off the members that are being removed: drains each and, once the spec says that it is leaving, takes it out
//! of etcd and deletes its Node. Every step may be done twice.

use std::time::Duration;

use anyhow::Result;
use formwork_api::{
    formation::Removal,
    node::{
        DrainReport,
        spec::{NodeLayout, Phase},
    },
};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::{
    api::{Api, segment, unless_gone},
    drain::{self, pods_on},
    etcd_client,
    members::NODES,
    observe::etcd_at,
};
use crate::node::{Node, etcd::Etcd};

pub async fn run(node: &Node, api: &Api) {
    let departing = node.spec.cluster.members.iter().filter(|member| member.is_departing());
    join_all(departing.map(|member| see_off(node, api, member)).collect::<Vec<_>>()).await;
}

async fn see_off(node: &Node, api: &Api, member: &NodeLayout) {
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
        let pause = Duration::from_secs(if removal.blocked_by.is_empty() { 1 } else { 3 });
        tell_server(node, member, removal);
        sleep(pause).await;
    }
}

/// Asks the other members themselves. Neither the server nor etcd knows of a death in the last few seconds.
async fn quorum_fault(node: &Node, member: &NodeLayout) -> Option<String> {
    if !member.control_plane {
        return None;
    }
    let client = etcd_client(node);
    let stays = |other: &&NodeLayout| other.phase == Phase::Settled && other.name != member.name;
    let staying: Vec<&NodeLayout> = node.spec.cluster.control_planes().filter(stays).collect();
    let answers = join_all(staying.iter().map(|other| etcd_at(&client, other)).collect::<Vec<_>>()).await;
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
    unless_gone(api.delete(&format!("{NODES}/{}", segment(&member.name))).await)?;
    for pod in pods_on(api, member).await? {
        unless_gone(api.delete(&format!("{}?gracePeriodSeconds=0", pod.path())).await)?;
    }
    Ok(())
}
