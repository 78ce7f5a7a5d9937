//! The port without TLS, for iPXE and BMCs that trust no private CA.
//!
//! It serves boot files and nothing else, and honours no token but the expiring one that is made for them.

use std::net::IpAddr;

use anyhow::Context as _;
use axum::{
    extract::{Request, State},
    http::header::AUTHORIZATION,
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use tokio::net::TcpListener;

use super::{discovery, images};
use crate::{
    App, Auth,
    auth::token::{self, Audience},
    error::Error,
    http,
    settings::openshift::Settings,
};

pub async fn bind_plain_port(settings: &Settings, address: IpAddr) -> anyhow::Result<Option<TcpListener>> {
    let Some(port) = settings.plain_port else { return Ok(None) };
    Ok(Some(
        TcpListener::bind((address, port))
            .await
            .with_context(|| format!("cannot listen on HTTP_LISTEN_PORT {port}"))?,
    ))
}

pub async fn serve_plain_port(app: App, listener: TcpListener) {
    let routes = images::downloads().into_iter().chain([discovery::script_route()]).collect();
    let router =
        http::router(&app, routes, |_| Error::for_installer).layer(from_fn_with_state(app.clone(), only_boot_tokens));
    http::listen(listener, None, router, app.stopping.clone()).await;
}

async fn only_boot_tokens(State(app): State<App>, request: Request, next: Next) -> Response {
    let is_for_boot = |text: &str| matches!(token::verify(&app, text), Ok(Audience::Boot(_)));
    let query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let in_query =
        query.filter(|(name, _)| name.ends_with("_token") || name == "api_key").all(|(_, text)| is_for_boot(&text));
    let in_path =
        request.uri().path().split('/').all(|part| !matches!(token::verify(&app, part), Ok(Audience::Hosts(_))));
    let names = [AUTHORIZATION.as_str(), "x-secret-key", "image-token", "watcher-authorization"];
    let in_headers = names.into_iter().any(|name| request.headers().contains_key(name));
    if app.settings.auth == Auth::None || in_query && in_path && !in_headers {
        return next.run(request).await;
    }
    Error::Unauthenticated("without TLS, only the token in an image's or a script's URL is taken, until it expires")
        .for_admin()
}
