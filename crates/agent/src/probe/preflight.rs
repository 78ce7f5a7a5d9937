//! Whether this running Linux can be a Kubernetes node: its ports, kernel, cgroups, programs and disk.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use formwork_api::node::{Preflight, PreflightRequest, UnmetNeed};
use rustix::thread::UnshareFlags;
use tokio::sync::Mutex;

use super::ports;
use crate::{
    blocking,
    net::{
        Mac,
        netlink::{Netlink, Tunnel},
    },
    node::{firewall::Firewall, ports::OVERLAY},
    program::{self, Program},
    state::{KUBELET_DIR, StateDir, names_in, read_text},
};

/// What etcd's makers ask of a disk.
const QUICK_SYNC: Duration = Duration::from_millis(10);

pub struct Checker {
    state: StateDir,
    trials: Mutex<Option<Trials>>,
}

/// What costs too much to find out on every poll.
#[derive(Clone)]
struct Trials {
    fresh_until: Instant,
    sync: Duration,
    veth: Option<UnmetNeed>,
    vxlan: Option<UnmetNeed>,
}

impl Checker {
    pub fn new(state: StateDir) -> Self {
        Self { state, trials: Mutex::default() }
    }

    pub async fn check(&self, request: PreflightRequest) -> Result<Preflight> {
        let trials = self.trials().await?;
        let mut unmet_needs = kernel_needs(Path::new("/"), &request);
        if !has_overlayfs().await {
            unmet_needs.push(need("the kernel has no overlay file system", "install the kernel's `overlay` module"));
        }
        if Firewall::detect().await.is_none() {
            let remedy = "install nftables 1.0.1 or later on Linux 5.13 or later, or install iptables";
            unmet_needs.push(need("neither nft nor iptables works", remedy));
        }
        for name in ["mount", "umount"].into_iter().filter(|name| !program::is_installed(name)) {
            unmet_needs.push(need(format!("the program {name} is missing"), "install util-linux"));
        }
        unmet_needs.extend(trials.veth.into_iter().chain(trials.vxlan.filter(|_| request.pod_network)));
        unmet_needs.extend(self.earlier_node());
        let disk = rustix::fs::statvfs(self.state.root()).context("cannot measure the free disk space")?;
        let links = Netlink::open()?.links().await?;
        Ok(Preflight {
            leased_addresses: links.into_iter().flat_map(|link| link.leases).collect(),
            ports_in_use: blocking(move || Ok(ports::in_use(&request))).await?,
            unmet_needs,
            data_dir: self.state.root().into(),
            // In steps of 64 MiB, so that the answer stays the same while logs grow.
            data_free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize) >> 26 << 26,
            sync_micros: trials.sync.as_micros() as u64,
        })
    }

    fn earlier_node(&self) -> Option<UnmetNeed> {
        if crate::node::is_present(&self.state) {
            let remedy = "stop the agent, run `formwork agent reset --yes`, and start the agent again";
            return Some(need("the host is still a node of an earlier install", remedy));
        }
        let found = format!("{KUBELET_DIR} holds the pods of another kubelet");
        let remedy = "remove that Kubernetes from the host, and empty the directory";
        (!names_in(Path::new(KUBELET_DIR).join("pods")).is_empty()).then(|| need(found, remedy))
    }

    /// A bad result is tried again soon, since it may have been mended or have come from a passing load.
    async fn trials(&self) -> Result<Trials> {
        let mut kept = self.trials.lock().await;
        if let Some(trials) = kept.as_ref().filter(|trials| Instant::now() < trials.fresh_until) {
            return Ok(trials.clone());
        }
        let scratch = self.state.path("sync-test");
        let (sync, (veth, vxlan)) = tokio::try_join!(blocking(move || sync_time(&scratch)), blocking(try_links))?;
        let good = sync <= QUICK_SYNC && veth.is_none() && vxlan.is_none();
        let fresh_until = Instant::now() + Duration::from_secs(if good { 3600 } else { 10 });
        Ok(kept.insert(Trials { fresh_until, sync, veth, vxlan }).clone())
    }
}

fn need(found: impl Into<String>, remedy: impl Into<String>) -> UnmetNeed {
    UnmetNeed { found: found.into(), remedy: remedy.into() }
}

fn kernel_needs(root: &Path, request: &PreflightRequest) -> Vec<UnmetNeed> {
    let cgroups = root.join("sys/fs/cgroup");
    let missing: Vec<&str> = if cgroups.join("cgroup.controllers").exists() {
        let present = read_text(cgroups.join("cgroup.controllers"));
        let is_missing = |name: &&str| !present.split(' ').any(|present| present == *name);
        // With cgroup v2 the kubelet does without cpuset, unless it is told to pin pods to cores.
        ["cpu", "memory", "pids"].into_iter().filter(is_missing).collect()
    } else {
        let is_missing = |name: &&str| !cgroups.join(name).join("cgroup.procs").exists();
        ["cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids"].into_iter().filter(is_missing).collect()
    };
    let mut needs = Vec::new();
    if let Some(first) = missing.first() {
        let remedy = format!("mount them under /sys/fs/cgroup; some kernels must be booted with cgroup_enable={first}");
        needs.push(need(format!("these cgroup controllers are missing: {}", missing.join(", ")), remedy));
    }
    if request.ipv6 && read_text(root.join("proc/sys/net/ipv6/conf/default/disable_ipv6")) != "0" {
        needs.push(need("IPv6 is turned off for new links", "set the sysctl net.ipv6.conf.default.disable_ipv6 to 0"));
    }
    needs
}

async fn has_overlayfs() -> bool {
    read_text("/proc/filesystems").split_whitespace().any(|name| name == "overlay")
        || Program::new("modprobe", &["--dry-run", "overlay"]).output().await.is_ok()
}

/// The 99th percentile of appending a record of etcd's usual size and syncing it, over half a second at most.
fn sync_time(scratch: &str) -> Result<Duration> {
    let mut file = File::create(scratch).with_context(|| format!("cannot write {scratch}"))?;
    fs::remove_file(scratch)?;
    let began = Instant::now();
    let mut times = Vec::new();
    while times.len() < 10 || (times.len() < 200 && began.elapsed() < Duration::from_millis(500)) {
        let start = Instant::now();
        file.write_all(&[0x55; 2300])
            .and_then(|()| file.sync_data())
            .with_context(|| format!("cannot write {scratch}"))?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[(times.len() - 1) * 99 / 100])
}

/// Makes a veth pair and a VXLAN for real, in a network namespace that ends with its thread.
fn try_links() -> Result<(Option<UnmetNeed>, Option<UnmetNeed>)> {
    let trial = || {
        // SAFETY: only the network namespace is unshared; the file descriptor table stays common to all threads.
        if let Err(error) = unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) } {
            let remedy = "run the agent with all of root's capabilities, on a kernel with network namespaces";
            return Ok((Some(need(format!("a network namespace cannot be made: {error}"), remedy)), None));
        }
        crate::block_on(async {
            let netlink = Netlink::open()?;
            let tunnel = Tunnel { vni: 1, port: OVERLAY, local: [127, 0, 0, 1].into() };
            let lacks = |module: &str, outcome: Result<()>| {
                let remedy = format!("install the kernel's `{module}` module");
                outcome
                    .err()
                    .map(|error| need(format!("the kernel makes no {module} link: {}", error.root_cause()), remedy))
            };
            let veth = lacks("veth", netlink.add_veth("trial0", "trial1").await);
            Ok((veth, lacks("vxlan", netlink.add_tunnel("trial2", tunnel, Mac([2, 0, 0, 0, 0, 1])).await)))
        })
    };
    std::thread::Builder::new().spawn(trial)?.join().map_err(|_| anyhow::anyhow!("the trial of links crashed"))?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(files: &[(&str, &str)], ipv6: bool) -> Vec<String> {
        let root = tempfile::tempdir().unwrap();
        files.iter().for_each(|(path, text)| crate::state::write(root.path().join(path), text).unwrap());
        let request = PreflightRequest { ipv6, ..PreflightRequest::default() };
        kernel_needs(root.path(), &request).into_iter().map(|need| need.found).collect()
    }

    #[test]
    fn missing_controllers_are_named_for_both_kinds_of_cgroup() {
        let unified = "sys/fs/cgroup/cgroup.controllers";
        assert!(found(&[(unified, "cpu io memory pids\n")], false).is_empty());
        assert_eq!(found(&[(unified, "cpuset io pids")], false), ["these cgroup controllers are missing: cpu, memory"]);
        let split = ["cpu", "cpuacct", "cpuset", "devices", "freezer", "pids"]
            .map(|c| format!("sys/fs/cgroup/{c}/cgroup.procs"));
        let split = split.each_ref().map(|path| (path.as_str(), ""));
        assert_eq!(
            found(&split, true),
            ["these cgroup controllers are missing: memory", "IPv6 is turned off for new links"]
        );
    }
}
