//! `formwork kubeconfig`.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use formwork_api::ClusterId;
use formwork_client::{Client, Method, StatusCode};
use formwork_kubeconfig::Kubeconfig;

use crate::{
    connection::Connection,
    lookup,
    output::{Output, say},
};

/// Print the administrator's kubeconfig of an installed cluster
#[derive(clap::Args)]
#[command(after_help = "Example:\n  formwork kubeconfig prod --file prod.kubeconfig")]
pub struct Args {
    #[command(flatten)]
    cluster: lookup::Which,
    /// Print one for the server's copy of the cluster's operators instead. It holds the token that you call with
    #[arg(long)]
    operators: bool,
    /// Write it to this file, readable only by you
    #[arg(short, long)]
    file: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> Result<()> {
    let kubeconfig = args.connection.with(async |client| {
        let id = lookup::cluster(client, args.cluster.name()).await?;
        if args.operators { for_operators(client, id).await } else { download(client, id).await }
    })?;
    // kubectl reads JSON too.
    let kubeconfig = match args.output.is_json() {
        true => format!("{:#}\n", formwork_core::yaml::from_str::<serde_json::Value>(&kubeconfig)?),
        false => kubeconfig,
    };
    match args.file {
        Some(path) => save(&path, &kubeconfig)?,
        None => say(kubeconfig.trim_end()),
    }
    Ok(())
}

pub async fn download(client: &Client, id: ClusterId) -> Result<String> {
    let path = format!("/v2/clusters/{id}/downloads/credentials?file_name=kubeconfig");
    match client.send(client.request(Method::GET, &path)).await {
        Err(error) if error.status() == Some(StatusCode::CONFLICT) => {
            Err(error).context("there is no kubeconfig yet: wait for one with `formwork cluster install --wait`")
        }
        reply => Ok(reply?.text().await?),
    }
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

async fn for_operators(client: &Client, id: ClusterId) -> Result<String> {
    let name = super::cluster::fetch(client, Some(&id.to_string())).await?.name;
    let plain = client.url().strip_prefix("http://");
    let mut ca = None;
    if client.trusts_own_ca() || plain.is_some() {
        match client.send(client.request(Method::GET, "/ca.pem")).await {
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => {}
            reply => ca = Some(reply?.text().await?),
        }
    }
    // kubectl sends no token over plain HTTP, so a server that wants one also takes TLS on that port.
    let url = plain.filter(|_| ca.is_some()).map_or_else(|| client.url().to_owned(), |rest| format!("https://{rest}"));
    // Without any token, kubectl would ask for a user name.
    let token = client.token().unwrap_or("unused").to_owned();
    let server = format!("{url}/clusters/{id}");
    Ok(Kubeconfig::with_token(&format!("{name}-operators"), server, ca.as_deref(), token).to_text()?)
}
