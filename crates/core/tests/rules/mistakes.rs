//! An administrator's mistakes on a running Kubernetes cluster: the old backup, the empty disk, the hasty removal.

use formwork_api::{
    agent::StepType,
    formation::{JoinState, MemberHealth},
    node::{history::Position, spec::Drain},
    vocabulary::{ClusterStatus, HostStatus, Role},
};
use formwork_core::{
    Context, Refusal,
    diagnose::{Facts, diagnose},
    model::{ClusterState, Standing},
};
use serde_json::{Value, json};

use crate::{
    formation::{approve, codes, founder, heartbeats, join, offer},
    kubernetes::{installed, operators, report},
    rack::{Rack, on, over},
};

fn position(rack: &Rack) -> Position {
    rack.state.cluster().history().end()
}

fn poll_from(rack: &mut Rack, index: usize, position: Position) {
    let key = rack.machines[index].key;
    rack.run(|state, context| state.take_position(key, Some(position), context)).unwrap();
}

fn remove(rack: &mut Rack, index: usize, drain: Drain) -> Result<(), Refusal> {
    let key = rack.machines[index].key;
    rack.run(|state, context| state.remove_member(key, drain, context))
}

fn recover(rack: &mut Rack, index: usize) -> Result<(), Refusal> {
    let key = rack.machines[index].key;
    rack.run(|state, context| state.recover(key, context))
}

fn reset(rack: &mut Rack, name: &str) -> Result<(), Refusal> {
    rack.run(|state, context| state.reset_by_name(name, context))
}

/// Each cause with its advice.
fn causes(rack: &Rack) -> Vec<String> {
    let context = Context::new(rack.now, rack.up_since, &rack.config, &rack.catalog);
    let diagnosis = diagnose(&Facts::of_cluster(&rack.state, &context));
    diagnosis.causes.iter().map(|cause| format!("{}: {}", cause.summary, cause.advice)).collect()
}

/// The first node speaks of the drain of another.
fn report_drain(rack: &mut Rack, index: usize, removal: Value) {
    let drains = json!([{"host": rack.machines[index].key.id, "removal": removal}]);
    report(rack, 0, over(operators(""), json!({"drains": drains, "facts": {"api": true, "pods": true}})));
}

fn standing(rack: &Rack, index: usize) -> Standing {
    rack.host(index).seat().unwrap().standing
}

fn three_control_planes() -> Rack {
    let mut rack = founder();
    join(&mut rack, "control-plane");
    join(&mut rack, "control-plane");
    rack
}

#[test]
fn only_a_request_that_names_it_resets_an_installed_cluster() {
    let mut rack = installed();
    assert!(matches!(rack.run(ClusterState::reset), Err(Refusal::Conflict(_))));
    assert!(rack.run(ClusterState::cancel).is_err() && reset(&mut rack, "other").is_err());
    assert_eq!(rack.status(), ClusterStatus::Installed);
    reset(&mut rack, "demo").unwrap();
    rack.reply(0, StepType::NodeReset, 0, r#"{"kept": "/data/kept/1"}"#).unwrap();
    assert!(
        rack.events.iter().any(|event| event.name == "etcd_snapshot_kept" && event.message.contains("/data/kept/1"))
    );
}

#[test]
fn a_restored_server_is_behind_however_far_it_counts_and_then_changes_nothing() {
    let mut rack = three_control_planes();
    let backup = rack.records.clone();
    rack.wait(1);
    heartbeats(&mut rack);
    join(&mut rack, "worker");
    let (reached, generation) = (position(&rack), rack.state.cluster().install.generation());

    rack.records = backup;
    rack.restart_after(1);
    rack.machines.pop();
    heartbeats(&mut rack);
    while rack.state.cluster().install.generation() <= generation {
        join(&mut rack, "worker");
    }
    poll_from(&mut rack, 1, reached);
    assert!((0..rack.machines.len()).all(|index| rack.poll(index).is_empty()));
    assert!(rack.state.member_views(rack.now).iter().all(|member| member.health == MemberHealth::Unknown));
    let key = rack.machines[1].key;
    let forget = rack.run(|state, context| state.delete_host(key, context));
    for refused in [remove(&mut rack, 2, Drain::Forced), recover(&mut rack, 0), reset(&mut rack, "demo"), forget] {
        assert!(matches!(refused, Err(Refusal::Declined("SERVER_BEHIND", _))), "{refused:?}");
    }
    rack.restart_after(0);
    assert_eq!(codes(&rack), ["SERVER_BEHIND"]);
    assert!(causes(&rack)[0].starts_with("This server's record of demo is behind its nodes"), "{:?}", causes(&rack));
}

#[test]
fn a_backup_from_before_a_reset_or_from_the_middle_of_one_is_behind_too() {
    let mut rack = installed();
    let while_installed = rack.records.clone();
    rack.wait(1);
    reset(&mut rack, "demo").unwrap();
    let (erased_at, while_resetting) = (position(&rack), rack.records.clone());
    rack.rounds();
    let mut rack = rack.installing();
    for (backup, reached) in [(while_resetting, position(&rack)), (while_installed, erased_at)] {
        rack.records = backup;
        rack.restart_after(1);
        assert!(!rack.poll(0).is_empty());
        poll_from(&mut rack, 0, reached);
        assert!(rack.poll(0).is_empty() && rack.state.is_behind(rack.now));
    }
}

#[test]
fn neither_a_worker_nor_a_machine_that_only_asks_can_stop_the_server_by_claiming_to_be_ahead() {
    let mut rack = founder();
    let worker = join(&mut rack, "worker");
    let stranger = offer(&mut rack, json!({}));
    let made_up = Position { changes: 999, ..position(&rack) };
    poll_from(&mut rack, stranger, made_up);
    assert_eq!(rack.host(stranger).ahead_at, None);
    poll_from(&mut rack, worker, made_up);
    assert!(!rack.state.is_behind(rack.now) && rack.poll(worker).is_empty());
    rack.machines[0].powered = false;
    rack.wait(1);
    assert!(rack.state.is_behind(rack.now), "nobody is left to deny it");
}

#[test]
fn lost_data_is_named_and_the_last_copy_is_neither_blamed_nor_removed() {
    let mut rack = three_control_planes();
    report(&mut rack, 0, json!({"facts": {"etcd_data": "missing"}}));
    report(&mut rack, 1, json!({"facts": {"etcd_data": "missing"}}));
    report(&mut rack, 2, json!({"facts": {}}));
    let [cause] = &causes(&rack)[..] else { panic!("{:?}", causes(&rack)) };
    assert!(
        cause.starts_with("etcd has lost its data on node-1, node-2") && cause.contains("member recover node-3"),
        "{cause}"
    );
    assert!(codes(&rack).contains(&"ETCD_DATA_LOST".into()));
    assert!(remove(&mut rack, 2, Drain::Forced).unwrap_err().to_string().contains("must not be removed"));
    assert!(recover(&mut rack, 0).unwrap_err().to_string().contains("nothing to recover from"));
    recover(&mut rack, 2).unwrap();
    assert_eq!([0, 1, 2].map(|index| standing(&rack, index)), [Standing::Leaving, Standing::Leaving, Standing::Member]);
}

#[test]
fn a_silent_member_that_would_bring_the_quorum_back_is_to_be_started_before_any_recovery() {
    let mut rack = three_control_planes();
    rack.machines[2].powered = false;
    rack.wait(1);
    report(&mut rack, 0, json!({"facts": {"etcd_data": "missing"}}));
    report(&mut rack, 1, json!({"facts": {}}));
    assert!(causes(&rack).iter().any(|cause| cause.contains("on node-1: Start node-3: ")), "{:?}", causes(&rack));
}

#[test]
fn a_snapshot_that_is_restored_on_every_member_is_recovered_from_on_one() {
    let mut rack = three_control_planes();
    (0..3).for_each(|index| report(&mut rack, index, json!({"facts": {"etcd_data": "foreign"}})));
    assert!(causes(&rack)[0].contains("`formwork member recover node-1`"), "{:?}", causes(&rack));
    recover(&mut rack, 1).unwrap();
}

#[test]
fn a_blocked_removal_waits_for_ever_and_can_be_cancelled_or_forced() {
    let mut rack = three_control_planes();
    let key = rack.machines[2].key;
    let cancel = |rack: &mut Rack| rack.run(|state, context| state.cancel_removal(key, context));
    remove(&mut rack, 2, Drain::Patient).unwrap();
    rack.wait(60);
    heartbeats(&mut rack);
    report_drain(&mut rack, 2, json!({"blockedBy": ["the budget web"]}));
    let view = rack.state.member_view(rack.host(2), rack.now);
    assert_eq!((view.health, view.removal.unwrap().blocked_by), (MemberHealth::Leaving, vec!["the budget web".into()]));
    assert!(codes(&rack).contains(&"REMOVAL_BLOCKED".into()));

    cancel(&mut rack).unwrap();
    report_drain(&mut rack, 2, json!({}));
    assert_eq!(rack.state.member_view(rack.host(2), rack.now).health, MemberHealth::Healthy);

    remove(&mut rack, 2, Drain::Patient).unwrap();
    remove(&mut rack, 2, Drain::Forced).unwrap();
    remove(&mut rack, 2, Drain::Patient).unwrap();
    assert_eq!(rack.host(2).seat().unwrap().drain, Some(Drain::Forced));
    report_drain(&mut rack, 2, json!({}));
    assert_eq!(standing(&rack, 2), Standing::Leaving);
    assert!(cancel(&mut rack).unwrap_err().to_string().contains("too late"));
}

#[test]
fn a_drained_member_stays_while_the_quorum_has_come_to_need_it() {
    let mut rack = three_control_planes();
    remove(&mut rack, 2, Drain::Patient).unwrap();
    rack.machines[1].powered = false;
    rack.wait(1);
    heartbeats(&mut rack);
    report_drain(&mut rack, 2, json!({}));
    assert_eq!(standing(&rack, 2), Standing::Member);
    rack.machines[1].powered = true;
    heartbeats(&mut rack);
    assert_eq!(standing(&rack, 2), Standing::Leaving);
}

#[test]
fn a_control_plane_joiner_that_is_on_trial_or_was_refused_does_not_speak_for_the_cluster() {
    let mut rack = founder();
    let index = offer(&mut rack, json!({}));
    rack.machines[index].twist = on(StepType::LinkTrial, |report| report["fault"] = json!("no such link"));
    approve(&mut rack, index, json!({"role": "control-plane"})).unwrap();
    report(&mut rack, index, operators("etcd"));
    rack.rounds();
    assert_eq!((rack.host(index).join_state(), rack.host(index).role), (Some(JoinState::Waiting), Role::Worker));
    report(&mut rack, index, operators("etcd"));
    assert_eq!(causes(&rack), [""; 0]);
}

#[test]
fn a_joiner_of_another_architecture_is_refused() {
    let mut rack = founder();
    let index = offer(&mut rack, json!({"cpu": {"architecture": "aarch64"}}));
    assert_eq!(rack.host(index).status, HostStatus::Insufficient);
    let refusal = approve(&mut rack, index, json!({})).unwrap_err().to_string();
    assert!(refusal.contains("the cluster's release is for x86_64"), "{refusal}");
}

#[test]
fn agents_that_are_too_old_are_the_one_cause_of_their_silence() {
    let mut rack = founder();
    let mut arrival = rack.arrival(0);
    arrival.agent_version = "formwork:0.1.0".into();
    rack.run(|state, context| state.register(&arrival, context)).unwrap();
    rack.machines[0].powered = false;
    rack.wait(2);
    let [cause] = &causes(&rack)[..] else { panic!("{:?}", causes(&rack)) };
    assert!(cause.contains("too old for this server on node-1") && cause.contains("formwork cluster enrol"), "{cause}");
}
