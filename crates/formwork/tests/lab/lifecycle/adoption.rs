//! The server forgets a cluster, or is lost, and gets it back.

use std::fs;

use formwork_lab::SERVER;

use crate::{
    changes::on_every_host,
    formation::{findings_become, healthy_members_are},
    mistakes::backups,
    rig::{Rig, assert_says, eventually, holds},
};

const SERVICES: &str = "etcd|kube-apiserver|kubelet|containerd";
pub const OLD_BACKUP: &str = "outside/old.db";
pub const THREE: [&str; 3] = ["node-1", "node-2", "node-3"];

pub fn a_deletion_is_undone(rig: &Rig) {
    let before = on_every_host(rig, SERVICES);
    rig.formwork("cluster delete lab --yes").unwrap();
    rig.formwork("cluster undelete lab").unwrap();
    assert_says(rig.formwork("cluster undelete lab"), &["not deleted"]);
    healthy_members_are(rig, &THREE);
    assert_eq!(on_every_host(rig, SERVICES), before);
}

/// The command that hands a cluster to the lab's server.
fn adopt_command(rig: &Rig) -> String {
    let read = |name: &str| fs::read_to_string(rig.open().data_dir().join(name)).unwrap();
    let pin = formwork_client::pin_of(&read("ca.pem")).unwrap();
    format!("formwork cluster adopt --url https://192.0.2.1:8090 --ca-pin {pin} --token {}", read("admin.token").trim())
}

pub fn a_server_from_an_old_backup_catches_up(rig: &Rig) {
    let before = on_every_host(rig, SERVICES);
    backups::restore(rig, &rig.dir.join(OLD_BACKUP));
    findings_become(rig, &["SERVER_BEHIND"]);
    assert_says(rig.formwork("kubeconfig"), &["formwork cluster adopt"]);
    rig.sh("node-3", &adopt_command(rig)).unwrap();
    healthy_members_are(rig, &THREE);
    findings_become(rig, &[]);
    eventually("the server has the nodes' snapshots again", || {
        let listed = rig.formwork("snapshot list")?;
        holds(listed.contains("-restore") && listed.lines().skip(1).all(|line| line.contains("server")), listed)
    });
    assert!(rig.cluster().unwrap().openshift_version.starts_with("1.34"));
    assert_eq!(on_every_host(rig, SERVICES), before);
}

pub fn an_empty_server_takes_over(rig: &Rig) {
    let before = on_every_host(rig, SERVICES);
    let lab = rig.open();
    lab.kill(SERVER).unwrap();
    fs::remove_dir_all(lab.data_dir()).unwrap();
    lab.start(SERVER).unwrap();
    for _ in 0..2 {
        let said = rig.sh("node-2", &adopt_command(rig)).unwrap();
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
