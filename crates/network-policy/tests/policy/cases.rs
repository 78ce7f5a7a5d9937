//! What is particular to this pod network: its resolvers, its tunnel, and pods that the API does not show yet.

use formwork_network_policy::{Connection, Filter, Name, Protocol, Ruling, iptables};
use serde_json::{Value, json};

use crate::{
    packets::{Packet, Rules},
    world::{self, NODE_ADDRESSES, RESOLVER, World},
};

const POD: &str = "10.0.0.2";
const LINK: &str = "vethp0";

/// p0 in the namespace a, which has the policy, and p2 beside it in b.
fn world_with(spec: Value) -> World {
    let namespaces = ["a", "b", "kube-system"].map(|name| world::namespace(name, json!({})));
    let pods = [(0, "a"), (2, "b")].map(|(number, namespace)| world::pod(number, namespace, json!({}), json!([])));
    World::new(namespaces.into(), pods.into(), vec![json!({"metadata": {"name": "n", "namespace": "a"}, "spec": spec})])
}

fn connection(from: &str, to: &str, protocol: Protocol, port: u16) -> Connection {
    Connection { from: from.parse().unwrap(), to: to.parse().unwrap(), protocol, port }
}

fn web(from: &str, to: &str) -> Connection {
    connection(from, to, Protocol::Tcp, 80)
}

fn passes(filter: &Filter, connection: Connection, in_link: &str, out_link: &str) -> bool {
    Rules::of(filter).pass(&Packet { connection, in_link, out_link })
}

#[test]
fn the_usual_ways_to_allow_dns_reach_the_resolver_and_no_other_port_of_the_node() {
    let system = json!({"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}});
    let labelled = |app: &str| json!({"matchLabels": {"k8s-app": app}});
    let udp = json!([{"protocol": "UDP", "port": 53}]);
    for (rule, expected) in [
        (json!({"to": [{"namespaceSelector": system}]}), [true, true, false]),
        (json!({"to": [{"namespaceSelector": system}], "ports": udp}), [true, false, false]),
        (json!({"to": [{"namespaceSelector": {}, "podSelector": labelled("kube-dns")}]}), [true, true, false]),
        (json!({"ports": [{"protocol": "TCP", "port": "dns-tcp"}]}), [false, true, false]),
        (json!({"ports": udp}), [true, false, false]),
        (json!({"to": [{"namespaceSelector": system, "podSelector": labelled("other")}]}), [false; 3]),
        (json!({"to": [{"podSelector": labelled("kube-dns")}]}), [false; 3]),
    ] {
        let world = world_with(json!({"policyTypes": ["Egress"], "egress": [rule]}));
        let filter = world.filter(0, &world.local_pods(0));
        let tried = [(Protocol::Udp, 53), (Protocol::Tcp, 53), (Protocol::Tcp, 22)];
        let tried = tried.map(|(protocol, port)| connection(POD, RESOLVER, protocol, port));
        assert_eq!(tried.map(|it| passes(&filter, it, LINK, "")), expected, "{rule}");
        assert_eq!(tried.map(|it| world.judge(it).is_allowed()), expected, "{rule}");
    }
}

#[test]
fn a_block_with_a_nodes_address_admits_that_node_through_the_tunnel() {
    let world =
        world_with(json!({"policyTypes": ["Ingress"], "ingress": [{"from": [{"ipBlock": {"cidr": "192.0.2.2/32"}}]}]}));
    let filter = world.filter(0, &world.local_pods(0));
    assert!(passes(&filter, web("10.0.1.0", POD), "formwork0", LINK));
    assert!(!passes(&filter, web("10.0.1.3", POD), "formwork0", LINK));
    assert_eq!(world.judge(web(NODE_ADDRESSES[0], POD)).ingress, Ruling::FromItsNode);
    assert_eq!(world.judge(web(NODE_ADDRESSES[1], POD)).ingress, Ruling::AllowedBy(vec![Name::new("a", "n")]));
    assert_eq!(world.judge(web("10.0.0.4", POD)).ingress, Ruling::DroppedBy(vec![Name::new("a", "n")]));
}

#[test]
fn a_block_that_cannot_be_read_allows_nothing() {
    let block = json!({"cidr": "0.0.0.0/0", "except": ["ten/8"]});
    let world = world_with(json!({"policyTypes": ["Ingress"], "ingress": [{"from": [{"ipBlock": block}]}]}));
    assert!(!world.judge(web("198.51.100.7", POD)).is_allowed());
}

#[test]
fn a_pod_is_closed_until_its_policies_are_known() {
    let world = world_with(json!({"policyTypes": ["Ingress"], "podSelector": {"matchLabels": {"no": "pod"}}}));
    let known = world.local_pods(0);
    let is_open = |filter: &Filter, address: &str, link: &str| {
        let leaves = passes(filter, web(address, "198.51.100.7"), link, "eth0");
        assert_eq!(passes(filter, web("198.51.100.7", address), "eth0", link), leaves);
        assert_eq!(passes(filter, web(address, NODE_ADDRESSES[0]), link, ""), leaves);
        leaves
    };
    for filter in [world.filter(0, &known), Filter::closed_to_new_pods(&world::network(0), &known)] {
        assert!(is_open(&filter, POD, LINK));
        assert!(!is_open(&filter, "10.0.0.9", "vethnew"));
        assert!(!is_open(&filter, POD, "vethnew"), "a new pod has been given the address of an earlier one");
    }

    // Pods that the API has not shown yet, in a namespace with policies and in one without.
    let mut later = known.clone();
    for (pod, address) in later.iter_mut().zip(["10.0.0.8", "10.0.0.9"]) {
        pod.uid = "later".into();
        pod.addresses = vec![address.parse().unwrap()];
    }
    let filter = world.filter(0, &later);
    assert!(!is_open(&filter, "10.0.0.8", LINK));
    assert!(is_open(&filter, "10.0.0.9", "vethp2"));

    let mut after_reboot = known[1..].to_vec();
    after_reboot[0].addresses = known[0].addresses.clone();
    assert!(!is_open(&world.filter(0, &after_reboot), POD, "vethp2"), "the API shows another pod with its address");
}

#[test]
fn no_pod_passes_for_another_or_for_its_node() {
    let world = world_with(json!({"policyTypes": ["Ingress"]}));
    let filter = world.filter(0, &world.local_pods(0));
    assert!(passes(&filter, web("10.0.0.4", "10.0.1.3"), "vethp2", "formwork0"));
    assert!(!passes(&filter, web("10.0.1.5", "10.0.1.3"), "vethp2", "formwork0"));
    assert!(!passes(&filter, connection("10.0.0.4", NODE_ADDRESSES[1], Protocol::Udp, 4789), "vethp2", "eth0"));
}

#[test]
fn a_pod_that_has_ended_is_no_peer() {
    let mut world = world_with(json!({"policyTypes": ["Ingress"], "ingress": [{"from": [{"namespaceSelector": {}}]}]}));
    assert!(world.judge(web("10.0.0.4", POD)).is_allowed());
    world.pods[1]["status"]["phase"] = "Succeeded".into();
    let world = World::new(world.namespaces, world.pods, world.policies);
    assert!(!world.judge(web("10.0.0.4", POD)).is_allowed());
}

#[test]
fn iptables_loses_all_of_ours_and_nothing_else() {
    let listed = "-N KUBE-HINT\n-N FORMWORK-POLICY-POD7\n-A INPUT -j FORMWORK-POLICY-INPUT\n-A INPUT -j KUBE-HINT\n";
    assert!(!iptables::is_in_place(listed));
    assert_eq!(
        iptables::script(None, iptables::Family::Ipv4, listed),
        "*mangle\n:FORMWORK-POLICY-POD7 - [0:0]\n-D INPUT -j FORMWORK-POLICY-INPUT\n-X FORMWORK-POLICY-POD7\nCOMMIT\n"
    );
}
