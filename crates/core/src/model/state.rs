//! A cluster with its hosts and operators: what one command reads and changes.

use std::{collections::BTreeSet, sync::Arc};

use formwork_api::{
    ClusterId,
    vocabulary::{ClusterStatus, Role},
};
use formwork_operator_api::Operators;
use jiff::Timestamp;

use super::{Cluster, Finding, Host, Hosts, IssuedKubeconfig, Planned, Seat, mesh::Mesh};
use crate::{Refusal, catalog::olm::Chosen, deadline::earliest};

/// Cheap to clone: the engine decides on a copy, and swaps it in once the difference is stored.
#[derive(Clone, Debug)]
pub struct ClusterState {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) planned: Arc<Planned>,
    /// Oldest first. Read them with [`ClusterState::kubeconfigs`].
    pub(crate) kubeconfigs: Arc<Vec<IssuedKubeconfig>>,
    pub hosts: Hosts,
    pub operators: Operators,
    /// Stored once it has a host, because the checks stop when the install starts and their last results stand.
    pub(crate) findings: Arc<[Finding]>,
    pub(crate) survey: Arc<Survey>,
    /// Whether the cluster's record has changed since its hosts were judged.
    pub(crate) edited: bool,
    pub(crate) deadline: Option<Timestamp>,
    /// When the settings or the set of hosts last changed, after which hosts have new things to probe.
    pub(crate) changed_at: Timestamp,
    /// When a node last spoke for the operators; nothing once they have been marked unknown.
    pub(crate) operators_heard_at: Option<Timestamp>,
    /// Whether anything that node specs are made from may have changed since the planner last looked.
    pub(crate) specs_may_differ: bool,
    /// It was read from records of an earlier format, and has not been settled and stored since.
    pub(crate) is_migrated: bool,
}

/// What hosts' checks need to know about the other hosts.
#[derive(Debug, Default)]
pub(crate) struct Survey {
    pub hosts: usize,
    /// Of what roles and the machine network are worked out from.
    pub hardware_digest: u64,
    /// Of the names that users gave hosts.
    pub names_digest: u64,
    /// Of which hosts can answer.
    pub present_digest: u64,
    /// Of who reaches whom.
    pub links_digest: u64,
    pub mesh: Mesh,
    pub shared_names: BTreeSet<String>,
}

impl ClusterState {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self {
            changed_at: cluster.updated_at,
            cluster: Arc::new(cluster),
            hosts: Hosts::default(),
            operators: Operators::default(),
            findings: Arc::new([]),
            survey: Arc::default(),
            edited: true,
            deadline: None,
            operators_heard_at: None,
            planned: Arc::default(),
            kubeconfigs: Arc::default(),
            specs_may_differ: true,
            is_migrated: false,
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
        self.specs_may_differ = true;
        let cluster = Arc::make_mut(&mut self.cluster);
        cluster.updated_at = now;
        cluster
    }

    pub fn planned(&self) -> &Planned {
        &self.planned
    }

    pub(crate) fn planned_mut(&mut self) -> &mut Planned {
        self.specs_may_differ = true;
        Arc::make_mut(&mut self.planned)
    }

    /// Every host that has a seat, in the order of their ids.
    pub fn seated(&self) -> impl Iterator<Item = (&Host, &Seat)> + Clone {
        self.hosts.hosts().filter_map(|host| Some((host, host.seat()?)))
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    pub fn mesh(&self) -> &Mesh {
        &self.survey.mesh
    }

    /// The OLM operators that will be installed, with all that they need.
    pub fn olm_operators(&self) -> Vec<Chosen> {
        self.cluster.spec.openshift().olm.resolve(self.cluster.has_one_control_plane())
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Host> + Clone {
        self.hosts.hosts().filter(move |host| host.effective_role() == role)
    }

    /// Whether too few workers leave the control plane no choice but to run workloads.
    pub fn masters_forced_schedulable(&self) -> bool {
        let enough = self.cluster.traits().workers_for_all_pods;
        self.cluster.is_single_node_openshift() || self.with_role(Role::Worker).count() < enough
    }

    pub fn masters_schedulable(&self) -> bool {
        self.cluster.spec.schedulable_masters || self.masters_forced_schedulable()
    }

    /// Two control-plane nodes that can fence each other, and no arbiter.
    pub fn is_two_node_fenced(&self) -> bool {
        let fenced =
            |host: &&Host| host.settings.fencing.is_some() && matches!(host.role, Role::Master | Role::AutoAssign);
        self.cluster.spec.control_plane_count == 2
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
}
