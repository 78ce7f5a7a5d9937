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
use formwork_store::{SecretKey, Store};

const KEY_FILE: &str = "secret.key";

pub struct DataDir(PathBuf);

impl DataDir {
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
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            writeln!(file, "{}", content.trim_end())?;
            file.as_file().sync_all()?;
            file.persist(self.0.join(name))?;
            fs::File::open(&self.0)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", self.0.join(name).display()))
    }

    /// The given key, else the one in the directory, else a new one.
    pub fn secret_key(&self, given: Option<&Secret>) -> anyhow::Result<SecretKey> {
        let (source, text) = match (given, self.read(KEY_FILE)?) {
            (Some(key), _) => ("FORMWORK_SECRET_KEY", key.expose().to_owned()),
            (None, Some(text)) => (KEY_FILE, text),
            (None, None) if self.0.join(Store::FILE).exists() => {
                bail!(
                    "{} holds encrypted data but no {KEY_FILE}: set FORMWORK_SECRET_KEY, or restore that file",
                    self.0.display()
                )
            }
            (None, None) => {
                let text = SecretKey::generate()?;
                self.write(KEY_FILE, &text)?;
                (KEY_FILE, text)
            }
        };
        SecretKey::parse(&text)
            .with_context(|| format!("{source} must be 32 bytes in base64, as from `openssl rand -base64 32`"))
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
