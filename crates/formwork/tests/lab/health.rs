//! `formwork diagnose` and `formwork cluster attach` on a real cluster.

use std::process::Stdio;

use formwork_api::{
    node::{NODE_OPERATORS, add_ons::AddOn},
    operator::{Cause, Diagnosis},
};
use formwork_lab::OUTSIDE;
use serde_json::Value;

use crate::{
    rig::{Rig, Seen, condition, eventually, holds, name},
    workload,
};

/// Also checks that the exit status agrees with the verdict.
pub fn diagnose(rig: &Rig, source: &[&str]) -> Seen<Diagnosis> {
    let mut command = rig.open().command(OUTSIDE, "formwork");
    let output = command.args(["diagnose", "--output", "json"]).args(source).stdin(Stdio::null()).output().unwrap();
    let diagnosis: Diagnosis =
        serde_json::from_slice(&output.stdout).map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())?;
    assert_eq!(output.status.code(), Some(i32::from(!diagnosis.healthy)), "{diagnosis:?}");
    Ok(diagnosis)
}

fn admin_kubeconfig(rig: &Rig) -> String {
    rig.dir.join("kubeconfig").to_str().unwrap().to_owned()
}

pub fn diagnose_names_a_killed_host_as_the_single_cause(rig: &Rig) {
    let kubeconfig = admin_kubeconfig(rig);
    let sources: [&[&str]; 2] = [&[], &["--kubeconfig", &kubeconfig]];
    let all_is_well = || {
        for source in sources {
            eventually("it is healthy", || diagnose(rig, source).and_then(|found| holds(found.healthy, found)));
        }
    };
    all_is_well();
    rig.lab("kill node-2");
    for source in sources {
        let diagnosis = eventually("the machine is named, and etcd is affected", || {
            let found = diagnose(rig, source)?;
            let is_named =
                |it: &Cause| it.summary.contains("is down") && it.operators.iter().any(|name| name == "etcd");
            holds(found.causes.iter().any(is_named), &found).map(|()| found)
        });
        let [cause] = &diagnosis.causes[..] else { panic!("{source:?} gives {diagnosis:#?}") };
        assert_eq!(cause.summary, "Host node-2 is down, or off the network");
    }
    rig.lab("start node-2");
    workload::cluster_works(rig);
    all_is_well();
}

pub fn an_attached_cluster_is_mirrored_across_a_restart_of_its_api(rig: &Rig) {
    let (admin, copy) = (admin_kubeconfig(rig), rig.dir.join("outside/mirror.kubeconfig"));
    rig.formwork(&format!("cluster attach mirror --kubeconfig '{admin}'")).unwrap();
    rig.formwork(&format!("kubeconfig mirror --operators --file '{}'", copy.display())).unwrap();
    let copies = || rig.items(&format!("clusteroperators --kubeconfig '{}'", copy.display()));
    let stale = |operator: &Value| condition(operator, "Stale")["status"] == "True";
    let mirrored = |mark: &str| {
        eventually("a label is written", || {
            rig.kubectl(&format!("label clusteroperator etcd mark={mark} --overwrite"))
        });
        eventually("the copies are the originals", || {
            let (copies, originals) = (copies()?, rig.items("clusteroperators")?);
            let marked = copies.iter().any(|it| name(it) == "etcd" && it["metadata"]["labels"]["mark"] == mark);
            let same = copies.iter().map(|it| &it["status"]).eq(originals.iter().map(|it| &it["status"]));
            holds(marked && same && copies.len() == NODE_OPERATORS.len() + AddOn::ALL.len(), copies)
        });
    };
    mirrored("before");

    rig.lab("kill node-1 node-2 node-3");
    eventually("every copy is stale", || copies().and_then(|all| holds(all.iter().all(stale), all)));
    let diagnosis = diagnose(rig, &["--cluster", "mirror"]).unwrap();
    assert!(diagnosis.causes[0].summary.contains("out of reach"), "{diagnosis:#?}");

    crate::support::logs_are_shown_and_followed_without_the_api(rig);

    rig.lab("start node-1 node-2 node-3");
    mirrored("after");
    workload::cluster_works(rig);
    rig.formwork("cluster delete mirror --yes").unwrap();
}
