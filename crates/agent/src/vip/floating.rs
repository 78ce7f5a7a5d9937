//! The addresses that nodes hold in turn, and how fit this node is to hold each.

use std::{net::IpAddr, time::Duration};

use formwork_api::node::spec::{NodeLayout, Vip, VipKind};

use super::election::{Fitness, INTERVAL};
use crate::node::{
    Node,
    handover::{Reboot, may_hold},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Floating {
    Vip(Vip),
    /// That of a LoadBalancer Service.
    Service(IpAddr),
}

/// Those in whose election the node takes part.
pub fn of_node(node: &Node) -> Vec<Floating> {
    let vips = node.spec.cluster.vips.iter().map(|&vip| Floating::Vip(vip)).filter(|vip| vip.is_heard_by(&node.me));
    vips.chain(node.exposure.borrow().addresses.keys().map(|&address| Floating::Service(address))).collect()
}

impl Floating {
    pub fn address(self) -> IpAddr {
        match self {
            Self::Vip(vip) => vip.address,
            Self::Service(address) => address,
        }
    }

    pub fn kind(self) -> Option<VipKind> {
        match self {
            Self::Vip(vip) => Some(vip.kind),
            Self::Service(_) => None,
        }
    }

    pub fn name(self) -> String {
        match self {
            Self::Vip(vip) => format!("the {} VIP {}", vip.kind, vip.address),
            Self::Service(address) => format!("the Service address {address}"),
        }
    }

    /// Between two adverts. A Service's address has a new holder within 1.6 s.
    pub fn interval(self) -> Duration {
        self.kind().map_or(Duration::from_millis(400), |_| INTERVAL)
    }

    pub fn may_be_held_by(self, member: &NodeLayout) -> bool {
        self.kind().is_none_or(|kind| may_hold(kind, member))
    }

    /// Control-plane nodes listen to every election, so that they can report who holds what.
    pub fn is_heard_by(self, member: &NodeLayout) -> bool {
        self.may_be_held_by(member) || member.control_plane
    }

    pub fn is_in_force(self, node: &Node) -> bool {
        match self {
            Self::Vip(vip) => node.spec.cluster.vips.contains(&vip),
            Self::Service(address) => node.exposure.borrow().addresses.contains_key(&address),
        }
    }

    pub fn is_bridged(self, node: &Node) -> bool {
        node.exposure.borrow().addresses.get(&self.address()).is_some_and(|it| it.is_bridged)
    }

    /// A Service's address stays through a restart of the node's services, which its traffic does not need.
    pub fn is_to_be_handed_over(self, node: &Node) -> bool {
        let handover = node.handover.borrow();
        match self {
            Self::Vip(vip) => handover.is_wanted(vip.kind, &node.me),
            Self::Service(_) => node.me.in_maintenance || handover.reboot != Reboot::NotWanted || handover.is_impaired,
        }
    }

    /// How well what is behind the address works on this node.
    pub fn fitness(self, node: &Node) -> Fitness {
        let health = node.health.borrow().unwrap_or_default();
        // Pods and their packet rules work on while the services that made them restart.
        let pods = health.pods || node.handover.borrow().restarting.contains(&self.kind().unwrap_or(VipKind::Ingress));
        let exposure = node.exposure.borrow();
        let has_local_pods = exposure.has_local_pods.get(&self.address()).copied();
        let Some(kind) = self.kind() else {
            return match exposure.addresses.get(&self.address()) {
                Some(_) if !pods || has_local_pods == Some(false) => Fitness::Unfit,
                Some(own) if own.is_home => Fitness::Preferred,
                Some(_) if node.me.schedulable || has_local_pods == Some(true) => Fitness::Fit,
                Some(_) => Fitness::LastResort,
                None => Fitness::Unfit,
            };
        };
        match kind {
            VipKind::Api if health.api => Fitness::Fit,
            VipKind::Ingress | VipKind::ProviderGw if pods && has_local_pods == Some(true) => Fitness::Preferred,
            VipKind::Ingress if pods && health.ingress && has_local_pods.is_none() => Fitness::Preferred,
            VipKind::Registry if pods && health.registry => Fitness::Preferred,
            VipKind::Ingress | VipKind::Registry | VipKind::ProviderGw if pods => Fitness::Fit,
            VipKind::Console if health.console => Fitness::Fit,
            VipKind::Dns if health.dns => Fitness::Fit,
            _ => Fitness::Unfit,
        }
    }

    /// The same while this node would rather that another held it.
    pub fn fitness_to_hand_over(self, node: &Node) -> Fitness {
        match self {
            Self::Vip(_) => self.fitness(node).handing_over(),
            Self::Service(_) => self.fitness(node).min(Fitness::LastResort),
        }
    }
}
