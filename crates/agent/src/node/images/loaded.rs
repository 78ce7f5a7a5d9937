//! Fetches the archives that `formwork cluster load-image` has given the server, and lets go of those that it has dropped.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use formwork_api::{
    node::images::{ArchiveOutcome, ImageArchive},
    release::ReleaseFile,
};

use super::{Archive, Failures, PIN, ctr};
use crate::{
    blocking,
    node::{
        Node,
        release::{self, Interrupted},
    },
    server::Server,
    state::{self, LOADED_IMAGES, free_bytes, names_in, read_text},
};

const RETRY_PAUSE: Duration = Duration::from_secs(30);

/// Such names sort in the order of loading.
fn path_of(node: &Node, archive: &ImageArchive) -> String {
    let digits: String = archive.sha256.chars().filter(char::is_ascii_hexdigit).take(16).collect();
    node.state.path(&format!("{LOADED_IMAGES}/{:010}-{digits}.tar", archive.number))
}

#[derive(Default)]
pub struct Fetcher {
    /// By the archive's number: why it could not be fetched, and when that was.
    faults: BTreeMap<u32, (String, Instant)>,
}

impl Fetcher {
    pub async fn fetch_missing(&mut self, node: &Node, server: &Server) {
        for archive in &node.spec.cluster.archives {
            let is_resting = self.faults.get(&archive.number).is_some_and(|(_, since)| since.elapsed() < RETRY_PAUSE);
            if is_resting || Path::new(&path_of(node, archive)).exists() {
                continue;
            }
            match fetch(node, server, archive).await {
                Ok(()) => drop(self.faults.remove(&archive.number)),
                // The later ones must not be imported before this one.
                Err(error) if error.is::<Interrupted>() => return,
                Err(error) => {
                    drop(self.faults.insert(archive.number, (format!("cannot fetch it: {error:#}"), Instant::now())))
                }
            }
        }
    }

    pub fn outcomes(&self, node: &Node, failures: &Failures) -> Vec<ArchiveOutcome> {
        let outcome = |archive: &ImageArchive| {
            let fault = match Archive::at(node, path_of(node, archive)) {
                Some(file) if file.is_imported() => None,
                Some(file) => Some(format!("cannot import it: {}", failures.get(&file.receipt)?.0)),
                None => Some(self.faults.get(&archive.number)?.0.clone()),
            };
            Some(ArchiveOutcome { number: archive.number, fault: fault.map(|it| it.chars().take(1000).collect()) })
        };
        node.spec.cluster.archives.iter().filter_map(outcome).collect()
    }
}

async fn fetch(node: &Node, server: &Server, archive: &ImageArchive) -> Result<()> {
    // The archive, containerd's copy of its layers and those unpacked, and what the kubelet wants to stay free.
    let needed = archive.size.saturating_mul(3) + (1 << 30);
    let free = free_bytes(node.state.root())?;
    ensure!(free >= needed, "its disk has {} MiB free, and needs {} MiB", free >> 20, needed >> 20);
    let path = path_of(node, archive);
    let arrival = format!("{path}.new");
    let listed = ReleaseFile { path: String::new(), size: archive.size, sha256: archive.sha256.clone() };
    release::receive(server.image_archive(archive.number), &listed, Path::new(&arrival)).await?;
    blocking(move || {
        File::open(&arrival)?.sync_all()?;
        Ok(fs::rename(arrival, path)?)
    })
    .await
}

/// Deletes the archives that the spec no longer names. The kubelet may collect their images once no pod uses them.
pub async fn forget_dropped(node: &Node) -> Result<()> {
    let wanted: Vec<String> = node.spec.cluster.archives.iter().map(|archive| path_of(node, archive)).collect();
    let present = names_in(node.state.path(LOADED_IMAGES)).into_iter();
    let dropped = present.map(|name| node.state.path(&format!("{LOADED_IMAGES}/{name}")));
    for path in dropped.filter(|path| !wanted.contains(path)) {
        let others = super::archives(node).into_iter().filter(|other| other.path != path);
        let kept: String = others.map(|other| read_text(other.receipt) + "\n").collect();
        let receipt = Archive::at(node, path.clone()).map(|archive| archive.receipt).unwrap_or_default();
        for image in read_text(&receipt).lines().filter(|image| !kept.lines().any(|other| other == *image)) {
            // It may be gone already.
            let _ = ctr(node, &["images", "label", image, &format!("{PIN}=")]).await;
        }
        state::remove(Path::new(&receipt))?;
        state::remove(Path::new(&path))?;
    }
    Ok(())
}
