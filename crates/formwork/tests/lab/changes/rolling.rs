//! Changes that restart services, and so go from node to node.

use std::net::IpAddr;

use serde_json::json;

use super::{CONTROL_PLANES, WORKER, apply, containers, node, on_every_host, processes, visitor};
use crate::{
    rig::{NODE_DIR, Rig, assert_says, eventually, holds},
    workload,
};

pub fn a_bad_flag_is_taken_back_and_reported_in_the_api_servers_words(rig: &Rig) {
    let before = on_every_host(rig, "kube-apiserver");
    let file = json!({"kubernetes": {"api_server": {"args": {"no-such-flag": "1"}}}});
    assert_says(apply(rig, file, &["--wait"]), &["kube-apiserver", "unknown flag: --no-such-flag"]);
    let after = eventually("every API server runs without the flag", || {
        let after = on_every_host(rig, "kube-apiserver");
        holds(after[..3].iter().all(|found| !found.is_empty() && !found.contains("no-such-flag")), &after)?;
        Ok(after)
    });
    assert_eq!(before.iter().zip(&after).filter(|(before, after)| before != after).count(), 1, "one node tried it");
    workload::operators_are_well(rig);
}

pub fn every_service_gets_its_settings_across_a_killed_server(rig: &Rig) {
    let pods = containers(rig);
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [
        {"level": "Request", "resources": [{"group": "", "resources": ["configmaps"]}]},
    ]});
    let file = json!({
        "cluster": {"proxy": {"http": "http://192.0.2.1:3128"}},
        "kubernetes": {
            "kubelet": {"maxPods": 77},
            "containerd": {"metrics": {"address": "127.0.0.1:1338"}},
            "etcd": {"args": {"snapshot-count": "20000"}},
            "api_server": {
                "args": {"service-node-port-range": "20000-32767"},
                "names": ["api.formwork.test"],
                "oidc": {"issuer_url": "https://id.formwork.test", "client_id": "lab"},
                "audit": {"policy": policy},
            },
            "controller_manager": {"args": {"terminated-pod-gc-threshold": "77"}},
            "scheduler": {"args": {"kube-api-qps": "77"}},
            "kube_proxy": {"args": {"metrics-bind-address": "127.0.0.1:10277"}},
        },
    });
    apply(rig, file.clone(), &[]).unwrap();
    let changed = || on_every_host(rig, "kube-apiserver").iter().filter(|found| found.contains("20000-32767")).count();
    eventually("a first API server has the change", || holds(changed() > 0, ()));
    rig.lab("kill server");
    assert!(changed() < CONTROL_PLANES.len(), "the server must die in mid-change");
    rig.lab("start server");
    apply(rig, file, &["--wait"]).unwrap();

    for host in rig.hosts() {
        eventually(&format!("{host} has room for 77 pods"), || {
            let capacity = node(rig, &host)?["status"]["capacity"].take();
            holds(capacity["pods"] == "77", capacity)
        });
        let listening = rig.sh(&host, "ss --listening --tcp --numeric").unwrap();
        assert!(listening.contains("127.0.0.1:1338") && listening.contains("127.0.0.1:10277"), "{listening}");
        let kubelet = processes(rig, &host, "kubelet");
        rig.sh(
            &host,
            &format!("grep -q HTTPS_PROXY=http://192.0.2.1:3128 /proc/{}/environ", kubelet.split(' ').next().unwrap()),
        )
        .unwrap();
    }
    for host in CONTROL_PLANES {
        let running = processes(rig, host, "etcd|kube.*");
        for flag in ["--snapshot-count=20000", "--oidc-client-id=lab", "gc-threshold=77", "--kube-api-qps=77"] {
            assert!(running.contains(flag), "{host} lacks {flag}: {running}");
        }
    }
    rig.kubectl("create service nodeport low --tcp 80 --node-port 20080").unwrap();
    rig.kubectl("--tls-server-name api.formwork.test get namespace shop").unwrap();
    let holder = rig.holder(rig.open().family().api_vips()[0]);
    eventually("the audit log follows the policy", || {
        rig.sh(&holder, &format!("grep -q requestObject /{NODE_DIR}/logs/audit.log"))
    });
    assert_eq!(containers(rig), pods);
}

pub fn the_vips_move_to_other_addresses(rig: &Rig) {
    let family = rig.open().family();
    let api: IpAddr = "192.0.2.231".parse().unwrap();
    let ingress: IpAddr = "192.0.2.232".parse().unwrap();
    apply(rig, json!({"cluster": {"vips": {"api": api, "ingress": ingress}}}), &["--wait"]).unwrap();
    for old in [family.api_vips()[0], family.ingress_vips()[0]] {
        eventually(&format!("no host holds {old}"), || holds(rig.holders(old).is_empty(), rig.holders(old)));
    }
    let kubeconfig = rig.formwork("kubeconfig").unwrap();
    assert!(kubeconfig.contains("https://192.0.2.231:6443"));
    std::fs::write(rig.open().kubeconfig(), kubeconfig).unwrap();
    rig.sh(WORKER, &format!("grep -q {api} /{NODE_DIR}/config/kubelet.kubeconfig")).unwrap();
    visitor::is_served_at(rig, ingress);
    workload::operators_are_well(rig);
}
