//! The installer API's real clients, over TLS and with a token, and schemathesis against the served document.

use std::{fs, path::Path, process::Command, thread};

use serde_json::json;

use crate::{
    machine::{Machine, work_until},
    server::{PULL_SECRET, Server, eventually},
};

const SSH_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{text}");
    text.into_owned()
}

/// Boots a machine into the first infra-env to appear, and sees its install through once someone starts it.
fn play_the_machine(server: &Server) {
    let infra_env = eventually("there is an infra-env", || server.get("/v2/infra-envs").expect(200).get(0).cloned());
    let cluster = format!("/v2/clusters/{}", infra_env["cluster_id"].as_str().unwrap());
    let machines = [Machine::boot(server, &format!("/v2/infra-envs/{}", infra_env["id"].as_str().unwrap()), 1)];
    work_until(&machines, &cluster, "installing");
    machines[0].finish_install(&cluster);
}

#[test]
#[ignore = "needs assisted-service-client"]
fn the_python_client_takes_a_cluster_through_its_life() {
    let server = Server::start(&[("SERVE_HTTPS", "true")]);
    thread::scope(|scope| {
        scope.spawn(|| play_the_machine(&server));
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/clients/assisted_client.py");
        let mut python = Command::new("python3");
        python.arg(script).arg(&server.url).arg(server.data_dir().join("ca.pem"));
        output(python.env("FORMWORK_TOKEN", &server.token).env("PULL_SECRET", PULL_SECRET));
    });
}

#[test]
#[ignore = "needs aicli"]
fn aicli_takes_a_cluster_through_its_life() {
    let server = Server::start(&[("SERVE_HTTPS", "true")]);
    let home = server.dir.path();
    for (path, content) in [
        (".ssh/id_rsa.pub", format!("{SSH_KEY} someone\n")),
        ("pull.json", PULL_SECRET.into()),
        ("site/site.yaml", "apiVersion: v1\nkind: Namespace\nmetadata: {name: site}\n".into()),
    ] {
        fs::create_dir_all(home.join(path).parent().unwrap()).unwrap();
        fs::write(home.join(path), content).unwrap();
    }
    let command = |words: &str, token: &str| {
        let mut command = Command::new("timeout");
        command.args(["120", "aicli", "-U", &server.url]).args(words.split(' '));
        command.current_dir(home).env("HOME", home).env("AI_TOKEN", token);
        command
    };
    let aicli = |words: &str| output(&mut command(words, &server.token));
    assert!(!command("list cluster", "not-the-token").output().unwrap().status.success());
    thread::scope(|scope| {
        scope.spawn(|| play_the_machine(&server));
        aicli(
            "create cluster demo -P openshift_version=4.20 -P pull_secret=pull.json -P base_dns_domain=example.org -P sno=true",
        );
        aicli("update cluster demo -P base_dns_domain=example.com");
        assert!(aicli("list cluster").contains("example.com"));
        aicli("wait hosts demo");
        aicli("update host node-1 -P name=edge");
        assert!(aicli("list host").contains("edge"));
        aicli("create manifests --dir site demo");
        assert!(aicli("list manifests demo").contains("site.yaml"));
        assert!(aicli("info iso demo").contains(&server.url));
        aicli("start cluster demo");
        aicli("wait cluster demo");
    });
    assert!(aicli("info cluster demo").contains("status: installed"));
    assert!(aicli("list events demo").contains("is now installed"));
    aicli("download kubeconfig demo");
    assert!(fs::read_to_string(home.join("kubeconfig.demo")).unwrap().contains("certificate-authority-data"));
    aicli("delete cluster demo -y");
    assert_eq!(
        (server.get("/v2/clusters").expect(200), server.get("/v2/infra-envs").expect(200)),
        (json!([]), json!([]))
    );
}

/// Made-up ids would only ever find a 404, so most requests are pointed at an installing cluster and a waiting one.
#[test]
#[ignore = "needs schemathesis"]
fn schemathesis_finds_no_server_error_and_no_reply_that_breaks_the_document() {
    // No base image can be fetched, and none is tried: the only one named is on a closed port of this machine.
    let image = json!([{"openshift_version": "4.20", "cpu_architecture": "x86_64", "url": "http://127.0.0.1:9/a.iso", "version": "1"}]);
    let server = Server::start(&[("OS_IMAGES", &image.to_string())]);
    for installing in [false].into_iter().chain(crate::full::is_full().then_some(true)) {
        let cluster = server.cluster(json!({"control_plane_count": 1}));
        let infra_env = server.infra_env(&cluster, json!({}));
        let machines = [Machine::boot(&server, &infra_env, 1)];
        work_until(&machines, &cluster, "ready");
        if installing {
            server.post(&format!("{cluster}/actions/install"), json!({})).expect(202);
            work_until(&machines, &cluster, "installing");
        }
        let [cluster, infra_env, host] = [&cluster, &infra_env, &machines[0].path].map(|path| crate::server::id(path));
        let parameters = format!(
            "[parameters]\n\"path.cluster_id\" = {cluster:?}\n\"path.cluster\" = {cluster:?}\n\"path.infra_env_id\" = {infra_env:?}\n\
             \"path.host_id\" = {host:?}\n\"query.watch\" = false\n\"query.after\" = 1\n"
        );
        fs::write(server.dir.path().join("schemathesis.toml"), parameters).unwrap();
        let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
        let mut run = Command::new("schemathesis");
        run.args([
            "run",
            &format!("{}/openapi.json", server.url),
            "--checks",
            checks,
            "--seed",
            "1",
            "--max-examples",
            "10",
        ]);
        run.args([
            "--phases",
            if installing { "fuzzing" } else { "coverage,fuzzing" },
            "--suppress-health-check",
            "all",
        ]);
        // These would take the objects or the token away from the rest, or, given a kubeconfig, call out to wherever it
        // points. The program is only large.
        run.args(["--exclude-operation-id-regex", "Deregister|[aA]ttach|Reset|Cancel|rotateToken|getProgram"]);
        run.args(["--header", &format!("Authorization: {}", server.token)]);
        println!("{}", output(run.current_dir(server.dir.path())));
        // Otherwise the run met only refusals.
        server.get(&format!("/v2/clusters/{cluster}")).expect(200);
    }
    assert!(!server.log().contains("panicked"), "{}", server.log());
}
