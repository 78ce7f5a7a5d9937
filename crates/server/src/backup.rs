//! Backing up and restoring, with the server's own rules for where its data and its key are.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use formwork_core::value::{Secret, saved_text};
pub use formwork_store::backup::Contents;
use formwork_store::{Error, Location, Store, backup};

use crate::{
    Storage,
    data_dir::{DataDir, KEY_VARIABLE, parse_key},
};

pub async fn back_up(storage: &Storage, file: &Path) -> Result<Contents> {
    let (location, folder) = (storage.location()?, std::path::absolute(file)?.with_file_name(""));
    if let Location::Directory(dir) = &location {
        let (name, found) = (dir.display(), dir.join(Store::FILE).try_exists());
        ensure!(found.unwrap_or(true), "{name} holds no server's data: name it with --data-dir or --database");
    }
    ensure!(folder.is_dir(), "there is no directory {}", folder.display());
    Ok(backup::back_up(&location, file).await?)
}

pub async fn restore(file: &Path, key_file: Option<&Path>, storage: &Storage) -> Result<Contents> {
    let needed = match backup::inspect(file) {
        Err(Error::Damaged(_)) => bail!("it is damaged, or is no backup of Formwork's"),
        contents => contents?.key_id,
    };
    let location = storage.location()?;
    let read = |path: &Path| {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        anyhow::Ok(Secret::new(saved_text(bytes).unwrap_or_default()))
    };
    let of_file = key_file.map(read).transpose()?;
    let of_variable = std::env::var(KEY_VARIABLE).ok().filter(|text| !text.is_empty()).map(Secret::new);
    let text = of_file.clone().or(of_variable).or(DataDir::at(&storage.data_dir).stored_key()?);
    let text = text.with_context(|| format!("it needs the key {needed}: pass --key-file, or set {KEY_VARIABLE}"))?;
    let key = parse_key("the key", &text)?;
    let data_dir = matches!(location, Location::Directory(_)).then(|| DataDir::open(&storage.data_dir)).transpose()?;
    let contents = backup::restore(file, &location, &key).await?;
    data_dir.zip(of_file).map_or(Ok(()), |(dir, text)| dir.keep_key(&text))?;
    Ok(contents)
}
