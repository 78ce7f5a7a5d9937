//! `formwork lab up`: the steps that a user takes with real machines, through the same API.
//!
//! Each step first looks at what is there, so the command also resumes a lab that was stopped or half made.

use std::{
    env,
    fs::File,
    net::IpAddr,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use formwork_api::{
    definition::{DefinedCluster, DefinedKubernetes, DefinedLoadBalancer, Definition},
    installer::{
        cluster::{Cluster, ClusterCreate, ClusterNetwork, ClusterSettings, Network as WireNetwork, Vip},
        host::HostUpdate,
    },
    release::Release,
    vocabulary::{ClusterStatus, Role},
};
use formwork_bundle::{
    packages::output_of,
    source::{self, Wanted},
};
use formwork_client::{Client, local};
use formwork_lab::{Family, Init, Lab, OUTSIDE, SERVER};
use ipnet::IpNet;

use super::{Hardware, Network};
use crate::{
    commands::{
        cluster::{self, is_before_install},
        host, kubeconfig, release,
    },
    connection::block_on,
    definition::Mode,
    output::say,
    progress::{self, Progress},
};

const NAME: &str = "lab";
const END_IT: &str = "end it first with `formwork lab down`, or choose another --dir";

#[derive(clap::Args)]
pub struct Args {
    /// How many control-plane nodes [default: 3]
    #[arg(long, value_parser = PossibleValuesParser::new(["1", "3", "5"]).try_map(|count| count.parse::<u8>()))]
    control_planes: Option<u8>,
    /// How many workers [default: 0]
    #[arg(long, value_parser = clap::value_parser!(u8).range(..=100))]
    workers: Option<u8>,
    /// The Kubernetes version, which is fetched once and cached [default: 1.34]
    #[arg(long)]
    version: Option<Wanted>,
    /// Install this bundle, made by `formwork release add --write`
    #[arg(long, value_name = "FILE", conflicts_with = "version")]
    release: Option<PathBuf>,
    /// Stop when the hosts have been discovered; `lab up` again goes on from there
    #[arg(long)]
    no_install: bool,
    /// How long to wait for discovery, for the checks, and for the install
    #[arg(long, default_value_t = 600, value_name = "SECONDS")]
    timeout: u32,
    #[command(flatten)]
    network: Network,
    #[command(flatten)]
    hardware: Hardware,
}

pub fn run(dir: &Path, args: &Args) -> Result<()> {
    if let Some(obstacle) = formwork_lab::obstacle() {
        bail!("{obstacle}; without it, `formwork serve` runs the server alone");
    }
    let mut progress = Progress::new();
    let existing = Lab::exists(dir).then(|| Lab::open(dir)).transpose()?;
    let needs_release = existing.as_ref().is_none_or(|lab| !lab.programs().join("kubectl").exists());
    let bundle = match &args.release {
        Some(file) => {
            File::open(file).map(|_| Some(file.clone())).with_context(|| format!("cannot read {}", file.display()))?
        }
        None => needs_release
            .then(|| source::cached_bundle(&args.version.clone().unwrap_or_default(), &|step| progress.note(step)))
            .transpose()?,
    };
    let family = args.network.family();
    let lab = existing.map_or_else(|| Lab::create(dir, &env::current_exe()?, family), Ok)?;
    ensure!(family == lab.family() || family == Family::Ipv4, "this lab has another kind of LAN: {END_IT}");

    let hints = Hints::new(&lab);
    let outcome = lab.start(SERVER).and_then(|()| {
        progress.note(&format!("the server is up, on a LAN of its own in {}", lab.dir().display()));
        lab.on_lan(|| block_on(bring_up(&lab, args, bundle.as_deref(), &mut progress)))
    });
    let seconds = progress.elapsed().as_secs();
    drop(progress);
    let cluster = outcome.inspect_err(|_| eprintln!("The lab is left as it is.\n{}\n", hints.of_discovery()))?;
    say(if cluster.status == ClusterStatus::Installed {
        let Cluster { openshift_version: version, hosts, .. } = &cluster;
        let count = hosts.len();
        let kubeconfig = lab.kubeconfig();
        format!(
            "Kubernetes {version} is installed on {count} {}, after {seconds} s. Its kubeconfig is {}.\n\n{}",
            if count == 1 { "host" } else { "hosts" },
            kubeconfig.display(),
            hints.of_cluster()
        )
    } else {
        format!("The hosts are discovered.\n\n{}", hints.of_discovery())
    });
    Ok(())
}

async fn bring_up(lab: &Lab, args: &Args, bundle: Option<&Path>, progress: &mut Progress) -> Result<Cluster> {
    let client = &client(lab).await?;
    let release = match bundle {
        Some(bundle) => Some(provide_release(lab, client, bundle).await?),
        None => client.get::<Vec<Release>>("/v1/admin/releases").await?.pop(),
    };
    let release = release.context("the lab's server has no release: give it one with --release")?;
    progress.note(&format!("the server has Kubernetes {}", release.version));
    let cluster = match client.get::<Vec<Cluster>>("/v2/clusters").await?.into_iter().find(|found| found.name == NAME) {
        Some(cluster) => cluster,
        None => create_cluster(client, lab.family(), args, &release).await?,
    };
    let version = &cluster.openshift_version;
    let as_asked = args.version.as_ref().is_none_or(|wanted| wanted.matches(version));
    ensure!(
        as_asked && (bundle.is_none() || *version == release.version),
        "this lab has Kubernetes {version}: {END_IT}"
    );
    let id = cluster.id;
    let limit = Duration::from_secs(args.timeout.into());

    let was_installed = cluster.status == ClusterStatus::Installed;
    let control_planes = usize::from(cluster.control_plane_count);
    let mut hosts = lab.hosts()?;
    let count = args.workers.map_or(hosts.len().max(control_planes), |workers| control_planes + usize::from(workers));
    let grows = count > hosts.len() && !is_before_install(&cluster);
    ensure!(
        args.control_planes.is_none_or(|wanted| wanted == cluster.control_plane_count)
            && count >= hosts.len()
            && !grows,
        "this lab has {} hosts, {control_planes} of them for the control plane: {END_IT}",
        hosts.len()
    );
    while hosts.len() < count {
        hosts.push(lab.add_host(|host| args.hardware.equip(host))?);
    }
    let agent = cluster::agent_command(&cluster::enrolment(client, &cluster).await?);
    for host in &hosts {
        lab.start(&host.name)?;
        match host.init {
            Init::Plain => {
                lab.keep_running(&host.name, "agent", &agent.iter().map(String::as_str).collect::<Vec<_>>())?
            }
            Init::Systemd => {
                lab.wait_for_systemd(&host.name)?;
                formwork_bundle::packages::output_of(
                    lab.command(&host.name, &agent[0]).args(&agent[1..]).arg("install"),
                )?;
            }
        }
    }

    let cluster =
        progress.follow_within(limit, client, id, |cluster| cluster::described_hosts(cluster) >= count).await?;
    for found in cluster.hosts.iter().filter(|host| host.role == Role::AutoAssign && is_before_install(&cluster)) {
        let leads = hosts.iter().take(control_planes).any(|host| host.name == found.requested_hostname);
        let update =
            HostUpdate { host_role: Some(if leads { Role::Master } else { Role::Worker }), ..Default::default() };
        client.patch::<serde_json::Value>(&format!("/v2{}", host::path(found)), &update).await?;
    }
    if args.no_install {
        return Ok(cluster);
    }

    let ready = progress.follow_within(limit, client, id, |cluster| !cluster::is_unready(cluster)).await?;
    cluster::start_install(client, ready).await?;
    progress.follow_within(limit, client, id, |cluster| !progress::is_installing(cluster.status)).await?;
    let cluster = progress.until_installed(client, id).await?;
    kubeconfig::save(&lab.kubeconfig(), &kubeconfig::download(client, id).await?)?;
    if was_installed {
        progress.note("waiting for the Kubernetes API");
        await_api(lab, limit).await?;
    }
    Ok(cluster)
}

/// `installed` is the server's record of the past: hosts that were just powered on have yet to start their services.
async fn await_api(lab: &Lab, limit: Duration) -> Result<()> {
    let deadline = Instant::now() + limit;
    loop {
        match output_of(lab.command(OUTSIDE, "kubectl").args(["get", "--raw=/readyz", "--request-timeout=2s"])) {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(500)).await,
            outcome => return outcome.map(drop).context("the Kubernetes API does not answer"),
        }
    }
}

async fn client(lab: &Lab) -> Result<Client> {
    let found = local::find(&lab.data_dir()).context("the lab's server has not said where it listens")?;
    Ok(Client::new(&found.url, found.token, found.trust).await?)
}

/// Uploads the bundle, and takes kubectl from it for the user.
async fn provide_release(lab: &Lab, client: &Client, bundle: &Path) -> Result<Release> {
    let release = release::upload(client, bundle).await?;
    let native = source::native_architecture()?;
    ensure!(
        release.architecture == native,
        "the release is for {}, and this machine is {native}",
        release.architecture
    );
    formwork_bundle::take_file(bundle, "bin/kubectl", &lab.programs().join("kubectl"))?;
    Ok(release)
}

async fn create_cluster(client: &Client, family: Family, args: &Args, release: &Release) -> Result<Cluster> {
    let cluster: Cluster = client.post("/v2/clusters?unique=true", &definition(family, args, release)).await?;
    let load_balancer = Some(DefinedLoadBalancer { addresses: Some(family.service_pool()) });
    let pool = Definition {
        cluster: DefinedCluster { name: NAME.into(), ..DefinedCluster::default() },
        kubernetes: Some(DefinedKubernetes { load_balancer, ..DefinedKubernetes::default() }),
        infra_env: Some(false),
        ..Definition::default()
    };
    crate::definition::change(client, cluster.id, &pool, Mode::of(false)).await?;
    Ok(cluster)
}

fn definition(family: Family, args: &Args, release: &Release) -> ClusterCreate {
    let count = args.control_planes.unwrap_or(3);
    let machine_networks: Vec<IpNet> = family.networks().iter().map(IpNet::trunc).collect();
    let pick = |network: &IpNet, v4: &str, v6: &str| if network.addr().is_ipv4() { v4 } else { v6 }.to_owned();
    let pods = |network: &IpNet| ClusterNetwork {
        cidr: pick(network, "10.128.0.0/14", "fd01::/48"),
        host_prefix: Some(if network.addr().is_ipv4() { 23 } else { 64 }),
        cluster_id: None,
    };
    let services = machine_networks.iter().map(|network| pick(network, "172.30.0.0/16", "fd02::/112"));
    let network = |cidr| WireNetwork { cidr, cluster_id: None };
    let vip = |ip: IpAddr| Vip { ip: ip.to_string(), cluster_id: None, verification: None };
    let vips = |addresses: Vec<IpAddr>| (count > 1).then(|| addresses.into_iter().map(vip).collect());
    let settings = ClusterSettings {
        base_dns_domain: Some("formwork.test".into()),
        control_plane_count: Some(count.into()),
        api_vips: vips(family.api_vips()),
        ingress_vips: vips(family.ingress_vips()),
        cluster_networks: Some(machine_networks.iter().map(pods).collect()),
        service_networks: Some(services.map(network).collect()),
        machine_networks: Some(machine_networks.iter().map(ToString::to_string).map(network).collect()),
        ..ClusterSettings::default()
    };
    ClusterCreate {
        name: NAME.into(),
        openshift_version: release.version.clone(),
        cpu_architecture: Some(release.architecture),
        settings,
        ..ClusterCreate::default()
    }
}

/// What to type next, with this program and this lab named so that it can be pasted.
struct Hints {
    lab: String,
}

impl Hints {
    fn new(lab: &Lab) -> Self {
        let program = env::args_os().next().unwrap_or_default().to_string_lossy().into_owned();
        let dir = lab.dir().to_string_lossy();
        let implied = env::var("FORMWORK_LAB_DIR").unwrap_or(formwork_lab::DEFAULT_DIR.into()) == dir;
        let words = [&program, "lab", "--dir", &dir];
        Self { lab: shlex::try_join(words.into_iter().take(if implied { 2 } else { 4 })).unwrap_or_default() }
    }

    fn list(&self, hints: &[(&str, &str)]) -> String {
        let width = hints.iter().map(|(command, _)| command.len()).max().unwrap_or_default();
        let line = |(command, meaning): &(&str, &str)| format!("  {} {command:<width$}  # {meaning}", self.lab);
        hints.iter().map(line).collect::<Vec<_>>().join("\n")
    }

    fn of_cluster(&self) -> String {
        self.list(&[
            ("exec outside -- kubectl get nodes", "use the cluster, from the lab's LAN"),
            ("exec outside -- formwork cluster show", "see it as the server does"),
            ("console", "or in a browser"),
            ("kill node-1", "cut a host's power"),
            ("start node-1", "and give it back"),
            ("down", "end the lab"),
        ])
    }

    fn of_discovery(&self) -> String {
        self.list(&[
            ("exec outside -- formwork cluster show", "see the checks and the hosts"),
            ("exec node-1 -- tail /var/log/agent.log", "read an agent's log"),
            ("up", "go on to install"),
            ("down", "end the lab"),
        ])
    }
}
