//! Manifests, and links to files.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::{vocabulary::ManifestFolder, words};

words! {
    ManifestSource { User = "user", System = "system" }
}

reply! {
    Manifest { folder: ManifestFolder, file_name: String, manifest_source: ManifestSource, .. }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ManifestCreate {
    #[serde(default)]
    pub folder: ManifestFolder,
    /// Ends in `.yaml`, `.yml` or `.json`; a patch adds `.patch` or `.patch_NAME` to the first two.
    pub file_name: String,
    /// In base64.
    pub content: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ManifestUpdate {
    pub folder: ManifestFolder,
    pub file_name: String,
    pub updated_folder: Option<ManifestFolder>,
    pub updated_file_name: Option<String>,
    pub updated_content: Option<String>,
}

reply! {
    PresignedUrl { url: String, expires_at: Time, .. }
}
