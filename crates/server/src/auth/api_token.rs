//! API tokens: random secrets, of which the directory keeps only digests.

use std::sync::Arc;

use formwork_core::{
    Context, Refusal,
    access::{ADMIN, Rights},
    server::ServerState,
    value::Secret,
};
use jiff::Timestamp;
use ring::digest;

use super::random_secret;
use crate::{
    App,
    data_dir::DataDir,
    engine::{Actor, Engine},
    error::{Error, Result},
    settings::Auth,
};

pub fn generate() -> anyhow::Result<Secret> {
    Ok(Secret::new(format!("fw_{}", random_secret()?.expose())))
}

/// Tokens are looked up by this, so the time that it takes tells nothing of a secret.
pub fn digest_of(secret: &str) -> String {
    hex::encode(digest::digest(&digest::SHA256, secret.as_bytes()))
}

/// Nothing, if the text is no API token of this server's.
pub fn verify(app: &App, text: &str) -> Option<Result<Arc<Rights>>> {
    let server = app.engine.server();
    let token = server.access.token_with(&digest_of(text))?;
    Some(match token.has_expired(Timestamp::now()) {
        true => Err(Error::Unauthenticated("the token has expired: ask an administrator for a new one")),
        false => Ok(Arc::new(server.access.rights(token))),
    })
}

pub fn expiry_of(app: &App, text: &str) -> Option<Timestamp> {
    app.engine.server().access.token_with(&digest_of(text))?.expires_at
}

pub fn rotate(state: &mut ServerState, name: &str, secret: &Secret, context: &mut Context<'_>) -> Result<(), Refusal> {
    if name == ADMIN {
        state.admin_secret = Some(secret.clone());
    }
    state.access.rotate_token(name, digest_of(secret.expose()), context)
}

/// Makes the admin token at the first start, from the data directory's file if there is one, and has that file hold it.
pub async fn keep_admin_token(engine: &Arc<Engine>, data_dir: &DataDir) -> anyhow::Result<()> {
    let first = data_dir.admin_token()?.map_or_else(generate, Ok)?;
    let server = Actor::default();
    let made = engine.change_server(&server, |state, context| match &state.admin_secret {
        Some(stored) => Ok(stored.clone()),
        None => rotate(state, ADMIN, &first, context).map(|()| first.clone()),
    });
    data_dir.write_admin_token(&made.await?.1)
}

/// Writes that file if the token has been rotated since it was last written. The rotation stands whatever becomes of the
/// file, so a failure is only logged.
pub fn update_admin_file(app: &App) {
    let mut written = app.written_admin_token.lock();
    let server = app.engine.server();
    let Some(secret) = server.admin_secret.as_ref().filter(|&secret| Some(secret) != written.as_ref()) else { return };
    match app.data_dir.write_admin_token(secret) {
        Ok(()) => *written = Some(secret.clone()),
        Err(error) => tracing::error!("{error:#}"),
    }
}

/// Does so when another replica rotates the token.
pub async fn follow_admin_token(app: App) {
    let mut changes = app.engine.watch_access();
    changes.mark_changed();
    while app.settings.auth == Auth::Token && app.engine.store.is_shared() && changes.changed().await.is_ok() {
        update_admin_file(&app);
    }
}
