//! Members die.

use formwork_bundle::source::cached_bundle;

use super::{assert_says, boot, findings_become, healthy_members_are, manage_from, offer};
use crate::{
    rig::{NODE_DIR, Rig, eventually, holds},
    workload,
};

fn is_clean(rig: &Rig, host: &str) {
    eventually(&format!("{host} has undone its install"), || {
        let said = rig.sh(host, &format!("ls /{NODE_DIR}; ip -4 -o address"))?;
        holds(
            ["spec.json", "resetting", "etcd", "198.51.100.", "203.0.113."].iter().all(|left| !said.contains(left)),
            said,
        )
    });
}

pub fn a_dead_member_is_replaced(rig: &Rig) {
    let (dead, other) = ("node-2", "node-3");
    offer(rig, "node-5");
    rig.lab(&format!("kill {dead}"));
    assert!(findings_become(rig, &["MEMBER_SILENT"]).contains(dead));

    assert_says(rig.formwork(&format!("member remove {other} --yes")), &["would lose its quorum", dead]);
    assert_says(rig.formwork(&format!("member recover {other} --yes")), &["the quorum is not lost"]);
    assert_says(rig.formwork("joins approve node-5 --role control-plane"), &[&format!("while {dead} is silent")]);
    rig.formwork(&format!("member remove {dead} --yes")).unwrap();
    findings_become(rig, &["EVEN_ETCD_SIZE", "FEWER_MEMBERS_THAN_PLANNED"]);
    // It keeps the address that it has too, which the kernel would rather send from.
    rig.formwork("joins approve node-5 --address 192.0.2.55 --wait").unwrap();
    healthy_members_are(rig, &["node-1", other, "node-4", "node-5"]);
    workload::cluster_works(rig);

    boot(rig, dead);
    is_clean(rig, dead);
    findings_become(rig, &[]);
}

pub fn a_member_takes_over_from_the_dead_founder(rig: &Rig) {
    let (lab, heir) = (rig.open(), rig.nodes().remove(1));
    rig.sh("node-1", "formwork backup /backup; cp /var/lib/formwork/server/secret.key /").unwrap();
    rig.lab("kill node-1");
    eventually("the cluster takes a write", || rig.kubectl("label namespace shop without=the-founder --overwrite"));

    for file in ["backup", "secret.key"] {
        std::fs::copy(lab.root("node-1").join(file), lab.root(&heir).join(file)).unwrap();
    }
    rig.sh(&heir, "formwork restore /backup --key-file /secret.key").unwrap();
    let listen = format!("{}:8090", lab.addresses(&lab.host(&heir).unwrap())[0].addr());
    lab.keep_running(&heir, "server", &["formwork", "serve", "--listen", &listen]).unwrap();
    eventually("the server is up", || rig.sh(&heir, "formwork member list"));
    manage_from(rig, &heir);
    let restored_at = jiff::Timestamp::now();
    eventually("every member but the founder has found it", || {
        let mut heard: Vec<String> = (rig.cluster()?.hosts.into_iter())
            .filter_map(|host| (host.checked_in_at.0 > restored_at).then_some(host.requested_hostname))
            .collect();
        heard.sort();
        holds(heard == rig.nodes()[1..], heard)
    });
    // A backup holds no release, and the next joiner needs one.
    let bundle = cached_bundle(&Default::default(), &|_| {}).unwrap();
    rig.formwork(&format!("release add --from-file '{}'", bundle.display())).unwrap();
}

pub fn a_lost_quorum_is_recovered(rig: &Rig) {
    let survivor = &*rig.nodes().remove(1);
    eventually("a write succeeds", || rig.kubectl("label namespace shop before=the-loss --overwrite"));
    rig.lab("kill node-5");
    eventually("the loss is plain", || rig.formwork(&format!("member recover {survivor} --yes")));
    healthy_members_are(rig, &[survivor, "node-4"]);
    assert!(rig.kubectl("get namespace shop --show-labels").unwrap().contains("before=the-loss"));
    workload::cluster_works(rig);

    // A live member is drained, and its machine can join again.
    rig.kubectl("create deployment spare --namespace default --image localhost/busybox:test --replicas 2 -- /bin/busybox sh -c 'trap exit TERM; /bin/busybox sleep 9999 & wait'").unwrap();
    rig.formwork("member remove node-4 --yes").unwrap();
    is_clean(rig, "node-4");
    eventually("its pods have moved", || {
        let hosts = rig.kubectl("get pods --namespace default --output 'jsonpath={.items[*].spec.nodeName}'")?;
        holds(hosts == format!("{survivor} {survivor}"), hosts)
    });
    offer(rig, "node-4");
    rig.formwork("joins approve node-4 --role control-plane --wait").unwrap();
    healthy_members_are(rig, &[survivor, "node-4"]);
    workload::operators_are_well(rig);
}
