//! The signature that Formwork's agent puts on each request.

use axum::http::request::Parts;
use formwork_api::node::{KEY_HEADER, SIGNATURE_HEADER, signed_text};
use formwork_core::{host::AgentKey, value::base64_bytes};
use ring::signature::{ED25519, UnparsedPublicKey};

use crate::error::{Error, Result};

pub fn claims_a_key(parts: &Parts) -> bool {
    parts.headers.contains_key(KEY_HEADER)
}

/// The key that signed the request, if it names one.
pub fn signer(parts: &Parts, body: &[u8]) -> Result<Option<AgentKey>> {
    let header = |name: &str| base64_bytes(parts.headers.get(name)?.to_str().ok()?);
    let verified = || {
        let (key, signature) = (<[u8; 32]>::try_from(header(KEY_HEADER)?).ok()?, header(SIGNATURE_HEADER)?);
        let text = signed_text(parts.method.as_str(), parts.uri.path_and_query()?.as_str(), body);
        UnparsedPublicKey::new(&ED25519, key).verify(&text, &signature).ok().map(|()| AgentKey(key))
    };
    claims_a_key(parts)
        .then(|| verified().ok_or(Error::Unauthenticated("the request's signature does not match its key")))
        .transpose()
}
