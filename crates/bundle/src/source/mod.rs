//! Where a release's programs come from: a directory, packages, or their makers' downloads.

mod directory;
mod downloads;
mod packaged;

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result};
pub use directory::from_directory;
pub use downloads::from_downloads;
use formwork_api::vocabulary::Architecture;
pub use packaged::from_packages;

pub use crate::parts::Versions;
use crate::{Contents, cache, packages, parts};

/// The Kubernetes version that is used when none is named.
pub const DEFAULT_VERSION: &str = parts::KUBERNETES.default;

/// The parts of a release that have versions of their own.
pub const COMPONENTS: [&str; 7] = ["kubernetes", "etcd", "containerd", "runc", "cni-plugins", "coredns", "traefik"];

/// A Kubernetes version to look for: `1.34` means its newest patch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted(String);

impl Wanted {
    pub fn matches(&self, version: &str) -> bool {
        version == self.0 || (!self.is_exact() && version.starts_with(&format!("{self}.")))
    }

    fn is_exact(&self) -> bool {
        crate::format::is_version(&self.0)
    }
}

impl Default for Wanted {
    fn default() -> Self {
        Self(DEFAULT_VERSION.into())
    }
}

impl FromStr for Wanted {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let wanted = Self(text.trim().trim_start_matches(['v', 'V']).to_owned());
        let usable = wanted.0.starts_with("1.") && (wanted.is_exact() || wanted.0[2..].parse::<u32>().is_ok());
        usable.then_some(wanted).ok_or("write a Kubernetes version as 1.34 or 1.34.3")
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// This machine's architecture.
pub fn native_architecture() -> Result<Architecture> {
    match std::env::consts::ARCH {
        "powerpc64" => Ok(Architecture::Ppc64le),
        other => Ok(other.parse::<Architecture>().context("Kubernetes is not built for this machine")?.canonical()),
    }
}

/// A lab's bundle, made once and then kept in the cache: from packages where this machine has their clients, else
/// from the makers' downloads.
pub fn cached_bundle(wanted: &Wanted, progress: &dyn Fn(&str)) -> Result<PathBuf> {
    if packages::which("apt-get").is_none() || packages::conda_client().is_none() {
        return cached_downloads(wanted, progress);
    }
    cached(&format!("release-{wanted}-packages-with-traefik"), |scratch| from_packages(wanted, scratch, progress))
}

/// The makers' downloads for this machine, made into a bundle once for each set of default versions.
pub fn cached_downloads(wanted: &Wanted, progress: &dyn Fn(&str)) -> Result<PathBuf> {
    let others = parts::PARTS.iter().filter(|part| part.name != parts::KUBERNETES.name);
    let defaults: Vec<&str> = others.map(|part| part.default).collect();
    cached(&format!("release-{wanted}-downloads-{}", defaults.join("-")), |scratch| {
        from_downloads(wanted, &Versions::new(), native_architecture()?, None, scratch, progress)
    })
}

fn cached(name: &str, gather: impl FnOnce(&Path) -> Result<Contents>) -> Result<PathBuf> {
    let entry = cache::entry(name, |entry| {
        let scratch = tempfile::tempdir_in(entry)?;
        gather(scratch.path())?.save(&entry.join("bundle.tar"))
    })?;
    Ok(entry.join("bundle.tar"))
}
