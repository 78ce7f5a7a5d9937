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
use socket2::{Protocol, SockFilter, Socket};

use crate::net::{checksum, drain, octets, raw_socket};

/// Every probe begins with this, which for TCP and UDP is its source port. It lies above the ports that Linux hands
/// out, and is no version of VRRP.
const MARK: u16 = 64_789;
/// A probe that arrived within this time counts, so that a busy or restarting peer is not taken for a firewall.
const MEMORY: Duration = Duration::from_secs(30);
const TCP: u8 = 6;
const UDP: u8 = 17;
const VRRP: u8 = 112;

pub struct Prober {
    pub address: IpAddr,
    /// By IP protocol.
    sockets: HashMap<u8, Socket>,
    arrived: HashMap<(IpAddr, Port), Instant>,
}

fn protocol_and_number(port: Port) -> (u8, u16) {
    match port {
        Port::Tcp(number) => (TCP, number),
        Port::Udp(number) => (UDP, number),
        Port::Vrrp => (VRRP, 0),
    }
}

/// A TCP SYN, an empty UDP datagram, or four bytes that no VRRP router takes.
fn packet(from: IpAddr, to: IpAddr, port: Port) -> Vec<u8> {
    const SYN_WITHOUT_OPTIONS: [u8; 16] = [0, 0, 0, 1, 0, 0, 0, 0, 5 << 4, 0x02, 0x10, 0, 0, 0, 0, 0];
    const UDP_WITHOUT_DATA: [u8; 4] = [0, 8, 0, 0];
    let (protocol, number) = protocol_and_number(port);
    let ports = [MARK.to_be_bytes(), number.to_be_bytes()].concat();
    let (rest, checksum_at): (&[u8], usize) = match port {
        Port::Tcp(_) => (&SYN_WITHOUT_OPTIONS, 16),
        Port::Udp(_) => (&UDP_WITHOUT_DATA, 6),
        Port::Vrrp => return ports,
    };
    let mut packet = [&ports, rest].concat();
    let pseudo_header = [octets(from), octets(to), vec![0, protocol, 0, packet.len() as u8]].concat();
    let sum = checksum(&[&pseudo_header[..], &packet].concat());
    // To UDP, zero means that there is no checksum.
    packet[checksum_at..checksum_at + 2].copy_from_slice(&(if sum == 0 { 0xffff } else { sum }).to_be_bytes());
    packet
}

/// Has the kernel pass on only the packets that begin with [`MARK`]. An IPv4 socket sees the IP header before that.
fn only_probes(address: IpAddr) -> [SockFilter; 5] {
    use libc::{BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET};
    let step = |code: u32, skip_unless: u8, value: u32| SockFilter::new(code as u16, 0, skip_unless, value);
    let header_length = if address.is_ipv4() { BPF_LDX | BPF_B | BPF_MSH } else { BPF_LDX | BPF_IMM };
    [
        step(header_length, 0, 0),
        step(BPF_LD | BPF_H | BPF_IND, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, MARK.into()),
        step(BPF_RET | BPF_K, 0, u32::MAX),
        step(BPF_RET | BPF_K, 0, 0),
    ]
}

impl Prober {
    pub fn at(address: IpAddr) -> io::Result<Self> {
        let open = |protocol: u8| {
            let socket = raw_socket(address.is_ipv4(), Protocol::from(i32::from(protocol)))?;
            socket.attach_filter(&only_probes(address))?;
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
                let _ =
                    socket.send_to(&packet(self.address, peer.address, port), &SocketAddr::new(peer.address, 0).into());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_has_its_port_and_a_checksum_that_holds() {
        let (from, to): (IpAddr, IpAddr) = ("192.0.2.1".parse().unwrap(), "192.0.2.2".parse().unwrap());
        for (port, protocol, length) in [(Port::Tcp(2379), TCP, 20), (Port::Udp(2379), UDP, 8)] {
            let packet = packet(from, to, port);
            assert_eq!((&packet[2..4], packet.len()), (&2379_u16.to_be_bytes()[..], length.into()));
            assert_eq!(checksum(&[&[192, 0, 2, 1, 192, 0, 2, 2, 0, protocol, 0, length][..], &packet].concat()), 0);
        }
    }
}
