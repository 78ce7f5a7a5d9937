//! Holds the host to its node spec.
//!
//! An install is no script: a few loops run side by side, each mending one thing, and each starts its part as soon as
//! what it needs is there. A first install, a change, a restart of the agent and a reboot are therefore the same code.
//! The loops outlive a change of spec. Each reads it from a [`CurrentNode`], and tells the others what it has found
//! through the channels of [`Node`], in which every field has one writer.

pub mod api_use;
pub mod certificates;
mod current;
pub mod disks;
pub mod etcd;
pub mod exposure;
pub mod firewall;
pub mod handover;
pub mod health;
pub mod host;
pub mod https;
pub mod images;
pub mod kept;
pub mod network;
pub mod pause;
pub mod ports;
pub mod position;
pub mod processes;
pub mod reboot;
pub mod registries;
pub mod release;
mod reserved;
pub mod reset;
pub mod revocations;
pub mod secrets;
pub mod service_log;
pub mod services;
pub mod shutdown;
pub mod spec_file;
pub mod supervisor;
#[cfg(test)]
pub mod testing;
pub mod traffic;
mod zone;

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
pub use current::CurrentNode;
use formwork_api::{
    node::{
        NodeFacts, NodeFailure, NodeReport,
        programs::Part,
        spec::{NodeLayout, NodeSpec, Phase, VipKind},
    },
    vocabulary::HostStage,
};
use tokio::sync::watch;

use self::{
    api_use::ApiUse,
    certificates::GivenKeys,
    exposure::Exposure,
    handover::{Handover, VipHolder, may_hold},
    health::Health,
    host::Host,
    https::Https,
    supervisor::Supervision,
};
use crate::{Complaint, state::StateDir};

/// Exists once the install has reached its end.
pub const INSTALLED_FILE: &str = "installed";

/// Whether the host has been given a spec, and has not been fully reset since.
pub fn is_present(state: &StateDir) -> bool {
    state.has(spec_file::FILE) || state.has(reset::MARKER)
}

/// One spec, with the channels that the nodes of all specs share.
pub struct Node {
    pub spec: NodeSpec,
    pub me: NodeLayout,
    pub state: StateDir,
    pub host: Host,
    pub keys: GivenKeys,
    pub api_use: Arc<parking_lot::Mutex<ApiUse>>,
    /// Trusts the cluster's CA, and shows no certificate.
    pub anonymous: Arc<Https>,
    /// For the members' etcd. It works only on a control-plane node.
    pub etcd_client: Arc<Https>,
    /// `None` until it has been probed once.
    pub health: watch::Sender<Option<Health>>,
    /// For each VIP, and each Service's address, that has a holder.
    pub holders: watch::Sender<BTreeMap<IpAddr, VipHolder>>,
    pub handover: watch::Sender<Handover>,
    pub exposure: watch::Sender<Exposure>,
    pub supervision: watch::Sender<Supervision>,
    pub report: watch::Sender<NodeReport>,
    pub ready: watch::Sender<Ready>,
}

/// What the services and the install wait for.
#[derive(Clone, Default, PartialEq)]
pub struct Ready {
    /// The checksum of each verified file, by its path in a release.
    files: BTreeMap<String, String>,
    /// The digest of the given keys that the node's own certificates have followed.
    keys: String,
    /// It has been told to stop for a restore, and has.
    control_plane_stopped: bool,
    /// Every service has passed its probe since the agent started.
    pub services_proven: bool,
    /// What the release is still waiting for.
    pub fetching: Option<String>,
    /// All of the release would survive a power cut.
    pub release_synced: bool,
    /// The host's settings and the pod network.
    pub network: bool,
    pub policy: PolicyStage,
    /// The registries' settings and logins.
    registries: bool,
    pause_image: bool,
    /// The confirmed disks are wiped.
    pub disks: bool,
    pub etcd: etcd::Start,
    /// The host has booted because it was told to.
    pub was_rebooted: bool,
    /// A kubelet that is older than this is restarted, and so registers its Node again.
    pub node_missed_at: Option<Instant>,
    /// A kube-proxy that is older than this is restarted, and so writes its packet rules again.
    pub rules_missed_at: Option<Instant>,
    pub installed: bool,
}

/// How far the enforcement of NetworkPolicies has come since the agent started.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PolicyStage {
    #[default]
    Open,
    /// No new pod can talk before its policies are in force.
    Closed,
    Known,
}

/// Changes a channel's value, and wakes its readers only if that makes a difference.
pub fn update<T: Clone + PartialEq>(channel: &watch::Sender<T>, change: impl FnOnce(&mut T)) {
    channel.send_if_modified(|value| {
        let before = value.clone();
        change(value);
        *value != before
    });
}

fn own_layout(spec: &NodeSpec) -> Result<NodeLayout> {
    spec.cluster.member(&spec.name).cloned().context("the spec does not list this node as a member")
}

impl Node {
    pub fn new(spec: NodeSpec, state: StateDir, host: Host) -> Result<Self> {
        let installed = state.has(INSTALLED_FILE);
        let report = match installed {
            true => NodeReport::new(spec.generation, HostStage::Done, ""),
            false => NodeReport::new(spec.generation, HostStage::Starting, "received the spec"),
        };
        let ready = Ready { fetching: Some("checking the release".into()), installed, ..Ready::default() };
        Ok(Self {
            me: own_layout(&spec)?,
            keys: GivenKeys::of(&spec)?,
            api_use: Arc::default(),
            anonymous: Arc::new(Https::new(&spec.ca_certificate, None)),
            etcd_client: Arc::new(etcd::client(&spec, &state)),
            health: watch::Sender::new(None),
            holders: watch::Sender::default(),
            handover: watch::Sender::default(),
            exposure: watch::Sender::default(),
            supervision: watch::Sender::default(),
            report: watch::Sender::new(report),
            ready: watch::Sender::new(ready),
            spec,
            state,
            host,
        })
    }

    /// The same node with a later spec of the same install.
    pub fn with_spec(&self, spec: NodeSpec) -> Result<Self> {
        Ok(Self {
            me: own_layout(&spec)?,
            state: self.state.clone(),
            host: self.host.clone(),
            keys: GivenKeys::of(&spec)?,
            api_use: self.api_use.clone(),
            anonymous: match spec.ca_certificate == self.spec.ca_certificate {
                true => self.anonymous.clone(),
                false => Arc::new(Https::new(&spec.ca_certificate, None)),
            },
            etcd_client: Arc::new(etcd::client(&spec, &self.state)),
            health: self.health.clone(),
            holders: self.holders.clone(),
            handover: self.handover.clone(),
            exposure: self.exposure.clone(),
            supervision: self.supervision.clone(),
            report: self.report.clone(),
            ready: self.ready.clone(),
            spec,
        })
    }

    pub fn note_ready(&self, change: impl FnOnce(&mut Ready)) {
        update(&self.ready, change);
    }

    pub fn note_facts(&self, change: impl FnOnce(&mut NodeFacts)) {
        update(&self.report, |report| change(&mut report.facts));
    }

    pub fn is_joining(&self) -> bool {
        self.me.phase == Phase::Joining
    }

    /// Those of a kind that this node may come to hold.
    pub fn vips_to_serve(&self, kind: VipKind) -> Vec<IpAddr> {
        let vips = self.spec.cluster.vips.iter().filter(|vip| vip.kind == kind && may_hold(kind, &self.me));
        vips.map(|vip| vip.address).collect()
    }

    pub fn is_installed(&self) -> bool {
        self.ready.borrow().installed
    }

    /// How long a loop pauses: briefly while somebody waits for the install, and `settled` afterwards.
    pub fn pause(&self, settled: Duration) -> Duration {
        if self.is_installed() { settled } else { Duration::from_millis(200) }
    }

    /// Fails the install with its first cause. The loops keep trying, and after the install it is the operators that
    /// tell of trouble.
    pub fn fail(&self, step: &str, cause: String) {
        if self.is_installed() {
            return;
        }
        update(&self.report, |report| {
            if report.failure.is_none() {
                tracing::error!("the install failed: cannot {step}: {cause}");
                report.failure = Some(NodeFailure { step: step.into(), cause });
            }
        });
    }

    /// Repeats `attempt` until it succeeds. Five failures in a row fail the install.
    pub async fn retry<T, F: Future<Output = Result<T>>>(&self, step: &str, mut attempt: impl FnMut() -> F) -> T {
        let mut complaint = Complaint::default();
        let mut failures = 0_u32;
        loop {
            let outcome = attempt().await;
            if let (Err(error), 4..) = (&outcome, failures) {
                self.fail(step, format!("{error:#}"));
            }
            if let Some(value) = complaint.note(step, outcome) {
                return value;
            }
            failures = failures.saturating_add(1);
            tokio::time::sleep(Duration::from_millis(500) * failures.min(20)).await;
        }
    }

    /// That of a file, in the release that this node is to have it from.
    fn checksum_of(&self, path: &str) -> Option<&String> {
        Some(&self.spec.release_of(Part::of_file(path)).file(path)?.sha256)
    }

    fn has_file(&self, path: &str) -> bool {
        self.ready.borrow().files.get(path).is_some_and(|present| Some(present) == self.checksum_of(path))
    }
}
