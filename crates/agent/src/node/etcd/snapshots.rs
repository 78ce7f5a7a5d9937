//! Snapshots of this node's etcd: one each hour, and a last one before a reset erases it.
//!
//! A snapshot is etcd's database file, followed by its SHA-256.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use ring::digest::{self, Digest, SHA256};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{DATA, Etcd};
use crate::{
    Complaint, blocking,
    node::{CurrentNode, Node},
    state::{self, StateDir, names_in},
};

const SNAPSHOTS: &str = "etcd/snapshots";
const SNAPSHOT_INTERVAL_SECONDS: i64 = 3600;
const SNAPSHOTS_KEPT: usize = 3;

pub async fn take_hourly(current: CurrentNode) {
    let mut complaint = Complaint::default();
    loop {
        let node = current.peek();
        let works = node.is_installed() && node.health.borrow().is_some_and(|health| health.api);
        if works {
            complaint.note("take a snapshot of etcd", snapshot_if_due(&node, &Etcd::of(&node, &node.me)).await);
        }
        sleep(Duration::from_secs(if works { 60 } else { 5 })).await;
    }
}

/// When each hourly snapshot was taken, in seconds since 1970, oldest first.
fn hourly_times(directory: &str) -> Vec<i64> {
    let mut times: Vec<i64> =
        names_in(directory).iter().filter_map(|name| name.strip_suffix(".db")?.parse().ok()).collect();
    times.sort_unstable();
    times
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

async fn snapshot_if_due(node: &Node, etcd: &Etcd) -> Result<()> {
    let directory = node.state.path(SNAPSHOTS);
    let now = jiff::Timestamp::now().as_second();
    let times = hourly_times(&directory);
    if times.iter().any(|time| (0..SNAPSHOT_INTERVAL_SECONDS).contains(&(now - time))) {
        return Ok(());
    }
    state::private_dir(&directory)?;
    let draft = Path::new(&directory).join("draft");
    let mut file = create_private(&draft)?;
    let mut response = etcd.call("maintenance/snapshot", json!({}), Duration::from_secs(900)).await?;
    let mut pending = Vec::new();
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
    times
        .iter()
        .rev()
        .skip(SNAPSHOTS_KEPT - 1)
        .try_for_each(|time| Ok(fs::remove_file(format!("{directory}/{time}.db"))?))
}

/// Writes a snapshot of an etcd that has stopped to `target`, or the newest hourly one if etcd's data is gone. Tells
/// whether there was either.
pub fn write_last(state: &StateDir, target: &Path) -> Result<bool> {
    let database = Path::new(&state.path(DATA)).join("member/snap/db");
    let directory = state.path(SNAPSHOTS);
    let hourly = hourly_times(&directory).pop().map(|time| Path::new(&directory).join(format!("{time}.db")));
    let Some(source) = database.exists().then(|| database.clone()).or(hourly) else { return Ok(false) };
    state::private_dir(target.parent().context("a snapshot needs a directory")?)?;
    let draft = state::draft_of(target);
    let mut file = create_private(&draft)?;
    io::copy(&mut File::open(&source)?, &mut file)?;
    if source == database {
        file.write_all(checksum(File::open(&draft)?)?.as_ref())?;
    }
    file.sync_all()?;
    fs::rename(draft, target)?;
    Ok(true)
}

fn checksum(mut content: impl Read) -> io::Result<Digest> {
    let mut digest = digest::Context::new(&SHA256);
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = content.read(&mut buffer)? {
        digest.update(&buffer[..length]);
    }
    Ok(digest.finish())
}

fn verify(path: &Path) -> Result<()> {
    let mut file = File::open(path)?;
    let found = checksum((&file).take(file.metadata()?.len().saturating_sub(32)))?;
    let mut stated = Vec::new();
    file.read_to_end(&mut stated)?;
    ensure!(stated == found.as_ref(), "it does not match its checksum");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_snapshot_is_the_database_or_else_the_newest_hourly_one() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::new(directory.path()).unwrap();
        let target = directory.path().join("kept/snapshot.db");
        assert!(!write_last(&state, &target).unwrap());

        state::write(state.path("etcd/snapshots/900.db"), "older").unwrap();
        state::write(state.path("etcd/snapshots/1000.db"), "newer").unwrap();
        assert!(write_last(&state, &target).unwrap());
        assert_eq!(fs::read(&target).unwrap(), b"newer");

        state::write(state.path("etcd/data/member/snap/db"), "current").unwrap();
        assert!(write_last(&state, &target).unwrap());
        assert!(fs::read(&target).unwrap().starts_with(b"current"));
        verify(&target).unwrap();
    }
}
