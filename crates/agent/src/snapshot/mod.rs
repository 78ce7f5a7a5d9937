//! Takes snapshots of the cluster on a control-plane node: encrypted, with every key, and proven before they count.
//!
//! The node keeps its newest few. They are outside etcd's directory, and none is begun without room to spare.

pub mod copies;
mod proof;
pub mod staging;

use std::{
    fs::{self, File},
    io::{BufReader, BufWriter},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use formwork_api::{
    node::snapshots::{LocalSnapshot, SnapshotSettings},
    snapshot::SnapshotId,
};
use formwork_snapshot::Sealed;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::sync::Mutex;
use tracing::info;

use self::proof::Tools;
use crate::{
    blocking,
    node::{
        Node,
        etcd::{
            Etcd,
            snapshots::{self, create_private},
        },
        kept::{self, SNAPSHOTS},
        spec_file,
    },
    record::Record,
    state::{self, StateDir, free_bytes, names_in},
};

const KEPT_HERE: usize = 3;
/// The kubelet evicts pods when a gigabyte is left.
const RESERVE: u64 = 1200 << 20;
const SCRATCH: &str = "scratch-";

/// Held while a snapshot is taken or staged, so that no two fill the disk together.
static WORK: Mutex<()> = Mutex::const_new(());

#[derive(Default, Serialize, Deserialize)]
struct Index {
    /// Oldest first.
    snapshots: Vec<LocalSnapshot>,
}

impl Record for Index {
    const FILE: &str = "snapshots/index.json";
}

fn settings(node: &Node) -> Result<&SnapshotSettings> {
    let settings = node.spec.control_plane.as_ref().and_then(|spec| spec.snapshots.as_ref());
    settings.context("this node has no key for snapshots: it gets one when it next hears from the server")
}

fn path_of(state: &StateDir, id: SnapshotId) -> PathBuf {
    Path::new(&state.path(SNAPSHOTS)).join(id.file_name())
}

/// Those whose files are there.
fn local(node: &Node) -> Vec<LocalSnapshot> {
    let mut all = node.state.load::<Index>().ok().flatten().unwrap_or_default().snapshots;
    all.retain(|snapshot| path_of(&node.state, snapshot.id).exists());
    all
}

fn change_index(node: &Node, change: impl FnOnce(&mut Vec<LocalSnapshot>)) -> Result<()> {
    let mut snapshots = local(node);
    change(&mut snapshots);
    snapshots.sort_by_key(|snapshot| snapshot.id);
    let surplus: Vec<LocalSnapshot> = snapshots.drain(..snapshots.len().saturating_sub(KEPT_HERE)).collect();
    node.note_facts(|facts| facts.snapshots.local.clone_from(&snapshots));
    node.state.store(&Index { snapshots })?;
    surplus.iter().try_for_each(|old| state::remove(&path_of(&node.state, old.id)))
}

/// What taking a snapshot needs beside the reserve: etcd's own, the encrypted one, and a scratch etcd with its log.
pub fn room_needed(state: &StateDir) -> u64 {
    3 * snapshots::database_size(state) + (128 << 20)
}

fn require_room(directory: &str, needed: u64) -> Result<()> {
    let free = free_bytes(directory)?;
    let wanted = needed + RESERVE;
    ensure!(free >= wanted, "{directory} has {} MiB free, and it needs {} MiB", free >> 20, wanted >> 20);
    Ok(())
}

/// It takes the place of any that an agent which was killed has left. The caller holds [`WORK`].
fn scratch_directory(state: &StateDir) -> Result<TempDir> {
    let home = state.path(SNAPSHOTS);
    state::private_dir(&home)?;
    for name in names_in(&home).iter().filter(|name| name.starts_with(SCRATCH)) {
        state::remove(&Path::new(&home).join(name))?;
    }
    Ok(TempDir::with_prefix_in(SCRATCH, home)?)
}

/// Writes etcd's own snapshot, out of one of ours.
async fn unseal(file: &Path, key: &str, database: &Path) -> Result<()> {
    let file = file.to_owned();
    let key = key.to_owned();
    let database = database.to_owned();
    blocking(move || {
        let sealed = Sealed::read(BufReader::new(File::open(file)?))?;
        let mut out = BufWriter::new(create_private(&database)?);
        sealed.open(&key, &mut out)?;
        Ok(out.into_inner().map(drop)?)
    })
    .await
}

/// Does nothing if the node has it already.
pub async fn take(node: &Node, id: SnapshotId) -> Result<()> {
    let _work = WORK.lock().await;
    if local(node).iter().any(|snapshot| snapshot.id == id) {
        return Ok(());
    }
    let key = settings(node)?.key.secret.clone();
    let scratch = scratch_directory(&node.state)?;
    require_room(&node.state.path(SNAPSHOTS), room_needed(&node.state))?;
    let database = scratch.path().join("database");
    snapshots::save(&Etcd::of(node, &node.me), &database).await.context("etcd gives no snapshot")?;

    let draft = scratch.path().join("sealed");
    let spec = fs::read(node.state.path(spec_file::FILE))?;
    let seal = {
        let database = database.clone();
        let draft = draft.clone();
        move || kept::seal(&spec, id, &database, &draft)
    };
    let version = blocking(seal).await?;
    // What is proven is the very file that is kept.
    unseal(&draft, &key, &database).await.context("the snapshot cannot be read back")?;
    let tools = Tools::find(node, |_| true);
    if let Some(tools) = &tools {
        tools.prove(&database, scratch.path()).await?;
    }
    let size = fs::metadata(&draft)?.len();
    fs::rename(&draft, path_of(&node.state, id))?;
    let taken = LocalSnapshot { id, size, version, proven: tools.is_some(), on_server: false, in_s3: false };
    change_index(node, |all| all.push(taken))?;
    info!("took the snapshot {id}");
    Ok(())
}
