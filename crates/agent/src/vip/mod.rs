//! Holds the cluster's VIPs, and its Services' addresses, in turn with the other nodes.
//!
//! Adverts go to each member by unicast and count only from members, so no router id has to be unique on the segment
//! and neither another cluster nor the site's routers are disturbed. Each also goes out as a plain Ethernet frame, so
//! members hear each other where VRRP is blocked. An address is added with a short lifetime that the holder keeps
//! renewing, so it lapses if the agent dies. All this has a thread of its own, which nothing else stalls.

mod advert;
mod election;
mod floating;
mod rules;

use std::{
    net::{IpAddr, SocketAddr},
    thread::JoinHandle,
    time::Duration,
};

use anyhow::{Context, Result};
use formwork_api::node::{
    spec::{NodeLayout, Phase},
    wiring::BRIDGE,
};
use futures_util::{StreamExt, stream::FuturesUnordered};
use socket2::{Protocol, Socket};
use tokio::{
    io::unix::AsyncFd,
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tracing::{info, warn};

use self::{
    advert::Advert,
    election::{Action, Election, Fitness, INTERVAL},
    floating::Floating,
    rules::Rules,
};
use crate::{
    Complaint, blocking,
    net::{
        self, neighbour,
        netlink::{AddressUse, Link, Netlink},
    },
    node::{
        CurrentNode, Node,
        firewall::Firewall,
        handover::{HANDOVER_TIME, VipHolder},
        update,
    },
};

const LIFETIME_SECONDS: u32 = 3;

/// The thread that takes part in the election of each VIP.
pub struct Elections {
    stopping: watch::Sender<bool>,
    thread: JoinHandle<Result<()>>,
}

/// What the elections on that thread share.
struct Shared {
    stopping: watch::Receiver<bool>,
    rules: watch::Sender<Rules>,
}

impl Elections {
    pub fn start(current: CurrentNode) -> Result<Self> {
        let stopping = watch::Sender::new(false);
        let shared = Shared { stopping: stopping.subscribe(), rules: watch::Sender::default() };
        let thread = std::thread::Builder::new().name("vips".into()).spawn(move || {
            // On Linux this is for the calling thread alone. A host that forbids it still works, with less margin.
            let _ = rustix::process::setpriority_process(None, -10);
            let firewall = current.peek().host.firewall;
            crate::block_on(async {
                tokio::select! {
                    () = run_elections(current, &shared) => {}
                    () = keep_rules(firewall, &shared) => {}
                }
                Rules::default().apply(firewall).await
            })
        })?;
        Ok(Self { stopping, thread })
    }

    /// Gives up the VIPs at once.
    pub async fn stop(self) {
        self.stopping.send_replace(true);
        if let Err(error) = blocking(move || self.thread.join().map_err(|_| anyhow::anyhow!("it crashed"))?).await {
            warn!("the thread that holds the VIPs failed: {error:#}");
        }
    }
}

/// Begins an election for each address that comes. Each ends by itself when its address has gone.
async fn run_elections(mut current: CurrentNode, shared: &Shared) {
    let mut stopping = shared.stopping.clone();
    let mut exposure = current.peek().exposure.subscribe();
    let mut begun: Vec<Floating> = Vec::new();
    let mut elections = FuturesUnordered::new();
    while !*stopping.borrow_and_update() {
        for vip in floating::of_node(&current.get()) {
            if begun.iter().all(|known| known.address() != vip.address()) {
                begun.push(vip);
                elections.push(take_part(current.clone(), vip, shared));
            }
        }
        let of_services = begun.iter().filter(|vip| vip.kind().is_none()).map(|vip| vip.address());
        update(&shared.rules, |rules| rules.services_only = of_services.collect());
        tokio::select! {
            Some(ended) = elections.next() => begun.retain(|vip| *vip != ended),
            () = current.changed() => {}
            _ = exposure.changed() => {}
            changed = stopping.changed() => if changed.is_err() { return },
        }
    }
    while elections.next().await.is_some() {}
}

/// Never returns.
async fn keep_rules(firewall: Firewall, shared: &Shared) {
    let mut rules = shared.rules.subscribe();
    let mut complaint = Complaint::default();
    loop {
        let wanted = rules.borrow_and_update().clone();
        let pause = match complaint.note("set the packet rules of the VIPs", wanted.apply(firewall).await) {
            // Others may flush them.
            Some(()) => Duration::from_secs(20),
            None => Duration::from_secs(1),
        };
        let _ = timeout(pause, rules.changed()).await;
    }
}

/// Starts afresh after any error, such as a link that was made anew or an address that DHCP has not given yet.
async fn take_part(mut current: CurrentNode, vip: Floating, shared: &Shared) -> Floating {
    let mut complaint = Complaint::default();
    let mut stopping = shared.stopping.clone();
    loop {
        let outcome = contend(&mut current, vip, shared).await;
        update(&current.peek().holders, |holders| holders.retain(|address, _| *address != vip.address()));
        update(&shared.rules, |rules| rules.draining.retain(|address| *address != vip.address()));
        if complaint.note(&format!("take part in holding {}", vip.address()), outcome).is_some() {
            return vip;
        }
        let is_stopping = timeout(Duration::from_secs(1), stopping.wait_for(|stopping| *stopping)).await.is_ok();
        if is_stopping || !floating::of_node(&current.get()).contains(&vip) {
            return vip;
        }
    }
}

/// What this node sends and receives one VIP's adverts with.
struct Endpoint {
    vip: Floating,
    own: IpAddr,
    peers: Vec<IpAddr>,
    link: Link,
    socket: AsyncFd<Socket>,
    frames: AsyncFd<Socket>,
    netlink: Netlink,
}

/// What the spec and the node's state ask of one election.
struct Stance {
    fitness: Fitness,
    /// Another node is to take over, and this one lets its connections finish meanwhile.
    is_draining: bool,
}

/// Since when this node has wanted to hand a VIP over, and since when it has had no right to it.
#[derive(Default)]
struct Leaving {
    wanted_since: Option<Instant>,
    barred_since: Option<Instant>,
}

impl Leaving {
    fn stance(&mut self, node: &Node, vip: Floating, election: &Election) -> Stance {
        let is_barred = !vip.is_in_force(node) || !vip.may_be_held_by(&node.me) || node.me.phase == Phase::Leaving;
        let is_wanted = is_barred || vip.is_to_be_handed_over(node);
        let since = |known: Option<Instant>, holds: bool| holds.then(|| known.unwrap_or_else(Instant::now));
        self.wanted_since = since(self.wanted_since, is_wanted);
        self.barred_since = since(self.barred_since, is_barred);
        let is_recent = |since: Option<Instant>| since.is_some_and(|since| since.elapsed() < HANDOVER_TIME);

        let fitness = vip.fitness(node);
        let fitness = match is_barred {
            true if election.is_active() && is_recent(self.barred_since) => fitness.min(Fitness::LastResort),
            true => Fitness::Unfit,
            false if is_wanted => vip.fitness_to_hand_over(node),
            false => fitness,
        };
        let mut others = node.spec.cluster.members.iter().filter(|member| member.name != node.me.name);
        let may_move = others.any(|member| vip.may_be_held_by(member));
        Stance { fitness, is_draining: may_move && is_recent(self.wanted_since) }
    }
}

/// Returns when the agent stops, or the node has no more part in the VIP.
async fn contend(current: &mut CurrentNode, vip: Floating, shared: &Shared) -> Result<()> {
    let mut stopping = shared.stopping.clone();
    let mut health = current.peek().health.subscribe();
    let mut handover = current.peek().handover.subscribe();
    let mut exposure = current.peek().exposure.subscribe();
    tokio::select! {
        _ = health.wait_for(Option::is_some) => {}
        _ = stopping.wait_for(|stopping| *stopping) => return Ok(()),
    }
    let mut node = current.get();
    let mut endpoint = Endpoint::open(&node, vip).await?;
    let began = Instant::now();
    let holding = endpoint.link.has(vip.address());
    let fitness = vip.fitness(&node);
    let mut election =
        Election::new(endpoint.own, node.me.slot, fitness, holding, Duration::ZERO).with_interval(vip.interval());
    let mut leaving = Leaving::default();
    let mut was_active = false;
    loop {
        // What has arrived is heard before any timer fires, or a node that was kept from running would seize the VIP.
        let now = began.elapsed();
        let mut actions = Vec::new();
        for (from, advert) in endpoint.receive() {
            actions.extend(election.hear(from, advert.priority, advert.interval, now));
        }
        let is_stopping = *stopping.borrow_and_update();
        let stance = leaving.stance(&node, vip, &election);
        actions.extend(election.set_fitness(if is_stopping { Fitness::Unfit } else { stance.fitness }, now));
        actions.extend(election.tick(now));
        for action in actions {
            endpoint.act(action).await?;
        }
        let is_active = election.is_active();
        if std::mem::replace(&mut was_active, is_active) != is_active {
            info!("{} {}", if is_active { "took" } else { "gave up" }, vip.name());
        }
        update(&shared.rules, |Rules { draining, .. }| {
            draining.remove(&vip.address());
            draining.extend((is_active && stance.is_draining).then_some(vip.address()));
        });
        update(&node.holders, |holders| {
            holders.remove(&vip.address());
            holders
                .extend(election.holder(now).map(|address| (vip.address(), VipHolder { kind: vip.kind(), address })));
        });
        if is_stopping || (!is_active && !floating::of_node(&node).contains(&vip)) {
            return Ok(());
        }
        tokio::select! {
            ready = endpoint.socket.readable() => ready?.clear_ready(),
            ready = endpoint.frames.readable() => ready?.clear_ready(),
            () = sleep_until(began + election.deadline().unwrap_or(now + INTERVAL * 2)) => {}
            _ = health.changed() => {}
            _ = handover.changed() => {}
            _ = exposure.changed() => {}
            changed = stopping.changed() => changed?,
            () = current.changed() => {
                node = current.get();
                endpoint.peers = peers_of(&node, vip);
            }
        }
    }
}

fn address_for(vip: Floating, member: &NodeLayout) -> Option<IpAddr> {
    member.addresses().find(|address| address.is_ipv4() == vip.address().is_ipv4())
}

fn peers_of(node: &Node, vip: Floating) -> Vec<IpAddr> {
    let others = node.spec.cluster.members.iter().filter(|member| member.name != node.me.name);
    others.filter(|member| vip.is_heard_by(member)).filter_map(|member| address_for(vip, member)).collect()
}

impl Endpoint {
    async fn open(node: &Node, vip: Floating) -> Result<Self> {
        let own = address_for(vip, &node.me).context("this node has no address of its family")?;
        let netlink = Netlink::open()?;
        let mut links = netlink.links().await?.into_iter();
        let link = match vip.is_bridged(node) {
            true => links.find(|link| link.name == BRIDGE).context("this node has no provider bridge")?,
            false => {
                links.find(|link| link.has(own)).with_context(|| format!("no link has this node's address {own}"))?
            }
        };
        let socket = net::raw_socket(own.is_ipv4(), Protocol::from(i32::from(advert::PROTOCOL)))?;
        socket.attach_filter(&advert::filter(vip.address()))?;
        socket.bind(&SocketAddr::new(own, 0).into())?;
        if own.is_ipv4() { socket.set_ttl_v4(255) } else { socket.set_unicast_hops_v6(255) }?;
        let frames = net::frame_socket(link.index, advert::ETHERTYPE)?;
        frames.attach_filter(&advert::filter(vip.address()))?;
        let socket = net::watched(socket)?;
        let frames = net::watched(frames)?;
        Ok(Self { vip, own, peers: peers_of(node, vip), link, socket, frames, netlink })
    }

    fn receive(&self) -> Vec<(IpAddr, Advert)> {
        let mut adverts = Vec::new();
        net::drain(self.socket.get_ref(), |packet, from| {
            adverts.extend(from.and_then(|from| Some((from, Advert::decode(packet, from, self.own)?))));
        });
        net::drain(self.frames.get_ref(), |frame, _| adverts.extend(Advert::from_frame(frame, self.vip.address())));
        adverts.retain(|(from, advert)| self.peers.contains(from) && advert.address == self.vip.address());
        adverts
    }

    async fn act(&self, action: Action) -> Result<()> {
        let address = self.vip.address();
        match action {
            Action::Hold => {
                self.netlink.add_address(self.link.index, address, AddressUse::Lapsing(LIFETIME_SECONDS)).await?
            }
            Action::Release => self.netlink.remove_address(address).await?,
            Action::Advertise(priority) => {
                let router_id = self.vip.kind().map_or(u8::MAX, |kind| kind as u8 + 1);
                let advert = Advert { router_id, priority, interval: self.vip.interval(), address };
                for &peer in &self.peers {
                    // A peer that cannot be reached is what the election is there for.
                    let _ =
                        self.socket.get_ref().send_to(&advert.encode(self.own, peer), &SocketAddr::new(peer, 0).into());
                }
                if let (Some(mac), false) = (self.link.mac, self.peers.is_empty()) {
                    let _ = self.frames.get_ref().send(&advert.frame(mac, self.own));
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
