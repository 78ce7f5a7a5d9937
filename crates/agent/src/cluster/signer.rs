//! Answers workers' requests for certificates.
//!
//! The API server vouches for who asked. What they get is decided here from the spec alone, so a host can have only
//! its own node's certificates, and one that is no longer a member gets none.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use formwork_api::node::spec::Phase;
use formwork_pki::Holder;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{
    Complaint,
    kubernetes::{Api, List, segment},
    node::{
        CurrentNode, Node,
        certificates::{AUTHORITY_LABEL, LEAF_LABEL, Leaf, REQUESTS, SIGNER, authority_label},
    },
};

/// Labels the requests that are dealt with, which stay around for an hour.
const ANSWERED: &str = "formwork.internal/answered";
/// After a new spec, workers may need certificates at once. At other times they renew theirs well ahead.
const BUSY_TIME: Duration = Duration::from_secs(60);

pub async fn run(mut current: CurrentNode, api: &Api) {
    let mut complaint = Complaint::default();
    let mut spec_seen = (current.peek().spec.generation, Instant::now());
    loop {
        let node = current.get();
        if spec_seen.0 != node.spec.generation {
            spec_seen = (node.spec.generation, Instant::now());
        }
        complaint.note("sign workers' certificates", answer_all(&node, api).await);
        let has_newcomer = node.spec.cluster.members.iter().any(|member| member.phase != Phase::Settled);
        let is_busy = has_newcomer || spec_seen.1.elapsed() < BUSY_TIME;
        current.changed_or_after(node.pause(Duration::from_secs(if is_busy { 2 } else { 10 }))).await;
    }
}

async fn answer_all(node: &Node, api: &Api) -> Result<()> {
    let query = format!("fieldSelector=spec.signerName={SIGNER}&labelSelector=!{ANSWERED}&limit=32");
    let open: List<Value> = api.get(&format!("{REQUESTS}?{query}")).await?;
    let answers: Vec<_> = open.items.iter().map(|request| answer(node, api, request)).collect();
    join_all(answers).await.into_iter().collect()
}

/// Takes up where an earlier speaker may have left off.
async fn answer(node: &Node, api: &Api, request: &Value) -> Result<()> {
    let path = format!("{REQUESTS}/{}", segment(request["metadata"]["name"].as_str().unwrap_or_default()));
    let decision = decide(node, request);
    let status = &request["status"];
    if status["conditions"].is_null() {
        let (verdict, message) = match &decision {
            Ok(_) => ("Approved", "it comes from a member of the cluster".into()),
            Err(error) => ("Denied", format!("{error:#}")),
        };
        let condition = json!({"type": verdict, "status": "True", "reason": "Formwork", "message": message});
        api.merge(&format!("{path}/approval"), &json!({"status": {"conditions": [condition]}})).await?;
    }
    if let (Ok(certificate), true) =
        (decision, status["certificate"].is_null() && status["conditions"][0]["type"] != "Denied")
    {
        let signed = json!({"status": {"certificate": BASE64_STANDARD.encode(certificate)}});
        api.merge(&format!("{path}/status"), &signed).await?;
    }
    api.merge(&path, &json!({"metadata": {"labels": {ANSWERED: ""}}})).await?;
    Ok(())
}

/// The certificate for a request, or why it gets none.
fn decide(node: &Node, request: &Value) -> Result<String> {
    let user = request["spec"]["username"].as_str().unwrap_or_default();
    let member = node.spec.cluster.members.iter().find(|member| member.host_user() == user);
    let member = member.with_context(|| format!("{user} is not the host of a member of this cluster"))?;
    let leaf = request["metadata"]["labels"][LEAF_LABEL].as_str().and_then(|name| name.parse().ok());
    let leaf: Leaf =
        leaf.filter(|leaf| Leaf::OF_WORKERS.contains(leaf)).context("that is not one of a worker's certificates")?;
    let pem = String::from_utf8(BASE64_STANDARD.decode(request["spec"]["request"].as_str().unwrap_or_default())?)?;
    let spec = node.spec.control_plane.as_ref().context("a worker signs nothing")?;
    let wanted = &request["metadata"]["labels"][AUTHORITY_LABEL];
    let named = spec.trusted_secrets().find(|secrets| *wanted == authority_label(&secrets.cluster_ca.certificate));
    leaf.issue(node, named.unwrap_or(&spec.secrets), member, Holder::Request(&pem))
}

#[cfg(test)]
mod tests {
    use formwork_pki::Key;

    use super::*;
    use crate::node::testing;

    #[test]
    fn a_host_gets_its_own_nodes_certificates_and_no_others() {
        let node = testing::node(1, "/nonexistent".as_ref());
        let ask = |user: &str, leaf: &str| {
            let request = BASE64_STANDARD.encode(Key::generate().unwrap().request("system:node:node-1").unwrap());
            let request =
                json!({"metadata": {"labels": {LEAF_LABEL: leaf}}, "spec": {"username": user, "request": request}});
            decide(&node, &request)
                .map(|pem| formwork_pki::inspect(&pem).unwrap().profile.user)
                .map_err(|e| e.to_string())
        };
        let worker = node.spec.cluster.member("node-4").unwrap().host_user();
        assert_eq!(ask(&worker, "kubelet").unwrap(), "system:node:node-4");
        assert_eq!(ask(&worker, "agent").unwrap_err(), "that is not one of a worker's certificates");
        assert!(ask("system:node:node-4", "kubelet").unwrap_err().contains("is not the host of a member"));
    }
}
