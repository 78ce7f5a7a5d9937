//! A cluster that release 0.1.0 installed, carried on by this build.

use std::{env, fs, path::PathBuf, process::Command};

use formwork_api::formation::Finding;
use formwork_bundle::source::cached_bundle;
use formwork_lab::SERVER;
use serde_json::{Value, json};

use crate::{
    changes::apply,
    formation::{healthy_members_are, offer},
    rig::{FORMWORK, Rig, assert_says, eventually, holds, name, run, steps, tool},
    workload,
    writer::Writer,
};

const FIRST_NODES: [&str; 3] = ["node-1", "node-2", "node-3"];

#[test]
#[ignore = "needs root and a build of an earlier release, and takes minutes"]
fn a_cluster_of_the_earlier_release_is_carried_on() {
    let rig = &installed_by_the_earlier_release();
    let before = containers(rig);
    Writer::during(rig, |writer| {
        steps![rig; the_server_is_upgraded, each_agent_is_upgraded];
        assert_eq!(containers(rig), before);
        steps![rig; a_worker_joins, a_kubelet_setting_rolls_out];
        writer.has_lost_nothing();
    });
    assert_eq!(containers(rig)[..FIRST_NODES.len()], before);
    workload::operators_are_well(rig);
    workload::pods_reach_pods_a_service_and_dns(rig);
    steps![rig; add_ons_come_only_when_asked_for, its_ca_is_rotated_once_its_pods_are_new];
}

fn add_ons_come_only_when_asked_for(rig: &Rig) {
    assert_eq!(rig.items("storageclasses,ingressclasses").unwrap().len(), 0);
    assert_says(rig.kubectl("top nodes"), &["not available"]);
    let mut wanted = json!({"kubernetes": {"load_balancer": {"addresses": ["192.0.2.200"]}}});
    assert_says(apply(rig, wanted.clone(), &[]), &["disable: []"]);
    wanted["kubernetes"]["disable"] = json!([]);
    apply(rig, wanted, &[]).unwrap();
    workload::is_balanced_at(rig, "192.0.2.200");
    eventually("there are metrics", || rig.kubectl("top nodes"));
}

/// It cannot vouch for its successor.
fn its_ca_is_rotated_once_its_pods_are_new(rig: &Rig) {
    rig.formwork("cluster rotate lab ca --yes").unwrap();
    eventually("it waits for the pods", || {
        rig.formwork("cluster operations").and_then(|said| holds(said.contains("shop/web-"), said))
    });
    rig.kubectl("delete pods --all --namespace shop --grace-period 1").unwrap();
    rig.formwork("cluster operations --wait").unwrap();
    assert!(rig.kubectl("get nodes").is_err(), "the install's kubeconfig still works");
    fs::write(rig.open().kubeconfig(), rig.formwork("kubeconfig").unwrap()).unwrap();
    workload::cluster_works(rig);
}

/// A lab runs the program that made it, so the earlier release is its server, its agents and its command line.
fn installed_by_the_earlier_release() -> Rig {
    let earlier = env::var_os("FORMWORK_EARLIER_RELEASE").map_or_else(|| tool("formwork-earlier"), PathBuf::from);
    let rig = Rig::new();
    let lab = |words: &[&str]| run(Command::new(&earlier).args(["lab", "--dir"]).arg(&rig.dir).args(words)).unwrap();
    let bundle = cached_bundle(&Default::default(), &|_| ()).unwrap();
    lab(&["up", "--no-install", "--workers", "0", "--release", bundle.to_str().unwrap()]);
    assert_eq!(rig.formwork("--version").unwrap(), "formwork 0.1.0");
    rig.give_test_image();
    rig.formwork("cluster set --schedulable-control-planes true").unwrap();
    workload::add_to_install(&rig);
    lab(&["up"]);
    workload::nodes_are_ready(&rig);
    rig
}

/// What would change if a pod of the workload were restarted, in the order of the nodes.
fn containers(rig: &Rig) -> Vec<Value> {
    let identity = |pod: &Value| {
        let container = &pod["status"]["containerStatuses"][0];
        assert!(container["containerID"].is_string(), "{pod}");
        json!([pod["metadata"]["uid"], container["containerID"], container["restartCount"]])
    };
    eventually("the workload runs", || workload::pods(rig)).iter().map(identity).collect()
}

fn await_outdated_agents(rig: &Rig, count: usize) {
    eventually(&format!("{count} agents are outdated"), || {
        let listed = rig.sh("outside", "formwork network findings --output json || true")?;
        let findings: Vec<Finding> = serde_json::from_str(&listed).map_err(|error| format!("{error}: {listed}"))?;
        holds(findings.iter().filter(|finding| finding.code == "AGENT_OUTDATED").count() == count, &findings)
    });
}

fn the_server_is_upgraded(rig: &Rig) {
    let lab = rig.open();
    lab.kill(SERVER).unwrap();
    run(Command::new("cp").arg("--remove-destination").arg(FORMWORK).arg(lab.formwork())).unwrap();
    lab.start(SERVER).unwrap();
    await_outdated_agents(rig, FIRST_NODES.len());
}

/// As a package does it: the program is replaced, and the agent alone is restarted.
fn each_agent_is_upgraded(rig: &Rig) {
    for (index, host) in FIRST_NODES.into_iter().enumerate() {
        fs::hard_link(rig.open().formwork(), rig.open().root(host).join("formwork")).unwrap();
        rig.sh(host, "ln -sf /formwork /usr/local/bin/formwork").unwrap();
        rig.kill_agent(host);
        await_outdated_agents(rig, FIRST_NODES.len() - index - 1);
    }
    healthy_members_are(rig, &FIRST_NODES);
    workload::operators_are_well(rig);
}

fn a_worker_joins(rig: &Rig) {
    let host = rig.open().add_host(|_| ()).unwrap().name;
    rig.open().start(&host).unwrap();
    rig.give_test_image();
    offer(rig, &host);
    rig.formwork(&format!("joins approve {host} --role worker --wait")).unwrap();
    healthy_members_are(rig, &[&FIRST_NODES[..], &[&host]].concat());
    workload::nodes_are_ready(rig);
}

fn a_kubelet_setting_rolls_out(rig: &Rig) {
    let file = rig.dir.join("outside/cluster.yaml");
    let exported = rig.formwork("cluster export").unwrap();
    fs::write(&file, exported.replace("\nkubernetes:\n", "\nkubernetes:\n  kubelet: {maxPods: 150}\n")).unwrap();
    let apply = format!("apply -f {}", shlex::try_quote(file.to_str().unwrap()).unwrap());
    rig.formwork(&apply).unwrap();
    eventually("every node takes 150 pods", || {
        let nodes = rig.items("nodes")?;
        let changed: Vec<&str> =
            nodes.iter().filter(|node| node["status"]["capacity"]["pods"] == "150").map(name).collect();
        holds(changed == rig.nodes(), changed)
    });
    assert!(rig.formwork(&apply).unwrap().contains("is unchanged"));
}
