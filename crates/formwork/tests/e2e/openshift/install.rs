//! The preparation job, and the files that it leaves.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{carried, validated};
use crate::{
    machine::{Machine, work_until},
    server::{PULL_SECRET, Server, eventually, id},
};

fn ready<'a>(server: &'a Server, cluster: &str, hosts: u8) -> Vec<Machine<'a>> {
    let infra_env = server.infra_env(cluster, json!({}));
    let machines: Vec<_> = (1..=hosts).map(|number| Machine::boot(server, &infra_env, number)).collect();
    work_until(&machines, cluster, "ready");
    machines
}

fn single_node(server: &Server) -> String {
    server.cluster(json!({"control_plane_count": 1}))
}

fn install(server: &Server, cluster: &str) {
    server.post(&format!("{cluster}/actions/install"), Value::Null).expect(202);
}

fn why_it_failed(server: &Server, cluster: &str) -> String {
    eventually("the preparation has failed", || {
        let preparation = server.get(cluster).expect(200)["last-installation-preparation"].take();
        (preparation["status"] == "failed").then(|| preparation["reason"].as_str().unwrap().to_owned())
    })
}

#[test]
#[ignore = "needs ignition-validate"]
fn hosts_are_handed_valid_ignitions_with_every_manifest_in_them() {
    let server = Server::start(&[("SERVE_HTTPS", "true")]);
    let vips = |last: u8| json!([{"ip": format!("192.0.2.{last}")}]);
    let cluster = server
        .cluster(json!({"api_vips": vips(100), "ingress_vips": vips(101), "olm_operators": [{"name": "metallb"}]}));
    for (name, text) in [
        ("$(id)'%.yaml", "a: 1\n---\nb: 2\n"),
        ("cluster-scheduler-02-config.yml.patch_z", "- {op: add, path: /mine, value: 1}"),
    ] {
        server
            .post(&format!("{cluster}/manifests"), json!({"file_name": name, "content": STANDARD.encode(text)}))
            .expect(201);
    }
    let machines = ready(&server, &cluster, 4);
    let own = json!({"ignition": {"version": "3.1.0"}, "passwd": {"users": [{"name": "ops"}]}});
    server.patch(&format!("{}/ignition", machines[0].path), json!({"config": own.to_string()})).expect(201);
    install(&server, &cluster);
    let installing = work_until(&machines, &cluster, "installing");

    let fetch = |path: &str| validated(&machines[0].call("GET", path, Value::Null).bytes);
    let [bootstrap, master, _] =
        ["bootstrap", "master", "worker"].map(|name| fetch(&format!("{cluster}/downloads/files?file_name={name}.ign")));
    let manifest =
        |path: &str| carried(&bootstrap, &format!("/opt/openshift/{path}")).unwrap_or_else(|| panic!("no {path}"));
    assert!(manifest("manifests/cvo-overrides.yaml").contains(installing["openshift_cluster_id"].as_str().unwrap()));
    assert_eq!(manifest("manifests/$(id)'%-document-01.yaml"), "b: 2\n");
    assert!(manifest("manifests/cluster-scheduler-02-config.yml").ends_with("mastersSchedulable: true\nmine: 1\n"));
    assert!(manifest("manifests/cluster-infrastructure-02-config.yml").contains("HighlyAvailable"));
    assert!(manifest("openshift/50_metallb_subscription.yaml").contains("metallb-operator"));
    let host = manifest("openshift/99_openshift-cluster-api_hosts-0.yaml");
    assert!(
        host.contains("externallyProvisioned: true") && host.contains("ramMebibytes") && !host.contains("\nstatus:"),
        "{host}"
    );
    assert!(manifest("node-ip").starts_with("192.0.2.1"));
    assert_eq!(carried(&bootstrap, "/etc/motd").unwrap(), "This is the bootstrap node.\n");
    assert_eq!(carried(&bootstrap, "/etc/NetworkManager/system-connections/nmconnection"), None);
    assert_eq!(carried(&master, "/etc/assisted-service/service-ca-cert.crt").unwrap(), server.get("/ca.pem").text());

    for (number, machine) in (1..).zip(&machines) {
        let config = fetch(&format!("{}/downloads/ignition", machine.path.replace("infra-envs", "infra-env")));
        assert_eq!(carried(&config, "/etc/hostname").unwrap(), format!("node-{number}"));
        assert_eq!(config["passwd"]["users"][0]["name"] == "ops", number == 1);
    }
    // The stock agent refuses an image that is not spelt as one.
    let step = machines[0].round().into_iter().find(|step| step["step_type"] == "install").unwrap();
    let request: Value = serde_json::from_str(step["args"][0].as_str().unwrap()).unwrap();
    assert!(
        ["mco_image", "must_gather_image"].iter().all(|field| request[field].as_str().unwrap().contains("@sha256:"))
    );
    assert_eq!(fs::read_dir(server.data_dir().join("openshift/work")).unwrap().count(), 0);
}

#[test]
#[ignore = "needs ignition-validate"]
fn a_job_resumes_after_a_kill_without_asking_the_registry_again() {
    let folder = TempDir::new().unwrap();
    let [log, hold] = ["log", "hold"].map(|name| folder.path().join(name).display().to_string());
    fs::write(&hold, "").unwrap();
    let mut server =
        Server::start(&[("DOUBLES_LOG", &log), ("DOUBLES_HOLD", &hold), ("ENABLE_SINGLE_NODE_DNSMASQ", "true")]);
    let cluster = single_node(&server);
    let host = ready(&server, &cluster, 1).remove(0).path;
    install(&server, &cluster);
    let calls = |start: &str| {
        fs::read_to_string(&log).unwrap_or_default().lines().filter(|line| line.starts_with(start)).count()
    };
    eventually("the installer runs", || (calls("openshift-install") == 1).then_some(()));
    server.restart();
    fs::remove_file(&hold).unwrap();

    let machine = Machine::boot(&server, host.split_once("/hosts/").unwrap().0, 1);
    work_until(&[machine], &cluster, "installing");
    assert_eq!((calls("oc "), calls("openshift-install create manifests")), (2, 2));
    let config = validated(server.get(&format!("{host}/ignition")).expect(200)["config"].as_str().unwrap().as_bytes());
    assert_eq!(carried(&config, "/etc/default/nodeip-configuration").unwrap(), "KUBELET_NODEIP_HINT=192.0.2.0\n");
    let bootstrap = validated(&server.get(&format!("{cluster}/downloads/files?file_name=bootstrap.ign")).bytes);
    assert!(carried(&bootstrap, "/opt/openshift/openshift/dnsmasq-bootstrap-in-place.yaml").is_some());
}

#[test]
fn a_programs_failure_reaches_the_user_without_its_secrets() {
    let releases = json!([{"version": "4.20.1", "url": "quay.io/unreachable:1"}, {"version": "4.20.2", "url": "quay.io/release:2"}]);
    let server = Server::start(&[("RELEASE_IMAGES", &releases.to_string())]);
    let unreachable = server.cluster(json!({"control_plane_count": 1, "openshift_version": "4.20.1"}));
    let refused = single_node(&server);
    server.patch(&format!("{refused}/install-config"), json!(r#"{"featureSet": "LatencySensitive"}"#)).expect(201);
    let ignored = json!({"cluster-validation-ids": r#"["install-config-valid"]"#});
    server.put(&format!("{refused}/ignored-validations"), ignored).expect(201);
    for (cluster, words) in
        [(&unreachable, "lookup quay.io: no such host"), (&refused, "featureSet: Unsupported value")]
    {
        ready(&server, cluster, 1);
        install(&server, cluster);
        assert!(why_it_failed(&server, cluster).ends_with(words));
        let events = server.get(&format!("/v2/events?cluster_id={}", id(cluster))).text();
        let secret = PULL_SECRET.rsplit('"').nth(1).unwrap();
        assert!(
            events.contains(words) && ![events, server.get(cluster).text(), server.log()].concat().contains(secret)
        );
    }
    assert!(why_it_failed(&server, &unreachable).contains(r#"{"auth": "(secret)"}"#));
}

#[test]
fn an_air_gap_uses_the_given_installer_and_the_mirrors() {
    let folder = TempDir::new().unwrap();
    let [log, conf] = ["log", "registries.conf"].map(|name| folder.path().join(name).display().to_string());
    fs::write(
        &conf,
        "\u{feff}[[registry]]\r\nlocation = 'quay.io'\r\nmirror = [{location = 'mirror.example.com'}]\r\n",
    )
    .unwrap();
    let installer = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/doubles/openshift-install");
    let server = Server::start(&[
        ("DOUBLES_LOG", &log),
        ("FORMWORK_REGISTRIES_CONF", &conf),
        ("FORMWORK_OPENSHIFT_INSTALL", installer),
    ]);
    let cluster = single_node(&server);
    let machines = ready(&server, &cluster, 1);
    install(&server, &cluster);
    work_until(&machines, &cluster, "installing");
    let calls = fs::read_to_string(&log).unwrap();
    assert!(calls.contains("--idms-file=") && !calls.contains("extract"), "{calls}");
    let config = server.get(&format!("{cluster}/downloads/files?file_name=install-config.yaml")).expect(200);
    assert_eq!(config["imageDigestSources"], json!([{"source": "quay.io", "mirrors": ["mirror.example.com"]}]));
}

#[test]
fn the_manuals_example_override_installs_beside_the_servers_mirrors() {
    let folder = TempDir::new().unwrap();
    let conf = folder.path().join("registries.conf").display().to_string();
    let registries = "[[registry]]\nprefix = '*.example.org'\nmirror = [{location = 'mirror.example.com'}]\n\
        [[registry]]\nlocation = 'docker.io'\nmirror = [{location = 'tags.example.com', pull-from-mirror = 'tag-only'}]\n\
        [[registry]]\nlocation = 'quay.io'\nmirror = [{location = 'mirror.example.com'}]\n";
    fs::write(&conf, registries).unwrap();
    let server = Server::start(&[("FORMWORK_REGISTRIES_CONF", &conf)]);
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/openshift.md")).unwrap();
    let example: String =
        serde_json::from_str(manual.split("```json").nth(1).unwrap().split("```").next().unwrap()).unwrap();
    let mut overrides: serde_json::Value = serde_json::from_str(&example).unwrap();
    let own = json!({"source": "registry.example.org/a", "mirrors": ["own.example.com:5000/a"]});
    overrides["imageContentSources"] = json!([own]);
    let cluster = server.cluster(json!({"api_vips": [{"ip": "192.0.2.100"}], "ingress_vips": [{"ip": "192.0.2.101"}]}));
    server.patch(&format!("{cluster}/install-config"), json!(overrides.to_string())).expect(201);
    let machines = ready(&server, &cluster, 3);
    install(&server, &cluster);
    work_until(&machines, &cluster, "installing");
    let config = server.get(&format!("{cluster}/downloads/files?file_name=install-config.yaml")).expect(200);
    assert_eq!(config["imageDigestSources"], json!([own, {"source": "quay.io", "mirrors": ["mirror.example.com"]}]));
}

#[test]
fn a_disconnected_image_with_static_networks_names_the_program_that_the_server_lacks() {
    let server = Server::start(&[("PATH", "/nonexistent")]);
    let cluster =
        server.post("/v2/clusters/disconnected", json!({"name": "far", "openshift_version": "4.20"})).expect(201);
    let network = json!({
        "network_yaml": "interfaces: [{name: eth0, type: ethernet, state: up}]",
        "mac_interface_map": [{"mac_address": "02:00:00:00:00:01", "logical_nic_name": "eth0"}],
    });
    let infra_env = server.infra_env(cluster["id"].as_str().unwrap(), json!({"static_network_config": [network]}));
    let refusal = server.get(&format!("{infra_env}/downloads/files?file_name=discovery.ign")).expect(409);
    assert!(refusal["reason"].as_str().unwrap().contains("needs nmstatectl"));
}

#[test]
#[ignore = "needs ignition-validate"]
fn okd_hosts_get_the_releases_packages() {
    let releases =
        json!([{"version": "4.20.0-0.okd-2026", "url": "quay.io/openshift/okd:4.20", "support_level": "production"}]);
    let server = Server::start(&[("RELEASE_IMAGES", &releases.to_string())]);
    let infra_env = server.infra_env(&single_node(&server), json!({}));
    let config = validated(&server.get(&format!("{infra_env}/downloads/files?file_name=discovery.ign")).bytes);
    assert!(config.to_string().contains("formwork-okd-packages quay.io/openshift/okd-content@sha256:"));
}

#[test]
#[ignore = "needs ignition-validate"]
fn a_disconnected_ignition_is_made_once_for_each_set_of_settings() {
    let folder = TempDir::new().unwrap();
    let log = folder.path().join("log").display().to_string();
    let mut server = Server::start(&[("DOUBLES_LOG", &log)]);
    let cluster =
        server.post("/v2/clusters/disconnected", json!({"name": "far", "openshift_version": "4.20"})).expect(201);
    let infra_env = server.infra_env(cluster["id"].as_str().unwrap(), json!({"rendezvous_ip": "192.0.2.11"}));
    let path = format!("{infra_env}/downloads/files?file_name=discovery.ign");
    let first = validated(&server.get(&path).bytes);
    assert!(carried(&first, "/etc/assisted/agent-config.yaml").unwrap().contains("192.0.2.11"));
    server.restart();
    assert_eq!(server.get(&path).expect(200), first);
    server.patch(&infra_env, json!({"rendezvous_ip": "192.0.2.12"})).expect(201);
    assert_ne!(server.get(&path).expect(200), first);
    assert_eq!(fs::read_to_string(&log).unwrap().matches("unconfigured-ignition").count(), 2);
}
