//! The signature that Formwork's agent puts on each request. It is good once, and only while its stamp is fresh.

use axum::http::{HeaderMap, HeaderValue, request::Parts};
use formwork_api::node::signature::{KEY_HEADER, SIGNATURE_HEADER, STAMP_HEADER, Stamp, TIME_HEADER, signed_text};
use formwork_core::{model::AgentKey, value::base64_bytes};
use jiff::{SignedDuration, Timestamp};
use ring::signature::{ED25519, UnparsedPublicKey};

use crate::{
    App,
    app::STAMP_MEMORY,
    error::{Error, Result},
};

/// How far a stamp may be from this server's time when the request's headers arrive.
const FRESHNESS: SignedDuration = SignedDuration::from_secs(30);

const OUTDATED: &str = "this agent is too old for the server, and its node runs on as it is. To update it, paste the \
                        command that `formwork cluster enrol` prints, or upgrade the formwork package";
const STALE: &str = "the request's stamp is not of the present time";

pub fn claims_a_key(headers: &HeaderMap) -> bool {
    headers.contains_key(KEY_HEADER)
}

fn decoded(parts: &Parts, header: &str) -> Option<Vec<u8>> {
    base64_bytes(parts.headers.get(header)?.to_str().ok()?)
}

/// The key that a request says that it is signed with. Only its whole body can prove that.
pub fn claimed_key(parts: &Parts) -> Option<AgentKey> {
    decoded(parts, KEY_HEADER)?.try_into().ok().map(AgentKey)
}

/// Adds to a reply what the agent stamps its next requests by.
pub fn tell_time(headers: &mut HeaderMap) {
    if let Ok(time) = HeaderValue::try_from(Timestamp::now().to_string()) {
        headers.insert(TIME_HEADER, time);
    }
}

/// The stamp of a request that names a key. It needs no body, so that of a stale request is never read.
pub fn fresh_stamp(parts: &Parts) -> Result<Stamp> {
    let text = parts.headers.get(STAMP_HEADER).ok_or(Error::Unauthenticated(OUTDATED))?;
    let stamp = text.to_str().ok().and_then(|text| text.parse::<Stamp>().ok());
    let is_fresh = |stamp: &Stamp| Timestamp::now().duration_since(stamp.time).abs() <= FRESHNESS;
    stamp.filter(is_fresh).ok_or(Error::Unauthenticated(STALE))
}

/// The key that signed the request.
pub fn signer(parts: &Parts, stamp: Stamp, body: &[u8]) -> Result<AgentKey> {
    let verified = || {
        let key = claimed_key(parts)?;
        let text = signed_text(stamp, parts.method.as_str(), parts.uri.path_and_query()?.as_str(), body);
        UnparsedPublicKey::new(&ED25519, key.0).verify(&text, &decoded(parts, SIGNATURE_HEADER)?).ok().map(|()| key)
    };
    verified().ok_or(Error::Unauthenticated("the request's signature does not match its key"))
}

/// Refuses a request that has been taken before, by any replica. Only one that has been admitted is remembered, so a
/// stranger fills no memory.
pub async fn spend(app: &App, stamp: Stamp) -> Result<()> {
    let now = Timestamp::now();
    let was_unspent = match app.engine.store.is_shared() {
        true => app.engine.store.spend_nonce(stamp.nonce, STAMP_MEMORY.unsigned_abs()).await?,
        false => app.spent_stamps.spend(stamp, now),
    };
    if was_unspent { Ok(()) } else { Err(Error::Unauthenticated("this signed request has been made before")) }
}
