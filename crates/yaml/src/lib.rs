//! The one place that reads and writes YAML.
//!
//! Errors give a line and column but quote nothing, because the text may hold secrets. Every reader first measures
//! what the text's aliases stand for, and refuses a short text that stands for an enormous one.

use std::collections::HashMap;

use serde::{Serialize, de::DeserializeOwned};
use serde_saphyr::granit_parser::{self, Parser, ScanError, Span, StrInput};
pub use serde_saphyr::granit_parser::{Event, ScalarStyle};

/// The most bytes that a reader may have to copy for anchors and aliases.
const MOST_COPIED: usize = 16 << 20;
/// The most bytes that all values may take, copies included.
const MOST_EXPANDED: usize = 64 << 20;
/// About what a reader spends on a value besides its text.
const VALUE_OVERHEAD: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error("the text is too large once its aliases and keys are written out")]
pub struct TooLarge {
    pub line: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct YamlError(String);

impl YamlError {
    fn of(error: &serde_saphyr::Error, text: &str) -> Self {
        let line = error.location().and_then(|place| usize::try_from(place.line()).ok()).unwrap_or(0);
        Self(format!("{}{}", error.render_with_formatter(&serde_saphyr::UserMessageFormatter), hint(text, line)))
    }
}

impl From<TooLarge> for YamlError {
    fn from(error: TooLarge) -> Self {
        Self(format!("{error}, at line {}", error.line))
    }
}

/// What may be added to an error on this line, about a cause that the eye cannot see.
pub fn hint(text: &str, line: usize) -> String {
    let found = text.lines().take(line).position(|it| it.contains('\u{a0}'));
    found.map_or_else(String::new, |index| {
        format!("; line {} has a no-break space, which YAML does not take for a space", index + 1)
    })
}

/// Comments are not wanted, and the parser would refuse a long run of them if it had to keep them.
fn parser(text: &str) -> Parser<'_, StrInput<'_>> {
    Parser::new_from_str_with_options(text, granit_parser::options! { emit_comments: false })
}

/// A list or map whose end has not been reached.
struct Collection {
    anchor: usize,
    size_before: usize,
    is_map: bool,
    children: usize,
    /// The bytes of the keys that lead to it.
    path: usize,
    /// The bytes of its latest key.
    key: usize,
}

/// Adds up what the text takes with every alias written out, without writing any out. A value is charged for the keys
/// above it too, since a reader may keep its path. Errors of syntax are left to the reader, which stops at the same place.
fn check_size(text: &str) -> Result<(), TooLarge> {
    let mut open: Vec<Collection> = Vec::new();
    let mut anchored: HashMap<usize, usize> = HashMap::new();
    let mut size = 0;
    let mut copied = 0;
    for (event, span) in parser(text).map_while(Result::ok) {
        let path = open.last().map_or(0, |parent| parent.path + parent.key);
        let (anchor, size_before, length) = match &event {
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let is_map = matches!(event, Event::MappingStart { .. });
                open.push(Collection { anchor: *anchor_id, size_before: size, is_map, children: 0, path, key: 0 });
                size += VALUE_OVERHEAD + path;
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(closed) = open.pop() else { continue };
                (closed.anchor, closed.size_before, 0)
            }
            Event::Scalar { value, anchor_id, .. } => {
                let size_before = size;
                size += VALUE_OVERHEAD + path + value.len();
                (*anchor_id, size_before, value.len())
            }
            Event::Alias { anchor_id, .. } => {
                let target = anchored.get(anchor_id).copied().unwrap_or(VALUE_OVERHEAD);
                size += path + target;
                copied += target;
                (0, size, target)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchored.insert(anchor, size - size_before);
            copied += size - size_before;
        }
        if let Some(parent) = open.last_mut() {
            let was_key = parent.is_map && parent.children.is_multiple_of(2);
            parent.key = if was_key { length } else { 0 };
            parent.children += 1;
        }
        if copied > MOST_COPIED || size > MOST_EXPANDED {
            return Err(TooLarge { line: span.start.line() });
        }
    }
    Ok(())
}

/// For the readers that serde drives. They keep no paths and have limits of their own, so only anchors need measuring.
fn check_aliases(text: &str) -> Result<(), TooLarge> {
    if text.contains('&') { check_size(text) } else { Ok(()) }
}

/// The parser's events, for a reader that needs each value as it was typed, with its line.
pub fn events(text: &str) -> Result<impl Iterator<Item = Result<(Event<'_>, Span), ScanError>>, TooLarge> {
    check_size(text)?;
    Ok(parser(text))
}

fn options() -> serde_saphyr::Options {
    serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false, emit_comments: false }
}

/// Reads a text that holds one document.
pub fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, YamlError> {
    check_aliases(text)?;
    serde_saphyr::from_str_with_options(text, options()).map_err(|error| YamlError::of(&error, text))
}

/// Reads one document, and leaves it to `T` what a repeated key means.
pub fn from_str_with_repeats<T: DeserializeOwned>(text: &str) -> Result<T, YamlError> {
    check_aliases(text)?;
    let mut options = options();
    options.duplicate_keys = serde_saphyr::options::DuplicateKeyPolicy::PassThrough;
    serde_saphyr::from_str_with_options(text, options).map_err(|error| YamlError::of(&error, text))
}

/// Reads every document of a text, leaving out the empty ones.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, YamlError> {
    check_aliases(text)?;
    serde_saphyr::from_str_multiple_with_options(text, options()).map_err(|error| YamlError::of(&error, text))
}

pub fn to_string<T: Serialize>(value: &T) -> Result<String, YamlError> {
    serde_saphyr::to_string(value).map_err(|error| YamlError(error.to_string()))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn every_reader_refuses_a_short_text_that_stands_for_an_enormous_one() {
        let long = "x".repeat(100_000);
        let list = |item: &str, count: usize| format!("[{}]", vec![item; count].join(", "));
        let tower: String = (1..9).map(|n| format!("k{n}: &k{n} {}\n", list(&format!("*k{}", n - 1), 9))).collect();
        for text in [
            format!("a: &a {long}\nb: &b {}\nc: {}", list("*a", 20), list("*b", 20)),
            format!("k0: &k0 []\n{tower}"),
            format!("\u{feff}# saved on Windows\na: &a {long}\nb: {}", list("*a", 200)),
            format!("a: &a {long}\n*a : {}", list("0", 1000)),
            format!("a: &a {{k: {long}}}\nb: &b {}\nc: {}", list("{<<: *a}", 20), list("*b", 20)),
            format!("a: &a {long}\nb: {}\n---\n", list("*a", 60)).repeat(4),
        ] {
            let errors = [
                from_str::<Value>(&text).err().map(|error| error.to_string()),
                from_str_with_repeats::<Value>(&text).err().map(|error| error.to_string()),
                documents::<Value>(&text).err().map(|error| error.to_string()),
                events(&text).err().map(|error| error.to_string()),
            ];
            assert!(errors.iter().all(|error| error.as_ref().is_some_and(|it| it.contains("too large"))), "{errors:?}");
        }
    }

    #[test]
    fn any_number_of_lines_may_be_commented_out() {
        let text = format!("hosts:\n{}domain: example.com", "# - name: old\n".repeat(500));
        assert_eq!(from_str::<Value>(&text).unwrap()["domain"], "example.com");
        assert!(events(&text).unwrap().all(|event| event.is_ok()));
    }

    #[test]
    fn a_long_key_counts_for_each_value_under_it() {
        let text = format!("first: 1\n? {}\n: [{}0]", "k".repeat(100_000), "0, ".repeat(1000));
        assert_eq!(events(&text).err().map(|error| error.line), Some(3));
    }

    #[test]
    fn a_thousand_hosts_may_share_one_description() {
        let shared: String = (0..40).map(|n| format!("  setting{n}: a value of the usual length\n")).collect();
        let text = format!("shared: &shared\n{shared}hosts:\n{}", "- <<: *shared\n".repeat(1000));
        assert!(events(&text).unwrap().all(|event| event.is_ok()));
        assert_eq!(from_str::<Value>("a: &a [1]\nb: *a").unwrap()["b"][0], 1);
    }
}
