//! The node spec on the disk. It is kept byte for byte as it came, so that what a newer server added takes effect
//! when the agent is upgraded, and it is read through migrations like any other record.

use anyhow::{Result, anyhow, ensure};
use formwork_api::node::spec::{NodeSpec, SPEC_FORMAT};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    record,
    state::{self, StateDir},
};

pub const FILE: &str = "spec.json";

/// Reads a spec that the server has sent.
pub fn parse(bytes: &[u8]) -> Result<NodeSpec> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    // The parser's own message could quote a secret.
    let damaged = |error: serde_json::Error| anyhow!("the spec is unreadable at column {}", error.column());
    let Versioned { format } = serde_json::from_slice(bytes).map_err(damaged)?;
    ensure!(
        format == SPEC_FORMAT,
        "the spec has format {format}, and this agent reads {SPEC_FORMAT}: upgrade formwork here"
    );
    serde_json::from_slice(bytes).map_err(damaged)
}

pub fn store(state: &StateDir, bytes: &[u8]) -> Result<()> {
    state.require_not_newer(FILE, SPEC_FORMAT)?;
    state::write(state.path(FILE), bytes)
}

/// `file` is [`FILE`], or the name that a reset has given it.
pub fn load(state: &StateDir, file: &str) -> Result<Option<NodeSpec>, record::Error> {
    let Some(stored) = state.load_migrated(file, SPEC_FORMAT, migrate)? else { return Ok(None) };
    serde_json::from_value(stored).map(Some).map_err(|_| record::Error::Damaged { path: state.path(file) })
}

/// Every spec so far has the first format.
fn migrate(_from: u32, stored: Value) -> Value {
    stored
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::record::testing::first_release;

    fn assert_contains(read: &Value, stored: &Value) {
        match stored {
            Value::Object(fields) => fields.iter().for_each(|(name, field)| assert_contains(&read[name], field)),
            Value::Array(items) => items.iter().enumerate().for_each(|(at, item)| assert_contains(&read[at], item)),
            _ => assert_eq!(read, stored),
        }
    }

    #[test]
    fn the_first_releases_spec_opens_whole() {
        let spec = load(&first_release(), FILE).unwrap().unwrap();
        let stored = serde_json::from_slice(&std::fs::read(first_release().path(FILE)).unwrap()).unwrap();
        assert_contains(&json!(spec), &stored);
        assert_eq!(spec.config.revision, 0);
    }

    #[test]
    fn a_newer_spec_is_left_as_it_is() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::new(directory.path()).unwrap();
        let newer = json!({"format": SPEC_FORMAT + 1}).to_string();
        state::write(state.path(FILE), &newer).unwrap();
        assert!(matches!(load(&state, FILE), Err(record::Error::Newer { .. })));
        assert!(store(&state, b"{}").is_err());
        assert_eq!(state::read_text(state.path(FILE)), newer);
    }
}
