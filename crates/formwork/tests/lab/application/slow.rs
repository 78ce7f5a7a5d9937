//! The same chart on a single node with no pool, and beside the user's own programs.

use std::{fs::File, path::Path};

use formwork_bundle::source::cached_bundle;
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
    let scratch = tempfile::tempdir().unwrap();
    let rig = with_chart(&format!("--control-planes 1 --release {}", earlier_release_without_traefik(scratch.path())));
    steps![
        &rig;
        an_upgrade_brings_traefik_and_keeps_the_volume,
        services_share_the_ports_that_are_free,
        the_users_own_take_over,
        a_lost_volume_is_not_made_anew,
    ];
}

fn earlier_release_without_traefik(scratch: &Path) -> String {
    let bundle = cached_bundle(&"1.33".parse().unwrap(), &|_| ()).unwrap();
    let mut release = formwork_bundle::unpack(File::open(bundle).unwrap(), scratch).unwrap();
    release.components.remove("traefik");
    let files = release.files.into_iter().filter(|file| file.path != "bin/traefik");
    let places = files.map(|file| (file.path.clone(), scratch.join(file.path))).collect();
    let path = scratch.join("release.tar");
    formwork_bundle::Contents::new(places, release.components).unwrap().save(&path).unwrap();
    path.display().to_string()
}

fn is_degraded(rig: &Rig, operator: &str, words: &str) {
    eventually(&format!("{operator} is Degraded: {words}"), || {
        let found = get(rig, &format!("clusteroperator {operator}"))?;
        holds(condition(&found, "Degraded")["message"].to_string().contains(words), &found["status"])
    });
}

fn an_upgrade_brings_traefik_and_keeps_the_volume(rig: &Rig) {
    rig.kubectl("exec db-0 -- /bin/busybox sh -c 'echo sold > /data/row'").unwrap();
    is_degraded(rig, "ingress", "has no Traefik, so no Ingress is served");
    eventually("there are metrics", || rig.kubectl("top nodes"));
    let later = cached_bundle(&Default::default(), &|_| ()).unwrap();
    rig.formwork(&format!("release add --from-file {}", later.display())).unwrap();
    rig.formwork("cluster upgrade --to 1.34 --wait").unwrap();
    operator_says(rig, "ingress", "Traefik serves");
    eventually("there are metrics", || rig.kubectl("top nodes"));
    assert_eq!(rig.kubectl("exec db-0 -- /bin/busybox cat /data/row").unwrap(), "sold");
}

fn services_share_the_ports_that_are_free(rig: &Rig) {
    changes::apply(rig, json!({"kubernetes": {"load_balancer": {}}}), &[]).unwrap();
    has_event(rig, "web", "keeps 192.0.2.200, which is no longer in the pool");
    answers(rig, "http://192.0.2.200:81");
    rig.kubectl("annotate service web formwork.internal/load-balancer-addresses=192.0.2.11").unwrap();
    answers(rig, "http://192.0.2.11:81");
    rig.kubectl("delete namespace formwork-ingress").unwrap();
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
    is_degraded(rig, "local-storage", "default/data-db-0, on node-1");
    assert!(rig.formwork("diagnose").unwrap_or_else(|said| said).contains("on node-1: its file is gone"));
    rig.sh(&node, &format!("mv /var/elsewhere /{NODE_DIR}/volumes")).unwrap();
    operator_says(rig, "local-storage", "volumes: 1");
}
