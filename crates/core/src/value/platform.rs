//! The platform that a cluster runs on.

use formwork_api::vocabulary::PlatformType;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Platform {
    pub kind: PlatformType,
    /// The provider's name; empty unless `kind` is external.
    pub external_name: String,
    /// Whether an external cloud controller manager runs.
    pub external_controller: bool,
}

impl Platform {
    pub fn of(kind: PlatformType) -> Self {
        Self { kind, external_name: String::new(), external_controller: false }
    }

    pub fn is_oci(&self) -> bool {
        self.external_name == "oci"
    }
}
