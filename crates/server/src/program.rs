//! Hands this program to new hosts. It holds no secret, and a host has no client yet that could show a token safely.

use std::io::Read;

use anyhow::Context as _;
use axum::{Json, body::Body, extract::State, http::header::CONTENT_LENGTH, response::Response};
use formwork_api::admin::Program;
use ring::digest::{Context, SHA256};
use tokio::{sync::OnceCell, task::spawn_blocking};
use tokio_util::io::ReaderStream;

use crate::{
    App,
    auth::Access,
    error::Result,
    http::{MIB, Route, attachment},
};

/// The program that is running, even once an upgrade has replaced its file.
const OWN: &str = "/proc/self/exe";

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/program", "getProgram", "The server's own program", download).access(Access::Public).file(),
        Route::get("/program.json", "describeProgram", "Its address and checksum", describe)
            .access(Access::Public)
            .reply::<Program>(200),
    ]
}

async fn download() -> Result<Response> {
    let file = tokio::fs::File::open(OWN).await.context("cannot read the server's own program")?;
    let length = file.metadata().await.context("cannot measure the server's own program")?.len();
    let mut response = attachment("formwork", Body::from_stream(ReaderStream::with_capacity(file, MIB / 4)));
    response.headers_mut().insert(CONTENT_LENGTH, length.into());
    Ok(response)
}

fn checksum() -> anyhow::Result<String> {
    let mut file = std::fs::File::open(OWN)?;
    let mut digest = Context::new(&SHA256);
    let mut block = vec![0; MIB / 4];
    while let length @ 1.. = file.read(&mut block)? {
        digest.update(&block[..length]);
    }
    Ok(hex::encode(digest.finish()))
}

async fn describe(State(app): State<App>) -> Result<Json<Program>> {
    static CHECKSUM: OnceCell<String> = OnceCell::const_new();
    let sha256 = CHECKSUM.get_or_try_init(async || spawn_blocking(checksum).await?).await;
    let sha256 = sha256.context("cannot read the server's own program")?.clone();
    let architecture = formwork_bundle::source::native_architecture()?;
    Ok(Json(Program { url: format!("{}/program", app.base_url), sha256, architecture }))
}
