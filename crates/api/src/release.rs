//! A Kubernetes release: the programs that nodes run, each with its checksum.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::vocabulary::Architecture;

/// The list of contents of a release bundle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Release {
    /// The Kubernetes version, such as `1.34.3`.
    pub version: String,
    pub architecture: Architecture,
    /// Versions of `kubernetes`, `etcd`, `containerd`, `runc`, `cni-plugins`, `coredns` and perhaps `traefik`.
    pub components: BTreeMap<String, String>,
    pub files: Vec<ReleaseFile>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReleaseFile {
    /// `bin/<program>`, `cni/<plugin>` or `lib/<shared library>`.
    pub path: String,
    pub size: u64,
    /// In lower-case hex.
    pub sha256: String,
}

impl Release {
    /// A release works without it, and then serves no Ingress.
    pub fn traefik(&self) -> Option<&ReleaseFile> {
        self.file("bin/traefik")
    }

    pub fn file(&self, path: &str) -> Option<&ReleaseFile> {
        self.files.iter().find(|file| file.path == path)
    }

    /// That of Kubernetes: 34 for `1.34.3`.
    pub fn minor(&self) -> Option<u32> {
        self.version.split('.').nth(1)?.parse().ok()
    }
}
