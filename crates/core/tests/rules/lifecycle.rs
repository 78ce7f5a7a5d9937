//! The state machines: installs that succeed, fail, are stopped and are undone; roles; day 2; late binding.

use formwork_api::{
    ClusterId,
    agent::{PostStepAction, StepReply, StepType},
    vocabulary::{ClusterStatus, HostStage, HostStatus, Role},
};
use formwork_core::{Config, Context, Refusal, install::SentReply, model::ClusterState};
use insta::assert_snapshot;
use serde_json::json;

use crate::rack::{GIB, Rack, new_infra_env, on, typed, with_vips};

fn three() -> Rack {
    Rack::of(3, with_vips(json!({})))
}

fn single() -> Rack {
    Rack::of(1, json!({"control_plane_count": 1}))
}

fn roles(rack: &Rack) -> Vec<Role> {
    rack.state.hosts.hosts().map(|host| host.effective_role()).collect()
}

#[test]
fn a_single_node_from_creation_to_installed() {
    let mut rack = single().installing();
    let mut totals = vec![rack.state.progress().total];
    for stage in [HostStage::Starting, HostStage::WritingImage, HostStage::Rebooting, HostStage::Done] {
        rack.report(0, stage).unwrap();
        totals.push(rack.state.progress().total);
    }
    rack.report_operator("console", "available");
    totals.push(rack.state.progress().total);
    assert_eq!(rack.info(), "Waiting for the ingress certificate.");
    rack.upload_ingress_certificate();
    totals.push(rack.state.progress().total);
    assert_eq!(totals, [10, 18, 45, 62, 80, 95, 100]);
    assert_snapshot!(
        rack.events
            .iter()
            .map(|it| format!("{} {}: {}", it.severity, it.name, it.message))
            .collect::<Vec<_>>()
            .join("\n")
    );
}

#[test]
fn the_smallest_adequate_hosts_become_masters_and_gpus_are_left_for_work() {
    let mut rack = Rack::new(with_vips(json!({})));
    for (cores, gpus) in [(2, 0), (64, 0), (4, 1), (8, 0), (16, 0), (32, 0)] {
        rack.add(json!({"cpu": {"count": cores}, "gpus": vec![json!({"vendor_id": "10de"}); gpus]}));
    }
    rack.rounds();
    assert_eq!(roles(&rack), [Role::Worker, Role::Worker, Role::Worker, Role::Master, Role::Master, Role::Master]);
    rack.update_host(1, json!({"host_role": "master"})).unwrap();
    assert_eq!(roles(&rack), [Role::Worker, Role::Master, Role::Worker, Role::Master, Role::Master, Role::Worker]);
}

#[test]
fn two_masters_need_an_arbiter_or_fencing() {
    let config = || Config { fencing_clusters: true, ..Config::default() };
    let two = || Rack::try_new(config(), with_vips(json!({"control_plane_count": 2}))).unwrap().filled(2);
    let mut with_arbiter = two();
    assert!(with_arbiter.failures().contains("Add a host as an arbiter, or give both masters fencing_credentials"));
    with_arbiter.add(json!({"cpu": {"count": 2}, "memory": {"physical_bytes": 8 * GIB}}));
    with_arbiter.rounds();
    assert_eq!(roles(&with_arbiter), [Role::Master, Role::Master, Role::Arbiter]);
    with_arbiter.finalizing();

    let mut fenced = two();
    let credentials = json!({"address": "redfish+https://bmc.example.com/redfish/v1/Systems/1", "username": "root", "password": "calvin"});
    (0..2).for_each(|index| fenced.update_host(index, json!({"fencing_credentials": credentials})).unwrap());
    assert!(!format!("{:?}", fenced.finalizing().state).contains("calvin"));
    assert!(
        three()
            .update_host(0, json!({"fencing_credentials": credentials}))
            .unwrap_err()
            .to_string()
            .contains("TNF_CLUSTERS_SUPPORT")
    );
}

#[test]
fn which_failed_hosts_an_install_can_do_without() {
    for (masters, workers, failed, outcome) in [
        (3, 0, vec![0], ClusterStatus::Error),
        (5, 0, vec![4], ClusterStatus::Error),
        (3, 1, vec![3], ClusterStatus::Finalizing),
        (3, 2, vec![4], ClusterStatus::Error),
        (3, 3, vec![5], ClusterStatus::Finalizing),
        (3, 3, vec![4, 5], ClusterStatus::Error),
    ] {
        let mut rack = Rack::of(masters + workers, with_vips(json!({"control_plane_count": masters}))).installing();
        for index in 0..usize::from(masters + workers) {
            // Once the cluster has failed, the remaining hosts have no progress to report.
            let _ = rack.report(index, if failed.contains(&index) { HostStage::Failed } else { HostStage::Done });
        }
        assert_eq!(rack.status(), outcome, "{masters} + {workers} without {failed:?}");
    }
}

#[test]
fn a_failed_installer_names_the_host_and_a_repeated_step_is_no_failure() {
    let mut rack = three().installing();
    rack.reply(1, StepType::Install, 125, "the container name \"assisted-installer\" is already in use").unwrap();
    assert_eq!(rack.status(), ClusterStatus::Installing);
    rack.reply(1, StepType::Install, 1, "no space left on device").unwrap();
    assert_eq!(
        rack.info(),
        "The install failed. Host node-2: The installer ended with exit code 1: no space left on device"
    );
    assert_eq!(rack.statuses(), [HostStatus::Error; 3]);
}

#[test]
fn a_failed_preparation_says_why_and_can_be_tried_again() {
    let mut rack = single();
    rack.machines[0].twist = on(StepType::Images, |report| report["images"][0]["result"] = json!("failure"));
    rack.run(ClusterState::install).unwrap();
    rack.rounds();
    assert_eq!((rack.status(), rack.statuses()), (ClusterStatus::Ready, vec![HostStatus::Known]));
    assert_snapshot!(rack.info());

    rack.machines[0].twist = Box::new(|_, _| {});
    rack.run(ClusterState::install).unwrap();
    rack.prepare(Err("openshift-install: invalid manifest"));
    assert_eq!(rack.info(), "The last install could not be prepared: openshift-install: invalid manifest");
    rack.installing();
}

#[test]
fn the_result_of_an_overtaken_preparation_is_dropped() {
    let mut rack = single();
    for action in [ClusterState::install, ClusterState::cancel, ClusterState::install] {
        rack.run(action).unwrap();
    }
    rack.run(|state, context| {
        state.finish_preparation(1, Err("too late".into()), context);
        Ok(())
    })
    .unwrap();
    assert_eq!((rack.status(), rack.state.awaited_preparation()), (ClusterStatus::Preparing, Some(2)));
}

#[test]
fn an_inventory_that_races_the_install_changes_nothing() {
    let mut rack = single().installing();
    let other = crate::rack::over(rack.machines[0].inventory.clone(), json!({"disks": []}));
    rack.reply(0, StepType::Inventory, 0, &other.to_string()).unwrap();
    assert_eq!(rack.argument(0, StepType::Install).unwrap()["boot_device"], "/dev/disk/by-id/sda");
}

#[test]
fn a_reply_that_cannot_be_used_is_refused_and_spoils_nothing() {
    let mut rack = single();
    for output in ["{}", "", "null", "[]", r#"{"cpu": {}, "memory": {}, "disks": [null]}"#] {
        assert!(matches!(rack.reply(0, StepType::Inventory, 0, output), Err(Refusal::Invalid(_))), "{output}");
    }
    rack.reply(0, StepType::FreeAddresses, 0, "[]").unwrap();
    rack.rounds();
    assert_eq!(rack.status(), ClusterStatus::Ready);
}

#[test]
fn booting_the_discovery_image_again_names_the_disk_at_once_and_done_ends_the_wait() {
    let mut rack = single().installing();
    rack.report(0, HostStage::Rebooting).unwrap();
    rack.register(0).unwrap();
    assert_eq!(rack.status(), ClusterStatus::PendingUserAction);
    assert_snapshot!(rack.info());
    rack.report(0, HostStage::Done).unwrap();
    assert_eq!((rack.status(), rack.statuses()), (ClusterStatus::Finalizing, vec![HostStatus::Installed]));
}

#[test]
fn a_reset_forgets_all_progress() {
    let mut rack = single().finalizing();
    rack.report_operator("console", "available");
    rack.run(ClusterState::reset).unwrap();
    assert_eq!((rack.state.progress(), rack.host(0).progress.stage), (Default::default(), None));
    assert!(
        rack.state.operators.summary("console").is_none() && rack.state.cluster().spec.networks.api_vips.is_empty()
    );
    rack.register(0).unwrap();
    rack.rounds();
    assert_eq!(rack.installing().state.progress().total, 10);
}

#[test]
fn the_controller_can_fail_an_install_but_only_one_that_has_begun() {
    let gave_up = |rack: &mut Rack| {
        rack.run(|state, context| {
            state.complete(&typed(json!({"is_success": false, "error_info": "no console"})), context)
        })
    };
    assert!(matches!(gave_up(&mut single()), Err(Refusal::Conflict(_))));
    let mut rack = single().finalizing();
    gave_up(&mut rack).unwrap();
    assert_eq!((rack.status(), rack.info()), (ClusterStatus::Error, "The controller gave up: no console"));
}

#[test]
fn a_failed_olm_operator_is_only_mentioned() {
    let mut rack = Rack::of(1, json!({"control_plane_count": 1, "olm_operators": [{"name": "lso"}]})).finalizing();
    rack.upload_ingress_certificate();
    rack.report_operator("console", "available");
    assert_eq!(rack.info(), "Waiting for the operator lso.");
    rack.report_operator("lso", "failed");
    assert_eq!(rack.info(), "The cluster is installed, but without the operator lso.");
}

#[test]
fn a_host_is_added_to_an_installed_cluster_by_itself() {
    let mut rack = three().finalizing();
    rack.upload_ingress_certificate();
    rack.report_operator("console", "available");
    rack.run(ClusterState::allow_adding_hosts).unwrap();
    let key = rack.add(json!({})).key;
    rack.rounds();
    assert_eq!(rack.argument(3, StepType::ApiConnectivity).unwrap()["url"], "http://192.0.2.100:22624/config/worker");
    rack.run(|state, context| state.install_host(key, context)).unwrap();
    rack.report(3, HostStage::Rebooting).unwrap();
    assert_eq!((rack.status(), rack.host(3).status), (ClusterStatus::AddingHosts, HostStatus::Added));
}

#[test]
fn an_imported_cluster_takes_its_name_from_its_api() {
    let rack = single();
    let mut context = Context::new(rack.now, rack.now, &rack.config, &rack.catalog);
    let request = json!({"name": "any", "api_vip_dnsname": "https://API.prod.example.org:6443", "openshift_cluster_id": ClusterId::default()});
    let state = ClusterState::import(ClusterId::default(), "admin", &typed(request), &mut context).unwrap();
    assert_eq!(state.cluster().domain().unwrap(), "prod.example.org");
    assert_eq!(state.cluster().ignition_url("worker"), "http://api.prod.example.org:22624/config/worker");
}

#[test]
fn a_waiting_host_is_bound_and_comes_back_when_its_cluster_is_deleted() {
    let mut rack = single();
    let (config, catalog) = (rack.config.clone(), rack.catalog.clone());
    let mut context = Context::new(rack.now, rack.now, &config, &catalog);
    let mut pool = new_infra_env(None, json!({}), &mut context).unwrap();
    let mut arrival = rack.arrival(0);
    arrival.key.infra_env = pool.id();
    let key = arrival.key;
    pool.register(&arrival, &mut context).unwrap();
    assert!(matches!(
        rack.run(|state, context| state.bind(&mut pool.clone(), key, context)),
        Err(Refusal::Conflict(_))
    ));

    let output = rack.machines[0].inventory.to_string();
    let fields = StepReply { step_type: Some(StepType::Inventory), output, ..StepReply::default() };
    let json = formwork_core::json_text(&fields);
    pool.take_reply(key, &SentReply::new(fields, &json), &mut context).unwrap();
    pool.settle(&mut context);
    assert_eq!(pool.hosts.get(key).unwrap().host.status, HostStatus::KnownUnbound);
    rack.run(|state, context| state.bind(&mut pool, key, context)).unwrap();
    let of_the_host = || rack.events.iter().filter(|event| event.infra_env == Some(key.infra_env));
    assert!(of_the_host().any(|event| event.name == "host_bind_succeeded" && event.message.contains("node-1")));
    assert!(!of_the_host().any(|event| event.name == "host_validation_failed"));
    rack.machines[0].key = key;
    assert_eq!((pool.hosts.len(), rack.steps(0).post_step_action), (0, PostStepAction::Exit));

    let mut pools = [pool];
    rack.run(|state, context| state.delete(&mut pools, context)).unwrap();
    let host = &pools[0].hosts.get(key).unwrap().host;
    assert_eq!(
        (host.status, host.cluster, host.role, rack.state.hosts.len()),
        (HostStatus::Unbinding, None, Role::AutoAssign, 0)
    );
}

#[test]
fn stock_agents_are_asked_back_quickly_only_while_something_is_settling() {
    let mut rack = Rack::of(2, with_vips(json!({})));
    assert_eq!(rack.steps(0).next_instruction_seconds, 3);
    rack.wait(1);
    assert_eq!(rack.steps(0).next_instruction_seconds, 60);
    rack.add(json!({}));
    assert_eq!(rack.steps(0).next_instruction_seconds, 3);
    rack.rounds();
    assert_eq!((rack.status(), rack.steps(0).next_instruction_seconds), (ClusterStatus::Ready, 60));
}

#[test]
fn hosts_that_are_heard_together_end_as_those_that_are_heard_in_turn() {
    for version in ["4.20", "1.34"] {
        let [mut in_turn, mut together] = [(); 2].map(|()| {
            let mut rack = Rack::new(with_vips(json!({"openshift_version": version})));
            for memory in [65536u64, 65536, 256, 65536, 65536] {
                rack.add(json!({"memory": {"physical_bytes": memory << 20, "usable_bytes": memory << 20}}));
            }
            rack
        });
        in_turn.rounds();
        (0..3).for_each(|_| together.round_together(None));
        let findings = |rack: &Rack| rack.state.hosts.iter().map(|it| it.findings.to_vec()).collect::<Vec<_>>();
        assert_eq!(findings(&together), findings(&in_turn));
        assert_eq!((together.statuses(), together.info()), (in_turn.statuses(), in_turn.info()));
        assert_eq!(together.statuses()[1..3], [HostStatus::Known, HostStatus::Insufficient]);
    }
}

#[test]
fn a_clusters_findings_are_stored_from_its_first_host_on() {
    let mut rack = Rack::new(with_vips(json!({})));
    assert!(!rack.records.contains_key("findings"));
    rack.add(json!({}));
    assert_eq!(ClusterState::restore(rack.records.clone(), None).unwrap().findings(), rack.state.findings());
    assert!(!rack.state.findings().is_empty());
}

#[test]
fn a_host_whose_inventory_fails_shows_what_its_agent_said_until_one_arrives() {
    let mut rack = Rack::new(with_vips(json!({})));
    rack.add(json!({}));
    let info = |rack: &Rack| rack.state.hosts.hosts().next().unwrap().status_info.clone();
    rack.reply(0, StepType::Inventory, 1, "lsblk failed behind http://me:hunter2@proxy.example").unwrap();
    assert!(info(&rack).contains("exit code 1: lsblk failed") && !info(&rack).contains("hunter2"), "{}", info(&rack));
    rack.round(0);
    assert!(!info(&rack).contains("lsblk") && !rack.records.values().any(|it| it.windows(5).any(|it| it == b"lsblk")));
}
