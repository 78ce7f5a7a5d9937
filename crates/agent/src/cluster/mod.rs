//! What is done for the cluster as a whole, by one control-plane node at a time: the speaker.
//!
//! The speaker creates the cluster's first objects and the user's, signs workers' certificates, labels nodes, lets
//! leaving members go, and probes the operators. It is chosen through a Lease, so all this goes on while the Formwork server is away. Every
//! chore may safely be done twice.

pub mod api;
mod departure;
mod dns;
mod drain;
mod lease;
pub mod members;
pub mod objects;
pub mod observe;
mod operators;
mod publish;
mod signer;
mod volumes;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use formwork_api::{node::spec::Phase, operator::OperatorReport};
use tokio::{sync::watch, time::sleep};
use tracing::info;

use self::{api::Api, lease::Role, observe::Observer};
use crate::{
    Complaint,
    node::{Node, certificates::Leaf, health::local_api, https::Https},
};

pub fn etcd_client(node: &Node) -> Https {
    let ca = node.spec.control_plane.as_ref().map_or("", |spec| &spec.secrets.etcd_ca.certificate);
    Https::new(ca, Some(Leaf::AgentToEtcd.path(node)))
}

pub async fn look_after(node: Arc<Node>) {
    let api = Api::new(local_api(), Https::new(&node.spec.ca_certificate, Some(Leaf::Agent.path(&node))));
    let (role, mut roles) = watch::channel(Role::Quiet);
    let act = async {
        loop {
            let role = *roles.borrow_and_update();
            tokio::select! {
                () = play(&node, &api, role) => {}
                _ = roles.changed() => {}
            }
        }
    };
    tokio::join!(lease::contend(&node, &api, role), act);
}

/// Never returns.
async fn play(node: &Node, api: &Api, role: Role) {
    match role {
        Role::Quiet => {
            tell_server(node, Vec::new());
            std::future::pending().await
        }
        Role::Witness => watch_operators(node, None).await,
        Role::Speaker => {
            info!("this node speaks for the cluster");
            let create_objects = async {
                objects::create_own(node, api).await;
                objects::apply_manifests(node, api).await;
            };
            tokio::join!(
                create_objects,
                dns::keep(node, api),
                signer::run(node, api),
                departure::run(node, api),
                watch_operators(node, Some(api))
            );
        }
    }
}

/// Without `api`, no API server answers anywhere, and only the Formwork server can be told.
async fn watch_operators(node: &Node, api: Option<&Api>) {
    let (mut labelling, mut publishing) = (Complaint::default(), Complaint::default());
    // The operators that have been whole at some time. Trouble with the others is still the install.
    let mut rolled_out: BTreeSet<String> = match api {
        Some(api) => publish::rolled_out(api).await,
        None => formwork_api::node::NODE_OPERATORS.iter().map(|&name| name.into()).collect(),
    };
    // A member that is on its way in or out is not expected to work.
    let mut cluster = node.spec.cluster.clone();
    cluster.members.retain(|member| member.phase == Phase::Settled);
    let mut observer = Observer::new(node, &cluster, &rolled_out);
    loop {
        let observation = observer.observe(api).await;
        let reports = operators::judge(&cluster, &observation, &rolled_out);
        rolled_out
            .extend(reports.iter().filter(|report| !report.versions.is_empty()).map(|report| report.name.clone()));
        let installing = rolled_out.len() < reports.len();
        if let Some(api) = api {
            labelling.note(
                "label the nodes",
                members::set_up(node, api, observation.nodes.as_deref().unwrap_or_default()).await,
            );
            // In the cluster first: whoever hears from the server that it is installed finds the same there.
            let published = tokio::time::timeout(Duration::from_secs(3), publish::write(api, &reports)).await;
            let published = published.unwrap_or_else(|late| Err(late.into()));
            // Early in the install their kind may not exist yet.
            if !node.is_installed() && published.is_err() {
                sleep(Duration::from_millis(400)).await;
                continue;
            }
            publishing.note("write the ClusterOperators", published);
        }
        tell_server(node, reports);
        sleep(Duration::from_millis(if installing { 400 } else { 2000 })).await;
    }
}

fn tell_server(node: &Node, operators: Vec<OperatorReport>) {
    node.report.send_if_modified(|report| std::mem::replace(&mut report.operators, operators) != report.operators);
}
