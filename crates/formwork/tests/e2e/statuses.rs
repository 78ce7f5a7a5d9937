//! The statuses that clients of the installer API branch on, and the paths as they write them.

use ring::signature::Ed25519KeyPair;
use serde_json::{Value, json};

use crate::{
    access::{Agent, HOST, single_node},
    machine::Machine,
    open_requests::Open,
    policies::User,
    server::{PULL_SECRET, Server, id, send},
};

#[test]
fn refusals_have_the_statuses_that_clients_expect() {
    let server = Server::start(&[]);
    let [cluster, infra_env] = single_node(&server);
    let machine = Machine::boot(&server, &infra_env, 1);
    machine.round();
    let choose = |ids: &[&str], name: &str| {
        let choices: Vec<Value> = ids.iter().map(|id| json!({"id": id, "role": "install"})).collect();
        server.patch(&machine.path, json!({"disks_selected_config": choices, "host_name": name}))
    };
    assert_eq!(choose(&["/dev/sdq"], "a").expect(409)["errors"][0]["field"], "disks_selected_config[0].id");
    choose(&["/dev/sda", "/dev/sda"], "a").expect(409);
    choose(&["/dev/sdq"], "not a name").expect(400);

    for (cidr, code) in [
        ("10.256.0.0/16", json!("400")),
        ("fd00:::1/64", json!("400")),
        ("10.0.0/16", json!(400)),
        ("10.0.0.0/33", json!(400)),
    ] {
        assert_eq!(server.patch(&cluster, json!({"service_networks": [{"cidr": cidr}]})).expect(400)["code"], code);
    }
    server.delete(&format!("{cluster}/manifests?file_name=absent.yaml")).expect(200);
    server.post("/v2/infra-envs", json!({"name": "a", "pull_secret": PULL_SECRET, "cluster_id": HOST})).expect(404);
    for query in ["controller".into(), format!("host&host_id={HOST}")] {
        server.get(&format!("{cluster}/logs?logs_type={query}")).expect(409);
    }
    server.get(&format!("{cluster}/logs?host_id={}", id(&cluster))).expect(404);
}

#[test]
fn an_untidy_path_reaches_its_route_and_is_checked_as_that_route() {
    let server = Server::start(&[]);
    let own = server.cluster(json!({}));
    let other = server.cluster(json!({}));
    for path in
        ["/v2/clusters//default-config", "/v2/clusters/?with_hosts=true", "/api/assisted-install/v2/infra-envs/"]
    {
        server.get(path).expect(200);
        send(server.anonymous("GET", path)).expect(401);
    }
    let User(_, token) = User::new(&server, json!({"name": "bound", "policies": ["admin"], "cluster": id(&own)}));
    let status = |path: &str| Open::new(&server, "GET", path, &format!("Authorization: {token}")).status();
    assert_eq!(status(&format!("{other}/../{}/.", id(&own))), 200);
    assert_eq!(status(&format!("{own}/../{}", id(&other))), 403);
    assert_eq!(status("/v2/../v1/admin/releases"), 404);

    let pool = server.infra_env("", json!({"openshift_version": "1.34", "pull_secret": null}));
    let agent = Agent(&server, Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap());
    agent.call("POST", &format!("{pool}/hosts/"), &server.hosts_token(&pool), json!({"host_id": HOST})).expect(201);
    agent.call("GET", &format!("{pool}//hosts/{HOST}/instructions"), "", Value::Null).expect(200);

    let link = server.get(&format!("{own}/downloads/files-presigned?file_name=logs")).expect(200)["url"].clone();
    send(server.anonymous("GET", link.as_str().unwrap())).expect(200);
    send(server.anonymous("GET", &link.as_str().unwrap().replace("/logs?", "/logs/?"))).expect(403);
}
