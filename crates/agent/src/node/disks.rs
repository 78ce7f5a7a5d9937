//! Wipes the disks that a join's approval confirmed, each once, and no others.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{Seek, SeekFrom},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracing::info;

use super::{CurrentNode, Node};
use crate::{blocking, inventory, record::Record, state::StateDir};

/// Partition tables, and the signatures of file systems, RAID and LVM, lie within this much of either end.
const SPAN: u64 = 16 << 20;

/// Each by the serial or id that it was confirmed with.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Wiped {
    disks: BTreeSet<String>,
}

impl Record for Wiped {
    const FILE: &str = "config/wiped.json";

    fn migrate(_from: u32, disks: Value) -> Value {
        json!({"disks": disks})
    }
}

pub async fn run(current: CurrentNode) {
    current.rerun_on_change(|node| node.spec.disks.clone(), wipe).await;
}

async fn wipe(node: Arc<Node>) {
    for confirmed in &node.spec.disks {
        let attempt = || {
            let state = node.state.clone();
            let confirmed = confirmed.clone();
            blocking(move || wipe_once(&state, confirmed))
        };
        node.retry(&format!("wipe the disk {confirmed}"), attempt).await;
    }
    node.note_ready(|ready| ready.disks = true);
}

/// The disk is looked for anew, because the kernel's names may have changed since the approval.
fn wipe_once(state: &StateDir, confirmed: String) -> Result<()> {
    let mut wiped: Wiped = state.load()?.unwrap_or_default();
    if wiped.disks.contains(&confirmed) {
        return Ok(());
    }
    let (mut disks, _) = inventory::disks::list(Path::new("/"));
    disks.retain(|disk| confirmed == *if disk.serial.is_empty() { &disk.id } else { &disk.serial });
    let [disk] = disks.as_slice() else { bail!("{} disks of this host have that serial or id", disks.len()) };
    // The kernel refuses an exclusive open of a disk that is mounted, or that something is built on.
    let device = File::options().write(true).custom_flags(libc::O_EXCL).open(&disk.path);
    let mut device = device.with_context(|| format!("cannot have {} to itself", disk.path))?;
    let size = device.seek(SeekFrom::End(0))?;
    let zeros = vec![0; 1 << 16];
    for offset in (0..SPAN.min(size)).step_by(zeros.len()).chain((size.saturating_sub(SPAN)..size).step_by(zeros.len()))
    {
        device.write_all_at(&zeros[..zeros.len().min((size - offset) as usize)], offset)?;
    }
    device.sync_all()?;
    // SAFETY: BLKRRPART takes no argument. A device that cannot have partitions refuses it, which is no fault.
    unsafe { libc::ioctl(std::os::fd::AsRawFd::as_raw_fd(&device), 0x125f) };
    info!("wiped {} ({confirmed})", disk.path);
    wiped.disks.insert(confirmed);
    state.store(&wiped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_wiped_disks_open_whole() {
        let stored: Wiped = crate::record::testing::from_first_release();
        assert_eq!(Vec::from_iter(stored.disks), ["SERIAL-1"]);
    }
}
