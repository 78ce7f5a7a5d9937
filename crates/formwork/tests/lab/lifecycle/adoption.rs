//! The server forgets a cluster, or is lost, and gets it back.

use std::{fs, path::Path};

use formwork_lab::SERVER;

use crate::{
    changes::on_every_host,
    formation::{findings_become, healthy_members_are},
    rig::{Rig, assert_says},
};

const SERVICES: &str = "etcd|kube-apiserver|kubelet|containerd";
pub const THREE: [&str; 3] = ["node-1", "node-2", "node-3"];

pub fn a_deletion_is_undone(rig: &Rig) {
    let before = on_every_host(rig, SERVICES);
    rig.formwork("cluster delete lab --yes").unwrap();
    rig.formwork("cluster undelete lab").unwrap();
    assert_says(rig.formwork("cluster undelete lab"), &["not deleted"]);
    healthy_members_are(rig, &THREE);
    assert_eq!(on_every_host(rig, SERVICES), before);
}

/// The command that hands a cluster to the server whose data is in `data_dir`.
pub fn adopt_command(url: &str, data_dir: &Path) -> String {
    let read = |name: &str| fs::read_to_string(data_dir.join(name)).unwrap();
    let pin = formwork_client::pin_of(&read("ca.pem")).unwrap();
    format!("formwork cluster adopt --url {url} --ca-pin {pin} --token {}", read("admin.token").trim())
}

pub fn an_empty_server_takes_over(rig: &Rig) {
    let before = on_every_host(rig, SERVICES);
    let lab = rig.open();
    lab.kill(SERVER).unwrap();
    fs::remove_dir_all(lab.data_dir()).unwrap();
    lab.start(SERVER).unwrap();
    for _ in 0..2 {
        let said = rig.sh("node-2", &adopt_command("https://192.0.2.1:8090", &lab.data_dir())).unwrap();
        assert!(said.contains("lab is managed by") && !said.contains("Not heard"), "{said}");
    }
    healthy_members_are(rig, &THREE);
    findings_become(rig, &[]);
    assert!(
        rig.formwork("kubeconfig --list").unwrap().lines().any(|line| line.contains("ada") && line.contains("revoked"))
    );
    super::snapshots::take(rig, "");
    assert_eq!(on_every_host(rig, SERVICES), before);
}
