//! One cluster of three control-plane nodes and a worker, installed under fire and then put through every case.
//!
//! `FORMWORK_CASE=WORD` runs only the cases whose names have that word.

use std::{
    env,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

use formwork_api::{
    node::NODE_OPERATORS,
    vocabulary::{ClusterStatus, HostStage, OperatorState},
};
use serde_json::Value;

use crate::{
    charts,
    full::is_full,
    node,
    rig::{Rig, Seen, condition, eventually, holds, name, tool},
    workload,
};

const CONTROL_PLANES: [&str; 3] = ["node-1", "node-2", "node-3"];

macro_rules! cases {
    ($($case:path),* $(,)?) => { &[$((stringify!($case), $case)),*] };
}

type Case = (&'static str, fn(&Rig));

/// In order. Each finds the cluster working, and leaves it so.
const CASES: &[Case] = cases![
    workload::nodes_are_ready,
    workload::operators_are_well,
    workload::pods_reach_pods_a_service_and_dns,
    the_server_shows_the_same_operators,
    the_ingress_vip_reaches_a_node_port,
    node::nodes_have_their_roles_and_pods_reach_the_lan,
    node::each_component_may_do_only_its_own_work,
    node::a_worker_is_refused_a_certificate_of_the_control_plane,
    node::a_worker_holds_no_secret_of_the_cluster,
    node::secrets_are_encrypted_in_etcd,
    node::an_archive_pins_an_image_that_the_node_already_had,
    charts::the_kube_dns_service_answers_on_every_node,
    charts::container_metrics_name_their_container_and_image,
    charts::service_account_tokens_are_es256,
    charts::the_audit_log_says_who_touched_a_secret_and_not_what_it_holds,
    crate::policies::are_enforced,
    crate::support::a_node_shows_its_services_and_its_measurements,
    crate::support::a_deleted_program_is_put_back,
    crate::monitoring::prometheus_scrapes_the_server_and_the_services_with_tokens,
    crate::causes::a_sample_is_named_by_the_server_and_in_the_cluster,
    crate::causes::no_node_claims_a_held_vip_without_vrrp_or_after_a_freeze,
    node::killed_services_come_back_and_disturb_no_pod,
    killed_agents_disturb_no_pod,
    any_control_plane_host_may_die,
    crate::health::diagnose_names_a_killed_host_as_the_single_cause,
    every_host_reboots_with_the_server_down,
];
const SLOW_CASES: &[Case] = cases![crate::health::an_attached_cluster_is_mirrored_across_a_restart_of_its_api];

#[test]
#[ignore = "needs root, and takes minutes"]
fn three_control_planes_and_a_worker() {
    let rig = Rig::discovered("--control-planes 3 --workers 1");
    install_while_killing_the_server_and_the_agents(&rig);
    let only = env::var("FORMWORK_CASE").unwrap_or_default();
    let slow = SLOW_CASES.iter().filter(|_| is_full());
    let chosen: Vec<&Case> = CASES.iter().chain(slow).filter(|(name, _)| name.contains(&only)).collect();
    assert!(!chosen.is_empty(), "no case has {only} in its name");
    for (name, case) in chosen {
        let started = Instant::now();
        // A failure may leave the cluster broken, so the cases after it would only mislead.
        assert!(catch_unwind(AssertUnwindSafe(|| case(&rig))).is_ok(), "the case {name} failed");
        eprintln!("{name}: passed in {} s", started.elapsed().as_secs());
    }
}

fn install_while_killing_the_server_and_the_agents(rig: &Rig) {
    workload::add_to_install(rig);
    eventually("the install starts", || rig.formwork("cluster install"));
    let reached = |stage: HostStage| {
        eventually(&format!("a host reaches the stage {stage}"), || {
            let cluster = rig.cluster()?;
            let stages = formwork_api::node::NODE_STAGES.iter().skip_while(|earlier| **earlier != stage);
            let stages: Vec<_> = stages.copied().map(Some).collect();
            holds(cluster.hosts.iter().any(|host| stages.contains(&host.progress.current_stage)), cluster.status)?;
            Ok(cluster)
        })
    };
    let before = reached(HostStage::Starting);
    assert_eq!(before.status, ClusterStatus::Installing, "the server must die in mid-install");
    let events = rig.formwork("events").unwrap();
    rig.lab("kill server");
    rig.kill_agent("node-1");
    rig.lab("start server");

    let after = rig.cluster().unwrap();
    assert_eq!((after.id, after.install_started_at), (before.id, before.install_started_at));
    let events_after = rig.formwork("events").unwrap();
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words(&events_after).starts_with(&words(&events)), "events were lost:\n{events}\n\n{events_after}");

    for (stage, host) in [(HostStage::Installing, "node-4"), (HostStage::WaitingForControlPlane, "node-2")] {
        reached(stage);
        rig.kill_agent(host);
    }
    reached(HostStage::Configuring);
    rig.kill_agent("node-3");
    let said = rig.lab("up");
    assert!(said.contains("is installed on 4 hosts"), "{said}");
    let unavailable = rig.items("clusteroperators").unwrap().into_iter();
    let unavailable: Vec<Value> =
        unavailable.filter(|found| condition(found, "Available")["status"] != "True").collect();
    assert!(unavailable.is_empty(), "installed too early: {unavailable:?}");
}

fn the_server_shows_the_same_operators(rig: &Rig) {
    eventually("the server has every operator available, with a version", || {
        let cluster = rig.cluster()?;
        assert_eq!(cluster.status, ClusterStatus::Installed);
        NODE_OPERATORS.iter().try_for_each(|wanted| {
            let found = cluster.monitored_operators.iter().find(|operator| operator.name == *wanted);
            holds(found.is_some_and(|it| it.status == Some(OperatorState::Available) && !it.version.is_empty()), found)
        })
    });
}

fn the_ingress_vip_reaches_a_node_port(rig: &Rig) {
    let (lab, busybox) = (rig.open(), tool("busybox"));
    let url = format!("http://{}:30080", lab.family().ingress_vips()[0]);
    eventually("a pod answers on the ingress VIP", || {
        let page =
            crate::rig::run(lab.command("outside", "timeout").arg("5").arg(&busybox).args(["wget", "-qO-", &url]))?;
        holds(page.starts_with("web-"), page)
    });
}

fn api_holder(rig: &Rig) -> String {
    rig.holder(rig.open().family().api_vips()[0])
}

fn write(rig: &Rig, key: &str) -> Seen<String> {
    rig.kubectl(&format!("label namespace shop {key}=written --overwrite"))
}

fn killed_agents_disturb_no_pod(rig: &Rig) {
    // A process that is started again has a new id.
    let list = "for p in /proc/[0-9]*; do echo $(cat $p/comm 2>/dev/null) ${p#/proc/}; done | \
                grep -E '^(etcd|kube|containerd|coredns|httpd|busybox|pause)' | sort";
    let snapshot = || {
        let pods = eventually("the pods are Ready", || workload::pods(rig));
        let containers: Vec<Value> = pods.iter().map(|pod| pod["status"]["containerStatuses"].clone()).collect();
        (containers, rig.hosts().iter().map(|host| rig.sh(host, list).unwrap()).collect::<Vec<_>>())
    };
    let before = snapshot();
    assert!(before.1.iter().all(|running| running.contains("kubelet") && running.contains("containerd")), "{before:?}");

    rig.hosts().iter().for_each(|host| rig.kill_agent(host));
    let killed_at = jiff::Timestamp::now();
    eventually("every new agent has reached the server", || {
        let seen: Vec<_> = rig.cluster()?.hosts.iter().map(|host| host.checked_in_at.0).collect();
        holds(seen.len() == 4 && seen.iter().all(|time| *time > killed_at), seen)
    });
    workload::cluster_works(rig);
    assert_eq!(snapshot(), before);
}

fn any_control_plane_host_may_die(rig: &Rig) {
    let mut spared = CONTROL_PLANES.map(String::from).to_vec();
    for _ in 0..if is_full() { CONTROL_PLANES.len() } else { 1 } {
        // The holder dies whenever it has not had its turn, and so at least in the first round.
        let holder = api_holder(rig);
        let victim = spared.remove(spared.iter().position(|host| *host == holder).unwrap_or(0));
        rig.lab(&format!("kill {victim}"));

        let successor = api_holder(rig);
        assert!(successor != victim && CONTROL_PLANES.contains(&&*successor), "{successor} holds the API VIP");
        eventually("a write through the VIP succeeds", || write(rig, &format!("without-{victim}")));
        eventually(&format!("etcd is Available, and Degraded because of {victim} alone"), || {
            let operators = rig.items("clusteroperators")?;
            let etcd = operators.iter().find(|operator| name(operator) == "etcd").unwrap();
            let degraded = condition(etcd, "Degraded");
            let message = degraded["message"].as_str().unwrap_or_default();
            let named: Vec<&str> = CONTROL_PLANES.into_iter().filter(|host| message.contains(host)).collect();
            let available = condition(etcd, "Available")["status"] == "True";
            holds(degraded["status"] == "True" && available && named == [&victim], etcd)
        });
        eventually("the server says so too", || {
            let etcd = rig.cluster()?.monitored_operators.into_iter().find(|operator| operator.name == "etcd").unwrap();
            holds(etcd.status_info.contains(&victim), etcd)
        });

        rig.lab(&format!("start {victim}"));
        workload::operators_are_well(rig);
        workload::nodes_are_ready(rig);
    }
    workload::pods_reach_pods_a_service_and_dns(rig);
}

fn every_host_reboots_with_the_server_down(rig: &Rig) {
    eventually("a write succeeds", || write(rig, "before-the-reboot"));
    let hosts = rig.hosts().join(" ");
    rig.lab(&format!("kill server {hosts}"));
    rig.lab(&format!("start {hosts}"));

    // Until the kubelets report, the API still shows the nodes and pods as they were.
    let boots: Vec<String> =
        rig.hosts().iter().map(|h| rig.sh(h, "cat /proc/sys/kernel/random/boot_id").unwrap()).collect();
    eventually("every kubelet reports its new boot", || {
        let reported: Vec<Value> =
            rig.items("nodes")?.iter().map(|n| n["status"]["nodeInfo"]["bootID"].clone()).collect();
        holds(reported == boots, reported)
    });
    workload::cluster_works(rig);
    assert!(rig.kubectl("get namespace shop --show-labels").unwrap().contains("before-the-reboot=written"));
    assert!(rig.cluster().is_err(), "the server was to stay down");

    assert!(crate::rig::run(&mut rig.lab_command("up --version 1.33")).unwrap_err().contains("has Kubernetes 1.34"));
    assert!(rig.lab("up").contains("is installed on 4 hosts"));
    the_server_shows_the_same_operators(rig);
}
