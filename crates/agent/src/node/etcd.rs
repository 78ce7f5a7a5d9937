//! This node's part in etcd's membership: entering a running cluster, keeping snapshots, and going on alone.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use formwork_api::node::spec::{Member, Phase};
use formwork_client::reqwest::Response;
use ring::digest::{self, SHA256};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::info;

use super::{
    Node,
    https::{Https, url},
    ports,
};
use crate::{
    Complaint, blocking,
    cluster::{etcd_client, observe::etcd_at},
    state::{self, names_in, read_text},
};

const SNAPSHOTS: &str = "etcd/snapshots";
const SNAPSHOT_INTERVAL_SECONDS: i64 = 3600;
const SNAPSHOTS_KEPT: usize = 3;
/// How many of the spec's recoveries have been carried out.
const RECOVERIES: &str = "etcd/recoveries";

/// A member, as etcd lists it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Listed {
    #[serde(rename = "ID")]
    id: String,
    /// Empty until it has started.
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    is_learner: bool,
}

/// The JSON gateway of one member's etcd.
pub struct Etcd {
    https: Https,
    url: String,
}

pub fn peer_url(member: &Member) -> String {
    url("https", member.address, ports::ETCD_PEER)
}

impl Etcd {
    pub fn of(node: &Node, member: &Member) -> Self {
        Self { https: etcd_client(node), url: url("https", member.address, ports::ETCD) }
    }

    async fn call(&self, path: &str, body: Value, patience: Duration) -> Result<Response> {
        let request = self.https.client()?.post(format!("{}/v3/{path}", self.url)).json(&body);
        let response = request.timeout(patience).send().await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (status, said) = (response.status(), response.json::<Value>().await.unwrap_or_default());
        Err(anyhow!("{}", said["message"].as_str().unwrap_or(status.as_str())))
    }

    /// Each of these calls answers with the members as they then are.
    async fn membership(&self, verb: &str, body: Value) -> Result<Vec<Listed>> {
        let response = self.call(&format!("cluster/member/{verb}"), body, Duration::from_secs(8)).await?;
        Ok(serde_json::from_value(response.json::<Value>().await?["members"].take())?)
    }

    /// Does nothing if it is no member.
    pub async fn remove(&self, member: &Member) -> Result<()> {
        let members = self.membership("list", json!({})).await?;
        for listed in members.iter().filter(|listed| listed.peer_urls.contains(&peer_url(member))) {
            self.membership("remove", json!({"ID": listed.id})).await?;
            info!("took {} out of etcd", member.name);
        }
        Ok(())
    }
}

/// Whether etcd is to be started as a cluster of one.
pub fn must_recover(node: &Node) -> bool {
    node.me.recoveries > 0 && node.me.recoveries > read_text(node.state.path(RECOVERIES)).parse().unwrap_or(0)
}

pub async fn keep(node: Arc<Node>) {
    let mut complaint = Complaint::default();
    if node.me.phase == Phase::Joining {
        let peers = node.spec.cluster.control_planes().filter(|peer| peer.phase == Phase::Settled);
        for peer in peers.collect::<Vec<_>>().into_iter().cycle() {
            // etcd has room for one learner, so the place is taken only when the program is here to fill it.
            if node.has_file("bin/etcd") && complaint.note("enter etcd", enter(&node, peer).await).is_some() {
                break;
            }
            sleep(Duration::from_millis(500)).await;
        }
    }
    let own = Etcd::of(&node, &node.me);
    while must_recover(&node) {
        let alone = own.membership("list", json!({})).await.is_ok_and(|members| members.len() == 1);
        if alone && etcd_at(&own.https, &node.me).await.is_ok() {
            info!("etcd is a cluster of one now");
            let count = node.me.recoveries.to_string();
            complaint.note("record the recovery", state::write(node.state.path(RECOVERIES), count));
        }
        sleep(Duration::from_millis(500)).await;
    }
    loop {
        let works = node.is_installed() && node.health.borrow().is_some_and(|health| health.api);
        if works {
            complaint.note("take a snapshot of etcd", snapshot_if_due(&node, &own).await);
        }
        sleep(Duration::from_secs(if works { 60 } else { 5 })).await;
    }
}

/// A learner has no vote, so one that never starts costs the cluster nothing. etcd promotes it only once it has caught up.
async fn enter(node: &Node, peer: &Member) -> Result<()> {
    let (etcd, own_url) = (Etcd::of(node, peer), peer_url(&node.me));
    let is_own = |listed: &&Listed| listed.peer_urls.contains(&own_url);
    let mut members = etcd.membership("list", json!({})).await?;
    if !members.iter().any(|listed| is_own(&listed)) {
        members = etcd.membership("add", json!({"peerURLs": [own_url], "isLearner": true})).await?;
        info!("entered etcd as a learner");
    }
    let name = |listed: &Listed| if is_own(&listed) { node.me.name.clone() } else { listed.name.clone() };
    let pairs =
        members.iter().flat_map(|listed| listed.peer_urls.iter().map(move |url| format!("{}={url}", name(listed))));
    node.ready.lock().etcd_members = Some(pairs.collect::<Vec<_>>().join(","));
    let own = members.iter().find(is_own).context("etcd does not list this node")?;
    if own.is_learner {
        etcd.membership("promote", json!({"ID": own.id})).await?;
        info!("has a vote in etcd now");
    }
    node.ready.lock().etcd_votes = true;
    Ok(())
}

async fn snapshot_if_due(node: &Node, etcd: &Etcd) -> Result<()> {
    let (directory, now) = (node.state.path(SNAPSHOTS), jiff::Timestamp::now().as_second());
    let mut times: Vec<i64> =
        names_in(&directory).iter().filter_map(|name| name.strip_suffix(".db")?.parse().ok()).collect();
    if times.iter().any(|time| (0..SNAPSHOT_INTERVAL_SECONDS).contains(&(now - time))) {
        return Ok(());
    }
    state::private_dir(&directory)?;
    let draft = Path::new(&directory).join("draft");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let (mut response, mut pending) =
        (etcd.call("maintenance/snapshot", json!({}), Duration::from_secs(900)).await?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        pending.extend(chunk);
        while let Some(end) = pending.iter().position(|&byte| byte == b'\n') {
            let line: Value = serde_json::from_slice(&pending.drain(..=end).collect::<Vec<u8>>())?;
            file.write_all(&BASE64_STANDARD.decode(line["result"]["blob"].as_str().context("etcd broke it off")?)?)?;
        }
    }
    let path = format!("{directory}/{now}.db");
    blocking(move || {
        file.sync_all()?;
        verify(&draft)?;
        Ok(fs::rename(draft, path)?)
    })
    .await?;
    times.sort_unstable();
    times
        .iter()
        .rev()
        .skip(SNAPSHOTS_KEPT - 1)
        .try_for_each(|time| Ok(fs::remove_file(format!("{directory}/{time}.db"))?))
}

/// A snapshot ends with the SHA-256 of all before it.
fn verify(path: &Path) -> Result<()> {
    let (mut file, mut digest, mut buffer) = (File::open(path)?, digest::Context::new(&SHA256), vec![0; 1 << 16]);
    let mut body = (&file).take(file.metadata()?.len().saturating_sub(32));
    while let length @ 1.. = body.read(&mut buffer)? {
        digest.update(&buffer[..length]);
    }
    buffer.clear();
    file.read_to_end(&mut buffer)?;
    ensure!(buffer == digest.finish().as_ref(), "it does not match its checksum");
    Ok(())
}
