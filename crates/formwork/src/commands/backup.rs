//! `formwork backup` and `formwork restore`. Both work on the database itself, not through a server.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use formwork_core::access::{ADMIN, Token};
use formwork_server::backup::{self, Checksum, Contents, Releases, Restored, ValidJoinToken, ValidTokens};
use serde_json::{Value, json};

use super::serve::Storage;
use crate::{
    connection::block_on,
    output::{Output, sections, table},
};

/// Write one moment of the server's data to a file, while it runs or not
///
/// The file stays encrypted: keep the key that this names, in another place.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  formwork backup /srv/backups/formwork-monday.db")]
pub struct BackupArgs {
    /// A new file
    file: PathBuf,
    /// Put the Kubernetes releases in too. It takes the server's key
    #[arg(long)]
    with_releases: bool,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    output: Output,
}

/// Put a backup into an empty data directory or PostgreSQL database
///
/// It lists the tokens that work again, with how to revoke each.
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

fn as_json(Contents { format, key_id, clusters, infra_envs }: &Contents) -> Value {
    json!({"format": format, "key_id": key_id, "clusters": clusters, "infra_envs": infra_envs})
}

fn as_text(contents: &Contents) -> String {
    let counted = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    format!("{} and {}", counted(contents.clusters, "cluster"), counted(contents.infra_envs, "infra-env"))
}

pub fn backup(BackupArgs { file, with_releases, storage, output }: BackupArgs) -> Result<()> {
    let name = file.display();
    ensure!(!file.exists(), "{name} exists, and a backup never replaces a file: choose another name");
    let releases = if with_releases { Releases::Included } else { Releases::LeftOut };
    let contents = block_on(backup::back_up(&storage.into(), &file, releases)).context("cannot back up")?;
    output.show(&as_json(&contents), || {
        let held = as_text(&contents) + if with_releases { ", with the releases," } else { "" };
        let key = &contents.key_id;
        format!(
            "Wrote {held} to {name}.\nRestoring it needs the key {key}: the server's secret.key or FORMWORK_SECRET_KEY."
        )
    })
}

pub fn restore(RestoreArgs { file, key_file, storage, output }: RestoreArgs) -> Result<()> {
    const UNCHECKED: &str = "This backup is from a release that wrote no checksum. Its records and files are proven \
                             whole, but the wording of its events cannot be.";
    const INFRA_ENVS: &str = "The tokens and image URLs of each infra-env are as they were, too. To revoke them, call\n\
                              POST /v2/infra-envs/ID/regenerate-signing-key.";
    let restored = block_on(backup::restore(&file, key_file.as_deref(), &storage.into()));
    let Restored { contents, checksum, valid } =
        restored.with_context(|| format!("cannot restore {}", file.display()))?;
    let mut value = as_json(&contents);
    value["has_checksum"] = json!(checksum == Checksum::Matches);
    value["tokens"] = json!(valid.api);
    value["join_tokens"] = json!(valid.join);
    output.show(&value, || {
        sections([
            format!("Restored {}. Start `formwork serve`, and check `formwork release list`.", as_text(&contents)),
            if checksum == Checksum::Absent { UNCHECKED.into() } else { String::new() },
            token_listing(&valid),
            if contents.infra_envs > 0 { INFRA_ENVS.into() } else { String::new() },
        ])
    })
}

fn token_listing(valid: &ValidTokens) -> String {
    if valid.api.is_empty() && valid.join.is_empty() {
        return String::new();
    }
    let api = |Token { name, policies, expires_at, .. }: &Token| {
        let verb = if name == ADMIN { "rotate" } else { "revoke" };
        let expiry = expires_at.map_or("never".into(), |time| format!("{time:.0}"));
        [name.clone(), format!("API: {}", policies.join(",")), expiry, format!("formwork token {verb} {name}")]
    };
    let join = |ValidJoinToken { id, cluster_id, cluster, expires_at }: &ValidJoinToken| {
        let command = format!("formwork joins token revoke {id} --cluster {cluster_id}");
        [id.clone(), format!("joining {cluster}"), format!("{expires_at:.0}"), command]
    };
    let rows = valid.api.iter().map(api).chain(valid.join.iter().map(join));
    format!(
        "These tokens work again, with the secrets that they had then, even if they were revoked or rotated since:\n{}",
        table(["TOKEN", "FOR", "EXPIRES", "TO END IT"], rows)
    )
}
