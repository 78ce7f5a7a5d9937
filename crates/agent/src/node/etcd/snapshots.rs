//! etcd's own snapshots: its database file, followed by that file's SHA-256.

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

use super::{DATA, Etcd};
use crate::{
    blocking,
    state::{self, StateDir, names_in},
};

/// Where release 0.1.0 has left its hourly ones.
const EARLIER_SNAPSHOTS: &str = "etcd/snapshots";

pub fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// Of this node's own etcd, in bytes.
pub fn database_size(state: &StateDir) -> u64 {
    fs::metadata(state.path(&format!("{DATA}/member/snap/db"))).map_or(0, |file| file.len())
}

/// Has a running etcd write one to `target`, and checks it.
pub async fn save(etcd: &Etcd, target: &Path) -> Result<()> {
    let mut file = create_private(target)?;
    let mut response = etcd.call("maintenance/snapshot", json!({}), Duration::from_secs(900)).await?;
    let mut pending = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        pending.extend(chunk);
        while let Some(end) = pending.iter().position(|&byte| byte == b'\n') {
            let line: Value = serde_json::from_slice(&pending.drain(..=end).collect::<Vec<u8>>())?;
            file.write_all(&BASE64_STANDARD.decode(line["result"]["blob"].as_str().context("etcd broke it off")?)?)?;
        }
    }
    let target = target.to_owned();
    blocking(move || verify(&target)).await
}

/// Writes one of an etcd that has stopped to `target`. If etcd's data is gone, the newest that release 0.1.0 has left
/// takes its place. Tells whether there was either.
pub fn write_last(state: &StateDir, target: &Path) -> Result<bool> {
    let database = Path::new(&state.path(DATA)).join("member/snap/db");
    let directory = state.path(EARLIER_SNAPSHOTS);
    let times = names_in(&directory).into_iter().filter_map(|name| name.strip_suffix(".db")?.parse::<i64>().ok());
    let earlier = times.max().map(|time| Path::new(&directory).join(format!("{time}.db")));
    let Some(source) = database.exists().then(|| database.clone()).or(earlier) else { return Ok(false) };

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
