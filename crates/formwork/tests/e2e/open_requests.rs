//! A request that is open ends with its token, and holds nothing that others need before it has proven itself.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use formwork_api::node::signature::{KEY_HEADER, STAMP_HEADER};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use crate::{
    access::{Agent, HOST, stamp_of},
    machine::Machine,
    policies::User,
    server::{Server, block_on, id, send},
};

const OPERATORS: &str = "/apis/config.openshift.io/v1/clusteroperators";
const MIB: usize = 1 << 20;

/// A request of which only the head has been sent.
pub struct Open(pub BufReader<TcpStream>);

impl Open {
    pub fn new(server: &Server, method: &str, path: &str, headers: &str) -> Self {
        let mut stream = TcpStream::connect(server.url.strip_prefix("http://").unwrap()).unwrap();
        write!(stream, "{method} {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n{headers}\r\n\r\n").unwrap();
        Self(BufReader::new(stream))
    }

    /// The status is 100 if the server has made room for the body, and asks for it.
    fn with_body_of(server: &Server, method: &str, path: &str, header: &str, length: usize) -> Self {
        Self::new(server, method, path, &format!("{header}\r\nContent-Length: {length}\r\nExpect: 100-continue"))
    }

    pub fn status(&mut self) -> u16 {
        let mut head = (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let status = head.next().unwrap().split(' ').nth(1).unwrap().parse().unwrap();
        head.for_each(drop);
        status
    }
}

fn add_operator(server: &Server, name: &str) {
    let kind = json!({"apiVersion": "config.openshift.io/v1", "kind": "ClusterOperator", "metadata": {"name": name}, "spec": {}});
    server.post(OPERATORS, kind).expect(201);
}

/// Tokens are used at `watched`, and changed at `server`.
pub fn watches_and_long_polls_end(server: &Server, watched: &Server) {
    server.cluster(json!({}));
    let allowing = |action: &str| json!({"statements": [{"effect": "allow", "actions": [action]}]});
    server.put("/v1/admin/iam/policies/wide", allowing("cluster:*")).expect(200);
    let watch = |token: &str| {
        let reply = block_on(watched.anonymous("GET", &format!("{OPERATORS}?watch=true")).bearer_auth(token).send());
        reply.unwrap().error_for_status().unwrap()
    };
    let mut bystander = watch(&server.token);
    let deny = json!({"statements": [{"effect": "deny", "actions": ["cluster:Describe*"], "principals": ["denied"]}]});
    let ways: [(&str, u16, &dyn Fn() -> Value); 4] = [
        ("revoked", 401, &|| server.delete("/v1/admin/iam/tokens/revoked").expect(204)),
        ("rotated", 401, &|| server.post("/v1/admin/iam/tokens/rotated/rotate", Value::Null).expect(200)),
        ("denied", 403, &|| server.put("/v1/admin/cluster/policy", deny.clone()).expect(200)),
        ("narrowed", 403, &|| server.put("/v1/admin/iam/policies/wide", allowing("cluster:GetLogs")).expect(200)),
    ];
    for (name, status, end) in ways {
        let User(_, token) = User::new(server, json!({"name": name, "policies": ["wide"]}));
        let revision = server.get("/v1/admin/cluster/revision").expect(200)["revision"].clone();
        let path = format!("/v1/admin/cluster/revision?after={revision}");
        let mut poll = Open::new(watched, "GET", &path, &format!("Authorization: {token}"));
        let stream = watch(&token);
        end();
        assert_eq!(poll.status(), status, "{name}");
        add_operator(server, &format!("after-{name}"));
        let text = block_on(stream.text()).unwrap();
        let last: Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
        assert!(last["type"] == "ERROR" && last["object"]["code"] == status, "{name}: {last}");
        assert!(!text.contains(&format!("after-{name}")), "{text}");
    }
    while !String::from_utf8_lossy(&block_on(bystander.chunk()).unwrap().unwrap()).contains("after-narrowed") {}
}

#[test]
fn a_watch_and_a_long_poll_end_when_their_token_is_revoked_rotated_or_narrowed() {
    let server = Server::start(&[]);
    watches_and_long_polls_end(&server, &server);
}

#[test]
fn a_watch_and_a_pages_feed_end_when_their_token_expires() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let revision = server.get("/v1/admin/cluster/revision").expect(200)["revision"].clone();
    let user = User::new(&server, json!({"name": "brief", "policies": ["viewer"], "expiresInSeconds": 3}));
    let feed = format!("/console/clusters/{}/revision?after={revision}", id(&cluster));
    let mut page = Open::new(&server, "GET", &feed, &format!("Authorization: {}", user.1));
    assert!(user.get(&format!("{OPERATORS}?watch=true")).text().contains("the token has expired"));
    assert_eq!(page.status(), 303);
}

#[test]
fn a_body_that_arrives_after_its_token_was_revoked_changes_nothing() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let User(_, token) = User::new(&server, json!({"name": "slow", "policies": ["installer"]}));
    let header = format!("Authorization: {token}\r\nContent-Type: multipart/form-data; boundary=x");
    let logs = format!("{cluster}/logs?logs_type=controller");
    let upload = "--x\r\nContent-Disposition: form-data; name=\"upfile\"\r\n\r\nlate\r\n--x--\r\n";
    let mut requests =
        [("PATCH", &cluster, r#"{"tags": "late"}"#), ("POST", &logs, upload)].map(|(method, path, body)| {
            let mut open = Open::with_body_of(&server, method, path, &header, body.len());
            assert_eq!(open.status(), 100);
            (open, body)
        });
    server.delete("/v1/admin/iam/tokens/slow").expect(204);
    for (open, body) in &mut requests {
        // The server may have hung up already.
        let _ = open.0.get_mut().write_all(body.as_bytes());
        let _ = open.0.read_to_end(&mut Vec::new());
    }
    assert!(!server.get(&cluster).text().contains("late\""));
    assert_ne!(server.get(&logs).status, 200);
}

#[test]
fn a_download_is_broken_off_when_its_token_is_revoked() {
    const SIZE: usize = 12;
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let content = STANDARD.encode(format!("a: {}", "x".repeat(MIB - 3)));
    for number in 0..SIZE {
        let manifest = json!({"file_name": format!("{number}.yaml"), "content": content});
        server.post(&format!("{cluster}/manifests"), manifest).expect(201);
    }
    let User(_, token) = User::new(&server, json!({"name": "slow", "policies": ["installer"]}));
    // It is larger than the sockets' buffers, so the server cannot have sent it all.
    let mut download = Open::new(&server, "GET", &format!("{cluster}/logs"), &format!("Authorization: {token}"));
    assert_eq!(download.status(), 200);
    server.delete("/v1/admin/iam/tokens/slow").expect(204);
    let mut rest = Vec::new();
    let _ = download.0.read_to_end(&mut rest);
    assert!(rest.len() < SIZE * MIB && !rest.ends_with(b"\r\n0\r\n\r\n"));
}

#[test]
fn a_stranger_gets_none_of_the_room_that_large_bodies_share() {
    let server = Server::start(&[]);
    let infra_env = server.infra_env("", json!({"openshift_version": "1.34", "pull_secret": null}));
    let agent = Agent(&server, Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap());
    let hosts = format!("{infra_env}/hosts");
    agent.call("POST", &hosts, &server.hosts_token(&infra_env), json!({"host_id": HOST})).expect(201);
    let replies = format!("{hosts}/{HOST}/instructions");
    let status =
        |method: &str, path: &str, header: &str| Open::with_body_of(&server, method, path, header, MIB).status();
    let claim = |key: &str| format!("{KEY_HEADER}: {key}\r\n{STAMP_HEADER}: {}", stamp_of(jiff::Timestamp::now()));
    for key in ["nonsense".into(), STANDARD.encode([7; 32])] {
        assert_eq!(status("POST", &replies, &claim(&key)), 401);
    }
    assert_eq!(status("GET", "/health", "Accept: */*"), 413);
    let User(_, viewer) = User::new(&server, json!({"name": "viewer", "policies": ["viewer"]}));
    assert_eq!(status("POST", "/v1/admin/clusters", &format!("Authorization: {viewer}")), 403);

    // A host's key is no secret. Whoever names it gets that host's share, of other room.
    let large = json!({"step_type": "logs-gather", "output": "x".repeat(MIB)});
    agent.call("POST", &replies, "", large).expect(204);
    let known = claim(&STANDARD.encode(agent.1.public_key()));
    let mut held: Vec<Open> = Vec::new();
    for expected in [100].into_iter().chain([429; 8]) {
        held.push(Open::with_body_of(&server, "POST", &replies, &known, 16 * MIB));
        assert_eq!(held.last_mut().unwrap().status(), expected);
    }
    let padded = format!("{{}}{}", " ".repeat(MIB));
    send(server.request("PATCH", &infra_env).body(padded)).expect(201);
}

#[test]
fn a_download_with_an_infra_envs_token_is_broken_off_when_its_key_is_replaced() {
    const HOSTS: u8 = 3;
    let server = Server::start(&[]);
    let infra_env = server.infra_env("", json!({}));
    for number in 0..HOSTS {
        let mut machine = Machine::boot(&server, &infra_env, number);
        machine.inventory["system_vendor"]["serial_number"] = json!("x".repeat(6 * MIB));
        machine.round();
    }
    let header = format!("X-Secret-Key: {}", server.hosts_token(&infra_env));
    let mut download = Open::new(&server, "GET", &format!("{infra_env}/hosts"), &header);
    assert_eq!(download.status(), 200);
    server.post(&format!("{infra_env}/regenerate-signing-key"), Value::Null).expect(204);
    let mut rest = Vec::new();
    let _ = download.0.read_to_end(&mut rest);
    assert!(rest.len() < usize::from(HOSTS) * 6 * MIB && !rest.ends_with(b"\r\n0\r\n\r\n"));
}
