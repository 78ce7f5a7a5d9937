//! Decides from claims, volumes and the nodes' reports what is to be written, and what each node is to do. No I/O.

use std::collections::BTreeMap;

use formwork_api::node::{add_ons::AddOn, spec::ClusterLayout};
use serde_json::{Value, json};

use super::objects::{Claim, Class, FINALIZER, MADE, PROVISIONER, SELECTED_NODE, Volume, size_text};
use crate::add_ons::{
    nodes::{Held, NodeView, Order, Orders, Task, VolumeReport, VolumeState},
    objects::{Metadata, Warning},
};

pub const VOLUMES: &str = "/api/v1/persistentvolumes";
const RESIZE_PENDING: &str = "FileSystemResizePending";

pub struct Objects<'a> {
    pub cluster: &'a ClusterLayout,
    pub classes: &'a [Class],
    pub claims: &'a [Claim],
    pub volumes: &'a [Volume],
    pub nodes: &'a BTreeMap<String, NodeView>,
    pub now: &'a str,
}

#[derive(Debug, PartialEq)]
pub enum Write {
    CreateVolume(Value),
    Merge { path: String, patch: Value },
    DeleteVolume { name: String, uid: String },
}

#[derive(Debug, Default)]
pub struct Plan {
    pub writes: Vec<Write>,
    /// By node.
    pub orders: BTreeMap<String, Orders>,
    /// What further volumes may take on each node, once those orders are carried out.
    pub room: BTreeMap<String, u64>,
    pub warnings: Vec<Warning>,
    /// Each after a key that stays the same for as long as the trouble does.
    pub troubles: Vec<(String, String)>,
    /// The volumes that nodes have and the cluster does not know, each as `NAME on NODE`.
    pub strays: Vec<String>,
}

struct Planner<'a> {
    objects: &'a Objects<'a>,
    plan: Plan,
}

pub fn plan(objects: &Objects<'_>) -> Plan {
    let mut planner = Planner { objects, plan: Plan::default() };
    let ours = || objects.volumes.iter().filter_map(|volume| Some((volume, volume.node()?)));
    for member in &objects.cluster.members {
        let Some(report) = planner.report_of(&member.name) else { continue };
        let room = if report.obstacle.is_none() { report.room } else { 0 };
        planner.plan.room.insert(member.name.clone(), room);
        let is_stray = |(name, held): &(&String, &Held)| {
            held.state != VolumeState::Erased && !objects.volumes.iter().any(|volume| volume.metadata.name == **name)
        };
        for (name, _) in report.volumes.iter().filter(is_stray) {
            planner.plan.strays.push(format!("{name} on {}", member.name));
            if let Some(claim) = objects.claims.iter().find(|claim| claim.spec.volume_name == *name) {
                planner.note_failure(name, &claim.metadata, &member.name, "has lost its PersistentVolume");
            }
        }
    }
    // What is promised already comes before what is newly asked for.
    for (volume, node) in ours().filter(|(volume, _)| volume.metadata.annotation(MADE).is_none()) {
        let reserved = planner.held(volume, node).map_or(0, |held| held.reserved);
        let room = planner.plan.room.entry(node.into()).or_default();
        *room = room.saturating_sub(volume.spec.capacity.bytes().saturating_sub(reserved));
    }
    ours().for_each(|(volume, node)| planner.look_after(volume, node));
    if objects.cluster.add_ons.has(AddOn::LocalStorage) {
        let mut claims: Vec<&Claim> = objects.claims.iter().collect();
        claims.sort_by_key(|claim| &claim.metadata.creation_timestamp);
        claims.into_iter().for_each(|claim| planner.provision(claim));
    }
    planner.plan
}

impl<'a> Planner<'a> {
    fn report_of(&self, node: &str) -> Option<&'a VolumeReport> {
        self.objects.nodes.get(node)?.volumes.as_ref()
    }

    fn held(&self, volume: &Volume, node: &str) -> Option<&'a Held> {
        self.report_of(node)?.volumes.get(&volume.metadata.name)
    }

    fn warn(&mut self, claim: &Claim, reason: &'static str, message: String) {
        self.plan.warnings.push(Warning {
            kind: "PersistentVolumeClaim",
            about: claim.metadata.clone(),
            reason,
            message,
        });
    }

    /// `why` is the end of a sentence about the volume.
    fn note_failure(&mut self, volume: &str, claim: &Metadata, node: &str, why: &str) {
        let trouble = format!("the volume {volume} of the claim {}, on {node}, {why}", claim.full_name());
        if let Some(claim) = self.objects.claims.iter().find(|it| it.metadata.uid == claim.uid) {
            self.warn(claim, "VolumeFailed", trouble.clone());
        }
        self.plan.troubles.push((volume.into(), trouble));
    }

    fn merge_volume(&mut self, volume: &Volume, patch: Value) {
        self.plan.writes.push(Write::Merge { path: format!("{VOLUMES}/{}", volume.metadata.name), patch });
    }

    /// Gives the room that the node has, if that is too little.
    fn take_room(&mut self, node: &str, bytes: u64) -> Result<(), u64> {
        let room = self.plan.room.entry(node.into()).or_default();
        *room = room.checked_sub(bytes).ok_or(*room)?;
        Ok(())
    }

    fn look_after(&mut self, volume: &Volume, node: &str) {
        let metadata = &volume.metadata;
        let held = self.held(volume, node);
        let is_to_be_erased = volume.goes_with_its_claim() && volume.status.phase == "Released";
        let is_erased = held.is_some_and(|held| held.state == VolumeState::Erased);
        // The data on a machine that is no member any more is out of reach, and stays there.
        let is_over = is_to_be_erased && (is_erased || self.objects.cluster.member(node).is_none());
        let may_yet_be_erased = volume.goes_with_its_claim() && volume.status.phase != "Available" && !is_over;
        if is_over && metadata.deletion_timestamp.is_none() {
            self.plan.writes.push(Write::DeleteVolume { name: metadata.name.clone(), uid: metadata.uid.clone() });
        } else if metadata.deletion_timestamp.is_some() && !may_yet_be_erased {
            let others: Vec<&String> = metadata.finalizers.iter().filter(|it| *it != FINALIZER).collect();
            if others.len() < metadata.finalizers.len() {
                let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "finalizers": others}});
                self.merge_volume(volume, patch);
            }
        }
        let is_made = metadata.annotation(MADE).is_some();
        if !is_made && held.is_some_and(|held| held.bytes > 0) {
            self.merge_volume(volume, json!({"metadata": {"annotations": {MADE: "true"}}}));
        }
        let mut bytes = volume.spec.capacity.bytes();
        let claim = self.objects.claims.iter().find(|claim| claim.metadata.uid == volume.spec.claim_ref.uid);
        if let Some(held) = held.filter(|held| held.bytes > 0) {
            bytes = claim.map_or(bytes, |claim| self.resize(volume, node, claim, held));
        }
        if let Some(VolumeState::Failed(why)) = held.map(|held| &held.state) {
            self.note_failure(&metadata.name, &volume.spec.claim_ref, node, why);
        } else if claim.is_some() && self.objects.cluster.member(node).is_none() {
            self.note_failure(&metadata.name, &volume.spec.claim_ref, node, "is on a machine that is no member");
        }
        let task = match (is_to_be_erased, is_made) {
            (true, _) => Task::Erase,
            (false, true) => Task::Keep,
            (false, false) => Task::Make,
        };
        let order = Order { task, bytes, claim: volume.spec.claim_ref.full_name() };
        self.plan.orders.entry(node.into()).or_default().insert(metadata.name.clone(), order);
    }

    /// Gives the size to order. The volume and its claim show a size only once its file system has it.
    fn resize(&mut self, volume: &Volume, node: &str, claim: &Claim, held: &Held) -> u64 {
        let size = json!({"storage": size_text(held.bytes)});
        if held.bytes > volume.spec.capacity.bytes() {
            self.merge_volume(volume, json!({"spec": {"capacity": size}}));
        }
        let mut conditions = claim.status.conditions.clone();
        conditions.retain(|condition| condition["type"] != RESIZE_PENDING);
        let says_pending = conditions.len() < claim.status.conditions.len();
        let is_pending = held.state == VolumeState::AwaitsPods && held.reserved > held.bytes;
        if claim.status.phase == "Bound" && (held.bytes > claim.status.capacity.bytes() || is_pending != says_pending) {
            let message = format!("{node} cannot grow a file system that is in use: delete the pods that use this one");
            let pending = json!({"type": RESIZE_PENDING, "status": "True", "lastTransitionTime": self.objects.now, "message": message});
            conditions.extend(is_pending.then_some(pending));
            let patch = json!({"status": {"capacity": size, "conditions": conditions}});
            self.plan.writes.push(Write::Merge { path: format!("{}/status", claim.path()), patch });
        }
        let further = claim.bytes().saturating_sub(held.reserved);
        match self.take_room(node, further) {
            Ok(()) => held.reserved + further,
            Err(room) => {
                let [wanted, most] = [claim.bytes(), held.reserved + room].map(size_text);
                self.warn(
                    claim,
                    "VolumeResizeFailed",
                    format!("it asks for {wanted}, and on {node} it can grow to {most}"),
                );
                held.reserved
            }
        }
    }

    fn provision(&mut self, claim: &Claim) {
        let Objects { classes, volumes, .. } = self.objects;
        let is_its_class = |class: &&Class| class.metadata.name == claim.spec.storage_class_name;
        let Some(class) = classes.iter().find(is_its_class).filter(|class| class.provisioner == PROVISIONER) else {
            return;
        };
        let has_volume =
            !claim.spec.volume_name.is_empty() || volumes.iter().any(|it| it.metadata.name == claim.volume_name());
        if has_volume || claim.metadata.deletion_timestamp.is_some() {
            return;
        }
        let wanted = size_text(claim.bytes());
        let why = match (claim.obstacle(class), claim.metadata.annotation(SELECTED_NODE)) {
            (Some(obstacle), _) => obstacle.to_owned(),
            (None, Some(node)) => match self.take_room(node, claim.bytes()) {
                Ok(()) => return self.plan.writes.push(Write::CreateVolume(claim.new_volume(class, node))),
                Err(room) => {
                    // This has the scheduler choose again.
                    let patch = json!({"metadata": {"annotations": {SELECTED_NODE: null}}});
                    self.plan.writes.push(Write::Merge { path: claim.path(), patch });
                    format!("it asks for {wanted}, and {node} has room for {}", size_text(room))
                }
            },
            (None, None) => match self.why_no_node_fits(claim) {
                Some(why) => why,
                None => return,
            },
        };
        self.warn(claim, "ProvisioningFailed", why);
    }

    fn why_no_node_fits(&mut self, claim: &Claim) -> Option<String> {
        let members = self.objects.cluster.members.iter().filter(|member| member.schedulable);
        let reports = members.filter_map(|member| Some((&member.name, self.report_of(&member.name)?)));
        let (node, report) = reports.max_by_key(|(node, report)| (report.obstacle.is_none(), self.plan.room[*node]))?;
        if let Some(obstacle) = &report.obstacle {
            let why = format!("no node can make volumes: {node} {obstacle}");
            if self.plan.troubles.iter().all(|(_, known)| *known != why) {
                self.plan.troubles.push((String::new(), why.clone()));
            }
            return Some(why);
        }
        let room = self.plan.room[node];
        let [wanted, most] = [claim.bytes(), room].map(size_text);
        (room < claim.bytes())
            .then(|| format!("it asks for {wanted}, and the most that a node has room for is {most}, on {node}"))
    }
}

#[cfg(test)]
mod tests;
