//! Has this node's API server refuse the kubeconfigs that were revoked.
//!
//! Kubernetes cannot revoke a certificate. So the API server's first authoriser is a webhook that is asked about revoked
//! kubeconfigs alone, and that refuses whatever it is asked. While the agent is away, those requests fail too.

use std::{convert::Infallible, net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use formwork_api::{
    credentials::{INSTALL_KUBECONFIG, INSTALL_USER, KUBECONFIG_GROUP},
    node::programs::Part,
};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    CurrentNode, Node,
    certificates::{CLUSTER_CA, Leaf},
};
use crate::state;

/// In the `config` directory. The API server reads it again when it changes.
pub const FILE: &str = "authorization.json";
const WEBHOOK_FILE: &str = "revocations.kubeconfig";
/// An expression may be 100,000 characters long.
const MOST_IN_ONE_EXPRESSION: usize = 4000;
const MOST_CONNECTIONS: usize = 64;

fn revoked(node: &Node) -> &[String] {
    node.spec.control_plane.as_ref().map_or(&[], |spec| &spec.revoked_kubeconfigs)
}

fn api_version(node: &Node) -> &'static str {
    match node.spec.release_of(Part::ControlPlane).minor() {
        Some(..32) => "apiserver.config.k8s.io/v1beta1",
        _ => "apiserver.config.k8s.io/v1",
    }
}

pub async fn run(current: CurrentNode) {
    let inputs = |node: &Node| (node.me.control_plane, revoked(node).to_vec(), api_version(node));
    current.rerun_on_change(inputs, refuse).await;
}

async fn refuse(node: Arc<Node>) {
    if !node.me.control_plane {
        return;
    }
    let Some(listener) = node.retry("have the API refuse revoked kubeconfigs", || configure(&node)).await else {
        return;
    };
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() < MOST_CONNECTIONS {
            connections.spawn(timeout(Duration::from_secs(30), answer(stream, Leaf::ApiServing.path(&node))));
        }
    }
}

/// Gives the webhook's socket, if any kubeconfig is revoked.
async fn configure(node: &Node) -> Result<Option<TcpListener>> {
    let mut authorizers = Vec::new();
    let mut listener = None;
    if !revoked(node).is_empty() {
        let address = listener.insert(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?).local_addr()?;
        let cluster =
            json!({"server": format!("https://{address}"), "certificate-authority": node.state.pki(CLUSTER_CA)});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "agent", "cluster": cluster}],
            "contexts": [{"name": "default", "context": {"cluster": "agent"}}],
            "current-context": "default",
        });
        let path = node.state.config(WEBHOOK_FILE);
        state::write(&path, kubeconfig.to_string())?;
        // With the port in its name, the file changes when the port does.
        let named = |(index, ids)| webhook(&format!("revoked-{}-{index}", address.port()), &path, ids);
        authorizers.extend(revoked(node).chunks(MOST_IN_ONE_EXPRESSION).enumerate().map(named));
    }
    authorizers.extend([json!({"type": "Node", "name": "node"}), json!({"type": "RBAC", "name": "rbac"})]);
    let config =
        json!({"apiVersion": api_version(node), "kind": "AuthorizationConfiguration", "authorizers": authorizers});
    state::write(node.state.config(FILE), config.to_string())?;
    Ok(listener)
}

fn webhook(name: &str, kubeconfig: &str, ids: &[String]) -> Value {
    let mut expression = format!(
        "has(request.groups) && request.groups.exists(group, group.startsWith({}) && group.substring({}) in {})",
        json!(KUBECONFIG_GROUP),
        KUBECONFIG_GROUP.len(),
        json!(ids)
    );
    if ids.iter().any(|id| id == INSTALL_KUBECONFIG) {
        expression += &format!(" || has(request.user) && request.user == {}", json!(INSTALL_USER));
    }
    json!({"type": "Webhook", "name": name, "webhook": {
        "timeout": "3s",
        "authorizedTTL": "1s",
        "unauthorizedTTL": "1m",
        "subjectAccessReviewVersion": "v1",
        "matchConditionSubjectAccessReviewVersion": "v1",
        "failurePolicy": "Deny",
        "connectionInfo": {"type": "KubeConfigFile", "kubeConfigFile": kubeconfig},
        "matchConditions": [{"expression": expression}],
    }})
}

/// It shows the API server's own certificate, so no other program can answer in its place.
async fn answer(stream: TcpStream, identity: String) -> Result<()> {
    let pem = std::fs::read(identity)?;
    let chain = CertificateDer::pem_slice_iter(&pem).collect::<Result<_, _>>()?;
    formwork_client::install_tls_provider();
    let provider = rustls::crypto::CryptoProvider::get_default().context("TLS has no crypto provider")?.clone();
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    let config = config.with_single_cert(chain, PrivateKeyDer::from_pem_slice(&pem)?)?;
    let stream = tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(stream).await?;
    let deny = service_fn(async |_| {
        let status = json!({"allowed": false, "denied": true, "reason": "this kubeconfig has been revoked"});
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "status": status});
        let mut response = http::Response::new(review.to_string());
        response.headers_mut().insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
        Ok::<_, Infallible>(response)
    });
    Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), deny).await?)
}
