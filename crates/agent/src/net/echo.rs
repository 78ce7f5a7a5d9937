//! ICMP echo, to many addresses at once, never fragmented. All of it blocks.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use socket2::{Protocol, Socket};

use super::{checksum, drain, raw_socket, set_option, wait};

/// A size that any link carries.
pub const SMALL: u32 = 68;

/// One request: its target and the size of its whole IP packet.
pub type Request = (IpAddr, u32);

/// Sends every request, `spacing` apart, and gives the round-trip time of each that was answered. It returns when all
/// were, or `patience` after the last was sent.
pub fn exchange(requests: &[Request], spacing: Duration, patience: Duration) -> io::Result<Vec<Option<Duration>>> {
    let mut times = vec![None; requests.len()];
    for ipv4 in [true, false] {
        let batch: Vec<(usize, Request)> =
            requests.iter().copied().enumerate().filter(|(_, (to, _))| to.is_ipv4() == ipv4).collect();
        if batch.is_empty() {
            continue;
        }
        let mut flight =
            Flight { socket: open(ipv4)?, ipv4, token: token(), waiting: BTreeMap::new(), times: &mut times };
        for (number, request) in batch {
            flight.send(number, request);
            flight.collect(Instant::now() + spacing, false);
        }
        flight.collect(Instant::now() + patience, true);
    }
    Ok(times)
}

/// Which of `targets` answer one of three requests.
pub fn answering(targets: &[IpAddr], patience: Duration) -> io::Result<Vec<IpAddr>> {
    let mut answered = Vec::new();
    for _ in 0..3 {
        let silent: Vec<Request> = targets.iter().filter(|to| !answered.contains(*to)).map(|&to| (to, SMALL)).collect();
        let times = exchange(&silent, Duration::ZERO, patience / 3)?;
        answered.extend(silent.iter().zip(times).filter_map(|((to, _), time)| time.map(|_| *to)));
    }
    Ok(answered)
}

/// Tells this exchange's answers from those of every other on the host.
fn token() -> u64 {
    uuid::Uuid::new_v4().as_u64_pair().1
}

fn open(ipv4: bool) -> io::Result<Socket> {
    /// `ICMP_FILTER` and `ICMPV6_FILTER`: a set bit blocks the message type of its number.
    const FILTER: libc::c_int = 1;
    let socket = raw_socket(ipv4, if ipv4 { Protocol::ICMPV4 } else { Protocol::ICMPV6 })?;
    // "Probe" forbids fragments and ignores what the kernel believes about the path.
    if ipv4 {
        set_option(&socket, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_PROBE)?;
        set_option(&socket, libc::SOL_RAW, FILTER, !1_u32)?;
    } else {
        set_option(&socket, libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_PROBE)?;
        set_option(&socket, libc::IPPROTO_IPV6, libc::IPV6_DONTFRAG, 1_i32)?;
        set_option(&socket, libc::IPPROTO_ICMPV6, FILTER, [!0, !0, !0, !0, !2_u32, !0, !0, !0])?;
    }
    // Packets for a silent neighbour wait in this buffer, and must not keep the others from being sent.
    let _ = rustix::net::sockopt::set_socket_send_buffer_size_force(&socket, 8 << 20);
    Ok(socket)
}

struct Flight<'a> {
    socket: Socket,
    ipv4: bool,
    token: u64,
    waiting: BTreeMap<usize, (IpAddr, Instant)>,
    times: &'a mut [Option<Duration>],
}

impl Flight<'_> {
    /// A request that cannot be sent, for want of a route or for its size, stays unanswered.
    fn send(&mut self, number: usize, (to, size): Request) {
        let packet = request(self.ipv4, self.token, number as u32, size);
        let sent = Instant::now();
        if self.socket.send_to(&packet, &SocketAddr::new(to, 0).into()).is_ok() {
            self.waiting.insert(number, (to, sent));
        }
    }

    fn collect(&mut self, deadline: Instant, until_answered: bool) {
        while !(until_answered && self.waiting.is_empty()) {
            let time_left = wait(&self.socket, deadline);
            drain(&self.socket, |packet, from| {
                let Some(number) = reply(self.ipv4, self.token, packet) else { return };
                if let Some((_, sent)) = self.waiting.get(&number).filter(|(to, _)| Some(*to) == from) {
                    self.times[number] = Some(sent.elapsed());
                    self.waiting.remove(&number);
                }
            });
            if !time_left {
                break;
            }
        }
    }
}

fn request(ipv4: bool, token: u64, number: u32, size: u32) -> Vec<u8> {
    let (kind, ip_header) = if ipv4 { (8, 20) } else { (128, 40) };
    let token = token.to_be_bytes();
    let number = number.to_be_bytes();
    let mut packet = [&[kind, 0, 0, 0], &token[6..], &number[2..], &token, &number].concat();
    packet.resize(packet.len().max(size.min(65_535).saturating_sub(ip_header) as usize), 0);
    // The kernel fills in the checksum of ICMPv6.
    if ipv4 {
        let sum = checksum(&packet);
        packet[2..4].copy_from_slice(&sum.to_be_bytes());
    }
    packet
}

/// The number of the request that a packet answers.
fn reply(ipv4: bool, token: u64, packet: &[u8]) -> Option<usize> {
    let ours = *packet.first()? == if ipv4 { 0 } else { 129 } && packet.get(8..16)? == token.to_be_bytes();
    ours.then_some(u32::from_be_bytes(packet.get(16..20)?.try_into().ok()?) as usize)
}

/// For each target, the largest size up to its limit that `passes`. The limit itself is tried first, and several
/// times; each later round splits what is still unknown sixteen ways.
pub fn largest_sizes(
    limits: BTreeMap<IpAddr, u32>,
    mut passes: impl FnMut(&[Request]) -> io::Result<Vec<bool>>,
) -> io::Result<BTreeMap<IpAddr, u32>> {
    // The largest size known to pass, and the smallest above it that is known to fail.
    let mut bounds: BTreeMap<IpAddr, (u32, u32)> =
        limits.iter().map(|(&to, &limit)| (to, (SMALL, limit + 1))).collect();
    let mut requests: Vec<Request> = limits.iter().flat_map(|(&to, &limit)| [(to, limit); 4]).collect();
    while !requests.is_empty() {
        let results: Vec<(Request, bool)> = requests.iter().copied().zip(passes(&requests)?).collect();
        for (to, (good, bad)) in &mut bounds {
            let own = || results.iter().filter(|((target, _), _)| target == to);
            *good = own().filter(|(_, passed)| *passed).map(|((_, size), _)| *size).fold(*good, u32::max);
            *bad = own().map(|((_, size), _)| *size).filter(|size| size > good).fold(*bad, u32::min);
        }
        let between = |(&to, &(good, bad)): (&IpAddr, &(u32, u32))| {
            let step = bad.saturating_sub(good).div_ceil(16).max(1);
            (good + step..bad).step_by(step as usize).map(move |size| (to, size))
        };
        requests = bounds.iter().flat_map(between).collect();
    }
    Ok(bounds.into_iter().map(|(to, (good, _))| (to, good)).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_request_has_its_size_and_its_echo_is_recognised(ipv4: bool, token: u64, number: u32, size in SMALL..9001) {
            let mut packet = request(ipv4, token, number, size);
            prop_assert_eq!(packet.len() as u32 + if ipv4 { 20 } else { 40 }, size);
            prop_assert!(!ipv4 || checksum(&packet) == 0);
            prop_assert_eq!(reply(ipv4, token, &packet), None);
            packet[0] = if ipv4 { 0 } else { 129 };
            prop_assert_eq!(reply(ipv4, token, &packet), Some(number as usize));
            prop_assert_eq!(reply(ipv4, !token, &packet), None);
        }

        #[test]
        fn stray_bytes_answer_nothing(ipv4: bool, packet: Vec<u8>) {
            prop_assert_eq!(reply(ipv4, 0x0123_4567_89ab_cdef, &packet), None);
        }
    }
}
