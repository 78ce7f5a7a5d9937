//! A member is removed that the applications cannot do without.

use std::{fs, process::Stdio};

use formwork_lab::OUTSIDE;

use crate::{
    formation::{findings_become, healthy_members_are},
    rig::{Rig, eventually, holds},
    writer::Writer,
};

const TIED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/mistakes/tied.yaml");

fn is_cordoned(rig: &Rig) -> bool {
    eventually("the Node is read", || rig.kubectl("get node node-4 --output jsonpath={.spec.unschedulable}")) == "true"
}

pub fn a_budget_and_a_volume_block_a_removal_until_it_is_cancelled_or_forced(writer: &Writer) {
    let rig = writer.rig;
    rig.kubectl(&format!("apply --filename '{TIED}'")).unwrap();
    let pods = || {
        rig.kubectl("get pods --output 'jsonpath={range .items[*]}{.metadata.uid} {.status.phase} {.metadata.deletionTimestamp};{end}'")
    };
    let before = eventually("both pods run", || {
        pods().and_then(|said| holds(said.matches("Running ;").count() == 2, &said).map(|()| said))
    });

    rig.kubectl("wait pod cache --namespace kube-public --for condition=Ready --timeout 120s").unwrap();

    let log = tempfile::NamedTempFile::new().unwrap();
    let mut remove = rig.open().command(OUTSIDE, "formwork");
    remove.args(["member", "remove", "node-4", "--yes"]).stdout(Stdio::null()).stderr(log.reopen().unwrap());
    let mut waiting = remove.spawn().unwrap();
    let said = || fs::read_to_string(log.path()).unwrap();
    eventually("the command names the budget and the volume", || {
        let named = ["disruption budget keep-web", "db-data (claim default/db, in /srv/db)", "--cancel", "--force"];
        holds(named.iter().all(|words| said().contains(words)), said())
    });
    assert!(findings_become(rig, &["REMOVAL_BLOCKED"]).contains("keep-web") && is_cordoned(rig));
    assert!(said().contains("cache-data"), "{}", said());
    // This returns only when the drain has evicted the claim's pod.
    rig.kubectl("delete persistentvolumeclaim cache --namespace kube-public --timeout 120s").unwrap();

    rig.formwork("member remove node-4 --cancel").unwrap();
    assert!(!waiting.wait().unwrap().success() && said().contains("was cancelled"), "{}", said());
    eventually("the node takes pods again", || holds(!is_cordoned(rig), "it is cordoned"));
    healthy_members_are(rig, &["node-1", "node-2", "node-3", "node-4"]);
    assert_eq!(pods().unwrap(), before);

    let said = rig.formwork("member remove node-4 --yes --force").unwrap();
    assert!(said.contains("stranded") && said.contains("db-data"), "{said}");
    healthy_members_are(rig, &["node-1", "node-2", "node-3"]);
    writer.has_lost_nothing();
}

pub fn a_death_in_the_last_moment_of_a_drain_keeps_the_member(writer: &Writer) {
    let rig = writer.rig;
    rig.lab("kill node-3");
    let mut remove = rig.open().command(OUTSIDE, "formwork");
    remove.args(["member", "remove", "node-2", "--yes", "--force"]).stdout(Stdio::null()).stderr(Stdio::null());
    let mut waiting = remove.spawn().unwrap();
    // The server refuses it outright only if it has noticed the death by then.
    eventually("the removal is blocked, or refused", || {
        let members = rig.formwork("member list --output json")?;
        holds(members.contains("would lose its quorum") || waiting.try_wait().unwrap().is_some(), members)
    });
    rig.formwork("member remove node-2 --cancel").unwrap();
    assert!(!waiting.wait().unwrap().success());
    writer.has_lost_nothing();
    rig.lab("start node-3");
    healthy_members_are(rig, &["node-1", "node-2", "node-3"]);
}
