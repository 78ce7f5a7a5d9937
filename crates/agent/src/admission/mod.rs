//! Has firewalld, ufw and Docker's rules admit the cluster's traffic, each through its own interface. An accept in a
//! table of ours could not override a drop in theirs.
//!
//! Each opening is noted on the disk before it is made, and only those that are noted are ever closed again. One that
//! the administrator had made already stays theirs.

mod opening;
pub mod waiting;

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use formwork_api::node::{
    spec::{API_PORT, NodeLayout, VipKind},
    traffic::{NodeKind, Port, Traffic, ports_between},
};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use self::opening::{Manager, Opening};
use crate::{
    Complaint,
    net::netlink::Netlink,
    node::{Node, ports},
    state::StateDir,
    vip::console,
};

const FILE: &str = "admitted.json";
/// firewalld and ufw are slow to ask, and keep what they are told. They are asked again after this long.
const RECHECK: Duration = Duration::from_secs(600);

/// Held by whoever changes the ledger and the firewalls.
static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

#[derive(Serialize, Deserialize)]
struct Ledger {
    format: u32,
    openings: BTreeSet<Opening>,
    /// The one that is being made.
    unfinished: Option<Opening>,
}

impl Ledger {
    fn load(state: &StateDir) -> Result<Self> {
        Ok(state.load(FILE)?.unwrap_or(Self { format: 1, openings: BTreeSet::new(), unfinished: None }))
    }

    async fn open(&mut self, state: &StateDir, opening: &Opening) -> Result<()> {
        if !opening.is_made().await? {
            self.openings.insert(opening.clone());
            self.unfinished = Some(opening.clone());
            state.store(FILE, self)?;
            opening.make().await?;
        } else if self.unfinished.as_ref() == Some(opening) {
            opening.finish().await?;
        } else {
            return Ok(());
        }
        self.unfinished = None;
        state.store(FILE, self)
    }

    async fn close(&mut self, state: &StateDir, is_unwanted: impl Fn(&Opening) -> bool) -> Result<()> {
        for opening in self.openings.clone().iter().filter(|opening| is_unwanted(opening)) {
            opening.undo().await?;
            self.openings.remove(opening);
            state.store(FILE, self)?;
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Admitter {
    /// What the firewalls that keep their rules were last told, and when.
    told: Option<(Traffic, Vec<Manager>, Instant)>,
}

impl Admitter {
    /// Does nothing on a host that runs none of these firewalls.
    pub async fn admit(&mut self, state: &StateDir, traffic: &Traffic) -> Result<()> {
        let _turn = TURN.lock().await;
        let active = Manager::active().await;
        let is_current = |(told, managers, at): &(Traffic, Vec<Manager>, Instant)| {
            told == traffic && *managers == active && at.elapsed() < RECHECK && state.has(FILE)
        };
        let was_told = self.told.as_ref().is_some_and(is_current);
        let mut ledger = Ledger::load(state)?;
        for manager in active.iter().filter(|manager| !(was_told && manager.keeps_rules())) {
            let wanted = manager.openings(traffic).await?;
            for opening in &wanted {
                ledger.open(state, opening).await?;
            }
            ledger.close(state, |opening| opening.manager() == *manager && !wanted.contains(opening)).await?;
        }
        if !was_told {
            self.told = Some((traffic.clone(), active, Instant::now()));
        }
        Ok(())
    }
}

/// Closes every opening that the agent has made.
pub async fn withdraw(state: &StateDir) -> Result<()> {
    let _turn = TURN.lock().await;
    close_all(state).await
}

async fn close_all(state: &StateDir) -> Result<()> {
    if state.has(FILE) {
        Ledger::load(state)?.close(state, |_| true).await?;
        std::fs::remove_file(state.path(FILE))?;
    }
    Ok(())
}

/// Holds the firewalls to the node's spec. One that is started later is found too.
pub async fn keep(node: Arc<Node>) {
    let mut admitter = Admitter::default();
    let mut complaint = Complaint::default();
    loop {
        let admitted = async { admitter.admit(&node.state, &traffic_of(&node).await?).await };
        complaint.note("have the host's firewall admit the cluster's traffic", admitted.await);
        sleep(Duration::from_secs(20)).await;
    }
}

async fn traffic_of(node: &Node) -> Result<Traffic> {
    let cluster = &node.spec.cluster;
    let addresses_of = |member: &NodeLayout| member.addresses().chain([member.overlay_address]).collect::<Vec<_>>();
    // Whole subnets, so that a machine which asks to join can prove its way here.
    let links = Netlink::open()?.links().await?;
    let own = links.iter().flat_map(|link| &link.addresses).filter(|it| addresses_of(&node.me).contains(&it.addr()));
    let mut networks: BTreeSet<IpNet> = own.map(IpNet::trunc).collect();
    for address in cluster.members.iter().flat_map(addresses_of) {
        if !networks.iter().any(|network| network.contains(&address)) {
            networks.insert(address.into());
        }
    }
    let is_used = |port: &Port| match port {
        Port::Tcp(_) => true,
        Port::Udp(_) => cluster.overlay.is_some(),
        Port::Vrrp => !cluster.vips.is_empty(),
    };
    let mut from_anywhere = Vec::from_iter(node.me.control_plane.then_some(Port::Tcp(API_PORT)));
    if !node.vips_to_serve(VipKind::Dns).is_empty() {
        from_anywhere.extend([Port::Tcp(ports::DNS), Port::Udp(ports::DNS)]);
    }
    if !node.vips_to_serve(VipKind::Console).is_empty() {
        from_anywhere.push(Port::Tcp(console::PORT));
    }
    Ok(Traffic {
        node_networks: networks.into_iter().collect(),
        from_nodes: ports_between(NodeKind::ControlPlane, NodeKind::of(node.me.control_plane))
            .filter(is_used)
            .collect(),
        from_anywhere,
        pod_networks: cluster.pod_networks.clone(),
    })
}
