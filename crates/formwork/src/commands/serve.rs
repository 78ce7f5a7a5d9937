//! `formwork serve`.

use std::{env, net::SocketAddr, path::PathBuf};

use anyhow::bail;
use formwork_core::value::Secret;
use formwork_server::{Auth, Options, Tls};
use tracing_subscriber::EnvFilter;

/// Run the server, with its web console
///
/// It also reads assisted-service's environment variables, such as SERVICE_BASE_URL and RELEASE_IMAGES.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  formwork serve\n  formwork serve --listen 0.0.0.0:8090 --data-dir /srv/formwork")]
pub struct Args {
    /// The address and port to listen on
    #[arg(long, default_value = "127.0.0.1:8090", env = "FORMWORK_LISTEN")]
    listen: SocketAddr,
    #[command(flatten)]
    storage: Storage,
    /// `token` (the default), or `none` to let anyone in
    #[arg(long, value_name = "token|none")]
    auth: Option<Auth>,
    /// `auto` (the default) is TLS anywhere but on loopback; `off` is for a server behind a proxy
    #[arg(long, value_name = "auto|on|off")]
    tls: Option<Tls>,
}

#[derive(clap::Args)]
pub struct Storage {
    /// The server's own directory [default: /var/lib/formwork/server for root, else ~/.local/share/formwork]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A postgres:// URL, for replicas [default: SQLite, in the data directory]
    #[arg(long, value_name = "URL", env = "FORMWORK_DATABASE", hide_env_values = true)]
    database: Option<String>,
}

impl From<Storage> for formwork_server::Storage {
    fn from(Storage { data_dir, database }: Storage) -> Self {
        let data_dir = data_dir.unwrap_or_else(formwork_client::local::default_data_dir);
        Self { data_dir, database: database.map(Secret::new) }
    }
}

pub fn run(Args { listen, storage, auth, tls }: Args) -> anyhow::Result<()> {
    start_logging()?;
    let options = Options { listen, storage: storage.into(), auth, tls };
    formwork_server::serve(options)
}

/// Follows `RUST_LOG`, else assisted-service's `LOG_LEVEL`, and `LOG_FORMAT`.
fn start_logging() -> anyhow::Result<()> {
    let level = match env::var("LOG_LEVEL").unwrap_or_default().to_lowercase().as_str() {
        "" | "info" => "info",
        "trace" | "debug" => "info,formwork_server=debug",
        "warn" | "warning" => "warn",
        "error" | "fatal" | "panic" => "error",
        other => bail!("LOG_LEVEL is {other:?}, and must be debug, info, warn or error"),
    };
    // kube logs an error at each try to reach an attached cluster, whose operators say so once.
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(format!("{level},kube_client=off")));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    match env::var("LOG_FORMAT").is_ok_and(|format| format == "json") {
        true => logs.json().init(),
        false => logs.with_ansi(crate::output::logs_in_colour()).init(),
    }
    Ok(())
}
