//! The signature that Formwork's agent puts on each request. It is good once, and only while its stamp is fresh.

use std::collections::BTreeSet;

use axum::http::{HeaderMap, HeaderValue, request::Parts};
use formwork_api::node::signature::{KEY_HEADER, SIGNATURE_HEADER, STAMP_HEADER, Stamp, TIME_HEADER, signed_text};
use formwork_core::{model::AgentKey, value::base64_bytes};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use ring::signature::{ED25519, UnparsedPublicKey};
use uuid::Uuid;

use crate::{
    App,
    error::{Error, Result},
};

/// How far a stamp may be from this server's time when the request's headers arrive.
const FRESHNESS: SignedDuration = SignedDuration::from_secs(30);
/// How long a stamp is remembered. It covers the time that a body may take, and replicas' clocks that differ.
const MEMORY: SignedDuration = SignedDuration::from_mins(3);

const OUTDATED: &str = "this agent is too old for the server, and its node runs on as it is. To update it, paste the \
                        command that `formwork cluster enrol` prints, or upgrade the formwork package";
const STALE: &str = "the request's stamp is not of the present time";

/// The stamps that a server with no replicas has taken.
pub struct SpentStamps {
    /// Those that an earlier process took are forgotten, so nothing from before this is fresh.
    started_at: Timestamp,
    taken: Mutex<BTreeSet<(Timestamp, Uuid)>>,
}

impl SpentStamps {
    pub fn since(started_at: Timestamp) -> Self {
        Self { started_at, taken: Mutex::default() }
    }

    /// Whether the stamp was still unspent.
    fn spend(&self, stamp: Stamp, now: Timestamp) -> bool {
        let mut taken = self.taken.lock();
        while taken.first().is_some_and(|(time, _)| now.duration_since(*time) > MEMORY) {
            taken.pop_first();
        }
        stamp.time >= self.started_at && taken.insert((stamp.time, stamp.nonce))
    }
}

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
        true => app.engine.store.spend_nonce(stamp.nonce, MEMORY.unsigned_abs()).await?,
        false => app.spent_stamps.spend(stamp, now),
    };
    if was_unspent { Ok(()) } else { Err(Error::Unauthenticated("this signed request has been made before")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_taken_once_and_none_from_before_the_start() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let stamp = |second, nonce| Stamp { time: at(second), nonce: Uuid::from_u128(nonce) };
        let spent = SpentStamps::since(at(100));
        let taken = [stamp(99, 1), stamp(101, 1), stamp(101, 2), stamp(101, 1)].map(|it| spent.spend(it, at(102)));
        assert_eq!(taken, [false, true, true, false]);
        assert!(spent.spend(stamp(1000, 3), at(1000)));
        assert_eq!(spent.taken.lock().len(), 1);
    }
}
