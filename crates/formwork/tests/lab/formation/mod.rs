//! One founder that grows into a cluster, loses members and regains them. Each step builds on those before it.

mod growth;
mod losses;
pub mod networks;
mod variants;

use std::{fs, os::unix::fs::symlink};

use formwork_api::formation::{Finding, Join, Member, MemberHealth};
use formwork_bundle::source::cached_bundle;
use formwork_lab::{Family, Lab, Nic};
use serde::de::DeserializeOwned;

use crate::rig::{FORMWORK, Rig, Seen, assert_says, eventually, holds, steps};

/// Each host's NICs, on the segments of mgmt, storage and overlay.
const NICS: [[&str; 3]; 7] = [
    ["eth0", "eth1", "eth2"],
    ["eth0", "eth1", "eth2"],
    ["ens1", "ens2", "ens3"],
    ["enp1s0", "enp2s0", "enp3s0"],
    ["eth0", "eth1", "eth2"],
    ["eth0", "eth1", "eth2"],
    ["eth0", "eth1", "eth2"],
];

#[test]
#[ignore = "needs root, and takes minutes"]
fn a_founder_grows_into_a_cluster() {
    let rig = bare_hosts(Family::Ipv4, &NICS);
    steps![
        &rig;
        growth::the_founder_is_installed_once,
        growth::bad_tokens_are_refused,
        growth::faulty_links_refuse_a_join_by_name,
        growth::two_control_planes_are_approved_at_once,
        growth::a_worker_gets_free_addresses_and_only_a_confirmed_disk_is_wiped,
        growth::a_skewed_clock_and_a_sixth_control_plane_are_refused,
        networks::every_node_has_every_network_and_pods_ride_the_overlay,
        networks::mtus_change_under_traffic_or_not_at_all,
        networks::each_vip_and_a_floating_address_outlive_their_node,
        losses::a_dead_member_is_replaced,
        losses::a_member_takes_over_from_the_dead_founder,
    ];
    if crate::full::is_full() {
        steps![&rig; losses::a_lost_quorum_is_recovered];
    }
}

/// Hosts that run nothing, on a LAN without a server.
pub fn bare_hosts(family: Family, nics: &[[&str; 3]]) -> Rig {
    let rig = Rig::new();
    let lab = Lab::create(&rig.dir, FORMWORK.as_ref(), family).unwrap();
    for names in nics {
        let host = lab.add_host(|host| {
            host.nics = names.iter().zip(0..).map(|(name, segment)| Nic::new(name, segment)).collect()
        });
        lab.start(&host.unwrap().name).unwrap();
    }
    rig.give_test_image();
    rig
}

/// Gives a host the file and the release, and runs `formwork found` there.
pub fn found(rig: &Rig, host: &str, file: &str) -> Seen<String> {
    let (root, bundle) = (rig.open().root(host), cached_bundle(&Default::default(), &|_| {}).unwrap());
    fs::write(root.join("node.yaml"), file).unwrap();
    if !root.join("release.tar").exists() && fs::hard_link(&bundle, root.join("release.tar")).is_err() {
        fs::copy(bundle, root.join("release.tar")).unwrap();
    }
    rig.sh(host, "formwork found -f /node.yaml --release /release.tar")
}

/// Points the commands that run outside at the server on `host`, and kubectl at its cluster.
pub fn manage_from(rig: &Rig, host: &str) {
    let lab = rig.open();
    let _ = fs::remove_file(lab.data_dir());
    symlink(lab.root(host).join("var/lib/formwork/server"), lab.data_dir()).unwrap();
    fs::write(lab.kubeconfig(), rig.formwork("kubeconfig").unwrap()).unwrap();
}

fn ask<T: DeserializeOwned>(rig: &Rig, words: &str) -> Seen<T> {
    Ok(serde_json::from_str(&rig.formwork(&format!("{words} --output json"))?).unwrap())
}

fn members(rig: &Rig) -> Seen<Vec<Member>> {
    ask(rig, "member list")
}

/// Waits until the findings have exactly these codes, and gives their messages.
pub fn findings_become(rig: &Rig, codes: &[&str]) -> String {
    eventually(&format!("the findings are {codes:?}"), || {
        // Its status says only whether there are any.
        let mut all: Vec<Finding> =
            serde_json::from_str(&rig.sh("outside", "formwork network findings -o json || true")?).unwrap();
        // No package has a CoreDNS that reaches its floor. Every other part must.
        all.retain(|finding| !(finding.code == "PART_BELOW_FLOOR" && finding.message.starts_with("coredns ")));
        let mut found: Vec<&str> = all.iter().map(|finding| finding.code.as_str()).collect();
        found.dedup();
        holds(found == codes, &all).map(|()| all.iter().map(|finding| finding.message.as_str()).collect())
    })
}

pub fn healthy_members_are(rig: &Rig, names: &[&str]) {
    rig.expect_nodes(names);
    eventually(&format!("the members are {names:?}, all healthy"), || {
        let all = members(rig)?;
        let mut healthy: Vec<&str> =
            all.iter().filter(|it| it.health == MemberHealth::Healthy).map(|it| it.name.as_str()).collect();
        healthy.sort_unstable();
        holds(healthy == names && all.len() == names.len(), &all)
    });
}

/// Has a host ask to join, and returns its request once it can be approved.
pub fn offer(rig: &Rig, host: &str) -> Join {
    let token = rig.formwork("joins token create").unwrap();
    let said = rig.sh(host, &format!("formwork join {token}")).unwrap();
    let join = eventually(&format!("{host} waits for approval"), || {
        let join: Join = ask(rig, &format!("joins show {host}"))?;
        holds(join.info == "Waiting for approval.", &join.info).map(|()| join)
    });
    assert!(said.contains(&join.fingerprint), "{said}");
    join
}

/// Powers a host on, with an init that starts its agent.
fn boot(rig: &Rig, host: &str) {
    rig.open().keep_running(host, "agent", &["formwork", "agent"]).unwrap();
    rig.lab(&format!("start {host}"));
}
