//! What Formwork takes from an OpenShift release image with `oc`: the names of its images, and its installer.
//!
//! Both are kept on disk, so a release is asked once, and a job that resumes loses little.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use formwork_core::value::Version;
use formwork_render::openshift::Mirrors;
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

use super::{
    programs::{self, Secrets},
    short_hash,
};
use crate::settings::openshift::{Settings, is_in_fips_mode};

/// An installer takes about 600 MB.
const INSTALLERS_KEPT: usize = 5;
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];
/// A registry that says one of these will say it again.
const FINAL_WORDS: &[&str] = &["unauthorized", "manifest unknown", "no such host", "x509", "cannot start"];

/// A release, and the means to pull it.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub image: &'a str,
    pub version: &'a Version,
    pub pull_secret: &'a str,
}

pub struct Releases {
    folder: PathBuf,
    mirrors: Option<Mirrors>,
    /// Pulled in place of every release.
    substitute: Option<String>,
    /// An installer, or a folder of `<version>/openshift-install`.
    given_installer: Option<PathBuf>,
    /// One `oc` at a time for each file that is being fetched.
    turns: Mutex<HashMap<PathBuf, Arc<tokio::sync::Mutex<()>>>>,
}

impl Releases {
    /// Clears what an earlier run left in the work folder, which may hold secrets.
    pub fn open(folder: PathBuf, settings: &Settings) -> io::Result<Self> {
        if folder.join("work").exists() {
            fs::remove_dir_all(folder.join("work"))?;
        }
        for name in ["work", "installers", "components"] {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder.join(name))?;
        }
        Ok(Self {
            folder: folder.canonicalize()?,
            mirrors: settings.site.mirrors.clone(),
            substitute: settings.substitute_release.clone(),
            given_installer: settings.installer.clone(),
            turns: Mutex::default(),
        })
    }

    /// A private folder that goes when it is dropped.
    pub fn scratch(&self) -> Result<TempDir, String> {
        tempfile::tempdir_in(self.folder.join("work")).map_err(unwritable)
    }

    /// The release's images, by component.
    pub async fn components(&self, source: Source<'_>) -> Result<BTreeMap<String, String>, String> {
        let path = self.folder.join("components").join(short_hash(source.image) + ".json");
        let _turn = self.turn(&path).await;
        if let Some(known) = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            return Ok(known);
        }
        let said = self.oc(source, "info", &["--output=json".into()]).await?;
        let info: Value = serde_json::from_slice(&said).unwrap_or_default();
        let tags = info["references"]["spec"]["tags"].as_array();
        let tags = tags.ok_or_else(|| format!("`oc adm release info` lists no images in {}", source.image))?;
        let component =
            |tag: &Value| Some((tag["name"].as_str()?.to_owned(), tag["from"]["name"].as_str()?.to_owned()));
        let components: BTreeMap<_, _> = tags.iter().filter_map(component).collect();
        fs::write(path, formwork_core::json_text(&components)).map_err(unwritable)?;
        Ok(components)
    }

    /// The path of the release's installer.
    pub async fn installer(&self, source: Source<'_>) -> Result<PathBuf, String> {
        if let Some(given) = &self.given_installer {
            let path = if given.is_dir() {
                given.join(source.version.as_str()).join("openshift-install")
            } else {
                given.clone()
            };
            return path
                .canonicalize()
                .map_err(|error| format!("FORMWORK_OPENSHIFT_INSTALL: {}: {error}", path.display()));
        }
        // Before 4.16 only this build knew bare metal, and it is still the one that runs in FIPS mode.
        let name = if source.version.at_least(4, 16) && !is_in_fips_mode() {
            "openshift-install"
        } else {
            "openshift-baremetal-install"
        };
        let home = self.folder.join("installers").join(short_hash(source.image));
        let _turn = self.turn(&home).await;
        if !home.join(name).exists() {
            let draft = self.scratch()?;
            self.oc(source, "extract", &[format!("--command={name}"), format!("--to={}", draft.path().display())])
                .await?;
            fs::create_dir_all(&home)
                .and_then(|()| fs::rename(draft.path().join(name), home.join(name)))
                .map_err(unwritable)?;
        }
        File::open(&home).and_then(|folder| folder.set_modified(SystemTime::now())).map_err(unwritable)?;
        if let Err(error) = self.drop_old_installers() {
            tracing::warn!("cannot delete an old openshift-install: {error}");
        }
        Ok(home.join(name))
    }

    fn drop_old_installers(&self) -> io::Result<()> {
        let mut homes = Vec::new();
        for entry in fs::read_dir(self.folder.join("installers"))? {
            let path = entry?.path();
            homes.push((path.metadata()?.modified()?, path));
        }
        homes.sort();
        homes.iter().rev().skip(INSTALLERS_KEPT).try_for_each(|(_, home)| fs::remove_dir_all(home))
    }

    async fn turn(&self, path: &Path) -> tokio::sync::OwnedMutexGuard<()> {
        let turn = self.turns.lock().entry(path.into()).or_default().clone();
        turn.lock_owned().await
    }

    async fn oc(&self, source: Source<'_>, verb: &str, arguments: &[String]) -> Result<Vec<u8>, String> {
        let scratch = self.scratch()?;
        let flag_with_file = |flag: &str, contents: &str| {
            let path = scratch.path().join(flag);
            write_private(&path, contents.as_bytes()).map(|()| format!("--{flag}={}", path.display()))
        };
        let mut oc = programs::command("oc");
        oc.args(["adm", "release", verb]).args(arguments).arg(flag_with_file("registry-config", source.pull_secret)?);
        if let Some(mirrors) = &self.mirrors {
            oc.arg(flag_with_file("idms-file", &mirrors.digest_mirror_set())?);
        }
        oc.arg(format!("--insecure={}", self.substitute.is_some()))
            .arg(self.substitute.as_deref().unwrap_or(source.image));

        let secrets = Secrets::within(&serde_json::from_str(source.pull_secret).unwrap_or_default());
        let mut pauses = PAUSES.into_iter();
        loop {
            match (programs::run(&format!("oc adm release {verb}"), &mut oc, &secrets).await, pauses.next()) {
                (Err(why), Some(pause)) if !FINAL_WORDS.iter().any(|word| why.contains(word)) => {
                    tokio::time::sleep(pause).await
                }
                (Err(why), _) if why.starts_with("cannot start") => {
                    return Err(format!("{why}; put the OpenShift client on the server's PATH"));
                }
                (outcome, _) => return outcome,
            }
        }
    }
}

/// Writes a file that only the server's user can read, making its folder if need be.
pub fn write_private(path: &Path, contents: &[u8]) -> Result<(), String> {
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        io::Write::write_all(
            &mut File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?,
            contents,
        )
    };
    write().map_err(unwritable)
}

pub fn unwritable(error: io::Error) -> String {
    format!("cannot use the server's data directory: {error}")
}
