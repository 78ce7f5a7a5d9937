//! A network namespace that stands in for a pod. It hangs on a veth as a pod's does, so its packets meet the same
//! routes and rules. Nothing listens in it, and it ends with the agent.

use std::{
    fs::File,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use formwork_api::node::traffic::Port;
use ipnet::IpNet;

use super::Shared;
use crate::{
    Complaint,
    net::{
        self, Mac, checksum, knock,
        netlink::{AddressUse, Link, Netlink, Route},
        octets,
    },
    node::{
        CurrentNode, Node,
        network::{PROBE_LINK, pod_mtu, probe_address, remove_probe_link},
        ports,
    },
};

const INNER_LINK: &str = "formworkprobe0";
/// It is given one, since udev would replace a random one.
const OUTER_MAC: Mac = Mac([0x02, 0x66, 0x77, 1, 0, 0]);
const DISCARD: u16 = 9;
/// Others may take its link or its routes away.
const MENDING_INTERVAL: Duration = Duration::from_secs(10);

pub struct StandIn {
    pub namespace: Arc<File>,
    pub mtu: u32,
    ranges: Vec<IpNet>,
    /// The two ends of the veth.
    outer: Link,
    inner: Link,
}

/// Never returns.
pub async fn keep(mut current: CurrentNode, shared: &Shared) {
    let _ = current.peek().ready.subscribe().wait_for(|ready| ready.network).await;
    let mut complaint = Complaint::default();
    loop {
        let node = current.get();
        if let Some(overlay) = node.spec.cluster.overlay {
            let present = shared.stand_in.borrow().clone().and_then(Result::ok);
            let outcome = ensure(&node, pod_mtu(overlay, &node.me), present).await;
            shared.stand_in.send_replace(Some(outcome.as_ref().cloned().map_err(|error| format!("{error:#}"))));
            if complaint.note("make the namespace that probes as a pod", outcome).is_none() {
                current.changed_or_after(Duration::from_secs(1)).await;
                continue;
            }
        }
        current.changed_or_after(MENDING_INTERVAL).await;
    }
}

async fn ensure(node: &Node, mtu: u32, present: Option<Arc<StandIn>>) -> Result<Arc<StandIn>> {
    let netlink = Netlink::open()?;
    if let Some(present) = present.filter(|it| it.mtu == mtu && it.ranges == node.me.pod_ranges)
        && present.route_to_it(&netlink).await.is_ok()
    {
        return Ok(present);
    }
    let made = StandIn::make(&netlink, node.me.pod_ranges.clone(), mtu).await?;
    made.route_to_it(&netlink).await?;
    Ok(Arc::new(made))
}

async fn link_named(netlink: &Netlink, name: &str) -> Result<Link> {
    netlink.links().await?.into_iter().find(|link| link.name == name).context("the new veth is gone")
}

fn mac_of(link: &Link) -> Mac {
    link.mac.unwrap_or(Mac([0; 6]))
}

impl StandIn {
    async fn make(netlink: &Netlink, ranges: Vec<IpNet>, mtu: u32) -> Result<Self> {
        remove_probe_link(netlink).await?;
        let namespace = net::new_namespace().await.context("cannot make a network namespace")?;
        netlink.add_veth_into(PROBE_LINK, OUTER_MAC, INNER_LINK, namespace.as_fd()).await?;
        let outer = link_named(netlink, PROBE_LINK).await?;
        netlink.bring_up(&outer, mtu).await?;
        let own_ranges = ranges.clone();
        let inside = move || {
            crate::block_on(async {
                let netlink = Netlink::open()?;
                let inner = link_named(&netlink, INNER_LINK).await?;
                netlink.bring_up(&inner, mtu).await?;
                for range in &own_ranges {
                    let gateway = range.network();
                    let anywhere = IpNet::new(gateway, 0)?.trunc();
                    netlink.add_address(inner.index, probe_address(range), AddressUse::Lasting).await?;
                    netlink.add_neighbour(inner.index, gateway, OUTER_MAC).await?;
                    netlink.offer_route(Route::to(anywhere, Some(gateway), inner.index), 0).await?;
                }
                Ok(inner)
            })
        };
        let inner = net::in_namespace(namespace.clone(), inside).await?;
        Ok(Self { namespace, mtu, ranges, outer, inner })
    }

    async fn route_to_it(&self, netlink: &Netlink) -> Result<()> {
        for address in self.ranges.iter().map(probe_address) {
            netlink.add_neighbour(self.outer.index, address, mac_of(&self.inner)).await?;
            netlink.offer_route(Route::to(address.into(), None, self.outer.index), 0).await?;
        }
        Ok(())
    }

    /// Whether the host forwards, in each family: it is handed a packet from the namespace's address to that same
    /// address, and must send it back. It blocks, and must be called inside the namespace.
    pub fn is_forwarded(&self, patience: Duration) -> io::Result<bool> {
        for address in self.ranges.iter().map(probe_address) {
            let ethertype: u16 = if address.is_ipv4() { 0x0800 } else { 0x86dd };
            let socket = net::frame_socket(self.inner.index, ethertype)?;
            let datagram = knock::packet(SocketAddr::new(address, knock::fresh_ports(1)), address, Port::Udp(DISCARD));
            let ethernet = [&OUTER_MAC.0[..], &mac_of(&self.inner).0, &ethertype.to_be_bytes()].concat();
            let header = ip_header(address, datagram.len() as u8);
            let frame = [&ethernet[..], &header, &datagram].concat();
            socket.send(&frame)?;
            let deadline = Instant::now() + patience;
            let mut is_back = false;
            let mut has_time = true;
            while has_time && !is_back {
                has_time = net::wait(&socket, deadline);
                // An ICMP error quotes the datagram too, and is longer.
                net::drain(&socket, |heard, _| is_back |= heard.len() == frame.len() && heard.ends_with(&datagram));
            }
            if !is_back {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Of a UDP datagram from `address` to itself.
fn ip_header(address: IpAddr, length: u8) -> Vec<u8> {
    const HOPS: u8 = 8;
    let addresses = [octets(address), octets(address)].concat();
    if address.is_ipv6() {
        return [&[0x60, 0, 0, 0, 0, length, knock::UDP, HOPS], &addresses[..]].concat();
    }
    let mut header = [&[0x45, 0, 0, 20 + length, 0, 0, 0, 0, HOPS, knock::UDP, 0, 0], &addresses[..]].concat();
    let sum = checksum(&header);
    header[10..12].copy_from_slice(&sum.to_be_bytes());
    header
}

/// Whether a name server has an address for the `kubernetes` Service. It blocks.
pub fn resolves_api(server: IpAddr, patience: Duration) -> io::Result<bool> {
    const HEADER: [u8; 12] = [0x66, 0x77, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    let (kind, any): (u8, IpAddr) = match server {
        IpAddr::V4(_) => (1, Ipv4Addr::UNSPECIFIED.into()),
        IpAddr::V6(_) => (28, Ipv6Addr::UNSPECIFIED.into()),
    };
    let query = [&HEADER[..], b"\x0akubernetes\x07default\x03svc\x07cluster\x05local\0", &[0, kind, 0, 1]].concat();
    let socket = UdpSocket::bind((any, 0))?;
    socket.set_read_timeout(Some(patience))?;
    socket.connect((server, ports::DNS))?;
    socket.send(&query)?;
    let mut answer = [0; 512];
    socket.recv(&mut answer)?;
    // Our id, no error, and at least one answer.
    Ok(answer[..2] == HEADER[..2] && answer[3] & 0xf == 0 && answer[6..8] != [0, 0])
}
