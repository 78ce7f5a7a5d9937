//! The release that a definition gets when it names none.

use formwork_api::vocabulary::Architecture;

use crate::{
    catalog::{Catalog, ReleaseImage},
    value::DistributionKind,
};

impl Catalog {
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
