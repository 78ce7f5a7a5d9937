//! Carries out the tasks that the server's operations give this node. Each may be given again, and cut short.

mod keys;
mod rehearsal;
mod restore;

use std::time::Duration;

use anyhow::{Context, Result};
use formwork_api::{
    node::task::{Rehearsal, Task, TaskReport, TaskWork},
    snapshot::SnapshotId,
};
use serde::de::IgnoredAny;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::{
    kubernetes::{Api, NODES},
    node::{Node, certificates::Leaf, health::local_api},
    server::Server,
    snapshot::{self, copies, staging},
    update::Updater,
};

const TIME_TO_START: Duration = Duration::from_secs(60);

pub async fn run(Task { id, work }: Task, node: &Node, server: &Server, updater: &Updater) -> TaskReport {
    let mut report = TaskReport { id, ..TaskReport::default() };
    let api = &Api::new(local_api(), &node.state, Leaf::Agent.path(node));
    if matches!(&work, TaskWork::Rehearse(Rehearsal { surveys_cluster: true, .. }) | TaskWork::Snapshot(_)) {
        await_start(node, api).await;
    }
    let outcome = match work {
        TaskWork::Rehearse(wanted) => rehearsal::run(node, server, api, &wanted, &mut report).await,
        TaskWork::Snapshot(id) => take_snapshot(node, server, id, &mut report).await,
        TaskWork::StageRestore { snapshot, key, revision } => {
            staging::stage(node, server, snapshot, &key, revision).await
        }
        TaskWork::FinishRestore => restore::finish(node, api).await,
        TaskWork::FindOlderPods(since) => keys::require_pods_newer_than(api, since).await,
        TaskWork::EncryptAgain => keys::encrypt_again(api).await,
        TaskWork::RenewTokens => keys::renew_stored_tokens(api).await,
        TaskWork::ForgetAuthorities => keys::forget_authorities(api).await,
        TaskWork::UpdateAgent { version } => updater.update(&node.state, server, &report.id, &version).await,
    };
    report.faults.extend(outcome.err().map(|error| format!("{error:#}")));
    report
}

/// The task was given to a node whose API worked. If its services are starting again, that is no reason to fail it.
async fn await_start(node: &Node, api: &Api) {
    let answers = async {
        while api.get::<IgnoredAny>(&format!("{NODES}?limit=1")).await.is_err() {
            sleep(Duration::from_millis(500)).await;
        }
    };
    if timeout(TIME_TO_START, answers).await.is_err() {
        warn!("the API of {} does not answer, and the task goes on without it", node.me.name);
    }
}

async fn take_snapshot(node: &Node, server: &Server, id: SnapshotId, report: &mut TaskReport) -> Result<()> {
    snapshot::take(node, id).await.with_context(|| format!("{} cannot take it", node.me.name))?;
    node.note_facts(|facts| facts.snapshots.taking_fault = None);
    let faults = copies::copy_all(node, server).await;
    anyhow::ensure!(copies::is_copied(node, id), "it is only on {}: {}", node.me.name, faults.join("; "));
    report.risks = faults;
    Ok(())
}
