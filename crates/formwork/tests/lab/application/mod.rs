//! An ordinary Helm chart on a new cluster to which nothing has been added.

mod addresses;
mod ingress;
mod slow;
pub mod volumes;

use std::{fs, net::IpAddr};

use formwork_lab::OUTSIDE;
use serde_json::{Value, json};

use crate::{
    changes,
    policies::apply,
    rig::{NODE_DIR, Rig, Seen, assert_says, condition, eventually, holds, name, run, steps, tool},
    workload,
};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/application/chart");

#[test]
#[ignore = "needs root, and takes minutes"]
fn a_chart_gets_all_that_it_asks_for() {
    let rig = with_chart("--dual-stack");
    steps![
        &rig;
        load_the_web_pod,
        addresses::answer_in_both_families_and_only_for_their_service,
        addresses::are_proven_free_and_can_be_asked_for,
        ingress::serves_with_the_secrets_certificate_and_few_rights,
        volumes::have_their_size_and_their_group,
        volumes::grow,
        the_policy_holds_without_the_agent,
        the_autoscaler_has_added_a_pod,
        a_later_archive_replaces_an_earlier_one,
        power_cuts_move_the_address_and_cost_no_data,
        each_add_on_can_be_disabled,
        volumes::go_only_with_their_claim,
    ];
}

/// The image is loaded before there is any node, as it is for one that joins later.
fn with_chart(flags: &str) -> Rig {
    let rig = Rig::new();
    rig.lab(&format!("up --no-install {flags}"));
    rig.formwork(&format!("cluster load-image lab {}", tool("busybox.tar").display())).unwrap();
    rig.lab("up");
    let mut helm = rig.open().command(OUTSIDE, tool("bin/helm"));
    run(helm.args(["install", "shop", CHART, "--wait", "--timeout=300s"])).unwrap();
    rig
}

fn get(rig: &Rig, words: &str) -> Seen<Value> {
    Ok(serde_json::from_str(&rig.kubectl(&format!("get {words} --output json"))?).unwrap())
}

/// From the LAN.
fn curl(rig: &Rig, words: &str) -> Seen<String> {
    rig.sh(OUTSIDE, &format!("curl --silent --show-error --fail --noproxy '*' --globoff --max-time 2 {words}"))
}

fn answers(rig: &Rig, words: &str) {
    eventually(&format!("a pod answers {words}"), || {
        curl(rig, words).and_then(|page| holds(page.starts_with("web-"), page))
    });
}

fn addresses_of(rig: &Rig, object: &str) -> Vec<IpAddr> {
    eventually(&format!("{object} has an address"), || {
        let found = get(rig, object)?;
        let entries = found["status"]["loadBalancer"]["ingress"].as_array().ok_or(found.to_string())?;
        Ok(entries.iter().map(|entry| entry["ip"].as_str().unwrap().parse().unwrap()).collect())
    })
}

fn has_event(rig: &Rig, about: &str, words: &str) {
    eventually(&format!("an event of {about} says {words}"), || {
        let events = rig.kubectl(&format!("get events --field-selector involvedObject.name={about}"))?;
        holds(events.contains(words), events)
    });
}

/// In its Available condition, while it is not Degraded.
fn operator_says(rig: &Rig, operator: &str, words: &str) {
    eventually(&format!("the operator {operator} says {words}"), || {
        let found = get(rig, &format!("clusteroperator {operator}"))?;
        let said = condition(&found, "Available")["message"].as_str().unwrap_or_default();
        holds(said.contains(words) && condition(&found, "Degraded")["status"] == "False", &found["status"])
    });
}

fn node_of(rig: &Rig, pod: &str) -> String {
    get(rig, &format!("pod {pod}")).unwrap()["spec"]["nodeName"].as_str().unwrap().into()
}

fn load_the_web_pod(rig: &Rig) {
    rig.kubectl("exec deployment/web -- sh -c '(while :; do :; done) > /dev/null 2>&1 &'").unwrap();
}

fn the_autoscaler_has_added_a_pod(rig: &Rig) {
    eventually("there are two web pods", || {
        let status = get(rig, "deployment web")?["status"].take();
        holds(status["readyReplicas"] == 2, status)
    });
    let top = rig.kubectl("top pods --selector app=web --no-headers --sort-by cpu").unwrap();
    let millicores: u32 = top.split_whitespace().nth(1).unwrap().trim_end_matches('m').parse().unwrap();
    assert!((40..=200).contains(&millicores) && !top.contains("db-0"), "{top}");
    assert_says(rig.kubectl("top pods --as nobody"), &["Forbidden"]);
    let service = get(rig, "service formwork-metrics --namespace kube-system").unwrap()["spec"]["clusterIP"].take();
    assert_says(
        rig.sh("node-1", &format!("curl -sSk --noproxy '*' https://{service}/apis")),
        &["certificate required"],
    );
    operator_says(rig, "metrics", "3 of 3");
}

fn the_policy_holds_without_the_agent(rig: &Rig) {
    let node = node_of(rig, "db-0");
    let others = rig.hosts().into_iter().filter(|host| *host != node).collect::<Vec<_>>();
    let other = rig.open().addresses(&rig.open().host(&others[0]).unwrap())[0].addr();
    let check = || {
        let from_web = "exec deployment/web -- timeout 5 wget -qO- http://db/row";
        assert_eq!(eventually("web reaches db", || rig.kubectl(from_web)), "sold");
        assert_says(curl(rig, &format!("http://{other}:30432/row")), &["timed out"]);
    };
    check();
    // A frozen agent, unlike a killed one, is not started again.
    rig.sh(&node, "kill -STOP $(cat /run/lab/agent.pid)").unwrap();
    check();
    eventually("the metrics go on too", || rig.kubectl("get --raw /apis/metrics.k8s.io/v1beta1/nodes"));
    rig.kill_agent(&node);
}

fn a_later_archive_replaces_an_earlier_one(rig: &Rig) {
    let path = rig.dir.join("later.tar");
    let load = || run(rig.open().command(OUTSIDE, "formwork").args(["cluster", "load-image", "lab"]).arg(&path));
    let whole = [fs::read(tool("busybox.tar")).unwrap(), vec![0; 1024]].concat();
    fs::write(&path, &whole[..whole.len() / 2]).unwrap();
    assert_says(load(), &["is cut short"]);
    fs::write(&path, whole).unwrap();
    for _ in 0..2 {
        assert!(load().unwrap().contains("Imported localhost/busybox:test on node-"));
    }
    let listed = rig.formwork("cluster images").unwrap();
    assert!(listed.lines().count() == 2 && listed.contains("\n2 ") && listed.contains("3 of 3"), "{listed}");
    eventually("the node has only that archive", || {
        rig.sh("node-1", &format!("ls /{NODE_DIR}/loaded-images")).and_then(|it| holds(it.lines().count() == 1, it))
    });
}

fn power_cuts_move_the_address_and_cost_no_data(rig: &Rig) {
    let address = addresses_of(rig, "service web")[0];
    let holder = rig.holder(address);
    rig.lab(&format!("kill {holder}"));
    assert_ne!(rig.holder(address), holder);
    answers(rig, &format!("http://{address}:81"));
    eventually("the other nodes have metrics", || {
        rig.kubectl("get nodes.metrics.k8s.io --output name").and_then(|it| holds(it.lines().count() == 2, it))
    });

    let of_db = node_of(rig, "db-0");
    let restarts = || Ok::<_, String>(get(rig, "pod db-0")?["status"]["containerStatuses"][0]["restartCount"].take());
    let before = eventually("db is read", restarts);
    if of_db != holder {
        rig.lab(&format!("kill {of_db}"));
    }
    rig.lab(&format!("start {holder} {of_db}"));
    eventually("db has started again", || restarts().and_then(|now| holds(now != before, now)));
    assert_eq!(eventually("db has its data", || rig.kubectl("exec db-0 -- /bin/busybox cat /data/row")), "sold");
    eventually("the address is home again", || holds(rig.holders(address) == [holder.clone()], rig.holders(address)));
    assert_eq!(addresses_of(rig, "service web")[0], address);
    workload::operators_are_well(rig);
}

fn each_add_on_can_be_disabled(rig: &Rig) {
    let address = addresses_of(rig, "service web")[0];
    let class = |kind: &str, name: &str, mut rest: Value| {
        let group = if kind == "StorageClass" { "storage" } else { "networking" };
        let mark = format!("{}.kubernetes.io/is-default-class", kind.to_lowercase());
        rest["apiVersion"] = format!("{group}.k8s.io/v1").into();
        rest["kind"] = kind.into();
        rest["metadata"] = json!({"name": name, "annotations": {mark: "true"}});
        rest
    };
    let own = [
        class("StorageClass", "own", json!({"provisioner": "example.com/own"})),
        class("IngressClass", "own", json!({"spec": {"controller": "example.com/own"}})),
    ];
    apply(rig, &own);
    let defaults = || {
        let classes = rig.items("storageclasses,ingressclasses")?;
        let is_default = |class: &&Value| {
            let mut annotations = class["metadata"]["annotations"].as_object().into_iter().flatten();
            annotations.any(|(key, value)| key.ends_with("is-default-class") && value == "true")
        };
        Ok::<_, String>((classes.iter().filter(is_default).map(name).collect::<Vec<_>>().join(" "), classes.len()))
    };
    eventually("only the user's classes are the default", || {
        defaults().and_then(|it| holds(it == ("own own".into(), 4), it))
    });

    let all = json!(["ingress", "load_balancer", "local_storage", "metrics"]);
    changes::apply(rig, json!({"kubernetes": {"disable": all}}), &[]).unwrap();
    for operator in ["ingress", "load-balancer", "local-storage", "metrics"] {
        operator_says(rig, operator, "it is off");
    }
    eventually("their classes are gone", || defaults().and_then(|it| holds(it.1 == 2, it)));
    eventually("no node has the address", || holds(rig.holders(address).is_empty(), rig.holders(address)));
    assert_eq!(get(rig, "service web").unwrap()["status"], json!({"loadBalancer": {}}));
    assert_eq!(get(rig, "ingress web").unwrap()["status"], json!({"loadBalancer": {}}));
    assert_says(rig.kubectl("get apiservice v1beta1.metrics.k8s.io"), &["NotFound"]);
    assert_says(rig.kubectl("get daemonset traefik --namespace formwork-ingress"), &["NotFound"]);
    assert_eq!(rig.kubectl("exec db-0 -- /bin/busybox cat /data/row").unwrap(), "sold");

    rig.kubectl("delete storageclass,ingressclass own").unwrap();
    changes::apply(rig, json!({"kubernetes": {"disable": ["ingress"]}}), &[]).unwrap();
    answers(rig, &format!("http://{}:81", addresses_of(rig, "service web")[0]));
    eventually("ours is the default again", || defaults().and_then(|it| holds(it.0 == "formwork-local", it)));
}
