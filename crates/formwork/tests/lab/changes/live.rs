//! Changes that reach every node at once, and restart nothing.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::mpsc,
    thread,
};

use serde_json::json;

use super::{CONTROL_PLANES, WORKER, apply, node, on_every_host};
use crate::{
    rig::{Rig, assert_says, eventually, holds},
    workload,
};

const SERVICES: &str = "etcd|kube.*|containerd|coredns";
const MIRROR: &str = "192.0.2.1:5000";
/// The base64 of `lab:made-up`.
const LOGIN: &str = "bGFiOm1hZGUtdXA=";

/// A registry that has no image, and passes on the head of each request.
fn empty_mirror(rig: &Rig) -> mpsc::Receiver<String> {
    let listener = rig.open().on_lan(|| Ok(TcpListener::bind(MIRROR)?)).unwrap();
    let (sender, heads) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let _ = stream.write_all(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n");
            let _ = sender.send(head.join("\n"));
        }
    });
    heads
}

pub fn labels_taints_and_registries_change_with_no_restart(rig: &Rig) {
    let services = on_every_host(rig, SERVICES);
    rig.kubectl(&format!("label node {WORKER} theirs=kept")).unwrap();
    let labels_become = |wanted: [Option<&str>; 3]| {
        eventually(&format!("the labels are {wanted:?}"), || {
            let labels = node(rig, WORKER)?["metadata"]["labels"].take();
            holds(["rack", "row", "theirs"].map(|key| labels[key].as_str()) == wanted, &labels)
        })
    };
    let set_labels = |labels| apply(rig, json!({"hosts": [{"name": WORKER, "labels": labels}]}), &[]).unwrap();
    set_labels(json!({"rack": "a", "row": "1"}));
    labels_become([Some("a"), Some("1"), Some("kept")]);
    set_labels(json!({"rack": "b"}));
    labels_become([Some("b"), None, Some("kept")]);

    for schedulable in [true, false, true] {
        rig.formwork(&format!("cluster set --schedulable-control-planes {schedulable}")).unwrap();
        for host in CONTROL_PLANES {
            eventually(&format!("the taint of {host} follows"), || {
                let taints = node(rig, host)?["spec"]["taints"].take();
                holds(taints.to_string().contains("node-role.kubernetes.io/control-plane") != schedulable, taints)
            });
        }
    }

    let credentials = || rig.sh(WORKER, "cat /var/lib/kubelet/config.json");
    let pull_secret = json!({"auths": {"secret.formwork.test": {"auth": LOGIN}}}).to_string();
    apply(rig, json!({"cluster": {"pull_secret": pull_secret}}), &[]).unwrap();
    eventually("the kubelet has the pull secret", || holds(credentials()?.contains("secret.formwork.test"), "another"));
    apply(rig, json!({"cluster": {"pull_secret": ""}}), &[]).unwrap();
    eventually("the pull secret is gone", || holds(credentials().is_err(), "it is there"));

    let heads = empty_mirror(rig);
    let registries = json!({
        "mirrored.formwork.test": {"mirrors": [format!("http://{MIRROR}")]},
        MIRROR: {"username": "lab", "password": "made-up"},
    });
    apply(rig, json!({"kubernetes": {"registries": registries}}), &[]).unwrap();
    eventually("the mirror's login has come", || holds(credentials()?.contains(MIRROR), "another"));
    rig.kubectl("run mirrored --image mirrored.formwork.test/app:1").unwrap();
    eventually("the mirror is asked for the image, with its login", || {
        let seen: Vec<String> = heads.try_iter().collect();
        holds(seen.iter().any(|head| head.contains("/v2/app/manifests/1") && head.contains(LOGIN)), seen)
    });
    rig.kubectl("delete pod mirrored --wait=false").unwrap();
    assert_eq!(on_every_host(rig, SERVICES), services);
}

pub fn manifests_are_applied_and_pruned_and_data_is_kept(rig: &Rig) {
    let extra = rig.dir.join("extra.yaml");
    let set_manifests = |objects: &[String]| {
        fs::write(&extra, objects.join("\n---\n")).unwrap();
        apply(rig, json!({"manifests": [workload::MANIFEST, extra]}), &["--wait"])
    };
    let config_map = |name: &str, value: &str| {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": value}}).to_string()
    };
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ledger"}}).to_string();
    let value_of = |name: &str| rig.kubectl(&format!("get configmap {name} --output jsonpath={{.data.a}}"));

    rig.kubectl("create configmap theirs --from-literal a=0").unwrap();
    set_manifests(&[namespace, config_map("stays", "1"), config_map("goes", "1"), config_map("theirs", "1")]).unwrap();
    assert_eq!([value_of("goes").unwrap(), value_of("theirs").unwrap()], ["1", "1"]);

    let mistyped = config_map("stays", "2").replace("\"data\"", "\"dta\"");
    assert_says(set_manifests(&[mistyped]), &["extra.yaml", "dta"]);
    assert_says(rig.formwork("diagnose"), &["A manifest is not applied", "dta"]);
    let empty = rig.dir.join("empty");
    fs::create_dir_all(&empty).unwrap();
    assert_says(apply(rig, json!({"manifests": [empty]}), &[]), &["holds no manifest"]);

    set_manifests(&[config_map("stays", "2")]).unwrap();
    eventually("the kept namespace is named", || {
        let said = rig.formwork("network findings").unwrap_or_else(|said| said);
        holds(said.contains("OBJECT_KEPT") && said.contains("kubectl delete namespaces ledger"), said)
    });
    assert_eq!(value_of("stays").unwrap(), "2");
    assert!(value_of("goes").unwrap_err().contains("NotFound"));
    assert_eq!(value_of("theirs").unwrap(), "1", "it was there before its manifest");
    assert_eq!(rig.kubectl("get namespace ledger --output jsonpath={.status.phase}").unwrap(), "Active");
    let policy = rig.kubectl("get service web --namespace shop --output jsonpath={.spec.externalTrafficPolicy}");
    assert_eq!(policy.unwrap(), "Local");
    rig.kubectl("delete namespaces ledger --wait=false").unwrap();
}
