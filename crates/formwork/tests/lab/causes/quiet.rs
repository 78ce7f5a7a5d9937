//! No alarm without a fault.

use std::{
    hint::spin_loop,
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::becomes_healthy;
use crate::{rig::Rig, workload};

/// Every cause that the cluster has had.
pub fn alarms(rig: &Rig) -> Vec<String> {
    let events: Vec<Value> = serde_json::from_str(&rig.formwork("events --output json").unwrap()).unwrap();
    let found = events.iter().filter(|event| event["name"] == "cause_found");
    found.map(|event| format!("{} {}", event["event_time"], event["message"])).collect()
}

/// Every cause is an event, so none is missed between two looks.
pub fn raises_no_alarm(rig: &Rig, work: impl FnOnce(&Rig)) {
    becomes_healthy(rig);
    let before = alarms(rig).len();
    work(rig);
    becomes_healthy(rig);
    assert_eq!(alarms(rig)[before..], [""; 0]);
}

#[test]
#[ignore = "needs root, and takes more than ten minutes"]
fn a_cluster_whose_cores_are_saturated_raises_no_alarm() {
    let rig = Rig::discovered("--control-planes 3 --workers 1");
    workload::add_to_install(&rig);
    rig.lab("up");
    workload::cluster_works(&rig);
    raises_no_alarm(&rig, |rig| {
        let seconds = 600;
        let end = Instant::now() + Duration::from_secs(seconds);
        let cores = thread::available_parallelism().unwrap().get();
        // Beside the hosts, and on each of them, where it competes with the agent itself.
        thread::scope(|scope| {
            for _ in 0..cores {
                scope.spawn(|| {
                    while Instant::now() < end {
                        spin_loop();
                    }
                });
            }
            for host in rig.hosts() {
                let spin = format!("timeout {seconds} sh -c 'while :; do :; done' &");
                scope.spawn(move || rig.sh(&host, &format!("{} wait", spin.repeat(cores))).unwrap());
            }
        });
    });
}
