//! `formwork backup` and `formwork restore`. Both work on the database itself, not through a server.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use formwork_server::backup::{self, Contents};
use serde_json::json;

use super::serve::Storage;
use crate::{connection::block_on, output::Output};

/// Write one moment of the server's data to a file, while it runs or not
///
/// The file stays encrypted: keep the key that this names, in another place.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  formwork backup /srv/backups/formwork-monday.db")]
pub struct BackupArgs {
    /// A new file
    file: PathBuf,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    output: Output,
}

/// Put a backup into an empty data directory or PostgreSQL database
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork restore formwork-monday.db --key-file secret.key
  FORMWORK_SECRET_KEY=... formwork restore formwork-monday.db --database postgres://formwork@db/formwork")]
pub struct RestoreArgs {
    file: PathBuf,
    /// The secret.key of the server that it came from [default: FORMWORK_SECRET_KEY, else the data directory's]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    output: Output,
}

fn report(output: Output, contents: &Contents, text: impl FnOnce(String) -> String) -> Result<()> {
    let Contents { format, key_id, clusters, infra_envs } = contents;
    let value = json!({"format": format, "key_id": key_id, "clusters": clusters, "infra_envs": infra_envs});
    let counted = |count: &usize, noun: &str| format!("{count} {noun}{}", if *count == 1 { "" } else { "s" });
    output.show(&value, || text(format!("{} and {}", counted(clusters, "cluster"), counted(infra_envs, "infra-env"))))
}

pub fn backup(BackupArgs { file, storage, output }: BackupArgs) -> Result<()> {
    let name = file.display();
    ensure!(!file.exists(), "{name} exists, and a backup never replaces a file: choose another name");
    let contents = block_on(backup::back_up(&storage.into(), &file)).context("cannot back up")?;
    report(output, &contents, |held| {
        let key = &contents.key_id;
        format!(
            "Wrote {held} to {name}.\nRestoring it needs the key {key}: the server's secret.key or FORMWORK_SECRET_KEY."
        )
    })
}

pub fn restore(RestoreArgs { file, key_file, storage, output }: RestoreArgs) -> Result<()> {
    let restored = block_on(backup::restore(&file, key_file.as_deref(), &storage.into()));
    let contents = restored.with_context(|| format!("cannot restore {}", file.display()))?;
    report(output, &contents, |held| {
        format!("Restored {held}. Start `formwork serve`, and check `formwork release list`.")
    })
}
