//! Which distribution a release installs.

use super::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DistributionKind {
    /// OpenShift or OKD.
    OpenShift,
    Kubernetes,
}

impl Version {
    pub fn distribution(&self) -> DistributionKind {
        if self.series().0 == 1 { DistributionKind::Kubernetes } else { DistributionKind::OpenShift }
    }
}
