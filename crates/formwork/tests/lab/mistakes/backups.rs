//! The server is restored from an older backup.

use std::{fs, path::Path, process::Command};

use super::{disks::boot_without_disk, the_one_cause_becomes};
use crate::{
    formation::{findings_become, healthy_members_are},
    node::file_of,
    rig::{FORMWORK, Rig, assert_says, eventually, holds, run},
    writer::Writer,
};

const ERASED: [&str; 2] = ["node-1", "node-2"];

pub fn on_data(rig: &Rig, command: &str, backup: &Path) {
    run(Command::new(FORMWORK).arg(command).arg(backup).arg("--data-dir").arg(rig.open().data_dir())).unwrap();
}

pub fn restore(rig: &Rig, backup: &Path) {
    rig.lab("kill server");
    for file in ["formwork.db", "formwork.db-wal", "formwork.db-shm"] {
        let _ = fs::remove_file(rig.open().data_dir().join(file));
    }
    on_data(rig, "restore", backup);
    rig.lab("start server");
}

fn is_node(rig: &Rig, host: &str) -> bool {
    ["spec.json", "resetting.json"].iter().any(|file| file_of(rig, host, file).exists())
}

pub fn a_backup_from_before_a_recovery_changes_nothing_on_the_nodes(writer: &Writer) {
    let rig = writer.rig;
    let directory = tempfile::tempdir().unwrap();
    let [older, newer] = ["older.db", "newer.db"].map(|name| directory.path().join(name));
    on_data(rig, "backup", &older);

    // Without node-1, no write is acknowledged that node-3 lacks.
    rig.lab("kill node-1");
    writer.has_lost_nothing();
    boot_without_disk(rig, &ERASED);
    the_one_cause_becomes(rig, "etcd has lost its data on node-");
    eventually("the quorum is recovered", || rig.formwork("member recover node-3 --yes"));
    eventually("the others are erased, and forgotten", || {
        holds(rig.cluster()?.hosts.len() == 1 && !ERASED.iter().any(|host| is_node(rig, host)), "they are not")
    });
    writer.has_lost_nothing();
    on_data(rig, "backup", &newer);

    let spec = fs::read(file_of(rig, "node-3", "spec.json")).unwrap();
    restore(rig, &older);
    // The erased hosts have let go of the server. The lab's init starts their agents with its address again.
    ERASED.iter().for_each(|host| rig.kill_agent(host));
    eventually("every host has said that it is ahead", || {
        let events = rig.formwork("events")?;
        holds(events.matches("that this server has no record of").count() == 3, events)
    });
    the_one_cause_becomes(rig, "This server's record of lab is behind its nodes");
    findings_become(rig, &["SERVER_BEHIND"]);
    for command in ["member remove node-3 --yes --force", "member recover node-1 --yes", "cluster reset lab --yes"] {
        assert_says(rig.formwork(command), &["This server is behind lab", "formwork cluster adopt"]);
    }
    writer.has_lost_nothing();
    assert!(spec == fs::read(file_of(rig, "node-3", "spec.json")).unwrap());
    assert!(!ERASED.iter().any(|host| is_node(rig, host)));

    restore(rig, &newer);
    healthy_members_are(rig, &["node-3"]);
}
