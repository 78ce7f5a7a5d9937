//! Nodes boot with etcd's disk unmounted.

use std::{fs, path::Path, process::Command};

use super::the_one_cause_becomes;
use crate::{
    formation::healthy_members_are,
    node::file_of,
    rig::{NODE_DIR, Rig, assert_says, eventually, holds, run},
    writer::Writer,
};

const ALL: [&str; 3] = ["node-1", "node-2", "node-3"];

/// Cuts the power, and boots the hosts with an empty directory in the place of etcd's.
pub fn boot_without_disk(rig: &Rig, hosts: &[&str]) {
    rig.lab(&format!("kill {}", hosts.join(" ")));
    for host in hosts {
        let _ = fs::remove_dir_all(file_of(rig, host, "unmounted"));
        fs::rename(file_of(rig, host, "etcd"), file_of(rig, host, "unmounted")).unwrap();
        fs::create_dir(file_of(rig, host, "etcd")).unwrap();
    }
    rig.lab(&format!("start {}", hosts.join(" ")));
}

fn mount(rig: &Rig, host: &str) {
    fs::remove_dir_all(file_of(rig, host, "etcd")).unwrap();
    fs::rename(file_of(rig, host, "unmounted"), file_of(rig, host, "etcd")).unwrap();
}

fn has_regained_its_data(rig: &Rig, host: &str, times: usize) {
    eventually(&format!("{host} has its data again"), || {
        let events = rig.formwork("events")?;
        holds(events.matches(&format!("Host {host}: has etcd's data again")).count() == times, events)
    });
    healthy_members_are(rig, &ALL);
}

fn runs_etcd(rig: &Rig, host: &str) -> bool {
    rig.sh(host, "grep -qx etcd /proc/[0-9]*/comm").is_ok()
}

pub fn one_member_without_its_data_rejoins_and_so_does_one_whose_old_disk_comes_back(writer: &Writer) {
    let rig = writer.rig;
    boot_without_disk(rig, &["node-1"]);
    has_regained_its_data(rig, "node-1", 1);
    rig.lab("kill node-1");
    mount(rig, "node-1");
    rig.lab("start node-1");
    has_regained_its_data(rig, "node-1", 2);
    writer.has_lost_nothing();
}

pub fn two_members_without_their_data_wait_for_it(writer: &Writer) {
    let rig = writer.rig;
    boot_without_disk(rig, &["node-2", "node-3"]);
    let cause = eventually("the operators are put down to those two", || {
        let cause = the_one_cause_becomes(rig, "etcd has lost its data on node-");
        let is_whole = cause.advice.contains("The data is still on node-1, which must not be removed");
        holds(is_whole && cause.operators.contains(&"etcd".into()), &cause).map(|()| cause)
    });
    assert!(!cause.advice.contains("member remove") && !runs_etcd(rig, "node-2") && !runs_etcd(rig, "node-3"));
    eventually("the last copy cannot be removed", || {
        let refusal = rig.formwork("member remove node-1 --yes --force").expect_err("it holds the last copy");
        holds(refusal.contains("must not be removed"), refusal)
    });
    assert_says(rig.formwork("member recover node-2 --yes"), &["nothing to recover from", "member recover node-1"]);

    // One disk is enough for a quorum, and the other member then copies the data.
    mount(rig, "node-2");
    has_regained_its_data(rig, "node-3", 1);
    writer.has_lost_nothing();
}

pub fn a_single_node_without_its_data_waits_for_it(writer: &Writer) {
    let rig = writer.rig;
    boot_without_disk(rig, &["node-3"]);
    let cause = the_one_cause_becomes(rig, "etcd has lost its data on node-3");
    assert!(cause.advice.contains("mount it") && !runs_etcd(rig, "node-3"), "{cause:?}");
    mount(rig, "node-3");
    writer.has_lost_nothing();
    assert!(rig.sh("node-3", "grep -qa 'force-new-cluste[r]' /proc/[0-9]*/cmdline").is_err());
}

pub fn a_single_node_goes_on_from_a_snapshot_that_is_restored_for_it(writer: &Writer) {
    let rig = writer.rig;
    // Once etcd has ended cleanly, its database has every write that the paused API server acknowledged.
    let pid = |program: &str| format!("$(grep -lx {program} /proc/[0-9]*/comm | cut -d/ -f3)");
    let etcd = rig.sh("node-3", &format!("kill -STOP {}; echo {}", pid("kube-apiserver"), pid("etcd"))).unwrap();
    rig.sh("node-3", &format!("kill {etcd}")).unwrap();
    eventually("etcd has ended", || rig.sh("node-3", &format!("! grep -q . /proc/{etcd}/cmdline")));
    boot_without_disk(rig, &["node-3"]);
    let cause = the_one_cause_becomes(rig, "etcd has lost its data on node-3");
    assert!(cause.advice.contains("formwork snapshot"), "{cause:?}");
    let restore = "etcdutl snapshot restore unmounted/data/member/snap/db --skip-hash-check --data-dir etcd/data";
    rig.sh("node-3", &format!("cd /{NODE_DIR}; release/bin/{restore}")).unwrap();
    writer.has_lost_nothing();
}

/// Each copy is a cluster of one. Were they started, three clusters would answer as one.
pub fn a_snapshot_that_is_restored_on_two_members_starts_on_neither(writer: &Writer) {
    let rig = writer.rig;
    let snapshot = rig.dir.join("outside/by-hand.db");
    let etcd = "$(grep -lx etcd /proc/[0-9]*/comm | cut -d/ -f3)";
    rig.sh("node-1", &format!("kill -STOP {etcd}")).unwrap();
    fs::copy(file_of(rig, "node-1", "etcd/data/member/snap/db"), &snapshot).unwrap();
    rig.sh("node-1", &format!("kill -CONT {etcd}")).unwrap();
    boot_without_disk(rig, &["node-2", "node-3"]);
    for host in ["node-2", "node-3"] {
        restore(rig, host, &snapshot);
    }
    eventually("both say that it is not their own", || {
        let cause = the_one_cause_becomes(rig, "etcd has lost its data on node-");
        holds(cause.evidence.iter().filter(|line| line.contains("restored snapshot")).count() == 2, cause)
    });
    assert!(!runs_etcd(rig, "node-2") && !runs_etcd(rig, "node-3"));
    mount(rig, "node-2");
    has_regained_its_data(rig, "node-3", 2);
    writer.has_lost_nothing();
}

fn restore(rig: &Rig, host: &str, snapshot: &Path) {
    let draft = file_of(rig, host, "etcd/restoring");
    run(Command::new("etcdctl")
        .args(["snapshot", "restore", "--skip-hash-check"])
        .arg(snapshot)
        .arg("--data-dir")
        .arg(&draft))
    .unwrap();
    fs::rename(draft, file_of(rig, host, "etcd/data")).unwrap();
}
