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
    formation::{Formation, Placement},
    installer::cluster::Cluster,
    release::Release,
    vocabulary::ClusterStatus,
};
use formwork_bundle::source::{self, Wanted};
use formwork_client::{Client, Method, local};
use formwork_core::model::hardware::Hardware;
use serde_json::json;

use super::{
    Api,
    background::{self, Service},
    network,
};
use crate::{
    commands::{agent, cluster, release},
    connection::block_on,
    definition::{self, Mode, Verdict, node_file::NodeFile},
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
    /// A cluster.yaml, with this machine's `links` and `mgmt`
    #[arg(short, long)]
    file: PathBuf,
    /// Only check the file against this machine, and against its server if that runs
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

/// Lists every problem of the file, and changes nothing.
async fn check(file: &NodeFile, data_dir: &Path, mode: Mode) -> Result<()> {
    let client = answering(data_dir).await;
    let known = match &client {
        Some(client) => cluster_of(client, file).await?.map(|cluster| (client, cluster)),
        None => None,
    };
    let verdict = match known {
        Some((client, cluster)) => {
            let mut changed = file.definition.clone();
            if forms_late(Api { client, id: cluster.id }, &cluster).await? {
                changed.formation = None;
            }
            Some(Verdict::of(definition::change(client, cluster.id, &changed, Mode::DryRun).await)?)
        }
        // A server that is not running yet may have the cluster, with other networks than a new one would get.
        None if client.is_none() && mode == Mode::Apply && local::find(data_dir).is_some() => None,
        None => Some(definition::check_alone(&file.new_cluster())?),
    };
    definition::require_accepted(verdict.map(|verdict| (&file.places, verdict)), &file.problems).map(drop)
}

pub fn run(args: Args) -> Result<()> {
    let file = NodeFile::read(&args.file, &Hardware::new(formwork_agent::describe()?))?;
    let data_dir = std::path::absolute(args.data_dir.clone().unwrap_or_else(local::default_data_dir))?;
    block_on(check(&file, &data_dir, Mode::of(args.dry_run)))?;
    if let Some(bundle) = &args.release {
        ensure!(bundle.is_file(), "there is no release bundle {}", bundle.display());
    }
    let name = &file.definition.cluster.name;
    let address = file.founder.address.context("this machine has no address")?;
    let answer = |formation: Option<&Formation>| json!({"name": name, "address": address, "formation": formation});
    if args.dry_run {
        let formation = file.founder.formation.clone().map(|it| Formation { name: Some(name.clone()), ..it });
        return args.output.show(&answer(formation.as_ref()), || {
            format!("{} would make this machine the founder of {name}, at {address}.", args.file.display())
        });
    }
    let local = Local::open(&args.state_dir)?;
    let mut progress = Progress::new();
    ensure!(
        !local.is_node() || local::find(&data_dir).is_some(),
        "this machine is a node of a cluster that it did not found: remove it there, or run `formwork agent reset`"
    );
    if local.is_node() {
        // After a reboot it is the agent that brings back the address which the server listens on.
        background::start_agent(&local, &args.state_dir)?;
    } else {
        local.wire(&file.founder.wiring)?;
    }
    let (summary, formation) = block_on(async {
        let client = &server(SocketAddr::new(address, PORT), &data_dir).await?;
        progress.note(&format!("the server is at {}", client.url()));
        let cluster = match cluster_of(client, &file).await? {
            Some(cluster) => change(client, cluster, &file, &local).await?,
            None => create(client, &file, &args, &local, &progress).await?,
        };
        let api = Api { client, id: cluster.id };
        if cluster.status != ClusterStatus::Installed {
            local.enrol(&cluster::enrolment(client, &cluster).await?)?;
            background::start_agent(&local, &args.state_dir)?;
            install(api, &file, &local, &mut progress).await?;
        }
        let formation: Formation = api.get("networks").await?;
        Ok((network::describe(api, &formation).await?, formation))
    })?;
    drop(progress);
    let text = sections([
        format!("{name} is installed, with this machine as its server and first node."),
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
async fn server(listen: SocketAddr, data_dir: &Path) -> Result<Client> {
    if let Some(client) = answering(data_dir).await {
        return Ok(client);
    }
    let began = Instant::now();
    while let Err(error) = std::net::TcpListener::bind(listen) {
        let coming = error.kind() == std::io::ErrorKind::AddrNotAvailable && began.elapsed() < PATIENCE / 4;
        ensure!(coming, "the server cannot listen on {listen}: {error}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let args = vec!["serve".into(), "--listen".into(), listen.to_string().into(), "--data-dir".into(), data_dir.into()];
    Service { name: "server", args }.start(|program| {
        let program = agent::unit_path(program)?;
        let data_dir = agent::unit_path(data_dir)?;
        Ok(format!(
            "[Unit]\nDescription=Formwork server\nWants=network-online.target\nAfter=network-online.target\n\
             RequiresMountsFor={data_dir}\nStartLimitIntervalSec=0\n\n\
             [Service]\nExecStart={program} serve --listen {listen} --data-dir {data_dir}\n\
             Restart=always\nRestartSec=2\n\n\
             [Install]\nWantedBy=multi-user.target\n"
        ))
    })?;
    // systemd first waits for the network, which takes a minute on a host where a spare NIC asks for DHCP in vain.
    let began = Instant::now();
    loop {
        if let Some(client) = answering(data_dir).await {
            return Ok(client);
        }
        ensure!(began.elapsed() < PATIENCE, "the server does not answer: read {}", background::log_of("server"));
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn cluster_of(client: &Client, file: &NodeFile) -> Result<Option<Cluster>> {
    let all: Vec<Cluster> = client.get("/v2/clusters").await?;
    Ok(all.into_iter().find(|cluster| cluster.name == file.definition.cluster.name))
}

/// Whether the cluster is a running node that has no formation yet. It proves one before it keeps it.
async fn forms_late(api: Api<'_>, cluster: &Cluster) -> Result<bool> {
    Ok(cluster.status == ClusterStatus::Installed && api.get::<Formation>("networks").await?.networks.is_empty())
}

async fn change(client: &Client, cluster: Cluster, file: &NodeFile, local: &Local) -> Result<Cluster> {
    let api = Api { client, id: cluster.id };
    if let Some(formation) = &file.founder.formation
        && forms_late(api, &cluster).await?
    {
        send_links(api, file, local).await?;
        api.send::<Formation>(Method::PUT, "networks", formation).await?;
    }
    file.places.require_accepted(definition::change(client, cluster.id, &file.definition, Mode::Apply).await)?;
    Ok(cluster)
}

async fn create(client: &Client, file: &NodeFile, args: &Args, local: &Local, progress: &Progress) -> Result<Cluster> {
    let name = &file.definition.cluster.name;
    ensure!(!local.is_node(), "this machine has founded a cluster already, and its name is not {name}");
    let release = provide_release(client, file, args, progress).await?;
    progress.note(&format!("the server has Kubernetes {}", release.version));
    let mut new = file.new_cluster();
    new.cluster.version = Some(release.version);
    new.cluster.architecture = Some(source::native_architecture()?);
    file.places.require_accepted(definition::create(client, &new, Mode::Apply).await)?;
    cluster::fetch(client, Some(name)).await
}

/// The bundle that is given, else the server's newest release that fits, else one that is fetched.
async fn provide_release(client: &Client, file: &NodeFile, args: &Args, progress: &Progress) -> Result<Release> {
    let version = file.definition.cluster.version.as_deref();
    let wanted: Option<Wanted> =
        version.map(str::parse).transpose().map_err(|why| anyhow!("cluster.version: {why}"))?;
    let fits = |version: &str| wanted.as_ref().is_none_or(|wanted| wanted.matches(version));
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
    Ok(release)
}

async fn send_links(api: Api<'_>, file: &NodeFile, local: &Local) -> Result<()> {
    if file.founder.formation.is_some() {
        let path = format!("members/{}/links", local.host_id);
        api.send::<Placement>(Method::PUT, &path, &file.founder.placement).await?;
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
