//! This node's etcd: its place among the members, its memory of that, its snapshots and its space.

mod membership;
mod record;
mod restore;
pub mod snapshots;
mod space;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use formwork_api::node::spec::{NodeLayout, NodeSpec};
use formwork_client::reqwest::Response;
pub use membership::Start;
pub use record::has_data;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use super::{
    CurrentNode, Node,
    certificates::Leaf,
    https::{Https, Trouble, url},
    ports,
};
use crate::state::StateDir;

/// etcd's data directory, in the state directory.
pub const DATA: &str = "etcd/data";

/// Holds what has been made of a snapshot, until a restore puts it in the place of [`DATA`].
pub const STAGED: &str = "etcd/restored";

/// A member, as etcd lists it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Listed {
    #[serde(rename = "ID")]
    id: String,
    /// Empty until it has started.
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    is_learner: bool,
}

/// The JSON gateway of one member's etcd.
pub struct Etcd {
    https: Arc<Https>,
    url: String,
}

pub fn client(spec: &NodeSpec, state: &StateDir) -> Https {
    let ca = spec.control_plane.as_ref().map(|spec| spec.trusted(|secrets| &secrets.etcd_ca.certificate).concat());
    Https::new(&ca.unwrap_or_default(), Some(state.pki(&format!("{}.pem", Leaf::AgentToEtcd))))
}

/// Whether a member's etcd serves, which takes a quorum.
pub async fn probe(node: &Node, member: &NodeLayout) -> Result<(), Trouble> {
    match node.etcd_client.probe(&format!("{}/health", url("https", member.address, ports::ETCD))).await {
        Err(Trouble::Unwell(why)) if why.contains("HTTP 503") => {
            Err(Trouble::Unwell("has no quorum, or an alarm".into()))
        }
        outcome => outcome.map(drop),
    }
}

pub fn peer_url(member: &NodeLayout) -> String {
    url("https", member.address, ports::ETCD_PEER)
}

impl Etcd {
    pub fn of(node: &Node, member: &NodeLayout) -> Self {
        Self { https: node.etcd_client.clone(), url: url("https", member.address, ports::ETCD) }
    }

    async fn call(&self, path: &str, body: Value, patience: Duration) -> Result<Response> {
        let request = self.https.client()?.post(format!("{}/v3/{path}", self.url)).json(&body);
        let response = request.timeout(patience).send().await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let status = response.status();
        let said = response.json::<Value>().await.unwrap_or_default();
        Err(anyhow!("{}", said["message"].as_str().unwrap_or(status.as_str())))
    }

    /// Each of these calls answers with the members as they then are.
    async fn membership(&self, verb: &str, body: Value) -> Result<Vec<Listed>> {
        let response = self.call(&format!("cluster/member/{verb}"), body, Duration::from_secs(8)).await?;
        Ok(serde_json::from_value(response.json::<Value>().await?["members"].take())?)
    }

    /// Does nothing if it is no member.
    pub async fn remove(&self, member: &NodeLayout) -> Result<()> {
        let members = self.membership("list", json!({})).await?;
        for listed in members.iter().filter(|listed| listed.peer_urls.contains(&peer_url(member))) {
            self.membership("remove", json!({"ID": listed.id})).await?;
            info!("took {} out of etcd", member.name);
        }
        Ok(())
    }
}

pub async fn run(current: CurrentNode) {
    let take_part = |node: Arc<Node>| {
        let current = current.clone();
        async move {
            if node.me.control_plane {
                drop(node);
                tokio::join!(membership::run(current.clone()), space::run(current));
            } else {
                node.retry("leave etcd", || async { membership::leave(&node) }).await;
            }
        }
    };
    current.clone().rerun_on_change(|node| node.me.control_plane, take_part).await;
}
