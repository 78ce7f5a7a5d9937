//! What nodes are told of add-ons and of archives of images.

use formwork_api::node::{add_ons::AddOn, images::ImageArchive};
use formwork_core::model::KubernetesSpec;
use serde_json::{Value, json};

use crate::nodes::Running;

fn with_pool(addresses: Value) -> Value {
    json!({"kubernetes": {"load_balancer": {"addresses": addresses}}})
}

#[test]
fn a_new_cluster_has_all_of_them_until_its_file_says_otherwise() {
    let mut running = Running::new();
    assert_eq!(running.spec(0).cluster.add_ons.enabled.len(), AddOn::ALL.len());
    let before = running.spec(0);
    running.apply(json!({"kubernetes": {"disable": ["ingress", "metrics"]}})).unwrap();
    running.apply(json!({"kubernetes": {"snapshots": {"keep": 3}}})).unwrap();
    let after = running.spec(0);
    assert_eq!(after.cluster.add_ons.enabled, [AddOn::LoadBalancer, AddOn::LocalStorage].into());
    assert!(after.generation > before.generation && after.config.revision == before.config.revision);
    running.apply(json!({"kubernetes": {}})).unwrap();
    assert_eq!(running.spec(0).cluster.add_ons, before.cluster.add_ons);
}

#[test]
fn a_stored_cluster_from_before_them_has_not_asked_for_any() {
    assert_eq!(serde_json::from_value::<KubernetesSpec>(json!({})).unwrap().disabled, None);
}

#[test]
fn a_pool_must_be_where_clients_find_the_nodes() {
    let mut running = Running::new();
    let own = running.spec(0).cluster.members[0].address.to_string();
    running.apply(with_pool(json!([own]))).unwrap();
    assert_eq!(running.spec(0).cluster.add_ons.pool[0].to_string(), own);
    for (wrong, why) in
        [("203.0.113.1-203.0.113.9", "is not inside"), ("192.0.2.200-219", "must be an address, a range")]
    {
        let refusal = running.apply(with_pool(json!([wrong]))).unwrap_err().to_string();
        assert!(refusal.contains("kubernetes.load_balancer.addresses") && refusal.contains(why), "{refusal}");
    }
}

#[test]
fn nodes_get_only_whole_archives_and_none_whose_images_are_all_replaced() {
    let mut running = Running::new();
    let mut load = |sha256: &str, images: &[&str], is_finished: bool| {
        let images = images.iter().map(ToString::to_string).collect();
        let archive = ImageArchive { number: 0, size: 1, sha256: sha256.into(), images };
        let number = running.rack.run(|state, context| state.begin_archive_upload(archive, context)).unwrap();
        if is_finished {
            running.rack.run(|state, context| state.finish_archive_upload(number, context)).unwrap();
        }
        running.spec(0).cluster.archives.iter().map(|archive| archive.number).collect::<Vec<_>>()
    };
    assert_eq!(load("a", &["web:1", "db:1"], true), [1]);
    assert_eq!(load("b", &["web:1"], true), [1, 2]);
    assert_eq!(load("c", &["db:1"], false), [1, 2]);
    assert_eq!(load("c", &["db:1"], true), [2, 3]);
    assert_eq!(load("c", &["db:1"], true), [2, 3]);
}
