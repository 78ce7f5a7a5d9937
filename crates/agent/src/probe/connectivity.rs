//! Whether each peer answers ARP or neighbour discovery, how well it answers pings, and how large they may be.

use std::{collections::BTreeMap, io, net::IpAddr, time::Duration};

use anyhow::Result;
use formwork_api::agent::probe::{ConnectivityReport, L2Result, L3Result, MtuResult, Peer, RemoteHost};
use futures_util::future::try_join_all;

use crate::{
    blocking,
    net::{
        echo::{self, Request, SMALL, largest_sizes},
        neighbour::{self, Answers},
        netlink::{Link, Netlink},
        source_for,
    },
};

const PINGS: usize = 10;
/// Over this time the pings to one address are spread.
const PING_SPAN: Duration = Duration::from_millis(300);

/// How the route to one address performs.
struct Path {
    link: String,
    round_trips: Vec<Duration>,
    mtu: u32,
    /// The largest packet that came back.
    carries: u32,
}

pub async fn check(peers: Vec<Peer>) -> Result<ConnectivityReport> {
    let links = Netlink::open()?.links().await?;
    let targets: Vec<IpAddr> = peers.iter().flat_map(addresses_of).collect();
    let neighbours = try_join_all(links.iter().map(|link| {
        let on_link: Vec<IpAddr> = targets.iter().copied().filter(|&to| link.address_beside(to).is_some()).collect();
        let link = link.clone();
        async move {
            match on_link.as_slice() {
                [] => Ok(Answers::new()),
                _ => blocking(move || Ok(neighbour::who_has(&link, &on_link)?)).await,
            }
        }
    }));
    let all_links = links.clone();
    let all_targets = targets.clone();
    let (neighbours, paths) = tokio::try_join!(neighbours, blocking(move || Ok(measure(&all_links, &all_targets)?)))?;
    let remote_hosts = peers.iter().map(|peer| describe(peer, &links, &neighbours, &paths)).collect();
    Ok(ConnectivityReport { remote_hosts })
}

fn addresses_of(peer: &Peer) -> impl Iterator<Item = IpAddr> {
    peer.nics.iter().flat_map(|nic| nic.ip_addresses.iter().copied())
}

fn measure(links: &[Link], targets: &[IpAddr]) -> io::Result<BTreeMap<IpAddr, Path>> {
    let route = |&to: &IpAddr| {
        // A peer that claims one of our own addresses would seem to answer.
        let source = source_for(to).filter(|source| *source != to)?;
        let link = links.iter().find(|link| link.has(source))?;
        Some((to, Path { link: link.name.clone(), round_trips: Vec::new(), mtu: link.mtu.min(65_535), carries: SMALL }))
    };
    let mut paths: BTreeMap<IpAddr, Path> = targets.iter().filter_map(route).collect();
    let pings: Vec<Request> = (0..PINGS).flat_map(|_| paths.keys().map(|&to| (to, SMALL))).collect();
    let times = echo::exchange(&pings, PING_SPAN / pings.len().max(1) as u32, Duration::from_secs(1))?;
    for ((to, _), time) in pings.iter().zip(times) {
        paths.entry(*to).and_modify(|path| path.round_trips.extend(time));
    }

    let slowest = paths.values().filter_map(|path| median(&path.round_trips)).max().unwrap_or_default();
    let answering = paths.iter().filter(|(_, path)| !path.round_trips.is_empty());
    let sizes = largest_sizes(answering.map(|(&to, path)| (to, path.mtu)).collect(), |requests| {
        let times = echo::exchange(requests, Duration::from_micros(200), Duration::from_millis(120) + slowest * 2)?;
        Ok(times.iter().map(Option::is_some).collect())
    })?;
    for (to, size) in sizes {
        paths.entry(to).and_modify(|path| path.carries = size);
    }
    Ok(paths)
}

/// Unlike the mean, it is not moved by a ping whose answer waited for this process to get a CPU.
fn median(times: &[Duration]) -> Option<Duration> {
    let mut sorted = times.to_vec();
    sorted.sort();
    sorted.get(sorted.len().saturating_sub(1) / 2).copied()
}

/// One digit, and nothing finer than a tenth, so that an unchanged network gives an unchanged report.
fn milliseconds(time: Duration) -> f64 {
    let tenths = (time.as_secs_f64() * 10_000.0).ceil().max(1.0);
    let unit = if tenths < 100.0 { 10_f64.powf(tenths.log10().floor()) } else { 10.0 };
    (tenths / unit).round() * unit / 10.0
}

fn describe(peer: &Peer, links: &[Link], neighbours: &[Answers], paths: &BTreeMap<IpAddr, Path>) -> RemoteHost {
    let is_peers = |mac: &str| {
        let mut known = peer.nics.iter().filter(|nic| !nic.mac.is_empty()).peekable();
        known.peek().is_none() || known.any(|nic| nic.mac.eq_ignore_ascii_case(mac))
    };
    let mut host = RemoteHost { host_id: peer.host_id, ..RemoteHost::default() };
    for to in addresses_of(peer) {
        for (link, answers) in links.iter().zip(neighbours) {
            let Some(source) = link.address_beside(to) else { continue };
            let macs =
                answers.get(&to).map_or(vec![String::new()], |macs| macs.iter().map(ToString::to_string).collect());
            host.l2_connectivity.extend(macs.into_iter().map(|mac| L2Result {
                outgoing_nic: link.name.as_str().into(),
                outgoing_ip_address: source.to_string().into(),
                remote_ip_address: to.to_string().into(),
                successful: !mac.is_empty() && is_peers(&mac),
                remote_mac: mac.into(),
            }));
        }
        let path = paths.get(&to);
        let round_trips = path.map_or(&[][..], |path| &path.round_trips);
        host.l3_connectivity.push(L3Result {
            outgoing_nic: path.map(|path| path.link.as_str().into()).unwrap_or_default(),
            remote_ip_address: to.to_string().into(),
            successful: !round_trips.is_empty(),
            average_rtt_ms: median(round_trips).map_or(0.0, milliseconds),
            packet_loss_percentage: (PINGS - round_trips.len()) as f64 * 100.0 / PINGS as f64,
        });
        host.mtu_report.extend(path.filter(|_| !round_trips.is_empty()).map(|path| MtuResult {
            outgoing_nic: path.link.as_str().into(),
            remote_ip_address: to.to_string().into(),
            mtu_successful: path.carries >= path.mtu,
            path_mtu: (path.carries < path.mtu).then_some(path.carries),
        }));
    }
    host
}

#[cfg(test)]
mod tests {
    use formwork_api::agent::probe::PeerNic;
    use proptest::prelude::*;

    use super::*;
    use crate::net::Mac;

    proptest! {
        #[test]
        fn the_exact_path_mtu_is_found_in_a_few_rounds(limit in 1280_u32..9217, narrowest in 576_u32..10_000) {
            let good = IpAddr::from([192, 0, 2, 1]);
            let bad = IpAddr::from([192, 0, 2, 2]);
            let mut rounds = 0;
            let found = largest_sizes([(good, limit), (bad, limit)].into(), |requests| {
                rounds += 1;
                Ok(requests.iter().map(|&(to, size)| to == good || size <= narrowest).collect())
            });
            prop_assert_eq!(found.unwrap(), [(good, limit), (bad, limit.min(narrowest))].into());
            prop_assert!(rounds == 1 || (narrowest < limit && rounds <= 5));
        }
    }

    #[test]
    fn one_late_wake_up_is_not_latency() {
        let times = [80, 90, 70, 400_000, 85].map(Duration::from_micros);
        assert_eq!(milliseconds(median(&times).unwrap()), 0.1);
        assert_eq!([2_340, 101_400].map(|micros| milliseconds(Duration::from_micros(micros))), [2.0, 101.0]);
    }

    #[test]
    fn a_stranger_at_a_peers_address_is_a_result_of_its_own() {
        let to = IpAddr::from([192, 0, 2, 2]);
        let unrouted = IpAddr::from([203, 0, 113, 2]);
        let nic = PeerNic { name: "eth0".into(), mac: "0A:0A:0A:0A:0A:0A".into(), ip_addresses: vec![to, unrouted] };
        let link = Link { name: "eth0".into(), addresses: vec!["192.0.2.1/24".parse().unwrap()], ..Link::default() };
        let answers = Answers::from([(to, [Mac([10; 6]), Mac([11; 6])].into())]);
        let path =
            Path { link: "eth0".into(), round_trips: vec![Duration::from_millis(1); 8], mtu: 9000, carries: 1500 };
        let peer = Peer { host_id: Default::default(), nics: vec![nic] };
        let host = describe(&peer, &[link], &[answers], &[(to, path)].into());
        let l2: Vec<_> = host.l2_connectivity.iter().map(|r| (r.remote_mac.as_str(), r.successful)).collect();
        assert_eq!(l2, [("0a:0a:0a:0a:0a:0a", true), ("0b:0b:0b:0b:0b:0b", false)]);
        let l3: Vec<_> = host.l3_connectivity.iter().map(|r| (r.successful, r.packet_loss_percentage)).collect();
        assert_eq!(l3, [(true, 20.0), (false, 100.0)]);
        assert_eq!(
            host.mtu_report.iter().map(|r| (r.mtu_successful, r.path_mtu)).collect::<Vec<_>>(),
            [(false, Some(1500))]
        );
    }
}
