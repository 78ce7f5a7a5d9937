//! `formwork host logs`, `host show` and `cluster support-bundle`.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    process::Stdio,
};

use formwork_lab::OUTSIDE;
use serde_json::Value;

use crate::{
    health::diagnose,
    rig::{NODE_DIR, Rig, assert_says, eventually},
};

/// Every long text of a control-plane node's spec that is a key, or a line of one.
fn secrets(rig: &Rig) -> Vec<String> {
    let read = |name: &str| -> Value {
        serde_json::from_slice(&fs::read(rig.open().root("node-1").join(NODE_DIR).join(name)).unwrap()).unwrap()
    };
    let control_plane = read("spec.json")["control_plane"].take();
    let keys = &control_plane["secrets"];
    let texts = [
        &keys["cluster_ca"]["key"],
        &keys["etcd_ca"]["key"],
        &keys["service_account_key"],
        &keys["encryption_key"],
        &control_plane["snapshots"]["key"]["secret"],
        &read("enrolment.json")["token"],
    ];
    let telling_line = |text: &Value| text.as_str().unwrap().lines().rfind(|line| line.len() > 30).unwrap().to_owned();
    texts.map(telling_line).into()
}

fn append_to_log(rig: &Rig, host: &str, service: &str, line: &str) {
    rig.sh(host, &format!("echo '{line}' >> /{NODE_DIR}/logs/{service}.log")).unwrap();
}

/// While the cluster has a fault.
pub fn a_bundle_has_the_diagnosis_and_every_nodes_files_and_no_secret(rig: &Rig) {
    let secrets = secrets(rig);
    append_to_log(rig, "node-1", "etcd", &format!("a careless line with {}", secrets[3]));
    let path = rig.dir.join("bundle.tar.gz");
    let command = format!("cluster support-bundle --file '{}'", path.display());
    assert!(rig.formwork(&command).unwrap().contains("4 of 4 hosts"));
    assert_says(rig.formwork(&command), &["exists already"]);

    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(File::open(&path).unwrap())).entries().unwrap() {
        let entry = entry.unwrap();
        let name = entry.path().unwrap().to_str().unwrap().split_once('/').unwrap().1.to_owned();
        files.insert(name, io::read_to_string(entry).unwrap());
    }
    for (name, words) in [
        ("hosts/node-1/logs/etcd.log", "a careless line with ***"),
        ("hosts/node-3/config/kube-apiserver.args", "--secure-port=6443"),
        ("hosts/node-4/logs/agent.log", "started kubelet"),
        ("hosts/node-4/config/kubelet.json", "KubeletConfiguration"),
        ("hosts/node-4/host/nftables.txt", "table inet formwork"),
        ("hosts/node-4/report.json", "sync_micros"),
        ("events.json", "cause_found"),
    ] {
        assert!(files.get(name).is_some_and(|text| text.contains(words)), "{name} lacks {words}: {:?}", files.keys());
    }
    for (name, text) in &files {
        assert!(
            !text.contains("PRIVATE KEY") && !secrets.iter().any(|secret| text.contains(secret)),
            "{name} has a secret"
        );
    }
    let summaries = |source: &[&str]| -> Vec<String> {
        diagnose(rig, source).unwrap().causes.into_iter().map(|cause| cause.summary).collect()
    };
    assert_eq!(summaries(&[path.to_str().unwrap()]), summaries(&[]));
}

pub fn a_node_shows_its_services_and_its_measurements(rig: &Rig) {
    let shown = rig.formwork("host show node-1").unwrap();
    for words in ["kube-apiserver", "Disk sync", "Certificates end", "/var/lib/kubelet", "192.0.2.11"] {
        assert!(shown.contains(words), "{shown}");
    }
}

/// For a cluster whose control plane is off.
pub fn a_deleted_program_is_put_back(rig: &Rig) {
    let files = format!("/{NODE_DIR}/release/bin/runc /{NODE_DIR}/release/cni/ptp");
    rig.sh("node-4", &format!("rm {files}")).unwrap();
    eventually("they are back", || rig.sh("node-4", &format!("for file in {files}; do test -x $file || exit; done")));
}

pub fn logs_are_shown_and_followed_without_the_api(rig: &Rig) {
    append_to_log(rig, "node-4", "coredns", "the first mark");
    assert!(
        eventually("the log is shown", || rig.formwork("host logs --cluster lab node-4 coredns"))
            .contains("the first mark")
    );
    assert!(
        rig.formwork("host logs --cluster lab node-4 --lines 100000").unwrap().contains("registered with the server")
    );
    assert_says(rig.formwork("host logs --cluster lab node-4 etcd"), &["node-4", "has not run etcd"]);

    let mut command = rig.open().command(OUTSIDE, "formwork");
    let mut follower = command
        .args(["host", "logs", "--cluster", "lab", "node-4", "coredns", "--follow"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line == "the first mark"));
    append_to_log(rig, "node-4", "coredns", "the second mark");
    assert_eq!(lines.find(|line| line.contains(" mark")).unwrap(), "the second mark");
    follower.kill().unwrap();
    follower.wait().unwrap();
}
