//! Every node's part: keeps its volumes mounted, carries out its orders, and reports.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
use formwork_api::node::add_ons::AddOn;
use tracing::info;

use super::disk::{self, Disk};
use crate::{
    Complaint,
    add_ons::nodes::{self, Held, Order, Orders, OwnNode, Task, VolumeReport, VolumeState},
    blocking,
    node::CurrentNode,
    state::{self, StateDir, VOLUME_MOUNTS, VOLUMES, names_in},
};

const GIB: u64 = 1 << 30;

pub async fn run(mut current: CurrentNode, own: &OwnNode<'_>) {
    let mut changes = own.mirror.subscribe();
    let mut complaint = Complaint::default();
    loop {
        changes.mark_unchanged();
        let node = current.get();
        let view = own.view();
        let orders = view.as_ref().and_then(|view| view.orders.clone()).unwrap_or_default();
        let state = node.state.clone();
        let mut pause = Duration::from_secs(10);
        let pass = async {
            let report = blocking(move || tend_all(&state, &orders)).await?;
            if report.volumes.values().any(|held| held.state == VolumeState::AwaitsPods) {
                pause = Duration::from_millis(500);
            }
            let is_wanted = node.spec.cluster.add_ons.has(AddOn::LocalStorage) || !report.volumes.is_empty();
            let report = is_wanted.then_some(report);
            if view.is_some_and(|view| view.volumes != report) {
                nodes::annotate(own.api, &own.name, nodes::VOLUMES, report.as_ref()).await?;
            }
            anyhow::Ok(())
        };
        complaint.note("report this node's volumes", pass.await);
        tokio::select! {
            () = current.changed_or_after(pause) => {}
            _ = changes.changed() => {}
        }
    }
}

fn tend_all(state: &StateDir, orders: &Orders) -> Result<VolumeReport> {
    // A pass outlives the loop that began it.
    static TURN: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _turn = TURN.lock();
    let mut report = VolumeReport { obstacle: disk::obstacle(), ..VolumeReport::default() };
    let names: BTreeSet<String> =
        disk::names(state).into_iter().chain(orders.keys().cloned()).chain(names_in(VOLUME_MOUNTS)).collect();
    for name in names {
        let Some(disk) = Disk::named(state, &name) else { continue };
        let volume_state = match tend(&disk, &name, orders.get(&name)) {
            Ok(Some(volume_state)) => volume_state,
            Ok(None) => continue,
            Err(error) => VolumeState::Failed(format!("fails: {error:#}").chars().take(500).collect()),
        };
        let (bytes, reserved) = disk.sizes();
        report.volumes.insert(name, Held { bytes, reserved, state: volume_state });
    }
    report.room = room(state)?;
    Ok(report)
}

/// `None` for one whose image an administrator has removed, and that nothing wants.
fn tend(disk: &Disk, name: &str, order: Option<&Order>) -> Result<Option<VolumeState>> {
    let exists = disk.image().try_exists()?;
    match order {
        Some(Order { task: Task::Erase, claim, .. }) => {
            disk.erase()?;
            if exists {
                info!("erased the volume {name}, as its claim {claim} has been deleted");
            }
            return Ok(Some(VolumeState::Erased));
        }
        Some(Order { task: Task::Make, claim, bytes }) if !exists => {
            disk.make(claim, *bytes)?;
            info!("made the volume {name} for the claim {claim}");
        }
        Some(_) if !exists => {
            disk.unmount()?;
            bail!("{} is gone. Put it back, or delete the claim to begin anew", disk.image().display())
        }
        None if !exists => return disk.unmount().map(|()| None),
        _ => {}
    }
    disk.tend(order.map_or(0, |order| order.bytes)).map(Some)
}

/// etcd, images and logs may be on the same disk, so a tenth of it stays free: at least 2 GiB, and at most 20.
fn room(state: &StateDir) -> Result<u64> {
    let directory = if state.has(VOLUMES) { state.path(VOLUMES) } else { state.root().into() };
    let disk = rustix::fs::statvfs(&directory)?;
    let reserve = (disk.f_blocks.saturating_mul(disk.f_frsize) / 10).clamp(2 * GIB, 20 * GIB);
    let room = state::free_bytes(&directory)?.saturating_sub(reserve);
    // To within a few percent, so that not every line of a log changes the Node.
    let step = (room.next_power_of_two() / 64).max(16 << 20);
    Ok(room / step * step)
}
