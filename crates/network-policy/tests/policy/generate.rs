//! Small clusters whose selectors, blocks and ports often meet.

use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::{Value, json};

use crate::world::{self, World};

const NAMESPACES: [&str; 2] = ["a", "b"];

fn labels() -> impl Strategy<Value = Value> {
    let pair = (select(vec!["app", "tier"]), select(vec!["x", "y"]));
    vec(pair, 0..3).prop_map(|pairs| Value::Object(pairs.into_iter().map(|(k, v)| (k.into(), v.into())).collect()))
}

fn selector() -> impl Strategy<Value = Value> {
    let operator = select(vec!["In", "NotIn", "Exists", "DoesNotExist"]);
    let expression = (select(vec!["app", "tier"]), operator, vec(select(vec!["x", "y"]), 1..3));
    let expression =
        expression.prop_map(|(key, operator, values)| json!({"key": key, "operator": operator, "values": values}));
    prop_oneof![
        Just(json!({})),
        labels().prop_map(|labels| json!({"matchLabels": labels})),
        vec(expression, 1..3).prop_map(|all| json!({"matchExpressions": all})),
    ]
}

fn peer() -> impl Strategy<Value = Value> {
    let networks = vec![
        "0.0.0.0/0",
        "10.0.0.0/16",
        "10.0.1.9/24",
        "10.0.0.4/32",
        "198.51.100.0/24",
        "::/0",
        "fd01:1::/64",
        "fd01::2/128",
    ];
    let block = (select(networks.clone()), vec(select(networks), 0..3));
    prop_oneof![
        selector().prop_map(|pods| json!({"podSelector": pods})),
        selector().prop_map(|namespaces| json!({"namespaceSelector": namespaces})),
        (selector(), selector())
            .prop_map(|(pods, namespaces)| json!({"podSelector": pods, "namespaceSelector": namespaces})),
        block.prop_map(|(cidr, except)| json!({"ipBlock": {"cidr": cidr, "except": except}})),
    ]
}

fn protocol() -> impl Strategy<Value = &'static str> {
    select(vec!["TCP", "TCP", "UDP", "SCTP"])
}

fn port() -> impl Strategy<Value = Value> {
    prop_oneof![
        protocol().prop_map(|protocol| json!({"protocol": protocol})),
        (protocol(), select(vec!["web", "admin"]))
            .prop_map(|(protocol, name)| json!({"protocol": protocol, "port": name})),
        (protocol(), 79..83, option::of(0..3)).prop_map(|(protocol, port, more)| match more {
            Some(more) => json!({"protocol": protocol, "port": port, "endPort": port + more}),
            None => json!({"protocol": protocol, "port": port}),
        }),
    ]
}

fn rules(key: &'static str) -> impl Strategy<Value = Vec<Value>> {
    vec(
        (vec(peer(), 0..3), vec(port(), 0..3)).prop_map(move |(peers, ports)| json!({key: peers, "ports": ports})),
        0..3,
    )
}

pub fn world() -> impl Strategy<Value = World> {
    let named = (select(vec!["web", "admin"]), protocol(), 80..83);
    let named =
        named.prop_map(|(name, protocol, port)| json!({"name": name, "protocol": protocol, "containerPort": port}));
    let pods = vec((select(NAMESPACES.to_vec()), labels(), vec(named, 0..3)), 2..6);
    let types = select(vec![vec!["Ingress"], vec!["Egress"], vec!["Ingress", "Egress"]]);
    let policies = vec((select(NAMESPACES.to_vec()), selector(), types, rules("from"), rules("to")), 1..4);
    ([labels(), labels()], pods, policies).prop_map(|(of_namespaces, pods, policies)| {
        let namespaces = NAMESPACES.into_iter().zip(of_namespaces).map(|(name, labels)| world::namespace(name, labels));
        let pods = pods.into_iter().enumerate();
        let pods = pods.map(|(number, (namespace, labels, ports))| world::pod(number, namespace, labels, ports.into()));
        let policies = policies.into_iter().enumerate().map(|(number, (namespace, pods, types, ingress, egress))| {
            json!({
                "metadata": {"name": format!("n{number}"), "namespace": namespace},
                "spec": {"podSelector": pods, "policyTypes": types, "ingress": ingress, "egress": egress},
            })
        });
        World::new(namespaces.collect(), pods.collect(), policies.collect())
    })
}
