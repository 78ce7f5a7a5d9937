//! The files beside the database: the secret key, the admin token, and those by which local clients find the server.

use std::{
    fs::{self, DirBuilder},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use formwork_api::admin::LocalServer;
use formwork_client::local::{CA_FILE, SERVER_FILE, TOKEN_FILE};
use formwork_core::value::{Secret, pasted};
use formwork_store::{DatabaseUrl, Location, SecretKey, Store};

const KEY_FILE: &str = "secret.key";
/// Names the database of the replica that the directory belongs to.
const REPLICA_FILE: &str = "replica";
pub const KEY_VARIABLE: &str = "FORMWORK_SECRET_KEY";

pub struct DataDir(PathBuf);

pub fn parse_key(source: &str, text: &Secret) -> anyhow::Result<SecretKey> {
    SecretKey::parse(text.expose())
        .with_context(|| format!("{source} must be 32 bytes in base64, as from `openssl rand -base64 32`"))
}

impl DataDir {
    /// For reading; it need not exist.
    pub fn at(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
        made.with_context(|| {
            format!("cannot create the data directory {}; choose another with --data-dir", path.display())
        })?;
        Ok(Self(path.to_owned()))
    }

    fn read(&self, name: &str) -> anyhow::Result<Option<String>> {
        match fs::read_to_string(self.0.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some).with_context(|| format!("cannot read {}", self.0.join(name).display())),
        }
    }

    /// Writes a file that only its owner can read, whole or not at all.
    fn write(&self, name: &str, content: &str) -> anyhow::Result<()> {
        // A restart then needs no room on the disk.
        if self.read(name).ok().flatten().is_some_and(|old| old.trim_end() == content.trim_end()) {
            return Ok(());
        }
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            writeln!(file, "{}", content.trim_end())?;
            file.as_file().sync_all()?;
            file.persist(self.0.join(name))?;
            fs::File::open(&self.0)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", self.0.join(name).display()))
    }

    pub fn stored_key(&self) -> anyhow::Result<Option<Secret>> {
        Ok(self.read(KEY_FILE)?.map(Secret::new))
    }

    /// Never replaces another key, which may be all that opens some other backup.
    pub fn keep_key(&self, key: &Secret) -> anyhow::Result<()> {
        match self.stored_key()? {
            None => self.write(KEY_FILE, pasted(key.expose())),
            Some(held) if parse_key(KEY_FILE, &held)?.id() == parse_key(KEY_FILE, key)?.id() => Ok(()),
            Some(_) => {
                bail!("the data is restored, but {} is another key: replace it", self.0.join(KEY_FILE).display())
            }
        }
    }

    /// The given key, else the one in the directory, else a new one.
    pub fn secret_key(&self, given: Option<&Secret>, location: &Location) -> anyhow::Result<SecretKey> {
        match (given, self.stored_key()?, location) {
            (Some(text), ..) => parse_key(KEY_VARIABLE, text),
            (None, Some(text), _) => parse_key(KEY_FILE, &text),
            (None, None, Location::Postgres(_)) => {
                bail!(
                    "with --database, set {KEY_VARIABLE}, the same for every replica: `openssl rand -base64 32` makes one"
                )
            }
            (None, None, _) if self.0.join(Store::FILE).exists() => {
                let dir = self.0.display();
                bail!("{dir} holds encrypted data but no {KEY_FILE}: set {KEY_VARIABLE}, or restore that file")
            }
            (None, None, _) => {
                let text = Secret::new(SecretKey::generate()?);
                self.keep_key(&text).and_then(|()| parse_key(KEY_FILE, &text))
            }
        }
    }

    /// Keeps a second replica out, as SQLite's own lock does a second server.
    pub fn lock(&self) -> anyhow::Result<fs::File> {
        let lock = fs::File::open(&self.0)?;
        let taken = || format!("another server is using {}: give each replica its own --data-dir", self.0.display());
        lock.try_lock().ok().with_context(taken).map(|()| lock)
    }

    pub fn mark_as_replica_of(&self, database: &DatabaseUrl) -> anyhow::Result<()> {
        self.write(REPLICA_FILE, &database.to_string())
    }

    /// A replica whose `--database` was forgotten would serve, or back up, an empty or outdated SQLite file.
    pub fn require_no_replica(&self) -> anyhow::Result<()> {
        let file = self.0.join(REPLICA_FILE);
        let Ok(database) = fs::read_to_string(&file) else { return Ok(()) };
        bail!(
            "the data of {} is in {}: set FORMWORK_DATABASE or --database. To use SQLite there instead, delete {}",
            self.0.display(),
            database.trim(),
            file.display()
        )
    }

    pub fn admin_token(&self) -> anyhow::Result<Option<Secret>> {
        match self.read(TOKEN_FILE)?.as_deref().map(pasted) {
            Some(text) if text.len() < 16 => {
                bail!("{} holds too short a token: delete it", self.0.join(TOKEN_FILE).display())
            }
            text => Ok(text.map(Secret::new)),
        }
    }

    pub fn write_admin_token(&self, token: &Secret) -> anyhow::Result<()> {
        if self.admin_token()?.as_ref() != Some(token) {
            self.write(TOKEN_FILE, token.expose())?;
        }
        tracing::info!("the admin token is in {}", self.0.join(TOKEN_FILE).display());
        Ok(())
    }

    /// Tells local clients where the server listens. They wait for this, so it comes last.
    pub fn announce(&self, url: &str, own_ca: Option<&str>) -> anyhow::Result<()> {
        match own_ca {
            Some(pem) => self.write(CA_FILE, pem)?,
            None if self.0.join(CA_FILE).exists() => fs::remove_file(self.0.join(CA_FILE))?,
            None => {}
        }
        self.write(SERVER_FILE, &serde_json::to_string(&LocalServer { url: url.to_owned() })?)
    }
}
