//! Text on its way into a message, and out of a user's clipboard.

use std::{borrow::Cow, fmt};

/// Drops what pasting adds around a value: white space and byte-order marks.
pub fn pasted(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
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
pub fn message_tail(text: &str) -> String {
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
