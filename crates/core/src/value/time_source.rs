//! NTP servers.

use serde::{Deserialize, Serialize};

use super::{host_or_address, pasted};
use crate::Problems;

/// At most one of the lists has entries.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TimeSources {
    /// Used beside the defaults.
    pub additional: Vec<String>,
    /// Used in place of the defaults.
    pub exclusive: Vec<String>,
}

impl TimeSources {
    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.additional.iter().chain(&self.exclusive)
    }

    /// Reads a comma-separated list of names and addresses.
    pub fn parse_list(text: &str) -> Result<Vec<String>, String> {
        let mut sources = Vec::new();
        for typed in text.split([',', '\n']).map(pasted).filter(|typed| !typed.is_empty()) {
            let source = host_or_address(typed)?;
            if sources.len() == 64 {
                return Err("has more than 64 NTP servers".into());
            }
            if !sources.contains(&source) {
                sources.push(source);
            }
        }
        Ok(sources)
    }

    /// `field` is the request's name for the additional sources.
    pub(crate) fn update(&mut self, field: &str, [more, only]: [&Option<String>; 2], problems: &mut Problems) {
        problems.set(&mut self.additional, field, more, Self::parse_list);
        problems.set(&mut self.exclusive, "ntp_sources", only, Self::parse_list);
        if !self.additional.is_empty() && !self.exclusive.is_empty() {
            problems.invalid("ntp_sources", format!("replaces every other NTP server, so {field} must be empty"));
        }
    }
}
