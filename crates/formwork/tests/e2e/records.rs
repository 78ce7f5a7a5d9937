//! The installer API's smaller records over HTTP: events, logs, manifests, and hosts that wait for a cluster.

use std::io::Read;

use formwork_api::vocabulary::Severity;
use formwork_store::{Commit, StoredEvent};
use serde_json::{Value, json};

use crate::{
    cli::says,
    console::{Tab, page_of},
    machine::Machine,
    server::{KEY, Server, id, send},
};

fn column(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn events_are_filtered_counted_and_paged() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let infra_env = server.infra_env(&cluster, json!({}));
    let [kept, gone] = [1, 2].map(|number| Machine::boot(&server, &infra_env, number));
    server.delete(&gone.path).expect(204);
    for (second, severity, message) in [
        (3, "info", "Note 100% c"),
        (1, "error", "note 100% a"),
        (2, "warning", "NOTE 100% b"),
        (4, "info", "note 1000"),
    ] {
        let time = format!("2030-01-01T00:00:0{second}Z");
        kept.call(
            "POST",
            "/v2/events",
            json!({"cluster_id": id(&cluster), "severity": severity, "message": message, "event_time": time}),
        )
        .expect(201);
    }
    let find = |query: &str| server.get(&format!("/v2/events?cluster_id={}&{query}", id(&cluster)));
    let page = find("message=note+100%25&severities=info&severities=warning&order=descending&limit=1&offset=1");
    assert_eq!(column(&page.expect(200), "message"), ["NOTE 100% b"]);
    assert_eq!(["event-count", "severity-count-error"].map(|name| page.headers[name].to_str().unwrap()), ["2", "1"]);
    assert_eq!(
        column(&find("deleted_hosts=true").expect(200), "name"),
        ["host_registration_succeeded", "host_deregistered"]
    );
    assert_eq!(
        column(&find(&format!("host_ids={}", id(&kept.path))).expect(200), "name"),
        ["host_registration_succeeded"]
    );
    assert_eq!(find("message=')+OR+1=1--").expect(200), json!([]));
}

/// The names and contents of a tar's files.
pub fn unpack(archive: &[u8]) -> Vec<(String, Vec<u8>)> {
    let read = |entry: std::io::Result<tar::Entry<&[u8]>>| {
        let (mut entry, mut content) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut content).unwrap();
        (entry.path().unwrap().display().to_string(), content)
    };
    tar::Archive::new(archive).entries().unwrap().map(read).collect()
}

#[test]
fn the_log_archive_holds_what_was_uploaded_under_safe_names() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({"control_plane_count": 1}));
    let mut machine = Machine::boot(&server, &server.infra_env(&cluster, json!({})), 1);
    machine.inventory["hostname"] = json!("../\"x\"\r\n");
    machine.round();
    let long_name = format!("{}.yaml", "m".repeat(150));
    server.post(&format!("{cluster}/manifests"), json!({"file_name": long_name, "content": "YTogMQ=="})).expect(201);
    for (query, content) in [
        ("controller".into(), "old"),
        ("controller".into(), "new"),
        (format!("host&host_id={}", id(&machine.path)), "host's"),
    ] {
        let body = format!(
            "--x\r\nContent-Disposition: form-data; name=\"upfile\"; filename=\"a\"\r\n\r\n{content}\r\n--x--\r\n"
        );
        let request = server.request("POST", &format!("{cluster}/logs?logs_type={query}"));
        send(request.header("Content-Type", "multipart/form-data; boundary=x").body(body)).expect(204);
    }
    let files = unpack(&server.get(&format!("{cluster}/logs")).bytes);
    let names: Vec<&str> = files.iter().map(|(name, _)| name.as_str()).collect();
    let manifest = format!("manifests/manifests/{long_name}");
    assert_eq!(
        names,
        [
            "cluster_metadata.json",
            "cluster_events.json",
            "controller_logs.tar.gz",
            &manifest,
            "demo_bootstrap__.__x___.tar"
        ]
    );
    assert_eq!((files[2].1.as_slice(), files[3].1.as_slice()), (&b"new"[..], &b"a: 1"[..]));
    assert_eq!(unpack(&files[4].1), [("demo_bootstrap__.__x___.tar.gz".to_owned(), b"host's".to_vec())]);
}

#[test]
fn a_manifest_moves_with_its_content_and_a_refused_move_loses_nothing() {
    let server = Server::start(&[]);
    let manifests = format!("{}/manifests", server.cluster(json!({})));
    for (name, content) in [("a.yaml", "YTogMQ=="), ("b.yaml", "YjogMg==")] {
        server.post(&manifests, json!({"file_name": name, "content": content})).expect(201);
    }
    let rename = |to: &str| {
        server.patch(&manifests, json!({"folder": "manifests", "file_name": "a.yaml", "updated_file_name": to}))
    };
    for refused in ["b.yaml", "a.json", "../a.yaml"] {
        rename(refused).expect(400);
    }
    rename("é\".yml").expect(200);
    let moved = server.get(&format!("{manifests}/files?file_name=%C3%A9%22.yml"));
    assert_eq!(moved.text(), "a: 1");
    assert_eq!(
        moved.headers["content-disposition"],
        "attachment; filename=\"__.yml\"; filename*=UTF-8''%C3%A9%22%2Eyml"
    );
    assert_eq!(column(&server.get(&manifests).expect(200), "file_name"), ["b.yaml", "é\".yml"]);
}

#[test]
fn a_waiting_host_is_bound_stays_so_across_a_restart_and_is_given_back() {
    let mut server = Server::start(&[]);
    let (cluster, infra_env) = (server.cluster(json!({"control_plane_count": 1})), server.infra_env("", json!({})));
    let machine = Machine::boot(&server, &infra_env, 1);
    machine.round();
    machine.call("GET", &cluster, Value::Null).expect(403);
    server.post(&format!("{}/actions/bind", machine.path), json!({"cluster_id": id(&cluster)})).expect(200);
    machine.call("GET", &cluster, Value::Null).expect(200);
    server.restart();

    let host = Machine::boot(&server, &infra_env, 1).path;
    assert_eq!(column(&server.get(&cluster).expect(200)["hosts"], "status"), ["discovering"]);
    server.delete(&infra_env).expect(400);
    server.delete(&cluster).expect(204);
    assert_eq!(server.get(&host).expect(200)["status"], "unbinding");
    server.delete(&infra_env).expect(204);
    server.restart();
    server.get(&host).expect(404);
}

#[test]
fn deleted_clusters_are_purged_and_idle_ones_deleted_only_when_asked() {
    let mut server = Server::start(&[]);
    let (deleted, idle) = (server.cluster(json!({})), server.cluster(json!({})));
    server.delete(&deleted).expect(204);
    server.restart_with(&[("DELETED_UNREGISTERED_AFTER", "1ms")]);
    let events = format!("/v2/events?cluster_id={}", id(&deleted));
    crate::server::eventually("its events are gone", || (server.get(&events).expect(200) == json!([])).then_some(()));
    server.get(&idle).expect(200);
    server.restart_with(&[("DELETED_INACTIVE_AFTER", "1ms")]);
    crate::server::eventually("the idle cluster is deleted", || (server.get(&idle).status == 404).then_some(()));
}

#[test]
fn no_event_is_left_out_of_the_command_the_archive_or_the_console() {
    const COUNT: usize = 50_100;
    let mut server = Server::start(&[("FORMWORK_SECRET_KEY", KEY)]);
    let cluster = server.cluster(json!({}));
    let earlier = server.get(&format!("/v2/events?cluster_id={}", id(&cluster))).expect(200).as_array().unwrap().len();
    let event = |number: usize| {
        let event = formwork_core::Event {
            name: "note".into(),
            severity: if number.is_multiple_of(10) || number == COUNT - 1 { Severity::Warning } else { Severity::Info },
            category: Default::default(),
            message: format!("note {number}"),
            time: jiff::Timestamp::MAX - jiff::SignedDuration::from_hours(48),
            cluster: id(&cluster).parse().ok(),
            infra_env: None,
            host: None,
            props: String::new(),
        };
        StoredEvent { event, actor: "admin".into(), request: None }
    };
    server.with_store(async |store| {
        store.commit(Commit { events: (0..COUNT).map(event).collect(), ..Commit::default() }).await.unwrap();
    });
    let newest = format!("note {}", COUNT - 1);

    let printed = says(&server, "events --severity warning");
    let numbers: Vec<&str> = printed.lines().filter_map(|line| line.split_once("note ")).map(|it| it.1).collect();
    assert_eq!(numbers, (0..COUNT).step_by(10).chain([COUNT - 1]).map(|it| it.to_string()).collect::<Vec<_>>());

    let archived: Vec<Value> =
        serde_json::from_slice(&unpack(&server.get(&format!("{cluster}/logs")).bytes)[1].1).unwrap();
    assert_eq!(archived.len(), earlier + COUNT);
    assert_eq!(archived.last().unwrap()["message"], newest);

    let tab = Tab::signed_in(&server, &server.token);
    let page = |number: usize| tab.get(&format!("{}/events?page={number}", page_of(&cluster))).text();
    assert!(page(1).contains(&newest));
    assert!(page((earlier + COUNT).div_ceil(100)).contains("Cluster demo was created"));
}
