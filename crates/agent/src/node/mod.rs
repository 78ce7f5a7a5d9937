//! Holds the host to its node spec.
//!
//! An install is no script: a few loops run side by side, each mending one thing, and each starts its part as soon as
//! what it needs is there. A first install, a restart of the agent and a reboot are therefore the same code.

pub mod certificates;
mod disks;
pub mod etcd;
mod facts;
pub mod firewall;
pub mod health;
pub mod host;
pub mod https;
mod images;
mod keeper;
mod kept;
pub mod network;
mod pause;
pub mod ports;
mod position;
pub mod processes;
mod progress;
mod release;
mod reserved;
pub mod reset;
mod services;
pub mod shutdown;
mod supervisor;
mod zone;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context, Result};
use formwork_api::{
    node::{
        NodeFailure, NodeReport,
        spec::{NodeLayout, NodeSpec, Phase, VipKind},
    },
    vocabulary::HostStage,
};
pub use keeper::Keeper;
use parking_lot::Mutex;
use tokio::sync::watch;

use self::{health::Health, host::Host, https::Https};
use crate::state::StateDir;

const SPEC_FILE: &str = "spec.json";
/// Exists once the install has reached its end.
const INSTALLED_FILE: &str = "installed";

/// Whether the host has been given a spec, and has not been fully reset since.
pub fn is_present(state: &StateDir) -> bool {
    state.has(SPEC_FILE) || state.has(reset::MARKER)
}

/// What the loops of one spec share.
pub struct Node {
    pub spec: NodeSpec,
    pub me: NodeLayout,
    pub state: StateDir,
    host: Host,
    /// Trusts the cluster's CA, and shows no certificate.
    pub anonymous: Https,
    /// `None` until it has been probed once.
    pub health: watch::Sender<Option<Health>>,
    /// For each VIP that has a holder, the holder's own address.
    pub holders: Mutex<BTreeMap<IpAddr, IpAddr>>,
    pub report: watch::Sender<NodeReport>,
    ready: Mutex<Ready>,
    installed: AtomicBool,
}

/// What the services wait for.
#[derive(Default)]
struct Ready {
    /// Verified files of the release.
    files: BTreeSet<String>,
    /// What the release is still waiting for.
    fetching: Option<String>,
    /// The host's settings and the pod network.
    network: bool,
    pause_image: bool,
    /// The confirmed disks are wiped.
    disks: bool,
    etcd: etcd::Start,
}

impl Node {
    fn new(spec: NodeSpec, state: StateDir, host: Host) -> Result<Self> {
        let installed = state.has(INSTALLED_FILE);
        let (stage, info) = if installed { (HostStage::Done, "") } else { (HostStage::Starting, "received the spec") };
        Ok(Self {
            me: spec.cluster.member(&spec.name).context("the spec does not list this node as a member")?.clone(),
            anonymous: Https::new(&spec.ca_certificate, None),
            health: watch::Sender::new(None),
            holders: Mutex::default(),
            report: watch::Sender::new(NodeReport::new(spec.generation, stage, info)),
            ready: Mutex::new(Ready { fetching: Some("checking the release".into()), ..Ready::default() }),
            installed: installed.into(),
            spec,
            state,
            host,
        })
    }

    /// Takes over what the loops of the last spec knew, so that a new one moves no VIP and changes no report.
    fn succeed(&self, earlier: &Self) {
        self.health.send_replace(*earlier.health.borrow());
        *self.holders.lock() = earlier.holders.lock().clone();
        self.note_facts(|facts| *facts = earlier.report.borrow().facts.clone());
    }

    fn is_joining(&self) -> bool {
        self.me.phase == Phase::Joining
    }

    /// Those of a kind that this node may come to hold.
    pub fn vips_to_serve(&self, kind: VipKind) -> Vec<IpAddr> {
        let vips = self.spec.cluster.vips.iter().filter(|vip| vip.kind == kind && crate::vip::may_hold(kind, &self.me));
        vips.map(|vip| vip.address).collect()
    }

    pub fn is_installed(&self) -> bool {
        self.installed.load(Ordering::Relaxed)
    }

    /// How long a loop rests: briefly while somebody waits for the install, and `settled` afterwards.
    pub async fn rest(&self, settled: Duration) {
        tokio::time::sleep(if self.is_installed() { settled } else { Duration::from_millis(200) }).await;
    }

    /// Fails the install with its first cause. The loops keep trying, and after the install it is the operators that
    /// tell of trouble.
    pub fn fail(&self, step: &str, cause: String) {
        self.report.send_if_modified(|report| {
            let first = report.failure.is_none() && !self.is_installed();
            if first {
                tracing::error!("the install failed: cannot {step}: {cause}");
                report.failure = Some(NodeFailure { step: step.into(), cause });
            }
            first
        });
    }

    /// Repeats `attempt` until it succeeds. Five failures in a row fail the install.
    pub async fn insist<T, F: Future<Output = Result<T>>>(&self, step: &str, mut attempt: impl FnMut() -> F) -> T {
        let (mut complaint, mut failures) = (crate::Complaint::default(), 0_u32);
        loop {
            let outcome = attempt().await;
            if let (Err(error), 4) = (&outcome, failures) {
                self.fail(step, format!("{error:#}"));
            }
            if let Some(value) = complaint.note(step, outcome) {
                return value;
            }
            failures = failures.saturating_add(1);
            tokio::time::sleep(Duration::from_millis(500) * failures.min(20)).await;
        }
    }

    fn has_file(&self, path: &str) -> bool {
        self.ready.lock().files.contains(path)
    }
}

#[cfg(test)]
pub mod testing {
    use formwork_pki::{AUTHORITY_LIFETIME, Authority, Holder, Key, Profile};
    use serde_json::json;

    use super::*;

    /// Node `number` of a dual-stack cluster of three control-plane nodes and a worker, behind a proxy.
    pub fn node(number: u8, state: &std::path::Path) -> Node {
        let now = jiff::Timestamp::now();
        let member = |number: u8| {
            json!({
                "infra_env_id": uuid::Uuid::nil(), "host_id": uuid::Uuid::from_u128(number.into()),
                "name": format!("node-{number}"), "slot": number - 1, "control_plane": number <= 3, "schedulable": number > 3,
                "address": format!("192.0.2.{number}"), "secondary_address": format!("2001:db8::{number}"),
                "overlay_address": format!("192.0.2.{number}"), "labels": {"rack": "a"},
                "pod_ranges": [format!("10.128.{}.0/23", 2 * (number - 1)), format!("fd01:0:0:{}::/64", number - 1)],
            })
        };
        let [cluster_ca, etcd_ca, proxy_ca] =
            ["cluster", "etcd", "proxy"].map(|it| Authority::generate(it, now).unwrap());
        let pem = |authority: &Authority| json!({"certificate": authority.certificate(), "key": authority.key_pem()});
        let secrets = json!({
            "cluster_ca": pem(&cluster_ca), "etcd_ca": pem(&etcd_ca), "front_proxy_ca": pem(&proxy_ca),
            "service_account_key": Key::generate().unwrap().pem(), "encryption_key": "",
        });
        let profile = Profile::client("host", None);
        let spec = json!({
            "format": 1, "generation": 1, "name": format!("node-{number}"),
            "cluster": {
                "id": uuid::Uuid::nil(), "name": "lab", "base_domain": "example.com",
                "release": {"version": "1.34.3", "architecture": "x86_64", "components": {"etcd": "3.5.16"}, "files": []},
                "api_host": "192.0.2.241", "api_aliases": ["api.lab.example.com", "api-int.lab.example.com", "192.0.2.241"],
                "members": Vec::from_iter((1..=4).map(member)),
                "pod_networks": ["10.128.0.0/14", "fd01::/48"], "service_networks": ["172.30.0.0/16", "fd02::/112"],
                "overlay": {"vni": 0x80_0000, "link_mtu": 1500},
                "vips": [{"kind": "api", "address": "192.0.2.241"}, {"kind": "ingress", "address": "192.0.2.242"}],
                "proxy": {"http": "http://user:hunter2@proxy:3128", "no_proxy": []},
                "certificate_lifetime_seconds": 1000,
            },
            "ca_certificate": cluster_ca.certificate(),
            "host_certificate": cluster_ca.issue(&profile, Holder::Ed25519(&[7; 32]), now, AUTHORITY_LIFETIME).unwrap(),
            "control_plane": (number <= 3).then(|| json!({"secrets": secrets, "manifests": []})),
        });
        Node::new(serde_json::from_value(spec).unwrap(), StateDir::new(state).unwrap(), Host::default()).unwrap()
    }
}
