//! Which requests are refused, at which fields, and what the accepted ones come to mean.

use formwork_api::vocabulary::Architecture;
use formwork_core::{Config, Context, Refusal};
use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::rack::{Rack, new_infra_env, typed, with_vips};

fn fields<T>(result: Result<T, Refusal>) -> Vec<String> {
    match result {
        Ok(_) => Vec::new(),
        Err(Refusal::Invalid(problems)) => problems.iter().map(|problem| problem.field.clone()).collect(),
        Err(other) => panic!("{other}"),
    }
}

fn pods(cidr: &str, host_prefix: u8) -> Value {
    json!({"cluster_networks": [{"cidr": cidr, "host_prefix": host_prefix}]})
}

#[test]
fn each_fault_is_refused_at_its_field() {
    let machine = json!([{"cidr": "192.0.2.0/24"}]);
    for (request, field) in [
        (pods("10.128.0.0/14", 12), "cluster_networks[0].host_prefix"),
        (pods("10.128.0.0/14", 33), "cluster_networks[0].host_prefix"),
        (pods("0.0.0.0/8", 23), "cluster_networks[0].cidr"),
        (json!({"service_networks": [{"cidr": "172.30.0.0/28"}]}), "service_networks[0].cidr"),
        (
            json!({"service_networks": [{"cidr": "172.30.0.0/16"}, {"cidr": "172.30.0.0/16"}]}),
            "service_networks[1].cidr",
        ),
        (with_vips(json!({"ingress_vips": [{"ip": "2001:db8::1"}]})), "ingress_vips[0].ip"),
        (with_vips(json!({"machine_networks": machine, "api_vips": [{"ip": "192.0.2.255"}]})), "api_vips[0].ip"),
        (with_vips(json!({"machine_networks": machine, "api_vips": [{"ip": "192.0.2.0"}]})), "api_vips[0].ip"),
        (with_vips(json!({"api_vips": [{"ip": "127.0.0.1"}]})), "api_vips[0].ip"),
        (with_vips(json!({"control_plane_count": 1})), "api_vips"),
        (
            json!({"disk_encryption": {"enable_on": "all", "mode": "tang", "tang_servers": "[]"}}),
            "disk_encryption.tang_servers",
        ),
        (json!({"pull_secret": r#"{"auths": {"quay.io": {}}}"#}), "pull_secret"),
        (json!({"name": "Demo"}), "name"),
        (json!({"control_plane_count": 2, "openshift_version": "4.18"}), "control_plane_count"),
        (json!({"olm_operators": [{"name": "odf"}, {"name": "lvm"}]}), "olm_operators"),
        (json!({"ocp_release_image": "--to=/etc"}), "ocp_release_image"),
        (
            json!({"cluster_network_cidr": "10.0.0.0/14", "cluster_networks": [{"cidr": "10.4.0.0/14"}]}),
            "cluster_network_cidr",
        ),
    ] {
        assert_eq!(fields(Rack::try_new(Config::default(), request.clone())), [field], "{request}");
    }
}

#[test]
fn one_refusal_lists_every_problem() {
    let request = json!({
        "name": "my_cluster",
        "openshift_version": "4.99",
        "base_dns_domain": "example..com",
        "pull_secret": r#"{"auths": {"quay.io": {"auth": "bar"}}}"#,
        "ssh_public_key": "ssh-rsa nonsense",
        "http_proxy": "user:hunter2@proxy",
        "olm_operators": [{"name": "metalb"}],
        "machine_networks": [{"cidr": "192.0.2.0/24"}],
        "api_vips": [{"ip": "192.0.2.255"}],
        "ingress_vips": [{"ip": "198.51.100.1"}],
    });
    assert_snapshot!(Rack::try_new(Config::default(), request).err().unwrap());
}

#[test]
fn the_deprecated_network_fields_have_their_effect() {
    let legacy = json!({"cluster_network_cidr": "10.0.0.0/14", "cluster_network_host_prefix": 24, "service_network_cidr": "172.20.0.0/16"});
    let mut rack = Rack::new(legacy);
    rack.update(json!({"machine_network_cidr": "192.0.2.0/24", "cluster_network_host_prefix": 22})).unwrap();
    let networks = serde_json::to_value(&rack.state.cluster().spec.networks).unwrap();
    assert_eq!(networks["pods"], json!([{"cidr": "10.0.0.0/14", "host_prefix": 22}]));
    assert_eq!((&networks["services"], &networks["machine"]), (&json!(["172.20.0.0/16"]), &json!(["192.0.2.0/24"])));
}

#[test]
fn a_default_that_a_client_fills_in_yields_to_the_list() {
    let mut request = pods("10.0.0.0/14", 24);
    (request["cluster_network_cidr"], request["cluster_network_host_prefix"]) = (json!("10.128.0.0/14"), json!(23));
    let pods = Rack::new(request).state.cluster().spec.networks.pods.clone();
    assert_eq!(json!(pods), json!([{"cidr": "10.0.0.0/14", "host_prefix": 24}]));
}

#[test]
fn default_networks_follow_the_families_that_the_request_uses() {
    let rack = Rack::new(json!({"machine_networks": [{"cidr": "2001:db8::/64"}, {"cidr": "192.0.2.0/24"}]}));
    assert_eq!(json!(rack.state.cluster().spec.networks.services), json!(["fd02::/112", "172.30.0.0/16"]));
}

#[test]
fn aarch64_is_arm64() {
    let rack = Rack::new(json!({"cpu_architecture": "aarch64"}));
    assert_eq!(
        (rack.state.cluster().architecture, rack.infra_env.infra_env().architecture),
        (Architecture::Arm64, Architecture::Arm64)
    );
    assert!(rack.state.cluster().release_image.ends_with("-aarch64"));
}

#[test]
fn a_flaw_that_a_cluster_was_saved_with_does_not_block_other_changes() {
    let mut rack = Rack::new(json!({"service_networks": [{"cidr": "10.128.0.0/16"}]}));
    rack.update(json!({"tags": "a"})).unwrap();
    assert!(
        rack.update(json!({"machine_networks": [{"cidr": "10.129.0.0/24"}]}))
            .unwrap_err()
            .to_string()
            .contains("overlaps")
    );
}

#[test]
fn the_servers_switches_are_obeyed() {
    let config = || Config { ipv6: false, disk_encryption: false, arbiter_clusters: false, ..Config::default() };
    for (request, field) in [
        (
            json!({"cluster_networks": [{"cidr": "fd01::/48"}], "service_networks": [{"cidr": "172.30.0.0/16"}]}),
            "cluster_networks[0].cidr",
        ),
        (json!({"disk_encryption": {"enable_on": "all"}}), "disk_encryption"),
        (json!({"control_plane_count": 2}), "control_plane_count"),
    ] {
        assert_eq!(fields(Rack::try_new(config(), request)), [field]);
    }
}

#[test]
fn host_and_infra_env_requests_list_every_problem_too() {
    let mut rack = Rack::of(1, with_vips(json!({})));
    let host = json!({
        "host_name": "Node",
        "node_labels": [{"key": "a/b/c", "value": ""}],
        "disks_selected_config": [{"id": "/dev/sdz", "role": "install"}],
        "ignition_endpoint_http_headers": [{"key": "X-A", "value": "b\r\nX-Injected: c"}],
    });
    let expected = ["host_name", "node_labels[0]", "disks_selected_config[0].id", "ignition_endpoint_http_headers[0]"];
    assert_eq!(fields(rack.update_host(0, host)), expected);

    let mut context = Context::new(rack.now, rack.now, &rack.config, &rack.catalog);
    let request = json!({"cpu_architecture": "s390x", "image_type": "minimal-iso", "rendezvous_ip": "192.0.2.1", "kernel_arguments": [{"value": "a\nb"}]});
    assert_eq!(
        fields(new_infra_env(None, request, &mut context)),
        ["kernel_arguments[0].value", "image_type", "rendezvous_ip"]
    );
}

#[test]
fn a_manifest_is_taken_as_editors_save_it() {
    const TEXT: &str = "apiVersion: v1\r\nkind: Namespace\r\nmetadata: {name: a}\r\n";
    let utf16: Vec<u8> = format!("\u{feff}{TEXT}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [TEXT.into(), format!("\u{feff}{TEXT}").into_bytes(), utf16] {
        let content = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, saved);
        let stored = Rack::new(json!({})).run(|state, context| {
            state.put_manifest(&typed(json!({"file_name": "a.yaml", "content": content})), context)?;
            Ok(context.files.pop())
        });
        assert!(
            matches!(stored, Ok(Some(formwork_core::FileChange::Put { content, .. })) if content == TEXT.as_bytes())
        );
    }
}
