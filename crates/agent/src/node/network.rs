//! The pod network and the address of the cluster's DNS.
//!
//! Each pod has a veth of its own, routed by the node. Between nodes, pods' packets ride a VXLAN, so members need not
//! share a subnet and switches see only their addresses. Every end of the tunnel follows from the spec: nothing is
//! learnt or flooded, and the API is not needed. A node is reached in the tunnel at the first address of its pod range.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use formwork_api::{
    formation::Topology,
    node::{
        add_ons::AddOn,
        spec::{ClusterLayout, NodeLayout, Overlay, VipKind, resolver_addresses},
        wiring::BRIDGE,
    },
};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{CurrentNode, Node, host, ports, zone};
use crate::{
    net::{
        Mac,
        netlink::{AddressUse, Link, Netlink, Route, Tunnel},
    },
    state::{self, RUN_DIR},
};

const TUNNEL: &str = "formwork0";
/// The node's end of the veth to the namespace that stands in for a pod.
pub const PROBE_LINK: &str = "formworkprobe";
/// Where containerd notes what the network plugins did for each pod, under the network's name.
pub const PLUGIN_RESULTS: &str = "/var/lib/cni/results";
/// Where network plugins that the user brings install themselves.
pub const USER_PLUGINS: &str = "/opt/cni/bin";
pub const USER_CONFIG: &str = "/etc/cni/net.d";

pub fn dns_address(me: &NodeLayout) -> IpAddr {
    let [ipv4, ipv6] = resolver_addresses();
    if me.address.is_ipv4() { ipv4 } else { ipv6 }
}

/// containerd's notes of the pods of our own pod network.
pub fn plugin_results() -> Vec<PathBuf> {
    let ours = state::names_in(PLUGIN_RESULTS).into_iter().filter(|name| name.starts_with("formwork-"));
    ours.map(|name| Path::new(PLUGIN_RESULTS).join(name)).collect()
}

/// Where the `kube-dns` Service reaches a member's CoreDNS. A Service cannot lead to a link-local address.
pub fn dns_endpoint(cluster: &ClusterLayout, member: &NodeLayout) -> SocketAddr {
    match (cluster.overlay, member.pod_ranges.first()) {
        (Some(_), Some(range)) => SocketAddr::new(range.network(), ports::DNS),
        _ => SocketAddr::new(member.address, ports::DNS_SERVICE),
    }
}

pub fn nth_address(network: IpNet, n: u8) -> IpAddr {
    match network.network() {
        IpAddr::V4(base) => Ipv4Addr::from_bits(base.to_bits() | u32::from(n)).into(),
        IpAddr::V6(base) => Ipv6Addr::from_bits(base.to_bits() | u128::from(n)).into(),
    }
}

/// That of the namespace which stands in for a pod: the last of the node's range, which no pod gets.
pub fn probe_address(range: &IpNet) -> IpAddr {
    range.broadcast()
}

fn tunnel_mac(member: &NodeLayout) -> Mac {
    let [high, low] = member.slot.to_be_bytes();
    Mac([0x02, 0x66, 0x77, 0, high, low])
}

/// Less the outer IP header, UDP, VXLAN and the inner Ethernet header.
pub fn pod_mtu(overlay: Overlay, me: &NodeLayout) -> u32 {
    overlay.link_mtu.min(65_535).saturating_sub(if me.overlay_address.is_ipv4() { 50 } else { 70 })
}

pub async fn run(mut current: CurrentNode) {
    host::load_modules(&current.peek().spec.cluster).await;
    loop {
        let node = current.get();
        let attempt = || {
            let latest = current.peek();
            async move { ensure(&latest).await }
        };
        node.retry("set up the pod network", attempt).await;
        node.note_ready(|ready| ready.network = true);
        // Others may flush rules, routes or links.
        current.changed_or_after(Duration::from_secs(20)).await;
    }
}

async fn ensure(node: &Node) -> Result<()> {
    let cluster = &node.spec.cluster;
    let me = &node.me;
    let netlink = Netlink::open()?;
    let ipv4 = me.addresses().any(|a| a.is_ipv4());
    let ipv6 = me.addresses().any(|a| a.is_ipv6());
    host::enable_forwarding(&node.state, ipv4, ipv6)?;
    if !node.vips_to_serve(VipKind::Dns).is_empty() {
        host::allow_binding_vips(&node.state, ipv4, ipv6)?;
        state::write(node.state.config(zone::FILE), zone::text(cluster, node.spec.generation))?;
    }
    let links = netlink.links().await?;
    let holding = |address: IpAddr| {
        links
            .iter()
            .find(|link| link.has(address))
            .with_context(|| format!("no link of this host has its address {address}"))
    };
    let loopback = links.iter().find(|link| link.flags.contains(&"loopback")).context("there is no loopback link")?;
    netlink.add_address(loopback.index, dns_address(me), AddressUse::Inward).await?;

    // The host's own programs need some route to a Service before kube-proxy's rules get to see their packets.
    // The floating ranges end here too, or a packet for an address that no Service has would go back to the router.
    let routed = cluster.provider.iter().filter(|provider| provider.topology == Some(Topology::RoutedHost));
    let served = cluster.service_networks.iter().chain(routed.flat_map(|provider| &provider.floating_ranges));
    let to_services = |link: u32| served.clone().map(move |&destination| Route::to(destination, None, link));
    let mut to_peers = peer_routes(cluster, me, holding(me.address)?);
    to_peers.extend(provider_routes(cluster, &links));
    let Some(overlay) = cluster.overlay else {
        return netlink.set_routes(&to_services(holding(me.address)?.index).chain(to_peers).collect::<Vec<_>>()).await;
    };
    holding(me.overlay_address)?;
    let link = ensure_tunnel(&netlink, &links, overlay, me).await?;
    for range in &me.pod_ranges {
        netlink.add_address(link, range.network(), AddressUse::Lasting).await?;
    }
    for peer in cluster.members.iter().filter(|peer| peer.name != me.name) {
        netlink.add_tunnel_end(link, tunnel_mac(peer), peer.overlay_address).await?;
        for range in &peer.pod_ranges {
            netlink.add_neighbour(link, range.network(), tunnel_mac(peer)).await?;
        }
    }
    netlink
        .set_routes(&pod_routes(cluster, me, link).chain(to_services(link)).chain(to_peers).collect::<Vec<_>>())
        .await?;
    node.host.firewall.apply(cluster).await?;
    state::write(node.state.config("cni/10-formwork.conflist"), plugin_config(overlay, me).to_string())?;
    resize_pods(&netlink, &links, me, pod_mtu(overlay, me)).await
}

/// etcd takes a peer only from the address in its certificate, which the kernel may not choose if the link has another.
fn peer_routes(cluster: &ClusterLayout, me: &NodeLayout, link: &Link) -> Vec<Route> {
    let beside = |peer: &&NodeLayout| link.addresses.iter().filter(|own| own.contains(&peer.address)).count() > 1;
    let peers = cluster.control_planes().filter(|peer| me.control_plane && peer.name != me.name).filter(beside);
    peers.map(|peer| Route { source: Some(me.address), ..Route::to(peer.address.into(), None, link.index) }).collect()
}

/// The bridge has no subnet, and a Service with an address there must be able to answer its neighbours.
fn provider_routes(cluster: &ClusterLayout, links: &[Link]) -> Vec<Route> {
    let add_ons = &cluster.add_ons;
    let bridge = links.iter().find(|link| link.name == BRIDGE && add_ons.has(AddOn::LoadBalancer));
    let ranges = cluster.provider.iter().flat_map(|provider| &provider.floating_ranges);
    ranges.filter_map(|&range| Some(Route::to(range, None, bridge?.index))).collect()
}

/// Gives running pods a new MTU. The host's ends come last, because they are what tells that there is work to do.
async fn resize_pods(netlink: &Netlink, links: &[Link], me: &NodeLayout, mtu: u32) -> Result<()> {
    let outdated = move |link: &Link, ranges: &[IpNet]| {
        let of_pods = link.addresses.iter().any(|own| ranges.iter().any(|range| range.contains(&own.addr())));
        link.kind.as_deref() == Some("veth") && of_pods && link.mtu != mtu
    };
    let ends: Vec<&Link> = links.iter().filter(|link| outdated(link, &me.pod_ranges)).collect();
    for name in state::names_in("/run/netns").iter().filter(|name| name.starts_with("cni-") && !ends.is_empty()) {
        // A pod may end at any moment.
        let (Ok(namespace), ranges) = (fs::File::open(format!("/run/netns/{name}")), me.pod_ranges.clone()) else {
            continue;
        };
        let inside = move || {
            crate::block_on(async {
                let netlink = Netlink::open()?;
                for link in netlink.links().await?.iter().filter(|link| outdated(link, &ranges)) {
                    netlink.bring_up(link, mtu).await?;
                }
                Ok(())
            })
        };
        if let Err(error) = crate::net::in_namespace(namespace.into(), inside).await {
            tracing::warn!("cannot change the MTU in {name}: {error:#}");
        }
    }
    for end in ends {
        netlink.bring_up(end, mtu).await?;
    }
    Ok(())
}

async fn ensure_tunnel(netlink: &Netlink, links: &[Link], overlay: Overlay, me: &NodeLayout) -> Result<u32> {
    let wanted = Tunnel { vni: overlay.vni, port: ports::OVERLAY, local: me.overlay_address };
    let link = match links.iter().find(|link| link.name == TUNNEL) {
        Some(link) if link.tunnel == Some(wanted) && link.mac == Some(tunnel_mac(me)) => link.clone(),
        other => {
            if let Some(outdated) = other {
                netlink.remove_link(outdated).await?;
            }
            netlink.add_tunnel(TUNNEL, wanted, tunnel_mac(me)).await?;
            netlink.links().await?.into_iter().find(|link| link.name == TUNNEL).context("the new VXLAN is gone")?
        }
    };
    if link.mtu != pod_mtu(overlay, me) || !link.is_up() {
        netlink.bring_up(&link, pod_mtu(overlay, me)).await?;
    }
    Ok(link.index)
}

/// Our own range leads into the tunnel too, where packets for pods that do not exist end.
fn pod_routes(cluster: &ClusterLayout, me: &NodeLayout, link: u32) -> impl Iterator<Item = Route> {
    cluster.members.iter().flat_map(move |member| {
        let gateway = |range: &IpNet| (member.name != me.name).then(|| range.network());
        member.pod_ranges.iter().map(move |range| Route::to(*range, gateway(range), link))
    })
}

fn plugin_config(overlay: Overlay, me: &NodeLayout) -> Value {
    let range = |range: &IpNet| match probe_address(range) {
        // The plugin leaves out the last address of an IPv4 range by itself.
        IpAddr::V4(_) => json!([{"subnet": range}]),
        IpAddr::V6(last) => {
            json!([{"subnet": range, "rangeEnd": Ipv6Addr::from_bits(last.to_bits().saturating_sub(1))}])
        }
    };
    let ranges: Vec<Value> = me.pod_ranges.iter().map(range).collect();
    let anywhere = |range: &IpNet| json!({"dst": if range.addr().is_ipv4() { "0.0.0.0/0" } else { "::/0" }});
    let routes: Vec<Value> = me.pod_ranges.iter().map(anywhere).collect();
    // Under /run, so that a reboot frees the addresses of the pods that it ended.
    let ipam = json!({"type": "host-local", "ranges": ranges, "routes": routes, "dataDir": format!("{RUN_DIR}/ipam")});
    json!({
        "cniVersion": "1.0.0",
        "name": "formwork",
        "plugins": [
            {"type": "ptp", "mtu": pod_mtu(overlay, me), "ipam": ipam},
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ],
    })
}

/// Puts the release's plugins where the user's network plugin looks for them, and replaces none.
pub fn offer_plugins(node: &Node) -> Result<()> {
    let source = node.state.path("release/cni");
    for directory in [USER_PLUGINS, USER_CONFIG] {
        fs::create_dir_all(directory).with_context(|| format!("cannot create {directory}"))?;
    }
    for name in state::names_in(&source) {
        let target = Path::new(USER_PLUGINS).join(&name);
        if !target.exists() {
            let draft = state::draft_of(&target);
            let copy = fs::copy(Path::new(&source).join(name), &draft).and_then(|_| fs::rename(draft, &target));
            copy.with_context(|| format!("cannot write {}", target.display()))?;
        }
    }
    Ok(())
}

pub async fn remove_probe_link(netlink: &Netlink) -> Result<()> {
    for link in netlink.links().await?.iter().filter(|link| link.name == PROBE_LINK) {
        // It may be going by itself, with the namespace at its other end.
        let _ = netlink.remove_link(link).await;
    }
    Ok(())
}

pub async fn remove(vips: &[IpAddr]) -> Result<()> {
    let netlink = Netlink::open()?;
    netlink.set_routes(&[]).await?;
    for link in netlink.links().await?.iter().filter(|link| link.name == TUNNEL) {
        netlink.remove_link(link).await?;
    }
    remove_probe_link(&netlink).await?;
    for &address in vips.iter().chain(&resolver_addresses()) {
        netlink.remove_address(address).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::testing;

    #[test]
    fn each_peers_pods_are_reached_through_its_end_of_the_tunnel() {
        let node = testing::node(2, "/nonexistent".as_ref());
        let routes = pod_routes(&node.spec.cluster, &node.me, 7)
            .map(|route| format!("{} {:?}", route.destination, route.gateway));
        assert_eq!(
            routes.take(4).collect::<Vec<_>>(),
            ["10.128.0.0/23 Some(10.128.0.0)", "fd01::/64 Some(fd01::)", "10.128.2.0/23 None", "fd01:0:0:1::/64 None"]
        );
    }

    #[test]
    fn pods_get_the_links_mtu_less_the_tunnels_headers() {
        let mut node = testing::node(1, "/nonexistent".as_ref());
        let overlay = node.spec.cluster.overlay.unwrap();
        assert_eq!(plugin_config(overlay, &node.me)["plugins"][0]["mtu"], 1450);
        node.me.overlay_address = "2001:db8::1".parse().unwrap();
        assert_eq!(pod_mtu(overlay, &node.me), 1430);
    }
}
