//! What there may be only one of stays one, however many ask for it at once.

use std::{fs, sync::Barrier, thread};

use serde_json::json;

use crate::{
    cli::formwork,
    server::{PULL_SECRET, Server},
};

/// What `ask` gives for two callers at each server, who start together; in order.
fn at_once<T: Ord + Send>(servers: [&Server; 2], ask: impl Fn(&Server) -> T + Sync) -> Vec<T> {
    let start = Barrier::new(4);
    let mut outcomes: Vec<T> = thread::scope(|scope| {
        let call = |server| {
            let ask = &ask;
            let start = &start;
            scope.spawn(move || {
                start.wait();
                ask(server)
            })
        };
        let callers: Vec<_> = servers.repeat(2).into_iter().map(call).collect();
        callers.into_iter().map(|caller| caller.join().unwrap()).collect()
    });
    outcomes.sort();
    outcomes
}

pub fn race(servers: [&Server; 2]) {
    let count = |collection: &str, name: &str| {
        servers[0].get(collection).expect(200).as_array().unwrap().iter().filter(|it| it["name"] == name).count()
    };
    let definition = |name: &str| json!({"cluster": {"name": name, "version": "4.20", "domain": "example.com", "pull_secret": PULL_SECRET}});
    for round in 0..6 {
        let names = ["defined", "unique", "bare", "applied"].map(|way| format!("{way}-{round}"));
        let [defined, unique, bare, applied] = &names;
        let statuses = at_once(servers, |server| server.post("/v1/admin/clusters", definition(defined)).status);
        assert_eq!(statuses, [201, 409, 409, 409]);

        let request = json!({"name": unique, "openshift_version": "4.20", "pull_secret": PULL_SECRET});
        let statuses = at_once(servers, |server| server.post("/v2/clusters?unique=true", request.clone()).status);
        assert_eq!(statuses, [201, 409, 409, 409]);
        let cluster = servers[0].get("/v2/clusters").expect(200).as_array().unwrap().last().unwrap()["id"].clone();
        let request = json!({"name": unique, "pull_secret": PULL_SECRET, "cluster_id": cluster});
        let statuses = at_once(servers, |server| server.post("/v2/infra-envs?unique=true", request.clone()).status);
        assert_eq!(statuses, [201, 409, 409, 409]);

        servers[0].cluster(json!({"name": bare}));
        let path = format!("/clusters/{bare}/v1/admin/cluster/definition");
        assert_eq!(at_once(servers, |server| server.put(&path, definition(bare)).status), [200; 4]);

        for server in servers {
            fs::write(server.dir.path().join("cluster.yaml"), definition(applied).to_string()).unwrap();
        }
        let outcomes = at_once(servers, |server| formwork(server, "apply -f cluster.yaml"));
        assert!(outcomes.iter().all(|outcome| outcome.0 == 0), "{outcomes:?}");

        for name in &names {
            assert_eq!([count("/v2/clusters", name), count("/v2/infra-envs", name)], [1, 1], "{name}");
        }
    }
}

#[test]
fn requests_at_once_make_one_cluster_of_a_name_and_one_infra_env_for_it() {
    let server = Server::start(&[]);
    race([&server, &server]);
}
