//! The ClusterOperator API, `diagnose` and `cluster attach`, through the server and the command line.

mod attach;
mod clients;
mod diagnose;

use std::{
    path::PathBuf,
    process::{Command, Output},
};

use formwork_client::Response;
use serde_json::{Value, json};

use crate::server::{FORMWORK, Reply, Server, block_on, id, send};

const COLLECTION: &str = "/apis/config.openshift.io/v1/clusteroperators";

fn manifest(name: &str) -> Value {
    json!({"apiVersion": "config.openshift.io/v1", "kind": "ClusterOperator", "metadata": {"name": name}, "spec": {}})
}

/// Available, and Degraded if there is a message.
fn status(degraded: &str) -> Value {
    let condition = |kind, holds: bool, message| {
        let status = if holds { "True" } else { "False" };
        json!({"type": kind, "status": status, "message": message, "lastTransitionTime": "2025-03-04T10:00:00Z"})
    };
    let conditions = [condition("Available", true, ""), condition("Degraded", !degraded.is_empty(), degraded)];
    json!({"conditions": conditions, "versions": [{"name": "operator", "version": "4.20.0"}]})
}

/// What a command printed, once it is seen to have ended with this status.
#[track_caller]
fn ended(output: Output, status: i32) -> String {
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(status), "{said}");
    said
}

/// These mean the server's only cluster.
impl Server {
    fn add_operator(&self, name: &str, degraded: &str) -> Value {
        self.post(COLLECTION, manifest(name)).expect(201);
        self.set_status(name, status(degraded)).expect(200)
    }

    fn set_status(&self, name: &str, status: Value) -> Reply {
        let request = self.request("PATCH", &format!("{COLLECTION}/{name}/status"));
        send(request.header("content-type", "application/merge-patch+json").body(json!({"status": status}).to_string()))
    }

    fn watch_operators(&self, query: &str) -> Events {
        let response = block_on(self.request("GET", &format!("{COLLECTION}?watch=true&{query}")).send()).unwrap();
        assert_eq!(response.status(), 200);
        Events { response, buffer: Vec::new() }
    }

    /// A client command, run in the server's directory.
    fn run_client(&self, words: &str) -> Output {
        let mut command = Command::new(FORMWORK);
        command.env_clear().env("FORMWORK_DATA_DIR", self.data_dir()).current_dir(self.dir.path());
        command.args(words.split(' ')).output().unwrap()
    }

    fn operators_kubeconfig(&self) -> PathBuf {
        ended(self.run_client("kubeconfig --operators --file kubeconfig"), 0);
        self.dir.path().join("kubeconfig")
    }
}

struct Events {
    response: Response,
    buffer: Vec<u8>,
}

impl Iterator for Events {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        loop {
            if let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                return Some(serde_json::from_slice(&self.buffer.drain(..=end).collect::<Vec<_>>()).unwrap());
            }
            self.buffer.extend(block_on(self.response.chunk()).unwrap()?);
        }
    }
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

#[test]
fn a_request_means_one_cluster_and_errors_are_statuses() {
    let server = Server::start(&[]);
    let reason = |reply: Reply, code| reply.expect(code)["reason"].as_str().unwrap().to_owned();
    assert_eq!(reason(server.get(COLLECTION), 404), "NotFound");
    let first = server.cluster(json!({}));
    server.add_operator("dns", "");
    server.cluster(json!({"name": "other"}));
    assert_eq!(reason(server.get(COLLECTION), 400), "BadRequest");
    for (cluster, code) in [("demo", 200), (id(&first), 200), ("other", 404), ("none", 404)] {
        server.get(&format!("/clusters/{cluster}{COLLECTION}/dns")).expect(code);
    }

    let path = format!("/clusters/demo{COLLECTION}/dns/status");
    assert_eq!(reason(server.delete(&path), 405), "MethodNotAllowed");
    assert_eq!(reason(send(server.anonymous("GET", &path)), 401), "Unauthorized");
    let token = server.hosts_token(&server.infra_env(&first, json!({})));
    assert_eq!(reason(send(server.anonymous("PUT", &path).bearer_auth(token)), 403), "Forbidden");
}

#[test]
fn the_controller_and_clients_write_the_same_facts() {
    let server = Server::start(&[]);
    let monitored = format!("{}/monitored-operators", server.cluster(json!({})));
    let report = json!({"name": "console", "status": "progressing", "status_info": "rolling out"});
    server.put(&monitored, report).expect(200);
    let conditions = server.get(&format!("{COLLECTION}/console")).expect(200)["status"]["conditions"].take();
    assert_eq!((&conditions[1]["type"], &conditions[1]["status"]), (&json!("Progressing"), &json!("True")));
    assert_eq!(conditions[1]["message"], "rolling out");

    server.set_status("console", status("one replica is gone")).expect(200);
    let console = server.get(&monitored).expect(200)[0].take();
    let shown = ["status", "status_info", "version"].map(|field| console[field].as_str().unwrap());
    assert_eq!(shown, ["available", "Degraded: one replica is gone", "4.20.0"]);
}

#[test]
fn versions_watches_history_and_metrics_survive_a_kill() {
    let mut server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let first = server.add_operator("dns", "");
    let second = server.set_status("dns", status("no pods")).expect(200);
    server.restart();

    assert_eq!(server.get(&format!("{COLLECTION}/dns")).expect(200), second);
    let mut watch = server.watch_operators(&format!("resourceVersion={}", version(&first)));
    assert_eq!(watch.next().unwrap(), json!({"type": "MODIFIED", "object": second}));
    let third = server.set_status("dns", status("")).expect(200);
    assert!(version(&third) > version(&second));
    assert_eq!(watch.next().unwrap()["object"], third);

    let history = server.get("/v1/admin/cluster/operator-transitions?operator=dns").expect(200);
    let degraded = history.as_array().unwrap().iter().filter(|line| line["condition"] == "Degraded");
    assert_eq!(degraded.map(|line| &line["to"]).collect::<Vec<_>>(), ["False", "True", "False"]);
    let metrics = server.get("/metrics").text();
    let labels = format!(r#"{{cluster="{}",operator="dns",condition="Degraded"}}"#, id(&cluster));
    assert!(metrics.contains(&format!("formwork_operator_transitions_total{labels} 2\n")), "{metrics}");
    assert!(metrics.contains(&format!("formwork_operator_condition{labels} 0\n")), "{metrics}");

    server.delete(&cluster).expect(204);
    assert_eq!(watch.last().unwrap()["object"]["code"], 404);
}

#[test]
fn a_watch_ends_with_a_bookmark_to_resume_from() {
    let server = Server::start(&[]);
    server.cluster(json!({}));
    let unwatched = server.add_operator("dns", "");
    let query = "allowWatchBookmarks=true&timeoutSeconds=1&resourceVersion=1&labelSelector=absent";
    let [bookmark] = &server.watch_operators(query).collect::<Vec<_>>()[..] else { panic!() };
    assert_eq!((&bookmark["type"], version(&bookmark["object"])), (&json!("BOOKMARK"), version(&unwatched)));
}

#[test]
fn a_watcher_that_does_not_read_is_dropped_and_holds_up_no_writer() {
    // Of 1 MiB each: more than the log and the buffers of a connection hold together.
    const WRITES: usize = 24;
    let server = Server::start(&[]);
    server.cluster(json!({}));
    let from = format!("resourceVersion={}", version(&server.add_operator("dns", "")));
    let stalled = server.watch_operators(&from);
    for round in 0..WRITES {
        server.set_status("dns", json!({"extension": {"round": round, "bulk": "x".repeat(1 << 20)}})).expect(200);
    }
    let events: Vec<Value> = stalled.map(|mut event| event["object"]["code"].take()).collect();
    assert!(events.len() < WRITES && events.last().unwrap() == 410, "{events:?}");
    assert_eq!(server.watch_operators(&from).next().unwrap()["object"]["reason"], "Expired");
}
