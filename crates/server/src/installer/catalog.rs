//! What the server can install: versions, features, operators and defaults.

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::{Path, State},
};
use formwork_api::{
    installer::{
        catalog::{
            ArchitectureLevels, Bundle, ComponentVersions, DefaultConfig, FeatureDetail, FeatureDetails, FeatureLevels,
            VersionInfo,
        },
        cluster::{ClusterNetwork, Network},
    },
    vocabulary::{Architecture, PlatformType},
    words,
};
use formwork_core::{
    access::Action,
    catalog::{
        feature::{self, Target},
        olm,
    },
    value::{DistributionKind, FORBIDDEN_HOSTNAMES, Platform, Version, quoted},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    App,
    error::{Error, Result},
    http::{Query, Route},
};

pub fn routes() -> Vec<Route> {
    let routes = [
        Route::get(
            "/v2/openshift-versions",
            "v2ListSupportedOpenshiftVersions",
            "The versions that a cluster can have",
            versions,
        )
        .query::<VersionFilter>()
        .reply::<BTreeMap<String, VersionInfo>>(200),
        Route::get(
            "/v2/component-versions",
            "v2ListComponentVersions",
            "The server's version, and the images that hosts run",
            components,
        )
        .reply::<ComponentVersions>(200),
        Route::get("/v2/release-sources", "v2ListReleaseSources", "The setting RELEASE_SOURCES", release_sources)
            .reply::<Vec<Value>>(200),
        Route::get("/v2/domains", "V2ListManagedDomains", "None: the server manages no DNS zone", async || {
            Json(Vec::<Value>::new())
        })
        .reply::<Vec<Value>>(200),
        Route::get("/v2/clusters/default-config", "V2GetClusterDefaultConfig", "A new cluster's defaults", defaults)
            .reply::<DefaultConfig>(200),
        Route::get(
            "/v2/support-levels/features",
            "GetSupportedFeatures",
            "How well each feature is supported",
            feature_levels,
        )
        .query::<Place>()
        .reply::<FeatureLevels>(200),
        Route::get(
            "/v2/support-levels/features/detailed",
            "GetDetailedSupportedFeatures",
            "Features with their conflicts",
            feature_details,
        )
        .query::<Place>()
        .reply::<FeatureDetails>(200),
        Route::get(
            "/v2/support-levels/architectures",
            "GetSupportedArchitectures",
            "How well each architecture is supported",
            architectures,
        )
        .query::<OfVersion>()
        .reply::<ArchitectureLevels>(200),
        Route::get(
            "/v2/supported-operators",
            "V2ListSupportedOperators",
            "The OLM operators that a cluster can choose",
            operators,
        )
        .reply::<Vec<String>>(200),
        Route::get(
            "/v2/supported-operators/{operator_name}",
            "V2ListOperatorProperties",
            "An operator's properties; none has any",
            properties,
        )
        .reply::<Vec<Value>>(200),
        Route::get("/v2/operators/bundles", "V2ListBundles", "The bundles of operators", bundles)
            .query::<BundleFilter>()
            .reply::<Vec<Bundle>>(200),
        Route::get("/v2/operators/bundles/{id}", "V2GetBundle", "One bundle", bundle)
            .query::<Shape>()
            .reply::<Bundle>(200),
    ];
    routes.map(|route| route.action(Action::DescribeCatalog)).into()
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct VersionFilter {
    /// Part of the version.
    version: String,
    /// Only the best of each `x.y`.
    only_latest: bool,
}

async fn versions(State(app): State<App>, Query(filter): Query<VersionFilter>) -> Json<BTreeMap<String, VersionInfo>> {
    Json(app.engine.catalog().versions(&filter.version, filter.only_latest))
}

async fn components(State(app): State<App>) -> Json<ComponentVersions> {
    let config = &app.engine.config;
    let version = env!("CARGO_PKG_VERSION");
    let versions = [
        ("assisted-installer-service", format!("formwork:{version}")),
        ("discovery-agent", config.agent_image.clone()),
        ("assisted-installer", config.installer_image.clone()),
        ("assisted-installer-controller", config.controller_image.clone()),
    ];
    Json(ComponentVersions {
        versions: versions.map(|(name, image)| (name.to_owned(), image)).into(),
        release_tag: format!("v{version}"),
    })
}

async fn release_sources(State(app): State<App>) -> Json<Vec<Value>> {
    Json(app.settings.release_sources.as_ref().map(|sources| sources.written.clone()).unwrap_or_default())
}

async fn defaults(State(app): State<App>) -> Json<DefaultConfig> {
    let config = &app.engine.config;
    let pods = config.default_pod_networks.map(|it| ClusterNetwork {
        cidr: it.cidr.to_string(),
        host_prefix: Some(it.host_prefix),
        cluster_id: None,
    });
    let services = config.default_service_networks.map(|cidr| Network { cidr: cidr.to_string(), cluster_id: None });
    Json(DefaultConfig {
        cluster_network_cidr: pods[0].cidr.clone(),
        cluster_network_host_prefix: config.default_pod_networks[0].host_prefix,
        service_network_cidr: services[0].cidr.clone(),
        cluster_networks_ipv4: pods[..1].into(),
        cluster_networks_dualstack: pods.into(),
        service_networks_ipv4: services[..1].into(),
        service_networks_dualstack: services.into(),
        forbidden_hostnames: FORBIDDEN_HOSTNAMES.iter().map(|&name| name.into()).collect(),
        ntp_source: config.default_ntp_sources.join(","),
        inactive_deletion_hours: config.delete_inactive_after.map_or(0, |after| after.as_hours()),
    })
}

#[derive(Deserialize, JsonSchema)]
struct OfVersion {
    openshift_version: String,
}

#[derive(Deserialize, JsonSchema)]
struct Surroundings {
    cpu_architecture: Option<Architecture>,
    platform_type: Option<PlatformType>,
    external_platform_name: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Place {
    openshift_version: String,
    #[serde(flatten)]
    surroundings: Surroundings,
}

fn openshift_version(text: &str) -> Result<Version> {
    let version: Version = text.parse().map_err(|fault: String| Error::invalid("openshift_version", fault))?;
    match version.distribution() {
        DistributionKind::OpenShift => Ok(version),
        DistributionKind::Kubernetes => {
            Err(Error::invalid("openshift_version", "is a version of Kubernetes, and this table is OpenShift's"))
        }
    }
}

impl Surroundings {
    fn ask<T>(&self, version: &Version, question: impl FnOnce(Target<'_>) -> T) -> Result<T> {
        if self.external_platform_name.is_some() && self.platform_type != Some(PlatformType::External) {
            return Err(Error::invalid("external_platform_name", "needs platform_type=external"));
        }
        let external_name = self.external_platform_name.clone().unwrap_or_default();
        let platform = self.platform_type.map(|kind| Platform { external_name, ..Platform::of(kind) });
        Ok(question(Target {
            version,
            architecture: self.cpu_architecture.unwrap_or_default().canonical(),
            platform: platform.as_ref(),
        }))
    }
}

async fn feature_levels(Query(place): Query<Place>) -> Result<Json<FeatureLevels>> {
    let levels = |target: Target<'_>| {
        feature::listed(target).map(|(id, feature)| (id.to_owned(), feature.support(target).0)).collect()
    };
    Ok(Json(FeatureLevels { features: place.surroundings.ask(&openshift_version(&place.openshift_version)?, levels)? }))
}

async fn feature_details(Query(place): Query<Place>) -> Result<Json<FeatureDetails>> {
    let details = |target: Target<'_>| {
        let describe = |(id, feature): (&str, &feature::Feature)| {
            let (support_level, reason) = feature.support(target);
            let operator = olm::all().iter().find(|operator| operator.feature == id);
            FeatureDetail {
                id: id.to_owned(),
                support_level,
                incompatibilities: feature.conflicts(target.version).map(Into::into).collect(),
                reason,
                name: operator.map(|operator| operator.name.clone()).unwrap_or_default(),
                dependencies: operator
                    .map(|operator| operator.needs(false).map(|needed| needed.feature.clone()).collect()),
            }
        };
        feature::listed(target).map(describe).partition(|detail| detail.name.is_empty())
    };
    let (features, operators) = place.surroundings.ask(&openshift_version(&place.openshift_version)?, details)?;
    Ok(Json(FeatureDetails { features, operators }))
}

async fn architectures(Query(query): Query<OfVersion>) -> Result<Json<ArchitectureLevels>> {
    Ok(Json(ArchitectureLevels {
        architectures: feature::architecture_levels(&openshift_version(&query.openshift_version)?),
    }))
}

async fn operators() -> Json<Vec<&'static str>> {
    Json(olm::all().iter().map(|operator| operator.name.as_str()).collect())
}

async fn properties(Path(name): Path<String>) -> Result<Json<Vec<Value>>> {
    olm::find(&name)
        .map(|_| Json(Vec::new()))
        .ok_or_else(|| Error::not_found(format!("there is no operator {}", quoted(&name))))
}

words! {
    Topology { SingleNode = "SNO" }
}

#[derive(Deserialize, JsonSchema)]
struct Shape {
    #[serde(default)]
    feature_ids: Vec<Topology>,
}

#[derive(Deserialize, JsonSchema)]
struct BundleFilter {
    openshift_version: Option<String>,
    #[serde(flatten)]
    surroundings: Surroundings,
    #[serde(flatten)]
    shape: Shape,
}

/// The bundle with the optional operators that are `usable`; nothing if one that it must have is not.
fn offer(bundle: &olm::Bundle, shape: &Shape, usable: impl Fn(&String) -> bool) -> Option<Bundle> {
    let operators = bundle.members(!shape.feature_ids.is_empty()).to_vec();
    let optional_operators = bundle.optional.iter().filter(|name| usable(name)).cloned().collect();
    let id = bundle.id.clone();
    let title = bundle.title.clone();
    let description = bundle.description.clone();
    operators.iter().all(&usable).then_some(Bundle { id, title, description, operators, optional_operators })
}

async fn bundles(Query(filter): Query<BundleFilter>) -> Result<Json<Vec<Bundle>>> {
    let version = filter.openshift_version.as_deref().map(openshift_version).transpose()?.unwrap_or_default();
    let offers = |target: Target<'_>| {
        let with_one_node =
            |id: &str| filter.shape.feature_ids.is_empty() || !feature::exclude_each_other("SNO", id, target.version);
        let usable = |name: &String| {
            olm::find(name).is_some_and(|it| feature::is_available(&it.feature, target) && with_one_node(&it.feature))
        };
        olm::bundles().iter().filter_map(|bundle| offer(bundle, &filter.shape, usable)).collect()
    };
    filter.surroundings.ask(&version, offers).map(Json)
}

async fn bundle(Path(id): Path<String>, Query(shape): Query<Shape>) -> Result<Json<Bundle>> {
    let found = olm::find_bundle(&id).and_then(|bundle| offer(bundle, &shape, |_| true));
    found.map(Json).ok_or_else(|| Error::not_found(format!("there is no bundle {}", quoted(&id))))
}
