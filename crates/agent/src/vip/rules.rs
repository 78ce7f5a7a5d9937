//! The packet rules for the addresses that this node may hold.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::Result;

use crate::{
    node::firewall::Firewall,
    program::{self, Program},
    state::{self, RUN_DIR},
};

const NFT_TABLE: &str = "formwork-handover";

#[derive(Clone, Default, PartialEq)]
pub struct Rules {
    /// They take no new TCP connection, because they are being handed over.
    pub draining: BTreeSet<IpAddr>,
    /// Services' addresses, at which none of the host's own programs is to be reached.
    pub services_only: BTreeSet<IpAddr>,
}

/// Exists for as long as the rules may, so that the agent after one that died takes them away.
fn marker() -> String {
    format!("{RUN_DIR}/handover")
}

impl Rules {
    /// Puts these in place of the earlier ones.
    pub async fn apply(&self, firewall: Firewall) -> Result<()> {
        let is_empty = *self == Self::default();
        if is_empty && !std::fs::exists(marker())? {
            return Ok(());
        }
        state::write(marker(), "")?;
        match firewall {
            Firewall::Nftables => drop(Program::new("nft", &["-f", "-"]).input(self.for_nft()).output().await?),
            Firewall::Iptables => {
                for (iptables, ipv4) in [("iptables", true), ("ip6tables", false)] {
                    let each = |addresses: &BTreeSet<IpAddr>, matches: &[&str]| -> Vec<String> {
                        let own = addresses.iter().filter(|address| address.is_ipv4() == ipv4);
                        own.flat_map(|address| matches.iter().map(move |it| format!("-d {address} {it} -j DROP")))
                            .collect()
                    };
                    set_chain(iptables, "PREROUTING", "FORMWORK-HANDOVER", each(&self.draining, &["-p tcp --syn"]))
                        .await?;
                    set_chain(iptables, "INPUT", "FORMWORK-SERVICES", each(&self.services_only, &["-p tcp", "-p udp"]))
                        .await?;
                }
            }
        }
        if is_empty {
            std::fs::remove_file(marker())?;
        }
        Ok(())
    }

    /// What is meant for a Service has its pod's address by the time that it could reach the host's own input.
    fn for_nft(&self) -> String {
        let mut rules = format!("add table inet {NFT_TABLE}\ndelete table inet {NFT_TABLE}\n");
        let chains = [
            ("prerouting", &self.draining, "tcp flags & (syn | ack) == syn"),
            ("input", &self.services_only, "meta l4proto { tcp, udp }"),
        ];
        for (hook, addresses, matches) in chains.into_iter().filter(|(_, addresses, _)| !addresses.is_empty()) {
            rules += &format!("add table inet {NFT_TABLE}\n");
            rules += &format!("add chain inet {NFT_TABLE} {hook} {{ type filter hook {hook} priority -300; }}\n");
            for (family, ipv4) in [("ip", true), ("ip6", false)] {
                let own: Vec<String> =
                    addresses.iter().filter(|it| it.is_ipv4() == ipv4).map(ToString::to_string).collect();
                if !own.is_empty() {
                    rules += &format!(
                        "add rule inet {NFT_TABLE} {hook} {family} daddr {{ {} }} {matches} drop\n",
                        own.join(", ")
                    );
                }
            }
        }
        rules
    }
}

async fn set_chain(iptables: &str, hook: &str, chain: &str, lines: Vec<String>) -> Result<()> {
    let run = |args: &[&str]| Program::new(iptables, &[&["-w", "-t", "mangle"], args].concat()).output();
    let is_hooked = program::is_installed(iptables) && run(&["-C", hook, "-j", chain]).await.is_ok();
    if lines.is_empty() && !is_hooked {
        return Ok(());
    }
    // Declaring the chain empties it.
    let mut rules = format!("*mangle\n:{chain} - [0:0]\n");
    for line in lines {
        rules += &format!("-A {chain} {line}\n");
    }
    if !is_hooked {
        rules += &format!("-I {hook} -j {chain}\n");
    }
    let restore = Program::new(format!("{iptables}-restore"), &["-w", "--noflush"]);
    restore.input(rules + "COMMIT\n").output().await.map(drop)
}
