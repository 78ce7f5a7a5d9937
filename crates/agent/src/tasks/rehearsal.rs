//! Finds what would stop an upgrade on this node and, if it is asked to, in the cluster.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use formwork_api::node::task::{Rehearsal, TaskReport};
use tokio::time::sleep;

use crate::{
    cluster::survey,
    kubernetes::Api,
    node::{
        Node, api_use,
        release::{self, Interrupted, Wanted},
    },
    program::Program,
    server::Server,
    snapshot,
    state::free_bytes,
};

/// The kubelet evicts pods when a gigabyte is left.
const RESERVE: u64 = 1500 << 20;
/// These need no library of the release's, so they can be run from the stock.
const SELF_CONTAINED: [&str; 7] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "coredns"];

pub async fn run(node: &Node, server: &Server, api: &Api, wanted: &Rehearsal, report: &mut TaskReport) -> Result<()> {
    if wanted.surveys_cluster
        && let Err(error) = survey_cluster(node, api, wanted, report).await
    {
        report.faults.push(format!("{error:#}"));
    }
    prepare_node(node, server, wanted).await.with_context(|| format!("on {}", node.me.name))
}

async fn survey_cluster(node: &Node, api: &Api, wanted: &Rehearsal, report: &mut TaskReport) -> Result<()> {
    if wanted.drains {
        report.faults.extend(survey::blocking_budgets(api).await?);
        report.risks.extend(survey::tied_pods(api, &node.spec.cluster).await?);
    }
    let Some(minor) = wanted.releases.last().and_then(|release| release.minor()) else { return Ok(()) };
    report.risks.extend(api_use::look(node).await.err().map(|error| format!("{error:#}")));
    let in_use = node.api_use.lock().removed_between(node.spec.cluster.release.minor().unwrap_or_default(), minor);
    report.risks.extend(in_use.into_iter().map(|api| {
        format!("the API {} has been called within the last hour, and 1.{} has removed it", api.name, api.removed_in)
    }));
    Ok(())
}

async fn prepare_node(node: &Node, server: &Server, wanted: &Rehearsal) -> Result<()> {
    let mut files: BTreeMap<&str, Wanted<'_>> = BTreeMap::new();
    for release in &wanted.releases {
        let needed = release::needed(|_| release, node.me.control_plane, node.spec.cluster.overlay.is_some())?;
        let traefik = release.traefik().filter(|_| release::runs_traefik(node)).map(|file| Wanted { release, file });
        files.extend(needed.into_iter().chain(traefik).map(|wanted| (wanted.file.sha256.as_str(), wanted)));
    }
    let missing = files.values().filter(|wanted| release::in_stock(&node.state, wanted.file).is_none());
    let for_snapshot = if node.me.control_plane { snapshot::room_needed(&node.state) } else { 0 };
    let needed = missing.map(|wanted| wanted.file.size).sum::<u64>() + for_snapshot + RESERVE;
    let directory = node.state.root();
    let free = free_bytes(directory)?;
    anyhow::ensure!(
        free >= needed,
        "the disk of {directory} has {} MiB free, and the upgrade needs {} MiB: make room",
        free >> 20,
        needed >> 20
    );
    for &file in files.values().filter(|_| wanted.fetches) {
        fetch_and_try(node, server, file)
            .await
            .with_context(|| format!("{} of {}", file.file.path, file.release.version))?;
    }
    Ok(())
}

async fn fetch_and_try(node: &Node, server: &Server, wanted: Wanted<'_>) -> Result<()> {
    let place = loop {
        match release::stock_up(&node.state, server, wanted).await {
            Err(error) if error.is::<Interrupted>() => sleep(Duration::from_secs(1)).await,
            outcome => break outcome?,
        }
    };
    if let Some(name) = wanted.file.path.strip_prefix("bin/").filter(|name| SELF_CONTAINED.contains(name)) {
        Program::new(place, &["--version"]).named(name).output().await.context("it does not run here")?;
    }
    Ok(())
}
