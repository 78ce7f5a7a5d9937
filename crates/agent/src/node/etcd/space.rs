//! Gives back the space that etcd no longer uses, and clears its alarm about space.
//!
//! The agent beside etcd's leader does it, one member at a time. The speaker could not: it holds a Lease, and an etcd
//! that is out of space takes no write.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use formwork_api::node::spec::{NodeLayout, Phase};
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::{info, warn};

use super::Etcd;
use crate::{
    Complaint,
    node::{CurrentNode, Node},
};

const LOOK_INTERVAL: Duration = Duration::from_secs(10);
const ROUTINE_INTERVAL: Duration = Duration::from_secs(3600);
/// A member answers nothing while it is defragmented, which is not worth it for less.
const LEAST_WASTE: u64 = 100 << 20;
const PATIENCE: Duration = Duration::from_secs(5);
const TIME_TO_DEFRAGMENT: Duration = Duration::from_secs(600);

/// etcd's gateway writes large numbers as text.
fn number(value: &Value) -> u64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or_default()
}

async fn ask(etcd: &Etcd, path: &str, body: Value, patience: Duration) -> Result<Value> {
    Ok(etcd.call(path, body, patience).await?.json().await?)
}

async fn status(node: &Node, member: &NodeLayout) -> Result<Value> {
    let status = ask(&Etcd::of(node, member), "maintenance/status", json!({}), PATIENCE).await;
    status.with_context(|| format!("etcd does not answer on {}", member.name))
}

fn is_wasteful(status: &Value) -> bool {
    let used = number(&status["dbSizeInUse"]);
    let waste = number(&status["dbSize"]).saturating_sub(used);
    waste > LEAST_WASTE && waste > used
}

pub async fn run(current: CurrentNode) {
    let mut complaint = Complaint::default();
    let mut looked_at = Instant::now();
    loop {
        sleep(LOOK_INTERVAL).await;
        let node = current.peek();
        let Ok(own) = status(&node, &node.me).await else { continue };
        if own["leader"] != own["header"]["member_id"] {
            continue;
        }
        if own["errors"].to_string().contains("NOSPACE") {
            complaint.note("make room in etcd", clear_alarm(&node, &own).await);
            // If the data itself is too large the alarm comes back, and there is nothing to gain for a while.
            sleep(LOOK_INTERVAL * 2).await;
        } else if looked_at.elapsed() > ROUTINE_INTERVAL {
            looked_at = Instant::now();
            complaint.note("defragment etcd", defragment_wasteful(&node).await);
        }
    }
}

/// The leader comes last.
fn members(node: &Node) -> impl Iterator<Item = &NodeLayout> {
    let others = node.spec.cluster.control_planes().filter(|it| it.name != node.me.name && it.phase == Phase::Settled);
    others.chain([&node.me])
}

async fn defragment(node: &Node, member: &NodeLayout) -> Result<()> {
    let done = ask(&Etcd::of(node, member), "maintenance/defragment", json!({}), TIME_TO_DEFRAGMENT).await;
    done.with_context(|| format!("on {}", member.name))?;
    info!("defragmented etcd on {}", member.name);
    Ok(())
}

async fn defragment_wasteful(node: &Node) -> Result<()> {
    for member in members(node) {
        if is_wasteful(&status(node, member).await?) {
            // The others must be a quorum meanwhile.
            for other in members(node) {
                status(node, other).await?;
            }
            defragment(node, member).await?;
        }
    }
    Ok(())
}

async fn clear_alarm(node: &Node, own: &Value) -> Result<()> {
    warn!("etcd is out of space, so its history is compacted and its members are defragmented");
    let etcd = Etcd::of(node, &node.me);
    let compaction = json!({"revision": own["header"]["revision"], "physical": true});
    // It is refused if the history has been compacted this far already.
    let _ = ask(&etcd, "kv/compaction", compaction, TIME_TO_DEFRAGMENT).await;
    for member in members(node) {
        if status(node, member).await.is_ok() {
            defragment(node, member).await?;
        }
    }
    let raised = ask(&etcd, "maintenance/alarm", json!({"action": "GET"}), PATIENCE).await?;
    for alarm in raised["alarms"].as_array().into_iter().flatten().filter(|alarm| alarm["alarm"] == "NOSPACE") {
        let request = json!({"action": "DEACTIVATE", "memberID": alarm["memberID"], "alarm": "NOSPACE"});
        ask(&etcd, "maintenance/alarm", request, PATIENCE).await?;
    }
    info!("cleared etcd's alarm about space");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_defragmented_only_for_much_space_that_is_also_most_of_its_file() {
        let of =
            |size: u64, used: u64| json!({"dbSize": (size << 20).to_string(), "dbSizeInUse": (used << 20).to_string()});
        assert_eq!([of(300, 100), of(90, 1), of(1000, 600)].map(|status| is_wasteful(&status)), [true, false, false]);
    }
}
