//! Kubernetes, and Formwork's own agents, move to newer releases.

use std::{fs, time::Instant};

use formwork_api::{
    node::{AGENT_VERSION, NODE_OPERATORS},
    operation::{OperationKind, OperationState},
};
use formwork_bundle::source::cached_bundle;
use formwork_lab::SERVER;
use serde_json::{Value, json};

use super::{application_is_ready, containers, last_operation, quoted};
use crate::{
    changes::{apply, on_every_host},
    formation::findings_become,
    rig::{FORMWORK, Rig, assert_says, condition, eventually, holds, name},
    workload,
};

const SERVICES: &str = "etcd|kube-apiserver|kubelet|containerd";

fn kubelets(rig: &Rig) -> Vec<String> {
    let nodes = eventually("the nodes are listed", || rig.items("nodes"));
    nodes.iter().map(|node| node["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap().to_owned()).collect()
}

fn set_budget(rig: &Rig, least: u32) {
    rig.kubectl(&format!(
        "patch pdb web --namespace shop --type merge --patch '{}'",
        json!({"spec": {"minAvailable": least}})
    ))
    .unwrap();
    eventually("the budget is worked out", || {
        let status = &rig.items("pdb --namespace shop")?[0]["status"];
        holds(status["desiredHealthy"] == least && status["currentHealthy"] == 2, status)
    });
}

pub fn a_budget_is_named_before_anything_restarts(rig: &Rig) {
    set_budget(rig, 2);
    let before = on_every_host(rig, SERVICES);
    for flag in ["--dry-run", "--wait"] {
        assert_says(
            rig.formwork(&format!("cluster upgrade --to 1.34 {flag}")),
            &["budget shop/web allows no eviction"],
        );
    }
    assert_says(rig.formwork("cluster upgrade --to 1.31"), &["1.31"]);
    assert_eq!(on_every_host(rig, SERVICES), before);
    set_budget(rig, 1);
    assert!(rig.formwork("cluster upgrade --to 1.34 --dry-run").unwrap().contains("Nothing would stop it"));
}

pub fn every_node_reaches(rig: &Rig, series: &str) {
    let started = Instant::now();
    std::thread::scope(|scope| {
        let upgrade = scope.spawn(|| rig.formwork(&format!("cluster upgrade --to {series} --wait")));
        eventually("nodes is Progressing, and has its old version", || {
            let operator: Value =
                serde_json::from_str(&rig.kubectl("get clusteroperator nodes --output json")?).unwrap();
            let is_old = !operator["status"]["versions"][0]["version"].to_string().contains(series);
            holds(condition(&operator, "Progressing")["reason"] == "Upgrading" && is_old, &operator["status"])
        });
        upgrade.join().unwrap().unwrap();
    });
    eprintln!("the upgrade to {series} took {} s", started.elapsed().as_secs());
    has_reached(rig, series);
}

pub fn has_reached(rig: &Rig, series: &str) {
    let version = rig.cluster().unwrap().openshift_version;
    assert!(version.starts_with(&format!("{series}.")), "{version}");
    let kubelets = kubelets(rig);
    assert!(kubelets.iter().all(|kubelet| kubelet.starts_with(&format!("v{series}."))), "{kubelets:?}");
    assert!(rig.items("nodes").unwrap().iter().all(|node| node["spec"]["unschedulable"].is_null()));
    assert!(rig.formwork(&format!("cluster upgrade --to {series}")).unwrap().contains("already"));
    assert!(rig.formwork("snapshot list").unwrap().contains("-upgrade"));
    workload::operators_are_well(rig);
    eventually("the ClusterVersion and the operators tell of it", || {
        let history = &rig.items("clusterversions")?[0]["status"]["history"];
        holds(
            history[0]["version"] == version && history[0]["state"] == "Completed" && history[1].is_object(),
            history,
        )?;
        let operators = rig.items("clusteroperators")?;
        operators.iter().filter(|operator| NODE_OPERATORS.contains(&name(operator))).try_for_each(|operator| {
            let status = &operator["status"];
            let is_own = |entry: &Value| entry["name"] == "operator" && entry["version"] == version;
            let has_version = status["versions"].as_array().unwrap().iter().any(is_own);
            let is_upgradeable = condition(operator, "Upgradeable")["status"] == "True";
            holds(has_version && is_upgradeable && status["relatedObjects"][0].is_object(), status)
        })
    });
}

/// The release's kubelet ends at once.
pub fn a_release_with_a_broken_kubelet_is_taken_back(rig: &Rig) {
    let directory = tempfile::tempdir().unwrap();
    let bundle = cached_bundle(&"1.34".parse().unwrap(), &|_| ()).unwrap();
    let release = formwork_bundle::unpack(fs::File::open(bundle).unwrap(), directory.path()).unwrap();
    let place = |path: &str| if path == "bin/kubelet" { "/bin/true".into() } else { directory.path().join(path) };
    let places = release.files.iter().map(|file| (file.path.clone(), place(&file.path))).collect();
    let mut components = release.components;
    components.insert("kubernetes".into(), "1.34.1".into());
    let broken = directory.path().join("broken.tar");
    formwork_bundle::Contents::new(places, components).unwrap().save(&broken).unwrap();
    rig.formwork(&format!("release add --from-file {}", quoted(&broken))).unwrap();

    let before = kubelets(rig);
    assert_says(rig.formwork("cluster upgrade --to 1.34.1 --wait"), &["kubelet", "went back to its previous release"]);
    assert!(findings_become(rig, &["UPGRADE_STOPPED"]).contains("kubelet"));
    workload::nodes_are_ready(rig);
    assert_eq!(kubelets(rig), before);
    application_is_ready(rig);
}

fn awaits(rig: &Rig, words: &str) {
    eventually(&format!("the upgrade says: {words}"), || {
        let upgrade = last_operation(rig, OperationKind::Upgrade)?;
        holds(upgrade.state == OperationState::Running && upgrade.message.contains(words), upgrade)
    });
}

pub fn an_upgrade_from_the_file_outlives_a_cancel_the_server_and_a_power_cut(rig: &Rig) {
    let file = json!({"cluster": {"version": "1.34.3"}});
    apply(rig, file, &[]).unwrap();
    awaits(rig, "Going to 1.34.3");
    assert!(rig.formwork("cluster cancel").unwrap().contains("cancelled"));
    rig.formwork("cluster resume").unwrap();
    awaits(rig, "It is the turn of node-2");
    rig.lab("kill server node-2");
    rig.lab("start server node-2");
    awaits(rig, "It is the turn of node-4");
    rig.lab("kill node-4");
    rig.lab("start node-4");
    rig.formwork("cluster operations --wait").unwrap();
    has_reached(rig, "1.34");
}

pub fn a_removed_api_that_is_called_is_named(rig: &Rig) {
    let review = json!({"apiVersion": "authentication.k8s.io/v1beta1", "kind": "SelfSubjectReview"});
    let call =
        format!("echo '{review}' | kubectl create --raw /apis/authentication.k8s.io/v1beta1/selfsubjectreviews -f -");
    let flags =
        json!({"kubernetes": {"api_server": {"args": {"runtime-config": "authentication.k8s.io/v1beta1=true"}}}});
    apply(rig, flags, &["--wait"]).unwrap();
    eventually("the old API answers", || rig.sh("outside", &call));
    assert_says(rig.formwork("cluster upgrade --to 1.34 --dry-run"), &["selfsubjectreviews", "1.33"]);
    apply(rig, json!({"kubernetes": {"api_server": {"args": {}}}}), &["--wait"]).unwrap();
}

/// Gives the server a copy of this program that calls itself `version`, and is otherwise the same.
fn upgrade_server(rig: &Rig, version: &str) {
    let mut program = fs::read(FORMWORK).unwrap();
    let newer = format!("formwork:{version}");
    let places: Vec<usize> = memchr::memmem::find_iter(&program, AGENT_VERSION).collect();
    places.into_iter().for_each(|place| program[place..place + AGENT_VERSION.len()].copy_from_slice(newer.as_bytes()));
    let lab = rig.open();
    lab.kill(SERVER).unwrap();
    let permissions = fs::metadata(FORMWORK).unwrap().permissions();
    fs::remove_file(lab.formwork()).unwrap();
    fs::write(lab.formwork(), program).unwrap();
    fs::set_permissions(lab.formwork(), permissions).unwrap();
    lab.start(SERVER).unwrap();
}

fn agents_are(rig: &Rig, version: &str) {
    eventually(&format!("every agent is {version}"), || {
        let listed = rig.formwork("host list")?;
        holds(listed.matches(&format!(" {version} ")).count() == rig.nodes().len(), listed)
    });
}

pub fn agents_follow_their_server_and_one_that_fails_is_replaced_by_the_previous(rig: &Rig) {
    let before = (containers(rig), on_every_host(rig, SERVICES));
    upgrade_server(rig, "9.0.0");
    agents_are(rig, "9.0.0");
    rig.formwork("cluster operations --wait").unwrap();

    upgrade_server(rig, "9.1.0");
    let kill_on_trial = "p=$(grep -la FORMWORK_AGENT_TRIA[L] /proc/[0-9]*/environ | cut -d/ -f3); kill -9 $p";
    let watch = format!("until ({kill_on_trial}) 2>/dev/null; do :; done");
    rig.sh(&rig.nodes()[0], &format!("timeout 200 sh -c '{watch}'")).unwrap();
    assert!(findings_become(rig, &["AGENT_UPDATE_STOPPED"]).contains("ended in its trial"));
    agents_are(rig, "9.0.0");
    rig.formwork("cluster resume").unwrap();
    agents_are(rig, "9.1.0");
    assert_eq!((containers(rig), on_every_host(rig, SERVICES)), before);
}
