//! `RELEASE_SOURCES`, and the variables that say where and how often to ask about it.

use std::time::Duration;

use formwork_api::{vocabulary::Architecture, words};
use formwork_core::value::{Version, http_url};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::Variables;

const UPDATE_SERVICE: &str = "https://api.openshift.com";
const LIFE_CYCLES: &str = "https://access.redhat.com/product-life-cycles/api/v2/products";
const INTERVAL: Duration = Duration::from_secs(30 * 60);

words! {
    Channel { Candidate = "candidate", Fast = "fast", Stable = "stable", Eus = "eus" }
}

/// The channels to follow for one `x.y` of OpenShift.
#[derive(Deserialize)]
pub struct Source {
    pub openshift_version: Version,
    /// What its multi-architecture releases run on.
    #[serde(default)]
    pub multi_cpu_architectures: Vec<Architecture>,
    pub upgrade_channels: Vec<Channels>,
}

#[derive(Deserialize)]
pub struct Channels {
    pub cpu_architecture: Architecture,
    pub channels: Vec<Channel>,
}

/// Who names the default release.
#[derive(Clone, Copy, PartialEq)]
pub enum DefaultFrom {
    /// `RELEASE_IMAGES`, if it marks one.
    Settings,
    /// The sources, since the built-in list goes stale.
    Sources,
}

pub struct ReleaseSources {
    /// As the user wrote them, for the API to show.
    pub written: Vec<Value>,
    pub sources: Vec<Source>,
    pub graph_url: Url,
    pub life_cycles_url: Url,
    pub interval: Duration,
    pub default_from: DefaultFrom,
    pub ignored: IgnoredVersions,
}

impl ReleaseSources {
    /// `None` if there is nothing to follow.
    pub(super) fn read(variables: &mut Variables<'_>, ignored: IgnoredVersions) -> Option<Self> {
        let sources: Vec<Source> = variables.json("RELEASE_SOURCES")?;
        if sources.is_empty() {
            return None;
        }
        let mut url_in = |name: &str, default: &str| variables.parse(name, http_url).or_else(|| default.parse().ok());
        let mut graph_url = url_in("OCM_BASE_URL", UPDATE_SERVICE)?;
        graph_url.set_path("/api/upgrades_info/v1/graph");
        let life_cycles_url = url_in("RED_HAT_PRODUCT_LIFE_CYCLE_DATA_API_BASE_URL", LIFE_CYCLES)?;
        let interval = variables.duration("OPENSHIFT_RELEASE_SYNCER_INTERVAL");
        let default_from = variables.text("RELEASE_IMAGES").map_or(DefaultFrom::Sources, |_| DefaultFrom::Settings);
        Some(Self {
            written: variables.json("RELEASE_SOURCES")?,
            sources,
            graph_url,
            life_cycles_url,
            interval: interval.map_or(INTERVAL, |interval| interval.unsigned_abs()),
            default_from,
            ignored,
        })
    }
}

/// `IGNORED_OPENSHIFT_VERSIONS`: each is an `x.y` or a whole version.
#[derive(Default, Deserialize)]
pub struct IgnoredVersions(Vec<String>);

impl IgnoredVersions {
    pub fn contains(&self, version: &Version) -> bool {
        let (major, minor) = version.series();
        let series = format!("{major}.{minor}");
        self.0.iter().any(|it| *it == series || it == version.as_str() || it == version.without_multi())
    }
}
