//! Whether a TCP port answers, found with a bare SYN. No connection is made, so the service behind it logs nothing.
//! All of it blocks.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr},
    ops::Range,
    time::{Duration, Instant},
};

use formwork_api::node::traffic::Port;
use socket2::{Protocol, SockFilter};

use super::{checksum, drain, octets, raw_socket, wait};

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const VRRP: u8 = 112;
/// Above those that Linux hands out.
const SOURCE_PORTS: Range<u16> = 61_000..64_000;
const ATTEMPTS: u32 = 2;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Open,
    Refused,
    Nothing,
    /// This host's own firewall did not let the packet out.
    Forbidden,
}

pub fn protocol_and_number(port: Port) -> (u8, u16) {
    match port {
        Port::Tcp(number) => (TCP, number),
        Port::Udp(number) => (UDP, number),
        Port::Vrrp => (VRRP, 0),
    }
}

/// A TCP SYN, an empty UDP datagram, or four bytes that no VRRP router takes.
pub fn packet(from: SocketAddr, to: IpAddr, port: Port) -> Vec<u8> {
    const SYN_WITHOUT_OPTIONS: [u8; 16] = [0, 0, 0, 1, 0, 0, 0, 0, 5 << 4, SYN, 0x10, 0, 0, 0, 0, 0];
    const UDP_WITHOUT_DATA: [u8; 4] = [0, 8, 0, 0];
    let (protocol, number) = protocol_and_number(port);
    let ports = [from.port().to_be_bytes(), number.to_be_bytes()].concat();
    let (rest, checksum_at): (&[u8], usize) = match port {
        Port::Tcp(_) => (&SYN_WITHOUT_OPTIONS, 16),
        Port::Udp(_) => (&UDP_WITHOUT_DATA, 6),
        Port::Vrrp => return ports,
    };
    let mut packet = [&ports, rest].concat();
    let pseudo_header = [octets(from.ip()), octets(to), vec![0, protocol, 0, packet.len() as u8]].concat();
    let sum = checksum(&[&pseudo_header[..], &packet].concat());
    // To UDP, zero means that there is no checksum.
    packet[checksum_at..checksum_at + 2].copy_from_slice(&(if sum == 0 { 0xffff } else { sum }).to_be_bytes());
    packet
}

/// Has the kernel pass on only the packets whose 16 bits at `offset` lie in `wanted`. An IPv4 socket sees the IP header
/// before that.
pub fn only_with(address: IpAddr, offset: u32, wanted: Range<u16>) -> [SockFilter; 6] {
    use libc::{BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET};
    let step = |code: u32, value: u32| SockFilter::new(code as u16, 0, 0, value);
    let at_least = (BPF_JMP | BPF_JGE | BPF_K) as u16;
    let header_length = if address.is_ipv4() { BPF_LDX | BPF_B | BPF_MSH } else { BPF_LDX | BPF_IMM };
    [
        step(header_length, 0),
        step(BPF_LD | BPF_H | BPF_IND, offset),
        SockFilter::new(at_least, 0, 2, wanted.start.into()),
        SockFilter::new(at_least, 1, 0, wanted.end.into()),
        step(BPF_RET | BPF_K, u32::MAX),
        step(BPF_RET | BPF_K, 0),
    ]
}

/// The first of `count` source ports. They differ from call to call, so that no earlier call's answer or connection
/// tracking counts.
pub fn fresh_ports(count: u16) -> u16 {
    let choices = (SOURCE_PORTS.end - SOURCE_PORTS.start).saturating_sub(count).max(1);
    SOURCE_PORTS.start + uuid::Uuid::new_v4().as_u64_pair().1 as u16 % choices
}

/// Tries all `targets` at once, which are of the family of `source`.
pub fn knock(source: IpAddr, targets: &[SocketAddr], patience: Duration) -> io::Result<Vec<Reply>> {
    let ports = fresh_ports(targets.len() as u16);
    let ports = ports..ports.saturating_add(targets.len() as u16);
    let socket = raw_socket(source.is_ipv4(), Protocol::TCP)?;
    socket.attach_filter(&only_with(source, 2, ports.clone()))?;
    socket.bind(&SocketAddr::new(source, 0).into())?;
    let mut replies = vec![Reply::Nothing; targets.len()];
    for _ in 0..ATTEMPTS {
        for ((target, port), reply) in targets.iter().zip(ports.clone()).zip(&mut replies) {
            if *reply == Reply::Nothing {
                let packet = packet(SocketAddr::new(source, port), target.ip(), Port::Tcp(target.port()));
                let sent = socket.send_to(&packet, &SocketAddr::new(target.ip(), 0).into());
                if sent.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
                    *reply = Reply::Forbidden;
                }
            }
        }
        let deadline = Instant::now() + patience / ATTEMPTS;
        let mut has_time = true;
        while has_time && replies.contains(&Reply::Nothing) {
            has_time = wait(&socket, deadline);
            drain(&socket, |segment, from| {
                let Some((sender, port, reply)) = from.and_then(|from| answer(segment, from)) else { return };
                let index = usize::from(port.wrapping_sub(ports.start));
                if targets.get(index) == Some(&sender) {
                    replies[index] = reply;
                }
            });
        }
    }
    Ok(replies)
}

/// Who answers, to which of our ports, and how.
fn answer(segment: &[u8], from: IpAddr) -> Option<(SocketAddr, u16, Reply)> {
    let port_at = |offset: usize| Some(u16::from_be_bytes(*segment.get(offset..)?.first_chunk()?));
    let reply = match segment.get(13)? & (SYN | RST) {
        SYN => Reply::Open,
        RST => Reply::Refused,
        _ => return None,
    };
    Some((SocketAddr::new(from, port_at(0)?), port_at(2)?, reply))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_has_its_port_and_a_checksum_that_holds() {
        let from: SocketAddr = "192.0.2.1:61000".parse().unwrap();
        for (port, protocol, length) in [(Port::Tcp(2379), TCP, 20), (Port::Udp(2379), UDP, 8)] {
            let packet = packet(from, "192.0.2.2".parse().unwrap(), port);
            assert_eq!((&packet[2..4], packet.len()), (&2379_u16.to_be_bytes()[..], length.into()));
            assert_eq!(checksum(&[&[192, 0, 2, 1, 192, 0, 2, 2, 0, protocol, 0, length][..], &packet].concat()), 0);
        }
    }

    #[test]
    fn only_a_syn_or_a_reset_is_an_answer() {
        let from: SocketAddr = "192.0.2.2:2379".parse().unwrap();
        let mut segment = packet(from, "192.0.2.1".parse().unwrap(), Port::Tcp(61_000));
        for (flags, reply) in [(0x12, Some(Reply::Open)), (0x14, Some(Reply::Refused)), (0x10, None)] {
            segment[13] = flags;
            assert_eq!(answer(&segment, from.ip()), reply.map(|reply| (from, 61_000, reply)));
        }
        assert_eq!(answer(&segment[..13], from.ip()), None);
    }
}
