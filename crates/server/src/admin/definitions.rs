//! Applying and exporting a cluster's definition; `formwork_api::definition` lists the routes.

use axum::{Json, extract::State, http::StatusCode};
use formwork_api::{
    ClusterId, InfraEnvId,
    definition::{Applied, Definition},
};
use formwork_core::{
    Config, Context, Problems, Refusal,
    access::{Action, Resource},
    model::{ClusterState, InfraEnvState},
    spec::{
        Origin,
        definition::{self, Contents, Current, Formats, Preview},
    },
    value::pasted,
};
use formwork_render::openshift::{check_ignition_override, check_infra_env, install_config::check_overrides};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use crate::{
    App,
    auth::{self, Caller},
    engine::Creation,
    error::{Error, Result},
    http::{ChosenCluster, Draft, MIB, Query, Route},
};

const FORMATS: Formats =
    Formats { infra_env: check_infra_env, overrides: check_overrides, host_ignition: check_ignition_override };
const DEFINITION: &str = "/clusters/{cluster}/v1/admin/cluster/definition";

pub fn routes() -> Vec<Route> {
    vec![
        Route::post("/v1/admin/clusters", "defineCluster", "Create a cluster and its infra-env", create)
            .action(Action::CreateCluster)
            .query::<Mode>()
            .body::<Definition>()
            .limit(32 * MIB)
            .reply::<Applied>(200)
            .reply::<Applied>(201),
        Route::put(DEFINITION, "applyDefinition", "Make a cluster what a definition says", apply)
            .action(Action::UpdateCluster)
            .query::<Mode>()
            .body::<Definition>()
            .limit(32 * MIB)
            .reply::<Applied>(200),
        Route::get(
            DEFINITION,
            "exportDefinition",
            "A cluster's definition, without its pull secret",
            super::export::as_json,
        )
        .action(Action::GetCredentials)
        .reply::<Definition>(200),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct Mode {
    /// Say what would change, and change nothing.
    #[serde(default)]
    dry_run: bool,
}

fn report(preview: Preview, definition: &Definition, cluster_id: Option<ClusterId>, created: bool) -> Applied {
    let name = pasted(&definition.cluster.name).into();
    Applied {
        cluster_id,
        name,
        created,
        changes: preview.changes,
        awaited_hosts: preview.awaited_hosts,
        restarts: preview.restarts,
    }
}

/// What creating the cluster would do on a server with the default settings that has its release.
pub fn check_definition(definition: &Definition) -> Result<Applied, Refusal> {
    let now = Timestamp::now();
    let config = Config::default();
    let catalog = definition::assumed_catalog(definition);
    let mut context = Context::new(now, now, &config, &catalog);
    let preview = definition::preview(definition, None, FORMATS, Problems::default(), &mut context)?;
    Ok(report(preview, definition, None, true))
}

/// The caller must also be allowed the actions of the installer API's routes that the definition stands for.
fn preview(
    (app, caller): (&App, &Caller),
    definition: &Definition,
    current: Option<Current<'_>>,
    mut problems: Problems,
) -> Result<Preview> {
    let name = pasted(&definition.cluster.name);
    let own = current.map(|it| it.state.cluster());
    let resource = own.map_or(Resource::ClusterNamed(name), Resource::Cluster);
    let places_hosts = definition.hosts.iter().flatten().any(|host| host.links.is_some() || host.mgmt.is_some());
    let needed = [
        (Action::RecordFormation, definition.formation.is_some() || places_hosts),
        (Action::CreateCluster, own.is_none()),
        (Action::DescribeCluster, own.is_some()),
        (
            Action::CreateInfraEnv,
            definition.infra_env != Some(false) && current.is_none_or(|it| it.infra_env.is_none()),
        ),
        (Action::UpdateHost, definition.hosts.is_some()),
        (Action::UpdateManifests, definition.manifests.is_some()),
    ];
    needed.into_iter().filter(|(_, applies)| *applies).try_for_each(|(action, _)| caller.require(action, resource))?;
    match own {
        Some(own) if own.name != name => {
            problems.invalid("cluster.name", format!("must be {}: a definition renames no cluster", own.name));
        }
        // The installer API allows two clusters of one name, but then no definition could say which it means.
        None if app.engine.cluster_named(name).is_some() => return Err(name_taken(name)),
        _ => {}
    }
    let mut preview =
        definition::preview(definition, current, FORMATS, problems, &mut app.engine.context(&app.engine.catalog()))?;
    if preview.alters_infra_env && current.is_some_and(|it| it.infra_env.is_some()) {
        caller.require(Action::UpdateInfraEnv, resource)?;
    }
    // What a definition would replace is a part of the export, which needs this action.
    if !caller.may(Action::GetCredentials, resource) {
        preview.changes.iter_mut().filter_map(|change| change.from.as_mut()).for_each(|old| *old = "(hidden)".into());
    }
    Ok(preview)
}

pub fn name_taken(name: &str) -> Error {
    Error::conflict(format!("there is a cluster named {name} already"))
}

/// The cluster's manifests, as far as `definition` can be compared with them: a cluster may have a gigabyte of them, so
/// no more is kept than the definition itself brings.
async fn manifests_to_compare(app: &App, state: &ClusterState, definition: &Definition) -> Result<Contents> {
    /// No manifest is this, as it is neither YAML nor JSON.
    const DIFFERENT: &[u8] = b"\0";
    let mut contents = Contents::new();
    for manifest in state.user_manifests() {
        let wanted = definition.manifests.iter().flatten().find(|it| pasted(&it.name) == manifest.name);
        let content = match wanted {
            Some(wanted) => {
                let stored = app.engine.file(state.id(), &manifest.file()).await?.unwrap_or_default();
                if stored.len() <= wanted.content.len() { stored } else { DIFFERENT.into() }
            }
            None => Vec::new(),
        };
        contents.insert(manifest.clone(), content);
    }
    Ok(contents)
}

async fn add_infra_env(app: &App, caller: &Caller, state: &ClusterState, definition: &Definition) -> Result<()> {
    let id = InfraEnvId(Uuid::new_v4());
    let signing_key = auth::random_secret()?;
    let origin = Origin { id, owner: &caller.actor.name, signing_key, cluster: Some(state.cluster()) };
    let define = |context: &mut Context<'_>| InfraEnvState::define(origin, definition, FORMATS, context);
    match app.engine.create_unless(&caller.actor, |engine| engine.first_infra_env(state.id()), define).await? {
        Creation::Created(_) => Ok(()),
        // Another request has made it meanwhile.
        Creation::Exists(other) => {
            caller.require(Action::UpdateInfraEnv, Resource::Cluster(state.cluster()))?;
            change_infra_env(app, caller, state, other.id(), definition).await
        }
    }
}

async fn change_infra_env(
    app: &App,
    caller: &Caller,
    state: &ClusterState,
    id: InfraEnvId,
    definition: &Definition,
) -> Result<()> {
    let changed = app.engine.change_infra_env(&caller.actor, id, |infra_env, _, context| {
        infra_env.redefine(definition, state.cluster(), FORMATS, context)
    });
    changed.await.map(drop)
}

async fn create(
    State(app): State<App>,
    caller: Caller,
    Query(mode): Query<Mode>,
    Draft(definition, problems): Draft<Definition>,
) -> Result<(StatusCode, Json<Applied>)> {
    let preview = preview((&app, &caller), &definition, None, problems)?;
    if mode.dry_run {
        return Ok((StatusCode::OK, Json(report(preview, &definition, None, true))));
    }
    let id = ClusterId(Uuid::new_v4());
    let owner = &caller.actor.name;
    let define = |context: &mut Context<'_>| ClusterState::define(id, owner, &definition, FORMATS, context);
    let name = pasted(&definition.cluster.name);
    let state = match app.engine.create_unless(&caller.actor, |engine| engine.cluster_named(name), define).await? {
        Creation::Created(state) => state,
        Creation::Exists(_) => return Err(name_taken(name)),
    };
    // Should the server stop here, applying the definition again makes the infra-env.
    if preview.alters_infra_env {
        add_infra_env(&app, &caller, &state, &definition).await?;
    }
    Ok((StatusCode::CREATED, Json(report(preview, &definition, Some(id), true))))
}

async fn apply(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(mut state): ChosenCluster,
    Query(mode): Query<Mode>,
    Draft(definition, problems): Draft<Definition>,
) -> Result<Json<Applied>> {
    let id = state.id();
    let infra_env = app.engine.first_infra_env(id);
    let manifests = manifests_to_compare(&app, &state, &definition).await?;
    let current = Current { state: &state, infra_env: infra_env.as_deref(), manifests: &manifests };
    let preview = preview((&app, &caller), &definition, Some(current), problems)?;
    if preview.alters_cluster && !mode.dry_run {
        let redefine = |state: &mut ClusterState, context: &mut Context<'_>| {
            state.redefine(&definition, (&manifests, &preview.changes), FORMATS, context)
        };
        (state, ()) = app.engine.change_cluster(&caller.actor, id, redefine).await?;
    }
    match infra_env {
        _ if mode.dry_run || !preview.alters_infra_env => {}
        None => add_infra_env(&app, &caller, &state, &definition).await?,
        Some(old) => change_infra_env(&app, &caller, &state, old.id(), &definition).await?,
    }
    Ok(Json(report(preview, &definition, Some(id), false)))
}
