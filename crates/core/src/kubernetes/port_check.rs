//! Which probes each Kubernetes host sends and expects, to prove the cluster's ports before an install or a join.

use std::net::IpAddr;

use formwork_api::{
    formation::{JoinState, Purpose},
    node::{
        spec::{API_PORT, Phase},
        traffic::{NodeKind, Port, PortCheck, PortPeer, Traffic, ports_between},
    },
    vocabulary::Role,
};
use jiff::Timestamp;

use crate::{
    model::{ClusterState, Host},
    value::listed,
};

/// A worker is paired with the control plane and with this many workers on either side, so its cost stays flat.
const NEIGHBOURS: usize = 2;

/// A host that takes part.
#[derive(Clone, Copy)]
struct Party<'a> {
    host: &'a Host,
    address: IpAddr,
    /// A machine that asks to join may become either kind, so it counts as the one that needs more.
    kind: NodeKind,
}

impl ClusterState {
    fn party<'a>(&self, host: &'a Host) -> Option<Party<'a>> {
        let found = || Some(host.hardware.as_ref()?.address_in(self.cluster().spec.networks.machine.first()?)?.1);
        let is_installed = self.require_running().is_ok();
        let (address, control_plane) = match host.seat() {
            _ if !host.runs_own_agent() || host.has_outdated_agent() => return None,
            Some(seat) if is_installed && seat.control_plane && seat.phase() == Some(Phase::Settled) => {
                (seat.addresses_of(Purpose::Mgmt).next()?, true)
            }
            _ if is_installed && host.join_state() == Some(JoinState::Waiting) => (found()?, true),
            _ if !is_installed && host.is_before_install() => (found()?, host.effective_role() == Role::Master),
            _ => return None,
        };
        Some(Party { host, address, kind: NodeKind::of(control_plane) })
    }

    /// Whether the host is given the step, and so is to answer it.
    pub(crate) fn checks_ports_of(&self, host: &Host) -> bool {
        self.cluster().is_kubernetes() && self.party(host).is_some()
    }

    fn uses(&self, port: Port) -> bool {
        match port {
            Port::Tcp(_) => true,
            Port::Udp(_) => self.cluster().spec.networks.plugin.is_none(),
            Port::Vrrp => !self.cluster().held_vips().is_empty(),
        }
    }

    /// `is_next` says that `to` is the one host which `from` sends VRRP to. A firewall takes what comes from a host
    /// that it has sent to for an answer, so that protocol proves nothing if it goes both ways.
    fn probes(&self, from: Party<'_>, to: Party<'_>, is_next: bool) -> Vec<Port> {
        let has_overlay_network = self.formation().is_some_and(|it| it.network(Purpose::Overlay).is_some());
        let can_be_proven = |port: &Port| match port {
            Port::Tcp(_) => true,
            // Nodes take pod traffic from members alone, and an overlay network has no addresses yet.
            Port::Udp(_) => to.host.is_before_install() && !has_overlay_network,
            Port::Vrrp => is_next,
        };
        ports_between(from.kind, to.kind).filter(|&port| self.uses(port)).filter(can_be_proven).collect()
    }

    /// Nothing for a member while no machine asks to join.
    pub(crate) fn port_check_of(&self, host: &Host, now: Timestamp) -> Option<PortCheck> {
        let own = self.party(host).filter(|_| self.cluster().is_kubernetes())?;
        let heard = self.hosts.hosts().filter(|other| other.key == host.key || self.is_heard(other, now));
        let ring: Vec<Party<'_>> = heard.filter_map(|other| self.party(other)).collect();
        let place = ring.iter().position(|party| party.host.key == host.key)?;
        let is_installed = self.require_running().is_ok();
        let peer = |(other_place, &other): (usize, &Party<'_>)| {
            let steps_to = (other_place + ring.len() - place) % ring.len();
            let steps_from = ring.len() - steps_to;
            let (is_paired, sends_vrrp, expects_vrrp) = if is_installed {
                let is_joiner = host.is_before_install();
                (is_joiner != other.host.is_before_install(), !is_joiner, is_joiner)
            } else {
                let is_near = steps_to.min(steps_from) <= NEIGHBOURS;
                let is_paired = steps_to > 0 && (is_near || own.kind.max(other.kind) == NodeKind::ControlPlane);
                let is_ring = ring.len() > 2;
                (is_paired, steps_to == 1 && (is_ring || place == 0), steps_from == 1 && (is_ring || place == 1))
            };
            is_paired.then(|| PortPeer {
                id: other.host.key.id,
                name: other.host.name().into(),
                address: other.address,
                send: self.probes(own, other, sends_vrrp),
                expect: self.probes(other, own, expects_vrrp),
            })
        };
        let peers: Vec<PortPeer> = ring.iter().enumerate().filter_map(peer).collect();
        if !host.is_before_install() {
            return (!peers.is_empty()).then_some(PortCheck {
                address: own.address,
                peers,
                admit: None,
                forward_in: None,
            });
        }
        let networks = &self.cluster().spec.networks;
        let pod_networks: Vec<_> = networks.pods.iter().map(|pods| pods.cidr).collect();
        let forward_in = pod_networks.iter().copied().find(|pods| pods.addr().is_ipv4() && networks.plugin.is_none());
        let admit = Traffic {
            node_networks: networks.machine.clone(),
            from_nodes: ports_between(NodeKind::ControlPlane, own.kind).filter(|&port| self.uses(port)).collect(),
            from_anywhere: (own.kind == NodeKind::ControlPlane).then_some(Port::Tcp(API_PORT)).into_iter().collect(),
            pod_networks,
        };
        Some(PortCheck { address: own.address, peers, admit: Some(admit), forward_in })
    }

    /// What the control plane has not received from a machine that is to join as `kind`, one sentence for each member.
    pub(crate) fn ports_closed_to(&self, joiner: &Host, kind: NodeKind, now: Timestamp) -> Vec<String> {
        let needed: Vec<Port> = ports_between(kind, NodeKind::ControlPlane).collect();
        let fault = |member: &Host| {
            let blocked = member.reports.ports.as_ref()?.blocked.iter().find(|it| it.peer == joiner.key.id)?;
            let ports = listed(blocked.ports.iter().filter(|port| needed.contains(port)));
            (!ports.is_empty()).then(|| {
                let from = joiner.name();
                let to = member.name();
                format!(
                    "{to} receives nothing from {from} at {} on {ports}. Open that in its firewall",
                    blocked.address
                )
            })
        };
        let members =
            self.seated().map(|(host, _)| host).filter(|host| self.checks_ports_of(host) && self.is_heard(host, now));
        members.filter_map(fault).collect()
    }
}
