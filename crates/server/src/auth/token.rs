//! Tokens that the server signs. They are JWTs (HS256), because a separate image service reads the infra-env out of one.
//!
//! An infra-env's tokens are signed with its own key, so replacing that key, or deleting the infra-env, revokes them.

use axum::http::Uri;
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use formwork_api::InfraEnvId;
use formwork_core::{json_text, model::InfraEnv};
use jiff::Timestamp;
use ring::hmac;
use serde::{Deserialize, Serialize};

use crate::{
    App, Auth,
    error::{Error, Result},
};

/// The query parameter that carries a link's token.
pub const LINK_PARAMETER: &str = "link_token";
/// `{"alg":"HS256","typ":"JWT"}`. No other header is accepted, so no token can choose its own algorithm.
const HEADER: &str = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9";

/// What a token is good for.
pub enum Audience {
    Hosts(InfraEnvId),
    Boot(InfraEnvId),
    /// One path and query.
    Link(String),
}

#[derive(Serialize, Deserialize)]
struct Claims {
    aud: String,
    sub: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    infra_env_id: Option<InfraEnvId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    exp: Option<i64>,
    /// Until when a host that registers with it joins a running cluster with no further approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    joins_until: Option<i64>,
}

fn key_of(infra_env: &InfraEnv) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, infra_env.signing_key.expose().as_bytes())
}

fn sign(key: &hmac::Key, claims: &Claims) -> String {
    let signed = format!("{HEADER}.{}", URL_SAFE_NO_PAD.encode(json_text(claims)));
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(hmac::sign(key, signed.as_bytes())))
}

fn of_infra_env(app: &App, infra_env: &InfraEnv, audience: &str, expiry: Option<Timestamp>) -> Option<String> {
    let claims = Claims {
        aud: audience.into(),
        sub: infra_env.id.to_string(),
        infra_env_id: Some(infra_env.id),
        exp: expiry.map(Timestamp::as_second),
        joins_until: None,
    };
    (app.settings.auth == Auth::Token).then(|| sign(&key_of(infra_env), &claims))
}

/// When a link or boot token made now will expire.
pub fn expiry(app: &App) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second() + app.settings.link_lifetime.as_secs())
        .unwrap_or(Timestamp::MAX)
}

/// The token of an infra-env's hosts: the same until its key is replaced. Nothing, when authentication is off.
pub fn for_hosts(app: &App, infra_env: &InfraEnv) -> Option<String> {
    of_infra_env(app, infra_env, "hosts", None)
}

/// As [`for_hosts`], and for a day also the approval of their joins.
pub fn for_joiners(app: &App, infra_env: &InfraEnv) -> Option<String> {
    const DAY: i64 = 24 * 3600;
    let claims = Claims {
        aud: "hosts".into(),
        sub: infra_env.id.to_string(),
        infra_env_id: Some(infra_env.id),
        exp: None,
        joins_until: Some(Timestamp::now().as_second() + DAY),
    };
    (app.settings.auth == Auth::Token).then(|| sign(&key_of(infra_env), &claims))
}

/// Whether it is a token of [`for_joiners`] for this infra-env, whose day has not passed.
pub fn approves_joins(app: &App, token: &str, infra_env: InfraEnvId) -> bool {
    genuine(app, token).is_some_and(|(audience, claims)| {
        matches!(audience, Audience::Hosts(id) if id == infra_env)
            && claims.joins_until.is_some_and(|until| Timestamp::now().as_second() < until)
    })
}

/// A token for an infra-env's boot files, to send as `image_token` or `api_key`. Nothing, when authentication is off.
pub fn for_boot(app: &App, infra_env: &InfraEnv, expiry: Timestamp) -> Option<String> {
    of_infra_env(app, infra_env, "boot", Some(expiry))
}

/// A URL by which anyone can GET `target`, a path with a query, until `expiry`.
pub fn link(app: &App, target: &str, expiry: Timestamp) -> String {
    let claims = Claims {
        aud: "link".into(),
        sub: target.into(),
        infra_env_id: None,
        exp: Some(expiry.as_second()),
        joins_until: None,
    };
    format!("{}{target}&{LINK_PARAMETER}={}", app.base_url, sign(&app.link_key, &claims))
}

/// The part of a URL that a link's token is for: all that comes before the token, if the token comes last.
pub fn link_target(uri: &Uri) -> &str {
    let whole = uri.path_and_query().map_or("", |it| it.as_str());
    whole.rsplit_once('&').filter(|(_, last)| last.starts_with(LINK_PARAMETER)).map_or("", |(target, _)| target)
}

/// What a token is for and what it claims, if it is signed with a key that the server still has.
fn genuine(app: &App, token: &str) -> Option<(Audience, Claims)> {
    let (signed, signature) = token.rsplit_once('.')?;
    let claims: Claims =
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(signed.strip_prefix(HEADER)?.strip_prefix('.')?).ok()?).ok()?;
    let (key, audience) = match (claims.aud.as_str(), claims.infra_env_id) {
        ("link", None) => (app.link_key.clone(), Audience::Link(claims.sub.clone())),
        ("hosts", Some(id)) => (key_of(app.engine.infra_env(id).ok()?.infra_env()), Audience::Hosts(id)),
        ("boot", Some(id)) => (key_of(app.engine.infra_env(id).ok()?.infra_env()), Audience::Boot(id)),
        _ => return None,
    };
    hmac::verify(&key, signed.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
    Some((audience, claims))
}

pub fn expiry_of(app: &App, token: &str) -> Option<Timestamp> {
    Timestamp::from_second(genuine(app, token)?.1.exp?).ok()
}

pub fn verify(app: &App, token: &str) -> Result<Audience> {
    match genuine(app, token) {
        None => Err(Error::Unauthenticated("the token is not one of this server's, or has been revoked")),
        Some((_, Claims { exp: Some(expiry), .. })) if expiry <= Timestamp::now().as_second() => {
            Err(Error::Unauthenticated("the token has expired: ask for a new link"))
        }
        Some((audience, _)) => Ok(audience),
    }
}
