//! Picks each node's address when the nodes share no machine network.
//!
//! etcd and the overlay network drop traffic that comes from another address than the one a node is known by. A node
//! sends from its own address on a peer's subnet if it has one, so that has to be the address it is known by.

use std::{cmp::Reverse, collections::BTreeMap};

use formwork_core::{
    model::{Host, HostKey},
    network::Family,
};
use ipnet::IpNet;

/// Bounds the search on hosts with many addresses.
const MOST_TRIES: usize = 10_000;

/// A host's addresses of one family, those on a link with a default route first.
pub(super) fn addresses(host: &Host, family: Family) -> Vec<IpNet> {
    let Some(hardware) = &host.hardware else { return Vec::new() };
    let mut all: Vec<_> = hardware.addresses().filter(|(_, address)| Family::of_net(address) == family).collect();
    all.sort_by_key(|(nic, _)| !hardware.default_routes().any(|(route, _)| route.interface == nic.name));
    all.into_iter().map(|(_, address)| address).collect()
}

struct Node {
    addresses: Vec<IpNet>,
    /// Those that every peer reaches, best first.
    candidates: Vec<IpNet>,
}

/// An address for every host, or for none if no choice works. Addresses in `preferred` networks come first.
pub(super) fn allocate(hosts: &[&Host], family: Family, preferred: &[IpNet]) -> BTreeMap<HostKey, IpNet> {
    let node = |host: &&Host| {
        let reaches = |peer: &&Host, address: &IpNet| {
            let paths = peer.reach.as_ref().map_or(&[][..], |reach| reach.to(host.key.id));
            peer.key == host.key || paths.iter().any(|path| path.address == address.addr() && path.l3 == Some(true))
        };
        let addresses = addresses(host, family);
        let mut candidates = addresses.clone();
        candidates.retain(|address| hosts.iter().all(|peer| reaches(peer, address)));
        candidates.sort_by_key(|address| Reverse(preferred.iter().any(|network| network.contains(&address.addr()))));
        Node { addresses, candidates }
    };
    let chosen = search(&hosts.iter().map(node).collect::<Vec<_>>());
    hosts.iter().map(|host| host.key).zip(chosen).collect()
}

fn search(nodes: &[Node]) -> Vec<IpNet> {
    let sends_as = |node: &Node, own: IpNet, peer: IpNet| {
        own.contains(&peer.addr()) || !node.addresses.iter().any(|address| address.contains(&peer.addr()))
    };
    // The place of each node's choice among its candidates.
    let mut places: Vec<usize> = Vec::new();
    let mut next = 0;
    for _ in 0..MOST_TRIES + nodes.len() {
        let chosen = || nodes.iter().zip(&places).map(|(node, place)| (node, node.candidates[*place]));
        let Some(node) = nodes.get(places.len()) else { return chosen().map(|(_, address)| address).collect() };
        let fits =
            |own: &IpNet| chosen().all(|(peer, theirs)| sends_as(node, *own, theirs) && sends_as(peer, theirs, *own));
        if let Some(place) = node.candidates.iter().skip(next).position(fits) {
            places.push(next + place);
            next = 0;
        } else if let Some(last) = places.pop() {
            next = last + 1;
        } else {
            break;
        }
    }
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(hosts: &[&[&str]]) -> Vec<String> {
        let node = |texts: &&[&str]| {
            let addresses: Vec<IpNet> = texts.iter().map(|text| text.parse().unwrap()).collect();
            Node { candidates: addresses.clone(), addresses }
        };
        search(&hosts.iter().map(node).collect::<Vec<_>>()).iter().map(|address| address.addr().to_string()).collect()
    }

    #[test]
    fn a_node_with_two_subnets_takes_the_one_that_it_shares() {
        let hosts: &[&[&str]] = &[&["10.9.0.1/24", "10.1.0.1/24"], &["10.1.0.2/24"], &["10.2.0.3/24"]];
        assert_eq!(chosen(hosts), ["10.1.0.1", "10.1.0.2", "10.2.0.3"]);
    }

    #[test]
    fn nothing_is_chosen_when_a_node_must_send_from_two_addresses() {
        assert_eq!(chosen(&[&["10.1.0.1/24", "10.2.0.1/24"], &["10.1.0.2/24"], &["10.2.0.3/24"]]), [""; 0]);
    }
}
