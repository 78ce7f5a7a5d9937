//! The findings about a cluster's snapshots.

use formwork_api::snapshot::{Reason, SnapshotId};
use formwork_core::model::StoredSnapshot;
use jiff::SignedDuration;
use serde_json::json;

use crate::nodes::Running;

fn findings_after(running: &mut Running, minutes: i64) -> Vec<String> {
    running.rack.now += SignedDuration::from_mins(minutes);
    running.steps(2);
    let codes = running.rack.state.formation_findings(running.rack.now).into_iter().map(|finding| finding.code);
    codes.filter(|code| code.starts_with("SNAPSHOT")).collect()
}

#[test]
fn a_missing_or_stale_snapshot_is_a_finding_unless_none_is_wanted() {
    let mut running = Running::new();
    assert_eq!(findings_after(&mut running, 5), [""; 0]);
    assert_eq!(findings_after(&mut running, 15), ["SNAPSHOT_MISSING"]);
    let id = SnapshotId::new(running.rack.now, Reason::Scheduled);
    let arrives = running.rack.run(|state, context| {
        state.begin_snapshot_upload(id, context)?;
        let install = Some(state.cluster().install.attempt);
        let stored =
            StoredSnapshot { id, cluster: state.id(), install, size: 1, version: "1.34.3".into(), proven: true };
        state.keep_snapshot(stored, context)
    });
    arrives.unwrap();
    assert_eq!(findings_after(&mut running, 70), [""; 0]);
    assert_eq!(findings_after(&mut running, 10), ["SNAPSHOT_STALE"]);
    running.apply(json!({"kubernetes": {"snapshots": {"every": "never"}}})).unwrap();
    assert_eq!(findings_after(&mut running, 0), [""; 0]);
}
