//! Who reaches whom: majority groups, addresses that everyone reaches, and addresses that two machines answer for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
};

use formwork_api::HostId;
use ipnet::IpNet;

use super::{Family, reach::Path};
use crate::{host::Host, value::Mac};

/// What hosts may share: a network at layer 2, or an address family at layer 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Segment {
    Link(IpNet),
    Routed(Family),
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Link(network) => network.fmt(f),
            Self::Routed(family) => family.fmt(f),
        }
    }
}

impl Segment {
    pub fn holds(self, address: IpAddr) -> bool {
        match self {
            Self::Link(network) => network.contains(&address),
            Self::Routed(family) => Family::of(address) == family,
        }
    }

    pub fn passes(self, path: &Path) -> bool {
        match self {
            // Stock agents often cannot probe IPv6 neighbours, so there a ping counts too.
            Self::Link(network) => path.l2 == Some(true) || (network.addr().is_ipv6() && path.l3 == Some(true)),
            Self::Routed(_) => path.l3 == Some(true),
        }
    }

    /// On a link one address of the peer must answer; over routes, all of them.
    pub fn reaches(self, from: &Host, to: &Host) -> bool {
        let (Some(reach), Some(hardware)) = (&from.reach, &to.hardware) else { return false };
        let paths = reach.to(to.key.id);
        let answers = |address: IpAddr| paths.iter().any(|path| path.address == address && self.passes(path));
        let mut addresses = hardware.addresses().map(|(_, own)| own.addr()).filter(|&it| self.holds(it)).peekable();
        match self {
            Self::Link(_) => addresses.any(answers),
            Self::Routed(_) => addresses.peek().is_some() && addresses.all(answers),
        }
    }
}

#[derive(Debug, Default)]
pub struct Mesh {
    /// For each segment, the largest set found in which every two hosts reach each other; empty if that is too few.
    pub groups: BTreeMap<Segment, BTreeSet<HostId>>,
    /// For each host, its addresses that every other host reached.
    pub reached: BTreeMap<HostId, Vec<IpAddr>>,
    /// Addresses that one NIC heard several MACs answer for.
    pub collisions: BTreeMap<IpAddr, BTreeSet<Mac>>,
}

impl Mesh {
    /// `hosts` are those that can answer; a group needs `least` of them.
    pub(crate) fn of(hosts: &[&Host], least: usize) -> Self {
        let mut segments = BTreeMap::<Segment, Vec<&Host>>::new();
        for &host in hosts {
            let networks = host.hardware.iter().flat_map(|hardware| hardware.networks());
            let own: BTreeSet<_> =
                networks.flat_map(|it| [Segment::Link(it), Segment::Routed(Family::of_net(&it))]).collect();
            own.into_iter().for_each(|segment| segments.entry(segment).or_default().push(host));
        }
        let group = |(segment, members): (Segment, Vec<&Host>)| {
            let linked =
                |a: usize, b: usize| segment.reaches(members[a], members[b]) && segment.reaches(members[b], members[a]);
            let found = Some(full_mesh(members.len(), linked)).filter(|found| found.len() >= least);
            (segment, found.into_iter().flatten().map(|index| members[index].key.id).collect())
        };
        Self {
            groups: segments.into_iter().map(group).collect(),
            reached: reached(hosts),
            collisions: collisions(hosts),
        }
    }

    pub fn includes(&self, segment: Segment, host: HostId) -> bool {
        match segment {
            Segment::Link(_) => self.groups.get(&segment).is_some_and(|group| group.contains(&host)),
            Segment::Routed(_) => self.reached.get(&host).is_some_and(|all| all.iter().any(|&it| segment.holds(it))),
        }
    }
}

fn reached(hosts: &[&Host]) -> BTreeMap<HostId, Vec<IpAddr>> {
    let of = |host: &&Host| {
        let by_all = |address: &IpAddr| {
            hosts.iter().filter(|other| other.key != host.key).all(|other| {
                let mut paths = other.reach.iter().flat_map(|reach| reach.to(host.key.id));
                paths.any(|path| path.address == *address && path.l3 == Some(true))
            })
        };
        let addresses: Vec<IpAddr> =
            host.hardware.as_ref()?.addresses().map(|(_, it)| it.addr()).filter(by_all).collect();
        (!addresses.is_empty()).then_some((host.key.id, addresses))
    };
    hosts.iter().filter_map(of).collect()
}

fn collisions(hosts: &[&Host]) -> BTreeMap<IpAddr, BTreeSet<Mac>> {
    let mut collisions = BTreeMap::<IpAddr, BTreeSet<Mac>>::new();
    let heard = hosts.iter().filter_map(|host| host.reach.as_ref()).flat_map(|reach| reach.peers.values().flatten());
    for path in heard.filter(|path| path.macs.len() > 1) {
        // Linux answers ARP for any of its addresses on each NIC, which is one machine all the same.
        let owner =
            hosts.iter().filter_map(|host| host.hardware.as_ref()).find(|it| it.nic_with(path.address).is_some());
        let own = owner.map(|hardware| hardware.macs());
        if own.is_none_or(|own| !path.macs.iter().all(|mac| own.contains(mac))) {
            collisions.entry(path.address).or_default().extend(&path.macs);
        }
    }
    collisions
}

/// A large set of the points `0..count` in which every two are `linked`.
///
/// Finding the largest is too costly in general. Dropping the point with the fewest links until the rest are all linked,
/// then taking back any that fit, finds it whenever faults are few or split the hosts into camps.
pub(crate) fn full_mesh(count: usize, linked: impl Fn(usize, usize) -> bool) -> Vec<usize> {
    let mut links = vec![false; count * count];
    let mut degrees = vec![0; count];
    for (a, b) in (0..count).flat_map(|a| (0..a).map(move |b| (a, b))).filter(|&(a, b)| linked(a, b)) {
        (links[a * count + b], links[b * count + a]) = (true, true);
        degrees[a] += 1;
        degrees[b] += 1;
    }
    let (mut kept, mut dropped): (Vec<usize>, Vec<usize>) = ((0..count).collect(), Vec::new());
    while let Some(&worst) =
        kept.iter().rev().min_by_key(|&&point| degrees[point]).filter(|&&it| degrees[it] + 1 < kept.len())
    {
        kept.retain(|&point| point != worst);
        kept.iter().filter(|&&point| links[point * count + worst]).for_each(|&point| degrees[point] -= 1);
        dropped.push(worst);
    }
    for point in dropped.into_iter().rev() {
        if kept.iter().all(|&other| links[point * count + other]) {
            kept.push(point);
        }
    }
    kept
}
