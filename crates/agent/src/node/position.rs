//! How far this host has followed a cluster, so that a server which has been set back cannot set the host back too.
//!
//! While it is a node, its spec tells. Afterwards a file of its own does: a member that was erased must not install
//! itself again at the word of an older backup.

use anyhow::{Result, bail};
use formwork_api::node::{
    history::{History, Position},
    spec::NodeSpec,
};
use serde::{Deserialize, Serialize};

use super::SPEC_FILE;
use crate::state::StateDir;

const FILE: &str = "left.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Left {
    format: u32,
    position: Position,
}

fn of_spec(state: &StateDir) -> Option<Position> {
    Some(state.load::<NodeSpec>(SPEC_FILE).ok()??.history().end())
}

fn left_at(state: &StateDir) -> Option<Position> {
    state.load::<Left>(FILE).ok()?.filter(|left| left.format == FORMAT).map(|left| left.position)
}

pub fn read(state: &StateDir) -> Option<Position> {
    of_spec(state).or_else(|| left_at(state))
}

/// Notes where the host leaves its cluster, unless it is known to have come further there.
pub fn leave_at(state: &StateDir, position: Position) -> Result<()> {
    if left_at(state).is_some_and(|left| left.cluster == position.cluster && left.changes > position.changes) {
        return Ok(());
    }
    state.store(FILE, &Left { format: FORMAT, position })
}

/// Refuses a spec or a reset from a server that does not know all that this host has been through.
pub fn require_included(state: &StateDir, history: &History) -> Result<()> {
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
    use formwork_api::ClusterId;
    use jiff::Timestamp;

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
        node.state.store(SPEC_FILE, &node.spec).unwrap();
        assert!(obeys(&history(&[1, 2])) && obeys(&history(&[1, 2, 3])));
        assert!(!obeys(&history(&[1])) && !obeys(&history(&[1, 8, 9])) && !obeys(&other));

        leave_at(&node.state, history(&[1, 2, 3]).end()).unwrap();
        leave_at(&node.state, history(&[1, 2]).end()).unwrap();
        std::fs::remove_file(node.state.path(SPEC_FILE)).unwrap();
        assert!(obeys(&history(&[1, 2, 3, 4])) && obeys(&other));
        assert!(!obeys(&history(&[1, 2])));
    }
}
