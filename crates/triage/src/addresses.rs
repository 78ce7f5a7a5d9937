//! The addresses that nodes hold in turn: each needs one holder, and the API's must lead to the API.

use std::{collections::BTreeMap, net::IpAddr};

use formwork_api::node::vitals::{Activity, Check, Defect};

use crate::{
    case::{Case, Found},
    words::form,
};

pub fn examine(case: &mut Case<'_>) {
    let mut holders: BTreeMap<IpAddr, Vec<usize>> = BTreeMap::new();
    for place in case.places() {
        for &address in case.vitals(place).into_iter().flat_map(|vitals| &vitals.addresses_held) {
            holders.entry(address).or_default().push(place);
        }
    }
    holders.retain(|_, places| places.len() > 1);
    name_shared(case, &holders);
    // A member that is cut off from the others takes their addresses, and is a known fault.
    if holders.is_empty() && case.gone.is_empty() {
        name_taken(case);
    }
    name_unreachable_api(case);
}

fn described(case: &Case<'_>, address: IpAddr) -> String {
    match case.cluster.vips.iter().find(|vip| vip.address == address) {
        Some(vip) => format!("the {} VIP {address}", vip.kind),
        None => format!("the Service address {address}"),
    }
}

fn name_shared(case: &mut Case<'_>, holders: &BTreeMap<IpAddr, Vec<usize>>) {
    let Some((&address, places)) = holders.first_key_value() else { return };
    case.without_api.extend(case.places());
    if !case.edges(Check::Vrrp).is_empty() {
        return;
    }
    let held = |(&address, places): (&IpAddr, &Vec<usize>)| {
        format!("{} hold {}", case.names(places), described(case, address))
    };
    let found = Found {
        summary: format!("{} each hold {}", case.names(places), described(case, address)),
        advice:
            "They do not hear each other. Let IP protocol 112 (VRRP) pass between them, in their firewalls and in the \
                 switch. One then lets go by itself."
                .into(),
        evidence: holders.iter().map(held).collect(),
    };
    case.add(places, "vips", found);
}

fn name_taken(case: &mut Case<'_>) {
    for (place, defect) in case.defects() {
        let Defect::AddressTaken { address, mac } = defect else { continue };
        let found = Found {
            summary: format!("Another machine uses {}", described(case, *address)),
            advice: format!(
                "Find the machine with the MAC {mac}, give it another address, and keep {address} out of DHCP's range."
            ),
            evidence: vec![format!("host {}: it holds {address}, and {mac} answers for it too", case.name(place))],
        };
        case.add(&[place], "vips", found);
        case.without_api.extend(case.places());
    }
}

fn name_unreachable_api(case: &mut Case<'_>) {
    let is_changing = |place: usize| case.gone.contains(&place) || case.activity(place) != Activity::Steady;
    if !case.has_api() {
        return;
    }
    let mut places = Vec::new();
    let mut evidence = Vec::new();
    let url = case.cluster.api_url;
    for (place, defect) in case.defects() {
        if let Defect::NoApi { trouble } = defect
            && !case.without_api.contains(&place)
            && !is_changing(place)
        {
            places.push(place);
            evidence.push(format!("host {}: the API at {url} {trouble}", case.name(place)));
        }
    }
    // A control-plane node that is cut off may hold the VIP too.
    if places.is_empty() || case.control_planes().into_iter().any(is_changing) {
        return;
    }
    let found = if places.len() > 1 && places.len() + 1 >= case.places().len() {
        Found {
            summary: format!("The API's servers work, and its address {url} does not lead to them"),
            advice: "Check the name and the load balancer of that address. For a VIP, check that no firewall drops \
                     packets to it, and that the switch lets a node use a further address."
                .into(),
            evidence,
        }
    } else {
        let names = case.names(&places);
        Found {
            summary: format!("{names} {} not reach the API at {url}", form(&places, "does", "do")),
            advice: format!("Other nodes do. Check the firewall, the routes and the name servers of {names}."),
            evidence,
        }
    };
    case.add(&places, "vips", found);
    case.without_api.extend(places);
}
