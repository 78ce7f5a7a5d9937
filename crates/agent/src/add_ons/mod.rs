//! What applications expect of a cluster beside Kubernetes: addresses for Services, volumes, metrics and Ingress.
//!
//! Each add-on has a controller, which runs on the speaker and alone writes the cluster's objects. What a node knows
//! or must do passes through annotations of its own Node, so a worker needs no right beyond its kubelet's. None of it
//! needs the Formwork server.

mod balancer;
mod ingress;
mod metrics;
mod nodes;
mod objects;
mod storage;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use formwork_api::node::add_ons::AddOn;
use parking_lot::Mutex;
use tokio::time::sleep;

use self::nodes::OwnNode;
use crate::{
    Complaint,
    kubernetes::Api,
    mirror,
    node::{CurrentNode, Node, certificates::Leaf},
};

/// How an add-on is doing, for its ClusterOperator.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    pub summary: String,
    pub troubles: Vec<String>,
    /// It does not serve its purpose at all.
    pub is_down: bool,
}

impl Standing {
    fn well(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..Self::default() }
    }

    fn disabled(add_on: AddOn) -> Self {
        Self::well(format!("it is off, as `kubernetes.disable` lists {add_on}"))
    }
}

/// Of those add-ons that the speaker has looked at so far.
pub type Standings = Mutex<BTreeMap<AddOn, Standing>>;

/// Lets through only the troubles that have lasted for a while.
struct Lasting {
    patience: Duration,
    since: HashMap<String, Instant>,
}

impl Lasting {
    fn new(seconds: u64) -> Self {
        Self { patience: Duration::from_secs(seconds), since: HashMap::new() }
    }

    /// `found` has each trouble of this moment, after a key that stays the same while its words may change.
    fn of<T>(&mut self, found: Vec<(String, T)>) -> Vec<T> {
        self.since.retain(|known, _| found.iter().any(|(key, _)| key == known));
        let has_lasted = |(key, trouble): (String, T)| {
            (self.since.entry(key).or_insert_with(Instant::now).elapsed() >= self.patience).then_some(trouble)
        };
        found.into_iter().filter_map(has_lasted).collect()
    }
}

trait Controller {
    const ADD_ON: AddOn;

    /// Makes the cluster's objects as they should be. `None` while it cannot tell yet how the add-on is doing.
    async fn round(&mut self, node: &Node) -> Result<Option<Standing>>;

    /// Returns when it is time for another round.
    async fn is_due(&mut self);
}

async fn drive<C: Controller>(mut controller: C, mut current: CurrentNode, standings: &Standings) {
    let mut complaint = Complaint::default();
    let mut failing = Lasting::new(60);
    loop {
        let outcome = controller.round(&current.get()).await;
        let failure = outcome.as_ref().err().map(|error| (String::new(), format!("cannot do its work: {error:#}")));
        if let Some(trouble) = failing.of(Vec::from_iter(failure)).pop() {
            standings.lock().entry(C::ADD_ON).or_default().troubles = vec![trouble];
        }
        let Some(standing) = complaint.note(&format!("look after the add-on {}", C::ADD_ON), outcome) else {
            sleep(Duration::from_secs(1)).await;
            continue;
        };
        standings.lock().extend(standing.map(|standing| (C::ADD_ON, standing)));
        tokio::select! {
            () = current.changed() => {}
            () = controller.is_due() => {}
        }
        // Changes that come in a burst share a round.
        sleep(Duration::from_millis(50)).await;
    }
}

/// The speaker's part. Never returns.
pub async fn run_for_cluster(current: CurrentNode, api: &Api, standings: &Standings) {
    let nodes = mirror::channel();
    let services = mirror::channel();
    let ingress_classes = mirror::channel();
    let ingresses = mirror::channel();
    let of_storage = storage::Mirrors::default();
    let balancer = balancer::Balancer::new(api, &services, &nodes, &ingress_classes);
    let ingress = ingress::Ingress::new(api, &ingresses, &ingress_classes, &services, &nodes);
    tokio::join!(
        mirror::follow(api, &nodes::KIND, &nodes),
        balancer::follow_services(api, &services),
        mirror::follow(api, &ingress::CLASSES, &ingress_classes),
        mirror::follow(api, &ingress::INGRESSES, &ingresses),
        of_storage.follow(api),
        metrics::serve(current.clone()),
        drive(balancer, current.clone(), standings),
        drive(ingress, current.clone(), standings),
        drive(storage::Provisioner::new(api, &of_storage, &nodes), current.clone(), standings),
        drive(metrics::Registrar::new(api, &nodes), current.clone(), standings),
    );
}

/// Every node's part. Never returns.
pub async fn run_on_node(current: CurrentNode) {
    let work = |node: Arc<Node>| {
        let current = current.clone();
        async move {
            let api = Api::new(node.spec.cluster.api_url(), &node.state, Leaf::Kubelet.path(&node));
            let own = OwnNode::new(&api, &node.me.name);
            drop(node);
            tokio::join!(own.follow(), balancer::hold(current.clone(), &own), storage::keep(current, &own));
        }
    };
    current.clone().rerun_on_change(|node| node.spec.cluster.api_url(), work).await;
}
