//! The CoreOS images from which the server makes boot images.
//!
//! | Route under `/v1/admin/images` | Effect |
//! |---|---|
//! | `GET` | a [`BaseImageInfo`] for each OS image of the catalogue |
//! | `GET /{version}/{architecture}` | one of them |
//! | `POST /{version}/{architecture}` | starts its download, unless it is here or on its way |
//! | `PUT /{version}/{architecture}[?sha256=]` | takes the ISO as the body |
//! | `DELETE /{version}/{architecture}` | frees its space |
//!
//! With `?disconnected=true`, the last four mean the image for disconnected ISOs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{vocabulary::Architecture, words};

words! {
    #[derive(Default)]
    ImageState { #[default] Absent = "absent", Fetching = "fetching", Ready = "ready", Failed = "failed" }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BaseImageInfo {
    pub openshift_version: String,
    pub cpu_architecture: Architecture,
    /// The CoreOS build that the catalogue names.
    pub build: String,
    pub disconnected: bool,
    pub state: ImageState,
    /// In bytes, once it is known.
    pub size: Option<u64>,
    /// While it is being fetched.
    pub received: Option<u64>,
    /// What the image calls itself, such as `rhcos-418.94.202410090804-0`.
    pub volume_id: Option<String>,
    pub sha256: Option<String>,
    /// Why the last download failed.
    pub error: Option<String>,
}
