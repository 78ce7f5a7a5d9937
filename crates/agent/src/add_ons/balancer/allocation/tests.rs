use serde_json::{Value, json};

use super::*;
use crate::node::testing;

/// Four nodes that take pods, with the ingress VIP 192.0.2.242.
fn cluster(pool: &[&str]) -> ClusterLayout {
    let mut cluster = testing::spec(1).cluster;
    cluster.add_ons.enabled.insert(AddOn::LoadBalancer);
    cluster.add_ons.pool = pool.iter().map(|range| range.parse().unwrap()).collect();
    cluster.members.iter_mut().for_each(|member| member.schedulable = true);
    cluster
}

fn situation(cluster: &ClusterLayout) -> Situation<'_> {
    let ports_in_use = Some([(Port::new(22, "TCP"), "a program on node-1".into())].into());
    Situation { cluster, has_rival: false, has_other_ingress: false, ports_in_use, probed: BTreeMap::new() }
}

/// Services are as old as their names sort.
fn service(name: &str, ports: &[u16], mut spec: Value) -> Value {
    spec["ports"] = ports.iter().map(|port| json!({"port": port, "protocol": "TCP"})).collect();
    spec.as_object_mut().unwrap().entry("ipFamilies").or_insert(json!(["IPv4"]));
    let namespace = if name == "traefik" { "formwork-ingress" } else { "shop" };
    json!({"metadata": {"namespace": namespace, "name": name, "uid": name}, "spec": spec})
}

/// Decides as the controller does, on a network where only 192.0.2.200 answers, and writes each status.
fn settle(situation: &mut Situation<'_>, objects: &mut [Value]) -> Vec<String> {
    let read = |objects: &[Value]| serde_json::from_value::<Vec<Service>>(objects.into()).unwrap();
    let services = read(objects);
    let mut allocation = allocate(situation, &services);
    while !allocation.unproven.is_empty() {
        let probe = |address: IpAddr| (address, (address.to_string() == "192.0.2.200").then(|| "answers".into()));
        situation.probed.extend(allocation.unproven.into_iter().map(probe));
        allocation = allocate(situation, &services);
    }
    for ((object, service), outcome) in objects.iter_mut().zip(&services).zip(&allocation.outcomes) {
        let patch = outcome.as_ref().and_then(|outcome| service.patch_for(outcome, situation.cluster, "now"));
        for (key, value) in patch.iter().flat_map(|patch| patch["status"].as_object().unwrap()) {
            object["status"][key] = value.clone();
        }
    }
    let line = |(index, service): (usize, &Service)| {
        let addresses = service.shown_addresses().iter().map(ToString::to_string).collect::<Vec<_>>();
        addresses.into_iter().chain(allocation.shortfalls.get(&index).cloned()).collect::<Vec<_>>().join(" ")
    };
    read(objects).iter().enumerate().map(line).collect()
}

#[test]
fn addresses_are_proven_free_spread_over_the_nodes_and_kept() {
    let cluster = cluster(&["192.0.2.200-192.0.2.250"]);
    let mut objects = ["b", "c", "d", "e"].map(|name| service(name, &[80], json!({}))).to_vec();
    let given = settle(&mut situation(&cluster), &mut objects);
    assert_eq!(given[0], "192.0.2.201");
    let homes: BTreeSet<u16> = given.iter().map(|it| home_of(&cluster, it.parse().unwrap()).unwrap().slot).collect();
    assert_eq!(homes.len(), 4, "{given:?}");

    objects[0] = service("a", &[80], json!({"loadBalancerIP": given[1]}));
    let later = settle(&mut situation(&cluster), &mut objects);
    assert_eq!(later[0], format!("it asks for {}, which the Service shop/c has", given[1]));
    assert_eq!(later[1..], given[1..]);
}

#[test]
fn a_request_that_cannot_be_met_says_why_and_costs_no_address() {
    let cluster = cluster(&["192.0.2.200-192.0.2.201", "192.0.2.241"]);
    let mut objects = [service("a", &[80], json!({})), service("b", &[80], json!({}))];
    let first = settle(&mut situation(&cluster), &mut objects);
    assert!(first[1].starts_with("the pool has no free IPv4 address (192.0.2.200 answers)"), "{first:?}");
    for (wanted, why) in
        [("192.0.2.200", "answers"), ("192.0.2.241", "is not among"), ("::1", "family"), ("x", "no address")]
    {
        objects[0]["spec"]["loadBalancerIP"] = wanted.into();
        let said = &settle(&mut situation(&cluster), &mut objects)[0];
        assert!(said.starts_with("192.0.2.201 it asks for") && said.contains(why), "{said}");
    }
}

#[test]
fn an_address_outlasts_its_pool_and_a_shared_one_follows_its_vip() {
    let mut objects = vec![service("a", &[80], json!({}))];
    settle(&mut situation(&cluster(&["192.0.2.201"])), &mut objects);
    objects.push(service("b", &[80], json!({})));
    let mut later = cluster(&[]);
    let said = settle(&mut situation(&later), &mut objects);
    assert!(said[0].starts_with("192.0.2.201 it keeps 192.0.2.201") && said[1] == "192.0.2.242", "{said:?}");
    later.vips[1].address = "192.0.2.250".parse().unwrap();
    assert_eq!(settle(&mut situation(&later), &mut objects)[1], "192.0.2.250");
}

#[test]
fn each_family_has_an_address() {
    let cluster = cluster(&["192.0.2.201", "2001:db8::200-2001:db8::200"]);
    let mut objects = [service("a", &[80], json!({"ipFamilies": ["IPv6", "IPv4"]}))];
    assert_eq!(settle(&mut situation(&cluster), &mut objects), ["2001:db8::200 192.0.2.201"]);
}

#[test]
fn with_no_pool_the_ingress_vip_is_shared_where_its_ports_are_free() {
    let cluster = cluster(&[]);
    let mut objects =
        [("a", 80), ("b", 80), ("c", 22), ("d", 8080)].map(|(name, port)| service(name, &[port], json!({})));
    let unknown = &mut Situation { ports_in_use: None, ..situation(&cluster) };
    assert_eq!(settle(unknown, &mut objects), ["", "", "", ""]);
    let said = settle(&mut situation(&cluster), &mut objects);
    assert_eq!([&said[0], &said[3]], ["192.0.2.242"; 2]);
    assert!(said[1].contains("80/TCP is in use by the Service shop/a"), "{said:?}");
    assert!(said[2].contains("22/TCP is in use by a program on node-1"), "{said:?}");

    let mut later = situation(&cluster);
    later.ports_in_use.as_mut().unwrap().insert(Port::new(8080, "TCP"), "a program on node-2".into());
    assert!(settle(&mut later, &mut objects)[3].starts_with("it cannot share"));
}

#[test]
fn a_single_node_shares_its_own_address() {
    let mut cluster = cluster(&[]);
    cluster.vips.clear();
    let mut objects = [service("a", &[81], json!({})), service("traefik", &[80], json!({"loadBalancerClass": CLASS}))];
    let said = settle(&mut situation(&cluster), &mut objects);
    assert!(said[0].starts_with("there is no IPv4 pool, and no ingress VIP"));
    assert_eq!(said[1], "192.0.2.1 192.0.2.2 192.0.2.3 192.0.2.4");
    cluster.members.truncate(1);
    assert_eq!(settle(&mut situation(&cluster), &mut objects), ["192.0.2.1"; 2]);
}

#[test]
fn traefik_gives_its_ports_only_to_another_ingress_controller() {
    let cluster = cluster(&[]);
    let mut objects = vec![service("traefik", &[80, 443], json!({"loadBalancerClass": CLASS}))];
    settle(&mut situation(&cluster), &mut objects);
    objects.extend([service("a", &[80], json!({})), service("nginx", &[80, 443], json!({}))]);
    assert_eq!(settle(&mut situation(&cluster), &mut objects)[0], "192.0.2.242");
    let said = settle(&mut Situation { has_other_ingress: true, ..situation(&cluster) }, &mut objects);
    assert!(said[0].contains("in use by the Service shop/nginx") && said[2] == "192.0.2.242", "{said:?}");
}

#[test]
fn other_load_balancers_services_are_left_alone() {
    let mut cluster = cluster(&["192.0.2.201-192.0.2.209"]);
    let mut objects = [
        service("a", &[80], json!({})),
        service("b", &[80], json!({"loadBalancerClass": "example.com/other"})),
        service("c", &[80], json!({"loadBalancerClass": CLASS})),
        service("d", &[80], json!({})),
    ];
    let given = settle(&mut situation(&cluster), &mut objects);
    assert_eq!(given[1], "");
    objects[3]["status"]["loadBalancer"]["ingress"] = json!([{"ip": "203.0.113.9"}]);
    assert_eq!(settle(&mut situation(&cluster), &mut objects)[3], "203.0.113.9");

    let held = |objects: &[Value]| {
        let services: Vec<Service> = serde_json::from_value(objects.into()).unwrap();
        services.iter().map(|service| service.given_addresses().len()).collect::<Vec<_>>()
    };
    let handed_over = settle(&mut Situation { has_rival: true, ..situation(&cluster) }, &mut objects);
    assert_eq!((&handed_over[0], held(&objects)), (&given[0], vec![0, 0, 1, 0]));
    assert_eq!(settle(&mut situation(&cluster), &mut objects)[0], given[0]);

    cluster.add_ons.enabled.clear();
    assert_eq!(settle(&mut situation(&cluster), &mut objects), ["", "", "", "203.0.113.9"]);
}
