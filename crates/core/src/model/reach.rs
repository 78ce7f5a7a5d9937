//! What one host found when it probed the others.

use std::{
    collections::BTreeMap,
    hash::{Hash, Hasher},
    net::{IpAddr, Ipv4Addr},
};

use compact_str::CompactString;
use formwork_api::{
    HostId,
    agent::probe::{ConnectivityReport, FreeAddresses, RemoteHost},
    installer::Escaped,
};

use crate::{digest::hasher, value::Mac};

/// The way from one of this host's NICs to one address of a peer. `None` means not probed.
#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    pub nic: CompactString,
    pub address: IpAddr,
    pub l2: Option<bool>,
    /// Every MAC that answered for the address.
    pub macs: Vec<Mac>,
    pub l3: Option<bool>,
    pub rtt_ms: f64,
    pub loss_percent: f64,
    pub full_mtu: Option<bool>,
    pub path_mtu: Option<u32>,
}

/// A connectivity report: its text, for the API, and the paths read from it.
#[derive(Debug)]
pub struct Reach {
    pub text: Escaped,
    pub peers: BTreeMap<HostId, Vec<Path>>,
    /// Equal for two reports that differ only in timings, which concern no other host.
    pub(crate) links_digest: u64,
}

impl Reach {
    /// `text` and `output` are the same report, as a JSON string and as that reads.
    pub(crate) fn parse(text: Escaped, output: &str) -> Result<Self, serde_json::Error> {
        let report: ConnectivityReport = serde_json::from_str(output)?;
        let mut probes = Vec::new();
        let peers: BTreeMap<_, _> =
            report.remote_hosts.into_iter().map(|peer| (peer.host_id, paths(peer, &mut probes))).collect();
        let mut hasher = hasher();
        for (peer, paths) in &peers {
            peer.hash(&mut hasher);
            paths.iter().for_each(|path| (&path.nic, path.address, path.l2, path.l3, &path.macs).hash(&mut hasher));
        }
        Ok(Self { text, peers, links_digest: hasher.finish() })
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.peers.values().flatten()
    }

    pub fn to(&self, peer: HostId) -> &[Path] {
        self.peers.get(&peer).map_or(&[], Vec::as_slice)
    }
}

impl Path {
    fn untried(nic: CompactString, address: &str) -> Option<Self> {
        Some(Self {
            nic,
            address: address.parse().ok()?,
            l2: None,
            macs: Vec::new(),
            l3: None,
            rtt_ms: 0.0,
            loss_percent: 0.0,
            full_mtu: None,
            path_mtu: None,
        })
    }

    fn ends(&self) -> (IpAddr, &str) {
        (self.address, &self.nic)
    }

    /// Adds what a later probe of the same way found.
    fn absorb(&mut self, later: &Self) {
        self.l2 = self.l2.max(later.l2);
        self.macs.extend(&later.macs);
        self.l3 = self.l3.max(later.l3);
        self.rtt_ms = self.rtt_ms.max(later.rtt_ms);
        self.loss_percent = self.loss_percent.max(later.loss_percent);
        self.full_mtu = self.full_mtu.into_iter().chain(later.full_mtu).min();
        self.path_mtu = self.path_mtu.or(later.path_mtu);
    }
}

/// One path for each address and NIC, in that order. `probes` is room to work in, and is left empty.
fn paths(peer: RemoteHost, probes: &mut Vec<Path>) -> Vec<Path> {
    for result in peer.l2_connectivity {
        let Some(path) = Path::untried(result.outgoing_nic, &result.remote_ip_address) else { continue };
        let answered_by = Some(result.remote_mac).filter(|mac| !mac.is_empty()).and_then(|mac| mac.parse().ok());
        probes.push(Path { l2: Some(result.successful), macs: answered_by.into_iter().collect(), ..path });
    }
    for result in peer.l3_connectivity {
        let Some(path) = Path::untried(result.outgoing_nic, &result.remote_ip_address) else { continue };
        let rtt_ms = result.average_rtt_ms.max(0.0);
        let loss_percent = result.packet_loss_percentage.max(0.0);
        probes.push(Path { l3: Some(result.successful), rtt_ms, loss_percent, ..path });
    }
    for result in peer.mtu_report {
        let Some(path) = Path::untried(result.outgoing_nic, &result.remote_ip_address) else { continue };
        probes.push(Path { full_mtu: Some(result.mtu_successful), path_mtu: result.path_mtu, ..path });
    }
    probes.sort_by(|one, other| one.ends().cmp(&other.ends()));
    probes.dedup_by(|later, first| {
        let is_same_way = later.ends() == first.ends();
        if is_same_way {
            first.absorb(later);
        }
        is_same_way
    });
    for path in probes.iter_mut() {
        path.macs.sort_unstable();
        path.macs.dedup();
    }
    let mut paths = Vec::with_capacity(probes.len());
    paths.append(probes);
    paths
}

/// A scan for unused addresses: its text, for the API, and the addresses of each network in order.
#[derive(Debug)]
pub struct Scan {
    pub text: Escaped,
    pub networks: Vec<(ipnet::Ipv4Net, Vec<Ipv4Addr>)>,
}

impl Scan {
    /// As [`Reach::parse`].
    pub(crate) fn parse(text: Escaped, output: &str) -> Result<Self, serde_json::Error> {
        let report: Vec<FreeAddresses> = serde_json::from_str(output)?;
        let read = |FreeAddresses { network, mut free_addresses }| {
            free_addresses.sort_unstable();
            Some((network.parse().ok()?, free_addresses))
        };
        let networks = report.into_iter().filter_map(read).collect();
        Ok(Self { text, networks })
    }

    /// The free addresses of the scanned network that holds `address`.
    pub fn around(&self, address: Ipv4Addr) -> Option<&[Ipv4Addr]> {
        self.networks.iter().find(|(network, _)| network.contains(&address)).map(|(_, free)| free.as_slice())
    }
}
