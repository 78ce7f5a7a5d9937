//! Formations of other kinds, each on a lab of its own.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use formwork_api::formation::{Formation, Invitation, Purpose};
use formwork_lab::Family;
use serde_json::json;

use super::{
    NICS, ask, assert_says, bare_hosts, boot, findings_become, found,
    growth::NODE_FILE,
    healthy_members_are, manage_from, members,
    networks::{VIPS, apply_workload, outside},
    offer,
};
use crate::{
    rig::{eventually, holds},
    workload,
};

const DUAL_STACK: &str = r#"
cluster:
  name: lab
  domain: formwork.test
  vips:           {api: 192.0.2.241, ingress: 192.0.2.242, dns: 192.0.2.244}
  secondary_vips: {api: "2001:db8::241", ingress: "2001:db8::242", dns: "2001:db8::244"}
  networks:
    mgmt:    {cidr: 192.0.2.0/24, secondary_cidr: "2001:db8::/64"}
    storage: {cidr: 198.51.100.0/24, secondary_cidr: "2001:db8:1::/64", mtu: 9000}
    overlay: {cidr: "2001:db8:2::/64"}
provider: {topology: bridged, upstream_interface: eth0}
network: {floating_ranges: [198.18.0.0/24]}
"#;

#[test]
#[ignore = "needs root, and takes minutes"]
fn dual_stack_with_mgmt_on_the_provider_bridge() {
    let rig = &bare_hosts(Family::DualStack, &NICS[1..3]);
    found(rig, "node-1", DUAL_STACK).unwrap();
    found(rig, "node-1", DUAL_STACK).expect("the bridge does not make it another file");
    manage_from(rig, "node-1");
    rig.sh("outside", "ip address add 2001:db8:1::c/64 dev lan1 nodad").unwrap();
    offer(rig, "node-2");
    let links = || {
        rig.sh("node-2", "ip -o address show scope global | tr -s ' ' | cut -d' ' -f2-4 | sort; ip route show default; ip -6 route show default | cut -d' ' -f1-5").unwrap()
    };
    let shape =
        |said: String| said.replace("proto static ", "").split_whitespace().map(String::from).collect::<Vec<_>>();
    let before = shape(links());
    rig.lab("link node-2 --nic ens2 --mtu 1500");
    assert_says(rig.formwork("joins approve node-2"), &["2001:db8:1::b", "198.51.100.11"]);
    assert_eq!(shape(links()), before, "the bridge gives back what it took");
    rig.lab("link node-2 --nic ens2 --mtu 9216");
    rig.formwork("joins approve node-2 --wait").unwrap();
    healthy_members_are(rig, &["node-1", "node-2"]);
    assert_eq!(json!(members(rig).unwrap()[1].addresses[&Purpose::Storage]), json!(["198.51.100.12", "2001:db8:1::d"]));
    apply_workload(rig);

    rig.lab("kill node-2");
    boot(rig, "node-2");
    let bridged = "[ -e /sys/class/net/br-provider/brif/ens1 ]; ip route show default | grep br-provider; ip -6 route show default | grep br-provider";
    eventually("the bridge is back, with the host's routes", || rig.sh("node-2", bridged));
    workload::cluster_works(rig);
    eventually("the dns VIP answers over IPv6", || {
        let said = outside(rig, "nslookup -type=aaaa api.lab.formwork.test 2001:db8::244")?;
        holds(said.contains("Address: 2001:db8::241"), said)
    });
    // The first floating address is the provider's gateway.
    rig.sh("outside", "ip address add 198.18.0.1/24 dev lan0").unwrap();
    workload::is_balanced_at(rig, "198.18.0.2");
}

const IPV6: &str = r#"
cluster:
  name: lab
  domain: formwork.test
  planned_size: 5
  vips: {api: "2001:db8::241", ingress: "2001:db8::242"}
  networks: {mgmt: {cidr: "2001:db8::/64"}, overlay: {cidr: "2001:db8:2::/64", mtu: 1600}}
links: [{interface: eth0, purposes: mgmt}, {interface: eth2, purposes: overlay}]
"#;

#[test]
#[ignore = "needs root, and takes minutes"]
fn ipv6_alone_grows_to_five_and_takes_a_sixth_only_in_anothers_place() {
    let rig = &bare_hosts(Family::Ipv6, &[NICS[0]; 6]);
    found(rig, "node-1", IPV6).unwrap();
    manage_from(rig, "node-1");
    let approve = |host: &str| rig.formwork(&format!("joins approve {host} --role control-plane --wait"));
    for host in ["node-2", "node-3", "node-4", "node-5"] {
        offer(rig, host);
        approve(host).unwrap();
    }
    healthy_members_are(rig, &["node-1", "node-2", "node-3", "node-4", "node-5"]);
    offer(rig, "node-6");
    assert_says(approve("node-6"), &["node-6 would be a sixth control-plane member"]);
    rig.formwork("member remove node-3 --yes").unwrap();
    approve("node-6").unwrap();
    healthy_members_are(rig, &["node-1", "node-2", "node-4", "node-5", "node-6"]);
    apply_workload(rig);
}

fn invitation(token: &str) -> Invitation {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.strip_prefix(Invitation::PREFIX).unwrap()).unwrap())
        .unwrap()
}

#[test]
#[ignore = "needs root, and takes minutes"]
fn a_single_node_forms_later_beside_another_cluster() {
    let rig = &bare_hosts(Family::Ipv4, &NICS[..3]);
    found(rig, "node-1", NODE_FILE).unwrap();
    found(rig, "node-2", "cluster: {name: other, domain: formwork.test}").unwrap();
    let theirs = invitation(&rig.sh("node-1", "formwork joins token create").unwrap());
    manage_from(rig, "node-2");
    assert_eq!(
        json!(ask::<Formation>(rig, "network show").unwrap()),
        json!({"name": "other", "plannedControlPlaneSize": 3, "networks": []})
    );

    let mixed = Invitation { secret: theirs.secret, ..invitation(&rig.formwork("joins token create").unwrap()) };
    let mixed = format!("{}{}", Invitation::PREFIX, BASE64_URL_SAFE_NO_PAD.encode(json!(mixed).to_string()));
    assert_says(rig.sh("node-3", &format!("formwork join {mixed}")), &["is not one of this cluster's"]);
    offer(rig, "node-3");
    assert_says(rig.formwork("joins approve node-3 --role control-plane"), &["record a formation with VIPs"]);

    // A stranger has the storage address that it would choose first.
    rig.sh("outside", "ip address add 198.51.100.12/24 dev lan1").unwrap();
    let formed = "
cluster:
  name: other
  domain: formwork.test
  planned_size: 2
  vips: {api: 192.0.2.231, ingress: 192.0.2.232}
  networks: {mgmt: {cidr: 192.0.2.0/24}, storage: {cidr: 198.51.100.0/24}}
links: [{interface: eth0, purposes: mgmt}, {interface: eth1, purposes: storage}]";
    found(rig, "node-2", formed).unwrap();
    assert_eq!(rig.holder("192.0.2.231"), "node-2");
    assert_eq!(rig.holder("198.51.100.13"), "node-2");
    manage_from(rig, "node-2");
    assert!(std::fs::read_to_string(rig.open().kubeconfig()).unwrap().contains("192.0.2.231"));
    eventually("a control-plane node joins", || rig.formwork("joins approve node-3 --wait"));
    healthy_members_are(rig, &["node-2", "node-3"]);
    apply_workload(rig);
    findings_become(rig, &["EVEN_ETCD_SIZE"]);

    assert_eq!(VIPS.map(|vip| rig.holder(vip)), ["node-1"; 6]);
    let log = rig.sh("node-1", "cat /var/log/formwork/agent.log").unwrap();
    assert!(!log.contains("gave up the"), "the neighbour has disturbed it:\n{log}");
}
