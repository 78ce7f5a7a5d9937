//! Who reaches whom: majority groups, addresses that everyone reaches, and addresses that two machines answer for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
    ops::Range,
    sync::Arc,
};

use formwork_api::HostId;
use ipnet::IpNet;

use crate::{
    model::{Host, reach::Path},
    network::Family,
    value::Mac,
};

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
        Heard::of(path).0 & self.proof() != 0
    }

    /// The answers that show an address to be reached.
    fn proof(self) -> u8 {
        match self {
            Self::Link(IpNet::V4(_)) => Heard::L2,
            // Stock agents often cannot probe IPv6 neighbours, so there a ping counts too.
            Self::Link(IpNet::V6(_)) => Heard::L2 | Heard::L3,
            Self::Routed(_) => Heard::L3,
        }
    }
}

/// What one host has heard from one address, on all its NICs together.
#[derive(Clone, Copy, Debug)]
struct Heard(u8);

impl Heard {
    const TRIED: u8 = 1;
    const L2: u8 = 2;
    const L3: u8 = 4;

    fn of(path: &Path) -> Self {
        let bit = |answer: Option<bool>, bit: u8| if answer == Some(true) { bit } else { 0 };
        Self(Self::TRIED | bit(path.l2, Self::L2) | bit(path.l3, Self::L3))
    }

    fn is_a_fault(self) -> bool {
        self.0 != 0 && !self.is_whole()
    }

    fn is_whole(self) -> bool {
        self.0 == Self::TRIED | Self::L2 | Self::L3
    }
}

/// The hosts and their addresses, numbered.
#[derive(Debug, Default)]
struct Layout {
    addresses: Vec<IpAddr>,
    /// Each host, with the numbers of its addresses.
    hosts: Vec<(HostId, Range<usize>)>,
    /// The numbers of each segment's hosts, each with those of its addresses there.
    segments: BTreeMap<Segment, Vec<(usize, Vec<usize>)>>,
}

/// One host's report, by the numbers of a layout. It is kept until the report changes.
#[derive(Debug)]
struct Row {
    links_digest: Option<u64>,
    heard: Vec<Heard>,
    has_fault: bool,
    /// Whether every address of every other host has answered in every way.
    hears_all: bool,
    collisions: Vec<(IpAddr, Vec<Mac>)>,
}

impl Layout {
    fn of(hosts: &[&Host]) -> Self {
        let mut layout = Self::default();
        for (number, host) in hosts.iter().enumerate() {
            let first = layout.addresses.len();
            let own = || host.hardware.iter().flat_map(|it| it.addresses());
            layout.addresses.extend(own().map(|(_, address)| address.addr()));
            let span = first..layout.addresses.len();
            let segments = own().flat_map(|(_, it)| [Segment::Link(it.trunc()), Segment::Routed(Family::of_net(&it))]);
            for segment in segments.collect::<BTreeSet<_>>() {
                let there = span.clone().filter(|&at| segment.holds(layout.addresses[at])).collect();
                layout.segments.entry(segment).or_default().push((number, there));
            }
            layout.hosts.push((host.key.id, span));
        }
        layout
    }

    fn row(&self, host: &Host, hosts: &[&Host]) -> Row {
        let mut row = Row {
            links_digest: None,
            heard: vec![Heard(0); self.addresses.len()],
            has_fault: false,
            hears_all: false,
            collisions: Vec::new(),
        };
        let Some(reach) = &host.reach else { return row };
        row.links_digest = Some(reach.links_digest);
        for (peer, span) in &self.hosts {
            for path in reach.to(*peer) {
                let same = span.clone().filter(|&at| self.addresses[at] == path.address);
                same.for_each(|at| row.heard[at].0 |= Heard::of(path).0);
            }
        }
        row.has_fault = row.heard.iter().any(|heard| heard.is_a_fault());
        let mut others = hosts.iter().zip(&self.hosts).filter(|(other, _)| other.key != host.key);
        row.hears_all = others.all(|(_, (_, span))| row.heard[span.clone()].iter().all(|heard| heard.is_whole()));
        for path in reach.paths().filter(|path| path.macs.len() > 1) {
            // Linux answers ARP for any of its addresses on each NIC, which is one machine all the same.
            let owner =
                hosts.iter().filter_map(|host| host.hardware.as_ref()).find(|it| it.nic_with(path.address).is_some());
            if owner.map(|hardware| hardware.macs()).is_none_or(|own| !path.macs.iter().all(|mac| own.contains(mac))) {
                row.collisions.push((path.address, path.macs.clone()));
            }
        }
        row
    }
}

#[derive(Clone, Debug, Default)]
pub struct Mesh {
    /// For each segment, the largest set found in which every two hosts reach each other; empty if that is too few.
    pub groups: BTreeMap<Segment, BTreeSet<HostId>>,
    /// For each host, its addresses that every other host reached.
    pub reached: BTreeMap<HostId, Vec<IpAddr>>,
    /// Addresses that one NIC heard several MACs answer for.
    pub collisions: BTreeMap<IpAddr, BTreeSet<Mac>>,
    layout: Arc<Layout>,
    rows: Vec<Arc<Row>>,
}

impl Mesh {
    /// `hosts` are those that can answer; a group needs `least` of them. `earlier` is of the same hosts and hardware.
    pub(crate) fn of(hosts: &[&Host], least: usize, earlier: Option<&Self>) -> Self {
        let layout = earlier.map_or_else(|| Arc::new(Layout::of(hosts)), |mesh| mesh.layout.clone());
        let row = |(number, host): (usize, &&Host)| {
            let digest = host.reach.as_ref().map(|reach| reach.links_digest);
            let kept = earlier.and_then(|mesh| mesh.rows.get(number)).filter(|row| row.links_digest == digest);
            kept.cloned().unwrap_or_else(|| Arc::new(layout.row(host, hosts)))
        };
        let rows: Vec<Arc<Row>> = hosts.iter().enumerate().map(row).collect();
        let group = |(&segment, members): (&Segment, &Vec<(usize, Vec<usize>)>)| {
            // A host that has not reported is linked to none.
            let members: Vec<_> = members.iter().filter(|it| least < 2 || rows[it.0].links_digest.is_some()).collect();
            // On a link one address of the peer must answer; over routes, all of them.
            let reaches = |from: usize, to: usize| {
                let heard = &rows[members[from].0].heard;
                let mut addresses = members[to].1.iter();
                let answers = |&at: &usize| heard[at].0 & segment.proof() != 0;
                if matches!(segment, Segment::Link(_)) { addresses.any(answers) } else { addresses.all(answers) }
            };
            let linked = if members.iter().all(|(number, _)| rows[*number].hears_all) {
                (0..members.len()).collect()
            } else {
                full_mesh(members.len(), |a, b| reaches(a, b) && reaches(b, a))
            };
            let found = Some(linked).filter(|it| it.len() >= least);
            (segment, found.into_iter().flatten().map(|index| layout.hosts[members[index].0].0).collect())
        };
        let doubters: Vec<(usize, &Arc<Row>)> = rows.iter().enumerate().filter(|(_, row)| !row.hears_all).collect();
        let reached = |(number, (id, span)): (usize, &(HostId, Range<usize>))| {
            let by_all =
                |&at: &usize| doubters.iter().all(|(other, row)| *other == number || row.heard[at].0 & Heard::L3 != 0);
            let addresses: Vec<IpAddr> = span.clone().filter(by_all).map(|at| layout.addresses[at]).collect();
            (!addresses.is_empty()).then_some((*id, addresses))
        };
        let mut collisions = BTreeMap::<IpAddr, BTreeSet<Mac>>::new();
        for (address, macs) in rows.iter().flat_map(|row| &row.collisions) {
            collisions.entry(*address).or_default().extend(macs);
        }
        let groups = layout.segments.iter().map(group).collect();
        let reached = layout.hosts.iter().enumerate().filter_map(reached).collect();
        Self { groups, reached, collisions, layout, rows }
    }

    /// The hosts of which this says just what `earlier`, of the same hosts and hardware, did.
    pub(crate) fn untouched_since(&self, earlier: &Self) -> BTreeSet<HostId> {
        let changed: Vec<&Arc<Row>> = self
            .rows
            .iter()
            .zip(&earlier.rows)
            .filter(|(new, old)| !Arc::ptr_eq(new, old))
            .flat_map(<[_; 2]>::from)
            .collect();
        let mut untouched: BTreeSet<HostId> = self.layout.hosts.iter().map(|(id, _)| *id).collect();
        for (id, span) in &self.layout.hosts {
            // A host's findings quote its peers' failures to reach it.
            let is_faulted = changed.iter().any(|row| row.heard[span.clone()].iter().any(|heard| heard.is_a_fault()));
            let mut groups = self.groups.values().zip(earlier.groups.values());
            let has_moved = groups.any(|(new, old)| new.contains(id) != old.contains(id));
            if is_faulted
                || has_moved
                || self.reached.get(id) != earlier.reached.get(id)
                || self.collisions != earlier.collisions
            {
                untouched.remove(id);
            }
        }
        untouched
    }

    /// Whether the host is one of its own, and no probe has failed.
    pub fn is_faultless_around(&self, host: HostId) -> bool {
        self.layout.hosts.iter().any(|(id, _)| *id == host) && !self.rows.iter().any(|row| row.has_fault)
    }

    pub fn includes(&self, segment: Segment, host: HostId) -> bool {
        match segment {
            Segment::Link(_) => self.groups.get(&segment).is_some_and(|group| group.contains(&host)),
            Segment::Routed(_) => self.reached.get(&host).is_some_and(|all| all.iter().any(|&it| segment.holds(it))),
        }
    }
}

/// A large set of the points `0..count` in which every two are `linked`.
///
/// Finding the largest is too costly in general. Dropping the point with the fewest links until the rest are all linked,
/// then taking back any that fit, finds it whenever faults are few or split the hosts into camps.
pub(crate) fn full_mesh(count: usize, linked: impl Fn(usize, usize) -> bool) -> Vec<usize> {
    let mut links = vec![false; count * count];
    let mut degrees = vec![0; count];
    for (a, b) in (0..count).flat_map(|a| (0..a).map(move |b| (a, b))).filter(|&(a, b)| linked(a, b)) {
        links[a * count + b] = true;
        links[b * count + a] = true;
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
