//! Who probes whom, and how.
//!
//! The members stand in a ring, and each tries the pod network towards its neighbours there. All try the control
//! plane's ports, and the control plane tries the others' a few at a time. So a round costs the same in any cluster.

use formwork_api::{
    formation::Purpose,
    node::{
        spec::{ClusterLayout, NodeLayout},
        traffic::{NodeKind, Port, ports_between},
        vitals::Check,
    },
};

/// On each side in the ring. With two, a neighbour's fault is seen from several ends even while another is down.
const NEIGHBOURS: usize = 2;

/// What a cluster has that can be probed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub has_pod_network: bool,
    pub uses_vrrp: bool,
    pub has_storage_network: bool,
    pub has_overlay_network: bool,
}

impl Shape {
    pub fn of(cluster: &ClusterLayout) -> Self {
        let uses_vrrp = !cluster.vips.is_empty() || !cluster.add_ons.pool.is_empty();
        Self { has_pod_network: cluster.overlay.is_some(), uses_vrrp, ..Self::of_networks(&cluster.members) }
    }

    /// Only the further networks that the members have.
    pub fn of_networks(members: &[NodeLayout]) -> Self {
        Self {
            has_storage_network: members.iter().all(|it| it.storage_address.is_some_and(|own| own != it.address)),
            has_overlay_network: members.iter().all(|it| it.overlay_address != it.address),
            ..Self::default()
        }
    }
}

/// How often a node probes a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    EveryRound,
    /// A few such peers have their turn in each round.
    InRotation,
}

/// Members are known by their places in the order of their slots.
pub struct Plan {
    shape: Shape,
    kinds: Vec<NodeKind>,
}

impl Plan {
    pub fn new(shape: Shape, control_planes: impl IntoIterator<Item = bool>) -> Self {
        Self { shape, kinds: control_planes.into_iter().map(NodeKind::of).collect() }
    }

    fn are_neighbours(&self, one: usize, other: usize) -> bool {
        let distance = one.abs_diff(other);
        distance != 0 && distance.min(self.kinds.len() - distance) <= NEIGHBOURS
    }

    pub fn turn(&self, from: usize, to: usize) -> Turn {
        match self.are_neighbours(from, to) || self.kinds[to] == NodeKind::ControlPlane {
            true => Turn::EveryRound,
            false => Turn::InRotation,
        }
    }

    /// Empty if `from` leaves `to` alone. A control-plane node tries its own ports too, as its services use them.
    pub fn checks(&self, from: usize, to: usize) -> Vec<Check> {
        let shape = self.shape;
        let is_control_plane = |place: usize| self.kinds[place] == NodeKind::ControlPlane;
        let mut checks = Vec::new();
        for port in ports_between(self.kinds[from], self.kinds[to]) {
            if let Port::Tcp(number) = port {
                checks.push(Check::Tcp(number));
            }
        }
        if is_control_plane(from) {
            checks.push(Check::Kubelet);
        }
        if self.are_neighbours(from, to) {
            if shape.has_pod_network {
                checks.extend([Check::Tunnel, Check::Pod, Check::FullSize]);
            }
            checks.extend(shape.has_storage_network.then_some(Check::Ping(Purpose::Storage)));
            checks.extend(shape.has_overlay_network.then_some(Check::Ping(Purpose::Overlay)));
        }
        let are_peers_in_control_plane = from != to && is_control_plane(from) && is_control_plane(to);
        if shape.uses_vrrp && (self.are_neighbours(from, to) || are_peers_in_control_plane) {
            checks.push(Check::Vrrp);
        }
        if from != to && (self.are_neighbours(from, to) || !checks.is_empty()) {
            checks.push(Check::Ping(Purpose::Mgmt));
        }
        checks
    }

    pub fn has(&self, from: usize, to: usize, check: Check) -> bool {
        let checks = self.checks(from, to);
        if check == Check::Anything { from != to && !checks.is_empty() } else { checks.contains(&check) }
    }
}
