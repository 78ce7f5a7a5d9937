//! `formwork kubeconfig`.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use formwork_api::ClusterId;
use formwork_client::{Client, Method};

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
        download(client, id).await
    })?;
    match args.file {
        Some(path) => save(&path, &kubeconfig)?,
        None => say(kubeconfig.trim_end()),
    }
    Ok(())
}

pub async fn download(client: &Client, id: ClusterId) -> Result<String> {
    let path = format!("/v2/clusters/{id}/downloads/credentials?file_name=kubeconfig");
    Ok(client.send(client.request(Method::GET, &path)).await?.text().await?)
}

pub fn save(path: &Path, kubeconfig: &str) -> Result<()> {
    // A temporary file is private from its first byte, whatever the mode of the file that it replaces.
    let write = || -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.with_file_name(""))?;
        file.write_all(kubeconfig.as_bytes())?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
