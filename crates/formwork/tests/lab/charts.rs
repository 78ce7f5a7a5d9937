//! What ordinary charts and auditors take for granted, as cases for a cluster that runs the workload.

use std::fs;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::Value;

use crate::{
    node::file_of,
    rig::{Rig, eventually, holds, name},
    workload,
};

pub fn the_kube_dns_service_answers_on_every_node(rig: &Rig) {
    eventually("every pod resolves a name through kube-dns", || {
        workload::pods(rig)?.iter().try_for_each(|pod| {
            let lookup = "nslookup web.shop.svc.cluster.local kube-dns.kube-system.svc.cluster.local";
            let said = rig.kubectl(&format!("exec --namespace shop {} -- timeout 8 {lookup}", name(pod)))?;
            holds(said.split_once("Name:").is_some_and(|(_, answer)| answer.contains("Address")), said)
        })
    });
}

pub fn container_metrics_name_their_container_and_image(rig: &Rig) {
    eventually("cAdvisor labels the workload's container", || {
        let metrics = rig.kubectl("get --raw /api/v1/nodes/node-4/proxy/metrics/cadvisor")?;
        let labelled =
            |line: &str| line.contains("container=\"web\"") && line.contains("image=\"localhost/busybox:test\"");
        holds(metrics.lines().any(labelled), "no such line")
    });
}

pub fn service_account_tokens_are_es256(rig: &Rig) {
    let token = rig.kubectl("create token default").unwrap();
    let header = URL_SAFE_NO_PAD.decode(token.split('.').next().unwrap()).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&header).unwrap()["alg"], "ES256");
}

pub fn the_audit_log_says_who_touched_a_secret_and_not_what_it_holds(rig: &Rig) {
    rig.kubectl("create secret generic audited --from-literal word=hunter2").unwrap();
    rig.kubectl("get secret audited").unwrap();
    let user = rig.kubectl("auth whoami --output jsonpath={.status.userInfo.username}").unwrap();
    assert!(user.starts_with("admin-"), "{user}");
    let log = eventually("both requests are logged", || {
        let read = |host| fs::read_to_string(file_of(rig, host, "logs/audit.log")).unwrap();
        let log = ["node-1", "node-2", "node-3"].map(read).concat();
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let ours = entries.filter(|it| it["objectRef"]["name"] == "audited" && it["user"]["username"] == user);
        let verbs: Vec<Value> = ours.map(|entry| entry["verb"].clone()).collect();
        holds(verbs == ["create", "get"], verbs).map(|()| log)
    });
    assert!(!log.contains("hunter2") && !log.contains("aHVudGVyMg"));
}
