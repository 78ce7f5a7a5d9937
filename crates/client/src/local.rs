//! Finding a server on this machine, through the files in its data directory.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use formwork_api::admin::LocalServer;

use crate::Trust;

pub const SERVER_FILE: &str = "server.json";
pub const TOKEN_FILE: &str = "admin.token";
pub const CA_FILE: &str = "ca.pem";

/// `FORMWORK_DATA_DIR`, else `/var/lib/formwork/server` for root, else `formwork` in the user's data directory.
pub fn default_data_dir() -> PathBuf {
    let variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let of_user = || variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")));
    variable("FORMWORK_DATA_DIR")
        .or_else(|| Some(of_user().filter(|_| !rustix::process::geteuid().is_root())?.join("formwork")))
        .unwrap_or_else(|| "/var/lib/formwork/server".into())
}

/// What a data directory says about the server that uses it.
pub struct Found {
    pub url: String,
    pub token: Option<String>,
    pub trust: Trust,
}

pub fn find(data_dir: &Path) -> Option<Found> {
    let read = |name: &str| fs::read_to_string(data_dir.join(name)).ok();
    let server: LocalServer = serde_json::from_str(&read(SERVER_FILE)?).ok()?;
    Some(Found { url: server.url, token: read(TOKEN_FILE), trust: read(CA_FILE).map_or(Trust::System, Trust::Ca) })
}
