//! Generated manifests, patches, and the Ignitions of installed hosts.

use base64::{Engine, engine::general_purpose::STANDARD};
use formwork_api::vocabulary::{EncryptionMode, ManifestFolder::*, PlatformType, Role, RoleSet};
use formwork_core::{catalog::olm, model::TangServer, value::Secret, yaml};
use formwork_render::openshift::{
    Ignition, edit_role, host_ignition,
    manifests::{Manifests, assemble, generated, post_install_manifests},
    pointer_ignition, with_ingress_ca,
};
use serde_json::{Value, json};

use super::{
    records::{CA, Rack},
    tools::{file, run, scratch, validated},
};

fn parsed(files: &Manifests, name: &str) -> Value {
    let (_, bytes) = files.iter().find(|((_, own), _)| own == name).unwrap_or_else(|| panic!("no {name}"));
    yaml::from_str(str::from_utf8(bytes).unwrap()).unwrap()
}

fn config_of(manifest: &Value) -> Ignition {
    validated(Ignition::read("config", manifest["spec"]["config"].to_string().as_bytes()).unwrap())
}

fn files(entries: &[(&str, &str)]) -> Manifests {
    entries.iter().map(|(name, text)| ((Manifests, (*name).into()), text.as_bytes().into())).collect()
}

#[test]
#[ignore = "needs ignition-validate"]
fn every_machine_config_is_valid_ignition() {
    let mut rack = Rack::new("4.20.5", 2, &[Role::Arbiter]).with(|it| {
        let encryption = &mut it.openshift_mut().unwrap().encryption;
        (encryption.roles, encryption.mode) = (RoleSet::MastersArbiters, EncryptionMode::Tang);
        it.openshift_mut().unwrap().encryption.tang_servers =
            vec![TangServer { url: "http://tang.example.com:7500".into(), thumbprint: "a\"\n: b".into() }];
        it.openshift_mut().unwrap().time_sources.additional = vec!["ntp.example.com".into()];
    });
    let reported = json!([{"source_name": "192.0.2.5"}, {"source_name": "x\ncmdallow all"}]);
    rack.hosts[0].reports.ntp = serde_json::from_value(reported).unwrap();
    let all = generated(&rack.blueprint()).unwrap();
    let names: Vec<&str> = all.keys().map(|(_, name)| name.as_str()).collect();
    insta::assert_snapshot!(names.join("\n"));
    names.iter().filter(|name| name.ends_with(".yaml")).for_each(|name| drop(config_of(&parsed(&all, name))));
    let luks = &parsed(&all, "99-openshift-arbiter-tang-encryption.yaml")["spec"]["config"]["storage"]["luks"][0];
    assert_eq!(luks["clevis"]["tang"][0]["thumbprint"], "a\"\n: b");
    let chrony = file(&config_of(&parsed(&all, "50-workers-chrony-configuration.yaml")), "/etc/chrony.conf");
    assert!(chrony.contains("iburst\nserver 192.0.2.5 iburst\nserver ntp.example.com iburst\nsourcedir"), "{chrony}");
}

#[test]
#[ignore = "needs ignition-validate"]
fn a_single_node_answers_for_its_own_names() {
    let mut rack = Rack::new("4.20.5", 1, &[]);
    rack.site.single_node_dns = true;
    let config = config_of(&parsed(&generated(&rack.blueprint()).unwrap(), "dnsmasq-bootstrap-in-place.yaml"));
    let script =
        file(&config, "/etc/NetworkManager/dispatcher.d/forcedns").replace("/etc/", "etc/").replace("/run/", "run/");
    let machine = "mkdir -p etc/dnsmasq.d run/NetworkManager; printf 'search lan\\nnameserver 192.0.2.53\\n' > run/NetworkManager/resolv.conf
        bash -c \"$0\" forcedns dnsmasq; bash -c \"$0\" forcedns eno2 up; bash -c \"$0\" forcedns eno2 down
        cat etc/dnsmasq.d/single-node.conf etc/resolv.conf";
    insta::assert_snapshot!(run(scratch().path(), "sh", &["-ec", machine, &script]), @r"
    address=/api.demo.example.com/192.0.2.1
    address=/api-int.demo.example.com/192.0.2.1
    address=/apps.demo.example.com/192.0.2.1
    search demo.example.com lan
    nameserver 192.0.2.1
    nameserver 192.0.2.53
    ");
}

#[test]
fn every_operator_is_subscribed_where_the_controller_looks_for_it() {
    let rack = Rack::new("4.20.5", 3, &[]).with(|it| {
        it.openshift_mut().unwrap().olm.operators =
            olm::all().iter().map(|it| (it.name.clone(), String::new())).collect()
    });
    let all = generated(&rack.blueprint()).unwrap();
    for operator in olm::all() {
        let metadata = &parsed(&all, &format!("50_{}_subscription.yaml", operator.name))["metadata"];
        assert_eq!(
            *metadata,
            json!({"name": operator.subscription(&rack.cluster.version), "namespace": operator.namespace})
        );
        // OLM installs nothing in a namespace that has no operator group, or two.
        let groups = all.keys().filter(|(_, name)| *name == format!("50_{}_operatorgroup.yaml", operator.namespace));
        assert_eq!(groups.count(), usize::from(operator.namespace != "openshift-operators"), "{}", operator.name);
    }
    let entries: Vec<Value> =
        serde_json::from_slice(&post_install_manifests(&rack.blueprint()).unwrap().unwrap()).unwrap();
    let mut kinds = String::new();
    for entry in entries {
        let text = String::from_utf8(STANDARD.decode(entry["Content"].as_str().unwrap()).unwrap()).unwrap();
        let resources: Vec<Value> = yaml::documents(&text).unwrap();
        kinds += &format!("{}: {}\n", entry["Name"], Value::from_iter(resources.iter().map(|it| it["kind"].clone())));
        if entry["Name"] == "odf" {
            assert_eq!(resources[0]["spec"]["storageDeviceSets"][0]["count"], 3);
        }
    }
    insta::assert_snapshot!(kinds);
    assert_eq!(post_install_manifests(&Rack::new("4.20.5", 3, &[]).blueprint()), Ok(None));
}

#[test]
fn patches_apply_in_order_and_then_go() {
    let rack = Rack::new("4.20.5", 3, &[Role::Worker]).with(|it| it.platform.kind = PlatformType::Vsphere);
    let own = files(&[
        ("cluster-scheduler-02-config.yml", "spec: {mastersSchedulable: false}"),
        ("cluster-infrastructure-02-config.yml", "status: {infrastructureTopology: SingleReplica}"),
        ("99_openshift-cluster-api_master-machines-0.yaml", "kind: Machine"),
    ]);
    let mut added = files(&[
        ("a.yaml", "list: [1]\nmode: 0644\nword: \"yes\""),
        ("a.yaml.patch_2", "- {op: add, path: /list/-, value: 3}"),
        ("a.yaml.patch_1", "- {op: add, path: /list/-, value: 2}"),
        ("two.yml", "a: 1\n---\nb: 2\n"),
        ("empty.yaml", "# nothing\n"),
    ]);
    added.extend(generated(&rack.blueprint()).unwrap());
    let all = assemble(&rack.blueprint(), own, added).unwrap();
    let names: Vec<&str> = all.keys().map(|(_, name)| name.as_str()).filter(|name| !name.starts_with("50-")).collect();
    assert_eq!(
        names.join(" "),
        "a.yaml cluster-infrastructure-02-config.yml cluster-scheduler-02-config.yml two-document-00.yml two-document-01.yml"
    );
    assert_eq!(parsed(&all, "a.yaml"), json!({"list": [1, 2, 3], "mode": 420, "word": "yes"}));
    assert_eq!(parsed(&all, "cluster-scheduler-02-config.yml")["spec"]["mastersSchedulable"], true);
    assert_eq!(
        parsed(&all, "cluster-infrastructure-02-config.yml")["status"]["infrastructureTopology"],
        "HighlyAvailable"
    );
}

#[test]
fn a_patch_or_a_pool_without_its_manifest_is_named() {
    let mut rack = Rack::new("4.20.5", 3, &[Role::Worker; 2]);
    let lost = assemble(&rack.blueprint(), Manifests::new(), files(&[("b.yaml.patch", "[]")]));
    assert_eq!(
        lost.unwrap_err().0,
        "the patch b.yaml.patch cannot be applied: there is no manifest b.yaml with a single document"
    );
    rack.hosts[4].settings.pool = Some("gpu".into());
    let with = |text| assemble(&rack.blueprint(), Manifests::new(), files(&[("pools.yaml", text)]));
    assert!(
        with("a: 1")
            .unwrap_err()
            .0
            .starts_with("worker-5 is in the machine config pool gpu, which no manifest defines")
    );
    assert!(with("a: 1\n---\nkind: MachineConfigPool\nmetadata: {name: gpu}").is_ok());
}

#[test]
#[ignore = "needs ignition-validate"]
fn a_host_gets_its_roles_config_with_its_own_name_pool_and_override() {
    let mut rack = Rack::new("4.14.40", 3, &[Role::Worker])
        .with(|it| (it.networks.dhcp_vips, it.networks.api_lease) = (true, "lease {}".into()));
    rack.site.ca = Some(CA.into());
    rack.hosts[3].settings.pool = Some("gpu".into());
    rack.hosts[3].settings.ignition_override =
        r#"{"ignition": {"version": "3.1.0"}, "passwd": {"users": [{"name": "ops"}]}}"#.into();
    let render = |host: usize| {
        let role = rack.hosts[host].role;
        let mut config = Ignition::new("3.2.0");
        config.add(&json!({"ignition": {"config": {"merge": [{"source": format!("https://api-int.demo:22623/config/{role}")}]}}}));
        edit_role(&rack.blueprint(), role, &mut config).unwrap();
        validated(host_ignition(&rack.blueprint(), &rack.hosts[host], &config).unwrap())
    };
    let (master, worker) = (render(0), render(3));
    let monitored: Value = yaml::from_str(&file(&master, "/etc/keepalived/unsupported-monitor.conf")).unwrap();
    assert_eq!(monitored["ingress-vip"]["ip-address"], "192.0.2.101");
    assert_eq!(file(&master, "/etc/keepalived/lease-api"), "lease {}");
    assert_eq!(Vec::from_iter(worker.paths()), ["/etc/assisted-service/service-ca-cert.crt", "/etc/hostname"]);
    assert_eq!(file(&worker, "/etc/hostname"), "worker-4");
    assert_eq!(worker.as_json()["ignition"]["config"]["merge"][0]["source"], "https://api-int.demo:22623/config/gpu");
    assert_eq!(worker.as_json()["passwd"]["users"][0]["name"], "ops");
}

#[test]
#[ignore = "needs ignition-validate"]
fn a_day_2_host_is_sent_to_the_cluster_with_its_headers() {
    let mut rack = Rack::new("4.20.5", 3, &[Role::Worker])
        .with(|it| it.openshift_mut().unwrap().ignition_endpoint.ca_certificate = Some(STANDARD.encode(CA)));
    rack.hosts[3].settings.ignition_token = Some(Secret::new("t\"$(x)"));
    rack.hosts[3].settings.ignition_headers.insert("X-Rack".into(), Secret::new("7"));
    let config = validated(pointer_ignition(&rack.cluster, &rack.hosts[3]).unwrap());
    insta::assert_snapshot!(yaml::to_string(config.as_json()).unwrap());
}

#[test]
fn the_ingress_ca_goes_first_in_the_kubeconfig() {
    let kubeconfig = format!(
        "clusters:\n- name: demo\n  cluster: {{certificate-authority-data: {}}}\nusers: []",
        STANDARD.encode("own\n")
    );
    let config: Value =
        yaml::from_str(str::from_utf8(&with_ingress_ca(kubeconfig.as_bytes(), CA).unwrap()).unwrap()).unwrap();
    assert_eq!(config["clusters"][0]["cluster"]["certificate-authority-data"], STANDARD.encode(format!("{CA}own\n")));
    assert!(with_ingress_ca(b"clusters: []", CA).is_err());
}
