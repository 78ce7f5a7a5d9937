//! Puts images into containerd without a registry: the pause image, every archive in the `images` directory, and those
//! that the spec names. They are pinned, since one that the kubelet collected could not be pulled again.

mod loaded;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use formwork_api::node::programs::Part;
use tokio::net::UnixStream;
use tracing::{info, warn};

use super::{CurrentNode, Node, pause};
use crate::{
    Complaint,
    program::Program,
    server::Server,
    sha256_hex,
    state::{self, CONTAINERD_SOCKET, LOADED_IMAGES, RUN_DIR, names_in},
};

const PIN: &str = "io.cri-containerd.pinned";
const RETRY_PAUSE: Duration = Duration::from_secs(300);

/// By an archive's receipt: why it could not be imported, and when that was.
type Failures = BTreeMap<String, (String, Instant)>;

struct Archive {
    path: String,
    /// The file that lists its images once they are imported. It lies with containerd's data, and goes when that goes.
    receipt: String,
}

impl Archive {
    fn at(node: &Node, path: String) -> Option<Self> {
        let file = fs::metadata(&path).ok()?;
        let name = path.rsplit('/').next().filter(|name| name.ends_with(".tar"))?;
        let version = sha256_hex(format!("{name} {} {} {}", file.len(), file.mtime(), file.mtime_nsec()));
        Some(Self { receipt: node.state.path(&format!("containerd/imported/{version}")), path })
    }

    fn is_imported(&self) -> bool {
        Path::new(&self.receipt).exists()
    }
}

/// In the order in which to import them.
fn archives(node: &Node) -> Vec<Archive> {
    let inside = |folder: &'static str| {
        names_in(node.state.path(folder)).into_iter().map(move |name| format!("{folder}/{name}"))
    };
    inside("images").chain(inside(LOADED_IMAGES)).filter_map(|name| Archive::at(node, node.state.path(&name))).collect()
}

pub async fn run(mut current: CurrentNode, server: Arc<Server>) {
    let mut failures = Failures::new();
    let mut fetcher = loaded::Fetcher::default();
    let mut complaint = Complaint::default();
    loop {
        let node = current.get();
        let has_pause = node.ready.borrow().pause_image;
        // A node that comes back starts its pods whether or not the server answers.
        if has_pause || !node.is_installed() {
            fetcher.fetch_missing(&node, &server).await;
        }
        let mut new = archives(&node);
        let is_resting =
            |archive: &Archive| failures.get(&archive.receipt).is_some_and(|(_, since)| since.elapsed() < RETRY_PAUSE);
        new.retain(|archive| !archive.is_imported() && !is_resting(archive));
        let wanted = !has_pause || !new.is_empty();
        if wanted && node.has_file("bin/ctr") && UnixStream::connect(CONTAINERD_SOCKET).await.is_ok() {
            if !has_pause {
                node.retry("import the pause image", || import_pause(&node)).await;
            }
            if !has_pause && !node.is_installed() {
                node.retry("run a container", || run_trial(&node)).await;
            }
            // Before the kubelet starts, so that the first pods find their images.
            for Archive { path, receipt } in new {
                match import(&node, &path).await.and_then(|names| state::write(&receipt, names.join("\n"))) {
                    Ok(()) => info!("imported the images of {path}"),
                    Err(error) if UnixStream::connect(CONTAINERD_SOCKET).await.is_ok() => {
                        warn!("cannot import {path}, and will try again: {error:#}");
                        failures.insert(receipt, (format!("{error:#}"), Instant::now()));
                    }
                    Err(_) => {}
                }
            }
            node.note_ready(|ready| ready.pause_image = true);
        }
        if has_pause {
            complaint.note("delete an archive of images", loaded::forget_dropped(&node).await);
        }
        node.note_facts(|facts| facts.archives = fetcher.outcomes(&node, &failures));
        current.changed_or_after(Duration::from_millis(if has_pause { 2000 } else { 100 })).await;
    }
}

async fn import_pause(node: &Node) -> Result<()> {
    if !listed(node).await?.contains(pause::IMAGE) {
        let path = format!("{RUN_DIR}/pause.tar");
        state::write(&path, pause::archive()?)?;
        ctr(node, &["images", "import", &path]).await?;
    }
    pin(node, pause::IMAGE).await
}

/// A kubelet calls its node Ready without ever having started a container, so an install or an upgrade starts one.
pub async fn run_trial(node: &Node) -> Result<()> {
    const NAME: &str = "formwork-trial";
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = TURN.lock().await;
    let (runc, root) = (node.state.program("runc"), format!("{RUN_DIR}/runc"));
    let run = [
        "run",
        "--detach",
        "--null-io",
        "--cgroup=/formwork-trial",
        "--runc-binary",
        &runc,
        "--runc-root",
        &root,
        pause::IMAGE,
        NAME,
    ];
    let outcome = ctr(node, &run).await;
    // Either may be absent, or left by an attempt that was cut short.
    let _ = ctr(node, &["tasks", "delete", "--force", NAME]).await;
    let _ = ctr(node, &["containers", "delete", NAME]).await;
    outcome.map(drop)
}

/// Pins the archive's images by name, whether or not containerd had them before. An image that a later archive replaces
/// loses the name, and with it the pin.
async fn import(node: &Node, path: &str) -> Result<Vec<String>> {
    let mut args = vec!["images", "import"];
    // From containerd 2 on, only a local import prints the names in full. 1.6 has no such flag.
    let version = node.spec.release_of(Part::Node).components.get("containerd");
    if !version.is_some_and(|version| version.starts_with("1.")) {
        args.push("--local");
    }
    args.push(path);
    let said = ctr(node, &args).await?;
    // Each line is `unpacking NAME (DIGEST)...done`.
    let names: Vec<&str> = said.lines().filter_map(|line| line.strip_prefix("unpacking ")?.split(' ').next()).collect();
    ensure!(!names.is_empty(), "it holds no image that has a name");
    for name in &names {
        pin(node, name).await?;
    }
    Ok(names.into_iter().map(Into::into).collect())
}

async fn listed(node: &Node) -> Result<BTreeSet<String>> {
    Ok(ctr(node, &["images", "list", "--quiet"]).await?.lines().map(Into::into).collect())
}

async fn pin(node: &Node, image: &str) -> Result<()> {
    ctr(node, &["images", "label", image, &format!("{PIN}=pinned")]).await.map(drop)
}

pub async fn ctr(node: &Node, args: &[&str]) -> Result<String> {
    let args = [&["--address", CONTAINERD_SOCKET, "--namespace", "k8s.io"], args].concat();
    let ctr = Program::new(node.state.program("ctr"), &args).env("LD_LIBRARY_PATH", &node.state.path("release/lib"));
    ctr.patience(Duration::from_secs(1800)).output().await
}
