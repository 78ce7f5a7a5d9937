//! The same chart on a single node with no pool, and beside the user's own programs.

use serde_json::json;

use super::{addresses::service, addresses_of, answers, get, has_event, node_of, operator_says, with_chart};
use crate::{
    changes,
    policies::apply,
    rig::{NODE_DIR, Rig, condition, eventually, holds, steps},
};

#[test]
#[ignore = "needs root, and takes minutes"]
fn a_single_node_shares_its_address_and_steps_aside() {
    let rig = with_chart("--control-planes 1");
    steps![&rig; services_share_the_ports_that_are_free, the_users_own_take_over, a_lost_volume_is_not_made_anew];
}

fn services_share_the_ports_that_are_free(rig: &Rig) {
    changes::apply(rig, json!({"kubernetes": {"load_balancer": {}}}), &[]).unwrap();
    answers(rig, "http://192.0.2.11:81");
    answers(rig, "--header 'Host: shop.example.com' http://192.0.2.11");
    rig.open().keep_running("node-1", "own", &["perl", "-MIO::Socket", "-e", LISTEN]).unwrap();
    eventually("the node says so", || {
        let ports = get(rig, "node node-1")?["metadata"]["annotations"]["formwork.internal/ports-in-use"].to_string();
        holds(ports.contains("2222"), ports)
    });
    apply(rig, &[("api", 6443), ("http", 80), ("ssh", 2222)].map(|(name, port)| service(name, port, json!({}))));
    has_event(rig, "api", "6443/TCP is in use by kube-apiserver");
    has_event(rig, "http", "80/TCP is in use by the Service formwork-ingress/traefik");
    has_event(rig, "ssh", "2222/TCP is in use by a program or a pod on node-1");

    rig.kubectl("delete ingress web").unwrap();
    operator_says(rig, "ingress", "starts with the first Ingress");
    addresses_of(rig, "service http");
    answers(rig, "http://192.0.2.11");
}

const LISTEN: &str = "$s = IO::Socket::INET->new(LocalPort => 2222, Listen => 1); sleep";

/// Only the objects by which they are known are here: neither MetalLB nor metrics-server can be had without a registry.
fn the_users_own_take_over(rig: &Rig) {
    let version =
        json!({"name": "v1beta1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "ipaddresspools.metallb.io"},
        "spec": {"group": "metallb.io", "scope": "Namespaced", "names": {"kind": "IPAddressPool", "plural": "ipaddresspools"}, "versions": [version]},
    });
    let pool = json!({"apiVersion": "metallb.io/v1beta1", "kind": "IPAddressPool", "metadata": {"name": "own"}});
    let metrics_server = json!({
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": "v1beta1.metrics.k8s.io"},
        "spec": {
            "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "insecureSkipTLSVerify": true, "service": {"namespace": "kube-system", "name": "metrics-server"},
        },
    });
    apply(rig, &[definition, pool, metrics_server]);
    operator_says(rig, "load-balancer", "with an address: 0; those of no class are left to MetalLB");
    operator_says(rig, "metrics", "a server of your own");
    assert_eq!(get(rig, "apiservice v1beta1.metrics.k8s.io").unwrap()["spec"]["service"]["port"], 443);
    rig.kubectl("delete apiservice v1beta1.metrics.k8s.io").unwrap();
    eventually("ours is back", || rig.kubectl("top nodes"));
}

fn a_lost_volume_is_not_made_anew(rig: &Rig) {
    let node = node_of(rig, "db-0");
    rig.sh(&node, &format!("mv /{NODE_DIR}/volumes /var/elsewhere")).unwrap();
    has_event(rig, "data-db-0", "is gone. Put it back");
    eventually("the operator says so", || {
        let operator = get(rig, "clusteroperator local-storage")?;
        holds(
            condition(&operator, "Degraded")["message"].to_string().contains("default/data-db-0, on node-1"),
            &operator,
        )
    });
    assert!(rig.formwork("diagnose").unwrap_or_else(|said| said).contains("is gone. Put it back"));
    rig.sh(&node, &format!("mv /var/elsewhere /{NODE_DIR}/volumes")).unwrap();
    operator_says(rig, "local-storage", "volumes: 1");
}
