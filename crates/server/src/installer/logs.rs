//! The logs that hosts and the controller upload, and the archive that users download.

use std::{io, sync::Arc};

use axum::{
    body::{Body as Stream, Bytes},
    extract::{Multipart, State, multipart::MultipartRejection},
    http::StatusCode,
    response::Response,
};
use formwork_api::{ClusterId, HostId, InfraEnvId, installer::LogsProgress, vocabulary::EventCategory, words};
use formwork_core::{
    Refusal,
    access::{Action, Resource},
    cluster::ClusterState,
    file,
    host::{Host, HostKey},
    json_text,
};
use formwork_store::EventQuery;
use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    agents::as_host,
    events,
    hosts::HOST,
    log_room::{LARGEST_LOG, Room},
    view::{self, Conceal},
};
use crate::{
    App,
    auth::{Access, Caller, Principal},
    error::{Error, Result},
    http::{Body, ClusterPath, HostPath, MIB, Query, Route, attachment},
};

const LOGS: &str = "/v2/clusters/{cluster_id}/logs";
const UPLOAD_TIME: std::time::Duration = std::time::Duration::from_secs(15 * 60);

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

async fn read_upload(form: Result<Multipart, MultipartRejection>, room: &mut Room) -> Result<Vec<u8>> {
    let unreadable = |error: axum::extract::multipart::MultipartError| match error.status() {
        StatusCode::PAYLOAD_TOO_LARGE => {
            Error::Http(error.status(), format!("logs may be {} MiB at most", LARGEST_LOG / MIB))
        }
        _ => Refusal::malformed("upfile", "is cut short, or not in a well-formed multipart body").into(),
    };
    let mut form = form.map_err(|_| Refusal::malformed("", "the body must be multipart/form-data"))?;
    while let Some(mut field) = form.next_field().await.map_err(unreadable)? {
        if field.name() == Some("upfile") {
            let mut content = Vec::new();
            while let Some(chunk) = field.chunk().await.map_err(unreadable)? {
                room.grow(chunk.len()).await?;
                content.extend_from_slice(&chunk);
            }
            return Ok(content);
        }
    }
    Err(Refusal::malformed("upfile", "is required").into())
}

async fn upload(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Query(sender): Query<Sender>,
    form: Result<Multipart, MultipartRejection>,
) -> Result<StatusCode> {
    let state = app.engine.cluster(id)?;
    let host = (sender.logs_type == Source::Host)
        .then(|| find_host(&state, sender.host_id, sender.infra_env_id).map(|host| host.key))
        .transpose()?;
    if matches!((&caller.principal, host), (Principal::Hosts(own), Some(HostKey { infra_env, .. })) if *own != infra_env)
    {
        return Err(Error::forbidden("this token is for another infra-env's hosts"));
    }
    let mut room = Room::take(0).await?;
    let late = |_| Error::Http(StatusCode::REQUEST_TIMEOUT, "the logs did not arrive within 15 minutes".into());
    let content = tokio::time::timeout(UPLOAD_TIME, read_upload(form, &mut room)).await.map_err(late)??;
    app.engine.change_cluster(&caller.actor, id, |state, context| state.store_logs(host, content, context)).await?;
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

/// One file of an archive.
enum Entry {
    Text(Vec<Bytes>),
    Stored(String),
    /// A stored file inside a tar of its own, under this name.
    Wrapped(String, String),
}

/// A tar's header for `content`, the content, and the padding after it.
fn tar_entry(name: &str, content: Vec<Bytes>) -> io::Result<Vec<Bytes>> {
    let (mut header, size) = (tar::Header::new_gnu(), content.iter().map(Bytes::len).sum::<usize>());
    header.set_mode(0o600);
    header.set_size(size as u64);
    header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
    // The builder knows how to write a long name; the content follows separately, so that it is not copied.
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_data(&mut header, name, io::empty())?;
    let padding = vec![0; size.next_multiple_of(512) - size];
    Ok([vec![builder.get_ref().clone().into()], content, vec![padding.into()]].concat())
}

/// Two empty blocks.
fn tar_end() -> Bytes {
    Bytes::from_static(&[0; 1024])
}

fn tar_of_one(name: &str, content: Bytes) -> io::Result<Vec<Bytes>> {
    Ok([tar_entry(name, vec![content])?, vec![tar_end()]].concat())
}

/// `<cluster>_<role>_<host>`, of characters that are safe in a file's name whatever the host calls itself.
fn stem(state: &ClusterState, host: &Host) -> String {
    let role = if host.bootstrap { "bootstrap" } else { host.effective_role().as_str() };
    let name = host
        .name()
        .chars()
        .take(63)
        .map(|c| if c.is_ascii_alphanumeric() || "-.".contains(c) { c } else { '_' })
        .collect::<String>();
    format!("{}_{role}_{name}", state.cluster().name)
}

async fn read(app: &App, id: ClusterId, name: &str) -> Result<Option<Bytes>> {
    let room = Room::take(LARGEST_LOG).await?;
    Ok(app.engine.file(id, name).await?.map(|content| room.fill(content)))
}

async fn stored(app: &App, state: &ClusterState, name: &str, whose: &str) -> Result<Bytes> {
    read(app, state.id(), name).await?.ok_or_else(|| Error::not_found(format!("{whose} has uploaded no logs")))
}

async fn download(
    State(app): State<App>,
    caller: Caller,
    ClusterPath(id): ClusterPath,
    Query(wanted): Query<Wanted>,
) -> Result<Response> {
    let state = app.engine.cluster(id)?;
    match wanted.logs_type.unwrap_or(if wanted.host_id.is_some() { LogsType::Host } else { LogsType::All }) {
        LogsType::Controller => {
            let content = stored(&app, &state, file::CONTROLLER_LOGS, "the controller").await?;
            Ok(attachment(&format!("{}_controller.tar.gz", state.cluster().name), content))
        }
        LogsType::Host => {
            let host = find_host(&state, wanted.host_id, None)?;
            let (content, stem) =
                (stored(&app, &state, &file::host_logs(host.key), "the host").await?, stem(&state, host));
            let blocks = tar_of_one(&format!("{stem}.tar.gz"), content).map_err(anyhow::Error::from)?;
            Ok(attachment(&format!("{stem}.tar"), Stream::from_stream(stream::iter(blocks).map(io::Result::Ok))))
        }
        LogsType::All => everything(app, &caller, state).await,
    }
}

/// Streams the archive, with one stored file in memory at a time.
async fn everything(app: App, caller: &Caller, state: Arc<ClusterState>) -> Result<Response> {
    let (cluster, id) = (state.cluster(), state.id());
    let query = EventQuery {
        cluster: Some(id),
        categories: vec![EventCategory::User],
        limit: u32::MAX,
        ..EventQuery::default()
    };
    let events = events::as_json(app.clone(), app.engine.store.find_events(&query).await?);
    let events: Vec<Bytes> = events.try_collect().await?;
    // People attach this archive to bug reports, so the record is without secrets whoever asks.
    let mut described = view::cluster(&state, true, &app.engine.config);
    described.conceal();
    let mut entries = vec![
        (
            "cluster_metadata.json".to_owned(),
            Entry::Text(vec![json_text(&serde_json::json!({"cluster": described})).into()]),
        ),
        ("cluster_events.json".to_owned(), Entry::Text(events)),
        ("controller_logs.tar.gz".to_owned(), Entry::Stored(file::CONTROLLER_LOGS.into())),
    ];
    if caller.may(Action::GetCredentials, Resource::Cluster(cluster)) {
        for manifest in &cluster.manifests {
            entries.push((format!("manifests/{}/{}", manifest.folder, manifest.name), Entry::Stored(manifest.file())));
        }
    }
    entries.extend(state.hosts.hosts().map(|host| {
        let stem = stem(&state, host);
        (format!("{stem}.tar"), Entry::Wrapped(file::host_logs(host.key), format!("{stem}.tar.gz")))
    }));
    let blocks = stream::iter(entries).then(move |(name, entry)| {
        let app = app.clone();
        async move {
            let read = async |file: &str| read(&app, id, file).await.map_err(io::Error::other);
            let content = match entry {
                Entry::Text(text) => Some(text),
                Entry::Stored(file) => read(&file).await?.map(|content| vec![content]),
                Entry::Wrapped(file, inner) => {
                    read(&file).await?.map(|content| tar_of_one(&inner, content)).transpose()?
                }
            };
            let blocks = content.map(|content| tar_entry(&name, content)).transpose()?;
            io::Result::Ok(stream::iter(blocks.into_iter().flatten().map(io::Result::Ok)))
        }
    });
    Ok(attachment(
        &format!("{}_{id}.tar", cluster.name),
        Stream::from_stream(blocks.try_flatten().chain(stream::iter([Ok(tar_end())]))),
    ))
}
