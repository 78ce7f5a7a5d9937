//! Creating, reading, changing and deleting clusters.

use std::{iter, sync::Arc};

use axum::{
    Json,
    body::Bytes,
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
    Context, Refusal,
    access::{Action, Resource},
    catalog::feature::{self, Target},
    install::check,
    json_text,
    model::ClusterState,
    value::DistributionKind,
    value::{Platform, pasted},
};
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::view::{self, Detail, Secrets};
use crate::{
    App,
    admin::definitions::name_taken,
    auth::{Access, Caller},
    engine::{Creation, Published},
    error::Result,
    http::{Body, ClusterPath, Draft, MIB, Query, Route, json_array, json_parts},
};

const CLUSTER: &str = "/v2/clusters/{cluster_id}";

pub fn routes() -> Vec<Route> {
    let ignored = format!("{CLUSTER}/ignored-validations");
    let ui = format!("{CLUSTER}/ui-settings");
    vec![
        Route::post("/v2/clusters", "v2RegisterCluster", "Define a cluster", create)
            .action(Action::CreateCluster)
            .query::<Uniqueness>()
            .body::<ClusterCreate>()
            .reply::<Cluster>(201),
        Route::post("/v2/clusters/import", "v2ImportCluster", "Take a running cluster, to add hosts to", import)
            .action(Action::CreateCluster)
            .query::<Uniqueness>()
            .body::<ClusterImport>()
            .reply::<Cluster>(201),
        Route::post(
            "/v2/clusters/disconnected",
            "v2RegisterDisconnectedCluster",
            "Define a cluster to install offline",
            create_disconnected,
        )
        .action(Action::CreateCluster)
        .body::<DisconnectedClusterCreate>()
        .reply::<Cluster>(201),
        Route::get("/v2/clusters", "v2ListClusters", "List clusters", list)
            .action(Action::DescribeCluster)
            .query::<Filter>()
            .reply::<Vec<Cluster>>(200),
        Route::get(CLUSTER, "v2GetCluster", "Read a cluster", get)
            .action(Action::DescribeCluster)
            .access(Access::Hosts)
            .query::<Shape>()
            .reply::<Cluster>(200),
        Route::patch(CLUSTER, "V2UpdateCluster", "Change a cluster", update)
            .action(Action::UpdateCluster)
            .body::<ClusterUpdate>()
            .reply::<Cluster>(201),
        Route::delete(CLUSTER, "v2DeregisterCluster", "Delete a cluster", delete)
            .action(Action::DeleteCluster)
            .empty(204),
        Route::get(
            format!("{CLUSTER}/supported-platforms"),
            "GetClusterSupportedPlatforms",
            "The platforms that its hosts suit",
            platforms,
        )
        .action(Action::DescribeCluster)
        .reply::<Vec<PlatformType>>(200),
        Route::get(
            format!("{CLUSTER}/preflight-requirements"),
            "v2GetPreflightRequirements",
            "The hardware that it needs",
            requirements,
        )
        .action(Action::DescribeCluster)
        .reply::<PreflightRequirements>(200),
        Route::get(&ignored, "v2GetIgnoredValidations", "The checks that it ignores", get_ignored)
            .action(Action::DescribeCluster)
            .reply::<IgnoredValidations>(200),
        Route::put(&ignored, "v2SetIgnoredValidations", "Set the checks that it ignores", set_ignored)
            .action(Action::UpdateCluster)
            .body::<IgnoredValidations>()
            .reply::<IgnoredValidations>(201),
        Route::get(&ui, "V2GetClusterUISettings", "The text that a user interface keeps with it", get_ui)
            .action(Action::DescribeCluster)
            .reply::<String>(200),
        Route::put(&ui, "V2UpdateClusterUISettings", "Keep a user interface's text with it", set_ui)
            .action(Action::UpdateCluster)
            .body::<String>()
            .limit(MIB / 4)
            .reply::<String>(200),
    ]
}

fn show_with(
    app: &App,
    caller: &Caller,
    status: StatusCode,
    state: &Arc<ClusterState>,
    hosts: Option<Detail>,
) -> Response {
    let secrets = Secrets::for_caller(caller, Resource::Cluster(state.cluster()));
    json_parts(status, view::cluster_json(state.clone(), hosts, secrets, &app.engine.config))
}

pub(super) fn show(app: &App, caller: &Caller, status: StatusCode, state: &Arc<ClusterState>) -> Response {
    show_with(app, caller, status, state, Some(Detail::FULL))
}

#[derive(Deserialize, JsonSchema)]
struct Uniqueness {
    /// Refuse with 409 if a cluster has this name already.
    #[serde(default)]
    unique: bool,
}

/// Adds the cluster that `make` gives for a new id and an owner, if the caller may create one of its name.
async fn add(
    app: &App,
    caller: &Caller,
    unique_name: Option<&str>,
    make: impl FnOnce(ClusterId, &str, &mut Context<'_>) -> Result<ClusterState, Refusal>,
) -> Result<Response> {
    let make = |context: &mut Context<'_>| {
        let state = make(ClusterId(Uuid::new_v4()), &caller.actor.name, context)?;
        caller.require(Action::CreateCluster, Resource::ClusterNamed(&state.cluster().name)).map(|()| state)
    };
    let Some(name) = unique_name.map(pasted) else {
        return Ok(show(app, caller, StatusCode::CREATED, &app.engine.create(&caller.actor, make).await?));
    };
    caller.require(Action::CreateCluster, Resource::ClusterNamed(name))?;
    match app.engine.create_unless(&caller.actor, |engine| engine.cluster_named(name), make).await? {
        Creation::Created(state) => Ok(show(app, caller, StatusCode::CREATED, &state)),
        Creation::Exists(_) => Err(name_taken(name)),
    }
}

async fn create(
    State(app): State<App>,
    caller: Caller,
    Query(Uniqueness { unique }): Query<Uniqueness>,
    Draft(request, problems): Draft<ClusterCreate>,
) -> Result<Response> {
    let name = unique.then(|| request.name.clone());
    add(&app, &caller, name.as_deref(), |id, owner, context| {
        ClusterState::create(id, owner, request, problems, context)
    })
    .await
}

async fn import(
    State(app): State<App>,
    caller: Caller,
    Query(Uniqueness { unique }): Query<Uniqueness>,
    Body(request): Body<ClusterImport>,
) -> Result<Response> {
    let name = unique.then_some(request.name.as_str());
    add(&app, &caller, name, |id, owner, context| ClusterState::import(id, owner, &request, context)).await
}

async fn create_disconnected(
    State(app): State<App>,
    caller: Caller,
    Body(request): Body<DisconnectedClusterCreate>,
) -> Result<Response> {
    add(&app, &caller, None, |id, owner, context| ClusterState::create_disconnected(id, owner, &request, context)).await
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

async fn list(State(app): State<App>, caller: Caller, headers: HeaderMap, Query(filter): Query<Filter>) -> Response {
    let wanted = |Published { state, .. }: &Published<ClusterState>| {
        caller.may(Action::DescribeCluster, Resource::Cluster(state.cluster()))
            && filter.ams_subscription_ids.is_empty()
            && filter.openshift_cluster_id.is_none_or(|id| state.cluster().install.openshift_id == Some(id))
            && filter.owner.as_ref().is_none_or(|owner| state.cluster().owner == *owner)
    };
    let clusters: Vec<_> = app.engine.published_clusters(wants_deleted(&headers)).into_iter().filter(wanted).collect();
    let render =
        move |Published { state, listing, .. }: Published<ClusterState>| -> Box<dyn Iterator<Item = Bytes> + Send> {
            let secrets = Secrets::for_caller(&caller, Resource::Cluster(state.cluster()));
            let parts =
                || view::cluster_json(state, filter.with_hosts.then_some(Detail::FULL), secrets, &app.engine.config);
            match (filter.with_hosts, secrets) {
                (false, Secrets::Shown) => {
                    Box::new(iter::once(listing.get_or_init(|| parts().collect::<Vec<_>>().concat().into()).clone()))
                }
                _ => parts(),
            }
        };
    json_parts(StatusCode::OK, json_array(clusters.into_iter().map(render)))
}

#[derive(Deserialize, JsonSchema)]
struct Shape {
    #[serde(default, rename = "exclude-hosts")]
    exclude_hosts: bool,
    /// Leave out each host's reports of the others, which grow with the square of the number of hosts.
    #[serde(default, rename = "exclude-connectivity")]
    exclude_connectivity: bool,
}

async fn get(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    headers: HeaderMap,
    Query(shape): Query<Shape>,
) -> Result<Response> {
    let state =
        if wants_deleted(&headers) { app.engine.cluster_even_if_deleted(id)? } else { app.engine.cluster(id)? };
    let detail = Detail { inventory: true, connectivity: !shape.exclude_connectivity };
    Ok(show_with(&app, &caller, StatusCode::OK, &state, (!shape.exclude_hosts).then_some(detail)))
}

async fn update(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Draft(request, problems): Draft<ClusterUpdate>,
) -> Result<Response> {
    let change = app.engine.change_cluster(&caller.actor, id, |state, context| {
        let before = state.clone();
        state.update(&request, problems, context)?;
        // Policies name clusters, so a new name must not slip out from under a deny.
        let [old, new] = [&before, state].map(|it| Resource::Cluster(it.cluster()));
        let gained = caller.rights().and_then(|rights| rights.gained(old, new));
        gained.map_or(Ok(()), |action| Err(caller.denied(action, Some(old))))
    });
    Ok(show(&app, &caller, StatusCode::CREATED, &change.await?.0))
}

async fn delete(State(app): State<App>, caller: Caller, ClusterPath(id): ClusterPath) -> Result<StatusCode> {
    app.engine.delete_cluster(&caller.actor, id).await.map(|()| StatusCode::NO_CONTENT)
}

async fn platforms(State(app): State<App>, ClusterPath(id): ClusterPath) -> Result<Json<Vec<PlatformType>>> {
    let state = app.engine.cluster(id)?;
    let cluster = state.cluster();
    let suits = |kind: &PlatformType| {
        let platform = Platform::of(*kind);
        let plain = matches!(kind, PlatformType::Baremetal | PlatformType::None);
        let target = Target { platform: Some(&platform), ..cluster.feature_target() };
        let mut hosts = state.hosts.hosts().filter_map(|host| host.hardware.as_ref());
        match (cluster.has_one_control_plane(), cluster.distribution()) {
            (true, _) if !matches!(kind, PlatformType::None | PlatformType::External) => false,
            (_, DistributionKind::Kubernetes) => plain,
            (_, DistributionKind::OpenShift) => {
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
    let settings = &state.cluster().spec;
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
) -> Result<(StatusCode, Json<IgnoredValidations>)> {
    let (state, ()) =
        app.engine.change_cluster(&caller.actor, id, |state, context| state.ignore_checks(&request, context)).await?;
    Ok((StatusCode::CREATED, Json(ignored(&state))))
}

async fn get_ui(State(app): State<App>, ClusterPath(id): ClusterPath) -> Result<Json<String>> {
    Ok(Json(app.engine.cluster(id)?.cluster().spec.ui_settings.clone()))
}

async fn set_ui(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Body(text): Body<String>,
) -> Result<Json<String>> {
    app.engine
        .change_cluster(&caller.actor, id, |state, context| {
            state.edit(context.now).spec.ui_settings = text.clone();
            Ok::<_, Refusal>(())
        })
        .await?;
    Ok(Json(text))
}
