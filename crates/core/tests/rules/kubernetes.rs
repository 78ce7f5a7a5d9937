//! What differs for the Kubernetes distribution.

use formwork_api::{
    agent::StepType,
    node::NODE_OPERATORS,
    vocabulary::{ClusterStatus, HostStatus, Role},
};
use formwork_core::{
    Config, Refusal,
    model::{AgentKey, ClusterState},
};
use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::rack::{Rack, on, on_path, over, typed, with_vips};

pub fn kubernetes(fields: Value) -> Value {
    over(json!({"openshift_version": "1.34", "pull_secret": null}), fields)
}

fn three_and_one() -> Rack {
    Rack::of(4, kubernetes(with_vips(json!({}))))
}

pub fn report(rack: &mut Rack, index: usize, fields: Value) {
    let base =
        json!({"generation": rack.state.cluster().install.generation(), "stage": "Done", "info": "", "operators": []});
    let key = rack.machines[index].key;
    rack.run(|state, context| state.take_node_report(key, &typed(over(base, fields)), context)).unwrap();
}

/// Every operator Available, but for `missing`.
pub fn operators(missing: &str) -> Value {
    let observed =
        |on: bool| json!({"status": if on { "True" } else { "False" }, "reason": "AsExpected", "message": ""});
    let operator = |&name: &&str| json!({"name": name, "available": observed(name != missing), "progressing": observed(name == missing), "degraded": observed(false), "versions": []});
    json!({"operators": NODE_OPERATORS.iter().map(operator).collect::<Value>()})
}

pub fn installed() -> Rack {
    let mut rack = three_and_one().installing();
    (0..4).for_each(|index| report(&mut rack, index, operators("")));
    assert_eq!(rack.status(), ClusterStatus::Installed);
    rack
}

#[test]
fn every_setting_that_it_cannot_honour_is_refused_by_name() {
    let request = kubernetes(json!({
        "control_plane_count": 4,
        "platform": {"type": "vsphere"},
        "network_type": "OVNKubernetes",
        "ssh_public_key": crate::values::SSH_KEY,
        "additional_ntp_source": "ntp.example.com",
        "hyperthreading": "none",
        "disk_encryption": {"enable_on": "all"},
        "olm_operators": [{"name": "lso"}],
        "ignition_endpoint": {"url": "http://example.com"},
        "ocp_release_image": "quay.io/example/release:1",
        "service_networks": [{"cidr": "10.0.0.0/9"}],
    }));
    assert_snapshot!(Rack::try_new(Config::default(), request).err().unwrap());
    let refusal = three_and_one().update_host(0, json!({"machine_config_pool_name": "infra"})).unwrap_err();
    assert!(refusal.to_string().starts_with("machine_config_pool_name: is only for OpenShift"));
}

#[test]
fn one_control_plane_node_may_have_workers() {
    let rack = Rack::of(3, kubernetes(json!({"control_plane_count": 1})));
    assert_eq!(rack.status(), ClusterStatus::Ready, "{}", rack.info());
    assert_eq!((rack.state.with_role(Role::Worker).count(), rack.state.masters_schedulable()), (2, false));
}

#[test]
fn what_a_running_linux_lacks_keeps_the_cluster_from_ready() {
    let mut rack = three_and_one();
    let lacking = || {
        on(StepType::NodePreflight, |report| {
            *report = json!({
                "data_dir": "/var/lib/formwork",
                "data_free_bytes": 1_500_000_000,
                "sync_micros": 2_000_000,
                "ports_in_use": [{"port": 2379, "protocol": "tcp", "needed_by": "etcd", "control_plane_only": true, "held_by": "redis"}],
                "unmet_needs": [{"found": "The memory cgroup is off", "remedy": "Boot with cgroup_enable=memory."}],
            });
        })
    };
    (rack.machines[0].twist, rack.machines[3].twist) = (lacking(), lacking());
    rack.machines[1].twist = on_path(&["mtu_report"], ".13", "mtu_successful", json!(false));
    rack.rounds();
    assert_eq!(
        rack.statuses(),
        [HostStatus::Insufficient, HostStatus::Insufficient, HostStatus::Known, HostStatus::Insufficient]
    );
    assert_snapshot!(rack.failures());
}

#[test]
fn a_node_address_that_is_a_lease_is_named_and_holds_nothing_back() {
    let mut rack = three_and_one();
    let leased =
        || on(StepType::NodePreflight, |report| report["leased_addresses"] = json!(["192.0.2.11", "10.9.0.1"]));
    rack.machines[0].twist = leased();
    rack.machines[1].twist = leased();
    rack.rounds();
    assert_eq!(rack.status(), ClusterStatus::Ready);
    let failures = rack.failures();
    assert!(failures.contains("node-1 address-permanent: It has 192.0.2.11 on a lease"), "{failures}");
    assert!(!failures.contains("node-2 address-permanent"), "{failures}");
}

#[test]
fn it_is_installed_only_when_every_operator_is_available_and_a_worker_cannot_say_so() {
    let mut rack = three_and_one().installing();
    (0..3).for_each(|index| report(&mut rack, index, operators("dns")));
    report(&mut rack, 3, operators(""));
    assert_eq!(rack.status(), ClusterStatus::Finalizing);
    assert!(rack.info().starts_with("Waiting for the operator dns"), "{}", rack.info());
    report(&mut rack, 0, operators(""));
    assert_eq!(rack.status(), ClusterStatus::Installed);
}

#[test]
fn operators_are_unknown_when_reports_stop_even_across_a_restart() {
    let mut rack = installed();
    rack.restart_after(10);
    assert!(rack.state.operators.summary("etcd").unwrap().state.is_some());
    rack.wait(1);
    assert_eq!((rack.state.operators.summary("etcd").unwrap().state, rack.status()), (None, ClusterStatus::Installed));
    report(&mut rack, 1, operators(""));
    assert!(rack.state.operators.summary("etcd").unwrap().state.is_some());
}

#[test]
fn a_failure_names_host_step_and_cause_and_a_reset_lets_the_install_run_again() {
    let mut rack = three_and_one().installing();
    report(
        &mut rack,
        3,
        json!({"stage": "Installing", "failure": {"step": "fetch the release", "cause": "the disk is full"}}),
    );
    assert_eq!(rack.info(), "The install failed. Host node-4: Could not fetch the release: the disk is full");
    rack.run(ClusterState::reset).unwrap();
    // An agent that restarts now must still be told to clean up.
    rack.register(0).unwrap();
    assert!(rack.argument(0, StepType::NodeReset).is_some());
    rack.rounds();
    let mut rack = rack.installing();
    assert_eq!(rack.argument(0, StepType::NodeSpec).unwrap()["generation"], 2);
    report(&mut rack, 0, json!({"generation": 1}));
    assert_eq!(rack.host(0).status, HostStatus::Installing, "a report about the first install counts for nothing");
}

#[test]
fn a_cancelled_install_is_undone_once() {
    let mut rack = three_and_one().installing();
    rack.run(ClusterState::cancel).unwrap();
    assert!(rack.argument(0, StepType::NodeReset).is_some());
    rack.rounds();
    assert_eq!((rack.steps(0).instructions, rack.host(0).status), (Vec::new(), HostStatus::Cancelled));
}

#[test]
fn an_agent_that_restarts_disturbs_nothing_and_a_late_report_moves_nothing_back() {
    let mut rack = three_and_one().installing();
    report(&mut rack, 0, json!({"stage": "Joined"}));
    rack.register(0).unwrap();
    report(&mut rack, 0, json!({"stage": "Installing"}));
    assert_eq!((rack.host(0).status, rack.host(0).status_info.as_str()), (HostStatus::InProgress, "Joined"));
}

#[test]
fn another_key_needs_approval() {
    let mut rack = installed();
    let (mut arrival, other) = (rack.arrival(0), AgentKey([9; 32]));
    let key = arrival.key;
    for shown in [None, Some(other)] {
        arrival.agent_key = shown;
        assert!(matches!(rack.run(|state, context| state.register(&arrival, context)), Err(Refusal::Forbidden(_))));
    }
    let approve = |rack: &mut Rack| {
        rack.run(|state, context| state.hosts.get_mut(key)?.approve_key(&other.fingerprint(), context))
    };
    assert!(approve(&mut rack).is_err(), "a key that never asked cannot be approved");
    rack.run(|state, context| state.hosts.get_mut(key).map(|member| member.offer_key(other, context))).unwrap();
    approve(&mut rack).unwrap();
    rack.run(|state, context| state.register(&arrival, context)).unwrap();
    assert!(rack.register(0).is_err(), "the old key is no longer the host's");
}
