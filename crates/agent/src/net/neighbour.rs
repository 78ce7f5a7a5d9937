//! ARP and neighbour discovery on one link, past the kernel's cache: who has an address, and announcing our own.
//! All of it blocks.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6},
    time::{Duration, Instant},
};

use socket2::{Protocol, Socket};

use super::{Mac, drain, frame_socket, netlink::Link, raw_socket, wait};

const ROUNDS: u32 = 3;
const ROUND: Duration = Duration::from_millis(200);
const ETHERTYPE_ARP: u16 = 0x0806;
/// Ethernet and IPv4, with the lengths of their addresses.
const ARP_HEADER: [u8; 6] = [0, 1, 8, 0, 6, 4];
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const SOURCE_OPTION: u8 = 1;
const TARGET_OPTION: u8 = 2;

pub type Answers = BTreeMap<IpAddr, BTreeSet<Mac>>;

/// Every MAC that claims one of `targets`. It always listens for the whole time, because two may claim one address.
pub fn who_has(link: &Link, targets: &[IpAddr]) -> io::Result<Answers> {
    ask(link, targets, ROUNDS, |target| arp_source(link, target))
}

/// The same for addresses of this host's own, asked once, as a probe of RFC 5227 that changes no neighbour's cache.
///
/// The host's other links on the same segment answer too, and do not count.
pub fn who_else_has(link: &Link, own_macs: &[Mac], targets: &[IpAddr]) -> io::Result<Answers> {
    let mut answers = ask(link, targets, 1, |_| Ipv4Addr::UNSPECIFIED)?;
    answers.values_mut().for_each(|macs| macs.retain(|mac| !own_macs.contains(mac)));
    Ok(answers)
}

fn ask(link: &Link, targets: &[IpAddr], rounds: u32, source: impl Fn(Ipv4Addr) -> Ipv4Addr) -> io::Result<Answers> {
    let mut answers = Answers::new();
    let Some(mac) = link.mac else { return Ok(answers) };
    let wanted: BTreeSet<IpAddr> = targets.iter().copied().collect();
    let arp = targets.iter().any(IpAddr::is_ipv4).then(|| frame_socket(link.index, ETHERTYPE_ARP)).transpose()?;
    let ndp = targets.iter().any(IpAddr::is_ipv6).then(|| ndp_socket(link)).transpose()?;
    let hear = |answers: &mut Answers| {
        let mut note = |claim: Option<(IpAddr, Mac)>| {
            if let Some((address, mac)) = claim.filter(|(address, _)| wanted.contains(address)) {
                answers.entry(address).or_default().insert(mac);
            }
        };
        arp.iter().for_each(|socket| drain(socket, |frame, _| note(arp_claim(frame))));
        ndp.iter().for_each(|socket| drain(socket, |packet, _| note(ndp_claim(packet))));
    };
    for _ in 0..rounds {
        let silent: Vec<IpAddr> = wanted.iter().copied().filter(|target| !answers.contains_key(target)).collect();
        for burst in silent.chunks(32) {
            for &target in burst {
                // A link that is down refuses to send, and then nobody answers.
                let _ = match (target, &arp, &ndp) {
                    (IpAddr::V4(to), Some(socket), _) => socket.send(&arp_request(mac, source(to), to)),
                    (IpAddr::V6(to), _, Some(socket)) => {
                        multicast(socket, link, solicited_node(to), &ndp_message(SOLICITATION, to, mac))
                    }
                    _ => continue,
                };
            }
            std::thread::sleep(Duration::from_millis(2));
            hear(&mut answers);
        }
        let deadline = Instant::now() + ROUND;
        while arp.as_ref().or(ndp.as_ref()).is_some_and(|socket| wait(socket, deadline)) {
            hear(&mut answers);
        }
        hear(&mut answers);
    }
    Ok(answers)
}

/// Tells the link's other machines that `address` is now at this one's MAC.
pub fn announce(link: &Link, address: IpAddr) -> io::Result<()> {
    let Some(mac) = link.mac else { return Ok(()) };
    let all_nodes = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
    match address {
        IpAddr::V4(address) => frame_socket(link.index, ETHERTYPE_ARP)?.send(&arp_request(mac, address, address)),
        IpAddr::V6(address) => {
            multicast(&ndp_socket(link)?, link, all_nodes, &ndp_message(ADVERTISEMENT, address, mac))
        }
    }
    .map(drop)
}

fn ndp_socket(link: &Link) -> io::Result<Socket> {
    let socket = raw_socket(false, Protocol::ICMPV6)?;
    socket.bind_device(Some(link.name.as_bytes()))?;
    socket.set_multicast_hops_v6(255)?;
    socket.set_multicast_loop_v6(false)?;
    Ok(socket)
}

fn multicast(socket: &Socket, link: &Link, group: Ipv6Addr, message: &[u8]) -> io::Result<usize> {
    socket.send_to(message, &SocketAddrV6::new(group, 0, 0, link.index).into())
}

/// Our address in the target's subnet, else none, as in a probe of RFC 5227.
fn arp_source(link: &Link, target: Ipv4Addr) -> Ipv4Addr {
    match link.address_beside(target.into()) {
        Some(IpAddr::V4(source)) => source,
        _ => Ipv4Addr::UNSPECIFIED,
    }
}

fn arp_request(mac: Mac, source: Ipv4Addr, target: Ipv4Addr) -> Vec<u8> {
    let ethernet = [&[0xff; 6][..], &mac.0, &ETHERTYPE_ARP.to_be_bytes()].concat();
    [&ethernet[..], &ARP_HEADER, &[0, 1], &mac.0, &source.octets(), &[0; 6], &target.octets()].concat()
}

/// The address and MAC that an ARP reply pairs.
fn arp_claim(frame: &[u8]) -> Option<(IpAddr, Mac)> {
    let body = frame.get(12..42)?.strip_prefix(&ETHERTYPE_ARP.to_be_bytes())?.strip_prefix(&ARP_HEADER)?;
    let (mac, rest) = body.strip_prefix(&[0, 2])?.split_first_chunk::<6>()?;
    Some((IpAddr::from(*rest.first_chunk::<4>()?), Mac(*mac)))
}

fn solicited_node(target: Ipv6Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits(0xff02_0000_0000_0000_0000_0001_ff00_0000 | target.to_bits() & 0xff_ffff)
}

/// The kernel fills in the checksum.
fn ndp_message(kind: u8, target: Ipv6Addr, mac: Mac) -> Vec<u8> {
    const OVERRIDE: u8 = 0x20;
    let (flags, option) = if kind == ADVERTISEMENT { (OVERRIDE, TARGET_OPTION) } else { (0, SOURCE_OPTION) };
    [&[kind, 0, 0, 0, flags, 0, 0, 0][..], &target.octets(), &[option, 1], &mac.0].concat()
}

/// The address and MAC that a neighbour advertisement pairs.
fn ndp_claim(packet: &[u8]) -> Option<(IpAddr, Mac)> {
    let (target, mut options) = packet.strip_prefix(&[ADVERTISEMENT, 0])?.get(6..)?.split_first_chunk::<16>()?;
    while let [kind, units @ 1..=255, ..] = *options {
        let (option, rest) = options.split_at_checked(usize::from(units) * 8)?;
        if kind == TARGET_OPTION {
            return Some((IpAddr::from(*target), Mac::from_slice(&option[2..])?));
        }
        options = rest;
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn solicited_node_address_of_the_example_in_rfc_4291() {
        assert_eq!(solicited_node("4037::1:800:200e:8c6c".parse().unwrap()).to_string(), "ff02::1:ff0e:8c6c");
    }

    proptest! {
        #[test]
        fn only_a_whole_arp_reply_is_a_claim(mac: [u8; 6], source: Ipv4Addr, target: Ipv4Addr, cut in 0_usize..42) {
            let mut frame = arp_request(Mac(mac), source, target);
            prop_assert_eq!(arp_claim(&frame), None);
            frame[21] = 2;
            prop_assert_eq!(arp_claim(&frame), Some((source.into(), Mac(mac))));
            prop_assert_eq!(arp_claim(&frame[..cut]), None);
        }

        #[test]
        fn only_a_whole_advertisement_is_a_claim(mac: [u8; 6], target: Ipv6Addr, cut in 0_usize..32) {
            let packet = ndp_message(ADVERTISEMENT, target, Mac(mac));
            let after_a_nonce = [&packet[..24], &[14, 1, 0, 0, 0, 0, 0, 0], &packet[24..]].concat();
            prop_assert_eq!(ndp_claim(&after_a_nonce), Some((target.into(), Mac(mac))));
            prop_assert_eq!(ndp_claim(&packet[..cut]), None);
            prop_assert_eq!(ndp_claim(&ndp_message(SOLICITATION, target, Mac(mac))), None);
        }

        #[test]
        fn any_options_end_and_claim_only_the_target(target: Ipv6Addr, options in prop::collection::vec(0_u8..4, 0..80)) {
            let packet = [&ndp_message(ADVERTISEMENT, target, Mac([0; 6]))[..24], &options].concat();
            prop_assert!(ndp_claim(&packet).is_none_or(|(claimed, _)| claimed == target));
        }
    }
}
