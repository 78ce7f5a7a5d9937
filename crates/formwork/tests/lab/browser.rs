//! The console in Chromium, with lab hosts. `tests/browser/kubernetes.js` and `running.js` are the user.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use formwork_lab::OUTSIDE;
use tempfile::TempDir;

use crate::rig::{Rig, run};

#[test]
#[ignore = "needs root and Chromium"]
fn a_cluster_is_installed_upgraded_restored_and_loses_a_member() {
    let (rig, downloads) = (Rig::with_server_of(&"1.33".parse().unwrap(), "--hosts 2"), TempDir::new().unwrap());
    let server = formwork_client::local::find(&rig.open().data_dir()).unwrap();
    let newer = formwork_bundle::source::cached_bundle(&"1.34".parse().unwrap(), &|_| ()).unwrap();
    let journey = |script: &str| {
        let mut user = rig.open().command(OUTSIDE, "node");
        user.arg(format!("{}/../../tests/browser/{script}", env!("CARGO_MANIFEST_DIR")));
        user.env("CONSOLE_URL", &server.url).env("CONSOLE_TOKEN", server.token.as_ref().unwrap().trim());
        user.env("CONSOLE_LAB", &rig.dir).env("CONSOLE_DOWNLOADS", downloads.path()).env("CONSOLE_RELEASE", &newer);
        assert!(user.status().unwrap().success());
    };
    journey("kubernetes.js");

    let mut relay = rig.lab_command("console --port 0").stdout(Stdio::piped()).spawn().unwrap();
    let said = BufReader::new(relay.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let url = said.split(' ').find(|word| word.starts_with("https://localhost:")).unwrap();
    let page = run(Command::new("curl")
        .args(["-fsSL", "--noproxy", "*", url, "--cacert"])
        .arg(rig.open().data_dir().join("ca.pem")));
    relay.kill().and_then(|()| relay.wait()).unwrap();
    assert!(page.unwrap().contains("Sign in"));

    fs::copy(downloads.path().join("kubeconfig"), rig.open().kubeconfig()).unwrap();
    let nodes = rig.kubectl("get nodes").unwrap();
    for name in ["edge-1 ", "node-2 "] {
        assert!(nodes.lines().any(|line| line.starts_with(name) && line.contains(" Ready ")), "{nodes}");
    }

    journey("running.js");
}
