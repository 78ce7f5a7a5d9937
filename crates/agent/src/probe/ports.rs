//! Which of a node's ports some other program has, read from the kernel's socket tables.

use std::{collections::HashMap, fs, net::IpAddr};

use formwork_api::node::{PortInUse, PreflightRequest};

use crate::{
    node::ports,
    state::{names_in, read_text},
};

#[derive(Debug, PartialEq)]
struct Listener {
    port: u16,
    address: IpAddr,
    inode: String,
}

fn table(protocol: &str) -> Vec<Listener> {
    let text = read_text(format!("/proc/net/{protocol}")) + "\n" + &read_text(format!("/proc/net/{protocol}6"));
    listeners(&text, protocol)
}

/// The ports at which some program takes what comes to one of these addresses, each with `tcp` or `udp`.
pub fn listening_at(addresses: &[IpAddr]) -> Vec<(u16, &'static str)> {
    let all = ["tcp", "udp"].into_iter().flat_map(|protocol| table(protocol).into_iter().map(move |it| (it, protocol)));
    let reached =
        all.filter(|(listener, _)| listener.address.is_unspecified() || addresses.contains(&listener.address));
    reached.map(|(listener, protocol)| (listener.port, protocol)).collect()
}

/// The kernel prints an address as words of 32 bits, each in the host's byte order.
fn address_in(digits: &str) -> Option<IpAddr> {
    let printed = hex::decode(digits).ok()?;
    let bytes: Vec<u8> =
        printed.as_chunks::<4>().0.iter().flat_map(|word| u32::from_be_bytes(*word).to_ne_bytes()).collect();
    let ipv4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    ipv4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok().map(|address| address.to_canonical())
}

pub fn in_use(request: &PreflightRequest) -> Vec<PortInUse> {
    let tables = HashMap::from([("tcp", table("tcp")), ("udp", table("udp"))]);
    let needed = ports::ALL.iter().filter(|need| request.control_plane || !need.control_plane_only);
    let taken = |need: &ports::Need| {
        // The cluster's DNS has an address of its own, so it gets on with a resolver on loopback.
        let clashes =
            |other: &&Listener| other.port == need.port && (need.port != ports::DNS || other.address.is_unspecified());
        Some(PortInUse {
            port: need.port,
            protocol: need.protocol.into(),
            needed_by: need.by.into(),
            control_plane_only: need.control_plane_only,
            held_by: holder(&tables.get(need.protocol)?.iter().find(clashes)?.inode),
        })
    };
    let unused = if request.pod_network { ports::DNS_SERVICE } else { ports::OVERLAY };
    needed.filter(|need| need.port != unused).filter_map(taken).collect()
}

fn listeners(table: &str, protocol: &str) -> Vec<Listener> {
    // A TCP socket that listens, or a UDP socket with no peer.
    let waiting = if protocol == "tcp" { "0A" } else { "07" };
    let listener = |line: &str| {
        let [_, local, _, state, _, _, _, _, _, inode, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let (address, port) = local.split_once(':').filter(|_| state == waiting)?;
        Some(Listener { port: u16::from_str_radix(port, 16).ok()?, address: address_in(address)?, inode: inode.into() })
    };
    table.lines().filter_map(listener).collect()
}

fn holder(inode: &str) -> Option<String> {
    let socket = format!("socket:[{inode}]");
    let has_it = |pid: &String| {
        let files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        files.filter_map(|file| fs::read_link(file.path()).ok()).any(|target| target.as_os_str() == socket.as_str())
    };
    let pid = names_in("/proc").into_iter().filter(|name| name.parse::<u32>().is_ok()).find(has_it)?;
    Some(format!("{} (process {pid})", read_text(format!("/proc/{pid}/comm"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_waiting_sockets_count() {
        let table = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n\
            0: 3500007F:0035 00000000:0000 0A 00000000:00000000 00:00000000 00000000 101 0 111 1\n\
            1: 00000000000000000000000000000000:192B 00000000000000000000000000000000:0000 0A 0:0 0:0 0 0 0 222 1\n\
            2: 0100007F:094B 0100007F:8000 01 00000000:00000000 00:00000000 00000000 0 0 333 1\n";
        let listener = |port, address: &str, inode: &str| Listener {
            port,
            address: address.parse().unwrap(),
            inode: inode.into(),
        };
        assert_eq!(listeners(table, "tcp"), [listener(53, "127.0.0.53", "111"), listener(6443, "::", "222")]);
    }
}
