//! Hands a cluster to another server, and has each node follow it there.
//!
//! The new server's address goes onto every Node object, where a node that is off finds it later. It is signed with the
//! cluster's CA, so the right to change a Node is not enough to take a host over.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use formwork_api::{
    admin::ServerAddress,
    node::spec::{AuthorityPem, NodeSpec},
    release::Release,
};
use formwork_pki::Authority;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    kubernetes::{Api, NODES, segment, unless_gone},
    node::{CurrentNode, Node, certificates::Leaf, health::local_api, release::in_stock, spec_file},
    server::Server,
    state::StateDir,
};

const ANNOTATION: &str = "formwork.internal/server";
/// How often a node looks, while its server does not know it, and how many looks it skips while that does.
const INTERVAL: Duration = Duration::from_secs(2);
const LOOKS_SKIPPED: u32 = 15;

#[derive(Serialize, Deserialize)]
struct Signed {
    /// A [`ServerAddress`], in JSON.
    address: String,
    /// In base64.
    signature: String,
}

/// What a control-plane node holds of its cluster.
pub struct Holdings {
    state: StateDir,
    spec: NodeSpec,
    /// The spec as the server sent it, with the server's record.
    pub stored_spec: Vec<u8>,
}

impl Holdings {
    pub(crate) fn read(state: StateDir) -> Result<Self> {
        let path = state.path(spec_file::FILE);
        ensure!(
            state.has(spec_file::FILE),
            "this host is no node, as it has no {path}: run it on a control-plane node"
        );
        let stored_spec = fs::read(&path).with_context(|| format!("cannot read {path}"))?;
        let spec = spec_file::parse(&stored_spec)?;
        let others = Vec::from_iter(spec.cluster.control_planes().map(|member| member.name.as_str())).join(", ");
        ensure!(spec.control_plane.is_some(), "this host is a worker, and holds no keys: run it on one of {others}");
        Ok(Self { state, spec, stored_spec })
    }

    /// The cluster's release with the place of each of its files, if the node has them all.
    pub fn release(&self) -> Option<(&Release, BTreeMap<String, PathBuf>)> {
        let release = &self.spec.cluster.release;
        let places = release.files.iter().map(|file| Some((file.path.clone(), in_stock(&self.state, file)?.into())));
        Some((release, places.collect::<Option<_>>()?))
    }

    /// Tells every node where its server is now.
    pub async fn announce(&self, address: &ServerAddress) -> Result<()> {
        let secrets = &self.spec.control_plane.as_ref().context("a worker signs nothing")?.secrets;
        let AuthorityPem { certificate, key } = &secrets.cluster_ca;
        let address = serde_json::to_string(address)?;
        let signature = BASE64_STANDARD.encode(Authority::from_pem(certificate, key)?.sign(address.as_bytes())?);
        let patch =
            json!({"metadata": {"annotations": {ANNOTATION: json!(Signed { address, signature }).to_string()}}});
        let api = Api::new(local_api(), &self.state, self.state.pki(&format!("{}.pem", Leaf::Agent)));
        for member in &self.spec.cluster.members {
            unless_gone(api.merge(&format!("{NODES}/{}", segment(&member.name)), &patch).await)?;
        }
        Ok(())
    }
}

/// The address on a Node object, if it is genuine and later than all that the node has seen.
fn announced(node: &Node, object: &Value) -> Option<ServerAddress> {
    let signed: Signed = serde_json::from_str(object["metadata"]["annotations"][ANNOTATION].as_str()?).ok()?;
    let signature = BASE64_STANDARD.decode(signed.signature).ok()?;
    let address: ServerAddress = serde_json::from_str(&signed.address).ok()?;
    let is_news = address.cluster_id == node.spec.cluster.id && node.spec.history().end().latest < Some(address.since);
    (is_news && formwork_pki::is_signed_by(&node.spec.ca_certificate, signed.address.as_bytes(), &signature))
        .then_some(address)
}

pub async fn watch(current: CurrentNode, server: Arc<Server>) {
    let look = |node: Arc<Node>| {
        let current = current.clone();
        let server = server.clone();
        async move {
            let api = Api::new(node.spec.cluster.api_url(), &node.state, Leaf::Kubelet.path(&node));
            let path = format!("{NODES}/{}?resourceVersion=0", node.me.name);
            drop(node);
            for look in 1_u32.. {
                sleep(INTERVAL).await;
                if server.knows_this_host() && look % LOOKS_SKIPPED != 0 {
                    continue;
                }
                let Ok(object) = api.get::<Value>(&path).await else { continue };
                if let Some(address) = announced(&current.peek(), &object).filter(|it| !server.is_at(it)) {
                    server.successor.send_replace(Some(address));
                }
            }
        }
    };
    current.clone().rerun_on_change(|node| node.spec.cluster.api_url(), look).await;
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};

    use super::*;
    use crate::node::testing;

    #[test]
    fn a_node_follows_only_an_address_that_its_ca_has_signed_since_its_last_change() {
        let mut node = testing::node(1, "/nonexistent".as_ref());
        let changed_at = Timestamp::now();
        let mut history = node.spec.history();
        history.changes.push(changed_at);
        node.spec.history = Some(history);
        let own = node.spec.control_plane.as_ref().unwrap().secrets.clone();
        let follows = |ca: &AuthorityPem, seconds: i64| {
            let since = changed_at + SignedDuration::from_secs(seconds);
            let address = json!({"cluster_id": node.spec.cluster.id, "url": "https://new", "since": since}).to_string();
            let signature = Authority::from_pem(&ca.certificate, &ca.key).unwrap().sign(address.as_bytes()).unwrap();
            let signed = json!(Signed { address, signature: BASE64_STANDARD.encode(signature) }).to_string();
            announced(&node, &json!({"metadata": {"annotations": {ANNOTATION: signed}}})).is_some()
        };
        assert!(follows(&own.cluster_ca, 1));
        assert!(!follows(&own.cluster_ca, -1));
        assert!(!follows(&own.etcd_ca, 1));
    }
}
