//! LoadBalancer Services with addresses of the lab's pool.

use std::net::SocketAddr;

use formwork_lab::OUTSIDE;
use serde_json::{Value, json};

use super::{addresses_of, answers, curl, get, has_event, operator_says};
use crate::{
    policies::apply,
    rig::{Rig, assert_says, eventually},
};

pub fn service(name: &str, port: u16, mut spec: Value) -> Value {
    spec["type"] = "LoadBalancer".into();
    spec["selector"] = json!({"app": "web"});
    spec["ports"] = json!([{"port": port, "targetPort": 8080}]);
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

pub fn answer_in_both_families_and_only_for_their_service(rig: &Rig) {
    let addresses = addresses_of(rig, "service web");
    assert_eq!((addresses.len(), addresses[0].to_string().as_str()), (2, "192.0.2.200"));
    for &address in &addresses {
        answers(rig, &format!("http://{}", SocketAddr::new(address, 81)));
    }
    assert_ne!(rig.holder(addresses[0]), rig.holder(addresses[1]));
    assert_says(curl(rig, &format!("--insecure https://{}:10250", addresses[0])), &["timed out"]);
    operator_says(rig, "load-balancer", "with an address: 1");
}

pub fn are_proven_free_and_can_be_asked_for(rig: &Rig) {
    let link = rig.sh(OUTSIDE, "ip -brief address show to 192.0.2.0/24").unwrap();
    let link = link.split([' ', '@']).next().unwrap();
    rig.sh(OUTSIDE, &format!("ip address add 192.0.2.219/32 dev {link}")).unwrap();
    let services = [
        service("local", 80, json!({"loadBalancerIP": "192.0.2.210", "externalTrafficPolicy": "Local"})),
        service("taken", 80, json!({"loadBalancerIP": "192.0.2.219"})),
        service("foreign", 80, json!({"loadBalancerClass": "example.com/other"})),
    ];
    apply(rig, &services);
    has_event(rig, "taken", "192.0.2.219, which is in use by the machine with the MAC");
    let client = eventually("the pod says who asks", || curl(rig, "http://192.0.2.210/cgi-bin/client"));
    assert!(client.contains("192.0.2."), "the client's own address is lost: {client}");
    assert_eq!(get(rig, "service foreign").unwrap()["status"], json!({"loadBalancer": {}}));
    rig.kubectl("delete service local taken foreign").unwrap();
}
