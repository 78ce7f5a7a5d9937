//! A cluster's objects as JSON, on two nodes.

use std::{collections::BTreeMap, net::IpAddr};

use formwork_network_policy::{
    Connection, Filter, Layout, LocalPod, Name, Named, Namespace, Objects, Pod, PodNetwork, Policy, Verdict, judge,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub const RESOLVER: &str = "169.254.20.10";
pub const NODE_ADDRESSES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];
const OUTSIDE: [&str; 4] = ["198.51.100.7", "255.255.255.255", "2001:db8::7", "0.0.0.1"];

#[derive(Clone, Debug)]
pub struct World {
    pub namespaces: Vec<Value>,
    pub pods: Vec<Value>,
    pub policies: Vec<Value>,
    parsed: (BTreeMap<Name, Namespace>, BTreeMap<Name, Pod>, BTreeMap<Name, Policy>),
}

pub fn namespace(name: &str, mut labels: Value) -> Value {
    labels["kubernetes.io/metadata.name"] = name.into();
    json!({"metadata": {"name": name, "labels": labels}})
}

/// Even numbers are on the first node, and odd ones on the second.
pub fn pod(number: usize, namespace: &str, labels: Value, ports: Value) -> Value {
    let node = number % 2;
    let host = number + 2;
    json!({
        "metadata": {"name": format!("p{number}"), "namespace": namespace, "uid": format!("u{number}"), "labels": labels},
        "spec": {"containers": [{"ports": ports}]},
        "status": {
            "phase": "Running",
            "hostIPs": [{"ip": NODE_ADDRESSES[node]}],
            "podIPs": [{"ip": format!("10.0.{node}.{host}")}, {"ip": format!("fd01:{node}::{host}")}],
        },
    })
}

pub fn addresses_of(pod: &Value) -> Vec<IpAddr> {
    pod["status"]["podIPs"].as_array().unwrap().iter().map(|it| it["ip"].as_str().unwrap().parse().unwrap()).collect()
}

fn by_name<T: DeserializeOwned>(objects: &[Value]) -> BTreeMap<Name, T> {
    let name = |object: &Value| serde_json::from_value::<Named>(object.clone()).unwrap().metadata;
    objects.iter().map(|object| (name(object), serde_json::from_value(object.clone()).unwrap())).collect()
}

pub fn network(node: usize) -> PodNetwork {
    let parse = |texts: [&str; 2]| texts.map(|text| text.parse().unwrap()).into();
    PodNetwork {
        networks: parse(["10.0.0.0/16", "fd01::/16"]),
        own_ranges: parse([&format!("10.0.{node}.0/24"), &format!("fd01:{node}::/64")]),
        tunnel_port: 4789,
    }
}

fn layout() -> Layout {
    let end = |node: usize| (NODE_ADDRESSES[node].parse().unwrap(), format!("10.0.{node}.0").parse().unwrap());
    Layout { resolvers: vec![RESOLVER.parse().unwrap()], tunnel_ends: [end(0), end(1)].into() }
}

impl World {
    pub fn new(namespaces: Vec<Value>, pods: Vec<Value>, policies: Vec<Value>) -> Self {
        let parsed = (by_name(&namespaces), by_name(&pods), by_name(&policies));
        Self { namespaces, pods, policies, parsed }
    }

    fn objects(&self) -> Objects<'_> {
        Objects { namespaces: &self.parsed.0, pods: &self.parsed.1, policies: &self.parsed.2 }
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        self.pods.iter().flat_map(addresses_of).chain(OUTSIDE.map(|text| text.parse().unwrap())).collect()
    }

    pub fn judge(&self, connection: Connection) -> Verdict {
        judge(self.objects(), &layout(), connection)
    }

    pub fn local_pods(&self, node: usize) -> Vec<LocalPod> {
        let text = |pod: &Value, key: &str| pod["metadata"][key].as_str().unwrap().to_owned();
        let local = |pod: &Value| LocalPod {
            name: Name::new(&text(pod, "namespace"), &text(pod, "name")),
            uid: text(pod, "uid"),
            link: format!("veth{}", text(pod, "name")),
            addresses: addresses_of(pod),
        };
        self.pods.iter().filter(|pod| pod["status"]["hostIPs"][0]["ip"] == NODE_ADDRESSES[node]).map(local).collect()
    }

    pub fn filter(&self, node: usize, pods: &[LocalPod]) -> Filter {
        Filter::new(&network(node), pods, self.objects(), &layout())
    }
}
