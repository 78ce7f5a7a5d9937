//! The machine that founds a cluster. It is placed before there is a server, since the server listens on its address.

use std::net::IpAddr;

use formwork_api::{
    definition::{DefinedFormation, DefinedHost},
    formation::{self as wire, Purpose},
    node::wiring::Attachment,
};
use ipnet::IpNet;
use jiff::Timestamp;

use super::formation::{key_of, placement_request, request};
use crate::{
    Problems,
    formation::{
        links::{Site, carrier},
        parse, seat,
    },
    model::{Formation, Link, hardware::Hardware},
};

/// How the first machine meets its cluster's networks. It is whole only if there was no problem.
#[derive(Debug, Default)]
pub struct Founder {
    /// Nothing for a single node.
    pub formation: Option<wire::Formation>,
    pub placement: wire::Placement,
    pub machine_networks: Vec<IpNet>,
    /// Where the server listens.
    pub address: Option<IpAddr>,
    /// What the machine needs for that: its mgmt link.
    pub wiring: Vec<Attachment>,
}

/// The uplink is the mgmt link unless another has the purpose provider, or the name `upstream_interface`.
fn place_uplink(
    formation: &mut wire::Formation,
    links: &mut Vec<wire::Link>,
    mgmt: Option<&str>,
    problems: &mut Problems,
) {
    let carries = |link: &wire::Link, purpose| link.purposes.contains(&purpose);
    let name = formation.provider_upstream_interface.clone();
    let mapped = links.iter().find(|link| carries(link, Purpose::Provider));
    if mapped.is_some_and(|link| name.is_some() && link.interface != name) {
        problems.invalid("providerUpstreamInterface", "is not the link that has the purpose provider");
    }
    let is_mgmt = mapped.map_or(name.is_none() || name.as_deref() == mgmt, |link| carries(link, Purpose::Mgmt));
    formation.provider_upstream_purpose = Some(if is_mgmt { Purpose::Mgmt } else { Purpose::Provider });
    if mapped.is_none() && !is_mgmt {
        match links.iter_mut().find(|link| link.interface == name) {
            Some(link) => link.purposes.push(Purpose::Provider),
            None => links.push(wire::Link { interface: name, bond: None, purposes: vec![Purpose::Provider] }),
        }
    }
}

impl Founder {
    /// `own` has the machine's `links` and `mgmt`, and problems are noted under those keys or under `formation`.
    /// The formation learns which purpose its provider's uplink has.
    pub fn place(
        formation: Option<&mut DefinedFormation>,
        own: &DefinedHost,
        hardware: &Hardware,
        problems: &mut Problems,
    ) -> Self {
        let Some(given) = formation else { return Self::alone(own, hardware, problems) };
        let mut request = request(given);
        let mut found = Problems::default();
        let placement = placement_request(own.links.as_deref().unwrap_or_default(), own.mgmt.as_ref());
        let founder = Self::in_formation(&mut request, placement, hardware, &mut found);
        for problem in found.iter() {
            let section =
                if problem.field.starts_with("links") || problem.field.starts_with("mgmt") { "" } else { "formation." };
            let key = format!("{section}{}", key_of(&problem.field, &request));
            problems.invalid(key.trim_end_matches('.'), &problem.message);
        }
        if let Some(provider) = &mut given.provider {
            provider.upstream_purpose = request.provider_upstream_purpose;
        }
        Self { formation: Some(request), ..founder }
    }

    fn alone(own: &DefinedHost, hardware: &Hardware, problems: &mut Problems) -> Self {
        let routed = hardware.default_routes().next().map(|(route, _)| &route.interface);
        let best = hardware.addresses().min_by_key(|(nic, own)| (Some(&nic.name) != routed, own.addr().is_ipv6()));
        let found = match own.mgmt.as_ref().and_then(|mgmt| mgmt.address.as_ref()) {
            None => best.map(|(_, own)| own.addr()).ok_or_else(|| "this machine has no address".to_owned()),
            Some(text) => parse::address(text).and_then(|address| {
                let missing = || format!("this machine does not have {address}; with a formation it is given it");
                hardware.nic_with(address).map(|_| address).ok_or_else(missing)
            }),
        };
        let address = problems.check("mgmt.address", found);
        let network = hardware.addresses().find(|(_, own)| Some(own.addr()) == address).map(|(_, own)| own.trunc());
        Self { address, machine_networks: Vec::from_iter(network), ..Self::default() }
    }

    /// Problems are under the formation API's fields.
    fn in_formation(
        request: &mut wire::Formation,
        mut placement: wire::Placement,
        hardware: &Hardware,
        problems: &mut Problems,
    ) -> Self {
        let mut formation = Formation::parse(request, Timestamp::UNIX_EPOCH, problems);
        if problems.concern("networks") {
            // There may be no network to hold the address to.
            placement.mgmt = None;
        }
        if placement.links.is_empty() {
            let site = Site { networks: &formation.networks, provider: &formation.provider, hardware };
            placement.links = site.propose(&[]).iter().map(Link::view).collect();
        }
        if formation.provider.topology.is_some() {
            let mgmt = placement.links.iter().find(|link| link.purposes.contains(&Purpose::Mgmt));
            let mgmt = mgmt.and_then(|link| link.interface.clone());
            place_uplink(request, &mut placement.links, mgmt.as_deref(), problems);
            if formation.provider.upstream_purpose.is_some_and(|given| Some(given) != request.provider_upstream_purpose)
            {
                problems
                    .invalid("providerUpstreamPurpose", "is not the purpose of this machine's uplink: leave it out");
            }
            formation.provider.upstream_purpose = request.provider_upstream_purpose;
        }
        let site = Site { networks: &formation.networks, provider: &formation.provider, hardware };
        let chosen = site.read(&placement, problems);
        let machine_networks = formation.networks.first().map(|mgmt| mgmt.cidrs.clone()).unwrap_or_default();
        let unplaced = Self { placement, machine_networks, ..Self::default() };
        if !problems.is_empty() {
            return unplaced;
        }
        let seat = seat::place(site, &chosen, &[], &formation.owners(), problems);
        if seat.addresses_of(Purpose::Mgmt).any(|address| seat.allotted.contains(&address)) {
            problems.invalid("mgmt.address", "is required for each family in which this machine has no mgmt address");
        }
        let link = carrier(&seat.links, Purpose::Mgmt).map(|link| &link.interface);
        let mut wiring = seat::wiring(&formation.networks, &formation.provider, &seat, 0);
        // An uplink that shares the link decides which device has the address.
        wiring.retain(|it| it.purpose == Purpose::Mgmt || (it.bridged && Some(&it.interface) == link));
        Self { address: seat.addresses_of(Purpose::Mgmt).next(), wiring, ..unplaced }
    }
}
