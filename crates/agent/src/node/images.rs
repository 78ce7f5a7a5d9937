//! Puts images into containerd without a registry: the pause image, and every archive in the `images` directory.
//! They are pinned, since one that the kubelet collected could not be pulled again.

use std::{collections::BTreeSet, fs, os::unix::fs::MetadataExt, time::Duration};

use anyhow::{Result, ensure};
use formwork_api::node::programs::Part;
use tokio::{net::UnixStream, time::sleep};
use tracing::{info, warn};

use super::{CurrentNode, Node, pause};
use crate::{
    program::Program,
    sha256_hex,
    state::{self, CONTAINERD_SOCKET, RUN_DIR, names_in},
};

pub async fn run(current: CurrentNode) {
    let mut failed = BTreeSet::new();
    loop {
        let node = current.peek();
        let archives = new_archives(&node, &failed);
        let has_pause = node.ready.borrow().pause_image;
        let wanted = !has_pause || !archives.is_empty();
        if wanted && node.has_file("bin/ctr") && UnixStream::connect(CONTAINERD_SOCKET).await.is_ok() {
            if !has_pause {
                node.retry("import the pause image", || import_pause(&node)).await;
            }
            if !has_pause && !node.is_installed() {
                node.retry("run a container", || run_trial(&node)).await;
            }
            // Before the kubelet starts, so that the first pods find their images.
            for (path, receipt) in archives {
                match import(&node, &path).await.and_then(|()| state::write(&receipt, &path)) {
                    Ok(()) => info!("imported the images of {path}"),
                    Err(error) if UnixStream::connect(CONTAINERD_SOCKET).await.is_ok() => {
                        warn!("cannot import {path}, and will try again when it changes: {error:#}");
                        failed.insert(receipt);
                    }
                    Err(_) => {}
                }
            }
            node.note_ready(|ready| ready.pause_image = true);
        }
        sleep(Duration::from_millis(if has_pause { 1000 } else { 100 })).await;
    }
}

/// Each with the file that will record its import. That lies with containerd's data, and goes when it goes.
fn new_archives(node: &Node, failed: &BTreeSet<String>) -> Vec<(String, String)> {
    let with_receipt = |name: String| {
        let path = node.state.path(&format!("images/{name}"));
        let file = fs::metadata(&path).ok().filter(|_| name.ends_with(".tar"))?;
        let version = sha256_hex(format!("{name} {} {} {}", file.len(), file.mtime(), file.mtime_nsec()));
        let receipt = node.state.path(&format!("containerd/imported/{version}"));
        (!failed.contains(&receipt) && !fs::exists(&receipt).ok()?).then_some((path, receipt))
    };
    names_in(node.state.path("images")).into_iter().filter_map(with_receipt).collect()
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
async fn import(node: &Node, path: &str) -> Result<()> {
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
    for name in names {
        pin(node, name).await?;
    }
    Ok(())
}

async fn listed(node: &Node) -> Result<BTreeSet<String>> {
    Ok(ctr(node, &["images", "list", "--quiet"]).await?.lines().map(Into::into).collect())
}

async fn pin(node: &Node, image: &str) -> Result<()> {
    ctr(node, &["images", "label", image, "io.cri-containerd.pinned=pinned"]).await.map(drop)
}

pub async fn ctr(node: &Node, args: &[&str]) -> Result<String> {
    let args = [&["--address", CONTAINERD_SOCKET, "--namespace", "k8s.io"], args].concat();
    let ctr = Program::new(node.state.program("ctr"), &args).env("LD_LIBRARY_PATH", &node.state.path("release/lib"));
    ctr.patience(Duration::from_secs(1800)).output().await
}
