//! Release versions.

use std::{cmp::Ordering, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{pasted, quoted};

/// `x.y` or `x.y.z`, with any suffix. The default is the unknown version of an imported cluster, which counts as new.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    text: String,
    major: u32,
    minor: u32,
    patch: Option<u32>,
}

impl Version {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is_known(&self) -> bool {
        !self.text.is_empty()
    }

    /// Major and minor.
    pub fn series(&self) -> (u32, u32) {
        if self.is_known() { (self.major, self.minor) } else { (u32::MAX, 0) }
    }

    pub fn has_patch(&self) -> bool {
        self.patch.is_some()
    }

    /// Compares major and minor alone, so a pre-release counts as its release.
    pub fn at_least(&self, major: u32, minor: u32) -> bool {
        self.series() >= (major, minor)
    }

    pub fn is_multi(&self) -> bool {
        self.text.ends_with("-multi")
    }

    pub fn without_multi(&self) -> &str {
        self.text.strip_suffix("-multi").unwrap_or(&self.text)
    }

    /// What follows the first dash, `-multi` aside.
    pub fn pre_release(&self) -> Option<&str> {
        self.without_multi().split_once('-').map(|(_, suffix)| suffix)
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = pasted(text);
        let text = text.strip_prefix(['v', 'V']).unwrap_or(text).to_ascii_lowercase();
        let numbers = text.split(['-', '+']).next().unwrap_or_default();
        let numbers: Option<Vec<u32>> = numbers.split('.').map(|number| number.parse().ok()).collect();
        let plain = text.len() <= 64 && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-+".contains(c));
        match numbers.as_deref() {
            Some(&[major, minor]) if plain => Ok(Self { text, major, minor, patch: None }),
            Some(&[major, minor, patch]) if plain => Ok(Self { text, major, minor, patch: Some(patch) }),
            _ => Err(format!("{} is not a version: write x.y or x.y.z, such as 4.20", quoted(&text))),
        }
    }
}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.is_empty() { Ok(Self::default()) } else { text.parse() }
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.text
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        // A release follows its pre-releases, and `rc.10` follows `rc.9`.
        fn suffix(version: &Version) -> (bool, Vec<Result<u64, &str>>) {
            let parts = version.pre_release().into_iter().flat_map(|suffix| suffix.split('.'));
            (version.pre_release().is_none(), parts.map(|part| part.parse().map_err(|_| part)).collect())
        }
        (self.series(), self.patch)
            .cmp(&(other.series(), other.patch))
            .then_with(|| suffix(self).cmp(&suffix(other)))
            .then_with(|| self.text.cmp(&other.text))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
