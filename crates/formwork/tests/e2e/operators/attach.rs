//! `formwork cluster attach`. The original is a second Formwork server here, and kube-apiserver in the lab's tests.

use std::fs;

use serde_json::{Value, json};

use super::{COLLECTION, ended, status};
use crate::server::{Server, eventually};

/// A server with two operators, and one without clusters that has the first's kubeconfig at hand.
fn pair() -> (Server, Server) {
    let (original, copy) = (Server::start(&[("SERVE_HTTPS", "true")]), Server::start(&[]));
    original.cluster(json!({}));
    original.add_operator("dns", "");
    original.add_operator("etcd", "");
    fs::copy(original.operators_kubeconfig(), copy.dir.path().join("theirs")).unwrap();
    (original, copy)
}

fn statuses(server: &Server) -> Vec<Value> {
    let list = server.get(COLLECTION).expect(200);
    list["items"].as_array().unwrap().iter().map(|it| json!([it["metadata"]["name"], it["status"]])).collect()
}

#[test]
fn copies_follow_the_original_across_restarts_of_either() {
    let (mut original, mut copy) = pair();
    let alike = |a: &Server, b: &Server| eventually("both are alike", || (statuses(a) == statuses(b)).then_some(()));
    for _ in 0..2 {
        let said = ended(copy.run_client("cluster attach --kubeconfig theirs"), 0);
        assert!(said.starts_with("demo-operators mirrors the 2 operators"), "{said}");
    }
    assert_eq!(statuses(&copy), statuses(&original));
    original.set_status("dns", status("no pods")).expect(200);
    original.add_operator("ingress", "");
    original.delete(&format!("{COLLECTION}/ingress")).expect(200);
    original.add_operator("console", "");
    alike(&original, &copy);

    original.kill();
    eventually("the copies are stale", || copy.get("/v1/admin/cluster/attachment").expect(200).get("stale").cloned());
    assert!(copy.get(COLLECTION).headers["warning"].to_str().unwrap().contains("stale since"));
    let diagnosis = ended(copy.run_client("diagnose"), 1);
    assert!(diagnosis.contains("1. The cluster's API has been out of reach") && diagnosis.contains("no pods"));

    copy.kill();
    original.restart();
    original.delete(&format!("{COLLECTION}/etcd")).expect(200);
    copy.restart();
    alike(&original, &copy);

    for entry in fs::read_dir(copy.data_dir()).unwrap() {
        let stored = fs::read(entry.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&stored).contains(&original.token));
    }
    assert!(!copy.log().contains(&original.token));
    ended(copy.run_client("cluster detach"), 0);
    assert_eq!(statuses(&copy), [Value::Null; 0]);
    assert!(ended(copy.run_client("diagnose"), 1).contains("nothing reports its operators"));
}

#[test]
fn a_kubeconfig_that_does_not_work_says_why_and_leaves_no_cluster() {
    let (mut original, copy) = pair();
    let good = fs::read_to_string(copy.dir.path().join("theirs")).unwrap();
    let refused = |text: &str, why: &str| {
        fs::write(copy.dir.path().join("bad"), text).unwrap();
        let said = ended(copy.run_client("cluster attach --kubeconfig bad"), 1);
        assert!(said.contains(why), "{said}");
        assert_eq!(copy.get("/v2/clusters").expect(200), json!([]));
    };
    refused("some: yaml", "not a kubeconfig");
    refused(&good.replace(&original.token, "wrong"), "credentials are not valid");
    refused(&good.replace("/clusters/", "/elsewhere/"), "serves no ClusterOperators");
    original.kill();
    refused(&good, "cannot reach");
}

#[test]
fn the_server_opens_no_file_that_a_kubeconfig_names() {
    let (original, copy) = pair();
    ended(copy.run_client("cluster attach mine --kubeconfig theirs"), 0);
    let kubeconfig = json!({
        "clusters": [{"name": "c", "cluster": {"server": original.url}}],
        "users": [{"name": "u", "user": {"tokenFile": original.data_dir().join("admin.token")}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
    });
    let reply = copy.put("/clusters/mine/v1/admin/cluster/attachment", json!({"kubeconfig": kubeconfig.to_string()}));
    assert!(reply.expect(400)["message"].as_str().unwrap().contains("names a file"));
}
