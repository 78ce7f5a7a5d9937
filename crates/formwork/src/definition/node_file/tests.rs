use serde_json::json;

use super::*;
use crate::definition::{check_alone, require_accepted};

const SPREAD: &str = include_str!("../../../tests/lab/formation/node.yaml");
const SINGLE: &str = "cluster: {name: edge, domain: example.com, version: '1.34'}\n";

/// What `found --dry-run` makes of a file, on a machine that has `address` and no server.
fn checked_at(text: &str, address: &str) -> Result<NodeFile, String> {
    let nic = |name: &str| json!({"name": name, "type": "physical", "mtu": 1500, "has_carrier": true});
    let mut interfaces = json!(["eth0", "eth1", "eth2"].map(nic));
    interfaces[0]["ipv4_addresses"] = json!([address]);
    interfaces[0]["mac_address"] = json!("52:54:00:00:00:01");
    let hardware = Hardware::new(serde_json::from_value(json!({"interfaces": interfaces})).unwrap());
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("node.yaml"), text).unwrap();
    std::fs::write(folder.path().join("shop.yaml"), "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}")
        .unwrap();
    std::fs::write(folder.path().join("word"), "sesame\n").unwrap();
    let outcome = NodeFile::read(&folder.path().join("node.yaml"), &hardware).and_then(|file| {
        require_accepted([(&file.places, check_alone(&file.new_cluster())?)], &file.problems)?;
        Ok(file)
    });
    outcome.map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

fn checked(text: &str) -> Result<NodeFile, String> {
    checked_at(text, "192.0.2.11/24")
}

#[track_caller]
fn assert_refused(text: &str, lines: &[&str]) {
    let said = checked(text).err().expect("it was to be refused");
    assert!(lines.iter().all(|line| said.contains(line)), "{lines:#?} are not all in:\n{said}");
}

#[test]
fn every_problem_comes_at_once_with_its_line_and_under_its_own_key() {
    let text = "
cluster:
  name: lab
  version: 4.20
  planed_size: 3
  vips: {api: 192.0.2.241, provider_gw: 192.0.2.246}
  networks:
    mgmt: {cidr: 192.0.2.0/24}
    overlay: {cidr: 203.0.113.0/33, mtu: '9000'}
provider: {topology: bridged, vlan: 5000}
network: {floating_ranges: 198.18.0.0/24}
links:
  - {interface: eth7, purposes: [mgmt, stroage]}
";
    assert_refused(
        text,
        &[
            "there are 10 problems",
            "node.yaml:2: cluster.domain: is required",
            "node.yaml:4: cluster.version: must be a version of Kubernetes",
            "node.yaml:5: cluster.planed_size: is not a key here; did you mean planned_size?",
            "node.yaml:6: cluster.vips.ingress: is required",
            "node.yaml:6: cluster.vips.provider_gw: is only for the topology routed-host",
            "node.yaml:9: cluster.networks.overlay.cidr: \"203.0.113.0/33\" is not a CIDR such as 192.0.2.0/24",
            "node.yaml:10: provider.vlan: 5000 is no VLAN: use 1 to 4094, or 0 for untagged",
            "node.yaml:12: links: no link carries overlay: add it to the purposes of one",
            "node.yaml:13: links[0].interface: the machine has no interface eth7; it has eth0, eth1, eth2",
            "node.yaml:13: links[0].purposes[1]: is \"stroage\", and must be one of",
        ],
    );
    let single = checked(SINGLE).unwrap().founder;
    assert!(single.formation.is_none() && single.address.unwrap().to_string() == "192.0.2.11");
    assert_refused(&format!("{SINGLE}provider: {{vlan: 3}}"), &["needs cluster.networks"]);
}

#[test]
fn a_formation_means_the_same_in_its_own_section_as_spread_out() {
    let gathered = "
cluster: {name: lab, domain: formwork.test, control_planes: 3}
formation:
  networks:
    mgmt: {cidr: 192.0.2.0/24, gateway: 192.0.2.1}
    storage: {cidr: 198.51.100.0/24, mtu: 4000}
    overlay: {cidr: 203.0.113.0/24, mtu: 1600}
  vips: {api: 192.0.2.241, ingress: 192.0.2.242, console: 192.0.2.243, dns: 192.0.2.244,
         registry: 192.0.2.245, provider_gw: 192.0.2.246}
  provider: {topology: routed-host}
  floating_ranges: 198.18.0.0/24
  transit_cidr: 100.64.0.0/24
links: [{interface: eth0, purposes: mgmt}, {interface: eth1, purposes: storage}, {interface: eth2, purposes: overlay}]
mgmt: 192.0.2.11";
    let [gathered, spread] = [gathered, SPREAD].map(|text| checked(text).unwrap());
    assert_eq!(gathered.new_cluster(), spread.new_cluster());
    assert_eq!(gathered.founder.placement, spread.founder.placement);
    assert_refused(
        &format!("{SPREAD}formation: {{planned_size: 5}}"),
        &["cluster.planned_size: disagrees with formation."],
    );
}

#[test]
fn it_can_name_all_that_a_cluster_yaml_can() {
    let text = "
cluster:
  name: edge
  domain: example.com
  pod_networks: {cidr: 10.64.0.0/16, host_prefix: 24}
  network_type: None
  proxy: {http: 'http://192.0.2.1:3128'}
kubernetes: {kubelet: {maxPods: 150, memoryThrottlingFactor: 0.8}, registries: {quay.io: {username: me, password: {file: word}}}}
hosts: {name: first, labels: {zone: a}}
manifests: shop.yaml";
    let wanted = json!(checked_at(text, "10.128.0.11/24").unwrap().new_cluster());
    assert_eq!(wanted["cluster"]["pod_networks"][0]["cidr"], "10.64.0.0/16");
    assert_eq!(wanted["cluster"]["network_type"], "None");
    assert_eq!(wanted["cluster"]["proxy"]["http"], "http://192.0.2.1:3128");
    assert_eq!(wanted["kubernetes"]["kubelet"], json!({"maxPods": 150, "memoryThrottlingFactor": 0.8}));
    assert_eq!(wanted["hosts"], json!([{"mac": "52:54:00:00:00:01", "name": "first", "labels": {"zone": "a"}}]));
    assert_eq!(wanted["kubernetes"]["registries"]["quay.io"]["password"].as_str().unwrap().trim(), "sesame");
    assert_refused(&text.replace("username", "usrname"), &["node.yaml:8: kubernetes.registries.quay.io.usrname: "]);
    assert_eq!(wanted["manifests"][0]["name"], "shop.yaml");
    assert_refused(&text.replace("http://", "ftp://"), &["node.yaml:7: cluster.proxy.http: "]);
}

#[test]
fn what_could_have_no_effect_on_a_founder_is_refused() {
    assert_refused(
        &format!("{SINGLE}hosts: [{{name: a}}, {{name: b}}]"),
        &["node.yaml:2: hosts: may list this machine alone"],
    );
    assert_refused(&format!("{SINGLE}hosts: {{mac: '52:54:00:00:00:02'}}"), &["is not this machine's"]);
    assert_refused(&SINGLE.replace('}', ", control_planes: 3}"), &["cluster.control_planes: needs cluster.networks"]);
    assert_refused(&format!("{SINGLE}---\n{SINGLE}"), &["node.yaml:3: is a further document"]);
}

#[test]
fn a_dry_run_refuses_networks_that_overlap_the_clusters_own() {
    let dual = SPREAD
        .replace("gateway: 192.0.2.1}", "gateway: 192.0.2.1, secondary_cidr: '2001:db8::/64'}")
        .replace("  networks:", "  secondary_vips: {api: '2001:db8::f1', ingress: '2001:db8::f2'}\n  networks:")
        .replace("192.0.2.11}", "192.0.2.11, secondary_address: '2001:db8::11'}");
    for text in [SPREAD, SINGLE, &dual] {
        checked(text).unwrap();
    }
    let in_pods = checked_at(SINGLE, "10.128.0.11/24").err().unwrap();
    assert!(in_pods.contains("overlaps the machine network 10.128.0.0/24"), "{in_pods}");
    assert_refused(&SPREAD.replace("198.51.100.0", "172.30.1.0"), &["172.30.0.0/16"]);
}
