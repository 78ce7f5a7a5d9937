//! The real Prometheus, with the files of `examples/monitoring` and the steps of the manual.

use std::{collections::BTreeSet, fs, path::Path, process::Stdio};

use formwork_lab::OUTSIDE;
use serde_json::Value;

use crate::rig::{Rig, Seen, eventually, holds, run, tool};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/monitoring");
const ADDRESS: &str = "127.0.0.1:9090";

struct Prometheus(std::process::Child);

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn curl(rig: &Rig, args: &[&str]) -> Seen<String> {
    run(rig.open().command(OUTSIDE, "curl").args(["--silent", "--show-error", "--noproxy", "*"]).args(args))
}

fn series(rig: &Rig, query: &str) -> Seen<Vec<Value>> {
    let answer =
        curl(rig, &[&format!("http://{ADDRESS}/api/v1/query"), "--data-urlencode", &format!("query={query}")])?;
    let mut answer: Value = serde_json::from_str(&answer).map_err(|_| answer)?;
    serde_json::from_value(answer["data"]["result"].take()).map_err(|error| error.to_string())
}

pub fn prometheus_scrapes_the_server_and_the_services_with_tokens(rig: &Rig) {
    let dir = rig.dir.join("monitoring");
    fs::create_dir_all(&dir).unwrap();
    let write = |name: &str, content: String| fs::write(dir.join(name), content).unwrap();
    let example = |name: &str| fs::read_to_string(Path::new(EXAMPLES).join(name)).unwrap();
    write("prometheus.yml", example("prometheus.yml").replace("30s", "3s"));
    write("alerts.yml", example("alerts.yml"));
    let created: Value =
        serde_json::from_str(&rig.formwork("token create prometheus --policy viewer --output json").unwrap()).unwrap();
    write("formwork.token", created["token"].as_str().unwrap().into());
    write("formwork-ca.pem", fs::read_to_string(rig.open().data_dir().join("ca.pem")).unwrap());
    rig.kubectl(&format!("apply --filename '{EXAMPLES}/account.yaml'")).unwrap();
    write("cluster.token", rig.kubectl("create token prometheus --namespace monitoring --duration 8760h").unwrap());
    write(
        "cluster-ca.pem",
        rig.kubectl(r"get configmap kube-root-ca.crt --output 'jsonpath={.data.ca\.crt}'").unwrap(),
    );

    let config = dir.join("prometheus.yml");
    run(std::process::Command::new(tool("bin/promtool")).args(["check", "config"]).arg(&config)).unwrap();
    let mut command = rig.open().command(OUTSIDE, tool("bin/prometheus").to_str().unwrap());
    command.arg("--config.file").arg(&config).arg("--storage.tsdb.path").arg(dir.join("data"));
    let _prometheus =
        Prometheus(command.args(["--web.listen-address", ADDRESS]).stderr(Stdio::null()).spawn().unwrap());
    for (job, count) in [("formwork", 1), ("etcd", 3), ("coredns", 4), ("kube-proxy", 4)] {
        eventually(&format!("every target of {job} is scraped"), || {
            let up = series(rig, &format!("up{{job='{job}'}}"))?;
            holds(up.len() == count && up.iter().all(|it| it["value"][1] == "1"), up)
        });
    }
    // A rule over a metric that does not exist would never fire. One exists only while an operation runs.
    let rules = example("alerts.yml");
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_metric =
        |word: &&str| ["formwork_", "etcd_", "coredns_", "kubeproxy_"].iter().any(|it| word.starts_with(it));
    for metric in words.filter(is_metric).filter(|it| *it != "formwork_operation_wait_seconds").collect::<BTreeSet<_>>()
    {
        assert!(!series(rig, metric).unwrap().is_empty(), "there is no {metric}");
    }
    assert_eq!(series(rig, "formwork_vip_holders == 1").unwrap().len(), 2);
    assert_eq!(series(rig, "formwork_certificate_expiry_timestamp_seconds - time() > 300 * 86400").unwrap().len(), 4);

    let ca = dir.join("cluster-ca.pem");
    let status = |token: &str| {
        let header = format!("Authorization: Bearer {token}");
        let args = ["--cacert", ca.to_str().unwrap(), "--header", &header, "--write-out", "%{http_code}"];
        curl(rig, &[&args[..], &["--output", "/dev/null", "https://192.0.2.11:1021/metrics/etcd"]].concat()).unwrap()
    };
    assert_eq!(status("no-token"), "401");
    assert_eq!(status(&rig.kubectl("create token default").unwrap()), "403");
}
