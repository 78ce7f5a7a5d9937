//! Copies this node's snapshots to the server and to S3, and goes on trying while either is away.

use std::{fs::File, io::Read, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use formwork_api::{
    node::snapshots::{LocalSnapshot, SnapshotSettings},
    snapshot::{PIECE, SnapshotId},
};
use formwork_client::{
    StatusCode,
    reqwest::{NoProxy, Proxy},
};
use formwork_snapshot::s3::{Object, S3};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::{sync::Mutex, time::sleep};
use tracing::{info, warn};

use super::{change_index, local, path_of, settings};
use crate::{
    node::{CurrentNode, Node},
    record::Record,
    server::Server,
};

const RETRY_PAUSE: Duration = Duration::from_secs(60);

static COPYING: Mutex<()> = Mutex::const_new(());

pub async fn run(current: CurrentNode, server: Arc<Server>) {
    let copy = |node: Arc<Node>| {
        let server = server.clone();
        async move {
            node.note_facts(|facts| facts.snapshots.local = local(&node));
            while settings(&node).is_ok() {
                let mut reports = node.report.subscribe();
                let known = reports.borrow_and_update().facts.snapshots.local.last().map(|newest| newest.id);
                let has_failed = !copy_all(&node, &server).await.is_empty();
                let is_newer = |newest: &LocalSnapshot| Some(newest.id) != known;
                tokio::select! {
                    _ = reports.wait_for(|report| report.facts.snapshots.local.last().is_some_and(is_newer)) => {}
                    () = sleep(RETRY_PAUSE), if has_failed => {}
                }
            }
        }
    };
    current.rerun_on_change(|node| (settings(node).ok().cloned(), node.spec.cluster.proxy.clone()), copy).await;
}

/// Whether the snapshot has a copy off this node.
pub fn is_copied(node: &Node, id: SnapshotId) -> bool {
    local(node).iter().any(|snapshot| snapshot.id == id && (snapshot.on_server || snapshot.in_s3))
}

/// Gives what went wrong, for each of the two places at most once.
pub async fn copy_all(node: &Node, server: &Server) -> Vec<String> {
    let _copying = COPYING.lock().await;
    let Ok(settings) = settings(node) else { return Vec::new() };
    let outcomes = [to_server(node, settings, server).await, to_s3(node, settings).await];
    let faults: Vec<String> = outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    node.note_facts(|facts| facts.snapshots.copying_fault = (!faults.is_empty()).then(|| faults.join("; ")));
    faults
}

fn mark(node: &Node, id: SnapshotId, change: impl Fn(&mut LocalSnapshot)) -> Result<()> {
    change_index(node, |all| all.iter_mut().filter(|snapshot| snapshot.id == id).for_each(change))
}

async fn send(node: &Node, server: &Server, snapshot: &LocalSnapshot) -> Result<()> {
    let mut file = File::open(path_of(&node.state, snapshot.id))?;
    for number in 0..snapshot.size.div_ceil(PIECE as u64) {
        let mut piece = Vec::new();
        (&mut file).take(PIECE as u64).read_to_end(&mut piece)?;
        server.put_snapshot_piece(snapshot.id, number, piece).await?;
    }
    Ok(server.finish_snapshot(snapshot).await?)
}

/// The adoption after which the node has offered the server its earlier snapshots.
#[derive(PartialEq, Serialize, Deserialize)]
struct Offered {
    adopted_at: Timestamp,
}

impl Record for Offered {
    const FILE: &str = "snapshots/offered.json";
}

/// A server that has adopted the cluster gets those that its predecessor had, if it has the keys to them.
async fn to_successor(node: &Node, server: &Server, offered: Offered) -> Result<()> {
    if node.state.load::<Offered>()?.as_ref() == Some(&offered) {
        return Ok(());
    }
    for snapshot in local(node).iter().filter(|snapshot| snapshot.on_server) {
        let id = snapshot.id;
        match send(node, server, snapshot).await {
            Err(error)
                if error.downcast_ref().and_then(formwork_client::Error::status) == Some(StatusCode::CONFLICT) =>
            {
                warn!("the new server does not take the snapshot {id}: {error:#}");
            }
            outcome => outcome.with_context(|| format!("{id} is not on the new server"))?,
        }
    }
    node.state.store(&offered)
}

async fn to_server(node: &Node, settings: &SnapshotSettings, server: &Server) -> Result<()> {
    if !settings.to_server {
        return Ok(());
    }
    for snapshot in local(node).iter().rev().filter(|snapshot| !snapshot.on_server) {
        let id = snapshot.id;
        send(node, server, snapshot).await.with_context(|| format!("{id} is not on the server"))?;
        mark(node, id, |snapshot| snapshot.on_server = true)?;
    }
    match settings.adopted_at {
        Some(adopted_at) => to_successor(node, server, Offered { adopted_at }).await,
        None => Ok(()),
    }
}

async fn to_s3(node: &Node, settings: &SnapshotSettings) -> Result<()> {
    let mut waiting = local(node);
    waiting.retain(|snapshot| !snapshot.in_s3);
    let Some(bucket) = settings.s3.as_ref().filter(|_| !waiting.is_empty()) else { return Ok(()) };
    let mut builder = formwork_client::http_builder().no_proxy();
    if let Some(proxy) = &node.spec.cluster.proxy {
        let secure = proxy.https.as_ref().filter(|_| bucket.endpoint.starts_with("https:"));
        if let Some(url) = secure.or(proxy.http.as_ref()) {
            let through = Proxy::all(url).ok().context("the cluster's proxy is no URL")?;
            builder = builder.proxy(through.no_proxy(NoProxy::from_string(&proxy.no_proxy.join(","))));
        }
    }
    let s3 = S3::new(bucket, builder)?;
    let cluster_id = node.spec.cluster.id;
    for LocalSnapshot { id, size, .. } in waiting.into_iter().rev() {
        let object = Object { cluster_id, install: settings.install, id, size };
        s3.put(&object, &path_of(&node.state, id)).await.with_context(|| format!("{id} is not in S3"))?;
        mark(node, id, |snapshot| snapshot.in_s3 = true)?;
        info!("copied the snapshot {id} to S3");
    }
    let mut own = s3.list(Some(cluster_id)).await.context("old snapshots are not deleted")?;
    own.retain(|object| object.install == settings.install);
    let surplus = settings.retention.surplus(own.iter().map(|object| object.id));
    for object in own.iter().filter(|object| surplus.contains(&object.id)) {
        s3.delete(object).await.context("old snapshots are not deleted")?;
    }
    Ok(())
}
