//! What each version of the storage format wrote, every later version opens whole.
//!
//! `formats/N.db` is a backup made in format N, and `formats/N.json` what the server that made it answered. Neither ever
//! changes once N is released. With `FORMWORK_NEW_FIXTURE=N` the test here first writes a new pair.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Map, Value, json};

use crate::{
    cli::{add_release, refuses, says, shows},
    machine::{Machine, work_until},
    postgres::Postgres,
    server::{FORMWORK, KEY, Server, id, send},
};

fn fixture(format: u32, ending: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/e2e/formats/{format}.{ending}"))
}

/// Something of every kind that is stored. Returns the paths that show it, and a viewer's token.
fn fill(server: &Server) -> (Vec<String>, Value) {
    let cluster =
        server.cluster(json!({"control_plane_count": 1, "tags": "old", "http_proxy": "http://proxy.example.com"}));
    server.post(&format!("{cluster}/manifests"), json!({"file_name": "é.yaml", "content": "YTogMQ=="})).expect(201);
    let machines = [Machine::boot(server, &server.infra_env(&cluster, json!({})), 1)];
    work_until(&machines, &cluster, "ready");
    server.post(&format!("{cluster}/actions/install"), Value::Null).expect(202);
    work_until(&machines, &cluster, "installing");
    machines[0].finish_install(&cluster);

    let pool = server.infra_env("", json!({"name": "pool", "additional_ntp_sources": "ntp.example.com"}));
    let waiting = Machine::boot(server, &pool, 2);
    waiting.round();
    add_release(server, "1.34.3", "");
    let kubernetes = server.cluster(json!({"name": "edge", "openshift_version": "1.34", "pull_secret": null}));
    let networks = json!([{"purpose": "mgmt", "cidr": "192.0.2.0/24"}, {"purpose": "storage", "cidr": "198.51.100.0/24", "vlan": 20}]);
    let vips = json!({"api": "192.0.2.241", "ingress": "192.0.2.242", "dns": "192.0.2.244"});
    server.put("/clusters/edge/v1/admin/cluster/networks", json!({"networks": networks, "vips": vips})).expect(200);
    let statement = json!({"effect": "deny", "actions": ["cluster:Delete*"], "principals": ["*"]});
    server.put("/clusters/edge/v1/admin/cluster/policy", json!({"statements": [statement]})).expect(200);
    server
        .put("/v1/admin/iam/policies/all", json!({"statements": [{"effect": "allow", "actions": ["*"]}]}))
        .expect(200);
    let token = server.post("/v1/admin/iam/tokens", json!({"name": "ci", "policies": ["all"]})).expect(201);
    let paths = [
        format!("{cluster}/manifests/files?file_name=%C3%A9.yaml"),
        format!("{cluster}/downloads/files?file_name=metadata.json"),
        format!("/v2/events?cluster_id={}", id(&cluster)),
        "/clusters/demo/apis/config.openshift.io/v1/clusteroperators".into(),
        "/clusters/edge/v1/admin/cluster/policy".into(),
        "/clusters/edge/v1/admin/cluster/networks".into(),
        "/v1/admin/iam/tokens".into(),
        "/ca.pem".into(),
    ];
    (paths.into_iter().chain([cluster, kubernetes, pool, waiting.path]).collect(), token["token"].clone())
}

/// What is worked out, or made anew for each reply, may differ between versions.
fn stored_part(server: &Server, token: &Value, path: &str) -> Value {
    fn strip(value: &mut Value) {
        if let Some(fields) = value.as_object_mut() {
            let passing =
                ["validations_info", "status_info", "download_url", "expires_at", "checked_in_at", "timestamp"];
            fields.retain(|name, _| !passing.contains(&name.as_str()));
            fields.values_mut().for_each(strip);
        }
        value.as_array_mut().into_iter().flatten().for_each(strip);
    }
    let reply = send(server.anonymous("GET", path).bearer_auth(token.as_str().unwrap()));
    let mut value = Some(reply.expect(200)).filter(|value| !value.is_null()).unwrap_or_else(|| reply.text().into());
    strip(&mut value);
    value
}

/// A later version may add fields.
#[track_caller]
fn assert_holds(now: &Value, then: &Value, path: &str) {
    match (now, then) {
        (_, Value::Object(fields)) => {
            fields.iter().for_each(|(name, it)| assert_holds(&now[name], it, &format!("{path}.{name}")))
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_holds(now, then, path));
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

/// `database` gives PostgreSQL, or nothing for SQLite.
pub fn open_all(database: impl Fn() -> Option<Postgres>) {
    for format in 1..=formwork_store::FORMAT {
        let then: Value = serde_json::from_slice(&fs::read(fixture(format, "json")).unwrap()).unwrap();
        let postgres = database();
        let url = postgres.as_ref().map(Postgres::url).unwrap_or_default();
        let mut server = Server::new(&[("FORMWORK_SECRET_KEY", KEY), ("FORMWORK_DATABASE", &url)]);
        let mut restore = Command::new(FORMWORK);
        restore
            .arg("restore")
            .arg(fixture(format, "db"))
            .args(["--database", &url, "--data-dir"])
            .arg(server.data_dir());
        assert!(restore.env("FORMWORK_SECRET_KEY", KEY).status().unwrap().success());
        server.restart();
        for (path, reply) in then["replies"].as_object().unwrap() {
            assert_holds(&stored_part(&server, &then["token"], path), reply, path);
        }
    }
}

#[test]
fn every_earlier_format_opens_whole() {
    if let Ok(format) = std::env::var("FORMWORK_NEW_FIXTURE") {
        let (server, format) = (Server::start(&[("FORMWORK_SECRET_KEY", KEY)]), format.parse().unwrap());
        let (paths, token) = fill(&server);
        let replies: Map<_, _> =
            paths.into_iter().map(|path| (path.clone(), stored_part(&server, &token, &path))).collect();
        says(&server, &format!("backup {}", fixture(format, "db").display()));
        fs::write(fixture(format, "json"), format!("{:#}\n", json!({"token": token, "replies": replies}))).unwrap();
    }
    open_all(|| None);
}

#[test]
fn a_backup_of_a_running_server_names_its_key_and_restores_only_with_it() {
    let (server, mut restored) = (Server::start(&[]), Server::new(&[]));
    let (paths, token) = fill(&server);
    let key_id = shows(&server, "backup monday.db")["key_id"].as_str().unwrap().to_owned();
    refuses(&server, "backup monday.db", 1, "never replaces");
    refuses(&server, "restore monday.db", 1, "another server is using");

    let restore = format!("restore monday.db --data-dir {}", restored.data_dir().display());
    refuses(&server, &restore, 1, &format!("needs the key {key_id}"));
    fs::write(server.dir.path().join("other.key"), KEY).unwrap();
    refuses(&server, &format!("{restore} --key-file other.key"), 1, &format!("encrypted with the key {key_id}"));
    says(&server, &format!("{restore} --key-file data/secret.key"));
    refuses(&server, &restore, 1, "holds data already");
    restored.restart();
    assert_eq!(restored.token, server.token);
    for path in paths {
        assert_eq!(stored_part(&restored, &token, &path), stored_part(&server, &token, &path), "{path}");
    }
}
