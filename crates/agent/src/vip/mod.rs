//! Holds the cluster's VIPs in turn with the other nodes.
//!
//! Adverts go to each member by unicast and count only from members, so no router id has to be unique on the segment
//! and neither another cluster nor the site's routers are disturbed. An address is added with a short lifetime that the
//! holder keeps renewing, so it lapses if the agent dies. All this has a thread of its own, which nothing else stalls.

mod advert;
pub mod console;
mod election;

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    thread::JoinHandle,
    time::Duration,
};

use anyhow::{Context, Result};
use formwork_api::node::spec::{NodeLayout, Phase, Vip, VipKind};
use futures_util::future::join_all;
use socket2::{Protocol, Socket};
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tracing::{info, warn};

use self::{
    advert::Advert,
    election::{Action, Election, Fitness, INTERVAL},
};
use crate::{
    Complaint, blocking,
    net::{
        self, neighbour,
        netlink::{AddressUse, Link, Netlink},
    },
    node::{Node, health::Health},
};

const LIFETIME_SECONDS: u32 = 3;

/// What a holder does with its addresses when it stops.
#[derive(Clone, Copy, PartialEq)]
pub enum Parting {
    HandOver,
    /// Leaves them for the holder that follows at once, with a newer spec.
    Linger,
}

pub struct Holder {
    parting: watch::Sender<Option<Parting>>,
    thread: JoinHandle<Result<()>>,
}

pub fn may_hold(kind: VipKind, member: &NodeLayout) -> bool {
    match kind {
        VipKind::Api | VipKind::Console | VipKind::Dns => member.control_plane,
        VipKind::Ingress | VipKind::Registry => member.schedulable,
        VipKind::ProviderGw => true,
    }
}

/// Control-plane nodes listen to every election, so that they can report who holds what.
fn takes_part(kind: VipKind, member: &NodeLayout) -> bool {
    may_hold(kind, member) || member.control_plane
}

fn fitness(kind: VipKind, me: &NodeLayout, health: Health) -> Fitness {
    match kind {
        _ if !may_hold(kind, me) || me.phase == Phase::Leaving => Fitness::Unfit,
        VipKind::Api if health.api => Fitness::Fit,
        VipKind::Ingress if health.pods && health.ingress => Fitness::Preferred,
        VipKind::Registry if health.pods && health.registry => Fitness::Preferred,
        VipKind::Ingress | VipKind::Registry | VipKind::ProviderGw if health.pods => Fitness::Fit,
        VipKind::Console if health.console => Fitness::Fit,
        VipKind::Dns if health.dns => Fitness::Fit,
        _ => Fitness::Unfit,
    }
}

impl Holder {
    /// `None` if this node has no part in any VIP.
    pub fn start(node: &Arc<Node>) -> Result<Option<Self>> {
        let vips: Vec<Vip> =
            node.spec.cluster.vips.iter().copied().filter(|vip| takes_part(vip.kind, &node.me)).collect();
        if vips.is_empty() {
            return Ok(None);
        }
        let (node, (parting, parted)) = (node.clone(), watch::channel(None));
        let thread = std::thread::Builder::new().name("vips".into()).spawn(move || {
            // On Linux this is for the calling thread alone. A host that forbids it still works, with less margin.
            let _ = rustix::process::setpriority_process(None, -10);
            crate::block_on(async {
                join_all(vips.into_iter().map(|vip| keep(&node, vip, parted.clone()))).await;
                Ok(())
            })
        })?;
        Ok(Some(Self { parting, thread }))
    }

    pub async fn stop(self, parting: Parting) {
        self.parting.send_replace(Some(parting));
        if let Err(error) = blocking(move || self.thread.join().map_err(|_| anyhow::anyhow!("it crashed"))?).await {
            warn!("the thread that holds the VIPs failed: {error:#}");
        }
    }
}

/// Starts afresh after any error, such as a link that was made anew or an address that DHCP has not given yet.
async fn keep(node: &Node, vip: Vip, mut parted: watch::Receiver<Option<Parting>>) {
    let mut complaint = Complaint::default();
    while complaint
        .note(&format!("take part in holding {}", vip.address), contend(node, vip, &mut parted).await)
        .is_none()
    {
        node.holders.lock().remove(&vip.address);
        tokio::select! {
            () = sleep(Duration::from_secs(1)) => {}
            _ = parted.wait_for(Option::is_some) => return,
        }
    }
}

/// One VIP's place on this node.
struct Seat {
    vip: Vip,
    own: IpAddr,
    peers: Vec<IpAddr>,
    link: Link,
    socket: AsyncFd<Socket>,
    netlink: Netlink,
}

async fn contend(node: &Node, vip: Vip, parted: &mut watch::Receiver<Option<Parting>>) -> Result<()> {
    let mut health = node.health.subscribe();
    tokio::select! {
        _ = health.wait_for(Option::is_some) => {}
        _ = parted.wait_for(Option::is_some) => return Ok(()),
    }
    let (seat, began) = (Seat::take(node, vip).await?, Instant::now());
    let mut fitness_now = || fitness(vip.kind, &node.me, health.borrow_and_update().unwrap_or_default());
    let holding = seat.link.has(vip.address);
    let mut election = Election::new(seat.own, node.me.slot, fitness_now(), holding, Duration::ZERO);
    let mut was_active = false;
    loop {
        // What has arrived is heard before any timer fires, or a node that was kept from running would seize the VIP.
        let now = began.elapsed();
        let mut actions = Vec::new();
        for (from, advert) in seat.receive() {
            actions.extend(election.hear(from, advert.priority, advert.interval, now));
        }
        let parting = *parted.borrow_and_update();
        let fitness = fitness(vip.kind, &node.me, health.borrow_and_update().unwrap_or_default());
        actions.extend(
            election.set_fitness(if parting == Some(Parting::HandOver) { Fitness::Unfit } else { fitness }, now),
        );
        actions.extend(election.tick(now));
        for action in actions {
            seat.act(action).await?;
        }
        if std::mem::replace(&mut was_active, election.is_active()) != was_active {
            info!("{} the {} VIP {}", if was_active { "took" } else { "gave up" }, vip.kind, vip.address);
        }
        match election.holder(now) {
            Some(holder) => node.holders.lock().insert(vip.address, holder),
            None => node.holders.lock().remove(&vip.address),
        };
        if parting.is_some() {
            return Ok(());
        }
        tokio::select! {
            ready = seat.socket.readable() => ready?.clear_ready(),
            () = sleep_until(began + election.deadline().unwrap_or(now + INTERVAL * 2)) => {}
            _ = health.changed() => {}
            gone = parted.changed() => gone?,
        }
    }
}

impl Seat {
    async fn take(node: &Node, vip: Vip) -> Result<Self> {
        let address_of =
            |member: &NodeLayout| member.addresses().find(|address| address.is_ipv4() == vip.address.is_ipv4());
        let own = address_of(&node.me).context("this node has no address of its family")?;
        let others = node
            .spec
            .cluster
            .members
            .iter()
            .filter(|member| member.name != node.me.name && takes_part(vip.kind, member));
        let netlink = Netlink::open()?;
        let link = netlink.links().await?.into_iter().find(|link| link.has(own));
        let link = link.with_context(|| format!("no link has this node's address {own}"))?;
        let socket = net::raw_socket(own.is_ipv4(), Protocol::from(i32::from(advert::PROTOCOL)))?;
        socket.bind(&SocketAddr::new(own, 0).into())?;
        if own.is_ipv4() { socket.set_ttl_v4(255) } else { socket.set_unicast_hops_v6(255) }?;
        // SAFETY: a `Socket` owns one descriptor for all its life, and this one is never swapped for another.
        let socket =
            unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }.map_err(std::io::Error::from)?;
        Ok(Self { vip, own, peers: others.filter_map(address_of).collect(), link, socket, netlink })
    }

    fn receive(&self) -> Vec<(IpAddr, Advert)> {
        let mut adverts = Vec::new();
        net::drain(self.socket.get_ref(), |packet, from| {
            let heard = from
                .filter(|from| self.peers.contains(from))
                .and_then(|from| Some((from, Advert::decode(packet, from, self.own)?)));
            adverts.extend(heard.filter(|(_, advert)| advert.address == self.vip.address));
        });
        adverts
    }

    async fn act(&self, action: Action) -> Result<()> {
        let address = self.vip.address;
        match action {
            Action::Hold => {
                self.netlink.add_address(self.link.index, address, AddressUse::Lapsing(LIFETIME_SECONDS)).await?
            }
            Action::Release => self.netlink.remove_address(address).await?,
            Action::Advertise(priority) => {
                let advert = Advert { router_id: self.vip.kind as u8 + 1, priority, interval: INTERVAL, address };
                for &peer in &self.peers {
                    // A peer that cannot be reached is what the election is there for.
                    let _ =
                        self.socket.get_ref().send_to(&advert.encode(self.own, peer), &SocketAddr::new(peer, 0).into());
                }
            }
            // Closing a packet socket takes the kernel a while, and the next announcement makes up for a lost one.
            Action::Announce => {
                let link = self.link.clone();
                tokio::task::spawn_blocking(move || neighbour::announce(&link, address));
            }
        }
        Ok(())
    }
}
