//! Enforces the cluster's NetworkPolicies for this node's pods.
//!
//! Until the agent knows the policies, the rules that it finds stay, and with none every new pod is closed; the kubelet
//! waits for that. A cluster with no policy has no rules, and its pods are not watched.

pub mod local_pods;
mod rules;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use formwork_api::node::spec::{NodeLayout, resolver_addresses};
use formwork_network_policy::{Filter, Layout, Namespace, Objects, Pod, PodNetwork, Policy};
use tokio::{
    sync::watch::Receiver,
    time::{Instant, MissedTickBehavior, interval, sleep},
};

use self::rules::Rules;
use crate::{
    Complaint,
    kubernetes::Api,
    mirror::{self, Kind, Mirror},
    node::{CurrentNode, Node, PolicyStage, certificates::Leaf, ports},
};

const POLICIES: Kind = Kind { group: "networking.k8s.io", name: "NetworkPolicy", plural: "networkpolicies" };
const PODS: Kind = Kind { group: "", name: "Pod", plural: "pods" };
const NAMESPACES: Kind = Kind { group: "", name: "Namespace", plural: "namespaces" };
/// How often the rules are looked for, since other programs may flush them.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub async fn run(current: CurrentNode) {
    let inputs = |node: &Node| (node.spec.cluster.api_url(), node.me.control_plane);
    current.clone().rerun_on_change(inputs, |node| enforce(node, current.clone())).await;
}

async fn enforce(node: Arc<Node>, current: CurrentNode) {
    if node.spec.cluster.overlay.is_none() {
        return node.note_ready(|ready| ready.policy = PolicyStage::Known);
    }
    let identity = if node.me.control_plane { Leaf::Agent } else { Leaf::NetworkPolicy }.path(&node);
    // A worker whose agent is upgraded before the control plane's gets its certificate only later.
    let will_learn = !node.is_installed() || std::path::Path::new(&identity).exists();
    let api = Api::new(node.spec.cluster.api_url(), &node.state, identity);
    let policies = mirror::channel();
    let mut enforcer =
        Enforcer { rules: Rules::new(&node), policies: policies.subscribe(), current, complaint: Complaint::default() };
    let act = async {
        if will_learn {
            enforcer.close_to_new_pods().await;
        }
        node.note_ready(|ready| ready.policy = ready.policy.max(PolicyStage::Closed));
        loop {
            enforcer.while_there_is_no_policy().await;
            enforcer.close_to_new_pods().await;
            let pods = mirror::channel();
            let namespaces = mirror::channel();
            tokio::select! {
                () = mirror::follow(&api, &PODS, &pods) => {}
                () = mirror::follow(&api, &NAMESPACES, &namespaces) => {}
                () = enforcer.while_there_are_policies(pods.subscribe(), namespaces.subscribe()) => {}
            }
        }
    };
    tokio::join!(mirror::follow(&api, &POLICIES, &policies), act);
}

struct Enforcer {
    current: CurrentNode,
    rules: Rules,
    policies: Receiver<Mirror<Policy>>,
    complaint: Complaint,
}

impl Enforcer {
    async fn close_to_new_pods(&mut self) {
        while !self.rules.are_in_place().await {
            self.rules.notice_loss().await;
            let node = self.current.get();
            let outcome = self
                .rules
                .replace(Some(&Filter::closed_to_new_pods(&network(&node), &local_pods::read(&node.me))))
                .await;
            if self.report(outcome, None) {
                return;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn while_there_is_no_policy(&mut self) {
        loop {
            let (count, fault) = {
                let policies = self.policies.borrow_and_update();
                (policies.objects.as_ref().map(|all| all.len()), policies.fault.clone())
            };
            let outcome = match count {
                None => Ok(()),
                Some(0) => self.rules.replace(None).await,
                Some(_) => return,
            };
            if !self.report(outcome, fault) {
                sleep(RETRY_PAUSE).await;
                continue;
            }
            if count.is_some() {
                self.current.peek().note_ready(|ready| ready.policy = PolicyStage::Known);
            }
            let _ = self.policies.changed().await;
        }
    }

    async fn while_there_are_policies(
        &mut self,
        mut pods: Receiver<Mirror<Pod>>,
        mut namespaces: Receiver<Mirror<Namespace>>,
    ) {
        let changes = self.current.peek().retry("watch for new pods", || async { local_pods::Changes::watch() }).await;
        let mut local = local_pods::read(&self.current.peek().me);
        let mut checks = interval(CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let started = Instant::now();
            let node = self.current.get();
            let (filter, fault) = {
                let policies = self.policies.borrow_and_update();
                let pods = pods.borrow_and_update();
                let namespaces = namespaces.borrow_and_update();
                let filter = match (&policies.objects, &pods.objects, &namespaces.objects) {
                    (Some(policies), _, _) if policies.is_empty() => return,
                    (Some(policies), Some(pods), Some(namespaces)) => {
                        let objects = Objects { policies, pods, namespaces };
                        Some(Filter::new(&network(&node), &local, objects, &layout(&node)))
                    }
                    _ => None,
                };
                (filter, [&policies.fault, &pods.fault, &namespaces.fault].into_iter().flatten().next().cloned())
            };
            let deciding_took = started.elapsed();
            let outcome = match &filter {
                Some(filter) => self.rules.replace(Some(filter)).await,
                None => Ok(()),
            };
            if self.report(outcome, fault) && filter.is_some() {
                node.note_ready(|ready| ready.policy = PolicyStage::Known);
            }
            drop(filter);
            // However fast pods come and go, deciding takes half of the agent's time at most.
            sleep(deciding_took).await;
            tokio::select! {
                () = self.current.changed() => {}
                _ = self.policies.changed() => {}
                _ = pods.changed() => {}
                _ = namespaces.changed() => {}
                () = changes.next() => local = local_pods::read(&node.me),
                _ = checks.tick() => {
                    self.rules.notice_loss().await;
                    local = local_pods::read(&node.me);
                }
            }
        }
    }

    /// Tells the server what keeps the policies from being enforced. Gives whether the rules were taken.
    fn report(&mut self, applying: Result<()>, reading_fault: Option<String>) -> bool {
        let fault = applying.as_ref().err().map(|error| format!("{error:#}")).or(reading_fault);
        self.current.peek().note_facts(|facts| facts.policy_fault = fault);
        self.complaint.note("put the NetworkPolicies in force", applying).is_some()
    }
}

fn network(node: &Node) -> PodNetwork {
    PodNetwork {
        networks: node.spec.cluster.pod_networks.clone(),
        own_ranges: node.me.pod_ranges.clone(),
        tunnel_port: ports::OVERLAY,
    }
}

fn layout(node: &Node) -> Layout {
    let ends_of = |member: &NodeLayout| -> Vec<_> {
        let end = |own: std::net::IpAddr| {
            let range = member.pod_ranges.iter().find(|range| range.addr().is_ipv4() == own.is_ipv4())?;
            Some((own, range.network()))
        };
        member.addresses().filter_map(end).collect()
    };
    // The `kube-dns` Service leads to the node's end of the tunnel.
    let own_ends = node.me.pod_ranges.iter().map(|range| range.network());
    Layout {
        resolvers: resolver_addresses().into_iter().chain(own_ends).collect(),
        tunnel_ends: node.spec.cluster.members.iter().flat_map(ends_of).collect(),
    }
}
