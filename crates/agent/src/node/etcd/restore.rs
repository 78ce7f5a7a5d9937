//! This node's part in a restore: its etcd stops, its data is set aside, and it starts from the snapshot or copies the
//! member that did.

use std::fs;

use anyhow::{Context, Result};
use formwork_api::node::{
    EtcdData,
    snapshots::{RestoreNotice, RestorePhase},
};
use tracing::info;

use super::{
    DATA, STAGED,
    membership::{Start, decide},
    record::{EtcdRecord, Stage},
};
use crate::node::Node;

/// The restore that this node has yet to follow.
pub fn awaited<'a>(node: &'a Node, record: &EtcdRecord) -> Option<&'a RestoreNotice> {
    node.spec.cluster.restore.as_ref().filter(|restore| restore.number > record.restores)
}

pub fn follow(node: &Node, record: &mut EtcdRecord, restore: &RestoreNotice) -> Result<()> {
    decide(node, Start::Halt, EtcdData::InOrder);
    if !node.ready.borrow().control_plane_stopped {
        return Ok(());
    }
    node.note_facts(|facts| facts.stopped_for_restore = restore.number);
    let stage = match restore.phase {
        RestorePhase::Stopping => return Ok(()),
        RestorePhase::Loading if restore.seed == node.me.name => Stage::Loading,
        RestorePhase::Loading | RestorePhase::Done => Stage::Entering,
    };
    record.begin_anew(&node.state, stage, restore.number)
}

/// Puts the data that was made of the snapshot in the place of the earlier. It may be cut short and done again.
pub fn load(node: &Node, record: &mut EtcdRecord) -> Result<()> {
    let state = &node.state;
    if state.has(STAGED) {
        record.label_at(state, STAGED)?;
        record.set_aside(state)?;
        fs::rename(state.path(STAGED), state.path(DATA)).context("cannot move the restored data into place")?;
        fs::File::open(state.path("etcd"))?.sync_all()?;
        info!("etcd goes on from the snapshot");
    }
    record.update(state, |record| record.stage = Stage::Member)
}
