//! The node's own packet rules: pods are masqueraded on their way out of the cluster, and only members may send into
//! the tunnel. They live in a table or chains of their own, and are replaced as a whole.

use std::{fmt::Write, net::IpAddr};

use anyhow::Result;
use formwork_api::node::spec::ClusterLayout;

use super::ports;
use crate::program::{self, Program};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Firewall {
    #[default]
    Nftables,
    Iptables,
}

/// What the agent's and kube-proxy's rules use, which a kernel may be built without. It is only checked, never loaded.
const NFT_TRIAL: &str = "table inet formwork-trial {
  chain leaving {
    type nat hook postrouting priority 110
    masquerade fully-random
  }
}
table ip formwork-trial {
  chain arriving {
    type nat hook prerouting priority -100
    fib daddr type local numgen random mod 2 0 dnat to 192.0.2.1
  }
}
";

/// The numbers of the first version in a text such as `nftables v1.0.6 (Lester Gooch #5)`.
fn version(text: &str) -> Vec<u32> {
    let from_digits = text.trim_start_matches(|c: char| !c.is_ascii_digit());
    let dotted = from_digits.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
    dotted.split('.').map_while(|number| number.parse().ok()).collect()
}

impl Firewall {
    /// nftables, where both it and the kernel are as new as kube-proxy needs, and the kernel has the parts.
    pub async fn detect() -> Option<Self> {
        let kernel = version(&rustix::system::uname().release().to_string_lossy());
        let nft = version(&Program::new("nft", &["--version"]).output().await.unwrap_or_default());
        if kernel >= vec![5, 13]
            && nft >= vec![1, 0, 1]
            && Program::new("nft", &["--check", "-f", "-"]).input(NFT_TRIAL.into()).output().await.is_ok()
        {
            return Some(Self::Nftables);
        }
        Program::new("iptables", &["-w", "-t", "nat", "-S", "OUTPUT"]).output().await.is_ok().then_some(Self::Iptables)
    }

    /// Whether kube-proxy's table is gone, as after `nft flush ruleset`. With iptables it notices that by itself.
    pub async fn lacks_proxy_rules(self) -> bool {
        let lacks = |tables: String| !tables.lines().any(|table| table.ends_with(" kube-proxy"));
        self == Self::Nftables && Program::new("nft", &["list", "tables"]).output().await.is_ok_and(lacks)
    }

    pub async fn apply(self, cluster: &ClusterLayout) -> Result<()> {
        if self == Self::Nftables {
            return Program::new("nft", &["-f", "-"]).input(nft_rules(cluster)).output().await.map(drop);
        }
        for network in &cluster.pod_networks {
            let (ipv4, program) = if network.addr().is_ipv4() { (true, "iptables") } else { (false, "ip6tables") };
            let restore = Program::new(format!("{program}-restore"), &["-w", "--noflush"]);
            restore.input(iptables_rules(cluster, ipv4)).output().await?;
            for (table, chain) in [("nat", "POSTROUTING"), ("filter", "INPUT"), ("filter", "FORWARD")] {
                let ours = format!("FORMWORK-{chain}");
                let jump = |verb: &str| Program::new(program, &["-w", "-t", table, verb, chain, "-j", &ours]).output();
                if jump("-C").await.is_err() {
                    jump("-A").await?;
                }
            }
        }
        Ok(())
    }
}

fn tunnel_ends(cluster: &ClusterLayout, ipv4: bool) -> Vec<IpAddr> {
    cluster.members.iter().map(|member| member.overlay_address).filter(|address| address.is_ipv4() == ipv4).collect()
}

fn nft_rules(cluster: &ClusterLayout) -> String {
    let mut leaving = String::new();
    let mut arriving = String::new();
    for pods in &cluster.pod_networks {
        let ip = if pods.addr().is_ipv4() { "ip" } else { "ip6" };
        let _ = writeln!(leaving, "    {ip} saddr {pods} {ip} daddr != {pods} masquerade fully-random");
        let ends: Vec<String> = tunnel_ends(cluster, ip == "ip").iter().map(ToString::to_string).collect();
        if !ends.is_empty() {
            let _ = writeln!(arriving, "    udp dport {} {ip} saddr != {{ {} }} drop", ports::OVERLAY, ends.join(", "));
        }
    }
    format!(
        "table inet formwork\ndelete table inet formwork\ntable inet formwork {{\n  \
         chain leaving {{\n    type nat hook postrouting priority 110\n{leaving}  }}\n  \
         chain arriving {{\n    type filter hook input priority 0\n{arriving}  }}\n}}\n"
    )
}

fn iptables_rules(cluster: &ClusterLayout, ipv4: bool) -> String {
    let mut nat = String::new();
    let mut filter = String::new();
    for pods in cluster.pod_networks.iter().filter(|pods| pods.addr().is_ipv4() == ipv4) {
        let _ = writeln!(nat, "-A FORMWORK-POSTROUTING -s {pods} ! -d {pods} -j MASQUERADE --random-fully");
        let _ = writeln!(filter, "-A FORMWORK-FORWARD -s {pods} -j ACCEPT\n-A FORMWORK-FORWARD -d {pods} -j ACCEPT");
    }
    let ends = tunnel_ends(cluster, ipv4);
    let port = ports::OVERLAY;
    for end in &ends {
        let _ = writeln!(filter, "-A FORMWORK-INPUT -s {end} -p udp --dport {port} -j RETURN");
    }
    if !ends.is_empty() {
        let _ = writeln!(filter, "-A FORMWORK-INPUT -p udp --dport {port} -j DROP");
    }
    format!(
        "*nat\n:FORMWORK-POSTROUTING - [0:0]\n{nat}COMMIT\n\
         *filter\n:FORMWORK-INPUT - [0:0]\n:FORMWORK-FORWARD - [0:0]\n{filter}COMMIT\n"
    )
}

/// Removes the rules of the agent, the kubelet, kube-proxy and the host-port plugin, and no others.
pub async fn remove_all() -> Result<()> {
    let tables = Program::new("nft", &["list", "tables"]).output().await.unwrap_or_default();
    for table in tables.lines().filter(|line| {
        [" formwork", " formwork-handover", " formwork-policy", " kube-proxy", " cni_hostport"]
            .iter()
            .any(|n| line.ends_with(n))
    }) {
        Program::new("nft", &["-f", "-"]).input(format!("delete {table}\n")).output().await?;
    }
    for program in ["iptables", "ip6tables"].into_iter().filter(|name| program::is_installed(name)) {
        let saved = Program::new(format!("{program}-save"), &[]).output().await.unwrap_or_default();
        if let Some(kept) = without_ours(&saved) {
            Program::new(format!("{program}-restore"), &["-w"]).input(kept).output().await?;
        }
    }
    Ok(())
}

/// The output of `iptables-save` less our chains and the jumps to them, if it has any.
fn without_ours(saved: &str) -> Option<String> {
    const CHAINS: &[&str] = &["FORMWORK-", "KUBE-", "CNI-HOSTPORT-", "CNI-DN-"];
    let is_ours = |word: &str| CHAINS.iter().any(|chain| word.trim_start_matches(':').starts_with(chain));
    let kept: Vec<&str> = saved.lines().filter(|line| !line.split(' ').any(is_ours)).collect();
    (kept.len() < saved.lines().count()).then(|| kept.join("\n") + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number() {
        assert_eq!(version("nftables v1.0.6 (Lester Gooch #5)"), [1, 0, 6]);
        assert!(version("5.4.0-150-generic") < vec![5, 13] && version("6.1") > vec![5, 13] && version("") < vec![1]);
    }

    #[test]
    fn a_reset_leaves_other_programs_rules() {
        let others = "*nat\n:DOCKER - [0:0]\n-A PREROUTING -j DOCKER\nCOMMIT\n";
        let ours = ":KUBE-SERVICES - [0:0]\n-A OUTPUT -j KUBE-SERVICES\n-A FORMWORK-POSTROUTING -j MASQUERADE\nCOMMIT";
        assert_eq!(without_ours(others), None);
        assert_eq!(without_ours(&others.replace("COMMIT", ours)).unwrap(), others);
    }
}
