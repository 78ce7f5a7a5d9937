//! Answers the API servers, and nobody else. They have checked the client's rights already.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use formwork_api::node::add_ons::AddOn;
use http::{Method, Request, Response, Uri, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    GROUP_VERSION,
    usage::{Kubelets, Measured, Summary, WINDOW},
};
use crate::{
    Complaint,
    add_ons::objects::Metadata,
    kubernetes::{Api, Error, segment},
    node::{
        CurrentNode, Node,
        certificates::{FRONT_PROXY_CA, Leaf},
        health::local_api,
        https,
    },
};

struct Metrics {
    current: CurrentNode,
    api: Api,
    kubelets: Kubelets,
}

/// A Node or a Pod.
#[derive(Deserialize)]
struct Subject {
    metadata: Metadata,
    spec: Placement,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placement {
    node_name: Option<String>,
}

#[derive(Clone, Copy)]
enum Resource {
    Nodes,
    Pods,
}

pub async fn run(current: CurrentNode) {
    let is_wanted = |node: &Node| node.spec.cluster.add_ons.has(AddOn::Metrics);
    let work = |node: Arc<Node>| {
        let api = Api::new(local_api(), &node.state, Leaf::Agent.path(&node));
        let metrics =
            is_wanted(&node).then(|| Metrics { current: current.clone(), api, kubelets: Kubelets::new(&node) });
        async move {
            let Some(metrics) = metrics.map(Arc::new) else { return };
            let mut complaint = Complaint::default();
            loop {
                complaint.note("serve the metrics API", listen(&metrics).await);
                sleep(Duration::from_secs(1)).await;
            }
        }
    };
    current.clone().rerun_on_change(|node| (is_wanted(node), node.spec.ca_certificate.clone()), work).await;
}

async fn listen(metrics: &Arc<Metrics>) -> Result<()> {
    let address = super::endpoint(&metrics.current.peek());
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = listener.accept().await?;
        while connections.try_join_next().is_some() {}
        connections.spawn(converse(metrics.clone(), stream));
    }
}

async fn converse(metrics: Arc<Metrics>, stream: TcpStream) -> Result<()> {
    let node = metrics.current.peek();
    let handshake =
        https::acceptor(&Leaf::ApiServing.path(&node), Some(&node.state.pki(FRONT_PROXY_CA)))?.accept(stream);
    let stream = timeout(Duration::from_secs(5), handshake).await??;
    let service = service_fn(move |request: Request<hyper::body::Incoming>| {
        let metrics = metrics.clone();
        async move { Ok::<_, Infallible>(reply(metrics.answer(request.method(), request.uri()).await)) }
    });
    // An API server would wait long on a connection that it had kept to a speaker which has lost power since.
    Ok(http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service).await?)
}

fn reply(answer: Result<String, Error>) -> Response<String> {
    let (code, body) = answer.map(|body| (200, body)).unwrap_or_else(|error| {
        let code = error.code().unwrap_or(503);
        let reason = if code == 404 { "NotFound" } else { "" };
        let message = error.to_string();
        let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message});
        (code, status.to_string())
    });
    Response::builder().status(code).header(CONTENT_TYPE, "application/json").body(body).unwrap_or_default()
}

fn refusal(code: u16, message: impl Into<String>) -> Error {
    Error::Refused { code, message: message.into() }
}

fn discovery() -> Value {
    let entry = |name: &str, resource: Resource, namespaced: bool| json!({"name": name, "singularName": "", "kind": resource.kind(), "namespaced": namespaced, "verbs": ["get", "list"]});
    let resources = [entry("nodes", Resource::Nodes, false), entry("pods", Resource::Pods, true)];
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": GROUP_VERSION, "resources": resources})
}

impl Metrics {
    /// A path below the group is the same as that of the Nodes or Pods in Kubernetes' own API.
    async fn answer(&self, method: &Method, uri: &Uri) -> Result<String, Error> {
        let unknown = || refusal(404, "the metrics API has no such path");
        let path =
            uri.path().strip_prefix("/apis/").and_then(|it| it.strip_prefix(GROUP_VERSION)).ok_or_else(unknown)?;
        let parameters = || uri.query().unwrap_or_default().split('&');
        if method != Method::GET || parameters().any(|it| it == "watch=true" || it == "watch=1") {
            return Err(refusal(405, "metrics can only be got and listed"));
        }
        let segments: Vec<&str> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        let is_name =
            |it: &&str| !it.starts_with('.') && it.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        let (resource, is_list) = match segments[..] {
            _ if !segments.iter().all(is_name) => return Err(unknown()),
            [] => return Ok(discovery().to_string()),
            ["nodes"] => (Resource::Nodes, true),
            ["nodes", _] => (Resource::Nodes, false),
            ["pods"] | ["namespaces", _, "pods"] => (Resource::Pods, true),
            ["namespaces", _, "pods", _] => (Resource::Pods, false),
            _ => return Err(unknown()),
        };
        let path = format!("/api/v1/{}", segments.join("/"));
        if !is_list {
            let found = self.measure(resource, vec![self.api.get(&path).await?]).await.pop();
            return found.ok_or_else(|| refusal(404, "its kubelet has not measured it yet, or does not answer"));
        }
        let is_selector = |it: &&str| it.starts_with("labelSelector=") || it.starts_with("fieldSelector=");
        let selectors: Vec<&str> = parameters().filter(is_selector).collect();
        let mut items = Vec::new();
        let mut next = String::new();
        // In pages, so that the agent never holds the specs of all of a large cluster's pods.
        loop {
            let query = format!("limit=200&continue={}&{}", segment(&next), selectors.join("&"));
            let page: Page = self.api.get(&format!("{path}?{query}")).await?;
            items.extend(self.measure(resource, page.items).await);
            next = page.metadata.next;
            if next.is_empty() {
                let kind = resource.kind();
                let items = items.join(",");
                return Ok(format!(
                    r#"{{"apiVersion":"{GROUP_VERSION}","kind":"{kind}List","metadata":{{}},"items":[{items}]}}"#
                ));
            }
        }
    }

    /// Those that have been measured, each as JSON.
    async fn measure(&self, resource: Resource, subjects: Vec<Subject>) -> Vec<String> {
        let names: BTreeSet<&String> = subjects.iter().filter_map(|subject| resource.node_of(subject)).collect();
        let names: Vec<String> = names.into_iter().cloned().collect();
        let summaries = self.kubelets.summaries(&self.current.peek(), names).await;
        let measured = |subject: &Subject| resource.metrics_of(subject, summaries.get(resource.node_of(subject)?)?);
        subjects.iter().filter_map(measured).map(|object| object.to_string()).collect()
    }
}

#[derive(Deserialize)]
struct Page {
    metadata: PageMetadata,
    items: Vec<Subject>,
}

#[derive(Deserialize)]
struct PageMetadata {
    #[serde(default, rename = "continue")]
    next: String,
}

impl Resource {
    fn kind(self) -> &'static str {
        match self {
            Self::Nodes => "NodeMetrics",
            Self::Pods => "PodMetrics",
        }
    }

    fn node_of(self, subject: &Subject) -> Option<&String> {
        match self {
            Self::Nodes => Some(&subject.metadata.name),
            Self::Pods => subject.spec.node_name.as_ref(),
        }
    }

    /// A pod has none until all its containers have, or an autoscaler would take a part for the whole.
    fn metrics_of(self, subject: &Subject, summary: &Summary) -> Option<Value> {
        let Metadata { name, namespace, labels, creation_timestamp, .. } = &subject.metadata;
        let metadata = json!({"name": name, "labels": labels, "creationTimestamp": creation_timestamp});
        let mut object =
            json!({"apiVersion": GROUP_VERSION, "kind": self.kind(), "metadata": metadata, "window": WINDOW});
        match self {
            Self::Nodes => {
                object["timestamp"] = summary.node.cpu.time.as_str().into();
                object["usage"] = summary.node.usage()?;
            }
            Self::Pods => {
                let containers = &summary.pod(namespace, name)?.containers;
                let entry = |container: &Measured| Some(json!({"name": container.name, "usage": container.usage()?}));
                object["metadata"]["namespace"] = namespace.as_str().into();
                object["timestamp"] = containers.iter().map(|container| container.cpu.time.as_str()).min()?.into();
                object["containers"] = containers.iter().map(entry).collect::<Option<_>>()?;
            }
        }
        Some(object)
    }
}
