//! Turns what the probes saw into the conditions of the operators. No I/O.
//!
//! Until an operator has been whole once, it is only Progressing. From then on it is Degraded while any part fails, and
//! Available while enough of it works. As in OpenShift, it shows versions only from then on.

use std::collections::BTreeSet;

use formwork_api::{
    node::{add_ons::AddOn, programs::Part, spec::ClusterLayout},
    operator::{ConditionStatus, Observed, OperatorReport},
};
use formwork_triage::Fault;

use super::{
    faults::Assessment,
    members::Readiness,
    observe::{Observation, Probe},
    versions::{Rollout, related_objects},
};
use crate::add_ons::Standing;

/// An operator's message has no more faults than this.
const MOST_FAULTS: usize = 5;

struct Trouble {
    /// The one that it is on, if any.
    member: Option<String>,
    sentence: String,
}

impl Trouble {
    fn on(member: &str, sentence: String) -> Self {
        Self { member: Some(member.into()), sentence }
    }

    fn anywhere(sentence: String) -> Self {
        Self { member: None, sentence }
    }
}

fn sentences(troubles: &[Trouble]) -> Vec<String> {
    troubles.iter().map(|trouble| trouble.sentence.clone()).collect()
}

/// What is known about one operator.
#[derive(Default)]
struct Facts {
    name: &'static str,
    /// How things stand, for the Available condition.
    summary: String,
    /// The reason why it does not serve its purpose, if it does not.
    outage: Option<&'static str>,
    /// The reason to give with `troubles`.
    reason: &'static str,
    troubles: Vec<Trouble>,
    /// The release's components that it runs.
    operands: &'static [&'static str],
    /// The members that say which version of its first operand they run, each with that version.
    running: Vec<(String, String)>,
    /// The reason why the cluster should not go to the next minor version, and what is behind it.
    objections: (&'static str, Vec<String>),
}

pub fn judge(
    cluster: &ClusterLayout,
    seen: &Observation,
    assessment: &Assessment,
    rolled_out: &BTreeSet<String>,
) -> Vec<OperatorReport> {
    let quorum = seen.etcd.len() / 2 + 1;
    let facts = [
        Facts { operands: &["etcd"], ..replicas("etcd", "etcd", &seen.etcd, quorum, "QuorumLost") },
        Facts {
            objections: ("RemovedApisInUse", seen.removed_apis.clone()),
            ..replicas("kube-apiserver", "kube-apiserver", &seen.api_servers, 1, "NoneHealthy")
        },
        led("kube-controller-manager", &seen.controller_managers, seen.controller_manager_leads),
        led("kube-scheduler", &seen.schedulers, seen.scheduler_leads),
        nodes(cluster, seen),
        network(cluster, seen),
        Facts { operands: &["coredns"], ..replicas("dns", "CoreDNS", &seen.dns, 1, "NoneHealthy") },
        vips(cluster, seen),
    ];
    facts.into_iter().map(|facts| report(cluster, assessment, rolled_out.contains(facts.name), facts)).collect()
}

pub fn of_add_on(cluster: &ClusterLayout, add_on: AddOn, standing: &Standing) -> OperatorReport {
    let facts = Facts {
        name: add_on.operator(),
        summary: standing.summary.clone(),
        outage: standing.is_down.then_some("NotServing"),
        reason: "Failing",
        troubles: standing.troubles.iter().cloned().map(Trouble::anywhere).collect(),
        operands: if add_on == AddOn::Ingress { &["traefik"] } else { &[] },
        ..Facts::default()
    };
    report(cluster, &Assessment::default(), true, facts)
}

fn part_of(operator: &str) -> Part {
    match operator {
        "etcd" => Part::Etcd,
        "kube-apiserver" | "kube-controller-manager" | "kube-scheduler" => Part::ControlPlane,
        _ => Part::Node,
    }
}

/// The faults that are the operator's own, and those that its troubles follow from.
fn faults_behind<'a>(operator: &str, troubles: &[Trouble], faults: &'a [Fault]) -> Vec<&'a Fault> {
    let is_on_a_host_of =
        |fault: &Fault| troubles.iter().flat_map(|it| &it.member).any(|member| fault.hosts.contains(member));
    let mut behind: Vec<&Fault> = faults.iter().filter(|fault| fault.operator == operator).collect();
    if behind.is_empty() && !troubles.is_empty() {
        behind.extend(faults.iter().find(|fault| is_on_a_host_of(fault)).or(faults.first()));
    }
    behind
}

fn report(cluster: &ClusterLayout, assessment: &Assessment, rolled_out: bool, facts: Facts) -> OperatorReport {
    let condition = |holds: bool, reason: &str, message: String| Observed {
        status: if holds { ConditionStatus::True } else { ConditionStatus::False },
        reason: reason.into(),
        message,
    };
    let fine = || condition(false, "AsExpected", String::new());
    let name = facts.name.into();
    let is_on_purpose =
        |trouble: &Trouble| trouble.member.as_ref().is_some_and(|it| assessment.restarting.contains(it));
    let (restarts, troubles): (Vec<Trouble>, Vec<Trouble>) = facts.troubles.into_iter().partition(is_on_purpose);
    let faults = faults_behind(facts.name, &troubles, &assessment.faults);
    let whole = troubles.is_empty() && faults.is_empty();
    let mut lines: Vec<String> = faults.into_iter().take(MOST_FAULTS).map(Fault::line).collect();
    lines.extend((!troubles.is_empty()).then(|| listed(&sentences(&troubles))));
    let troubles = lines.join("\n");
    let related_objects = related_objects(cluster, facts.name);
    if !rolled_out && !whole {
        let available = condition(false, "Installing", facts.summary);
        let progressing = condition(true, "Installing", troubles);
        let versions = Vec::new();
        return OperatorReport {
            name,
            available,
            progressing,
            degraded: fine(),
            versions,
            upgradeable: None,
            related_objects,
        };
    }
    let rollout = Rollout { cluster, part: part_of(facts.name) };
    let operand = facts.operands.first().copied().unwrap_or_default();
    let stray = |(member, running): &(String, String)| outdated(member, running, &rollout.expected(member, operand));
    let strays: Vec<String> = facts.running.iter().filter_map(stray).collect();
    let progress = rollout.progress().or_else(|| (!strays.is_empty()).then(|| ("VersionsDiffer", listed(&strays))));
    let progress = progress.or_else(|| (!restarts.is_empty()).then(|| ("Restarting", listed(&sentences(&restarts)))));
    let upgradeable = match facts.objections {
        _ if !whole => condition(false, facts.reason, troubles.clone()),
        (_, objections) if objections.is_empty() => condition(true, "AsExpected", String::new()),
        (reason, objections) => condition(false, reason, listed(&objections)),
    };
    OperatorReport {
        name,
        available: condition(facts.outage.is_none(), facts.outage.unwrap_or("AsExpected"), facts.summary),
        progressing: progress.map_or_else(fine, |(reason, message)| condition(true, reason, message)),
        degraded: if whole { fine() } else { condition(true, facts.reason, troubles) },
        versions: rollout.versions(facts.operands),
        upgradeable: Some(upgradeable),
        related_objects,
    }
}

fn listed(sentences: &[String]) -> String {
    const MOST: usize = 10;
    let more = (sentences.len() > MOST).then(|| format!("and {} more", sentences.len() - MOST));
    sentences.iter().take(MOST).cloned().chain(more).collect::<Vec<_>>().join("; ")
}

fn troubles(what: &str, probes: &[Probe]) -> Vec<Trouble> {
    let trouble = |Probe { member, trouble, .. }: &Probe| {
        Some(Trouble::on(member, format!("{what} on {member} {}", trouble.as_ref()?)))
    };
    probes.iter().filter_map(trouble).collect()
}

/// Packagers add their own prefixes and suffixes to a version.
fn outdated(member: &str, running: &str, expected: &[&str]) -> Option<String> {
    let plain =
        |version: &str| version.trim_start_matches('v').split(['-', '+', '~']).next().unwrap_or_default().to_owned();
    let running = plain(running);
    let wanted = plain(expected.first()?);
    let is_expected = running.is_empty() || expected.iter().any(|version| plain(version) == running);
    (!is_expected).then(|| format!("{member} is at {running}, and the release at {wanted}"))
}

/// A program that runs on several members, of which `needed` must work.
fn replicas(name: &'static str, what: &str, probes: &[Probe], needed: usize, outage: &'static str) -> Facts {
    let troubles = troubles(what, probes);
    let healthy = probes.len() - troubles.len();
    Facts {
        name,
        summary: format!("{what} is healthy on {healthy} of {} nodes", probes.len()),
        outage: (healthy < needed).then_some(outage),
        reason: "MembersUnhealthy",
        troubles,
        operands: &["kubernetes"],
        running: probes.iter().filter_map(|probe| Some((probe.member.clone(), probe.version.clone()?))).collect(),
        ..Facts::default()
    }
}

fn led(name: &'static str, probes: &[Probe], leads: bool) -> Facts {
    let mut facts = replicas(name, name, probes, 1, "NoneHealthy");
    if !leads {
        facts.summary += ", and none of them is at work as the leader";
        facts.troubles.push(Trouble::anywhere(format!("no {name} is at work as the leader")));
        facts.outage = facts.outage.or(Some("NoLeader"));
    }
    facts
}

fn nodes(cluster: &ClusterLayout, seen: &Observation) -> Facts {
    let mut facts = Facts {
        name: "nodes",
        reason: "NodesNotReady",
        operands: &["kubernetes", "containerd", "runc"],
        objections: ("BudgetAllowsNoEviction", seen.blocking_budgets.clone()),
        ..Facts::default()
    };
    let Some(objects) = &seen.nodes else {
        let summary = "the nodes cannot be listed, because the API does not answer".to_owned();
        return Facts {
            troubles: vec![Trouble::anywhere(summary.clone())],
            summary,
            outage: Some("ApiUnavailable"),
            reason: "ApiUnavailable",
            ..facts
        };
    };
    let mut ready = 0;
    let mut awaiting = 0;
    for name in cluster.members.iter().map(|member| &member.name) {
        let object = objects.iter().find(|object| object.metadata.name == *name);
        match object.map(|object| object.readiness(cluster)) {
            Some(Readiness::Ready) => ready += 1,
            Some(Readiness::AwaitsUsersNetwork) => awaiting += 1,
            Some(Readiness::NotReady(why)) => {
                facts.troubles.push(Trouble::on(name, format!("{name} is not Ready: {why}")))
            }
            None => facts.troubles.push(Trouble::on(name, format!("{name} is not registered"))),
        }
        facts.running.extend(object.map(|object| (name.clone(), object.status.node_info.kubelet_version.clone())));
    }
    facts.summary = format!("{ready} of {} nodes are Ready", cluster.members.len());
    if awaiting > 0 {
        facts.summary += &format!("; {awaiting} will be once you install a network plugin");
    }
    Facts { outage: (ready + awaiting == 0).then_some("NoneReady"), ..facts }
}

fn network(cluster: &ClusterLayout, seen: &Observation) -> Facts {
    let works = |member: &&Probe| {
        member.trouble.is_none()
            && seen.tunnels.iter().all(|tunnel| tunnel.member != member.member || tunnel.trouble.is_none())
    };
    let working = seen.proxies.iter().filter(works).count();
    let all = seen.proxies.len();
    let service = troubles("the kubernetes Service, tried", std::slice::from_ref(&seen.service));
    Facts {
        name: "network",
        summary: match cluster.overlay {
            Some(_) => format!("the pod network and kube-proxy work on {working} of {all} nodes"),
            None => format!("kube-proxy works on {working} of {all} nodes; the pod network is yours to supply"),
        },
        outage: (working == 0).then_some("NoneHealthy"),
        reason: "NodesUnreachable",
        troubles: [troubles("kube-proxy", &seen.proxies), troubles("the pod network", &seen.tunnels), service]
            .into_iter()
            .flatten()
            .collect(),
        operands: &["kubernetes", "cni-plugins"],
        ..Facts::default()
    }
}

fn vips(cluster: &ClusterLayout, seen: &Observation) -> Facts {
    let mut held = Vec::new();
    let mut troubles = Vec::new();
    for state in &seen.vips {
        let vip = format!("the {} VIP {}", state.vip.kind, state.vip.address);
        match &state.holder {
            Some(holder) if state.answers => held.push(format!("{vip} is on {holder}")),
            Some(holder) => troubles.push(format!("{vip} is on {holder}, but does not answer")),
            None if state.answers => held.push(format!("{vip} is moving")),
            None => troubles.push(format!("no node is fit to hold {vip}")),
        }
    }
    troubles
        .extend(seen.endpoint.trouble.as_ref().map(|trouble| format!("the API at {} {trouble}", cluster.api_url())));
    if seen.vips.is_empty() && troubles.is_empty() {
        held.push(format!("the nodes hold no VIP, and the API answers at {}", cluster.api_url()));
    }
    let summary = listed(&[held, troubles.clone()].concat());
    let outage = (!troubles.is_empty()).then_some("Unreachable");
    let troubles = troubles.into_iter().map(Trouble::anywhere).collect();
    Facts { name: "vips", summary, outage, reason: "Unreachable", troubles, ..Facts::default() }
}

#[cfg(test)]
mod tests {
    use formwork_api::node::NODE_OPERATORS;
    use serde_json::json;

    use super::*;
    use crate::{cluster::observe::VipState, node::testing};

    fn cluster() -> ClusterLayout {
        testing::node(1, "/nonexistent".as_ref()).spec.cluster
    }

    /// What is seen while the members in `dead` are off.
    fn seen(dead: &[&str]) -> Observation {
        let probe = |number: u8| {
            let member = format!("node-{number}");
            Probe { trouble: dead.contains(&member.as_str()).then(|| "does not answer".into()), member, version: None }
        };
        let (three, four): (Vec<_>, Vec<_>) = ((1..=3).map(probe).collect(), (1..=4).map(probe).collect());
        let object = |probe: &Probe| {
            let ready = json!({"type": "Ready", "status": if probe.trouble.is_none() { "True" } else { "Unknown" }, "message": "gone."});
            serde_json::from_value(json!({"metadata": {"name": probe.member}, "status": {"conditions": [ready]}}))
                .unwrap()
        };
        Observation {
            etcd: three.clone(),
            api_servers: three.clone(),
            controller_managers: three.clone(),
            schedulers: three,
            controller_manager_leads: true,
            scheduler_leads: true,
            nodes: Some(four.iter().map(object).collect()),
            proxies: four.clone(),
            tunnels: four.clone(),
            dns: four,
            vips: cluster()
                .vips
                .iter()
                .map(|&vip| VipState { vip, holder: Some("node-1".into()), answers: true })
                .collect(),
            ..Observation::default()
        }
    }

    /// Each operator as its conditions that hold, with the message of the last.
    fn verdicts(seen: &Observation, rolled_out: bool) -> Vec<String> {
        verdicts_with(seen, &Assessment::default(), rolled_out)
    }

    fn verdicts_with(seen: &Observation, assessment: &Assessment, rolled_out: bool) -> Vec<String> {
        let rolled_out = NODE_OPERATORS.iter().filter(|_| rolled_out).map(|name| name.to_string()).collect();
        let line = |report: OperatorReport| {
            let all = [("A", report.available), ("P", report.progressing), ("D", report.degraded)];
            let holding: Vec<_> =
                all.iter().filter(|(_, condition)| condition.status == ConditionStatus::True).collect();
            let letters: String = holding.iter().map(|(letter, _)| *letter).collect();
            format!("{} {letters}: {}", report.name, holding.last().unwrap().1.message)
        };
        judge(&cluster(), seen, assessment, &rolled_out).into_iter().map(line).collect()
    }

    #[test]
    fn a_whole_cluster_is_available_with_versions() {
        let reports = judge(&cluster(), &seen(&[]), &Assessment::default(), &BTreeSet::new());
        assert_eq!(reports.iter().map(|report| report.name.as_str()).collect::<Vec<_>>(), NODE_OPERATORS);
        assert!(verdicts(&seen(&[]), false).iter().all(|line| line.contains(" A: ")));
        let versions: Vec<_> = reports[0].versions.iter().map(|v| (v.name.as_str(), v.version.as_str())).collect();
        assert_eq!(versions, [("operator", "1.34.3"), ("etcd", "3.5.16")]);
    }

    #[test]
    fn a_dead_host_is_named_by_all_that_miss_it() {
        assert_eq!(
            verdicts(&seen(&["node-2"]), true),
            [
                "etcd AD: etcd on node-2 does not answer",
                "kube-apiserver AD: kube-apiserver on node-2 does not answer",
                "kube-controller-manager AD: kube-controller-manager on node-2 does not answer",
                "kube-scheduler AD: kube-scheduler on node-2 does not answer",
                "nodes AD: node-2 is not Ready: gone",
                "network AD: kube-proxy on node-2 does not answer; the pod network on node-2 does not answer",
                "dns AD: CoreDNS on node-2 does not answer",
                "vips A: the api VIP 192.0.2.241 is on node-1; the ingress VIP 192.0.2.242 is on node-1",
            ]
        );
    }

    #[test]
    fn a_fault_degrades_its_own_operator_and_leads_the_message_of_each_that_suffers() {
        let hosts = vec!["node-4".to_owned()];
        let fault = Fault { hosts, operator: "etcd", summary: "S".into(), advice: "A.".into(), evidence: Vec::new() };
        let assessment = Assessment { faults: vec![fault], ..Assessment::default() };
        let verdicts = verdicts_with(&seen(&["node-4"]), &assessment, true);
        assert_eq!(verdicts[0], "etcd AD: Fault on node-4: S. What to do: A.");
        assert!(verdicts[1].starts_with("kube-apiserver A: "));
        assert_eq!(verdicts[6], "dns AD: Fault on node-4: S. What to do: A.\nCoreDNS on node-4 does not answer");
    }

    #[test]
    fn a_member_that_restarts_on_purpose_is_progress() {
        let assessment = Assessment { restarting: ["node-2".into()].into(), ..Assessment::default() };
        let verdicts = verdicts_with(&seen(&["node-2"]), &assessment, true);
        assert!(verdicts[..7].iter().all(|line| line.contains(" AP: ")), "{verdicts:?}");
    }

    #[test]
    fn during_the_install_a_missing_part_is_progress_and_not_yet_available() {
        assert_eq!(verdicts(&seen(&["node-2"]), false)[0], "etcd P: etcd on node-2 does not answer");
    }

    #[test]
    fn without_a_quorum_a_leader_or_a_holder_it_is_not_available() {
        let mut seen = Observation { scheduler_leads: false, ..seen(&["node-2", "node-3"]) };
        seen.vips[1] = VipState { holder: None, answers: false, ..seen.vips[1] };
        let verdicts = verdicts(&seen, true);
        assert!(verdicts[0].starts_with("etcd D: ") && verdicts[1].starts_with("kube-apiserver AD: "));
        assert!(verdicts[3].starts_with("kube-scheduler D: ") && verdicts[3].ends_with("at work as the leader"));
        assert_eq!(verdicts[7], "vips D: no node is fit to hold the ingress VIP 192.0.2.242");
    }

    #[test]
    fn another_version_is_progress() {
        let mut seen = seen(&[]);
        seen.api_servers[0].version = Some("v1.34.3-dirty".into());
        seen.api_servers[1].version = Some("v1.33.0".into());
        assert_eq!(verdicts(&seen, true)[1], "kube-apiserver AP: node-2 is at 1.33.0, and the release at 1.34.3");
    }
}
