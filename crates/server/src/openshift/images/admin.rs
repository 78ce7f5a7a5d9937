//! Listing, adding and removing base images.

use std::io;

use axum::{
    Json,
    body::Body,
    extract::{Path, State},
};
use formwork_api::image::{BaseImageInfo, ImageState};
use formwork_core::access::Action;
use futures_util::TryStreamExt;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter};
use tokio_util::io::StreamReader;

use super::{Parameters, find_by_path};
use crate::{
    App,
    artifacts::release::unwritable,
    error::{Error, Result},
    http::{MIB, Query, Route},
};

/// The base of a disconnected ISO holds a whole release.
const LARGEST_IMAGE: usize = MIB.saturating_mul(100 << 10);

pub fn routes() -> Vec<Route> {
    let image = "/v1/admin/images/{version}/{architecture}";
    let of_one = [
        Route::get(image, "getImage", "One base image", get).action(Action::DescribeCatalog),
        Route::post(image, "fetchImage", "Start to fetch a base image", fetch).action(Action::UpdateCatalog),
        Route::put(image, "addImage", "Upload a base image", add)
            .action(Action::UpdateCatalog)
            .upload("application/octet-stream", LARGEST_IMAGE),
        Route::delete(image, "removeImage", "Delete a base image from the disk", remove).action(Action::UpdateCatalog),
    ];
    let list = Route::get("/v1/admin/images", "listImages", "The catalogue's base images", list)
        .action(Action::DescribeCatalog)
        .reply::<Vec<BaseImageInfo>>(200);
    of_one.into_iter().map(|route| route.query::<Options>().reply::<BaseImageInfo>(200)).chain([list]).collect()
}

#[derive(Deserialize, JsonSchema)]
struct Options {
    /// Means the base of disconnected ISOs.
    #[serde(default)]
    disconnected: bool,
    /// In hex. An upload with another checksum is refused.
    sha256: Option<String>,
}

async fn list(State(app): State<App>) -> Json<Vec<BaseImageInfo>> {
    Json(app.engine.catalog().os_images.iter().map(|image| app.openshift.image_cache.describe(image)).collect())
}

async fn get(
    State(app): State<App>,
    Path(path): Parameters,
    Query(options): Query<Options>,
) -> Result<Json<BaseImageInfo>> {
    Ok(Json(app.openshift.image_cache.describe(&find_by_path(&app, &path, options.disconnected)?)))
}

async fn fetch(
    State(app): State<App>,
    Path(path): Parameters,
    Query(options): Query<Options>,
) -> Result<Json<BaseImageInfo>> {
    let image = find_by_path(&app, &path, options.disconnected)?;
    app.openshift.image_cache.start(&image);
    Ok(Json(app.openshift.image_cache.describe(&image)))
}

async fn add(
    State(app): State<App>,
    Path(path): Parameters,
    Query(options): Query<Options>,
    body: Body,
) -> Result<Json<BaseImageInfo>> {
    let image = find_by_path(&app, &path, options.disconnected)?;
    let image_cache = &app.openshift.image_cache;
    let mut upload = StreamReader::new(body.into_data_stream().map_err(io::Error::other)).take(LARGEST_IMAGE as u64);
    let receive = async {
        let draft = image_cache.draft()?;
        let mut file = BufWriter::with_capacity(MIB, tokio::fs::File::create(&draft).await?);
        tokio::io::copy_buf(&mut upload, &mut file).await?;
        file.flush().await.map(|()| draft)
    };
    let draft = receive.await.map_err(|error| match error.kind() {
        io::ErrorKind::Other => Error::invalid("", "the upload was cut short"),
        _ => Error::Unavailable(unwritable(error)),
    })?;
    image_cache
        .add(&image, &draft, options.sha256)
        .await
        .map_err(|why| Error::invalid("", format!("the file cannot be used: {why}")))?;
    Ok(Json(image_cache.describe(&image)))
}

async fn remove(
    State(app): State<App>,
    Path(path): Parameters,
    Query(options): Query<Options>,
) -> Result<Json<BaseImageInfo>> {
    let image = find_by_path(&app, &path, options.disconnected)?;
    let image_cache = &app.openshift.image_cache;
    match image_cache.describe(&image).state {
        ImageState::Fetching => Err(Error::conflict("the image is being fetched: remove it when that has ended")),
        _ => image_cache
            .remove(&image)
            .map(|()| Json(image_cache.describe(&image)))
            .map_err(|error| Error::Unavailable(unwritable(error))),
    }
}
