//! Says of one connection which policies allow it, or leave it to be dropped.

use std::net::IpAddr;

use crate::{
    decide::{Allowance, Decider, Layout, Objects},
    objects::{Direction, Name, Protocol},
};

/// As the pods see it, so after a Service has chosen its endpoint.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub from: IpAddr,
    pub to: IpAddr,
    pub protocol: Protocol,
    pub port: u16,
}

/// What holds at one end of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    NoPod,
    /// No policy selects the pod for this direction.
    NotIsolated,
    Itself,
    FromItsNode,
    AllowedBy(Vec<Name>),
    /// These policies select the pod, and none of them allows it.
    DroppedBy(Vec<Name>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub egress: Ruling,
    pub ingress: Ruling,
}

impl Verdict {
    pub fn is_allowed(&self) -> bool {
        ![&self.egress, &self.ingress].iter().any(|ruling| matches!(ruling, Ruling::DroppedBy(_)))
    }
}

pub fn judge(objects: Objects<'_>, layout: &Layout, connection: Connection) -> Verdict {
    let ruling = |own: IpAddr, peer: IpAddr, direction: Direction| {
        let Some((name, pod)) = objects.pods.iter().find(|(_, pod)| pod.addresses.contains(&own)) else {
            return Ruling::NoPod;
        };
        let mut decider = Decider::new(objects, layout);
        let isolation = decider.isolation(&name.namespace, pod, direction);
        let fits =
            |it: &Allowance| decider.includes(it.peers, peer) && it.ports.admit(connection.protocol, connection.port);
        let allowing = isolation.iter().filter(|(_, allowances)| allowances.iter().any(fits));
        let allowing: Vec<Name> = allowing.map(|&(policy, _)| policy.clone()).collect();
        if isolation.is_empty() {
            Ruling::NotIsolated
        } else if own == peer {
            Ruling::Itself
        } else if direction == Direction::Ingress && pod.host_addresses.contains(&peer) {
            Ruling::FromItsNode
        } else if allowing.is_empty() {
            Ruling::DroppedBy(isolation.iter().map(|&(policy, _)| policy.clone()).collect())
        } else {
            Ruling::AllowedBy(allowing)
        }
    };
    Verdict {
        egress: ruling(connection.from, connection.to, Direction::Egress),
        ingress: ruling(connection.to, connection.from, Direction::Ingress),
    }
}
