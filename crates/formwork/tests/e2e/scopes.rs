//! An id in a body reaches no further than the token does.

use serde_json::{Value, json};

use crate::{
    access::single_node,
    machine::Machine,
    policies::User,
    server::{Server, id},
};

/// An event of the cluster, the infra-env and the host at these paths; an empty one is left out.
fn event(paths: [&str; 3]) -> Value {
    let [cluster, infra_env, host] = paths.map(|path| (!path.is_empty()).then(|| id(path)));
    json!({"cluster_id": cluster, "infra_env_id": infra_env, "host_id": host,
           "severity": "info", "message": "posted", "event_time": "2026-01-01T00:00:00Z"})
}

#[test]
fn an_event_names_nothing_that_its_token_does_not_reach() {
    let server = Server::start(&[]);
    let [cluster, infra_env] = single_node(&server);
    let [other_cluster, other_infra_env] = single_node(&server);
    let pool = server.infra_env("", json!({}));
    let sibling = server.infra_env(&cluster, json!({}));
    let host = Machine::boot(&server, &infra_env, 1).path;
    let other_host = Machine::boot(&server, &other_infra_env, 2).path;
    let hosts = User(&server, server.hosts_token(&infra_env));
    let bound = User::new(&server, json!({"name": "bound", "policies": ["installer"], "cluster": id(&cluster)}));
    for user in [&hosts, &bound] {
        for (paths, status) in [
            ([&*cluster, &infra_env, &host], 201),
            ([&cluster, "", &host], 201),
            (["", &infra_env, ""], 201),
            ([&cluster, &other_infra_env, ""], 403),
            ([&cluster, &pool, ""], 403),
            ([&cluster, "", &other_host], 403),
            ([&cluster, &infra_env, &other_host], 403),
            (["", &infra_env, &other_host], 403),
            ([&other_cluster, &infra_env, &host], 403),
        ] {
            assert_eq!(user.call("POST", "/v2/events", event(paths)).status, status, "{paths:?}");
        }
    }
    hosts.call("POST", "/v2/events", event([&cluster, &sibling, ""])).expect(403);
}

#[test]
fn a_pools_token_does_not_register_a_host_that_a_cluster_has_taken() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let pool = server.infra_env("", json!({"name": "pool"}));
    let machine = Machine::boot(&server, &pool, 1);
    machine.round();
    let statements = json!([{"effect": "allow", "actions": ["cluster:*"], "resources": ["infra-env/pool"]}]);
    let user = User::allowed(&server, "pool", statements);
    let bind = format!("{}/actions/bind", machine.path);
    for target in [id(&cluster), id(&pool)] {
        user.call("POST", &bind, json!({"cluster_id": target})).expect(403);
    }
    server.post(&bind, json!({"cluster_id": id(&cluster)})).expect(200);
    user.call("POST", &format!("{pool}/hosts"), json!({"host_id": id(&machine.path)})).expect(403);
    user.call("POST", &format!("{pool}/hosts"), json!({"host_id": id(&pool)})).expect(201);
}
