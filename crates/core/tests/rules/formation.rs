//! Formations, joins and members.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use formwork_api::{
    agent::StepType,
    formation::{JoinState, Purpose},
    node::{spec::Drain, wiring::Trial},
    vocabulary::{ClusterStatus, HostStatus},
};
use formwork_core::{
    Problems, Refusal,
    formation::allocate,
    model::{ClusterState, RECORD_FORMAT, Standing, hardware::Hardware},
    spec::definition::Founder,
    value::Secret,
};
use insta::assert_snapshot;
use ipnet::IpNet;
use jiff::SignedDuration;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{
    kubernetes::{kubernetes, operators, report},
    rack::{Rack, disk, nic, on, over, typed, with_vips},
};

fn formation(fields: Value) -> Value {
    let networks = json!([
        {"purpose": "overlay", "cidr": "203.0.113.0/24", "mtu": 1600},
        {"purpose": "mgmt", "cidr": "192.0.2.0/24", "gateway": "192.0.2.1"},
        {"purpose": "storage", "cidr": "198.51.100.0/24", "vlan": 20, "mtu": 9000},
    ]);
    over(json!({"networks": networks, "vips": {"api": "192.0.2.100", "ingress": "192.0.2.101"}}), fields)
}

fn record(rack: &mut Rack, request: Value) -> Result<bool, Refusal> {
    rack.run(|state, context| state.record_formation(&typed(request), Problems::default(), context))
}

/// The next machine's inventory, with a spare NIC.
fn two_nics(rack: &Rack, [first, second]: [&str; 2]) -> Value {
    json!({"interfaces": [nic(first, &[&format!("192.0.2.{}/24", 11 + rack.machines.len())]), nic(second, &[])]})
}

pub fn founder() -> Rack {
    let mut rack = Rack::new(kubernetes(json!({"control_plane_count": 1})));
    record(&mut rack, formation(json!({}))).unwrap();
    rack.add(two_nics(&rack, ["eth0", "eth1"]));
    rack.rounds();
    let mut rack = rack.installing();
    report(&mut rack, 0, operators(""));
    assert_eq!(rack.status(), ClusterStatus::Installed);
    heartbeats(&mut rack);
    rack
}

/// Every member that is on says that it is well.
pub fn heartbeats(rack: &mut Rack) {
    for index in 0..rack.machines.len() {
        let is_node =
            rack.state.hosts.get(rack.machines[index].key).is_ok_and(|it| it.host.status == HostStatus::Installed);
        if rack.machines[index].powered && is_node {
            report(rack, index, json!({"facts": {"api": true, "pods": true}}));
        }
    }
}

pub fn offer(rack: &mut Rack, fields: Value) -> usize {
    let index = rack.plug_in(over(two_nics(rack, ["eno1", "eno2"]), fields));
    let arrival = rack.arrival(index);
    rack.run(|state, context| state.request_join(&arrival, "token", context)).unwrap();
    rack.rounds();
    index
}

pub fn approve(rack: &mut Rack, index: usize, request: Value) -> Result<(), Refusal> {
    let key = rack.machines[index].key;
    rack.run(|state, context| state.approve_join(key, &typed(request), Problems::default(), context))
}

pub fn join(rack: &mut Rack, role: &str) -> usize {
    let index = offer(rack, json!({}));
    approve(rack, index, json!({"role": role})).unwrap();
    rack.rounds();
    report(rack, index, json!({}));
    heartbeats(rack);
    assert_eq!(rack.host(index).join_state(), Some(JoinState::Joined));
    index
}

fn trial(rack: &Rack, index: usize) -> Option<Trial> {
    rack.argument(index, StepType::LinkTrial).map(typed)
}

pub fn codes(rack: &Rack) -> Vec<String> {
    rack.state.formation_findings(rack.now).into_iter().map(|finding| finding.code).collect()
}

#[test]
fn every_problem_of_a_formation_comes_at_once() {
    let request = json!({
        "name": "other",
        "plannedControlPlaneSize": 7,
        "networks": [
            {"purpose": "mgmt", "cidr": "192.0.2.0/24", "gateway": "192.0.2.1", "vlan": 4095},
            {"purpose": "storage", "cidr": "192.0.2.128/25", "mtu": 100},
            {"purpose": "storage", "cidr": "nonsense"},
        ],
        "vips": {"api": "192.0.2.255", "console": "192.0.2.1", "dns": "192.0.2.9", "registry": "192.0.2.9", "providerGw": "192.0.2.8"},
        "providerVlan": 30,
        "floatingRanges": ["198.18.0.0/24"],
        "providerGatewayIp": "198.19.0.1",
        "floatingIpNextHop": "192.0.2.7",
    });
    assert_snapshot!(record(&mut Rack::new(kubernetes(json!({}))), request).unwrap_err());
}

#[test]
fn it_is_recorded_once_and_what_it_shows_can_be_sent_back() {
    let mut rack = Rack::new(kubernetes(json!({})));
    let request = formation(json!({"providerVlan": 30, "floatingRanges": ["198.18.0.5/24"]}));
    assert_eq!(record(&mut rack, request.clone()), Ok(true));
    let shown = json!(rack.state.formation_view());
    assert_snapshot!(format!("{shown:#}"));
    assert_eq!(record(&mut rack, shown), Ok(false));

    rack.run(|state, context| state.set_mtu(Purpose::Storage, 4000, context)).unwrap();
    rack.restart_after(1);
    let shown = json!(rack.state.formation_view());
    assert_eq!([record(&mut rack, request.clone()), record(&mut rack, shown)], [Ok(false), Ok(false)]);
    let other = record(&mut rack, over(request, json!({"providerVlan": 31})));
    assert!(matches!(other, Err(Refusal::Declined("FORMATION_RECORDED", _))), "{other:?}");
}

#[test]
fn the_formation_and_the_installer_apis_cluster_cannot_disagree() {
    let mut rack = Rack::new(kubernetes(with_vips(json!({"machine_networks": [{"cidr": "192.0.2.0/25"}]}))));
    let refusal = record(&mut rack, formation(json!({"vips": {"api": "192.0.2.102"}}))).unwrap_err().to_string();
    assert_eq!(
        refusal,
        "networks[1].cidr: disagrees with machine_networks, 192.0.2.0/25\nvips.api: disagrees with api_vips, 192.0.2.100"
    );

    let mut rack = Rack::new(kubernetes(with_vips(json!({}))));
    record(&mut rack, formation(json!({"vips": null}))).unwrap();
    assert_eq!(rack.state.formation_view().vips.unwrap().api.unwrap(), "192.0.2.100");
    assert_eq!(rack.state.cluster().spec.networks.machine, ["192.0.2.0/24".parse().unwrap()]);
    let changes = [
        (json!({"api_vips": [{"ip": "192.0.2.102"}]}), "api_vips: cannot change"),
        (json!({"machine_networks": [{"cidr": "192.0.2.0/25"}]}), "machine_networks: cannot change"),
        (json!({"service_networks": [{"cidr": "198.51.0.0/16"}]}), "the storage network 198.51.100.0/24 overlaps"),
    ];
    for (change, words) in changes {
        assert!(rack.update(change).unwrap_err().to_string().starts_with(words), "{words}");
    }
    rack.update(with_vips(json!({"schedulable_masters": true}))).unwrap();
}

#[test]
fn founders_prove_their_links_before_the_install_and_a_fault_names_its_place() {
    let mut rack = Rack::new(kubernetes(json!({})));
    record(&mut rack, formation(json!({}))).unwrap();
    for names in [["eth0", "eth1"], ["eno1", "eno2"], ["eth0", "eth1"]] {
        rack.add(two_nics(&rack, names));
    }
    let short = json!([{"purpose": "storage", "peer": "198.51.100.13", "wanted": 9000, "passed": 1500}]);
    rack.machines[1].twist = on(StepType::LinkTrial, move |report| report["shortfalls"] = short.clone());
    rack.rounds();
    rack.run(ClusterState::install).unwrap();
    rack.prepare(Ok(()));
    assert_eq!(trial(&rack, 0).unwrap().peers.len(), 6);
    rack.rounds();
    assert_eq!(rack.status(), ClusterStatus::Ready);
    assert!(
        rack.info().contains("only 1500 pass from node-2 on eno1 (VLAN 20) to node-3 at 198.51.100.13"),
        "{}",
        rack.info()
    );
    rack.machines[1].twist = Box::new(|_, _| {});
    rack.now += SignedDuration::from_secs(1);
    assert_eq!(trial(&rack.installing(), 0), None);
}

#[test]
fn openshift_is_not_installed_if_a_link_that_a_host_booted_with_would_have_to_change() {
    let mut rack = Rack::new(json!({}));
    record(&mut rack, formation(json!({}))).unwrap();
    (0..3).for_each(|_| _ = rack.add(two_nics(&rack, ["eth0", "eth1"])));
    rack.rounds();
    let refusal = rack.run(ClusterState::install).unwrap_err().to_string();
    assert!(refusal.starts_with("host node-1: eth0 has MTU 1500, and storage needs 9000"), "{refusal}");
    assert_eq!(
        codes(&rack),
        ["HOST_CANNOT_BE_PLACED", "HOST_CANNOT_BE_PLACED", "HOST_CANNOT_BE_PLACED", "NOT_APPLIED"]
    );
    // The other hosts follow the one that was told.
    let links = json!({"links": [{"interface": "eth0", "purposes": ["mgmt"]}, {"interface": "eth1", "purposes": ["storage", "overlay"]}]});
    let key = rack.machines[0].key;
    rack.run(|state, context| state.place_host(key, &typed(links), Problems::default(), context)).unwrap();
    let rack = rack.installing();
    assert_eq!(rack.state.cluster().wiring_of(rack.host(2))[1].addresses, ["198.51.100.13/24".parse().unwrap()]);
}

#[test]
fn a_single_node_records_a_formation_later_only_if_its_trial_passes() {
    let mut rack = Rack::of(1, kubernetes(json!({"control_plane_count": 1}))).installing();
    report(&mut rack, 0, operators(""));
    rack.machines[0].twist =
        on(StepType::LinkTrial, |report| report["answered"] = json!([["mgmt", "192.0.2.100", "02:00:00:00:00:99"]]));
    for (api, recorded) in [("192.0.2.100", false), ("192.0.2.102", true)] {
        record(&mut rack, formation(json!({"vips": {"api": api}}))).unwrap();
        assert!(rack.state.formation().is_none());
        rack.rounds();
        assert_eq!(
            (rack.state.formation().is_some(), rack.state.cluster().spec.networks.holds_vips()),
            (recorded, recorded)
        );
    }
    assert_eq!(rack.state.cluster().wiring_of(rack.host(0)).len(), 3);
}

#[test]
fn a_joiner_is_proposed_the_founders_shape_on_its_own_nics() {
    let mut rack = founder();
    let index = offer(&mut rack, json!({}));
    let view = json!(rack.state.join_view(rack.host(index)));
    let links =
        json!([{"interface": "eno1", "purposes": ["mgmt", "storage"]}, {"interface": "eno2", "purposes": ["overlay"]}]);
    assert_eq!(view["proposal"], json!({"role": "control-plane", "links": links, "mgmt": {"address": "192.0.2.12"}}));
    assert_eq!(view["addresses"]["overlay"], json!(["203.0.113.12"]));
    let key = rack.machines[index].key;
    assert!(rack.run(|state, context| state.install_host(key, context)).is_err(), "only an approval lets it in");
    assert_eq!(rack.argument(index, StepType::NodeSpec), None);
    approve(&mut rack, index, view["proposal"].clone()).unwrap();
}

#[test]
fn every_problem_of_an_approval_comes_at_once() {
    let mut rack = founder();
    let disks = [
        disk("sda", 500, json!({"serial": "S1"})),
        disk("sdb", 500, json!({"id": "/dev/sdb"})),
        disk("sdc", 500, json!({"installation_eligibility": {"not_eligible_reasons": ["it is mounted at /"]}})),
    ];
    let index = offer(&mut rack, json!({"disks": disks}));
    let request = json!({
        "links": [
            {"interface": "eth0", "purposes": ["mgmt"]},
            {"bond": {"ports": ["eno2", "eno2"]}, "purposes": ["mgmt", "storage", "provider"]},
        ],
        "mgmt": {"address": "198.51.100.5"},
        "disks": [{"id": "/dev/sda", "confirm": "/dev/disk/by-id/sda"}, {"confirm": "/dev/sdb"}, {"confirm": "/dev/disk/by-id/sdc"}, {"confirm": ""}],
    });
    assert_snapshot!(approve(&mut rack, index, request).unwrap_err());
    approve(&mut rack, index, json!({"disks": [{"id": "/dev/sda", "confirm": "S1"}]})).unwrap();
    rack.rounds();
    assert_eq!(rack.host(index).seat().unwrap().disks, ["S1"]);
    report(&mut rack, index, json!({}));
    assert!(rack.host(index).seat().unwrap().disks.is_empty(), "a member's disk is never wiped again");
}

#[test]
fn a_skewed_clock_and_a_sixth_control_plane_member_are_refused_until_mended() {
    let mut rack = founder();
    (0..4).for_each(|_| _ = join(&mut rack, "control-plane"));
    assert_eq!(rack.state.cluster().control_plane_count(), 5);
    let index = offer(&mut rack, json!({}));
    rack.machines[index].clock_offset = -3 * 86_400;
    rack.rounds();
    let refusal = approve(&mut rack, index, json!({"role": "control-plane"})).unwrap_err();
    assert!(matches!(refusal, Refusal::Declined("JOIN_APPROVAL_REFUSED", _)));
    assert_snapshot!(refusal);
    rack.machines[index].clock_offset = 0;
    rack.rounds();
    approve(&mut rack, index, json!({})).unwrap();
    assert!(!rack.host(index).seat().unwrap().control_plane);
}

#[test]
fn control_plane_nodes_enter_one_at_a_time_and_a_restart_loses_no_ones_turn() {
    let mut rack = founder();
    let all = [(); 3].map(|()| offer(&mut rack, json!({})));
    for (index, role) in all.into_iter().zip(["control-plane", "control-plane", "worker"]) {
        approve(&mut rack, index, json!({"role": role})).unwrap();
    }
    rack.restart_after(0);
    rack.rounds();
    let states = |rack: &Rack| all.map(|index| rack.host(index).join_state().unwrap());
    assert_eq!(states(&rack), [JoinState::Joining, JoinState::Queued, JoinState::Joining]);
    report(&mut rack, all[0], json!({}));
    assert_eq!(states(&rack), [JoinState::Joined, JoinState::Joining, JoinState::Joining]);
    assert!(codes(&rack).contains(&"EVEN_ETCD_SIZE".into()));
}

#[test]
fn a_joiner_that_its_trial_cuts_off_waits_again_and_holds_no_address() {
    let mut rack = founder();
    let index = offer(&mut rack, json!({}));
    approve(&mut rack, index, json!({})).unwrap();
    rack.machines[index].powered = false;
    rack.wait(1);
    let join = rack.state.join_view(rack.host(index)).unwrap();
    assert!(join.state == JoinState::Waiting && join.errors[0].message.contains("did not report"), "{join:?}");
    assert!(rack.host(index).seat().is_none());
}

#[test]
fn an_mtu_is_kept_only_when_every_member_has_proven_it() {
    let mut rack = founder();
    let worker = join(&mut rack, "worker");
    let set = |rack: &mut Rack, mtu| rack.run(|state, context| state.set_mtu(Purpose::Overlay, mtu, context));
    let generation = rack.state.cluster().install.generation();
    set(&mut rack, 9000).unwrap();
    assert!(set(&mut rack, 8000).is_err());
    rack.machines[worker].powered = false;
    rack.rounds();
    rack.wait(1);
    assert_eq!((rack.state.cluster().overlay_mtu(), rack.state.cluster().install.generation()), (1600, generation));
    assert_eq!(trial(&rack, 0), None);
    assert!(set(&mut rack, 9000).unwrap_err().to_string().contains("node-2 is silent"));

    rack.machines[worker].powered = true;
    rack.rounds();
    set(&mut rack, 9000).unwrap();
    rack.rounds();
    assert_eq!((rack.state.cluster().overlay_mtu(), rack.state.cluster().install.generation()), (9000, generation + 1));
}

#[test]
fn only_the_control_plane_can_say_that_a_member_has_left_and_then_its_addresses_are_free() {
    let mut rack = founder();
    let [leaver, worker] = [(); 2].map(|()| join(&mut rack, "worker"));
    let (key, first) = (rack.machines[leaver].key, rack.machines[0].key);
    assert!(
        rack.run(|state, context| state.remove_member(first, Drain::Patient, context))
            .unwrap_err()
            .to_string()
            .contains("only control-plane")
    );
    assert!(
        rack.run(|state, context| state.delete_host(key, context)).unwrap_err().to_string().contains("member remove")
    );
    rack.machines[leaver].powered = false;
    let departed = over(operators(""), json!({"departed": [key.id], "facts": {"api": true}}));
    report(&mut rack, 0, departed.clone());
    rack.run(|state, context| state.remove_member(key, Drain::Patient, context)).unwrap();
    let departed = over(departed, json!({"drains": [{"host": key.id, "removal": {}}]}));
    report(&mut rack, worker, departed.clone());
    report(&mut rack, worker, departed.clone());
    assert_eq!(rack.state.member_views(rack.now).len(), 3);
    report(&mut rack, 0, departed.clone());
    report(&mut rack, 0, departed);

    let same = json!({"hostname": "node-2", "interfaces": [nic("eth0", &["192.0.2.12/24"]), nic("eth1", &[])]});
    let heir = offer(&mut rack, same);
    approve(&mut rack, heir, json!({"role": "worker"})).unwrap();
    let seat = rack.host(heir).seat().cloned().unwrap();
    assert_eq!((seat.slot, seat.addresses[&Purpose::Storage][0].to_string()), (1, "198.51.100.12/24".into()));
    rack.machines[leaver].powered = true;
    rack.round(leaver);
    assert!(rack.state.hosts.get(key).is_err(), "it is forgotten once it has undone its install");
}

#[test]
fn a_reset_makes_no_member_of_a_machine_that_was_never_approved() {
    let mut rack = founder();
    join(&mut rack, "worker");
    offer(&mut rack, json!({}));
    rack.run(|state, context| state.reset_by_name("demo", context)).unwrap();
    rack.rounds();
    assert_eq!((rack.statuses(), rack.status()), (vec![HostStatus::Known; 2], ClusterStatus::Ready));
}

#[test]
fn a_join_token_is_good_for_one_cluster_until_it_expires() {
    let (mut rack, other) = (founder(), founder());
    let secret = Secret::new("hunter2");
    let token = rack.run(|state, context| state.create_join_token(Default::default(), &secret, context)).unwrap();
    assert_eq!(rack.state.check_join_token("hunter2", rack.now), Ok(token.id));
    assert!(rack.state.check_join_token("hunter2", token.expires_at).unwrap_err().contains("expired"));
    assert!(other.state.check_join_token("hunter2", rack.now).is_err());
    assert!(!rack.records.values().any(|record| String::from_utf8_lossy(record).contains("hunter2")));
}

#[test]
fn a_single_node_forms_on_the_links_that_it_was_given() {
    let mut rack = Rack::new(kubernetes(json!({"control_plane_count": 1})));
    rack.add(two_nics(&rack, ["eth0", "eth1"]));
    rack.rounds();
    let mut rack = rack.installing();
    report(&mut rack, 0, operators(""));
    let key = rack.machines[0].key;
    for port in ["eth9", "eth1"] {
        let bond = json!({"bond": {"ports": [port]}, "purposes": ["storage", "overlay"]});
        let links = json!({"links": [{"interface": "eth0", "purposes": ["mgmt"]}, bond]});
        rack.run(|state, context| state.place_host(key, &typed(links), Problems::default(), context)).unwrap();
        let refusal = record(&mut rack, formation(json!({}))).err().map(|it| it.to_string());
        assert_eq!(refusal.map(|it| it.contains("has no interface eth9")), (port == "eth9").then_some(true));
    }
    rack.rounds();
    assert_eq!(rack.state.cluster().wiring_of(rack.host(0))[1].interface, "bond-storage");
}

#[test]
fn the_providers_gateway_is_nobodys_address_and_its_range_no_pods() {
    let provider = |transit: &str, gateway: &str| {
        formation(json!({"providerTopology": "bridged", "transitCidr": transit, "providerGatewayIp": gateway}))
    };
    let mut rack = Rack::new(kubernetes(json!({"control_plane_count": 1})));
    assert!(
        record(&mut rack, provider("192.0.2.0/24", "192.0.2.100")).unwrap_err().to_string().contains("the api VIP")
    );
    assert!(record(&mut rack, provider("10.128.0.0/24", "10.128.0.1")).unwrap_err().to_string().contains("overlaps"));
    record(&mut rack, provider("192.0.2.0/24", "192.0.2.11")).unwrap();
    rack.add(two_nics(&rack, ["eth0", "eth1"]));
    rack.rounds();
    assert!(rack.run(ClusterState::install).unwrap_err().to_string().contains("it is the provider's gateway"));
}

#[test]
fn a_bond_is_no_port() {
    let mut rack = founder();
    let bond = over(nic("bond0", &[]), json!({"type": "bond"}));
    let index = offer(&mut rack, json!({"interfaces": [nic("eno1", &["192.0.2.12/24"]), bond]}));
    let own = json!({"interface": "bond0", "bond": {"ports": ["bond0"]}, "purposes": ["storage", "overlay"]});
    let refusal = approve(&mut rack, index, json!({"links": [{"interface": "eno1", "purposes": ["mgmt"]}, own]}));
    assert!(refusal.unwrap_err().to_string().starts_with("links[1].bond.ports[0]: bond0 is a bond itself"));
}

#[test]
fn a_failed_joiner_is_a_finding_and_goes_on_hearing_of_the_members() {
    let mut rack = founder();
    let index = offer(&mut rack, json!({}));
    approve(&mut rack, index, json!({})).unwrap();
    rack.rounds();
    report(&mut rack, index, json!({"stage": "Installing", "failure": {"step": "start etcd", "cause": "no room"}}));
    assert!(codes(&rack).contains(&"JOIN_FAILED".into()));
    assert!(rack.argument(index, StepType::NodeSpec).is_some());
}

#[test]
fn a_member_that_is_leaving_can_be_the_one_to_recover_from() {
    let mut rack = founder();
    let leaver = join(&mut rack, "control-plane");
    let key = rack.machines[leaver].key;
    rack.run(|state, context| state.remove_member(key, Drain::Patient, context)).unwrap();
    report(
        &mut rack,
        0,
        over(operators(""), json!({"drains": [{"host": key.id, "removal": {}}], "facts": {"api": true}})),
    );
    rack.machines[0].powered = false;
    rack.wait(1);
    report(&mut rack, leaver, json!({}));
    rack.run(|state, context| state.recover(key, context)).unwrap();
    let standings: Vec<Standing> = [0, leaver].iter().map(|&it| rack.host(it).seat().unwrap().standing).collect();
    assert_eq!(standings, [Standing::Leaving, Standing::Member]);
}

/// `formats/N.json` never changes once it is released. `FORMWORK_NEW_FIXTURE=N` writes that of the present format.
#[test]
fn the_records_of_a_grown_cluster_open_whole_in_every_format() {
    let path = |format: u32| format!("{}/tests/rules/formats/{format}.json", env!("CARGO_MANIFEST_DIR"));
    if std::env::var("FORMWORK_NEW_FIXTURE").is_ok_and(|format| format == RECORD_FORMAT.to_string()) {
        let mut rack = founder();
        let leaver = join(&mut rack, "worker");
        join(&mut rack, "control-plane");
        offer(&mut rack, json!({}));
        let (key, secret) = (rack.machines[leaver].key, Secret::new("hunter2"));
        rack.run(|state, context| state.create_join_token(Default::default(), &secret, context)).unwrap();
        rack.run(|state, context| state.remove_member(key, Drain::Patient, context)).unwrap();
        let drained = json!({"drains": [{"host": key.id, "removal": {}}], "facts": {"api": true}});
        report(&mut rack, 0, over(operators(""), drained));
        let text = |(name, body): (&String, &Vec<u8>)| (name.clone(), String::from_utf8(body.clone()).unwrap().into());
        std::fs::write(path(RECORD_FORMAT), format!("{:#}\n", Value::Object(rack.records.iter().map(text).collect())))
            .unwrap();
    }
    for format in 1..=RECORD_FORMAT {
        let stored: BTreeMap<String, String> = serde_json::from_slice(&std::fs::read(path(format)).unwrap()).unwrap();
        let mut rack = Rack::new(json!({}));
        rack.records = stored.into_iter().map(|(name, body)| (name, body.into())).collect();
        let opened = ClusterState::restore(rack.records.clone(), None).unwrap();
        assert_grown(&opened);
        // The first settling stores it all in the present format, and may give the specs what they have gained since.
        rack.restart_after(0);
        let history = rack.state.cluster().history();
        assert!(history.includes(opened.cluster().history().end()));
        for _ in 0..2 {
            rack.restart_after(0);
            assert_grown(&rack.state);
            assert!(
                String::from_utf8_lossy(&rack.records["cluster"])
                    .contains(&format!(r#""record_format":{RECORD_FORMAT}"#))
            );
            assert_eq!(rack.state.cluster().history(), history);
        }
    }
}

#[track_caller]
fn assert_grown(state: &ClusterState) {
    let running: Vec<&str> = state.planned().running().map(|operation| operation.title.as_str()).collect();
    assert_eq!(running, ["remove node-2"]);
    assert_eq!((state.cluster().spec.control_plane_count, state.cluster().control_plane_count()), (1, 2));
    let now = state.cluster().updated_at;
    let seats: Vec<_> = state.seated().map(|(host, seat)| (host.name(), seat.control_plane, seat.standing)).collect();
    let (member, leaving) = (Standing::Member, Standing::Leaving);
    assert_eq!(
        seats,
        [("node-1".into(), true, member), ("node-2".into(), false, leaving), ("node-3".into(), true, member)]
    );
    assert_eq!(state.member_views(now)[1].addresses[&Purpose::Storage], ["198.51.100.13".parse::<IpAddr>().unwrap()]);
    assert_eq!(state.join_views().iter().filter(|join| join.state == JoinState::Waiting).count(), 1);
    assert!(state.check_join_token("hunter2", now).is_ok() && state.cluster().overlay_mtu() == 1600);
}

/// The founder of a formation with this provider, on a machine with these interfaces.
fn placed_founder(provider: Value, interfaces: &[Value]) -> Founder {
    let mut formation = typed(json!({"networks": {"mgmt": {"cidr": "192.0.2.0/24"}}, "provider": provider}));
    let hardware = Hardware::new(typed(json!({"interfaces": interfaces})));
    let mut problems = Problems::default();
    let founder = Founder::place(Some(&mut formation), &Default::default(), &hardware, &mut problems);
    assert_eq!(problems, Problems::default());
    founder
}

fn three_nics() -> [Value; 3] {
    [nic("eth0", &["192.0.2.11/24"]), nic("eth1", &[]), nic("eth2", &[])]
}

#[test]
fn the_founders_uplink_is_recorded_by_its_purpose() {
    for (upstream, purpose) in [("eth0", Purpose::Mgmt), ("eth2", Purpose::Provider)] {
        let founder = placed_founder(json!({"vlan": 30, "upstream_interface": upstream}), &three_nics());
        assert_eq!(founder.formation.unwrap().provider_upstream_purpose, Some(purpose));
    }
}

#[test]
fn a_founders_file_means_the_same_once_its_address_is_on_the_provider_bridge() {
    let bridge = over(nic("br-provider", &["192.0.2.11/24"]), json!({"type": "bridge", "lower": ["eth0"]}));
    let provider = json!({"topology": "bridged", "upstream_interface": "eth0"});
    let before = placed_founder(provider.clone(), &three_nics());
    let after = placed_founder(provider, &[nic("eth0", &[]), bridge]);
    assert_eq!((before.formation, before.wiring), (after.formation, after.wiring));
}

fn small_network() -> impl Strategy<Value = IpNet> {
    (any::<IpAddr>(), 2_u8..7)
        .prop_map(|(address, bits)| IpNet::new(address, IpNet::from(address).prefix_len() - bits).unwrap().trunc())
}

proptest! {
    #[test]
    fn the_free_addresses_are_exactly_the_usable_ones_that_nobody_has(
        network in small_network(), preferred in 0_u128..80, numbers in prop::collection::btree_set(0_usize..64, 0..64),
    ) {
        let all: Vec<IpAddr> = network.subnets(network.max_prefix_len()).unwrap().map(|one| one.addr()).collect();
        let taken: BTreeSet<IpAddr> = numbers.iter().filter_map(|&number| all.get(number).copied()).collect();
        let usable = &all[1..all.len() - usize::from(network.addr().is_ipv4())];
        let mut free: Vec<IpAddr> = allocate::free(network, preferred, &taken).collect();
        if let Some(wish) = all.get(preferred as usize).filter(|wish| usable.contains(wish) && !taken.contains(wish)) {
            prop_assert_eq!(&free[0], wish);
        }
        free.sort();
        prop_assert_eq!(free, usable.iter().copied().filter(|address| !taken.contains(address)).collect::<Vec<_>>());
        prop_assert!(all.iter().all(|address| allocate::unusable(network, *address).is_none() == usable.contains(address)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    /// Machines are approved and report in any order, on a LAN where strangers answer for some addresses.
    #[test]
    fn no_two_seats_ever_share_an_address_and_none_has_a_strangers(
        strangers in prop::collection::btree_set(11_u8..20, 0..6), moves in prop::collection::vec((1_usize..5, any::<bool>()), 1..24),
    ) {
        let mut rack = founder();
        let strangers: Vec<Value> = strangers.iter().map(|last| json!(["storage", format!("198.51.100.{last}"), "02:00:00:00:00:99"])).collect();
        for _ in 1..5 {
            let (index, answered) = (offer(&mut rack, json!({})), json!(strangers));
            rack.machines[index].twist = on(StepType::LinkTrial, move |report| report["answered"] = answered.clone());
        }
        for (index, approves) in moves {
            if approves { _ = approve(&mut rack, index, json!({"role": "worker"})) } else { rack.round(index) }
            let all: Vec<&IpNet> = rack.state.seated().flat_map(|(_, seat)| seat.addresses.values().flatten()).collect();
            prop_assert_eq!(all.iter().collect::<BTreeSet<_>>().len(), all.len());
            for (_, seat) in rack.state.seated().filter(|(host, seat)| host.is_joiner() && seat.phase().is_some()) {
                let own = seat.addresses[&Purpose::Storage][0].addr().to_string();
                prop_assert!(strangers.iter().all(|stranger| stranger[1] != own));
            }
        }
    }
}
