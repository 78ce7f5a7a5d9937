//! The networks and VIPs of the grown cluster.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use formwork_api::formation::{Formation, Purpose};

use super::{NICS, ask, assert_says, boot, findings_become, found, growth::NODE_FILE, healthy_members_are, members};
use crate::{
    rig::{Rig, Seen, eventually, holds, name, run, tool},
    workload,
};

/// The busybox of the test image, on the LAN.
pub fn outside(rig: &Rig, words: &str) -> Seen<String> {
    run(rig.open().command("outside", "timeout").arg("4").arg(tool("busybox")).args(words.split(' ')))
}

fn in_pod(rig: &Rig, pod: &str, script: &str) -> Seen<String> {
    rig.kubectl(&format!("exec --namespace shop {pod} -- sh -ec '{script}'"))
}

/// The name of node-1's pod, and the address of node-4's.
fn pod_pair(rig: &Rig) -> (String, String) {
    let pods = eventually("the pods are Ready", || workload::pods(rig));
    (name(&pods[0]).into(), pods[3]["status"]["podIP"].as_str().unwrap().into())
}

fn has_its_addresses(rig: &Rig, host: &str) -> Seen {
    let member = members(rig)?.into_iter().find(|member| member.name == host).unwrap();
    let nics = NICS[usize::from(rig.open().host(host).unwrap().number) - 1];
    [Purpose::Mgmt, Purpose::Storage, Purpose::Overlay].iter().zip(nics).try_for_each(|(purpose, nic)| {
        let said = rig.sh(host, &format!("ip -o address show dev {nic}"))?;
        holds(said.contains(&format!(" {}/24 ", member.addresses[purpose][0])), (purpose, said))
    })
}

pub fn apply_workload(rig: &Rig) {
    // The namespace comes last in the file.
    let apply = format!("apply --filename {}", shlex::try_quote(workload::MANIFEST).unwrap());
    eventually("the workload is applied", || rig.kubectl(&apply));
    workload::cluster_works(rig);
}

pub fn every_node_has_every_network_and_pods_ride_the_overlay(rig: &Rig) {
    apply_workload(rig);
    for (member, node) in members(rig).unwrap().iter().zip(rig.items("nodes").unwrap()) {
        has_its_addresses(rig, &member.name).unwrap();
        let notes = &node["metadata"]["annotations"];
        assert_eq!(notes["formwork.internal/storage-address"], member.addresses[&Purpose::Storage][0].to_string());
        assert_eq!(notes["formwork.internal/provider-gateway"], "100.64.0.1");
    }
    let (pod, peer) = pod_pair(rig);
    assert_eq!(in_pod(rig, &pod, "cat /sys/class/net/eth0/mtu").unwrap(), "1550");
    let fetch = format!("timeout 2 wget -qO- http://{peer}:8080");
    rig.lab("link node-4 --nic enp3s0 cut");
    assert!(in_pod(rig, &pod, &fetch).is_err(), "pods reach each other without the overlay link");
    rig.lab("link node-4 --nic enp3s0 up");
    eventually("they do with it", || in_pod(rig, &pod, &fetch));
}

fn mtus(rig: &Rig, index: usize) -> Vec<String> {
    let of =
        |(host, nics): (String, [&str; 3])| rig.sh(&host, &format!("cat /sys/class/net/{}/mtu", nics[index])).unwrap();
    rig.nodes().into_iter().zip(NICS).map(of).collect()
}

pub fn mtus_change_under_traffic_or_not_at_all(rig: &Rig) {
    let ((pod, peer), done) = (pod_pair(rig), AtomicBool::new(false));
    let storage = members(rig).unwrap()[3].addresses[&Purpose::Storage][0];
    let pod_mtu = |mtu: &str| {
        eventually("every pod has the new MTU", || {
            workload::pods(rig)?.iter().try_for_each(|pod| {
                in_pod(rig, name(pod), "cat /sys/class/net/eth0/mtu").and_then(|said| holds(said == mtu, said))
            })
        });
    };
    let changes = || {
        rig.lab("link node-3 --nic ens2 --mtu 5000");
        assert_says(rig.formwork("network set-mtu storage 9000"), &["node-3", "ens2", "only 500", "node-1"]);
        assert_eq!(ask::<Formation>(rig, "network show").unwrap().networks[1].mtu, Some(4000));
        eventually("every link is as it was", || holds(mtus(rig, 1) == ["4000"; 4], mtus(rig, 1)));
        rig.lab("link node-3 --nic ens2 --mtu 9216");
        rig.formwork("network set-mtu storage 9000").unwrap();
        assert_eq!(mtus(rig, 1), ["9000"; 4]);

        rig.formwork("network set-mtu overlay 8000").unwrap();
        pod_mtu("7950");
        in_pod(rig, &pod, &format!("ping -c 1 -W 3 -s 7900 {peer}")).unwrap();
        rig.formwork("network set-mtu overlay 1500").unwrap();
        pod_mtu("1450");
        eventually("the links follow", || holds(mtus(rig, 2) == ["1500"; 4], mtus(rig, 2)));
    };
    let rounds = thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            let going = (0..).take_while(|_| !done.load(Ordering::Relaxed));
            let fetches = format!("for i in 1 2 3 4 5; do timeout 10 wget -qO- http://{peer}:8080; sleep 0.2; done");
            // From the pod too. On a node, a trial's large echoes fill ping's small buffer, and its own answer is dropped.
            going.map(|_| in_pod(rig, &pod, &format!("{fetches}; ping -c 1 -W 5 {storage}"))).collect::<Vec<_>>()
        });
        let changed = scope.spawn(changes).join();
        done.store(true, Ordering::Relaxed);
        changed.and(traffic.join()).unwrap()
    });
    assert!(rounds.len() > 1 && rounds.iter().all(Result::is_ok), "{rounds:?}");
    assert_says(rig.formwork("network set-mtu mgmt 9000"), &["only the MTU of storage and overlay"]);
    found(rig, "node-1", NODE_FILE).expect("the founder's file is still known for what it is");

    rig.lab("link node-2 --nic eth1 --mtu 1500");
    let drift = findings_become(rig, &["MTU_DRIFT"]);
    assert!(drift.contains("only 150") && drift.contains("node-2"), "{drift}");
    rig.lab("link node-2 --nic eth1 --mtu 9216");
}

pub const VIPS: [&str; 6] = ["192.0.2.241", "192.0.2.242", "192.0.2.243", "192.0.2.244", "192.0.2.245", "192.0.2.246"];

/// Each VIP has one holder, which is not `lost`, and gives its service.
fn vips_work_without(rig: &Rig, lost: &str) {
    for vip in VIPS {
        eventually(&format!("{vip} has left {lost}"), || {
            let holders = rig.holders(vip);
            holds(holders.len() == 1 && holders[0] != lost, holders)
        });
    }
    eventually("the API takes a write", || rig.kubectl(&format!("label namespace shop without={lost} --overwrite")));
    for url in ["192.0.2.242:30080", "192.0.2.245:30080", "198.18.0.1", "198.18.0.10"] {
        eventually(&format!("a pod answers at {url}"), || {
            outside(rig, &format!("wget -qO- http://{url}")).and_then(|page| holds(page.starts_with("web-"), page))
        });
    }
    for (name, address) in [("api", VIPS[0]), ("api-int", VIPS[0]), ("shop.apps", VIPS[1]), ("node-4", "192.0.2.14")] {
        eventually(&format!("the dns VIP knows {name}"), || {
            let said = outside(rig, &format!("nslookup -type=a {name}.lab.formwork.test {}", VIPS[3]))?;
            holds(said.contains(&format!("Address: {address}")), said)
        });
    }
    let data = rig.open().data_dir();
    let [token, ca] = ["admin.token", "ca.pem"].map(|file| std::fs::read_to_string(data.join(file)).unwrap());
    let flags = format!(
        "--url https://{}:8090 --token {} --ca-pin {}",
        VIPS[2],
        token.trim(),
        formwork_client::pin_of(&ca).unwrap()
    );
    eventually("the console VIP leads to the server", || rig.formwork(&format!("member list {flags}")));
}

/// The founder loses only its agent, so that the console has a server to lead to. Its heirs lose their power.
pub fn each_vip_and_a_floating_address_outlive_their_node(rig: &Rig) {
    rig.sh("outside", "ip route add 198.18.0.0/24 via 192.0.2.246").unwrap();
    rig.kubectl(r#"patch service web --namespace shop --patch '{"spec": {"externalIPs": ["198.18.0.10"]}}'"#).unwrap();
    crate::workload::is_balanced_at(rig, "198.18.0.1");
    // No new spec has moved one since the founder took them.
    assert_eq!(VIPS.map(|vip| rig.holder(vip)), ["node-1"; 6]);
    assert_eq!(members(rig).unwrap()[0].vips.len(), 6);
    let agent = "for p in /proc/[0-9]*; do case $(tr '\\0' ' ' < $p/cmdline) in *formwork\\ agent\\ --state*) echo ${p#/proc/};; esac; done";
    let agent = rig.sh("node-1", &format!("set +e; {agent}; true")).unwrap();
    rig.sh("node-1", &format!("kill -9 {agent}")).unwrap();
    vips_work_without(rig, "node-1");
    let heirs: BTreeSet<String> = VIPS.iter().map(|vip| rig.holder(vip)).collect();
    found(rig, "node-1", NODE_FILE).unwrap();
    for heir in heirs {
        findings_become(rig, &[]);
        rig.lab(&format!("kill {heir}"));
        vips_work_without(rig, &heir);
        boot(rig, &heir);
        eventually("it has its addresses again", || has_its_addresses(rig, &heir));
        healthy_members_are(rig, &["node-1", "node-2", "node-3", "node-4"]);
    }
    rig.kubectl("delete service balanced --namespace shop").unwrap();
    findings_become(rig, &[]);
}
