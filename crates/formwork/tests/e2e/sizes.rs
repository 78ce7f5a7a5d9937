//! Large logs, manifests and lists pass through the server in pieces, and arrive whole.

use std::{fs, io::Write, thread};

use base64::{Engine, engine::general_purpose::STANDARD};
use formwork_core::FileChange;
use formwork_store::Owner;
use serde_json::{Value, json};

use crate::{
    access::single_node,
    cli::says,
    console::{Tab, page_of},
    machine::{Machine, work_until},
    open_requests::Open,
    records::unpack,
    server::{KEY, Reply, Server, eventually, id, send},
};

const MIB: usize = 1 << 20;
const HEAD: &[u8] = b"--x\r\nContent-Disposition: form-data; name=\"upfile\"; filename=\"a\"\r\n\r\n";
const TAIL: &[u8] = b"\r\n--x--\r\n";
const MULTIPART: &str = "multipart/form-data; boundary=x";

/// No two of its pieces are alike.
fn log_of(size: usize) -> Vec<u8> {
    let mut log = (0..=250).collect::<Vec<u8>>().repeat(size / 251 + 1);
    log.truncate(size);
    log
}

fn upload(server: &Server, path: &str, content: &[u8]) -> Reply {
    send(server.request("POST", path).header("Content-Type", MULTIPART).body([HEAD, content, TAIL].concat()))
}

/// Has `work` done, and sees that the server's peak memory grows by less than `most` MiB meanwhile.
#[track_caller]
fn within<T>(server: &Server, most: usize, work: impl FnOnce() -> T) -> T {
    let before = server.peak_memory();
    let outcome = work();
    let growth = server.peak_memory().saturating_sub(before);
    assert!(growth < most, "the peak grew by {growth} MiB");
    outcome
}

pub fn large_logs(server: &Server, reader: &Server) {
    let [cluster, infra_env] = single_node(server);
    let host = Machine::boot(server, &infra_env, 1).path;
    let of_controller = format!("{cluster}/logs?logs_type=controller");
    let of_host = format!("{cluster}/logs?logs_type=host&host_id={}", id(&host));
    let large = log_of(48 * MIB + 1);
    within(server, 40, || {
        thread::scope(|scope| {
            for path in [&of_controller, &of_host] {
                scope.spawn(|| upload(server, path, &large).expect(204));
            }
        });
    });
    within(reader, 40, || {
        let stall = |_| {
            let mut download = Open::new(reader, "GET", &of_controller, &format!("Authorization: {}", server.token));
            assert_eq!(download.status(), 200);
            download
        };
        let _stalled: Vec<Open> = (0..3).map(stall).collect();
        let files = unpack(&reader.get(&format!("{cluster}/logs")).bytes);
        assert!(files[2].1 == large && unpack(&files[3].1)[0].1 == large);
    });
    for size in [2 * MIB, MIB, 0, MIB + 1] {
        upload(server, &of_controller, &log_of(size)).expect(204);
        assert!(reader.get(&of_controller).bytes == log_of(size), "{size}");
    }
}

#[test]
fn large_logs_arrive_whole_in_little_memory() {
    let server = Server::start(&[]);
    large_logs(&server, &server);
}

#[test]
fn an_unfinished_upload_changes_no_log_and_its_space_is_given_back() {
    let server = Server::start(&[]);
    let path = format!("{}/logs?logs_type=controller", server.cluster(json!({})));
    let size = || fs::metadata(server.data_dir().join("formwork.db")).unwrap().len() as usize;
    let begin = || {
        let length = HEAD.len() + 24 * MIB + TAIL.len();
        let headers =
            format!("Authorization: {}\r\nContent-Type: {MULTIPART}\r\nContent-Length: {length}", server.token);
        let mut open = Open::new(&server, "POST", &path, &headers);
        open.0.get_mut().write_all(&[HEAD, &log_of(24 * MIB)].concat()).unwrap();
        eventually("its pieces are stored", || (size() > 16 * MIB).then_some(()));
        open
    };
    upload(&server, &path, b"first").expect(204);
    drop(begin());
    eventually("they are gone", || (size() < 8 * MIB).then_some(()));
    assert_eq!(server.get(&path).text(), "first");

    let mut overtaken = begin();
    upload(&server, &path, b"second").expect(204);
    // The server may have hung up already.
    let _ = overtaken.0.get_mut().write_all(TAIL);
    eventually("they are gone", || (size() < 8 * MIB).then_some(()));
    assert_eq!(server.get(&path).text(), "second");
}

#[test]
fn a_body_that_is_no_form_is_not_held_in_memory() {
    let server = Server::start(&[]);
    let path = format!("{}/logs?logs_type=controller", server.cluster(json!({})));
    let headers =
        format!("Authorization: {}\r\nContent-Type: {MULTIPART}\r\nContent-Length: {}", server.token, 200 * MIB);
    let mut open = Open::new(&server, "POST", &path, &headers);
    let sent = (0..200).take_while(|_| open.0.get_mut().write_all(&vec![b'a'; MIB]).is_ok()).count();
    assert!(sent < 64, "the server took {sent} MiB");
}

#[test]
fn a_large_log_that_the_first_release_stored_as_one_file_is_read_and_replaced() {
    let mut server = Server::start(&[("FORMWORK_SECRET_KEY", KEY)]);
    let cluster = server.cluster(json!({}));
    server.with_store(async |store| {
        let file = FileChange::Put { name: "logs/controller".into(), content: log_of(3 * MIB) };
        store.change_piece(Owner::Cluster(id(&cluster).parse().unwrap()), file).await.unwrap();
    });
    let path = format!("{cluster}/logs?logs_type=controller");
    assert!(server.get(&path).bytes == log_of(3 * MIB));
    upload(&server, &path, &log_of(2 * MIB)).expect(204);
    assert!(server.get(&path).bytes == log_of(2 * MIB));
}

#[test]
fn manifests_are_compared_and_exported_one_at_a_time() {
    const COUNT: usize = 40;
    let server = Server::start(&[]);
    let [cluster, _] = single_node(&server);
    let put = |name: &str, content: &str| {
        let manifest = json!({"file_name": name, "content": STANDARD.encode(content)});
        server.post(&format!("{cluster}/manifests"), manifest).expect(201);
    };
    let small = "  a: |\n    é\n\n";
    put("small.yaml", small);
    let page = Tab::signed_in(&server, &server.token).get(&format!("{}/cluster.yaml", page_of(&cluster)));
    let from_console: Value = formwork_core::yaml::from_str(&page.text()).unwrap();
    assert_eq!(from_console, server.get("/v1/admin/cluster/definition").expect(200));
    assert_eq!(from_console["manifests"][0]["content"], small);

    let large = json!({"a": "x".repeat(1_000_000)}).to_string();
    (0..COUNT).for_each(|number| put(&format!("{number}.json"), &large));
    let changes = |manifests: Value| {
        let definition = json!({"cluster": {"name": "demo"}, "manifests": manifests});
        let plan = server.put("/v1/admin/cluster/definition?dry_run=true", definition).expect(200);
        let fields = plan["changes"].as_array().unwrap().iter().map(|change| change["field"].as_str().unwrap());
        fields.filter(|field| field.starts_with("manifests")).count()
    };
    within(&server, 30, || {
        assert_eq!(changes(Value::Null), 0);
        assert_eq!(changes(json!([{"name": "small.yaml", "content": small}])), COUNT);
        let shorter = (0..COUNT).map(|number| json!({"name": format!("{number}.json"), "content": "{}"}));
        assert_eq!(changes(shorter.collect()), COUNT + 1);
        let exported = server.get("/v1/admin/cluster/definition").expect(200);
        assert_eq!(exported["manifests"].as_array().unwrap().iter().filter(|it| it["content"] == large).count(), COUNT);
    });
}

#[test]
fn an_install_with_more_manifests_than_it_can_hold_is_not_prepared_and_says_why() {
    let server = Server::start(&[]);
    let [cluster, infra_env] = single_node(&server);
    let content = STANDARD.encode(json!({"a": "x".repeat(MIB - 8)}).to_string());
    for number in 0..65 {
        let manifest = json!({"file_name": format!("{number}.json"), "content": content});
        server.post(&format!("{cluster}/manifests"), manifest).expect(201);
    }
    work_until(&[Machine::boot(&server, &infra_env, 1)], &cluster, "ready");
    server.post(&format!("{cluster}/actions/install"), Value::Null).expect(202);
    let preparation = eventually("the preparation has failed", || {
        let preparation = server.get(&cluster).expect(200)["last-installation-preparation"].take();
        (preparation["status"] == "failed").then_some(preparation)
    });
    assert!(preparation["reason"].as_str().unwrap().contains("64 MiB"), "{preparation}");
}

#[test]
fn a_page_of_large_events_takes_little_memory() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let event = json!({"cluster_id": id(&cluster), "severity": "critical", "message": "x".repeat(60_000), "event_time": "2026-01-01T00:00:00Z"});
    (0..600).for_each(|_| drop(server.post("/v2/events", event.clone()).expect(201)));
    let page = within(&server, 30, || server.get("/v2/events?severities=critical").expect(200));
    assert_eq!(page.as_array().unwrap().len(), 600);
}

#[test]
fn a_large_list_of_operators_has_the_form_of_a_small_one() {
    const OPERATORS: &str = "/apis/config.openshift.io/v1/clusteroperators";
    let server = Server::start(&[]);
    server.cluster(json!({}));
    for number in 0..6 {
        let metadata = json!({"name": format!("operator-{number}"), "annotations": {"a": "x".repeat(200_000)}});
        let operator = json!({"apiVersion": "config.openshift.io/v1", "kind": "ClusterOperator", "metadata": metadata, "spec": {}});
        server.post(OPERATORS, operator).expect(201);
    }
    for (form, field) in [("", "items"), ("Table", "rows"), ("PartialObjectMetadataList", "items")] {
        let accept = if form.is_empty() {
            "application/json".into()
        } else {
            format!("application/json;as={form};g=meta.k8s.io;v=v1")
        };
        let list = |query: &str| {
            send(server.request("GET", &format!("{OPERATORS}{query}")).header("Accept", &accept)).expect(200)
        };
        let mut large = list("");
        assert_eq!(large[field].as_array().unwrap().len(), 6);
        large[field].as_array_mut().unwrap().truncate(1);
        assert!(large == list("?fieldSelector=metadata.name=operator-0"), "{form}");
    }
    let deleted = server.delete(OPERATORS);
    assert_eq!(deleted.expect(200)["items"][5]["metadata"]["name"], "operator-5");
    assert!(deleted.bytes.len() < 10_000);
    assert_eq!(server.get(OPERATORS).expect(200)["items"], json!([]));
}

#[test]
fn only_json_output_fetches_the_hosts_reports_of_each_other() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let infra_env = server.infra_env(&cluster, json!({}));
    let machines = [1, 2].map(|number| Machine::boot(&server, &infra_env, number));
    machines.iter().chain(&machines).for_each(|machine| drop(machine.round()));
    let mut whole = server.get(&cluster).expect(200);
    for host in whole["hosts"].as_array_mut().unwrap() {
        assert!(host.as_object_mut().unwrap().remove("connectivity").is_some());
    }
    assert_eq!(server.get(&format!("{cluster}?exclude-connectivity=true")).expect(200), whole);
    assert!(says(&server, "cluster show -o json").contains("remote_hosts"));
}
