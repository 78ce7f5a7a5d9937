//! Decides which Service has which address. No I/O.
//!
//! First every Service keeps what it has, as far as it may. Then the others are served, the oldest first.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    ops::RangeInclusive,
};

use formwork_api::node::{add_ons::AddOn, spec::ClusterLayout};

use super::{
    pool::{home_of, is_on_offer, place_of, shared_addresses},
    service::{CLASS, Family, Outcome, Service},
};
use crate::add_ons::nodes::Port;

/// Every node takes part in the election of each.
const MOST_ADDRESSES: usize = 250;
/// How far into the pool a free address is looked for.
const LONGEST_SEARCH: usize = 4096;
/// Of this many next addresses, a Service gets the one whose node holds the fewest.
const CHOICE: usize = 16;
pub const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;

pub struct Situation<'a> {
    pub cluster: &'a ClusterLayout,
    /// The user has a load balancer of their own.
    pub has_rival: bool,
    /// The user has an Ingress controller of their own.
    pub has_other_ingress: bool,
    /// The ports of the shared addresses that are no Service's to take, each with who has it. `None` until it is known.
    pub ports_in_use: Option<BTreeMap<Port, String>>,
    /// The addresses that have been looked for on the network, each with why it is not free if it is not.
    pub probed: BTreeMap<IpAddr, Option<String>>,
}

#[derive(Debug, Default)]
pub struct Allocation {
    /// In the order of the Services. `None` where it cannot be decided yet.
    pub outcomes: Vec<Option<Outcome>>,
    /// Why a Service does not have all that it asks for, by its place in that order.
    pub shortfalls: BTreeMap<usize, String>,
    /// To be probed, before deciding again.
    pub unproven: BTreeSet<IpAddr>,
}

enum Miss {
    Undecided,
    Refused(String),
}

struct Allocator<'a> {
    situation: &'a Situation<'a>,
    owners: BTreeMap<IpAddr, String>,
    sharers: BTreeMap<Port, String>,
    unproven: BTreeSet<IpAddr>,
}

impl Situation<'_> {
    fn serves(&self, service: &Service) -> bool {
        let is_enabled = self.cluster.add_ons.has(AddOn::LoadBalancer);
        let is_in_pool = |address: &IpAddr| is_on_offer(self.cluster, *address);
        match service.spec.load_balancer_class.as_deref() {
            Some(CLASS) => is_enabled || service.is_ingress(),
            Some(_) => false,
            // One that an earlier load balancer has left with an address of our pool is taken over, once that is free.
            None if service.has_foreign_status() && !service.shown_addresses().iter().any(is_in_pool) => false,
            None => is_enabled && !self.has_rival,
        }
    }

    /// Traefik goes first, but after what looks like the user's own Ingress controller.
    fn rank(&self, service: &Service) -> u8 {
        let has = |port: u16| service.spec.ports.contains(&Port::new(port, "TCP"));
        match service.is_ingress() {
            true => 1,
            false if self.has_other_ingress && has(80) && has(443) => 0,
            false => 2,
        }
    }
}

pub fn allocate(situation: &Situation<'_>, services: &[Service]) -> Allocation {
    let mut allocator =
        Allocator { situation, owners: BTreeMap::new(), sharers: BTreeMap::new(), unproven: BTreeSet::new() };
    let mut served: Vec<(usize, &Service)> =
        services.iter().enumerate().filter(|(_, it)| situation.serves(it)).collect();
    served.sort_by_key(|(_, it)| (situation.rank(it), &it.metadata.creation_timestamp, &it.metadata.uid));
    let kept: Vec<Vec<IpAddr>> = served.iter().map(|(_, service)| allocator.keep(service)).collect();

    let left_alone = |service: &Service| {
        Some(Outcome::LeftAlone { keeps_addresses: situation.has_rival || service.has_foreign_status() })
    };
    let mut allocation = Allocation { outcomes: services.iter().map(left_alone).collect(), ..Allocation::default() };
    for ((index, service), kept) in served.into_iter().zip(kept) {
        let (addresses, miss) = allocator.complete(service, &kept);
        allocation.outcomes[index] = match miss {
            Some(Miss::Undecided) => None,
            Some(Miss::Refused(why)) => {
                allocation.shortfalls.insert(index, why.clone());
                match addresses.is_empty() {
                    true if service.has_foreign_status() => left_alone(service),
                    true => Some(Outcome::Refused(why)),
                    false => Some(Outcome::Served(addresses)),
                }
            }
            None => Some(Outcome::Served(addresses)),
        };
    }
    Allocation { unproven: allocator.unproven, ..allocation }
}

impl Allocator<'_> {
    fn keep(&mut self, service: &Service) -> Vec<IpAddr> {
        let Situation { cluster, has_other_ingress, .. } = *self.situation;
        let shared = shared_addresses(cluster, service.is_ingress());
        let mut kept = Vec::new();
        for address in service.given_addresses() {
            let is_own = service.own_addresses().contains(&address);
            if is_own && place_of(cluster, address).is_some() && !self.owners.contains_key(&address) {
                self.owners.insert(address, service.metadata.full_name());
                kept.push(address);
            } else if !is_own
                && shared.contains(&address)
                && !(service.is_ingress() && has_other_ingress)
                && self.claim_ports(service).is_ok()
            {
                kept.push(address);
            }
        }
        kept
    }

    /// Its addresses, and the first reason why they are not all that it asks for. What it has stays until it has better.
    fn complete(&mut self, service: &Service, kept: &[IpAddr]) -> (Vec<IpAddr>, Option<Miss>) {
        let requested = match service.requested_addresses() {
            Ok(requested) => requested,
            Err(why) => return (kept.into(), Some(Miss::Refused(why))),
        };
        let cluster = self.situation.cluster;
        let mut addresses = Vec::new();
        let mut first_miss = None;
        for &family in &service.spec.ip_families {
            let had = kept.iter().copied().find(|&address| family.has(address));
            let has_pool = cluster.add_ons.pool.iter().any(|range| family.has(range.first));
            let found = match (requested.iter().copied().find(|&address| family.has(address)), had) {
                (Some(wanted), _) if Some(wanted) != had => self.take_requested(service, wanted),
                _ if service.is_ingress() && had.is_none() => self.share(service, family),
                _ if service.is_ingress() => Ok(shared_addresses(cluster, true)),
                (_, Some(had)) if self.owners.contains_key(&had) && !is_on_offer(cluster, had) => {
                    let remedy = "To move it, ask for another address, or create it anew";
                    Err(Miss::Refused(format!("it keeps {had}, which is no longer in the pool. {remedy}")))
                }
                (_, Some(had)) => Ok(vec![had]),
                (_, None) if has_pool => self.take_next(service, family),
                (_, None) => self.share(service, family),
            };
            match found {
                Ok(found) => addresses.extend(found.into_iter().filter(|&address| family.has(address))),
                Err(miss) => {
                    addresses.extend(had);
                    first_miss = first_miss.or(Some(miss));
                }
            }
        }
        (addresses, first_miss)
    }

    /// Nothing is refused for a port whose use is not known yet.
    fn claim_ports(&mut self, service: &Service) -> Result<(), String> {
        let name = format!("the Service {}", service.metadata.full_name());
        for port in &service.spec.ports {
            let on_nodes = self.situation.ports_in_use.as_ref().and_then(|in_use| in_use.get(port));
            if let Some(owner) = on_nodes.or(self.sharers.get(port)).filter(|owner| **owner != name) {
                return Err(format!("its port {port} is in use by {owner}"));
            } else if NODE_PORTS.contains(&port.port) {
                return Err(format!("its port {port} is in the range of node ports"));
            }
        }
        self.sharers.extend(service.spec.ports.iter().map(|port| (port.clone(), name.clone())));
        Ok(())
    }

    fn share(&mut self, service: &Service, family: Family) -> Result<Vec<IpAddr>, Miss> {
        const GIVE_POOL: &str = "Give the cluster addresses in `kubernetes.load_balancer.addresses`";
        let mut shared = shared_addresses(self.situation.cluster, service.is_ingress());
        shared.retain(|&address| family.has(address));
        let Some(first) = shared.first() else {
            return Err(Miss::Refused(format!(
                "there is no {family:?} pool, and no ingress VIP to share. {GIVE_POOL}"
            )));
        };
        if self.situation.ports_in_use.is_none() {
            return Err(Miss::Undecided);
        }
        let remedy = if service.is_ingress() { "Free that port" } else { GIVE_POOL };
        self.claim_ports(service).map_err(|why| Miss::Refused(format!("it cannot share {first}: {why}. {remedy}")))?;
        Ok(shared)
    }

    fn take(&mut self, service: &Service, address: IpAddr) -> Result<Vec<IpAddr>, Miss> {
        if self.owners.len() >= MOST_ADDRESSES {
            let remedy = "Put some of them behind an Ingress";
            return Err(Miss::Refused(format!(
                "{MOST_ADDRESSES} addresses are given out, which is the limit. {remedy}"
            )));
        }
        self.owners.insert(address, service.metadata.full_name());
        Ok(vec![address])
    }

    fn take_requested(&mut self, service: &Service, address: IpAddr) -> Result<Vec<IpAddr>, Miss> {
        let cluster = self.situation.cluster;
        let refuse = |why: &str| Err(Miss::Refused(format!("it asks for {address}, which {why}")));
        if shared_addresses(cluster, false).contains(&address) {
            return self.share(service, if address.is_ipv4() { Family::IPv4 } else { Family::IPv6 });
        } else if !is_on_offer(cluster, address) {
            return refuse("is not among those of `kubernetes.load_balancer.addresses` that a Service may have");
        } else if let Some(owner) = self.owners.get(&address) {
            return refuse(&format!("the Service {owner} has"));
        }
        match self.situation.probed.get(&address) {
            Some(None) => self.take(service, address),
            Some(Some(obstacle)) => refuse(obstacle),
            None => {
                self.unproven.insert(address);
                Err(Miss::Undecided)
            }
        }
    }

    fn take_next(&mut self, service: &Service, family: Family) -> Result<Vec<IpAddr>, Miss> {
        let Situation { cluster, probed, .. } = self.situation;
        let is_unowned = |address: &IpAddr| is_on_offer(cluster, *address) && !self.owners.contains_key(address);
        let earlier = service.shown_addresses().into_iter().find(|address| family.has(*address) && is_unowned(address));
        if let Some(earlier) = earlier {
            return self.take_requested(service, earlier);
        }
        let ranges = cluster.add_ons.pool.iter().filter(|range| family.has(range.first));
        let unowned = ranges.flat_map(|range| range.addresses()).take(LONGEST_SEARCH).filter(is_unowned);
        let obstacle_of = |address: &IpAddr| probed.get(address)?.as_ref();
        let next: Vec<IpAddr> = unowned.filter(|address| obstacle_of(address).is_none()).take(CHOICE).collect();
        if next.is_empty() {
            let mut obstacles =
                probed.keys().filter_map(|address| Some(format!(" ({address} {})", obstacle_of(address)?)));
            let example = obstacles.next().unwrap_or(", as each is a Service's, a node's or a VIP".into());
            let remedy = "Add some to `kubernetes.load_balancer.addresses`";
            return Err(Miss::Refused(format!("the pool has no free {family:?} address{example}. {remedy}")));
        }
        let slot_of = |address: IpAddr| home_of(cluster, address).map(|home| home.slot);
        let homes: Vec<Option<u16>> = self.owners.keys().map(|&address| slot_of(address)).collect();
        let load = |address: &IpAddr| {
            let slot = slot_of(*address);
            homes.iter().filter(|home| **home == slot).count()
        };
        match next.iter().copied().filter(|address| probed.contains_key(address)).min_by_key(load) {
            Some(address) => self.take(service, address),
            None => {
                self.unproven.extend(next);
                Err(Miss::Undecided)
            }
        }
    }
}

#[cfg(test)]
mod tests;
