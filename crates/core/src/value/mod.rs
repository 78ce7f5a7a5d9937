//! Values that users type, parsed once. Each parser takes text as people paste it and says what is wrong with it
//! without repeating anything secret.

mod certificate;
mod distribution;
mod name;
mod platform;
mod proxy;
mod pull_secret;
mod ssh;
mod time_source;
mod version;

use std::{borrow::Cow, fmt};

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
pub use certificate::certificates;
pub use distribution::{ClockLimits, DistributionKind, Traits};
pub use name::{FORBIDDEN_HOSTNAMES, Mac, cluster_name, dns_name, host_name, host_or_address, tags};
pub use platform::Platform;
pub use proxy::Proxy;
pub use pull_secret::{PullSecret, registry_of};
use serde::{Deserialize, Serialize};
pub use ssh::ssh_keys;
pub use time_source::TimeSources;
pub use version::Version;

pub use crate::text::{did_you_mean, listed, message_tail, one_line, pasted, quoted, without_logins};

/// Text that must not reach a log or an error.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// A length of time as users type it.
pub fn seconds(text: &str) -> Result<u32, String> {
    let span = pasted(text).parse::<jiff::Span>();
    let duration = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours())).ok();
    let seconds = duration.and_then(|duration| u32::try_from(duration.as_secs()).ok()).filter(|&seconds| seconds > 0);
    seconds.ok_or_else(|| "write a number and its unit, such as 90m, 12h or 30d, from 1s to 49000d".into())
}

/// What [`decode_text`] made of some bytes.
pub struct Decoded<'a> {
    pub text: Cow<'a, str>,
    /// Whether some bytes were no text, and became U+FFFD.
    pub is_lossy: bool,
}

/// The one place where users' bytes become text: UTF-8, or the UTF-16 that a byte order mark announces. The mark is dropped.
pub fn decode_text(bytes: &[u8]) -> Decoded<'_> {
    let (text, _, is_lossy) = encoding_rs::UTF_8.decode(bytes);
    Decoded { text, is_lossy }
}

/// The text of a file, unless any of its bytes are no text.
pub fn saved_text(bytes: Vec<u8>) -> Option<String> {
    let decoded = decode_text(&bytes);
    (!decoded.is_lossy).then(|| decoded.text.into_owned())
}

/// Reads base64 in either alphabet, padded or not, wrapped or not.
pub fn base64_bytes(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let standard = pasted(text).bytes().filter(|byte| !byte.is_ascii_whitespace()).map(|byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    });
    LENIENT.decode(standard.collect::<Vec<u8>>()).ok()
}

/// A `http://` or `https://` URL with a host. The error does not repeat it, since it may hold a password.
pub fn http_url(text: &str) -> Result<url::Url, String> {
    let text = pasted(text);
    let spelt_out = text.contains("://") && !text.contains(|c: char| c.is_whitespace() || c.is_control());
    url::Url::parse(text)
        .ok()
        .filter(|url| spelt_out && matches!(url.scheme(), "http" | "https") && url.has_host())
        .ok_or_else(|| "must be a URL such as http://HOST:PORT, without spaces".to_owned())
}
