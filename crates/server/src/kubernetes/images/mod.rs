//! The routes of image archives; `formwork_api::node::images` lists them.

mod archive;

use anyhow::Context;
use axum::{
    Json,
    body::Body,
    extract::{Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use formwork_api::{ClusterId, node::images::LoadedArchive};
use formwork_core::{access::Action, file, value::quoted};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use serde::Deserialize;

use super::{
    nodes,
    pieces::{self, Pieces},
};
use crate::{
    App,
    auth::{Access, Caller},
    error::{Error, Result},
    formation::path,
    http::{ChosenCluster, HostPath, Route, attachment},
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::get(path("images"), "listImageArchives", "The archives of images, and which nodes have each", list)
            .action(Action::DescribeManifests)
            .reply::<Vec<LoadedArchive>>(200),
        Route::post(path("images"), "loadImageArchive", "Put an archive of images on every node", load)
            .action(Action::UpdateManifests)
            .upload("application/octet-stream", usize::try_from(pieces::LARGEST).unwrap_or(usize::MAX))
            .reply::<LoadedArchive>(201),
        Route::delete(path("images/{number}"), "unloadImageArchive", "Let the nodes forget an archive", unload)
            .action(Action::UpdateManifests)
            .empty(204),
        Route::get(nodes::path("images/{number}"), "getNodeImageArchive", "An archive that the spec names", fetch)
            .access(Access::Node)
            .file(),
    ]
}

#[derive(Deserialize)]
struct Numbered {
    number: String,
}

impl Numbered {
    fn number(&self) -> Result<u32> {
        self.number.parse().map_err(|_| Error::not_found(format!("there is no archive {}", quoted(&self.number))))
    }
}

fn pieces_of(app: &App, cluster: ClusterId, number: u32) -> Pieces {
    Pieces { app: app.clone(), cluster, folder: file::archive_pieces(number) }
}

async fn list(ChosenCluster(state): ChosenCluster) -> Json<Vec<LoadedArchive>> {
    Json(state.archive_views(Timestamp::now()))
}

async fn load(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    body: Body,
) -> Result<(StatusCode, Json<LoadedArchive>)> {
    let upload = pieces::spool(&app, body.into_data_stream().map_err(std::io::Error::other)).await?;
    let scratch = app.settings.data_dir.clone();
    let read = tokio::task::spawn_blocking(move || archive::read(upload, &scratch));
    let (file, archive) = read.await.context("cannot read an archive")?.map_err(|error| match error {
        archive::Error::Io(error) => pieces::unspoolable(error),
        _ => Error::invalid("archive", error.to_string()),
    })?;
    let id = state.id();
    let size = archive.size;
    let engine = &app.engine;
    let begun = engine.change_cluster(&caller.actor, id, |state, context| state.begin_archive_upload(archive, context));
    let (_, number) = begun.await?;
    pieces_of(&app, id, number).put_all(file, size).await?;
    let finished =
        engine.change_cluster(&caller.actor, id, |state, context| state.finish_archive_upload(number, context));
    let (state, ()) = finished.await?;
    let view = state.archive_views(Timestamp::now()).into_iter().find(|view| view.archive.number == number);
    Ok((
        StatusCode::CREATED,
        Json(view.ok_or_else(|| Error::conflict("the archive was dropped or replaced while it arrived"))?),
    ))
}

async fn unload(
    State(app): State<App>,
    caller: Caller,
    ChosenCluster(state): ChosenCluster,
    Path(wanted): Path<Numbered>,
) -> Result<StatusCode> {
    let number = wanted.number()?;
    app.engine
        .change_cluster(&caller.actor, state.id(), |state, context| state.unload_archive(number, context))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn fetch(State(app): State<App>, HostPath(key): HostPath, Path(wanted): Path<Numbered>) -> Result<Response> {
    let number = wanted.number()?;
    let (state, _) = nodes::membership(&app, key)?;
    let size = state.cluster().whole_archives().find(|archive| archive.number == number).map(|archive| archive.size);
    // A server that has adopted the cluster knows of its archives, and has none of their files.
    let has_file = app.engine.file(state.id(), &format!("{}0", file::archive_pieces(number))).await?.is_some();
    let Some(size) = size.filter(|_| has_file) else {
        return Err(Error::not_found("the server does not have the archive: load it again"));
    };
    let content = Body::from_stream(pieces_of(&app, state.id(), number).read(size));
    Ok(([(header::CONTENT_LENGTH, size)], attachment("images.tar", content)).into_response())
}
