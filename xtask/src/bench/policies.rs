//! NetworkPolicies at scale: how soon a change is in force, and what the rules cost pods' traffic.
//!
//! Every one of the policies selects the pod that is measured, so all of them, and all the addresses, are in its node's
//! rules. The pods that have those addresses are objects that are never scheduled.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpStream},
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use formwork_bundle::packages::output_of;
use formwork_client::reqwest::Method;
use formwork_lab::{Lab, OUTSIDE};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{
    install::{in_new_lab, kubectl},
    kubeadm::with_libraries,
    process::judge,
    running,
};
use crate::{needs, oci::Image};

const POLICY_COUNT: u32 = 1000;
const ADDRESS_COUNT: u32 = 5000;
const IMAGE: &str = "localhost/iperf3:test";
const PODS: &str = "/api/v1/namespaces/default/pods";
const POLICIES: &str = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies";
const NODE_PORT: u16 = 30201;

struct Request(Method, String, Value);

/// Sends them eight at a time, to the API of the lab's first host.
fn send(lab: &Lab, requests: Vec<Request>) -> Result<()> {
    let client = running::administrator(lab)?.pool_max_idle_per_host(8).timeout(Duration::from_secs(60)).build()?;
    let base = format!("https://{}:6443", lab.addresses(&lab.host("node-1")?)[0].addr());
    let all = async {
        let mut sent = JoinSet::new();
        for Request(method, path, body) in requests {
            let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
            let request =
                client.request(method, format!("{base}{path}")).header("content-type", kind).body(body.to_string());
            sent.spawn(async { request.send().await?.error_for_status() });
            if sent.len() >= 8 {
                sent.join_next().await.transpose()?.transpose()?;
            }
        }
        sent.join_all().await.into_iter().try_for_each(|reply| anyhow::Ok(reply.map(drop)?))
    };
    lab.on_lan(|| tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(all))
}

fn pod(name: &str, app: &str, mut spec: Value) -> Request {
    spec["containers"] = json!([{"name": "iperf3", "image": IMAGE, "args": ["--server", "--port", "5201"]}]);
    Request(Method::POST, PODS.into(), json!({"metadata": {"name": name, "labels": {"app": app}}, "spec": spec}))
}

fn admitting(name: &str, peer: Value, port: u32) -> Request {
    let spec = json!({"podSelector": {"matchLabels": {"app": "server"}}, "ingress": [{"from": [peer], "ports": [{"port": port}]}]});
    Request(Method::POST, POLICIES.into(), json!({"metadata": {"name": name}, "spec": spec}))
}

fn of_app(app: &str) -> Value {
    json!({"podSelector": {"matchLabels": {"app": app}}})
}

fn start_pods(lab: &Lab) -> Result<()> {
    let usr = needs::debian(&["iperf3"])?.join("usr");
    let mut files = with_libraries(&[usr.join("bin/iperf3")], &needs::libraries(&usr))?;
    // It needs a directory for its buffers.
    files.push(("tmp/keep".into(), "/dev/null".into()));
    let mut image = Image::new(IMAGE, &files);
    image.entrypoint = &["iperf3"];
    let archive = lab.dir().join("iperf3.tar");
    image.write(&archive)?;
    output_of(lab.command(OUTSIDE, "formwork").args(["cluster", "load-image", "lab"]).arg(&archive))?;
    std::fs::remove_file(archive)?;
    let ports = json!([{"port": 5201, "nodePort": NODE_PORT}]);
    let spec =
        json!({"type": "NodePort", "externalTrafficPolicy": "Local", "selector": {"app": "server"}, "ports": ports});
    let service = json!({"metadata": {"name": "server"}, "spec": spec});
    let service = Request(Method::POST, "/api/v1/namespaces/default/services".into(), service);
    let [client, server] =
        [("client", "node-1"), ("server", "node-2")].map(|(app, node)| pod(app, app, json!({"nodeName": node})));
    send(lab, vec![client, server, service])?;
    kubectl(lab, "wait --timeout=300s --for=condition=Ready pod/client pod/server").map(drop)
}

fn add_addresses(lab: &Lab) -> Result<()> {
    let unscheduled = json!({"schedulerName": "none"});
    let each = |number: u32| pod(&format!("p{number}"), &format!("a{}", number % POLICY_COUNT), unscheduled.clone());
    send(lab, (0..ADDRESS_COUNT).map(each).collect())?;
    let give_address = |number: u32| {
        let address = Ipv4Addr::from_bits(Ipv4Addr::new(10, 129, 0, 0).to_bits() + number * 2);
        let status = json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]});
        Request(Method::PATCH, format!("{PODS}/p{number}/status"), json!({"status": status}))
    };
    send(lab, (0..ADDRESS_COUNT).map(give_address).collect())
}

/// In Gbit/s, from the client to the server: the median of five tries.
fn throughput(lab: &Lab) -> Result<f64> {
    let server = kubectl(lab, "get pod server --output=jsonpath={.status.podIP}")?;
    let once = |_| {
        let report: Value =
            serde_json::from_str(&kubectl(lab, &format!("exec client -- iperf3 --json --time 2 --client {server}"))?)?;
        Ok(report["end"]["sum_received"]["bits_per_second"].as_f64().context("iperf3 has measured nothing")? / 1e9)
    };
    let mut tries = (0..5).map(once).collect::<Result<Vec<f64>>>()?;
    tries.sort_by(f64::total_cmp);
    Ok(tries[2])
}

/// Seconds from before the request until the LAN's connections to the server fare as `is_open` says.
fn time_until(lab: &Lab, request: Request, is_open: bool) -> Result<f64> {
    let address = SocketAddr::new(lab.addresses(&lab.host("node-2")?)[0].addr(), NODE_PORT);
    let started = Instant::now();
    send(lab, vec![request])?;
    lab.on_lan(|| {
        loop {
            let tried = started.elapsed();
            ensure!(tried < Duration::from_secs(120), "the change is not in force after two minutes");
            let outcome = TcpStream::connect_timeout(&address, Duration::from_millis(50));
            let is_dropped = outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::TimedOut);
            if is_dropped != is_open {
                return Ok(tried.as_secs_f64());
            }
            thread::sleep(Duration::from_millis(10));
        }
    })
}

fn open_and_close(lab: &Lab) -> Result<[f64; 2]> {
    let opening = admitting("lan", json!({"ipBlock": {"cidr": "192.0.2.1/32"}}), 5201);
    let closing = Request(Method::DELETE, format!("{POLICIES}/lan"), json!({}));
    Ok([time_until(lab, opening, true)?, time_until(lab, closing, false)?])
}

pub fn run(formwork: &Path, runs: u8) -> Result<()> {
    let mut figures = Vec::new();
    in_new_lab(|dir| {
        output_of(
            Command::new(formwork).args(["lab", "up", "--control-planes", "1", "--workers", "1", "--dir"]).arg(dir),
        )?;
        let lab = Lab::open(dir)?;
        start_pods(&lab)?;
        add_addresses(&lab)?;
        thread::sleep(running::REST);
        let without = throughput(&lab)?;
        let each = |number: u32| admitting(&format!("n{number}"), of_app(&format!("a{number}")), 10_000 + number);
        send(&lab, (0..POLICY_COUNT).map(each).collect())?;
        time_until(&lab, admitting("z", of_app("client"), 5201), false)?;
        open_and_close(&lab)?;
        let changes = (0..runs * 3).map(|_| open_and_close(&lab)).collect::<Result<Vec<_>>>()?.concat();
        let with = throughput(&lab)?;
        println!(
            "changes were in force after, in s: {changes:.2?}\nGbit/s: {without:.2} with no policy, and {with:.2} with all"
        );
        figures.push(("slowest change of a policy, in s", changes.into_iter().fold(0.0, f64::max), 1.0));
        figures.push(("share of the throughput that the policies cost", 1.0 - with / without, 0.1));
        Ok(())
    })?;
    judge(&figures)
}
