//! Backing up and restoring, with the server's own rules for where its data and its key are.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use formwork_api::ClusterId;
use formwork_core::{
    access::Token,
    model::{ClusterState, InfraEnvState},
    server::ServerState,
    value::{Secret, saved_text},
};
pub use formwork_store::backup::{Checksum, Contents};
use formwork_store::{
    Error, Loaded, Location, Owner, Store,
    backup::{self, Backup},
};
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    Storage,
    data_dir::{DataDir, KEY_VARIABLE, parse_key},
    engine::Engine,
};

/// Whether a backup gets the releases that are in the data directory. It always has those that are in the database.
#[derive(Clone, Copy, PartialEq)]
pub enum Releases {
    Included,
    LeftOut,
}

pub async fn back_up(storage: &Storage, file: &Path, releases: Releases) -> Result<Contents> {
    let location = storage.location()?;
    let folder = std::path::absolute(file)?.with_file_name("");
    if let Location::Directory(dir) = &location {
        let name = dir.display();
        let found = dir.join(Store::FILE).try_exists();
        ensure!(found.unwrap_or(true), "{name} holds no server's data: name it with --data-dir or --database");
    }
    ensure!(folder.is_dir(), "there is no directory {}", folder.display());
    let (Location::Directory(dir), Releases::Included) = (&location, releases) else {
        return Ok(backup::back_up(&location, file).await?);
    };
    let key = key_text(None, storage)?
        .with_context(|| format!("releases are added with the server's key: set {KEY_VARIABLE}"))?;
    let key = parse_key("the key", &key)?;
    let scratch = tempfile::tempdir_in(&folder).with_context(|| format!("cannot write in {}", folder.display()))?;
    let moment = scratch.path().join("moment.db");
    let copy = Location::Directory(scratch.path().into());
    backup::back_up(&location, &moment).await?;
    Backup::open(&moment)?.verify(&key, |_| anyhow::Ok(()))?.restore(&copy).await?;
    let (engine, _) = Engine::load(Store::open(&copy, key).await?, Default::default(), Default::default()).await?;
    crate::releases::Releases::copy_into(engine, dir, scratch.path()).await?;
    Ok(backup::back_up(&copy, file).await?)
}

fn read_key(path: &Path) -> Result<Secret> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Secret::new(saved_text(bytes).unwrap_or_default()))
}

fn key_text(of_file: Option<Secret>, storage: &Storage) -> Result<Option<Secret>> {
    let of_variable = std::env::var(KEY_VARIABLE).ok().filter(|text| !text.is_empty()).map(Secret::new);
    Ok(of_file.or(of_variable).or(DataDir::at(&storage.data_dir).stored_key()?))
}

/// The key of all of one cluster's snapshots, from the `secret.key` of the server that it had.
pub fn snapshot_key(key_file: &Path, cluster: ClusterId) -> Result<String> {
    Ok(parse_key(&key_file.display().to_string(), &read_key(key_file)?)?.snapshot_key(cluster))
}

pub struct Restored {
    pub contents: Contents,
    pub checksum: Checksum,
    pub valid: ValidTokens,
}

/// The tokens that work on the restored server, even those that were revoked after the backup was made.
#[derive(Default)]
pub struct ValidTokens {
    pub api: Vec<Token>,
    pub join: Vec<ValidJoinToken>,
}

#[derive(Serialize)]
pub struct ValidJoinToken {
    pub id: String,
    pub cluster_id: ClusterId,
    pub cluster: String,
    pub expires_at: Timestamp,
}

impl ValidTokens {
    /// Reads every owner as a server would, so that a backup which lacks one of its records is refused here.
    fn add(&mut self, Loaded { owner, records, .. }: Loaded, now: Timestamp) -> Result<()> {
        match owner {
            Owner::Server => {
                let state = ServerState::restore(&records)?;
                self.api.extend(state.access.tokens().filter(|token| !token.has_expired(now)).cloned());
                self.api.sort_by(|one, other| one.name.cmp(&other.name));
            }
            Owner::Cluster(cluster_id) => {
                let state = ClusterState::restore(records, None)?;
                if state.cluster().deleted_at.is_some() {
                    return Ok(());
                }
                for token in state.join_tokens(now).map(|token| token.view()) {
                    let cluster = state.cluster().name.clone();
                    self.join.push(ValidJoinToken { id: token.id, cluster_id, cluster, expires_at: token.expires_at });
                }
            }
            Owner::InfraEnv(_) => drop(InfraEnvState::restore(records, None)?),
        }
        Ok(())
    }
}

fn as_damaged(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(Error::Damaged(part)) => {
            anyhow!("it is damaged or cut short, or is no backup of Formwork's ({part} fails its check): use another")
        }
        _ => error,
    }
}

/// Nothing is written, and no directory is made, until the whole backup has been checked.
pub async fn restore(file: &Path, key_file: Option<&Path>, storage: &Storage) -> Result<Restored> {
    let backup = Backup::open(file).map_err(|error| as_damaged(error.into()))?;
    let needed = &backup.contents.key_id;
    let location = storage.location()?;
    let of_file = key_file.map(read_key).transpose()?;
    let text = key_text(of_file.clone(), storage)?;
    let text = text.with_context(|| format!("it needs the key {needed}: pass --key-file, or set {KEY_VARIABLE}"))?;
    let key = parse_key("the key", &text)?;
    let mut valid = ValidTokens::default();
    let verified = backup.verify(&key, |loaded| valid.add(loaded, Timestamp::now())).map_err(as_damaged)?;
    let data_dir = matches!(location, Location::Directory(_)).then(|| DataDir::open(&storage.data_dir)).transpose()?;
    verified.restore(&location).await?;
    data_dir.zip(of_file).map_or(Ok(()), |(dir, text)| dir.keep_key(&text))?;
    Ok(Restored { contents: backup.contents, checksum: backup.checksum, valid })
}
