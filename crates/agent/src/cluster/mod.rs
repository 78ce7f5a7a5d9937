//! What is done for the cluster as a whole, by one control-plane node at a time: the speaker.
//!
//! The speaker creates the cluster's first objects, follows the user's manifests, signs workers' certificates, labels
//! and drains nodes, lets leaving members go, takes snapshots, runs the add-ons' controllers and keeps the operators. It
//! is chosen through a Lease, so all this goes on while the Formwork server is away. Every chore may safely be done
//! twice.

mod cluster_version;
pub mod departure;
mod dns;
mod drain;
mod faults;
mod lease;
pub mod manifests;
pub mod members;
mod objects;
mod observe;
mod operators;
mod publish;
mod schedule;
mod signer;
pub mod survey;
mod versions;
mod volumes;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use formwork_api::{
    node::spec::Phase,
    operator::{ConditionStatus, Observed, OperatorReport},
};
use tokio::{sync::watch, time::sleep};
use tracing::info;

use self::{
    lease::Role,
    observe::{Memory, Observer},
};
use crate::{
    Complaint,
    add_ons::{self, Standings},
    kubernetes::Api,
    node::{CurrentNode, Node, certificates::Leaf, health::local_api, update},
};

pub async fn run(current: CurrentNode) {
    let may_speak = |node: &Node| node.me.control_plane && node.me.phase != Phase::Leaving;
    let take_part = |node: Arc<Node>| {
        let current = current.clone();
        async move {
            fall_silent(&node);
            if may_speak(&node) {
                let api = Api::new(local_api(), &node.state, Leaf::Agent.path(&node));
                drop(node);
                follow_role(current, &api).await;
            }
        }
    };
    current.clone().rerun_on_change(may_speak, take_part).await;
}

async fn follow_role(current: CurrentNode, api: &Api) {
    let (role, mut roles) = watch::channel(Role::Quiet);
    let act = async {
        loop {
            let role = *roles.borrow_and_update();
            tokio::select! {
                () = act_as(role, current.clone(), api) => {}
                _ = roles.changed() => {}
            }
        }
    };
    tokio::join!(lease::contend(current.clone(), api, role), act);
}

/// Takes out of the report what only the speaker can know.
fn fall_silent(node: &Node) {
    update(&node.report, |report| {
        report.operators.clear();
        report.drains.clear();
        report.facts.manifest_faults.clear();
        report.facts.kept_objects.clear();
        report.facts.manifests_judged_in = None;
        report.facts.nodes_followed_in = None;
        report.facts.snapshots.taking_fault = None;
    });
}

/// Never returns.
async fn act_as(role: Role, current: CurrentNode, api: &Api) {
    fall_silent(&current.peek());
    match role {
        Role::Quiet => std::future::pending().await,
        Role::Witness => watch_operators(current, None, &Standings::default()).await,
        Role::Speaker => {
            info!("this node speaks for the cluster");
            let apply_objects = async {
                objects::create_own(api).await;
                manifests::run(current.clone(), api).await;
            };
            let standings = Standings::default();
            tokio::join!(
                apply_objects,
                Box::pin(add_ons::run_for_cluster(current.clone(), api, &standings)),
                dns::run(current.clone(), api),
                signer::run(current.clone(), api),
                schedule::run(current.clone(), api),
                departure::run(current.clone(), api),
                watch_operators(current.clone(), Some(api), &standings)
            );
        }
    }
}

/// Without `api`, no API server answers anywhere, and only the Formwork server can be told.
async fn watch_operators(mut current: CurrentNode, api: Option<&Api>, add_ons: &Standings) {
    let mut labelling = Complaint::default();
    let mut publishing = Complaint::default();
    // The operators that have been whole at some time. Trouble with the others is still the install.
    let mut rolled_out: BTreeSet<String> = match api {
        Some(api) => publish::rolled_out(api).await,
        None => formwork_api::node::NODE_OPERATORS.iter().map(|&name| name.into()).collect(),
    };
    let memory = parking_lot::Mutex::new(Memory::new(&rolled_out));
    let mut restarts = faults::Restarts::default();
    loop {
        let node = &*current.get();
        // A member that is on its way in or out is not expected to work.
        let mut cluster = node.spec.cluster.clone();
        cluster.members.retain(|member| member.phase == Phase::Settled);
        let was_whole = rolled_out.len() == formwork_api::node::NODE_OPERATORS.len();
        let observation = Observer { node, cluster: &cluster, memory: &memory, was_whole }.observe(api).await;
        let objects = observation.nodes.as_deref().unwrap_or_default();
        // During a restore the Nodes hold no current vitals, and the stopped services would read as blocked ports.
        let assessment = match was_whole && node.spec.cluster.running_restore().is_none() {
            true => faults::assess(node, &cluster, objects, &mut restarts),
            false => faults::Assessment::default(),
        };
        let mut reports = operators::judge(&cluster, &observation, &assessment, &rolled_out);
        rolled_out
            .extend(reports.iter().filter(|report| !report.versions.is_empty()).map(|report| report.name.clone()));
        let installing = rolled_out.len() < reports.len();
        reports
            .extend(add_ons.lock().iter().map(|(&add_on, standing)| operators::of_add_on(&cluster, add_on, standing)));
        let mut is_calm = api.is_some() && reports.iter().all(is_at_rest) && !memory.lock().has_doubts();
        if let Some(api) = api {
            let is_followed = labelling.note("label the nodes", members::reconcile(node, api, objects).await);
            if is_followed == Some(true) && observation.nodes_are_fresh {
                node.note_facts(|facts| facts.nodes_followed_in = Some(node.spec.generation));
            } else {
                is_calm = false;
            }
            // In the cluster first: whoever hears from the server that it is installed finds the same there.
            let publish = async {
                publish::write(api, &reports).await?;
                cluster_version::write(api, &cluster, &reports).await
            };
            let published = tokio::time::timeout(Duration::from_secs(3), publish).await;
            let published = published.unwrap_or_else(|late| Err(late.into()));
            // Early in the install their kind may not exist yet.
            if !node.is_installed() && published.is_err() {
                sleep(Duration::from_millis(400)).await;
                continue;
            }
            is_calm &= published.is_ok() && cluster.members.len() == node.spec.cluster.members.len();
            publishing.note("write the ClusterOperators", published);
        }
        update(&node.report, |report| report.operators = reports);
        let pause = match (installing, is_calm) {
            (true, _) => Duration::from_millis(400),
            (false, true) => observe::CALM_INTERVAL,
            (false, false) => Duration::from_secs(2),
        };
        current.changed_or_after(pause).await;
    }
}

fn is_at_rest(report: &OperatorReport) -> bool {
    let holds = |condition: &Observed| condition.status == ConditionStatus::True;
    holds(&report.available) && !holds(&report.degraded) && !holds(&report.progressing)
}
