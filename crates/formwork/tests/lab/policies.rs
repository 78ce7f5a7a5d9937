//! NetworkPolicies, between pods on the first and the last node, in every address family of the cluster.

use std::{fs, net::IpAddr, net::SocketAddr};

use formwork_lab::OUTSIDE;
use serde_json::{Value, json};

use crate::rig::{Rig, Seen, assert_says, condition, eventually, holds, run};

const SERVE: &str = "echo ok > /index.html; httpd -p 8081 -h /; exec httpd -f -p 8080 -h /";

pub fn apply(rig: &Rig, objects: &[Value]) {
    let path = rig.dir.join("policies.json");
    fs::write(&path, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()).unwrap();
    // kubectl would split the path at its comma.
    eventually("the objects are taken", || {
        let file = fs::File::open(&path).unwrap();
        run(rig.open().command(OUTSIDE, "kubectl").args(["apply", "--filename", "-"]).stdin(file))
    });
}

/// It runs `first`, and then answers on the ports 8080, named web, and 8081.
fn pod(namespace: &str, name: &str, node: &str, first: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": {"app": name}},
        "spec": {"nodeName": node, "terminationGracePeriodSeconds": 1, "containers": [{
            "name": "main",
            "image": "localhost/busybox:test",
            "imagePullPolicy": "Never",
            "args": ["sh", "-c", format!("/bin/busybox --install -s /bin; {first}; {SERVE}")],
            "ports": [{"name": "web", "containerPort": 8080}],
            "readinessProbe": {"httpGet": {"port": 8081}, "periodSeconds": 1},
        }]},
    })
}

fn policy(name: &str, spec: Value) -> Value {
    let metadata = json!({"namespace": "vault", "name": name});
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec})
}

/// Once it is Ready, which its kubelet finds out through the policies.
fn addresses(rig: &Rig, pod: &str) -> Vec<IpAddr> {
    let (namespace, name) = pod.split_once('/').unwrap();
    eventually(&format!("{pod} is Ready"), || {
        let found = rig.kubectl(&format!("get pod {name} --namespace {namespace} --output json"))?;
        let found: Value = serde_json::from_str(&found).unwrap();
        holds(condition(&found, "Ready")["status"] == "True", &found["status"])?;
        Ok(found["status"]["podIPs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["ip"].as_str().unwrap().parse().unwrap())
            .collect())
    })
}

fn at(addresses: &[IpAddr], port: u16) -> Vec<String> {
    addresses.iter().map(|&address| SocketAddr::new(address, port).to_string()).collect()
}

fn fetch(target: &str) -> String {
    format!("timeout 2 wget -qO /dev/null \"http://{target}\" 2> /dev/null && echo {target}")
}

fn reaches_only(rig: &Rig, pod: &str, open: &[String], closed: &[String]) -> Seen {
    let (namespace, name) = pod.split_once('/').unwrap();
    let script: String = open.iter().chain(closed).map(|target| format!("({}) & ", fetch(target))).collect();
    let said = rig.kubectl(&format!("exec --namespace {namespace} {name} -- sh -c '{script}wait'"))?;
    let reached: Vec<&str> = said.lines().collect();
    holds(reached.len() == open.len() && open.iter().all(|it| reached.contains(&it.as_str())), (pod, reached))
}

pub fn are_enforced(rig: &Rig) {
    let nodes = rig.nodes();
    let (first, last) = (&nodes[0], nodes.last().unwrap());
    let namespace = |name: &str| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"namespace": "vault", "name": "db"},
        "spec": {"selector": {"app": "db"}, "ports": [{"port": 80, "targetPort": "web"}]},
    });
    let pods = [("vault", "db", last), ("guests", "friend", first), ("guests", "stranger", last)];
    let pods = pods.map(|(namespace, name, node)| pod(namespace, name, node, "true"));
    apply(rig, &[&[namespace("vault"), namespace("guests"), service], &pods[..]].concat());
    let [db, friend, stranger] = ["vault/db", "guests/friend", "guests/stranger"].map(|pod| addresses(rig, pod));
    let db_web = [at(&db, 8080), vec!["db.vault.svc.cluster.local".into()]].concat();
    let all_of_db = [db_web.clone(), at(&db, 8081)].concat();
    eventually("without a policy all is open", || reaches_only(rig, "guests/stranger", &all_of_db, &[]));

    let guests = json!({"matchLabels": {"kubernetes.io/metadata.name": "guests"}});
    let friends = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["friend", "ally"]}]});
    let from_friends =
        json!({"from": [{"namespaceSelector": guests, "podSelector": friends}], "ports": [{"port": "web"}]});
    let deny = policy("deny", json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}));
    apply(
        rig,
        &[deny, policy("friends", json!({"podSelector": {"matchLabels": {"app": "db"}}, "ingress": [from_friends]}))],
    );
    let ingress_holds = || {
        reaches_only(rig, "guests/friend", &db_web, &at(&db, 8081))?;
        reaches_only(rig, "guests/stranger", &at(&friend, 8080), &all_of_db)
    };
    eventually("only the friend reaches the named port", ingress_holds);
    let others = [at(&friend, 8080), at(&stranger, 8080), vec!["db.vault.svc.cluster.local".into()]].concat();
    eventually("db reaches nothing, and resolves no name", || reaches_only(rig, "vault/db", &[], &others));

    let explained = rig.formwork("network explain guests/friend vault/db 8080").unwrap();
    assert!(explained.contains("Ingress is allowed by vault/friends"), "{explained}");
    assert_says(
        rig.formwork("network explain guests/stranger vault/db 8080"),
        &["dropped", "vault/deny, vault/friends"],
    );
    assert_says(rig.formwork("network explain vault/db dns 53/udp"), &["Egress is dropped"]);
    assert_says(rig.formwork("network explain vault/dbb dns 53"), &["there is no pod vault/dbb"]);

    let system = json!({"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}});
    let dns = json!({"to": [{"namespaceSelector": system}], "ports": [{"protocol": "UDP", "port": 53}]});
    let all_but_friend = friend.iter().map(|&address| {
        let everything = if address.is_ipv4() { "0.0.0.0/0" } else { "::/0" };
        json!({"ipBlock": {"cidr": everything, "except": [ipnet::IpNet::from(address)]}})
    });
    let range = json!({"to": all_but_friend.collect::<Value>(), "ports": [{"port": 8000, "endPort": 8080}]});
    let of_db = json!({"matchLabels": {"app": "db"}});
    apply(rig, &[policy("out", json!({"podSelector": of_db, "policyTypes": ["Egress"], "egress": [dns, range]}))]);
    let open = [at(&stranger, 8080), vec!["db.vault.svc.cluster.local".into()]].concat();
    let closed = [at(&stranger, 8081), at(&friend, 8080)].concat();
    eventually("db has DNS, its own Service and the block", || reaches_only(rig, "vault/db", &open, &closed));

    rig.kubectl("label pod stranger --namespace guests app=ally --overwrite").unwrap();
    eventually("a new label counts", || reaches_only(rig, "guests/stranger", &db_web, &at(&db, 8081)));
    rig.kubectl("label pod stranger --namespace guests app=stranger --overwrite").unwrap();
    eventually("so does its loss", ingress_holds);

    // A frozen agent, unlike a killed one, is not started again. The new pod tries at once, and says what it reached.
    rig.sh(last, "kill -STOP $(cat /run/lab/agent.pid)").unwrap();
    let newcomer = pod("vault", "new", last, &format!("{}; echo tried", fetch(&at(&stranger, 8080)[0])));
    apply(rig, &[newcomer]);
    let new = addresses(rig, "vault/new");
    assert_eq!(eventually("its log is read", || rig.kubectl("logs new --namespace vault")), "tried");
    reaches_only(rig, "guests/stranger", &at(&friend, 8080), &[at(&new, 8080), at(&db, 8080)].concat()).unwrap();
    rig.kill_agent(last);
    ingress_holds().unwrap();

    rig.sh(last, "nft delete table inet formwork-policy || iptables -t mangle -F FORWARD").unwrap();
    eventually("rules that another program has removed come back", ingress_holds);

    rig.kubectl("delete networkpolicies --all --namespace vault").unwrap();
    let everything = [all_of_db.clone(), at(&new, 8080)].concat();
    eventually("all is open again", || reaches_only(rig, "guests/stranger", &everything, &[]));
    eventually("no rule is left", || {
        let rules = rig.sh(last, "nft list tables || true; iptables-save; ip6tables-save")?;
        holds(!rules.to_lowercase().contains("formwork-policy"), rules)
    });
    rig.kubectl("delete namespace vault guests --wait=false").unwrap();
    eventually("the pods have ended", || {
        let left = rig.kubectl("get namespace vault guests --ignore-not-found")?;
        holds(left.is_empty(), left)
    });
}
