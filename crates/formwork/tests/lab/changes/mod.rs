//! Every kind of change to an installed cluster, one after another, under a writer to the API and a visitor to the
//! ingress VIP. No request of either may fail.

mod live;
mod maintenance;
mod rolling;
pub mod visitor;

use std::fs;

use formwork_lab::OUTSIDE;
use serde_json::{Value, json};

use crate::{
    causes::raises_no_alarm,
    rig::{Rig, Seen, eventually, run, steps},
    workload,
    writer::Writer,
};

const CONTROL_PLANES: [&str; 3] = ["node-1", "node-2", "node-3"];
const WORKER: &str = "node-4";

#[test]
#[ignore = "needs root, and takes minutes"]
fn an_installed_cluster_follows_its_file_and_fails_no_request() {
    let rig = Rig::discovered("--control-planes 3 --workers 1");
    workload::add_to_install(&rig);
    rig.lab("up");
    // Each node answers with its own pod, so a pod that is down with its node gets no request.
    rig.kubectl(r#"patch service web --namespace shop --patch '{"spec":{"externalTrafficPolicy":"Local"}}'"#).unwrap();
    eventually("the pods are Ready", || workload::pods(&rig));
    Writer::failing_no_request(&rig, |writer| {
        visitor::failing_no_request(&rig, || {
            steps![
                &rig;
                live::labels_taints_and_registries_change_with_no_restart,
                live::manifests_are_applied_and_pruned_and_data_is_kept,
                rolling::a_bad_flag_is_taken_back_and_reported_in_the_api_servers_words,
                a_rolling_restart_raises_no_alarm,
                maintenance::a_cordoned_node_gives_up_the_ingress_vip,
                a_reboot_raises_no_alarm,
                maintenance::a_worker_is_promoted_with_its_pods_undisturbed,
            ];
        });
        writer.has_lost_nothing();
    });
    steps![&rig; rolling::the_vips_move_to_other_addresses];
}

fn a_rolling_restart_raises_no_alarm(rig: &Rig) {
    raises_no_alarm(rig, rolling::every_service_gets_its_settings_across_a_killed_server);
}

fn a_reboot_raises_no_alarm(rig: &Rig) {
    raises_no_alarm(rig, maintenance::a_node_is_drained_rebooted_and_resumed);
}

/// Applies a file that has only these keys. Those that it leaves out keep their values.
pub fn apply(rig: &Rig, mut file: Value, flags: &[&str]) -> Seen<String> {
    file["cluster"]["name"] = json!(rig.cluster().unwrap().name);
    let path = rig.dir.join("cluster.yaml");
    fs::write(&path, format!("{file:#}")).unwrap();
    run(rig.open().command(OUTSIDE, "formwork").args(["apply", "-f"]).arg(path).args(flags))
}

/// The id and the command line of each of a host's processes whose name matches `names`.
fn processes(rig: &Rig, host: &str, names: &str) -> String {
    let script = format!(
        "for p in /proc/[0-9]*; do grep -qsE '^({names})$' $p/comm || continue; \
         echo ${{p#/proc/}} $(tr '\\0' ' ' < $p/cmdline); done"
    );
    rig.sh(host, &script).unwrap()
}

pub fn on_every_host(rig: &Rig, names: &str) -> Vec<String> {
    rig.hosts().iter().map(|host| processes(rig, host, names)).collect()
}

/// Changes when a container of the workload is started again.
fn containers(rig: &Rig) -> Vec<Value> {
    let pods = eventually("the pods are Ready", || workload::pods(rig));
    pods.iter().map(|pod| pod["status"]["containerStatuses"][0]["containerID"].clone()).collect()
}

fn node(rig: &Rig, name: &str) -> Seen<Value> {
    Ok(serde_json::from_str(&rig.kubectl(&format!("get node {name} --output json"))?).unwrap())
}
