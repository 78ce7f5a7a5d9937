//! Fetches the release files that this node's role needs, each checked against the spec's checksum before it gets
//! its name.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Read,
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use formwork_api::release::{Release, ReleaseFile};
use ring::digest::{self, SHA256};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncWriteExt, BufWriter},
    time::{sleep, timeout},
};

use super::{CurrentNode, Node};
use crate::{Complaint, blocking, record::Record, server::Server, state};

const STEP: &str = "fetch the release";
const STALL: Duration = Duration::from_secs(30);

/// The checksum of each file that is safely on the disk, by its path in the release.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Verified {
    checksums: BTreeMap<String, String>,
}

impl Record for Verified {
    const FILE: &str = "release/verified.json";

    fn migrate(_from: u32, checksums: Value) -> Value {
        json!({"checksums": checksums})
    }
}

/// In the order in which they are first used.
const PROGRAMS: &[(&str, bool)] = &[
    ("etcd", true),
    ("kube-apiserver", true),
    ("containerd-shim-runc-v2", false),
    ("runc", false),
    ("ctr", false),
    ("containerd", false),
    ("kube-controller-manager", true),
    ("kube-scheduler", true),
    ("kubelet", false),
    ("kube-proxy", false),
    ("coredns", false),
];
/// For an administrator on a control plane. Not every release has them.
const ETCD_TOOLS: &[&str] = &["bin/etcdctl", "bin/etcdutl"];
const PLUGINS: &[&str] = &["cni/ptp", "cni/host-local", "cni/loopback", "cni/portmap"];

/// Libraries come before the programs that load them, and network plugins before containerd. A node whose network
/// the user supplies gets every plugin, since the user's may build on them.
fn needed(release: &Release, control_plane: bool, own_network: bool) -> Result<Vec<&ReleaseFile>> {
    let named = |path: &str| {
        let file = release.files.iter().find(|file| file.path == path);
        file.with_context(|| format!("the release {} has no {path}", release.version))
    };
    let under = |folder: &'static str| release.files.iter().filter(move |file| file.path.starts_with(folder));
    let mut files: Vec<&ReleaseFile> = under("lib/").collect();
    for (program, _) in PROGRAMS.iter().filter(|(_, control_plane_only)| control_plane || !control_plane_only) {
        match *program {
            "containerd" if own_network => {
                files.extend(PLUGINS.iter().map(|path| named(path)).collect::<Result<Vec<_>>>()?)
            }
            "containerd" => files.extend(under("cni/")),
            _ => {}
        }
        files.push(named(&format!("bin/{program}"))?);
    }
    if control_plane {
        files.extend(release.files.iter().filter(|file| ETCD_TOOLS.contains(&file.path.as_str())));
    }
    for ReleaseFile { path, .. } in &files {
        let plain = |name: &str| !name.is_empty() && !name.starts_with('.') && !name.contains('/');
        ensure!(
            path.split_once('/').is_some_and(|(_, name)| plain(name)),
            "the release has a file at the odd path {path:?}"
        );
    }
    Ok(files)
}

/// A worker that is promoted fetches the programs of the control plane.
pub async fn run(current: CurrentNode, server: Arc<Server>) {
    let inputs = |node: &Node| (node.spec.cluster.release.clone(), node.me.control_plane);
    current.rerun_on_change(inputs, |node| fetch(node, server.clone())).await;
}

async fn fetch(node: Arc<Node>, server: Arc<Server>) {
    let cluster = &node.spec.cluster;
    let files = match needed(&cluster.release, node.me.control_plane, cluster.overlay.is_some()) {
        Ok(files) => files,
        Err(error) => return node.fail(STEP, format!("{error:#}")),
    };
    let ledger: Verified = node.state.load().ok().flatten().unwrap_or_default();
    for (number, file) in files.iter().enumerate() {
        let path = node.state.path(&format!("release/{}", file.path));
        let whole = fs::metadata(&path).is_ok_and(|found| found.len() == file.size);
        if !(whole && (ledger.checksums.get(&file.path) == Some(&file.sha256) || matches(&path, file).await)) {
            let doing = format!("fetching {} ({} of {})", file.path, number + 1, files.len());
            node.retry(STEP, || download_when_reachable(&node, &server, file, &path, &doing)).await;
        }
        node.note_ready(|ready| ready.files.extend([file.path.clone()]));
    }
    node.note_ready(|ready| ready.fetching = None);

    // The services need not wait for the disk. Until the ledger is written, every start checks the files again.
    let verified = Verified { checksums: files.iter().map(|file| (file.path.clone(), file.sha256.clone())).collect() };
    let record = || async {
        let paths: Vec<String> =
            verified.checksums.keys().map(|path| node.state.path(&format!("release/{path}"))).collect();
        blocking(move || paths.iter().try_for_each(|path| Ok(File::open(path)?.sync_all()?))).await?;
        node.state.store(&verified)
    };
    if verified != ledger {
        node.retry(STEP, record).await;
    }
    node.note_ready(|ready| ready.release_synced = true);
}

async fn matches(path: &str, file: &ReleaseFile) -> bool {
    let path = path.to_owned();
    let checksum = blocking(move || {
        let mut source = File::open(path)?;
        let mut digest = digest::Context::new(&SHA256);
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = source.read(&mut buffer)? {
            digest.update(&buffer[..length]);
        }
        Ok(hex::encode(digest.finish()))
    });
    checksum.await.is_ok_and(|checksum| checksum == file.sha256)
}

/// The transfer broke off or never began, which is no fault of the release or of this host.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Interrupted(String);

/// A server that is away is waited for, however long that takes.
async fn download_when_reachable(
    node: &Node,
    server: &Server,
    file: &ReleaseFile,
    path: &str,
    doing: &str,
) -> Result<()> {
    let mut complaint = Complaint::default();
    node.note_ready(|ready| ready.fetching = Some(doing.into()));
    loop {
        match download(server, file, Path::new(path)).await {
            Err(error) if error.is::<Interrupted>() => complaint.note::<()>(STEP, Err(error)),
            outcome => return outcome.with_context(|| file.path.clone()),
        };
        sleep(Duration::from_secs(1)).await;
    }
}

async fn download(server: &Server, file: &ReleaseFile, path: &Path) -> Result<()> {
    let stalled = |_| Interrupted("the server stopped sending".into());
    let mut response = match timeout(STALL, server.release_file(&file.path)).await.map_err(stalled)? {
        Ok(response) => response,
        Err(error) if error.status().is_some_and(|status| status.as_u16() <= 500) => return Err(error.into()),
        Err(error) => bail!(Interrupted(error.to_string())),
    };
    state::private_dir(path.parent().context("a file needs a directory")?)?;
    let draft = state::draft_of(path);
    let unwritable = || format!("cannot write {}", draft.display());
    let target = tokio::fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o755).open(&draft).await;
    let mut target = BufWriter::with_capacity(1 << 19, target.with_context(unwritable)?);
    let mut digest = digest::Context::new(&SHA256);
    let mut size = 0;
    let broken = |error: formwork_client::reqwest::Error| Interrupted(error.without_url().to_string());
    while let Some(chunk) = timeout(STALL, response.chunk()).await.map_err(stalled)?.map_err(broken)? {
        size += chunk.len() as u64;
        ensure!(size <= file.size, "the server sends more than the {} bytes that the release lists", file.size);
        digest.update(&chunk);
        target.write_all(&chunk).await.with_context(unwritable)?;
    }
    target.flush().await.with_context(unwritable)?;
    // A file that is open for writing cannot be run, so it is closed here and now.
    drop(target.into_inner().into_std().await);
    let checksum = hex::encode(digest.finish());
    ensure!(
        checksum == file.sha256,
        "its checksum is {checksum}, and the release lists {}: add the release again",
        file.sha256
    );
    fs::rename(&draft, path).with_context(unwritable)
}

#[cfg(test)]
mod tests {
    use formwork_api::vocabulary::Architecture;

    use super::*;

    fn paths(extra: &str, without: &str, control_plane: bool, own_network: bool) -> Result<String> {
        let programs = PROGRAMS.iter().map(|(name, _)| format!("bin/{name}"));
        let others =
            PLUGINS.iter().chain(&["cni/bridge", "bin/kubectl"]).map(|path| path.to_string()).chain([extra.into()]);
        let files = programs.chain(others).filter(|path| path != without);
        let release = Release {
            version: "1.34.3".into(),
            architecture: Architecture::X86_64,
            components: BTreeMap::new(),
            files: files.map(|path| ReleaseFile { path, size: 1, sha256: String::new() }).collect(),
        };
        Ok(needed(&release, control_plane, own_network)?
            .iter()
            .map(|file| file.path.as_str())
            .collect::<Vec<_>>()
            .join(" "))
    }

    #[test]
    fn a_worker_fetches_no_part_of_the_control_plane() {
        assert_eq!(
            paths("lib/libseccomp.so.2", "bin/etcd", false, true).unwrap(),
            "lib/libseccomp.so.2 bin/containerd-shim-runc-v2 bin/runc bin/ctr cni/ptp cni/host-local cni/loopback \
             cni/portmap bin/containerd bin/kubelet bin/kube-proxy bin/coredns"
        );
        assert!(paths("", "", false, false).unwrap().contains("cni/bridge"));
    }

    #[test]
    fn only_a_control_plane_fetches_etcds_tools_and_only_if_the_release_has_them() {
        assert!(paths("bin/etcdutl", "", true, true).unwrap().ends_with("bin/coredns bin/etcdutl"));
        assert!(paths("bin/etcdutl", "", false, true).unwrap().ends_with("bin/coredns"));
        assert!(paths("", "", true, true).unwrap().ends_with("bin/coredns"));
    }

    #[test]
    fn a_release_that_lacks_a_file_or_leaves_its_directory_is_refused() {
        assert_eq!(paths("", "bin/etcd", true, true).unwrap_err().to_string(), "the release 1.34.3 has no bin/etcd");
        assert!(paths("lib/../../spec.json", "", true, true).unwrap_err().to_string().contains("odd path"));
    }

    #[test]
    fn the_first_releases_checksums_open_whole() {
        let stored: Verified = crate::record::testing::from_first_release();
        assert_eq!(stored.checksums["bin/etcd"], "ab".repeat(32));
    }
}
