//! A cluster's formation: the networks that its founder chose, each host's seat in them, and how members come and go.
//!
//! A change to links is proven before it is kept: the hosts concerned get a trial, and [`ClusterState::settle`] commits
//! or drops the change when their reports are in. Every commit amends the node specs.

pub mod allocate;
pub mod file;
mod findings;
mod join;
mod late;
mod links;
mod members;
mod mtu;
mod parse;
mod record;
mod recovery;
mod removal;
mod seat;
mod tokens;
mod trial;

use std::net::IpAddr;

use formwork_api::{
    formation::{self as wire, Purpose, Topology},
    node::spec::{self, Vip, VipKind},
};
use ipnet::IpNet;
use jiff::Timestamp;
pub use join::{APPROVAL_REFUSED, Join};
pub use late::{FORMATION_REFUSED, LateFormation};
pub use links::{Link, Placement};
pub use mtu::{MTU_REFUSED, MtuChange};
pub use recovery::DataLoss;
pub use seat::{Seat, Standing, wiring};
use serde::{Deserialize, Serialize};
pub use tokens::JoinToken;

use crate::{Context, cluster::ClusterState, deadline::Watch};

pub const MOST_CONTROL_PLANES: usize = 5;
pub const DEFAULT_PLANNED_SIZE: u8 = 3;
/// That of a network which names none.
pub const DEFAULT_MTU: u32 = 1500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Formation {
    pub planned_size: u8,
    /// In the order of their purposes, so mgmt is the first.
    pub networks: Vec<Network>,
    pub provider: Provider,
    /// Those of the primary family first.
    pub vips: Vec<Vip>,
    pub recorded_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub purpose: Purpose,
    /// One for each family, the primary first.
    pub cidrs: Vec<IpNet>,
    pub gateway: Option<IpAddr>,
    /// 0 is untagged.
    pub vlan: u16,
    pub mtu: Option<u32>,
    /// As the founder gave it, by which the founder's request is known again after a change.
    pub first_mtu: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provider {
    pub topology: Option<Topology>,
    pub vlan: u16,
    pub upstream_interface: Option<String>,
    pub upstream_purpose: Option<Purpose>,
    pub transit: Option<IpNet>,
    pub gateway: Option<IpAddr>,
    pub floating_ranges: Vec<IpNet>,
}

/// What an install's members share, beside the formation. A reset forgets it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Growth {
    /// The smallest MTU of the founders' mgmt links.
    pub link_mtu: u32,
    pub tokens: Vec<JoinToken>,
    /// The one that is on trial, or the last if it was refused.
    pub mtu_change: Option<MtuChange>,
    /// The same.
    pub late: Option<LateFormation>,
}

impl Formation {
    pub fn network(&self, purpose: Purpose) -> Option<&Network> {
        self.networks.iter().find(|network| network.purpose == purpose)
    }

    pub fn vips_of(&self, kind: VipKind) -> Vec<IpAddr> {
        self.vips.iter().filter(|vip| vip.kind == kind).map(|vip| vip.address).collect()
    }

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
        self.cluster().settings.formation.as_ref()
    }

    pub fn formation_view(&self) -> wire::Formation {
        let name = Some(self.cluster().name.clone());
        wire::Formation { name, ..self.formation().map_or_else(unrecorded, Formation::view) }
    }

    /// Has every member fetch its spec again.
    fn amend(&mut self, context: &Context<'_>) {
        self.record_change(context);
        self.edit(context.now).install.amendments += 1;
    }

    pub(crate) fn advance_formation(&mut self, watch: &mut Watch, context: &mut Context<'_>) {
        if self.cluster().is_kubernetes() && !self.is_behind(context.now) {
            self.judge_seats(watch, context);
            self.judge_mtu_change(watch, context);
            self.judge_late_formation(watch, context);
            self.advance_joins(context);
            self.advance_removals(context);
        }
    }
}
