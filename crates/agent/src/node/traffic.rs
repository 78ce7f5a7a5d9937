//! The traffic that this node's role needs the host's firewall to admit.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use formwork_api::node::{
    add_ons::AddOn,
    spec::{API_PORT, NodeLayout, VipKind},
    traffic::{NodeKind, Port, Traffic, ports_between},
};
use ipnet::IpNet;

use super::{CurrentNode, Node, ports};
use crate::{Complaint, admission::Admitter, console, net::netlink::Netlink};

/// Holds the firewalls to the node's spec. One that is started later is found too.
pub async fn run(mut current: CurrentNode) {
    let mut admitter = Admitter::default();
    let mut complaint = Complaint::default();
    loop {
        let node = current.get();
        let admitted = async { admitter.admit(&node.state, &traffic_of(&node).await?).await };
        complaint.note("have the host's firewall admit the cluster's traffic", admitted.await);
        current.changed_or_after(Duration::from_secs(20)).await;
    }
}

async fn traffic_of(node: &Node) -> Result<Traffic> {
    let cluster = &node.spec.cluster;
    let addresses_of = |member: &NodeLayout| member.addresses().chain([member.overlay_address]).collect::<Vec<_>>();
    // Whole subnets, so that a machine which asks to join can prove its way here.
    let links = Netlink::open()?.links().await?;
    let own = links.iter().flat_map(|link| &link.addresses).filter(|it| addresses_of(&node.me).contains(&it.addr()));
    let mut networks: BTreeSet<IpNet> = own.map(IpNet::trunc).collect();
    for address in cluster.members.iter().flat_map(addresses_of) {
        if !networks.iter().any(|network| network.contains(&address)) {
            networks.insert(address.into());
        }
    }
    let is_used = |port: &Port| match port {
        Port::Tcp(_) => true,
        Port::Udp(_) => cluster.overlay.is_some(),
        Port::Vrrp => {
            !cluster.vips.is_empty() || !cluster.add_ons.pool.is_empty() || !node.exposure.borrow().addresses.is_empty()
        }
    };
    let mut from_anywhere = Vec::from_iter(node.me.control_plane.then_some(Port::Tcp(API_PORT)));
    if !node.vips_to_serve(VipKind::Dns).is_empty() {
        from_anywhere.extend([Port::Tcp(ports::DNS), Port::Udp(ports::DNS)]);
    }
    if !node.vips_to_serve(VipKind::Console).is_empty() {
        from_anywhere.push(Port::Tcp(console::PORT));
    }
    let mut from_nodes: Vec<Port> =
        ports_between(NodeKind::ControlPlane, NodeKind::of(node.me.control_plane)).filter(is_used).collect();
    if node.me.control_plane && cluster.overlay.is_none() && cluster.add_ons.has(AddOn::Metrics) {
        from_nodes.push(Port::Tcp(ports::METRICS));
    }
    from_nodes.push(Port::Tcp(ports::SCRAPE));
    Ok(Traffic {
        node_networks: networks.into_iter().collect(),
        from_nodes,
        from_anywhere,
        pod_networks: cluster.pod_networks.clone(),
    })
}
