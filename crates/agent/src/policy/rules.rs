//! Puts a filter into the kernel, with nftables or iptables. It stays there when the agent ends.

use anyhow::Result;
use formwork_network_policy::{
    Filter,
    iptables::{self, Family},
    nftables,
};

use crate::{
    node::{Node, firewall::Firewall},
    program::Program,
};

pub struct Rules {
    firewall: Firewall,
    families: Vec<Family>,
    /// What was last put in force, as nftables would be given it.
    applied: Option<String>,
}

fn iptables_program(family: Family) -> &'static str {
    if family == Family::Ipv4 { "iptables" } else { "ip6tables" }
}

async fn iptables_listing(family: Family) -> Result<String> {
    Program::new(iptables_program(family), &["-w", "-t", iptables::TABLE, "-S"]).output().await
}

impl Rules {
    pub fn new(node: &Node) -> Self {
        let families = node.spec.cluster.pod_networks.iter().map(|network| Family::of(network.addr())).collect();
        Self { firewall: node.host.firewall, families, applied: None }
    }

    pub async fn are_in_place(&self) -> bool {
        if self.firewall == Firewall::Nftables {
            return Program::new("nft", &["list", "chain", "inet", nftables::TABLE, nftables::CHAIN])
                .output()
                .await
                .is_ok();
        }
        for &family in &self.families {
            if !iptables_listing(family).await.is_ok_and(|listed| iptables::is_in_place(&listed)) {
                return false;
            }
        }
        true
    }

    /// Has the next filter applied even if it is the same, where another program has flushed the rules.
    pub async fn notice_loss(&mut self) {
        if !self.are_in_place().await {
            self.applied = None;
        }
    }

    /// With `None`, nothing is filtered. If this fails, the earlier rules stay.
    pub async fn replace(&mut self, filter: Option<&Filter>) -> Result<()> {
        let script = filter.map_or_else(nftables::removal, nftables::script);
        if self.applied.as_ref() == Some(&script) {
            return Ok(());
        }
        self.applied = None;
        match self.firewall {
            Firewall::Nftables => drop(Program::new("nft", &["-f", "-"]).input(script.clone()).output().await?),
            Firewall::Iptables => {
                for &family in &self.families {
                    let input = iptables::script(filter, family, &iptables_listing(family).await?);
                    let restore = Program::new(format!("{}-restore", iptables_program(family)), &["-w", "--noflush"]);
                    restore.input(input).output().await?;
                }
            }
        }
        self.applied = Some(script);
        Ok(())
    }
}
