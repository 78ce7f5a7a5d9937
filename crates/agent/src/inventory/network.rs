//! The host's links and routes, less what container runtimes and network plugins add.

use std::path::Path;

use formwork_api::{
    agent::inventory::{self, Interface},
    node::wiring::BRIDGE,
};

use crate::{
    net::netlink::{Link, Route},
    state::read_text,
};

/// A veth with an address is the NIC of a host that is itself a container, and stays.
fn is_plumbing(link: &Link) -> bool {
    const NAMES: &[&str] =
        &["docker", "podman", "cni", "flannel", "cali", "cilium", "lxc", "veth", "virbr", "kube-", "formwork"];
    let is_port = matches!(link.kind.as_deref(), Some("veth" | "tun")) && link.addresses.is_empty();
    let is_docker_bridge = link.name.strip_prefix("br-").is_some_and(|id| id.len() == 12 && hex::decode(id).is_ok());
    let is_named = link.kind.is_some() && NAMES.iter().any(|name| link.name.starts_with(name));
    link.flags.contains(&"loopback") || (is_port && link.controller.is_some()) || is_docker_bridge || is_named
}

pub fn interfaces(root: &Path, links: &[Link]) -> Vec<Interface> {
    let is_uplink = |up: &Link| up.name == BRIDGE || up.kind.as_deref() == Some("bond");
    let in_uplink = |link: &Link| {
        link.kind.as_deref() == Some("veth")
            && links.iter().any(|up| link.controller == Some(up.index) && is_uplink(up))
    };
    let links: Vec<&Link> = links.iter().filter(|link| !is_plumbing(link) || in_uplink(link)).collect();
    let describe = |link: &&Link| {
        let read = |name: &str| read_text(root.join("sys/class/net").join(&link.name).join(name));
        let addresses = |ipv4: bool| {
            link.addresses.iter().filter(|net| net.addr().is_ipv4() == ipv4).map(ToString::to_string).collect()
        };
        let lower =
            links.iter().filter(|other| other.controller == Some(link.index) || link.parent == Some(other.index));
        Interface {
            name: link.name.clone(),
            kind: link.kind.clone().unwrap_or_else(|| "physical".into()),
            mac_address: link.mac.map(|mac| mac.to_string()).unwrap_or_default(),
            ipv4_addresses: addresses(true),
            ipv6_addresses: addresses(false),
            mtu: link.mtu.into(),
            has_carrier: link.has_carrier,
            speed_mbps: read("speed").parse::<i64>().unwrap_or_default().max(0),
            flags: link.flags.iter().map(|&flag| flag.into()).collect(),
            vendor: read("device/vendor"),
            product: read("device/device"),
            lower: lower.map(|other| other.name.clone()).collect(),
            vlan_id: link.vlan_id,
            ..Interface::default()
        }
    };
    links.iter().map(describe).collect()
}

pub fn routes(links: &[Link], routes: &[(Route, u32)]) -> Vec<inventory::Route> {
    let describe = |(route, metric): &(Route, u32)| {
        let link = links.iter().find(|link| link.index == route.link && !is_plumbing(link))?;
        Some(inventory::Route {
            interface: link.name.clone(),
            destination: route.destination.addr().to_string(),
            gateway: route.gateway.map(|gateway| gateway.to_string()).unwrap_or_default(),
            family: if route.destination.addr().is_ipv4() { libc::AF_INET } else { libc::AF_INET6 },
            metric: (*metric).into(),
        })
    };
    // A router's full table is of no use to any check, so the widest routes are kept.
    let mut routes: Vec<&(Route, u32)> = routes.iter().collect();
    routes.sort_by_key(|(route, _)| route.destination.prefix_len());
    routes.into_iter().filter_map(describe).take(256).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vlan_on_a_bond_is_described_and_docker_is_left_out() {
        let link = |index, name: &str, kind: Option<&str>| Link {
            index,
            name: name.into(),
            kind: kind.map(Into::into),
            ..Link::default()
        };
        let addresses = vec!["192.0.2.11/24".parse().unwrap()];
        let links = [
            Link { flags: vec!["loopback"], ..link(1, "lo", None) },
            Link { controller: Some(4), ..link(2, "eno1", None) },
            Link { controller: Some(4), ..link(3, "eno2", None) },
            link(4, "bond0", Some("bond")),
            Link { parent: Some(4), vlan_id: Some(2500), addresses, ..link(5, "bond0.2500", Some("vlan")) },
            link(6, "docker0", Some("bridge")),
            link(7, "br-0a1b2c3d4e5f", Some("bridge")),
            Link { controller: Some(6), ..link(8, "tap3", Some("tun")) },
            link(9, "br-ex", Some("bridge")),
        ];
        let describe =
            |i: &Interface| format!("{} {} {:?} {:?} {:?}", i.name, i.kind, i.lower, i.vlan_id, i.ipv4_addresses);
        assert_eq!(
            interfaces(Path::new("/nonexistent"), &links).iter().map(describe).collect::<Vec<_>>(),
            [
                "eno1 physical [] None []",
                "eno2 physical [] None []",
                r#"bond0 bond ["eno1", "eno2"] None []"#,
                r#"bond0.2500 vlan ["bond0"] Some(2500) ["192.0.2.11/24"]"#,
                "br-ex bridge [] None []",
            ]
        );
    }
}
