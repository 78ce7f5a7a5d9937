//! What users do with hosts.

use std::collections::{BTreeSet, HashMap};

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
    response::Response,
};
use formwork_api::{
    installer::host::{Binding, Host, HostUpdate, InstallerArgs},
    vocabulary::Role,
};
use formwork_core::{
    Problem, Refusal,
    access::{Action, Resource},
    model::{ClusterState, HostEntry},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::view::{self, Conceal, Detail, Secrets};
use crate::{
    App,
    auth::{Access, Caller, resource_of, with_cluster},
    engine::{HostScope, HostView},
    error::{Error, Result},
    http::{Body, ClusterPath, Draft, HostPath, InfraEnvPath, Query, Route, json_list},
};

pub(super) const HOSTS: &str = "/v2/infra-envs/{infra_env_id}/hosts";
pub(super) const HOST: &str = "/v2/infra-envs/{infra_env_id}/hosts/{host_id}";

pub fn routes() -> Vec<Route> {
    let action = |name: &str| format!("{HOST}/actions/{name}");
    vec![
        Route::get("/v2/clusters/{cluster_id}/hosts", "ListClusterHosts", "List a cluster's hosts", of_cluster)
            .action(Action::DescribeHosts)
            .access(Access::Hosts)
            .query::<Filter>()
            .reply::<Vec<Host>>(200),
        Route::get(HOSTS, "v2ListHosts", "List an infra-env's hosts", of_infra_env)
            .action(Action::DescribeHosts)
            .access(Access::Hosts)
            .reply::<Vec<Host>>(200),
        Route::get(HOST, "v2GetHost", "Read a host", get).action(Action::DescribeHosts).reply::<Host>(200),
        Route::patch(HOST, "v2UpdateHost", "Change a host", update)
            .action(Action::UpdateHost)
            .body::<HostUpdate>()
            .reply::<Host>(201),
        Route::delete(HOST, "v2DeregisterHost", "Delete a host", delete).action(Action::DeleteHost).empty(204),
        Route::patch(
            format!("{HOST}/installer-args"),
            "v2UpdateHostInstallerArgs",
            "Set its arguments for coreos-installer",
            installer_args,
        )
        .action(Action::UpdateHost)
        .body::<InstallerArgs>()
        .reply::<Host>(201),
        Route::post(action("bind"), "BindHost", "Give a waiting host to a cluster", bind)
            .action(Action::UpdateHost)
            .body::<Binding>()
            .reply::<Host>(200),
        Route::post(action("unbind"), "UnbindHost", "Give a host back to its infra-env", unbind)
            .action(Action::UpdateHost)
            .reply::<Host>(200),
        Route::post(action("install"), "v2InstallHost", "Add one host to a running cluster", install)
            .action(Action::InstallCluster)
            .reply::<Host>(202),
        Route::post(action("reset"), "v2ResetHost", "Undo the adding of one host", reset)
            .action(Action::InstallCluster)
            .reply::<Host>(200),
        Route::patch(
            action("reset-validation/{validation_id}"),
            "v2ResetHostValidation",
            "Have a check measured again",
            reset_check,
        )
        .action(Action::UpdateHost)
        .reply::<Host>(200),
    ]
}

pub(super) fn show(caller: &Caller, host: &HostView) -> Host {
    view::host(&host.member, host.cluster.as_deref().map(ClusterState::cluster), Detail::FULL)
        .shown_to(caller, resource_of(host))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct Filter {
    role: Option<Role>,
    status: Option<String>,
    #[serde(default)]
    with_inventory: bool,
    #[serde(default)]
    with_connectivity: bool,
}

async fn of_cluster(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Query(filter): Query<Filter>,
) -> Result<Response> {
    let state = app.engine.cluster(id)?;
    let detail = Detail { inventory: filter.with_inventory, connectivity: filter.with_connectivity };
    let wanted = |member: &&HostEntry| {
        filter.role.is_none_or(|role| member.host.role == role)
            && filter.status.as_ref().is_none_or(|it| member.host.status.as_str() == it)
    };
    let members: Vec<HostEntry> = state.hosts.iter().filter(wanted).cloned().collect();
    let secrets = Secrets::for_caller(&caller, Resource::Cluster(state.cluster()));
    Ok(json_list(
        members.into_iter().map(move |member| view::host(&member, Some(state.cluster()), detail).with(secrets)),
    ))
}

async fn of_infra_env(State(app): State<App>, caller: Caller, InfraEnvPath(id): InfraEnvPath) -> Result<Response> {
    let mut hosts = app.engine.hosts_of(id)?;
    hosts.retain(|view| !view.member.host.is_removed() && caller.may(Action::DescribeHosts, resource_of(view)));
    Ok(json_list(hosts.into_iter().map(move |host| show(&caller, &host))))
}

async fn get(State(app): State<App>, caller: Caller, HostPath(key): HostPath) -> Result<Json<Host>> {
    Ok(Json(show(&caller, &app.engine.host(key)?)))
}

async fn update(
    State(app): State<App>,
    caller: Caller,
    HostPath(key): HostPath,
    Draft(request, problems): Draft<HostUpdate>,
) -> Result<(StatusCode, Json<Host>)> {
    let changed = app.engine.change_host(&caller.actor, key, |scope, context| match scope {
        HostScope::Cluster(state) => state.update_host(key, &request, problems, context),
        HostScope::Pool(state) => state.update_host(key, &request, problems, context),
    });
    Ok((StatusCode::CREATED, Json(show(&caller, &changed.await.map_err(disk_choice_as_conflict)??))))
}

/// Clients take 409 to mean that the chosen install disk does not fit the host's inventory.
fn disk_choice_as_conflict(error: Error) -> Error {
    let is_of_the_choice =
        |problem: &Problem| problem.field.starts_with("disks_selected_config[") && !problem.malformed;
    match error {
        Error::Refused(Refusal::Invalid(problems)) if problems.iter().all(is_of_the_choice) => {
            Refusal::Declined("CONFLICT", problems).into()
        }
        other => other,
    }
}

async fn delete(State(app): State<App>, caller: Caller, HostPath(key): HostPath) -> Result<StatusCode> {
    let deleted = app.engine.change_host(&caller.actor, key, |scope, context| match scope {
        HostScope::Cluster(state) => state.delete_host(key, context),
        HostScope::Pool(state) => state.delete_host(key, context),
    });
    deleted.await.map(|_| StatusCode::NO_CONTENT)
}

async fn installer_args(
    State(app): State<App>,
    caller: Caller,
    HostPath(key): HostPath,
    Body(request): Body<InstallerArgs>,
) -> Result<(StatusCode, Json<Host>)> {
    let changed = app.engine.change_host(&caller.actor, key, |mut scope, context| {
        scope.member(key)?.set_installer_args(&request.args, context)
    });
    Ok((StatusCode::CREATED, Json(show(&caller, &changed.await??))))
}

async fn bind(
    State(app): State<App>,
    caller: Caller,
    HostPath(key): HostPath,
    Body(Binding { cluster_id }): Body<Binding>,
) -> Result<Json<Host>> {
    if let Some(state) = app.engine.host(key)?.cluster {
        return Err(Error::conflict(format!("the host is in cluster {} already", state.cluster().name)));
    }
    with_cluster(&app, cluster_id, |cluster| caller.require(Action::UpdateHost, cluster))?;
    app.engine.cluster(cluster_id).map_err(|error| Error::invalid("cluster_id", error.to_string()))?;
    let scope = (cluster_id, BTreeSet::from([key.infra_env]));
    app.engine
        .change_together(&caller.actor, scope, |state, pools, context| {
            pools.iter_mut().try_for_each(|pool| state.bind(pool, key, context))
        })
        .await?;
    Ok(Json(show(&caller, &app.engine.host(key)?)))
}

async fn unbind(State(app): State<App>, caller: Caller, HostPath(key): HostPath) -> Result<Json<Host>> {
    let cluster = app.engine.host(key)?.cluster.ok_or_else(|| Error::conflict("the host is in no cluster"))?;
    let scope = (cluster.id(), BTreeSet::from([key.infra_env]));
    app.engine
        .change_together(&caller.actor, scope, |state, pools, context| {
            pools.iter_mut().try_for_each(|pool| state.unbind(pool, key, context))
        })
        .await?;
    Ok(Json(show(&caller, &app.engine.host(key)?)))
}

async fn install(State(app): State<App>, caller: Caller, HostPath(key): HostPath) -> Result<(StatusCode, Json<Host>)> {
    let changed =
        app.engine.change_host(&caller.actor, key, |scope, context| scope.cluster(key)?.install_host(key, context));
    Ok((StatusCode::ACCEPTED, Json(show(&caller, &changed.await??))))
}

async fn reset(State(app): State<App>, caller: Caller, HostPath(key): HostPath) -> Result<Json<Host>> {
    let changed =
        app.engine.change_host(&caller.actor, key, |scope, context| scope.cluster(key)?.reset_host(key, context));
    Ok(Json(show(&caller, &changed.await??)))
}

async fn reset_check(
    State(app): State<App>,
    caller: Caller,
    HostPath(key): HostPath,
    Path(path): Path<HashMap<String, String>>,
) -> Result<Json<Host>> {
    let id = path.get("validation_id").map_or("", String::as_str);
    let changed =
        app.engine.change_host(&caller.actor, key, |mut scope, context| scope.member(key)?.reset_check(id, context));
    Ok(Json(show(&caller, &changed.await??)))
}
