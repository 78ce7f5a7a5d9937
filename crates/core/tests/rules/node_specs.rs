//! What the planner writes into a node's spec.

use formwork_api::node::spec::Drain;
use formwork_core::kubernetes::manifests::{ManifestFile, objects};
use serde_json::json;

use crate::{
    formation::{founder, join},
    kubernetes::kubernetes,
    nodes::{Running, spec_of},
    rack::{Rack, nic, with_vips},
};

#[test]
fn a_member_keeps_its_pod_range_when_another_leaves_and_tunnels_from_its_overlay_address() {
    let mut cluster = Running::new();
    let key = cluster.rack.machines[1].key;
    cluster.rack.run(|state, context| state.remove_member(key, Drain::Patient, context)).unwrap();
    cluster.finish();
    let members = cluster.spec(0).cluster.members;
    let seen: Vec<String> =
        members.iter().map(|m| format!("{} {} {:?}", m.name, m.overlay_address, m.pod_ranges)).collect();
    assert_eq!(
        seen,
        ["node-1 192.0.2.11 [10.128.0.0/23]", "node-3 192.0.2.13 [10.128.4.0/23]", "node-4 192.0.2.14 [10.128.6.0/23]"]
    );
    let mut rack = founder();
    join(&mut rack, "worker");
    assert_eq!(spec_of(&rack, 0).unwrap().cluster.members[1].overlay_address.to_string(), "203.0.113.12");
}

#[test]
fn dual_stack_follows_the_order_of_the_service_networks() {
    let mut rack = Rack::new(kubernetes(json!({
        "control_plane_count": 1,
        "cluster_networks": [{"cidr": "fd01::/48", "host_prefix": 64}, {"cidr": "10.128.0.0/14", "host_prefix": 23}],
        "service_networks": [{"cidr": "fd02::/112"}, {"cidr": "172.30.0.0/16"}],
    })));
    for host in [11, 12] {
        rack.add(
            json!({"interfaces": [nic("eth0", &[&format!("192.0.2.{host}/24"), &format!("2001:db8::{host}/64")])]}),
        );
    }
    rack.rounds();
    let worker = spec_of(&rack.installing(), 0).unwrap().cluster.members.remove(1);
    assert_eq!(format!("{:?}", worker.pod_ranges), "[fd01:0:0:1::/64, 10.128.2.0/23]");
}

#[test]
fn the_api_is_found_where_the_endpoint_says() {
    let found = |control_planes, fields| {
        let cluster = Running::installed(control_planes, 0, fields).spec(0).cluster;
        (cluster.api_url(), cluster.vips.len())
    };
    assert_eq!(found(3, with_vips(json!({}))), ("https://192.0.2.100:6443".into(), 2));
    assert_eq!(found(1, json!({})), ("https://192.0.2.11:6443".into(), 0));
    assert_eq!(found(3, json!({"platform": {"type": "none"}})), ("https://api.demo.example.com:6443".into(), 0));
    let balancer = with_vips(json!({"load_balancer": {"type": "user-managed"}}));
    assert_eq!(found(3, balancer), ("https://192.0.2.100:6443".into(), 0));
    assert_eq!(formwork_api::node::spec::api_url("2001:db8::80"), "https://[2001:db8::80]:6443");
}

#[test]
fn a_layout_that_cannot_work_names_its_host() {
    let mut rack = Rack::of(3, kubernetes(with_vips(json!({})))).installing();
    rack.state.edit(rack.now).spec.networks.pods[0].host_prefix = 15;
    assert_eq!(rack.state.node_layouts().unwrap_err(), "the cluster network 10.128.0.0/14 has no /15 left for node-3");
}

#[test]
fn a_workers_spec_holds_no_secret_of_the_cluster_and_a_host_that_only_asks_gets_none() {
    let mut cluster = Running::new();
    assert!(json!(cluster.spec(0)).to_string().contains("PRIVATE KEY"));
    assert!(!json!(cluster.spec(3)).to_string().contains("PRIVATE KEY"));
    cluster.rack.add(json!({}));
    assert!(spec_of(&cluster.rack, 4).is_err());
}

#[test]
fn nothing_inside_the_cluster_goes_through_the_proxy() {
    let bypass = |entry: &str| {
        let cluster =
            Running::installed(3, 0, with_vips(json!({"http_proxy": "http://proxy:3128", "no_proxy": entry})));
        cluster.spec(0).cluster.proxy.unwrap().no_proxy.join(",")
    };
    assert_eq!(
        bypass(".svc"),
        ".svc,localhost,127.0.0.1,::1,.cluster.local,api.demo.example.com,api-int.demo.example.com,192.0.2.0/24,\
         10.128.0.0/14,172.30.0.0/16"
    );
    assert_eq!(bypass("*"), "*");
}

fn files(files: &[(&str, &str)]) -> Vec<ManifestFile> {
    files.iter().map(|(name, content)| ManifestFile { name: name.to_string(), content: content.to_string() }).collect()
}

#[test]
fn manifests_are_split_and_definitions_come_first() {
    let object = |kind: &str| format!(r#"{{"apiVersion": "v1", "kind": "{kind}", "metadata": {{"name": "a"}}}}"#);
    let stream = format!("{}\n{}", object("ValidatingWebhookConfiguration"), object("Widget"));
    let list = format!(r#"{{"kind": "List", "items": [{}]}}"#, object("CustomResourceDefinition"));
    let documents = "---\r\n# nothing\r\n---\r\napiVersion: v1\r\nkind: Secret\r\nmetadata: {name: s}\r\n---\r\n\
                     apiVersion: v1\r\nkind: Namespace\r\nmetadata: {name: ns}\r\n";
    let objects = objects(&files(&[("c.yaml", documents), ("a.json", &stream), ("b.json", &list), ("empty.yaml", "")]));
    let kinds: Vec<String> = objects.unwrap().into_iter().map(|object| object.kind).collect();
    assert_eq!(kinds, ["CustomResourceDefinition", "Namespace", "Widget", "Secret", "ValidatingWebhookConfiguration"]);
}

#[test]
fn a_bad_manifest_is_named_and_not_quoted() {
    let refusal = |name, content| objects(&files(&[(name, content)])).err().unwrap().to_string();
    let nameless = refusal("a.yaml", "apiVersion: v1\nkind: Secret\n");
    assert_eq!(nameless, "the manifest a.yaml cannot be applied: object 1 has no metadata.name");
    let broken = refusal("b.yaml", "password: [hunter2\n");
    assert!(broken.starts_with("the manifest b.yaml cannot") && !broken.contains("hunter2"), "{broken}");
}
