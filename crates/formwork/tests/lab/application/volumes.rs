//! The volume of the chart's database.

use serde_json::{Value, json};

use super::{get, has_event, node_of, operator_says};
use crate::{
    policies::apply,
    rig::{NODE_DIR, Rig, Seen, assert_says, condition, eventually, holds},
};

fn in_db(rig: &Rig, words: &str) -> Seen<String> {
    rig.kubectl(&format!("exec db-0 -- /bin/busybox {words}"))
}

fn fill(rig: &Rig, mebibytes: u32) -> Seen<String> {
    in_db(rig, &format!("dd if=/dev/zero of=/data/fill bs=1M count={mebibytes}"))
}

pub fn claim(name: &str, size: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
}

pub fn have_their_size_and_their_group(rig: &Rig) {
    assert_eq!(in_db(rig, "ls -A /data").unwrap(), "");
    in_db(rig, "sh -c 'echo sold > /data/row; /bin/busybox sync /data/row /data'").unwrap();
    assert_eq!(in_db(rig, "stat -c %u:%g /data/row").unwrap(), "1001:2002");
    fill(rig, 20).unwrap();
    assert_says(fill(rig, 40), &["No space left"]);
    apply(rig, &[claim("huge", "900Ti")]);
    has_event(rig, "huge", "it asks for 921600Gi, and the most that a node has room for is");
    rig.kubectl("delete persistentvolumeclaim huge").unwrap();
}

/// While it is in use where the host may do that, and else between two pods.
pub fn grow(rig: &Rig) {
    let ask = |size: &str| {
        let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
        rig.kubectl(&format!("patch persistentvolumeclaim data-db-0 --patch '{patch}'")).unwrap();
    };
    ask("900Ti");
    has_event(rig, "data-db-0", "it can grow to");
    ask("96Mi");
    let mut has_restarted = false;
    eventually("the claim has its new size", || {
        let claim = get(rig, "persistentvolumeclaim data-db-0")?;
        if !has_restarted && condition(&claim, "FileSystemResizePending")["status"] == "True" {
            has_restarted = rig.kubectl("delete pod db-0").is_ok();
        }
        holds(claim["status"]["capacity"]["storage"] == "96Mi", &claim["status"])
    });
    eventually("the pod has the room", || fill(rig, 70));
    assert_eq!(in_db(rig, "cat /data/row").unwrap(), "sold");
}

pub fn go_only_with_their_claim(rig: &Rig) {
    let node = node_of(rig, "db-0");
    let volume_of_db = || get(rig, "persistentvolumeclaim data-db-0").map(|claim| claim["spec"]["volumeName"].clone());
    let images = |host: &str| rig.sh(host, &format!("ls /{NODE_DIR}/volumes")).unwrap_or_default();
    let replace_claim = |earlier: &Value| {
        rig.kubectl("delete persistentvolumeclaim/data-db-0 pod/db-0 --wait=false").unwrap();
        eventually("db has a new, empty volume", || {
            volume_of_db().and_then(|volume| holds(volume.is_string() && volume != *earlier, volume))?;
            in_db(rig, "ls /data").and_then(|files| holds(files.is_empty(), files))
        });
        volume_of_db().unwrap()
    };
    let retained = volume_of_db().unwrap();
    let retained_name = retained.as_str().unwrap();
    let patch = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    rig.kubectl(&format!("patch persistentvolume {retained_name} --patch '{patch}'")).unwrap();
    let deleted = replace_claim(&retained);
    rig.kubectl(&format!("delete persistentvolume {retained_name}")).unwrap();
    operator_says(rig, "local-storage", &format!("{retained_name} on {node}"));

    let other_node = node_of(rig, "db-0");
    let deleted_name = deleted.as_str().unwrap();
    assert!(images(&other_node).contains(deleted_name));
    replace_claim(&deleted);
    eventually("the volume has gone with its claim", || {
        let volumes = rig.kubectl("get persistentvolumes")? + &images(&other_node);
        holds(!volumes.contains(deleted_name), volumes)
    });

    rig.formwork("cluster reset lab --yes").unwrap();
    eventually("the node is reset", || {
        rig.sh(&node, &format!("cd /{NODE_DIR}; [ ! -e spec.json ]; [ ! -e resetting.json ]"))
    });
    let read = format!("debugfs -R 'cat /data/row' /{NODE_DIR}/volumes/{retained_name}.ext4");
    assert_eq!(rig.sh(&node, &read).unwrap(), "sold");
}
