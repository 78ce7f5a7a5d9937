//! What belongs to the server as a whole, and how it is stored.

use std::{collections::BTreeMap, sync::Arc};

use formwork_api::release::Release;

use crate::{
    Changes, DamagedRecord,
    access::Directory,
    record::{decode, encode, map_changes, restore_map},
    value::Secret,
};

const ADMIN_SECRET: &str = "admin-secret";
const AUTHORITY: &str = "authority";
const RELEASES: &str = "release/";

#[derive(Clone, Debug, Default)]
pub struct ServerState {
    pub access: Directory,
    /// Unlike other tokens' secrets it is kept, so that any replica can write it to its data directory.
    pub admin_secret: Option<Secret>,
    /// The certificate and the key of its own CA, in PEM.
    pub authority: Option<(String, Secret)>,
    /// The Kubernetes releases whose files are in the store.
    pub releases: BTreeMap<String, Arc<Release>>,
}

impl ServerState {
    /// What must be stored to turn `before` into this; with no `before`, everything.
    pub fn changes_since(&self, before: Option<&Self>) -> Changes {
        let mut changes = Changes::default();
        let empty = Self::default();
        let before = before.unwrap_or(&empty);
        self.access.changes_since(&before.access, &mut changes);
        if self.admin_secret != before.admin_secret {
            changes.records.push((ADMIN_SECRET.into(), self.admin_secret.as_ref().map(encode)));
        }
        if self.authority != before.authority {
            changes.records.push((AUTHORITY.into(), self.authority.as_ref().map(encode)));
        }
        changes.records.extend(map_changes(RELEASES, &before.releases, &self.releases));
        changes
    }

    pub fn restore(records: &BTreeMap<String, Vec<u8>>) -> Result<Self, DamagedRecord> {
        let admin_secret = records.get(ADMIN_SECRET).map(|body| decode(ADMIN_SECRET, body)).transpose()?;
        let authority = records.get(AUTHORITY).map(|body| decode(AUTHORITY, body)).transpose()?;
        Ok(Self {
            access: Directory::restore(records)?,
            admin_secret,
            authority,
            releases: restore_map(RELEASES, records)?,
        })
    }
}
