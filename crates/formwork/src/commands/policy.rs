//! `formwork policy`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use formwork_api::iam::{ActionInfo, NamedPolicy};
use formwork_client::Method;
use formwork_core::yaml;
use serde_json::Value;

use crate::{
    connection::Connection,
    files::read_input,
    lookup::segment,
    output::{Output, table},
};

const POLICIES: &str = "/v1/admin/iam/policies";

/// Manage what tokens may do
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork policy put edge-operators -f policy.json    # then: formwork token create NAME --policy edge-operators
  formwork policy put --cluster prod -f policy.json    # the cluster's own, whose statements name principals
  formwork policy show viewer
  formwork policy delete edge-operators")]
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
    /// Show the policies that tokens can have
    List,
    /// Show the actions that policies can name
    Actions,
    /// Print a policy's document
    Show(Which),
    /// Add or replace a policy
    Put {
        #[command(flatten)]
        which: Which,
        /// The document, in JSON or YAML; - is standard input
        #[arg(short, long)]
        file: PathBuf,
    },
    /// Delete a policy that no token has
    Delete(Which),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    name: Option<String>,
    /// This cluster's own policy instead
    #[arg(short, long)]
    cluster: Option<String>,
}

impl Which {
    fn path(&self) -> String {
        match &self.cluster {
            Some(cluster) => format!("/clusters/{}/v1/admin/cluster/policy", segment(cluster)),
            None => format!("{POLICIES}/{}", segment(self.name.as_deref().unwrap_or_default())),
        }
    }
}

fn read(file: &Path) -> Result<Value> {
    let (name, text) = read_input(file)?;
    let has_comment = text.lines().any(|line| line.trim_start().starts_with("//"));
    let hint = if has_comment { ", in which a comment begins with #" } else { "" };
    yaml::from_str(&text).with_context(|| format!("{} is neither JSON nor YAML{hint}", name.display()))
}

pub fn run(Args { action, output, connection }: Args) -> Result<()> {
    connection.with(async |client| match action {
        Action::List => {
            let all: Vec<NamedPolicy> = client.get(POLICIES).await?;
            let row = |it: &NamedPolicy| [it.name.clone(), if it.built_in { "built in" } else { "custom" }.into()];
            output.show(&all, || table(["NAME", "KIND"], all.iter().map(row)))
        }
        Action::Actions => {
            let all: Vec<ActionInfo> = client.get("/v1/admin/iam/actions").await?;
            let row = |it: &ActionInfo| [it.action.clone(), it.operations.join(" ")];
            output.show(&all, || table(["ACTION", "OPERATIONS"], all.iter().map(row)))
        }
        Action::Show(which) => {
            let reply: Value = client.get(&which.path()).await?;
            output.show(&reply, || format!("{:#}", reply.get("document").unwrap_or(&reply)))
        }
        Action::Put { which, file } => {
            let document = read(&file)?;
            let reply: Value = client.read(client.request(Method::PUT, &which.path()).json(&document)).await?;
            output.show(&reply, || "The policy is set.")
        }
        Action::Delete(which) => {
            client.send(client.request(Method::DELETE, &which.path())).await?;
            output.show(&serde_json::json!({}), || "The policy is deleted.")
        }
    })
}
