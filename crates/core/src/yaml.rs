//! The one place that reads and writes YAML.
//!
//! Errors give a line and column but quote nothing, because the text may hold secrets.

use serde::{Serialize, de::DeserializeOwned};
/// The parser alone, for a reader that needs each value as it was typed, with its line.
pub use serde_saphyr::granit_parser as events;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct YamlError(String);

impl YamlError {
    fn of(error: &serde_saphyr::Error, text: &str) -> Self {
        let line = error.location().and_then(|place| usize::try_from(place.line()).ok()).unwrap_or(0);
        Self(format!("{}{}", error.render_with_formatter(&serde_saphyr::UserMessageFormatter), hint(text, line)))
    }
}

/// What may be added to an error on this line, about a cause that the eye cannot see.
pub fn hint(text: &str, line: usize) -> String {
    let found = text.lines().take(line).position(|it| it.contains('\u{a0}'));
    found.map_or_else(String::new, |index| {
        format!("; line {} has a no-break space, which YAML does not take for a space", index + 1)
    })
}

fn options() -> serde_saphyr::Options {
    serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false }
}

/// Reads a text that holds one document.
pub fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, YamlError> {
    serde_saphyr::from_str_with_options(text, options()).map_err(|error| YamlError::of(&error, text))
}

/// Reads one document, and leaves it to `T` what a repeated key means.
pub fn from_str_with_repeats<T: DeserializeOwned>(text: &str) -> Result<T, YamlError> {
    let mut options = options();
    options.duplicate_keys = serde_saphyr::options::DuplicateKeyPolicy::PassThrough;
    serde_saphyr::from_str_with_options(text, options).map_err(|error| YamlError::of(&error, text))
}

/// Reads every document of a text, leaving out the empty ones.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, YamlError> {
    serde_saphyr::from_str_multiple_with_options(text, options()).map_err(|error| YamlError::of(&error, text))
}

pub fn to_string<T: Serialize>(value: &T) -> Result<String, YamlError> {
    serde_saphyr::to_string(value).map_err(|error| YamlError(error.to_string()))
}
