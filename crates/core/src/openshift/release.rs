//! A release that is named by its image, which need not be in the catalog.

use formwork_api::vocabulary::Architecture;

use crate::{Problems, catalog::Catalog, model::Cluster, value::quoted};

impl Cluster {
    pub(crate) fn use_release_image(&mut self, image: &str, catalog: &Catalog, problems: &mut Problems) {
        let wanted = self.requested_architecture;
        let is_reference = image.len() <= 512
            && image.contains('/')
            && !image.starts_with('-')
            && image.chars().all(|c| c.is_ascii_alphanumeric() || "./:@_-".contains(c));
        let fault = match catalog.releases.iter().find(|release| release.url == image) {
            _ if self.is_kubernetes() => {
                "Kubernetes is installed from a bundle, not an image: see `formwork release add`".into()
            }
            _ if !is_reference => format!("{} is not an image reference", quoted(image)),
            Some(release) if !release.suits(wanted) => {
                format!("is for the architecture {}, and the cluster is {wanted}", release.architecture())
            }
            Some(release) if release.version.series() != self.version.series() => {
                format!("is version {}, and openshift_version is {}", release.version, self.version)
            }
            Some(release) => return self.use_release(release),
            None => {
                self.release_image = image.to_owned();
                self.architecture = if self.version.is_multi() { Architecture::Multi } else { wanted };
                return;
            }
        };
        problems.invalid("ocp_release_image", fault);
    }
}
