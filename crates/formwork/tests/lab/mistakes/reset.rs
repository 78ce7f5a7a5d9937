//! The cluster is reset.

use std::{
    collections::BTreeSet,
    fs,
    process::{Command, Stdio},
};

use formwork_client::{Client, Method, StatusCode, Trust};
use serde_json::Value;

use crate::{
    rig::{Rig, eventually, run},
    writer::{Writer, assert_holds_all},
};

/// As `aicli stop cluster` does.
fn reset_through_the_installer_api(rig: &Rig) -> Option<StatusCode> {
    let lab = rig.open();
    let token = rig.formwork("token create aicli --policy installer").unwrap();
    let path = format!("/v2/clusters/{}/actions/reset", rig.cluster().unwrap().id);
    let ca = fs::read_to_string(lab.data_dir().join("ca.pem")).unwrap();
    let call = async {
        let trust = Trust::Pin(formwork_client::pin_of(&ca).unwrap());
        let client = Client::new("https://192.0.2.1:8090", Some(token), trust).await.unwrap();
        client.send(client.request(Method::POST, &path)).await.err()?.status()
    };
    lab.on_lan(|| Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(call))).unwrap()
}

/// The directory that the events name.
fn kept(rig: &Rig) -> String {
    eventually("the events say where the snapshot is", || {
        let events = rig.formwork("events")?;
        let (_, rest) = events.split_once("Host node-3: keeps etcd's last snapshot").ok_or(events.clone())?;
        Ok(rest.split_once(" in /").unwrap().1.lines().next().unwrap().trim().trim_end_matches('.').to_owned())
    })
}

pub fn only_a_request_that_names_the_cluster_erases_it(writer: &Writer) {
    let rig = writer.rig;
    assert_eq!(reset_through_the_installer_api(rig), Some(StatusCode::CONFLICT));
    writer.has_lost_nothing();
    assert!(rig.formwork("cluster reset lab --yes").unwrap().contains("/var/lib/formwork/node/kept"));
    kept(rig);
}

pub fn the_kept_snapshot_holds_every_write(rig: &Rig, acknowledged: &BTreeSet<String>) {
    let directory = rig.open().root("node-3").join(kept(rig));
    let read = |name: &str| serde_json::from_slice::<Value>(&fs::read(directory.join(name)).unwrap()).unwrap();
    let key = &read("encryption.json")["resources"][0]["providers"][0]["secretbox"]["keys"][0]["secret"];
    assert!(key.is_string() && *key == read("keys.json")["encryption_key"]);

    // Sockets in a directory of its own, so that it meets nothing else on this machine.
    let scratch = tempfile::tempdir().unwrap();
    let (clients, peers) = ("unix://clients:0", "unix://peers:0");
    let program = |name: &str| {
        let mut command = Command::new(name);
        command.current_dir(&scratch).env("ETCDCTL_API", "3");
        command
    };
    run(program("etcdctl").args(["snapshot", "restore"]).arg(directory.join("snapshot.db"))).unwrap();
    let urls = ["--listen-client-urls", clients, "--advertise-client-urls", clients, "--listen-peer-urls", peers];
    let mut etcd = program("etcd").args(urls).stderr(Stdio::null()).spawn().unwrap();
    let list = ["--endpoints", clients, "get", "--prefix", "--keys-only", "/registry/configmaps/default/"];
    let listed =
        std::panic::catch_unwind(|| eventually("the snapshot is served", || run(program("etcdctl").args(list))));
    etcd.kill().unwrap();
    etcd.wait().unwrap();
    assert_holds_all(&listed.unwrap(), acknowledged);
}
