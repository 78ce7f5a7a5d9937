//! The tar files that logs are downloaded in. Each entry is read only when its turn comes.

use std::{io, sync::Arc};

use axum::{
    body::{Body, Bytes},
    response::Response,
};
use formwork_api::{ClusterId, vocabulary::EventCategory};
use formwork_core::{
    access::{Action, Resource},
    model::{ClusterState, Host, HostKey},
};
use formwork_store::EventQuery;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    bundle,
    stored::{self, Content},
};
use crate::{
    App,
    auth::Caller,
    engine::Actor,
    error::{Error, Result},
    http::attachment,
    installer::{
        events,
        view::{self, Detail, Secrets},
    },
};

const BLOCK: u64 = 512;

/// One file of a cluster's archive.
enum Entry {
    Metadata,
    Events,
    ControllerLogs,
    /// By the name of its stored file.
    Manifest(String),
    /// With the stem of its name.
    HostLogs(HostKey, String),
}

/// A tar's header for `content`, the content, and the padding after it.
pub fn tar_entry(name: &str, content: Content) -> Result<Content> {
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o600);
    header.set_size(content.size);
    header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
    // The builder knows how to write a long name; the content follows separately, so that it is not copied.
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_data(&mut header, name, io::empty()).map_err(anyhow::Error::from)?;
    let padding = vec![0; (content.size.next_multiple_of(BLOCK) - content.size) as usize];
    Ok(Content::of(builder.get_ref().clone()).followed_by(content).followed_by(Content::of(padding)))
}

pub fn tar_end() -> Content {
    Content::of(vec![0; 2 * BLOCK as usize])
}

/// `<cluster>_<role>_<host>`.
pub fn stem(state: &ClusterState, host: &Host) -> String {
    let role = if host.bootstrap { "bootstrap" } else { host.effective_role().as_str() };
    format!("{}_{role}_{}", state.cluster().name, file_name(host))
}

/// The host's name, of characters that are safe in a file's name whatever the host calls itself.
pub fn file_name(host: &Host) -> String {
    let safe =
        |(index, c): (usize, char)| if c.is_ascii_alphanumeric() || index > 0 && "-.".contains(c) { c } else { '_' };
    host.name().chars().take(63).enumerate().map(safe).collect()
}

/// A host's logs, inside a tar of their own.
pub async fn of_host(
    app: &App,
    actor: &Actor,
    state: &Arc<ClusterState>,
    host: HostKey,
    stem: &str,
) -> Result<Option<Content>> {
    let logs = match stored::logs(app, state.id(), Some(host)).await? {
        Some(uploaded) => uploaded,
        // Formwork's own agent uploads nothing unasked.
        None if state.hosts.get(host)?.host.reports.node.is_some() => {
            let files = bundle::of_host(app.clone(), actor.clone(), state.clone(), host, stem.into()).await?;
            let pieces: Vec<Bytes> = bundle::gzipped(files.followed_by(tar_end()).pieces).try_collect().await?;
            Content::of(pieces.concat())
        }
        None => return Ok(None),
    };
    Ok(Some(tar_entry(&format!("{stem}.tar.gz"), logs)?.followed_by(tar_end())))
}

/// It is rendered twice, as a tar gives an entry's size first. People attach the archive to bug reports, so the record
/// is without secrets whoever asks.
pub async fn metadata(app: App, state: Arc<ClusterState>) -> Content {
    let parts = move || view::cluster_json(state.clone(), Some(Detail::FULL), Secrets::Concealed, &app.engine.config);
    let mut size = 0;
    for part in parts() {
        size += part.len() as u64;
        tokio::task::yield_now().await;
    }
    let cluster = Content::new(size, stream::iter(parts().map(Ok)));
    Content::of(r#"{"cluster":"#).followed_by(cluster).followed_by(Content::of("}"))
}

/// They are read twice, for the same reason.
pub async fn all_events(app: App, id: ClusterId) -> Result<Content> {
    let categories = vec![EventCategory::User];
    let query = EventQuery { cluster: Some(id), categories, limit: u32::MAX, ..EventQuery::default() };
    let found = app.engine.store.find_events(&query).await?;
    let mut pieces = events::as_json(app.clone(), found.clone()).boxed();
    let mut size = 0;
    while let Some(piece) = pieces.try_next().await? {
        size += piece.len() as u64;
    }
    Ok(Content::new(size, events::as_json(app, found)))
}

impl Entry {
    /// Nothing, for logs that were never uploaded.
    async fn read(self, app: App, actor: Actor, state: Arc<ClusterState>) -> Result<Option<Content>> {
        let id = state.id();
        match self {
            Self::Metadata => Ok(Some(metadata(app, state).await)),
            Self::Events => all_events(app, id).await.map(Some),
            Self::ControllerLogs => stored::logs(&app, id, None).await,
            Self::Manifest(name) => stored::file(&app, id, &name).await,
            Self::HostLogs(host, stem) => of_host(&app, &actor, &state, host, &stem).await,
        }
    }
}

pub fn of_cluster(app: App, caller: &Caller, state: Arc<ClusterState>) -> Response {
    let cluster = state.cluster();
    let mut entries = vec![
        ("cluster_metadata.json".to_owned(), Entry::Metadata),
        ("cluster_events.json".to_owned(), Entry::Events),
        ("controller_logs.tar.gz".to_owned(), Entry::ControllerLogs),
    ];
    if caller.may(Action::GetCredentials, Resource::Cluster(cluster)) {
        for manifest in &cluster.manifests {
            entries
                .push((format!("manifests/{}/{}", manifest.folder, manifest.name), Entry::Manifest(manifest.file())));
        }
    }
    for host in state.hosts.hosts() {
        let stem = stem(&state, host);
        entries.push((format!("{stem}.tar"), Entry::HostLogs(host.key, stem)));
    }
    let archive_name = format!("{}_{}.tar", cluster.name, cluster.id);
    let actor = caller.actor.clone();
    let files = stream::iter(entries).then(move |(name, entry)| {
        let read = entry.read(app.clone(), actor.clone(), state.clone());
        async move {
            let entry = read.await?.map(|content| tar_entry(&name, content)).transpose()?;
            Ok::<_, Error>(entry.map_or_else(|| stream::empty().boxed(), |entry| entry.pieces))
        }
    });
    attachment(&archive_name, Body::from_stream(files.try_flatten().chain(tar_end().pieces)))
}
