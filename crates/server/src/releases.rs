//! The Kubernetes releases that the server holds, and their place in the catalog.
//!
//! With SQLite a release is a directory under the data directory. Replicas share no disk, so there a bundle is only
//! checked in one, and its files then go into the database in pieces.

use std::{
    cmp::Reverse,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use axum::body::Body;
use formwork_api::{
    formation::Finding,
    release::{Release, ReleaseFile},
    vocabulary::{Architecture, Severity},
};
use formwork_bundle::{ReleaseStore, parts};
use formwork_core::{
    FileChange,
    catalog::{Catalog, ReleaseImage},
    model::{Cluster, ClusterState},
};
use formwork_store::Owner;
use futures_util::StreamExt;
use jiff::Timestamp;
use parking_lot::RwLock;
use tokio::{io::AsyncReadExt, sync::Mutex, task::spawn_blocking};
use tokio_util::io::ReaderStream;

use crate::{
    MIB,
    engine::{Actor, Engine},
    error::{Error, Result},
};

/// Part of the stored format.
const PIECE: u64 = 4 * MIB as u64;

pub struct Releases {
    dir: PathBuf,
    directory: ReleaseStore,
    on_disk: RwLock<Vec<Release>>,
    /// OpenShift's releases and images, from the settings and the sources that they name.
    configured: RwLock<Catalog>,
    engine: Arc<Engine>,
    /// Held while the release directory is read and the catalog made from it.
    rereading: Mutex<()>,
}

impl From<formwork_bundle::Error> for Error {
    fn from(error: formwork_bundle::Error) -> Self {
        match error {
            formwork_bundle::Error::Invalid(_) => Self::invalid("", error.to_string()),
            formwork_bundle::Error::Conflict { .. } => Self::conflict(error.to_string()),
            formwork_bundle::Error::NotFound { .. } => Self::not_found(error.to_string()),
            formwork_bundle::Error::Storage { .. } => Self::Unavailable(format!("{:#}", anyhow::Error::from(error))),
        }
    }
}

async fn blocking<T: Send + 'static>(
    directory: &ReleaseStore,
    work: impl FnOnce(ReleaseStore) -> Result<T, formwork_bundle::Error> + Send + 'static,
) -> Result<T> {
    let directory = directory.clone();
    Ok(spawn_blocking(move || work(directory)).await.map_err(anyhow::Error::from)??)
}

fn key(version: &str, architecture: Architecture) -> String {
    format!("{version}-{}", architecture.canonical())
}

/// The names of a file's pieces in the database.
fn pieces(release: &Release, file: &ReleaseFile) -> Vec<String> {
    let key = key(&release.version, release.architecture);
    (0..file.size.div_ceil(PIECE)).map(|number| format!("release/{key}/{}/{number}", file.sha256)).collect()
}

impl Releases {
    pub async fn open(data_dir: &Path, configured: Catalog, engine: Arc<Engine>) -> anyhow::Result<Self> {
        let dir = data_dir.join("releases");
        let directory = ReleaseStore::open(&dir)?;
        let on_disk = RwLock::default();
        let rereading = Mutex::default();
        let releases = Self { dir, directory, on_disk, configured: RwLock::new(configured), engine, rereading };
        releases.reread().await?;
        Ok(releases)
    }

    /// Oldest version first.
    pub fn list(&self) -> Vec<Release> {
        let mut all = self.on_disk.read().clone();
        all.extend(self.engine.server().releases.values().map(|release| Release::clone(release)));
        formwork_bundle::sort(&mut all);
        all
    }

    /// The release that a Kubernetes cluster is installed from.
    pub fn of(&self, cluster: &Cluster) -> Result<Release> {
        self.find(cluster.version.as_str(), cluster.architecture)
    }

    pub fn find(&self, version: &str, architecture: Architecture) -> Result<Release> {
        let is_meant = |it: &Release| it.version == version && it.architecture.canonical() == architecture;
        self.list().into_iter().find(is_meant).ok_or_else(|| {
            Error::conflict(format!("the server no longer has release {version}: add it with `formwork release add`"))
        })
    }

    /// The findings of a cluster's formation and of its release's parts, the worst first.
    pub fn findings(&self, state: &ClusterState, now: Timestamp) -> Vec<Finding> {
        let concerns = self.of(state.cluster()).map(|release| parts::concerns(&release.components));
        let mut all = state.formation_findings(now);
        if concerns.is_err() && state.cluster().is_managed() {
            let message = format!(
                "This server lacks the release {}, as after a restore, so no host can join. Add it with `formwork release add`.",
                state.cluster().version
            );
            all.push(Finding { code: "RELEASE_MISSING".into(), severity: Severity::Error, member: None, message });
        }
        all.extend(concerns.unwrap_or_default().into_iter().map(|concern| Finding {
            code: concern.code.into(),
            severity: Severity::Warning,
            member: None,
            message: concern.message,
        }));
        all.sort_by_key(|finding| Reverse(finding.severity));
        all
    }

    fn stored(&self, version: &str, architecture: Architecture) -> Option<Arc<Release>> {
        self.engine.server().releases.get(&key(version, architecture)).cloned()
    }

    /// The size and the content of one of a release's files.
    pub async fn read(&self, release: &Release, path: &str) -> Result<(u64, Body)> {
        let version = &release.version;
        let listed = release.files.iter().find(|file| file.path == path).zip(self.directory.path_of(release, path));
        let (file, on_disk) = listed.ok_or_else(|| Error::not_found(format!("release {version} has no such file")))?;
        if self.stored(version, release.architecture).is_some() {
            let engine = self.engine.clone();
            let read = move |name: String| {
                let engine = engine.clone();
                async move { engine.store.file(Owner::Server, &name).await?.ok_or(formwork_store::Error::Damaged(name)) }
            };
            return Ok((file.size, Body::from_stream(futures_util::stream::iter(pieces(release, file)).then(read))));
        }
        let unreadable =
            |error| Error::conflict(format!("the server cannot read {path} ({error}): add release {version} again"));
        let opened = tokio::fs::File::open(on_disk).await.map_err(unreadable)?;
        let size = opened.metadata().await.map_err(unreadable)?.len();
        Ok((size, Body::from_stream(ReaderStream::with_capacity(opened, MIB / 2))))
    }

    pub async fn add(&self, actor: &Actor, bundle: impl Read + Send + 'static) -> Result<Release> {
        let in_database = self.engine.store.is_shared() || !self.engine.server().releases.is_empty();
        let scratch = in_database.then(|| self.directory.staging()).transpose()?;
        let directory =
            scratch.as_ref().map_or_else(|| Ok(self.directory.clone()), |dir| ReleaseStore::open(dir.path()))?;
        let release = blocking(&directory, |directory| directory.add(bundle)).await?;
        if !in_database {
            self.reread().await?;
        } else if self.stored(&release.version, release.architecture).is_none() {
            self.store_files(&directory, &release).await?;
        }
        let Release { version, architecture, .. } = release.clone();
        let noted = self.engine.change_server(actor, |state, context| {
            let key = key(&version, architecture);
            if in_database && **state.releases.entry(key).or_insert_with(|| release.clone().into()) != release {
                return Err(Error::from(formwork_bundle::Error::Conflict { version, architecture }));
            }
            context.server_event("release_added", format!("Release {version} for {architecture} was added."));
            Ok(())
        });
        noted.await?;
        Ok(release)
    }

    /// Puts those of a server's data directory into the database of `engine`, which is a copy of that server's.
    pub async fn copy_into(engine: Arc<Engine>, data_dir: &Path, scratch: &Path) -> anyhow::Result<()> {
        let directory = ReleaseStore::at(&data_dir.join("releases"));
        let copy = Self::open(scratch, Catalog::default(), engine).await?;
        for release in directory.list()? {
            copy.store_files(&directory, &release).await?;
            let server = Actor::default();
            let noted = copy.engine.change_server(&server, |state, _| {
                state.releases.insert(key(&release.version, release.architecture), release.into());
                Ok::<_, Error>(())
            });
            noted.await?;
        }
        Ok(())
    }

    /// Pieces that an interrupted attempt left are written over by the next.
    async fn store_files(&self, directory: &ReleaseStore, release: &Release) -> Result<()> {
        let unreadable = |error| anyhow::Error::from(error).context(format!("cannot read from {}", self.dir.display()));
        for (file, path) in
            release.files.iter().filter_map(|file| Some((file, directory.path_of(release, &file.path)?)))
        {
            let mut opened = tokio::fs::File::open(path).await.map_err(unreadable)?;
            for name in pieces(release, file) {
                let mut content = Vec::new();
                let server = Actor::default();
                (&mut opened).take(PIECE).read_to_end(&mut content).await.map_err(unreadable)?;
                let put = self.engine.change_server(&server, |_, context| {
                    context.put_file(name, content);
                    Ok::<_, Error>(())
                });
                put.await?;
            }
        }
        Ok(())
    }

    pub async fn remove(&self, actor: &Actor, version: String, architecture: Architecture) -> Result<()> {
        if self.stored(&version, architecture).is_none() {
            let version = version.clone();
            blocking(&self.directory, move |directory| directory.remove(&version, architecture)).await?;
            self.reread().await?;
        }
        let noted = self.engine.change_server(actor, |state, context| {
            if let Some(release) = state.releases.remove(&key(&version, architecture)) {
                let names = release.files.iter().flat_map(|file| pieces(&release, file));
                context.files.extend(names.map(|name| FileChange::Delete { name }));
            }
            context.server_event("release_removed", format!("Release {version} for {architecture} was removed."));
            Ok::<_, Error>(())
        });
        noted.await.map(drop)
    }

    pub async fn set_openshift_catalog(&self, catalog: Catalog) -> Result<()> {
        *self.configured.write() = catalog;
        self.reread().await
    }

    async fn reread(&self) -> Result<()> {
        let _turn = self.rereading.lock().await;
        let mut found = blocking(&self.directory, |directory| directory.list()).await?;
        // What one replica alone has must not count.
        found.retain(|it| !self.engine.store.is_shared() && self.stored(&it.version, it.architecture).is_none());
        let mut catalog = self.configured.read().clone();
        catalog.releases.extend(found.iter().filter_map(ReleaseImage::kubernetes));
        *self.on_disk.write() = found;
        self.engine.set_catalog(Some(catalog));
        Ok(())
    }
}
