//! Faults on a running cluster. Each must get its one cause, and the cluster must be healthy again once it is mended.
//!
//! `FORMWORK_FAULT=WORD,WORD` makes only the faults whose names have one of those words.

mod faults;
mod quiet;
mod vips;

use std::{
    env,
    time::{Duration, Instant},
};

use formwork_api::operator::Cause;
pub use quiet::{alarms, raises_no_alarm};
pub use vips::no_node_claims_a_held_vip_without_vrrp_or_after_a_freeze;

use self::faults::{Fault, Named, Nodes};
use crate::{
    health::diagnose,
    rig::{NODE_DIR, Rig, Seen, eventually, holds},
    workload,
};

const CONTROL_PLANES: [&str; 3] = ["node-1", "node-2", "node-3"];
const WORKER: &str = "node-4";
/// What the manual promises.
const TIME_TO_NAME: Duration = Duration::from_secs(30);

pub fn becomes_healthy(rig: &Rig) {
    // What is healthy for one look may be between two accounts of a fault.
    let mut looks = 0;
    eventually("the cluster is healthy", || {
        let found = diagnose(rig, &[])?;
        looks = if found.healthy { looks + 1 } else { 0 };
        holds(looks >= 3, found)
    });
}

fn speaker(rig: &Rig) -> String {
    let words = "get lease formwork-speaker --namespace kube-system --output jsonpath={.spec.holderIdentity}";
    eventually("a node speaks for the cluster", || rig.kubectl(words))
}

/// The only cause, if its summary has these words and names exactly these hosts.
fn single_cause(rig: &Rig, source: &[&str], words: &str, hosts: &[&str]) -> Seen<Cause> {
    let mut found = diagnose(rig, source)?;
    let is_right = |cause: &Cause| {
        let named: Vec<String> = rig.hosts().into_iter().filter(|host| cause.summary.contains(host)).collect();
        cause.summary.contains(words) && named == hosts && !cause.evidence.is_empty()
    };
    holds(matches!(&found.causes[..], [cause] if is_right(cause)), &found)?;
    Ok(found.causes.remove(0))
}

/// Gives how long the cause took to be named.
fn try_fault(rig: &Rig, fault: &Fault, host: &str) -> Duration {
    let hosts = match fault.named {
        Named::Host => vec![host],
        Named::OtherControlPlanes => faults::others(host).collect(),
        Named::Nobody => Vec::new(),
    };
    (fault.make)(rig, host);
    let made = Instant::now();
    let mut right_since = None;
    let cause = eventually(&format!("{} on {host} is the single cause, and stays so", fault.name), || {
        let outcome = single_cause(rig, &[], fault.summary, &hosts);
        right_since = outcome.is_ok().then(|| right_since.unwrap_or_else(Instant::now));
        let cause = outcome?;
        holds(fault.mends_itself || right_since.unwrap().elapsed() > Duration::from_secs(2), &cause).map(|()| cause)
    });
    let took = right_since.unwrap() - made;
    eventually("the evidence has the words", || {
        let cause = if fault.mends_itself { cause.clone() } else { single_cause(rig, &[], fault.summary, &hosts)? };
        holds(cause.evidence.iter().any(|line| line.contains(fault.evidence)), &cause)
    });
    (fault.mend)(rig, host);
    let mended = Instant::now();
    becomes_healthy(rig);
    eprintln!(
        "{} on {host}: named in {} s, healthy {} s after its mending",
        fault.name,
        took.as_secs(),
        mended.elapsed().as_secs()
    );
    let events = rig.formwork("events").unwrap();
    assert!(events.contains(&format!("No longer a cause: {}", cause.summary)), "{events}");
    took
}

/// Each on the speaker and on another node. Gives those that took too long.
fn try_everywhere(rig: &Rig, faults: &[Fault]) -> Vec<String> {
    let chosen = env::var("FORMWORK_FAULT").unwrap_or_default();
    let mut late = Vec::new();
    for fault in faults.iter().filter(|fault| chosen.split(',').any(|word| fault.name.contains(word))) {
        let first = speaker(rig);
        let other = match fault.nodes {
            Nodes::Any => Some(WORKER),
            Nodes::ControlPlane => CONTROL_PLANES.into_iter().find(|host| *host != first),
            Nodes::Once => None,
        };
        for host in [first.as_str()].into_iter().chain(other) {
            let took = try_fault(rig, fault, host);
            late.extend((took > TIME_TO_NAME).then(|| format!("{} on {host} took {took:?}", fault.name)));
        }
    }
    late
}

fn try_all(rig: &Rig, faults: &[Fault]) {
    workload::add_to_install(rig);
    rig.lab("up");
    becomes_healthy(rig);
    let late = try_everywhere(rig, faults);
    workload::cluster_works(rig);
    assert_eq!(late, [""; 0]);
}

#[test]
#[ignore = "needs root, and takes many minutes"]
fn faults_of_the_network() {
    let rig = Rig::discovered("--control-planes 3 --workers 1");
    try_all(&rig, faults::OF_THE_NETWORK);
    flushed_packet_rules_come_back(&rig);
}

#[test]
#[ignore = "needs root, and takes many minutes"]
fn faults_of_the_hosts() {
    let rig = Rig::discovered("--control-planes 3 --workers 1");
    // Disks of their own, which can be filled without harm to this machine.
    for host in rig.hosts() {
        rig.sh(
            &host,
            &format!(
                "for d in /var/lib/kubelet /{NODE_DIR}/etcd; do mkdir -p $d; mount -t tmpfs -o size=2g none $d; done"
            ),
        )
        .unwrap();
    }
    try_all(&rig, faults::OF_THE_HOSTS);
    a_machine_that_dies_while_it_joins_is_named_and_can_be_given_up(&rig);
}

/// For a cluster that other tests share. The node that probes for the operators is the one that is easiest to get wrong.
pub fn a_sample_is_named_by_the_server_and_in_the_cluster(rig: &Rig) {
    let named = |name: &str| faults::OF_THE_NETWORK.iter().find(|fault| fault.name == name).unwrap();
    becomes_healthy(rig);
    try_fault(rig, named("the tunnel's port is blocked"), &speaker(rig));

    let kubeconfig = rig.dir.join("kubeconfig");
    let faults = [(named("forwarding is dropped"), WORKER), (named("the kubelet's port is blocked"), "node-2")];
    faults.iter().for_each(|(fault, host)| (fault.make)(rig, host));
    for source in [&[][..], &["--kubeconfig", kubeconfig.to_str().unwrap()]] {
        eventually("two faults are two causes", || {
            let found = diagnose(rig, source)?;
            let is_named = |(fault, host): &(&Fault, &str)| {
                found.causes.iter().any(|cause| cause.summary.contains(fault.summary) && cause.summary.contains(host))
            };
            holds(found.causes.len() == 2 && faults.iter().all(is_named), &found)
        });
    }
    let members = rig.formwork("member list").unwrap();
    assert_eq!(members.to_lowercase().matches("unhealthy").count(), 2, "{members}");
    crate::support::a_bundle_has_the_diagnosis_and_every_nodes_files_and_no_secret(rig);
    faults.iter().for_each(|(fault, host)| (fault.mend)(rig, host));
    becomes_healthy(rig);
}

fn flushed_packet_rules_come_back(rig: &Rig) {
    rig.sh(WORKER, "nft flush ruleset").unwrap();
    eventually("the agent has noticed", || rig.sh(WORKER, "grep 'rules have been flushed' /var/log/agent.log"));
    workload::cluster_works(rig);
    becomes_healthy(rig);
}

fn a_machine_that_dies_while_it_joins_is_named_and_can_be_given_up(rig: &Rig) {
    let lab = rig.open();
    let agent = shlex::split(&rig.formwork("cluster enrol --bare").unwrap()).unwrap();
    let host = lab.add_host(|_| ()).unwrap().name;
    lab.keep_running(&host, "agent", &agent.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
    lab.start(&host).unwrap();
    eventually("it has its spec", || rig.sh(&host, &format!("test -e /{NODE_DIR}/spec.json")));
    rig.lab(&format!("kill {host}"));
    let cause = eventually("it is the single cause", || single_cause(rig, &[], "silent while it joins", &[&host]));
    assert!(rig.formwork("network findings").unwrap_or_else(|said| said).contains("OPERATION_STALLED"));
    rig.formwork(cause.advice.split('`').nth(1).unwrap().strip_prefix("formwork ").unwrap()).unwrap();
    becomes_healthy(rig);
    eventually("it is no member", || rig.formwork("member list").and_then(|list| holds(!list.contains(&host), list)));
}
