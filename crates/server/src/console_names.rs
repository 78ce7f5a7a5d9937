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

type ByMember = HashMap<IpAddr, Arc<[String]>>;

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
        by_member.get(&peer.to_canonical()).map(|names| names.to_vec()).unwrap_or_default()
    }

    fn find(&self) -> ByMember {
        let mut claims = Vec::new();
        for state in self.engine.clusters(false) {
            let names: Arc<[String]> = names_of(&state).into();
            if names.is_empty() {
                continue;
            }
            for entry in state.hosts.iter() {
                let seat = entry.host.seat().filter(|seat| seat.control_plane);
                let addresses = seat.into_iter().flat_map(|seat| seat.addresses.values().flatten());
                claims.extend(addresses.map(|address| (entry.contact.checked_in_at, address.addr(), names.clone())));
            }
        }
        // Machines that were installed anew still have their addresses in the old cluster, so the last to call counts.
        claims.sort_by_key(|(heard_at, ..)| *heard_at);
        claims.into_iter().map(|(_, address, names)| (address, names)).collect()
    }
}
