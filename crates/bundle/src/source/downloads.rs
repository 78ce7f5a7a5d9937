//! A release from the makers' own downloads, each checked against the checksum published beside it.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use formwork_api::vocabulary::Architecture;
use formwork_client::reqwest;

use super::{Versions, Wanted, from_directory};
use crate::{
    Contents,
    parts::{self, Part},
};

const KUBERNETES: &str = "dl.k8s.io/release";
const KUBERNETES_PROGRAMS: [&str; 6] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "kubectl"];

/// One file on a project's GitHub releases page. In names, `{v}` is the version and `{arch}` Go's architecture.
struct Asset {
    part: Part,
    repository: &'static str,
    file: &'static str,
    checksums: &'static str,
    /// The folder that an archive's files go in, or the path of a bare program.
    place: &'static str,
}

const ASSETS: [Asset; 6] = [
    Asset {
        part: parts::ETCD,
        repository: "etcd-io/etcd",
        file: "etcd-v{v}-linux-{arch}.tar.gz",
        checksums: "SHA256SUMS",
        place: "bin",
    },
    Asset {
        part: parts::CONTAINERD,
        repository: "containerd/containerd",
        file: "containerd-static-{v}-linux-{arch}.tar.gz",
        checksums: "containerd-static-{v}-linux-{arch}.tar.gz.sha256sum",
        place: "bin",
    },
    Asset {
        part: parts::RUNC,
        repository: "opencontainers/runc",
        file: "runc.{arch}",
        checksums: "runc.sha256sum",
        place: "bin/runc",
    },
    Asset {
        part: parts::CNI_PLUGINS,
        repository: "containernetworking/plugins",
        file: "cni-plugins-linux-{arch}-v{v}.tgz",
        checksums: "cni-plugins-linux-{arch}-v{v}.tgz.sha256",
        place: "cni",
    },
    Asset {
        part: parts::COREDNS,
        repository: "coredns/coredns",
        file: "coredns_{v}_linux_{arch}.tgz",
        checksums: "coredns_{v}_linux_{arch}.tgz.sha256",
        place: "bin",
    },
    Asset {
        part: parts::TRAEFIK,
        repository: "traefik/traefik",
        file: "traefik_v{v}_linux_{arch}.tar.gz",
        checksums: "traefik_v{v}_checksums.txt",
        place: "bin",
    },
];

/// `chosen` replaces default versions. A mirror has `https://HOST/PATH` at `MIRROR/HOST/PATH`.
/// The files stay in `scratch`, which must outlive the result.
pub fn from_downloads(
    wanted: &Wanted,
    chosen: &Versions,
    architecture: Architecture,
    mirror: Option<&str>,
    scratch: &Path,
    progress: &dyn Fn(&str),
) -> Result<Contents> {
    let arch = if architecture == Architecture::X86_64 { "amd64" } else { architecture.canonical().as_str() };
    let base = mirror.map_or("https://".into(), |url| format!("{}/", url.trim().trim_end_matches('/')));
    let http = formwork_client::http_builder().read_timeout(Duration::from_secs(60)).build()?;
    let site = Site { http, base, progress };
    for folder in ["bin", "cni"] {
        fs::create_dir_all(scratch.join(folder))?;
    }
    let versions = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let kubernetes = site.resolve(wanted).await?;
        let mut versions = Versions::from([("kubernetes".into(), kubernetes.clone())]);
        for Asset { part, .. } in &ASSETS {
            versions.insert(part.name.into(), chosen.get(part.name).map_or(part.default, String::as_str).into());
        }
        parts::ensure_workable(&versions)?;
        for program in KUBERNETES_PROGRAMS {
            let folder = format!("{KUBERNETES}/v{kubernetes}/bin/linux/{arch}");
            site.download(&folder, program, &format!("{program}.sha256"), &scratch.join("bin").join(program)).await?;
        }
        for asset in &ASSETS {
            let version = &versions[asset.part.name];
            let folder = format!("github.com/{}/releases/download/v{version}", asset.repository);
            let [file, checksums] =
                [asset.file, asset.checksums].map(|name| name.replace("{v}", version).replace("{arch}", arch));
            let place = scratch.join(asset.place);
            if place.is_dir() {
                let archive = scratch.join(asset.part.name).with_extension("tgz");
                site.download(&folder, &file, &checksums, &archive).await?;
                flatten(&archive, &place).with_context(|| format!("cannot unpack {file}"))?;
            } else {
                site.download(&folder, &file, &checksums, &place).await?;
            }
        }
        anyhow::Ok(versions)
    })?;
    from_directory(scratch, &versions)
}

struct Site<'a> {
    http: reqwest::Client,
    base: String,
    progress: &'a dyn Fn(&str),
}

impl Site<'_> {
    async fn get(&self, path: &str) -> Result<reqwest::Response> {
        let reply = self.http.get(format!("{}{path}", self.base)).send().await;
        // A mirror's address may hold a password.
        let reply = reply.and_then(reqwest::Response::error_for_status).map_err(reqwest::Error::without_url);
        reply.with_context(|| format!("cannot download {path}"))
    }

    async fn resolve(&self, wanted: &Wanted) -> Result<String> {
        if wanted.is_exact() {
            return Ok(wanted.to_string());
        }
        let path = format!("{KUBERNETES}/stable-{wanted}.txt");
        let newest = self.get(&path).await?.text().await?.parse::<Wanted>().ok();
        let newest = newest.filter(|newest| newest.is_exact() && wanted.matches(&newest.0));
        Ok(newest.with_context(|| format!("{path} does not name a patch of {wanted}"))?.0)
    }

    async fn download(&self, folder: &str, file: &str, checksums: &str, to: &Path) -> Result<()> {
        (self.progress)(&format!("downloading {file}"));
        let list = self.get(&format!("{folder}/{checksums}")).await?.text().await?;
        let published = checksum_in(&list, file).with_context(|| format!("{checksums} has no checksum for {file}"))?;
        let mut reply = self.get(&format!("{folder}/{file}")).await?;
        let mut out = create(to)?;
        let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
        let broken = || format!("the download of {file} broke off");
        while let Some(chunk) = reply.chunk().await.map_err(reqwest::Error::without_url).with_context(broken)? {
            digest.update(&chunk);
            out.write_all(&chunk)?;
        }
        let found = hex::encode(digest.finish());
        ensure!(
            found.eq_ignore_ascii_case(published),
            "{file} has the checksum {found}, not the published {published}"
        );
        Ok(())
    }
}

/// Reads a lone checksum or `sha256sum`'s lines, which may be inside a PGP signature.
fn checksum_in<'a>(list: &'a str, file: &str) -> Option<&'a str> {
    list.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let checksum = words.next().filter(|word| word.len() == 64)?;
        words.next().is_none_or(|name| name.rsplit(['/', '*']).next() == Some(file)).then_some(checksum)
    })
}

/// Puts an archive's regular files side by side in `into`.
fn flatten(archive: &Path, into: &Path) -> Result<()> {
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?)).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.file_name().map(ToOwned::to_owned);
        if let Some(name) = name.filter(|_| entry.header().entry_type().is_file()) {
            io::copy(&mut entry, &mut create(&into.join(name))?)?;
        }
    }
    Ok(())
}

fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o755).open(path)
}
