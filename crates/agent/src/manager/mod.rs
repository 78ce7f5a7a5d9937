//! Takes specs and resets from the server, one at a time. The first spec starts the node's loops, and each later one
//! is passed to them.

mod facts;
mod progress;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use formwork_api::{
    node::{
        NodeFailure, NodeReport, ResetReport, SpecNotice,
        history::{History, Position},
        spec::{NodeSpec, VipKind},
    },
    vocabulary::{Architecture, HostStage},
};
use futures_util::future::join_all;
use tokio::{
    sync::{Mutex, watch},
    task::JoinSet,
    time::sleep,
};
use tracing::{error, info};

use crate::{
    Complaint, add_ons, adoption, cluster, console,
    links::LinkManager,
    node::{self, CurrentNode, Node, certificates, host::Host, kept, position, reset, spec_file},
    policy, scrape,
    server::Server,
    snapshot,
    state::StateDir,
    vip, vitals,
};

pub struct NodeManager {
    state: StateDir,
    server: Arc<Server>,
    pub links: Arc<LinkManager>,
    /// How far this host has followed a cluster. It is on the disk too.
    position: parking_lot::Mutex<Option<Position>>,
    running: Mutex<Option<Running>>,
}

struct Running {
    specs: watch::Sender<Arc<Node>>,
    loops: JoinSet<()>,
    vips: vip::Elections,
}

impl NodeManager {
    /// Carries on with what is on the disk: a spec, or a reset that was cut short.
    pub async fn resume(state: StateDir, server: Arc<Server>) -> Self {
        let links = Arc::new(LinkManager::new(state.clone()));
        let position = position::read(&state).into();
        let manager = Self { state, server, links, position, running: Mutex::default() };
        if manager.state.has(reset::MARKER) {
            if let Err(error) = reset::run(&manager.state).await {
                error!("cannot finish the reset: {error:#}");
            }
        } else if let Err(error) = manager.resume_spec().await {
            error!("cannot use the stored spec, and will ask the server for it: {error:#}");
        }
        manager
    }

    async fn resume_spec(&self) -> Result<()> {
        let Some(spec) = spec_file::load(&self.state, spec_file::FILE)? else { return Ok(()) };
        let mut running = self.running.lock().await;
        let node = self.prepare(spec, &running).await?;
        self.put_in_force(node, &mut running).await
    }

    pub fn has_spec(&self) -> bool {
        node::is_present(&self.state)
    }

    pub fn position(&self) -> Option<Position> {
        *self.position.lock()
    }

    pub async fn node(&self) -> Option<Arc<Node>> {
        self.running.lock().await.as_ref().map(Running::node)
    }

    /// The node, once its spec is of this generation or a later one.
    pub async fn node_at(&self, generation: u64) -> Option<Arc<Node>> {
        let mut specs = self.running.lock().await.as_ref()?.specs.subscribe();
        specs.wait_for(|node| node.spec.generation >= generation).await.ok().map(|node| node.clone())
    }

    /// Returns once the server knows this agent, and every service of its node has passed its probe.
    pub async fn until_proven(&self) {
        let mut good_looks = 0;
        while good_looks < 3 {
            sleep(Duration::from_secs(1)).await;
            let is_proven = self.node().await.is_some_and(|node| node.ready.borrow().services_proven);
            good_looks = if is_proven && self.server.knows_this_host() { good_looks + 1 } else { 0 };
        }
    }

    /// A server that has just taken a registration does not trust the node's earlier reports.
    pub async fn report_again(&self) {
        if let Some(node) = self.node().await {
            node.report.send_modify(|_| {});
        }
    }

    /// Fetches and applies the spec that the server announces, unless it is in force already.
    pub async fn follow(self: Arc<Self>, notice: SpecNotice) -> Result<()> {
        if let Some(node) = self.node().await.filter(|node| node.spec.generation == notice.generation) {
            node.note_facts(|facts| facts.rejected_spec = None);
            return Ok(());
        }
        let mut complaint = Complaint::default();
        let bytes = loop {
            match self.server.spec().await {
                Err(error) if error.status().is_some_and(|status| status.is_client_error()) => return Err(error.into()),
                outcome => match complaint.note("fetch the spec", outcome.map_err(Into::into)) {
                    Some(bytes) => break bytes,
                    None => sleep(Duration::from_secs(1)).await,
                },
            }
        };
        // On a task of its own, so that a newer step cannot cut it short.
        tokio::spawn(async move {
            let outcome = self.accept(&bytes).await;
            if let Err(error) = &outcome {
                self.report_rejection(notice, format!("{error:#}")).await?;
            }
            outcome
        })
        .await?
    }

    /// An installed node goes on with the spec in force. For any other, the install has failed.
    async fn report_rejection(&self, notice: SpecNotice, cause: String) -> Result<()> {
        if let Some(node) = self.node().await {
            node.note_facts(|facts| facts.rejected_spec = Some(cause.clone()));
            if node.is_installed() {
                return Ok(());
            }
        }
        let mut report = NodeReport::new(notice.generation, HostStage::Starting, "");
        report.facts.rejected_spec = Some(cause.clone());
        report.failure = Some(NodeFailure { step: "accept the spec".into(), cause });
        Ok(self.server.report(&report).await?)
    }

    async fn accept(&self, bytes: &[u8]) -> Result<()> {
        let mut running = self.running.lock().await;
        ensure!(!self.state.has(reset::MARKER), "an earlier reset of this host did not finish: reset it again");
        let node = self.prepare(spec_file::parse(bytes)?, &running).await?;
        let history = node.spec.history();
        position::require_included(&self.state, &history)?;
        // Every install has a new CA, and a rotation keeps one in each step. The data of another install is never overwritten unasked.
        let earlier_ca = match running.as_ref() {
            Some(running) => Some(running.node().spec.ca_certificate.clone()),
            None => std::fs::read_to_string(self.state.pki(certificates::CLUSTER_CA)).ok(),
        };
        ensure!(
            earlier_ca.is_none_or(|earlier| formwork_pki::share_a_certificate(&earlier, &node.spec.ca_certificate)),
            "this host is still a node of an earlier install: reset it first"
        );
        spec_file::store(&self.state, bytes)?;
        *self.position.lock() = Some(history.end());
        self.put_in_force(node, &mut running).await
    }

    async fn prepare(&self, spec: NodeSpec, running: &Option<Running>) -> Result<Node> {
        let wanted = spec.cluster.release.architecture.canonical();
        let own = std::env::consts::ARCH;
        let fits = own.parse().is_ok_and(|own: Architecture| own.canonical() == wanted);
        ensure!(fits, "the release is for {wanted}, and this host is {own}");
        match running {
            Some(running) => running.node().with_spec(spec),
            None => Node::new(spec, self.state.clone(), Host::detect().await),
        }
    }

    async fn put_in_force(&self, node: Node, running: &mut Option<Running>) -> Result<()> {
        let spec = &node.spec;
        self.links.want(spec.generation, spec.wiring.clone()).await;
        let mut standbys = Vec::new();
        if !spec.wiring.is_empty() {
            standbys.extend(spec.cluster.control_planes().map(|member| member.address));
        }
        *self.server.standbys.lock() = standbys;
        info!("this host is {} of the cluster {}, at generation {}", spec.name, spec.cluster.name, spec.generation);
        match running {
            Some(running) => running.change_to(node),
            None => *running = Some(self.start(node)?),
        }
        Ok(())
    }

    fn start(&self, node: Node) -> Result<Running> {
        let specs = watch::Sender::new(Arc::new(node));
        let current = || CurrentNode::new(&specs);
        let server = || self.server.clone();
        let vips = vip::Elections::start(current()).context("cannot start holding VIPs")?;
        let mut loops = JoinSet::new();
        loops.spawn(node::reboot::run(current()));
        loops.spawn(node::release::run(current(), server()));
        loops.spawn(node::certificates::run(current(), self.server.identity.key_pem()));
        loops.spawn(node::network::run(current()));
        loops.spawn(node::traffic::run(current()));
        loops.spawn(node::images::run(current(), server()));
        loops.spawn(node::registries::run(current()));
        loops.spawn(node::health::run(current(), server()));
        loops.spawn(node::services::run(current()));
        loops.spawn(node::disks::run(current()));
        loops.spawn(node::etcd::run(current()));
        loops.spawn(vitals::run(current(), server()));
        loops.spawn(scrape::run(current()));
        loops.spawn(node::revocations::run(current()));
        loops.spawn(node::api_use::run(current()));
        loops.spawn(snapshot::copies::run(current(), server()));
        loops.spawn(adoption::watch(current(), server()));
        loops.spawn(policy::run(current()));
        loops.spawn(add_ons::run_on_node(current()));
        loops.spawn(cluster::run(current()));
        loops.spawn(forward_console(current(), server()));
        loops.spawn(progress::run(current()));
        loops.spawn(facts::collect(current(), self.links.clone()));
        loops.spawn(facts::watch_paths(current()));
        loops.spawn(facts::send_reports(current(), server()));
        Ok(Running { specs, loops, vips })
    }

    /// Stops the loops and hands over the VIPs. The services keep running.
    pub async fn stop(&self) {
        if let Some(running) = self.running.lock().await.take() {
            running.stop().await;
        }
    }

    /// `history` is that of the cluster which the server means.
    pub async fn reset(self: Arc<Self>, history: History) -> Result<ResetReport> {
        tokio::spawn(async move {
            let mut running = self.running.lock().await;
            position::require_included(&self.state, &history)?;
            position::leave_at(&self.state, history.end())?;
            *self.position.lock() = Some(history.end());
            if let Some(running) = running.take() {
                running.stop().await;
            }
            self.server.standbys.lock().clear();
            self.links.pause_for_reset(reset::run(&self.state)).await?;
            Ok(ResetReport { kept: kept::newest(&self.state, history.cluster) })
        })
        .await?
    }
}

impl Running {
    fn node(&self) -> Arc<Node> {
        self.specs.borrow().clone()
    }

    /// What the report says in answer to the earlier spec is dropped, and what it says of the node stays.
    fn change_to(&self, node: Node) {
        node.report.send_modify(|report| {
            report.generation = node.spec.generation;
            report.failure = None;
            report.drains.clear();
            report.departed.clear();
            report.facts.rejected_spec = None;
            report.facts.config.take_if(|status| status.revision != node.spec.config.revision);
            if node.spec.cluster.running_restore().is_none() {
                report.facts.stopped_for_restore = 0;
            }
        });
        self.specs.send_replace(Arc::new(node));
    }

    async fn stop(mut self) {
        self.loops.shutdown().await;
        self.vips.stop().await;
    }
}

async fn forward_console(current: CurrentNode, server: Arc<Server>) {
    let addresses_of = |node: &Node| node.vips_to_serve(VipKind::Console);
    let forward = |node: Arc<Node>| {
        let addresses: Arc<[_]> = addresses_of(&node).into();
        let forwards = addresses.iter().map(|&address| console::forward(server.clone(), address, addresses.clone()));
        let forwards: Vec<_> = forwards.collect();
        async { drop(join_all(forwards).await) }
    };
    current.rerun_on_change(addresses_of, forward).await;
}
