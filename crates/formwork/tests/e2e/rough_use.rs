//! Bodies that are huge, deep or wrong, requests that race, and a server that is killed.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    thread,
};

use serde_json::{Value, json};

use crate::{
    machine::{Machine, work_until},
    server::{PULL_SECRET, Server, eventually, id, send},
};

fn fields(refusal: &Value) -> Vec<&str> {
    refusal["errors"].as_array().unwrap().iter().map(|error| error["field"].as_str().unwrap()).collect()
}

#[test]
fn one_refusal_has_the_schemas_problems_and_the_rules_and_changes_nothing() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let before = server.get(&cluster).expect(200);
    let request = json!({
        "tags": "fine",
        "base_dns_domian": "example.org",
        "hyperthreading": "some",
        "machine_networks": [{"cidr": 24}],
        "ssh_public_key": "nonsense",
    });
    let refusal = server.patch(&cluster, request).expect(400);
    assert_eq!(fields(&refusal), ["base_dns_domian", "hyperthreading", "machine_networks[0].cidr", "ssh_public_key"]);
    assert!(refusal["message"].as_str().unwrap().contains("did you mean base_dns_domain?"));
    assert_eq!(server.get(&cluster).expect(200), before);
}

#[test]
fn words_are_taken_in_any_case_and_a_body_with_a_byte_order_mark() {
    let server = Server::start(&[("ENABLE_REJECT_UNKNOWN_FIELDS", "false")]);
    let request = json!({"name": "a", "openshift_version": "4.20", "pull_secret": PULL_SECRET, "network_type": " ovnkubernetes", "hyperthreading": "Masters, Workers", "colour": 1});
    let cluster = send(server.request("POST", "/v2/clusters").body(format!("\u{feff}{request:#}\r\n"))).expect(201);
    assert_eq!(
        (&cluster["network_type"], &cluster["hyperthreading"]),
        (&json!("OVNKubernetes"), &json!("masters,workers"))
    );
}

#[test]
fn a_body_over_the_limit_is_refused_before_any_of_it_is_sent() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let steps = format!("{}/instructions", Machine::boot(&server, &server.infra_env(&cluster, json!({})), 1).path);
    for (path, mib) in [("/v2/clusters", 4), (&steps, 16), (&format!("{cluster}/logs?logs_type=controller"), 250)] {
        let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        let length = (mib << 20) + 1;
        write!(
            stream,
            "POST {path} HTTP/1.1\r\nHost: a\r\nAuthorization: {}\r\nContent-Length: {length}\r\n\r\n",
            server.token
        )
        .unwrap();
        assert!(BufReader::new(stream).lines().next().unwrap().unwrap().starts_with("HTTP/1.1 413"), "{path}");
    }
}

#[test]
fn malformed_bodies_are_refused_as_such() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let deep = format!("{{\"tags\": {}}}", "[".repeat(100_000));
    let long = json!({"api_vips": vec![json!({"ip": "192.0.2.1"}); 1025]}).to_string();
    for body in [
        "",
        "null",
        "[]",
        "{\"name\":",
        r#"{"api_vips": [null]}"#,
        r#"{"olm_operators": [null]}"#,
        "{\"name\": \"a\\u0000\"}",
        &deep,
        &long,
    ] {
        let reply = send(server.request("PATCH", &cluster).body(body.to_owned()));
        assert!(reply.status == 400 && reply.bytes.len() < 2000, "{body:.40}: {}", reply.text());
    }
}

#[test]
fn what_does_not_exist_is_a_404() {
    let server = Server::start(&[]);
    let (cluster, nothing) = (server.cluster(json!({})), "00000000-0000-4000-8000-00000000dead");
    server.delete(&format!("{}/hosts/{nothing}", server.infra_env(&cluster, json!({})))).expect(404);
    server.patch(&format!("{cluster}/manifests"), json!({"folder": "manifests", "file_name": "a.yaml"})).expect(404);
    server.get("/v2/operators/bundles/teapot").expect(404);
    server.get(&format!("/v2/clusters/{nothing}/hosts")).expect(404);
    server.get(&format!("/v2/clusters/{nothing}/monitored-operators")).expect(404);
}

#[test]
fn simultaneous_changes_to_one_cluster_are_all_kept() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let manifests = format!("{cluster}/manifests");
    thread::scope(|scope| {
        for number in 0..16 {
            let (server, manifests) = (&server, &manifests);
            scope.spawn(move || {
                server
                    .post(manifests, json!({"file_name": format!("{number}.yaml"), "content": "YTogMQ=="}))
                    .expect(201)
            });
        }
    });
    assert_eq!(server.get(&manifests).expect(200).as_array().unwrap().len(), 16);
}

#[test]
fn what_was_acknowledged_survives_a_kill_and_a_preparation_resumes() {
    let mut server = Server::start(&[]);
    let cluster = server.cluster(json!({"control_plane_count": 1, "olm_operators": [{"name": "lso"}]}));
    let infra_env = server.infra_env(&cluster, json!({}));
    work_until(&[Machine::boot(&server, &infra_env, 1)], &cluster, "ready");
    let (deleted, events) = (server.cluster(json!({})), format!("/v2/events?cluster_id={}", id(&cluster)));
    server.delete(&deleted).expect(204);
    let snapshot = |server: &Server| {
        let mut all = [&cluster, &events].map(|path| server.get(path).expect(200));
        // Heartbeats alone may wait a few seconds to be stored.
        all[0]["hosts"][0]
            .as_object_mut()
            .unwrap()
            .retain(|field, _| !["checked_in_at", "timestamp"].contains(&field.as_str()));
        all
    };
    let before = snapshot(&server);
    server.restart();
    assert_eq!(snapshot(&server), before);
    server.get(&deleted).expect(404);

    server.post(&format!("{cluster}/actions/install"), json!({})).expect(202);
    server.restart();
    eventually("the files are made", || {
        (server.get(&cluster).expect(200)["last-installation-preparation"]["status"] == "success").then_some(())
    });
}

#[test]
fn a_deadline_passes_with_no_request_to_prompt_it() {
    let server = Server::start(&[("HOST_MAX_DISCONNECTION_TIME", "1s")]);
    let machine = Machine::boot(&server, &server.infra_env("", json!({})), 1);
    eventually("the host is disconnected", || {
        (server.get(&machine.path).expect(200)["status"] == "disconnected-unbound").then_some(())
    });
}

#[test]
fn data_that_cannot_be_used_is_refused_with_the_reason_and_left_alone() {
    let mut server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let refusal = |server: &Server, key: &str| {
        let output = server.command("127.0.0.1:0").env("FORMWORK_SECRET_KEY", key).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8_lossy(&output.stderr).into_owned()
    };
    assert!(refusal(&server, "").contains("another server is using"));
    server.kill();
    assert!(refusal(&server, &"A".repeat(43)).contains("was encrypted with the key"));
    assert!(refusal(&server, "short").contains("must be 32 bytes"));
    let key = server.data_dir().join("secret.key");
    let saved = fs::read_to_string(&key).unwrap();
    fs::remove_file(&key).unwrap();
    assert!(refusal(&server, "").contains("no secret.key"));
    server.restart_with(&[("FORMWORK_SECRET_KEY", &saved)]);
    server.get(&cluster).expect(200);
}

#[test]
fn a_reply_that_was_a_repeat_counts_again_after_another() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let mut machine = Machine::boot(&server, &server.infra_env(&cluster, json!({})), 1);
    for name in ["first", "second", "first"] {
        machine.inventory["hostname"] = json!(name);
        for _ in 0..4 {
            machine.round();
            assert_eq!(server.get(&machine.path).expect(200)["requested_hostname"], name);
        }
    }
}
