//! Values that users type, parsed once. Each parser takes text as people paste it and says what is wrong with it
//! without repeating anything secret.

mod certificate;
mod name;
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
pub use name::{FORBIDDEN_HOSTNAMES, Mac, cluster_name, dns_name, host_name, host_or_address, tags};
pub use proxy::Proxy;
pub use pull_secret::{PullSecret, registry_of};
use serde::{Deserialize, Serialize};
pub use ssh::ssh_keys;
pub use time_source::TimeSources;
pub use version::Version;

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

/// Drops what pasting adds around a value: white space and byte-order marks.
pub fn pasted(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

/// The text of a file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark.
pub fn saved_text(bytes: Vec<u8>) -> Option<String> {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    (!has_errors).then(|| text.into_owned())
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

/// Text from outside, made safe to stand inside a line: it can neither begin another, nor steer a terminal, nor turn
/// the direction of what follows it.
pub fn one_line(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let safe = |c: char| match c {
        _ if !is_unsafe(c) => c,
        _ if c.is_whitespace() => ' ',
        _ => char::REPLACEMENT_CHARACTER,
    };
    text.chars().map(safe).collect::<String>().into()
}

/// The text with the login taken out of every URL in it.
pub fn without_logins(text: &str) -> String {
    let mut parts = text.split("://");
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(|c: char| c.is_whitespace() || "/\"".contains(c)).next().unwrap_or_default();
        kept += "://";
        kept += &part[authority.rfind('@').map_or(0, |at| at + 1)..];
    }
    kept
}

/// A user's value for a message: quoted, escaped and cut short.
pub fn quoted(text: &str) -> String {
    const LONGEST: usize = 80;
    let shown: String = text.chars().take(LONGEST).collect();
    let cut = if shown.len() < text.len() { "..." } else { "" };
    format!("{shown:?}{cut}")
}

/// The end of an agent's text, where the cause of a failure usually is, in at most 2,000 characters.
pub fn last_words(text: &str) -> String {
    let text = text.trim();
    text.char_indices().rev().nth(2000).map_or_else(|| text.to_owned(), |(start, _)| format!("...{}", &text[start..]))
}

/// Joins items for a message, naming only the first few of many.
pub fn listed<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    const NAMED: usize = 12;
    let mut items = items.into_iter();
    let named: Vec<String> = items.by_ref().take(NAMED).map(|item| item.to_string()).collect();
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// "; did you mean X?", if one of `known` is close to `typed`.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed: String = typed.chars().take(64).flat_map(char::to_lowercase).collect();
    let scored = known.into_iter().map(|word| (strsim::damerau_levenshtein(&typed, &word.to_lowercase()), word));
    match scored.min() {
        Some((distance, word)) if distance <= (word.len() / 4).max(1) => format!("; did you mean {word}?"),
        _ => String::new(),
    }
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
