//! What can be installed: releases and OS images, and the tables of features, operators and hardware needs.
//!
//! The tables are the TOML files in this crate's `data/`.

pub mod feature;
pub mod olm;
pub mod requirements;

use std::{collections::BTreeMap, sync::Arc};

use formwork_api::{
    installer::catalog::VersionInfo,
    release::Release,
    vocabulary::{Architecture, ImageType, ReleaseSupport},
};
use serde::{Deserialize, de::DeserializeOwned};

use crate::value::{Version, listed};

/// Reads one of the embedded tables. The tests read them all, so a mistake in one never reaches a user.
pub(crate) fn table<T: DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).unwrap_or_else(|error| panic!("a built-in table is malformed: {error}"))
}

/// An entry of `RELEASE_IMAGES`, or a Kubernetes release that the server holds.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ReleaseImage {
    pub version: Version,
    #[serde(default)]
    pub cpu_architecture: Architecture,
    #[serde(default)]
    pub cpu_architectures: Vec<Architecture>,
    /// Empty for Kubernetes.
    pub url: String,
    #[serde(default)]
    pub default: bool,
    pub support_level: Option<ReleaseSupport>,
    /// Only for Kubernetes.
    #[serde(default)]
    pub contents: Option<Arc<Release>>,
}

/// An entry of `OS_IMAGES`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct OsImage {
    pub openshift_version: Version,
    pub cpu_architecture: Architecture,
    pub url: String,
    /// The CoreOS build.
    pub version: String,
    /// In hex. A download that does not match it is refused.
    pub sha256: Option<String>,
    /// `disconnected-iso` marks the base of such ISOs, which carries a whole release.
    #[serde(rename = "type")]
    pub kind: Option<ImageType>,
}

impl OsImage {
    pub fn is_disconnected(&self) -> bool {
        self.kind == Some(ImageType::Disconnected)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Catalog {
    pub releases: Vec<ReleaseImage>,
    pub os_images: Vec<OsImage>,
}

impl ReleaseImage {
    pub fn kubernetes(release: &Release) -> Option<Self> {
        Some(Self {
            version: release.version.parse().ok()?,
            cpu_architecture: release.architecture.canonical(),
            cpu_architectures: Vec::new(),
            url: String::new(),
            default: false,
            support_level: None,
            contents: Some(release.clone().into()),
        })
    }

    pub fn architecture(&self) -> Architecture {
        if self.cpu_architectures.len() > 1 { Architecture::Multi } else { self.cpu_architecture.canonical() }
    }

    /// The architectures of the machines that it runs on.
    pub fn runs_on(&self) -> Vec<Architecture> {
        let listed = self.cpu_architectures.iter().map(|architecture| architecture.canonical());
        if self.cpu_architectures.is_empty() { vec![self.architecture()] } else { listed.collect() }
    }

    pub fn suits(&self, architecture: Architecture) -> bool {
        self.architecture() == architecture || self.runs_on().contains(&architecture)
    }

    pub fn support(&self) -> ReleaseSupport {
        let early = self.version.pre_release().is_some();
        self.support_level.unwrap_or(if early { ReleaseSupport::Beta } else { ReleaseSupport::Production })
    }

    /// Orders releases by preference: any that is not a beta before any that is, then the newest.
    fn rank(&self) -> (bool, &Version) {
        (self.support() != ReleaseSupport::Beta, &self.version)
    }

    fn is_multi(&self) -> bool {
        self.architecture() == Architecture::Multi
    }
}

impl Catalog {
    /// The releases and images that Formwork knows of when it is told of none.
    pub fn built_in() -> Self {
        table(include_str!("../../data/releases.toml"))
    }

    /// The best release for `x.y`, or exactly `x.y.z`. A multi-architecture one must be asked for, by either argument.
    pub fn release(&self, wanted: &Version, architecture: Architecture) -> Result<&ReleaseImage, String> {
        let multi = wanted.is_multi() || architecture == Architecture::Multi;
        let suitable = || self.releases.iter().filter(|it| it.suits(architecture) && it.is_multi() == multi);
        let matches = |release: &&ReleaseImage| match wanted.has_patch() {
            true => release.version.without_multi() == wanted.without_multi(),
            false => release.version.series() == wanted.series() && wanted.pre_release().is_none(),
        };
        suitable().filter(matches).max_by_key(|release| release.rank()).ok_or_else(|| {
            let same_kind = suitable().filter(|it| it.version.distribution() == wanted.distribution());
            let known = listed(same_kind.map(|release| &release.version));
            let known = if known.is_empty() { "there is none".to_owned() } else { format!("there are {known}") };
            let remedy = wanted.traits().how_to_add_release;
            format!("no release has the version {wanted} for {architecture} ({known}): {remedy}")
        })
    }

    /// The image of that exact version, else of its `x.y`, else the newest of its series; with no version, the newest.
    pub fn os_image(&self, wanted: Option<&Version>, architecture: Architecture) -> Result<&OsImage, String> {
        self.base_image(wanted, architecture, false)
    }

    /// As [`Self::os_image`], among the bases of disconnected ISOs or among the others.
    pub fn base_image(
        &self,
        wanted: Option<&Version>,
        architecture: Architecture,
        disconnected: bool,
    ) -> Result<&OsImage, String> {
        let suits = |image: &&OsImage| {
            image.cpu_architecture.canonical() == architecture && image.is_disconnected() == disconnected
        };
        let images = || self.os_images.iter().filter(suits);
        let fit = |own: &Version| wanted.map(|wanted| (own.as_str() == wanted.without_multi(), !own.has_patch()));
        images()
            .filter(|image| wanted.is_none_or(|wanted| image.openshift_version.series() == wanted.series()))
            .max_by_key(|image| (fit(&image.openshift_version), &image.openshift_version))
            .ok_or_else(|| {
                let version = wanted.map(|wanted| format!(" of version {wanted}")).unwrap_or_default();
                let known = listed(images().map(|image| &image.openshift_version));
                let kind = if disconnected { "image of type disconnected-iso" } else { "OS image" };
                format!("there is no {kind}{version} for {architecture} (versions: {known}): add it to OS_IMAGES")
            })
    }

    /// The versions that a cluster can have, by name. An architecture counts only if its hosts can boot.
    pub fn versions(&self, containing: &str, only_latest: bool) -> BTreeMap<String, VersionInfo> {
        let is_best = |release: &ReleaseImage| {
            let rivals = |other: &&ReleaseImage| {
                other.version.series() == release.version.series() && other.architecture() == release.architecture()
            };
            self.releases.iter().filter(rivals).all(|other| other.rank() <= release.rank())
        };
        let mut versions = BTreeMap::<String, VersionInfo>::new();
        for release in self.releases.iter().filter(|release| !only_latest || is_best(release)) {
            let suffix = if release.is_multi() { "-multi" } else { "" };
            let name = format!("{}{suffix}", release.version.without_multi());
            let bootable = |architecture: &Architecture| {
                !release.version.traits().writes_system()
                    || self.os_image(Some(&release.version), *architecture).is_ok()
            };
            for architecture in release.runs_on().into_iter().filter(bootable).filter(|_| name.contains(containing)) {
                let info = versions.entry(name.clone()).or_insert_with(|| VersionInfo {
                    display_name: name.clone(),
                    support_level: release.support(),
                    cpu_architectures: Vec::new(),
                    default: false,
                });
                info.default |= release.default;
                if !info.cpu_architectures.contains(&architecture) {
                    info.cpu_architectures.push(architecture);
                }
            }
        }
        versions
    }
}
