//! Who may call what, and what never leaves the server in the clear.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use formwork_api::node::signature::{KEY_HEADER, SIGNATURE_HEADER, STAMP_HEADER, Stamp, signed_text};
use formwork_client::{Client, Trust};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use crate::{
    machine::{Machine, work_until},
    server::{FORMWORK, Reply, Server, block_on, eventually, id, send},
};

pub const HOST: &str = "00000000-0000-4000-8000-000000000001";

/// Each operation of the served documents: its id, method, a path to call it at, and its description.
pub fn operations(server: &Server, [cluster, infra_env]: [&str; 2]) -> Vec<(String, String, String, Value)> {
    let document = send(server.anonymous("GET", "/openapi.json")).expect(200);
    let kubernetes = server.get("/openapi/v3/apis/config.openshift.io/v1").expect(200);
    let mut operations = Vec::new();
    for (path, methods) in [&document, &kubernetes].into_iter().flat_map(|it| it["paths"].as_object().unwrap()) {
        let path = path.replace("{cluster_id}", id(cluster)).replace("{cluster}", id(cluster));
        let path = path.replace("{infra_env_id}", id(infra_env)).replace("{host_id}", HOST).replace(['{', '}'], "");
        for (method, operation) in methods.as_object().unwrap().iter().filter(|(key, _)| *key != "parameters") {
            let name = operation["operationId"].as_str().unwrap().to_owned();
            operations.push((name, method.to_uppercase(), path.clone(), operation.clone()));
        }
    }
    operations
}

pub fn single_node(server: &Server) -> [String; 2] {
    let cluster = server.cluster(json!({"control_plane_count": 1}));
    [cluster.clone(), server.infra_env(&cluster, json!({}))]
}

#[test]
fn every_route_that_is_not_declared_public_refuses_a_stranger_and_another_infra_envs_hosts() {
    let server = Server::start(&[]);
    let ([cluster, infra_env], [_, other]) = (single_node(&server), single_node(&server));
    Machine::boot(&server, &infra_env, 1);
    let (foreign, mut installer_operations) = (server.hosts_token(&other), 0);
    for (name, method, path, operation) in operations(&server, [&cluster, &infra_env]) {
        installer_operations += usize::from(path.starts_with("/v2/"));
        if operation["security"] == json!([]) {
            assert_eq!(method, "GET", "{name} is public");
            continue;
        }
        assert_eq!(send(server.anonymous(&method, &path)).status, 401, "{name}");
        assert_eq!(send(server.anonymous(&method, &path).bearer_auth("fw_guess")).status, 401, "{name}");
        let event = json!({"cluster_id": id(&cluster), "severity": "info", "message": "", "event_time": "2026-01-01T00:00:00Z"});
        let status = send(server.anonymous(&method, &path).header("X-Secret-Key", &foreign).json(&event)).status;
        assert!(status == 403 || (status == 401 && path.starts_with("/v1/nodes/")), "{name} answered {status}");
    }
    assert_eq!(installer_operations, 81);
}

#[test]
fn the_admin_token_is_private_and_is_taken_with_or_without_bearer() {
    let server = Server::start(&[]);
    for (path, mode) in [("", 0o700), ("admin.token", 0o600), ("secret.key", 0o600)] {
        assert_eq!(fs::metadata(server.data_dir().join(path)).unwrap().permissions().mode() & 0o777, mode, "{path}");
    }
    assert!(server.log().contains("admin.token") && !server.log().contains(&server.token));
    for header in [server.token.clone(), format!("Bearer {}", server.token), format!("bearer  {}", server.token)] {
        send(server.anonymous("GET", "/api/assisted-install/v2/clusters").header("Authorization", header)).expect(200);
    }
}

#[test]
fn a_hosts_token_does_a_hosts_work_only_and_can_be_revoked() {
    let server = Server::start(&[]);
    let [cluster, infra_env] = single_node(&server);
    let machine = Machine::boot(&server, &infra_env, 1);
    machine.call("GET", &cluster, Value::Null).expect(200);
    machine.call("PATCH", &cluster, json!({"tags": "a"})).expect(403);
    machine.call("GET", "/v2/clusters", Value::Null).expect(403);
    server.post(&format!("{infra_env}/regenerate-signing-key"), json!({})).expect(204);
    machine.call("GET", &cluster, Value::Null).expect(401);
}

pub struct Agent<'a>(pub &'a Server, pub Ed25519KeyPair);

impl Agent<'_> {
    pub fn call(&self, method: &str, path: &str, token: &str, body: Value) -> Reply {
        send(self.signed(stamp_of(jiff::Timestamp::now()), method, path, body).header("X-Secret-Key", token))
    }

    pub fn signed(&self, stamp: Stamp, method: &str, path: &str, body: Value) -> formwork_client::RequestBuilder {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let signature = self.1.sign(&signed_text(stamp, method, path, body.as_bytes()));
        let request = self.0.anonymous(method, path).header(KEY_HEADER, STANDARD.encode(self.1.public_key()));
        request.header(STAMP_HEADER, stamp.to_string()).header(SIGNATURE_HEADER, STANDARD.encode(signature)).body(body)
    }
}

pub fn stamp_of(time: jiff::Timestamp) -> Stamp {
    Stamp { time, nonce: uuid::Uuid::new_v4() }
}

#[test]
fn an_agent_that_floods_is_refused_alone() {
    let server = Server::start(&[]);
    let infra_env = server.infra_env("", json!({"openshift_version": "1.34", "pull_secret": null}));
    let (agent, hosts) =
        (Agent(&server, Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap()), format!("{infra_env}/hosts"));
    agent.call("POST", &hosts, &server.hosts_token(&infra_env), json!({"host_id": HOST})).expect(201);
    let poll = |query: &str| agent.call("GET", &format!("{hosts}/{HOST}/instructions{query}"), "", Value::Null);
    let held = format!("?after={}", poll("").expect(200)["cursor"].as_str().unwrap());
    let (sender, replies) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        (0..33).for_each(|_| drop(scope.spawn(|| sender.send(poll(&held).status))));
        assert_eq!(replies.recv(), Ok(429));
        Machine::boot(&server, &server.infra_env("", json!({})), 2).round();
    });
    assert_eq!(replies.try_iter().collect::<Vec<_>>(), [200; 32]);
}

#[test]
fn a_host_with_a_key_is_that_key_alone() {
    let server = Server::start(&[]);
    let infra_env = server.infra_env("", json!({"openshift_version": "1.34", "pull_secret": null}));
    let [own, other] = [1, 2].map(|seed| Agent(&server, Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()));
    let (token, hosts) = (server.hosts_token(&infra_env), format!("{infra_env}/hosts"));
    let (steps, spec) = (format!("{hosts}/{HOST}/instructions"), format!("/v1/nodes/{}/{HOST}/spec", id(&infra_env)));
    own.call("POST", &hosts, "", json!({"host_id": HOST})).expect(401);
    own.call("POST", &hosts, &token, json!({"host_id": HOST})).expect(201);

    // The key outlives the token, but makes no new hosts.
    own.call("GET", &steps, "", Value::Null).expect(200);
    own.call("POST", &hosts, "", json!({"host_id": HOST})).expect(201);
    own.call("POST", &hosts, "", json!({"host_id": HOST.replace('1', "2")})).expect(401);
    own.call("GET", &format!("{infra_env}/hosts"), "", Value::Null).expect(401);

    send(server.anonymous("GET", &steps).header("X-Secret-Key", &token)).expect(403);
    server.get(&spec).expect(401);
    other.call("GET", &spec, &token, Value::Null).expect(403);
    let forged = server.anonymous("GET", &spec).header(KEY_HEADER, STANDARD.encode(own.1.public_key()));
    let stamp = stamp_of(jiff::Timestamp::now());
    let signature = STANDARD.encode(other.1.sign(&signed_text(stamp, "GET", &spec, b"")));
    send(forged.header(STAMP_HEADER, stamp.to_string()).header(SIGNATURE_HEADER, signature)).expect(401);

    let refusal = other.call("POST", &hosts, &token, json!({"host_id": HOST})).expect(403);
    let fingerprint = refusal["message"].as_str().unwrap().rsplit(' ').next().unwrap().trim_end_matches('`');
    server
        .post(
            &format!("/v1/admin/infra-envs/{}/hosts/{HOST}/approve-key", id(&infra_env)),
            json!({"fingerprint": fingerprint}),
        )
        .expect(204);
    other.call("GET", &steps, "", Value::Null).expect(200);
    own.call("GET", &steps, &token, Value::Null).expect(403);
}

#[test]
fn a_link_fetches_one_file_until_it_expires() {
    let mut server = Server::start(&[]);
    let [cluster, infra_env] = single_node(&server);
    let machines = [Machine::boot(&server, &infra_env, 1)];
    work_until(&machines, &cluster, "ready");
    let for_password = format!("{cluster}/downloads/credentials-presigned?file_name=kubeadmin-password");
    server.get(&for_password).expect(409);
    server.post(&format!("{cluster}/actions/install"), json!({})).expect(202);
    work_until(&machines, &cluster, "installing");

    let link = |server: &Server, path: &str| server.get(path).expect(200)["url"].as_str().unwrap().to_owned();
    let url = link(&server, &for_password);
    let password = server.get(&format!("{cluster}/downloads/credentials?file_name=kubeadmin-password")).text();
    assert_eq!(send(server.anonymous("GET", &url)).text(), password);
    send(server.anonymous("GET", &url.replace("=kubeadmin-password", "=kubeconfig"))).expect(403);
    send(server.anonymous("GET", &format!("{url}&file_name=kubeconfig"))).expect(403);
    for query in ["master.ign", "logs", "manifests&additional_name=openshift/50-masters-chrony-configuration.yaml"] {
        let url = link(&server, &format!("{cluster}/downloads/files-presigned?file_name={query}"));
        assert_eq!(send(server.anonymous("GET", &url)).status, 200, "{query}");
    }

    server.restart_with(&[("IMAGE_EXPIRATION_TIME", "1s")]);
    let brief = link(&server, &for_password);
    eventually("the link has expired", || {
        send(server.anonymous("GET", &brief)).text().contains("has expired").then_some(())
    });
    assert_eq!(send(server.anonymous("GET", &url)).text(), password, "a link outlives a restart");
    server.restart_with(&[("STORAGE", "filesystem")]);
    server.get(&for_password).expect(400);
}

#[test]
fn no_secret_is_on_disk_or_in_the_log_in_the_clear() {
    let server = Server::start(&[("LOG_LEVEL", "debug")]);
    let cluster =
        server.cluster(json!({"control_plane_count": 1, "http_proxy": "http://someone:hunter2@proxy.example.com"}));
    let machines = [Machine::boot(&server, &server.infra_env(&cluster, json!({})), 1)];
    work_until(&machines, &cluster, "ready");
    server.post(&format!("{cluster}/actions/install"), json!({})).expect(202);
    work_until(&machines, &cluster, "installing");
    let password = server.get(&format!("{cluster}/downloads/credentials?file_name=kubeadmin-password")).text();

    let stored =
        ["formwork.db", "formwork.db-wal"].map(|name| fs::read(server.data_dir().join(name)).unwrap()).concat();
    let events = server.get(&format!("/v2/events?cluster_id={}", id(&cluster))).text();
    let everything = [
        String::from_utf8_lossy(&stored).into_owned(),
        server.log(),
        events,
        server.get(&format!("{cluster}/logs")).text(),
    ]
    .concat();
    assert!(everything.contains("Cluster demo was created"), "events are not encrypted, so this reads the right bytes");
    for secret in ["c29tZW9uZTpodW50ZXIy", "hunter2", password.trim(), "client-key-data", &server.token] {
        assert!(!everything.contains(secret), "{secret}");
    }
}

#[test]
fn tls_is_trusted_by_its_pin_which_survives_a_restart() {
    let mut server = Server::start(&[("SERVE_HTTPS", "true")]);
    let enrolment =
        server.get(&format!("/v1/admin/infra-envs/{}/enrolment", id(&server.infra_env("", json!({}))))).expect(200);
    server.restart();
    let list = |pin: &str| {
        block_on(async {
            Client::new(&server.url, Some(server.token.clone()), Trust::Pin(pin.into()))
                .await?
                .get::<Value>("/v2/clusters")
                .await
        })
    };
    assert_eq!(list(enrolment["ca_pin"].as_str().unwrap()).unwrap(), json!([]));
    assert!(
        list(&format!("sha256:{}", "0".repeat(64))).unwrap_err().to_string().starts_with("cannot trust the server")
    );
}

#[test]
fn settings_that_cannot_be_used_stop_the_server_and_are_all_named() {
    let dir = tempfile::TempDir::new().unwrap();
    let mut serve = Command::new(FORMWORK);
    serve.args(["serve", "--listen", "127.0.0.1:0", "--tls", "on", "--data-dir"]).arg(dir.path());
    let wrong = [
        ("AUTH_TYPE", "rhsso"),
        ("SERVICE_BASE_URL", "http://installer.example.com"),
        ("RELEASE_IMAGES", "[{}]"),
        ("INSTALLATION_TIMEOUT", "soon"),
        ("DISABLED_HOST_VALIDATIONS", "ntp-sync"),
    ];
    let output = serve.env_clear().envs(wrong).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && wrong.iter().all(|(name, _)| said.contains(name)), "{said}");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn with_authentication_off_anyone_is_the_administrator() {
    let server = Server::start(&[("AUTH_TYPE", "none")]);
    send(server.anonymous("GET", "/v2/clusters")).expect(200);
    assert!(server.token.is_empty() && server.log().contains("authentication is off"));
}
