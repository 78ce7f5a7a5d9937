//! Snapshots of a Kubernetes cluster's data.
//!
//! | Route, under `/clusters/{cluster}/v1/admin/cluster` | Body |
//! |---|---|
//! | `GET /snapshots` | the [`SnapshotList`] |
//! | `POST /snapshots` | takes one; answers with the [`crate::operation::Operation`] |
//! | `POST /snapshots/import` | takes a snapshot's file, and answers with its [`Snapshot`] |
//! | `GET /snapshots/{id}` | the file |
//! | `DELETE /snapshots/{id}` | |
//! | `POST /snapshots/{id}/restore` | answers with [`RestoreBegun`] |
//!
//! The import and the restore take [`KEY_HEADER`] for a snapshot that was made under another server's key.

use std::{collections::BTreeSet, fmt, str::FromStr};

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ClusterId, operation::Operation, words};

/// Holds the key of all of one cluster's snapshots, in base64.
pub const KEY_HEADER: &str = "formwork-snapshot-key";
/// A node sends a snapshot to the server in pieces of this many bytes, and the server stores it so.
pub const PIECE: usize = 4 << 20;
/// Of the snapshots that were taken before an upgrade or a restore.
const PRECAUTIONS_KEPT: usize = 5;

words! {
    /// Why a snapshot was taken.
    Reason { Scheduled = "scheduled", Manual = "manual", Upgrade = "upgrade", Restore = "restore", Reset = "reset" }
}

/// Such as `20260301-120000-manual`, in UTC. Ids sort by their time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String", inline)]
pub struct SnapshotId {
    pub taken_at: Timestamp,
    pub reason: Reason,
}

const TIME_FORMAT: &str = "%Y%m%d-%H%M%S";

impl SnapshotId {
    pub fn new(now: Timestamp, reason: Reason) -> Self {
        Self { taken_at: Timestamp::from_second(now.as_second()).unwrap_or(now), reason }
    }

    pub fn file_name(self) -> String {
        format!("{self}.snapshot")
    }

    pub fn of_file(name: &str) -> Option<Self> {
        name.strip_suffix(".snapshot")?.parse().ok()
    }
}

impl fmt::Display for SnapshotId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.taken_at.strftime(TIME_FORMAT), self.reason)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("is not a snapshot's id, such as 20260301-120000-manual")]
pub struct BadSnapshotId;

impl FromStr for SnapshotId {
    type Err = BadSnapshotId;

    fn from_str(text: &str) -> Result<Self, BadSnapshotId> {
        let (time, reason) = text.trim().rsplit_once('-').ok_or(BadSnapshotId)?;
        let time = DateTime::strptime(TIME_FORMAT, time).and_then(|time| TimeZone::UTC.to_timestamp(time));
        Ok(Self { taken_at: time.map_err(|_| BadSnapshotId)?, reason: reason.parse().map_err(|_| BadSnapshotId)? })
    }
}

impl TryFrom<String> for SnapshotId {
    type Error = BadSnapshotId;

    fn try_from(text: String) -> Result<Self, BadSnapshotId> {
        text.parse()
    }
}

impl From<SnapshotId> for String {
    fn from(id: SnapshotId) -> Self {
        id.to_string()
    }
}

/// Which of one install's snapshots are kept, on the server and in S3. Those that a user asked for always are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// The newest scheduled ones.
    pub newest: u16,
    /// Also the first scheduled one of each of this many days.
    pub days: u16,
}

impl Retention {
    /// Those that are not kept.
    pub fn surplus(self, ids: impl IntoIterator<Item = SnapshotId>) -> BTreeSet<SnapshotId> {
        let ids: BTreeSet<SnapshotId> = ids.into_iter().collect();
        let of = |reasons: &'static [Reason]| ids.iter().copied().filter(move |id| reasons.contains(&id.reason));
        let scheduled: Vec<SnapshotId> = of(&[Reason::Scheduled]).collect();
        let day = |id: &SnapshotId| id.taken_at.as_second() / 86_400;
        let days = scheduled.chunk_by(|one, other| day(one) == day(other));
        let daily: Vec<SnapshotId> = days.rev().take(self.days.into()).map(|of_one_day| of_one_day[0]).collect();
        let older = scheduled.iter().copied().rev().skip(self.newest.into()).filter(|id| !daily.contains(id));
        older.chain(of(&[Reason::Upgrade, Reason::Restore]).rev().skip(PRECAUTIONS_KEPT)).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub id: SnapshotId,
    /// The cluster that it was taken of, which may be another than the one that lists it.
    pub cluster_id: ClusterId,
    pub size: u64,
    /// Of Kubernetes. It is not known of one that is only in S3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Whether it has been loaded into a scratch etcd. That is not known of one that is only in S3, or was imported.
    pub proven: bool,
    /// `server`, `s3`, and the names of nodes.
    pub copies: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotList {
    /// Oldest first.
    pub snapshots: Vec<Snapshot>,
    /// Why the list may lack some, such as that the bucket does not answer.
    pub faults: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RestoreBegun {
    /// Absent if the cluster is being installed first. The operation then begins when it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<Operation>,
    /// What there is to know of the cluster's keys afterwards.
    pub remarks: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(text: &str) -> SnapshotId {
        text.parse().unwrap()
    }

    #[test]
    fn an_id_is_read_as_it_is_written() {
        let made = SnapshotId::new("2026-03-01T12:00:07.5Z".parse().unwrap(), Reason::Manual);
        assert_eq!(made.to_string(), "20260301-120007-manual");
        assert_eq!(SnapshotId::of_file(&made.file_name()), Some(made));
        assert!("20261301-120007-manual".parse::<SnapshotId>().is_err());
    }

    #[test]
    fn the_newest_and_the_first_of_each_day_are_kept_and_so_is_all_that_was_asked_for() {
        let hours = (1..=3).flat_map(|day| (0..3).map(move |hour| id(&format!("2026030{day}-0{hour}0000-scheduled"))));
        let upgrades = (1..=6).map(|day| id(&format!("2026020{day}-000000-upgrade")));
        let all: Vec<SnapshotId> = hours.chain(upgrades).chain([id("20200101-000000-manual")]).collect();
        let surplus = Retention { newest: 1, days: 2 }.surplus(all.iter().copied());
        let kept = all.iter().filter(|id| !surplus.contains(id) && id.reason != Reason::Upgrade);
        assert_eq!(
            kept.map(ToString::to_string).collect::<Vec<_>>(),
            [
                "20260302-000000-scheduled",
                "20260303-000000-scheduled",
                "20260303-020000-scheduled",
                "20200101-000000-manual"
            ]
        );
        assert_eq!(
            Vec::from_iter(surplus.iter().filter(|id| id.reason == Reason::Upgrade)),
            [&id("20260201-000000-upgrade")]
        );
    }
}
