//! `formwork serve`: the engine, and one thin HTTP module for each API.
//!
//! A handler parses its request, hands the [`engine`] a command for `formwork-core` to decide, and renders the result.
//! Every route is declared once, as a [`http::Route`], with who may call it and what it takes and gives; the router, the
//! access checks and the OpenAPI document are all made from those declarations.

mod admin;
mod app;
mod artifacts;
mod auth;
pub mod backup;
mod boot_links;
mod console;
mod console_names;
mod data_dir;
mod engine;
mod error;
mod formation;
mod housekeeping;
mod http;
mod inquiries;
mod installer;
mod jobs;
mod kubernetes;
mod metrics;
mod openshift;
mod operators;
mod program;
mod release_sources;
mod releases;
mod settings;
mod stored_files;
mod system;
mod tls;

use std::{sync::Arc, time::Duration};

pub use admin::definitions::check_definition;
use anyhow::Context as _;
pub use formwork_render::openshift::install_config::overridable_fields;
use formwork_store::{Location, Store};
pub use http::schema;
pub use settings::{Auth, Options, Storage, Tls};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use crate::{
    app::{App, Shared, SpentStamps, throttle::Throttle},
    artifacts::Artifacts,
    data_dir::DataDir,
    engine::Engine,
    metrics::Metrics,
    releases::Releases,
    settings::Settings,
};

const MIB: usize = 1024 * 1024;

/// Every route of the APIs. Two of them describe all the others, and so are handed this function.
fn routes() -> Vec<http::Route> {
    [
        installer::routes(),
        kubernetes::routes(),
        formation::routes(),
        inquiries::routes(),
        openshift::routes(),
        operators::routes(),
        admin::routes(routes),
        program::routes(),
        system::routes(routes),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Runs the server until SIGTERM or SIGINT, then lets the requests in hand finish.
///
/// It starts its own runtime because a future is compiled with the crate that runs it, and this one is optimised for speed.
pub fn serve(options: Options) -> anyhow::Result<()> {
    tokio::runtime::Runtime::new()?.block_on(run(options))
}

async fn run(options: Options) -> anyhow::Result<()> {
    let (settings, config, configured) = Settings::read(options, &|name| std::env::var(name).ok())?;
    let data_dir = DataDir::open(&settings.data_dir)?;
    let secret_key = data_dir.secret_key(settings.secret_key.as_ref(), &settings.location)?;
    let link_key = secret_key.link_key();
    let store = Store::open(&settings.location, secret_key).await?;
    let _lock = store.is_shared().then(|| data_dir.lock()).transpose()?;
    if let Location::Postgres(database) = &settings.location {
        data_dir.mark_as_replica_of(database)?;
    }
    let catalog = release_sources::starting_catalog(configured.clone(), &settings);
    let (engine, jobs) = Engine::load(store, config, catalog.clone()).await?;
    let releases = Releases::open(&settings.data_dir, catalog, engine.clone()).await?;

    let listener =
        TcpListener::bind(settings.listen).await.with_context(|| format!("cannot listen on {}", settings.listen))?;
    let address = listener.local_addr()?;
    let (base_url, local_url) = settings.urls(address);
    let identity = tls::Identity::load(&settings, &base_url, &engine).await?;
    let offered_ca = identity.as_ref().and_then(tls::Identity::own_ca);
    let own_ca = offered_ca.clone().filter(|_| settings.tls);
    match settings.auth {
        Auth::Token => auth::api_token::keep_admin_token(&engine, &data_dir).await?,
        Auth::None => tracing::warn!("authentication is off: whoever can reach the server is its administrator"),
    }
    let plain = openshift::bind_plain_port(&settings.openshift, address.ip()).await?;
    let openshift = Artifacts::open(&settings, &engine.config, &base_url, own_ca.as_deref(), plain.as_ref())?;
    let metrics = Metrics::default();
    let stopping = CancellationToken::new();
    let app = Arc::new(Shared {
        written_admin_token: engine.server().admin_secret.clone().into(),
        engine,
        settings,
        base_url,
        own_ca,
        offered_ca,
        data_dir,
        link_key,
        releases,
        openshift,
        metrics,
        throttle: Throttle::default(),
        spent_stamps: SpentStamps::since(jiff::Timestamp::now()),
        stopping,
    });

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // What fell due while the server was down is settled before anyone can ask.
    app.engine.settle_due(jiff::Timestamp::now()).await;
    tokio::spawn(app.engine.clone().keep_time());
    tokio::spawn(jobs::run(app.clone(), jobs));
    tokio::spawn(app.engine.clone().follow());
    tokio::spawn(auth::api_token::follow_admin_token(app.clone()));
    tokio::spawn(housekeeping::run(app.clone()));
    tokio::spawn(release_sources::follow(app.clone(), configured));
    if let Some(listener) = plain {
        tokio::spawn(openshift::serve_plain_port(app.clone(), listener));
    }
    let router = console::beside(&app, http::router(&app, routes(), operators::dialect_of_path));
    let serving = tokio::spawn(http::listen(listener, identity, router, app.stopping.clone()));
    app.data_dir.announce(&local_url, app.own_ca.as_deref())?;
    if let Some(pin) = app.own_ca.as_deref().and_then(formwork_client::pin_of) {
        tracing::info!("the pin of this server's CA, for --ca-pin, is {pin}");
    }
    tracing::info!("serving {} from {}", app.base_url, app.settings.data_dir.display());
    if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
        tracing::warn!("cannot tell systemd that the server is ready: {error}");
    }

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    app.stopping.cancel();
    if tokio::time::timeout(Duration::from_secs(20), serving).await.is_err() {
        tracing::warn!("some requests did not finish in time");
    }
    app.engine.store_heartbeats().await;
    Ok(())
}
