//! What happens to a cluster over the years: upgrades, restores, new keys and a new server.

mod adoption;
mod credentials;
mod slow;
mod snapshots;
mod upgrades;

use std::path::Path;

use formwork_api::operation::{Operation, OperationKind};
use formwork_bundle::source::cached_bundle;

use crate::{
    changes::visitor,
    mistakes::backups,
    rig::{Rig, eventually, holds, steps},
    writer::Writer,
};

#[test]
#[ignore = "needs root, and takes minutes"]
fn a_cluster_is_upgraded_restored_given_new_keys_and_adopted() {
    let rig = &with_application("--version 1.33 --control-planes 3 --workers 0");
    add_release(rig, "1.34");
    backups::on_data(rig, "backup", &rig.dir.join(adoption::OLD_BACKUP));
    steps![rig; upgrades::a_budget_is_named_before_anything_restarts];
    under_traffic(rig, || upgrades::every_node_reaches(rig, "1.34"));
    steps![
        rig;
        snapshots::a_deleted_namespace_is_restored_and_a_damaged_file_is_not,
        credentials::a_kubeconfig_has_its_role_and_ends_alone_or_with_its_token,
        credentials::the_encryption_key_is_rotated,
        adoption::a_deletion_is_undone,
    ];
    if crate::full::is_full() {
        steps![rig; adoption::a_server_from_an_old_backup_catches_up];
    }
    steps![rig; adoption::an_empty_server_takes_over];
}

fn quoted(path: &Path) -> String {
    shlex::try_quote(path.to_str().unwrap()).unwrap().into()
}

/// A cluster whose every node takes pods, with a web server of two replicas. `flags` are those of `lab up`.
fn with_application(flags: &str) -> Rig {
    let rig = Rig::discovered(flags);
    rig.formwork("cluster set --schedulable-control-planes true").unwrap();
    rig.lab("up");
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lifecycle/application.yaml");
    rig.sh("outside", &format!("kubectl apply -f - < {}", quoted(manifest.as_ref()))).unwrap();
    application_is_ready(&rig);
    rig
}

fn application_is_ready(rig: &Rig) {
    eventually("both replicas are ready", || {
        let ready = rig.kubectl("get deployment web --namespace shop --output jsonpath={.status.readyReplicas}")?;
        holds(ready == "2", ready)
    });
}

/// Changes when a container of the application is started again.
fn containers(rig: &Rig) -> String {
    let words = "get pods --namespace shop --output jsonpath={.items[*].status.containerStatuses[*].containerID}";
    eventually("the pods are listed", || rig.kubectl(words))
}

fn add_release(rig: &Rig, version: &str) {
    let bundle = cached_bundle(&version.parse().unwrap(), &|_| ()).unwrap();
    rig.formwork(&format!("release add --from-file {}", quoted(&bundle))).unwrap();
}

/// No write to the API and no request to the application may fail, and no write may be lost.
fn under_traffic(rig: &Rig, test: impl FnOnce()) {
    rig.kubectl("delete configmaps --all").unwrap();
    Writer::failing_no_request(rig, |writer| {
        visitor::failing_no_request(rig, test);
        writer.has_lost_nothing();
    });
}

fn last_operation(rig: &Rig, kind: OperationKind) -> Result<Operation, String> {
    let all: Vec<Operation> = serde_json::from_str(&rig.formwork("cluster operations --output json")?).unwrap();
    all.into_iter().rfind(|operation| operation.kind == kind).ok_or(format!("there is no {kind}"))
}
