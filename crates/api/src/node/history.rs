//! Tells a server that has moved on from one that has been set back.
//!
//! A counter cannot: a server restored from an old backup counts on from there, and comes to the same numbers by other
//! changes. So each change to a cluster's nodes is known by the moment at which it was made. A node obeys only a
//! [`History`] that includes the [`Position`] which the node has reached.

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ClusterId;

/// Every change that the server has made to one cluster's nodes, across its installs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub cluster: ClusterId,
    /// The specs' generation before the first of `changes`. It is 0 unless the cluster is older than its history.
    pub origin: u64,
    pub changes: Vec<Timestamp>,
}

/// The end of a [`History`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub cluster: ClusterId,
    pub origin: u64,
    pub changes: usize,
    /// When the last of the changes was made, if there are any.
    pub latest: Option<Timestamp>,
}

impl History {
    /// That of a cluster with no recorded change, whose specs have this generation.
    pub fn starting_at(cluster: ClusterId, generation: u64) -> Self {
        Self { cluster, origin: generation, changes: Vec::new() }
    }

    pub fn end(&self) -> Position {
        let latest = self.changes.last().copied();
        Position { cluster: self.cluster, origin: self.origin, changes: self.changes.len(), latest }
    }

    /// Whether this history has passed through `position`.
    pub fn includes(&self, position: Position) -> bool {
        let passed = match position.changes.checked_sub(1) {
            None => position.origin <= self.origin,
            Some(last) => {
                position.origin == self.origin && self.changes.get(last).is_some_and(|&at| Some(at) == position.latest)
            }
        };
        position.cluster == self.cluster && passed
    }
}

/// As a poll's query has it.
impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{}", self.cluster, self.origin, self.changes)?;
        self.latest.map_or(Ok(()), |latest| write!(f, "_{latest}"))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("is not a position in a cluster's history")]
pub struct BadPosition;

impl FromStr for Position {
    type Err = BadPosition;

    fn from_str(text: &str) -> Result<Self, BadPosition> {
        fn part<T: FromStr>(text: Option<&str>) -> Result<T, BadPosition> {
            text.and_then(|text| text.parse().ok()).ok_or(BadPosition)
        }
        let mut parts = text.splitn(4, '_');
        Ok(Self {
            cluster: part(parts.next())?,
            origin: part(parts.next())?,
            changes: part(parts.next())?,
            latest: parts.next().map(|latest| part(Some(latest))).transpose()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(origin: u64, seconds: &[i64]) -> History {
        let changes = seconds.iter().map(|&second| Timestamp::new(second, 123_456_789).unwrap()).collect();
        History { cluster: ClusterId::default(), origin, changes }
    }

    #[test]
    fn a_history_includes_its_own_past_and_no_other_branch_however_long_it_grows() {
        let node = history(0, &[1, 2, 3]).end();
        assert!(history(0, &[1, 2, 3]).includes(node) && history(0, &[1, 2, 3, 4]).includes(node));
        for restored in [&[1, 2][..], &[1, 2, 7], &[1, 2, 7, 8, 9]] {
            assert!(!history(0, restored).includes(node), "{restored:?}");
        }
        let other = History { cluster: ClusterId(uuid::Uuid::max()), ..history(0, &[1, 2, 3]) };
        assert!(!other.includes(node));
    }

    #[test]
    fn before_the_first_recorded_change_the_generations_decide() {
        let node = history(5, &[]).end();
        assert!(history(5, &[]).includes(node) && history(6, &[1]).includes(node));
        assert!(!history(4, &[1, 2, 3]).includes(node));
    }

    #[test]
    fn a_position_is_read_as_it_is_written() {
        for position in [history(5, &[]).end(), history(0, &[1, 2]).end()] {
            assert_eq!(position.to_string().parse::<Position>().unwrap(), position);
        }
        assert!("a_b".parse::<Position>().is_err());
    }
}
