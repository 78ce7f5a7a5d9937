//! `formwork token`.

use anyhow::Result;
use formwork_api::iam::{Token, TokenRequest};
use formwork_client::Method;
use formwork_core::value::seconds;
use jiff::Timestamp;

use crate::{
    connection::Connection,
    lookup::segment,
    output::{Output, table},
};

const TOKENS: &str = "/v1/admin/iam/tokens";

/// Manage the tokens that people and programs call the server with
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork token create grafana --policy viewer
  formwork token create rack-7 --policy installer --cluster prod --expires-in 30d
  formwork token rotate admin
  formwork token revoke grafana")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token and print its secret, which is shown only this once
    Create {
        /// What events and clusters' policies will call it
        name: String,
        /// admin, installer, viewer, or one of `formwork policy list`; may be repeated
        #[arg(long, value_delimiter = ',')]
        policy: Vec<String>,
        /// The only cluster that it reaches
        #[arg(short, long)]
        cluster: Option<String>,
        /// Such as 90m, 12h or 30d [default: never]
        #[arg(long, value_name = "TIME", value_parser = seconds)]
        expires_in: Option<u32>,
    },
    /// Show the tokens, without their secrets
    List,
    /// Give a token a new secret and print it; the old one stops working
    Rotate { name: String },
    /// Delete a token, and revoke the kubeconfigs that it asked for
    Revoke { name: String },
}

fn row(token: &Token) -> [String; 4] {
    let expiry = match token.expires_at {
        Some(time) if time <= Timestamp::now() => "expired".into(),
        Some(time) => format!("{time:.0}"),
        None => "never".into(),
    };
    let cluster = token.cluster_id.map_or_else(|| "any".into(), |id| id.to_string());
    [token.name.clone(), token.policies.join(","), cluster, expiry]
}

pub fn run(Args { action, output, connection }: Args) -> Result<()> {
    let secret = |token: Token| output.show(&token, || token.token.clone().unwrap_or_default());
    connection.with(async |client| match action {
        Action::Create { name, policy, cluster, expires_in } => {
            if policy.is_empty() {
                eprintln!("note: without --policy it can do only what a cluster's own policy allows it");
            }
            let request = TokenRequest { name, policies: policy, cluster, expires_in_seconds: expires_in };
            secret(client.post(TOKENS, &request).await?)
        }
        Action::List => {
            let tokens: Vec<Token> = client.get(TOKENS).await?;
            output.show(&tokens, || table(["NAME", "POLICIES", "CLUSTER", "EXPIRES"], tokens.iter().map(row)))
        }
        Action::Rotate { name } => secret(client.post(&format!("{TOKENS}/{}/rotate", segment(&name)), &()).await?),
        Action::Revoke { name } => {
            client.send(client.request(Method::DELETE, &format!("{TOKENS}/{}", segment(&name)))).await?;
            output.show(&serde_json::json!({"name": name}), || format!("Token {name} is revoked."))
        }
    })
}
