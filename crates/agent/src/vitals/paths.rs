//! Probes the peers that [`Plan`] gives this node, and all that a pod here depends on.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use formwork_api::{
    formation::Purpose,
    node::{
        spec::{NodeLayout, Phase},
        vitals::{Check, Defect, FailedProbe, Failure, NodeService, ServiceState, ServiceVitals},
    },
};
use formwork_triage::{Plan, Shape, Turn};
use futures_util::future::join_all;
use tracing::warn;

use super::{
    Shared,
    stand_in::{StandIn, resolves_api},
    streaks::Streaks,
};
use crate::{
    blocking,
    net::{
        self, echo,
        knock::{Reply, knock},
    },
    node::{
        CurrentNode, Node,
        certificates::Leaf,
        https::{Https, Trouble, url},
        network::{dns_address, nth_address, probe_address},
        ports, update,
    },
};

const PATIENCE: Duration = Duration::from_secs(1);
const TIME_TO_FAIL: Duration = Duration::from_secs(4);
/// For what needs a process to answer, which a busy machine may keep waiting.
const TIME_TO_FAIL_A_SERVICE: Duration = Duration::from_secs(12);
const TIME_TO_LAST: Duration = Duration::from_secs(10);
/// Longer than a restart is excused, so that a program which keeps flushing its rules shows as a fault.
const PROXY_RESTART_INTERVAL: Duration = Duration::from_secs(180);
/// Of the peers that are probed in rotation: so many have their turn in a round, and so many more that have failed.
const TURNS: usize = 6;

/// One check of one peer.
type Probe<'a> = (&'a NodeLayout, Check);
/// A probe that could not be made has no outcome.
type Outcomes<'a> = Vec<(Probe<'a>, Option<Failure>)>;

#[derive(Default)]
struct Watch {
    /// By the peer's name.
    probes: Streaks<(String, Check), Failure>,
    defects: Streaks<&'static str, Defect>,
    /// How many turns have been given.
    turns: usize,
    /// Shows the API server's certificate. It is kept with the CA that it trusts.
    kubelet_client: Option<(String, Arc<Https>)>,
}

pub async fn run(mut current: CurrentNode, shared: &Shared) {
    let mut watch = Watch::default();
    loop {
        let node = current.get();
        let mut members: Vec<&NodeLayout> =
            node.spec.cluster.members.iter().filter(|it| it.phase == Phase::Settled).collect();
        members.sort_by_key(|member| member.slot);
        let plan = Plan::new(Shape::of(&node.spec.cluster), members.iter().map(|member| member.control_plane));
        let own = members.iter().position(|member| member.name == node.me.name);
        let checks_of = |to: usize| own.map(|own| plan.checks(own, to)).unwrap_or_default();
        let chosen = own.map(|own| watch.choose_peers(&plan, own, &members)).unwrap_or_default();
        let members = &members;
        let probes: Vec<Probe<'_>> =
            chosen.iter().flat_map(|&to| checks_of(to).into_iter().map(move |check| (members[to], check))).collect();

        let stand_in = shared.stand_in.borrow().clone();
        let pod = stand_in.clone().and_then(Result::ok);
        let kubelets = watch.kubelet_client(&node);
        let (pings, ports, echoes, requests, from_pod, defects) = tokio::join!(
            ping_from_host(&probes),
            knock_at_ports(&node, &probes),
            exchange_vrrp(shared, &probes),
            ask_kubelets(&kubelets, &probes),
            ping_from_pod(pod, &probes),
            try_own_node(&node, stand_in),
        );
        let now = Instant::now();
        for ((peer, check), failure) in [pings, ports, echoes, requests, from_pod].into_iter().flatten() {
            let key = (peer.name.clone(), check);
            match failure {
                Some(failure) if check == Check::Kubelet => {
                    watch.probes.fail(key, failure, TIME_TO_FAIL_A_SERVICE, now)
                }
                Some(failure) => watch.probes.fail(key, failure, TIME_TO_FAIL, now),
                None => drop(watch.probes.pass(&key)),
            }
        }
        let planned =
            |name: &str| members.iter().position(|member| member.name == name).map(checks_of).unwrap_or_default();
        watch.probes.retain(|(name, check)| planned(name).contains(check));
        watch.defects.take_round(defects, now);
        if watch.defects.get(&"service").is_some_and(|streak| streak.length > PATIENCE) {
            bring_back_proxy_rules(&node, shared).await;
        }

        let failed_probes = watch.failed_probes(&node.me.name, planned);
        let dead = failed_probes.iter().filter(|probe| probe.check == Check::Anything).count();
        let is_cut_off = dead > 1 && dead >= chosen.iter().filter(|&&to| Some(to) != own).count();
        let of_pods = watch.defects.values();
        update(&node.handover, |handover| handover.is_impaired = is_cut_off || of_pods.contains(&Defect::NoForwarding));
        update(&shared.sheet, |sheet| {
            sheet.failed_probes = failed_probes;
            sheet.of_pods = of_pods;
        });
        current.changed_or_after(watch.probes.pause().min(watch.defects.pause())).await;
    }
}

impl Watch {
    fn choose_peers(&mut self, plan: &Plan, own: usize, members: &[&NodeLayout]) -> Vec<usize> {
        let probed = (0..members.len()).filter(|&to| !plan.checks(own, to).is_empty());
        let (mut chosen, mut others): (Vec<usize>, Vec<usize>) =
            probed.partition(|&to| plan.turn(own, to) == Turn::EveryRound);
        if !others.is_empty() {
            let first = self.turns % others.len();
            others.rotate_left(first);
        }
        self.turns = self.turns.wrapping_add(TURNS);
        let rest = others.split_off(TURNS.min(others.len()));
        let has_failed = |&to: &usize| self.probes.keys().any(|(name, _)| *name == members[to].name);
        chosen.extend(others.into_iter().chain(rest.into_iter().filter(has_failed).take(TURNS)));
        chosen
    }

    fn kubelet_client(&mut self, node: &Node) -> Arc<Https> {
        let ca = &node.spec.ca_certificate;
        self.kubelet_client.take_if(|(trusted, _)| trusted != ca);
        let make = || (ca.clone(), Arc::new(Https::new(ca, Some(Leaf::ApiToKubelet.path(node)))));
        self.kubelet_client.get_or_insert_with(make).1.clone()
    }

    /// A peer from which nothing at all comes back has one entry, in place of all its others.
    fn failed_probes(&self, own: &str, planned: impl Fn(&str) -> Vec<Check>) -> Vec<FailedProbe> {
        let mut by_peer: BTreeMap<&str, Vec<FailedProbe>> = BTreeMap::new();
        for ((peer, check), streak) in self.probes.confirmed() {
            let is_lasting = streak.length >= TIME_TO_LAST;
            let probe = FailedProbe { peer: peer.clone(), check: *check, failure: streak.value.clone(), is_lasting };
            by_peer.entry(peer).or_default().push(probe);
        }
        let mut all = Vec::new();
        for (peer, probes) in by_peer {
            let has_no_answer = |check: &Check| {
                let streak = self.probes.get(&(peer.to_owned(), *check));
                streak.is_some_and(|streak| matches!(streak.value, Failure::Unanswered | Failure::Forbidden))
            };
            let mut over_mgmt = planned(peer);
            if over_mgmt.contains(&Check::Ping(Purpose::Overlay)) {
                over_mgmt.retain(|check| !matches!(check, Check::Tunnel | Check::Pod | Check::FullSize));
            }
            over_mgmt
                .retain(|check| !matches!(check, Check::Ping(Purpose::Storage | Purpose::Overlay) | Check::Kubelet));
            if peer == own || !over_mgmt.iter().all(has_no_answer) {
                all.extend(probes);
            } else if let Some(ping) = probes.iter().find(|probe| probe.check == Check::Ping(Purpose::Mgmt)) {
                let is_forbidden = probes.iter().any(|probe| probe.failure == Failure::Forbidden);
                let failure = if is_forbidden { Failure::Forbidden } else { Failure::Unanswered };
                all.push(FailedProbe { check: Check::Anything, failure, ..ping.clone() });
            }
        }
        all
    }
}

/// kube-proxy would not look at its nftables rules again until a Service changes.
async fn bring_back_proxy_rules(node: &Node, shared: &Shared) {
    let is_healthy =
        |service: &ServiceVitals| service.name == NodeService::Proxy && service.state == ServiceState::Healthy;
    let runs = shared.sheet.borrow().services.iter().flat_map(|(_, services)| services).any(is_healthy);
    let is_due = node.ready.borrow().rules_missed_at.is_none_or(|at| at.elapsed() > PROXY_RESTART_INTERVAL);
    if runs && is_due && node.host.firewall.lacks_proxy_rules().await {
        warn!("kube-proxy's packet rules have been flushed, so it is restarted to write them again");
        node.note_ready(|ready| ready.rules_missed_at = Some(Instant::now()));
    }
}

/// Sends each request twice at most, and gives which were answered. It blocks.
fn answered(requests: &[echo::Request]) -> anyhow::Result<Vec<bool>> {
    let mut answered = vec![false; requests.len()];
    for _ in 0..2 {
        let open: Vec<usize> = (0..requests.len()).filter(|&index| !answered[index]).collect();
        let again: Vec<echo::Request> = open.iter().map(|&index| requests[index]).collect();
        for (index, time) in open.into_iter().zip(echo::exchange(&again, Duration::ZERO, PATIENCE / 2)?) {
            answered[index] = time.is_some();
        }
    }
    Ok(answered)
}

/// A probe passes if all of its requests are answered.
async fn ping<'a, Work: Future<Output = anyhow::Result<Vec<bool>>>>(
    probes: &[Probe<'a>],
    requests_of: impl Fn(&Probe<'a>) -> Vec<echo::Request>,
    send: impl FnOnce(Vec<echo::Request>) -> Work,
) -> Outcomes<'a> {
    let mut made: Vec<(Probe<'a>, Vec<echo::Request>)> =
        probes.iter().map(|probe| (*probe, requests_of(probe))).collect();
    made.retain(|(_, requests)| !requests.is_empty());
    if made.is_empty() {
        return Vec::new();
    }
    let Ok(answers) = send(made.iter().flat_map(|(_, requests)| requests.clone()).collect()).await else {
        return Vec::new();
    };
    let mut answers = answers.into_iter();
    let outcome = |(probe, requests): (Probe<'a>, Vec<echo::Request>)| {
        let missed = answers.by_ref().take(requests.len()).filter(|is_answered| !is_answered).count();
        (probe, (missed > 0).then_some(Failure::Unanswered))
    };
    made.into_iter().map(outcome).collect()
}

async fn ping_from_host<'a>(probes: &[Probe<'a>]) -> Outcomes<'a> {
    let requests_of = |(peer, check): &Probe<'a>| {
        let targets: Vec<IpAddr> = match check {
            Check::Ping(Purpose::Storage) => Vec::from_iter(peer.storage_address),
            Check::Ping(Purpose::Overlay) => vec![peer.overlay_address],
            Check::Ping(_) => vec![peer.address],
            Check::Tunnel => peer.pod_ranges.iter().map(|range| range.network()).collect(),
            _ => Vec::new(),
        };
        targets.into_iter().map(|target| (target, echo::SMALL)).collect()
    };
    ping(probes, requests_of, |requests| blocking(move || answered(&requests))).await
}

async fn ping_from_pod<'a>(pod: Option<Arc<StandIn>>, probes: &[Probe<'a>]) -> Outcomes<'a> {
    let Some(pod) = pod else { return Vec::new() };
    let requests_of = |(peer, check): &Probe<'a>| {
        let size = match check {
            Check::Pod => echo::SMALL,
            Check::FullSize => pod.mtu,
            _ => return Vec::new(),
        };
        peer.pod_ranges.iter().map(|range| (probe_address(range), size)).collect()
    };
    ping(probes, requests_of, |requests| net::in_namespace(pod.namespace.clone(), move || answered(&requests))).await
}

async fn knock_at_ports<'a>(node: &Node, probes: &[Probe<'a>]) -> Outcomes<'a> {
    let target = |probe: &Probe<'a>| match probe {
        (peer, Check::Tcp(port)) => Some((*probe, SocketAddr::new(peer.address, *port))),
        _ => None,
    };
    let (probes, targets): (Vec<Probe<'a>>, Vec<SocketAddr>) = probes.iter().filter_map(target).unzip();
    let source = node.me.address;
    let replies = blocking(move || Ok(knock(source, &targets, PATIENCE)?)).await.unwrap_or_default();
    let failure = |reply: Reply| match reply {
        Reply::Open => None,
        Reply::Refused => Some(Failure::Refused),
        Reply::Nothing => Some(Failure::Unanswered),
        Reply::Forbidden => Some(Failure::Forbidden),
    };
    probes.into_iter().zip(replies.into_iter().map(failure)).collect()
}

async fn exchange_vrrp<'a>(shared: &Shared, probes: &[Probe<'a>]) -> Outcomes<'a> {
    let probes: Vec<Probe<'a>> = probes.iter().copied().filter(|(_, check)| *check == Check::Vrrp).collect();
    let peers: Vec<IpAddr> = probes.iter().map(|(peer, _)| peer.address).collect();
    probes.into_iter().zip(shared.echoes.ask(&peers, PATIENCE).await).collect()
}

async fn ask_kubelets<'a>(client: &Https, probes: &[Probe<'a>]) -> Outcomes<'a> {
    let mut requests = Vec::new();
    for &probe in probes.iter().filter(|(_, check)| *check == Check::Kubelet) {
        requests.push(async move {
            let url = format!("{}/healthz/ping", url("https", probe.0.address, ports::KUBELET));
            let failure = client.get_within(&url, PATIENCE * 3 / 2).await.err().map(|trouble| match trouble {
                Trouble::Refused => Failure::Refused,
                Trouble::Silent => Failure::Unanswered,
                Trouble::Unwell(why) => Failure::Answered(why),
            });
            (probe, failure)
        });
    }
    join_all(requests).await
}

/// Forwarding, DNS and a Service. With a pod network of the user's, the last two are tried from the host.
async fn try_own_node(
    node: &Node,
    stand_in: Option<Result<Arc<StandIn>, String>>,
) -> Vec<(&'static str, Defect, Duration)> {
    let pod = match stand_in {
        Some(Ok(pod)) => Some(pod),
        Some(Err(error)) => return vec![("namespace", Defect::NoPodNetwork { error }, TIME_TO_FAIL)],
        None if node.spec.cluster.overlay.is_some() => return Vec::new(),
        None => None,
    };
    let resolver = dns_address(&node.me);
    let service =
        node.spec.cluster.service_networks.first().map(|network| SocketAddr::new(nth_address(*network, 1), 443));
    let namespace = pod.as_ref().map(|pod| pod.namespace.clone());
    let work = move || {
        if let Some(pod) = pod
            && !pod.is_forwarded(PATIENCE)?
        {
            return Ok(vec![("forwarding", Defect::NoForwarding, TIME_TO_FAIL)]);
        }
        let mut found = Vec::new();
        if !resolves_api(resolver, PATIENCE).unwrap_or(false) {
            found.push(("dns", Defect::NoDns, TIME_TO_FAIL_A_SERVICE));
        }
        if service.is_some_and(|service| !service_answers(service)) {
            found.push(("service", Defect::NoServices, TIME_TO_FAIL_A_SERVICE));
        }
        Ok(found)
    };
    let found = match namespace {
        Some(namespace) => net::in_namespace(namespace, work).await,
        None => blocking(work).await,
    };
    found.unwrap_or_default()
}

/// It is tried again several times at once, since a dead API server stays among its endpoints for a while. It blocks.
fn service_answers(service: SocketAddr) -> bool {
    let Some(source) = net::source_for(service.ip()) else { return false };
    let is_open =
        |tries: usize| knock(source, &vec![service; tries], PATIENCE / 2).is_ok_and(|all| all.contains(&Reply::Open));
    is_open(1) || is_open(8)
}
