//! What the passing of time does. `Rack::wait` settles the state only at the deadlines that it asks for.

use formwork_api::{
    agent::StepType,
    vocabulary::{ClusterStatus, FinalizingStage, HostStage, HostStatus, LogsState},
};
use formwork_core::{Config, model::ClusterState};
use serde_json::json;

use crate::rack::{Rack, with_vips};

fn three(soft_timeouts: bool) -> Rack {
    Rack::try_new(Config { soft_timeouts, ..Config::default() }, with_vips(json!({}))).unwrap().filled(3)
}

#[test]
fn a_silent_host_is_disconnected_after_three_minutes_and_comes_back() {
    let mut rack = three(false);
    rack.machines[1].powered = false;
    rack.wait(2);
    assert_eq!(rack.status(), ClusterStatus::Ready);
    rack.wait(1);
    assert_eq!((rack.host(1).status, rack.status()), (HostStatus::Disconnected, ClusterStatus::Insufficient));
    rack.machines[1].powered = true;
    rack.rounds();
    assert_eq!(rack.status(), ClusterStatus::Ready);
}

#[test]
fn hosts_are_not_blamed_for_the_servers_own_absence() {
    let mut rack = three(false);
    rack.machines[0].powered = false;
    rack.wait(3);
    rack.machines[1].powered = false;
    rack.restart_after(600);
    assert_eq!(
        rack.statuses().iter().map(|it| *it == HostStatus::Disconnected).collect::<Vec<_>>(),
        [true, false, false]
    );
    rack.wait(3);
    assert_eq!(rack.host(1).status, HostStatus::Disconnected);

    let mut rack = three(false).installing();
    rack.restart_after(600);
    rack.report(0, HostStage::Starting).unwrap();
    assert_eq!(rack.status(), ClusterStatus::Installing);
}

#[test]
fn a_preparation_that_hangs_is_given_up() {
    let mut rack = three(false);
    rack.run(ClusterState::install).unwrap();
    rack.wait(7);
    assert_eq!(rack.status(), ClusterStatus::Preparing);
    rack.wait(1);
    assert_eq!(rack.status(), ClusterStatus::Ready);
    assert!(rack.info().contains("After 8 minutes there is no result of the disk test"), "{}", rack.info());
}

#[test]
fn a_stage_that_makes_no_progress_fails_the_install_and_log_gathering_then_times_out() {
    let mut rack = three(false).installing();
    (0..3).for_each(|index| rack.report(index, HostStage::WritingImage).unwrap());
    rack.wait(29);
    let key = rack.machines[0].key;
    rack.run(|state, context| state.take_progress(key, HostStage::WritingImage, "50%", context)).unwrap();
    assert_eq!(rack.status(), ClusterStatus::Installing);
    rack.wait(1);
    assert!(rack.info().starts_with(
        "The install failed. Host node-2: The stage \"Writing image to disk\" has made no progress for 30 minutes."
    ));
    assert!(rack.argument(0, StepType::LogsGather).is_some());
    rack.wait(10);
    assert_eq!((rack.host(0).logs.state, rack.state.cluster().logs.state), (LogsState::Timeout, LogsState::Timeout));
}

#[test]
fn with_soft_timeouts_a_slow_or_silent_host_is_flagged_and_can_recover() {
    let mut rack = three(true).installing();
    (0..3).for_each(|index| rack.report(index, HostStage::WritingImage).unwrap());
    rack.machines[0].powered = false;
    rack.wait(45);
    assert!(
        rack.host(0).connection_timed_out && rack.host(1).progress.timed_out && rack.has_event("host_stage_timed_out")
    );
    rack.machines[0].powered = true;
    rack.rounds();
    (0..3).for_each(|index| rack.report(index, HostStage::Done).unwrap());
    assert!(!rack.host(0).connection_timed_out && !rack.host(1).progress.timed_out);
    assert_eq!(rack.status(), ClusterStatus::Finalizing);
}

#[test]
fn files_stay_downloadable_after_an_install_has_timed_out() {
    let mut rack = three(false).finalizing();
    rack.wait(5 * 60);
    assert_eq!(rack.status(), ClusterStatus::Error);
    assert_eq!(
        rack.info(),
        "The install was not finalized within 5 hours. Waiting for the operator console, the ingress certificate."
    );
    rack.report_operator("console", "available");
    assert!(rack.state.cluster().has_files());
}

#[test]
fn a_reboot_that_takes_too_long_asks_for_the_user_and_a_worker_is_given_up_in_the_end() {
    let mut rack = Rack::of(4, with_vips(json!({}))).installing();
    (0..3).for_each(|index| rack.report(index, HostStage::Done).unwrap());
    rack.report(3, HostStage::Rebooting).unwrap();
    rack.upload_ingress_certificate();
    rack.report_operator("console", "available");
    rack.wait(40);
    assert_eq!(rack.status(), ClusterStatus::PendingUserAction);
    rack.wait(60);
    assert_eq!(rack.info(), "The cluster is installed, but without host node-4.");
}

#[test]
fn an_overdue_finalizing_stage_fails_the_install_or_only_raises_the_controllers_flag() {
    for (stage, minutes, outcome) in [
        (FinalizingStage::AddingRouterCa, 70, ClusterStatus::Error),
        (FinalizingStage::ApplyingOlmManifests, 10, ClusterStatus::Finalizing),
    ] {
        let mut rack = three(false).finalizing();
        rack.run(|state, context| state.report_finalizing_stage(stage, context)).unwrap();
        let flagged = |rack: &Rack| rack.state.cluster().install.finalizing.as_ref().unwrap().timed_out;
        rack.wait(minutes - 1);
        assert_eq!((rack.status(), flagged(&rack)), (ClusterStatus::Finalizing, false));
        rack.wait(1);
        assert_eq!((rack.status(), flagged(&rack)), (outcome, outcome == ClusterStatus::Finalizing));
    }
}

#[test]
fn lost_boot_media_disconnects_a_host_until_a_step_works_again() {
    let mut rack = three(false);
    rack.reply(0, StepType::Inventory, 256, "").unwrap();
    assert_eq!(rack.host(0).status, HostStatus::Disconnected);
    rack.rounds();
    assert_eq!(rack.status(), ClusterStatus::Ready);
}

#[test]
fn a_cluster_that_waits_for_nothing_has_no_deadline() {
    let mut rack = three(false).finalizing();
    rack.upload_ingress_certificate();
    rack.report_operator("console", "available");
    assert_eq!(
        (rack.status(), rack.state.deadline(), Rack::new(json!({})).state.deadline()),
        (ClusterStatus::Installed, None, None)
    );
}
