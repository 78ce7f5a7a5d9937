//! Adding, listing and removing Kubernetes releases.

use std::io::{self, BufReader, Read};

use axum::{
    Json,
    body::Body,
    extract::{Path, State},
    http::StatusCode,
};
use formwork_api::{release::Release, vocabulary::Architecture};
use formwork_core::{access::Action, value::listed};
use futures_util::TryStreamExt;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::{
    App,
    auth::Caller,
    error::{Error, Result},
    http::{MIB, Route},
};

pub const LARGEST_BUNDLE: usize = 4095 * MIB;

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/admin/releases", "listReleases", "The Kubernetes releases that the server holds", list)
            .action(Action::DescribeCatalog)
            .reply::<Vec<Release>>(200),
        Route::post("/v1/admin/releases", "addRelease", "Add a release bundle", add)
            .action(Action::UpdateCatalog)
            .upload("application/octet-stream", LARGEST_BUNDLE)
            .reply::<Release>(201),
        Route::delete(
            "/v1/admin/releases/{version}/{architecture}",
            "removeRelease",
            "Remove a release that no cluster uses",
            remove,
        )
        .action(Action::UpdateCatalog)
        .empty(204),
    ]
}

async fn list(State(app): State<App>) -> Json<Vec<Release>> {
    Json(app.releases.list())
}

/// Runs a change to its end, so that a caller who hangs up cannot leave the catalog behind the release directory.
async fn detached<T: Send + 'static>(change: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(change).await.map_err(anyhow::Error::from)?
}

async fn add(State(app): State<App>, caller: Caller, body: Body) -> Result<(StatusCode, Json<Release>)> {
    let bundle = SyncIoBridge::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
    let bundle = BufReader::with_capacity(MIB, bundle.take(LARGEST_BUNDLE as u64));
    Ok((StatusCode::CREATED, Json(detached(async move { app.releases.add(&caller.actor, bundle).await }).await?)))
}

async fn remove(
    State(app): State<App>,
    caller: Caller,
    Path((version, architecture)): Path<(String, String)>,
) -> Result<StatusCode> {
    let architecture = architecture
        .parse::<Architecture>()
        .map_err(|error| Error::invalid("architecture", error.to_string()))?
        .canonical();
    let is_held = app.releases.find(&version, architecture).is_ok();
    let clusters = app.engine.clusters(false);
    let users = listed(
        clusters
            .iter()
            .filter(|it| is_held && it.cluster().architecture == architecture && it.needs_release(&version))
            .map(|it| &it.cluster().name),
    );
    if !users.is_empty() {
        return Err(Error::conflict(format!(
            "release {version} is used by the clusters {users}: upgrade or delete them first"
        )));
    }
    detached(async move { app.releases.remove(&caller.actor, version, architecture).await }).await?;
    Ok(StatusCode::NO_CONTENT)
}
