//! Finding what the user means by a name or an id.

use anyhow::{Result, bail};
use formwork_api::ClusterId;
use formwork_client::Client;
use formwork_core::value::did_you_mean;
use serde::Deserialize;

#[derive(Deserialize)]
struct Listed {
    id: ClusterId,
    name: String,
}

/// The cluster of a command that takes nothing else. It may be given as other commands take it, too.
#[derive(clap::Args)]
pub struct Which {
    /// The cluster's name or id [default: the only cluster]
    cluster: Option<String>,
    #[arg(short = 'c', long = "cluster", hide = true, conflicts_with = "cluster")]
    by_flag: Option<String>,
}

impl Which {
    pub fn name(&self) -> Option<&str> {
        self.cluster.as_deref().or(self.by_flag.as_deref())
    }
}

/// A user's text as one step of a path.
pub fn segment(text: &str) -> impl std::fmt::Display {
    percent_encoding::utf8_percent_encode(text.trim(), percent_encoding::NON_ALPHANUMERIC)
}

/// The cluster with this id or name; with neither, the server's only cluster.
pub async fn cluster(client: &Client, wanted: Option<&str>) -> Result<ClusterId> {
    if let Some(id) = wanted.and_then(|text| text.parse().ok()) {
        return Ok(id);
    }
    let all: Vec<Listed> = client.get("/v2/clusters").await?;
    let matching: Vec<&Listed> = all.iter().filter(|c| wanted.is_none_or(|name| c.name == name.trim())).collect();
    match (&matching[..], wanted) {
        ([only], _) => Ok(only.id),
        ([], None) => bail!("the server has no cluster: make one with `formwork cluster create`"),
        ([], Some(name)) => {
            let hint = did_you_mean(name, all.iter().map(|cluster| cluster.name.as_str()));
            bail!("no cluster is named {name}: `formwork cluster list` shows those there are{hint}")
        }
        (several, None) => {
            bail!(
                "the server has {} clusters: say which one you mean, as in --cluster {}",
                several.len(),
                several[0].name
            )
        }
        (several, Some(name)) => {
            let ids: Vec<String> = several.iter().map(|cluster| cluster.id.to_string()).collect();
            bail!("{} clusters are named {name}: use one of the ids {}", ids.len(), ids.join(", "))
        }
    }
}
