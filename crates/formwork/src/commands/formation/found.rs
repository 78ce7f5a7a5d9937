//! `formwork found`: the steps that a user would take for a first machine, through the same API.
//!
//! Each step first looks at what is there, so running it again changes nothing, or goes on from where it stopped.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use formwork_agent::{DEFAULT_STATE_DIR, Local};
use formwork_api::{
    definition::{DefinedCluster, Definition},
    formation::{Formation, Placement},
    installer::cluster::{Cluster, ClusterCreate, ClusterSettings, Network},
    node::spec::{VipKind, zone},
    release::Release,
    vocabulary::ClusterStatus,
};
use formwork_bundle::source::{self, Wanted};
use formwork_client::{Client, Method, local};
use formwork_core::{
    Refusal, formation::file::NodeFile, model::hardware::Hardware, spec::definition::defined_formation,
};
use serde_json::json;

use super::{
    Api,
    background::{self, Service},
    network,
};
use crate::{
    commands::{agent, cluster, release},
    connection::block_on,
    files::read_text,
    output::{Output, sections},
    progress::Progress,
};

const PORT: u16 = 8090;
/// For the server to listen, for the agent to describe the machine, and for the checks to pass.
const PATIENCE: Duration = Duration::from_secs(60);

/// Make this machine a server and the first node of a Kubernetes cluster (needs root)
#[derive(clap::Args)]
#[command(after_help = "Example:\n  formwork found -f node.yaml")]
pub struct Args {
    /// What the cluster's networks are, and which of this machine's links carry them
    #[arg(short, long)]
    file: PathBuf,
    /// Only check the file against this machine
    #[arg(long)]
    dry_run: bool,
    /// Install this bundle, made by `formwork release add --write` [default: the server's, else one is fetched]
    #[arg(long, value_name = "FILE")]
    release: Option<PathBuf>,
    /// Where the server keeps its database, keys and releases [default: /var/lib/formwork/server]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where the host's key, its spec and the node's data are kept
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE_DIR)]
    state_dir: PathBuf,
    #[command(flatten)]
    output: Output,
}

fn read(path: &Path) -> Result<NodeFile> {
    NodeFile::read(&read_text(path)?, &Hardware::new(formwork_agent::describe()?))
        .map_err(|refusal| unusable(path, &refusal))
}

/// Refuses what a new server would.
fn check_cluster(file: &NodeFile, path: &Path) -> Result<()> {
    if let Some(version) = &file.version {
        version.parse::<Wanted>().map_err(|error| anyhow!("cluster.version: {error}"))?;
    }
    let cluster = DefinedCluster {
        name: file.name.clone(),
        domain: Some(file.domain.clone()),
        control_planes: Some(1),
        machine_networks: Some(file.machine_networks.iter().map(ToString::to_string).collect()),
        ..DefinedCluster::default()
    };
    let formation = file.formation.clone().and_then(defined_formation);
    let checked = formwork_server::check_definition(&Definition { cluster, formation, ..Definition::default() });
    checked.map(drop).map_err(|refusal| unusable(path, &refusal))
}

fn unusable(path: &Path, refusal: &Refusal) -> anyhow::Error {
    anyhow!("{} cannot be used:\n  {}", path.display(), refusal.to_string().replace('\n', "\n  "))
}

pub fn run(args: Args) -> Result<()> {
    let file = read(&args.file)?;
    if let Some(bundle) = &args.release {
        ensure!(bundle.is_file(), "there is no release bundle {}", bundle.display());
    }
    let (name, address) = (&file.name, file.address);
    let answer = |formation: Option<&Formation>| json!({"name": name, "address": address, "formation": formation});
    let data_dir = std::path::absolute(args.data_dir.clone().unwrap_or_else(local::default_data_dir))?;
    if args.dry_run {
        // A server that is there already may have the cluster, with other pod and service networks.
        if local::find(&data_dir).is_none() {
            check_cluster(&file, &args.file)?;
        }
        return args.output.show(&answer(file.formation.as_ref()), || {
            format!("{} would make this machine the founder of {name}, at {address}.", args.file.display())
        });
    }
    let (local, mut progress) = (Local::open(&args.state_dir)?, Progress::new());
    ensure!(
        !local.is_node() || local::find(&data_dir).is_some(),
        "this machine is a node of a cluster that it did not found: remove it there, or run `formwork agent reset`"
    );
    if local.is_node() {
        // After a reboot it is the agent that brings back the address which the server listens on.
        background::start_agent(&local, &args.state_dir)?;
    } else {
        local.wire(&file.wiring)?;
    }
    let (summary, formation) = block_on(async {
        let client = &server(&file, &data_dir).await?;
        progress.note(&format!("the server is at {}", client.url()));
        let cluster = define(client, &file, &args, &local, &progress).await?;
        let api = Api { client, id: cluster.id };
        let is_unformed = api.get::<Formation>("networks").await?.networks.is_empty();
        if cluster.status == ClusterStatus::Installed && is_unformed {
            send_links(api, &file, &local).await?;
        }
        let formation: Formation = match &file.formation {
            Some(formation) => api.send(Method::PUT, "networks", formation).await?,
            None => api.get("networks").await?,
        };
        if cluster.status != ClusterStatus::Installed {
            local.enrol(&cluster::enrolment(client, &cluster).await?)?;
            background::start_agent(&local, &args.state_dir)?;
            install(api, &file, &local, &mut progress).await?;
        }
        Ok((network::describe(api, &formation).await?, formation))
    })?;
    drop(progress);
    let text = sections([
        format!("{} is installed, with this machine as its server and first node.", file.name),
        summary,
        "  formwork kubeconfig --file kubeconfig    # to use it\n  formwork joins token create              # to add machines".into(),
        background::boot_advice(&format!("formwork found -f {}", std::path::absolute(&args.file)?.display())),
    ]);
    args.output.show(&answer(Some(&formation)), || text)
}

async fn answering(data_dir: &Path) -> Option<Client> {
    let found = local::find(data_dir)?;
    let client = Client::new(&found.url, found.token, found.trust).await.ok()?;
    client.send(client.request(Method::GET, "/ready").timeout(Duration::from_secs(2))).await.ok().map(|_| client)
}

/// The server of `data_dir`, started if need be.
async fn server(file: &NodeFile, data_dir: &Path) -> Result<Client> {
    if let Some(client) = answering(data_dir).await {
        return Ok(client);
    }
    let (listen, began) = (SocketAddr::new(file.address, PORT), Instant::now());
    while let Err(error) = std::net::TcpListener::bind(listen) {
        let coming = error.kind() == std::io::ErrorKind::AddrNotAvailable && began.elapsed() < PATIENCE / 4;
        ensure!(coming, "the server cannot listen on {listen}: {error}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let all =
        file.formation.iter().flat_map(|it| it.vips.iter().chain(&it.secondary_vips)).flat_map(|vips| vips.each());
    let consoles = all.filter(|(kind, _)| *kind == VipKind::Console).map(|(_, address)| address);
    let names = super::joined(consoles.chain([format!("console.{}", zone(&file.name, &file.domain))]), ",");
    let args = vec!["serve".into(), "--listen".into(), listen.to_string().into(), "--data-dir".into(), data_dir.into()];
    Service { name: "server", args, env: vec![("FORMWORK_TLS_NAMES", names.clone())] }.start(|program| {
        let program = agent::unit_path(program)?;
        let data_dir = agent::unit_path(data_dir)?;
        Ok(format!(
            "[Unit]\nDescription=Formwork server\nWants=network-online.target\nAfter=network-online.target\n\
             RequiresMountsFor={data_dir}\nStartLimitIntervalSec=0\n\n\
             [Service]\nExecStart={program} serve --listen {listen} --data-dir {data_dir}\n\
             Environment=FORMWORK_TLS_NAMES={names}\nRestart=always\nRestartSec=2\n\n\
             [Install]\nWantedBy=multi-user.target\n"
        ))
    })?;
    loop {
        if let Some(client) = answering(data_dir).await {
            return Ok(client);
        }
        ensure!(began.elapsed() < PATIENCE, "the server does not answer: read {}", background::log_of("server"));
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// The file's cluster, made if the server lacks it.
async fn define(client: &Client, file: &NodeFile, args: &Args, local: &Local, progress: &Progress) -> Result<Cluster> {
    let wanted: Option<Wanted> =
        file.version.as_deref().map(str::parse).transpose().map_err(|error| anyhow!("cluster.version: {error}"))?;
    let fits = |version: &str| wanted.as_ref().is_none_or(|wanted| wanted.matches(version));
    let all: Vec<Cluster> = client.get("/v2/clusters").await?;
    if let Some(cluster) = all.into_iter().find(|cluster| cluster.name == file.name) {
        let Cluster { name, base_dns_domain: domain, openshift_version: version, .. } = &cluster;
        ensure!(
            *domain == file.domain && fits(version),
            "{name} exists, in the domain {domain} and at version {version}"
        );
        return Ok(cluster);
    }
    ensure!(!local.is_node(), "this machine has founded a cluster already, and its name is not {}", file.name);
    let native = source::native_architecture()?;
    let mut releases: Vec<Release> = client.get("/v1/admin/releases").await?;
    releases.retain(|release| release.architecture == native && fits(&release.version));
    let release = match (&args.release, releases.pop()) {
        (Some(bundle), _) => release::upload(client, bundle).await?,
        (None, Some(newest)) => newest,
        (None, None) => {
            let bundle = source::cached_downloads(&wanted.clone().unwrap_or_default(), &|step| progress.note(step))?;
            release::upload(client, &bundle).await?
        }
    };
    ensure!(fits(&release.version), "the release is Kubernetes {}, which cluster.version is not", release.version);
    progress.note(&format!("the server has Kubernetes {}", release.version));
    let machine = |cidr: &ipnet::IpNet| Network { cidr: cidr.to_string(), cluster_id: None };
    let settings = ClusterSettings {
        base_dns_domain: Some(file.domain.clone()),
        control_plane_count: Some(1),
        schedulable_masters: Some(true),
        machine_networks: Some(file.machine_networks.iter().map(machine).collect()),
        ..ClusterSettings::default()
    };
    let (name, openshift_version) = (file.name.clone(), release.version);
    let request =
        ClusterCreate { name, openshift_version, cpu_architecture: Some(native), settings, ..Default::default() };
    Ok(client.post("/v2/clusters?unique=true", &request).await?)
}

async fn send_links(api: Api<'_>, file: &NodeFile, local: &Local) -> Result<()> {
    if file.formation.is_some() {
        api.send::<Placement>(Method::PUT, &format!("members/{}/links", local.host_id), &file.placement).await?;
    }
    Ok(())
}

async fn install(api: Api<'_>, file: &NodeFile, local: &Local, progress: &mut Progress) -> Result<()> {
    let Api { client, id } = api;
    let described =
        |cluster: &Cluster| cluster.hosts.iter().any(|host| host.id == local.host_id && host.inventory.is_some());
    let cluster = progress.follow_within(PATIENCE, client, id, described).await;
    let cluster =
        cluster.with_context(|| format!("the agent has not reported: read {}", background::log_of("agent")))?;
    if cluster::is_before_install(&cluster) {
        send_links(api, file, local).await?;
    }
    let ready = progress.follow_within(PATIENCE, client, id, |cluster| !cluster::is_unready(cluster)).await?;
    cluster::start_install(client, ready).await?;
    progress.until_installed(client, id).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(text: &str, address: &str) -> Result<()> {
        let nic = |name: &str| json!({"name": name, "type": "physical", "mtu": 1500, "has_carrier": true});
        let mut interfaces = json!(["eth0", "eth1", "eth2"].map(nic));
        interfaces[0]["ipv4_addresses"] = json!([address]);
        let hardware = Hardware::new(serde_json::from_value(json!({"interfaces": interfaces})).unwrap());
        check_cluster(&NodeFile::read(text, &hardware).unwrap(), Path::new("node.yaml"))
    }

    #[test]
    fn a_dry_run_refuses_networks_that_overlap_the_clusters_own() {
        let formed = include_str!("../../../tests/lab/formation/node.yaml");
        let single = "cluster: {name: edge, domain: example.com, version: '1.34'}";
        let dual = formed.replace("gateway: 192.0.2.1}", "gateway: 192.0.2.1, secondary_cidr: '2001:db8::/64'}");
        let dual = dual
            .replace("  networks:", "  secondary_vips: {api: '2001:db8::f1', ingress: '2001:db8::f2'}\n  networks:");
        let dual = dual.replace("192.0.2.11}", "192.0.2.11, secondary_address: '2001:db8::11'}");
        for text in [formed, single, &dual] {
            checked(text, "192.0.2.11/24").unwrap();
        }
        let in_pods = checked(single, "10.128.0.11/24").unwrap_err().to_string();
        assert!(in_pods.contains("overlaps the machine network 10.128.0.0/24"), "{in_pods}");
        let in_services =
            checked(&formed.replace("198.51.100.0", "172.30.1.0"), "192.0.2.11/24").unwrap_err().to_string();
        assert!(in_services.contains("172.30.0.0/16"), "{in_services}");
    }
}
