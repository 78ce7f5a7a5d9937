//! Follows `RELEASE_SOURCES`: asks OpenShift's update service for each channel's releases, and adds them to the catalog.
//!
//! The server never waits for this. Until a round succeeds, the catalog has what the last good round found.

use std::{collections::BTreeMap, fs, io::Write, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use formwork_api::vocabulary::{Architecture, ReleaseSupport};
use formwork_client::reqwest;
use formwork_core::{
    catalog::{Catalog, ReleaseImage},
    value::Version,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    App,
    http::MIB,
    settings::release_sources::{Channel, DefaultFrom, ReleaseSources, Source},
};

const REPOSITORY: &str = "quay.io/openshift-release-dev/ocp-release";
const PRODUCT: &str = "Red Hat OpenShift Container Platform";
const ANSWER_LIMIT: usize = 32 * MIB;
const PATIENCE: Duration = Duration::from_secs(60);
/// In the data directory.
const LAST_ROUND: &str = "release-sources.json";

/// A release that a channel lists.
#[derive(Serialize, Deserialize)]
struct Listed {
    version: Version,
    architecture: Architecture,
    runs_on: Vec<Architecture>,
    support: ReleaseSupport,
}

/// What the sources listed at one time.
#[derive(Serialize, Deserialize)]
struct Round {
    sources: Vec<Value>,
    releases: Vec<Listed>,
}

#[derive(Deserialize)]
struct Graph {
    nodes: Vec<GraphNode>,
}

#[derive(Deserialize)]
struct GraphNode {
    version: String,
}

#[derive(Deserialize)]
struct LifeCycles {
    data: Vec<Product>,
}

#[derive(Deserialize)]
struct Product {
    versions: Vec<Phase>,
}

#[derive(Deserialize)]
struct Phase {
    /// An `x.y`.
    name: String,
    #[serde(rename = "type")]
    kind: String,
}

impl LifeCycles {
    /// A version that has no life cycle yet has not been made generally available.
    fn support_of(&self, series: &str) -> ReleaseSupport {
        let phase = self.data.iter().flat_map(|product| &product.versions).find(|phase| phase.name == series);
        match phase.map(|phase| phase.kind.to_ascii_lowercase()).as_deref() {
            None => ReleaseSupport::Beta,
            Some("full support") => ReleaseSupport::Production,
            Some("end of life") => ReleaseSupport::EndOfLife,
            Some(_) => ReleaseSupport::Maintenance,
        }
    }
}

async fn ask<T: DeserializeOwned>(request: reqwest::RequestBuilder) -> Result<T> {
    // An address may hold a password.
    let reply = request.header("accept", "application/json").send().await;
    let mut reply = reply.and_then(reqwest::Response::error_for_status).map_err(reqwest::Error::without_url)?;
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(reqwest::Error::without_url)? {
        ensure!(body.len() + chunk.len() <= ANSWER_LIMIT, "the answer is over {} MiB", ANSWER_LIMIT / MIB);
        body.extend_from_slice(&chunk);
    }
    Ok(serde_json::from_slice(&body)?)
}

async fn releases_of(
    source: &Source,
    life_cycles: &LifeCycles,
    settings: &ReleaseSources,
    http: &reqwest::Client,
) -> Result<Vec<Listed>> {
    let (major, minor) = source.openshift_version.series();
    let series = format!("{major}.{minor}");
    let mut found = BTreeMap::new();
    for entry in &source.upgrade_channels {
        let architecture = entry.cpu_architecture.canonical();
        let arch = if architecture == Architecture::X86_64 { "amd64" } else { architecture.as_str() };
        let runs_on = if architecture == Architecture::Multi { &source.multi_cpu_architectures[..] } else { &[] };
        for &channel in &entry.channels {
            let name = format!("{channel}-{series}");
            let request = http.get(settings.graph_url.clone()).query(&[("channel", name.as_str()), ("arch", arch)]);
            let graph: Graph = ask(request).await.with_context(|| format!("cannot read {name} for {arch}"))?;
            // A channel also lists the releases that can be upgraded to its own.
            let versions = graph.nodes.iter().filter_map(|node| node.version.parse::<Version>().ok());
            for version in versions.filter(|version| version.has_patch() && version.series() == (major, minor)) {
                let listed = found.entry((version.clone(), architecture)).or_insert_with(|| Listed {
                    version,
                    architecture,
                    runs_on: runs_on.to_vec(),
                    support: ReleaseSupport::Beta,
                });
                if channel != Channel::Candidate && listed.version.pre_release().is_none() {
                    listed.support = life_cycles.support_of(&series);
                }
            }
        }
    }
    Ok(found.into_values().collect())
}

impl Listed {
    fn image(&self) -> Option<ReleaseImage> {
        let number = self.version.without_multi();
        let suffix = if self.architecture == Architecture::Multi { "-multi" } else { "" };
        let tag = if self.architecture == Architecture::Arm64 { Architecture::Aarch64 } else { self.architecture };
        Some(ReleaseImage {
            contents: None,
            version: format!("{number}{suffix}").parse().ok()?,
            cpu_architecture: self.architecture,
            cpu_architectures: self.runs_on.clone(),
            url: format!("{REPOSITORY}:{number}-{tag}"),
            default: false,
            support_level: Some(self.support),
        })
    }
}

impl Round {
    /// Fails unless every source answers, so that an outage takes no release away.
    async fn fetch(settings: &ReleaseSources) -> Result<Self> {
        let http = formwork_client::http_builder().timeout(PATIENCE).build()?;
        let request = http.get(settings.life_cycles_url.clone()).query(&[("name", PRODUCT)]);
        let life_cycles = ask(request).await.context("cannot read OpenShift's life cycles")?;
        let mut releases = Vec::new();
        for source in &settings.sources {
            releases.extend(releases_of(source, &life_cycles, settings, &http).await?);
        }
        Ok(Self { sources: settings.written.clone(), releases })
    }

    fn save(&self, data_dir: &Path) -> Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(data_dir)?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        draft.persist(data_dir.join(LAST_ROUND))?;
        Ok(())
    }

    /// A configured release keeps its own image, which may be a mirror's or pinned by digest.
    fn added_to(&self, mut catalog: Catalog, settings: &ReleaseSources) -> Catalog {
        let images = self.releases.iter().filter_map(Listed::image);
        for image in images.filter(|image| !settings.ignored.contains(&image.version)) {
            let same = catalog.releases.iter_mut().find(|known| {
                known.version.without_multi() == image.version.without_multi()
                    && known.architecture() == image.architecture()
            });
            match same {
                Some(known) => known.support_level = known.support_level.or(image.support_level),
                None => catalog.releases.push(image),
            }
        }
        if settings.default_from == DefaultFrom::Sources || !catalog.releases.iter().any(|release| release.default) {
            make_newest_the_default(&mut catalog);
        }
        catalog
    }
}

/// Among the x86_64 releases in full support whose hosts have an image to boot.
fn make_newest_the_default(catalog: &mut Catalog) {
    let is_fit = |release: &ReleaseImage| {
        release.architecture() == Architecture::X86_64
            && release.support() == ReleaseSupport::Production
            && catalog.os_image(Some(&release.version), Architecture::X86_64).is_ok()
    };
    let fit = catalog.releases.iter().enumerate().filter(|(_, release)| is_fit(release));
    let Some((newest, _)) = fit.max_by_key(|(_, release)| &release.version) else { return };
    for (index, release) in catalog.releases.iter_mut().enumerate() {
        release.default = index == newest;
    }
}

/// The configured catalog, with what the last good round found if that was for the same sources.
pub fn starting_catalog(configured: Catalog, settings: &crate::settings::Settings) -> Catalog {
    let saved = fs::read(settings.data_dir.join(LAST_ROUND)).ok();
    let round = saved.and_then(|bytes| serde_json::from_slice::<Round>(&bytes).ok());
    match (round, &settings.release_sources) {
        (Some(round), Some(sources)) if round.sources == sources.written => round.added_to(configured, sources),
        _ => configured,
    }
}

pub async fn follow(app: App, configured: Catalog) {
    let Some(settings) = &app.settings.release_sources else { return };
    loop {
        if let Err(error) = refresh(&app, settings, configured.clone()).await {
            tracing::warn!("cannot follow RELEASE_SOURCES, and will try again: {error:#}");
        }
        tokio::time::sleep(settings.interval).await;
    }
}

async fn refresh(app: &App, settings: &ReleaseSources, configured: Catalog) -> Result<()> {
    let round = Round::fetch(settings).await?;
    let catalog = round.added_to(configured, settings);
    let data_dir = app.settings.data_dir.clone();
    let saved = tokio::task::spawn_blocking(move || round.save(&data_dir)).await?;
    app.releases.set_openshift_catalog(catalog).await?;
    saved.with_context(|| format!("cannot write {LAST_ROUND}"))
}
