//! Kubeconfigs end, and keys are rotated.

use std::{fs, path::PathBuf};

use formwork_api::{
    credentials::Kubeconfig,
    operation::{OperationKind, OperationState},
};
use formwork_lab::OUTSIDE;
use serde_json::{Value, json};

use super::{containers, last_operation, quoted, snapshots::has_the_secret};
use crate::{
    node::file_of,
    rig::{Rig, Seen, assert_says, eventually, holds},
    workload,
};

fn issue(rig: &Rig, user: &str, flags: &str) -> PathBuf {
    let file = rig.dir.join(format!("outside/{user}.kubeconfig"));
    rig.formwork(&format!("kubeconfig --user {user} --file {} {flags}", quoted(&file))).unwrap();
    file
}

fn kubectl_with(rig: &Rig, file: &std::path::Path, words: &str) -> Seen<String> {
    rig.kubectl(&format!("--kubeconfig {} {words}", quoted(file)))
}

pub fn a_kubeconfig_has_its_role_and_ends_alone_or_with_its_token(rig: &Rig) {
    let token = rig.formwork("token create leaver --policy admin").unwrap();
    let viewer = issue(rig, "ada", "--role view");
    let admin = issue(rig, "bo", &format!("--token {token}"));
    let brief = issue(rig, "cy", "--expires-in 3s");
    kubectl_with(rig, &viewer, "get pods --namespace shop").unwrap();
    assert_says(kubectl_with(rig, &viewer, "get secrets --namespace shop"), &["Forbidden", "ada"]);

    let all: Vec<Kubeconfig> = serde_json::from_str(&rig.formwork("kubeconfig --list -o json").unwrap()).unwrap();
    rig.formwork(&format!("kubeconfig --revoke {}", all.iter().find(|it| it.user == "ada").unwrap().id)).unwrap();
    assert_says(kubectl_with(rig, &viewer, "get pods --namespace shop"), &["revoked"]);
    kubectl_with(rig, &admin, "get secrets --namespace shop").unwrap();

    rig.formwork("token revoke leaver").unwrap();
    for (file, refusal) in [(admin, "revoked"), (brief, "logged in")] {
        eventually("it is refused", || {
            let outcome = kubectl_with(rig, &file, "get nodes");
            holds(outcome.as_ref().is_err_and(|said| said.contains(refusal)), outcome)
        });
    }
    assert!(rig.formwork("events").unwrap().contains("of the user bo was revoked"));
}

fn encryption_keys(rig: &Rig, host: &str) -> Vec<Value> {
    let config: Value =
        serde_json::from_slice(&fs::read(file_of(rig, host, "config/encryption.json")).unwrap()).unwrap();
    let keys = config["resources"][0]["providers"][0]["secretbox"]["keys"].as_array().unwrap();
    keys.iter().map(|key| key["secret"].clone()).collect()
}

pub fn the_encryption_key_is_rotated(rig: &Rig) {
    let old = encryption_keys(rig, "node-1");
    rig.formwork("cluster rotate lab encryption-key --wait").unwrap();
    for host in ["node-1", "node-2", "node-3"] {
        let new = encryption_keys(rig, host);
        assert!(new.len() == 1 && !old.contains(&new[0]));
    }
    has_the_secret(rig);
}

fn accepts(rig: &Rig, token: &str) -> bool {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
    rig.sh(OUTSIDE, &format!("echo '{review}' | kubectl create -f - -o jsonpath={{.status.authenticated}}")).unwrap()
        == "true"
}

pub fn the_service_account_key_is_rotated(rig: &Rig) {
    let before = containers(rig);
    let old = rig.kubectl("create token default --namespace shop").unwrap();
    assert!(accepts(rig, &old));
    rig.formwork("cluster rotate lab service-account-key --wait --yes").unwrap();
    eventually("the old token is refused", || holds(!accepts(rig, &old), "it is accepted"));
    let read = "exec --namespace shop deployment/web -- cat /var/run/secrets/kubernetes.io/serviceaccount/token";
    assert!(accepts(rig, &rig.kubectl(read).unwrap()));
    assert_eq!(containers(rig), before);
}

pub fn the_authorities_are_rotated(rig: &Rig) {
    let before = containers(rig);
    let old = issue(rig, "old", "");
    rig.formwork("cluster rotate lab ca --yes").unwrap();
    eventually("the old CA is being dropped", || {
        // The writer's must be one of the new CA by then.
        rig.formwork(&format!("kubeconfig --file {}", quoted(&rig.open().kubeconfig())))?;
        let rotation = last_operation(rig, OperationKind::Rotate)?;
        holds(rotation.message.contains("refuse"), rotation)
    });
    rig.formwork("cluster operations --wait").unwrap();
    let rotation = last_operation(rig, OperationKind::Rotate).unwrap();
    assert_eq!(rotation.state, OperationState::Done, "{rotation:?}");
    assert_says(kubectl_with(rig, &old, "get nodes"), &["logged in"]);
    assert!(
        rig.formwork("kubeconfig --list").unwrap().lines().any(|line| line.contains(" old ") && line.contains("ended"))
    );
    rig.kubectl("exec --namespace shop deployment/web -- true").unwrap();
    workload::nodes_are_ready(rig);
    assert_eq!(containers(rig), before);
}
