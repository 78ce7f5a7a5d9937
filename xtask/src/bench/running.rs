//! Figures of a running cluster: the agents' memory at rest, and how long writes stop when the API VIP's holder dies.

use std::{
    net::{IpAddr, SocketAddr},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use formwork_bundle::packages::output_of;
use formwork_client::reqwest::{Certificate, Client, ClientBuilder, Identity};
use formwork_lab::Lab;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::install::{HOSTS, kubectl};

pub(super) const REST: Duration = Duration::from_secs(30);
const BETWEEN_WRITES: Duration = Duration::from_millis(100);

/// Each agent's resident memory in MiB, its share of the program's file included.
pub(super) fn idle_agents(lab: &Lab) -> Result<Vec<f64>> {
    thread::sleep(REST);
    let resident = |host: &&str| {
        let status = output_of(lab.command(host, "sh").args(["-c", "cat /proc/$(cat /run/lab/agent.pid)/status"]))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("the agent has no memory")?;
        Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
    };
    HOSTS.iter().map(resident).collect()
}

/// Cuts the holder's power, and times the first write that succeeds. Then lets the cluster recover.
pub(super) fn failover(lab: &Lab) -> Result<Duration> {
    let vip = lab.family().api_vips()[0];
    let holder = holder_of(lab, vip)?;
    // It opens a new connection for each request.
    let client = administrator(lab)?.pool_max_idle_per_host(0).timeout(Duration::from_secs(3)).build()?;
    let url = format!("https://{}/api/v1/namespaces/default/configmaps", SocketAddr::new(vip, 6443));
    let write = || first_write(lab, &client, &url);
    write()?;

    let started = Instant::now();
    lab.kill(holder)?;
    let outage = write()? - started;
    recover(lab, holder)?;
    Ok(outage)
}

pub(super) fn holder_of(lab: &Lab, address: IpAddr) -> Result<&'static str> {
    let holds = |host: &&str| {
        let shown = output_of(lab.command(host, "ip").args(["address", "show", "to", &address.to_string()]));
        shown.is_ok_and(|addresses| !addresses.is_empty())
    };
    HOSTS.into_iter().find(holds).with_context(|| format!("no host holds {address}"))
}

/// Starts a control-plane host again, once the cluster has noticed its loss.
pub(super) fn recover(lab: &Lab, holder: &str) -> Result<()> {
    kubectl(lab, "wait --timeout=180s --for=condition=Degraded clusteroperator/etcd")?;
    lab.start(holder)?;
    kubectl(lab, "wait --timeout=300s --for=condition=Degraded=False clusteroperators --all")?;
    kubectl(lab, "wait --timeout=300s --for=condition=Progressing=False clusteroperators --all")?;
    Ok(())
}

pub(super) fn administrator(lab: &Lab) -> Result<ClientBuilder> {
    let config: Value = serde_json::from_str(&kubectl(lab, "config view --raw --output=json")?)?;
    let pem = |pointer: &str| -> Result<Vec<u8>> {
        Ok(BASE64_STANDARD.decode(config.pointer(pointer).and_then(Value::as_str).context(pointer.to_owned())?)?)
    };
    let identity = [pem("/users/0/user/client-certificate-data")?, pem("/users/0/user/client-key-data")?].concat();
    let authority = Certificate::from_pem(&pem("/clusters/0/cluster/certificate-authority-data")?)?;
    let builder = formwork_client::http_builder().identity(Identity::from_pem(&identity)?).tls_certs_only([authority]);
    Ok(builder.no_proxy())
}

/// Starts a write ten times a second, and says when the first of them succeeded.
fn first_write(lab: &Lab, client: &Client, url: &str) -> Result<Instant> {
    let body = json!({"metadata": {"generateName": "bench-"}});
    let deadline = Instant::now() + Duration::from_secs(60);
    let attempts = async {
        let (mut writes, mut ticks) = (JoinSet::new(), tokio::time::interval(BETWEEN_WRITES));
        loop {
            ensure!(Instant::now() < deadline, "no write succeeded for a minute");
            tokio::select! {
                _ = ticks.tick() => drop(writes.spawn(client.post(url).json(&body).send())),
                Some(Ok(Ok(reply))) = writes.join_next() => if reply.status().is_success() {
                    return Ok(Instant::now());
                },
            }
        }
    };
    lab.on_lan(|| tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(attempts))
}
