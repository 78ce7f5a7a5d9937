//! What the checks find, in their own words.

use formwork_api::{
    agent::StepType,
    vocabulary::{CheckStatus, ClusterStatus, HostStatus},
};
use formwork_core::Config;
use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::rack::{GIB, Rack, disk, nic, on, on_path, typed, with_vips};

fn three() -> Rack {
    Rack::of(3, with_vips(json!({})))
}

fn single(cluster: Value, inventory: Value) -> Rack {
    let mut rack = Rack::new(crate::rack::over(json!({"control_plane_count": 1}), cluster));
    rack.add(inventory);
    rack.rounds();
    rack
}

#[test]
fn a_healthy_rack_is_ready_and_its_machine_network_comes_from_the_vips() {
    let rack = three();
    assert_eq!((rack.status(), rack.failures()), (ClusterStatus::Ready, String::new()));
    assert_eq!(rack.state.cluster().spec.networks.machine, ["192.0.2.0/24".parse().unwrap()]);
}

#[test]
fn the_users_machine_network_is_kept_though_no_host_is_in_it() {
    let mut rack = Rack::new(with_vips(json!({"machine_networks": [{"cidr": "192.0.2.0/24"}]})));
    rack.add(json!({"interfaces": [nic("eth0", &["198.51.100.7/24"])]}));
    rack.rounds();
    assert_eq!(rack.state.cluster().spec.networks.machine, ["192.0.2.0/24".parse().unwrap()]);
    assert_snapshot!(rack.failures());
}

#[test]
fn an_ipv6_network_is_the_same_however_it_is_spelt() {
    let cluster = json!({"machine_networks": [{"cidr": "2001:0DB8:0:0d80::/64"}]});
    let routes = json!([{"interface": "eth0", "family": 10, "destination": "::", "gateway": "fe80::1"}]);
    let rack = single(
        cluster,
        json!({"interfaces": [nic("eth0", &["2001:db8:0:d80::5/64", "fe80::5/64"])], "routes": routes}),
    );
    assert_eq!(rack.status(), ClusterStatus::Ready, "{}", rack.info());
}

#[test]
fn a_vip_that_is_taken_names_who_has_it_and_free_addresses() {
    let mut rack =
        Rack::of(3, with_vips(json!({"api_vips": [{"ip": "192.0.2.12"}], "ingress_vips": [{"ip": "192.0.2.100"}]})));
    // One host that hears an answer outweighs the two that do not, whoever reports last.
    rack.machines[0].twist = on(StepType::VerifyVips, |probes| {
        (probes[1]["verification"], probes[1]["answered_by"]) = (json!("failed"), json!("52:54:00:aa:bb:cc"));
    });
    rack.rounds();
    assert_eq!(rack.status(), ClusterStatus::Insufficient);
    assert_snapshot!(rack.failures());
}

#[test]
fn a_vip_may_lie_on_a_vlan_of_an_addressless_bond() {
    let mut rack = Rack::new(with_vips(json!({"api_vips": [{"ip": "192.0.2.10"}]})));
    for number in 1..=3 {
        let (mut bond, mut vlan) = (nic("bond0", &[]), nic("bond0.2500", &[&format!("192.0.2.1{number}/24")]));
        (bond["type"], vlan["type"]) = (json!("bond"), json!("vlan"));
        let dhcp = nic("eno3", &[&format!("198.51.100.{number}/24")]);
        rack.add(json!({"interfaces": [nic("eno1", &[]), nic("eno2", &[]), dhcp, bond, vlan]}));
    }
    rack.rounds();
    assert_eq!(rack.status(), ClusterStatus::Ready, "{}", rack.info());
    let network = rack.state.cluster().spec.networks.machine[0];
    assert_eq!(rack.host(0).hardware.as_ref().unwrap().address_in(&network).unwrap().0.name, "bond0.2500");
}

#[test]
fn subnets_may_overlap_on_one_nic_but_not_on_two() {
    let one = single(json!({}), json!({"interfaces": [nic("eth0", &["192.0.2.11/24", "192.0.2.21/24"])]}));
    assert_eq!(one.status(), ClusterStatus::Ready, "{}", one.info());
    let two =
        single(json!({}), json!({"interfaces": [nic("eth0", &["192.0.2.11/24"]), nic("eth1", &["192.0.2.130/25"])]}));
    assert_snapshot!(two.failures());
}

#[test]
fn a_bad_mtu_is_found_whichever_peer_it_is_to() {
    for (peer, name) in [(".12", "node-2"), (".13", "node-3")] {
        let mut rack = three();
        rack.machines[0].twist = on_path(&["mtu_report"], peer, "mtu_successful", json!(false));
        rack.rounds();
        assert!(
            rack.failures()
                .starts_with(&format!("node-1 mtu-valid: Packets of 1500 bytes from eth0 do not reach {name} "))
        );
        assert_eq!(rack.status(), ClusterStatus::Ready, "for OpenShift this check only informs");
    }
}

#[test]
fn a_host_behind_a_router_is_told_which_peers_and_layer_fail() {
    let mut rack = Rack::of(4, with_vips(json!({})));
    rack.machines[3].twist = on_path(&["l2_connectivity"], "", "successful", json!(false));
    rack.rounds();
    assert_eq!(rack.statuses(), [HostStatus::Known, HostStatus::Known, HostStatus::Known, HostStatus::Insufficient]);
    assert_snapshot!(rack.failures());
}

#[test]
fn a_colliding_address_is_found_whoever_reports_last() {
    let mut rack = three();
    rack.machines[0].twist = on(StepType::Connectivity, |report| {
        let answer = |mac: &str| json!({"outgoing_nic": "eth0", "remote_ip_address": "192.0.2.12", "remote_mac": mac, "successful": true});
        report["remote_hosts"][0]["l2_connectivity"] =
            json!([answer("02:00:00:00:02:00"), answer("52:54:00:AA:BB:CC")]);
    });
    rack.rounds();
    assert_snapshot!(rack.failures());
}

#[test]
fn latency_and_loss_count_only_between_hosts_of_one_role() {
    let mut rack = Rack::of(4, with_vips(json!({})));
    rack.machines[0].twist = on_path(&["l3_connectivity"], "", "average_rtt_ms", json!(250));
    rack.machines[1].twist = on_path(&["l3_connectivity"], ".14", "packet_loss_percentage", json!(50));
    rack.rounds();
    assert_snapshot!(rack.failures());
}

#[test]
fn a_wildcard_is_told_from_a_search_domain() {
    let failures = |answered: fn(&str) -> bool| {
        let mut rack = single(json!({}), json!({}));
        rack.machines[0].twist = on(StepType::DomainResolution, move |report| {
            let all = report["resolutions"].as_array_mut().unwrap().iter_mut();
            all.filter(|it| answered(it["domain_name"].as_str().unwrap()))
                .for_each(|it| it["ipv4_addresses"] = json!(["127.0.0.1"]));
        });
        rack.rounds();
        rack.failures()
    };
    assert_snapshot!(format!("{}\n{}", failures(|_| true), failures(|name| !name.ends_with('.'))));
}

#[test]
fn memory_has_a_tolerance_of_100_mib() {
    let with = |mib: u64| single(json!({}), json!({"memory": {"physical_bytes": mib << 20}}));
    assert_eq!(with(16_300).status(), ClusterStatus::Ready);
    assert_eq!(with(16_284).status(), ClusterStatus::Ready);
    assert_snapshot!(with(16_283).failures());
}

#[test]
fn a_clock_that_is_days_off_blocks_until_it_is_set() {
    let mut rack = three();
    rack.machines[2].clock_offset = -3 * 86_400;
    rack.rounds();
    assert_snapshot!(rack.failures());
    rack.machines[2].clock_offset = 0;
    rack.rounds();
    assert_eq!(rack.status(), ClusterStatus::Ready);
}

#[test]
fn two_machines_with_one_id_are_both_named() {
    let mut rack = single(json!({}), json!({}));
    rack.machines[0].inventory["interfaces"][0]["mac_address"] = json!("52:54:00:aa:bb:cc");
    rack.register(0).unwrap();
    rack.rounds();
    assert_eq!(rack.status(), ClusterStatus::Insufficient);
    let event = rack.events.iter().find(|event| event.name == "host_id_conflict").unwrap();
    assert_snapshot!(format!("{}\n{}", event.message, rack.failures()));
}

#[test]
fn tang_must_answer() {
    let servers = json!([{"url": "http://tang.example.com:7500", "thumbprint": "abc"}]).to_string();
    let mut rack =
        single(json!({"disk_encryption": {"enable_on": "all", "mode": "tang", "tang_servers": servers}}), json!({}));
    assert_eq!(rack.argument(0, StepType::TangConnectivity).unwrap()["tang_servers"], servers);
    assert_eq!(rack.status(), ClusterStatus::Ready);
    rack.reply(0, StepType::TangConnectivity, 1, "connection refused").unwrap();
    assert_snapshot!(rack.failures());
    rack.reply(0, StepType::TangConnectivity, 1, "failed to find action for step type").unwrap();
    assert_eq!(rack.status(), ClusterStatus::Ready);
}

#[test]
fn dhcp_gives_the_vips_and_may_not_change_them_during_the_install() {
    let rack =
        Rack::of(3, json!({"openshift_version": "4.14", "vip_dhcp_allocation": true, "network_type": "OpenShiftSDN"}));
    assert_eq!(rack.state.cluster().spec.networks.api_vips, ["192.0.2.150".parse::<std::net::IpAddr>().unwrap()]);
    let mut rack = rack.installing();
    let other = json!({"api_vip_address": "192.0.2.160", "ingress_vip_address": "192.0.2.151"}).to_string();
    assert!(rack.reply(0, StepType::DhcpLease, 0, &other).unwrap_err().to_string().contains("cannot change"));
}

#[test]
fn operators_add_to_what_hosts_and_the_cluster_need() {
    let mut rack =
        Rack::new(with_vips(json!({"olm_operators": [{"name": "odf"}, {"name": "cnv"}, {"name": "nvidia-gpu"}]})));
    let disks = json!([disk("sda", 500, json!({})), disk("sdb", 600, json!({}))]);
    rack.add(json!({"disks": disks}));
    rack.add(json!({"disks": disks, "cpu": {"count": 15, "flags": []}}));
    rack.add(json!({"memory": {"physical_bytes": 32 * GIB}}));
    (0..3).for_each(|index| rack.update_host(index, json!({"host_role": "master"})).unwrap());
    rack.rounds();
    assert_snapshot!(rack.failures());
}

#[test]
fn an_ignored_check_still_fails_but_blocks_nothing_and_all_spares_the_mandatory_ones() {
    let mut rack = single(json!({}), json!({"cpu": {"count": 4}}));
    rack.run(|state, context| state.ignore_checks(&typed(json!({"host-validation-ids": "[\"ALL\"]"})), context))
        .unwrap();
    assert!(rack.failures().contains("has-cpu-cores-for-role"));
    assert_eq!(rack.status(), ClusterStatus::Ready);
    rack.machines[0].inventory["hostname"] = json!("localhost");
    rack.rounds();
    assert_eq!(rack.status(), ClusterStatus::Insufficient);
}

#[test]
fn a_check_that_the_server_turns_off_is_shown_as_disabled() {
    let config = Config { disabled_host_checks: ["has-default-route".to_owned()].into(), ..Config::default() };
    let mut rack = Rack::try_new(config, json!({"control_plane_count": 1})).unwrap();
    rack.add(json!({"routes": []}));
    rack.rounds();
    let findings = &rack.state.hosts.iter().next().unwrap().findings;
    assert_eq!(findings.iter().find(|it| it.check.id == "has-default-route").unwrap().status, CheckStatus::Disabled);
    assert_eq!(rack.status(), ClusterStatus::Ready);
}

#[test]
fn a_reply_that_is_the_same_as_the_last_stores_nothing() {
    let mut rack = three();
    let before = rack.state.clone();
    rack.rounds();
    let changes = rack.state.changes_since(Some(&before));
    assert_eq!(changes.records.iter().map(|(key, _)| key).collect::<Vec<_>>(), Vec::<&String>::new());
}

#[test]
fn one_hosts_timings_rewrite_only_its_report_and_outlast_a_restart() {
    let mut rack = three();
    let before = rack.state.clone();
    rack.machines[1].twist = on_path(&["l3_connectivity"], "", "average_rtt_ms", json!(0.7));
    rack.rounds();
    let written: Vec<String> =
        rack.state.changes_since(Some(&before)).records.into_iter().map(|(key, _)| key).collect();
    let key = rack.machines[1].key;
    assert_eq!(written, [format!("connectivity/{key}")]);
    let report = |rack: &Rack| rack.state.hosts.get(key).unwrap().host.reach.as_ref().unwrap().text.text().unwrap();
    let sent = report(&rack);
    assert!(sent.contains("0.7"), "{sent}");
    rack.restart_after(0);
    assert_eq!(report(&rack), sent);
}

#[test]
fn timings_alone_turn_a_check_both_ways() {
    let mut rack = three();
    for (rtt, status) in [(100.3, ClusterStatus::Insufficient), (0.7, ClusterStatus::Ready)] {
        rack.machines[1].twist = on_path(&["l3_connectivity"], "", "average_rtt_ms", json!(rtt));
        rack.round(1);
        assert_eq!(rack.status(), status);
        let info = &rack.state.hosts.get(rack.machines[1].key).unwrap().host.status_info;
        assert_eq!(info.contains("is 101 ms"), status == ClusterStatus::Insufficient, "{info}");
    }
}

#[test]
fn a_reply_is_known_as_a_repeat_only_until_its_host_or_its_cluster_changes() {
    let mut rack = three();
    let (key, output) = (rack.machines[0].key, rack.machines[0].inventory.to_string());
    let json = formwork_core::json_text(&formwork_api::agent::StepReply {
        step_type: Some(StepType::Inventory),
        output: output.clone(),
        ..Default::default()
    });
    let is_known = |rack: &Rack| rack.state.hosts.get(key).unwrap().is_repeated_by(json.as_bytes());
    let changes: [fn(&mut Rack); 3] = [
        |rack| rack.update_host(0, json!({"host_name": "other"})).unwrap(),
        |rack| rack.update(json!({"name": "other"})).unwrap(),
        |rack| rack.register(0).unwrap(),
    ];
    for change in changes {
        rack.reply(0, StepType::Inventory, 0, &output).unwrap();
        assert!(is_known(&rack));
        change(&mut rack);
        assert!(!is_known(&rack));
    }
}

#[test]
fn after_a_rename_the_findings_are_those_of_judging_every_host_anew() {
    let mut rack = Rack::new(with_vips(json!({})));
    for _ in 0..5 {
        rack.add(json!({}));
    }
    rack.machines[0].twist = on_path(&["mtu_report"], ".14", "mtu_successful", json!(false));
    rack.rounds();
    for (index, name, expected) in
        [(3, "zebra", "zebra"), (4, "zebra", "hostname-unique"), (4, "aardvark", "zebra"), (3, "yak", "yak")]
    {
        rack.update_host(index, json!({"host_name": name})).unwrap();
        let found = rack.failures();
        assert!(found.contains(expected), "{found}");
        rack.restart_after(0);
        assert_eq!(found, rack.failures());
    }
}
