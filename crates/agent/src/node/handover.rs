//! When this node would rather that another held its VIPs, and how it lets them go without breaking a request.
//!
//! A connection does not survive the move of its address. So while a VIP is being handed over, its holder ignores new
//! connections to it. Those under way have time to finish, and the others are tried again at the next holder.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use anyhow::Result;
use formwork_api::node::spec::{NodeLayout, VipKind};
use tokio::time::timeout;

use super::{Node, firewall::Firewall};
use crate::{
    program::{self, Program},
    state::{self, RUN_DIR},
};

/// A node that is fit takes a VIP over within this time. After it, there is none.
pub const HANDOVER_TIME: Duration = Duration::from_millis(3500);
const NFT_TABLE: &str = "formwork-handover";
const IPTABLES_CHAIN: &str = "FORMWORK-HANDOVER";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VipHolder {
    pub kind: VipKind,
    /// The holder's own address.
    pub address: IpAddr,
}

/// This node's own reasons to hand VIPs over. The spec may give another: maintenance.
#[derive(Clone, Default, PartialEq)]
pub struct Handover {
    /// The kinds of VIP that stand for a service which is being restarted.
    pub restarting: BTreeSet<VipKind>,
    /// Its Node is unschedulable.
    pub cordoned: bool,
    pub reboot: Reboot,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Reboot {
    #[default]
    NotWanted,
    HandingOver,
    /// The services are being stopped, and must not be started again.
    StoppingServices,
}

pub fn may_hold(kind: VipKind, member: &NodeLayout) -> bool {
    match kind {
        VipKind::Api | VipKind::Console | VipKind::Dns => member.control_plane,
        VipKind::Ingress | VipKind::Registry => member.schedulable,
        VipKind::ProviderGw => true,
    }
}

impl Handover {
    pub fn is_wanted(&self, kind: VipKind, me: &NodeLayout) -> bool {
        let leads_to_pods = matches!(kind, VipKind::Ingress | VipKind::Registry);
        me.in_maintenance
            || self.reboot != Reboot::NotWanted
            || self.restarting.contains(&kind)
            || (self.cordoned && leads_to_pods)
    }
}

/// Returns once `member` holds no VIP of these kinds that another member may hold, or none has taken it in time.
pub async fn wait_until_handed_over(node: &Node, member: &NodeLayout, kinds: &[VipKind]) {
    let members = &node.spec.cluster.members;
    let is_to_move = |holder: &VipHolder| {
        kinds.contains(&holder.kind)
            && member.addresses().any(|own| own == holder.address)
            && members.iter().any(|other| other.name != member.name && may_hold(holder.kind, other))
    };
    let mut holders = node.holders.subscribe();
    let _ = timeout(HANDOVER_TIME, holders.wait_for(|holders| !holders.values().any(is_to_move))).await;
}

/// Exists for as long as the rules may, so that the agent after one that died takes them away.
fn marker() -> String {
    format!("{RUN_DIR}/handover")
}

/// Has the host ignore new TCP connections to these addresses, and to no others.
pub async fn ignore_new_connections(firewall: Firewall, addresses: &BTreeSet<IpAddr>) -> Result<()> {
    if addresses.is_empty() && !std::fs::exists(marker())? {
        return Ok(());
    }
    state::write(marker(), "")?;
    match firewall {
        Firewall::Nftables => drop(Program::new("nft", &["-f", "-"]).input(nft_rules(addresses)).output().await?),
        Firewall::Iptables => {
            set_iptables_rules("iptables", addresses.iter().filter(|address| address.is_ipv4()).collect()).await?;
            set_iptables_rules("ip6tables", addresses.iter().filter(|address| address.is_ipv6()).collect()).await?;
        }
    }
    if addresses.is_empty() {
        std::fs::remove_file(marker())?;
    }
    Ok(())
}

fn nft_rules(addresses: &BTreeSet<IpAddr>) -> String {
    let mut rules = format!("add table inet {NFT_TABLE}\ndelete table inet {NFT_TABLE}\n");
    for address in addresses {
        let family = if address.is_ipv4() { "ip" } else { "ip6" };
        rules += &format!(
            "add table inet {NFT_TABLE}
add chain inet {NFT_TABLE} prerouting {{ type filter hook prerouting priority -300; }}
add rule inet {NFT_TABLE} prerouting {family} daddr {address} tcp flags & (syn | ack) == syn drop
"
        );
    }
    rules
}

async fn set_iptables_rules(iptables: &str, addresses: Vec<&IpAddr>) -> Result<()> {
    let run = |args: &[&str]| Program::new(iptables, &[&["-w", "-t", "mangle"], args].concat()).output();
    let is_hooked = program::is_installed(iptables) && run(&["-C", "PREROUTING", "-j", IPTABLES_CHAIN]).await.is_ok();
    if addresses.is_empty() && !is_hooked {
        return Ok(());
    }
    // Declaring the chain empties it.
    let mut rules = format!("*mangle\n:{IPTABLES_CHAIN} - [0:0]\n");
    for address in addresses {
        rules += &format!("-A {IPTABLES_CHAIN} -d {address} -p tcp --syn -j DROP\n");
    }
    if !is_hooked {
        rules += &format!("-I PREROUTING -j {IPTABLES_CHAIN}\n");
    }
    let restore = Program::new(format!("{iptables}-restore"), &["-w", "--noflush"]);
    restore.input(rules + "COMMIT\n").output().await.map(drop)
}
