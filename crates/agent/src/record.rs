//! The records that the agent keeps in its state directory, each a JSON object with a `format`.
//!
//! A record of an earlier format is migrated as it is read, and takes the current format when it is next stored. One
//! of a later format is never read, replaced or removed.

use std::{fs, io::ErrorKind};

use anyhow::Result;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::state::{self, StateDir};

pub trait Record: Serialize + DeserializeOwned {
    /// Its path in the state directory.
    const FILE: &str;
    const FORMAT: u32 = 1;

    /// Gives a record of the format `from` the next format. A file that states no format has format 0.
    fn migrate(_from: u32, stored: Value) -> Value {
        stored
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}")]
    Unreadable { path: String, source: std::io::Error },
    /// It has no source, because the parser's message could quote a secret.
    #[error("{path} is damaged")]
    Damaged { path: String },
    #[error("{path} was written by a newer formwork, and is left as it is: upgrade formwork on this host")]
    Newer { path: String },
}

#[derive(Serialize, Deserialize)]
struct WithFormat<R> {
    format: u32,
    #[serde(flatten)]
    record: R,
}

impl StateDir {
    pub fn load<R: Record>(&self) -> Result<Option<R>, Error> {
        let Some(current) = self.load_migrated(R::FILE, R::FORMAT, R::migrate)? else { return Ok(None) };
        serde_json::from_value(current).map(Some).map_err(|_| Error::Damaged { path: self.path(R::FILE) })
    }

    pub fn store<R: Record>(&self, record: &R) -> Result<()> {
        self.require_not_newer(R::FILE, R::FORMAT)?;
        state::write(self.path(R::FILE), serde_json::to_vec_pretty(&WithFormat { format: R::FORMAT, record })?)
    }

    /// The content of `file`, brought to `format`.
    pub fn load_migrated(
        &self,
        file: &str,
        format: u32,
        migrate: fn(u32, Value) -> Value,
    ) -> Result<Option<Value>, Error> {
        let path = self.path(file);
        let bytes = match fs::read(&path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(source) => return Err(Error::Unreadable { path, source }),
        };
        let Ok(mut stored) = serde_json::from_slice::<Value>(&bytes) else { return Err(Error::Damaged { path }) };
        let stated = stored["format"].as_u64().unwrap_or(0);
        if stated > u64::from(format) {
            return Err(Error::Newer { path });
        }
        for from in stated as u32..format {
            stored = migrate(from, stored);
        }
        Ok(Some(stored))
    }

    /// A file that is absent or damaged passes.
    pub fn require_not_newer(&self, file: &str, format: u32) -> Result<(), Error> {
        match self.load_migrated(file, format, |_, stored| stored) {
            Err(newer @ Error::Newer { .. }) => Err(newer),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
pub mod testing {
    use super::*;

    /// A state directory as the first release left it.
    pub fn first_release() -> StateDir {
        StateDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/cfd775d").as_ref()).unwrap()
    }

    /// Reads a record of the first release, and checks that it is the same after it has been stored again.
    pub fn from_first_release<R: Record>() -> R {
        let record: R = first_release().load().unwrap().unwrap();
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::new(directory.path()).unwrap();
        state.store(&record).unwrap();
        let again: R = state.load().unwrap().unwrap();
        assert_eq!(serde_json::to_value(again).unwrap(), serde_json::to_value(&record).unwrap());
        record
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Count {
        count: u32,
    }

    impl Record for Count {
        const FILE: &str = "a/b";
    }

    #[test]
    fn files_are_private_and_damage_is_not_quoted() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::new(directory.path()).unwrap();
        assert_eq!(state.load::<Count>().unwrap(), None);
        state.store(&Count { count: 1 }).unwrap();
        assert_eq!(fs::metadata(state.path("a/b")).unwrap().permissions().mode() & 0o777, 0o600);
        state::write(state.path("a/b"), r#"{"format": 1, "count": "hunter2"}"#).unwrap();
        let error = state.load::<Count>().unwrap_err().to_string();
        assert!(error.contains("damaged") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn a_newer_record_is_neither_read_nor_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::new(directory.path()).unwrap();
        let newer = r#"{"format": 2, "count": 7}"#;
        state::write(state.path("a/b"), newer).unwrap();
        assert!(matches!(state.load::<Count>(), Err(Error::Newer { .. })));
        assert!(state.store(&Count { count: 1 }).unwrap_err().to_string().contains("upgrade formwork"));
        assert_eq!(fs::read_to_string(state.path("a/b")).unwrap(), newer);
    }
}
