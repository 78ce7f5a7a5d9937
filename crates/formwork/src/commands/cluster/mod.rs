//! `formwork cluster`.

mod adoption;
mod attach;
mod images;
pub mod renewal;
mod settings;
mod show;
mod support;

use anyhow::{Context, Result, bail, ensure};
use formwork_api::{
    ClusterId,
    admin::{Enrolment, Program},
    definition::Definition,
    formation::ResetRequest,
    installer::{
        cluster::Cluster,
        file::PresignedUrl,
        infra_env::{InfraEnv, InfraEnvCreate, InfraEnvSettings},
    },
    vocabulary::{Architecture, ClusterStatus},
};
use formwork_client::{Client, Method, StatusCode, paste};
use formwork_core::value::{Traits, Version};
use settings::Settings;
use show::erasures;

use crate::{
    commands::{
        apply,
        formation::{
            Api,
            operations::{self, Operations},
        },
    },
    connection::Connection,
    definition::{self, Mode},
    lookup::{self, Which},
    output::{Output, confirm, printable, sections},
    progress::{self, Progress},
};

/// Define, install and inspect clusters
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork cluster create prod --base-domain example.com --api-vip 10.0.0.100 --ingress-vip 10.0.0.101
  formwork cluster set prod --control-planes 5
  formwork cluster enrol prod          # prints the command to run on each host
  formwork cluster show prod
  formwork cluster install prod --wait
  formwork cluster operations prod --wait
  formwork cluster upgrade prod --to 1.34 --dry-run
  formwork cluster upgrade prod --to 1.34 --wait
  formwork cluster rotate prod all --wait
  formwork cluster load-image prod shop.tar
  formwork cluster images prod
  formwork cluster unload-image prod shop:1.0
  formwork cluster support-bundle prod
  formwork cluster cancel prod
  formwork cluster resume prod
  formwork cluster export prod > cluster.yaml
  formwork cluster attach --kubeconfig old.kubeconfig
  formwork cluster detach old
  formwork cluster reset prod
  formwork cluster delete prod --yes
  formwork cluster undelete prod
  formwork cluster adopt --url https://10.0.0.5:8090 --ca-pin sha256:PIN --token TOKEN")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
struct Confirmed {
    /// The cluster's name or id
    cluster: String,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Define a cluster, and an infra-env for its hosts
    Create {
        name: String,
        /// 1.x for Kubernetes, 4.x for OpenShift or OKD [default: the server's newest Kubernetes release]
        #[arg(long)]
        version: Option<String>,
        /// x86_64, arm64, ppc64le or s390x [default: the release's, else x86_64]
        #[arg(long)]
        architecture: Option<Architecture>,
        #[command(flatten)]
        settings: Box<Settings>,
    },
    /// Change a cluster. A running Kubernetes cluster follows
    Set {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        settings: Box<Settings>,
        /// Show what would change and which nodes would restart, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Show all clusters
    List,
    /// Show a cluster: what stands in its way, its hosts and its operators
    Show(Which),
    /// Print a cluster as a cluster.yaml, for `formwork apply`. Its pull secret is left out
    Export(Which),
    /// Print how hosts join a cluster: the command to run on them, or for OpenShift the ISO to boot them from
    Enrol {
        #[command(flatten)]
        which: Which,
        /// Print the bare agent's command, for hosts that have formwork and their own way to keep it running
        #[arg(long)]
        bare: bool,
    },
    /// Install a cluster that is ready
    Install {
        #[command(flatten)]
        which: Which,
        /// Show progress until it is installed; also wait for it to become ready first
        #[arg(long)]
        wait: bool,
    },
    /// Show a running cluster's joins, removals, drains, reboots and changes, and what each waits for
    Operations {
        #[command(flatten)]
        which: Which,
        /// First wait until the cluster has the settings and manifests that it was given, and fail if it refuses them
        #[arg(long)]
        wait: bool,
    },
    /// Take a Kubernetes cluster to a newer release, through each minor version between
    Upgrade(renewal::Upgrade),
    /// Renew a Kubernetes cluster's keys, while it serves
    Rotate(renewal::Rotate),
    /// Put an archive of container images on every node, and on each that joins later
    LoadImage {
        /// The cluster's name or id
        cluster: String,
        /// As `docker save` or `podman save` writes it, plain or gzipped
        file: std::path::PathBuf,
    },
    /// Show the archives that were loaded, and how many nodes have each
    Images(Which),
    /// Drop an archive, so that nodes may forget its images
    UnloadImage {
        /// The cluster's name or id
        cluster: String,
        /// The archive's number, or the name of an image in it
        image: String,
    },
    /// Collect the diagnosis and every node's logs, state and configuration in one file, with no secret
    SupportBundle {
        #[command(flatten)]
        which: Which,
        /// Where to write it [default: NAME-support-TIME.tar.gz]
        #[arg(long)]
        file: Option<std::path::PathBuf>,
    },
    /// Stop a running operation, and undo what it has done so far
    Cancel {
        #[command(flatten)]
        which: Which,
        /// Its id [default: the only one that is running]
        #[arg(long, value_name = "ID")]
        operation: Option<u32>,
    },
    /// Go on with an upgrade, a rotation or settings that have stopped, were taken back or were cancelled
    Resume(Which),
    /// Have the server mirror the operators of any running cluster
    Attach(attach::Args),
    /// Stop mirroring, and delete the kubeconfig from the server
    Detach(Which),
    /// Undo an install, finished or not, and return the hosts to discovery
    Reset(Confirmed),
    /// Make the server forget a cluster and its hosts. An installed cluster goes on running
    Delete(Confirmed),
    /// Bring back a deleted cluster whose record is still kept
    Undelete {
        /// The cluster's name or id
        cluster: String,
    },
    /// Hand this machine's running cluster to another server. Run it as root on a control-plane node
    Adopt {
        /// Where this machine's agent keeps its files
        #[arg(long, value_name = "DIR", default_value = formwork_agent::DEFAULT_STATE_DIR)]
        state_dir: std::path::PathBuf,
    },
}

pub fn run(Args { action, output, connection }: Args) -> Result<()> {
    connection.with(async |client| match action {
        Action::Create { name, version, architecture, settings } => {
            let cluster = create(client, name, version, architecture, &settings).await?;
            let Cluster { name, id, openshift_version: version, .. } = &cluster;
            output.show(&cluster, || {
                format!(
                    "Created {name} ({id}), version {version}.\nAdd its hosts with `formwork cluster enrol {name}`."
                )
            })
        }
        Action::Set { which, settings, dry_run } => {
            let Cluster { id, name, .. } = fetch(client, which.name()).await?;
            let mut wanted = settings.wanted(name)?;
            wanted.definition.infra_env = Some(false);
            let mode = Mode::of(dry_run);
            let applied =
                wanted.places.require_accepted(definition::change(client, id, &wanted.definition, mode).await)?;
            let account = apply::account(std::slice::from_ref(&applied), mode);
            if dry_run {
                return output.show(&applied, || account);
            }
            let cluster = fetch_to_show(client, Some(&id.to_string()), output).await?;
            let members = super::host::members_of(client, &cluster).await;
            output.show(&cluster, || sections([account, show::details(&cluster, &members)]))
        }
        Action::List => {
            let clusters: Vec<Cluster> = client.get("/v2/clusters").await?;
            output.show(&clusters, || show::listing(&clusters))
        }
        Action::Show(which) => {
            let cluster = fetch_to_show(client, which.name(), output).await?;
            let members = super::host::members_of(client, &cluster).await;
            output.show(&cluster, || show::details(&cluster, &members))
        }
        Action::Export(which) => {
            let id = lookup::cluster(client, which.name()).await?;
            let definition: Definition = client.get(&format!("/clusters/{id}/v1/admin/cluster/definition")).await?;
            let hint = "# To create another cluster from this, add `pull_secret: {file: PATH}` under `cluster`.\n";
            let traits = definition.cluster.version.as_deref().and_then(traits_of);
            let hint = if traits.is_none_or(|traits| traits.needs_pull_secret) { hint } else { "" };
            let yaml = formwork_core::yaml::to_string(&definition)?;
            output.show(&definition, || format!("{hint}{}", yaml.trim_end()))
        }
        Action::Enrol { which, bare } => {
            let cluster = fetch(client, which.name()).await?;
            let enrolment = enrolment(client, &cluster).await?;
            if boots_an_image(&cluster) {
                let path = format!("/v2/infra-envs/{}/downloads/image-url", enrolment.infra_env_id);
                let image: PresignedUrl = client.get(&path).await?;
                if !output.is_json() {
                    eprintln!("Boot each host from this ISO. It holds the pull secret, so keep the link to yourself.");
                }
                return output.show(&image, || &image.url);
            }
            let program = Some(client.get::<Program>("/program.json").await?);
            let program = program.filter(|it| it.architecture == cluster.cpu_architecture);
            let command = match bare {
                true => shlex::try_join(agent_command(&enrolment).iter().map(String::as_str))?,
                false => paste::agent(program.as_ref(), &enrolment),
            };
            if !output.is_json() {
                eprintln!("Run this as root on each host. It holds a token, so keep it to yourself.");
                if program.is_none() {
                    eprintln!("Each needs a formwork built for {} first.", cluster.cpu_architecture);
                }
                if paste::is_loopback(&enrolment.url) {
                    eprintln!(
                        "Only this machine can reach the server: for others, start it with --listen 0.0.0.0:8090."
                    );
                }
            }
            output.show(&enrolment, || command)
        }
        Action::Install { which, wait } => {
            let id = install(client, fetch(client, which.name()).await?, wait).await?.id;
            let cluster = fetch_to_show(client, Some(&id.to_string()), output).await?;
            let name = &cluster.name;
            output.show(&cluster, || match cluster.status == ClusterStatus::Installed {
                true => format!("{name} is installed. Get its kubeconfig with `formwork kubeconfig {name}`."),
                false => format!("{name} is being installed. Follow it with `formwork cluster install {name} --wait`."),
            })
        }
        Action::Operations { which, wait } => {
            let cluster = Operations::of(client, lookup::cluster(client, which.name()).await?);
            let all = if wait { cluster.until_followed().await? } else { cluster.list().await? };
            output.show(&all, || operations::listing(&all))
        }
        Action::Upgrade(wanted) => renewal::upgrade(client, wanted, output).await,
        Action::Rotate(wanted) => renewal::rotate(client, wanted, output).await,
        Action::LoadImage { cluster, file } => {
            images::load(Api::of(client, Some(&cluster)).await?, &file, output).await
        }
        Action::Images(which) => images::list(Api::of(client, which.name()).await?, output).await,
        Action::SupportBundle { which, file } => {
            let cluster = fetch_to_show(client, which.name(), output).await?;
            support::download(Api { client, id: cluster.id }, &cluster.name, file, output).await
        }
        Action::UnloadImage { cluster, image } => {
            images::unload(Api::of(client, Some(&cluster)).await?, &image, output).await
        }
        Action::Undelete { cluster } => adoption::undelete(client, &cluster, output).await,
        Action::Adopt { state_dir } => adoption::adopt(client, &state_dir, output).await,
        Action::Cancel { which, operation } => {
            let ended = Operations::of(client, lookup::cluster(client, which.name()).await?).cancel(operation).await?;
            output.show(&ended, || operations::account(&ended))
        }
        Action::Resume(which) => {
            let all = Operations::of(client, lookup::cluster(client, which.name()).await?).resume().await?;
            output.show(&all, || operations::listing(&all))
        }
        Action::Attach(args) => {
            let (name, attachment) = attach::run(client, args).await?;
            let count = attachment.operators;
            let server = &attachment.server;
            output.show(&attachment, || {
                format!("{name} mirrors the {count} operators of {server}.\nTry `formwork diagnose --cluster {name}`.")
            })
        }
        Action::Detach(which) => {
            let cluster = fetch_to_show(client, which.name(), output).await?;
            client.send(client.request(Method::DELETE, &attach::path(cluster.id))).await?;
            output.show(&cluster, || format!("The operators of {} are no longer mirrored.", cluster.name))
        }
        Action::Reset(confirmed) => {
            let before = confirmed.ask(client, "Erase all that is installed, with its data, from the hosts of").await?;
            let cluster = reset(client, &before).await?;
            let done = format!("{} is reset, and its hosts are returning to discovery.", cluster.name);
            let kept = if !boots_an_image(&cluster) {
                format!(
                    "A node that is off is erased when it next starts.\n{}",
                    kept_snapshot("Each control-plane node")
                )
            } else {
                String::new()
            };
            output.show(&cluster, || sections([done, kept]))
        }
        Action::Delete(confirmed) => {
            let cluster = confirmed.ask(client, "Delete the record, the hosts and the credentials of").await?;
            delete(client, cluster.id).await?;
            output.show(&cluster, || {
                format!("Deleted {0}. `formwork cluster undelete {0}` undoes that for a while.", cluster.name)
            })
        }
    })
}

impl Confirmed {
    async fn ask(&self, client: &Client, question: &str) -> Result<Cluster> {
        let cluster = fetch(client, Some(&self.cluster)).await?;
        confirm(self.yes, &format!("{question} {} ({})", cluster.name, cluster.status))?;
        Ok(cluster)
    }
}

/// Only a request that names it erases an installed cluster.
async fn reset(client: &Client, cluster: &Cluster) -> Result<Cluster> {
    let id = cluster.id;
    if cluster.status != ClusterStatus::Installed {
        return Ok(client.read(client.request(Method::POST, &format!("/v2/clusters/{id}/actions/reset"))).await?);
    }
    let request = client.request(Method::POST, &format!("/clusters/{id}/v1/admin/cluster/reset"));
    client.send(request.json(&ResetRequest { name: cluster.name.clone() })).await?;
    Ok(client.get(&format!("/v2/clusters/{id}")).await?)
}

/// Where the node that `who` names leaves its data when it is erased.
pub fn kept_snapshot(who: &str) -> String {
    format!(
        "{who} keeps etcd's last snapshot, with the cluster's keys, under {}/kept\n\
         (or in its own --state-dir). `formwork events` names the directory. Delete it before the machine changes hands.",
        formwork_agent::DEFAULT_STATE_DIR
    )
}

fn traits_of(version: &str) -> Option<&'static Traits> {
    version.parse::<Version>().ok().map(|version| version.traits())
}

/// Whether its hosts boot a discovery image and have their disks written. So do those of an imported cluster, which may
/// have no version.
fn boots_an_image(cluster: &Cluster) -> bool {
    traits_of(&cluster.openshift_version).is_none_or(Traits::writes_system)
}

/// The cluster with this name or id, with its hosts but without their reports of each other.
pub async fn fetch(client: &Client, wanted: Option<&str>) -> Result<Cluster> {
    Ok(client.get(&progress::brief_path(lookup::cluster(client, wanted).await?)).await?)
}

/// The cluster with this name or id, to be printed. JSON has its hosts' reports of each other too.
pub async fn fetch_to_show(client: &Client, wanted: Option<&str>, output: Output) -> Result<Cluster> {
    match output.is_json() {
        true => Ok(client.get(&format!("/v2/clusters/{}", lookup::cluster(client, wanted).await?)).await?),
        false => fetch(client, wanted).await,
    }
}

async fn create(
    client: &Client,
    name: String,
    version: Option<String>,
    architecture: Option<Architecture>,
    settings: &Settings,
) -> Result<Cluster> {
    let mut wanted = settings.wanted(name.clone())?;
    wanted.definition.cluster.version = version;
    wanted.definition.cluster.architecture = architecture;
    let applied = match definition::create(client, &wanted.definition, Mode::Apply).await {
        Err(error) if error.status() == Some(StatusCode::CONFLICT) => {
            bail!("{error}: change it with `formwork cluster set {name}`")
        }
        reply => wanted.places.require_accepted(reply)?,
    };
    let id = applied.cluster_id.context("the server did not say which cluster it created")?;
    Ok(client.get(&format!("/v2/clusters/{id}")).await?)
}

async fn infra_envs(client: &Client, id: ClusterId) -> Result<Vec<InfraEnv>> {
    Ok(client.get(&format!("/v2/infra-envs?cluster_id={id}")).await?)
}

async fn create_infra_env(client: &Client, cluster: &Cluster) -> Result<InfraEnv> {
    let settings = InfraEnvSettings::default();
    let cpu_architecture = Some(cluster.cpu_architecture).filter(|found| *found != Architecture::Multi);
    let request =
        InfraEnvCreate { name: cluster.name.clone(), cluster_id: Some(cluster.id), cpu_architecture, settings };
    match client.post("/v2/infra-envs?unique=true", &request).await {
        // Another command has just made it.
        Err(error) if error.status() == Some(StatusCode::CONFLICT) => {
            infra_envs(client, cluster.id).await?.into_iter().next().ok_or(error.into())
        }
        outcome => Ok(outcome?),
    }
}

/// How agents join a cluster's first infra-env, which is made if there is none.
pub async fn enrolment(client: &Client, cluster: &Cluster) -> Result<Enrolment> {
    let infra_env = match infra_envs(client, cluster.id).await?.into_iter().next() {
        Some(first) => first,
        None => create_infra_env(client, cluster).await?,
    };
    Ok(client.get(&format!("/v1/admin/infra-envs/{}/enrolment", infra_env.id)).await?)
}

pub fn agent_command(enrolment: &Enrolment) -> Vec<String> {
    ["formwork".to_owned(), "agent".to_owned()].into_iter().chain(paste::agent_flags(enrolment)).collect()
}

/// Whether a cluster is still short of `ready`.
pub fn is_unready(cluster: &Cluster) -> bool {
    matches!(cluster.status, ClusterStatus::Insufficient | ClusterStatus::PendingForInput)
}

pub fn is_before_install(cluster: &Cluster) -> bool {
    is_unready(cluster) || cluster.status == ClusterStatus::Ready
}

/// How many of its hosts have sent their inventory.
pub fn described_hosts(cluster: &Cluster) -> usize {
    cluster.hosts.iter().filter(|host| host.inventory.is_some()).count()
}

/// Starts the install, unless it has been started.
pub async fn start_install(client: &Client, cluster: Cluster) -> Result<Cluster> {
    if progress::is_installing(cluster.status) || cluster.status == ClusterStatus::Installed {
        return Ok(cluster);
    }
    let account = progress::account(&cluster);
    ensure!(cluster.status == ClusterStatus::Ready, "{} is not ready to install: {account}", cluster.name);
    let request = client.request(Method::POST, &format!("/v2/clusters/{}/actions/install", cluster.id));
    Ok(client.read(request).await?)
}

async fn install(client: &Client, cluster: Cluster, wait: bool) -> Result<Cluster> {
    if !wait {
        erasures(&cluster).iter().for_each(|line| eprintln!("{}", printable(line)));
        return start_install(client, cluster).await;
    }
    install_when_ready(client, cluster, &mut Progress::new()).await
}

pub async fn install_when_ready(client: &Client, cluster: Cluster, progress: &mut Progress) -> Result<Cluster> {
    if is_unready(&cluster) {
        progress.note(&format!("waiting for {} to be ready: {}", cluster.name, progress::account(&cluster)));
    }
    let ready = progress.follow(client, cluster.id, |cluster| !is_unready(cluster)).await?;
    erasures(&ready).iter().for_each(|line| progress.note(line));
    start_install(client, ready).await?;
    progress.until_installed(client, cluster.id).await
}

async fn delete(client: &Client, id: ClusterId) -> Result<()> {
    let infra_envs = infra_envs(client, id).await?;
    let paths = infra_envs.iter().map(|infra_env| format!("/v2/infra-envs/{}", infra_env.id));
    for path in [format!("/v2/clusters/{id}")].into_iter().chain(paths) {
        client.send(client.request(Method::DELETE, &path)).await?;
    }
    Ok(())
}
