//! `formwork diagnose` on each of its sources.

use std::fs;

use serde_json::{Value, json};

use super::{COLLECTION, ended, status};
use crate::{
    machine::{Machine, work_until},
    server::{Server, send},
};

fn verdict(server: &Server, source: &str, code: i32) -> Value {
    serde_json::from_str(&ended(server.run_client(format!("diagnose -o json {source}").trim()), code)).unwrap()
}

#[test]
fn every_source_gives_the_same_answer() {
    let (mut original, server) = (Server::start(&[]), Server::start(&[]));
    original.cluster(json!({}));
    original.add_operator("dns", "");
    original.add_operator("console", "lookup console.apps.demo.example.com: no such host");
    original.add_operator("ingress", "Canary route checks for the default ingress controller are failing");
    fs::copy(original.operators_kubeconfig(), server.dir.path().join("theirs")).unwrap();
    ended(server.run_client("cluster attach prod --kubeconfig theirs"), 0);

    let as_yaml = |path: &str| send(original.request("GET", path).header("accept", "application/yaml")).bytes;
    fs::write(server.dir.path().join("co.yaml"), as_yaml(COLLECTION)).unwrap();
    let resources = server.dir.path().join("must-gather/image-sha256-0a/cluster-scoped-resources/config.openshift.io");
    fs::create_dir_all(resources.join("clusteroperators")).unwrap();
    fs::write(resources.join("proxies.yaml"), "{ not read").unwrap();
    for name in ["dns", "console", "ingress"] {
        fs::write(resources.join(format!("clusteroperators/{name}.yaml")), as_yaml(&format!("{COLLECTION}/{name}")))
            .unwrap();
    }

    let expected = send(server.request("POST", "/v1/admin/diagnosis").body(as_yaml(COLLECTION))).expect(200);
    assert_eq!(expected["healthy"], false);
    assert_eq!(expected["causes"][0]["summary"], "Names under *.apps.demo.example.com do not resolve");
    assert_eq!(expected["causes"][0]["operators"], json!(["console", "ingress"]));
    for source in ["co.yaml", "must-gather", "--kubeconfig theirs", "--cluster prod", ""] {
        assert_eq!(verdict(&server, source, 1), expected, "{source}");
    }

    original.set_status("console", status("")).expect(200);
    original.set_status("ingress", status("")).expect(200);
    assert_eq!(verdict(&server, "--kubeconfig theirs", 0), json!({"healthy": true, "causes": []}));
    original.kill();
    assert!(verdict(&server, "--kubeconfig theirs", 1)["causes"][0]["evidence"][0].to_string().contains("refused"));
}

#[test]
fn a_pasted_table_is_read_from_a_file_and_a_request_and_too_many_values_are_refused() {
    let server = Server::start(&[]);
    let pasted = "> $ oc get co\r\n> NAME VERSION AVAILABLE PROGRESSING DEGRADED SINCE MESSAGE\r\n\
                  > console 4.18.3 False False False 3h lookup console.apps.demo.example.com: no such host\r\n";
    fs::write(server.dir.path().join("mail.txt"), pasted).unwrap();
    let found = verdict(&server, "mail.txt", 1);
    assert_eq!(found["causes"][0]["summary"], "Names under *.apps.demo.example.com do not resolve");
    let post = |body: String| send(server.request("POST", "/v1/admin/diagnosis").body(body));
    assert_eq!(post(pasted.to_owned()).expect(200), found);
    assert!(post(format!("[{}0]", "{},".repeat(300_000))).expect(400).to_string().contains("too large"));
}

#[test]
fn input_without_operators_is_an_error() {
    let server = Server::start(&[]);
    fs::create_dir(server.dir.path().join("empty")).unwrap();
    assert!(ended(server.run_client("diagnose empty"), 1).contains("holds no ClusterOperator"));
    assert!(ended(server.run_client("diagnose absent.yaml"), 1).contains("cannot diagnose absent.yaml"));
    ended(server.run_client("diagnose empty --cluster prod"), 2);
    send(server.request("POST", "/v1/admin/diagnosis").body("kind: Pod")).expect(400);
}

#[test]
fn before_the_install_the_failing_checks_are_the_causes() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({"control_plane_count": 1}));
    let found = verdict(&server, "", 1);
    assert!(found["causes"].to_string().contains("sufficient-masters-count"), "{found:#}");
    work_until(&[Machine::boot(&server, &server.infra_env(&cluster, json!({})), 1)], &cluster, "ready");
    assert_eq!(verdict(&server, "", 0)["healthy"], true);
}

/// A single-node OpenShift cluster whose install has begun.
fn installing(server: &Server) -> (String, [Machine<'_>; 1]) {
    let cluster = server.cluster(json!({"control_plane_count": 1}));
    let machines = [Machine::boot(server, &server.infra_env(&cluster, json!({})), 1)];
    work_until(&machines, &cluster, "ready");
    server.post(&format!("{cluster}/actions/install"), Value::Null).expect(202);
    work_until(&machines, &cluster, "installing");
    machines[0].report("Starting installation");
    (cluster, machines)
}

#[test]
fn a_stalled_install_names_what_it_waits_for_and_a_written_status_moves_it_on() {
    let server = Server::start(&[]);
    let (cluster, [machine]) = installing(&server);
    machine.report("Done");
    let progress = || server.get(&cluster).expect(200)["progress"]["finalizing_stage_percentage"].as_u64().unwrap_or(0);
    assert_eq!(verdict(&server, "", 1)["causes"][0]["summary"], "No status is known for console");
    assert_eq!(progress(), 0);
    server.add_operator("console", "");
    assert_eq!(progress(), 100);
    assert_eq!(verdict(&server, "", 0)["healthy"], true);
}

#[test]
fn a_failed_install_names_its_host_and_quotes_it() {
    let server = Server::start(&[]);
    let (_, [machine]) = installing(&server);
    let failure = json!({"current_stage": "Failed", "progress_info": "the disk is read-only"});
    machine.call("PUT", &format!("{}/progress", machine.path), failure).expect(200);
    let found = verdict(&server, "", 1);
    let [cause] = &found["causes"].as_array().unwrap()[..] else { panic!("{found:#}") };
    assert_eq!(cause["summary"], "The install failed on host node-1");
    assert!(cause["evidence"][0].to_string().contains("the disk is read-only"), "{cause:#}");
}
