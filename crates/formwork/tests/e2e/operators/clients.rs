//! The real clients, over TLS with a token, by the kubeconfig that `formwork kubeconfig --operators` writes.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use serde_json::json;

use super::{ended, manifest, status};
use crate::server::Server;

const TLS: &[(&str, &str)] = &[("SERVE_HTTPS", "true")];

fn client(server: &Server, program: &str) -> Command {
    let (mut command, home) = (Command::new(program), server.dir.path());
    command.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("HOME", home).current_dir(home);
    command.env("KUBECONFIG", home.join("kubeconfig"));
    command
}

fn start(variables: &[(&str, &str)]) -> Server {
    let server = Server::start(variables);
    server.cluster(json!({}));
    server.operators_kubeconfig();
    server
}

fn an_administrators_day(program: &str) {
    let server = start(TLS);
    let run = |words: &str, code| ended(client(&server, program).args(words.split(' ')).output().unwrap(), code);
    let write = |content: serde_json::Value| fs::write(server.dir.path().join("co.json"), content.to_string()).unwrap();
    let words = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let labelled = |tier: &str| {
        let mut object = manifest("dns");
        object["metadata"]["labels"] = json!({"tier": tier});
        object
    };
    assert!(
        words(run("api-resources", 0)).contains("clusteroperators co config.openshift.io/v1 false ClusterOperator")
    );
    assert!(words(run("explain co.status.versions", 0)).contains("version <string> -required-"));

    write(json!({"apiVersion": "v1", "kind": "List", "items": [labelled("one"), manifest("etcd")]}));
    run("apply -f co.json", 0);
    // From client-side apply to the server's without a conflict, but not from there to another manager.
    write(labelled("two"));
    run("apply --server-side -f co.json", 0);
    write(labelled("three"));
    assert!(run("apply --server-side --field-manager=rival -f co.json", 1).contains(".metadata.labels.tier"));
    run("apply --server-side --field-manager=rival --force-conflicts --dry-run=server -f co.json", 0);
    assert_eq!(run("get co -l tier=two -o name", 0), "clusteroperator.config.openshift.io/dns\n");
    let mut misspelt = manifest("odd");
    misspelt["spce"] = json!({});
    write(misspelt);
    assert!(run("create --validate=strict -f co.json", 1).contains("unknown field \"spce\""));

    let mut watcher = client(&server, program);
    let mut watcher = watcher.args(["get", "co", "dns", "-w", "--no-headers"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut rows = BufReader::new(watcher.stdout.take().unwrap()).lines().map(|row| words(row.unwrap()));
    assert_eq!(rows.next().unwrap(), "dns");
    run(&format!("patch co dns --subresource=status --type=merge -p {}", json!({"status": status("")})), 0);
    assert!(rows.next().unwrap().starts_with("dns 4.20.0 True False"));
    watcher.kill().and_then(|()| watcher.wait()).unwrap();

    run("wait co/dns --for=condition=Available", 0);
    let described = words(run("describe co dns", 0));
    assert!(
        described.contains("Status: True Type: Available") && described.contains("formwork Available is now True.")
    );
    assert!(run("events --for co/dns", 0).contains("Degraded is now False."));
    assert!(!run("describe co etcd", 0).contains("is now"));
    assert_eq!(run("get co --chunk-size=1 -o jsonpath={.items[*].metadata.name}", 0), "dns etcd");
    assert!(run("get co --token=wrong", 1).contains("You must be logged in"));
    run("delete co --all", 0);
    assert!(run("get co dns", 1).contains("(NotFound)"));
}

#[test]
#[ignore = "needs kubectl"]
fn kubectl() {
    an_administrators_day("kubectl");
}

#[test]
#[ignore = "needs oc"]
fn oc() {
    an_administrators_day("oc");
}

#[test]
#[ignore = "needs kubectl"]
fn kubectl_reaches_a_server_on_plain_http_with_or_without_tokens() {
    for variables in [&[][..], &[("AUTH_TYPE", "none")]] {
        let server = start(variables);
        assert!(server.url.starts_with("http://"));
        server.add_operator("dns", "");
        ended(client(&server, "kubectl").args(["get", "co", "dns"]).output().unwrap(), 0);
    }
}

#[test]
#[ignore = "needs the Python kubernetes client"]
fn python() {
    let server = start(TLS);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/operators/python_client.py");
    assert!(ended(client(&server, "python3").arg(script).output().unwrap(), 0).starts_with("done\n"));
}
