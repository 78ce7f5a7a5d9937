//! What the members' own vitals say is at fault, as the speaker reads them from the Nodes.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use formwork_api::node::{
    spec::{ClusterLayout, NodeLayout},
    vitals::{Activity, Vitals},
};
use formwork_triage::{Cluster, Fault, LONGEST_REBOOT_SECONDS, Member, Presence, Shape, triage};

use super::members::NodeObject;
use crate::node::Node;

#[derive(Clone, Debug, Default)]
pub struct Assessment {
    pub faults: Vec<Fault>,
    /// The members that restart services or reboot on purpose.
    pub restarting: BTreeSet<String>,
}

/// Since when each member has said that it restarts. One that has died meanwhile never takes that back.
#[derive(Default)]
pub struct Restarts(HashMap<String, Instant>);

/// `cluster` has only the members that are expected to work.
pub fn assess(node: &Node, cluster: &ClusterLayout, objects: &[NodeObject], restarts: &mut Restarts) -> Assessment {
    let mut all: HashMap<&str, Vitals> =
        objects.iter().filter_map(|it| Some((&*it.metadata.name, it.vitals()?))).collect();
    all.extend(node.report.borrow().facts.vitals.clone().map(|own| (&*node.me.name, own)));
    let activity = |name: &str| all.get(name).map(|vitals| vitals.activity).unwrap_or_default();
    let is_on_purpose = |name: &str| matches!(activity(name), Activity::Restarting | Activity::Rebooting);
    restarts.0.retain(|name, _| is_on_purpose(name));
    let mut restarting = BTreeSet::new();
    for member in cluster.members.iter().filter(|member| is_on_purpose(&member.name)) {
        let since = restarts.0.entry(member.name.clone()).or_insert_with(Instant::now);
        if since.elapsed() < Duration::from_secs(LONGEST_REBOOT_SECONDS.into()) {
            restarting.insert(member.name.clone());
        }
    }
    let mut layouts: Vec<&NodeLayout> = cluster.members.iter().collect();
    layouts.sort_by_key(|member| member.slot);
    let mut members = Vec::new();
    for NodeLayout { name, address, control_plane, .. } in layouts {
        let presence = match activity(name) {
            Activity::Rebooting if restarting.contains(name) => Presence::Excused,
            _ if *name == node.me.name => Presence::Reporting,
            _ => Presence::Unknown,
        };
        let vitals = all.get(name.as_str());
        members.push(Member {
            name,
            address: *address,
            control_plane: *control_plane,
            presence,
            vitals,
            clock_fault: None,
        });
    }
    let shape = Shape::of(&node.spec.cluster);
    let faults = triage(&Cluster { members, shape, vips: &cluster.vips, api_url: &cluster.api_url() });
    Assessment { faults, restarting }
}
