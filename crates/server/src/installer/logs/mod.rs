//! The logs that hosts and the controller upload, and the archive that users download.

mod archive;
mod bundle;
mod stored;
mod upload;

use axum::{
    extract::{Request, State},
    http::StatusCode,
    response::Response,
};
use formwork_api::{HostId, InfraEnvId, installer::LogsProgress, words};
use formwork_core::{
    Refusal,
    access::Action,
    model::{ClusterState, Host, HostKey},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{agents::as_host, hosts::HOST};
use crate::{
    App,
    auth::{Access, Caller, Principal},
    error::{Error, Result},
    http::{Body, ClusterPath, HostPath, MIB, Query, Route},
};

const LOGS: &str = "/v2/clusters/{cluster_id}/logs";
const LARGEST_LOG: usize = 250 * MIB;
/// Logs are stored, and read, in pieces of this size.
const PIECE: usize = MIB;

pub fn routes() -> Vec<Route> {
    vec![
        Route::post(LOGS, "V2UploadLogs", "Upload a host's or the controller's logs", upload)
            .action(Action::ReportAsHost)
            .access(Access::Hosts)
            .query::<Sender>()
            .upload("multipart/form-data", LARGEST_LOG)
            .empty(204),
        Route::get(LOGS, "V2DownloadClusterLogs", "Download logs", download)
            .action(Action::GetLogs)
            .query::<Wanted>()
            .file(),
        Route::get(
            crate::formation::path("support-bundle"),
            "getSupportBundle",
            "Download a support bundle",
            bundle::download,
        )
        .action(Action::GetLogs)
        .file(),
        Route::put(
            format!("{LOGS}-progress"),
            "v2UpdateClusterLogsProgress",
            "Report on the controller's logs",
            cluster_progress,
        )
        .action(Action::ReportAsHost)
        .access(Access::Hosts)
        .body::<LogsProgress>()
        .empty(204),
        Route::put(
            format!("{HOST}/logs-progress"),
            "v2UpdateHostLogsProgress",
            "Report on a host's logs",
            host_progress,
        )
        .action(Action::ReportAsHost)
        .access(Access::Hosts)
        .body::<LogsProgress>()
        .empty(204),
    ]
}

async fn cluster_progress(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Body(progress): Body<LogsProgress>,
) -> Result<StatusCode> {
    let changed = app.engine.change_cluster(&caller.actor, id, |state, context| {
        state.edit(context.now).logs.report(progress.logs_state, context.now);
        Ok::<_, Refusal>(())
    });
    changed.await.map(|_| StatusCode::NO_CONTENT)
}

async fn host_progress(
    State(app): State<App>,
    caller: Caller,
    HostPath(key): HostPath,
    Body(progress): Body<LogsProgress>,
) -> Result<StatusCode> {
    let changed = as_host(&app, &caller, key, |mut scope, context| {
        scope.member(key).map(|member| member.edit(context.now).logs.report(progress.logs_state, context.now))
    });
    changed.await.map(|_| StatusCode::NO_CONTENT)
}

words! {
    Source { Host = "host", Controller = "controller" }
}

#[derive(Deserialize, JsonSchema)]
struct Sender {
    logs_type: Source,
    infra_env_id: Option<InfraEnvId>,
    host_id: Option<HostId>,
}

fn find_host(state: &ClusterState, id: Option<HostId>, infra_env: Option<InfraEnvId>) -> Result<&Host> {
    let id = id.ok_or_else(|| Error::invalid("host_id", "is required for a host's logs"))?;
    let found =
        state.hosts.hosts().find(|host| host.key.id == id && infra_env.is_none_or(|it| it == host.key.infra_env));
    found.ok_or_else(|| Error::not_found(format!("cluster {} has no host {id}", state.cluster().name)))
}

async fn upload(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Query(sender): Query<Sender>,
    request: Request,
) -> Result<StatusCode> {
    let state = app.engine.cluster(id)?;
    let host = (sender.logs_type == Source::Host)
        .then(|| find_host(&state, sender.host_id, sender.infra_env_id).map(|host| host.key))
        .transpose()?;
    if matches!((&caller.principal, host), (Principal::Hosts(own), Some(HostKey { infra_env, .. })) if *own != infra_env)
    {
        return Err(Error::forbidden("this token is for another infra-env's hosts"));
    }
    upload::store(&app, &caller.actor, id, host, request).await?;
    Ok(StatusCode::NO_CONTENT)
}

words! {
    LogsType { Host = "host", Controller = "controller", All = "all" }
}

#[derive(Deserialize, JsonSchema)]
struct Wanted {
    logs_type: Option<LogsType>,
    host_id: Option<HostId>,
}

async fn download(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Query(wanted): Query<Wanted>,
) -> Result<Response> {
    let state = app.engine.cluster(id)?;
    let missing = |whose: &str| Error::conflict(format!("{whose} has uploaded no logs"));
    match wanted.logs_type.unwrap_or(if wanted.host_id.is_some() { LogsType::Host } else { LogsType::All }) {
        LogsType::Controller => {
            let logs = stored::logs(&app, id, None).await?.ok_or_else(|| missing("the controller"))?;
            Ok(logs.into_attachment(&format!("{}_controller.tar.gz", state.cluster().name)))
        }
        LogsType::Host => {
            let host = find_host(&state, wanted.host_id, None)?;
            let stem = archive::stem(&state, host);
            let tar = archive::of_host(&app, &caller.actor, &state, host.key, &stem)
                .await?
                .ok_or_else(|| missing("the host"))?;
            Ok(tar.into_attachment(&format!("{stem}.tar")))
        }
        LogsType::All => Ok(archive::of_cluster(app, &caller, state)),
    }
}
