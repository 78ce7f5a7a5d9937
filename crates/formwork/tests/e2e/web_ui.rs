//! What Red Hat's web UI for assisted-service asks of the API. The UI itself is not here: these are its requests, and the
//! conditions under which its wizard lets a user go on.

use serde_json::{Value, json};

use crate::{
    machine::{Machine, work_until},
    server::{PULL_SECRET, Server, id, send},
};

const API: &str = "/api/assisted-install/v2";
const GPU_NOTICE: &str = "openshift-ai-gpu-requirements-satisfied";

/// The results of a cluster's or a host's checks, by category.
fn checks(resource: &Value) -> Value {
    serde_json::from_str(resource["validations_info"].as_str().unwrap()).unwrap()
}

#[track_caller]
fn check(resource: &Value, id: &str) -> Value {
    let checks = checks(resource);
    let mut all = checks.as_object().unwrap().values().flat_map(|category| category.as_array().unwrap());
    all.find(|check| check["id"] == id).unwrap_or_else(|| panic!("there is no check {id}")).clone()
}

#[test]
fn the_wizard_gets_past_host_discovery_before_it_has_set_any_network_and_then_to_ready() {
    let server = Server::start(&[]);
    let token = server.post("/v1/admin/iam/tokens", json!({"name": "web-ui", "policies": ["installer"]})).expect(201);
    let call = |method: &str, path: &str, body: Option<Value>| {
        let request = server.anonymous(method, &format!("{API}{path}")).bearer_auth(token["token"].as_str().unwrap());
        send(match body {
            Some(body) => request.json(&body),
            None => request,
        })
    };
    for path in [
        "/clusters/",
        "/domains",
        "/component-versions",
        "/supported-operators",
        "/openshift-versions?only_latest=true",
        "/support-levels/features?openshift_version=4.20&cpu_architecture=x86_64",
        "/support-levels/architectures?openshift_version=4.20&",
        "/operators/bundles?openshift_version=4.20&cpu_architecture=x86_64&platform_type=none&feature_ids=SNO",
    ] {
        call("GET", path, None).expect(200);
    }
    // Given any number here, the UI tells its user that the kubeconfig is deleted after that time.
    assert_eq!(call("GET", "/clusters//default-config", None).expect(200).get("inactive_deletion_hours"), None);

    let details = json!({
        "name": "demo", "base_dns_domain": "example.com", "openshift_version": "4.20", "cpu_architecture": "x86_64",
        "control_plane_count": 3, "pull_secret": PULL_SECRET, "disk_encryption": {"mode": "tpmv2", "enable_on": "none"},
    });
    let cluster_id = call("POST", "/clusters/", Some(details)).expect(201)["id"].clone();
    let cluster = format!("/clusters/{}", cluster_id.as_str().unwrap());
    let image = json!({"name": "demo_infra-env", "cluster_id": cluster_id, "pull_secret": PULL_SECRET});
    let infra_env = call("POST", "/infra-envs/", Some(image)).expect(201);
    let infra_env = format!("/v2/infra-envs/{}", infra_env["id"].as_str().unwrap());
    assert_eq!(call("GET", &format!("{cluster}/ui-settings"), None).expect(200), "");

    let machines = [1, 2, 3].map(|number| Machine::boot(&server, &infra_env, number));
    machines.iter().for_each(|machine| drop(machine.round()));
    let discovered = call("GET", &cluster, None).expect(200);
    assert_eq!(discovered["status"], "pending-for-input");
    assert_eq!(check(&discovered, "sufficient-masters-count")["status"], "success");
    let hosts = discovered["hosts"].as_array().unwrap();
    for operator in ["lso", "odf", "lvm", "cnv", "nvidia-gpu", "amd-gpu", "openshift-ai", "osc"] {
        for resource in hosts.iter().chain([&discovered]) {
            assert_eq!(check(resource, &format!("{operator}-requirements-satisfied"))["status"], "success");
        }
    }
    for host in hosts {
        for id in
            ["connected", "media-connected", "hostname-valid", "no-skip-installation-disk", "no-skip-missing-disk"]
        {
            assert_eq!(check(host, id)["status"], "success", "{id}");
        }
        for result in checks(host)["hardware"].as_array().unwrap() {
            assert_eq!(result["status"], "success", "{result}");
        }
    }

    // It sends back what it was shown, ids included, and leaves the machine network to be worked out.
    let networking = json!({
        "api_vips": [{"ip": "192.0.2.100", "cluster_id": cluster_id}],
        "ingress_vips": [{"ip": "192.0.2.101", "cluster_id": cluster_id}],
        "machine_networks": [], "vip_dhcp_allocation": false, "network_type": "OVNKubernetes",
        "cluster_networks": discovered["cluster_networks"], "service_networks": discovered["service_networks"],
    });
    call("PATCH", &cluster, Some(networking)).expect(201);
    work_until(&machines, &format!("/v2{cluster}"), "ready");
    let events = call("GET", &format!("/events?order=descending&cluster_id={}&limit=10&offset=0", id(&cluster)), None);
    assert_eq!(events.expect(200).as_array().unwrap().len(), 10);
}

#[test]
fn the_notice_about_gpus_has_words_only_for_openshift_ai_without_a_gpu_operator() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let notice = |operators: &[&str]| {
        let chosen: Vec<Value> = operators.iter().map(|name| json!({"name": name})).collect();
        let result = check(&server.patch(&cluster, json!({"olm_operators": chosen})).expect(201), GPU_NOTICE);
        assert_eq!(result["status"], "success");
        result["message"].as_str().unwrap().to_owned()
    };
    assert_eq!(notice(&[]), "");
    assert!(notice(&["openshift-ai"]).contains("will use no GPU"));
    assert_eq!(notice(&["openshift-ai", "nvidia-gpu"]), "");
}
