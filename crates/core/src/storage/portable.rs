//! A cluster's records apart from any store: as its control-plane nodes carry them, so that another server can adopt it,
//! and as a deletion sets them aside, so that it can be undone.

use std::{collections::BTreeMap, sync::Arc};

use formwork_api::vocabulary::{ClusterStatus, Severity};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{FINDINGS, OPERATORS, Records, TIMES};
use crate::{
    Changes, Context, DamagedRecord, FileChange, Refusal, file,
    model::{
        ClusterState, Contact, HostEntry, HostKey, Hosts, InfraEnv, InfraEnvState, NODE_SILENCE, RestoreStep, Work,
    },
    record::encode,
    value::Secret,
};

/// Records of these kinds are worked out again, or reported again.
const LEFT_OUT: [&str; 5] = [FINDINGS, TIMES, OPERATORS, "connectivity/", "scan/"];

#[derive(Default, Serialize, Deserialize)]
pub struct PortableCluster {
    /// By their keys, as they are stored.
    records: BTreeMap<String, String>,
    pub infra_envs: Vec<InfraEnv>,
    /// Its keys and its manifests, by their files' names.
    pub files: BTreeMap<String, String>,
}

fn as_text(changes: Changes) -> BTreeMap<String, String> {
    let all = changes.records.into_iter().chain(changes.heartbeats);
    let kept = all.filter(|(key, _)| !LEFT_OUT.iter().any(|kind| key.starts_with(kind)));
    kept.filter_map(|(key, body)| Some((key, String::from_utf8(body?).ok()?))).collect()
}

/// A host counts as silent until it calls, and what it said before shows nothing.
fn unheard(mut entry: HostEntry, now: Timestamp) -> HostEntry {
    entry.contact = Contact { checked_in_at: now.saturating_sub(NODE_SILENCE).unwrap_or(now), clock_offset: None };
    let host = entry.edit(now);
    host.reports.generation = None;
    host.ahead_at = None;
    entry
}

impl PortableCluster {
    fn records(&self) -> Records {
        self.records.iter().map(|(key, body)| (key.clone(), body.clone().into())).collect()
    }

    pub fn state(&self) -> Result<ClusterState, DamagedRecord> {
        ClusterState::restore(self.records(), None)
    }
}

impl InfraEnvState {
    /// One that was deleted, or that another server had.
    pub fn revive(infra_env: InfraEnv, context: &mut Context<'_>) -> Self {
        context.infra_env_event(&infra_env, "infra_env_registered", "was brought back with its cluster.");
        Self::new(infra_env)
    }

    /// Lets go of a host that an adopted cluster has as a member.
    pub fn release_member(&mut self, key: HostKey) -> Result<(), Refusal> {
        self.hosts.remove(key).map(drop)
    }
}

impl ClusterState {
    /// For its nodes. It holds nothing that gives access to this server, and no files yet.
    pub fn portable(&self, mut infra_envs: Vec<InfraEnv>) -> PortableCluster {
        let mut state = self.clone();
        let cluster = Arc::make_mut(&mut state.cluster);
        cluster.policy = Default::default();
        cluster.install.join_tokens.clear();
        cluster.snapshots.stored.clear();
        cluster.snapshots.arriving.clear();
        state.hosts.retain(|host| !host.is_outside());
        infra_envs.iter_mut().for_each(|infra_env| infra_env.signing_key = Secret::default());
        PortableCluster { records: as_text(state.changes_since(None)), infra_envs, files: BTreeMap::new() }
    }

    /// The cluster that a node's record describes, for a server that has never known it. `snapshot_key` is the node's.
    pub fn adopted(
        portable: &PortableCluster,
        snapshot_key: Option<Secret>,
        context: &mut Context<'_>,
    ) -> Result<Self, Refusal> {
        let mut state = portable.state().map_err(|error| Refusal::invalid("record", error.to_string()))?;
        let now = context.now;
        if !state.cluster().is_managed() {
            return Err(Refusal::invalid("record", "is from before the install ended: install the cluster again"));
        }
        for entry in state.hosts.recorded().cloned().collect::<Vec<_>>() {
            state.hosts.put(unheard(entry, now));
        }
        let keys = &mut state.edit(now).snapshots.inherited_keys;
        keys.extend(snapshot_key.filter(|key| !keys.contains(key)));
        state.edit(now).snapshots.adopted_at = Some(now);
        state.planned_mut().adopted_at = Some(now);
        // The snapshot was on the other server, and nothing has been stopped for it yet.
        let lacks_snapshot = |work: &Work| matches!(work, Work::Restore(it) if it.step == RestoreStep::Staging);
        state.cancel_where(lacks_snapshot, "The cluster has another server now.", context);
        for (name, content) in &portable.files {
            context.put_file(name.clone(), content.clone().into());
        }
        let message =
            format!("Cluster {} was adopted, from the record that one of its nodes holds.", state.cluster().name);
        context.cluster_event(state.id(), "cluster_adopted", Severity::Warning, message);
        Ok(state)
    }

    /// Replaces this record with a node's, unless this one knows all that the node does. Tells whether it did.
    ///
    /// What is the server's own stays: who may do what, the snapshots that it holds, and every revocation.
    pub fn take_over(
        &mut self,
        portable: &PortableCluster,
        snapshot_key: Option<Secret>,
        context: &mut Context<'_>,
    ) -> Result<bool, Refusal> {
        let theirs = Self::adopted(portable, None, &mut context.scratch())?;
        let is_known = self.cluster().history().includes(theirs.cluster().history().end());
        if is_known && self.cluster().deleted_at.is_none() {
            if self.cluster().install.attempt != theirs.cluster().install.attempt || !self.cluster().is_managed() {
                let fault = format!("{} has been reset since this node last heard from it", self.cluster().name);
                return Err(Refusal::Conflict(fault));
            }
            return Ok(false);
        }
        context.files.extend(self.cluster().manifests.iter().map(|it| FileChange::Delete { name: it.file() }));
        context.files.push(FileChange::DeleteFolder { prefix: file::GENERATED.into() });
        let own = std::mem::replace(self, Self::adopted(portable, snapshot_key, context)?);
        let cluster = self.edit(context.now);
        cluster.policy = own.cluster().policy.clone();
        cluster.snapshots.stored.clone_from(&own.cluster().snapshots.stored);
        cluster.snapshots.arriving.clone_from(&own.cluster().snapshots.arriving);
        let revoked: Vec<_> = own.kubeconfigs().filter(|issued| issued.is_revoked()).collect();
        self.merge_kubeconfigs(revoked.into_iter(), context);
        self.operators = own.operators;
        Ok(true)
    }

    /// Call it before [`Self::delete`], with the infra-envs that name the cluster or hold its hosts.
    pub fn keep_for_undelete(&self, infra_envs: Vec<InfraEnv>, context: &mut Context<'_>) {
        // A host on which nothing is installed registers again by itself, and a stock one returns to its infra-env.
        let is_named_by = |entry: &HostEntry| {
            infra_envs.iter().any(|it| it.id == entry.host.key.infra_env && it.cluster == Some(self.id()))
        };
        let mut hosts = Hosts::default();
        for entry in self.hosts.recorded().filter(|entry| !entry.host.is_before_install()) {
            if entry.host.runs_own_agent() || is_named_by(entry) {
                hosts.put(entry.clone());
            }
        }
        let mut changes = Changes::default();
        hosts.changes_since(&Hosts::default(), &mut changes);
        let kept = PortableCluster { records: as_text(changes), infra_envs, files: BTreeMap::new() };
        context.put_file(file::DELETED.into(), encode(&kept));
    }

    /// `kept` is the content of [`file::DELETED`], which a cluster that release 0.1.0 deleted lacks.
    pub fn undelete(&mut self, kept: Option<&PortableCluster>, context: &mut Context<'_>) -> Result<(), Refusal> {
        let name = self.cluster().name.clone();
        if self.cluster().deleted_at.is_none() {
            return Ok(());
        }
        if kept.is_none() && self.cluster().is_kubernetes() && self.cluster().status == ClusterStatus::Installed {
            let fault =
                format!("the members of {name} were not kept: run `formwork cluster adopt` on one of its nodes");
            return Err(Refusal::Conflict(fault));
        }
        let mut records = kept.map(PortableCluster::records).unwrap_or_default();
        let hosts = Hosts::restore(&mut records, None).map_err(|error| Refusal::Conflict(error.to_string()))?;
        hosts.recorded().for_each(|entry| self.hosts.put(unheard(entry.clone(), context.now)));
        self.edit(context.now).deleted_at = None;
        context.files.push(FileChange::Delete { name: file::DELETED.into() });
        context.cluster_event(self.id(), "cluster_undeleted", Severity::Info, format!("Cluster {name} was undeleted."));
        Ok(())
    }
}
