//! The routes about the server itself.

use std::sync::OnceLock;

use axum::{
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
};
use formwork_core::access::Action;

use crate::{
    App,
    auth::Access,
    error::{Error, Result},
    http::{HEALTH, Route, openapi},
    metrics,
};

pub fn routes(all_routes: fn() -> Vec<Route>) -> Vec<Route> {
    vec![
        Route::get("/health", HEALTH, "Whether the server runs", async || StatusCode::OK)
            .access(Access::Public)
            .empty(200),
        Route::get("/ready", "ready", "Whether the server takes requests", ready).access(Access::Public).empty(200),
        Route::get("/metrics", "metrics", "Metrics, in the OpenMetrics format", metrics)
            .action(Action::GetMetrics)
            .file(),
        Route::get("/ca.pem", "getCertificateAuthority", "The server's own CA", own_ca).access(Access::Public).file(),
        Route::get("/openapi.json", "getOpenApi", "This document", move || document(all_routes))
            .access(Access::Public)
            .reply::<serde_json::Value>(200),
    ]
}

async fn ready(State(app): State<App>) -> Result<()> {
    if app.stopping.is_cancelled() { Err(Error::Unavailable("the server is stopping".into())) } else { Ok(()) }
}

async fn metrics(State(app): State<App>) -> Result<impl IntoResponse> {
    let text = metrics::render(&app.metrics, &app.engine).map_err(anyhow::Error::from)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

async fn own_ca(State(app): State<App>) -> Result<impl IntoResponse> {
    let pem = app.offered_ca.clone().ok_or_else(|| Error::not_found("this server uses no CA of its own"))?;
    Ok(([(CONTENT_TYPE, "application/x-pem-file")], pem))
}

async fn document(all_routes: fn() -> Vec<Route>) -> impl IntoResponse {
    static DOCUMENT: OnceLock<String> = OnceLock::new();
    let document = DOCUMENT.get_or_init(|| openapi::document(&all_routes()).to_string());
    ([(CONTENT_TYPE, "application/json")], document.as_str())
}
