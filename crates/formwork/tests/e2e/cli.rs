//! The client commands, against a real server.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    machine::{Machine, work_until},
    server::{FORMWORK, PULL_SECRET, Server},
};

const MANIFEST: &str = "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: café\n";

/// The exit status, the standard output and the standard error of a command run in the server's directory.
pub fn formwork(server: &Server, words: &str) -> (i32, String, String) {
    // The limit is only there to end a test that has failed.
    let mut command = Command::new("timeout");
    command.args(["300", FORMWORK]);
    command.env_clear().env("FORMWORK_DATA_DIR", server.data_dir()).env("FORMWORK_CACHE_DIR", server.dir.path());
    let output = command.current_dir(&server.dir).args(shlex::split(words).unwrap()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[track_caller]
pub fn says(server: &Server, words: &str) -> String {
    let (status, said, complaint) = formwork(server, words);
    assert_eq!(status, 0, "formwork {words}: {complaint}");
    said
}

#[track_caller]
pub fn shows(server: &Server, words: &str) -> Value {
    serde_json::from_str(&says(server, &format!("{words} --output json"))).unwrap()
}

#[track_caller]
pub fn refuses(server: &Server, words: &str, status: i32, because: &str) {
    let outcome = formwork(server, words);
    assert!(
        outcome.0 == status && outcome.1.is_empty() && outcome.2.contains(because),
        "formwork {words}: {outcome:?}"
    );
}

/// Gives the server a release of stand-ins, which have a program's header and nothing to run.
pub fn add_release(server: &Server, version: &str, flags: &str) -> Value {
    let dir = server.dir.path().join("programs");
    let plugins = ["host-local", "loopback", "portmap", "ptp"].map(|name| Path::new("cni").join(name));
    fs::create_dir_all(dir.join("cni")).unwrap();
    for path in formwork_bundle::PROGRAMS.iter().map(Into::into).chain(plugins) {
        fs::write(dir.join(path), [b"\x7fELF\x02", &[0; 13][..], &[62, 0]].concat()).unwrap();
    }
    let defaults = formwork_bundle::parts::PARTS.map(|part| format!("--component {}={}", part.name, part.default));
    let defaults = defaults.join(" ");
    shows(server, &format!("release add --from-dir programs {defaults} --component kubernetes={version} {flags}"))
}

#[test]
fn a_release_crosses_an_air_gap_and_stays_while_a_cluster_uses_it() {
    let server = Server::start(&[]);
    let written = add_release(&server, "1.34.3", "--write bundle.tar");
    assert_eq!(shows(&server, "release list"), json!([]));
    refuses(&server, "cluster create prod", 1, "formwork release add");
    refuses(&server, "release add --from-file programs/etcd", 1, "not a usable release bundle");
    assert_eq!(shows(&server, "release add --from-file bundle.tar"), written);
    add_release(&server, "1.34.10", "");

    assert_eq!(shows(&server, "cluster create prod")["openshift_version"], "1.34.10");
    refuses(&server, "release remove 1.34", 1, "several releases");
    refuses(&server, "release remove 1.34.10", 1, "prod");
    says(&server, "release remove v1.34.3");
    assert_eq!(says(&server, "release list").lines().count(), 2);
}

#[test]
fn a_part_that_cannot_work_is_refused_and_one_below_its_floor_is_a_finding() {
    let server = Server::start(&[]);
    add_release(&server, "1.34.3", "");
    add_release(&server, "1.33.4", "--component containerd=1.7.28");
    let versions = formwork_bundle::source::COMPONENTS.map(|name| format!("--component {name}=1.34.3")).join(" ");
    refuses(&server, &format!("release add --from-dir programs {versions}"), 1, "etcd 1.34.3 cannot work");

    let findings_of = |version: &str, name: &str| {
        says(&server, &format!("cluster create {name} --version {version}"));
        server.get(&format!("/clusters/{name}/v1/admin/cluster/findings")).expect(200)
    };
    assert_eq!(findings_of("1.34", "patched"), json!([]));
    let findings = findings_of("1.33", "exposed");
    assert_eq!(findings.as_array().unwrap().len(), 1);
    assert_eq!(findings[0]["code"], "PART_BELOW_FLOOR");
    assert!(findings[0]["message"].as_str().unwrap().starts_with("containerd 1.7.28 "), "{findings}");
}

#[test]
fn a_cluster_gets_every_setting_that_it_is_given() {
    let server = Server::start(&[]);
    add_release(&server, "1.34.3", "");
    says(
        &server,
        "cluster create prod --version 1.34 --base-domain example.com --control-planes 5 --api-vip 10.0.0.100 \
         --ingress-vip 10.0.0.101 --machine-network 10.0.0.0/24 --pod-network 10.64.0.0/16@25",
    );
    let cluster = shows(
        &server,
        "cluster set --service-network 10.96.0.0/16 --network-type none --schedulable-control-planes true \
         --http-proxy http://a.test:1 --https-proxy http://b.test:2 --no-proxy c.test",
    );
    for (pointer, value) in [
        ("/base_dns_domain", json!("example.com")),
        ("/control_plane_count", json!(5)),
        ("/api_vips/0/ip", json!("10.0.0.100")),
        ("/ingress_vips/0/ip", json!("10.0.0.101")),
        ("/machine_networks/0/cidr", json!("10.0.0.0/24")),
        ("/cluster_networks/0/cidr", json!("10.64.0.0/16")),
        ("/cluster_networks/0/host_prefix", json!(25)),
        ("/service_networks/0/cidr", json!("10.96.0.0/16")),
        ("/network_type", json!("None")),
        ("/schedulable_masters", json!(true)),
        ("/http_proxy", json!("http://a.test:1")),
        ("/https_proxy", json!("http://b.test:2")),
        ("/no_proxy", json!("c.test")),
    ] {
        assert_eq!(cluster.pointer(pointer), Some(&value), "{pointer}");
    }
    let enrolment = shows(&server, "cluster enrol");
    let [url, id, token] = ["url", "infra_env_id", "token"].map(|field| enrolment[field].as_str().unwrap());
    let command = shlex::split(&says(&server, "cluster enrol prod --bare")).unwrap();
    assert_eq!(command, ["formwork", "agent", "--url", url, "--infra-env", id, "--token", token]);
}

#[test]
fn flags_are_a_definition_that_changes_only_what_they_name() {
    let server = Server::start(&[]);
    add_release(&server, "1.34.3", "");
    for name in ["a.yaml", "b.yaml"] {
        fs::write(server.dir.path().join(name), MANIFEST).unwrap();
    }
    refuses(&server, "cluster create prod --base-domain a_b", 1, "--base-domain: ");
    let id = shows(&server, "cluster create prod --base-domain example.com --manifest a.yaml")["id"].clone();
    let manifests = || server.get(&format!("/v2/clusters/{}/manifests", id.as_str().unwrap())).expect(200);

    let said = says(&server, "cluster set --base-domain example.org --manifest b.yaml --dry-run");
    assert!(said.contains("would be changed") && said.contains("cluster.domain: example.com -> example.org"), "{said}");
    assert_eq!(manifests().as_array().unwrap().len(), 1);
    refuses(&server, "cluster set --manifest b.yaml --http-proxy nonsense", 1, "--http-proxy: ");
    assert_eq!(manifests().as_array().unwrap().len(), 1);

    assert_eq!(shows(&server, "cluster set --manifest b.yaml")["base_dns_domain"], "example.com");
    assert_eq!(manifests().as_array().unwrap().len(), 2);
}

#[test]
fn files_are_read_as_editors_save_them_and_a_refused_one_leaves_no_cluster() {
    let server = Server::start(&[]);
    let save = |name: &str, bytes: &[u8]| fs::write(server.dir.path().join(name), bytes).unwrap();
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    save("secret.txt", &utf16(&format!("{PULL_SECRET}\r\n")));
    save("broken.yaml", b"kind: [");
    let create = "cluster create demo --version 4.20 --pull-secret-file secret.txt";
    refuses(&server, &format!("{create} --manifest broken.yaml"), 1, "broken.yaml");
    refuses(&server, &format!("{create} --manifest absent.yaml"), 1, "absent.yaml");
    assert_eq!(shows(&server, "cluster list"), json!([]));

    let id = shows(&server, create)["id"].as_str().unwrap().to_owned();
    refuses(&server, create, 1, "named demo already");
    let infra_env = server.get("/v2/infra-envs").expect(200)[0]["id"].as_str().unwrap().to_owned();
    assert!(says(&server, "cluster enrol").starts_with(&server.url), "OpenShift's hosts boot an ISO");
    assert_eq!(server.get(&format!("/v2/infra-envs/{infra_env}")).expect(200)["pull_secret_set"], true);
    let windows = MANIFEST.replace('\n', "\r\n");
    for (bytes, text) in [
        (utf16(&windows), MANIFEST),
        (b"kind: Namespace\n".to_vec(), "kind: Namespace\n"),
        (format!("\u{feff}{windows}").into_bytes(), MANIFEST),
    ] {
        save("a.yaml", &bytes);
        says(&server, "cluster set --manifest a.yaml");
        assert_eq!(server.get(&format!("/v2/clusters/{id}/manifests/files?file_name=a.yaml")).text(), text);
    }
    save("a.yaml", b"name: caf\xe9\n");
    refuses(&server, "cluster set --manifest a.yaml", 1, "save it as UTF-8");
}

#[test]
fn a_name_must_mean_one_cluster_and_deleting_must_be_confirmed() {
    let server = Server::start(&[]);
    refuses(&server, "cluster show", 1, "no cluster");
    let paths = [server.cluster(json!({})), server.cluster(json!({}))];
    let [first, second] = paths.each_ref().map(|path| crate::server::id(path));
    let infra_env = server.infra_env(&paths[0], json!({}));
    refuses(&server, "events", 1, "2 clusters");
    refuses(&server, "cluster show demo", 1, first);
    refuses(&server, "cluster show other", 1, "no cluster is named other");
    refuses(&server, "cluster delete", 2, "<CLUSTER>");
    refuses(&server, &format!("cluster delete {first}"), 1, "--yes");

    says(&server, &format!("cluster delete {first} --yes"));
    server.get(&infra_env).expect(404);
    assert_eq!(shows(&server, "cluster show demo")["id"], second);
    assert!(says(&server, "events demo").contains("was created"));
    assert_eq!(shows(&server, "events --severity error"), json!([]));
}

#[test]
fn hosts_are_found_by_any_of_their_names_and_failing_checks_come_first() {
    let server = Server::start(&[]);
    let cluster = server.cluster(json!({}));
    let infra_env = server.infra_env(&cluster, json!({}));
    let mut machines = [1, 2].map(|number| Machine::boot(&server, &infra_env, number));
    machines[1].inventory["cpu"]["count"] = json!(1);
    machines[1].inventory["system_vendor"]["serial_number"] = json!("\u{1b}[2J");
    work_until(&machines, &cluster, "pending-for-input");
    machines.iter().for_each(|machine| drop(machine.round()));

    let (id, nic) = (crate::server::id(&machines[1].path), &machines[1].inventory["interfaces"][0]);
    let address = nic["ipv4_addresses"][0].as_str().unwrap().split('/').next().unwrap();
    let disk = &machines[1].inventory["disks"][0];
    let changes = format!("--role control-plane --name zed --label zone=b --disk {}", disk["name"].as_str().unwrap());
    let host = shows(&server, &format!("host set {address} {changes}"));
    assert_eq!((&host["role"], &host["installation_disk_id"]), (&json!("master"), &disk["id"]));
    assert_eq!(host["node_labels"], r#"{"zone":"b"}"#);
    for name in ["zed", id, &nic["mac_address"].as_str().unwrap().to_uppercase()] {
        assert_eq!(shows(&server, &format!("host show {name}"))["id"], id);
    }
    let shown = says(&server, "host show zed --cluster demo");
    assert!(shown.lines().nth(2).unwrap().starts_with("FAILED   has-") && !shown.contains('\u{1b}'), "{shown}");
    refuses(&server, "cluster install", 1, "zed: has-min-cpu-cores");
    refuses(&server, "host set zed --disk sdz", 1, "no disk sdz");
    refuses(&server, "host set zed --name a_b", 1, "--name: ");
    refuses(&server, "host set zed --role boss", 2, "control-plane");

    says(&server, "host remove zed");
    refuses(&server, "host show zed", 1, "no host zed");
}

#[test]
fn the_local_token_and_ca_are_for_the_local_server_alone() {
    let (local, other) = (Server::start(&[("SERVE_HTTPS", "true")]), Server::start(&[("SERVE_HTTPS", "true")]));
    says(&local, &format!("cluster list --url {}/", local.url));
    let pin = formwork_client::pin_of(&fs::read_to_string(other.data_dir().join("ca.pem")).unwrap()).unwrap();
    let list = format!("cluster list --url {}", other.url);
    refuses(&local, &list, 1, "--ca-pin");
    refuses(&local, &format!("{list} --ca-pin {pin}"), 1, "--token");
    says(&local, &format!("{list} --ca-pin {pin} --token {}", other.token));
    refuses(&local, "cluster list --data-dir nowhere", 1, "formwork serve");
    assert!(says(&local, "completions bash").contains("approve-key"));
}
