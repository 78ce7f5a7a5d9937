//! What the node remembers of its etcd. It is kept outside etcd's directory, which may be a disk that is not mounted.
//!
//! A node founds etcd once in its life. Whenever the memory is in doubt, the node takes itself for a member that has
//! done all that it was asked to: then it starts nothing from nothing, and repeats no recovery.

use std::fs;

use anyhow::{Context, Result};
use formwork_api::node::EtcdData;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};
use uuid::Uuid;

use super::DATA;
use crate::{
    node::Node,
    record::{self, Record},
    state::{self, StateDir, names_in, read_text},
};

const FILE: &str = "etcd.json";
/// Lies among the data, and holds the [`EtcdRecord::data_id`] of the member whose data that is.
const LABEL: &str = "formwork-id";
/// Where the count of recoveries is on a node that has no record yet.
const UNRECORDED_RECOVERIES: &str = "etcd/recoveries";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// It starts a new etcd with the other founders. No API server has run on it yet.
    Founding,
    /// It enters a running etcd as a learner.
    Entering,
    /// It becomes a cluster of one, with the data that it has.
    Recovering,
    /// It puts a snapshot in the place of its data.
    Loading,
    Member,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EtcdRecord {
    pub stage: Stage,
    /// New each time that the node enters etcd, so that a disk which comes back is not taken for its data.
    data_id: Uuid,
    /// How many of the spec's recoveries have been carried out.
    pub recoveries: u32,
    /// The number of the last restore that it has followed.
    #[serde(default)]
    pub restores: u32,
}

impl Record for EtcdRecord {
    const FILE: &str = FILE;
}

/// By the test that etcd itself makes before it starts from nothing.
pub fn has_data(state: &StateDir) -> bool {
    names_in(state.path(&format!("{DATA}/member/wal"))).iter().any(|name| name.ends_with(".wal"))
}

pub fn label_of(state: &StateDir) -> Option<Uuid> {
    read_text(state.path(&format!("{DATA}/{LABEL}"))).parse().ok()
}

impl EtcdRecord {
    /// Reads the record, or makes it from what the node's other files tell.
    pub fn load_or_create(node: &Node) -> Result<Self> {
        let state = &node.state;
        match state.load::<Self>() {
            Ok(Some(record)) => return Ok(record),
            Ok(None) => {}
            Err(newer @ record::Error::Newer { .. }) => return Err(newer.into()),
            Err(error) => warn!("{error:#}; this node counts as a member of etcd"),
        }
        let stage = match node {
            _ if state.has(FILE) => Stage::Member,
            // A worker that is promoted is installed already.
            _ if node.is_joining() && !has_data(state) => Stage::Entering,
            _ if node.is_installed() => Stage::Member,
            _ if node.is_joining() => Stage::Entering,
            _ if node.spec.founding => Stage::Founding,
            _ => Stage::Member,
        };
        let label = if stage == Stage::Member { label_of(state) } else { None };
        let recoveries = read_text(state.path(UNRECORDED_RECOVERIES)).parse().unwrap_or(node.me.recoveries);
        let restores = node.spec.programs.restores;
        let record = Self { stage, data_id: label.unwrap_or_else(Uuid::new_v4), recoveries, restores };
        if has_data(state) && label_of(state).is_none() {
            record.label(state)?;
        }
        state.store(&record)?;
        let _ = fs::remove_file(state.path(UNRECORDED_RECOVERIES));
        Ok(record)
    }

    /// Nothing changes in memory unless it has on the disk.
    pub fn update(&mut self, state: &StateDir, change: impl FnOnce(&mut Self)) -> Result<()> {
        let mut changed = *self;
        change(&mut changed);
        state.store(&changed)?;
        *self = changed;
        Ok(())
    }

    /// Whatever data the node has had is no longer its own.
    pub fn enter_anew(&mut self, state: &StateDir) -> Result<()> {
        self.begin_anew(state, Stage::Entering, self.restores)
    }

    pub fn begin_anew(&mut self, state: &StateDir, stage: Stage, restores: u32) -> Result<()> {
        self.update(state, |record| *record = Self { stage, data_id: Uuid::new_v4(), restores, ..*record })
    }

    /// A snapshot that was restored by hand has no label, and may well be a cluster of its own.
    pub fn inspect(&self, state: &StateDir) -> EtcdData {
        match label_of(state) {
            _ if !has_data(state) => EtcdData::Missing,
            Some(label) if label == self.data_id => EtcdData::InOrder,
            _ => EtcdData::Foreign,
        }
    }

    pub fn label(&self, state: &StateDir) -> Result<()> {
        self.label_at(state, DATA)
    }

    pub fn label_at(&self, state: &StateDir, directory: &str) -> Result<()> {
        state::write(state.path(&format!("{directory}/{LABEL}")), self.data_id.to_string())
    }

    /// Makes room for an etcd that starts with nothing.
    pub fn clear_directory(&self, state: &StateDir) -> Result<()> {
        self.set_aside(state)?;
        self.label(state)
    }

    /// Data that is not this member's own is moved, never erased.
    pub fn set_aside(&self, state: &StateDir) -> Result<()> {
        if state.has(DATA) && label_of(state) != Some(self.data_id) {
            let aside = state.path(&format!("{DATA}-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.fZ")));
            fs::rename(state.path(DATA), &aside).with_context(|| format!("cannot move etcd's data to {aside}"))?;
            info!("moved what was in etcd's directory to {aside}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use formwork_api::node::spec::Phase;

    use super::*;
    use crate::node::{INSTALLED_FILE, testing};

    fn founder(directory: &tempfile::TempDir) -> Node {
        let mut node = testing::node(1, directory.path());
        node.spec.founding = true;
        node
    }

    fn write_data(state: &StateDir) {
        state::write(state.path("etcd/data/member/wal/0-0.wal"), "log").unwrap();
    }

    #[test]
    fn only_a_node_that_is_being_installed_for_the_first_time_founds_etcd() {
        let stage = |prepare: fn(&mut Node)| {
            let directory = tempfile::tempdir().unwrap();
            let mut node = founder(&directory);
            prepare(&mut node);
            let mut again = founder(&directory);
            again.spec.founding = node.spec.founding;
            again.me.phase = node.me.phase;
            EtcdRecord::load_or_create(&again).unwrap().stage
        };
        assert_eq!(stage(|_| {}), Stage::Founding);
        assert_eq!(stage(|node| node.me.phase = Phase::Joining), Stage::Entering);
        let promote = |node: &mut Node| {
            state::write(node.state.path(INSTALLED_FILE), "").unwrap();
            node.me.phase = Phase::Joining;
        };
        assert_eq!(stage(promote), Stage::Entering);
        assert_eq!(stage(|node| node.spec.founding = false), Stage::Member);
        assert_eq!(stage(|node| state::write(node.state.path(INSTALLED_FILE), "").unwrap()), Stage::Member);
        assert_eq!(stage(|node| state::write(node.state.path(FILE), "{\"form").unwrap()), Stage::Member);
    }

    #[test]
    fn a_count_of_recoveries_that_cannot_be_read_repeats_none() {
        for (stored, done) in [(Some("1"), 1), (Some("\u{0}x"), 2), (None, 2)] {
            let directory = tempfile::tempdir().unwrap();
            let mut node = founder(&directory);
            node.me.recoveries = 2;
            if let Some(count) = stored {
                state::write(node.state.path(UNRECORDED_RECOVERIES), count).unwrap();
            }
            assert_eq!(EtcdRecord::load_or_create(&node).unwrap().recoveries, done);
            fs::remove_dir_all(node.state.path("etcd")).ok();
            assert_eq!(EtcdRecord::load_or_create(&node).unwrap().recoveries, done, "it outlives etcd's directory");
        }
    }

    #[test]
    fn the_data_of_an_earlier_member_is_told_apart_and_moved_aside() {
        let directory = tempfile::tempdir().unwrap();
        let node = founder(&directory);
        let state = &node.state;
        let mut record = EtcdRecord::load_or_create(&node).unwrap();
        record.clear_directory(state).unwrap();
        assert_eq!(record.inspect(state), EtcdData::Missing);
        write_data(state);
        record.clear_directory(state).unwrap();
        assert_eq!(record.inspect(state), EtcdData::InOrder);

        fs::remove_file(state.path(&format!("{DATA}/{LABEL}"))).unwrap();
        assert_eq!(record.inspect(state), EtcdData::Foreign, "as a restored snapshot is");
        record.label(state).unwrap();
        record.enter_anew(state).unwrap();
        assert_eq!(record.inspect(state), EtcdData::Foreign);
        record.clear_directory(state).unwrap();
        assert_eq!(record.inspect(state), EtcdData::Missing);
        let aside = names_in(state.path("etcd")).into_iter().find(|name| name.starts_with("data-2")).unwrap();
        assert!(state.has(&format!("etcd/{aside}/member/wal/0-0.wal")));
    }
}
