//! Makes etcd's data of a snapshot, beside the data in use. The cluster runs on meanwhile.

use std::{fs, io::Write, path::Path, time::Duration};

use anyhow::{Context, Result};
use formwork_api::{node::programs::Part, release::Release, snapshot::SnapshotId};
use tokio::time::timeout;

use super::{WORK, proof::Tools, require_room, scratch_directory, unseal};
use crate::{
    blocking,
    node::{
        Node,
        etcd::{STAGED, peer_url, snapshots::create_private},
        kept::SNAPSHOTS,
    },
    server::Server,
    state,
};

const STALL: Duration = Duration::from_secs(60);
/// What the revision rises by at least, if the server's clock should be far behind.
const LEAST_BUMP: u64 = 1_000_000_000;

/// Such as `3.5`.
fn etcd_series(release: &Release) -> Option<&str> {
    Some(release.components.get("etcd")?.rsplit_once('.')?.0)
}

async fn download(server: &Server, id: SnapshotId, target: &Path) -> Result<()> {
    let mut response = timeout(STALL, server.snapshot(id)).await??;
    let mut file = create_private(target)?;
    while let Some(chunk) = timeout(STALL, response.chunk()).await?.map_err(|error| error.without_url())? {
        file.write_all(&chunk)?;
    }
    Ok(())
}

/// `revision` is the one that the restored etcd is to begin at. Every client then finds that it has missed changes,
/// and reads all its objects again.
pub async fn stage(node: &Node, server: &Server, id: SnapshotId, key: &str, revision: u64) -> Result<()> {
    let _work = WORK.lock().await;
    let own = node.spec.release_of(Part::Etcd);
    let tools = Tools::find(node, |other| etcd_series(other) == etcd_series(own));
    let tools =
        tools.with_context(|| format!("the release {} lacks etcdutl: upgrade to one that has it", own.version))?;
    let scratch = scratch_directory(&node.state)?;
    let sealed = scratch.path().join("sealed");
    download(server, id, &sealed).await.context("cannot fetch the snapshot from the server")?;
    let database = scratch.path().join("database");
    unseal(&sealed, key, &database).await.context("cannot open the snapshot")?;
    fs::remove_file(sealed)?;

    let needed = fs::metadata(&database)?.len() + (128 << 20);
    require_room(&node.state.path(SNAPSHOTS), needed)?;
    tools.prove(&database, scratch.path()).await?;

    let staged = node.state.path(STAGED);
    let draft = state::draft_of(Path::new(&staged));
    state::private_dir(node.state.path("etcd"))?;
    [Path::new(&staged), &draft].into_iter().try_for_each(state::remove)?;
    let bump = revision.saturating_sub(tools.revision(&database).await?).max(LEAST_BUMP);
    let address = peer_url(&node.me);
    let flags = [
        format!("--name={}", node.me.name),
        format!("--initial-cluster={}={address}", node.me.name),
        format!("--initial-advertise-peer-urls={address}"),
        // A member that still has the earlier data is then of another cluster, and is not listened to.
        format!("--initial-cluster-token={}", uuid::Uuid::new_v4()),
        format!("--bump-revision={bump}"),
        "--mark-compacted".into(),
    ];
    tools.restore(&database, &draft, &flags).await?;
    blocking(move || {
        rustix::fs::syncfs(fs::File::open(&draft)?)?;
        Ok(fs::rename(draft, staged)?)
    })
    .await
}
