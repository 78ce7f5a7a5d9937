//! The Kubernetes releases of the catalog.

use std::sync::Arc;

use formwork_api::{release::Release, vocabulary::Architecture};

use crate::{
    catalog::{Catalog, ReleaseImage},
    value::{DistributionKind, Version},
};

impl Catalog {
    /// Exactly `x.y.z`, or the best one for `x.y`.
    pub(super) fn kubernetes_release(
        &self,
        wanted: &Version,
        architecture: Architecture,
    ) -> Result<Arc<Release>, String> {
        self.release(wanted, architecture)?
            .contents
            .clone()
            .ok_or_else(|| format!("{wanted} is no release of Kubernetes"))
    }

    /// The server's newest Kubernetes release of that architecture.
    pub(crate) fn newest_kubernetes(&self, wanted: Option<Architecture>) -> Option<(String, Option<Architecture>)> {
        let suits = |release: &&ReleaseImage| {
            release.version.distribution() == DistributionKind::Kubernetes
                && wanted.is_none_or(|architecture| release.suits(architecture.canonical()))
        };
        let release = self.releases.iter().filter(suits).max_by_key(|release| &release.version)?;
        Some((release.version.to_string(), Some(release.architecture())))
    }
}
