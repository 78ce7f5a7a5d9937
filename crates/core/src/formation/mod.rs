//! A cluster's formation: the networks that its founder chose, and how each host meets them. Both distributions have one.

pub mod allocate;
pub(crate) mod links;
pub(crate) mod parse;
mod record;
pub(crate) mod seat;

use std::net::IpAddr;

use formwork_api::{
    formation as wire,
    node::spec::{self, VipKind},
};
pub use seat::wiring;

use crate::model::{ClusterState, Formation, Network, Provider};

pub const MOST_CONTROL_PLANES: usize = 5;
pub const DEFAULT_PLANNED_SIZE: u8 = 3;
/// That of a network which names none.
pub const DEFAULT_MTU: u32 = 1500;

impl Formation {
    fn next_hop(&self) -> Option<IpAddr> {
        self.vips_of(VipKind::ProviderGw).first().copied()
    }

    /// As members are told it.
    pub fn provider_spec(&self) -> Option<spec::Provider> {
        let Provider { topology, transit, gateway, floating_ranges, .. } = self.provider.clone();
        let first = || allocate::free(transit?, 1, &Default::default()).next();
        let provider = spec::Provider { topology, floating_ranges, transit, gateway: gateway.or_else(first) };
        (self.provider != Provider::default()).then_some(provider)
    }

    fn view(&self) -> wire::Formation {
        fn text(value: Option<impl ToString>) -> Option<String> {
            value.map(|value| value.to_string())
        }
        let tag = |vlan: u16| (vlan != 0).then_some(vlan.into());
        let network = |network: &Network| wire::Network {
            purpose: network.purpose,
            cidr: text(network.cidrs.first()).unwrap_or_default(),
            secondary_cidr: text(network.cidrs.get(1)),
            gateway: text(network.gateway),
            vlan: tag(network.vlan),
            mtu: network.mtu.map(Into::into),
        };
        let vips = |index: usize| {
            let cidr = self.networks.first()?.cidrs.get(index)?;
            let mut vips = wire::Vips::default();
            for vip in self.vips.iter().filter(|vip| cidr.contains(&vip.address)) {
                *vips.slot(vip.kind) = text(Some(vip.address));
            }
            Some(vips).filter(|vips| *vips != wire::Vips::default())
        };
        let provider = &self.provider;
        wire::Formation {
            name: None,
            planned_control_plane_size: Some(self.planned_size.into()),
            networks: self.networks.iter().map(network).collect(),
            provider_vlan: tag(provider.vlan),
            provider_topology: provider.topology,
            provider_upstream_interface: provider.upstream_interface.clone(),
            provider_upstream_purpose: provider.upstream_purpose,
            transit_cidr: text(provider.transit),
            provider_gateway_ip: text(provider.gateway),
            floating_ranges: provider.floating_ranges.iter().map(ToString::to_string).collect(),
            floating_ip_next_hop: text(self.next_hop()),
            vips: vips(0),
            secondary_vips: vips(1),
            recorded_at: Some(self.recorded_at),
        }
    }
}

/// The answer where nothing is recorded.
pub fn unrecorded() -> wire::Formation {
    wire::Formation { planned_control_plane_size: Some(DEFAULT_PLANNED_SIZE.into()), ..Default::default() }
}

impl ClusterState {
    pub fn formation(&self) -> Option<&Formation> {
        self.cluster().spec.formation.as_ref()
    }

    pub fn formation_view(&self) -> wire::Formation {
        let name = Some(self.cluster().name.clone());
        wire::Formation { name, ..self.formation().map_or_else(unrecorded, Formation::view) }
    }
}
