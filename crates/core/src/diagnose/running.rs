//! What the nodes of a running cluster of Formwork's own say is wrong with it.

use formwork_api::formation;
use formwork_triage::Fault;

use super::{Finding, cluster::names_of};
use crate::{
    Context,
    kubernetes::{DataLoss, Stall},
    model::{ClusterState, Operation, RestoreStep, Work},
};

/// A code of `formwork network findings`, with a summary and advice.
type Kind = (&'static str, &'static str, &'static str);

/// Faults that keep applications from working as they were meant to, and that no operator shows.
const UNFOLLOWED: [Kind; 4] = [
    ("NO_NODE_FOR_PODS", "No node takes pods", "Resume or add a worker, or let the control plane run pods."),
    ("IMAGES_NOT_IMPORTED", "A node lacks images that were loaded", "Mend the cause, and load the archive again."),
    (
        "SPEC_REJECTED",
        "A node does not follow the cluster's settings",
        "Update its agent, or read `formwork host logs HOST`.",
    ),
    ("MANIFEST_NOT_APPLIED", "A manifest is not applied", "Correct the manifest, and apply it again."),
];

/// The like, which most faults of a node bring about too.
const UNFOLLOWED_ON_WELL_NODES: [Kind; 4] = [
    (
        "POLICIES_NOT_FOLLOWED",
        "The NetworkPolicies are not in force on every node",
        "Read `formwork host logs HOST` of that node.",
    ),
    ("LINKS_NOT_APPLIED", "A node cannot set up its links", "Mend what the evidence names. Its agent keeps trying."),
    (
        "MTU_DRIFT",
        "Full-size packets do not pass on one of the networks",
        "Give that link and its switch port the network's MTU.",
    ),
    (
        "CERTIFICATES_EXPIRING",
        "A node has not renewed its certificates",
        "Read `formwork host logs HOST` of that node.",
    ),
];

/// The beginnings of the codes that need attention, though applications work.
const WARNINGS: [&str; 7] = [
    "SNAPSHOT_",
    "UPGRADE_STOPPED",
    "AGENT_UPDATE_STOPPED",
    "ROTATION_STOPPED",
    "CHANGE_TAKEN_BACK",
    "VIPS_REFUSED",
    "IN_MAINTENANCE",
];

#[derive(Default)]
pub(super) struct Running {
    pub of_nodes: Vec<Finding>,
    pub unfollowed: Vec<Finding>,
    pub warnings: Vec<String>,
}

impl Running {
    pub fn of(state: &ClusterState, context: &Context<'_>) -> Self {
        if state.require_running().is_err() || state.is_behind(context.now) {
            return Self::default();
        }
        let mut of_nodes = Vec::from_iter(state.data_loss(context.now).map(of_data_loss));
        of_nodes
            .extend(state.node_faults(context.now, context.up_since).into_iter().map(|fault| of_fault(state, fault)));
        let all = state.formation_findings(context.now);
        let mut unfollowed = of_kinds(&all, &UNFOLLOWED);
        let mut stalls = state.stalls(context.now);
        if of_nodes.is_empty() {
            unfollowed.extend(of_kinds(&all, &UNFOLLOWED_ON_WELL_NODES));
        } else {
            // An operation waits while a node has a fault.
            stalls.retain(|stall| stall.host.is_some());
        }
        of_nodes.extend(stalls.into_iter().map(of_stall));
        let is_warning = |finding: &formation::Finding| WARNINGS.iter().any(|code| finding.code.starts_with(code));
        let warnings = all.into_iter().filter(is_warning).map(|finding| finding.message).collect();
        Self { of_nodes, unfollowed, warnings }
    }
}

/// While a restore has the control plane stopped or starting, all that the nodes and the operators say follows from that.
pub(super) fn restore_under_way(state: &ClusterState, context: &Context<'_>) -> Option<Vec<Finding>> {
    let has_stopped_nodes = |operation: &&Operation| match &operation.work {
        Work::Restore(restore) => !matches!(restore.step, RestoreStep::Staging | RestoreStep::TakingPrecaution(_)),
        _ => false,
    };
    let Operation { id, message, .. } = state.planned().running().find(has_stopped_nodes)?;
    let restore = Finding {
        summary: "A snapshot is being restored".into(),
        advice: format!("Follow it with `formwork cluster operations {} --wait`.", state.cluster().name),
        evidence: vec![format!("operation {id}: {message}")],
        ..Finding::default()
    };
    Some([restore].into_iter().chain(state.stalls(context.now).into_iter().map(of_stall)).collect())
}

fn of_kinds(all: &[formation::Finding], kinds: &[Kind]) -> Vec<Finding> {
    let of_kind = |&(code, summary, advice): &Kind| {
        let evidence: Vec<String> = all.iter().filter(|it| it.code == code).map(|it| it.message.clone()).collect();
        let is_found = !evidence.is_empty();
        is_found.then(|| Finding { summary: summary.into(), advice: advice.into(), evidence, ..Finding::default() })
    };
    kinds.iter().filter_map(of_kind).collect()
}

fn of_data_loss(loss: DataLoss<'_>) -> Finding {
    Finding {
        summary: loss.summary,
        advice: format!("{}.", loss.advice),
        evidence: loss.evidence,
        node: loss.affected.into_iter().flat_map(names_of).collect(),
        same_as: Some("etcd-no-quorum"),
        since: None,
        outranks_probes: true,
    }
}

fn of_fault(state: &ClusterState, Fault { hosts, summary, advice, evidence, .. }: Fault) -> Finding {
    let named = state.hosts.hosts().filter(|host| hosts.iter().any(|name| *name == host.name()));
    let node = named.flat_map(names_of).collect();
    Finding { summary, advice, evidence, node, outranks_probes: true, ..Finding::default() }
}

fn of_stall(Stall { host, summary, advice, evidence }: Stall<'_>) -> Finding {
    let node = host.map(names_of).unwrap_or_default();
    Finding { summary, advice: advice + ".", evidence: vec![evidence], node, ..Finding::default() }
}
