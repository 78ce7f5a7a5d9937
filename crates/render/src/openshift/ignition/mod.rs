//! Ignition configs of spec 3: reading, checking, editing and merging.
//!
//! A config stays JSON, so that fields of specs newer than this code pass through untouched.

mod check;
mod merge;

use std::io::Read;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::Error;

#[derive(Clone, Debug, PartialEq)]
pub struct Ignition(Value);

impl Ignition {
    pub fn new(version: &str) -> Self {
        Self(json!({"ignition": {"version": version}}))
    }

    /// Reads what a user wrote, and lists every reason for which a host would refuse it or ignore a part of it.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = formwork_core::value::pasted(text);
        let config: Value = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        let problems = check::problems(text, &config);
        if problems.is_empty() { Ok(Self(config)) } else { Err(problems.join("; ")) }
    }

    /// Reads what `openshift-install` or this crate wrote.
    pub fn read(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        serde_json::from_slice::<Value>(bytes)
            .ok()
            .filter(|config| config["ignition"]["version"].is_string())
            .map(Self)
            .ok_or_else(|| Error(format!("{name} is not an Ignition config")))
    }

    /// Lays `child` over this config by Ignition's rules. The result has the newer spec of the two.
    pub fn merge(&mut self, child: &Self) {
        let minor = |config: &Self| config.version().split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
        let version = if minor(child) > minor(self) { child.version() } else { self.version() }.to_owned();
        merge::merge(&mut self.0, &child.0, "");
        self.0["ignition"]["version"] = version.into();
    }

    /// Merges the user's override, if there is one.
    pub fn apply_override(&mut self, text: &str) -> Result<(), Error> {
        if !text.trim().is_empty() {
            self.merge(&Self::parse(text).map_err(|why| Error(format!("the Ignition override is invalid: {why}")))?);
        }
        Ok(())
    }

    /// Merges a part of a config, written as JSON without a version.
    pub fn add(&mut self, fragment: &Value) {
        merge::merge(&mut self.0, fragment, "");
    }

    /// Adds a file that root owns, in place of whatever the config had at that path.
    pub fn set_file(&mut self, path: &str, mode: u32, contents: impl AsRef<[u8]>) {
        self.remove_file(path);
        let file = json!({"path": path, "mode": mode, "overwrite": true, "contents": {"source": data_url(contents)}});
        self.add(&json!({"storage": {"files": [file]}}));
    }

    pub fn remove_file(&mut self, path: &str) {
        if let Some(Value::Array(files)) = self.0.pointer_mut("/storage/files") {
            files.retain(|file| file["path"] != path);
        }
    }

    /// Adds an enabled unit. Without `contents`, it enables one that the image has.
    pub fn enable_unit(&mut self, name: &str, contents: Option<&str>) {
        let mut unit = json!({"name": name, "enabled": true});
        if let Some(contents) = contents {
            unit["contents"] = contents.into();
        }
        self.add(&json!({"systemd": {"units": [unit]}}));
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        items(&self.0["storage"]["files"]).iter().filter_map(|file| file["path"].as_str())
    }

    /// The entry of a file, as JSON.
    pub fn entry(&self, path: &str) -> Option<&Value> {
        items(&self.0["storage"]["files"]).iter().find(|file| file["path"] == path)
    }

    /// The contents of a file that the config carries inline.
    pub fn file(&self, path: &str) -> Option<Vec<u8>> {
        inline(&self.entry(path)?["contents"])
    }

    /// Rewrites the address of each config that this one merges in.
    pub fn map_sources(&mut self, rewrite: impl Fn(&str) -> String) {
        if let Some(Value::Array(configs)) = self.0.pointer_mut("/ignition/config/merge") {
            for config in configs {
                if let Some(source) = config["source"].as_str().map(&rewrite) {
                    config["source"] = source.into();
                }
            }
        }
    }

    pub fn version(&self) -> &str {
        self.0["ignition"]["version"].as_str().unwrap_or_default()
    }

    pub fn as_json(&self) -> &Value {
        &self.0
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.to_string().into_bytes()
    }
}

pub fn data_url(contents: impl AsRef<[u8]>) -> String {
    format!("data:text/plain;charset=utf-8;base64,{}", STANDARD.encode(contents))
}

/// The bytes of a resource whose source is a data URL.
pub(super) fn inline(resource: &Value) -> Option<Vec<u8>> {
    let bytes = decode_data_url(resource["source"].as_str()?)?;
    if resource["compression"] != "gzip" {
        return Some(bytes);
    }
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(&bytes[..]).take(64 << 20).read_to_end(&mut plain).ok()?;
    Some(plain)
}

fn decode_data_url(url: &str) -> Option<Vec<u8>> {
    let (kind, data) = url.strip_prefix("data:")?.split_once(',')?;
    let escapes_are_whole =
        data.split('%').skip(1).all(|rest| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2);
    let bytes: Vec<u8> = percent_encoding::percent_decode_str(data).collect();
    match kind.ends_with(";base64") {
        true => STANDARD.decode(bytes).ok(),
        // Ignition's reader takes only the characters of a URL.
        false => (escapes_are_whole && data.bytes().all(is_url_character)).then_some(bytes),
    }
}

fn is_url_character(byte: u8) -> bool {
    byte.is_ascii_graphic() && !b"<>#\"{}|\\^[]`".contains(&byte)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
