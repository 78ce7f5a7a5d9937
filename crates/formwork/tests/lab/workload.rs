//! What a working cluster does, seen through a web server on every node that answers with its pod's name.

use std::net::{IpAddr, SocketAddr};

use formwork_api::node::{NODE_OPERATORS, add_ons::AddOn};
use serde_json::Value;

use crate::rig::{Rig, Seen, condition, eventually, holds, name, tool};

pub const MANIFEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/workload.yaml");

/// Has the install itself apply the workload, as a user's manifest.
pub fn add_to_install(rig: &Rig) {
    rig.formwork(&format!("cluster set --manifest {}", shlex::try_quote(MANIFEST).unwrap())).unwrap();
}

pub fn nodes_are_ready(rig: &Rig) {
    eventually("every host is a Ready node", || {
        let nodes = rig.items("nodes")?;
        let ready: Vec<&str> =
            nodes.iter().filter(|node| condition(node, "Ready")["status"] == "True").map(name).collect();
        holds(ready == rig.nodes(), ready)
    });
}

pub fn operators_are_well(rig: &Rig) {
    eventually("every ClusterOperator is Available, and none is Degraded or Progressing", || {
        let operators = rig.items("clusteroperators")?;
        let of_add_ons = AddOn::ALL.iter().map(|add_on| add_on.operator());
        NODE_OPERATORS.iter().copied().chain(of_add_ons).try_for_each(|wanted| {
            let operator = operators.iter().find(|found| name(found) == wanted).ok_or(format!("no {wanted}"))?;
            let statuses = ["Available", "Degraded", "Progressing"].map(|kind| &condition(operator, kind)["status"]);
            holds(statuses == ["True", "False", "False"], (wanted, &operator["status"]))
        })
    });
}

/// One Ready pod for each host.
pub fn pods(rig: &Rig) -> Seen<Vec<Value>> {
    let pods = rig.items("pods --namespace shop --sort-by .spec.nodeName")?;
    let ready = pods.iter().filter(|pod| condition(pod, "Ready")["status"] == "True");
    let nodes: Vec<&str> = ready.filter_map(|pod| pod["spec"]["nodeName"].as_str()).collect();
    holds(
        nodes == rig.nodes() && nodes.len() == pods.len(),
        pods.iter().map(|pod| &pod["status"]).collect::<Vec<_>>(),
    )?;
    Ok(pods)
}

fn addresses(list: &Value, port: u16) -> Vec<SocketAddr> {
    let address = |entry: &Value| entry.as_str().or(entry["ip"].as_str()).unwrap().parse::<IpAddr>().unwrap();
    list.as_array().unwrap().iter().map(|entry| SocketAddr::new(address(entry), port)).collect()
}

/// From every pod: every pod by each of its addresses, and the Service by each of its addresses and by name.
pub fn pods_reach_pods_a_service_and_dns(rig: &Rig) {
    let families = rig.open().family().networks().len();
    eventually("pods reach each other, a Service and DNS", || {
        let pods = pods(rig)?;
        let (mut targets, mut expected) = (Vec::new(), Vec::new());
        for pod in &pods {
            let found = addresses(&pod["status"]["podIPs"], 8080);
            assert_eq!(found.len(), families, "{found:?}");
            targets.extend(found.iter().map(ToString::to_string));
            expected.extend(vec![name(pod); families]);
        }
        let service = addresses(&rig.items("services --namespace shop")?[0]["spec"]["clusterIPs"], 80);
        assert_eq!(service.len(), families, "{service:?}");
        targets.extend(service.iter().map(ToString::to_string));
        targets.extend(["web".into(), "web.shop.svc.cluster.local".into()]);

        let script: String = targets.iter().map(|to| format!("timeout 5 wget -qO- \"http://{to}\"; ")).collect();
        pods.iter().try_for_each(|pod| {
            let said = rig.kubectl(&format!("exec --namespace shop {} -- sh -ec '{script}'", name(pod)))?;
            let answers: Vec<&str> = said.lines().collect();
            let whole = answers.len() == targets.len() && answers.iter().all(|answer| expected.contains(answer));
            holds(whole && answers.starts_with(&expected), (name(pod), &targets, &answers))
        })
    });
}

/// Gives the workload a LoadBalancer Service, which must get this address and answer there.
pub fn is_balanced_at(rig: &Rig, address: &str) {
    rig.kubectl("expose service web --namespace shop --name balanced --type LoadBalancer --port 80 --target-port 8080")
        .unwrap();
    let fetch = format!("timeout 2 {} wget -qO- http://{address}", tool("busybox").display());
    eventually(&format!("a pod answers at {address}"), || {
        rig.sh("outside", &fetch).and_then(|page| holds(page.starts_with("web-"), page))
    });
}

/// Its nodes, its operators and its pods' traffic.
pub fn cluster_works(rig: &Rig) {
    nodes_are_ready(rig);
    operators_are_well(rig);
    pods_reach_pods_a_service_and_dns(rig);
}
