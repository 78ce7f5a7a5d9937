//! Snapshots are taken, and restored.

use std::{fs, path::Path, process::Child};

use formwork_api::snapshot::Snapshot;
use formwork_lab::OUTSIDE;
use serde_json::json;

use super::{application_is_ready, quoted};
use crate::{
    causes::alarms,
    changes::{apply, on_every_host},
    rig::{Rig, assert_says, eventually, holds},
    workload,
};

pub fn keep_a_secret(rig: &Rig) {
    rig.kubectl("create secret generic till --namespace shop --from-literal code=4711").unwrap();
}

pub fn has_the_secret(rig: &Rig) {
    let words = "get secret till --namespace shop --output 'go-template={{.data.code | base64decode}}'";
    assert_eq!(eventually("the Secret is read", || rig.kubectl(words)), "4711");
}

/// The controllers and every kubelet act on what the API says now.
pub fn is_followed(rig: &Rig) {
    workload::nodes_are_ready(rig);
    rig.kubectl("rollout restart deployment web --namespace shop").unwrap();
    eventually("the pods are replaced", || rig.kubectl("rollout status deployment web --namespace shop --timeout 10s"));
    application_is_ready(rig);
    workload::operators_are_well(rig);
}

pub fn take(rig: &Rig, flags: &str) -> Snapshot {
    let snapshot: Snapshot =
        serde_json::from_str(&rig.formwork(&format!("snapshot create -o json {flags}")).unwrap()).unwrap();
    assert!(snapshot.proven, "{snapshot:?}");
    snapshot
}

pub fn a_deleted_namespace_is_restored_and_a_damaged_file_is_not(rig: &Rig) {
    keep_a_secret(rig);
    let file = rig.dir.join("outside/lab.snapshot");
    let snapshot = take(rig, &format!("--file {}", quoted(&file)));
    assert!(snapshot.copies.contains(&"server".into()), "{snapshot:?}");
    rig.kubectl("delete namespace shop --timeout 120s").unwrap();
    rig.kubectl("create configmap later").unwrap();

    let before = on_every_host(rig, "etcd|kube-apiserver");
    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&flipped[..], &whole[..whole.len() - 1]] {
        fs::write(&file, damaged).unwrap();
        assert_says(
            rig.formwork(&format!("snapshot restore {} --yes", quoted(&file))),
            &["damaged", "nothing was changed"],
        );
    }
    assert_eq!(on_every_host(rig, "etcd|kube-apiserver"), before);
    rig.kubectl("get configmap later").unwrap();

    rig.formwork(&format!("snapshot restore {} --yes --wait", snapshot.id)).unwrap();
    let alarms = alarms(rig).join("\n");
    assert!(alarms.contains("A snapshot is being restored") && !alarms.contains("blocked"), "{alarms}");
    has_the_secret(rig);
    assert_says(rig.kubectl("get configmap later"), &["NotFound"]);
    assert!(rig.formwork("snapshot list").unwrap().contains("-restore"));
    is_followed(rig);
}

/// MinIO on a lab's LAN, with the bucket `snapshots`.
pub struct Bucket(Child);

impl Bucket {
    pub fn serve_to(rig: &Rig, directory: &Path) -> Self {
        fs::create_dir_all(directory.join("snapshots")).unwrap();
        let minio = || {
            let mut command = std::process::Command::new("minio");
            command.args(["server", "--quiet", "--address", "192.0.2.1:9000"]).arg(directory);
            command.env("HOME", directory).envs([("MINIO_BROWSER", "off"), ("MINIO_UPDATE", "off")]);
            Ok(command.envs([("MINIO_ROOT_USER", "formwork"), ("MINIO_ROOT_PASSWORD", "not-a-secret")]).spawn()?)
        };
        let bucket = Self(rig.open().on_lan(minio).unwrap());
        let s3 = json!({
            "endpoint": "http://192.0.2.1:9000", "bucket": "snapshots", "access_key": "formwork", "secret_key": "not-a-secret",
        });
        apply(rig, json!({"kubernetes": {"snapshots": {"s3": s3}}}), &[]).unwrap();
        eventually("the bucket answers", || {
            let listed = rig.sh(OUTSIDE, "formwork snapshot list 2>&1")?;
            holds(!listed.contains("warning"), listed)
        });
        bucket
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn a_full_etcd_takes_writes_again_once_there_is_room(rig: &Rig) {
    apply(rig, json!({"kubernetes": {"etcd": {"args": {"quota-backend-bytes": "33554432"}}}}), &["--wait"]).unwrap();
    let fill = "for n in $(seq 60); do head -c 700000 /dev/urandom | kubectl create configmap ballast \
                --from-file ballast=/dev/stdin; kubectl delete configmap ballast; done";
    assert_says(rig.sh(OUTSIDE, fill), &["database space exceeded"]);
    eventually("it takes a write", || rig.kubectl("create configmap afterwards"));
    let logs = rig.hosts().iter().map(|host| rig.sh(host, "cat /var/log/agent.log").unwrap()).collect::<String>();
    assert!((1..=3).all(|number| logs.contains(&format!("defragmented etcd on node-{number}"))), "{logs}");
}
