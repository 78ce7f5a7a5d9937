//! Reads a cluster's stored keys.

use std::collections::{BTreeMap, BTreeSet};

use formwork_core::{file, model::ClusterState};
use formwork_render::kubernetes::{self, InstallKeys, Keyring, Keys};

use crate::{
    App,
    error::{Error, Result},
    stored_files::generated,
};

pub const INSTALL_FILE: &str = "kubernetes-plan.json";

impl From<kubernetes::Error> for Error {
    fn from(error: kubernetes::Error) -> Self {
        match error {
            kubernetes::Error::Unreadable => Self::conflict(error.to_string()),
            _ => anyhow::Error::from(error).into(),
        }
    }
}

/// Those of the rotations whose keys are in use.
pub fn rotations(state: &ClusterState) -> BTreeSet<u32> {
    state.keys_in_use().filter(|&number| number > 0).collect()
}

pub async fn keyring(app: &App, state: &ClusterState) -> Result<Keyring> {
    let install = InstallKeys::read(&generated(app, state, INSTALL_FILE).await?)?;
    let mut rotated = BTreeMap::new();
    for number in rotations(state) {
        let stored = app.engine.file(state.id(), &file::rotated_keys(number)).await?;
        let stored = stored.ok_or_else(|| Error::conflict("the cluster's keys have just changed: ask again"))?;
        rotated.insert(number, Keys::read(&stored)?);
    }
    Ok(Keyring { install, rotated })
}
