//! `formwork apply` and `cluster export`, with the files of `examples/`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use serde_json::{Value, json};

use crate::{
    cli::{add_release, formwork, refuses, says, shows},
    machine::{Machine, work_until},
    server::{FORMWORK, PULL_SECRET, Server, eventually},
};

/// Each example, as the words that follow `apply`.
const EXAMPLES: &[(&str, &str)] = &[
    ("prod", "-f examples/kubernetes.yaml"),
    ("edge", "-f examples/single-node.yaml"),
    ("ocp", "-f examples/openshift/cluster.yaml"),
    (
        "site",
        "-f examples/agent-installer/install-config.yaml -f examples/agent-installer/agent-config.yaml --version 4.20",
    ),
    ("sno", "-f examples/aicli/aicli_parameters.yml --name sno"),
    ("rack", "-f examples/formation.yaml"),
];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn server() -> Server {
    let server = Server::start(&[]);
    std::os::unix::fs::symlink(root().join("examples"), server.dir.path().join("examples")).unwrap();
    add_release(&server, "1.34.3", "");
    server
}

fn write(server: &Server, name: &str, content: impl AsRef<[u8]>) {
    fs::write(server.dir.path().join(name), content).unwrap();
}

/// Applies an example, and returns the paths of its cluster and its infra-env.
fn apply(server: &Server, name: &str) -> [String; 2] {
    let words = EXAMPLES.iter().find(|(own, _)| *own == name).unwrap().1;
    let id = shows(server, &format!("apply {words}"))[0]["cluster_id"].as_str().unwrap().to_owned();
    let infra_envs = server.get(&format!("/v2/infra-envs?cluster_id={id}")).expect(200);
    assert_eq!(infra_envs.as_array().unwrap().len(), 1);
    [format!("/v2/clusters/{id}"), format!("/v2/infra-envs/{}", infra_envs[0]["id"].as_str().unwrap())]
}

fn inner(text: &Value) -> Value {
    serde_json::from_str(text.as_str().unwrap()).unwrap()
}

#[test]
fn every_example_is_listed_here_and_is_checked_without_a_server() {
    // The lab runs Prometheus with those in `monitoring`.
    let words = ["examples", "-name", "*.y*ml", "-not", "-path", "*/monitoring/*"];
    let listed = Command::new("find").args(words).current_dir(root()).output().unwrap();
    for file in String::from_utf8(listed.stdout).unwrap().lines() {
        assert!(EXAMPLES.iter().any(|(_, words)| words.contains(file)), "{file} is not tested");
    }
    for (name, words) in EXAMPLES {
        let mut command = Command::new(FORMWORK);
        command.env_clear().env("FORMWORK_DATA_DIR", "/nonexistent").current_dir(root());
        let output = command.args(["apply", "--dry-run"]).args(words.split(' ')).output().unwrap();
        let (said, noted) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        assert!(said.starts_with(&format!("{name} would be created")) && noted.contains("no server"), "{said}{noted}");
        assert!(!said.contains("dXNlcjpwYXNzd29yZA"), "{said}");
    }
}

#[test]
fn applying_again_or_applying_the_export_changes_nothing() {
    let server = server();
    for (name, words) in EXAMPLES {
        says(&server, &format!("apply {words} --dry-run"));
        refuses(&server, &format!("cluster show {name}"), 1, "no cluster is named");
        let [cluster, infra_env] = apply(&server, name);
        let stamps = || [&cluster, &infra_env].map(|path| server.get(path).expect(200)["updated_at"].clone());
        let (before, exported) = (stamps(), says(&server, &format!("cluster export {name}")));
        write(&server, "exported.yaml", &exported);
        for words in [words, "-f exported.yaml"] {
            assert!(says(&server, &format!("apply {words}")).starts_with(&format!("{name} is unchanged.")), "{words}");
        }
        assert_eq!(stamps(), before);

        let secret = format!("\ncluster:\n  pull_secret: '{PULL_SECRET}'\n");
        write(&server, "copy.yaml", exported.replace("\ncluster:\n", &secret));
        says(&server, &format!("apply -f copy.yaml --name {name}-copy"));
        let copy = says(&server, &format!("cluster export {name}-copy"));
        assert_eq!(copy.replace(&format!("{name}-copy"), name), exported);
    }
}

#[test]
fn the_agent_installers_files_and_aiclis_have_their_effect() {
    let server = server();
    let [cluster, infra_env] = apply(&server, "site").map(|path| server.get(&path).expect(200));
    assert!(cluster["openshift_version"].as_str().unwrap().starts_with("4.20."));
    assert_eq!(
        (&cluster["api_vips"][0]["ip"], &cluster["ingress_vips"][0]["ip"]),
        (&json!("192.0.2.100"), &json!("192.0.2.101"))
    );
    assert_eq!(
        (&cluster["cluster_network_cidr"], &cluster["cluster_network_host_prefix"]),
        (&json!("10.132.0.0/14"), &json!(24))
    );
    assert_eq!(
        (&cluster["service_network_cidr"], &cluster["hyperthreading"]),
        (&json!("172.31.0.0/16"), &json!("masters,arbiters"))
    );
    assert_eq!(
        inner(&cluster["install_config_overrides"]),
        json!({"capabilities": {"baselineCapabilitySet": "v4.18"}})
    );
    assert_eq!(infra_env["additional_ntp_sources"], "ntp.example.com");
    let network = &inner(&infra_env["static_network_config"])[0];
    assert_eq!(network["mac_interface_map"], json!([{"mac_address": "02:00:00:00:00:01", "logical_nic_name": "eno1"}]));
    assert!(network["network_yaml"].as_str().unwrap().contains("prefix-length: 24"), "{network}");
    assert!(
        formwork(&server, &format!("apply {}", EXAMPLES[3].1))
            .2
            .contains("agent-config.yaml:5: rendezvousIP: is not used")
    );
    refuses(&server, "apply -f examples/agent-installer/install-config.yaml", 1, "add --version");
    refuses(&server, "apply -f examples/agent-installer/agent-config.yaml", 1, "goes with one install-config.yaml");

    let [cluster, infra_env] = apply(&server, "sno");
    let machine = Machine::boot(&server, &infra_env, 1);
    machine.round();
    let [cluster, infra_env, host] = [&cluster, &infra_env, &machine.path].map(|path| server.get(path).expect(200));
    assert_eq!(
        (&cluster["control_plane_count"], &cluster["https_proxy"]),
        (&json!(1), &json!("http://proxy.example.com:3128"))
    );
    assert!(cluster["monitored_operators"].as_array().unwrap().iter().any(|it| it["name"] == "lvm"));
    assert_eq!(
        (&infra_env["type"], &infra_env["proxy"]["no_proxy"]),
        (&json!("minimal-iso"), &json!("example.com,192.0.2.0/24"))
    );
    assert_eq!((&host["requested_hostname"], inner(&host["node_labels"])), (&json!("edge-1"), json!({"site": "lyon"})));
}

#[test]
fn hosts_get_their_settings_whenever_they_come_and_never_another_disk() {
    let server = server();
    let [_, infra_env] = apply(&server, "ocp");
    let disk = |name: &str, kind: &str, size: f64| json!({"id": format!("/dev/disk/by-id/{name}"), "name": name, "drive_type": kind, "size_bytes": size as u64});
    let mut machines = [1, 2, 4].map(|number| Machine::boot(&server, &infra_env, number));
    machines[0].inventory["disks"] =
        json!([disk("sda", "HDD", 500e9), disk("sdb", "SSD", 200e9), disk("sdc", "SSD", 900e9)]);
    machines[1].inventory["disks"] = json!([disk("sda", "HDD", 500e9)]);
    machines[2].inventory["system_vendor"]["serial_number"] = "Ab-4 ".into();
    let host = |index: usize| server.get(&machines[index].path).expect(200);
    machines.iter().for_each(|machine| drop(machine.round()));
    assert_eq!(
        [&host(0)["requested_hostname"], &host(0)["role"], &host(0)["installation_disk_path"]],
        ["master-1", "master", "/dev/sdc"]
    );
    assert!(
        host(1)["installation_disk_path"].is_null()
            && host(1)["status_info"].as_str().unwrap().contains("no such disk")
    );
    refuses(&server, "apply -f examples/openshift/cluster.yaml", 1, "fits no disk of master-2");

    write(
        &server,
        "more.yaml",
        "cluster: {name: ocp}\nhosts: [{serial: aB-4, role: worker}, {mac: 02-00-00-00-00-09}]",
    );
    let planned = says(&server, "apply -f more.yaml --dry-run");
    assert!(
        planned.contains("+ hosts[02:00:00:00:00:04].role: worker") && host(2)["role"] == "auto-assign",
        "{planned}"
    );
    assert_eq!(shows(&server, "apply -f more.yaml")[0]["awaited_hosts"], json!(["02:00:00:00:00:09"]));
    assert_eq!(host(2)["role"], "worker");
}

#[test]
fn a_formation_is_recorded_once_and_a_host_gets_its_links_when_it_comes() {
    let server = server();
    let example = fs::read_to_string(root().join("examples/formation.yaml")).unwrap();
    write(&server, "bad.yaml", example.replace("vlan: 20", "vlan: 5000"));
    refuses(&server, "apply -f bad.yaml", 1, "bad.yaml:9: formation.networks.storage.vlan: ");
    write(&server, "bad.yaml", "cluster: {name: plain}\nhosts: [{name: a, mgmt: 192.0.2.9}]");
    refuses(&server, "apply -f bad.yaml", 1, "hosts[0].mgmt: needs the cluster to have a formation");

    let [cluster, _] = apply(&server, "rack");
    let formation = server.get("/v1/admin/cluster/networks").expect(200);
    assert_eq!(
        formation["networks"][1],
        json!({"purpose": "storage", "cidr": "198.51.100.0/24", "vlan": 20, "mtu": 9000})
    );
    assert_eq!(
        [&formation["vips"]["dns"], &server.get(&cluster).expect(200)["api_vips"][0]["ip"]],
        ["192.0.2.244", "192.0.2.241"]
    );
    write(&server, "bad.yaml", example.replace("vlan: 20", "vlan: 21"));
    refuses(&server, "apply -f bad.yaml", 1, "bad.yaml:6: formation: the formation of rack was recorded");

    let openshift = format!("name: wired\n  version: 4.20\n  pull_secret: '{PULL_SECRET}'");
    write(&server, "wired.yaml", example.replace("name: rack", &openshift));
    let id = shows(&server, "apply -f wired.yaml")[0]["cluster_id"].as_str().unwrap().to_owned();
    let infra_env = &server.get(&format!("/v2/infra-envs?cluster_id={id}")).expect(200)[0];
    let mut machine = Machine::boot(&server, &format!("/v2/infra-envs/{}", infra_env["id"].as_str().unwrap()), 1);
    let nic = |name: &str| json!({"name": name, "type": "physical", "mtu": 1500, "has_carrier": true});
    machine.inventory["interfaces"].as_array_mut().unwrap().extend(["eth1", "eth2"].map(nic));
    machine.round();
    let links = &server.get("/clusters/wired/v1/admin/cluster/members").expect(200)[0]["links"];
    assert_eq!(links[1]["bond"], json!({"ports": ["eth1", "eth2"], "mode": "802.3ad"}), "{links}");
    assert!(says(&server, "apply -f wired.yaml").starts_with("wired is unchanged."));

    // A host that lacks its links is not given others.
    server.delete(&machine.path).expect(204);
    Machine::boot(&server, &format!("/v2/infra-envs/{}", infra_env["id"].as_str().unwrap()), 1).round();
    let findings = server.get("/clusters/wired/v1/admin/cluster/findings").text();
    assert!(findings.contains("HOST_CANNOT_BE_PLACED") && findings.contains("has no interface eth1"), "{findings}");
}

#[test]
fn a_change_is_shown_and_made_and_what_is_left_out_stays() {
    let server = server();
    let [cluster, _] = apply(&server, "prod");
    write(&server, "ns.yaml", "apiVersion: v1\nkind: Namespace\nmetadata: {name: b}\n");
    let change = "cluster: {name: prod, vips: {api: 10.0.0.102}, proxy: {http: 'http://me:hunter2@proxy:1'}}\nmanifests: ns.yaml";
    write(&server, "change.yaml", change);
    let expected = "prod was changed:\n  ~ cluster.vips.api: 10.0.0.100 -> 10.0.0.102\n  + cluster.proxy.http: (hidden)\n  \
                    + manifests[ns.yaml]: (hidden)\n  - manifests[apps.yaml]: (hidden)\n";
    let said = says(&server, "apply -f change.yaml");
    assert!(said.starts_with(expected), "{said}");
    assert_eq!(server.get(&cluster).expect(200)["base_dns_domain"], "example.com");
    assert_eq!(server.get(&format!("{cluster}/manifests")).expect(200).as_array().unwrap().len(), 1);
    assert!(says(&server, "events prod").contains("Changed cluster.vips.api, cluster.proxy.http"));
    refuses(
        &server,
        "apply -f change.yaml --version 1.35",
        1,
        "--version: is 1.34.3 in cluster prod, and cannot change",
    );
}

#[test]
fn every_problem_comes_at_once_with_its_line_and_nothing_is_applied() {
    let server = server();
    let text = "cluster: {name: good, control_planes: 1}
---
cluster:
  name: bad
  domian: example.com
  control_planes: three
  vips:
    api: 10.0.0.300
    ingress: 10.0.0.1
  pull_secret: {file: missing.json}
hosts:
  - mac: 02:00:00:00:00
  - name: Node_1
    role: boss
    disk: sda
manifests:
  - {name: a.yaml, content: 'a: b'}
";
    write(&server, "bad.yaml", text);
    let (status, _, complaint) = formwork(&server, "apply -f bad.yaml");
    let expected = [
        "error: there are 9 problems",
        "bad.yaml:5: cluster.domian: is not a field here; did you mean domain?",
        "bad.yaml:6: cluster.control_planes: must be an integer",
        "bad.yaml:8: cluster.vips.api: \"10.0.0.300\" is not an IP address",
        "bad.yaml:10: cluster.pull_secret: cannot read missing.json",
        "bad.yaml:12: hosts[0].mac: \"02:00:00:00:00\" is not a MAC address",
        "bad.yaml:13: hosts[1].name: \"Node_1\" is not a valid hostname",
        "bad.yaml:14: hosts[1].role: is \"boss\", and must be one of",
        "bad.yaml:15: hosts[1].disk: is only for OpenShift",
        "bad.yaml:17: manifests[0].content: document 1 lacks apiVersion or kind",
    ];
    let agrees = complaint.lines().zip(expected).filter(|(line, start)| line.starts_with(start)).count();
    assert!(status == 1 && agrees == expected.len(), "{complaint}");
    assert_eq!(server.get("/v2/clusters").expect(200), json!([]));

    let bomb: String = (1..30).map(|level| format!("k{level}: &k{level} [*k{0}, *k{0}]\n", level - 1)).collect();
    for (text, because) in [
        ("cluster:\n\tname: a\n", "bad.yaml:2: this is not YAML"),
        ("cluster:\n  name: a\n  name: b\n", "bad.yaml:3: cluster.name: is given on line 2 too"),
        ("# nothing\n", "bad.yaml is empty"),
        ("apiVersion: v1\nkind: Pod\n", "is not a cluster.yaml"),
        (
            "domain: a.com\nname: a\nopenshift_version: 4.20\nsnoo: true\n",
            "bad.yaml:4: snoo: is not a key that Formwork can apply; did you mean sno?",
        ),
        (&format!("k0: &k0 x\n{bomb}"), "too large"),
    ] {
        write(&server, "bad.yaml", text);
        refuses(&server, "apply -f bad.yaml", 1, because);
    }
}

#[test]
fn a_token_applies_only_what_it_could_do_through_the_installer_api() {
    let server = server();
    apply(&server, "prod");
    let statement = json!({"effect": "allow", "actions": ["cluster:Describe*", "cluster:UpdateCluster"]});
    write(&server, "policy.json", json!({"statements": [statement]}).to_string());
    says(&server, "policy put editor -f policy.json");
    let token = format!("--token {}", says(&server, "token create editor --policy editor").trim());
    write(&server, "domain.yaml", "cluster: {name: prod, domain: example.org}");
    says(&server, &format!("apply -f domain.yaml {token}"));
    refuses(&server, &format!("apply -f examples/kubernetes.yaml {token}"), 1, "cluster:UpdateHost");
    refuses(&server, &format!("apply -f examples/single-node.yaml {token}"), 1, "cluster:CreateCluster");
    refuses(&server, &format!("cluster export prod {token}"), 1, "cluster:GetCredentials");
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let server = server();
    let clean = fs::read_to_string(root().join("examples/openshift/cluster.yaml")).unwrap();
    write(&server, "pull-secret.json", format!("\u{feff}{PULL_SECRET}\r\n"));
    let plan = |content: &[u8]| {
        write(&server, "saved.yaml", content);
        says(&server, "apply -f saved.yaml --dry-run")
    };
    let (expected, windows) = (plan(clean.as_bytes()), format!("\u{feff}{}", clean.replace('\n', "\r\n")));
    assert!(expected.contains("+ cluster.version: 4.20."), "{expected}");
    for content in [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("---\n{clean}...\n---\n").into_bytes(),
        clean.replace("4.20", "'4.20'").replace("[lso]", "lso").replace("false", "No").into_bytes(),
    ] {
        assert_eq!(plan(&content), expected);
    }
}

#[test]
fn wait_installs_only_once_every_host_has_come_and_an_installed_cluster_keeps_its_settings() {
    let server = server();
    let text = format!(
        "cluster: {{name: rack, version: 4.20, domain: example.com, pull_secret: '{PULL_SECRET}', \
         vips: {{api: 192.0.2.100, ingress: 192.0.2.101}}}}\nhosts: [{{name: node-4, role: worker}}, {{name: node-1, role: auto-assign}}]"
    );
    write(&server, "rack.yaml", &text);
    thread::scope(|scope| {
        let waiting = scope.spawn(|| formwork(&server, "apply -f rack.yaml --wait"));
        let found = eventually("there is an infra-env", || server.get("/v2/infra-envs").expect(200).get(0).cloned());
        let cluster = format!("/v2/clusters/{}", found["cluster_id"].as_str().unwrap());
        let boot =
            |number| Machine::boot(&server, &format!("/v2/infra-envs/{}", found["id"].as_str().unwrap()), number);
        let mut machines = Vec::from([1, 2, 3].map(boot));
        work_until(&machines, &cluster, "ready");
        machines.push(boot(4));
        assert_eq!(work_until(&machines, &cluster, "installing")["total_host_count"], 4);

        assert_eq!(says(&server, "apply -f rack.yaml"), "rack is unchanged.\n");
        write(&server, "later.yaml", text.replace("example.com", "example.org"));
        refuses(&server, "apply -f later.yaml", 1, "is installing, so cluster.domain cannot change");
        server.post(&format!("{cluster}/actions/cancel"), json!({})).expect(202);
        let (status, _, shown) = waiting.join().unwrap();
        assert!(status == 1 && shown.contains("waiting for node-4") && shown.contains("cancelled"), "{shown}");
    });
}
