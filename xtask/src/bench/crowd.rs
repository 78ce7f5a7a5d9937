//! Made-up machines that speak the stock agent's protocol, and the server that they call.
//!
//! Each has eight disks and four NICs, two of them cabled. It answers every step in every round, and its round trips
//! differ each time, so that the server must store each connectivity report.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use formwork_client::{Client, Method, Trust};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{
    postgres::Postgres,
    process::{Server, free_port},
};

const IN_FLIGHT: usize = 8;
const NETWORKS: [&str; 2] = ["10.7.0", "10.7.1"];
const AGENT: &str = "quay.io/edge-infrastructure/assisted-installer-agent:latest";
const SECRET_KEY: &str = "YSBiZW5jaG1hcmsncyBrZXksIDMyIGJ5dGVzIGxvbmc=";
const PULL_SECRET: &str = r#"{"auths":{"quay.io":{"auth":"YmVuY2g6YmVuY2g="}}}"#;

/// `formwork serve`, with tokens on.
pub struct Site {
    pub server: Arc<Server>,
    pub client: Client,
    /// Nothing, on SQLite.
    database: Option<Arc<Postgres>>,
}

pub struct Cluster {
    pub path: String,
    pub infra_env: String,
    pub hosts: Vec<Host>,
}

pub struct Host {
    pub path: String,
    number: usize,
}

/// Does `work` for every item, a few at a time.
pub async fn each<T, R>(items: impl IntoIterator<Item = T>, work: impl AsyncFn(T) -> Result<R>) -> Result<Vec<R>> {
    stream::iter(items).map(|item| work(item)).buffer_unordered(IN_FLIGHT).try_collect().await
}

impl Site {
    pub async fn start(formwork: &Path, dir: &Path) -> Result<Self> {
        Self::start_on(None, formwork, dir).await
    }

    pub async fn start_on(database: Option<Postgres>, formwork: &Path, dir: &Path) -> Result<Self> {
        let (port, data): (u16, PathBuf) = (free_port()?, dir.join("data"));
        let mut serve = Command::new(formwork);
        serve.args(["serve", "--listen", &format!("127.0.0.1:{port}"), "--data-dir"]).arg(&data).env_clear();
        if let Some(database) = &database {
            serve.env("FORMWORK_DATABASE", &database.url).env("FORMWORK_SECRET_KEY", SECRET_KEY);
        }
        let server = Server::start(serve.env("DELETED_UNREGISTERED_AFTER", "5s").stderr(Stdio::null()), port)?;
        let url = format!("http://127.0.0.1:{port}");
        let anonymous = Client::new(&url, None, Trust::System).await?;
        anonymous.send(anonymous.request(Method::GET, "/ready")).await?;
        let token = std::fs::read_to_string(data.join(formwork_client::local::TOKEN_FILE))?;
        let client = Client::new(&url, Some(token), Trust::System).await?;
        Ok(Self { server: server.into(), client, database: database.map(Arc::new) })
    }

    /// The same server, with connections of its own for another thread's runtime.
    pub async fn apart(&self) -> Result<Self> {
        let client = Client::new(self.client.url(), self.client.token().map(Into::into), Trust::System).await?;
        Ok(Self { server: self.server.clone(), client, database: self.database.clone() })
    }

    fn cpu_ms(&self) -> Result<f64> {
        let of_database = self.database.as_ref().map_or(Ok(0.0), |database| database.server.cpu_ms())?;
        Ok(self.server.cpu_ms()? + of_database)
    }

    /// The CPU time of the server and its database, in milliseconds, while `work` runs.
    pub async fn cost<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(f64, T)> {
        let before = self.cpu_ms()?;
        let done = work.await?;
        Ok((self.cpu_ms()? - before, done))
    }

    /// Returns the length of the reply.
    pub async fn call(&self, method: Method, path: &str) -> Result<usize> {
        Ok(self.client.send(self.client.request(method, path)).await?.bytes().await?.len())
    }

    async fn create(&self, collection: &str, body: &Value) -> Result<String> {
        let made: Value = self.client.post(collection, body).await?;
        Ok(made["id"].as_str().context("no id")?.to_owned())
    }

    /// Returns its id.
    pub async fn define(&self, size: usize) -> Result<String> {
        let mut body = json!({"name": "bench", "openshift_version": "4.20", "pull_secret": PULL_SECRET, "base_dns_domain": "example.com"});
        body["control_plane_count"] = size.min(3).into();
        for (field, last) in [("api_vips", 2), ("ingress_vips", 3)].into_iter().filter(|_| size > 1) {
            body[field] = json!([{"ip": format!("{}.{last}", NETWORKS[0])}]);
        }
        self.create("/v2/clusters", &body).await
    }

    /// A cluster whose hosts have registered.
    pub async fn cluster(&self, size: usize) -> Result<Cluster> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = self.define(size).await?;
        let body = json!({"name": "bench", "cluster_id": id, "pull_secret": PULL_SECRET});
        let infra_env = format!("/v2/infra-envs/{}", self.create("/v2/infra-envs", &body).await?);
        let register = async |number: usize| {
            let id = format!("00000000-0000-4000-8000-{:012x}", NEXT.fetch_add(1, Ordering::Relaxed));
            self.create(&format!("{infra_env}/hosts"), &json!({"host_id": id, "discovery_agent_version": AGENT}))
                .await?;
            Ok(Host { path: format!("{infra_env}/hosts/{id}"), number })
        };
        let hosts = each(0..size, register).await?;
        Ok(Cluster { path: format!("/v2/clusters/{id}"), infra_env, hosts })
    }

    pub async fn is_ready(&self, cluster: &Cluster) -> Result<bool> {
        Ok(self.client.get::<Value>(&format!("{}?exclude-hosts=true", cluster.path)).await?["status"] == "ready")
    }

    pub async fn rounds(&self, clusters: &[Cluster]) -> Result<()> {
        each(clusters.iter().flat_map(|it| &it.hosts), async |host| self.round(host).await).await.map(drop)
    }

    pub async fn ready_clusters(&self, count: usize, size: usize) -> Result<Vec<Cluster>> {
        let clusters = each(0..count, async |_| self.cluster(size).await).await?;
        for round in 1.. {
            self.rounds(&clusters).await?;
            if each(&clusters, async |it| self.is_ready(it).await).await?.iter().all(|&ready| ready) {
                break;
            }
            ensure!(round < 6, "{} is not ready after {round} rounds", clusters[0].path);
        }
        Ok(clusters)
    }

    pub async fn report(&self, host: &Host, step: &str, output: String) -> Result<()> {
        let request = self.client.request(Method::POST, &format!("{}/instructions", host.path));
        self.client.send(request.json(&json!({"step_type": step, "step_id": step, "output": output}))).await?;
        Ok(())
    }

    /// Polls and answers. Returns how long the server asks it to wait.
    pub async fn round(&self, host: &Host) -> Result<Duration> {
        let now = jiff::Timestamp::now().as_second();
        let steps: Value = self.client.get(&format!("{}/instructions?timestamp={now}", host.path)).await?;
        for step in steps["instructions"].as_array().into_iter().flatten() {
            let kind = step["step_type"].as_str().unwrap_or_default();
            let request = serde_json::from_str(step["args"][0].as_str().unwrap_or_default()).unwrap_or_default();
            self.report(host, kind, host.answer(kind, &request).context(format!("no answer to {kind}"))?).await?;
        }
        Ok(Duration::from_secs(steps["next_instruction_seconds"].as_u64().context("no pace")?))
    }

    /// Runs rounds at the server's pace, from `first` until `end`.
    pub async fn obey(&self, host: &Host, mut due: Instant, end: Instant) -> Result<()> {
        while due < end {
            tokio::time::sleep_until(due.into()).await;
            due += self.round(host).await?;
        }
        Ok(())
    }
}

fn list(items: &Value, show: impl Fn(&Value) -> String) -> String {
    items.as_array().into_iter().flatten().map(show).collect::<Vec<_>>().join(",")
}

impl Host {
    pub fn inventory(&self, memory_gib: u64) -> String {
        let number = self.number;
        let disk = |slot: usize| {
            let id = format!("/dev/disk/by-id/nvme-eui.00253800{number:04x}{slot:04x}");
            json!({"id": id, "by_id": id, "by_path": format!("/dev/disk/by-path/pci-0000:8{slot}:00.0-nvme-1"),
                "name": format!("nvme{slot}n1"), "path": format!("/dev/nvme{slot}n1"), "drive_type": "SSD", "vendor": "Bench",
                "model": "Made-up NVMe drive", "serial": format!("BN{number:05}{slot}"), "size_bytes": 960_000_000_000_u64,
                "wwn": format!("eui.00253800{number:04x}{slot:04x}"), "installation_eligibility": {"eligible": true}})
        };
        let nic = |slot: usize| {
            let addresses: Vec<_> =
                NETWORKS.get(slot).map(|it| format!("{it}.{}/24", number + 10)).into_iter().collect();
            json!({"name": format!("eth{slot}"), "type": "physical", "mtu": 1500, "has_carrier": !addresses.is_empty(),
                "mac_address": format!("02:00:00:00:0{slot}:{number:02x}"), "ipv4_addresses": addresses, "speed_mbps": 10000,
                "flags": ["up", "broadcast", "multicast"], "vendor": "0x0001", "product": "0x0002"})
        };
        let flags: Vec<String> = (0..160).map(|flag| format!("flag{flag}")).collect();
        let inventory = json!({"hostname": format!("host-{number}"), "system_vendor": {"manufacturer": "Bench"},
            "cpu": {"count": 48, "architecture": "x86_64", "flags": flags}, "boot": {"current_boot_mode": "uefi"},
            "memory": {"physical_bytes": memory_gib << 30, "usable_bytes": memory_gib << 30},
            "disks": (0..8).map(disk).collect::<Value>(), "interfaces": (0..4).map(nic).collect::<Value>(),
            "routes": [{"interface": "eth0", "family": 2, "destination": "0.0.0.0", "gateway": format!("{}.1", NETWORKS[0])}]});
        inventory.to_string()
    }

    fn reach(&self, peer: &Value, rtt: f64) -> String {
        let probes = |show: &dyn Fn(usize, &Value, &Value) -> String| {
            let nics = peer["nics"].as_array().into_iter().flatten().enumerate();
            nics.map(|(slot, nic)| show(slot, &nic["ip_addresses"][0], &nic["mac"])).collect::<Vec<_>>().join(",")
        };
        let l2 = probes(&|slot, address, mac| {
            let from = |slot: usize| {
                let own = format!("{}.{}", NETWORKS[slot], self.number + 10);
                format!(r#""outgoing_nic":"eth{slot}","outgoing_ip_address":"{own}","remote_ip_address":{address}"#)
            };
            format!(r#"{{{},"remote_mac":{mac},"successful":true}},{{{}}}"#, from(slot), from(1 - slot))
        });
        let l3 =
            probes(&|_, to, _| format!(r#"{{"remote_ip_address":{to},"successful":true,"average_rtt_ms":{rtt}}}"#));
        let mtu = probes(&|slot, to, _| {
            format!(r#"{{"outgoing_nic":"eth{slot}","remote_ip_address":{to},"mtu_successful":true}}"#)
        });
        format!(
            r#"{{"host_id":{},"l2_connectivity":[{l2}],"l3_connectivity":[{l3}],"mtu_report":[{mtu}]}}"#,
            peer["host_id"]
        )
    }

    fn answer(&self, step: &str, request: &Value) -> Option<String> {
        let rtt = f64::from(jiff::Timestamp::now().subsec_microsecond()) / 1e6;
        let free = |network: &Value| {
            let prefix = network.as_str().unwrap_or_default().trim_end_matches(".0/24");
            let addresses: Vec<String> = (2..255).map(|last| format!(r#""{prefix}.{last}""#)).collect();
            format!(r#"{{"network":{network},"free_addresses":[{}]}}"#, addresses.join(","))
        };
        let resolved = |domain: &Value| {
            let found =
                (!domain["domain_name"].as_str().unwrap_or_default().starts_with("validate")).then_some(["10.7.0.2"]);
            json!({"domain_name": domain["domain_name"], "ipv4_addresses": found}).to_string()
        };
        let verified =
            |it: &Value| json!({"vip": it["vip"], "vip_type": it["vip_type"], "verification": "succeeded"}).to_string();
        Some(match step {
            "inventory" => self.inventory(128),
            "connectivity-check" => format!(r#"{{"remote_hosts":[{}]}}"#, list(request, |peer| self.reach(peer, rtt))),
            "free-network-addresses" => format!("[{}]", list(request, free)),
            "domain-resolution" => format!(r#"{{"resolutions":[{}]}}"#, list(&request["domains"], resolved)),
            "ntp-synchronizer" => {
                r#"{"ntp_sources":[{"source_name":"ntp.example.com","source_state":"synced"}]}"#.into()
            }
            "verify-vips" => format!("[{}]", list(request, verified)),
            _ => return None,
        })
    }
}
