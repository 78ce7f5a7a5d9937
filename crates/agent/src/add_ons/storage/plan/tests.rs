use super::*;
use crate::node::testing;

const GIB: u64 = 1 << 30;

fn class() -> Class {
    let class = json!({
        "metadata": {"name": "local"}, "provisioner": PROVISIONER, "reclaimPolicy": "Delete",
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    serde_json::from_value(class).unwrap()
}

fn claim(name: &str, size: &str, node: Option<&str>) -> Value {
    let annotations = node.map_or(json!({}), |node| json!({SELECTED_NODE: node}));
    json!({
        "metadata": {"namespace": "shop", "name": name, "uid": name, "annotations": annotations},
        "spec": {"storageClassName": "local", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}},
    })
}

/// That of the claim `a`, on node-4.
fn volume(phase: &str, policy: &str) -> Value {
    let mut volume = serde_json::from_value::<Claim>(claim("a", "1Gi", None)).unwrap().new_volume(&class(), "node-4");
    volume["metadata"]["annotations"][MADE] = "true".into();
    volume["spec"]["persistentVolumeReclaimPolicy"] = policy.into();
    volume["status"] = json!({"phase": phase});
    volume
}

/// In a cluster whose only worker has room for 3 GiB, and perhaps the volume of the claim `a`.
fn planned(claims: &[Value], volumes: &[Value], held: Option<(u64, u64, VolumeState)>) -> Plan {
    let mut cluster = testing::spec(1).cluster;
    cluster.add_ons.enabled.insert(AddOn::LocalStorage);
    let held = held.map(|(bytes, reserved, state)| ("pvc-a".to_owned(), Held { bytes, reserved, state }));
    let report = VolumeReport { room: 3 * GIB, obstacle: None, volumes: held.into_iter().collect() };
    plan(&Objects {
        cluster: &cluster,
        classes: &[class()],
        claims: &serde_json::from_value::<Vec<Claim>>(claims.into()).unwrap(),
        volumes: &serde_json::from_value::<Vec<Volume>>(volumes.into()).unwrap(),
        nodes: &[("node-4".into(), NodeView { volumes: Some(report), ..NodeView::default() })].into(),
        now: "now",
    })
}

fn messages(plan: &Plan) -> Vec<&str> {
    plan.warnings.iter().map(|warning| warning.message.as_str()).collect()
}

const MOUNTED: Option<(u64, u64, VolumeState)> = Some((GIB, GIB, VolumeState::Mounted));

#[test]
fn room_is_never_promised_twice_and_each_refusal_says_why() {
    let mut shared = claim("e", "1Gi", Some("node-4"));
    shared["spec"]["accessModes"] = json!(["ReadWriteMany"]);
    let mut unmade = volume("Bound", "Delete");
    unmade["metadata"]["annotations"].as_object_mut().unwrap().remove(MADE);
    let claims =
        [claim("b", "1536Mi", Some("node-4")), claim("c", "1Gi", Some("node-4")), claim("d", "1Ti", None), shared];
    let plan = planned(&claims, &[unmade], None);
    assert!(
        matches!(&plan.writes[..], [Write::CreateVolume(made), Write::Merge { .. }] if made["metadata"]["name"] == "pvc-b")
    );
    assert_eq!(plan.orders["node-4"]["pvc-a"].task, Task::Make);
    assert_eq!(
        messages(&plan)[..2],
        [
            "it asks for 1Gi, and node-4 has room for 512Mi",
            "it asks for 1024Gi, and the most that a node has room for is 512Mi, on node-4"
        ]
    );
    assert!(messages(&plan)[2].contains("ask for ReadWriteOnce"));
}

#[test]
fn only_a_released_volume_whose_policy_says_so_is_erased() {
    for phase in ["Pending", "Available", "Bound", "Released", "Failed"] {
        for policy in ["Delete", "Retain"] {
            for deletion in [Value::Null, "then".into()] {
                let mut volume = volume(phase, policy);
                volume["metadata"]["deletionTimestamp"] = deletion;
                let task = planned(&[], &[volume], MOUNTED).orders["node-4"]["pvc-a"].task;
                assert_eq!(task == Task::Erase, (phase, policy) == ("Released", "Delete"), "{phase} {policy}");
            }
        }
    }
    let forgotten = planned(&[], &[], MOUNTED);
    assert_eq!((forgotten.orders.len(), forgotten.strays), (0, vec!["pvc-a on node-4".into()]));
}

#[test]
fn a_claim_whose_volume_is_out_of_reach_is_a_trouble() {
    let mut bound = claim("a", "1Gi", None);
    bound["spec"]["volumeName"] = "pvc-a".into();
    let bound = [bound];
    assert_eq!(planned(&bound, &[volume("Bound", "Delete")], MOUNTED).troubles, []);
    assert!(planned(&bound, &[], MOUNTED).troubles[0].1.ends_with("shop/a, on node-4, has lost its PersistentVolume"));
    let mut elsewhere = volume("Bound", "Delete");
    elsewhere["metadata"]["annotations"]["formwork.internal/node"] = "node-9".into();
    assert!(
        planned(&bound, &[elsewhere], None).troubles[0].1.ends_with("on node-9, is on a machine that is no member")
    );
}

#[test]
fn a_volumes_object_goes_only_after_its_data() {
    let released = [volume("Released", "Delete")];
    assert_eq!(planned(&[], &released, MOUNTED).writes, []);
    assert_eq!(planned(&[], &released, None).writes, []);
    assert!(matches!(
        planned(&[], &released, Some((0, 0, VolumeState::Erased))).writes[..],
        [Write::DeleteVolume { .. }]
    ));
}

#[test]
fn a_claim_shows_a_larger_size_only_once_it_has_it() {
    let grown = |size: &str, held| {
        let mut claim = claim("a", size, None);
        claim["spec"]["volumeName"] = "pvc-a".into();
        claim["status"] = json!({"phase": "Bound", "capacity": {"storage": "1Gi"}});
        planned(&[claim], &[volume("Bound", "Delete")], held)
    };
    let asked = grown("4Gi", MOUNTED);
    assert_eq!((asked.writes.len(), asked.orders["node-4"]["pvc-a"].bytes, asked.room["node-4"]), (0, 4 * GIB, 0));
    let refused = grown("5Gi", MOUNTED);
    assert_eq!(messages(&refused), ["it asks for 5Gi, and on node-4 it can grow to 4Gi"]);
    assert_eq!(refused.orders["node-4"]["pvc-a"].bytes, GIB);
    let done = grown("4Gi", Some((4 * GIB, 4 * GIB, VolumeState::Mounted)));
    assert!(matches!(&done.writes[1], Write::Merge { patch, .. } if patch["status"]["capacity"]["storage"] == "4Gi"));
}
