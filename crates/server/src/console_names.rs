//! The names under which a cluster's members pass connections on to this server: those of its `console` VIP.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use formwork_api::node::spec::{VipKind, zone};
use formwork_core::model::ClusterState;
use parking_lot::Mutex;

use crate::engine::Engine;

/// Finding the members takes a walk through all clusters.
const INTERVAL: Duration = Duration::from_secs(5);

type ByMember = HashMap<IpAddr, Vec<String>>;

pub struct ConsoleNames {
    engine: Arc<Engine>,
    found: Mutex<Option<(Instant, ByMember)>>,
}

fn names_of(state: &ClusterState) -> Vec<String> {
    let cluster = state.cluster();
    let vips = cluster.held_vips().into_iter().filter(|vip| vip.kind == VipKind::Console);
    let mut names: Vec<String> = vips.map(|vip| vip.address.to_string()).collect();
    if !names.is_empty() {
        names.push(format!("console.{}", zone(&cluster.name, &cluster.spec.base_domain)));
    }
    names
}

impl ConsoleNames {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, found: Mutex::default() }
    }

    /// For a connection from `peer`. Nobody but a cluster's own members is shown its names.
    pub fn shown_to(&self, peer: IpAddr) -> Vec<String> {
        let mut found = self.found.lock();
        found.take_if(|(at, _)| at.elapsed() > INTERVAL);
        let (_, by_member) = found.get_or_insert_with(|| (Instant::now(), self.find()));
        by_member.get(&peer.to_canonical()).cloned().unwrap_or_default()
    }

    fn find(&self) -> ByMember {
        let mut by_member = ByMember::new();
        for state in self.engine.clusters(false) {
            let seats = state.seated().map(|(_, seat)| seat).filter(|seat| seat.control_plane);
            for address in seats.flat_map(|seat| seat.addresses.values().flatten()) {
                let names = names_of(&state);
                if !names.is_empty() {
                    by_member.insert(address.addr(), names);
                }
            }
        }
        by_member
    }
}
