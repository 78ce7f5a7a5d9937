//! Whether the host forwards between pods. Two namespaces stand in for them, each on a veth as a pod's is.

use std::{
    fs::{self, File},
    net::{IpAddr, UdpSocket},
    os::fd::AsFd,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use ipnet::IpNet;
use rustix::thread::UnshareFlags;

use crate::{
    blocking,
    net::netlink::{Link, Netlink, Route},
    node::network::nth_address,
};

/// The host's ends of the two veths.
const LINKS: [&str; 2] = ["formwork-try0", "formwork-try1"];
const ATTEMPTS: usize = 5;

/// `pods` is an IPv4 pod network. Only the two veths forward, and they are gone afterwards.
pub async fn works(pods: IpNet) -> Result<bool> {
    let netlink = Netlink::open()?;
    remove_links(&netlink).await?;
    if let Some(network) =
        netlink.routes().await?.iter().map(|(route, _)| route.destination).find(|it| hides(pods, *it))
    {
        bail!("the pod network {pods} overlaps {network}, which this host uses");
    }
    let outcome = async {
        let sender = stand_in(&netlink, LINKS[0], nth_address(pods, 1), nth_address(pods, 2)).await?;
        let receiver = stand_in(&netlink, LINKS[1], nth_address(pods, 5), nth_address(pods, 6)).await?;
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

/// Whether addresses from `pods` could take the place of a gateway or a peer that the host has a route to.
fn hides(pods: IpNet, routed: IpNet) -> bool {
    routed.prefix_len() > 0 && (routed.contains(&pods) || pods.contains(&routed))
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
    let inside = move || {
        let outside = File::open("/proc/thread-self/ns/net")?;
        // SAFETY: only the network namespace is unshared; the file descriptor table stays common to all threads.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
        crate::block_on(async {
            let netlink = Netlink::open()?;
            netlink.add_veth("pod", name).await?;
            netlink.move_link(name, outside.as_fd()).await?;
            let link = configure(&netlink, "pod", address).await?;
            netlink.offer_route(Route::to(IpNet::default(), Some(gateway), link.index), 0).await?;
            Ok(UdpSocket::bind((address, 0))?)
        })
    };
    // A thread of its own, which ends, so that no other work ever runs in the namespace.
    let socket = blocking(move || std::thread::spawn(inside).join().map_err(|_| anyhow!("the trial crashed"))?).await?;
    configure(host, name, gateway).await?;
    fs::write(format!("/proc/sys/net/ipv4/conf/{name}/forwarding"), "1")?;
    Ok(socket)
}

#[test]
fn no_trial_is_made_in_a_network_that_the_host_uses() {
    let routes = ["0.0.0.0/0", "192.0.2.0/24", "fd00::/64", "10.128.0.0/20", "10.0.0.0/8"];
    let hidden = routes.map(|routed| hides("10.128.0.0/14".parse().unwrap(), routed.parse().unwrap()));
    assert_eq!(hidden, [false, false, false, true, true]);
}
