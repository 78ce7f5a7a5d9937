//! Takes the scheduled snapshots. A ConfigMap says when the last was, so that the next speaker keeps the pace.

use std::time::Duration;

use anyhow::Result;
use formwork_api::snapshot::{Reason, SnapshotId};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::objects::{read_record, write_record};
use crate::{
    Complaint,
    kubernetes::Api,
    node::{CurrentNode, Node},
    snapshot,
};

const RECORD: &str = "formwork-snapshots";
/// A new cluster is given this long for its first objects.
const FIRST_AFTER: SignedDuration = SignedDuration::from_mins(5);

pub async fn run(mut current: CurrentNode, api: &Api) {
    let mut complaint = Complaint::default();
    loop {
        let node = current.get();
        let outcome = take_if_due(&node, api).await;
        let has_failed = complaint.note("take the scheduled snapshot", outcome).is_none();
        current.changed_or_after(Duration::from_secs(if has_failed { 60 } else { 15 })).await;
    }
}

async fn take_if_due(node: &Node, api: &Api) -> Result<()> {
    let cluster = &node.spec.cluster;
    let settings = node.spec.control_plane.as_ref().and_then(|spec| spec.snapshots.as_ref());
    let interval =
        settings.and_then(|settings| settings.interval_seconds).map(|it| SignedDuration::from_secs(it.into()));
    let installed_at = cluster.version_history.first().and_then(|entry| entry.completed_at);
    let (Some(interval), Some(installed_at), None) = (interval, installed_at, cluster.running_restore()) else {
        node.note_facts(|facts| facts.snapshots.taking_fault = None);
        return Ok(());
    };
    let now = Timestamp::now();
    let last = read_record(api, RECORD).await?["last"].as_str().and_then(|text| text.parse::<Timestamp>().ok());
    // A time in the future was written by a clock that was wrong.
    let is_due = match last {
        Some(last) => now.duration_since(last).abs() >= interval,
        None => now.duration_since(installed_at).abs() >= interval.min(FIRST_AFTER),
    };
    if !is_due {
        return Ok(());
    }
    let taken = snapshot::take(node, SnapshotId::new(now, Reason::Scheduled)).await;
    node.note_facts(|facts| facts.snapshots.taking_fault = taken.as_ref().err().map(|error| format!("{error:#}")));
    taken?;
    Ok(write_record(api, RECORD, json!({"last": now})).await?)
}
