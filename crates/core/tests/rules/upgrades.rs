//! Upgrades of a running cluster.

use formwork_api::{
    agent::StepType,
    node::{programs::Part, spec::Drain},
    operation::{OperationState, UpgradeRequest},
    release::Release,
};
use formwork_core::{Refusal, catalog::ReleaseImage, model::ClusterState};
use serde_json::json;

use crate::{
    nodes::{BAD_RELEASE, LAST_WORDS, Running},
    rack::typed,
};

/// A cluster of 1.34.3, and a server that has these releases too, each with its version of etcd.
fn with_releases(releases: &[(&str, &str)]) -> Running {
    let mut running = Running::new();
    running.rack.catalog.releases.retain(|release| release.version.as_str() != "1.34.3");
    for (version, etcd) in [("1.34.3", "3.5.20")].iter().chain(releases) {
        let components = json!({"kubernetes": version, "etcd": etcd});
        let release: Release =
            typed(json!({"version": version, "architecture": "x86_64", "components": components, "files": []}));
        running.rack.catalog.releases.extend(ReleaseImage::kubernetes(&release));
    }
    running.steps(2);
    running
}

fn upgrade(running: &mut Running, to: &str, force: bool) -> Result<Vec<String>, Refusal> {
    let request = UpgradeRequest { to: to.into(), dry_run: false, force };
    running.rack.run(|state, context| state.request_upgrade(&request, context))
}

/// The minor version of a part on each node that has it.
fn minors(running: &Running, part: Part) -> Vec<u32> {
    let of_node = |index| running.spec(index).programs.versions.get(&part).map(|it| it[2..4].parse().unwrap());
    (0..running.nodes.len()).filter_map(of_node).collect()
}

#[test]
fn no_kubelet_is_ever_ahead_of_an_api_server_and_one_node_moves_at_a_time_whenever_the_server_restarts() {
    let mut running = with_releases(&[("1.35.1", "3.6.1"), ("1.36.0", "3.6.4")]);
    assert_eq!(upgrade(&mut running, "1.36", false).unwrap(), ["1.35.1", "1.36.0"]);
    for _ in 0..300 {
        if running.last().state != OperationState::Running {
            break;
        }
        let before: Vec<_> = (0..4).map(|index| running.spec(index).programs).collect();
        running.steps(1);
        running.rack.restart_after(0);
        let [api, kubelets] = [Part::ControlPlane, Part::Node].map(|part| minors(&running, part));
        assert!(kubelets.iter().max() <= api.iter().min(), "{kubelets:?} {api:?}");
        assert!(api.iter().max().unwrap() - kubelets.iter().min().unwrap() <= 1, "{kubelets:?} {api:?}");
        assert!((0..4).filter(|&index| running.spec(index).programs != before[index]).count() <= 1);
    }
    assert_eq!(running.last().state, OperationState::Done, "{}", running.last().message);
    assert_eq!(minors(&running, Part::Node), [36; 4]);
    assert_eq!(running.rack.state.cluster().version.as_str(), "1.36.0");
}

#[test]
fn a_way_that_cannot_be_gone_is_refused_by_name() {
    let mut running = with_releases(&[("1.34.9", "3.7.0"), ("1.36.0", "3.5.20")]);
    for (to, words) in
        [("1.36", "1.35"), ("1.33.4", "cannot go back"), ("1.34.9", "etcd 3.7.0"), ("4.20", "Kubernetes")]
    {
        let refusal = upgrade(&mut running, to, true).unwrap_err().to_string();
        assert!(refusal.contains(words), "{to}: {refusal}");
    }
    assert!(running.rack.state.planned().operations.is_empty());
}

#[test]
fn a_risk_stops_it_before_any_node_changes_unless_it_is_forced_and_an_obstacle_even_then() {
    for (kind, forced) in [("risks", OperationState::Done), ("faults", OperationState::Failed)] {
        let mut running = with_releases(&[("1.35.1", "3.5.20")]);
        running.rack.machines[3].twist = Box::new(move |step, answer| {
            if step == StepType::NodeTask {
                answer[kind] = json!(["the disk is full"]);
            }
        });
        upgrade(&mut running, "1.35", false).unwrap();
        running.finish();
        assert_eq!(running.last().state, OperationState::Failed);
        assert!(running.last().message.contains("the disk is full"), "{}", running.last().message);
        assert_eq!(minors(&running, Part::ControlPlane), [34; 3]);
        upgrade(&mut running, "1.35", true).unwrap();
        running.finish();
        assert_eq!(running.last().state, forced);
    }
}

#[test]
fn a_node_that_fails_goes_back_and_no_other_follows_until_the_user_says() {
    let mut running = with_releases(&[(BAD_RELEASE, "3.5.20"), ("1.35.1", "3.5.20")]);
    upgrade(&mut running, BAD_RELEASE, false).unwrap();
    running.finish();
    running.steps(20);
    assert_eq!(running.states(), [OperationState::Failed]);
    assert!(running.last().message.contains(LAST_WORDS), "{}", running.last().message);
    assert_eq!(minors(&running, Part::ControlPlane), [34; 3]);

    running.rack.run(ClusterState::resume_changes).unwrap();
    running.finish();
    upgrade(&mut running, "1.35.1", false).unwrap();
    running.finish();
    assert_eq!(running.states(), [OperationState::Failed, OperationState::Failed, OperationState::Done]);
}

#[test]
fn a_file_that_names_the_minor_version_which_runs_starts_no_upgrade() {
    let mut running = with_releases(&[("1.34.9", "3.5.20")]);
    running.apply(json!({"cluster": {"version": "1.34"}})).unwrap();
    running.steps(3);
    assert!(running.rack.state.planned().operations.is_empty());
}

/// Takes steps in which the control plane uncordons no Node, until the operation waits for that.
fn step_without_uncordoning(running: &mut Running) {
    for _ in 0..100 {
        assert_eq!(running.last().state, OperationState::Running, "{}", running.last().message);
        if running.last().message.contains("to take pods again") {
            return;
        }
        for index in 0..running.nodes.len() {
            let mut report = running.work(index).unwrap();
            report["facts"]["nodes_followed_in"].take();
            running.deliver(index, &report);
        }
    }
    panic!("it never waits: {}", running.last().message);
}

#[test]
fn an_upgrade_and_a_reboot_go_on_only_when_the_drained_node_takes_pods_again() {
    let mut running = with_releases(&[("1.35.1", "3.5.20")]);
    upgrade(&mut running, "1.35", false).unwrap();
    step_without_uncordoning(&mut running);
    assert!(running.spec(0).cluster.members.iter().all(|member| !member.in_maintenance));
    assert_eq!(minors(&running, Part::Node).iter().filter(|&&minor| minor == 35).count(), 1);
    running.finish();

    let worker = running.rack.machines[3].key;
    running.rack.run(|state, context| state.reboot_member(worker, Drain::Patient, context)).unwrap();
    step_without_uncordoning(&mut running);
    running.steps(1);
    assert_eq!(running.states(), [OperationState::Done; 2]);
}
