//! Loads a snapshot into an etcd of its own, which no other program can reach, and reads from that.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use formwork_api::{node::programs::Part, release::Release};
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    node::{Node, release::in_stock},
    program::Program,
};

/// For a database of the largest size.
const PATIENCE: Duration = Duration::from_secs(900);
/// etcd takes these for the names of sockets in its working directory.
const CLIENTS: &str = "unix://clients:0";
const PEERS: &str = "unix://peers:0";
/// Every cluster has it from its first second on.
const LANDMARK: &str = "/registry/namespaces/kube-system";

/// etcd and its two tools, from one release.
pub struct Tools {
    etcd: String,
    etcdctl: String,
    etcdutl: String,
}

impl Tools {
    /// Those of the node's own release. If that lacks them, those of another release on its disk that `suits`.
    pub fn find(node: &Node, suits: impl Fn(&Release) -> bool) -> Option<Self> {
        let others = node.spec.cluster.other_releases.iter().filter(|release| suits(release));
        [node.spec.release_of(Part::Etcd)].into_iter().chain(others).find_map(|release| {
            let program = |name: &str| in_stock(&node.state, release.file(&format!("bin/{name}"))?);
            Some(Self { etcd: program("etcd")?, etcdctl: program("etcdctl")?, etcdutl: program("etcdutl")? })
        })
    }

    /// The last revision in the snapshot.
    pub async fn revision(&self, database: &Path) -> Result<u64> {
        let arguments = ["snapshot", "status", &database.to_string_lossy(), "--write-out=json"];
        let status = Program::new(&self.etcdutl, &arguments).named("etcdutl").patience(PATIENCE).output().await?;
        serde_json::from_str::<Value>(&status)?["revision"].as_u64().context("etcdutl gives no revision")
    }

    /// Makes etcd's data directory of the snapshot.
    pub async fn restore(&self, database: &Path, data: &Path, flags: &[String]) -> Result<()> {
        let [database, data] = [database, data].map(Path::to_string_lossy);
        let mut arguments = vec!["snapshot", "restore", &database, "--data-dir", &data];
        arguments.extend(flags.iter().map(String::as_str));
        Program::new(&self.etcdutl, &arguments).named("etcdutl").patience(PATIENCE).output().await.map(drop)
    }

    pub async fn prove(&self, database: &Path, scratch: &Path) -> Result<()> {
        let data = scratch.join("proof");
        let proof = async {
            self.restore(database, &data, &[]).await?;
            let data = data.to_string_lossy();
            let arguments = [
                ["--data-dir", &data],
                ["--listen-client-urls", CLIENTS],
                ["--advertise-client-urls", CLIENTS],
                ["--listen-peer-urls", PEERS],
                ["--log-level", "error"],
            ];
            let etcd = Program::new(&self.etcd, &arguments.concat()).named("etcd").in_directory(scratch);
            tokio::select! {
                ended = etcd.ending_with_the_agent().patience(PATIENCE).output() => {
                    ended?;
                    bail!("etcd has ended")
                }
                read = self.read_landmark(scratch) => read,
            }
        };
        proof.await.context("the snapshot does not load into a scratch etcd")?;
        crate::state::remove(&data)
    }

    /// Asks until etcd has started.
    async fn read_landmark(&self, scratch: &Path) -> Result<()> {
        loop {
            sleep(Duration::from_millis(200)).await;
            let get = Program::new(&self.etcdctl, &["--endpoints", CLIENTS, "get", "--keys-only", LANDMARK]);
            if let Ok(found) = get.in_directory(scratch).output().await {
                ensure!(found.trim() == LANDMARK, "it holds no Kubernetes cluster");
                return Ok(());
            }
        }
    }
}
