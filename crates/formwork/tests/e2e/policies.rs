//! API tokens, and what their policies let them do.

use serde_json::{Value, json};

use crate::{
    access::{operations, single_node},
    cli::{refuses, says},
    machine::Machine,
    server::{PULL_SECRET, Reply, Server, eventually, id, send},
};

const TOKENS: &str = "/v1/admin/iam/tokens";

pub struct User<'a>(pub &'a Server, pub String);

impl<'a> User<'a> {
    pub fn new(server: &'a Server, request: Value) -> Self {
        Self(server, server.post(TOKENS, request).expect(201)["token"].as_str().unwrap().into())
    }

    pub fn allowed(server: &'a Server, name: &str, statements: Value) -> Self {
        server.put(&format!("/v1/admin/iam/policies/{name}"), json!({"statements": statements})).expect(200);
        Self::new(server, json!({"name": name, "policies": [name]}))
    }

    pub fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        send(self.0.anonymous(method, path).bearer_auth(&self.1).json(&body))
    }

    pub fn get(&self, path: &str) -> Reply {
        self.call("GET", path, Value::Null)
    }

    fn column(&self, path: &str, field: &str) -> Vec<Value> {
        self.get(path).expect(200).as_array().unwrap().iter().map(|item| item[field].clone()).collect()
    }
}

#[test]
fn every_route_needs_its_own_action_on_its_own_cluster() {
    let server = Server::start(&[]);
    let ([cluster, infra_env], [other, _]) = (single_node(&server), single_node(&server));
    Machine::boot(&server, &infra_env, 1);
    let foreign = User::new(&server, json!({"name": "foreign", "policies": ["admin"], "cluster": id(&other)}));
    let all_but = User::allowed(&server, "all-but", json!([]));
    let mut checked = 0;
    for (name, method, path, operation) in operations(&server, [&cluster, &infra_env]) {
        let Some(action) = operation["x-formwork-action"].as_str() else { continue };
        let statements = json!([{"effect": "allow", "actions": ["*"]}, {"effect": "deny", "actions": [action]}]);
        server.put("/v1/admin/iam/policies/all-but", json!({"statements": statements})).expect(200);
        let refusal = all_but.call(&method, &path, json!({})).expect(403);
        assert!(refusal["message"].as_str().unwrap().contains(action), "{name}: {refusal}");
        let is_scoped = path.contains(id(&cluster)) || path.contains(id(&infra_env));
        if is_scoped || (!action.starts_with("cluster:") && action != "server:DescribeCatalog") {
            assert_eq!(foreign.call(&method, &path, json!({})).status, 403, "{name}");
        }
        checked += 1;
    }
    assert!(checked > 100);
}

#[test]
fn lists_and_unprefixed_routes_know_only_what_the_caller_may_see() {
    let server = Server::start(&[]);
    let [edge, prod] = ["edge-1", "prod"].map(|name| server.cluster(json!({"name": name})));
    let pool = server.infra_env("", json!({"name": "pool"}));
    let infra_env = server.infra_env(&edge, json!({}));
    server.infra_env(&prod, json!({}));
    let user =
        User::allowed(&server, "edge", json!([{"effect": "allow", "actions": ["*"], "resources": ["cluster/edge-*"]}]));
    assert_eq!(user.column("/v2/clusters", "name"), ["edge-1"]);
    assert_eq!(user.column("/v2/infra-envs", "id"), [id(&infra_env)]);
    let mut clusters_of_events = user.column("/v2/events", "cluster_id");
    clusters_of_events.dedup();
    assert_eq!(clusters_of_events, [id(&edge)]);
    assert!(user.column(&format!("/v2/events?infra_env_id={}", id(&pool)), "name").is_empty());
    user.get(&format!("/v2/events?cluster_id={}", id(&prod))).expect(403);

    let operators = "/apis/config.openshift.io/v1/clusteroperators";
    server.get(operators).expect(400);
    user.get(operators).expect(200);
    assert_eq!(user.get(&format!("/clusters/prod{operators}")).expect(403)["reason"], "Forbidden");
    let refusal = user.get("/clusters/prod/v1/admin/cluster/diagnosis").expect(403);
    assert_eq!(
        (&refusal["code"], &refusal["details"]["action"]),
        (&json!("ACCESS_DENIED"), &json!("cluster:DescribeOperators"))
    );

    // What a body names is checked as what a path names is.
    let named = |name: &str| json!({"name": name, "openshift_version": "4.20", "pull_secret": PULL_SECRET});
    user.call("POST", "/v2/clusters", named("edge-2")).expect(201);
    user.call("POST", "/v2/clusters", named("core")).expect(403);
    let of_prod = json!({"name": "a", "pull_secret": PULL_SECRET, "cluster_id": id(&prod)});
    user.call("POST", "/v2/infra-envs", of_prod).expect(403);
    let event =
        json!({"cluster_id": id(&prod), "severity": "info", "message": "", "event_time": "2026-01-01T00:00:00Z"});
    user.call("POST", "/v2/events", event).expect(403);
}

#[test]
fn a_viewer_reads_no_credential() {
    let server = Server::start(&[]);
    let proxy = "http://someone:hunter2@proxy.example.com";
    let cluster = server.cluster(json!({"http_proxy": proxy}));
    let ignition =
        json!({"ignition": {"version": "3.1.0"}, "passwd": {"users": [{"name": "a", "passwordHash": "hunter2"}]}});
    let fields = json!({"proxy": {"http_proxy": proxy}, "ignition_config_override": ignition.to_string()});
    let infra_env = server.infra_env(&cluster, fields);
    Machine::boot(&server, &infra_env, 1);
    let host = &server.get(&cluster).expect(200)["hosts"][0];
    let host = format!("{infra_env}/hosts/{}", host["id"].as_str().unwrap());
    server.patch(&format!("{host}/ignition"), json!({"config": ignition.to_string()})).expect(201);
    assert!([&cluster, &infra_env, &host].iter().all(|path| server.get(path).text().contains("hunter2")));

    let viewer = User::new(&server, json!({"name": "grafana", "policies": ["viewer"]}));
    let all = operations(&server, [&cluster, &infra_env]).into_iter().filter(|it| it.1 == "GET").map(|it| it.2);
    let is_fixed = |path: &str| path.ends_with("openapi.json") || path == "/program";
    for path in all.chain([host, "/v2/clusters?with_hosts=true".into()]).filter(|path| !is_fixed(path)) {
        let text = viewer.get(&path).text();
        assert!(["hunter2", "c29tZW9uZTpodW50ZXIy", "eyJhbGci"].iter().all(|it| !text.contains(it)), "{path}: {text}");
    }
    assert_eq!(viewer.get(&cluster).expect(200)["http_proxy"], "http://proxy.example.com");
    viewer.get(&format!("{cluster}/downloads/credentials?file_name=kubeconfig")).expect(403);
    viewer.call("DELETE", &cluster, Value::Null).expect(403);
}

#[test]
fn a_clusters_policy_grants_and_denies_and_a_new_name_escapes_nothing() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({"name": "prod"}));
    let guest = User::new(&server, json!({"name": "guest"}));
    let operator = User::allowed(
        &server,
        "operator",
        json!([{"effect": "allow", "actions": ["cluster:*"]},
               {"effect": "deny", "actions": ["cluster:GetCredentials"], "resources": ["cluster/prod"]}]),
    );
    guest.get(&cluster).expect(403);
    let put = |statements: Value| server.put("/v1/admin/cluster/policy", json!({"statements": statements}));
    let wrong = put(json!([{"effect": "allow", "actions": ["iam:CreateToken"], "principals": ["*"]}])).expect(400);
    assert_eq!(
        (&wrong["issues"][0]["code"], &wrong["issues"][0]["action"]),
        (&json!("ACTION_NOT_APPLICABLE"), &json!("iam:CreateToken"))
    );
    put(json!([{"effect": "allow", "actions": ["cluster:Describe*"], "principals": ["guest"]},
               {"effect": "deny", "actions": ["cluster:DeleteCluster"], "principals": ["*"]}]))
    .expect(200);
    assert_eq!(guest.column("/v2/clusters", "name"), ["prod"]);
    operator.call("DELETE", &cluster, Value::Null).expect(403);
    operator.call("PATCH", &cluster, json!({"name": "mine"})).expect(403);

    // A change that has no event of its own gets one.
    operator.call("PUT", &format!("{cluster}/ui-settings"), json!("wide")).expect(200);
    let last = &server.get(&format!("/v2/events?cluster_id={}&order=descending", id(&cluster))).expect(200)[0];
    assert_eq!(
        (&last["actor"], &last["message"]),
        (&json!("operator"), &json!("operator called V2UpdateClusterUISettings."))
    );
    server.delete(&cluster).expect(204);
}

#[test]
fn a_token_works_until_it_expires_or_is_rotated_or_revoked() {
    let mut server = Server::start(&[]);
    let status = |server: &Server, token: &str| User(server, token.trim().into()).get("/v2/clusters").status;
    let policy = "statements:\r\n- {effect: allow, actions: ['cluster:DescribeCluster']}\r\n";
    std::fs::write(server.dir.path().join("policy.yaml"), policy).unwrap();
    says(&server, "policy put readers -f policy.yaml");
    refuses(&server, "token create ci --policy reader", 1, "did you mean readers?");
    let first = says(&server, "token create ci --policy readers --expires-in 30d");
    refuses(&server, "token create ci", 1, "already");
    refuses(&server, "policy delete readers", 1, "used by the tokens ci");
    refuses(&server, "policy put viewer -f policy.yaml", 1, "built in");
    let brief = says(&server, "token create brief --policy viewer --expires-in 1s");
    eventually("the token has expired", || (status(&server, &brief) == 401).then_some(()));

    server.restart();
    assert_eq!(status(&server, &first), 200);
    let second = says(&server, "token rotate ci");
    assert_eq!([status(&server, &first), status(&server, &second)], [401, 200]);
    assert!(!says(&server, "token list -o json").contains("fw_"));
    says(&server, "token revoke ci");
    assert_eq!(status(&server, &second), 401);

    refuses(&server, "token revoke admin", 1, "rotate it");
    let admin = says(&server, "token rotate admin");
    assert_eq!(status(&server, &server.token), 401);
    says(&server, "policy delete readers");
    std::fs::remove_file(server.data_dir().join("admin.token")).unwrap();
    server.restart();
    assert_eq!(server.token, admin.trim());
}
