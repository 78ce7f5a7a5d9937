//! Takes specs and resets from the server, one at a time, and runs the loops of the spec that is in force.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use formwork_api::{
    node::{
        NodeFailure, NodeReport, REPORT_INTERVAL_SECONDS, ResetReport, SpecNotice,
        history::{History, Position},
        spec::{NodeSpec, Phase, SPEC_FORMAT, VipKind},
    },
    vocabulary::HostStage,
};
use serde::Deserialize;
use tokio::{
    sync::Mutex,
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::{debug, error, info};

use super::{
    Node, SPEC_FILE, certificates, disks, etcd, facts, health, host::Host, images, is_present, kept, network, position,
    progress, release, reset,
};
use crate::{
    Complaint, admission, cluster,
    links::Wirer,
    server::Server,
    state::{self, StateDir},
    vip,
};

/// Stands for "no spec" among generations.
const NONE: u64 = u64::MAX;

pub struct Keeper {
    state: StateDir,
    server: Arc<Server>,
    pub wirer: Arc<Wirer>,
    generation: AtomicU64,
    /// How far this host has followed a cluster. It is on the disk too.
    position: parking_lot::Mutex<Option<Position>>,
    running: Mutex<Option<Running>>,
}

struct Running {
    node: Arc<Node>,
    loops: JoinSet<()>,
    vips: Option<vip::Holder>,
}

impl Keeper {
    /// Carries on with what is on the disk: a spec, or a reset that was cut short.
    pub async fn resume(state: StateDir, server: Arc<Server>) -> Self {
        let wirer = Arc::new(Wirer::new(state.clone()));
        let position = position::read(&state).into();
        let keeper = Self { state, server, wirer, generation: NONE.into(), position, running: Mutex::default() };
        if keeper.state.has(reset::MARKER) {
            if let Err(error) = reset::run(&keeper.state).await {
                error!("cannot finish the reset: {error:#}");
            }
        } else if let Ok(bytes) = std::fs::read(keeper.state.path(SPEC_FILE)) {
            let resumed = async { keeper.start(keeper.prepare(&bytes).await?, None).await };
            match resumed.await {
                Ok(running) => *keeper.running.lock().await = Some(running),
                Err(error) => {
                    error!("cannot use {}, and will ask the server for it: {error:#}", keeper.state.path(SPEC_FILE))
                }
            }
        }
        keeper
    }

    pub fn has_spec(&self) -> bool {
        is_present(&self.state)
    }

    pub fn position(&self) -> Option<Position> {
        *self.position.lock()
    }

    /// Fetches and applies the spec that the server announces, unless it is in force already.
    pub async fn follow(self: Arc<Self>, notice: SpecNotice) -> Result<()> {
        if self.generation.load(Ordering::Relaxed) == notice.generation {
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
            let outcome = self.apply(&bytes).await;
            if let Err(error) = &outcome {
                let failure = Some(NodeFailure { step: "accept the spec".into(), cause: format!("{error:#}") });
                let report = NodeReport { failure, ..NodeReport::new(notice.generation, HostStage::Starting, "") };
                self.server.report(&report).await?;
            }
            outcome
        })
        .await?
    }

    async fn apply(&self, bytes: &[u8]) -> Result<()> {
        let mut running = self.running.lock().await;
        ensure!(!self.state.has(reset::MARKER), "an earlier reset of this host did not finish: reset it again");
        let node = self.prepare(bytes).await?;
        let history = node.spec.history();
        position::require_included(&self.state, &history)?;
        // Every install has a new CA. The data of another install is never overwritten unasked.
        let earlier_ca = std::fs::read_to_string(self.state.pki(certificates::CLUSTER_CA)).ok();
        ensure!(
            earlier_ca.is_none_or(|ca| ca == node.spec.ca_certificate),
            "this host is still a node of an earlier install: reset it first"
        );
        state::write(self.state.path(SPEC_FILE), bytes)?;
        *self.position.lock() = Some(history.end());
        *running = Some(self.start(node, running.take()).await?);
        Ok(())
    }

    async fn prepare(&self, bytes: &[u8]) -> Result<Node> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        // The parser's own message could quote a secret.
        let damaged = |error: serde_json::Error| anyhow::anyhow!("the spec is unreadable at column {}", error.column());
        let Versioned { format } = serde_json::from_slice(bytes).map_err(damaged)?;
        ensure!(
            format == SPEC_FORMAT,
            "the spec has format {format}, and this agent reads {SPEC_FORMAT}: upgrade formwork here"
        );
        let spec: NodeSpec = serde_json::from_slice(bytes).map_err(damaged)?;
        let (wanted, own) = (spec.cluster.release.architecture.canonical(), std::env::consts::ARCH);
        let fits = own.parse().is_ok_and(|own: formwork_api::vocabulary::Architecture| own.canonical() == wanted);
        ensure!(fits, "the release is for {wanted}, and this host is {own}");
        Node::new(spec, self.state.clone(), Host::detect().await)
    }

    async fn start(&self, node: Node, earlier: Option<Running>) -> Result<Running> {
        // Before the earlier loops stop: this may wait for a trial, and the VIPs would lapse meanwhile.
        self.wirer.want(node.spec.generation, node.spec.wiring.clone()).await;
        if let Some(earlier) = earlier {
            node.succeed(&earlier.node);
            earlier.stop(vip::Parting::Linger).await;
        }
        let standbys = node.spec.cluster.control_planes().filter(|_| !node.spec.wiring.is_empty());
        *self.server.standbys.lock() = standbys.map(|member| member.address).collect();
        info!(
            "this host is {} of the cluster {}, at generation {}",
            node.me.name, node.spec.cluster.name, node.spec.generation
        );
        let node = Arc::new(node);
        let vips = vip::Holder::start(&node).context("cannot start holding VIPs")?;
        let mut loops = JoinSet::new();
        loops.spawn(send_reports(node.clone(), self.server.clone()));
        loops.spawn(release::fetch(node.clone(), self.server.clone()));
        loops.spawn(certificates::keep(node.clone(), self.server.identity.key_pem()));
        loops.spawn(network::keep(node.clone()));
        loops.spawn(admission::keep(node.clone()));
        loops.spawn(images::keep(node.clone()));
        loops.spawn(health::watch(node.clone(), self.server.clone()));
        loops.spawn(super::services::keep(node.clone()));
        loops.spawn(progress::follow(node.clone()));
        loops.spawn(disks::wipe(node.clone()));
        loops.spawn(facts::keep(node.clone(), self.wirer.clone()));
        if node.me.control_plane {
            loops.spawn(etcd::keep(node.clone()));
        }
        if node.me.control_plane && node.me.phase != Phase::Leaving {
            loops.spawn(cluster::look_after(node.clone()));
        }
        let consoles: Arc<[_]> = node.vips_to_serve(VipKind::Console).into();
        for &address in consoles.iter() {
            loops.spawn(vip::console::forward(self.server.clone(), address, consoles.clone()));
        }
        self.generation.store(node.spec.generation, Ordering::Relaxed);
        Ok(Running { node, loops, vips })
    }

    /// Stops the loops and hands over the VIPs. The services keep running.
    pub async fn stop(&self) {
        if let Some(running) = self.running.lock().await.take() {
            running.stop(vip::Parting::HandOver).await;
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
                running.stop(vip::Parting::HandOver).await;
            }
            self.generation.store(NONE, Ordering::Relaxed);
            self.server.standbys.lock().clear();
            self.wirer.letting_go(reset::run(&self.state)).await?;
            Ok(ResetReport { kept: kept::newest(&self.state, history.cluster) })
        })
        .await?
    }
}

impl Running {
    async fn stop(mut self, parting: vip::Parting) {
        self.loops.shutdown().await;
        if let Some(vips) = self.vips {
            vips.stop(parting).await;
        }
    }
}

async fn send_reports(node: Arc<Node>, server: Arc<Server>) {
    let mut reports = node.report.subscribe();
    let interval = Duration::from_secs(REPORT_INTERVAL_SECONDS.into()) * 4 / 5;
    loop {
        let report = reports.borrow_and_update().clone();
        let pause = match server.report(&report).await {
            Ok(()) => interval,
            Err(error) => {
                debug!("the report did not arrive: {error}");
                if error.status().is_some_and(|status| status.is_client_error()) { interval } else { interval / 4 }
            }
        };
        let _ = timeout(pause, reports.changed()).await;
    }
}
