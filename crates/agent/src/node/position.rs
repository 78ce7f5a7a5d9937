//! How far this host has followed a cluster, so that a server which has been set back cannot set the host back too.
//!
//! While it is a node, its spec tells. Afterwards a file of its own does: a member that was erased must not install
//! itself again at the word of an older backup.

use anyhow::{Result, bail};
use formwork_api::{
    ClusterId,
    node::{
        history::{History, Position},
        spec::SPEC_FORMAT,
    },
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::spec_file;
use crate::{record::Record, state::StateDir};

#[derive(Serialize, Deserialize)]
struct Left {
    position: StoredPosition,
}

#[derive(Serialize, Deserialize)]
struct StoredPosition {
    cluster: ClusterId,
    origin: u64,
    changes: usize,
    latest: Option<Timestamp>,
}

impl Record for Left {
    const FILE: &str = "left.json";
}

fn of_spec(state: &StateDir) -> Option<Position> {
    Some(spec_file::load(state, spec_file::FILE).ok()??.history().end())
}

fn left_at(state: &StateDir) -> Option<Position> {
    let StoredPosition { cluster, origin, changes, latest } = state.load::<Left>().ok()??.position;
    Some(Position { cluster, origin, changes, latest })
}

pub fn read(state: &StateDir) -> Option<Position> {
    of_spec(state).or_else(|| left_at(state))
}

/// Notes where the host leaves its cluster, unless it is known to have come further there.
pub fn leave_at(state: &StateDir, position: Position) -> Result<()> {
    if left_at(state).is_some_and(|left| left.cluster == position.cluster && left.changes > position.changes) {
        return Ok(());
    }
    let Position { cluster, origin, changes, latest } = position;
    state.store(&Left { position: StoredPosition { cluster, origin, changes, latest } })
}

/// Refuses a spec or a reset from a server that does not know all that this host has been through.
pub fn require_included(state: &StateDir, history: &History) -> Result<()> {
    state.require_not_newer(spec_file::FILE, SPEC_FORMAT)?;
    state.require_not_newer(Left::FILE, Left::FORMAT)?;
    let in_same_cluster = |position: &Position| position.cluster == history.cluster;
    let current = of_spec(state);
    if let Some(other) = current.filter(|position| !in_same_cluster(position)) {
        bail!(
            "this host is a node of another cluster, {}. To erase that, run `formwork agent uninstall --erase`",
            other.cluster
        );
    }
    if current.or_else(|| left_at(state)).filter(in_same_cluster).is_some_and(|own| !history.includes(own)) {
        bail!(
            "the server is behind this host: it has no record of the cluster's last change here, so it is not obeyed"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::testing;

    fn history(seconds: &[i64]) -> History {
        History {
            changes: seconds.iter().map(|&it| Timestamp::from_second(it).unwrap()).collect(),
            ..History::default()
        }
    }

    #[test]
    fn neither_a_node_nor_an_erased_member_obeys_a_server_that_is_behind() {
        let directory = tempfile::tempdir().unwrap();
        let mut node = testing::node(1, directory.path());
        let obeys = |history: &History| require_included(&StateDir::new(directory.path()).unwrap(), history).is_ok();
        let other = History { cluster: ClusterId(uuid::Uuid::max()), ..history(&[1]) };
        assert!(obeys(&history(&[1])));

        node.spec.history = Some(history(&[1, 2]));
        spec_file::store(&node.state, &serde_json::to_vec(&node.spec).unwrap()).unwrap();
        assert!(obeys(&history(&[1, 2])) && obeys(&history(&[1, 2, 3])));
        assert!(!obeys(&history(&[1])) && !obeys(&history(&[1, 8, 9])) && !obeys(&other));

        leave_at(&node.state, history(&[1, 2, 3]).end()).unwrap();
        leave_at(&node.state, history(&[1, 2]).end()).unwrap();
        std::fs::remove_file(node.state.path(spec_file::FILE)).unwrap();
        assert!(obeys(&history(&[1, 2, 3, 4])) && obeys(&other));
        assert!(!obeys(&history(&[1, 2])));
    }
}
