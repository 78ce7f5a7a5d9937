//! The Kubernetes releases that the server holds, and their place in the catalog.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use formwork_api::{release::Release, vocabulary::Architecture};
use formwork_bundle::Shelf;
use formwork_core::{
    catalog::{Catalog, ReleaseImage},
    cluster::Cluster,
};
use parking_lot::RwLock;

use crate::error::{Error, Result};

pub struct Releases {
    shelf: Shelf,
    held: RwLock<Vec<Release>>,
    /// OpenShift's releases and images, from the settings.
    configured: Catalog,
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

impl Releases {
    pub fn open(data_dir: &Path, configured: Catalog) -> anyhow::Result<Self> {
        let shelf = Shelf::open(data_dir.join("releases"))?;
        Ok(Self { held: RwLock::new(shelf.list()?), shelf, configured })
    }

    pub fn list(&self) -> Vec<Release> {
        self.held.read().clone()
    }

    pub fn catalog(&self) -> Catalog {
        let mut catalog = self.configured.clone();
        catalog.releases.extend(self.held.read().iter().filter_map(ReleaseImage::kubernetes));
        catalog
    }

    /// The release that a Kubernetes cluster is installed from.
    pub fn of(&self, cluster: &Cluster) -> Result<Release> {
        let found = self.held.read().iter().find(|release| is_of(release, cluster)).cloned();
        found.ok_or_else(|| {
            Error::conflict(format!(
                "the server no longer has release {}: add it with `formwork release add`",
                cluster.version
            ))
        })
    }

    pub fn path_of(&self, release: &Release, file: &str) -> Option<PathBuf> {
        self.shelf.path_of(release, file)
    }

    /// Blocks.
    pub fn add(&self, bundle: impl Read) -> Result<Release> {
        let release = self.shelf.add(bundle)?;
        self.reread().map(|()| release)
    }

    /// Blocks.
    pub fn remove(&self, version: &str, architecture: Architecture) -> Result<()> {
        self.shelf.remove(version, architecture)?;
        self.reread()
    }

    fn reread(&self) -> Result<()> {
        let mut held = self.held.write();
        *held = self.shelf.list()?;
        Ok(())
    }
}

pub fn is_of(release: &Release, cluster: &Cluster) -> bool {
    release.version == cluster.version.as_str() && release.architecture.canonical() == cluster.architecture
}
