//! Creating, reading, changing and deleting infra-envs.

use axum::{Json, extract::State, http::StatusCode, response::Response};
use formwork_api::{
    ClusterId, InfraEnvId,
    installer::infra_env::{InfraEnv, InfraEnvCreate, InfraEnvSettings},
};
use formwork_core::{
    Context, Refusal,
    access::{Action, Resource},
    model::{ClusterState, InfraEnvState},
    spec::{FormatCheck, Origin},
    value::pasted,
};
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;

use super::view::{self, Conceal};
use crate::{
    App,
    auth::{self, Access, Caller},
    engine::Creation,
    error::{Error, Result},
    http::{Draft, InfraEnvPath, Query, Route, json_list},
};

const INFRA_ENV: &str = "/v2/infra-envs/{infra_env_id}";
const FORMATS: FormatCheck = formwork_render::openshift::check_infra_env;

pub fn routes() -> Vec<Route> {
    vec![
        Route::post("/v2/infra-envs", "RegisterInfraEnv", "Create an infra-env", create)
            .action(Action::CreateInfraEnv)
            .query::<Uniqueness>()
            .body::<InfraEnvCreate>()
            .reply::<InfraEnv>(201),
        Route::get("/v2/infra-envs", "ListInfraEnvs", "List infra-envs", list)
            .action(Action::DescribeInfraEnv)
            .query::<Filter>()
            .reply::<Vec<InfraEnv>>(200),
        Route::get(INFRA_ENV, "GetInfraEnv", "Read an infra-env", get)
            .action(Action::DescribeInfraEnv)
            .access(Access::Boot)
            .reply::<InfraEnv>(200),
        Route::patch(INFRA_ENV, "UpdateInfraEnv", "Change an infra-env", update)
            .action(Action::UpdateInfraEnv)
            .body::<InfraEnvSettings>()
            .reply::<InfraEnv>(201),
        Route::delete(INFRA_ENV, "DeregisterInfraEnv", "Delete an infra-env", delete)
            .action(Action::DeleteInfraEnv)
            .empty(204),
        Route::post(
            format!("{INFRA_ENV}/regenerate-signing-key"),
            "RegenerateInfraEnvSigningKey",
            "Revoke its tokens and image URLs",
            revoke,
        )
        .action(Action::UpdateInfraEnv)
        .empty(204),
    ]
}

/// Only an API token is given a fresh link, or one token would renew itself for ever.
fn show(app: &App, caller: &Caller, state: &InfraEnvState) -> InfraEnv {
    let env = state.infra_env();
    let has_link = caller.rights().is_some() && env.has_image();
    let view = view::infra_env(env, has_link.then(|| crate::boot_links::image_url(app, env)));
    auth::with_infra_env(app, env, |resource| view.shown_to(caller, resource))
}

#[derive(Deserialize, JsonSchema)]
struct Uniqueness {
    /// Refuse with 409 if the cluster has an infra-env already.
    #[serde(default)]
    unique: bool,
}

async fn create(
    State(app): State<App>,
    caller: Caller,
    Query(Uniqueness { unique }): Query<Uniqueness>,
    Draft(request, problems): Draft<InfraEnvCreate>,
) -> Result<(StatusCode, Json<InfraEnv>)> {
    let require = |resource: Resource<'_>| caller.require(Action::CreateInfraEnv, resource);
    match request.cluster_id {
        Some(id) => auth::with_cluster(&app, id, require)?,
        None => require(Resource::InfraEnvNamed(pasted(&request.name)))?,
    }
    let cluster = match request.cluster_id.map(|id| app.engine.cluster(id)).transpose() {
        // A request that breaks the schema is refused for that first.
        Err(_) if !problems.is_empty() => return Err(Refusal::Invalid(problems).into()),
        found => found?,
    };
    let id = InfraEnvId(Uuid::new_v4());
    let signing_key = auth::random_secret()?;
    let origin =
        Origin { id, owner: &caller.actor.name, signing_key, cluster: cluster.as_deref().map(ClusterState::cluster) };
    let only_one_of = if unique { request.cluster_id } else { None };
    let make = |context: &mut Context<'_>| InfraEnvState::create(origin, request, FORMATS, problems, context);
    let state = match only_one_of {
        None => app.engine.create(&caller.actor, make).await?,
        Some(id) => match app.engine.create_unless(&caller.actor, |engine| engine.first_infra_env(id), make).await? {
            Creation::Created(state) => state,
            Creation::Exists(_) => return Err(Error::conflict(format!("cluster {id} has an infra-env already"))),
        },
    };
    Ok((StatusCode::CREATED, Json(show(&app, &caller, &state))))
}

#[derive(Deserialize, JsonSchema)]
struct Filter {
    cluster_id: Option<ClusterId>,
    owner: Option<String>,
}

async fn list(State(app): State<App>, caller: Caller, Query(filter): Query<Filter>) -> Response {
    let mut found = app.engine.infra_envs();
    found.retain(|state| filter.cluster_id.is_none_or(|id| state.infra_env().cluster == Some(id)));
    found.retain(|state| filter.owner.as_ref().is_none_or(|owner| state.infra_env().owner == *owner));
    found.retain(|state| auth::with_infra_env(&app, state.infra_env(), |it| caller.may(Action::DescribeInfraEnv, it)));
    json_list(found.into_iter().map(move |state| show(&app, &caller, &state)))
}

async fn get(State(app): State<App>, caller: Caller, InfraEnvPath(id): InfraEnvPath) -> Result<Json<InfraEnv>> {
    Ok(Json(show(&app, &caller, &*app.engine.infra_env(id)?)))
}

async fn update(
    State(app): State<App>,
    caller: Caller,
    InfraEnvPath(id): InfraEnvPath,
    Draft(request, problems): Draft<InfraEnvSettings>,
) -> Result<(StatusCode, Json<InfraEnv>)> {
    let changed = app.engine.change_infra_env(&caller.actor, id, |state, cluster, context| {
        state.update(&request, cluster, FORMATS, problems, context)
    });
    Ok((StatusCode::CREATED, Json(show(&app, &caller, &*changed.await?))))
}

async fn delete(State(app): State<App>, caller: Caller, InfraEnvPath(id): InfraEnvPath) -> Result<StatusCode> {
    app.engine.delete_infra_env(&caller.actor, id).await.map(|()| StatusCode::NO_CONTENT)
}

async fn revoke(State(app): State<App>, caller: Caller, InfraEnvPath(id): InfraEnvPath) -> Result<StatusCode> {
    let signing_key = auth::random_secret()?;
    let changed = app.engine.change_infra_env(&caller.actor, id, |state, _, context| {
        state.edit(context.now).signing_key = signing_key;
        context.infra_env_event(
            state.infra_env(),
            "infra_env_key_regenerated",
            "its tokens and image URLs were revoked.",
        );
        Ok(())
    });
    changed.await.map(|_| StatusCode::NO_CONTENT)
}
