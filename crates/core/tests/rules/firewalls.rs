//! The proof of a Kubernetes cluster's ports.

use std::collections::BTreeSet;

use formwork_api::{
    agent::StepType,
    node::traffic::{Port, PortCheck},
    vocabulary::{ClusterStatus, HostStatus},
};
use serde_json::json;

use crate::{
    formation::{approve, founder, offer},
    kubernetes::kubernetes,
    rack::{Rack, on, typed, with_vips},
};

/// Each probe as its sender, its receiver and its port: those that are sent, and those that are expected.
fn probes(rack: &Rack) -> [BTreeSet<(String, String, Port)>; 2] {
    let [mut sent, mut expected] = [BTreeSet::new(), BTreeSet::new()];
    for index in 0..rack.machines.len() {
        let own = rack.host(index).name().into_owned();
        for peer in typed::<PortCheck>(rack.argument(index, StepType::PortCheck).unwrap()).peers {
            sent.extend(peer.send.iter().map(|&port| (own.clone(), peer.name.clone(), port)));
            expected.extend(peer.expect.iter().map(|&port| (peer.name.clone(), own.clone(), port)));
        }
    }
    [sent, expected]
}

#[test]
fn every_probe_that_is_expected_is_sent_and_vrrp_never_goes_both_ways() {
    for count in [2, 3, 4, 12] {
        let [sent, expected] = probes(&Rack::of(count, kubernetes(with_vips(json!({})))));
        assert_eq!(sent, expected);
        let vrrp: Vec<_> = sent.iter().filter(|(.., port)| *port == Port::Vrrp).collect();
        assert_eq!(vrrp.len(), if count == 2 { 1 } else { count.into() });
        assert!(vrrp.iter().all(|(from, to, port)| !sent.contains(&(to.clone(), from.clone(), *port))));
    }
}

#[test]
fn a_closed_port_and_dropped_forwarding_are_named_and_a_worker_needs_no_etcd() {
    let mut rack = Rack::of(4, kubernetes(with_vips(json!({}))));
    let peer = rack.machines[0].key.id;
    let closed = move || {
        let blocked = json!([{"peer": peer, "name": "node-1", "address": "192.0.2.11", "ports": [{"tcp": 2380}]}]);
        on(StepType::PortCheck, move |report| report["blocked"] = blocked.clone())
    };
    rack.machines[1].twist = closed();
    rack.machines[2].twist = on(StepType::PortCheck, |report| report["drops_forwarded"] = json!(true));
    rack.machines[3].twist = closed();
    rack.rounds();
    assert_eq!(rack.status(), ClusterStatus::Insufficient);
    assert_eq!(rack.host(3).status, HostStatus::Known);
    let failures = rack.failures();
    assert!(
        failures.contains("node-2 firewall-admits-cluster: It receives nothing from node-1 at 192.0.2.11 on 2380/tcp")
    );
    assert!(failures.contains("node-3 firewall-admits-cluster: It drops forwarded packets"), "{failures}");
}

#[test]
fn a_join_is_refused_for_a_port_that_a_member_closes_only_if_its_role_needs_that() {
    let mut rack = founder();
    assert_eq!(rack.argument(0, StepType::PortCheck), None);
    let index = offer(&mut rack, json!({}));
    let [sent, expected] = probes(&rack);
    assert!(sent == expected && sent.contains(&("node-2".into(), "node-1".into(), Port::Tcp(2380))));
    let blocked =
        json!([{"peer": rack.machines[index].key.id, "name": "", "address": "192.0.2.12", "ports": [{"tcp": 2380}]}]);
    rack.machines[0].twist = on(StepType::PortCheck, move |report| report["blocked"] = blocked.clone());
    rack.rounds();
    let refusal = approve(&mut rack, index, json!({"role": "control-plane"})).unwrap_err().to_string();
    assert!(refusal.contains("node-1 receives nothing from node-2 at 192.0.2.12 on 2380/tcp"), "{refusal}");
    approve(&mut rack, index, json!({"role": "worker"})).unwrap();
}
