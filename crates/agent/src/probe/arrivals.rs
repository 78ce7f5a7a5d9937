//! Sends probes to peers' ports, and notes which of theirs get through this host's firewall.
//!
//! A raw socket is handed a packet only after the firewall has let it in, whether or not anything listens on its port.
//! So no port is taken, and a node's running services see no connection.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use formwork_api::node::traffic::{Blocked, Port, PortPeer};
use socket2::{Protocol, Socket};

use crate::net::{
    drain,
    knock::{TCP, UDP, VRRP, only_with, packet, protocol_and_number},
    raw_socket,
};

/// Every probe begins with this, which for TCP and UDP is its source port. It lies above the ports that Linux hands
/// out, and is no version of VRRP.
const MARK: u16 = 64_789;
/// A probe that arrived within this time counts, so that a busy or restarting peer is not taken for a firewall.
const MEMORY: Duration = Duration::from_secs(30);

pub struct Prober {
    pub address: IpAddr,
    /// By IP protocol.
    sockets: HashMap<u8, Socket>,
    arrived: HashMap<(IpAddr, Port), Instant>,
}

impl Prober {
    pub fn at(address: IpAddr) -> io::Result<Self> {
        let open = |protocol: u8| {
            let socket = raw_socket(address.is_ipv4(), Protocol::from(i32::from(protocol)))?;
            socket.attach_filter(&only_with(address, 0, MARK..MARK + 1))?;
            socket.bind(&SocketAddr::new(address, 0).into())?;
            Ok((protocol, socket))
        };
        let sockets = [TCP, UDP, VRRP].into_iter().map(open).collect::<io::Result<_>>()?;
        Ok(Self { address, sockets, arrived: HashMap::new() })
    }

    pub fn send(&self, peers: &[PortPeer]) {
        for (peer, &port) in peers.iter().flat_map(|peer| peer.send.iter().map(move |port| (peer, port))) {
            if let Some(socket) = self.sockets.get(&protocol_and_number(port).0) {
                // A probe that cannot be sent is one that the peer reports as missing.
                let packet = packet(SocketAddr::new(self.address, MARK), peer.address, port);
                let _ = socket.send_to(&packet, &SocketAddr::new(peer.address, 0).into());
            }
        }
    }

    /// Takes in what has arrived, and gives what has not lately.
    pub fn missing(&mut self, peers: &[PortPeer]) -> Vec<Blocked> {
        for (&protocol, socket) in &self.sockets {
            drain(socket, |packet, from| {
                let (Some(from), &[first, second, high, low, ..]) = (from, packet) else { return };
                let port = match protocol {
                    TCP => Port::Tcp(u16::from_be_bytes([high, low])),
                    UDP => Port::Udp(u16::from_be_bytes([high, low])),
                    _ => Port::Vrrp,
                };
                let is_expected = || peers.iter().any(|peer| peer.address == from && peer.expect.contains(&port));
                if [first, second] == MARK.to_be_bytes() && is_expected() {
                    self.arrived.insert((from, port), Instant::now());
                }
            });
        }
        self.arrived.retain(|_, at| at.elapsed() < MEMORY);
        let blocked = |peer: &PortPeer| {
            let ports: Vec<Port> =
                peer.expect.iter().copied().filter(|&port| !self.arrived.contains_key(&(peer.address, port))).collect();
            (!ports.is_empty()).then(|| Blocked {
                peer: peer.id,
                name: peer.name.clone(),
                address: peer.address,
                ports,
            })
        };
        peers.iter().filter_map(blocked).collect()
    }
}
