//! The machine under the node: its disks, memory, kernel tables, links and addresses.

use std::{
    collections::BTreeSet,
    io::{self, ErrorKind, Write},
    net::IpAddr,
    os::unix::fs::MetadataExt,
    time::{Duration, Instant},
};

use formwork_api::{
    formation::Purpose,
    node::vitals::{Defect, DiskReading, DiskUse, LinkReading, Readings},
};
use parking_lot::Mutex;
use rustix::fs::{StatVfsMountFlags, statvfs};
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{Shared, streaks::Streaks};
use crate::{
    net::{
        Mac, neighbour,
        netlink::{Link, Netlink},
    },
    node::{CurrentNode, Node, certificates, update},
    probe::clock::kernel_is_synchronised,
    state::{KUBELET_DIR, read_text},
};

const POD_LOGS: &str = "/var/log/pods";
const TIME_TO_FAIL: Duration = Duration::from_secs(2);
/// Longer than a handover, and than the lifetime of an address that is no longer renewed.
const TIME_TO_HOLD: Duration = Duration::from_secs(6);
/// etcd takes this much at once for each file of its log.
const LEAST_FREE: u64 = 64 << 20;
/// Below these the kubelet evicts pods, unless it has been given other limits.
const LEAST_FREE_FOR_PODS: u64 = 1 << 30;
const LEAST_MEMORY: u64 = 100 << 20;
/// etcd's election timeout.
const SLOWEST_SYNC: Duration = Duration::from_secs(1);
const TIME_TO_BE_SLOW: Duration = Duration::from_secs(12);
/// Between two writes to the disk, and two questions to the LAN.
const COSTLY_INTERVAL: Duration = Duration::from_secs(10);

/// What a defect is about, and its kind.
type Key = (String, &'static str);
type Failures = Vec<(Key, Defect, Duration)>;

/// What the slow probes last found.
#[derive(Default)]
struct Costly {
    sync: Option<Result<Duration, String>>,
    /// Of the write that is under way.
    writing_since: Option<Instant>,
    /// Each address of this node's that another machine answers for, with its MAC.
    taken: Vec<(IpAddr, String)>,
}

impl Costly {
    /// The last write's, or that of the one under way if it has taken longer already.
    fn sync_time(&self) -> Result<Duration, String> {
        let waited = self.writing_since.map(|since| since.elapsed()).unwrap_or_default();
        self.sync.clone().unwrap_or(Ok(Duration::ZERO)).map(|took| took.max(waited))
    }
}

pub async fn run(current: CurrentNode, shared: &Shared) {
    let costly = Mutex::default();
    tokio::join!(watch(&current, shared, &costly), time_syncs(&current, &costly), ask_lan(&current, &costly));
}

async fn watch(current: &CurrentNode, shared: &Shared, costly: &Mutex<Costly>) {
    let mut streaks = Streaks::default();
    let mut held = Streaks::default();
    let mut expiry = None::<(Instant, _)>;
    loop {
        let node = current.peek();
        let links = links().await;
        let mut failures = Failures::new();
        let mut readings = Readings { clock_is_synchronised: kernel_is_synchronised(), ..Readings::default() };
        expiry.take_if(|(read_at, _)| read_at.elapsed() > super::READINGS_INTERVAL);
        readings.certificates_expire_at =
            expiry.get_or_insert_with(|| (Instant::now(), certificates::first_expiry(&node))).1;
        look_at_disks(&node, &costly.lock(), &mut readings, &mut failures);
        look_at_kernel(&node, &mut readings, &mut failures);
        if let Some(links) = &links {
            look_at_links(&node, links, &mut readings, &mut failures);
        }
        for (address, mac) in costly.lock().taken.clone() {
            failures.push(((address.to_string(), "taken"), Defect::AddressTaken { address, mac }, TIME_TO_HOLD));
        }
        let now = Instant::now();
        streaks.take_round(failures, now);
        held.take_round(addresses_held(&node).into_iter().map(|it| (it, it, TIME_TO_HOLD)).collect(), now);
        shared.readings.send_replace(Some(readings));
        update(&shared.sheet, |sheet| {
            sheet.of_host = streaks.values();
            sheet.addresses_held = held.values();
        });
        sleep(streaks.pause()).await;
    }
}

async fn links() -> Option<Vec<Link>> {
    Netlink::open().ok()?.links().await.ok()
}

fn addresses_held(node: &Node) -> Vec<IpAddr> {
    let holders = node.holders.borrow();
    let own = holders.iter().filter(|(_, holder)| node.me.addresses().any(|own| own == holder.address));
    own.map(|(address, _)| *address).collect()
}

/// The first is the one whose speed matters most.
fn directories(node: &Node) -> Vec<(DiskUse, String)> {
    let mut all = Vec::from_iter(node.me.control_plane.then(|| (DiskUse::Etcd, node.state.path("etcd"))));
    all.retain(|(_, path)| std::path::Path::new(path).is_dir());
    all.extend([
        (DiskUse::Pods, KUBELET_DIR.into()),
        (DiskUse::Images, node.state.path("containerd")),
        (DiskUse::Agent, node.state.root().into()),
        (DiskUse::Logs, POD_LOGS.into()),
    ]);
    all
}

fn has_default_evictions(node: &Node) -> bool {
    !node.spec.config.kubelet.contains_key("evictionHard")
}

fn look_at_disks(node: &Node, costly: &Costly, readings: &mut Readings, failures: &mut Failures) {
    // Directories on one file system share its fault.
    let mut faulty = BTreeSet::new();
    for (index, (used_for, path)) in directories(node).into_iter().enumerate() {
        let (Ok(disk), Ok(directory)) = (statvfs(&path), std::fs::metadata(&path)) else { continue };
        let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
        let size_bytes = disk.f_blocks.saturating_mul(disk.f_frsize);
        readings.disks.push(DiskReading { used_for, path: path.clone(), size_bytes, free_bytes });
        let is_for_pods = matches!(used_for, DiskUse::Pods | DiskUse::Images) && has_default_evictions(node);
        // Some file systems have no fixed number of inodes, and say 0.
        let lacks_inodes = disk.f_files > 0 && disk.f_favail < if is_for_pods { disk.f_files / 20 } else { 16 };
        let sync = if index == 0 { costly.sync_time() } else { Ok(Duration::ZERO) };
        let key = |kind: &'static str| (index.to_string(), kind);
        let failing = |error: String| Defect::DiskFailing { used_for, path: path.clone(), error };
        let failure = match sync {
            _ if disk.f_flag.contains(StatVfsMountFlags::RDONLY) => {
                (key("failing"), failing("it is mounted read-only".into()), TIME_TO_FAIL)
            }
            _ if lacks_inodes || free_bytes < if is_for_pods { LEAST_FREE_FOR_PODS } else { LEAST_FREE } => {
                (key("full"), Defect::DiskFull { used_for, path, free_bytes, lacks_inodes }, TIME_TO_FAIL)
            }
            Err(error) => (key("failing"), failing(error), TIME_TO_FAIL),
            // A worker only starts its pods later for it.
            Ok(took) if took > if used_for == DiskUse::Etcd { SLOWEST_SYNC } else { TIME_TO_BE_SLOW } => (
                key("slow"),
                Defect::DiskSlow { used_for, path, sync_millis: took.as_millis() as u64 },
                TIME_TO_BE_SLOW,
            ),
            Ok(_) => continue,
        };
        if faulty.insert(directory.dev()) {
            failures.push(failure);
        }
    }
    readings.sync_micros = costly.sync.clone().and_then(Result::ok).unwrap_or_default().as_micros() as u64;
}

/// A disk that hangs holds up only this loop.
async fn time_syncs(current: &CurrentNode, costly: &Mutex<Costly>) {
    loop {
        let (_, directory) = directories(&current.peek()).swap_remove(0);
        costly.lock().writing_since = Some(Instant::now());
        let write = move || -> io::Result<Duration> {
            // It has no name, so nothing is ever left behind.
            let mut file = tempfile::tempfile_in(directory)?;
            let began = Instant::now();
            file.write_all(&[0; 4096])?;
            file.sync_data().map(|()| began.elapsed())
        };
        let outcome = match spawn_blocking(write).await {
            // The free space tells of the one, and the other is no fault of the disk's.
            Ok(Err(error)) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::NotFound) => None,
            Ok(outcome) => Some(outcome.map_err(|error| error.to_string())),
            Err(_) => None,
        };
        let is_well = outcome.as_ref().is_none_or(|outcome| outcome.as_ref().is_ok_and(|took| *took < SLOWEST_SYNC));
        costly.lock().sync = outcome;
        costly.lock().writing_since = None;
        sleep(if is_well { COSTLY_INTERVAL } else { Duration::from_secs(1) }).await;
    }
}

fn look_at_kernel(node: &Node, readings: &mut Readings, failures: &mut Failures) {
    let number = |path: &str| read_text(path).parse::<u64>().ok();
    let is_nearly_all = |used: u64, most: u64| most > 0 && used >= most - most / 50;
    let mut note = |kind: &'static str, defect: Defect| failures.push(((String::new(), kind), defect, TIME_TO_HOLD));

    let memory = read_text("/proc/meminfo");
    let kibibytes = |line: &str| line.strip_prefix("MemAvailable:")?.split_whitespace().next()?.parse::<u64>().ok();
    readings.memory_bytes = node.host.memory_bytes;
    if let Some(available_bytes) = memory.lines().find_map(kibibytes).map(|it| it.saturating_mul(1024)) {
        readings.memory_available_bytes = available_bytes.min(readings.memory_bytes);
        if available_bytes < LEAST_MEMORY {
            note("memory", Defect::MemoryShort { available_bytes });
        }
    }

    // Its fourth field is the threads that run, a slash, and all that there are.
    let load = read_text("/proc/loadavg");
    readings.processes = load.split([' ', '/']).nth(4).and_then(|all| all.parse().ok()).unwrap_or_default();
    let limits = ["/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"];
    readings.most_processes = limits.into_iter().filter_map(number).min().unwrap_or_default();
    if is_nearly_all(readings.processes, readings.most_processes) {
        note("processes", Defect::TooManyProcesses { most: readings.most_processes });
    }

    let connections = number("/proc/sys/net/netfilter/nf_conntrack_count").unwrap_or_default();
    let most = number("/proc/sys/net/netfilter/nf_conntrack_max").unwrap_or_default();
    if is_nearly_all(connections, most) {
        note("connections", Defect::TooManyConnections { most });
    }
}

fn look_at_links(node: &Node, links: &[Link], readings: &mut Readings, failures: &mut Failures) {
    let me = &node.me;
    let is_of_pods = |address: &IpAddr| me.pod_ranges.iter().any(|range| range.contains(address));
    let held = addresses_held(node);
    let own_addresses = |link: &Link| -> Vec<IpAddr> {
        link.addresses.iter().map(|it| it.addr()).filter(|it| !is_of_pods(it) && !held.contains(it)).collect()
    };
    for link in links.iter().filter(|link| !link.flags.contains(&"loopback")) {
        let addresses = own_addresses(link);
        if !addresses.is_empty() {
            readings.links.push(LinkReading {
                name: link.name.clone(),
                has_carrier: link.has_carrier,
                mtu: link.mtu,
                addresses,
            });
        }
    }
    let further =
        [(Purpose::Overlay, me.overlay_address)].into_iter().chain(me.storage_address.map(|it| (Purpose::Storage, it)));
    let mut seen = BTreeSet::new();
    for (network, address) in me.addresses().map(|it| (Purpose::Mgmt, it)).chain(further).filter(|it| seen.insert(it.1))
    {
        let defect = match links.iter().find(|link| link.has(address)) {
            Some(link) if link.has_carrier => continue,
            Some(link) => Defect::LinkDown { link: link.name.clone(), network },
            None => {
                let present = readings.links.iter().flat_map(|link| link.addresses.clone()).collect();
                Defect::AddressMissing { address, present }
            }
        };
        failures.push(((address.to_string(), "address"), defect, TIME_TO_FAIL));
    }
}

/// Asks whether another machine answers for this node's address, or for one that it holds.
async fn ask_lan(current: &CurrentNode, costly: &Mutex<Costly>) {
    loop {
        let node = current.peek();
        let links = links().await.unwrap_or_default();
        let own_macs: Vec<Mac> = links.iter().filter_map(|link| link.mac).collect();
        let link = links.into_iter().find(|link| link.has(node.me.address));
        let addresses: Vec<IpAddr> = node.me.addresses().chain(addresses_held(&node)).collect();
        let ask = move || {
            let link = link?;
            let own: Vec<IpAddr> = addresses.into_iter().filter(|&address| link.has(address)).collect();
            let others = neighbour::who_else_has(&link, &own_macs, &own).ok()?.into_iter();
            Some(others.filter_map(|(address, macs)| Some((address, macs.first()?.to_string()))).collect())
        };
        let taken: Vec<(IpAddr, String)> = match timeout(COSTLY_INTERVAL, spawn_blocking(ask)).await {
            Ok(Ok(Some(taken))) => taken,
            _ => Vec::new(),
        };
        let pause = if taken.is_empty() { COSTLY_INTERVAL } else { Duration::from_secs(1) };
        costly.lock().taken = taken;
        sleep(pause).await;
    }
}
