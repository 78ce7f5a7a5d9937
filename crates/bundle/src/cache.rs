//! The download cache, which releases, labs and the project's tests share. Deleting it costs only time.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

/// `FORMWORK_CACHE_DIR`, else `/var/cache/formwork` for root, else `formwork` in the user's cache directory.
pub fn dir() -> PathBuf {
    let variable = |name: &str| env::var_os(name).and_then(|value| std::path::absolute(value).ok());
    let of_user = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("FORMWORK_CACHE_DIR")
        .or_else(|| Some(of_user().filter(|_| !rustix::process::geteuid().is_root())?.join("formwork")))
        .unwrap_or_else(|| "/var/cache/formwork".into())
}

/// The directory `name` of the cache. Unless it is whole already, `fill` is given it, empty; other processes wait.
///
/// It is filled in place, because conda and Python environments cannot be moved.
pub fn entry(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = dir();
    let entry = cache.join(name);
    let whole = cache.join(name).join(".whole");
    let lock = fs::create_dir_all(&cache).and_then(|()| File::create(cache.join(format!("{name}.lock"))));
    let lock = lock.with_context(|| format!("cannot write in {}; set FORMWORK_CACHE_DIR", cache.display()))?;
    lock.lock()?;
    if !whole.exists() {
        if entry.exists() {
            fs::remove_dir_all(&entry)?;
        }
        fs::create_dir(&entry)?;
        fill(&entry)?;
        File::create(whole)?;
    }
    Ok(entry)
}
