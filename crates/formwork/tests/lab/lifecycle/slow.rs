//! The longer ways, and the harder cases.

use std::fs;

use formwork_lab::Family;

use super::{
    add_release, adoption, containers, credentials, quoted, snapshots, under_traffic, upgrades, with_application,
};
use crate::{
    formation::{bare_hosts, found, healthy_members_are, manage_from, offer},
    rig::{Rig, assert_says, eventually, steps},
    workload,
    writer::Writer,
};

#[test]
#[ignore = "needs root, and takes minutes"]
fn two_minor_versions_and_every_rotation_fail_no_request() {
    let rig = &with_application("--version 1.32 --control-planes 3 --workers 1");
    add_release(rig, "1.34");
    assert_says(rig.formwork("cluster upgrade --to 1.34"), &["1.33"]);
    add_release(rig, "1.33");
    snapshots::keep_a_secret(rig);
    under_traffic(rig, || {
        upgrades::every_node_reaches(rig, "1.34");
        steps![
            rig;
            credentials::the_encryption_key_is_rotated,
            credentials::the_service_account_key_is_rotated,
            credentials::the_authorities_are_rotated,
        ];
    });
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn an_upgrade_survives_what_goes_wrong() {
    let rig = &with_application("--version 1.33 --control-planes 3 --workers 1");
    Writer::during(rig, |writer| {
        steps![rig; upgrades::a_release_with_a_broken_kubelet_is_taken_back];
        add_release(rig, "1.34");
        steps![rig; upgrades::an_upgrade_from_the_file_outlives_a_cancel_the_server_and_a_power_cut];
        writer.has_lost_nothing();
    });
    steps![rig; snapshots::a_full_etcd_takes_writes_again_once_there_is_room];
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn a_single_node_is_upgraded_with_only_its_api_away() {
    let rig = &with_application("--version 1.32 --control-planes 1");
    add_release(rig, "1.33");
    add_release(rig, "1.34");
    steps![rig; upgrades::a_removed_api_that_is_called_is_named];
    let before = containers(rig);
    Writer::during(rig, |writer| {
        rig.formwork("cluster upgrade --to 1.34 --force --wait").unwrap();
        writer.has_lost_nothing();
    });
    upgrades::has_reached(rig, "1.34");
    assert_eq!(containers(rig), before);
    steps![rig; upgrades::agents_follow_their_server_and_one_that_fails_is_replaced_by_the_previous];
}

#[test]
#[ignore = "needs root and MinIO, and takes minutes"]
fn a_snapshot_in_s3_is_restored_onto_three_new_hosts_by_a_new_server() {
    let kept = tempfile::tempdir().unwrap();
    let [objects, key] = ["objects", "secret.key"].map(|name| kept.path().join(name));
    let id = {
        let rig = &with_application("--control-planes 1");
        let _bucket = snapshots::Bucket::serve_to(rig, &objects);
        snapshots::keep_a_secret(rig);
        fs::copy(rig.open().data_dir().join("secret.key"), &key).unwrap();
        let snapshot = snapshots::take(rig, "");
        assert!(snapshot.copies.contains(&"s3".into()), "{snapshot:?}");
        snapshot.id
    };
    let rig = &Rig::discovered("--control-planes 3");
    let _bucket = snapshots::Bucket::serve_to(rig, &objects);
    assert!(rig.formwork("snapshot list").unwrap().contains(&id.to_string()));
    assert_says(rig.formwork(&format!("snapshot restore {id} --yes --wait")), &["--key-file"]);
    rig.formwork(&format!("snapshot restore {id} --yes --wait --key-file {}", quoted(&key))).unwrap();
    rig.lab("up");
    snapshots::has_the_secret(rig);
    snapshots::is_followed(rig);
}

const FOUNDER: &str = "
cluster:
  name: lab
  domain: formwork.test
  vips: {api: 192.0.2.241, ingress: 192.0.2.242}
  networks: {mgmt: {cidr: 192.0.2.0/24}}
";

#[test]
#[ignore = "needs root, and takes minutes"]
fn a_cluster_whose_founder_is_lost_with_its_server_is_adopted_and_grown() {
    let rig = &bare_hosts(Family::Ipv4, &[["eth0", "eth1", "eth2"]; 4]);
    let lab = rig.open();
    found(rig, "node-1", FOUNDER).unwrap();
    manage_from(rig, "node-1");
    for host in ["node-2", "node-3"] {
        offer(rig, host);
        rig.formwork(&format!("joins approve {host} --role control-plane --wait")).unwrap();
    }
    healthy_members_are(rig, &adoption::THREE);
    rig.lab("kill node-1");

    let listen = format!("{}:8090", lab.addresses(&lab.host("node-2").unwrap())[0].addr());
    lab.keep_running("node-2", "server", &["formwork", "serve", "--listen", &listen]).unwrap();
    eventually("the server is up", || rig.sh("node-2", "formwork cluster list"));
    assert!(rig.sh("node-2", "formwork cluster adopt").unwrap().contains("Not heard from: node-1."));
    manage_from(rig, "node-2");
    assert!(rig.formwork("member remove node-1 --yes --force").unwrap().contains("cluster rotate"));
    offer(rig, "node-4");
    rig.formwork("joins approve node-4 --role control-plane --wait").unwrap();
    healthy_members_are(rig, &["node-2", "node-3", "node-4"]);
    workload::nodes_are_ready(rig);
    workload::operators_are_well(rig);
}
