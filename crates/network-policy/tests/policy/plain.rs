//! The API's documentation of NetworkPolicy, read word for word for one connection.

use std::net::IpAddr;

use formwork_network_policy::Connection;
use ipnet::IpNet;
use serde_json::Value;

use crate::world::{World, addresses_of};

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn selects(selector: &Value, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
    wanted.all(|(key, value)| labels[key] == *value)
        && list(&selector["matchExpressions"]).iter().all(|expression| {
            let value = &labels[expression["key"].as_str().unwrap()];
            match expression["operator"].as_str().unwrap() {
                "In" => list(&expression["values"]).contains(value),
                "NotIn" => !list(&expression["values"]).contains(value),
                "Exists" => !value.is_null(),
                _ => value.is_null(),
            }
        })
}

fn pod_at(world: &World, address: IpAddr) -> Option<&Value> {
    world.pods.iter().find(|pod| addresses_of(pod).contains(&address))
}

fn peer_fits(world: &World, policy: &Value, peer: &Value, address: IpAddr) -> bool {
    if let Some(block) = peer.get("ipBlock") {
        let holds = |cidr: &Value| cidr.as_str().unwrap().parse::<IpNet>().unwrap().contains(&address);
        return holds(&block["cidr"]) && !list(&block["except"]).iter().any(holds);
    }
    let Some(pod) = pod_at(world, address) else { return false };
    let namespace = world.namespaces.iter().find(|it| it["metadata"]["name"] == pod["metadata"]["namespace"]).unwrap();
    let namespace_fits = match peer.get("namespaceSelector") {
        Some(selector) => selects(selector, namespace),
        None => pod["metadata"]["namespace"] == policy["metadata"]["namespace"],
    };
    namespace_fits && selects(&peer["podSelector"], pod)
}

fn port_fits(world: &World, port: &Value, connection: Connection) -> bool {
    let protocol = connection.protocol.to_string().to_uppercase();
    let number = u64::from(connection.port);
    port["protocol"] == protocol
        && match &port["port"] {
            Value::Null => true,
            Value::Number(first) => {
                let first = first.as_u64().unwrap();
                (first..=port["endPort"].as_u64().unwrap_or(first)).contains(&number)
            }
            name => pod_at(world, connection.to).is_some_and(|pod| {
                let mut ports = list(&pod["spec"]["containers"][0]["ports"]).iter();
                ports.any(|it| it["name"] == *name && it["protocol"] == protocol && it["containerPort"] == number)
            }),
        }
}

pub fn allows(world: &World, connection: Connection) -> bool {
    let Connection { from, to, .. } = connection;
    let ends = [("Egress", "egress", "to", from, to), ("Ingress", "ingress", "from", to, from)];
    from == to
        || ends.into_iter().all(|(kind, rules, peers, own, other)| {
            let Some(pod) = pod_at(world, own) else { return true };
            let isolates = |policy: &&Value| {
                policy["metadata"]["namespace"] == pod["metadata"]["namespace"]
                    && list(&policy["spec"]["policyTypes"]).contains(&kind.into())
                    && selects(&policy["spec"]["podSelector"], pod)
            };
            let isolating: Vec<&Value> = world.policies.iter().filter(isolates).collect();
            let allows = |policy: &&Value| {
                list(&policy["spec"][rules]).iter().any(|rule| {
                    let peers = list(&rule[peers]);
                    let ports = list(&rule["ports"]);
                    (peers.is_empty() || peers.iter().any(|peer| peer_fits(world, policy, peer, other)))
                        && (ports.is_empty() || ports.iter().any(|port| port_fits(world, port, connection)))
                })
            };
            isolating.is_empty() || isolating.iter().any(allows)
        })
}
