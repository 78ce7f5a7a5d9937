//! Which features each version, architecture and platform supports, and which exclude each other.

use std::{collections::BTreeMap, sync::LazyLock};

use formwork_api::{
    installer::catalog::Incompatibility,
    vocabulary::{Architecture, PlatformType, SupportLevel},
};
use serde::Deserialize;

use crate::{
    Problems,
    value::{Platform, Version},
};

/// Where a feature is asked about.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub version: &'a Version,
    pub architecture: Architecture,
    pub platform: Option<&'a Platform>,
}

/// Gives `level` when all the conditions that it has hold.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    #[serde(default = "unavailable")]
    level: SupportLevel,
    below: Option<Version>,
    from: Option<Version>,
    on: Option<Vec<Architecture>>,
    platforms: Option<Vec<String>>,
}

const fn unavailable() -> SupportLevel {
    SupportLevel::Unavailable
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Feature {
    /// The feature as a phrase for messages, and the request field that turns it on.
    title: String,
    field: String,
    level: Option<SupportLevel>,
    rules: Vec<Rule>,
    conflicts: Vec<String>,
    conflicts_below: BTreeMap<String, Version>,
    /// Platforms are listed only when the question names none, and `with_platform` ones only when it does.
    is_platform: bool,
    with_platform: bool,
}

#[derive(Deserialize)]
struct Table {
    /// An architecture's `title` is its id in the API.
    architectures: BTreeMap<Architecture, Feature>,
    features: BTreeMap<String, Feature>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| super::table(include_str!("../../data/features.toml")));

impl Rule {
    fn holds(&self, target: Target<'_>) -> bool {
        let series = target.version.series();
        let is_called = |name: &String| {
            target.platform.is_some_and(|it| name == it.kind.as_str() || (name == "oci" && it.is_oci()))
        };
        self.below.as_ref().is_none_or(|below| series < below.series())
            && self.from.as_ref().is_none_or(|from| series >= from.series())
            && self.on.as_ref().is_none_or(|on| on.contains(&target.architecture))
            && self.platforms.as_ref().is_none_or(|names| names.iter().any(is_called))
    }

    fn reason(&self) -> Incompatibility {
        match (&self.platforms, &self.on) {
            (Some(_), _) => Incompatibility::Platform,
            (None, Some(_)) => Incompatibility::Architecture,
            (None, None) => Incompatibility::Version,
        }
    }
}

impl Feature {
    fn own_support(&self, target: Target<'_>) -> (SupportLevel, Option<Incompatibility>) {
        match self.rules.iter().find(|rule| rule.holds(target)) {
            Some(rule) => (rule.level, (rule.level == SupportLevel::Unavailable).then(|| rule.reason())),
            None => (self.level.unwrap_or(SupportLevel::Supported), None),
        }
    }

    /// The level, and the reason when it is unavailable.
    pub fn support(&self, target: Target<'_>) -> (SupportLevel, Option<Incompatibility>) {
        match TABLE.architectures.get(&target.architecture).map(|architecture| architecture.own_support(target).0) {
            Some(SupportLevel::Unavailable) => (SupportLevel::Unavailable, Some(Incompatibility::Architecture)),
            _ => self.own_support(target),
        }
    }

    /// The features that this one names as excluded at `version`.
    pub fn conflicts(&self, version: &Version) -> impl Iterator<Item = &str> {
        let early = self.conflicts_below.iter().filter(|(_, below)| version.series() < below.series());
        self.conflicts.iter().chain(early.map(|(id, _)| id)).map(String::as_str)
    }
}

pub fn get(id: &str) -> Option<&'static Feature> {
    TABLE.features.get(id)
}

pub fn is_available(id: &str, target: Target<'_>) -> bool {
    get(id).is_some_and(|feature| feature.support(target).0 != SupportLevel::Unavailable)
}

/// A conflict that either feature names counts.
pub fn exclude_each_other(a: &str, b: &str, version: &Version) -> bool {
    let names = |own: &str, other: &str| get(own).is_some_and(|it| it.conflicts(version).any(|id| id == other));
    names(a, b) || names(b, a)
}

/// The features that a listing for `target` shows.
pub fn listed(target: Target<'_>) -> impl Iterator<Item = (&'static str, &'static Feature)> {
    let named = target.platform.is_some();
    let shown = move |feature: &Feature| if named { !feature.is_platform } else { !feature.with_platform };
    TABLE.features.iter().filter(move |(_, feature)| shown(feature)).map(|(id, feature)| (id.as_str(), feature))
}

pub fn architecture_levels(version: &Version) -> BTreeMap<String, SupportLevel> {
    let level = |(&architecture, entry): (&Architecture, &Feature)| {
        (entry.title.clone(), entry.own_support(Target { version, architecture, platform: None }).0)
    };
    TABLE.architectures.iter().map(level).collect()
}

pub fn of_platform(platform: &Platform) -> &'static [&'static str] {
    match platform.kind {
        PlatformType::Baremetal => &["BAREMETAL_PLATFORM"],
        PlatformType::None => &["NONE_PLATFORM"],
        PlatformType::Nutanix => &["NUTANIX_INTEGRATION"],
        PlatformType::Vsphere => &["VSPHERE_INTEGRATION"],
        PlatformType::External if platform.is_oci() => &["EXTERNAL_PLATFORM", "EXTERNAL_PLATFORM_OCI"],
        PlatformType::External => &["EXTERNAL_PLATFORM"],
    }
}

/// Notes each of the `active` features that `target` lacks, and each pair that exclude each other.
pub(crate) fn check(active: &[&str], target: Target<'_>, problems: &mut Problems) {
    let Target { version, architecture, platform } = target;
    let mut usable: Vec<(&str, String)> = Vec::new();
    for (id, feature) in active.iter().filter_map(|&id| Some((id, get(id)?))) {
        let (title, field) = match super::olm::all().iter().find(|operator| operator.feature == id) {
            Some(operator) => (format!("the operator {}", operator.name), "olm_operators"),
            None => (feature.title.clone(), feature.field.as_str()),
        };
        if let Some(reason) = feature.support(target).1 {
            let place = match (reason, platform) {
                (Incompatibility::Platform, Some(platform)) => format!("on the platform {}", platform.kind),
                (Incompatibility::Architecture, _) => format!("on {architecture} in OpenShift {version}"),
                _ => format!("in OpenShift {version}"),
            };
            problems.invalid(field, format!("{title} is not available {place}"));
            continue;
        }
        for (other, other_title) in &usable {
            if exclude_each_other(id, other, version) {
                problems.invalid(field, format!("{title} cannot be combined with {other_title}"));
            }
        }
        usable.push((id, title));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_id_that_the_tables_name_exists() {
        let oldest = "4.1".parse().unwrap();
        let conflicts = TABLE.features.values().flat_map(|feature| feature.conflicts(&oldest));
        for id in conflicts.chain(crate::catalog::olm::all().iter().map(|operator| operator.feature.as_str())) {
            assert!(get(id).is_some(), "{id}");
        }
    }
}
