//! Which of a host's links carries which purpose: as the user says, or as proposed from its inventory.

use formwork_api::{
    agent::inventory::Interface,
    formation::{self as wire, Bond, Purpose, Topology},
    node::wiring::BRIDGE,
};
use ipnet::IpNet;

use crate::{
    Problems,
    formation::parse,
    model::{Link, Network, Placement, Provider, hardware::Hardware},
    value::{listed, pasted, quoted},
};

impl Placement {
    /// As far as it can be read without the host or its networks. A bond with no name has none here.
    pub(crate) fn unchecked(request: &wire::Placement, problems: &mut Problems) -> Self {
        let link = |wire::Link { interface, bond, purposes }| Link {
            interface: interface.unwrap_or_default(),
            bond,
            purposes,
        };
        let addresses = mgmt_fields(request).filter_map(|(field, text)| problems.check(field, parse::address(text?)));
        Self { mgmt: addresses.collect(), links: request.links.iter().cloned().map(link).collect() }
    }

    pub(crate) fn request(&self) -> wire::Placement {
        let mut addresses = self.mgmt.iter().map(ToString::to_string);
        let mgmt = wire::Mgmt { address: addresses.next(), secondary_address: addresses.next() };
        wire::Placement {
            links: self.links.iter().map(Link::view).collect(),
            mgmt: mgmt.address.is_some().then_some(mgmt),
        }
    }
}

/// In the order of the mgmt network's families.
fn mgmt_fields(request: &wire::Placement) -> impl Iterator<Item = (&'static str, Option<&String>)> {
    request.mgmt.iter().flat_map(|mgmt| {
        [("mgmt.address", mgmt.address.as_ref()), ("mgmt.secondaryAddress", mgmt.secondary_address.as_ref())]
    })
}

/// Narrower than the kernel's rule, because the name goes into paths and configuration files.
pub(super) fn interface_name(text: &str) -> Result<String, String> {
    let name = pasted(text);
    let plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() <= 15
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let fault = || format!("{} is no interface's name: use up to 15 letters, digits and ._-", quoted(text));
    plain.then(|| name.into()).ok_or_else(fault)
}

impl Link {
    fn on(interface: &str) -> Self {
        Self { interface: interface.into(), bond: None, purposes: Vec::new() }
    }

    pub fn view(&self) -> wire::Link {
        let interface = Some(self.interface.clone()).filter(|name| !name.is_empty());
        wire::Link { interface, bond: self.bond.clone(), purposes: self.purposes.clone() }
    }

    fn uses(&self, name: &str) -> bool {
        self.interface == name || self.bond.iter().any(|bond| bond.ports.iter().any(|port| port == name))
    }
}

pub(crate) fn carrier(links: &[Link], purpose: Purpose) -> Option<&Link> {
    links.iter().find(|link| link.purposes.contains(&purpose))
}

fn add(links: &mut Vec<Link>, link: Link, purpose: Purpose) {
    let known = links.iter().position(|known| known.interface == link.interface).unwrap_or_else(|| {
        links.push(Link { purposes: Vec::new(), ..link });
        links.len() - 1
    });
    links[known].purposes.push(purpose);
}

/// The cluster's side of the mapping, and the host's.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub networks: &'a [Network],
    pub provider: &'a Provider,
    pub hardware: &'a Hardware,
}

impl Site<'_> {
    fn interface(&self, name: &str) -> Option<&Interface> {
        self.hardware.inventory.interfaces.iter().find(|interface| interface.name == name)
    }

    fn existing(&self, text: &str) -> Result<String, String> {
        let name = self.uplink(&interface_name(text)?).to_owned();
        let all = || listed(self.hardware.nics.iter().map(|nic| &nic.name));
        let found = self.interface(&name).map(|_| name.clone());
        found.ok_or_else(|| format!("the machine has no interface {name}; it has {}", all()))
    }

    /// The link beneath the provider bridge, which has taken that link's addresses. Any other name is its own.
    fn uplink<'n>(&'n self, name: &'n str) -> &'n str {
        let mut ports = self.interface(name).into_iter().filter(|_| name == BRIDGE).flat_map(|bridge| &bridge.lower);
        ports.find(|port| self.interface(port).is_some()).map_or(name, String::as_str)
    }

    /// The trunk beneath an interface that is a VLAN already.
    fn trunk<'n>(&'n self, name: &'n str) -> &'n str {
        let vlan = self.interface(name).filter(|interface| interface.vlan_id.is_some());
        vlan.and_then(|vlan| vlan.lower.first()).map_or(name, String::as_str)
    }

    pub fn read(&self, request: &wire::Placement, problems: &mut Problems) -> Placement {
        let mut links: Vec<Link> = Vec::new();
        for (index, given) in request.links.iter().enumerate() {
            let link = self.read_link(&format!("links[{index}]"), given, &links, problems);
            links.push(link);
        }
        let own_uplink = self.provider.upstream_purpose == Some(Purpose::Provider) && self.is_bridged();
        let needed = self.networks.iter().map(|network| network.purpose).chain(own_uplink.then_some(Purpose::Provider));
        for purpose in needed.filter(|&purpose| !links.is_empty() && carrier(&links, purpose).is_none()) {
            problems.invalid("links", format!("no link carries {purpose}: add it to the purposes of one"));
        }
        let read = |(index, (field, text)): (usize, (&str, Option<&String>))| {
            let cidrs = self.networks.first().map_or(&[][..], |mgmt| &mgmt.cidrs);
            let holds =
                |cidr: &&IpNet| text.is_some_and(|text| parse::address(text).is_ok_and(|it| cidr.contains(&it)));
            // A lone address may be of either family.
            let alone = mgmt_fields(request).filter(|(_, text)| text.is_some()).count() == 1;
            let cidr = cidrs.iter().find(holds).filter(|_| alone).or(cidrs.get(index));
            let cidr = cidr.ok_or_else(|| "the cluster has no mgmt network for it".to_owned());
            let text = text?;
            problems.check(field, cidr.and_then(|cidr| parse::address_in(*cidr, text)))
        };
        Placement { links, mgmt: mgmt_fields(request).enumerate().filter_map(read).collect() }
    }

    fn read_link(&self, at: &str, given: &wire::Link, earlier: &[Link], problems: &mut Problems) -> Link {
        let unused = |name: String| match earlier.iter().any(|other| other.uses(&name)) {
            true => Err(format!("{name} is in an earlier link: give all its purposes there")),
            false => Ok(name),
        };
        let bond = given.bond.as_ref().map(|bond| {
            let mut ports: Vec<String> = Vec::new();
            for (index, port) in bond.ports.iter().enumerate() {
                let once = |name| if ports.contains(&name) { Err(format!("{name} is listed twice")) } else { Ok(name) };
                let plain = |name: String| match self.interface(&name).is_some_and(|found| found.kind == "bond") {
                    true => Err(format!("{name} is a bond itself: make it the link's interface, with no ports")),
                    false => Ok(name),
                };
                let port = self.existing(port).and_then(unused).and_then(once).and_then(plain);
                ports.extend(problems.check(&format!("{at}.bond.ports[{index}]"), port));
            }
            if bond.ports.is_empty() {
                problems.invalid(&format!("{at}.bond.ports"), "a bond needs at least one port");
            }
            Bond { ports, mode: bond.mode }
        });
        let free = |name: String| match self.interface(&name).filter(|found| found.kind != "bond") {
            Some(_) => Err(format!("{name} exists and is no bond: leave the name out, or choose another")),
            None => Ok(name),
        };
        let name = match (&given.interface, &bond) {
            (Some(name), None) => self.existing(name),
            (Some(name), Some(_)) => interface_name(name).and_then(free),
            (None, Some(_)) => free(format!("bond-{}", given.purposes.first().unwrap_or(&Purpose::Mgmt))),
            (None, None) => Err("is required, unless the link is a bond".into()),
        };
        let interface = problems.check(&format!("{at}.interface"), name.and_then(unused)).unwrap_or_default();
        if given.purposes.is_empty() {
            problems.invalid(&format!("{at}.purposes"), "is required: mgmt, storage, overlay or provider");
        }
        for (index, &purpose) in given.purposes.iter().enumerate() {
            let has_network = self.networks.iter().any(|network| network.purpose == purpose);
            let fault = match purpose {
                _ if carrier(earlier, purpose).is_some() || given.purposes[..index].contains(&purpose) => {
                    format!("{purpose} has a link already")
                }
                Purpose::Provider if self.provider.topology.is_none() => "the cluster has no provider".into(),
                Purpose::Storage | Purpose::Overlay if !has_network && !given.purposes.contains(&Purpose::Mgmt) => {
                    format!("the cluster has no {purpose} network, so {purpose} rides mgmt")
                }
                _ => continue,
            };
            problems.invalid(&format!("{at}.purposes[{index}]"), fault);
        }
        Link { interface, bond, purposes: given.purposes.clone() }
    }

    fn is_bridged(&self) -> bool {
        self.provider.topology == Some(Topology::Bridged)
    }

    /// A link that has an address in a network carries it. The rest follow `model`, an earlier member's links: the same
    /// shape, on interfaces of the same names or else on the spare ones in order.
    pub fn propose(&self, model: &[Link]) -> Vec<Link> {
        let holder = |network: &Network| {
            network.cidrs.iter().find_map(|cidr| self.hardware.address_in(cidr)).map(|(nic, _)| self.uplink(&nic.name))
        };
        let routed = || self.hardware.default_routes().next().map(|(route, _)| route.interface.as_str());
        let addressed = || self.hardware.addresses().next().map(|(nic, _)| nic.name.as_str());
        let Some(mgmt) = self.networks.first().and_then(holder).or_else(routed).or_else(addressed) else {
            return Vec::new();
        };
        let mut links = vec![Link { purposes: vec![Purpose::Mgmt], ..Link::on(self.uplink(mgmt)) }];
        let own_uplink = self.provider.upstream_purpose == Some(Purpose::Provider) && self.is_bridged();
        let others = self.networks.iter().skip(1).map(|network| (network.purpose, holder(network), network.vlan));
        for (purpose, held, vlan) in others.chain(own_uplink.then_some((Purpose::Provider, None, 0))) {
            let beside = |other: &Link| match vlan {
                0 => other.clone(),
                _ => Link { interface: self.trunk(&other.interface).into(), ..other.clone() },
            };
            let like = carrier(model, purpose);
            let shared = like.and_then(|like| like.purposes.iter().find_map(|&other| carrier(&links, other)));
            let link = match (held, shared) {
                (Some(name), _) => Link::on(name),
                (None, Some(other)) => beside(other),
                (None, None) if like.is_none() && vlan != 0 => beside(&links[0]),
                (None, None) => self.spare(like, &links, model).unwrap_or_else(|| beside(&links[0])),
            };
            add(&mut links, link, purpose);
        }
        links
    }

    fn spare(&self, like: Option<&Link>, taken: &[Link], model: &[Link]) -> Option<Link> {
        let all = &self.hardware.inventory.interfaces;
        let is_spare = |interface: &&Interface| {
            matches!(interface.kind.as_str(), "" | "physical" | "bond" | "veth")
                && self.hardware.addresses().all(|(nic, _)| nic.name != interface.name)
                && all.iter().all(|upper| !upper.lower.contains(&interface.name))
                && taken.iter().all(|link| !link.uses(&interface.name))
        };
        let mut spares: Vec<&Interface> = all.iter().filter(is_spare).collect();
        let named = |name: &str| (like.is_none_or(|like| !like.uses(name)), model.iter().any(|link| link.uses(name)));
        spares.sort_by_key(|interface| named(&interface.name));
        match like
            .filter(|_| spares.iter().all(|spare| spare.kind != "bond"))
            .and_then(|it| Some((it, it.bond.as_ref()?)))
        {
            Some((like, bond)) if spares.len() >= bond.ports.len() => {
                let ports = spares.iter().take(bond.ports.len()).map(|port| port.name.clone()).collect();
                Some(Link { bond: Some(Bond { ports, mode: bond.mode }), ..like.clone() })
            }
            _ => spares.first().map(|interface| Link::on(&interface.name)),
        }
    }

    /// Gives a bridged cluster's uplink to the mgmt link, or to the interface of the founder's name, unless it has one.
    pub fn add_uplink(&self, links: &mut Vec<Link>, problems: &mut Problems) {
        let Provider { upstream_purpose, upstream_interface, vlan, .. } = self.provider;
        let Some(mgmt) = carrier(links, Purpose::Mgmt).cloned() else { return };
        if !self.is_bridged() || carrier(links, Purpose::Provider).is_some() {
            return;
        }
        let link = match upstream_interface.as_ref().filter(|_| upstream_purpose.is_none()) {
            Some(name) => match links.iter().find(|link| link.uses(name)) {
                Some(link) => Some(link.clone()),
                None => problems.check("links", self.existing(name)).map(|name| Link::on(&name)),
            },
            None if *vlan != 0 => Some(Link { interface: self.trunk(&mgmt.interface).into(), ..mgmt }),
            None => Some(mgmt),
        };
        link.into_iter().for_each(|link| add(links, link, Purpose::Provider));
    }
}
