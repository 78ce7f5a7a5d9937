//! The node's watch over itself and its paths to its peers.
//!
//! Several loops each fill a part of one sheet, and note only what they have seen several times in a row. The sheet goes to
//! the server in the node's report, and to the speaker in an annotation of the Node. What is at fault is decided there,
//! from all the nodes' sheets together.

mod activity;
mod echoes;
mod host;
mod own_node;
mod paths;
mod routes;
mod services;
mod stand_in;
mod streaks;

use std::{net::IpAddr, sync::Arc, time::Duration};

use formwork_api::node::vitals::{Activity, Defect, FailedProbe, Readings, ServiceVitals, Vitals};
use tokio::{sync::watch, time::timeout};

use self::{echoes::Echoes, stand_in::StandIn};
use crate::{
    node::{CurrentNode, Node},
    server::Server,
};

const READINGS_INTERVAL: Duration = Duration::from_secs(60);

/// Each field has one writer.
#[derive(Clone, Default, PartialEq)]
struct Sheet {
    /// Absent until the services have been looked at.
    services: Option<(Activity, Vec<ServiceVitals>)>,
    of_host: Vec<Defect>,
    addresses_held: Vec<IpAddr>,
    of_routes: Vec<Defect>,
    of_pods: Vec<Defect>,
    failed_probes: Vec<FailedProbe>,
    of_node: Vec<Defect>,
}

/// What the loops share.
#[derive(Default)]
struct Shared {
    sheet: watch::Sender<Sheet>,
    readings: watch::Sender<Option<Readings>>,
    /// Why there is no namespace that stands in for a pod, if there should be one.
    stand_in: watch::Sender<Option<Result<Arc<StandIn>, String>>>,
    echoes: Echoes,
}

impl Sheet {
    fn vitals(&self) -> Option<Vitals> {
        let (activity, services) = self.services.clone()?;
        Some(Vitals {
            activity,
            services,
            defects: [&self.of_host[..], &self.of_routes, &self.of_pods, &self.of_node].concat(),
            failed_probes: self.failed_probes.clone(),
            addresses_held: self.addresses_held.clone(),
        })
    }
}

pub async fn run(current: CurrentNode, server: Arc<Server>) {
    let shared = &Shared::default();
    let watch = async {
        // Until then the install says what it waits for.
        let _ = current.peek().ready.subscribe().wait_for(|ready| ready.installed).await;
        tokio::join!(
            services::run(current.clone(), shared),
            host::run(current.clone(), shared),
            routes::run(current.clone(), shared),
            paths::run(current.clone(), shared),
            own_node::run(current.clone(), &server, shared),
            report(current.peek(), shared),
        );
    };
    // Peers that are installed sooner probe these two.
    tokio::join!(stand_in::keep(current.clone(), shared), shared.echoes.answer(current.clone()), Box::pin(watch));
}

async fn report(node: Arc<Node>, shared: &Shared) {
    let mut sheet = shared.sheet.subscribe();
    let _ = shared.readings.subscribe().wait_for(Option::is_some).await;
    loop {
        let vitals = sheet.borrow_and_update().vitals();
        let readings = shared.readings.borrow().clone();
        node.note_facts(|facts| {
            facts.vitals = vitals;
            facts.readings = readings;
        });
        let _ = timeout(READINGS_INTERVAL, sheet.changed()).await;
    }
}
