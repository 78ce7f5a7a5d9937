//! The one packet of VRRP version 3 (RFC 9568), with one address in it, and the same in a frame of its own.

use std::{net::IpAddr, time::Duration};

use socket2::SockFilter;

use crate::net::{Mac, checksum, octets};

pub const PROTOCOL: u8 = 112;
/// The first that IEEE 802 keeps for local use.
pub const ETHERTYPE: u16 = 0x88b5;
/// Begins a frame's content. It is so long that no frame needs padding, and so each ends as its address does.
const FRAME_MARK: &[u8; 32] = b"formwork: who holds this address";
const VERSION_3_ADVERTISEMENT: u8 = 0x31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advert {
    pub router_id: u8,
    /// Zero means that the sender is giving the address up.
    pub priority: u8,
    /// In whole hundredths of a second.
    pub interval: Duration,
    pub address: IpAddr,
}

impl Advert {
    pub fn encode(&self, from: IpAddr, to: IpAddr) -> Vec<u8> {
        let [high, low] = ((self.interval.as_millis() / 10).min(0xfff) as u16).to_be_bytes();
        let mut packet = vec![VERSION_3_ADVERTISEMENT, self.router_id, self.priority, 1, high, low, 0, 0];
        packet.extend(octets(self.address));
        let sum = sum(&packet, from, to);
        packet[6..8].copy_from_slice(&sum.to_be_bytes());
        packet
    }

    /// A broadcast with no IP header, which a firewall that drops VRRP does not see.
    pub fn frame(&self, mac: Mac, from: IpAddr) -> Vec<u8> {
        let advert = self.encode(from, self.address);
        [&[0xff; 6][..], &mac.0, &ETHERTYPE.to_be_bytes(), FRAME_MARK, &octets(from), &advert].concat()
    }

    /// The sender and the advert, if the frame is about `address`.
    pub fn from_frame(frame: &[u8], address: IpAddr) -> Option<(IpAddr, Self)> {
        let content = frame.get(14..)?.strip_prefix(FRAME_MARK)?;
        let (from, packet) = match address {
            IpAddr::V4(_) => content.split_first_chunk::<4>().map(|(from, rest)| (IpAddr::from(*from), rest))?,
            IpAddr::V6(_) => content.split_first_chunk::<16>().map(|(from, rest)| (IpAddr::from(*from), rest))?,
        };
        Some((from, Self::decode(packet, from, address)?))
    }

    pub fn decode(packet: &[u8], from: IpAddr, to: IpAddr) -> Option<Self> {
        let ([VERSION_3_ADVERTISEMENT, router_id, priority, 1, high, low, _, _], address) =
            packet.split_first_chunk()?
        else {
            return None;
        };
        let address = match from {
            IpAddr::V4(_) => IpAddr::from(<[u8; 4]>::try_from(address).ok()?),
            IpAddr::V6(_) => IpAddr::from(<[u8; 16]>::try_from(address).ok()?),
        };
        let interval = Duration::from_millis(u64::from(u16::from_be_bytes([high & 0xf, *low])) * 10);
        let advert = Self { router_id: *router_id, priority: *priority, interval, address };
        (sum(packet, from, to) == 0 && !interval.is_zero()).then_some(advert)
    }
}

/// Has the kernel hand a socket only the packets that end as `address` does. Each election has a socket, and would
/// otherwise read the adverts of all the others too.
pub fn filter(address: IpAddr) -> [SockFilter; 7] {
    use libc::{BPF_ALU, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LEN, BPF_MISC, BPF_RET, BPF_SUB, BPF_TAX};
    let ending = octets(address).last_chunk().map_or(0, |&bytes| u32::from_be_bytes(bytes));
    let step = |code: u32, operand: u32| SockFilter::new(code as u16, 0, 0, operand);
    [
        step(BPF_LD | BPF_LEN, 0),
        step(BPF_ALU | BPF_SUB, 4),
        step(BPF_MISC | BPF_TAX, 0),
        step(BPF_LD | BPF_IND, 0),
        SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 0, 1, ending),
        step(BPF_RET, u32::MAX),
        step(BPF_RET, 0),
    ]
}

/// Only IPv6 counts a pseudo-header.
fn sum(packet: &[u8], from: IpAddr, to: IpAddr) -> u16 {
    if from.is_ipv4() {
        return checksum(packet);
    }
    checksum(
        &[&octets(from)[..], &octets(to), &(packet.len() as u32).to_be_bytes(), &[0, 0, 0, PROTOCOL], packet].concat(),
    )
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_fields_lie_where_the_rfc_puts_them() {
        let address = IpAddr::from([192, 0, 2, 241]);
        let packet =
            Advert { router_id: 7, priority: 100, interval: Duration::from_secs(1), address }.encode(address, address);
        assert_eq!(hex::encode(packet), "310764010064a7a1c00002f1");
    }

    fn addresses() -> impl Strategy<Value = [IpAddr; 3]> {
        prop_oneof![
            any::<[Ipv4Addr; 3]>().prop_map(|all| all.map(IpAddr::from)),
            any::<[Ipv6Addr; 3]>().prop_map(|all| all.map(IpAddr::from)),
        ]
    }

    proptest! {
        #[test]
        fn it_reads_back_unless_damaged(
            [from, to, address] in addresses(), router_id: u8, priority: u8, hundredths in 1_u64..4096, bit in 0_usize..96,
        ) {
            let advert = Advert { router_id, priority, interval: Duration::from_millis(hundredths * 10), address };
            let mut packet = advert.encode(from, to);
            prop_assert_eq!(Advert::decode(&packet, from, to), Some(advert));
            prop_assert_eq!(Advert::decode(&packet[..bit / 8], from, to), None);
            let frame = advert.frame(Mac([2; 6]), from);
            prop_assert!(frame.len() >= 60 && frame.ends_with(&octets(address)));
            prop_assert_eq!(Advert::from_frame(&frame, address), Some((from, advert)));
            prop_assert_eq!(Advert::from_frame(&frame[..frame.len() - 1], address), None);
            packet[bit / 8] ^= 1 << (bit % 8);
            prop_assert_eq!(Advert::decode(&packet, from, to), None);
        }
    }
}
