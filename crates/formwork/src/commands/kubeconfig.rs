//! `formwork kubeconfig`.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use formwork_api::{
    ClusterId,
    credentials::{Kubeconfig as Issued, KubeconfigRequest, KubeconfigRole, KubeconfigState},
};
use formwork_client::{Client, Method, StatusCode};
use formwork_core::value::seconds;
use formwork_kubeconfig::Kubeconfig;

use super::formation::Api;
use crate::{
    connection::Connection,
    lookup::{self, segment},
    output::{Output, say, table},
    progress::Progress,
};

/// Make a kubeconfig for an installed cluster, or list or revoke those that were made
///
/// For a Kubernetes cluster each is a user of its own, with a role and an expiry. OpenShift has one, its administrator's.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork kubeconfig prod --file prod.kubeconfig
  formwork kubeconfig prod --user ada --role view --expires-in 8h
  formwork kubeconfig prod --list
  formwork kubeconfig prod --revoke 3f9c01ab52de")]
pub struct Args {
    #[command(flatten)]
    cluster: lookup::Which,
    #[command(flatten)]
    wanted: Wanted,
    /// Show those that have not expired
    #[arg(long, conflicts_with_all = ["Wanted", "file", "operators", "revoke"])]
    list: bool,
    /// Have the cluster refuse the one with this id
    #[arg(long, value_name = "ID", conflicts_with_all = ["Wanted", "file", "operators"])]
    revoke: Option<String>,
    /// Print one for the server's copy of the cluster's operators instead. It holds the token that you call with
    #[arg(long, conflicts_with = "Wanted")]
    operators: bool,
    /// Write it to this file, readable only by you
    #[arg(short, long)]
    file: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
struct Wanted {
    /// Its name in the cluster and in the audit log [default: your token's name and its id]
    #[arg(long)]
    user: Option<String>,
    /// admin, edit or view [default: admin]
    #[arg(long)]
    role: Option<KubeconfigRole>,
    /// Such as 90m, 8h or 30d [default: 365d]
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    expires_in: Option<u32>,
}

pub fn run(Args { cluster, wanted, list, revoke: revoked, operators, file, output, connection }: Args) -> Result<()> {
    connection.with(async |client| {
        let api = Api { client, id: lookup::cluster(client, cluster.name()).await? };
        if list {
            let all: Vec<Issued> = api.get("kubeconfigs").await?;
            return output.show(&all, || listing(&all));
        }
        if let Some(id) = revoked {
            let issued = revoke(api, &id).await?;
            return output.show(&issued, || format!("The kubeconfig {} of {} is revoked.", issued.id, issued.user));
        }
        // None is issued that could not be saved.
        if let Some(folder) = file.as_deref().map(std::path::absolute).transpose()?.map(|path| path.with_file_name(""))
        {
            ensure!(folder.is_dir(), "cannot write the kubeconfig: there is no directory {}", folder.display());
        }
        let kubeconfig = match wanted {
            _ if operators => for_operators(client, api.id).await?,
            Wanted { user: None, role: None, expires_in: None } => download(client, api.id).await?,
            Wanted { user, role, expires_in } => {
                issue(api, &KubeconfigRequest { user, role: role.unwrap_or_default(), expires_in_seconds: expires_in })
                    .await?
            }
        };
        // kubectl reads JSON too.
        let kubeconfig = match output.is_json() {
            true => format!("{:#}\n", formwork_core::yaml::from_str::<serde_json::Value>(&kubeconfig)?),
            false => kubeconfig,
        };
        match file {
            Some(path) => save(&path, &kubeconfig)?,
            None => say(kubeconfig.trim_end()),
        }
        Ok(())
    })
}

async fn issue(api: Api<'_>, request: &KubeconfigRequest) -> Result<String> {
    api.send::<Issued>(Method::POST, "kubeconfigs", request).await?.file.context("the server sent no file")
}

/// One for a command's own use.
pub async fn for_a_moment(api: Api<'_>) -> Result<String> {
    issue(api, &KubeconfigRequest { expires_in_seconds: Some(600), ..KubeconfigRequest::default() }).await
}

/// Returns once every control-plane node refuses it.
async fn revoke(api: Api<'_>, id: &str) -> Result<Issued> {
    let revoked: Issued = api.client.read(api.request(Method::DELETE, &format!("kubeconfigs/{}", segment(id)))).await?;
    if revoked.state == KubeconfigState::Revoking {
        Progress::new()
            .note("waiting until every control-plane node has heard of it; that goes on if you stop waiting");
    }
    let is_pending = |issued: &Issued| issued.id == revoked.id && issued.state == KubeconfigState::Revoking;
    api.until("kubeconfigs", |all: Vec<Issued>| (!all.iter().any(is_pending)).then_some(())).await?;
    Ok(Issued { state: KubeconfigState::Revoked, ..revoked })
}

fn listing(all: &[Issued]) -> String {
    if all.is_empty() {
        return "The cluster has no kubeconfig that is yet to expire.".into();
    }
    let row = |Issued { id, user, role, state, issued_to, expires_at, .. }: &Issued| {
        [id.clone(), user.clone(), role.to_string(), state.to_string(), issued_to.clone(), format!("{expires_at:.0}")]
    };
    table(["ID", "USER", "ROLE", "STATE", "TOKEN", "EXPIRES"], all.iter().map(row))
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
