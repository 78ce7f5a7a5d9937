//! How the agent signs its requests, so that each is good once, and only now.
//!
//! A request is stamped with the *server's* time, which the agent learns from any reply, so a host's own clock plays no
//! part. The server takes a stamp only while it is fresh, and a signature only once.

use std::{fmt, str::FromStr};

use jiff::Timestamp;

/// Holds the agent's Ed25519 public key, in base64. The key that a host first registers with is bound to it.
pub const KEY_HEADER: &str = "formwork-host-key";
/// Holds the request's [`Stamp`].
pub const STAMP_HEADER: &str = "formwork-host-stamp";
/// Holds the agent's signature over [`signed_text`], in base64.
pub const SIGNATURE_HEADER: &str = "formwork-host-signature";
/// In the reply to every request that names a key: the server's time, in RFC 3339.
pub const TIME_HEADER: &str = "formwork-server-time";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The server's time, as well as the agent knows it.
    pub time: Timestamp,
    /// Random, so that no two requests are alike.
    pub nonce: uuid::Uuid,
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.time, self.nonce)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("is not a time and a nonce")]
pub struct BadStamp;

impl FromStr for Stamp {
    type Err = BadStamp;

    fn from_str(text: &str) -> Result<Self, BadStamp> {
        let (time, nonce) = text.split_once(' ').ok_or(BadStamp)?;
        Ok(Self { time: time.parse().map_err(|_| BadStamp)?, nonce: nonce.parse().map_err(|_| BadStamp)? })
    }
}

/// What the agent signs for each request: the stamp, the method, the path with its query as sent, and the body.
pub fn signed_text(stamp: Stamp, method: &str, path_and_query: &str, body: &[u8]) -> Vec<u8> {
    [format!("formwork-host-v2\n{stamp}\n{method} {path_and_query}\n").as_bytes(), body].concat()
}
