//! Decides how this node's etcd starts: founding it, entering a running one, resuming, or going on alone.
//!
//! A member that has lost its data does not start. It enters again, as a learner, where the others have a quorum, and
//! otherwise waits for its data to come back.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use formwork_api::node::{
    EtcdData,
    spec::{NodeLayout, Phase},
};
use serde_json::json;
use tracing::info;

use super::{
    DATA, Etcd, Listed, peer_url, probe,
    record::{EtcdRecord, Stage, label_of},
    restore,
};
use crate::{
    Complaint,
    node::{CurrentNode, Node},
};

/// How etcd is to be started, whenever it is not running.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// Not at all.
    #[default]
    Hold,
    /// Not at all, and if it runs it is stopped, with the rest of the control plane.
    Halt,
    /// As a new cluster of the spec's control-plane nodes.
    Found,
    /// With no data, as a learner among these members, which are in the form of `--initial-cluster`.
    Enter {
        members: String,
    },
    /// With the data that it has so far, and no vote yet.
    CatchUp,
    Resume,
    /// As a cluster of one, with the data that it has.
    Recover,
}

impl Start {
    pub fn is_voter(&self) -> bool {
        matches!(self, Self::Resume | Self::Recover)
    }
}

pub async fn run(mut current: CurrentNode) {
    let node = current.get();
    let mut record =
        node.retry("record this node's place in etcd", || async { EtcdRecord::load_or_create(&node) }).await;
    drop(node);
    let mut complaint = Complaint::default();
    loop {
        let node = &*current.get();
        let outcome = match record.stage {
            _ if let Some(awaited) = restore::awaited(node, &record) => restore::follow(node, &mut record, awaited),
            Stage::Loading => restore::load(node, &mut record),
            Stage::Founding => found(node, &mut record),
            Stage::Entering => enter(node, &mut record).await,
            Stage::Recovering => recover(node, &mut record).await,
            Stage::Member => resume(node, &mut record).await,
        };
        complaint.note("take part in etcd", outcome);
        let pause = match node.ready.borrow().etcd {
            Start::Found | Start::Halt => 50,
            Start::Resume => 1000,
            _ => 500,
        };
        current.changed_or_after(Duration::from_millis(pause)).await;
    }
}

/// On a worker whose promotion was cancelled, what etcd has stored is of no use to the next promotion.
pub fn leave(node: &Node) -> Result<()> {
    decide(node, Start::Hold, EtcdData::InOrder);
    match node.state.load::<EtcdRecord>()? {
        Some(mut record) => record.enter_anew(&node.state),
        None => Ok(()),
    }
}

pub(super) fn decide(node: &Node, start: Start, data: EtcdData) {
    node.note_ready(|ready| ready.etcd = start);
    node.note_facts(|facts| facts.etcd_data = data);
}

fn become_member(node: &Node, record: &mut EtcdRecord) -> Result<()> {
    record.update(&node.state, |record| record.stage = Stage::Member)?;
    decide(node, Start::Resume, EtcdData::InOrder);
    Ok(())
}

fn peers(node: &Node) -> Vec<&NodeLayout> {
    node.spec
        .cluster
        .control_planes()
        .filter(|peer| peer.name != node.me.name && peer.phase != Phase::Leaving)
        .collect()
}

fn own_entry<'a>(node: &Node, members: &'a [Listed]) -> Option<&'a Listed> {
    members.iter().find(|listed| listed.peer_urls.contains(&peer_url(&node.me)))
}

/// The API server starts only once this is over, so a node that is still founding has acknowledged no write.
fn found(node: &Node, record: &mut EtcdRecord) -> Result<()> {
    if record.inspect(&node.state) == EtcdData::InOrder {
        return become_member(node, record);
    }
    record.clear_directory(&node.state)?;
    decide(node, Start::Found, EtcdData::InOrder);
    Ok(())
}

async fn resume(node: &Node, record: &mut EtcdRecord) -> Result<()> {
    let data = record.inspect(&node.state);
    // A recovery leaves the node with no peer, so one that is asked of a node with peers has been done.
    let is_asked_to_recover = node.me.recoveries > record.recoveries;
    // With nobody to disagree with, a node goes on from a snapshot that was restored for it.
    let is_restored = data == EtcdData::Foreign && label_of(&node.state).is_none();
    if data != EtcdData::Missing && peers(node).is_empty() && (is_asked_to_recover || is_restored) {
        return record.update(&node.state, |record| {
            record.stage = Stage::Recovering;
            record.recoveries = node.me.recoveries;
        });
    }
    if data == EtcdData::InOrder {
        decide(node, Start::Resume, data);
        return Ok(());
    }
    decide(node, Start::Hold, data);
    let lack = if data == EtcdData::Missing { "is empty" } else { "holds other data than its own" };
    let directory = node.state.path(DATA);
    require_place_in_quorum(node).await.with_context(|| format!("this node is a member, and {directory} {lack}"))?;
    info!("{directory} {lack}, so this node enters etcd again as a learner");
    record.enter_anew(&node.state)
}

async fn recover(node: &Node, record: &mut EtcdRecord) -> Result<()> {
    if record.inspect(&node.state) == EtcdData::Missing || !peers(node).is_empty() {
        return record.update(&node.state, |record| record.stage = Stage::Member);
    }
    record.label(&node.state)?;
    decide(node, Start::Recover, EtcdData::InOrder);
    let own = Etcd::of(node, &node.me);
    let members = own.membership("list", json!({})).await.unwrap_or_default();
    if let [only] = members.as_slice()
        && probe(node, &node.me).await.is_ok()
    {
        // A restored snapshot has whatever address the restore gave it, and no joiner would find it there.
        own.membership("update", json!({"ID": only.id, "peerURLs": [peer_url(&node.me)]})).await?;
        info!("etcd is a cluster of one now");
        return become_member(node, record);
    }
    Ok(())
}

/// A node that was removed while it was away must not let itself back in.
async fn require_place_in_quorum(node: &Node) -> Result<()> {
    ensure!(node.me.phase != Phase::Leaving, "it is leaving");
    for peer in peers(node) {
        let etcd = Etcd::of(node, peer);
        if probe(node, peer).await.is_ok() {
            let members = etcd.membership("list", json!({})).await?;
            return own_entry(node, &members).map(drop).context("etcd no longer lists this node");
        }
    }
    bail!("no other member has a quorum to copy the data from. If its disk is not mounted, mount it")
}

/// A learner has no vote, so one that never starts costs the cluster nothing.
async fn enter(node: &Node, record: &mut EtcdRecord) -> Result<()> {
    let restore = node.spec.cluster.running_restore();
    let told = if node.is_joining() || restore.is_some() { EtcdData::InOrder } else { EtcdData::Rejoining };
    if record.inspect(&node.state) == EtcdData::InOrder {
        // It may have been given its vote just before a power cut, and the others may need that to answer at all.
        decide(node, Start::CatchUp, told);
    } else {
        let decided = node.ready.borrow().etcd.clone();
        decide(node, if matches!(decided, Start::Enter { .. }) { decided } else { Start::Hold }, told);
        record.clear_directory(&node.state)?;
    }
    // etcd has room for one learner, so the place is taken only when the program is here to fill it.
    if node.me.phase == Phase::Leaving || !node.has_file("bin/etcd") {
        return Ok(());
    }
    let mut outcome = Err(anyhow!("there is no other member to enter through"));
    // During a restore, any other member may still be of the etcd before it.
    let is_way_in = |peer: &&NodeLayout| peer.phase == Phase::Settled && restore.is_none_or(|it| it.seed == peer.name);
    for peer in peers(node).into_iter().filter(is_way_in) {
        outcome = enter_through(node, record, peer).await;
        if outcome.is_ok() {
            return become_member(node, record);
        }
    }
    outcome
}

/// Fails until the node has its vote, which etcd gives only to a learner that has caught up.
async fn enter_through(node: &Node, record: &EtcdRecord, peer: &NodeLayout) -> Result<()> {
    let etcd = Etcd::of(node, peer);
    let mut members = etcd.membership("list", json!({})).await?;
    let has_data = record.inspect(&node.state) == EtcdData::InOrder;
    // A member that has run once has made promises in its log, and cannot start without it.
    if let Some(earlier) = own_entry(node, &members).filter(|own| !has_data && !own.name.is_empty()) {
        members = etcd.membership("remove", json!({"ID": earlier.id})).await?;
        info!("gave up its earlier place in etcd");
    }
    if own_entry(node, &members).is_none() {
        members = etcd.membership("add", json!({"peerURLs": [peer_url(&node.me)], "isLearner": true})).await?;
        info!("entered etcd as a learner");
    }
    let own = own_entry(node, &members).context("etcd does not list this node")?;
    if !has_data {
        let name = |listed: &Listed| if listed.id == own.id { node.me.name.clone() } else { listed.name.clone() };
        let pairs = members.iter().flat_map(|it| it.peer_urls.iter().map(move |url| format!("{}={url}", name(it))));
        let members = pairs.collect::<Vec<_>>().join(",");
        node.note_ready(|ready| ready.etcd = Start::Enter { members });
        bail!("its learner has not started yet");
    }
    if own.is_learner {
        etcd.membership("promote", json!({"ID": own.id})).await?;
        info!("has a vote in etcd now");
    }
    Ok(())
}
