//! Whether each of the node's services works, and in its own words why not.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use formwork_api::node::vitals::{Activity, NodeService, ServiceState, ServiceVitals};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::{
    Shared,
    activity::{Progress, Start, TIME_TO_SETTLE},
    streaks::Streaks,
};
use crate::node::{
    CurrentNode, Node,
    handover::Reboot,
    https::{Trouble, url},
    ports,
    secrets::Secrets,
    service_log,
    services::probes,
    supervisor::{Supervised, Supervision, log_of},
    update,
};

/// A busy machine misses answers, and etcd holds elections.
const TIME_TO_FAIL: Duration = Duration::from_secs(12);

/// A state, with the end of a sentence about the service.
type Ailment = (ServiceState, String);

#[derive(Default)]
struct Watch {
    streaks: Streaks<NodeService, ()>,
    /// The services that have failed, each as it was when it came to its present state.
    failed: BTreeMap<NodeService, ServiceVitals>,
    recovered_at: BTreeMap<NodeService, Instant>,
    progress: Progress,
}

pub async fn run(current: CurrentNode, shared: &Shared) {
    let began = Instant::now();
    let mut supervision = current.peek().supervision.subscribe();
    let mut handover = current.peek().handover.subscribe();
    let _ = supervision.wait_for(|supervision| !supervision.services.is_empty()).await;
    let mut watch = Watch::default();
    loop {
        let node = current.peek();
        let known = supervision.borrow_and_update().clone();
        let reboot = handover.borrow_and_update().reboot;
        // Said before the probes, which may take seconds.
        let activity = watch.activity(&node, &known, reboot, began);
        update(&shared.sheet, |sheet| sheet.services.iter_mut().for_each(|(said, _)| *said = activity));

        let found = join_all(known.services.iter().map(|(&name, it)| examine(&node, name, it))).await;
        let services = watch.take_round(&node, &known, found);
        let activity = watch.activity(&node, &known, reboot, began);
        update(&shared.sheet, |sheet| sheet.services = Some((activity, services)));
        tokio::select! {
            () = sleep(watch.streaks.pause()) => {}
            _ = supervision.wait_for(|now| now.restarted_at != known.restarted_at) => {}
            _ = handover.wait_for(|now| now.reboot != reboot) => {}
        }
    }
}

async fn examine(node: &Node, name: NodeService, supervised: &Supervised) -> Option<Ailment> {
    if let Some(reason) = &supervised.held_back {
        return Some((ServiceState::Waiting, reason.clone()));
    }
    if supervised.keeps_exiting {
        return Some((ServiceState::Exiting, "ends each time that it is started".into()));
    }
    Some(match probes::ask(node, name).await.err()? {
        // Without a quorum etcd takes long to say so, but still says its version.
        Trouble::Silent if name == NodeService::Etcd && etcd_runs(node).await => {
            (ServiceState::Unhealthy, "has no quorum".into())
        }
        Trouble::Silent => (ServiceState::Hung, "does not answer its health probe".into()),
        Trouble::Refused => (ServiceState::Unhealthy, "does not listen on its port".into()),
        Trouble::Unwell(why) => (ServiceState::Unhealthy, why),
    })
}

async fn etcd_runs(node: &Node) -> bool {
    node.etcd_client.probe(&format!("{}/version", url("https", node.me.address, ports::ETCD))).await.is_ok()
}

fn last_error(node: &Node, name: NodeService, state: ServiceState, supervised: &Supervised) -> String {
    let logged =
        || service_log::last_error(&service_log::tail(&log_of(&node.state, name.as_str()), supervised.log_start));
    let said = if matches!(state, ServiceState::Unhealthy | ServiceState::Hung) { logged() } else { None };
    match said.unwrap_or_else(|| supervised.last_failure.clone()) {
        said if said.is_empty() => said,
        said => Secrets::of(node).hidden_in(&said),
    }
}

impl Watch {
    fn activity(&mut self, node: &Node, known: &Supervision, reboot: Reboot, began: Instant) -> Activity {
        if known.has_booted {
            self.progress.note_start(if node.ready.borrow().was_rebooted { Start::Reboot } else { Start::Boot }, began);
        }
        if let Some(at) = known.restarted_at {
            self.progress.note_start(Start::Restart, at);
        }
        if reboot == Reboot::NotWanted { self.progress.activity(Instant::now()) } else { Activity::Rebooting }
    }

    /// `found` is in the order of the services.
    fn take_round(&mut self, node: &Node, known: &Supervision, found: Vec<Option<Ailment>>) -> Vec<ServiceVitals> {
        let now = Instant::now();
        self.progress.note_round(found.iter().all(Option::is_none), now);
        self.streaks.retain(|name| known.services.contains_key(name));
        let all = known.services.iter().zip(found);
        all.map(|((&name, supervised), ailment)| self.judge(node, name, supervised, ailment, now)).collect()
    }

    fn judge(
        &mut self,
        node: &Node,
        name: NodeService,
        supervised: &Supervised,
        ailment: Option<Ailment>,
        now: Instant,
    ) -> ServiceVitals {
        let vitals = |state: ServiceState, detail: String| ServiceVitals {
            name,
            state,
            detail,
            restarts: supervised.restarts,
            last_error: last_error(node, name, state, supervised),
        };
        let Some((state, detail)) = ailment else {
            self.streaks.pass(&name);
            if self.failed.remove(&name).is_some() {
                self.recovered_at.insert(name, now);
            }
            let is_fresh = self.recovered_at.get(&name).is_some_and(|at| now.duration_since(*at) < TIME_TO_SETTLE);
            return vitals(if is_fresh { ServiceState::Unproven } else { ServiceState::Healthy }, String::new());
        };
        self.streaks.fail(name, (), if state == ServiceState::Exiting { Duration::ZERO } else { TIME_TO_FAIL }, now);
        if !self.streaks.get(&name).is_some_and(|streak| streak.is_confirmed) {
            return vitals(ServiceState::Unproven, String::new());
        }
        if self.failed.get(&name).is_none_or(|said| (said.state, &said.detail) != (state, &detail)) {
            self.failed.insert(name, vitals(state, detail));
        }
        ServiceVitals { restarts: supervised.restarts, ..self.failed[&name].clone() }
    }
}
