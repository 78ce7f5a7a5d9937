//! A cluster with its hosts and operators: what one command reads and changes, and how it is stored.

use std::{collections::BTreeMap, sync::Arc};

use formwork_api::{
    ClusterId,
    vocabulary::{ClusterStatus, Role},
};
use jiff::Timestamp;

use super::{Cluster, settle::Survey};
use crate::{
    Changes, DamagedRecord, Refusal,
    catalog::olm::Chosen,
    check::{self, Finding},
    context::{decode, encode},
    deadline::earliest,
    host::{Host, Members},
    network::mesh::Mesh,
    operator::Operators,
};

/// Cheap to clone: the engine decides on a copy, and swaps it in once the difference is stored.
#[derive(Clone, Debug)]
pub struct ClusterState {
    cluster: Arc<Cluster>,
    pub hosts: Members,
    pub operators: Operators,
    /// Stored, because the checks stop when the install starts and their last results stand.
    pub(super) findings: Arc<[Finding]>,
    pub(super) survey: Arc<Survey>,
    /// Whether the cluster's record has changed since its hosts were judged.
    pub(super) edited: bool,
    pub(super) deadline: Option<Timestamp>,
    /// When the settings or the set of hosts last changed, after which hosts have new things to probe.
    pub(crate) stirred_at: Timestamp,
    /// When a node last spoke for the operators; nothing once they have been marked unknown.
    pub(super) operators_heard_at: Option<Timestamp>,
}

const CLUSTER: &str = "cluster";
const FINDINGS: &str = "findings";
const TIMES: &str = "times";
const OPERATORS: &str = "operators/";

impl ClusterState {
    pub(super) fn new(cluster: Cluster) -> Self {
        Self {
            stirred_at: cluster.updated_at,
            cluster: Arc::new(cluster),
            hosts: Members::default(),
            operators: Operators::default(),
            findings: Arc::new([]),
            survey: Arc::default(),
            edited: true,
            deadline: None,
            operators_heard_at: None,
        }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn id(&self) -> ClusterId {
        self.cluster.id
    }

    /// The cluster, to change.
    pub fn edit(&mut self, now: Timestamp) -> &mut Cluster {
        self.edited = true;
        let cluster = Arc::make_mut(&mut self.cluster);
        cluster.updated_at = now;
        cluster
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    pub fn mesh(&self) -> &Mesh {
        &self.survey.mesh
    }

    /// The OLM operators that will be installed, with all that they need.
    pub fn olm_operators(&self) -> Vec<Chosen> {
        self.cluster.settings.olm.resolve(self.cluster.has_one_control_plane())
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Host> + Clone {
        self.hosts.hosts().filter(move |host| host.effective_role() == role)
    }

    /// Whether too few workers leave the control plane no choice but to run workloads.
    pub fn masters_forced_schedulable(&self) -> bool {
        let enough = if self.cluster.is_kubernetes() { 1 } else { 2 };
        self.cluster.is_single_node_openshift() || self.with_role(Role::Worker).count() < enough
    }

    pub fn masters_schedulable(&self) -> bool {
        self.cluster.settings.schedulable_masters || self.masters_forced_schedulable()
    }

    /// Two control-plane nodes that can fence each other, and no arbiter.
    pub fn is_two_node_fenced(&self) -> bool {
        let fenced =
            |host: &&Host| host.settings.fencing.is_some() && matches!(host.role, Role::Master | Role::AutoAssign);
        self.cluster.settings.control_plane_count == 2
            && self.hosts.hosts().filter(fenced).count() == 2
            && self.hosts.hosts().all(|host| host.role != Role::Arbiter)
    }

    /// When [`Self::settle`] must run again, if nothing else happens first.
    pub fn deadline(&self) -> Option<Timestamp> {
        earliest(self.deadline, self.hosts.deadline())
    }

    /// Refuses a change to `what` unless the cluster is waiting for its install or for more hosts.
    pub fn require_editable(&self, what: &str) -> Result<(), Refusal> {
        let Cluster { name, status, .. } = self.cluster();
        if self.cluster.is_before_install() || matches!(status, ClusterStatus::AddingHosts | ClusterStatus::Unmonitored)
        {
            return Ok(());
        }
        let remedy = if *status == ClusterStatus::Installed { "" } else { "; reset it first" };
        Err(Refusal::Conflict(format!("cluster {name} is {status}, so {what} cannot change{remedy}")))
    }

    /// What must be stored to turn `before` into this; with no `before`, everything.
    pub fn changes_since(&self, before: Option<&Self>) -> Changes {
        let mut changes = Changes::default();
        if before.is_none_or(|old| !Arc::ptr_eq(&old.cluster, &self.cluster)) {
            changes.records.push((CLUSTER.into(), Some(encode(&self.cluster))));
        }
        if before.is_none_or(|old| !Arc::ptr_eq(&old.findings, &self.findings)) {
            changes.records.push((FINDINGS.into(), Some(encode(&check::to_stored(&self.findings)))));
        }
        let times = |state: &Self| (state.stirred_at, state.operators_heard_at);
        if before.is_some_and(|old| times(old) != times(self)) {
            changes.heartbeats.push((TIMES.into(), Some(encode(&times(self)))));
        }
        self.hosts.changes_since(before.map_or(&Members::default(), |old| &old.hosts), &mut changes);
        let operators = self.operators.changes_since(before.map_or(&Operators::default(), |old| &old.operators));
        changes.records.extend(operators.into_iter().map(|(key, body)| (format!("{OPERATORS}{key}"), body)));
        changes
    }

    /// The state that these records hold. Its hosts have no findings until it is settled.
    pub fn restore(mut records: BTreeMap<String, Vec<u8>>, earlier: Option<&Self>) -> Result<Self, DamagedRecord> {
        let cluster = records.remove(CLUSTER).ok_or_else(|| DamagedRecord::missing(CLUSTER))?;
        let mut state = Self::new(decode(CLUSTER, &cluster)?);
        if let Some(body) = records.remove(FINDINGS) {
            state.findings = check::cluster::from_stored(decode(FINDINGS, &body)?).into();
        }
        state.hosts = Members::restore(&mut records, earlier.map(|it| &it.hosts))?;
        if let Some(body) = records.remove(TIMES) {
            (state.stirred_at, state.operators_heard_at) = decode(TIMES, &body)?;
        }
        let operators = records.into_iter().filter_map(|(key, body)| Some((key.strip_prefix(OPERATORS)?.into(), body)));
        state.operators =
            Operators::restore(operators).map_err(|error| DamagedRecord::unreadable(OPERATORS, &error))?;
        Ok(state)
    }
}
