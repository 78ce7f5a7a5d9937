//! A running Kubernetes cluster whose nodes follow their specs, a step at a time.

use formwork_api::{
    node::{
        snapshots::SnapshotKey,
        spec::{AuthorityPem, ClusterSecrets, NodeSpec, Phase},
    },
    operation::OperationState,
    release::Release,
    vocabulary::{Architecture, HostStatus},
};
use formwork_core::{Refusal, kubernetes::planner::Supplies, model::Operation};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::{
    definitions::apply,
    kubernetes::{kubernetes, operators, report},
    rack::{Rack, over, typed, with_vips},
};

/// What an API server that is given the flag `bad` says as it exits.
pub const LAST_WORDS: &str = "kube-apiserver exits: unknown flag: --bad";

/// A release with which no node works.
pub const BAD_RELEASE: &str = "1.35.9";

pub fn spec_of(rack: &Rack, index: usize) -> Result<NodeSpec, Refusal> {
    let authority = || AuthorityPem { certificate: "CERTIFICATE".into(), key: "PRIVATE KEY".into() };
    let supplies = Supplies {
        release: Release {
            version: "1.34.3".into(),
            architecture: Architecture::X86_64,
            components: Default::default(),
            files: Vec::new(),
        },
        certificate_lifetime_seconds: 3600,
        host_certificate: String::new(),
        secrets: ClusterSecrets {
            cluster_ca: authority(),
            etcd_ca: authority(),
            front_proxy_ca: authority(),
            service_account_key: "PRIVATE KEY".into(),
            encryption_key: "PRIVATE KEY".into(),
        },
        other_secrets: None,
        cross_certificates: Vec::new(),
        snapshot_key: SnapshotKey { label: "1.0".into(), secret: "PRIVATE KEY".into() },
        manifests: Vec::new(),
    };
    rack.state.node_spec(rack.machines[index].key, supplies)
}

/// All of a spec that a node has to restart services, reboot or enter etcd for.
pub fn demands(spec: &NodeSpec) -> Value {
    let me = spec.cluster.member(&spec.name).unwrap();
    let mut config = json!(spec.config);
    config["revision"].take();
    let of_control_plane = me.control_plane.then(|| (config["args"].clone(), &spec.cluster.api_aliases));
    json!([config["kubelet"], spec.programs, of_control_plane, spec.cluster.api_host, spec.cluster.proxy, me.reboots])
}

#[derive(Default)]
pub struct Node {
    /// The [`demands`] that it has met.
    pub met: Option<Value>,
    /// It has been down for one step, and comes back with the next.
    is_restarting: bool,
    reboots: u32,
}

pub struct Running {
    pub rack: Rack,
    pub nodes: Vec<Node>,
}

impl Running {
    pub fn installed(control_planes: u8, workers: u8, fields: Value) -> Self {
        let fields = over(json!({"control_plane_count": control_planes}), fields);
        let mut rack = Rack::of(control_planes + workers, kubernetes(fields)).installing();
        (0..rack.machines.len()).for_each(|index| report(&mut rack, index, operators("")));
        let mut running = Self { rack, nodes: Vec::new() };
        running.steps(1);
        running
    }

    /// Three control-plane nodes and a worker, with VIPs.
    pub fn new() -> Self {
        Self::installed(3, 1, with_vips(json!({})))
    }

    pub fn spec(&self, index: usize) -> NodeSpec {
        spec_of(&self.rack, index).unwrap()
    }

    pub fn apply(&mut self, fields: Value) -> Result<(), Refusal> {
        apply(&mut self.rack, fields)
    }

    /// Lets a node take one step towards its spec, and gives the report that it would send.
    pub fn work(&mut self, index: usize) -> Option<Value> {
        self.nodes.resize_with(self.rack.machines.len(), Node::default);
        if !self.rack.machines[index].powered {
            return None;
        }
        self.rack.round(index);
        let spec = spec_of(&self.rack, index).ok()?;
        let status = self.rack.host(index).status;
        let me = spec.cluster.member(&spec.name)?;
        let node = &mut self.nodes[index];
        let wanted = demands(&spec);
        node.is_restarting = node.met.as_ref().is_some_and(|met| *met != wanted) && !node.is_restarting;
        if !node.is_restarting {
            node.met = Some(wanted);
            node.reboots = me.reboots;
        }
        let is_bad = me.control_plane && spec.config.args.values().any(|flags| flags.contains_key("bad"))
            || spec.programs.versions.values().any(|version| version == BAD_RELEASE);
        let (state, message) = match (node.is_restarting, is_bad) {
            (true, _) => ("applying", ""),
            (false, true) => ("failed", LAST_WORDS),
            (false, false) => ("applied", ""),
        };
        let serves = me.control_plane && state == "applied";
        let facts = json!({
            "api": serves,
            "pods": !node.is_restarting,
            "reboots": node.reboots,
            "vips": Vec::from_iter(spec.cluster.vips.iter().map(|vip| vip.address)),
            "config": {"revision": spec.config.revision, "state": state, "message": message, "programs": spec.programs},
        });
        let mut report =
            json!({"generation": spec.generation, "stage": "Done", "info": "", "operators": [], "facts": facts});
        if serves && status == HostStatus::Installed {
            let drained = spec.cluster.members.iter().filter(|it| it.drain.is_some() || it.in_maintenance);
            let leaving = spec.cluster.members.iter().filter(|it| it.phase == Phase::Leaving);
            report = over(report, operators(""));
            report["drains"] = drained.map(|it| json!({"host": it.host_id, "removal": {}})).collect();
            report["facts"]["nodes_followed_in"] = json!(spec.generation);
            report["departed"] = leaving.map(|it| json!(it.host_id)).collect();
        }
        Some(report)
    }

    pub fn deliver(&mut self, index: usize, report: &Value) {
        let key = self.rack.machines[index].key;
        // The record of a member that has left may be gone.
        _ = self.rack.run(|state, context| state.take_node_report(key, &typed(report.clone()), context));
    }

    pub fn step(&mut self, index: usize) {
        if let Some(report) = self.work(index) {
            self.deliver(index, &report);
        }
    }

    /// Every node takes this many steps, five seconds apart.
    pub fn steps(&mut self, count: usize) {
        for _ in 0..count {
            self.rack.now += SignedDuration::from_secs(5);
            (0..self.rack.machines.len()).for_each(|index| self.step(index));
        }
    }

    #[track_caller]
    pub fn finish(&mut self) {
        for _ in 0..100 {
            self.steps(1);
            if self.rack.state.planned().running().next().is_none() {
                return;
            }
        }
        panic!("an operation does not end: {:?}", self.last().message);
    }

    pub fn last(&self) -> &Operation {
        self.rack.state.planned().operations.last().unwrap()
    }

    pub fn states(&self) -> Vec<OperationState> {
        self.rack.state.planned().operations.iter().map(|operation| operation.state).collect()
    }

    pub fn revisions(&self) -> Vec<u64> {
        (0..self.rack.machines.len()).map(|index| self.spec(index).config.revision).collect()
    }
}
