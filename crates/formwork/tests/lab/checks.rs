//! Faults that must keep a cluster from `ready`, each with a finding that names it, until it is mended.

use formwork_api::vocabulary::ClusterStatus;

use crate::rig::{Rig, eventually, holds};

pub fn becomes_ready(rig: &Rig) {
    eventually("the cluster is ready", || {
        holds(rig.cluster()?.status == ClusterStatus::Ready, rig.formwork("cluster show"))
    });
}

/// Waits until one line of the findings has all the words, and the install is refused with it.
pub fn is_held_back_by(rig: &Rig, words: &[&str]) {
    let names_it =
        |text: &str| text.lines().any(|line| line.contains("FAILED") && words.iter().all(|w| line.contains(w)));
    eventually(&format!("the cluster is insufficient, with a finding that has {words:?}"), || {
        let shown = rig.formwork("cluster show")?;
        holds(shown.starts_with("lab is insufficient") && names_it(&shown), shown)
    });
    let refusal = rig.formwork("cluster install").unwrap_err();
    assert!(refusal.starts_with("exit status: 1") && names_it(&refusal), "{refusal}");
}

#[test]
#[ignore = "needs root"]
fn too_little_memory() {
    let rig = Rig::discovered("");
    becomes_ready(&rig);
    rig.lab("add --memory-mib 256");
    rig.lab("up --no-install");
    is_held_back_by(&rig, &["node-4", "memory", "256"]);
    let listed = rig.formwork("host list").unwrap();
    assert!(listed.lines().nth(1).unwrap().starts_with("node-4"), "the failing host comes first:\n{listed}");

    rig.lab("kill node-4");
    rig.formwork("host remove 192.0.2.14").unwrap();
    becomes_ready(&rig);
}

#[test]
#[ignore = "needs root"]
fn an_occupied_vip() {
    let rig = Rig::new();
    rig.lab("create --hosts 0");
    rig.sh("outside", "ip address add 192.0.2.241/24 dev lan0").unwrap();
    rig.lab("up --no-install");
    is_held_back_by(&rig, &["192.0.2.241", "in use"]);

    rig.formwork("cluster set --api-vip 192.0.2.240").unwrap();
    becomes_ready(&rig);
}

#[test]
#[ignore = "needs root"]
fn a_link_cut_between_two_hosts_that_both_reach_the_server() {
    let rig = Rig::new();
    rig.lab("create");
    rig.lab("link node-2 isolated");
    rig.lab("link node-3 isolated");
    rig.lab("up --no-install");
    is_held_back_by(&rig, &["node-2", "node-3"]);

    rig.lab("link node-3 up");
    becomes_ready(&rig);
}

#[test]
#[ignore = "needs root"]
fn a_cable_pulled_after_the_cluster_was_ready() {
    let rig = Rig::discovered("");
    becomes_ready(&rig);
    rig.lab("link node-2 cut");
    is_held_back_by(&rig, &["node-2"]);

    rig.lab("link node-2 up");
    becomes_ready(&rig);
}
