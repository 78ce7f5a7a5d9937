//! Whether the host forwards between pods. Two namespaces stand in for them, each on a veth as a pod's is.

use std::{
    fs,
    net::{IpAddr, UdpSocket},
    os::fd::AsFd,
    time::Duration,
};

use anyhow::{Context, Result};
use ipnet::IpNet;

use crate::{
    blocking,
    net::{
        self, Mac,
        netlink::{Link, Netlink, Route},
    },
    node::network::nth_address,
};

/// The host's ends of the two veths.
const LINKS: [&str; 2] = ["formwork-try0", "formwork-try1"];
const INNER_LINK: &str = "pod";
const ATTEMPTS: usize = 5;
/// Room for the subnets of both veths.
const BLOCK_PREFIX: u8 = 29;

/// `pods` is an IPv4 pod network. Only the two veths forward, and they are gone afterwards.
pub async fn works(pods: IpNet) -> Result<bool> {
    let netlink = Netlink::open()?;
    remove_links(&netlink).await?;
    let routes: Vec<Route> = netlink.routes().await?.into_iter().map(|(route, _)| route).collect();
    let block = block_to_borrow(pods, &routes)
        .with_context(|| format!("all of the pod network {pods} is on one of this host's own links"))?;
    let outcome = async {
        let sender = stand_in(&netlink, LINKS[0], nth_address(block, 1), nth_address(block, 2)).await?;
        let receiver = stand_in(&netlink, LINKS[1], nth_address(block, 5), nth_address(block, 6)).await?;
        blocking(move || {
            receiver.set_read_timeout(Some(Duration::from_millis(300)))?;
            let target = receiver.local_addr()?;
            Ok((0..ATTEMPTS).any(|_| sender.send_to(b"?", target).is_ok() && receiver.recv(&mut [0]).is_ok()))
        })
        .await
    };
    let outcome = outcome.await;
    remove_links(&netlink).await.and(outcome)
}

/// Eight addresses of `pods` that hide no neighbour and no gateway of the host while the trial has them. Of those, the
/// ones that only the widest route leads to are least likely to be in use.
fn block_to_borrow(pods: IpNet, routes: &[Route]) -> Option<IpNet> {
    let overlap = |one: IpNet, other: IpNet| one.contains(&other) || other.contains(&one);
    let routes_to = |block: IpNet| routes.iter().filter(move |route| overlap(route.destination, block));
    let is_harmless = |&block: &IpNet| {
        let is_on_a_link = routes_to(block).any(|route| route.gateway.is_none() && route.destination.prefix_len() > 0);
        let has_a_gateway = routes.iter().filter_map(|route| route.gateway).any(|gateway| block.contains(&gateway));
        !is_on_a_link && !has_a_gateway
    };
    // The last block of each of 256 equal parts, since addresses are given out from the start of a network.
    let parts = pods.subnets((pods.prefix_len() + 8).min(BLOCK_PREFIX)).ok()?;
    let blocks = parts.filter_map(|part| Some(IpNet::new(part.broadcast(), BLOCK_PREFIX).ok()?.trunc()));
    blocks.filter(is_harmless).min_by_key(|&block| routes_to(block).map(|route| route.destination.prefix_len()).max())
}

/// Also those of a trial that was cut short.
async fn remove_links(netlink: &Netlink) -> Result<()> {
    for link in netlink.links().await?.iter().filter(|link| LINKS.contains(&link.name.as_str())) {
        // A link goes by itself with the namespace at its other end.
        let _ = netlink.remove_link(link).await;
    }
    Ok(())
}

async fn configure(netlink: &Netlink, name: &str, address: IpAddr) -> Result<Link> {
    let link = netlink.links().await?.into_iter().find(|link| link.name == name).context("the new veth is gone")?;
    netlink.add_subnet_address(&link, IpNet::new(address, 30)?).await?;
    netlink.set_up(&link, true).await.map(|()| link)
}

/// A socket at `address` in a namespace of its own, which lasts as long as the socket.
async fn stand_in(host: &Netlink, name: &'static str, gateway: IpAddr, address: IpAddr) -> Result<UdpSocket> {
    let namespace = net::new_namespace().await?;
    host.add_veth_into(name, Mac([0x02, 0x66, 0x77, 2, 0, 0]), INNER_LINK, namespace.as_fd()).await?;
    let inside = move || {
        crate::block_on(async {
            let netlink = Netlink::open()?;
            let link = configure(&netlink, INNER_LINK, address).await?;
            netlink.offer_route(Route::to(IpNet::default(), Some(gateway), link.index), 0).await?;
            Ok(UdpSocket::bind((address, 0))?)
        })
    };
    let socket = net::in_namespace(namespace, inside).await?;
    configure(host, name, gateway).await?;
    fs::write(format!("/proc/sys/net/ipv4/conf/{name}/forwarding"), "1")?;
    Ok(socket)
}

#[test]
fn the_trial_borrows_addresses_that_hide_no_neighbour_and_no_gateway() {
    let block = |routes: &[(&str, &str)]| {
        let route = |(to, via): &(&str, &str)| Route::to(to.parse().unwrap(), via.parse().ok(), 1);
        let routes: Vec<Route> = routes.iter().map(route).collect();
        block_to_borrow("10.128.0.0/14".parse().unwrap(), &routes).map(|block| block.to_string())
    };
    assert_eq!(block(&[("0.0.0.0/0", ""), ("192.0.2.0/24", ""), ("fd00::/64", "")]).unwrap(), "10.128.3.248/29");
    assert_eq!(block(&[("10.0.0.0/8", "192.0.2.1")]).unwrap(), "10.128.3.248/29");
    assert_eq!(block(&[("10.128.0.0/20", "")]).unwrap(), "10.128.19.248/29");
    assert_eq!(block(&[("10.128.0.0/16", "192.0.2.1")]).unwrap(), "10.129.3.248/29");
    assert_eq!(block(&[("0.0.0.0/0", "10.128.3.254")]).unwrap(), "10.128.7.248/29");
    assert_eq!(block(&[("10.0.0.0/8", "")]), None);
}
