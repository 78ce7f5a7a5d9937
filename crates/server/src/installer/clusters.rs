//! Creating, reading, changing and deleting clusters.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use formwork_api::{
    ClusterId, OpenShiftId,
    installer::{
        catalog::PreflightRequirements,
        cluster::{
            Cluster, ClusterCreate, ClusterImport, ClusterUpdate, DisconnectedClusterCreate, IgnoredValidations,
        },
    },
    vocabulary::PlatformType,
};
use formwork_core::{
    Refusal,
    catalog::feature::{self, Target},
    check,
    cluster::{ClusterState, Platform},
    json_text,
};
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::view;
use crate::{
    App,
    auth::{Access, Caller},
    error::Result,
    http::{Body, ClusterPath, Draft, MIB, Query, Route, json},
};

const CLUSTER: &str = "/v2/clusters/{cluster_id}";

pub fn routes() -> Vec<Route> {
    let (ignored, ui) = (format!("{CLUSTER}/ignored-validations"), format!("{CLUSTER}/ui-settings"));
    vec![
        Route::post("/v2/clusters", "v2RegisterCluster", "Define a cluster", create)
            .body::<ClusterCreate>()
            .reply::<Cluster>(201),
        Route::post("/v2/clusters/import", "v2ImportCluster", "Take a running cluster, to add hosts to", import)
            .body::<ClusterImport>()
            .reply::<Cluster>(201),
        Route::post(
            "/v2/clusters/disconnected",
            "v2RegisterDisconnectedCluster",
            "Define a cluster to install offline",
            create_disconnected,
        )
        .body::<DisconnectedClusterCreate>()
        .reply::<Cluster>(201),
        Route::get("/v2/clusters", "v2ListClusters", "List clusters", list)
            .query::<Filter>()
            .reply::<Vec<Cluster>>(200),
        Route::get(CLUSTER, "v2GetCluster", "Read a cluster", get)
            .access(Access::Hosts)
            .query::<Shape>()
            .reply::<Cluster>(200),
        Route::patch(CLUSTER, "V2UpdateCluster", "Change a cluster", update)
            .body::<ClusterUpdate>()
            .reply::<Cluster>(201),
        Route::delete(CLUSTER, "v2DeregisterCluster", "Delete a cluster", delete).empty(204),
        Route::get(
            format!("{CLUSTER}/supported-platforms"),
            "GetClusterSupportedPlatforms",
            "The platforms that its hosts suit",
            platforms,
        )
        .reply::<Vec<PlatformType>>(200),
        Route::get(
            format!("{CLUSTER}/preflight-requirements"),
            "v2GetPreflightRequirements",
            "The hardware that it needs",
            requirements,
        )
        .reply::<PreflightRequirements>(200),
        Route::get(&ignored, "v2GetIgnoredValidations", "The checks that it ignores", get_ignored)
            .reply::<IgnoredValidations>(200),
        Route::put(&ignored, "v2SetIgnoredValidations", "Set the checks that it ignores", set_ignored)
            .body::<IgnoredValidations>()
            .reply::<IgnoredValidations>(201),
        Route::get(&ui, "V2GetClusterUISettings", "The text that a user interface keeps with it", get_ui)
            .reply::<String>(200),
        Route::put(&ui, "V2UpdateClusterUISettings", "Keep a user interface's text with it", set_ui)
            .body::<String>()
            .limit(MIB / 4)
            .reply::<String>(200),
    ]
}

pub(super) fn show(app: &App, status: StatusCode, state: &ClusterState) -> Response {
    json(status, &view::cluster(state, true, &app.engine.config))
}

fn new_id() -> ClusterId {
    ClusterId(Uuid::new_v4())
}

async fn create(
    State(app): State<App>,
    Caller { actor, .. }: Caller,
    Draft(request, problems): Draft<ClusterCreate>,
) -> Result<Response> {
    let state = app
        .engine
        .create(&actor, |context| ClusterState::create(new_id(), &actor.name, request, problems, context))
        .await?;
    Ok(show(&app, StatusCode::CREATED, &state))
}

async fn import(
    State(app): State<App>,
    Caller { actor, .. }: Caller,
    Body(request): Body<ClusterImport>,
) -> Result<Response> {
    let state =
        app.engine.create(&actor, |context| ClusterState::import(new_id(), &actor.name, &request, context)).await?;
    Ok(show(&app, StatusCode::CREATED, &state))
}

async fn create_disconnected(
    State(app): State<App>,
    Caller { actor, .. }: Caller,
    Body(request): Body<DisconnectedClusterCreate>,
) -> Result<Response> {
    let state = app
        .engine
        .create(&actor, |context| ClusterState::create_disconnected(new_id(), &actor.name, &request, context))
        .await?;
    Ok(show(&app, StatusCode::CREATED, &state))
}

/// Whether the request asks for deleted clusters too.
fn wants_deleted(headers: &HeaderMap) -> bool {
    headers.get("get_unregistered_clusters").is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"true"))
}

#[derive(Deserialize, JsonSchema)]
struct Filter {
    openshift_cluster_id: Option<OpenShiftId>,
    /// No cluster has a subscription here, so naming any lists none.
    #[serde(default)]
    ams_subscription_ids: Vec<String>,
    #[serde(default)]
    with_hosts: bool,
    owner: Option<String>,
}

async fn list(State(app): State<App>, headers: HeaderMap, Query(filter): Query<Filter>) -> Response {
    let wanted = |state: &&std::sync::Arc<ClusterState>| {
        filter.ams_subscription_ids.is_empty()
            && filter.openshift_cluster_id.is_none_or(|id| state.cluster().install.openshift_id == Some(id))
            && filter.owner.as_ref().is_none_or(|owner| state.cluster().owner == *owner)
    };
    let clusters = app.engine.clusters(wants_deleted(&headers));
    let views = clusters.iter().filter(wanted).map(|state| view::cluster(state, filter.with_hosts, &app.engine.config));
    json(StatusCode::OK, &views.collect::<Vec<_>>())
}

#[derive(Deserialize, JsonSchema)]
struct Shape {
    #[serde(default, rename = "exclude-hosts")]
    exclude_hosts: bool,
}

async fn get(
    State(app): State<App>,
    ClusterPath(id): ClusterPath,
    headers: HeaderMap,
    Query(shape): Query<Shape>,
) -> Result<Json<Cluster>> {
    let state =
        if wants_deleted(&headers) { app.engine.cluster_even_if_deleted(id)? } else { app.engine.cluster(id)? };
    Ok(Json(view::cluster(&state, !shape.exclude_hosts, &app.engine.config)))
}

async fn update(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Draft(request, problems): Draft<ClusterUpdate>,
) -> Result<Response> {
    let (state, ()) = app
        .engine
        .change_cluster(&caller.actor, id, |state, context| state.update(&request, problems, context))
        .await?;
    Ok(show(&app, StatusCode::CREATED, &state))
}

async fn delete(State(app): State<App>, caller: Caller, ClusterPath(id): ClusterPath) -> Result<StatusCode> {
    app.engine.delete_cluster(&caller.actor, id).await.map(|()| StatusCode::NO_CONTENT)
}

async fn platforms(State(app): State<App>, ClusterPath(id): ClusterPath) -> Result<Json<Vec<PlatformType>>> {
    let state = app.engine.cluster(id)?;
    let cluster = state.cluster();
    let suits = |kind: &PlatformType| {
        let (platform, plain) = (Platform::of(*kind), matches!(kind, PlatformType::Baremetal | PlatformType::None));
        let target = Target { platform: Some(&platform), ..cluster.feature_target() };
        let mut hosts = state.hosts.hosts().filter_map(|host| host.hardware.as_ref());
        match (cluster.has_one_control_plane(), cluster.is_kubernetes()) {
            (true, _) if !matches!(kind, PlatformType::None | PlatformType::External) => false,
            (_, true) => plain,
            _ => {
                feature::of_platform(&platform).iter().all(|id| feature::is_available(id, target))
                    && hosts.all(|hardware| check::host::suits_platform_of(hardware, &platform).is_ok())
            }
        }
    };
    Ok(Json(PlatformType::ALL.iter().copied().filter(suits).collect()))
}

async fn requirements(State(app): State<App>, ClusterPath(id): ClusterPath) -> Result<Json<PreflightRequirements>> {
    Ok(Json(check::olm::preflight_requirements(app.engine.cluster(id)?.cluster(), &app.engine.config)))
}

fn ignored(state: &ClusterState) -> IgnoredValidations {
    let settings = &state.cluster().settings;
    let [host, cluster] = [&settings.ignored_host_checks, &settings.ignored_cluster_checks]
        .map(|ids| if ids.is_empty() { String::new() } else { json_text(ids) });
    IgnoredValidations { host, cluster }
}

async fn get_ignored(State(app): State<App>, ClusterPath(id): ClusterPath) -> Result<Json<IgnoredValidations>> {
    Ok(Json(ignored(&*app.engine.cluster(id)?)))
}

async fn set_ignored(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Body(request): Body<IgnoredValidations>,
) -> Result<Response> {
    let (state, ()) =
        app.engine.change_cluster(&caller.actor, id, |state, context| state.ignore_checks(&request, context)).await?;
    Ok(json(StatusCode::CREATED, &ignored(&state)))
}

async fn get_ui(State(app): State<App>, ClusterPath(id): ClusterPath) -> Result<Json<String>> {
    Ok(Json(app.engine.cluster(id)?.cluster().settings.ui_settings.clone()))
}

async fn set_ui(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Body(text): Body<String>,
) -> Result<Json<String>> {
    app.engine
        .change_cluster(&caller.actor, id, |state, context| {
            state.edit(context.now).settings.ui_settings = text.clone();
            Ok::<_, Refusal>(())
        })
        .await?;
    Ok(Json(text))
}
