//! The flags by which every client command finds its server.

use std::path::PathBuf;

use anyhow::{Context, Result};
use formwork_client::{Client, Method, StatusCode, Trust, local};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Server")]
pub struct Connection {
    /// The server's address [default: the server on this machine]
    #[arg(long, env = "FORMWORK_URL", global = true)]
    url: Option<String>,
    /// The token to show [default: the admin token of the server on this machine]
    #[arg(long, env = "FORMWORK_TOKEN", hide_env_values = true, global = true)]
    token: Option<String>,
    /// Trust only the server whose own CA has this pin (sha256:...)
    #[arg(long, env = "FORMWORK_CA_PIN", value_name = "PIN", global = true)]
    ca_pin: Option<String>,
    /// The data directory of the server on this machine
    #[arg(long, env = "FORMWORK_DATA_DIR", value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,
}

/// An empty variable counts as unset.
fn given(value: &Option<String>) -> Option<String> {
    value.clone().filter(|text| !text.trim().is_empty())
}

impl Connection {
    /// Connects, and runs `work` on a runtime of one thread.
    pub fn with<T>(&self, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        block_on(async { work(&self.client().await?).await.map_err(advise) })
    }

    /// Whether no server was named, and none runs on this machine.
    pub async fn is_absent(&self) -> bool {
        let answers = async |client: Client| client.send(client.request(Method::GET, "/health")).await.is_ok();
        match self.client().await {
            _ if given(&self.url).is_some() => false,
            Ok(client) => !answers(client).await,
            Err(_) => true,
        }
    }

    pub async fn client(&self) -> Result<Client> {
        let [named, own_token, pin] = [&self.url, &self.token, &self.ca_pin].map(given);
        let data_dir = self.data_dir.clone().unwrap_or_else(local::default_data_dir);
        // The local token and CA belong to the local server, and are never offered to another.
        let same = |url: &str, other: &str| url.trim().trim_end_matches('/') == other.trim_end_matches('/');
        let local = local::find(&data_dir).filter(|found| named.as_ref().is_none_or(|url| same(url, &found.url)));
        let (url, token, trust) = match local {
            Some(found) => (Some(found.url), found.token, found.trust),
            None => (named, None, Trust::System),
        };
        let url = url.with_context(|| {
            format!(
                "found no server in {}: start one with `formwork serve`, or name one with --url or --data-dir",
                data_dir.display()
            )
        })?;
        Ok(Client::new(&url, own_token.or(token), pin.map_or(trust, Trust::Pin)).await?)
    }
}

/// Runs `work` on a runtime of one thread.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Adds what to do next to the errors that a flag can mend.
fn advise(error: anyhow::Error) -> anyhow::Error {
    let status = error.downcast_ref::<formwork_client::Error>().and_then(formwork_client::Error::status);
    if status == Some(StatusCode::UNAUTHORIZED) {
        error.context("the server wants a valid token: pass --token or set FORMWORK_TOKEN")
    } else if error.chain().any(|cause| cause.to_string().contains("UnknownIssuer")) {
        error.context(
            "this machine does not know the server's CA: pass the pin that the server logs at its start as --ca-pin",
        )
    } else if matches!(error.downcast_ref(), Some(formwork_client::Error::Unreachable { .. })) {
        error.context("no server answers: start one with `formwork serve`, or name the right one with --url")
    } else {
        error
    }
}
