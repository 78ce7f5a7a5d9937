//! Starts, restarts and probes the node's services, so that each runs with the settings of the spec.
//!
//! A restart first hands over the VIPs that stand for the service, and they are wanted back only when it has passed its
//! probe. Pods are not disturbed by any restart.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::{Duration, Instant},
};

use formwork_api::node::{config::ConfigState, spec::VipKind};
use tokio::{
    net::UnixStream,
    signal::unix::{SignalKind, signal},
};

use super::{
    builder::{After, ServiceBuilder},
    containerd, probes,
    revision::{Goal, Pending, RevisionTracker, Stage},
    services,
};
use crate::{
    Complaint,
    node::{
        CurrentNode, Node, PolicyStage,
        etcd::{self, Start},
        handover::{Reboot, wait_until_handed_over},
        supervisor::{Condition, Status, Supervisor},
        update,
    },
    state::{CONTAINERD_SOCKET, read_text},
};

const ETCD: &str = "etcd";
const API_SERVER: &str = "kube-apiserver";
const CONTROL_PLANE: [&str; 4] = [ETCD, API_SERVER, "kube-controller-manager", "kube-scheduler"];
const CONTAINERD: &str = "containerd";
/// A probe counts only after this long, since the kubelet passes its own before it has checked all its settings.
const TIME_TO_PROVE: Duration = Duration::from_secs(5);
/// Between two looks while all is well. The end of a service that this agent has started is noticed at once.
const CALM_INTERVAL: Duration = Duration::from_secs(3);
const TIME_TO_STOP: Duration = Duration::from_secs(5);
/// For an API server that works to finish its requests, and for etcd to pass on its leadership.
const TIME_TO_STOP_GRACEFULLY: Duration = Duration::from_secs(45);

fn vips_of(service: &str) -> &'static [VipKind] {
    match service {
        ETCD | API_SERVER => &[VipKind::Api],
        CONTAINERD | "kubelet" | "kube-proxy" => &[VipKind::Ingress, VipKind::Registry, VipKind::ProviderGw],
        "coredns" => &[VipKind::Dns],
        _ => &[],
    }
}

pub async fn run(mut current: CurrentNode) {
    let first = current.peek();
    let mut supervisor = Supervisor::adopt(first.state.clone());
    let mut tracker = RevisionTracker::load(&first.state);
    let mut ready = first.ready.subscribe();
    let mut health = first.health.subscribe();
    update(&first.supervision, |supervision| supervision.has_booted = !supervisor.has_adopted_any());
    drop(first);
    let mut children = signal(SignalKind::child()).ok();
    let mut complaint = Complaint::default();
    loop {
        let node = current.get();
        let mut pause = Duration::from_secs(1);
        if node.handover.borrow().reboot != Reboot::StoppingServices {
            let mut round = Round::new(&node, &mut supervisor);
            let is_at_rest = round.statuses.values().all(Status::is_current) && node.ready.borrow().etcd != Start::Halt;
            if !is_at_rest {
                pause = Duration::from_millis(200);
            }
            round.start_and_stop().await;
            round.publish();
            let pending = round.probe().await;
            if is_at_rest && pending.is_empty() && node.is_installed() {
                pause = CALM_INTERVAL;
            }
            report(&node, &supervisor, &mut tracker, &pending);
            complaint.note("record the applied settings", tracker.store(&node.state));
        }
        tokio::select! {
            () = current.changed_or_after(pause) => {}
            _ = ready.changed() => {}
            _ = health.changed() => {}
            Some(()) = async { children.as_mut()?.recv().await } => {}
        }
    }
}

fn report(node: &Node, supervisor: &Supervisor, tracker: &mut RevisionTracker, pending: &[Pending]) {
    update(&node.handover, |handover| {
        handover.restarting.retain(|kind| pending.iter().any(|pending| vips_of(pending.service).contains(kind)));
    });
    let now = Instant::now();
    if !node.is_installed() || node.is_joining() {
        tracker.extend_patience(now);
    }
    let has_stopped = !CONTROL_PLANE.iter().any(|service| supervisor.is_running(service));
    node.note_ready(|ready| {
        ready.control_plane_stopped = ready.etcd == Start::Halt && has_stopped;
        ready.services_proven = pending.is_empty();
    });
    let goal = Goal { revision: node.spec.config.revision, programs: node.spec.programs.clone() };
    let status = tracker.judge(&goal, pending, now, |service| supervisor.last_output(service));
    node.note_facts(|facts| {
        let verdict = facts.config.as_ref().filter(|known| known.programs == status.programs);
        let verdict = verdict.map(|known| (known.revision, known.state));
        // A failure keeps its first words, or each line of the service's log would be a new report.
        if verdict == Some((status.revision, ConfigState::Failed)) && status.state == ConfigState::Failed {
            return;
        }
        if verdict != Some((status.revision, status.state)) {
            tracing::info!("the settings' revision {} is {} {}", status.revision, status.state, status.message);
        }
        facts.config = Some(status);
    });
}

/// One look at all the services.
struct Round<'a> {
    node: &'a Node,
    supervisor: &'a mut Supervisor,
    wanted: Vec<ServiceBuilder<'a>>,
    statuses: BTreeMap<&'static str, Status>,
    /// Why a service was not started or restarted.
    held_back: BTreeMap<&'static str, String>,
    /// Whether the cluster's API answers, once that has been asked.
    api_answers: Option<bool>,
}

impl<'a> Round<'a> {
    fn new(node: &'a Node, supervisor: &'a mut Supervisor) -> Self {
        let wanted = services(node, &read_text("/etc/resolv.conf"));
        let statuses = wanted.iter().map(|builder| (builder.service.name, supervisor.status(&builder.service)));
        let mut statuses: BTreeMap<_, _> = statuses.collect();
        let ready = node.ready.borrow().clone();
        for (service, missed_at) in [("kubelet", ready.node_missed_at), ("kube-proxy", ready.rules_missed_at)] {
            if let (Some(status), Some(missed_at)) = (statuses.get_mut(service), missed_at)
                && matches!(*status, Status::Current { uptime } if uptime > missed_at.elapsed())
            {
                *status = Status::Outdated;
            }
        }
        Self { node, statuses, wanted, supervisor, held_back: BTreeMap::new(), api_answers: None }
    }

    fn publish(&self) {
        let account =
            |&name: &&str| Some((name.parse().ok()?, self.supervisor.account_of(name, self.held_back.get(name))));
        let services = self.statuses.keys().filter_map(account).collect();
        update(&self.node.supervision, |supervision| supervision.services = services);
    }

    fn status(&self, service: &str) -> Status {
        self.statuses.get(service).copied().unwrap_or(Status::Stopped)
    }

    fn api_is_ready(&self) -> bool {
        self.node.health.borrow().is_some_and(|health| health.api)
    }

    async fn start_and_stop(&mut self) {
        self.supervisor.stop_all_but(&Vec::from_iter(self.statuses.keys().copied()), TIME_TO_STOP);
        let mut to_stop = Vec::new();
        for index in 0..self.wanted.len() {
            let name = self.wanted[index].service.name;
            let status = self.status(name);
            if status.is_current() {
                continue;
            }
            if status == Status::Stopping {
                self.supervisor.stop(name, TIME_TO_STOP);
            } else if let Some(reason) = self.reason_to_wait(index).await {
                self.held_back.insert(name, reason);
            } else if status == Status::Outdated {
                to_stop.extend(self.first_to_stop_for(name));
            } else {
                self.start(index).await;
            }
        }
        self.hand_over_and_stop(&to_stop).await;
    }

    /// An API server would fail requests while its etcd restarts, so it stops first if others can take them.
    fn first_to_stop_for(&self, service: &'static str) -> Option<&'static str> {
        if service != ETCD || self.node.spec.cluster.control_planes().count() == 1 {
            return Some(service);
        }
        match self.status(API_SERVER) {
            Status::Stopping => None,
            Status::Current { .. } | Status::Outdated if self.api_is_ready() => Some(API_SERVER),
            _ => Some(ETCD),
        }
    }

    async fn hand_over_and_stop(&mut self, services: &[&'static str]) {
        let node = self.node;
        if !services.is_empty() {
            update(&node.supervision, |supervision| supervision.restarted_at = Some(Instant::now()));
        }
        let kinds: BTreeSet<VipKind> = services.iter().flat_map(|service| vips_of(service)).copied().collect();
        let further: Vec<VipKind> = kinds.difference(&node.handover.borrow().restarting).copied().collect();
        update(&node.handover, |handover| handover.restarting.extend(&further));
        wait_until_handed_over(node, &node.me, &further).await;
        for &service in services {
            let is_graceful = match service {
                ETCD => self.supervisor.has_passed_probe(ETCD),
                API_SERVER => self.api_is_ready(),
                _ => false,
            };
            self.supervisor.stop(service, if is_graceful { TIME_TO_STOP_GRACEFULLY } else { TIME_TO_STOP });
            self.statuses.insert(service, Status::Stopping);
        }
    }

    async fn start(&mut self, index: usize) {
        let node = self.node;
        let service = &self.wanted[index].service;
        if service.name == CONTAINERD {
            node.retry("prepare for containers", || containerd::prepare_host(node)).await;
        }
        if let Condition::Failing(why) = self.supervisor.start(service) {
            node.fail(&format!("start {}", service.name), why);
        }
    }

    /// As the end of a sentence about the service.
    async fn reason_to_wait(&mut self, index: usize) -> Option<String> {
        let node = self.node;
        let builder = &self.wanted[index];
        if let Some(obstacle) = &builder.obstacle {
            return Some(obstacle.clone());
        }
        if let Some(lack) = self.lack_on_this_node(builder) {
            return Some(format!("waits for {lack}"));
        }
        if builder.after == After::ApiAndRuntime && UnixStream::connect(CONTAINERD_SOCKET).await.is_err() {
            return Some("waits for containerd".into());
        }
        if !matches!(builder.after, After::Api | After::ApiAndRuntime) {
            return None;
        }
        let api = node.spec.cluster.api_url();
        if self.api_answers.is_none() {
            self.api_answers = Some(node.anonymous.probe(&format!("{api}/readyz")).await.is_ok());
        }
        (self.api_answers == Some(false)).then(|| format!("waits for the API at {api}"))
    }

    fn lack_on_this_node(&self, builder: &ServiceBuilder<'_>) -> Option<&'static str> {
        let node = self.node;
        if !node.has_file(&format!("bin/{}", builder.service.name)) {
            return Some("its program");
        }
        if !builder.needs.iter().all(|path| Path::new(path).exists()) {
            return Some("its certificates");
        }
        let ready = node.ready.borrow().clone();
        let may_start_etcd = || match ready.etcd {
            Start::Hold | Start::Halt => false,
            Start::Found | Start::Enter { .. } => true,
            // The data may have gone since that was decided.
            Start::CatchUp | Start::Resume | Start::Recover => etcd::has_data(&node.state),
        };
        // An etcd that refuses its new settings has ended within a second.
        let etcd_runs = match self.status(ETCD) {
            Status::Current { uptime } => !ready.installed || uptime > Duration::from_secs(1),
            _ => false,
        };
        let api_runs = self.status(API_SERVER).is_current() && self.api_is_ready();
        let runtime_runs = self.status(CONTAINERD).is_current() && ready.pause_image && ready.registries;
        match builder.after {
            After::EtcdEntry if !may_start_etcd() => Some("its data, or its place among the members"),
            After::EtcdVote if !ready.etcd.is_voter() || !etcd_runs => Some("etcd"),
            After::LocalApi if !api_runs => Some("this node's API server"),
            After::Api | After::ApiAndRuntime if !ready.network => Some("the node's network"),
            After::ApiAndRuntime if ready.policy == PolicyStage::Open => Some("the rules for NetworkPolicies"),
            After::ApiAndRuntime if !runtime_runs => Some("containerd"),
            _ => None,
        }
    }

    /// Gives the services that have yet to pass their probe with the settings that they should have.
    async fn probe(&mut self) -> Vec<Pending> {
        let mut pending = Vec::new();
        for builder in &self.wanted {
            let service = builder.service.name;
            let mut note = |stage, detail: &str| pending.push(Pending { service, stage, detail: detail.into() });
            if let Some(obstacle) = &builder.obstacle {
                note(Stage::Waiting, obstacle);
                continue;
            }
            if self.supervisor.is_proven(service) {
                continue;
            }
            let status = self.status(service);
            let mut trouble = "has just started".to_owned();
            if let Status::Current { uptime } = status
                && uptime >= TIME_TO_PROVE
            {
                match probes::probe(self.node, service, uptime).await {
                    Ok(()) => {
                        self.supervisor.note_proven(service);
                        continue;
                    }
                    Err(found) => trouble = format!("fails its probe: it {found}"),
                }
            }
            match (status, self.supervisor.failure(service)) {
                (_, Some(why)) => note(Stage::KeepsExiting, &format!("does not start: {why}")),
                (Status::Current { .. }, _) => note(Stage::Probing, &trouble),
                (Status::Stopping, _) => note(Stage::Stopping, "is stopping"),
                _ => note(Stage::Waiting, self.held_back.get(service).map_or("is about to start", String::as_str)),
            }
        }
        pending
    }
}
