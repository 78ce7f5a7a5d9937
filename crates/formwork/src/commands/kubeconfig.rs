//! `formwork kubeconfig`.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result};
use formwork_client::Method;

use crate::{connection::Connection, lookup, output::say};

/// Print the administrator's kubeconfig of an installed cluster
#[derive(clap::Args)]
#[command(after_help = "Example:\n  formwork kubeconfig prod --file prod.kubeconfig")]
pub struct Args {
    /// The cluster's name or id [default: the only cluster]
    cluster: Option<String>,
    /// Write it to this file, readable only by you
    #[arg(short, long)]
    file: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> Result<()> {
    let kubeconfig = args.connection.with(async |client| {
        let id = lookup::cluster(client, args.cluster.as_deref()).await?;
        let path = format!("/v2/clusters/{id}/downloads/credentials?file_name=kubeconfig");
        Ok(client.send(client.request(Method::GET, &path)).await?.text().await?)
    })?;
    let Some(path) = args.file else {
        say(kubeconfig.trim_end());
        return Ok(());
    };
    // A temporary file is private from its first byte, whatever the mode of the file that it replaces.
    let write = || -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(std::path::absolute(&path)?.with_file_name(""))?;
        file.write_all(kubeconfig.as_bytes())?;
        file.persist(&path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
