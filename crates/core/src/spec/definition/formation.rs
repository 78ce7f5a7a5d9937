//! A definition's `formation` as the formation API's request, and back.

use formwork_api::{
    definition::{
        DefinedFormation, DefinedFormationVips, DefinedLink, DefinedMgmt, DefinedNetwork, DefinedNetworks,
        DefinedProvider,
    },
    formation::{self as wire, Purpose},
};

use super::export::set;
use crate::{
    Context, Problems, Refusal,
    model::{ClusterState, Placement},
};

/// The key, within `formation` or within a host, for a field of the formation API.
pub(super) fn key_of(field: &str, formation: &wire::Formation) -> String {
    const RENAMED: [(&str, &str); 5] = [
        ("plannedControlPlaneSize", "planned_size"),
        ("providerVlan", "provider.vlan"),
        ("providerTopology", "provider.topology"),
        ("providerUpstreamInterface", "provider.upstream_interface"),
        ("providerUpstreamPurpose", "provider.upstream_purpose"),
    ];
    let mut key = RENAMED.iter().find(|(api, _)| *api == field).map_or(field, |(_, key)| key).to_owned();
    for (index, network) in formation.networks.iter().enumerate() {
        key = key.replace(&format!("networks[{index}]"), &format!("networks.{}", network.purpose));
    }
    let snake = |c: char| if c.is_ascii_uppercase() { format!("_{}", c.to_ascii_lowercase()) } else { c.into() };
    key.chars().map(snake).collect()
}

pub(super) fn placement_request(links: &[DefinedLink], mgmt: Option<&DefinedMgmt>) -> wire::Placement {
    let link = |DefinedLink { purposes, interface, bond }| wire::Link { interface, bond, purposes };
    let addresses = |DefinedMgmt { address, secondary_address }| wire::Mgmt { address, secondary_address };
    wire::Placement { links: links.iter().cloned().map(link).collect(), mgmt: mgmt.cloned().map(addresses) }
}

pub(super) fn request(given: &DefinedFormation) -> wire::Formation {
    let DefinedNetworks { mgmt, storage, overlay } = given.networks.clone();
    let network = |(purpose, given): (Purpose, Option<DefinedNetwork>)| {
        let DefinedNetwork { cidr, secondary_cidr, gateway, vlan, mtu } = given?;
        Some(wire::Network { purpose, cidr, secondary_cidr, gateway, vlan, mtu })
    };
    let networks = [(Purpose::Mgmt, Some(mgmt)), (Purpose::Storage, storage), (Purpose::Overlay, overlay)];
    let vips = |DefinedFormationVips { api, ingress, console, dns, registry, provider_gw }| wire::Vips {
        api,
        ingress,
        console,
        dns,
        registry,
        provider_gw,
    };
    let provider = given.provider.clone().unwrap_or_default();
    wire::Formation {
        planned_control_plane_size: given.planned_size,
        networks: networks.into_iter().filter_map(network).collect(),
        provider_vlan: provider.vlan,
        provider_topology: provider.topology,
        provider_upstream_interface: provider.upstream_interface,
        provider_upstream_purpose: provider.upstream_purpose,
        transit_cidr: given.transit_cidr.clone(),
        provider_gateway_ip: given.provider_gateway_ip.clone(),
        floating_ranges: given.floating_ranges.clone().unwrap_or_default(),
        vips: given.vips.clone().map(vips),
        secondary_vips: given.secondary_vips.clone().map(vips),
        ..wire::Formation::default()
    }
}

impl ClusterState {
    pub(super) fn form(&mut self, given: &DefinedFormation, problems: &mut Problems, context: &mut Context<'_>) {
        let request = request(given);
        let cluster = self.cluster();
        if self.formation().is_none() && !cluster.is_before_install() {
            let remedy = if self.is_unformed_node() { ": `formwork found` proves one on a single node" } else { "" };
            let fault =
                format!("cannot be recorded from here, as cluster {} is {}{remedy}", cluster.name, cluster.status);
            return problems.invalid("formation", fault);
        }
        let found = match self.record_formation(&request, Problems::default(), context) {
            Ok(_) => return,
            Err(Refusal::Invalid(found)) => found,
            Err(other) if self.formation().is_some() => {
                return problems.invalid("formation", format!("{other}, with `formwork network set-mtu`"));
            }
            Err(other) => return problems.invalid("formation", other.to_string()),
        };
        for problem in found.iter() {
            let key = key_of(&problem.field, &request);
            problems.invalid(format!("formation.{key}").trim_end_matches('.'), &problem.message);
        }
    }

    pub(super) fn defined_formation(&self) -> Option<DefinedFormation> {
        self.formation().and_then(|_| defined_formation(self.formation_view()))
    }
}

/// The formation API's document in a definition's terms. Nothing, if it has no management network.
fn defined_formation(view: wire::Formation) -> Option<DefinedFormation> {
    let network = |purpose: Purpose| {
        let found = view.networks.iter().find(|network| network.purpose == purpose)?.clone();
        let wire::Network { cidr, secondary_cidr, gateway, vlan, mtu, .. } = found;
        Some(DefinedNetwork { cidr, secondary_cidr, gateway, vlan, mtu })
    };
    let vips = |wire::Vips { api, ingress, console, dns, registry, provider_gw }| DefinedFormationVips {
        api,
        ingress,
        console,
        dns,
        registry,
        provider_gw,
    };
    let storage = network(Purpose::Storage);
    let overlay = network(Purpose::Overlay);
    Some(DefinedFormation {
        networks: DefinedNetworks { mgmt: network(Purpose::Mgmt)?, storage, overlay },
        planned_size: view.planned_control_plane_size,
        vips: view.vips.map(vips),
        secondary_vips: view.secondary_vips.map(vips),
        provider: set(DefinedProvider {
            topology: view.provider_topology,
            vlan: view.provider_vlan,
            upstream_interface: view.provider_upstream_interface,
            upstream_purpose: view.provider_upstream_purpose,
        }),
        floating_ranges: set(view.floating_ranges),
        transit_cidr: view.transit_cidr,
        provider_gateway_ip: view.provider_gateway_ip,
    })
}

pub(super) fn placement(links: &[DefinedLink], mgmt: &DefinedMgmt, at: &str, problems: &mut Problems) -> Placement {
    let mut found = Problems::default();
    let placement = Placement::unchecked(&placement_request(links, Some(mgmt)), &mut found);
    for problem in found.iter() {
        problems.invalid(&format!("{at}.{}", key_of(&problem.field, &wire::Formation::default())), &problem.message);
    }
    placement
}

pub(super) fn defined_placement(placement: &Placement) -> (Option<Vec<DefinedLink>>, Option<DefinedMgmt>) {
    let wire::Placement { links, mgmt } = placement.request();
    let link = |wire::Link { interface, bond, purposes }| DefinedLink { purposes, interface, bond };
    let mgmt = mgmt.map(|wire::Mgmt { address, secondary_address }| DefinedMgmt { address, secondary_address });
    (set(links.into_iter().map(link).collect()), mgmt)
}
