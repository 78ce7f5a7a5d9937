//! Fetches the release files that this node's role needs, each checked against the spec's checksum before it gets
//! its name.
//!
//! Every file that is safely on the disk is also in the stock, under its checksum. The programs in use are links to
//! those, so a node changes to a release that it has, or back to its previous one, in a moment and without the server.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Read,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use formwork_api::{
    node::{add_ons::AddOn, programs::Part},
    release::{Release, ReleaseFile},
};
use ring::digest::{self, SHA256};
use tokio::{
    io::{AsyncWriteExt, BufWriter},
    time::{sleep, timeout},
};

use super::{CurrentNode, Node};
use crate::{
    Complaint, blocking,
    server::Server,
    state::{self, RUN_DIR, StateDir, names_in},
};

const STEP: &str = "fetch the release";
const STALL: Duration = Duration::from_secs(30);
/// Some builds of a Go program need no library, and are still started by this.
pub const LOADER: &str =
    if cfg!(target_arch = "aarch64") { "/lib/ld-linux-aarch64.so.1" } else { "/lib64/ld-linux-x86-64.so.2" };
const STOCK: &str = "release/stock";

/// In the order in which they are first used.
const PROGRAMS: &[(&str, bool)] = &[
    ("etcd", true),
    ("kube-apiserver", true),
    ("containerd-shim-runc-v2", false),
    ("runc", false),
    ("ctr", false),
    ("containerd", false),
    ("kube-controller-manager", true),
    ("kube-scheduler", true),
    ("kubelet", false),
    ("kube-proxy", false),
    ("coredns", false),
];
/// For an administrator on a control plane. Not every release has them.
const ETCD_TOOLS: &[&str] = &["bin/etcdctl", "bin/etcdutl"];
const PLUGINS: &[&str] = &["cni/ptp", "cni/host-local", "cni/loopback", "cni/portmap"];

#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub release: &'a Release,
    pub file: &'a ReleaseFile,
}

/// Libraries come before the programs that load them, and network plugins before containerd. A node whose network
/// the user supplies gets every plugin, since the user's may build on them.
pub fn needed<'a>(
    release_of: impl Fn(Part) -> &'a Release,
    control_plane: bool,
    own_network: bool,
) -> Result<Vec<Wanted<'a>>> {
    let named = |path: &str| {
        let release = release_of(Part::of_file(path));
        let file = release.file(path).with_context(|| format!("the release {} has no {path}", release.version))?;
        anyhow::Ok(Wanted { release, file })
    };
    let release = release_of(Part::Node);
    let under = |folder: &'static str| {
        release.files.iter().filter(move |file| file.path.starts_with(folder)).map(|file| Wanted { release, file })
    };
    let mut files: Vec<Wanted<'a>> = under("lib/").collect();
    for (program, _) in PROGRAMS.iter().filter(|(_, control_plane_only)| control_plane || !control_plane_only) {
        match *program {
            "containerd" if own_network => {
                files.extend(PLUGINS.iter().map(|path| named(path)).collect::<Result<Vec<_>>>()?)
            }
            "containerd" => files.extend(under("cni/")),
            _ => {}
        }
        files.push(named(&format!("bin/{program}"))?);
    }
    if control_plane {
        files.extend(ETCD_TOOLS.iter().flat_map(|path| named(path)));
    }
    for ReleaseFile { path, .. } in files.iter().map(|wanted| wanted.file) {
        let plain = |name: &str| !name.is_empty() && !name.starts_with('.') && !name.contains('/');
        ensure!(
            path.split_once('/').is_some_and(|(_, name)| plain(name)),
            "the release has a file at the odd path {path:?}"
        );
    }
    Ok(files)
}

fn place_in_stock(state: &StateDir, file: &ReleaseFile) -> String {
    state.path(&format!("{STOCK}/{}", file.sha256.replace(|c: char| !c.is_ascii_hexdigit(), "_")))
}

/// Where the stock has the file, if it does.
pub fn in_stock(state: &StateDir, file: &ReleaseFile) -> Option<String> {
    let place = place_in_stock(state, file);
    fs::metadata(&place).is_ok_and(|found| found.len() == file.size).then_some(place)
}

/// Makes `to` another name of `from`, at once.
fn link(from: &str, to: &str) -> Result<()> {
    let identity = |path: &str| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    if identity(from) == identity(to) {
        return Ok(());
    }
    let draft = state::draft_of(Path::new(to));
    state::private_dir(draft.parent().context("a file needs a directory")?)?;
    state::remove(&draft)?;
    fs::hard_link(from, &draft).and_then(|()| fs::rename(&draft, to)).with_context(|| format!("cannot write {to}"))
}

async fn add_to_stock(state: &StateDir, file: &ReleaseFile, path: &str) -> Result<()> {
    let place = place_in_stock(state, file);
    let path = path.to_owned();
    blocking(move || {
        File::open(&path)?.sync_all()?;
        link(&path, &place)
    })
    .await
}

/// Sees to it that the stock has the file, whole in every byte. Gives its place there.
pub async fn stock_up(state: &StateDir, server: &Server, wanted: Wanted<'_>) -> Result<String> {
    let place = place_in_stock(state, wanted.file);
    if in_stock(state, wanted.file).is_none() || !matches(&place, wanted.file).await {
        state::private_dir(state.path(STOCK))?;
        let folder = tempfile::tempdir_in(state.path(STOCK))?;
        let arrival = folder.path().join("file");
        download(server, wanted, &arrival).await?;
        add_to_stock(state, wanted.file, &arrival.to_string_lossy()).await?;
    }
    Ok(place)
}

/// A worker that is promoted fetches the programs of the control plane.
pub async fn run(current: CurrentNode, server: Arc<Server>) {
    let inputs = |node: &Node| {
        let cluster = &node.spec.cluster;
        (
            cluster.release.clone(),
            cluster.other_releases.clone(),
            node.spec.programs.versions.clone(),
            node.me.control_plane,
            runs_traefik(node),
        )
    };
    current.rerun_on_change(inputs, |node| fetch(node, server.clone())).await;
}

async fn fetch(node: Arc<Node>, server: Arc<Server>) {
    let has_own_network = node.spec.cluster.overlay.is_some();
    let files = match needed(|part| node.spec.release_of(part), node.me.control_plane, has_own_network) {
        Ok(files) => files,
        Err(error) => return node.fail(STEP, format!("{error:#}")),
    };
    let path_of = |file: &ReleaseFile| node.state.path(&format!("release/{}", file.path));
    for (number, &wanted) in files.iter().enumerate() {
        let file = wanted.file;
        let path = path_of(file);
        if let Some(stocked) = in_stock(&node.state, file) {
            node.retry(STEP, || async { link(&stocked, &path) }).await;
        } else if !matches(&path, file).await {
            let doing = format!("fetching {} ({} of {})", file.path, number + 1, files.len());
            node.note_ready(|ready| ready.fetching = Some(doing));
            node.retry(STEP, || download_when_reachable(&server, wanted, &path)).await;
        }
        node.note_ready(|ready| drop(ready.files.insert(file.path.clone(), file.sha256.clone())));
    }
    node.note_ready(|ready| ready.fetching = None);

    // The services need not wait for the disk. Until a file is in the stock, every start checks it again.
    for file in files.iter().map(|wanted| wanted.file).filter(|file| in_stock(&node.state, file).is_none()) {
        let path = path_of(file);
        node.retry(STEP, || add_to_stock(&node.state, file, &path)).await;
    }
    node.note_ready(|ready| ready.release_synced = true);
    Complaint::default().note("remove the files of earlier releases", clear_stock(&node));
    let _ = node.ready.subscribe().wait_for(|ready| ready.installed).await;
    let fetch_the_rest = async {
        let release = &node.spec.cluster.release;
        if let Some(file) = release.traefik().filter(|_| runs_traefik(&node)) {
            node.retry("provide Traefik", || offer_to_pods(&node, &server, Wanted { release, file })).await;
        }
        if node.me.control_plane {
            keep_whole_release(&node, &server).await;
        }
    };
    tokio::join!(fetch_the_rest, put_back_deleted(&node, &server, &files));
}

/// No probe would miss runc or a network plugin, which run only while a pod starts or stops. Never returns.
async fn put_back_deleted(node: &Node, server: &Server, files: &[Wanted<'_>]) {
    let mut complaint = Complaint::default();
    loop {
        sleep(Duration::from_secs(10)).await;
        for &wanted in files {
            let path = node.state.path(&format!("release/{}", wanted.file.path));
            if !Path::new(&path).exists() {
                let put_back = async { link(&stock_up(&node.state, server, wanted).await?, &path) };
                if complaint.note("put back a deleted program", put_back.await).is_some() {
                    tracing::warn!("{path} was missing, and has been put back");
                }
            }
        }
    }
}

pub fn runs_traefik(node: &Node) -> bool {
    node.me.schedulable && node.spec.cluster.add_ons.has(AddOn::Ingress)
}

/// The same on every node, wherever its state directory is.
pub fn place_for_pods(file: &ReleaseFile) -> String {
    format!("{RUN_DIR}/programs/{}", file.sha256.replace(|c: char| !c.is_ascii_hexdigit(), "_"))
}

pub fn loader_for_pods() -> String {
    format!("{RUN_DIR}/programs/loader")
}

async fn offer_to_pods(node: &Node, server: &Server, wanted: Wanted<'_>) -> Result<()> {
    let stocked = match in_stock(&node.state, wanted.file) {
        Some(stocked) => stocked,
        None => stock_up(&node.state, server, wanted).await?,
    };
    fs::set_permissions(&stocked, fs::Permissions::from_mode(0o755))?;
    state::private_dir(format!("{RUN_DIR}/programs"))?;
    // A host with another C library has none, and can run only a program that needs none.
    if !Path::new(LOADER).exists() {
        state::write(loader_for_pods(), "")?;
    }
    for (source, place) in [(LOADER.into(), loader_for_pods()), (stocked, place_for_pods(wanted.file))] {
        if !Path::new(&place).exists() {
            state::remove(Path::new(&place))?;
            std::os::unix::fs::symlink::<String, _>(source, place)?;
        }
    }
    Ok(())
}

/// Files that are arriving, as for a rehearsal, are left alone for a day.
fn clear_stock(node: &Node) -> Result<()> {
    let cluster = &node.spec.cluster;
    let releases = cluster.other_releases.iter().chain([&cluster.release]);
    let kept: BTreeSet<&str> = releases.flat_map(|release| &release.files).map(|file| file.sha256.as_str()).collect();
    let now = jiff::Timestamp::now().as_second();
    for name in names_in(node.state.path(STOCK)).into_iter().filter(|name| !kept.contains(name.as_str())) {
        let path = node.state.path(&format!("{STOCK}/{name}"));
        if fs::metadata(&path).is_ok_and(|found| now - found.mtime() > 86_400) {
            state::remove(Path::new(&path))?;
        }
    }
    Ok(())
}

/// A control-plane node can then give the release to a server that adopts its cluster.
async fn keep_whole_release(node: &Node, server: &Server) {
    let release = &node.spec.cluster.release;
    let mut complaint = Complaint::default();
    for file in release.files.iter().filter(|file| in_stock(&node.state, file).is_none()) {
        let wanted = Wanted { release, file };
        while complaint.note("fetch the rest of the release", stock_up(&node.state, server, wanted).await).is_none() {
            sleep(Duration::from_secs(60)).await;
        }
    }
}

/// A server that is away is waited for, however long that takes.
async fn download_when_reachable(server: &Server, wanted: Wanted<'_>, path: &str) -> Result<()> {
    let mut complaint = Complaint::default();
    loop {
        match download(server, wanted, Path::new(path)).await {
            Err(error) if error.is::<Interrupted>() => complaint.note::<()>(STEP, Err(error)),
            outcome => return outcome.with_context(|| wanted.file.path.clone()),
        };
        sleep(Duration::from_secs(1)).await;
    }
}

async fn matches(path: &str, file: &ReleaseFile) -> bool {
    let path = path.to_owned();
    let checksum = blocking(move || {
        let mut source = File::open(path)?;
        let mut digest = digest::Context::new(&SHA256);
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = source.read(&mut buffer)? {
            digest.update(&buffer[..length]);
        }
        Ok(hex::encode(digest.finish()))
    });
    checksum.await.is_ok_and(|checksum| checksum == file.sha256)
}

/// The transfer broke off or never began, which is no fault of the release or of this host.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Interrupted(String);

async fn download(server: &Server, Wanted { release, file }: Wanted<'_>, path: &Path) -> Result<()> {
    receive(server.release_file(&release.version, &file.path), file, path).await
}

/// The file gets its name once it is whole, and has not been synced by then.
pub async fn receive(
    request: impl Future<Output = Result<formwork_client::reqwest::Response, formwork_client::Error>>,
    file: &ReleaseFile,
    path: &Path,
) -> Result<()> {
    let stalled = |_| Interrupted("the server stopped sending".into());
    let mut response = match timeout(STALL, request).await.map_err(stalled)? {
        Ok(response) => response,
        Err(error) if error.status().is_some_and(|status| status.as_u16() <= 500) => return Err(error.into()),
        Err(error) => bail!(Interrupted(error.to_string())),
    };
    state::private_dir(path.parent().context("a file needs a directory")?)?;
    let draft = state::draft_of(path);
    // It may be another name of a file in the stock, if the agent was killed as it made that link.
    state::remove(&draft)?;
    let unwritable = || format!("cannot write {}", draft.display());
    let target = tokio::fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o755).open(&draft).await;
    let mut target = BufWriter::with_capacity(1 << 19, target.with_context(unwritable)?);
    let mut digest = digest::Context::new(&SHA256);
    let mut size = 0;
    let broken = |error: formwork_client::reqwest::Error| Interrupted(error.without_url().to_string());
    while let Some(chunk) = timeout(STALL, response.chunk()).await.map_err(stalled)?.map_err(broken)? {
        size += chunk.len() as u64;
        ensure!(size <= file.size, "the server sends more than the {} bytes that it has announced", file.size);
        digest.update(&chunk);
        target.write_all(&chunk).await.with_context(unwritable)?;
    }
    target.flush().await.with_context(unwritable)?;
    // A file that is open for writing cannot be run, so it is closed here and now.
    drop(target.into_inner().into_std().await);
    let checksum = hex::encode(digest.finish());
    ensure!(
        checksum == file.sha256,
        "its checksum is {checksum}, and should be {}: give it to the server again",
        file.sha256
    );
    fs::rename(&draft, path).with_context(unwritable)
}

#[cfg(test)]
mod tests {
    use formwork_api::vocabulary::Architecture;

    use super::*;

    fn paths(extra: &str, without: &str, control_plane: bool, own_network: bool) -> Result<String> {
        let programs = PROGRAMS.iter().map(|(name, _)| format!("bin/{name}"));
        let others =
            PLUGINS.iter().chain(&["cni/bridge", "bin/kubectl"]).map(|path| path.to_string()).chain([extra.into()]);
        let files = programs.chain(others).filter(|path| path != without);
        let release = Release {
            version: "1.34.3".into(),
            architecture: Architecture::X86_64,
            components: Default::default(),
            files: files.map(|path| ReleaseFile { path, size: 1, sha256: String::new() }).collect(),
        };
        Ok(needed(|_| &release, control_plane, own_network)?
            .iter()
            .map(|it| it.file.path.as_str())
            .collect::<Vec<_>>()
            .join(" "))
    }

    #[test]
    fn a_worker_fetches_no_part_of_the_control_plane() {
        assert_eq!(
            paths("lib/libseccomp.so.2", "bin/etcd", false, true).unwrap(),
            "lib/libseccomp.so.2 bin/containerd-shim-runc-v2 bin/runc bin/ctr cni/ptp cni/host-local cni/loopback \
             cni/portmap bin/containerd bin/kubelet bin/kube-proxy bin/coredns"
        );
        assert!(paths("", "", false, false).unwrap().contains("cni/bridge"));
    }

    #[test]
    fn only_a_control_plane_fetches_etcds_tools_and_only_if_the_release_has_them() {
        assert!(paths("bin/etcdutl", "", true, true).unwrap().ends_with("bin/coredns bin/etcdutl"));
        assert!(paths("bin/etcdutl", "", false, true).unwrap().ends_with("bin/coredns"));
        assert!(paths("", "", true, true).unwrap().ends_with("bin/coredns"));
    }

    #[test]
    fn a_release_that_lacks_a_file_or_leaves_its_directory_is_refused() {
        assert_eq!(paths("", "bin/etcd", true, true).unwrap_err().to_string(), "the release 1.34.3 has no bin/etcd");
        assert!(paths("lib/../../spec.json", "", true, true).unwrap_err().to_string().contains("odd path"));
    }
}
