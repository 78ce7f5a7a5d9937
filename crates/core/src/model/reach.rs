//! What one host found when it probed the others.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    net::{IpAddr, Ipv4Addr},
};

use formwork_api::{
    HostId,
    agent::probe::{ConnectivityReport, FreeAddresses, RemoteHost},
    installer::Escaped,
};

use crate::{model::hardware::digest, value::Mac};

/// The way from one of this host's NICs to one address of a peer. `None` means not probed.
#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    pub nic: String,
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
    /// Of the text, so that the same again costs no parse.
    pub(crate) sent_digest: u64,
    pub peers: BTreeMap<HostId, Vec<Path>>,
    /// Equal for two reports that differ only in timings, which concern no other host.
    pub(crate) links_digest: u64,
}

impl Reach {
    pub fn parse(text: &str) -> Result<Self, serde_json::Error> {
        let report: ConnectivityReport = serde_json::from_str(text)?;
        let peers: BTreeMap<_, _> = report.remote_hosts.into_iter().map(|peer| (peer.host_id, paths(peer))).collect();
        let mut hasher = DefaultHasher::new();
        for (peer, paths) in &peers {
            peer.hash(&mut hasher);
            paths.iter().for_each(|path| (&path.nic, path.address, path.l2, path.l3, &path.macs).hash(&mut hasher));
        }
        Ok(Self { text: Escaped::new(text)?, sent_digest: digest(&text), peers, links_digest: hasher.finish() })
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.peers.values().flatten()
    }

    pub fn to(&self, peer: HostId) -> &[Path] {
        self.peers.get(&peer).map_or(&[], Vec::as_slice)
    }
}

fn paths(peer: RemoteHost) -> Vec<Path> {
    type Paths = BTreeMap<(IpAddr, String), Path>;
    fn entry<'a>(paths: &'a mut Paths, nic: String, address: &str) -> Option<&'a mut Path> {
        let address: IpAddr = address.parse().ok()?;
        Some(paths.entry((address, nic)).or_insert_with_key(|(_, nic)| Path {
            nic: nic.clone(),
            address,
            l2: None,
            macs: Vec::new(),
            l3: None,
            rtt_ms: 0.0,
            loss_percent: 0.0,
            full_mtu: None,
            path_mtu: None,
        }))
    }
    let mut paths = Paths::new();
    for result in peer.l2_connectivity {
        let Some(path) = entry(&mut paths, result.outgoing_nic, &result.remote_ip_address) else { continue };
        path.l2 = path.l2.max(Some(result.successful));
        if let Ok(mac) = result.remote_mac.parse()
            && let Err(place) = path.macs.binary_search(&mac)
        {
            path.macs.insert(place, mac);
        }
    }
    for result in peer.l3_connectivity {
        let Some(path) = entry(&mut paths, result.outgoing_nic, &result.remote_ip_address) else { continue };
        path.l3 = path.l3.max(Some(result.successful));
        path.rtt_ms = path.rtt_ms.max(result.average_rtt_ms);
        path.loss_percent = path.loss_percent.max(result.packet_loss_percentage);
    }
    for result in peer.mtu_report {
        let Some(path) = entry(&mut paths, result.outgoing_nic, &result.remote_ip_address) else { continue };
        path.full_mtu = Some(result.mtu_successful && path.full_mtu != Some(false));
        path.path_mtu = path.path_mtu.or(result.path_mtu);
    }
    paths.into_values().collect()
}

/// A scan for unused addresses: its text, for the API, and the addresses of each network in order.
#[derive(Debug)]
pub struct Scan {
    pub text: Escaped,
    pub(crate) sent_digest: u64,
    pub networks: Vec<(ipnet::Ipv4Net, Vec<Ipv4Addr>)>,
}

impl Scan {
    pub fn parse(text: &str) -> Result<Self, serde_json::Error> {
        let report: Vec<FreeAddresses> = serde_json::from_str(text)?;
        let read = |FreeAddresses { network, mut free_addresses }| {
            free_addresses.sort_unstable();
            Some((network.parse().ok()?, free_addresses))
        };
        let networks = report.into_iter().filter_map(read).collect();
        Ok(Self { text: Escaped::new(text)?, sent_digest: digest(&text), networks })
    }

    /// The free addresses of the scanned network that holds `address`.
    pub fn around(&self, address: Ipv4Addr) -> Option<&[Ipv4Addr]> {
        self.networks.iter().find(|(network, _)| network.contains(&address)).map(|(_, free)| free.as_slice())
    }
}
