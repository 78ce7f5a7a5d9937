//! One rule in another program's firewall, in that program's own words.

use std::collections::BTreeSet;

use anyhow::Result;
use formwork_api::node::traffic::{Port, Traffic};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    net::netlink::Netlink,
    program::{self, Program},
    state::{names_in, read_text},
};

/// The chain that Docker leaves to others, ahead of its own.
const DOCKER_CHAIN: &str = "DOCKER-USER";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    Firewalld,
    Ufw,
    Docker,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Opening {
    /// `setting` is what follows `--add-`, such as `port=6443/tcp`.
    Firewalld { zone: String, setting: String },
    /// `rule` is as `ufw show added` prints it, after the program's name.
    Ufw { rule: String },
    /// `side` is `--source` or `--destination`.
    Docker { side: String, network: IpNet },
}

async fn run(program: &str, args: &[&str]) -> Result<String> {
    Program::new(program, args).env("LC_ALL", "C").output().await
}

fn iptables_for(network: &IpNet) -> &'static str {
    if network.addr().is_ipv4() { "iptables" } else { "ip6tables" }
}

async fn has_docker_chain(iptables: &str) -> bool {
    program::is_installed(iptables) && run(iptables, &["-w", "-S", DOCKER_CHAIN]).await.is_ok()
}

fn firewalld_runs() -> bool {
    let is_it = |pid: &String| read_text(format!("/proc/{pid}/comm")) == "firewalld";
    program::is_installed("firewall-cmd") && names_in("/proc").iter().any(is_it)
}

impl Manager {
    pub async fn active() -> Vec<Self> {
        let ufw_is_on = read_text("/etc/ufw/ufw.conf").lines().any(|line| line.trim() == "ENABLED=yes");
        let found = [
            (Self::Firewalld, firewalld_runs()),
            (Self::Ufw, ufw_is_on && program::is_installed("ufw")),
            (Self::Docker, has_docker_chain("iptables").await),
        ];
        found.into_iter().filter_map(|(manager, is_active)| is_active.then_some(manager)).collect()
    }

    /// Whether its rules outlast a reboot and a restart of the program.
    pub fn keeps_rules(self) -> bool {
        self != Self::Docker
    }

    pub async fn openings(self, traffic: &Traffic) -> Result<Vec<Opening>> {
        match self {
            Self::Firewalld => Ok(firewalld_openings(traffic, &zones_towards(&traffic.node_networks).await?)),
            Self::Ufw => Ok(ufw_openings(traffic)),
            Self::Docker => {
                let mut openings = Vec::new();
                for &network in &traffic.pod_networks {
                    if has_docker_chain(iptables_for(&network)).await {
                        openings.extend(
                            ["--source", "--destination"].map(|side| Opening::Docker { side: side.into(), network }),
                        );
                    }
                }
                Ok(openings)
            }
        }
    }
}

/// The zones of the links that lead to these networks. A link that is in none has the default zone.
async fn zones_towards(networks: &[IpNet]) -> Result<BTreeSet<String>> {
    let mut zones = BTreeSet::new();
    for link in Netlink::open()?.links().await? {
        if link.addresses.iter().any(|own| networks.iter().any(|network| network.contains(&own.addr()))) {
            let zone = match run("firewall-cmd", &[&format!("--get-zone-of-interface={}", link.name)]).await {
                Ok(zone) => zone,
                Err(_) => run("firewall-cmd", &["--get-default-zone"]).await?,
            };
            zones.insert(zone.trim().to_owned());
        }
    }
    Ok(zones)
}

/// What comes from pods is trusted, to the host and through it. firewalld itself forwards what kube-proxy has redirected.
fn firewalld_openings(traffic: &Traffic, zones: &BTreeSet<String>) -> Vec<Opening> {
    let from = |network: &IpNet, port: &Port| {
        let family = if network.addr().is_ipv4() { "ipv4" } else { "ipv6" };
        let what = match port {
            Port::Tcp(number) => format!("port port={number} protocol=tcp"),
            Port::Udp(number) => format!("port port={number} protocol=udp"),
            Port::Vrrp => "protocol value=112".into(),
        };
        format!("rich-rule=rule family={family} source address={network} {what} accept")
    };
    let private = || traffic.from_nodes.iter().filter(|port| !traffic.from_anywhere.contains(port));
    let settings: Vec<String> = (traffic.node_networks.iter())
        .flat_map(|network| private().map(move |port| from(network, port)))
        .chain(traffic.from_anywhere.iter().map(|port| format!("port={port}")))
        .collect();
    let in_zone = |zone: &str, setting: &str| Opening::Firewalld { zone: zone.into(), setting: setting.into() };
    let of_nodes = zones.iter().flat_map(|zone| settings.iter().map(move |setting| in_zone(zone, setting)));
    of_nodes.chain(traffic.pod_networks.iter().map(|pods| in_zone("trusted", &format!("source={pods}")))).collect()
}

fn ufw_openings(traffic: &Traffic) -> Vec<Opening> {
    // ufw prints a single address without its prefix.
    let source = |network: &IpNet| match network.prefix_len() == network.max_prefix_len() {
        true => network.addr().to_string(),
        false => network.to_string(),
    };
    let mut rules: Vec<String> = traffic.from_anywhere.iter().map(|port| format!("allow {port}")).collect();
    for pods in &traffic.pod_networks {
        rules.extend([
            format!("allow from {pods}"),
            format!("route allow from {pods}"),
            format!("route allow to {pods}"),
        ]);
    }
    // VRRP comes last, since a ufw before 0.36.2 refuses it.
    for port in traffic.from_nodes.iter().filter(|port| !traffic.from_anywhere.contains(port)) {
        rules.extend(traffic.node_networks.iter().map(source).map(|source| match port {
            Port::Tcp(number) => format!("allow from {source} to any port {number} proto tcp"),
            Port::Udp(number) => format!("allow from {source} to any port {number} proto udp"),
            Port::Vrrp => format!("allow from {source} proto vrrp"),
        }));
    }
    rules.into_iter().map(|rule| Opening::Ufw { rule }).collect()
}

async fn ufw_rules() -> Result<Vec<String>> {
    let listed = run("ufw", &["show", "added"]).await?;
    Ok(listed.lines().filter_map(|line| line.strip_prefix("ufw ")).map(String::from).collect())
}

/// The words of a rule that say which packets it is for.
fn ufw_traffic(rule: &str) -> Vec<&str> {
    const TREATMENTS: [&str; 6] = ["allow", "deny", "reject", "limit", "log", "log-all"];
    rule.split(' ').take_while(|word| *word != "comment").filter(|word| !TREATMENTS.contains(word)).collect()
}

impl Opening {
    pub fn manager(&self) -> Manager {
        match self {
            Self::Firewalld { .. } => Manager::Firewalld,
            Self::Ufw { .. } => Manager::Ufw,
            Self::Docker { .. } => Manager::Docker,
        }
    }

    pub async fn is_made(&self) -> Result<bool> {
        Ok(match self {
            Self::Firewalld { zone, setting } => {
                run("firewall-cmd", &["--permanent", "--zone", zone, &format!("--query-{setting}")]).await.is_ok()
            }
            // ufw would replace a rule for the same traffic, whatever that does with it.
            Self::Ufw { rule } => ufw_rules().await?.iter().any(|other| ufw_traffic(other) == ufw_traffic(rule)),
            Self::Docker { side, network } => docker_rule("--check", side, network).await.is_ok(),
        })
    }

    pub async fn make(&self) -> Result<()> {
        match self {
            // The permanent rule comes last, since it is what tells that the opening is made.
            Self::Firewalld { zone, setting } => {
                let add = format!("--add-{setting}");
                run("firewall-cmd", &["--zone", zone, &add]).await?;
                run("firewall-cmd", &["--permanent", "--zone", zone, &add]).await.map(drop)
            }
            Self::Ufw { rule } => run("ufw", &rule.split(' ').collect::<Vec<_>>()).await.map(drop),
            Self::Docker { side, network } => docker_rule("--insert", side, network).await,
        }
    }

    /// For one that counts as made, although its making was cut short.
    pub async fn finish(&self) -> Result<()> {
        match self {
            // ufw writes a rule to its file before it gives it to the kernel.
            Self::Ufw { .. } => run("ufw", &["reload"]).await.map(drop),
            Self::Firewalld { .. } | Self::Docker { .. } => Ok(()),
        }
    }

    /// Does nothing if the rule, or its program, has gone already.
    pub async fn undo(&self) -> Result<()> {
        match self {
            Self::Firewalld { zone, setting } if firewalld_runs() => {
                let remove = format!("--remove-{setting}");
                run("firewall-cmd", &["--zone", zone, &remove]).await?;
                run("firewall-cmd", &["--permanent", "--zone", zone, &remove]).await.map(drop)
            }
            Self::Firewalld { zone, setting } if program::is_installed("firewall-offline-cmd") => {
                run("firewall-offline-cmd", &["--zone", zone, &format!("--remove-{setting}")]).await.map(drop)
            }
            Self::Ufw { rule } if program::is_installed("ufw") && ufw_rules().await?.contains(rule) => {
                let deletion = rule.replacen("allow", "delete allow", 1);
                run("ufw", &deletion.split(' ').collect::<Vec<_>>()).await.map(drop)
            }
            Self::Docker { side, network } if self.is_made().await? => docker_rule("--delete", side, network).await,
            _ => Ok(()),
        }
    }
}

/// The comment tells the rule from an administrator's.
async fn docker_rule(verb: &str, side: &str, network: &IpNet) -> Result<()> {
    let pods = network.to_string();
    let rule =
        ["-w", verb, DOCKER_CHAIN, side, &pods, "--match", "comment", "--comment", "formwork", "--jump", "ACCEPT"];
    run(iptables_for(network), &rule).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::ufw_traffic;

    #[test]
    fn a_ufw_rule_is_for_the_same_traffic_whatever_its_action_log_and_comment() {
        let ours = ufw_traffic("allow 6443/tcp");
        for theirs in ["allow 6443/tcp comment 'the API'", "limit 6443/tcp", "deny log 6443/tcp"] {
            assert_eq!(ufw_traffic(theirs), ours);
        }
        for theirs in ["allow out 6443/tcp", "allow 6443", "route allow 6443/tcp"] {
            assert_ne!(ufw_traffic(theirs), ours);
        }
    }
}
