//! Probes the control plane from the speaker, and the other members' services a few at a time.
//!
//! Until the cluster has been whole, it tries the pod network too. From then on the members do, in their `vitals`.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use formwork_api::node::spec::{ClusterLayout, NodeLayout, Vip, VipKind};
use futures_util::{
    StreamExt,
    future::{OptionFuture, join_all},
    stream,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{net::TcpStream, time::timeout};

use super::{lease::LEASES, members::NodeObject, survey};
use crate::{
    blocking,
    kubernetes::{Api, List, NODES},
    net::echo,
    node::{
        Node, etcd,
        https::{Https, Trouble, url},
        network::nth_address,
        ports,
    },
};

const PATIENCE: Duration = Duration::from_secs(2);
/// Between two rounds while all is well. Each member watches itself more often than this, and tells the server.
pub const CALM_INTERVAL: Duration = Duration::from_secs(10);
/// Longer than a leader's lease and the time that its successor needs.
const LEADERLESS_AFTER: Duration = Duration::from_secs(30);

/// A part that has worked must fail for this long to count: a busy machine misses an answer now and then.
const TIME_TO_FAIL: Duration = Duration::from_secs(8);
/// The components that any member may serve, so that no member's restart excuses their failure.
const OF_NO_MEMBER: [&str; 3] = ["vip", "endpoint", "service"];
/// In a round, a component is probed on so many of the members where it works.
const TURNS: usize = 5;
const BUDGETS_INTERVAL: Duration = Duration::from_secs(20);

/// One component on one member.
#[derive(Clone, Debug, Default)]
pub struct Probe {
    pub member: String,
    /// What is wrong with it, as the end of a sentence.
    pub trouble: Option<String>,
    /// What it says that it is, where it says.
    pub version: Option<String>,
}

#[derive(Clone, Debug)]
pub struct VipState {
    pub vip: Vip,
    pub holder: Option<String>,
    pub answers: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub etcd: Vec<Probe>,
    pub api_servers: Vec<Probe>,
    pub controller_managers: Vec<Probe>,
    pub schedulers: Vec<Probe>,
    /// Whether one of them holds its lease and keeps renewing it.
    pub controller_manager_leads: bool,
    pub scheduler_leads: bool,
    /// `None` if the API could not be asked.
    pub nodes: Option<Vec<NodeObject>>,
    /// They were listed in this round, and are not those of an earlier one.
    pub nodes_are_fresh: bool,
    pub proxies: Vec<Probe>,
    pub tunnels: Vec<Probe>,
    /// A connection to the `kubernetes` Service, from the speaker.
    pub service: Probe,
    pub dns: Vec<Probe>,
    pub vips: Vec<VipState>,
    /// The API where the kubeconfig has it.
    pub endpoint: Probe,
    /// What would stop an upgrade to the next minor version, as sentences.
    pub blocking_budgets: Vec<String>,
    pub removed_apis: Vec<String>,
}

pub struct Observer<'a> {
    pub node: &'a Node,
    /// With only the members to probe.
    pub cluster: &'a ClusterLayout,
    pub memory: &'a Mutex<Memory>,
    /// Every operator has been whole at some time.
    pub was_whole: bool,
}

/// What one round of probes leaves for the next.
#[derive(Default)]
pub struct Memory {
    /// What passed its last probe, by component and member.
    well: HashSet<(&'static str, String)>,
    /// From when on the failure of each of the others counts.
    failing: HashMap<(&'static str, String), Instant>,
    rounds: usize,
    /// Asked for when a component comes up, since only a restart changes it.
    versions: HashMap<(&'static str, String), String>,
    /// Each lease's last renewal, and when that was first seen.
    leases: HashMap<&'static str, (Value, Instant)>,
    nodes: Option<(Vec<NodeObject>, Instant)>,
    controllers_have_run: bool,
    blocking_budgets: Option<(Vec<String>, Instant)>,
}

impl Memory {
    /// A leader that was `rolled_out` before is believed in until its lease has been watched for long enough.
    pub fn new(rolled_out: &BTreeSet<String>) -> Self {
        let led = ["kube-controller-manager", "kube-scheduler"].into_iter().filter(|name| rolled_out.contains(*name));
        let leases: HashMap<_, _> = led.map(|name| (name, (Value::Null, Instant::now()))).collect();
        let controllers_have_run = leases.contains_key("kube-controller-manager");
        Self { leases, controllers_have_run, ..Self::default() }
    }

    /// Gives the trouble of a component on a member, once that counts.
    fn take_outcome(
        &mut self,
        key: (&'static str, String),
        outcome: Result<(), Trouble>,
        was_whole: bool,
    ) -> Option<String> {
        let Err(trouble) = outcome else {
            self.failing.remove(&key);
            self.well.insert(key);
            return None;
        };
        let grace = match self.well.remove(&key) {
            true => TIME_TO_FAIL,
            // A new speaker does not know yet what works, and often speaks because the last one's services restart.
            false if was_whole && OF_NO_MEMBER.contains(&key.0) => TIME_TO_FAIL,
            false if was_whole && trouble == Trouble::Silent => PATIENCE,
            false => Duration::ZERO,
        };
        let counts_from = *self.failing.entry(key).or_insert_with(|| Instant::now() + grace);
        (counts_from <= Instant::now()).then(|| trouble.to_string())
    }

    /// Whether a probe has failed that does not count yet, and so shows in no operator.
    pub fn has_doubts(&self) -> bool {
        self.failing.values().any(|counts_from| *counts_from > Instant::now())
    }
}

impl<'a> Observer<'a> {
    pub async fn observe(&self, api: Option<&Api>) -> Observation {
        let cluster = self.cluster;
        let began = Instant::now();
        self.memory.lock().rounds += 1;
        let control_planes: Vec<&NodeLayout> = cluster.control_planes().collect();
        let members: Vec<&NodeLayout> = cluster.members.iter().collect();
        let control_plane = async {
            tokio::join!(
                self.each("etcd", &control_planes, |member| etcd::probe(self.node, member)),
                self.each("api", &control_planes, |member| self.get("https", member, ports::API, "readyz")),
                self.each("controllers", &control_planes, |member| self.get(
                    "https",
                    member,
                    ports::CONTROLLER_MANAGER,
                    "healthz"
                )),
                self.each("scheduler", &control_planes, |member| self.get(
                    "https",
                    member,
                    ports::SCHEDULER,
                    "healthz"
                )),
                self.leads(api, "kube-controller-manager"),
                self.leads(api, "kube-scheduler"),
                self.controllers_have_run(api),
            )
        };
        let rest = async {
            tokio::join!(
                self.nodes(api),
                self.each("proxy", &members, |member| self.get("http", member, ports::PROXY_HEALTH, "livez")),
                self.tunnels(),
                self.service(),
                self.each("dns", &members, |member| self.get("http", member, ports::DNS_READY, "ready")),
                self.vips(),
                self.endpoint(),
            )
        };
        let (control_plane, (nodes, proxies, tunnels, service, dns, vips, endpoint)) =
            tokio::join!(control_plane, rest);
        let (mut etcd, mut api_servers, controller_managers, schedulers, controllers_lead, scheduler_leads, have_run) =
            control_plane;
        tokio::join!(
            self.add_versions("etcd", &mut etcd, &self.node.etcd_client, ports::ETCD, "etcdserver"),
            self.add_versions("api", &mut api_servers, &self.node.anonymous, ports::API, "gitVersion"),
        );
        let nodes_are_fresh = self.memory.lock().nodes.as_ref().is_some_and(|(_, listed_at)| *listed_at >= began);
        Observation {
            etcd,
            api_servers,
            controller_managers,
            schedulers,
            controller_manager_leads: controllers_lead && have_run,
            scheduler_leads,
            nodes,
            nodes_are_fresh,
            proxies,
            tunnels,
            service,
            dns,
            vips,
            endpoint,
            blocking_budgets: self.blocking_budgets(api).await,
            removed_apis: self.removed_apis(),
        }
    }

    /// A budget allows no eviction for a moment in every drain, so they are not looked at while there is one.
    async fn blocking_budgets(&self, api: Option<&Api>) -> Vec<String> {
        let members = &self.cluster.members;
        let is_due =
            self.memory.lock().blocking_budgets.as_ref().is_none_or(|(_, since)| since.elapsed() > BUDGETS_INTERVAL);
        let is_draining = members.iter().any(|member| member.in_maintenance || member.is_departing());
        if let Some(api) = api.filter(|_| is_due && !is_draining && members.len() > 1)
            && let Ok(Ok(found)) = timeout(PATIENCE, survey::blocking_budgets(api)).await
        {
            self.memory.lock().blocking_budgets = Some((found, Instant::now()));
        }
        self.memory.lock().blocking_budgets.as_ref().map(|(found, _)| found.clone()).unwrap_or_default()
    }

    fn removed_apis(&self) -> Vec<String> {
        let minor = self.cluster.release.minor().unwrap_or_default();
        let in_use = self.node.api_use.lock().removed_between(minor, minor + 1);
        in_use
            .into_iter()
            .map(|api| format!("the API {} is in use, and 1.{} has removed it", api.name, api.removed_in))
            .collect()
    }

    fn steady(&self, component: &'static str, member: &str, outcome: Result<(), Trouble>) -> Probe {
        let trouble = self.memory.lock().take_outcome((component, member.to_owned()), outcome, self.was_whole);
        Probe { member: member.into(), trouble, version: None }
    }

    async fn each<F>(
        &self,
        component: &'static str,
        members: &[&'a NodeLayout],
        probe: impl Fn(&'a NodeLayout) -> F,
    ) -> Vec<Probe>
    where
        F: Future<Output = Result<(), Trouble>>,
    {
        let is_due = |index: usize, member: &NodeLayout| {
            let memory = self.memory.lock();
            index / TURNS == memory.rounds % members.len().div_ceil(TURNS)
                || !memory.well.contains(&(component, member.name.clone()))
        };
        let probes = members
            .iter()
            .enumerate()
            .map(|(index, member)| OptionFuture::from(is_due(index, member).then(|| probe(member))));
        let outcomes: Vec<_> = stream::iter(probes.collect::<Vec<_>>()).buffered(64).collect().await;
        let judged = |(member, outcome): (&&NodeLayout, Option<_>)| {
            self.steady(component, &member.name, outcome.unwrap_or(Ok(())))
        };
        members.iter().zip(outcomes).map(judged).collect()
    }

    async fn get(&self, scheme: &str, member: &NodeLayout, port: u16, path: &str) -> Result<(), Trouble> {
        self.node.anonymous.probe(&format!("{}/{path}", url(scheme, member.address, port))).await.map(drop)
    }

    async fn add_versions(&self, component: &'static str, probes: &mut [Probe], https: &Https, port: u16, field: &str) {
        for (probe, member) in probes.iter_mut().zip(self.cluster.control_planes().collect::<Vec<_>>()) {
            let key = (component, member.name.clone());
            if !self.memory.lock().well.contains(&key) {
                self.memory.lock().versions.remove(&key);
                continue;
            }
            probe.version = self.memory.lock().versions.get(&key).cloned();
            if probe.version.is_none() {
                let answer = https.probe(&format!("{}/version", url("https", member.address, port))).await;
                let answer: Value = serde_json::from_str(&answer.unwrap_or_default()).unwrap_or_default();
                probe.version = answer[field].as_str().map(Into::into);
                self.memory.lock().versions.extend(probe.version.clone().map(|version| (key, version)));
            }
        }
    }

    async fn leads(&self, api: Option<&Api>, lease: &'static str) -> bool {
        let found: Option<Value> = ask(api, &format!("{LEASES}/{lease}")).await;
        let mut memory = self.memory.lock();
        if let Some(renewed) = found.map(|found| found["spec"]["renewTime"].clone())
            && memory.leases.get(lease).is_none_or(|(known, _)| *known != renewed)
        {
            memory.leases.insert(lease, (renewed, Instant::now()));
        }
        memory.leases.get(lease).is_some_and(|(_, since)| since.elapsed() < LEADERLESS_AFTER)
    }

    /// No pod can be created until the controllers have made its service account, nor started without the CA bundle.
    async fn controllers_have_run(&self, api: Option<&Api>) -> bool {
        if !self.memory.lock().controllers_have_run {
            let account = ask::<Value>(api, "/api/v1/namespaces/default/serviceaccounts/default").await;
            let bundle = ask::<Value>(api, "/api/v1/namespaces/default/configmaps/kube-root-ca.crt").await;
            self.memory.lock().controllers_have_run = account.is_some() && bundle.is_some();
        }
        self.memory.lock().controllers_have_run
    }

    /// The last list serves through an etcd election.
    async fn nodes(&self, api: Option<&Api>) -> Option<Vec<NodeObject>> {
        let found: Option<List<NodeObject>> = ask(api, &format!("{NODES}?resourceVersion=0")).await;
        let mut memory = self.memory.lock();
        if let Some(list) = found {
            memory.nodes = Some((list.items, Instant::now()));
        }
        memory
            .nodes
            .as_ref()
            .filter(|(_, since)| since.elapsed() < CALM_INTERVAL + PATIENCE * 5)
            .map(|(nodes, _)| nodes.clone())
    }

    /// Pings each member's end of the tunnel, in every family.
    async fn tunnels(&self) -> Vec<Probe> {
        let cluster = self.cluster;
        if self.was_whole || cluster.overlay.is_none() {
            return Vec::new();
        }
        let members = cluster.members.iter();
        let ends = |member: &NodeLayout| member.pod_ranges.iter().map(|range| range.network()).collect::<Vec<_>>();
        let answered = pings(members.clone().flat_map(ends).collect()).await;
        let outcome = |member: &NodeLayout| {
            ends(member).iter().all(|end| answered.contains(end)).then_some(()).ok_or(Trouble::Silent)
        };
        members.map(|member| self.steady("tunnel", &member.name, outcome(member))).collect()
    }

    /// Several at once, since a dead API server stays among the Service's endpoints for a while.
    async fn service(&self) -> Probe {
        if self.was_whole {
            return Probe::default();
        }
        let address = self
            .node
            .spec
            .cluster
            .service_networks
            .first()
            .map(|network| SocketAddr::new(nth_address(*network, 1), 443));
        let connect = || Box::pin(async move { TcpStream::connect(address.as_slice()).await });
        let connected = match timeout(PATIENCE / 8, connect()).await {
            Ok(Ok(_)) => true,
            _ => timeout(PATIENCE / 2, futures_util::future::select_ok([(); 6].map(|()| connect())))
                .await
                .is_ok_and(|any| any.is_ok()),
        };
        self.steady("service", &self.node.me.name, connected.then_some(()).ok_or(Trouble::Silent))
    }

    async fn vips(&self) -> Vec<VipState> {
        let cluster = &self.node.spec.cluster;
        let state = |vip: Vip| async move {
            let holder_of = || {
                let address = self.node.holders.borrow().get(&vip.address)?.address;
                cluster
                    .members
                    .iter()
                    .find(|member| member.addresses().any(|own| own == address))
                    .map(|member| member.name.clone())
            };
            // A VIP that is between two holders has the next within moments.
            if holder_of().is_none() && self.node.is_installed() {
                tokio::time::sleep(PATIENCE / 2).await;
            }
            let answers = holder_of().is_some() && !pings(vec![vip.address]).await.is_empty();
            let answers = self.steady("vip", &vip.address.to_string(), answers.then_some(()).ok_or(Trouble::Silent));
            VipState { vip, holder: holder_of(), answers: answers.trouble.is_none() }
        };
        // The console is there only while the Formwork server is, which a cluster does not need.
        let needed = cluster.vips.iter().copied().filter(|vip| vip.kind != VipKind::Console);
        join_all(needed.map(state).collect::<Vec<_>>()).await
    }

    async fn endpoint(&self) -> Probe {
        let outcome = self.node.anonymous.probe(&format!("{}/readyz", self.node.spec.cluster.api_url())).await;
        self.steady("endpoint", &self.node.me.name, outcome.map(drop))
    }
}

async fn ask<T: serde::de::DeserializeOwned>(api: Option<&Api>, path: &str) -> Option<T> {
    timeout(PATIENCE, api?.get(path)).await.ok()?.ok()
}

async fn pings(targets: Vec<IpAddr>) -> Vec<IpAddr> {
    blocking(move || Ok(echo::answering(&targets, PATIENCE / 2)?)).await.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_speaker_is_as_patient_as_the_last_with_what_no_members_restart_excuses() {
        let first_failure = |component: &'static str, was_whole: bool| {
            let outcome = Err(Trouble::Unwell("is not ready".into()));
            Memory::default().take_outcome((component, "node-1".into()), outcome, was_whole)
        };
        assert_eq!(["vip", "endpoint", "service"].map(|it| first_failure(it, true)), [None, None, None]);
        assert!(first_failure("etcd", true).is_some());
        assert!(first_failure("endpoint", false).is_some(), "an install waits for it");
    }
}
