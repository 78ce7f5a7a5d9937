//! What kind of Linux this is, where that changes how the services are configured, and the sysctls that a node needs.

use std::{collections::BTreeMap, fs, net::IpAddr, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, Result};
use formwork_api::node::spec::ClusterLayout;
use rustix::thread::{CapabilitySet, capabilities};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::firewall::Firewall;
use crate::{
    program::Program,
    record::Record,
    state::{StateDir, names_in, read_text},
};

/// The values that the agent found, by their paths, for a reset to put back.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct OriginalSysctls {
    values: BTreeMap<String, String>,
}

impl Record for OriginalSysctls {
    const FILE: &str = "config/sysctls.json";

    fn migrate(_from: u32, values: Value) -> Value {
        json!({"values": values})
    }
}

#[derive(Clone, Debug, Default)]
pub struct Host {
    /// Whether systemd manages the cgroups.
    pub systemd: bool,
    /// A host that is itself a container may not shield processes from the OOM killer.
    pub may_lower_oom_score: bool,
    /// Nor may it size the connection table, which belongs to the whole machine.
    pub may_size_conntrack: bool,
    pub firewall: Firewall,
    pub memory_bytes: u64,
}

impl Host {
    pub async fn detect() -> Self {
        let conntrack = fs::metadata("/proc/sys/net/netfilter/nf_conntrack_max");
        let sysfs_writable =
            rustix::fs::statvfs("/sys").is_ok_and(|sys| !sys.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY));
        Self {
            systemd: Path::new("/run/systemd/system").is_dir(),
            may_lower_oom_score: capabilities(None)
                .is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_RESOURCE)),
            may_size_conntrack: sysfs_writable && conntrack.map_or(true, |file| file.permissions().mode() & 0o200 != 0),
            firewall: Firewall::detect().await.unwrap_or_default(),
            memory_bytes: crate::inventory::machine::memory(Path::new("/")).usable_bytes,
        }
    }
}

/// Loads what a clean host lacks, and its users would not load by themselves. A failure shows later, in their own words.
pub async fn load_modules(cluster: &ClusterLayout) {
    // It sends all bridged traffic through the packet rules, which only the bridge of another network plugin needs.
    let bridging = cluster.overlay.is_none().then_some("br_netfilter");
    for module in ["nf_conntrack", "overlay"].into_iter().chain(bridging) {
        if !Path::new("/sys/module").join(module).exists()
            && let Err(error) = Program::new("modprobe", &[module]).output().await
        {
            tracing::warn!("cannot load the kernel's {module} module: {error:#}");
        }
    }
}

/// Has the kernel kill pods before the agent when memory runs out. The node's services inherit this.
pub fn shield_from_oom_killer() {
    // A host that is itself a container may not do this, and runs without.
    let _ = fs::write("/proc/self/oom_score_adj", "-999");
}

/// The name servers of the host's own resolver.
pub fn name_servers(resolv_conf: &str) -> Vec<IpAddr> {
    let server = |line: &str| line.trim().strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok();
    resolv_conf.lines().filter_map(server).collect()
}

/// Turns on forwarding for the cluster's address families. Only this network namespace is touched.
pub fn enable_forwarding(state: &StateDir, ipv4: bool, ipv6: bool) -> Result<()> {
    let mut wanted: Vec<(String, &str)> = Vec::new();
    if ipv4 {
        wanted.push(("/proc/sys/net/ipv4/ip_forward".into(), "1"));
    }
    if ipv6 && read_text("/proc/sys/net/ipv6/conf/all/forwarding") != "1" {
        // A router ignores router advertisements unless told otherwise, and the host would lose its default route.
        let links = names_in("/proc/sys/net/ipv6/conf").into_iter().filter(|name| name != "all" && name != "default");
        let settings = links.map(|link| format!("/proc/sys/net/ipv6/conf/{link}/accept_ra"));
        wanted.extend(settings.filter(|path| read_text(path) == "1").map(|path| (path, "2")));
        wanted.push(("/proc/sys/net/ipv6/conf/all/forwarding".into(), "1"));
    }
    set_sysctls(state, wanted)
}

/// Lets CoreDNS listen on a VIP that another node holds just now.
pub fn allow_binding_vips(state: &StateDir, ipv4: bool, ipv6: bool) -> Result<()> {
    let families = [("ipv4", ipv4), ("ipv6", ipv6)].into_iter().filter(|(_, used)| *used);
    set_sysctls(state, families.map(|(family, _)| (format!("/proc/sys/net/{family}/ip_nonlocal_bind"), "1")).collect())
}

fn set_sysctls(state: &StateDir, wanted: Vec<(String, &str)>) -> Result<()> {
    for (path, value) in wanted.into_iter().filter(|(path, value)| read_text(path) != *value) {
        let mut found: OriginalSysctls = state.load()?.unwrap_or_default();
        found.values.entry(path.clone()).or_insert_with(|| read_text(&path));
        state.store(&found)?;
        fs::write(&path, value).with_context(|| format!("cannot set {path}"))?;
    }
    Ok(())
}

pub fn restore_sysctls(state: &StateDir) -> Result<()> {
    let found: OriginalSysctls = state.load()?.unwrap_or_default();
    let mut present = found.values.iter().filter(|(path, _)| Path::new(path).exists());
    present.try_for_each(|(path, value)| fs::write(path, value).with_context(|| format!("cannot restore {path}")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_addresses_are_taken_from_resolv_conf() {
        let text =
            "# nameserver 192.0.2.9\nsearch a\nnameserver\t192.0.2.1 # main\n nameserver 2001:db8::1\nnameserver }{\n";
        assert_eq!(format!("{:?}", super::name_servers(text)), "[192.0.2.1, 2001:db8::1]");
    }

    #[test]
    fn the_first_releases_sysctls_open_whole() {
        let stored: super::OriginalSysctls = crate::record::testing::from_first_release();
        assert_eq!(stored.values["/proc/sys/net/ipv4/ip_forward"], "0");
    }
}
