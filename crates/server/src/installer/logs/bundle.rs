//! A support bundle: the diagnosis, the server's record, and what each host shows of itself. It holds no secret.

use std::{io::Write, mem, sync::Arc};

use axum::{
    body::{Body, Bytes},
    extract::State,
    response::Response,
};
use flate2::{Compression, write::GzEncoder};
use formwork_api::node::inquiry::{DIAGNOSIS_FILE, MISSING_FILE};
use formwork_core::{
    diagnose::{Facts, diagnose},
    model::{ClusterState, HostKey},
};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::{
    archive::{all_events, file_name, metadata, tar_end, tar_entry},
    stored::Content,
};
use crate::{
    App,
    auth::Caller,
    engine::Actor,
    error::Result,
    http::{ChosenCluster, attachment},
    inquiries,
};

/// So many hosts are asked at once. Each answer may take some megabytes.
const HOSTS_AT_ONCE: usize = 4;

fn json(value: &impl Serialize) -> Result<Content> {
    Ok(Content::of(serde_json::to_vec_pretty(value).map_err(anyhow::Error::from)?))
}

/// The tar entries of one host's files, or of why there are none.
pub async fn of_host(
    app: App,
    actor: Actor,
    state: Arc<ClusterState>,
    key: HostKey,
    folder: String,
) -> Result<Content> {
    let files = inquiries::files_of(&app, &actor, &state, key).await;
    let files = files.unwrap_or_else(|error| [(MISSING_FILE.into(), format!("{error}\n"))].into());
    let mut entries = Vec::new();
    for (path, text) in files {
        entries.push(tar_entry(&format!("{folder}/{path}"), Content::of(text))?);
    }
    let size = entries.iter().map(|entry| entry.size).sum();
    Ok(Content { size, pieces: stream::iter(entries).flat_map(|entry| entry.pieces).boxed() })
}

pub fn gzipped(pieces: impl Stream<Item = Result<Bytes>>) -> impl Stream<Item = Result<Bytes>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    pieces.map(Some).chain(stream::iter([None])).map(move |piece| {
        match piece.transpose()? {
            Some(piece) => encoder.write_all(&piece),
            None => encoder.try_finish(),
        }
        .map_err(anyhow::Error::from)?;
        Ok(Bytes::from(mem::take(encoder.get_mut())))
    })
}

pub async fn download(State(app): State<App>, caller: Caller, ChosenCluster(state): ChosenCluster) -> Result<Response> {
    let catalog = app.engine.catalog();
    let context = app.engine.context(&catalog);
    let now = context.now;
    let root = format!("{}-support-{}", state.cluster().name, now.strftime("%Y%m%dT%H%M%SZ"));
    let operations: Vec<_> = state.planned().operations.iter().map(|operation| operation.view()).collect();
    let own = [
        (DIAGNOSIS_FILE, json(&diagnose(&Facts::of_cluster(&state, &context)))?),
        ("findings.json", json(&state.formation_findings(now))?),
        ("members.json", json(&state.member_views(now))?),
        ("operations.json", json(&operations)?),
        ("operators.json", json(&state.operators.statuses().collect::<std::collections::BTreeMap<_, _>>())?),
        ("cluster.json", metadata(app.clone(), state.clone()).await),
        ("events.json", all_events(app.clone(), state.id()).await?),
    ];
    let own = own.map(|(name, content)| tar_entry(&format!("{root}/{name}"), content));
    let askable = state.hosts.hosts().filter(|host| host.runs_own_agent());
    let hosts: Vec<_> = askable.map(|host| (host.key, format!("{root}/hosts/{}", file_name(host)))).collect();
    let of_hosts = stream::iter(hosts)
        .map(move |(key, folder)| of_host(app.clone(), caller.actor.clone(), state.clone(), key, folder));
    let entries = stream::iter(own).chain(of_hosts.buffered(HOSTS_AT_ONCE));
    let pieces = entries.map_ok(|entry| entry.pieces).try_flatten().chain(tar_end().pieces);
    Ok(attachment(&format!("{root}.tar.gz"), Body::from_stream(gzipped(pieces))))
}
