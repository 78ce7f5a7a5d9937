//! `formwork release`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use formwork_api::{release::Release, vocabulary::Architecture};
use formwork_bundle::{
    Contents, cache, parts,
    source::{self, COMPONENTS, Versions, Wanted},
};
use formwork_client::{Client, Method, reqwest::Body};
use tokio_util::io::ReaderStream;

use crate::{
    connection::Connection,
    output::{Output, table},
};

const RELEASES: &str = "/v1/admin/releases";

/// Manage the Kubernetes releases that the server hands to hosts
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork release add 1.34
  formwork release add 1.34 --write kubernetes.tar    # to carry across an air gap
  formwork release add --from-file kubernetes.tar
  formwork release remove 1.34.3")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a checksummed bundle of Kubernetes and all that it needs, and give it to the server
    Add(Add),
    /// Show the server's releases
    List,
    /// Delete a release from the server
    Remove {
        version: Wanted,
        /// Needed when the server has the version for several
        #[arg(long)]
        architecture: Option<Architecture>,
    },
}

#[derive(clap::Args)]
struct Add {
    /// The Kubernetes version; 1.34 means its newest patch [default: 1.34, or what the directory holds]
    #[arg(conflicts_with = "from_file")]
    version: Option<Wanted>,
    /// Take the programs from DIR or DIR/bin, CNI plugins from DIR/cni and libraries from DIR/lib
    #[arg(long, group = "source", value_name = "DIR")]
    from_dir: Option<PathBuf>,
    /// Use Debian's and conda-forge's packages, which lag behind; needs apt and micromamba, mamba or conda
    #[arg(long, group = "source", conflicts_with_all = ["mirror", "architecture", "component"])]
    from_packages: bool,
    /// Use the makers' official downloads [default]
    #[arg(long, group = "source")]
    from_downloads: bool,
    /// Upload a bundle that was made with --write
    #[arg(long, group = "source", value_name = "FILE", conflicts_with_all = ["mirror", "architecture", "component", "write"])]
    from_file: Option<PathBuf>,
    /// Download https://HOST/PATH from URL/HOST/PATH
    #[arg(long, value_name = "URL", conflicts_with = "from_dir")]
    mirror: Option<String>,
    /// Download for x86_64, arm64, ppc64le or s390x [default: this machine's]
    #[arg(long, conflicts_with = "from_dir")]
    architecture: Option<Architecture>,
    /// A component's version, such as etcd=3.5.33: the one to download, or the one that is in the directory
    #[arg(long, value_name = "NAME=VERSION", value_parser = component)]
    component: Vec<(String, String)>,
    /// Write the bundle to a file; no server is needed
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,
}

fn component(text: &str) -> Result<(String, String), String> {
    let (name, version) = text.split_once('=').ok_or("write it as NAME=VERSION, such as etcd=3.5.33")?;
    let name = name.trim();
    let version = version.trim().trim_start_matches('v');
    if !COMPONENTS.contains(&name) {
        return Err(format!("the components are {}", COMPONENTS.join(", ")));
    }
    if version.is_empty() || !version.chars().all(|c| c.is_ascii_alphanumeric() || ".-+".contains(c)) {
        return Err(format!("{version:?} is not a version"));
    }
    Ok((name.to_owned(), version.to_owned()))
}

impl Add {
    fn gather(&self, scratch: &Path) -> Result<Contents> {
        let versions: Versions = self.component.iter().cloned().collect();
        let progress = |step: &str| eprintln!("{step}");
        let default = versions.get("kubernetes").map_or(source::DEFAULT_VERSION, String::as_str);
        let wanted = self.version.clone().map_or_else(|| default.parse().map_err(anyhow::Error::msg), Ok)?;
        let contents = if let Some(dir) = &self.from_dir {
            source::from_directory(dir, &versions)?
        } else if self.from_packages {
            source::from_packages(&wanted, scratch, &progress)?
        } else {
            let architecture = self.architecture.map_or_else(source::native_architecture, Ok)?;
            source::from_downloads(&wanted, &versions, architecture, self.mirror.as_deref(), scratch, &progress)?
        };
        let found = &contents.release().version;
        ensure!(self.version.is_none() || wanted.matches(found), "these programs are Kubernetes {found}, not {wanted}");
        parts::ensure_workable(&contents.release().components)?;
        Ok(contents)
    }

    fn run(&self, connection: &Connection) -> Result<Release> {
        if let Some(file) = &self.from_file {
            return connection.with(async |client| upload(client, file).await);
        }
        if self.write.is_none() {
            // A missing server or a wrong token should show before the downloads, not after.
            connection.with(list)?;
        }
        let cache = cache::dir();
        let scratch = fs::create_dir_all(&cache).and_then(|()| tempfile::tempdir_in(&cache));
        let scratch =
            scratch.with_context(|| format!("cannot write in {}; set FORMWORK_CACHE_DIR", cache.display()))?;
        let contents = self.gather(scratch.path())?;
        let file = self.write.clone().unwrap_or_else(|| scratch.path().join("bundle.tar"));
        contents.save(&file)?;
        match self.write {
            Some(_) => Ok(contents.release().clone()),
            None => connection.with(async |client| upload(client, &file).await),
        }
    }
}

/// Gives the server a bundle file, which it checks.
pub async fn upload(client: &Client, path: &Path) -> Result<Release> {
    ensure!(!path.is_dir(), "{} is a directory: use --from-dir for that", path.display());
    let file = tokio::fs::File::open(path).await.with_context(|| format!("cannot read {}", path.display()))?;
    let body = Body::wrap_stream(ReaderStream::with_capacity(file, 1 << 20));
    let request = client.request(Method::POST, RELEASES).header("content-type", "application/octet-stream");
    Ok(client.read(request.body(body)).await?)
}

async fn list(client: &Client) -> Result<Vec<Release>> {
    Ok(client.get(RELEASES).await?)
}

async fn remove(client: &Client, wanted: &Wanted, architecture: Option<Architecture>) -> Result<Release> {
    let mut releases = list(client).await?;
    releases.retain(|r| wanted.matches(&r.version) && architecture.is_none_or(|a| a.canonical() == r.architecture));
    let release = match &releases[..] {
        [only] => only.clone(),
        [] => bail!("the server has no such release: `formwork release list` shows those it has"),
        _ => {
            bail!("{wanted} means several releases: give the whole version, or --architecture\n{}", listing(&releases))
        }
    };
    let path = format!("{RELEASES}/{}/{}", release.version, release.architecture);
    client.send(client.request(Method::DELETE, &path)).await?;
    Ok(release)
}

fn listing(releases: &[Release]) -> String {
    if releases.is_empty() {
        return "The server has no Kubernetes release. Add one with `formwork release add`.".into();
    }
    let row = |release: &Release| {
        let others = release.components.iter().filter(|(name, _)| *name != "kubernetes");
        let others: Vec<String> = others.map(|(name, version)| format!("{name} {version}")).collect();
        let size = release.files.iter().map(|file| file.size).sum::<u64>() >> 20;
        [release.version.clone(), release.architecture.to_string(), format!("{size} MiB"), others.join(", ")]
    };
    table(["KUBERNETES", "ARCHITECTURE", "SIZE", "WITH"], releases.iter().map(row))
}

pub fn run(Args { action, output, connection }: Args) -> Result<()> {
    match action {
        Action::Add(add) => {
            let release = add.run(&connection)?;
            for concern in parts::concerns(&release.components) {
                eprintln!("warning: {}", concern.message);
            }
            if release.traefik().is_none() {
                eprintln!("warning: this release has no Traefik, so its clusters serve no Ingress by themselves");
            }
            output.show(&release, || listing(std::slice::from_ref(&release)))
        }
        Action::List => {
            let releases = connection.with(list)?;
            output.show(&releases, || listing(&releases))
        }
        Action::Remove { version, architecture } => {
            let release = connection.with(async |client| remove(client, &version, architecture).await)?;
            output.show(&release, || format!("Removed Kubernetes {} for {}.", release.version, release.architecture))
        }
    }
}
