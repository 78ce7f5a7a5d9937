//! Slower installs, each with something unusual about its settings, its hosts or its neighbours.

use std::{fs, os::unix::fs::FileExt};

use jiff::Timestamp;
use serde_json::json;

use crate::{
    installs::{SMALL, failure_of_install},
    node::{self, file_of},
    rig::{NODE_DIR, Rig, condition, eventually, holds, run},
    workload,
};

/// When each of a host's short-lived certificates ends.
fn expiries(rig: &Rig, host: &str) -> Vec<Timestamp> {
    let files = fs::read_dir(file_of(rig, host, "pki")).unwrap().map(|entry| entry.unwrap().path());
    let leaves = files.filter(|path| path.extension().is_some_and(|kind| kind == "pem") && !path.ends_with("host.pem"));
    leaves.map(|path| formwork_pki::inspect(&fs::read_to_string(path).unwrap()).unwrap().not_after).collect()
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn certificates_renew_with_the_server_away_even_after_they_expired() {
    let rig = Rig::new();
    run(rig.lab_command(&format!("up --no-install {SMALL}")).env("FORMWORK_CERTIFICATE_LIFETIME", "2m")).unwrap();
    rig.give_test_image();
    workload::add_to_install(&rig);
    rig.lab("up");
    let first = [expiries(&rig, "node-1"), expiries(&rig, "node-2")];
    assert_eq!(first.each_ref().map(Vec::len), [16, 5]);
    let last_expiry = *first.iter().flatten().max().unwrap();

    rig.lab("kill server node-2");
    eventually("every first certificate has expired", || holds(Timestamp::now() > last_expiry, last_expiry));
    assert!(expiries(&rig, "node-1").iter().all(|end| *end > last_expiry), "the running node did not renew in time");
    rig.lab("start node-2");
    eventually("the worker that was off has new certificates", || {
        holds(expiries(&rig, "node-2").iter().all(|end| *end > last_expiry), expiries(&rig, "node-2"))
    });
    workload::cluster_works(&rig);

    let second = *expiries(&rig, "node-2").iter().max().unwrap();
    eventually("the running worker renews by itself", || {
        holds(expiries(&rig, "node-2").iter().all(|end| *end > second), second)
    });
    workload::cluster_works(&rig);
    assert!(rig.cluster().is_err(), "the server was to stay down");
}

#[test]
#[ignore = "needs root, and takes a minute"]
fn network_type_none_leaves_the_pod_network_to_the_user() {
    let rig = Rig::discovered(SMALL);
    rig.formwork("cluster set --network-type None").unwrap();
    workload::add_to_install(&rig);
    rig.lab("up");
    let nodes = rig.items("nodes").unwrap();
    assert!(nodes.iter().all(|node| condition(node, "Ready")["status"] == "False"), "{nodes:?}");
    assert!(rig.kubectl("get clusteroperator nodes --output yaml").unwrap().contains("install a network"));
    assert!(rig.sh("node-2", "ip link show formwork0").is_err());

    // The plainest network that a user could bring: the stock plugins, and a route to the other node's pods.
    for (own, other) in [(&nodes[0], &nodes[1]), (&nodes[1], &nodes[0])] {
        let ipam = json!({"type": "host-local", "subnet": own["spec"]["podCIDR"], "routes": [{"dst": "0.0.0.0/0"}]});
        let config = json!({"cniVersion": "1.0.0", "name": "mine", "plugins": [{"type": "ptp", "ipam": ipam}]});
        let (pods, via) = (&other["spec"]["podCIDR"], &other["status"]["addresses"][0]["address"]);
        let script = format!("ip route add {pods} via {via}; echo '{config}' > /etc/cni/net.d/10-mine.conflist");
        rig.sh(crate::rig::name(own), &script).unwrap();
    }
    workload::cluster_works(&rig);
    crate::charts::the_kube_dns_service_answers_on_every_node(&rig);
}

#[test]
#[ignore = "needs root, and takes a minute"]
fn a_host_without_nftables_uses_iptables() {
    let rig = Rig::discovered(SMALL);
    rig.sh("node-2", "while path=$(command -v nft); do rm $path; hash -r; done").unwrap();
    workload::add_to_install(&rig);
    rig.lab("up");
    workload::cluster_works(&rig);
    node::pods_reach_the_lan(&rig);
    crate::policies::are_enforced(&rig);
    workload::is_balanced_at(&rig, "192.0.2.200");
    let rules = rig.sh("node-2", "iptables-save").unwrap();
    for own in ["KUBE-SERVICES", "FORMWORK-POSTROUTING", "FORMWORK-SERVICES -d 192.0.2.200/32"] {
        assert!(rules.contains(own), "{rules}");
    }

    rig.formwork("cluster reset lab --yes").unwrap();
    eventually("the node is reset", || {
        rig.sh("node-2", &format!("cd /{NODE_DIR}; [ ! -e spec.json -a ! -e resetting.json ]"))
    });
    let rules = rig.sh("node-2", "iptables-save").unwrap();
    assert!(!rules.contains("KUBE-") && !rules.contains("FORMWORK-"), "{rules}");
}

#[test]
#[ignore = "needs root, and takes a minute"]
fn a_release_file_that_was_damaged_on_the_server_is_never_run() {
    let rig = Rig::discovered("--control-planes 1");
    let found =
        run(std::process::Command::new("find").arg(rig.open().data_dir()).args(["-type", "f", "-name", "etcd"]));
    fs::OpenOptions::new().write(true).open(found.unwrap()).unwrap().write_all_at(b"damage", 4096).unwrap();
    let failure = failure_of_install(&rig);
    assert!(failure.starts_with("node-1: Could not fetch the release: bin/etcd: its checksum is "), "{failure}");
    assert!(!file_of(&rig, "node-1", "release/bin/etcd").exists());
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn two_clusters_on_one_segment_keep_their_own_vips() {
    let rig = Rig::installed("");
    let lab = rig.open();
    let settings = "--base-domain formwork.test --api-vip 192.0.2.231 --ingress-vip 192.0.2.232";
    rig.formwork(&format!("cluster create other {settings}")).unwrap();
    let agent = shlex::split(&rig.formwork("cluster enrol other --bare").unwrap()).unwrap();
    for _ in 0..3 {
        let host = lab.add_host(|_| ()).unwrap().name;
        lab.keep_running(&host, "agent", &agent.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
        lab.start(&host).unwrap();
    }
    let holders = |last_byte: u8| -> Vec<String> {
        let has = |host: &String| rig.sh(host, &format!("ip address show to 192.0.2.{last_byte} | grep .")).is_ok();
        rig.hosts().into_iter().filter(has).collect()
    };
    eventually("the second install starts", || rig.formwork("cluster install other"));
    eventually("the second cluster is installed", || {
        rig.formwork("cluster show other").and_then(|shown| holds(shown.starts_with("other is installed"), shown))
    });

    let moves = || {
        ["node-1", "node-2", "node-3"].map(|host| rig.sh(host, "grep -c ' VIP ' /var/log/agent.log || true").unwrap())
    };
    let (before, victim) = (moves(), holders(231).remove(0));
    rig.lab(&format!("kill {victim}"));
    eventually("each VIP has one holder, of its own cluster", || {
        let found = [241, 242, 231, 232].map(holders);
        let sides = found.each_ref().map(|hosts| hosts.iter().map(|host| host.as_str() > "node-3").collect::<Vec<_>>());
        holds(sides == [[false], [false], [true], [true]], found)
    });
    assert_eq!(moves(), before, "the first cluster's VIPs moved");
    rig.kubectl("create namespace undisturbed").unwrap();
}
